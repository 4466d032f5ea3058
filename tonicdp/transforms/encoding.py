"""`Encoder`, the base class of the transforms from arrays of numbers to events."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import torch

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._base.memory import scratch
from tonicdp._base.random import drawing_input
from tonicdp._kernels.steps.columns import TIME_LIMIT
from tonicdp._kernels.steps.encoding import ARGUMENTS, DRAWS_KEY, LENGTH, VALUES_AT
from tonicdp.batch import Draws, Events
from tonicdp.batch.events import offsets_of
from tonicdp.batch.program import SourceRefused, Step
from tonicdp.batch.sinks import ToRecords, read_by_steps, read_now
from tonicdp.batch.unread import Unread
from tonicdp.errors import EventError, LimitError
from tonicdp.events import EVENT_DTYPE, EVENT_DTYPE_1D
from tonicdp.transforms.arguments import Check, Checked, OptionalSensor
from tonicdp.transforms.facts import Facts, TimeSteps

_MOST_POLARITIES = 256
_LONGEST_SIDE = 2**28
_AS_EVENTS = ToRecords()


def _step_duration(name: str, value: Any) -> int:
    return checks.whole(name, checks.microseconds(name, value))


#: The whole microseconds from one step to the next.
StepDuration = Annotated[int, Check(_step_duration)]


class Layout(NamedTuple):
    """An array's shape as (T, P, H, W), with 1 for each axis that it lacks."""

    length: int
    channels: int
    height: int
    width: int
    #: Whether its events have a `y`.
    has_rows: bool


@dataclass(frozen=True)
class Encoder(Checked):
    """Base class of the transforms from an array or a tensor to events.

    An encoder is a source of the engine. Given a batch, it only notes where the values are. Its steps make the events
    inside the compiled call of the transforms that follow.
    """

    sensor_size: OptionalSensor = field(default=None, kw_only=True)

    #: The steps that fill the columns, sorted by time. See `_kernels.steps.encoding` for the item that they are given.
    _source: ClassVar[tuple[Step, ...]]
    #: The shapes that it takes, by their number of axes. Each is some of the letters of "TPHW", in that order.
    _axes: ClassVar[dict[int, str]]
    #: Whether its events have the polarities ON and OFF. Otherwise they have one for each of the array's channels.
    _is_signed: ClassVar[bool] = False
    #: Whether `sensor_size` is that of a pipe's first sample, which all the others then have to have.
    _has_first_size = False

    # Hooks for subclasses.

    def _arguments(self) -> Sequence[int | float]:
        """Return the arguments of `_source`, each as the type that the steps read: `int` or `float`."""
        raise NotImplementedError

    def _require_values(self, values: np.ndarray) -> None:
        """Raise for the values, as flat float64, that `_source` refuses."""
        raise NotImplementedError

    def _latest_time(self, length: int) -> float:
        """Return a bound on the size of the times that an array with a time axis of this length gives."""
        raise NotImplementedError

    def _expected_events(self, values: np.ndarray) -> float:
        """Return about how many events a batch's values give. They are not checked yet. Too few costs a second run."""
        return len(values)

    def _time_steps(self) -> TimeSteps | None:
        """Return the steps that its events lie on, if frames have to keep those in which nothing fires."""
        return None

    def _array_of(self, data: Any) -> np.ndarray:
        """Return one sample's data as an array."""
        if isinstance(data, torch.Tensor):
            if data.dtype == torch.bfloat16:  # NumPy has no such type.
                data = data.float()
            return (data.to_dense() if data.is_sparse else data).numpy(force=True)
        return np.asarray(data)

    def _layout_of(self, array: np.ndarray) -> Layout:
        """Return the layout of an array, or raise if the encoder cannot take its shape or type."""
        name = type(self).__name__
        axes = self._axes.get(array.ndim)
        if axes is None or array.dtype.kind not in "biuf":
            shapes = " or ".join(f"({', '.join(letters)})" for letters in self._axes.values())
            given = "events" if array.dtype.names else f"{array.dtype} of shape {array.shape}"
            raise EventError(f"{name} takes an array or a tensor of numbers, of shape {shapes}, not {given}.")
        sides = dict(zip(axes, array.shape, strict=True))
        length, channels, height, width = (sides.get(letter, 1) for letter in "TPHW")
        if not 0 < channels <= _MOST_POLARITIES or not 0 < min(height, width) <= max(height, width) <= _LONGEST_SIDE:
            raise LimitError(
                f"{name} reads the shape {array.shape} as ({', '.join(axes)}), but P has to be from 1 to "
                f"{_MOST_POLARITIES}, and H and W from 1 to 2**28. Check the order of the axes."
            )
        if self._latest_time(length) >= TIME_LIMIT:
            raise LimitError(f"The times of {name} would pass the limit of 2**62 µs. Check that dt is in microseconds.")
        return Layout(length, channels, height, width, "H" in axes)

    # The sensor.

    def sensor_after(self, before: SensorSize | None) -> SensorSize | None:
        return self.sensor_size

    def _facts_after(self, facts: Facts) -> Facts:
        return super()._facts_after(facts).but(windows=None, time_steps=self._time_steps())

    def _sensor_of(self, layout: Layout) -> SensorSize:
        return layout.width, layout.height, 2 if self._is_signed else layout.channels

    def _sized_for(self, data: Any) -> "Encoder":
        """Return a copy for the sensor of a pipe's first sample. It raises if it cannot take that sample."""
        array = self._array_of(data)
        size = self._sensor_of(self._layout_of(array))
        self._require_values(array.astype(np.float64).ravel())
        return self._but(sensor_size=size, _has_first_size=True)

    def _require_sensor(self, layout: Layout) -> None:
        """Raise unless the events of such an array are on `sensor_size`."""
        size = self._sensor_of(layout)
        if self.sensor_size is None or size == self.sensor_size:
            return
        name = type(self).__name__
        if self._has_first_size:
            raise EventError(
                f"This sample has the (width, height, polarities) {size}, and the pipe's first has {self.sensor_size}. "
                f"Resize them alike before {name}, or give it a sensor_size that holds them all."
            )
        if any(side > room for side, room in zip(size, self.sensor_size, strict=True)):
            raise EventError(f"{name} has the sensor_size {self.sensor_size}, but this sample needs {size}.")

    # Encoding.

    def apply(self, data: Any) -> Any:
        unread = self._unread([self._array_of(data)], Draws())
        return read_now(unread).items()[0]

    def _on_arrays(self, items: Sequence[Any], draws: Draws) -> Unread | None:
        """Return the events of many samples, not made yet, or `None` if they have to go one by one."""
        if any(isinstance(item, tuple | list | dict) for item in items):  # It may be several streams.
            return None
        arrays = [self._array_of(item) for item in items]
        if len({array.ndim for array in arrays}) > 1:
            return None
        return self._unread(arrays, draws)

    def _unread(self, arrays: Sequence[np.ndarray], draws: Draws) -> Unread:
        """Describe arrays with one number of axes to `_source`. Their values are copied, so they may change later."""
        kinds = {(array.shape, array.dtype): array for array in arrays}
        layouts = {array.shape: self._layout_of(array) for array in kinds.values()}
        for layout in layouts.values():
            self._require_sensor(layout)
        dtype = EVENT_DTYPE if layouts[arrays[0].shape].has_rows else EVENT_DTYPE_1D

        offsets = offsets_of([array.size for array in arrays])
        values = scratch.empty(offsets.item(-1), np.float64)
        np.concatenate([array.ravel() for array in arrays], out=values)

        arguments = [_as_word(argument) for argument in self._arguments()]
        table = np.zeros((len(arrays), ARGUMENTS + len(arguments)), np.int64)
        table[:, VALUES_AT] = values.ctypes.data + values.itemsize * offsets[:-1]
        table[:, LENGTH:DRAWS_KEY] = [layouts[array.shape] for array in arrays]
        table[:, ARGUMENTS:] = arguments
        if self._is_random:
            with drawing_input():
                table[:, DRAWS_KEY] = draws.integers(2**62)

        expected = self._expected_events(values)
        # Values that will be refused may give any estimate.
        n_events = math.ceil(expected) if 0 <= expected < 2**27 else 0
        rows = np.arange(len(arrays))

        def read() -> Events:
            self._require_values(values)
            try:
                written = read_by_steps(Unread(self._source, table, rows, dtype, list, most_events=n_events))
            except SourceRefused:
                raise EventError(f"{type(self).__name__} cannot take these values.") from None
            return _AS_EVENTS.many(written, dtype, None)

        return Unread(self._source, table, rows, dtype, read, values, is_exact=True, most_events=n_events)


def _as_word(argument: int | float) -> int:
    """Return an `int` as it is, and the bits of a `float`."""
    return argument if isinstance(argument, int) else np.float64(argument).view(np.int64).item()
