"""What the long datasets share. As in Tonic, a sample is a whole sequence, so it has to fit in memory."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from tonicdp._base import checks
from tonicdp._base.extras import optional
from tonicdp._storage.files import PathLike, file_states
from tonicdp._storage.remote import Location, located
from tonicdp.compat._adapter import Step
from tonicdp.compat.dataset import Dataset
from tonicdp.datasets import WindowedDataset
from tonicdp.datasets.files import locate
from tonicdp.datasets.windowed import Names, listed
from tonicdp.errors import naming
from tonicdp.io import Recording
from tonicdp.pipes import Resource
from tonicdp.transforms import NumpyAsType


def chosen(argument: str, names: Names, known: Sequence[str]) -> list[str]:
    for name in listed(names) or [""]:
        checks.one_of(argument, name, tuple(known))
    return listed(names)


def pictures(files: Sequence[Any]) -> np.ndarray:
    """PNG or JPEG files, as paths or the members of a listing, in one array."""
    codecs, images = optional("imagecodecs", "codecs", "Reading pictures"), []
    for file in files:
        data = file.read() if hasattr(file, "read") else file.read_bytes()
        images.append(codecs.png_decode(data) if data.startswith(b"\x89PNG") else codecs.jpeg8_decode(data))
    return np.array(images)


def table(path: Location, dtype: Any = np.float64, skip: int = 0) -> np.ndarray | None:
    """The rows of a text file after the first `skip`, or `None` if it is missing or has none."""
    lines = path.read_bytes().decode().replace(",", " ").splitlines()[skip:] if path.is_file() else []
    with naming(path):
        return np.loadtxt(lines, dtype, ndmin=2) if any(line.partition("#")[0].strip() for line in lines) else None


class LongDataset(Dataset):
    """`data` lists the sequences. `download=False` and `verify=` are as for `tonicdp.datasets.EventDataset`."""

    dtype: ClassVar[np.dtype]
    _ours: ClassVar[type[WindowedDataset]]

    def _open(
        self,
        save_to: PathLike,
        sequences: list[str],
        steps: tuple[Step, Step, Step],
        download: bool = True,
        verify: bool | None = None,
    ) -> None:
        super().__init__(save_to, *steps)
        self.location_on_system, self.data = str(self._ours.directory_in(save_to)), sequences
        if download and not self._check_exists():
            self.download()
        for sequence in sequences:
            self._files(sequence, verify=bool(verify))

    def _parts(self, sequence: str) -> Mapping[str, Resource]:
        raise NotImplementedError

    def _sample(self, sequence: str, files: Mapping[str, list[Location]]) -> tuple[Any, Any]:
        raise NotImplementedError

    def _files(self, sequence: str, download: bool = False, verify: bool = False) -> dict[str, list[Location]]:
        directory, parts = located(self.location_on_system), self._parts(sequence)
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
        data, target = self._sample(self.data[index], self._files(self.data[index]))
        data = data if self.transform is None else self.transform(data)
        target = target if self.target_transform is None else self.target_transform(target)
        return (data, target) if self.transforms is None else self.transforms(data, target)

    def cache_key(self) -> Any:
        """The state of the files."""
        return file_states([path for name in self.data for paths in self._files(name).values() for path in paths])
