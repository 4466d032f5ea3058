"""The base class of the long datasets. As in Tonic, a sample is a whole sequence, so it has to fit in memory."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from tonicdp._base import checks
from tonicdp._base.extras import optional
from tonicdp._storage.byte_sources import file_states
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location, located
from tonicdp.compat._adapter import Step
from tonicdp.compat.dataset import Dataset
from tonicdp.datasets import WindowedDataset
from tonicdp.datasets.base import locate
from tonicdp.datasets.windowed import Names, listed
from tonicdp.errors import naming
from tonicdp.io import Recording
from tonicdp.pipes import Resource
from tonicdp.transforms import NumpyAsType


def chosen(argument: str, names: Names, known: Sequence[str]) -> list[str]:
    """Return one name or several as a list. There has to be at least one, and each has to be `known`."""
    names = listed(names)
    for name in names or [""]:  # The empty name gives the usual error for an empty list.
        checks.one_of(argument, name, tuple(known))
    return names


def pictures(files: Sequence[Any]) -> np.ndarray:
    """Decode PNG or JPEG files, which are paths or the members of a listing, into one array."""
    codecs = optional("imagecodecs", "codecs", "Reading pictures")
    images = []
    for file in files:
        data = file.read() if hasattr(file, "read") else file.read_bytes()
        decode = codecs.png_decode if data.startswith(b"\x89PNG") else codecs.jpeg8_decode
        images.append(decode(data))
    return np.array(images)


def table(path: Location, dtype: Any = np.float64, skip: int = 0) -> np.ndarray | None:
    """Return the rows of a text file after the first `skip`, or `None` if it is missing or has none."""
    if not path.is_file():
        return None
    lines = path.read_bytes().decode().replace(",", " ").splitlines()[skip:]
    if not any(line.partition("#")[0].strip() for line in lines):
        return None
    with naming(path):
        return np.loadtxt(lines, dtype, ndmin=2)


class LongDataset(Dataset):
    """Base class of the datasets whose `data` lists whole sequences. A subclass defines `_parts` and `_sample`."""

    dtype: ClassVar[np.dtype]
    _ours: ClassVar[type[WindowedDataset]]

    def _open(
        self,
        save_to: PathLike,
        sequences: list[str],
        steps: tuple[Step, Step, Step],
        download: bool,
        verify: bool | None,
    ) -> None:
        """Do the work of a constructor. `steps` are the three transforms."""
        super().__init__(save_to, *steps)
        self.location_on_system = str(self._ours.directory_in(save_to))
        self.data = sequences
        if download and not self._check_exists():
            self.download()
        for sequence in sequences:  # A missing file is an error now, and not when its sample is read.
            self._files(sequence, verify=bool(verify))

    def _parts(self, sequence: str) -> Mapping[str, Resource]:
        """Return the resources that a sequence needs, by any keys."""
        raise NotImplementedError

    def _sample(self, sequence: str, files: Mapping[str, list[Location]]) -> tuple[Any, Any]:
        """Read a sequence's data and target. `files` has the keys of `_parts`."""
        raise NotImplementedError

    def _files(self, sequence: str, download: bool = False, verify: bool = False) -> dict[str, list[Location]]:
        directory = located(self.location_on_system)
        parts = self._parts(sequence)
        return {key: locate(self._ours, part, directory, download, verify) for key, part in parts.items()}

    def _check_exists(self) -> bool:
        return all(
            part.is_available(self.location_on_system) for name in self.data for part in self._parts(name).values()
        )

    def download(self) -> None:
        """Fetch the files that are missing."""
        for sequence in self.data:
            self._files(sequence, download=True, verify=True)

    def _events(self, recording: Recording) -> np.ndarray:
        return NumpyAsType(self.dtype)(recording.between(*recording.time_range))

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        sequence = self.data[index]
        data, target = self._sample(sequence, self._files(sequence))
        if self.transform is not None:
            data = self.transform(data)
        if self.target_transform is not None:
            target = self.target_transform(target)
        if self.transforms is not None:
            return self.transforms(data, target)
        return data, target

    def cache_key(self) -> Any:
        """Return the state of the sequences' files."""
        paths = []
        for sequence in self.data:
            for part_paths in self._files(sequence).values():
                paths.extend(part_paths)
        return file_states(paths)
