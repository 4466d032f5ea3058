"""NeuroBench's primate reaching."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._storage.files import PathLike
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.neural.spikes import SpikeTrains
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.pipes import HttpResource, Pipe, Resource

_MD5 = {
    "indy_20160622_01": "c33d5fff31320d709d23fe445561fb6e",
    "indy_20160630_01": "197413a5339630ea926cbd22b8b43338",
    "indy_20170131_02": "2790b1c869564afaa7772dbf9e42d784",
    "loco_20170210_03": "4cae63b58c4cb9c8abd44929216c703b",
    "loco_20170215_02": "739b70762d838f3a1f358733c426bb02",
    "loco_20170301_05": "47342da09f9c950050c9213c3df38ea3",
}
_FILES = {n: HttpResource(f"https://zenodo.org/record/583331/files/{n}.mat", f"{n}.mat", md5=_MD5[n]) for n in _MD5}
_FIRST, _STEP_US = "indy_20160622_01", 4_000


class PrimateReaching(EventDataset):
    """Spikes from the motor cortex of two monkeys that reach for targets, binned and split as in NeuroBench.

    A sample is one reach of M steps of 4 ms, with the cursor's (M, 2) velocity in mm a step. A channel has an event at
    4,000 k µs if any of its units fired in NeuroBench's bin k, which is 8 to 4 ms before that step. `metadata` has each
    reach's `first_step` and its number of `steps`.

    Args:
        session: A file's name, as `tonicdp info` lists them. Indy's have 96 channels, and Loco's 192.
        train_ratio: The part of the reaches that trains. Half of the rest validate, and the last ones test.
    """

    task = "neural"
    splits = {"train": None, "val": None, "test": None}
    resources = {split: list(_FILES.values()) for split in splits}
    sensor_size = (96, 1, 1)
    target_kinds = {1: "series"}
    citation = (
        "O'Doherty, Cardoso, Makin and Sabes (2017), Nonhuman Primate Reaching with Multichannel Sensorimotor Cortex "
        "Electrophysiology"
    )
    licence = "Reported as CC BY 4.0"

    def __init__(
        self,
        root: PathLike,
        split: str | None = None,
        *,
        session: str = _FIRST,
        train_ratio: float = 0.5,
        **arguments: Any,
    ) -> None:
        self.variant = {"session": session}
        self.train_ratio = checks.number("train_ratio", train_ratio, minimum=0, maximum=1)
        super().__init__(root, split, **arguments)

    @classmethod
    def resources_for(cls, split: str, session: str = _FIRST) -> Sequence[Resource]:
        checks.one_of("session", name := session.removesuffix(".mat"), tuple(_FILES))
        return [_FILES[name]]

    def build(self) -> Pipe:
        with (file := Hdf5File(self.files()[0])).reading():
            fired = _binned(file["spikes"], file["t"][0] - _STEP_US / 1e6)
            velocity = np.gradient(file["cursor_pos"][()], axis=1).T.copy()
            changes = np.flatnonzero(np.diff(file["target_pos"][()], axis=1).any(axis=0))
        self.sensor_size, bounds = (fired.shape[1], 1, 1), np.concatenate([[0], changes, [len(fired)]])
        count = len(bounds) - 1
        cuts = [0, trained := int(self.train_ratio * count), trained + (count - trained) // 2, count]
        place = list(self.splits).index(self.split_name)
        bounds = bounds[cuts[place] : cuts[place + 1] + 1]
        steps, channels = np.nonzero(fired[bounds[0] : bounds[-1]])
        offsets, lengths = steps.searchsorted(bounds - bounds[0]), np.diff(bounds)
        times = (steps - (bounds[:-1] - bounds[0]).repeat(np.diff(offsets))) * _STEP_US
        targets = [velocity[first : first + length] for first, length in zip(bounds, lengths, strict=False)]
        return SpikeTrains(channels, times, offsets, targets, metadata={"first_step": bounds[:-1], "steps": lengths})


def _binned(references: Any, edges: np.ndarray) -> np.ndarray:
    """Whether each channel fired from one edge to before the next, as (steps, channels). Step 0 stays empty."""
    fired = np.zeros((len(edges) + 1, references.shape[1]), bool)
    for (_, channel), reference in np.ndenumerate(references[()]):
        if "MATLAB_empty" not in (train := references.file[reference]).attrs:
            fired[edges.searchsorted(np.ravel(train[()]), "right"), channel] = True
    fired[0] = False
    return fired[:-1]
