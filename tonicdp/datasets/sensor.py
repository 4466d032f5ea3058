"""A dataset's `sensor_size`, which the class declares and an instance's `transform` may change."""

from typing import TYPE_CHECKING

from tonicdp._base.checks import SensorSize
from tonicdp.pipes import Mapper, Pipe
from tonicdp.pipes.pipe import sensor_of
from tonicdp.transforms.base import last_known_sensor

if TYPE_CHECKING:
    from tonicdp.datasets.base import EventDataset


class DeclaredSensor:
    """The size that a dataset declares. Once its chain is built, the size after its `transform`."""

    def __init__(self, declared: SensorSize | None) -> None:
        self.declared = declared

    def __get__(self, dataset: "EventDataset | None", kind: type) -> SensorSize | None:
        if dataset is None:
            return self.declared
        own = vars(dataset).get("sensor_size", self.declared)
        return own if dataset.source is None or dataset._is_sensor_assigned else _last_known(dataset.source, own)

    def __set__(self, dataset: "EventDataset", size: SensorSize | None) -> None:
        vars(dataset)["sensor_size"] = size
        if dataset.source is not None:
            dataset._is_sensor_assigned = True


def _last_known(stage: Pipe, declared: SensorSize | None) -> SensorSize | None:
    if not isinstance(stage, Mapper) or "sensor_size" in vars(stage):
        return sensor_of(stage) or declared
    before = _last_known(stage.source, declared)
    return last_known_sensor(stage.fitted.whole, before) if stage.input_col in (None, 0) else before
