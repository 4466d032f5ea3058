"""DVS128 Gesture."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tonicdp._storage.archives.names import with_lower_suffix
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import figshare, in_order
from tonicdp.errors import CorruptFileError, naming
from tonicdp.io import decode_aedat3, decode_npy
from tonicdp.io.format import reads
from tonicdp.io.formats.tables import NPY
from tonicdp.io.tables.side_tables import read_rows, text_lines, whole_number
from tonicdp.pipes import FileReader, HttpResource, Index, Member, Pipe, Resource, TablePipe

GESTURES = (
    *("Hand clapping", "Right hand wave", "Left hand wave", "Right arm cw", "Right arm ccw", "Left arm cw"),
    *("Left arm ccw", "Arm roll", "Air drums", "Air guitar", "Other gestures"),
)
_TRIAL = r"user(?P<user>\d+)_(?P<lighting>[a-z_]+)"


def _tarball(name: str, file_id: int, md5: str) -> list[Resource]:
    return [HttpResource(figshare(file_id), f"{name}.tar.gz", md5=md5, extracted=name)]


class DVSGesture(EventDataset):
    """Eleven gestures by 29 people under several lightings, recorded by a DVS128.

    `metadata` has each sample's `user` and `lighting`. Times count from the start of the gesture.

    Args:
        original: Read IBM's own files, with every labelled gesture (1,176 and 288), in place of the
            preprocessed ones, which keep one of each class from a recording.
    """

    splits = {"train": 1_077, "test": 264}
    resources = {
        "train": _tarball("ibmGestureTrain", 38022171, "3a8f0d4120a166bac7591f77409cb105"),
        "test": _tarball("ibmGestureTest", 38020584, "56070e45dadaa85fff82e0fbfbc06de5"),
    }
    _original = HttpResource(
        "https://www.dropbox.com/s/cct5kyilhtsliup/DvsGesture.tar.gz?dl=1",
        "DvsGesture.tar.gz",
        md5="8a5c71fb11e24e5ca5b11866ca6c00a1",
        extracted="DvsGesture",
    )
    task = "actions"
    known_classes = GESTURES
    sensor_size = (128, 128, 2)
    group_by = "user"
    citation = "Amir et al. (2017), A Low Power, Fully Event-Based Gesture Recognition System"
    licence = "CC BY 4.0"

    def __init__(self, root: PathLike, split: str | None = None, *, original: bool = False, **arguments: Any) -> None:
        self.variant = {"original": original}
        super().__init__(root, split, **arguments)

    @classmethod
    def resources_for(cls, split: str, original: bool = False) -> Sequence[Resource]:
        return [cls._original] if original else cls.resources[split]

    def build(self) -> Pipe:
        if self.variant["original"]:
            files = Index(self.members(), rf"(?:{_TRIAL}(?:\.aedat|_labels\.csv)|[^/]+\.txt)")
            return Gestures(files, self.split_name, self.directory)
        labels = {str(label): name for label, name in enumerate(GESTURES)}
        index = Index(self.members(), rf"{_TRIAL}/(?P<label>\d+)\.npy", labels)
        return FileReader(index).map(read_gesture, input_col=0)

    def _published_length(self) -> int | None:
        return (
            {"train": 1_176, "test": 288}[self.split_name] if self.variant["original"] else super()._published_length()
        )


@reads(NPY)
def read_gesture(data: bytes) -> np.ndarray:
    return in_order(decode_npy(data, columns="xypt", time_unit="ms"))


class Gestures(TablePipe):
    """From IBM's recordings, lists and label tables to a sample for each row of a table."""

    def __init__(self, source: Pipe, split_name: str, directory: Location) -> None:
        self.source, self.split_name, self.directory = source, split_name, directory
        self._rebuild()

    def _rebuild(self) -> None:
        names = (with_lower_suffix(member.name).rpartition("/")[2] for member, _ in self.source)
        positions = {name: position for position, name in enumerate(names)}
        listing = f"trials_to_{self.split_name}.txt"

        def position_of(name: str) -> int:
            if name not in positions:
                remedy = "" if name == listing else f", or take that trial out of {listing}"
                raise CorruptFileError(f"{self.directory} lacks IBM's {name}. Extract the whole archive again{remedy}.")
            return positions[name]

        rows = [
            (position_of(f"{trial}.aedat"), *row)
            for trial in read_trials(self._member(position_of(listing)))
            for row in read_label_table(self._member(position_of(f"{trial}_labels.csv")))
        ]
        self._table = table = np.array(rows, np.int64).reshape(-1, 4)
        columns = {name: column[table[:, 0]] for name, column in self.source.metadata.items()}
        super().__init__(table[:, 1], classes=GESTURES, metadata=columns | {"user": columns["user"].astype(np.int64)})

    def _member(self, position: int) -> Member:
        return self.source[position][0]

    def read_rows(self, rows: Sequence[int]) -> Iterator[np.ndarray]:
        for position, _, start, end in self._table[list(rows)].tolist():
            member = self._member(position)
            with naming(member.path):
                events = decode_aedat3(member.read(), start_us=start, end_us=end)
            events["t"] -= start
            yield in_order(events)

    def sample_name(self, index: int) -> str:
        return self.source.sample_name(self._table.item(index, 0))


def read_trials(member: Member) -> list[str]:
    """The names in a list of recordings, sorted and without their suffix. IBM's are all in lower case."""
    with naming(member.path):
        lines = [line.partition("#")[0].lower() for line in text_lines(member.read())]
    names = sorted(name for line in lines for name in re.findall(r"""[^\s,;|"']+""", line))
    return [name.removesuffix(".aedat") for name in names]


def read_label_table(member: Member) -> list[tuple[int, int, int]]:
    """Each gesture's label from 0, its start and its end."""
    with naming(member.path):
        rows = read_rows(member.read(), {"class": _label, "startTime_usec": whole_number, "endTime_usec": whole_number})
        for _, start, end in rows:
            if not 0 <= start <= end < 2**62:
                raise CorruptFileError(f"A gesture cannot start at {start} µs and end at {end} µs. Correct that row.")
    return rows


def _label(cell: str) -> int:
    if not 1 <= (number := whole_number(cell)) <= len(GESTURES):
        raise ValueError(f"is not one of IBM's, 1 to {len(GESTURES)}")
    return number - 1
