"""A function in a chain, as a step that runs over many samples at once wherever it can."""

import contextlib
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tonicdp._base.tree import with_item
from tonicdp.batch import Draws, Rows
from tonicdp.batch.layout import Clip
from tonicdp.events import EVENT_DTYPE, EVENT_DTYPE_1D
from tonicdp.transforms.base import (
    Compose,
    SameDraw,
    Transform,
    acts_on_targets,
    apply_to_item,
    apply_to_sample,
    is_batched,
    is_plain,
)
from tonicdp.transforms.choosing import Branching

_STATELESS = int, float, str, tuple, type, types.NoneType, types.ModuleType, np.dtype, np.ufunc


class Step(NamedTuple):
    fn: Any
    #: The item of each sample that `fn` is given, or `None` for all of it.
    column: int | str | None
    #: The step on one sample.
    call: Callable[[Any], Any]
    #: Where the sample in each row comes from.
    name_of: Callable[[int], str] | None

    @property
    def takes_targets(self) -> bool:
        """Whether it leaves the data alone."""
        return (type(self.column) is int and self.column > 0) or (self.column is None and acts_on_targets(self.fn))

    def may_draw(self) -> bool:
        return _may_draw(self.fn)

    def has_parts(self) -> bool:
        return _inner(self.fn) is not None

    def obstacle(self) -> str | None:
        """Why it goes sample by sample, whatever the samples are."""
        fn, inner = self.fn, _inner(self.fn)
        if isinstance(self.column, str) or (self.column or 0) < 0:
            return "input_col is not a position"
        if inner is None:
            return None if _is_ours(fn) else "a subclass of your own" if isinstance(fn, Transform) else "a function"
        return (
            None if not inner or any(self._replace(fn=step).obstacle() is None for step in inner) else "only functions"
        )

    def parts(self, rows: Rows) -> list["Step"] | None:
        """The steps of a `Compose`. Which item they take depends on what the samples are."""
        if (inner := _inner(self.fn)) is None:
            return None
        is_same_draw = isinstance(self.fn, SameDraw) and not isinstance(self.fn.transform, Compose)
        if is_same_draw and (self.takes_targets or acts_on_targets(inner[0]) or not rows.are_events()):
            return None  # Otherwise there is one stream, for which it changes nothing.
        if (
            isinstance(rows.data, list)
            and self.column == 0
            and type(rows.data[0]) is not Clip
            and isinstance(rows.data[0], tuple | list)
        ):
            return None
        if self.column is not None:
            return [Step(fn, self.column, functools.partial(on_column, fn, self.column), self.name_of) for fn in inner]
        if rows.rest is not None:
            columns = [None if is_plain(fn) else 0 for fn in inner]
            return [
                Step(fn, at, functools.partial(apply_to_sample, fn), self.name_of)
                for fn, at in zip(inner, columns, strict=True)
            ]
        if not rows.are_events():
            return None
        return [Step(fn, None, functools.partial(apply_to_item, fn), self.name_of) for fn in inner]

    def branches(self, draws: Draws) -> list[tuple[np.ndarray, "Step"]] | None:
        """For a random choice of steps: each one that was drawn, and the rows that drew it."""
        if not isinstance(self.fn, Branching):
            return None
        chosen, name_of, found = self.fn._chosen(draws), self.name_of, []
        for number in np.unique(chosen).tolist():
            rows, fn = np.flatnonzero(chosen == number), self.fn._branches[number]
            call = fn if self.column is None else functools.partial(on_column, fn, self.column)
            found.append((rows, Step(fn, self.column, call, name_of and functools.partial(_name_among, name_of, rows))))
        return found

    def on_rows(self, rows: Rows, draws: Draws) -> Rows | None:
        """`None` if these samples have to go one by one."""
        fn, rest = self.fn, rows.rest
        if _inner(fn) is not None or (rest is None and self.column is not None):
            return None
        if self.takes_targets or acts_on_targets(fn):
            if rest is None or self.column not in (None, 1) or not acts_on_targets(fn):
                return None
            targets = fn._on_many([sample[1] for sample in rest], draws)
            return targets and Rows(rows.data, [with_item(old, 1, new) for old, new in zip(rest, targets, strict=True)])
        if not isinstance(fn, Transform):
            data = fn.on_many(rows.data) if self.column == 0 else None
        elif not _keeps_field_order(fn, rows) or (data := rows.together()) is None:
            return None
        else:
            with draws.refusing_rng() if not type(fn).__module__.startswith("tonicdp.") else contextlib.nullcontext():
                if self.column is None:
                    return fn._on_rows(Rows(data, rest), draws)
                data = fn._on_many(data, draws)
        return None if data is None else Rows(data, rest)


def _name_among(name_of: Callable[[int], str], rows: np.ndarray, row: int) -> str:
    return name_of(rows.item(row))


def on_column(fn: Callable[[Any], Any], column: int | str, sample: Any) -> Any:
    return with_item(sample, column, apply_to_item(fn, sample[column]))


def _is_ours(fn: Any) -> bool:
    """Whether its form for many samples is sure to do what calling it does."""
    if not isinstance(fn, Transform):
        return getattr(fn, "__dict__", {}).get("stands_for", _is_ours) is fn  # functools.wraps copies the mark.
    return is_batched(fn)


def _inner(fn: Any) -> list[Any] | None:
    if not isinstance(fn, Compose | SameDraw) or not _is_ours(fn):
        return None
    if isinstance(fn, Compose):
        return list(fn._steps)
    return list(map(SameDraw, fn.transform._steps)) if isinstance(fn.transform, Compose) else [fn.transform]


def _may_draw(fn: Any) -> bool:
    if (inner := _inner(fn)) is not None:
        return any(map(_may_draw, inner))
    return not _is_ours(fn) or (isinstance(fn, Transform) and fn._may_draw())


def may_hold_state(fn: Any, depth: int = 3) -> bool:
    """Whether a user's code can reach a generator or anything else that changes, and so minds the order of calls."""
    if (inner := _inner(fn)) is not None:
        return any(map(may_hold_state, inner))
    if isinstance(fn, types.BuiltinFunctionType):  # Such as a method of a list or a generator.
        return not isinstance(fn.__self__, _STATELESS)
    if not isinstance(fn, types.FunctionType):
        return not (isinstance(fn, _STATELESS) or _is_ours(fn))
    if fn.__module__ and fn.__module__.startswith("tonicdp."):
        return False
    try:
        named = inspect.getclosurevars(fn)
    except ValueError:  # A variable that is not set yet.
        return True
    values = [*named.nonlocals.values(), *named.globals.values(), *(fn.__defaults__ or ())]
    draws = any(name.startswith("rand") for name in fn.__code__.co_names)
    return draws or not depth or any(may_hold_state(value, depth - 1) for value in values)


def _keeps_field_order(transform: Transform, rows: Rows) -> bool:
    """`Events` have only our order and types of fields."""
    if not isinstance(rows.data, list) or not transform._minds_fields:
        return True
    return getattr(rows.data[0], "dtype", None) in (EVENT_DTYPE, EVENT_DTYPE_1D)
