"""N-TIDIGITS18."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location, RemotePath
from tonicdp.datasets.audio.cochlea import SpikeReader, as_text
from tonicdp.datasets.base import EventDataset
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.pipes import HttpResource, Pipe

#: The character that stands for each spoken digit, in label order.
_SPOKEN = "o123456789z"
_CLASSES = ("oh", "1", "2", "3", "4", "5", "6", "7", "8", "9", "zero")
_FILE = HttpResource(
    "https://www.dropbox.com/scl/fi/1x4lxt9yyw25sc3tez8oi/n-tidigits.hdf5?e=2&rlkey=w8gi5udvib2zqzosusa5tr3wq&dl=1",
    "n-tidigits.hdf5",
    sha256="e74371fa81c8bd4192924681fb165fce147c3205f611412b498983c62f3d1fe3",
    size=441_391_729,
    public=True,
)


class NTIDIGITS18(EventDataset):
    """Strings of spoken digits, played to a silicon cochlea.

    The target is the string, such as "75o7", where o is "oh" and z is "zero". `metadata` has each sample's
    `gender`, `speaker` and `take`.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: "train", which is the default, or "test".
        single_digits: Keep only single digits, with labels: 0 for "oh", 1 to 9, and 10 for "zero".
        train: `True` stands for `split="train"`, and `False` for `split="test"`.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    splits = {"train": None, "test": None}
    resources = {"train": [_FILE], "test": [_FILE]}
    task = "speech"
    sensor_size = (64, 1, 1)
    group_by = ("gender", "speaker")  # TIDIGITS tests on speakers that it does not train on.
    citation = "Anumula, Neil, Delbruck and Liu (2018), Feature Representations for Neuromorphic Audio Spike Streams"
    licence = "Unconfirmed"

    def __init__(
        self,
        root: PathLike | RemotePath,
        split: str | None = None,
        *,
        single_digits: bool = False,
        train: bool | None = None,
        download: bool = True,
        verify: bool = True,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.single_digits = single_digits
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

    def build(self) -> Pipe:
        return UtteranceReader(self.files()[0], self.split_name, self.single_digits)


class UtteranceReader(SpikeReader):
    """The samples of one split in the HDF5 file. Each is stored under a key `<gender>-<speaker>-<take>-<digits>`."""

    def __init__(self, path: Location, split_name: str, single_digits: bool) -> None:
        self.file = Hdf5File(path)
        self.split_name = split_name
        self.single_digits = single_digits
        with self.file.reading():
            keys = as_text(self.file[f"{split_name}_labels"][()])
            if single_digits:
                keys = [key for key in keys if len(key.rpartition("-")[2]) == 1]
            self._keys = np.array(keys, str)
            fields = np.array([key.split("-") for key in keys], str).reshape(len(keys), 4)
            genders, speakers, takes, digits = fields.T
            metadata = {"gender": genders, "speaker": speakers, "take": takes}
            if single_digits:
                labels = np.array([_SPOKEN.index(digit) for digit in digits], np.int64)
                super().__init__(labels, classes=list(_CLASSES), metadata=metadata)
            else:
                super().__init__(digits, classes=[], metadata=metadata)

    def _spikes(self, rows: Sequence[int]) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        for key in self._keys[list(rows)]:
            channels = self.file.read_once(f"{self.split_name}_addresses/{key}")
            seconds = self.file.read_once(f"{self.split_name}_timestamps/{key}")
            yield channels, seconds
