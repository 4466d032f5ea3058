"""N-MNIST."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from tonicdp._base.jit import helper
from tonicdp._kernels.steps.columns import Columns, step
from tonicdp._storage.files import PathLike
from tonicdp.batch.program import Step
from tonicdp.batch.rows import compiled_as
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import DIGITS, read_atis
from tonicdp.pipes import FileReader, HttpResource, Index, Pipe
from tonicdp.transforms import CropTime, EventTransform
from tonicdp.transforms.built_in import add_built_in

_MENDELEY = "https://data.mendeley.com/public-files/datasets/468j46mzdv/files/{}/file_downloaded"
_FIRST_SACCADE = CropTime(None, 99_999)
_MAX_RECORDING_BYTES = 2**24  # A real one has about 20 kB.


class NMNIST(EventDataset):
    """MNIST digits on a monitor, recorded by an ATIS camera that makes three saccades of about 100 ms.

    Args:
        first_saccade_only: Keep only the events before 100 ms.
        stabilize: Cancel the camera's motion, so that the digit stands still.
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
        root: PathLike,
        split: str | None = None,
        *,
        first_saccade_only: bool = False,
        stabilize: bool = False,
        **arguments: Any,
    ) -> None:
        self.first_saccade_only = first_saccade_only
        self.stabilize = stabilize
        super().__init__(root, split, **arguments)

    def build(self) -> Pipe:
        index = Index(self.members(), rf"{self.split_name.title()}/(?P<label>\d)/[^/]+\.bin", DIGITS)
        chain = FileReader(index, _MAX_RECORDING_BYTES).map(read_atis, input_col=0)
        if self.first_saccade_only:
            chain = chain.map(first_saccade, input_col=0)
        return chain.map(stabilized, input_col=0) if self.stabilize else chain


@compiled_as(_FIRST_SACCADE)
def first_saccade(events: np.ndarray) -> np.ndarray:
    return _FIRST_SACCADE(events)


def saccade_offset(times: Any) -> tuple[Any, Any]:
    """What to add to x and y to undo the camera's motion: the authors' triangle, centred as Tonic does."""
    phase = times / 105_000
    x = (4 - 3.5 * phase) * (phase <= 2) + (7 * phase - 17) * (phase > 2)
    y = (2 - 7 * phase) * (phase <= 1) + (7 * phase - 12) * ((phase > 1) & (phase <= 2)) + 2 * (phase > 2)
    return x, y


_offset_at = helper(saccade_offset)


@step
def _stabilize(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    x, y, t, keep = events.x, events.y, events.t, events.keep
    for i in range(n):
        right, down = _offset_at(t[i])
        new_x, new_y = x[i] + right, y[i] + down
        is_on_sensor = (new_x >= 0) & (new_x <= 33) & (new_y >= 0) & (new_y <= 33)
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
    return _STABILIZE(events)
