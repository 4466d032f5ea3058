"""`TargetMovingTransform`, the base class of the transforms that a target has to follow."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from tonicdp._base import tree
from tonicdp.batch import Labels
from tonicdp.batch.layout import Clip, batch_layout
from tonicdp.errors import EventError
from tonicdp.transforms.built_in import is_overridden
from tonicdp.transforms.event_transform import EventTransform
from tonicdp.transforms.facts import Facts
from tonicdp.transforms.fitting import steps_in
from tonicdp.transforms.picture import NO_WAY_BACK, TO_SENSOR, after_move, takes_record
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
    is_of_clip,
    keys_in,
    map_parts,
    parts_of,
    without_fill,
)


class TargetMovingTransform(EventTransform[Any]):
    """Base class of the transforms that change where or when events lie.

    Each part of a target moves with the events, is known to be fixed, or raises an error. A subclass says which parts
    move in `_moves`, how in `_moved_part`, and which cannot in `refuses`. If it scales or moves the picture, a window's
    target records that in `to_sensor`.
    """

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

    def on_target(self, target: Any, params: Any, row: int) -> Any:
        """Return the target of one sample, with each part moved as the events are.

        Args:
            target: The sample's target, which is left unchanged.
            params: What `draw` returned.
            row: The sample's row in `params`.
        """
        return self._moved_item(target, 1, params, row)

    # Hooks for subclasses.

    def _moves(self, part: Part) -> bool:
        """Return whether `_moved_part` has to see this part. `_reaches` and `_moved_item` call it."""
        return False

    def _moved_part(self, part: Part, params: Any, row: int) -> Any:
        """Return the value of a part after the change to the sample in `row`. `_moved_item` calls it."""
        raise NotImplementedError

    def _moves_picture(self) -> bool:
        """Return whether it may scale or move the picture. A subclass that does defines `_picture_move` too."""
        return False

    def _picture_move(self, params: Any, row: int) -> np.ndarray:
        """Return the 2 × 3 matrix by which the sample in `row` is moved, or `NO_WAY_BACK`. `_on_rest` calls it."""
        raise NotImplementedError

    def _needs_declaration(self, part: Part) -> bool:
        """Return whether the part is an error until its kind is declared. `_reaches` and `_on_batch` call it.

        A subclass that defines `on_target` answers for what we do not know.
        """
        return part.kind == UNKNOWN and not self._follows_tonic and not is_overridden(self, "on_target")

    @property
    def _name(self) -> str:
        """The name that messages give this transform."""
        return type(self).__name__

    # Fitting it to a pipe.

    @property
    def _declarations(self) -> tuple[Kinds, Kinds]:
        """Its own `kinds`, which win, and the pipe's."""
        return self.kinds or {}, self._pipe_kinds

    def _fitted_to(self, facts: Facts) -> Self:
        return super()._fitted_to(facts)._with_kinds(facts.target_kinds)

    def _with_kinds(self, pipe_kinds: Kinds) -> Self:
        """Return this transform for a pipe with these `target_kinds`. It raises if one of them cannot follow."""
        if not pipe_kinds:
            return self
        own = self.kinds or {}
        for key, declared in pipe_kinds.items():
            kind = without_fill(declared)
            # The key 1 speaks of the whole target, and so of every name in it.
            is_overruled = key in own or (isinstance(key, str) and 1 in own)
            if kind in self.refuses and kind not in self._follows_if_timed and not is_overruled:
                raise self._cannot_follow_error(key, kind)
        return self._but(_pipe_kinds=dict(pipe_kinds))

    # Checking a sample's target.

    def _may_move_targets(self) -> bool:
        return True

    def _keeps_labels(self) -> bool:
        any_labelled_sample = (None, 0)
        return self._has_fixed_label(any_labelled_sample) and not self._may_change_labels()

    def _has_fixed_label(self, sample: Any) -> bool:
        """Return whether the target is just a label. That is fixed unless `kinds` says otherwise, as of an angle."""
        return has_plain_label(sample) and not (self.kinds and self.kinds.get(1))

    def _reached(self, samples: Sequence[Any]) -> list[bool]:
        if type(samples) is Labels and self._keeps_labels():
            return []
        if all(map(self._has_fixed_label, samples)) and not self._may_change_labels():
            return []
        return super()._reached(samples)

    def _reaches(self, sample: Any) -> bool:
        return self._reaches_parts(sample) or self._records_in(sample[1])

    def _records_in(self, target: Any) -> bool:
        """Return whether it writes down in this target how it has moved the picture."""
        return takes_record(target) and self._records_moves()

    def _records_moves(self) -> bool:
        return self._moves_picture() and not self._follows_tonic

    def _reaches_parts(self, sample: Any) -> bool:
        """Return `_reaches`, but for the record of how the picture has moved."""
        if self._has_fixed_label(sample):
            return self._may_change_labels()
        self._require_own_keys(sample)
        parts = parts_of(sample, *self._declarations)
        data = sample[0]
        is_stereo = tree.is_nested(data) and not isinstance(data, Clip) and len(data) > 1
        for part in parts:
            if self._is_refused(part, is_stereo):
                raise self._cannot_follow_error(part.key, part.kind)
            if self._needs_declaration(part):
                raise self._unknown_kind_error(part)
        self._require_arrays(parts)
        self._require_one_form(parts)
        return any(map(self._moves, parts)) or self._may_change_labels()

    def _is_refused(self, part: Part, is_stereo: bool) -> bool:
        """Return whether the part is of a kind that cannot follow."""
        if part.kind == "disparity" and is_stereo and "stereo disparity" in self.refuses:
            return True
        return part.kind in self.refuses and not (part.has_timed_rows and part.kind in self._follows_if_timed)

    def _require_own_keys(self, sample: Any) -> None:
        """Raise if the transform's own `kinds` name a part that the sample lacks. A pipe may declare such parts."""
        if not self.kinds or self._follows_tonic:
            return
        present = keys_in(sample)
        absent = [key for key in self.kinds if key not in present]
        if not absent:
            return
        # An empty list of objects has none of the names that its objects would have.
        has_empty_list = any(tree.is_nested(part.value) and not part.value for part in parts_of(sample))
        if not has_empty_list:
            raise EventError(
                f"The kinds of {self._name} name {absent[0]!r}, which this sample does not have. It has "
                f"{sorted(present, key=str)}. Correct the name or, where a sample lacks that part, make it None."
            )

    def _require_arrays(self, parts: list[Part]) -> None:
        """Raise if a declared part holds no array.

        Points given as `{"x": 3, "y": 4}` would otherwise pass for two numbers that are fixed.
        """
        if self._follows_tonic:
            return
        declared = {**self._pipe_kinds, **(self.kinds or {})}
        found = {part.key for part in parts if part.kind or is_absent(part.value)}
        for part in parts:
            if declared.get(part.key) and part.key not in found:
                raise EventError(
                    f"{self._name} finds no array in {described(part.key)}, which is declared as "
                    f"{declared[part.key]!r}. Make it an array or, if it stays as it is, pass "
                    f"kinds={{{part.key!r}: None}}."
                )

    def _require_one_form(self, parts: list[Part]) -> None:
        """Raise if the boxes or points under one key differ in their numbers of axes.

        In `(boxes, labels)` one key speaks of both, and four labels would pass for one more box.
        """
        axes: dict[str | int, int] = {}
        for part in parts:
            if part.kind not in (*BOX_KINDS, "points", "track") or not self._moves(part):
                continue
            array = as_array(part.value)
            if array is None or 0 in array.shape or getattr(array.dtype, "names", None):
                continue
            first_ndim = axes.setdefault(part.key, array.ndim)
            if array.ndim != first_ndim:
                raise EventError(
                    f"{self._name} finds arrays with different numbers of axes in {described(part.key)}, which cannot "
                    f"all be of the kind {part.kind!r}. Put them in a dict or a named tuple, and declare each by name."
                )

    def _cannot_follow_error(self, key: str | int, kind: str | None) -> EventError:
        return EventError(
            f"{self._name} cannot change {described(key)}, of the kind {kind!r}, to match the events. Leave that out "
            f"of the target or the transform out of the chain. If it is right as it is, pass kinds={{{key!r}: None}}."
        )

    def _unknown_kind_error(self, part: Part) -> EventError:
        shape = getattr(part.value, "shape", None)
        form = f"of the type {type(part.value).__name__}" if shape is None else f"of shape {tuple(shape)}"
        return EventError(
            f"{self._name} cannot tell whether {described(part.key)}, {form}, has to change with the events. Say what "
            f"it is with kinds={{{part.key!r}: ...}}, or in the dataset's target_kinds: None if it stays as it is, or "
            f"else one of {', '.join(KINDS)}."
        )

    # Moving a sample's target.

    def _on_batch(self, batch: Any, batch_first: bool) -> Any:
        self._require_own_keys(batch)
        for part in parts_of(batch, *self._declarations, is_batch=True):
            if self._moves(part) or self._is_refused(part, is_stereo=False) or self._needs_declaration(part):
                raise EventError(
                    f"{self._name} cannot change a batch's targets. Map it over the pipe instead or, if "
                    f"{described(part.key)} stays as it is, pass kinds={{{part.key!r}: None}}."
                )
        return super()._on_batch(batch, batch_first)

    def _on_rest(self, sample: Any, params: Any, row: int) -> Any:
        later_items = [self._moved_item(sample[position], position, params, row) for position in range(2, len(sample))]
        target = self.on_target(sample[1], params, row)
        if self._records_in(target):
            target = self._recorded(target, self._picture_move(params, row))
        return tree.like(sample, [sample[0], target, *later_items])

    def _after_batch(self, batch: Any, params: Any, n_samples: int) -> Any:
        if not self._records_in(batch[1]):
            return batch
        target = batch[1]
        moves = np.stack([self._picture_move(params, row) for row in range(n_samples)])
        layout = batch_layout.get()
        if layout and not layout.batch_first and is_of_clip(target) and layout.has_steps((1, TO_SENSOR)):
            moves = moves[None]  # The steps' axis is first.
        return tree.with_item(batch, 1, self._recorded(target, moves))

    def _recorded(self, target: Any, move: np.ndarray) -> Any:
        """Return a window's target with this move in its `to_sensor`."""
        declared = {**self._pipe_kinds, **(self.kinds or {})}
        # With boxes that are declared fixed, nothing says whether detections are on their pixels or the picture's.
        holds_boxes_still = "boxes" in target and declared.get("boxes", "boxes") is None
        return after_move(target, NO_WAY_BACK if holds_boxes_still else move)

    def _moved_item(self, item: Any, position: int, params: Any, row: int) -> Any:
        """Return the target, or a later item of the sample, with each part moved."""

        def moved(part: Part) -> Any:
            return self._moved_part(part, params, row) if self._moves(part) else part.value

        return map_parts(moved, item, position, *self._declarations)


def moves_picture(step: Any) -> bool:
    """Return whether `step`, or a step within it, records in a window's target that it has moved the picture."""
    return any(isinstance(inner, TargetMovingTransform) and inner._records_moves() for inner in steps_in(step))
