"""Filtering a recording piece by piece, and finding the hot pixels that a filter should drop.

A filtered stretch holds just what filtering the whole recording leaves there.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._base.random import watched
from tonicdp._kernels.steps.columns import MAX_PIXELS
from tonicdp.errors import EventError, LimitError
from tonicdp.events import as_events, copied, core, is_events
from tonicdp.io.recordings.seeking import count_before
from tonicdp.transforms.base import check_callable
from tonicdp.transforms.facts import Facts
from tonicdp.transforms.fitting import fitted_to_pipe, steps_in
from tonicdp.transforms.look_back import look_back_of

Filter = Callable[[np.ndarray], np.ndarray]

_EVENTS_TRIED = 2**13
_DROP_FIRST = "Drop the events that are off the sensor first: recording.map(DropOffSensor(sensor_size)).hot_pixels()."


def fitted_filter(step: Filter, sensor_size: SensorSize | None) -> Filter:
    """Return `step` with the sensor's size filled in. Raise an error if it cannot filter piece by piece."""
    check_callable(step)
    look_back_of(step)  # This refuses a step that has no look-back.
    return fitted_to_pipe(step, Facts(sensor_size=sensor_size))


def has_users_code(step: Filter) -> bool:
    """Return whether a filter, or any step within it, comes from outside this package."""
    return any(not type(inner).__module__.startswith("tonicdp.") for inner in steps_in(step))


def try_out(step: Filter, parts: Iterable[np.ndarray]) -> None:
    """Refuse a user's filter if the first events show that it draws random numbers, or does more than drop events."""
    events = _first_events(parts)
    if events is None:
        return
    name = getattr(step, "__name__", None) or repr(step)
    with watched("filter", globals_too=True) as drawn:
        kept = core(filtered(events, [step])).tolist()
        kept_again = core(filtered(events, [step])).tolist()  # A generator of the user's own shows only here.
    if drawn.own or drawn.globally or kept != kept_again:
        raise ValueError(
            f"{name} draws random numbers or remembers its earlier calls, so windows that overlap would disagree. It "
            "cannot filter a recording. Take away its look_back_us, and map it over the windows instead."
        )
    # Each search goes on from where the last one ended, so this also checks the order.
    remaining = iter(core(events).tolist())
    if not all(event in remaining for event in kept):
        raise ValueError(
            f"{name} changes, adds or reorders events, and a filter may only drop them. Take away its look_back_us, "
            "and map it over the windows instead."
        )


def _first_events(parts: Iterable[np.ndarray]) -> np.ndarray | None:
    """Return a few thousand events from the start of the parts, or `None` if they hold none."""
    found = []
    count = 0
    for part in parts:
        if len(part) == 0:
            continue
        found.append(part[:_EVENTS_TRIED])
        count += len(part)
        if count >= _EVENTS_TRIED:
            break
    return np.concatenate(found) if found else None


def filtered(events: np.ndarray, filters: Sequence[Filter]) -> np.ndarray:
    """Return what the filters leave, one after the other. No filter is called with an empty array."""
    events = as_events(events)
    for step in filters:
        if len(events) == 0:
            break
        # A user's filter may edit its input, and a user's recording may hand out the events that it keeps.
        result = step(copied(events) if has_users_code(step) else events)
        if not is_events(result):
            raise TypeError(f"A filter has to return the events that it keeps, but {step!r} gave {type(result)}.")
        events = as_events(result)
    return events


def filtered_run(events: np.ndarray, first: int, stop: int, filters: Sequence[Filter], look_back: int) -> np.ndarray:
    """Return what the filters leave of `events[first:stop]`.

    `events` has to begin a look-back before that run, and to end with all the events at its last time.
    """
    times = events["t"]
    begin = count_before(events, times.item(first) - look_back)
    end = count_before(events, times.item(stop - 1) + 1)
    kept = filtered(events[begin:end], filters)

    def kept_before(place: int) -> int:
        """Return how many of the kept events came before `events[place]`."""
        if place == end:
            return len(kept)
        time = times.item(place)
        earlier = count_before(kept, time)
        if place == 0 or times.item(place - 1) < time:
            return earlier
        # The cut falls among events of one time. A filter never looks ahead, so stopping it there tells them apart.
        up_to_cut = filtered(events[count_before(events, time - look_back) : place], filters)
        return earlier + len(up_to_cut) - count_before(up_to_cut, time)

    return kept[kept_before(first) : kept_before(stop)].copy()


def hot_pixels_in(parts: Iterable[np.ndarray], n_std: float) -> np.ndarray:
    """Return the x and y of each hot pixel, row by row. See `Recording.hot_pixels`."""
    counts = _counts_per_pixel(parts)
    active = counts[counts > 0]
    threshold = 0
    if len(active) > 0:
        threshold = active.mean() + n_std * active.std()
    y, x = np.nonzero(counts > threshold)
    return np.stack([x, y], axis=1).astype(np.int64)


def _counts_per_pixel(parts: Iterable[np.ndarray]) -> np.ndarray:
    """Return the number of events at each pixel. The picture grows to hold them, as a file need not state its size."""
    counts = np.zeros((0, 0), np.int64)
    for part in parts:
        if len(part) == 0:
            continue
        events = core(part)
        x = events["x"]
        y = events["y"]
        if min(x.min(), y.min()) < 0:
            raise EventError(f"An event has a negative x or y. {_DROP_FIRST}")
        counts = _grown(counts, int(x.max()) + 1, int(y.max()) + 1)
        np.add.at(counts.reshape(-1), y * counts.shape[1] + x, 1)
    return counts


def _grown(counts: np.ndarray, width: int, height: int) -> np.ndarray:
    """Return the counts, padded with zeros to at least this size."""
    old_height, old_width = counts.shape
    height = max(height, old_height)
    width = max(width, old_width)
    if (height, width) == counts.shape:
        return counts
    if width * height > MAX_PIXELS:
        raise LimitError(
            f"The events span {width:,} x {height:,} pixels, and the limit is {MAX_PIXELS:,}. {_DROP_FIRST}"
        )
    return np.pad(counts, [(0, height - old_height), (0, width - old_width)])
