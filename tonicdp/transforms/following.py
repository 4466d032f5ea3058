"""The base of the transforms that a target has to follow: each part moves, is known to be fixed, or stops the chain."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from tonicdp._base import tree
from tonicdp.batch.layout import Clip
from tonicdp.errors import EventError
from tonicdp.transforms.built_in import is_overridden
from tonicdp.transforms.event_transform import EventTransform
from tonicdp.transforms.facts import Facts
from tonicdp.transforms.targets import (
    BOX_KINDS,
    KINDS,
    UNKNOWN,
    Kinds,
    Part,
    as_array,
    checked_kinds,
    described,
    has_plain_label,
    is_absent,
    keys_in,
    map_parts,
    parts_of,
    without_fill,
)


class TargetMovingTransform(EventTransform[Any]):
    """Changes where or when events lie. A subclass says which parts of a target follow, and how."""

    #: What the parts of a target are, by their names. A number is a position in the sample, and `None` is fixed.
    kinds: Kinds | None = None
    #: The kinds of target that cannot follow. "stereo disparity" is a disparity where the data has several streams.
    refuses: ClassVar[tuple[str, ...]] = KINDS
    #: Of those, the kinds that can follow after all if their rows have a field `t`.
    _follows_if_timed: ClassVar[tuple[str, ...]] = ()
    #: The `target_kinds` of the pipe that it is fitted to.
    _pipe_kinds: Mapping[str | int, Any] = {}

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(kinds=checked_kinds(self.kinds))

    def _moves(self, part: Part) -> bool:
        """Whether `_moved_part` has to see this part, which is not refused."""
        return False

    def _moved_part(self, part: Part, params: Any, row: int) -> Any:
        """The value of a part after the change to the sample in `row`."""
        raise NotImplementedError

    def on_target(self, target: Any, params: Any, row: int) -> Any:
        """The target of the sample in `row`, with each part moved as the events are."""
        return self._on_item_beside(target, 1, params, row)

    @property
    def _name(self) -> str:
        """What messages call it."""
        return type(self).__name__

    @property
    def _declarations(self) -> tuple[Kinds, Kinds]:
        return self.kinds or {}, self._pipe_kinds

    def _fitted_to(self, facts: Facts) -> Self:
        return super()._fitted_to(facts)._with_kinds(facts.target_kinds)

    def _with_kinds(self, pipe_kinds: Kinds) -> Self:
        """This transform for a pipe with these `target_kinds`. It is refused if they show that it cannot work."""
        if not pipe_kinds:
            return self
        own = self.kinds or {}
        for key, declared in pipe_kinds.items():
            kind = without_fill(declared)
            is_overruled = key in own or (isinstance(key, str) and 1 in own)
            if kind in self.refuses and kind not in self._follows_if_timed and not is_overruled:
                raise self._cannot_follow(key, kind)
        return self._but(_pipe_kinds=dict(pipe_kinds))

    def _may_move_targets(self) -> bool:
        return True

    def _reached(self, samples: Sequence[Any]) -> list[bool]:
        if all(map(self._has_fixed_label, samples)) and not self._may_change_labels():
            return []
        return super()._reached(samples)

    def _keeps_labels(self) -> bool:
        return self._has_fixed_label((None, 0)) and not self._may_change_labels()

    def _has_fixed_label(self, sample: Any) -> bool:
        """A number is fixed unless `kinds` says that it is not, as of a steering angle."""
        return has_plain_label(sample) and not (self.kinds and self.kinds.get(1))

    def _reaches(self, sample: Any) -> bool:
        if self._has_fixed_label(sample):
            return self._may_change_labels()
        self._require_own_keys(sample)
        parts = parts_of(sample, *self._declarations)
        is_stereo = tree.is_nested(sample[0]) and not isinstance(sample[0], Clip) and len(sample[0]) > 1
        for part in parts:
            if self._is_refused(part, is_stereo):
                raise self._cannot_follow(part.key, part.kind)
            if self._is_in_doubt(part):
                raise self._not_known(part)
        self._require_arrays(parts)
        self._require_one_form(parts)
        return any(map(self._moves, parts)) or self._may_change_labels()

    def _is_refused(self, part: Part, is_stereo: bool) -> bool:
        if part.kind == "disparity" and is_stereo and "stereo disparity" in self.refuses:
            return True
        return part.kind in self.refuses and not (part.has_timed_rows and part.kind in self._follows_if_timed)

    def _is_in_doubt(self, part: Part) -> bool:
        """A subclass that defines `on_target` answers for what we do not know."""
        return part.kind == UNKNOWN and not self._follows_tonic and not is_overridden(self, "on_target")

    def _require_own_keys(self, sample: Any) -> None:
        """A pipe may declare parts that a sample lacks, but a name in the transform's own `kinds` has to be there."""
        if not self.kinds or self._follows_tonic:
            return
        present = keys_in(sample)
        absent = [key for key in self.kinds if key not in present]
        # An empty list of objects has none of the names that its objects would have.
        if absent and not any(tree.is_nested(part.value) and not part.value for part in parts_of(sample)):
            raise EventError(
                f"The kinds of {self._name} name {absent[0]!r}, which this sample does not have. It has "
                f"{sorted(present, key=str)}. Correct the name or, where a sample lacks that part, make it None."
            )

    def _require_arrays(self, parts: list[Part]) -> None:
        """Points given as `{"x": 3, "y": 4}` would otherwise pass for two numbers that are fixed."""
        declared = {**self._pipe_kinds, **(self.kinds or {})}
        found = {part.key for part in parts if part.kind or is_absent(part.value)}
        for part in parts:
            if declared.get(part.key) and part.key not in found and not self._follows_tonic:
                raise EventError(
                    f"{self._name} finds no array in {described(part.key)}, which is declared as "
                    f"{declared[part.key]!r}. Make it an array or, if it stays as it is, pass "
                    f"kinds={{{part.key!r}: None}}."
                )

    def _require_one_form(self, parts: list[Part]) -> None:
        """In `(boxes, labels)` one key speaks of both, and four labels would pass for one more box."""
        axes: dict[str | int, int] = {}
        for part in parts:
            if part.kind not in (*BOX_KINDS, "points", "track") or not self._moves(part):
                continue
            array = as_array(part.value)
            if array is None or 0 in array.shape or getattr(array.dtype, "names", None):
                continue
            if axes.setdefault(part.key, array.ndim) != array.ndim:
                raise EventError(
                    f"{self._name} finds arrays with different numbers of axes in {described(part.key)}, which cannot "
                    f"all be of the kind {part.kind!r}. Put them in a dict or a named tuple, and declare each by name."
                )

    def _cannot_follow(self, key: str | int, kind: str | None) -> EventError:
        return EventError(
            f"{self._name} cannot change {described(key)}, of the kind {kind!r}, to match the events. Leave that out "
            f"of the target or the transform out of the chain. If it is right as it is, pass kinds={{{key!r}: None}}."
        )

    def _not_known(self, part: Part) -> EventError:
        shape = getattr(part.value, "shape", None)
        form = f"of the type {type(part.value).__name__}" if shape is None else f"of shape {tuple(shape)}"
        return EventError(
            f"{self._name} cannot tell whether {described(part.key)}, {form}, has to change with the events. Say what "
            f"it is with kinds={{{part.key!r}: ...}}, or in the dataset's target_kinds: None if it stays as it is, or "
            f"else one of {', '.join(KINDS)}."
        )

    def _on_batch(self, batch: Any, batch_first: bool) -> Any:
        self._require_own_keys(batch)
        for part in parts_of(batch, *self._declarations, is_batch=True):
            if self._moves(part) or self._is_refused(part, is_stereo=False) or self._is_in_doubt(part):
                raise EventError(
                    f"{self._name} cannot change a batch's targets. Map it over the pipe instead or, if "
                    f"{described(part.key)} stays as it is, pass kinds={{{part.key!r}: None}}."
                )
        return super()._on_batch(batch, batch_first)

    def _on_rest(self, sample: Any, params: Any, row: int) -> Any:
        others = [self._on_item_beside(sample[position], position, params, row) for position in range(2, len(sample))]
        return tree.like(sample, [sample[0], self.on_target(sample[1], params, row), *others])

    def _on_item_beside(self, item: Any, position: int, params: Any, row: int) -> Any:
        def moved(part: Part) -> Any:
            return self._moved_part(part, params, row) if self._moves(part) else part.value

        return map_parts(moved, item, position, *self._declarations)
