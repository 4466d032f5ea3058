"""The loops of an ideal event camera.

Until their number is known, events are held *packed*: one int64 has t in its highest bits, then y, then x, and p last.
"""

from typing import Any, NamedTuple

import numpy as np

from tonicdp._base.jit import helper, kernel, stay_scalar
from tonicdp._kernels.steps.columns import order_of

# A pixel that returns to an earlier brightness reaches a level exactly. Rounding must not decide whether it fires.
_TOLERANCE = 1e-9


class Camera(NamedTuple):
    """The settings for one video. x takes the bits of a packed event from 1 up, and y and t start at their shifts."""

    dt: float
    on: float
    off: float
    refractory_us: float
    width: int
    y_shift: int
    t_shift: int


@kernel
def look_up(table: np.ndarray, values: np.ndarray, found: np.ndarray) -> None:
    """Set `found[:] = table[values]`. NumPy would first widen the values to 64 bits."""
    stay_scalar()
    for i in range(len(values)):
        found[i] = table[values[i]]


@helper
def _find_firing(logs: np.ndarray, levels: np.ndarray, camera: Camera, firing: np.ndarray) -> int:
    """List in `firing` the pixels that have moved a threshold from their level, and return how many there are."""
    least_rise = camera.on - _TOLERANCE
    least_fall = camera.off - _TOLERANCE
    count = np.uint64(0)
    for pixel in range(len(logs)):
        change = logs[pixel] - levels[pixel]
        # Writing every pixel and advancing past those that fire leaves no branch to mispredict.
        firing[count] = pixel
        count += np.uint64((change >= least_rise) | (-change >= least_fall))
    return int(np.int64(count))


@helper
def _count_crossings(
    logs: np.ndarray, levels: np.ndarray, camera: Camera, firing: np.ndarray, counts: np.ndarray
) -> int:
    """Write how many thresholds each firing pixel crosses to `counts`, and return their sum."""
    stay_scalar()
    per_rise = 1 / camera.on
    per_fall = -1 / camera.off
    total = 0
    for i in range(len(firing)):
        change = logs[firing[i]] - levels[firing[i]]
        crossed = max((change + _TOLERANCE) * per_rise, (change - _TOLERANCE) * per_fall)
        counts[i] = int(crossed)
        total += counts[i]
    return total


@helper
def _fire(
    before: np.ndarray,
    after: np.ndarray,
    frame: int,
    levels: np.ndarray,
    last_times: np.ndarray,
    camera: Camera,
    firing: np.ndarray,
    counts: np.ndarray,
    packed: np.ndarray,
) -> int:
    """Write the events of the interval that ends at `frame` to `packed`, move the levels, and return their number."""
    start = (frame - 1) * camera.dt
    end = frame * camera.dt
    steps = (-camera.off, camera.on)
    per_row = 1 / camera.width
    count = np.uint64(0)
    for i in range(len(firing)):
        pixel = firing[i]
        y = int((pixel + 0.5) * per_row)  # Far quicker than a division, and as exact.
        x = np.int64(pixel) - y * camera.width
        log = after[pixel]
        level = levels[pixel]
        polarity = int(log > level)
        step = steps[polarity]
        address = y << camera.y_shift | x << 1 | polarity
        time_per_log = camera.dt / (log - before[pixel])
        for _ in range(counts[i]):
            level += step
            overshoot = log - level
            time = end if abs(overshoot) <= 2 * _TOLERANCE else min(end, max(start, end - overshoot * time_per_log))
            if camera.refractory_us > 0:
                if time - last_times[pixel] < camera.refractory_us:
                    continue
                last_times[pixel] = time
            packed[count] = int(time) << camera.t_shift | address
            count += np.uint64(1)
        levels[pixel] = level
    return int(np.int64(count))


@helper
def _sorted_by_time(packed: np.ndarray, t_shift: int) -> np.ndarray:
    """Return packed events in order of time. Those of one time keep their order, so a pixel's stay in sequence."""
    times = np.empty(len(packed), np.int64)
    for i in range(len(packed)):
        times[i] = packed[i] >> t_shift
    order = order_of(times)
    for i in range(len(packed)):
        order[i] = packed[np.uint64(order[i])]
    return order


@kernel
def watch(
    before: np.ndarray,
    logs: np.ndarray,
    first_frame: int,
    levels: np.ndarray,
    last_times: np.ndarray,
    camera: Camera,
    most_events: int,
) -> Any:
    """Return the packed events of some frames in order of time, and whether there were at most `most_events`.

    `logs` has a row of log brightness for each frame from `first_frame` on, and `before` is the row before them.
    `levels` and `last_times` are each pixel's state, and are carried on to the next call.
    """
    firing = np.empty(len(levels), np.uint32)
    counts = np.empty(len(levels), np.int32)
    packed = np.empty(0, np.int64)
    count = 0
    for row in range(len(logs)):
        after = logs[row]
        fired = firing[: _find_firing(after, levels, camera, firing)]
        needed = count + _count_crossings(after, levels, camera, fired, counts)
        if needed > most_events:
            return packed, False
        if needed > len(packed):
            grown = np.empty(needed + count, np.int64)
            for i in range(count):
                grown[i] = packed[i]
            packed = grown
        count += _fire(before, after, first_frame + row, levels, last_times, camera, fired, counts, packed[count:])
        before = after
    return _sorted_by_time(packed[:count], camera.t_shift), True


@kernel
def unpack(packed: np.ndarray, camera: Camera, events: np.ndarray) -> None:
    """Write packed events to the start of `events`."""
    stay_scalar()
    below_y = (1 << camera.y_shift) - 1
    below_t = (1 << camera.t_shift) - 1
    for i in range(len(packed)):
        event = packed[i]
        events[i].x = (event & below_y) >> 1
        events[i].y = (event & below_t) >> camera.y_shift
        events[i].t = event >> camera.t_shift
        events[i].p = event & 1
