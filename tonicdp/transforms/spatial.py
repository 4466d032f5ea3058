"""What the transforms do whose effect reaches boxes and dense targets."""

import functools
from typing import Any

from tonicdp.errors import EventError
from tonicdp.transforms.base import OverFunction, on_each_stream, with_item
from tonicdp.transforms.functional.geometry import Motion, move
from tonicdp.transforms.functional.targets import move_target, spatial_parts


class Moving(OverFunction):
    """Changes the view of the events and the target alike. A subclass defines `_motion`."""

    #: From the transform's arguments to a `Motion`.
    _motion: Any

    def _move(self, events: Any, motion: Motion) -> Any:
        return move(events, motion)

    def _moves_targets(self) -> bool:
        return True

    def _on_sample(self, sample: Any) -> Any:
        if not (parts := spatial_parts(sample[1], self._arguments.get("sensor_size"))):
            return super()._on_sample(sample)
        if refused := self._refused_among(parts, sample[0]):
            raise EventError(
                f"{type(self).__name__} cannot change the target's {', '.join(refused)} to match the events. "
                "Leave that out of the target, or the transform out of the chain."
            )
        motion = self._motion(**self._arguments)
        data = on_each_stream(functools.partial(self._move, motion=motion), sample[0])
        return with_item(with_item(sample, 0, data), 1, move_target(sample[1], motion))

    def _refused_among(self, parts: list[str], data: Any) -> list[str]:
        """The parts of the target that cannot follow."""
        return []


class Refusing(Moving):
    """Changes the events in a way that no box or map can follow."""

    def _refused_among(self, parts: list[str], data: Any) -> list[str]:
        return parts
