"""Several views of each sample, as contrastive and self-supervised training need."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, Self

import numpy as np

from tonicdp._base.copies import with_own_arrays
from tonicdp._base.edits import kept
from tonicdp._base.random import SEQUENCE, as_one_sample
from tonicdp._base.tree import with_item
from tonicdp.batch import Drawing, Draws, Events, Labels, Rows
from tonicdp.batch.drawing import kernels_take
from tonicdp.batch.draws import purpose_word
from tonicdp.batch.layout import batch_layout
from tonicdp.batch.named import NamedDrawings
from tonicdp.transforms.base import Compose, Transform, keeps_targets
from tonicdp.transforms.chain import AnyStep, CompiledRun, fuse, has_users_code, links_of, on_column
from tonicdp.transforms.choosing import Forking
from tonicdp.transforms.facts import Facts
from tonicdp.transforms.fitting import steps_in
from tonicdp.transforms.following import TargetMovingTransform, moves_picture
from tonicdp.transforms.picture import NO_WAY_BACK, after_move, takes_record
from tonicdp.transforms.targets import Part, has_plain_label, without_fill


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Views(Forking):
    """Apply each of `transforms` to the same data, with draws of its own, and return the results as a tuple.

    A batch then holds a tuple of batches. The views share the sample's one target, so a target that any of them would
    have to move, such as boxes under a flip, is refused.

    Args:
        transforms: A transform, a function of the data or a list of them, for each view. `None` gives the data as it
            is. One transform may be given several times.

    >>> Views(abs, str, None)((-3, "target"))
    ((3, '-3', -3), 'target')
    """

    transforms: tuple[Callable[[Any], Any], ...]

    _is_random = False  # Only its views may draw.

    def __init__(self, *transforms: Callable[[Any], Any] | list[Any] | None) -> None:
        if len(transforms) < 2:
            raise ValueError("Views needs at least two transforms, and takes them one by one: Views(a, b).")
        views = [_as_chain(view) for view in transforms]
        for view in views:
            if not keeps_targets(view):
                raise ValueError(
                    f"The views share one target, which {view!r} may change. Map that step before or after Views."
                )
        self._set(transforms=tuple(views), _branches=views)

    def __repr__(self) -> str:
        return f"Views({', '.join(map(repr, self.transforms))})"

    def apply(self, data: Any) -> tuple[Any, ...]:
        return self._each_view(Compose.apply, data)

    def apply_sample(self, sample: Any) -> Any:
        layout = batch_layout.get()
        if layout is None:
            self._require_fixed_target(sample)
            return self._with_no_way_back(super().apply_sample(sample))

        # It is a loader's `batch_transform`. Its steps need the whole batch, and refuse to move targets themselves.
        batches = self._each_view(Compose.apply_sample, sample)
        positions = [0] if layout.lengths_at is None else [0, layout.lengths_at]
        for position in positions:
            sample = with_item(sample, position, tuple(batch[position] for batch in batches))
        return self._with_no_way_back(sample)

    def _each_view(self, apply: Callable[[Compose, Any], Any], value: Any) -> tuple[Any, ...]:
        results = []
        with as_one_sample():
            for number, (view, steps) in enumerate(zip(self._branches, self._steps, strict=True)):
                # A user's function may write to what it is given.
                given = with_own_arrays(value) if has_users_code(steps) else value
                with _own_sequence_draws(Draws(), number):
                    results.append(apply(view, given))
        return tuple(results)

    def _on_rows(self, rows: Rows, draws: Draws) -> Rows | None:
        if type(rows.rest) is not Labels and rows.rest is not None:
            for sample in rows.rest:
                self._require_fixed_target(sample)
            rows = Rows(rows.data, [self._with_no_way_back(sample) for sample in rows.rest])
        return super()._on_rows(rows, draws)

    def _on_many(self, data: Any, draws: Draws) -> Any:
        if not isinstance(data, Events | Drawing):
            return None
        stand_ins = Labels(np.zeros(len(data), np.int64))  # The views are not given the targets.
        results = []
        for number, steps in enumerate(self._steps):
            # A compiled call only reads its input, where a batch step may change it.
            only_reads = isinstance(data, Events) and bool(steps) and isinstance(steps[0], CompiledRun)
            given: Any = data if only_reads else next(data.parts([np.arange(len(data))]))
            with _own_sequence_draws(draws, number):
                results.append(_run(steps, Rows(given, stand_ins), draws))
        drawings = [rows.data for rows in results if isinstance(rows.data, Drawing) and kernels_take(rows.data.dtype)]
        if len(drawings) == len(results):  # Each view can then be drawn straight into its batch.
            return NamedDrawings(dict(enumerate(drawings)), drawings[0].lengths, kind=tuple)
        return list(zip(*(rows.items() for rows in results), strict=True))

    @property
    def _steps(self) -> list[list[AnyStep]]:
        """Each view's steps, as the engine runs them on the data."""
        return kept(self, "_kept_steps", _steps_of_views)

    def _fitted_to(self, facts: Facts) -> Self:
        fitted = super()._fitted_to(facts)
        for step in fitted._movers():
            if not isinstance(step, TargetMovingTransform):
                continue
            for key, kind in facts.target_kinds.items():
                is_overruled = key in (step.kinds or {})
                if not is_overruled and step._moves(Part(None, key, without_fill(kind))):
                    _refuse_moving(step)
        return fitted

    def _facts_after(self, facts: Facts) -> Facts:
        may_augment = any(view._facts_after(facts).may_augment for view in self._branches)
        return super()._facts_after(facts.but(may_augment=may_augment))

    def _movers(self) -> list[Transform]:
        """Return the transforms within the views that may move a target."""
        return [step for step in steps_in(self) if isinstance(step, Transform) and step._may_move_targets()]

    def _require_fixed_target(self, sample: Any) -> None:
        """Raise if any view may move the target, whatever it draws this time."""
        if has_plain_label(sample):
            return
        for step in self._movers():
            reaches = step._reaches_parts if isinstance(step, TargetMovingTransform) else step._reaches
            if reaches(sample):
                _refuse_moving(step)

    def _with_no_way_back(self, sample: Any) -> Any:
        """Return the sample. If the views move their pictures, a window's one `to_sensor` cannot hold for them all."""
        if takes_record(sample[1]) and moves_picture(self):
            return with_item(sample, 1, after_move(sample[1], NO_WAY_BACK))
        return sample


def _refuse_moving(step: Transform) -> NoReturn:
    raise ValueError(
        f"The views share one target, but {type(step).__name__} would have to move it for one of them. Map that "
        "transform before Views, where it moves the target for all. If the target is not needed, or is meant to stay "
        "as it is, use map(Views(...), input_col=0)."
    )


def _as_chain(view: Any) -> Compose:
    if view is None:
        return Compose([])
    if type(view) is Compose:
        return view
    return Compose(view if isinstance(view, list) else [view])


def _steps_of_views(views: Views) -> list[list[AnyStep]]:
    return [fuse(links_of(view, 0, functools.partial(on_column, view, 0))) for view in views._branches]


def _run(steps: Sequence[AnyStep], rows: Rows, draws: Draws) -> Rows:
    """Run one view's steps on all the samples at once. A step that declines them is called on each."""
    for step in steps:
        draws.begin_step()
        result = step.on_rows(rows, draws)
        if result is None:
            rows = Rows(draws.each(step.call, rows.samples())).split()
        elif isinstance(result, Rows):
            rows = result
        else:
            rows = _run(result, rows, draws)
    return rows


@contextlib.contextmanager
def _own_sequence_draws(draws: Draws, view: int) -> Iterator[None]:
    """Give a view its own key for each sequence, as equal transforms draw alike from one. See `Draws.of_sequence`."""
    if not draws._keys.has_sequences:
        yield
        return

    def toggle() -> None:
        table = draws.lend()
        table[:, SEQUENCE] ^= np.uint64(purpose_word(f"view {view}") - 1)  # It is even, so the key stays odd.
        draws.take_back(table)

    toggle()
    try:
        yield
    finally:
        toggle()
