"""SL-Animals-DVS."""

import numpy as np

from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import from_first, in_order
from tonicdp.datasets.sample_lists import FilesByKey, ListedSamples
from tonicdp.errors import CorruptFileError, naming
from tonicdp.io import decode_aedat2
from tonicdp.io.formats.aedat2 import read_header
from tonicdp.io.tables.text import read_rows, whole_number
from tonicdp.pipes import FileReader, Index, ManualResource, Member, Pipe

_ANIMALS = """
cat dog camel cow sheep goat wolf squirrel mouse dolphin shark lion monkey snake spider butterfly bird duck zebra
"""
_SIGNS = tuple(_ANIMALS.split())
_HOW = "extract it from the archives at http://www2.imse-cnm.csic.es/caviar/SL_Animals_Dataset/"
_RECORD_BYTES = 8


class SLAnimalsDVS(EventDataset):
    """19 signs for animals by 59 people, recorded by a DVS128.

    There is no official split. `metadata` has each sample's `user` and `place`; papers also report results without the
    place "indoor", which they call S3. Times count from a sign's first event. y is the stored row, with which a
    published picture of these files is upright. Left and right, and which polarity is ON, are unconfirmed.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: Only "all", which is the default.
        train: Leave it out, as there are no official splits.
        download: Fetch missing files from `TONICDP_MIRROR`, if that is set. Otherwise an error says where to get them.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    task = "actions"
    splits = {"all": None}
    reported_counts = {"all": 1_121}
    published_classes = {"all": 19}
    resources = {
        "all": [
            ManualResource(_HOW, "allusers_aedat", extracted="**/user[0-9]*_*.aedat"),
            ManualResource(_HOW, "tags_updated_19_08_2020", extracted=["**/tags_updated_19_08_2020", "**/user*_*.csv"]),
        ]
    }
    known_classes = _SIGNS
    sensor_size = (128, 128, 2)
    group_by = "user"
    citation = (
        "Vasudevan, Negri, Linares-Barranco and Serrano-Gotarredona (2020), Introduction and Analysis of an "
        "Event-Based Sign Language Dataset"
    )
    licence = "Unknown"

    def build(self) -> Pipe:
        # Each person's recording has all the signs, and a table of tags says where each one is.
        index = Index(self.members(), r"user(?P<user>\d+)_(?P<place>[^/.]+)\.(?:aedat|csv)")
        files = FilesByKey(index)
        positions = []
        labels = []
        spans = []
        for key in files.keys("aedat"):
            for label, first, stop in read_tags(files.member(key, "csv")):
                positions.append(files.position(key, "aedat"))
                labels.append(label)
                spans.append((first, stop))
        metadata = {name: column[positions] for name, column in index.metadata.items()}
        return ListedSamples(
            FileReader(index), positions, labels, read_records, spans, classes=self.known_classes, metadata=metadata
        )


def read_tags(member: Member) -> list[tuple[int, int, int]]:
    """Return each sign's label from 0, its first record, and the one past its last."""
    columns = {"class": whole_number, "startTime_ev": whole_number, "endTime_ev": whole_number}
    tags = []
    with naming(member.path):
        for row in read_rows(member.read(), columns):
            number, first, stop = row
            if not (1 <= number <= len(_SIGNS) and 0 <= first <= stop):
                raise CorruptFileError(
                    f"A row has the class, start and end {row}. The class must be from 1 to {len(_SIGNS)}, and "
                    "the start from 0 to the end. Correct that row."
                )
            tags.append((number - 1, first, stop))
    return tags


def read_records(data: bytes, first: int, stop: int) -> np.ndarray:
    """Decode a file's records from `first` to before `stop`. The tags count records, of which some may be no events."""
    header_size, _ = read_header(data)
    header = data[:header_size]
    # Decoding what is left after the last whole record raises the usual error for a file that is cut short.
    spare_bytes = (len(data) - header_size) % _RECORD_BYTES
    decode_aedat2(header + data[len(data) - spare_bytes :], camera="dvs128")

    records = data[header_size + _RECORD_BYTES * first : header_size + _RECORD_BYTES * stop]
    if stop > first and not records:
        raise CorruptFileError(f"It ends before record {first:,}, where a sign starts. Get a fresh copy.")
    events = in_order(decode_aedat2(header + records, camera="dvs128"))
    return from_first(events)
