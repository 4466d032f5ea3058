"""SL-Animals-DVS."""

import numpy as np

from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import from_first, in_order
from tonicdp.datasets.sample_lists import Files, Picked
from tonicdp.errors import CorruptFileError, naming
from tonicdp.io import decode_aedat2
from tonicdp.io.format import reads
from tonicdp.io.formats.aedat2 import AEDAT2, read_header
from tonicdp.io.tables.side_tables import read_rows, whole_number
from tonicdp.pipes import FileReader, Index, ManualResource, Member, Pipe

_SIGNS = (
    "cat dog camel cow sheep goat wolf squirrel mouse dolphin shark lion monkey snake spider butterfly bird duck zebra"
)
_HOW = "extract it from the archives at http://www2.imse-cnm.csic.es/caviar/SL_Animals_Dataset/"
_RECORD_BYTES = 8


class SLAnimalsDVS(EventDataset):
    """19 signs for animals by 59 people, recorded by a DVS128.

    There is no official split. `metadata` has each sample's `user` and `place`; papers also report results without the
    place "indoor", which they call S3. Times count from a sign's first event. x and y are exchanged, as the published
    loaders have them. Which way is up, and which polarity is ON, are unconfirmed.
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
    known_classes = tuple(_SIGNS.split())
    sensor_size = (128, 128, 2)
    group_by = "user"
    citation = (
        "Vasudevan, Negri, Linares-Barranco and Serrano-Gotarredona (2020), Introduction and Analysis of an "
        "Event-Based Sign Language Dataset"
    )
    licence = "Unknown"

    def build(self) -> Pipe:
        files = Files(index := Index(self.members(), r"user(?P<user>\d+)_(?P<place>[^/.]+)\.(?:aedat|csv)"))
        rows = [
            (files.position(key, "aedat"), *row)
            for key in files.keys("aedat")
            for row in read_tags(files.member(key, "csv"))
        ]
        table = np.array(rows, np.int64).reshape(-1, 4)
        positions, labels = table.T[:2].tolist()
        facts = {"classes": self.known_classes, "metadata": {k: v[positions] for k, v in index.metadata.items()}}
        return Picked(FileReader(index), positions, labels, read_records, table[:, 2:], **facts)


def read_tags(member: Member) -> list[tuple[int, int, int]]:
    """Each sign's label from 0, its first record, and the one past its last."""
    with naming(member.path):
        rows = read_rows(member.read(), dict.fromkeys(["class", "startTime_ev", "endTime_ev"], whole_number))
        if odd := [row for row in rows if not (1 <= row[0] <= len(_SIGNS.split()) and 0 <= row[1] <= row[2])]:
            raise CorruptFileError(
                f"A row has the class, start and end {odd[0]}. The class must be from 1 to {len(_SIGNS.split())}, and "
                "the start from 0 to the end. Correct that row."
            )
    return [(number - 1, first, stop) for number, first, stop in rows]


@reads(AEDAT2)
def read_records(data: bytes, first: int, stop: int) -> np.ndarray:
    """The tags count records, of which some may be no events."""
    start, _ = read_header(data)
    decode_aedat2(data[:start] + data[len(data) - (len(data) - start) % _RECORD_BYTES :], camera="dvs128")  # If cut.
    records = data[start + _RECORD_BYTES * first : start + _RECORD_BYTES * stop]
    if stop > first and not records:
        raise CorruptFileError(f"It ends before record {first:,}, where a sign starts. Get a fresh copy.")
    events = from_first(in_order(decode_aedat2(data[:start] + records, camera="dvs128")))
    events["x"], events["y"] = events["y"], events["x"].copy()
    return events
