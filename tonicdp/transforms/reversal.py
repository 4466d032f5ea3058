"""Playing events, frames and clips backwards."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

import numpy as np

from tonicdp._base import tree
from tonicdp._base.checks import SensorSize
from tonicdp._kernels.steps import timing
from tonicdp.batch import Draws
from tonicdp.batch.layout import Clip
from tonicdp.batch.program import Step
from tonicdp.errors import EventError
from tonicdp.transforms.arguments import Check, Share, choice, optional
from tonicdp.transforms.base import on_each_stream
from tonicdp.transforms.clocks import CountsFromSpan, Span, is_frames, refuse_long_span
from tonicdp.transforms.facts import Facts
from tonicdp.transforms.targets import KINDS, Kinds, Part, described, is_of_clip, kinds_field

_Layout = Annotated[str | None, Check(optional(choice("frames", "image", "voxels")))]


@dataclass(frozen=True)
class RandomTimeReversal(CountsFromSpan):
    """With probability `p`, play events, frames or a clip backwards. Reversed events start at t = 0.

    `flip_polarities` also swaps ON and OFF, as a scene played backwards would. Polarity that came as −1/1 stays so.
    A clip's last window comes first, in its target too, and its padding stays at the end.

    Args:
        p: The chance of a reversal, from 0 to 1.
        flip_polarities: Also swap ON and OFF, which in a voxel grid turns the signs.
        layout: What an array is, if it could be several things: `"frames"`, (T, P, ...); `"image"`, (P, ...); or
            `"voxels"`, (K, ...) with ON counted up and OFF down.
        kinds: What the parts of the target are. Boxes and points with a field `t` follow, and other kinds are refused.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 0, 0, 0], "y": [0, 0, 0, 0], "t": [0, 10, 20, 90], "p": [1, 1, 1, 1]})
    >>> RandomTimeReversal(p=1)(events)[["t", "p"]].tolist()
    [(0, 0), (70, 0), (80, 0), (90, 0)]
    """

    p: float = 0.5
    flip_polarities: bool = True
    layout: str | None = field(default=None, kw_only=True, repr=False)
    kinds: Kinds | None = kinds_field()
    version = 2
    _checks = {"p": Share, "flip_polarities": bool, "layout": _Layout}
    _tied_to_clock = KINDS
    _follows_if_timed = ("boxes", "xywh", "points")
    _keeps_sign = True
    #: The pipe's `sensor_size`, which says whether an array has rows of pixels.
    _pipe_sensor = None

    def steps(self) -> list[Step]:
        reverse = Step(timing.reverse, refusal=refuse_long_span)
        return [reverse, Step(timing.flip_polarities)] if self.flip_polarities else [reverse]

    def _drawing_steps(self) -> list[Step]:
        return [Step(timing.draw_whether, self._arguments["p"])]

    def _fitted_to(self, facts: Facts) -> Self:
        fitted = super()._fitted_to(facts)
        return fitted if facts.sensor_size is None else fitted._but(_pipe_sensor=facts.sensor_size)

    def _reaches(self, sample: Any) -> bool:
        return super()._reaches(sample) or (is_of_clip(sample[1]) and not self._follows_tonic)

    def _on_raster(self, raster: np.ndarray) -> np.ndarray:
        return self._on_array(raster, self.draw(Draws()).item())

    def _on_array(self, array: np.ndarray, reverses: bool) -> np.ndarray:
        layout = self.layout or self._layout_of(array)
        if not reverses:
            return array.copy()
        if layout == "voxels":
            if self.flip_polarities and array.dtype.kind not in "fi":
                raise EventError(f'layout="voxels" turns the signs, which an array of {array.dtype} does not have.')
            return 0 - array[::-1] if self.flip_polarities else array[::-1].copy()
        time_axes, polarity_axis = ((0,), 1) if layout == "frames" else ((), 0)
        return np.flip(array, (*time_axes, polarity_axis) if self.flip_polarities else time_axes).copy()

    def _layout_of(self, array: np.ndarray) -> str:
        if self._follows_tonic:
            return "frames" if array.ndim == 4 or array.shape[1] <= 2 else "image"
        possible = _possible_layouts(array, self._pipe_sensor)
        if possible == {"frames", "voxels"} and not self.flip_polarities:
            return "frames"  # Either has time first, and nothing else changes.
        if len(possible) != 1:
            raise EventError(
                f"RandomTimeReversal cannot tell where time and polarity are in an array of {array.dtype} and shape "
                f'{array.shape}. Put it before the representation, or pass layout="frames" for (T, P, ...), '
                'layout="image" for (P, ...) or layout="voxels" for a grid of signed values.'
            )
        return possible.pop()

    def _on_streams(self, data: Any, target: Any, span: Span, draws: Draws) -> Any:
        reverses = span.drawn.item()
        real_steps = _real_steps(target) if is_of_clip(target) else None

        def on_stream(stream: Any) -> Any:
            if not is_frames(stream):
                return self._on_stream(stream, span, draws)
            if real_steps is None:
                return self._on_array(stream, reverses)
            steps = [self._on_array(step, reverses) for step in stream]
            return np.stack(_turned(steps, real_steps) if reverses else steps)

        def on_clip(part: Any, _: Any) -> Any:
            return Clip(_turned(part, real_steps)) if isinstance(part, Clip) else part

        data = on_each_stream(on_stream, data)
        if not reverses:
            return data
        return tree.map_leaves(on_clip, data, lambda part: tree.is_nested(part) and not isinstance(part, Clip))

    def on_target(self, target: Any, span: Span, row: int) -> Any:
        target = super().on_target(target, span, row)
        return _with_steps_turned(target, _real_steps(target)) if span.drawn[row] and is_of_clip(target) else target

    def _moved_part(self, part: Part, span: Span, row: int) -> Any:
        if span.last is None:
            raise EventError(
                f"RandomTimeReversal cannot move the times in {described(part.key)}, as frames do not say when they "
                f"end. Put it before the representation or, to leave those times, pass kinds={{{part.key!r}: None}}."
            )
        if not span.drawn[row]:
            return part.value
        moved = super()._moved_part(part, span, row)
        return moved[::-1].copy() if part.has_timed_rows and moved.ndim == 1 else moved

    def _on_times(self, times: np.ndarray, span: Span, row: int) -> np.ndarray:
        return span.last - times


def _possible_layouts(array: np.ndarray, sensor_size: SensorSize | None) -> set[str]:
    """The layouts that do not contradict the array. There are at most two polarities, and voxel grids are floats."""
    pixel_axes = (1, 2) if sensor_size is None else (1 + (sensor_size[1] > 1),)
    if array.ndim == 4:
        pixel_axes = (2,)
    possible = set()
    for leading in (array.shape[:-count] for count in pixel_axes):
        if len(leading) in (1, 2) and leading[-1] <= 2:
            possible.add("frames" if len(leading) == 2 else "image")
        if array.dtype.kind == "f" and leading[1:] in ((), (1,)):
            possible.add("voxels")
    # Floats alone do not make a voxel grid: stacked histograms have the same shape.
    return set() if possible == {"voxels"} else possible


def _real_steps(target: Mapping[str, Any]) -> int:
    return int(np.count_nonzero(~np.asarray(target["padded"])))


def _turned(steps: Any, count: int | None) -> list[Any]:
    """The first `count` steps, or all, in reverse order, and then the padding."""
    count = len(steps) if count is None else count
    return [*reversed(list(steps[:count])), *steps[count:]]


def _with_steps_turned(value: Any, count: int) -> Any:
    """A clip's target, or a part of it, for the clip played backwards."""
    if isinstance(value, Mapping):
        return {name: _with_steps_turned(part, count) for name, part in value.items()}
    if isinstance(value, list):
        return _turned(value, count)
    if not isinstance(value, np.ndarray) or value.ndim == 0:
        return value
    if "step" not in (value.dtype.names or ()):
        return value[_turned(range(len(value)), count)]
    rows = value.copy()
    rows["step"] = count - 1 - rows["step"]
    return rows
