"""N-TIDIGITS18."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location
from tonicdp.datasets.audio.cochlea import SpikeReader, as_text
from tonicdp.datasets.base import EventDataset
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.pipes import HttpResource, Pipe

_SPOKEN = "o123456789z"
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
        single_digits: Keep only single digits, with labels: 0 for "oh", 1 to 9, and 10 for "zero".
    """

    splits = {"train": None, "test": None}
    resources = {"train": [_FILE], "test": [_FILE]}
    task = "speech"
    sensor_size = (64, 1, 1)
    group_by = ("gender", "speaker")  # TIDIGITS tests on speakers that it does not train on.
    citation = "Anumula, Neil, Delbruck and Liu (2018), Feature Representations for Neuromorphic Audio Spike Streams"
    licence = "Unconfirmed"

    def __init__(
        self, root: PathLike, split: str | None = None, *, single_digits: bool = False, **arguments: Any
    ) -> None:
        self.single_digits = single_digits
        super().__init__(root, split, **arguments)

    def build(self) -> Pipe:
        return UtteranceReader(self.files()[0], self.split_name, self.single_digits)


class UtteranceReader(SpikeReader):
    def __init__(self, path: Location, split_name: str, single_digits: bool) -> None:
        self.file, self.split_name, self.single_digits = Hdf5File(path), split_name, single_digits
        with self.file.reading():
            keys = as_text(self.file[f"{split_name}_labels"][()])
            self._keys = np.array([key for key in keys if not single_digits or key[-2] == "-"], str)
            *facts, digits = np.array([key.split("-") for key in self._keys], str).reshape(len(self._keys), 4).T
            super().__init__(
                np.array(list(map(_SPOKEN.index, digits)), np.int64) if single_digits else digits,
                classes=["oh", *_SPOKEN[1:-1], "zero"] if single_digits else [],
                metadata=dict(zip(("gender", "speaker", "take"), facts, strict=True)),
            )

    def _spikes(self, rows: Sequence[int]) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        for key in self._keys[list(rows)]:
            names = f"{self.split_name}_addresses/{key}", f"{self.split_name}_timestamps/{key}"
            yield self.file.read_once(names[0]), self.file.read_once(names[1])
