"""Playing arrays, clips and their targets backwards, for `RandomTimeReversal`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tonicdp._base import tree
from tonicdp._base.checks import SensorSize
from tonicdp.batch.layout import Clip
from tonicdp.errors import EventError
from tonicdp.events import is_boxes

#: The longest gap that boxes are moved across, in windows' lengths. RVT's windows of Gen1 have gaps of 1.5.
_LONGEST_GAP = 2


def possible_layouts(array: np.ndarray, sensor_size: SensorSize | None) -> set[str]:
    """Return the layouts that do not contradict the array.

    There are at most two polarities, and voxel grids are floats.
    """
    if array.ndim == 4:
        numbers_of_pixel_axes = [2]
    elif sensor_size is None:
        numbers_of_pixel_axes = [1, 2]
    elif sensor_size[1] == 1:
        numbers_of_pixel_axes = [1]
    else:
        numbers_of_pixel_axes = [2]

    possible = set()
    for n_pixel_axes in numbers_of_pixel_axes:
        leading = array.shape[:-n_pixel_axes]
        if len(leading) == 2 and leading[1] <= 2:
            possible.add("frames")
        if len(leading) == 1 and leading[0] <= 2:
            possible.add("image")
        if array.dtype.kind == "f" and leading[1:] in ((), (1,)):  # (K, ...) or (K, 1, ...)
            possible.add("voxels")
    # Floats alone do not make a voxel grid: stacked histograms have the same shape.
    return set() if possible == {"voxels"} else possible


def reversed_array(array: np.ndarray, layout: str, flip_polarities: bool) -> np.ndarray:
    """Return a copy of frames, an image, a voxel grid or a stacked histogram, played backwards."""
    if layout == "histogram":  # Whether time or polarity counts first in its channels, this turns both.
        return array[::-1].copy()
    if layout == "image":
        return array[::-1].copy() if flip_polarities else array.copy()
    if not flip_polarities:
        return array[::-1].copy()
    if layout == "frames":
        return np.flip(array, (0, 1)).copy()
    if array.dtype.kind not in "fi":
        raise EventError(f'layout="voxels" turns the signs, which an array of {array.dtype} does not have.')
    return 0 - array[::-1]  # Negation would turn each 0.0 into -0.0.


def count_real_steps(target: Mapping[str, Any]) -> int:
    """Return how many of a clip's steps are not padding."""
    return int(np.count_nonzero(~np.asarray(target["padded"])))


def reversed_steps(steps: Any, n_real_steps: int | None) -> list[Any]:
    """Return a clip's real steps in reverse order, and then its padding. With `None`, all steps are real."""
    if n_real_steps is None:
        n_real_steps = len(steps)
    return [*reversed(list(steps[:n_real_steps])), *steps[n_real_steps:]]


def with_clips_reversed(data: Any, n_real_steps: int | None) -> Any:
    """Return a sample's data, with the steps of each clip in it in reverse order."""

    def on_leaf(value: Any, path: Any) -> Any:
        if not isinstance(value, Clip):
            return value
        if isinstance(value[0], Clip):  # The outer clip is a history, which has no padding.
            return Clip(on_leaf(steps, path) for steps in reversed(value))
        return Clip(reversed_steps(value, n_real_steps))

    return tree.map_leaves(on_leaf, data, lambda value: tree.is_nested(value) and not isinstance(value, Clip))


def reversed_target(value: Any, n_real_steps: int) -> Any:
    """Return a clip's target, or a part of it, for the clip played backwards."""
    if isinstance(value, Mapping):
        return {name: reversed_target(part, n_real_steps) for name, part in value.items()}
    if isinstance(value, list):
        return reversed_steps(value, n_real_steps)
    if not isinstance(value, np.ndarray) or value.ndim == 0:
        return value
    if "step" not in (value.dtype.names or ()):
        order = reversed_steps(range(len(value)), n_real_steps)
        return value[order]
    rows = value.copy()
    rows["step"] = n_real_steps - 1 - rows["step"]
    return rows


def is_clips_boxes(value: Any) -> bool:
    """Return whether `value` is the boxes of a clip's steps, with their times."""
    return is_boxes(value) and {"step", "t"} <= set(value.dtype.names)


class ClipWindows(NamedTuple):
    """Where the real steps of a clip lie, for moving its boxes.

    A window has the boxes after its start, up to and including its end. Played backwards, it ends where it started. So
    before the clip is reversed, the boxes at a window's end go to the window that starts there.
    """

    #: On the recording's clock.
    starts: np.ndarray
    ends: np.ndarray
    #: The time of the recording that each window's own times count from: 0, or its start.
    origins: np.ndarray

    @classmethod
    def of(cls, target: Mapping[str, Any], boxes: np.ndarray, keeps_clock: bool) -> "ClipWindows":
        """Return the windows of a clip, on the clock that its boxes are on. `keeps_clock` decides if both fit alike."""
        n_real_steps = count_real_steps(target)
        starts = np.asarray(target["start_us"])[:n_real_steps]
        ends = np.asarray(target["end_us"])[:n_real_steps]
        clocks = [cls(starts, ends, np.zeros_like(starts)), cls(starts, ends, starts)]
        if not keeps_clock:
            clocks.reverse()
        fitting = [windows for windows in clocks if windows.hold(boxes)]
        if not fitting or (np.diff(ends) < 0).any():
            raise EventError(
                "RandomTimeReversal cannot tell which step a clip's boxes go to, as their times are not within their "
                "windows' start_us and end_us. Use it once, before any other transform of time."
            )
        return max(fitting, key=lambda windows: np.count_nonzero(windows.are_at_end(boxes)))

    @property
    def last_time(self) -> int:
        """Where the clip ends, on the clock of its boxes."""
        return int((self.ends - self.origins).max(initial=0))

    def hold(self, boxes: np.ndarray) -> bool:
        """Return whether every box lies within the window of its step."""
        steps = boxes["step"]
        times = boxes["t"] + self.origins[steps]
        return bool(np.all((self.starts[steps] <= times) & (times <= self.ends[steps])))

    def are_at_end(self, boxes: np.ndarray) -> np.ndarray:
        """Return which boxes lie at the very end of their window."""
        steps = boxes["step"]
        return boxes["t"] + self.origins[steps] == self.ends[steps]

    def successors(self) -> np.ndarray:
        """Return, for each window, the one that starts at its end, or -1 if the clip has none.

        Windows that are aligned to labels are not evenly spaced, so one that starts a little later counts too.
        Among windows that overlap, the nearest start counts, within half a step.
        """
        successors = np.full(len(self.ends), -1)
        for step in range(1, len(self.ends)):
            start = self.starts[step]
            length = self.ends[step] - start
            gap = start - self.ends[step - 1]
            if gap > _LONGEST_GAP * length:
                raise EventError(
                    f"RandomTimeReversal cannot move the boxes of a clip whose windows are {gap:,} µs apart, as no "
                    "reversed window would end at their time. Use windows that follow each other, as with "
                    'align="targets".'
                )
            distances = np.abs(self.ends[:step] - start)
            stride = self.ends[step] - self.ends[step - 1]
            if gap >= 0 or 2 * distances.min() <= stride:
                successors[distances.argmin()] = step
        return successors

    def handed_on(self, boxes: np.ndarray, successors: np.ndarray) -> np.ndarray:
        """Return the boxes with those at a window's end in its successor. If it has none, they are dropped."""
        old_steps = boxes["step"]
        steps = np.where(self.are_at_end(boxes), successors[old_steps], old_steps)
        moved = boxes.copy()
        moved["step"] = steps
        moved["t"] = boxes["t"] + self.origins[old_steps] - self.origins[steps]
        moved = moved[steps >= 0]
        return moved[np.argsort(moved["step"], kind="stable")]

    def labelled_after(self, labelled: np.ndarray, boxes: np.ndarray, successors: np.ndarray) -> np.ndarray:
        """Return which steps have ground truth once `boxes` are handed on.

        A labelled step without boxes is an empty scene, which is taken to be labelled at its end.
        """
        is_at_end = self.are_at_end(boxes)
        steps = np.arange(len(successors))
        was_labelled = np.asarray(labelled)[steps]
        keeps_label = was_labelled & np.isin(steps, boxes["step"][~is_at_end])
        passes_label = was_labelled & (np.isin(steps, boxes["step"][is_at_end]) | ~keeps_label)
        after = np.zeros(len(labelled), bool)
        after[steps] = keeps_label
        after[successors[passes_label & (successors >= 0)]] = True
        return after


def times_and_steps(arrays: list[np.ndarray]) -> np.ndarray:
    """Return the fields `t` and `step` of several arrays of boxes, such as those of two cameras, as one array."""
    return np.concatenate([boxes[["t", "step"]].astype([("t", "i8"), ("step", "i8")]) for boxes in arrays])
