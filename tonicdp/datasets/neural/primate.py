"""NeuroBench's primate reaching."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._base.tree import with_item
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import RemotePath
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.neural.spikes import SpikeTrains
from tonicdp.errors import EventError
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.pipes import HttpResource, Pipe, Resource
from tonicdp.transforms import ToFrame, Transform

_MD5 = {
    "indy_20160622_01": "c33d5fff31320d709d23fe445561fb6e",
    "indy_20160630_01": "197413a5339630ea926cbd22b8b43338",
    "indy_20170131_02": "2790b1c869564afaa7772dbf9e42d784",
    "loco_20170210_03": "4cae63b58c4cb9c8abd44929216c703b",
    "loco_20170215_02": "739b70762d838f3a1f358733c426bb02",
    "loco_20170301_05": "47342da09f9c950050c9213c3df38ea3",
}
_FILES = {
    name: HttpResource(f"https://zenodo.org/record/583331/files/{name}.mat", f"{name}.mat", md5=md5)
    for name, md5 in _MD5.items()
}
_DEFAULT_SESSION = "indy_20160622_01"
_STEP_US = 4_000


class PrimateReaching(EventDataset):
    """Spikes from the motor cortex of two monkeys that reach for targets, binned and split as in NeuroBench.

    A sample is one reach of M steps of 4 ms, with the cursor's (M, 2) velocity in mm a step. A channel has an event at
    4,000 k µs if any of its units fired in NeuroBench's bin k, which is 8 to 4 ms before that step. `metadata` has each
    reach's `first_step` and its number of `steps`. `reaches.map(reaches.to_frames())` gives a frame for each step.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: "train", which is the default, "val" or "test".
        session: A file's name, as `tonicdp info` lists them. Indy's have 96 channels, and Loco's 192.
        train_ratio: The part of the reaches that trains. Half of the rest validate, and the last ones test.
        train: `True` stands for `split="train"`, and `False` for `split="test"`.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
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
        root: PathLike | RemotePath,
        split: str | None = None,
        *,
        session: str = _DEFAULT_SESSION,
        train_ratio: float = 0.5,
        train: bool | None = None,
        download: bool = True,
        verify: bool = True,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.variant = {"session": session}
        self.train_ratio = checks.number("train_ratio", train_ratio, minimum=0, maximum=1)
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
    def resources_for(cls, split: str, session: str = _DEFAULT_SESSION) -> Sequence[Resource]:
        """Return the file of a session, which holds all three splits.

        Args:
            split: "train", "val" or "test".
            session: The file's name, with or without its suffix.
        """
        name = session.removesuffix(".mat")
        checks.one_of("session", name, tuple(_FILES))
        return [_FILES[name]]

    def build(self) -> Pipe:
        file = Hdf5File(self.files()[0])
        with file.reading():
            fired = _binned(file["spikes"], file["t"][0] - _STEP_US / 1e6)
            velocity = np.gradient(file["cursor_pos"][()], axis=1).T.copy()
            target_moves = np.flatnonzero(np.diff(file["target_pos"][()], axis=1).any(axis=0))
        n_steps, n_channels = fired.shape
        self.sensor_size = (n_channels, 1, 1)

        # A new reach begins whenever the target moves. Reach k has the steps from bounds[k] to before bounds[k + 1].
        bounds = np.concatenate([[0], target_moves, [n_steps]])
        first_reach, stop_reach = self._reaches_of_split(len(bounds) - 1)
        bounds = bounds[first_reach : stop_reach + 1]
        starts = bounds[:-1]

        steps, channels = np.nonzero(fired[bounds[0] : bounds[-1]])
        steps = steps + bounds[0]
        offsets = steps.searchsorted(bounds)
        start_of_own_reach = starts.repeat(np.diff(offsets))
        times = (steps - start_of_own_reach) * _STEP_US
        targets = [velocity[start:stop] for start, stop in itertools.pairwise(bounds)]
        return SpikeTrains(channels, times, offsets, targets, metadata={"first_step": starts, "steps": np.diff(bounds)})

    def to_frames(self) -> Transform:
        """Return a transform for `map` that counts a reach into (M, channels): one frame for each row of its target.

        `ToFrame` alone stops at the last spike, and so gives too few frames for a reach that ends in silence. Events
        that an augmentation has moved out of the reach's M steps are not counted.
        """
        return _FrameForEachStep(ToFrame(self.sensor_size, time_window=_STEP_US, start_time=0, flatten=True))

    def _reaches_of_split(self, count: int) -> tuple[int, int]:
        """Return the number of the split's first reach and of the one past its last, if there are `count` in all."""
        train_stop = int(self.train_ratio * count)
        val_stop = train_stop + (count - train_stop) // 2
        ranges = {"train": (0, train_stop), "val": (train_stop, val_stop), "test": (val_stop, count)}
        return ranges[self.split_name]


@dataclass(frozen=True)
class _FrameForEachStep(Transform):
    """Make frames with `to_frame`, and pad or cut them to the number of rows in the sample's target."""

    to_frame: ToFrame
    _is_random = False

    def apply(self, data: Any) -> Any:
        raise EventError(
            "to_frames() takes the number of frames from the target, so it needs whole samples. Use "
            "reaches.map(reaches.to_frames())."
        )

    def apply_sample(self, sample: Any) -> Any:
        n_steps = len(sample[1])
        frames = self.to_frame(sample[0])[:n_steps]
        n_silent_steps = n_steps - len(frames)
        return with_item(sample, 0, np.pad(frames, [(0, n_silent_steps), (0, 0)]))

    def sensor_after(self, before: SensorSize | None) -> SensorSize | None:
        return self.to_frame.sensor_after(before)


def _binned(references: Any, edges: np.ndarray) -> np.ndarray:
    """Return whether each channel fired from one edge to before the next, as (steps, channels). Step 0 stays empty.

    `references` is MATLAB's cell array of (units, channels), each of whose cells refers to a unit's spike times.
    """
    fired = np.zeros((len(edges) + 1, references.shape[1]), bool)
    for (_, channel), reference in np.ndenumerate(references[()]):
        spike_times = references.file[reference]
        if "MATLAB_empty" not in spike_times.attrs:
            steps = edges.searchsorted(np.ravel(spike_times[()]), "right")
            fired[steps, channel] = True
    # The first and the last row have the spikes outside the edges.
    fired[0] = False
    return fired[:-1]
