"""N-MNIST."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from tonicdp._base.jit import helper
from tonicdp._kernels.steps.columns import Columns, step
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import RemotePath
from tonicdp.batch.program import Step
from tonicdp.batch.rows import compiled_as
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import read_atis
from tonicdp.datasets.labels import DIGITS
from tonicdp.pipes import FileReader, HttpResource, Index, Pipe
from tonicdp.transforms import CropTime, EventTransform
from tonicdp.transforms.built_in import add_built_in

_MENDELEY = "https://data.mendeley.com/public-files/datasets/468j46mzdv/files/{}/file_downloaded"
_FIRST_SACCADE = CropTime(None, 99_999)
_MAX_RECORDING_BYTES = 2**24  # A real one has about 20 kB.
_SACCADE_US = 105_000
_LAST_PIXEL = 33


class NMNIST(EventDataset):
    """MNIST digits on a monitor, recorded by an ATIS camera that makes three saccades of about 100 ms.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: "train", which is the default, or "test".
        first_saccade_only: Keep only the events before 100 ms.
        stabilize: Cancel the camera's motion, so that the digit stands still.
        train: `True` stands for `split="train"`, and `False` for `split="test"`.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    splits: ClassVar[Mapping[str, int | None]] = {"train": 60_000, "test": 10_000}
    resources = {
        "train": [
            HttpResource(
                _MENDELEY.format("39c25547-014b-4137-a934-9d29fa53c7a0"),
                "train.zip",
                sha256="1a54ee392a5e5082a0bef52911cd9211f63b950a4905ccd8890553804d3335f9",
                published_as="Train.zip",
                extracted="Train",
            )
        ],
        "test": [
            HttpResource(
                _MENDELEY.format("05a4d654-7e03-4c15-bdfa-9bb2bcbea494"),
                "test.zip",
                sha256="6ecfd5d85dbb49a631961d8dc3101871c5be53e645004ee34064f6557d169f09",
                published_as="Test.zip",
                extracted="Test",
            )
        ],
    }
    task = "objects"
    known_classes = tuple(DIGITS.values())
    sensor_size = (34, 34, 2)
    citation = (
        "Orchard, Jayawant, Cohen and Thakor (2015), Converting Static Image Datasets to Spiking "
        "Neuromorphic Datasets Using Saccades"
    )
    licence = "Believed to be CC BY-SA 4.0; see https://www.garrickorchard.com/datasets/n-mnist"

    def __init__(
        self,
        root: PathLike | RemotePath,
        split: str | None = None,
        *,
        first_saccade_only: bool = False,
        stabilize: bool = False,
        train: bool | None = None,
        download: bool = True,
        verify: bool = True,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.first_saccade_only = first_saccade_only
        self.stabilize = stabilize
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
        index = Index(self.members(), rf"{self.split_name.title()}/(?P<label>\d)/[^/]+\.bin", DIGITS)
        chain = FileReader(index, _MAX_RECORDING_BYTES).map(read_atis, input_col=0)
        if self.first_saccade_only:
            chain = chain.map(first_saccade, input_col=0)
        if self.stabilize:
            chain = chain.map(stabilized, input_col=0)
        return chain


@compiled_as(_FIRST_SACCADE)
def first_saccade(events: np.ndarray) -> np.ndarray:
    """Return the events before 100 ms."""
    return _FIRST_SACCADE(events)


def saccade_offset(times: Any) -> tuple[Any, Any]:
    """Return what to add to x and y to undo the camera's motion: the authors' triangle, centred as Tonic does.

    `times` is one time or an array of them. So masks choose the side of the triangle, and not an `if`.
    """
    phase = times / _SACCADE_US
    in_first = phase <= 1
    in_second = (phase > 1) & (phase <= 2)
    in_third = phase > 2
    x = (4 - 3.5 * phase) * (phase <= 2) + (7 * phase - 17) * in_third
    y = (2 - 7 * phase) * in_first + (7 * phase - 12) * in_second + 2 * in_third
    return x, y


_offset_at = helper(saccade_offset)


@step
def _stabilize(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Move each event against the camera's motion, and drop those that then are off the sensor."""
    x, y, t, keep = events.x, events.y, events.t, events.keep
    for i in range(n):
        right, down = _offset_at(t[i])
        new_x = x[i] + right
        new_y = y[i] + down
        is_on_sensor = (new_x >= 0) & (new_x <= _LAST_PIXEL) & (new_y >= 0) & (new_y <= _LAST_PIXEL)
        x[i] = np.int32(np.rint(new_x if is_on_sensor else 0.0))
        y[i] = np.int32(np.rint(new_y if is_on_sensor else 0.0))
        keep[i] &= is_on_sensor
    return n


class _Stabilize(EventTransform[None]):
    _is_random = False

    def steps(self) -> Sequence[Step]:
        return [Step(_stabilize)]


add_built_in([_Stabilize])
_STABILIZE = _Stabilize()


@compiled_as(_STABILIZE)
def stabilized(events: np.ndarray) -> np.ndarray:
    """Return the events with the camera's motion cancelled."""
    return _STABILIZE(events)
