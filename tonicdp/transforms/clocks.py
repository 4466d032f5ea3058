"""Base classes of the transforms of time, which keep a sample's streams and its target on one clock."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tonicdp._base.tree import is_nested, with_item
from tonicdp._kernels.steps import timing
from tonicdp.batch import Draws, Events, Rows
from tonicdp.errors import EventError
from tonicdp.transforms.base import on_each_stream
from tonicdp.transforms.built_in import is_overridden
from tonicdp.transforms.following import TargetMovingTransform
from tonicdp.transforms.targets import STEP_KINDS, Part, described

Move = Callable[[np.ndarray], np.ndarray]


def retimed(part: Part, move: Move) -> Any:
    """Return the value of a part that has times, with `move` applied to them. `move` is given int64 or float64."""
    value = part.value
    if not part.has_timed_rows:
        times = _moved_times(np.asarray(value), move, part)
        return times if isinstance(value, np.ndarray) else times.tolist()
    rows = value.copy()
    for field in rows.dtype.names:
        if field == "t" or field.endswith("_t"):  # Such as the start of a picture's exposure.
            rows[field] = _moved_times(np.asarray(value[field]), move, part)
    return rows


def _moved_times(times: np.ndarray, move: Move, part: Part) -> np.ndarray:
    """Return `move(times)` in the type of `times`. Whole times are cut toward zero, and must fit that type."""
    if times.dtype.kind == "f":
        return np.asarray(move(times.astype(np.float64))).astype(times.dtype)
    moved = np.asarray(move(times.astype(np.int64)))
    if moved.dtype.kind == "f":
        moved = np.trunc(moved)
    limits = np.iinfo(times.dtype)
    if moved.size and not limits.min <= moved.min() <= moved.max() <= limits.max:
        raise EventError(f"A time in {described(part.key)} moves beyond what {times.dtype} holds. Store it as int64.")
    return np.asarray(moved).astype(times.dtype)


class ChangesClock(TargetMovingTransform):
    """Base class of the transforms that change the events' times.

    A subclass does the same to the times in a target, in `_on_times`.
    """

    #: The kinds of target that depend on the events' times, and have none of their own to change.
    _tied_to_clock: ClassVar[tuple[str, ...]] = STEP_KINDS

    @property
    def refuses(self) -> tuple[str, ...]:  # type: ignore[override]
        """The kinds of target that cannot follow."""
        return () if self._follows_tonic else self._tied_to_clock

    def _on_times(self, times: np.ndarray, params: Any, row: int) -> np.ndarray:
        """Return what becomes of these times in the sample in `row`. `_moved_part` calls it."""
        raise NotImplementedError

    def _moves_times(self) -> bool:
        return True

    def _moves(self, part: Part) -> bool:
        # A pipe's None speaks of the view, as for an IMU. Only the transform's own None holds times still.
        is_held = part.kind is None and part.key in (self.kinds or {})
        return part.has_times and not is_held and not self._follows_tonic

    def _moved_part(self, part: Part, params: Any, row: int) -> Any:
        return retimed(part, lambda times: self._on_times(times, params, row))

    def _needs_declaration(self, part: Part) -> bool:
        return not part.has_times and super()._needs_declaration(part)


class Span(NamedTuple):
    """The `params` of a sample whose streams and target have to share one offset."""

    #: What `draw` gave.
    drawn: Any
    #: The times of the first and the last event of all its streams, or 0 if there is none. `None` for frames.
    first: Any
    last: Any


class CountsFromSpan(ChangesClock):
    """Base class of the transforms that count time from a sample's first or last event.

    The compiled step finds those events by itself in a lone stream. With several streams or a timed target, Python
    finds them first, and `params` is a `Span`.
    """

    _n_params = timing.SPAN_PARAMS

    def apply_sample(self, sample: Any) -> Any:
        if not self._reaches(sample):
            return with_item(sample, 0, self._on_item(sample[0]))
        draws = Draws()
        span = _span_of(sample[0], self._drawn(draws, [sample]))
        data = self._on_streams(sample[0], sample[1], span, draws)
        return with_item(self._on_rest(sample, span, 0), 0, data)

    def _on_streams(self, data: Any, target: Any, span: Span, draws: Draws) -> Any:
        """Return one sample's data, with all its streams changed by one `span`. `target` is `None` for bare data."""
        return self._on_each_stream(data, span, draws)

    def _on_item(self, item: Any) -> Any:
        if not is_nested(item) or self._follows_tonic or is_overridden(self, "apply"):
            return super()._on_item(item)
        draws = Draws()
        span = _span_of(item, self._drawn(draws, None))
        return self._on_streams(item, None, span, draws)

    def _on_rows(self, rows: Rows, draws: Draws) -> Rows | None:
        if rows.rest is not None and any(self._reached(rows.rest)):
            return None  # Each such target needs its own sample's span.
        return super()._on_rows(rows, draws)

    def _sees_targets_first(self) -> bool:
        return True

    def _params_of(self, table: np.ndarray) -> Any:
        return table[:, timing.DRAWN] != 0

    def _table_of(self, params: Any) -> np.ndarray:
        if not isinstance(params, Span):
            return super()._table_of(params)
        table = super()._table_of(params.drawn)
        table[:, timing.HAS_SPAN] = 1
        # The two times are stored as integers, since floats would round them.
        table.view(np.int64)[:, timing.SPAN_FIRST :] = (params.first, params.last)
        return table


def refuse_long_span(events: np.ndarray) -> None:
    """Raise the error of a step that counts from the first or the last event."""
    raise EventError("The sample lasts longer than the limit of 2**62 µs. Check that its times are microseconds.")


def is_frames(stream: Any) -> bool:
    """Return whether a stream is a plain array of three axes or more, which cannot be a table of events."""
    return isinstance(stream, np.ndarray) and stream.dtype.names is None and stream.ndim >= 3


def _span_of(data: Any, drawn: Any) -> Span:
    """Return the span of all the streams of events in one sample's data."""
    spans = []  # The number of events, the first time and the last time of each stream.

    def measure(stream: Any) -> Any:
        if not is_frames(stream):
            spans.append(Events.of(stream).within_limits().spans()[:, 0].tolist())
        return stream

    on_each_stream(measure, data)
    if not spans:
        return Span(drawn, None, None)
    first = min((first for count, first, _ in spans if count), default=0)
    last = max((last for count, _, last in spans if count), default=0)
    return Span(drawn, first, last)
