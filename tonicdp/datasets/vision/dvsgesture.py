"""DVS128 Gesture."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tonicdp._storage.archives.names import with_lower_suffix
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location, RemotePath
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import in_order
from tonicdp.datasets.files import figshare
from tonicdp.errors import CorruptFileError, naming
from tonicdp.io import decode_aedat3, decode_npy
from tonicdp.io.tables.text import read_rows, text_lines, whole_number
from tonicdp.pipes import FileReader, HttpResource, Index, Member, Pipe, Resource, TablePipe

GESTURES = (
    "Hand clapping",
    "Right hand wave",
    "Left hand wave",
    "Right arm cw",
    "Right arm ccw",
    "Left arm cw",
    "Left arm ccw",
    "Arm roll",
    "Air drums",
    "Air guitar",
    "Other gestures",
)
_ORIGINAL_COUNTS = {"train": 1_176, "test": 288}
#: The name of a trial, which is one recording of one person's gestures.
_TRIAL = r"user(?P<user>\d+)_(?P<lighting>[a-z_]+)"


def _tarball(name: str, file_id: int, md5: str) -> list[Resource]:
    return [HttpResource(figshare(file_id), f"{name}.tar.gz", md5=md5, extracted=name)]


class DVSGesture(EventDataset):
    """Eleven gestures by 29 people under several lightings, recorded by a DVS128.

    `metadata` has each sample's `user` and `lighting`. Times count from the start of the gesture.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: "train", which is the default, or "test".
        original: Read IBM's own files, with every labelled gesture (1,176 and 288), in place of the
            preprocessed ones, which keep one of each class from a recording.
        train: `True` stands for `split="train"`, and `False` for `split="test"`.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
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

    def __init__(
        self,
        root: PathLike | RemotePath,
        split: str | None = None,
        *,
        original: bool = False,
        train: bool | None = None,
        download: bool = True,
        verify: bool = True,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.variant = {"original": original}
        super().__init__(
            root,
            split,
            train=train,
            download=download,
            verify=verify,
            transform=transform,
            target_transform=target_transform,
            transforms=transforms,
            storage_options=storage_options,
        )

    @classmethod
    def resources_for(cls, split: str, original: bool = False) -> Sequence[Resource]:
        """Return the archive that holds a split.

        Args:
            split: "train" or "test".
            original: Choose IBM's own archive, which holds both splits.
        """
        return [cls._original] if original else cls.resources[split]

    def build(self) -> Pipe:
        if self.variant["original"]:
            files = Index(self.members(), rf"(?:{_TRIAL}(?:\.aedat|_labels\.csv)|[^/]+\.txt)")
            return Gestures(files, self.split_name, self.directory)
        labels = {str(label): name for label, name in enumerate(GESTURES)}
        index = Index(self.members(), rf"{_TRIAL}/(?P<label>\d+)\.npy", labels)
        return FileReader(index).map(read_gesture, input_col=0)

    def _published_length(self) -> int | None:
        if self.variant["original"]:
            return _ORIGINAL_COUNTS[self.split_name]
        return super()._published_length()


def read_gesture(data: bytes) -> np.ndarray:
    return in_order(decode_npy(data, columns="xypt", time_unit="ms"))


class Gestures(TablePipe):
    """The gestures in IBM's own files. A list names the split's trials, and each trial has a table of its gestures.

    Args:
        source: An index of the recordings, the lists and the tables.
        split_name: "train" or "test".
        directory: The dataset's folder, which errors name.
    """

    def __init__(self, source: Pipe, split_name: str, directory: Location) -> None:
        self.source = source
        self.split_name = split_name
        self.directory = directory
        self._rebuild()

    def _rebuild(self) -> None:
        positions = {}
        for position, (member, _) in enumerate(self.source):
            filename = with_lower_suffix(member.name).rpartition("/")[2]
            positions[filename] = position
        listing = f"trials_to_{self.split_name}.txt"

        def position_of(name: str) -> int:
            if name not in positions:
                remedy = "" if name == listing else f", or take that trial out of {listing}"
                raise CorruptFileError(f"{self.directory} lacks IBM's {name}. Extract the whole archive again{remedy}.")
            return positions[name]

        rows = []
        for trial in read_trials(self._member(position_of(listing))):
            for label, start, end in read_label_table(self._member(position_of(f"{trial}_labels.csv"))):
                rows.append((position_of(f"{trial}.aedat"), label, start, end))
        #: A row for each gesture: its recording's position in `source`, its label, its start and its end.
        self._table = np.array(rows, np.int64).reshape(-1, 4)
        recordings, labels, _, _ = self._table.T
        metadata = {name: column[recordings] for name, column in self.source.metadata.items()}
        metadata["user"] = metadata["user"].astype(np.int64)
        super().__init__(labels, classes=GESTURES, metadata=metadata)

    def _member(self, position: int) -> Member:
        member, _ = self.source[position]
        return member

    def read_rows(self, rows: Sequence[int]) -> Iterator[np.ndarray]:
        for position, _, start, end in self._table[list(rows)].tolist():
            member = self._member(position)
            with naming(member.path):
                events = decode_aedat3(member.read(), start_us=start, end_us=end)
            events["t"] -= start
            yield in_order(events)

    def sample_name(self, index: int) -> str:
        position, *_ = self._table[index].tolist()
        return self.source.sample_name(position)


def read_trials(member: Member) -> list[str]:
    """Return the names in a list of trials, sorted and without their suffix. IBM's are all in lower case."""
    with naming(member.path):
        lines = text_lines(member.read())
    names = []
    for line in lines:
        without_comment = line.partition("#")[0]
        names.extend(re.findall(r"""[^\s,;|"']+""", without_comment.lower()))
    return [name.removesuffix(".aedat") for name in sorted(names)]


def read_label_table(member: Member) -> list[tuple[int, int, int]]:
    """Return each gesture's label from 0, and its start and end in microseconds."""
    with naming(member.path):
        rows = read_rows(member.read(), {"class": _label, "startTime_usec": whole_number, "endTime_usec": whole_number})
        for _, start, end in rows:
            if not 0 <= start <= end < 2**62:
                raise CorruptFileError(f"A gesture cannot start at {start} µs and end at {end} µs. Correct that row.")
    return rows


def _label(cell: str) -> int:
    number = whole_number(cell)
    if not 1 <= number <= len(GESTURES):
        raise ValueError(f"is not one of IBM's, 1 to {len(GESTURES)}")
    return number - 1
