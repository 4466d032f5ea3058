"""`Live`, which takes a camera's packets and gives the samples that training saw."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.recordings.filtering import has_users_code
from tonicdp.live.cutting import ByCount, ByTime, Cutter, Window
from tonicdp.live.pending import Pending
from tonicdp.pipes.pipe import as_pipe
from tonicdp.pipes.probing import augmentation_in
from tonicdp.pipes.sources.placing import duration
from tonicdp.transforms.base import Compose, facts_after, steps_in_turn
from tonicdp.transforms.facts import Facts, Windowing
from tonicdp.transforms.fitting import fitted_to_pipe, leading_filters

Sample = tuple[Any, dict[str, Any]]

_CHOICES = (
    "Give window_us, with any stride_us and origin_us; or event_count, with any stride_events and include_incomplete."
)
#: The number of made-up events on which the package's own steps are tried, to see whether they are random.
_EVENTS_TRIED = 1024


class Live:
    """Turn the packets of a running camera into a model's input.

    However a recording is cut into packets, the samples are those of `recording.windows(...).map(transform)`. Each is
    `(x, target)`, and the target has `start_us` and `end_us`. Empty windows are given too. The stream begins with its
    first event. A packet that is out of order is sorted in, as long as its window has not been given.

    Args:
        transform: What each window's events go through, such as `pipe.fixed_steps()`, or `None` for the events
            themselves. Its leading filters also see the events before each window. It may not augment.
        window_us: A window's length in microseconds.
        sensor_size: (width, height, polarities), for the steps that were made without one.
        origin_us: A time that the grid of windows passes through. By default the first event.
        stride_us: From one window's start to the next; by default `window_us`.
        event_count: In place of `window_us`: the number of events in a window. Events count before any filter.
        stride_events: From one such window's start to the next; by default `event_count`.
        include_incomplete: Let `flush` give the rest too, as a last window with fewer than `event_count` events.
        from_zero: Count each window's times from its own start.
        max_empty: About how many empty windows one call may give. A longer jump of the clock raises `LimitError`.

    Attributes:
        n_late: How many events have been dropped, because they came after their window or before the first one.

    >>> live = Live(len, window_us=100)
    >>> live.push({"x": [1, 2], "y": [0, 0], "t": [1000, 1050], "p": [1, 0]})
    []
    >>> live.advance(1200)
    [(2, {'start_us': 1000, 'end_us': 1100}), (0, {'start_us': 1100, 'end_us': 1200})]
    """

    def __init__(
        self,
        transform: Callable[[Any], Any] | None,
        window_us: int | None = None,
        *,
        sensor_size: SensorSize | None = None,
        origin_us: int | None = None,
        stride_us: int | None = None,
        event_count: int | None = None,
        stride_events: int | None = None,
        include_incomplete: bool = False,
        from_zero: bool = False,
        max_empty: int = 250,
    ) -> None:
        facts = Facts(
            sensor_size=None if sensor_size is None else checks.sensor_size(sensor_size),
            target_kinds=dict.fromkeys(("start_us", "end_us")),
            windows=Windowing(keeps_clock=not from_zero),
        )
        filters, rest = leading_filters(fitted_to_pipe(Compose([] if transform is None else [transform]), facts))
        steps = [] if rest is None else steps_in_turn(rest)

        is_by_time = window_us is not None or stride_us is not None or origin_us is not None
        is_by_count = event_count is not None or stride_events is not None or include_incomplete
        self._pending = Pending()
        self._new_cutter: Callable[[], Cutter]
        if window_us is not None and not is_by_count:
            length = duration("window_us", window_us)
            stride = length if stride_us is None else duration("stride_us", stride_us)
            if origin_us is not None:
                origin_us = checks.whole("origin_us", checks.microseconds("origin_us", origin_us), minimum=-math.inf)
            max_empty = checks.whole("max_empty", max_empty)
            self._new_cutter = functools.partial(ByTime, self._pending, filters, length, stride, origin_us, max_empty)
        elif event_count is not None and not is_by_time:
            length = checks.whole("event_count", event_count)
            stride = length if stride_events is None else checks.whole("stride_events", stride_events)
            self._new_cutter = functools.partial(ByCount, self._pending, filters, length, stride, include_incomplete)
        else:
            raise ValueError(_CHOICES)

        # A user's step may need real events, so it is tried on the first window instead.
        own_steps = list(itertools.takewhile(lambda step: not has_users_code(step), steps))
        if any(facts_after(step, Facts()).may_augment for step in own_steps):
            _refuse_random(own_steps, _made_up_events(length))
        self._is_tried = len(own_steps) == len(steps)
        self._transform = Compose(steps) if steps else None
        self._from_zero = from_zero
        self.reset()

    def run(self, packets: Iterable[Any]) -> Iterator[Sample]:
        """Yield the samples of a stream as its packets come, and those of `flush` once they end.

        Args:
            packets: Each in a form that `push` takes, as from `recording.packets` or a driver's iterator.
        """
        if isinstance(packets, np.ndarray | Mapping):
            raise TypeError("run takes many packets, and this is one. Pass [packet], or call push.")
        for packet in packets:
            yield from self.push(packet)
        yield from self.flush()

    def push(self, packet: Any) -> list[Sample]:
        """Take in a packet, and return the samples of the windows that it completes, which are often none.

        A window in time is complete once an event at or after its end has come.

        Args:
            packet: Events in any form that `as_events` takes. They are copied, so a driver may use its buffer again.
        """
        self.n_late += self._cutter.add(packet)
        return self._samples_of(self._cutter.complete_windows())

    def advance(self, now_us: int) -> list[Sample]:
        """Return the samples of the windows that end by this time, which a silent scene would otherwise hold back.

        It gives nothing before the first event, and nothing for windows by count.

        Args:
            now_us: A time on the camera's clock, before which no more events will come.
        """
        self._cutter.advance(math.floor(checks.microseconds("now_us", now_us)))
        return self._samples_of(self._cutter.complete_windows())

    def flush(self) -> list[Sample]:
        """End the stream, and return the samples of its remaining windows. The next packet begins a new stream."""
        try:
            return self._samples_of(self._cutter.last_windows())
        finally:
            self._begin_stream()

    def reset(self) -> None:
        """Forget all events, and set `n_late` to 0. The next packet begins a new stream."""
        self._begin_stream()
        self.n_late = 0

    def _begin_stream(self) -> None:
        self._pending.clear()
        self._cutter = self._new_cutter()

    def _samples_of(self, windows: list[Window]) -> list[Sample]:
        return [self._sample_of(window) for window in windows]

    def _sample_of(self, window: Window) -> Sample:
        events = window.events
        if self._from_zero:
            events["t"] -= window.start_us
        sample = (events, {"start_us": window.start_us, "end_us": window.end_us})
        if self._transform is None:
            return sample
        if not self._is_tried and len(events) > 0:
            _refuse_random(self._transform.transforms, events)
            self._is_tried = True
        return self._transform.apply_sample(sample)


def _made_up_events(duration_us: int) -> np.ndarray:
    """Return events at pixel (0, 0), which every sensor has."""
    events = np.zeros(_EVENTS_TRIED, EVENT_DTYPE)
    events["t"] = np.linspace(0, duration_us - 1, _EVENTS_TRIED)
    return events


def _refuse_random(steps: Sequence[Any], events: np.ndarray) -> None:
    """Raise if any of the steps augments these events."""
    pipe = as_pipe([(events, 0)]).map(np.copy, input_col=0)  # A user's step may change its input.
    for step in steps:
        pipe = pipe.map(step, input_col=0)
        sign = augmentation_in(pipe)
        if sign:
            raise ValueError(
                f"{getattr(step, '__name__', None) or repr(step)} {sign}, and Live does not augment. Leave it out. "
                "pipe.fixed_steps() gives a pipe's steps without the random ones."
            )
