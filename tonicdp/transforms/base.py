"""What all transforms share, and `Compose`."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tonicdp.transforms.functional.deferred import Deferred


def is_sample(value: Any) -> bool:
    """Whether `value` is `(data, target, ...)` rather than bare data."""
    return isinstance(value, (tuple, list)) and len(value) >= 2


def with_item(sample: Any, column: Any, value: Any) -> Any:
    """A copy of a tuple, named tuple, list or dict in which one item is replaced."""
    if type(sample) is tuple and column == 0:
        return (value, *sample[1:])
    if isinstance(sample, Mapping):
        return {**sample, column: value}
    items = list(sample)
    items[column] = value
    return sample._make(items) if hasattr(sample, "_make") else type(sample)(items)


def check_callable(step: Any) -> None:
    if not callable(step) or (isinstance(step, type) and issubclass(step, Transform)):
        raise TypeError(f"Expected a function or an instance of a transform, not {step!r}.")


class Transform:
    """A callable that takes bare data or a whole sample, and returns the same structure.

    A subclass defines `apply`.
    """

    def apply(self, data: Any) -> Any:
        """Transform bare data, leaving it unchanged."""
        raise NotImplementedError

    def __call__(self, value: Any) -> Any:
        if is_sample(value):
            return with_item(value, 0, self.apply(value[0]))
        return self.apply(value)

    def _keeps_targets(self) -> bool:
        """Whether a sample's target is sure to come through as it was."""
        return type(self).__call__ is Transform.__call__

    def _deferring(self) -> "Transform":
        """The same transform, but leaving an array at its end to be drawn inside the batch."""
        return self

    def _set(self, **fields: Any) -> None:
        """Store checked arguments on a frozen instance."""
        self.__dict__.update(fields)


class Representation(Transform):
    """A transform from events to an array, which a loader can draw straight into its batch."""

    def _defer(self, events: Any) -> Deferred:
        raise NotImplementedError

    def apply(self, data: Any) -> Any:
        return self._defer(data).draw()

    def _deferring(self) -> Transform:
        # A subclass that works on the finished array has to be given one.
        plain = type(self).apply is Representation.apply and type(self).__call__ is Transform.__call__
        return _Deferring(self) if plain else self


@dataclasses.dataclass(frozen=True)
class _Deferring(Transform):
    representation: Representation

    def apply(self, data: Any) -> Deferred:
        return self.representation._defer(data)


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Compose(Transform):
    """Apply `transforms` in turn. Each is handed the bare data, so any callable can be a step.

    >>> Compose([abs, str])((-3, "target"))
    ('3', 'target')
    """

    transforms: tuple[Callable[[Any], Any], ...]

    def __init__(self, transforms: Iterable[Callable[[Any], Any]]) -> None:
        self._set(transforms=tuple(transforms))
        for step in self.transforms:
            check_callable(step)

    def apply(self, data: Any) -> Any:
        for step in self.transforms:
            data = step(data)
        return data

    def _deferring(self) -> Transform:
        last = self.transforms[-1] if self.transforms else None
        if type(self) is not Compose or not isinstance(last, Transform):
            return self
        return Compose([*self.transforms[:-1], last._deferring()])

    def __repr__(self) -> str:
        return f"Compose([{', '.join(map(repr, self.transforms))}])"
