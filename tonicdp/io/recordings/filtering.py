"""Filtering a stretch of a recording, so that it holds just what filtering the whole recording leaves there."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._base.random import watched
from tonicdp.events import as_events, copied, core, is_events
from tonicdp.io.recordings.seeking import first_from
from tonicdp.transforms.base import check_callable
from tonicdp.transforms.facts import Facts
from tonicdp.transforms.fitting import fitted_to_pipe, steps_in
from tonicdp.transforms.look_back import look_back_of

Filter = Callable[[np.ndarray], np.ndarray]

_EVENTS_TRIED = 2**13


def fitted_filter(step: Filter, sensor_size: SensorSize | None) -> Filter:
    """`step` with the sensor's size filled in, if it can filter a recording piece by piece."""
    check_callable(step)
    look_back_of(step)
    return fitted_to_pipe(step, Facts(sensor_size=sensor_size))


def has_users_code(step: Filter) -> bool:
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
    remaining = iter(core(events).tolist())
    if not all(event in remaining for event in kept):
        raise ValueError(
            f"{name} changes, adds or reorders events, and a filter may only drop them. Take away its look_back_us, "
            "and map it over the windows instead."
        )


def _first_events(parts: Iterable[np.ndarray]) -> np.ndarray | None:
    found = []
    for part in filter(len, parts):
        found.append(part[:_EVENTS_TRIED])
        if sum(map(len, found)) >= _EVENTS_TRIED:
            break
    return np.concatenate(found) if found else None


def filtered(events: np.ndarray, filters: Sequence[Filter]) -> np.ndarray:
    """What the filters leave, one after the other. None is asked about an empty stretch."""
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
    """What the filters leave of `events[first:stop]`.

    `events` has to begin a look-back before that run, and to end with all the events at its last time.
    """
    times = events["t"]
    begin = _count_before(events, times.item(first) - look_back)
    end = _count_before(events, times.item(stop - 1) + 1)
    kept = filtered(events[begin:end], filters)

    def kept_before(place: int) -> int:
        if place == end:
            return len(kept)
        time = times.item(place)
        earlier = _count_before(kept, time)
        if place == 0 or times.item(place - 1) < time:
            return earlier
        # The cut falls among events of one time. A filter never looks ahead, so stopping it there tells them apart.
        up_to_cut = filtered(events[_count_before(events, time - look_back) : place], filters)
        return earlier + len(up_to_cut) - _count_before(up_to_cut, time)

    return kept[kept_before(first) : kept_before(stop)].copy()


def _count_before(events: np.ndarray, time: int) -> int:
    return first_from(events["t"].item, len(events), time)
