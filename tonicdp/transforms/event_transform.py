"""The base of the transforms from events to events."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch

from tonicdp._base.edits import Kept, kept, note_edit
from tonicdp._base.tree import with_item
from tonicdp.batch import Drawing, Draws, Events, Rows
from tonicdp.batch.draws import purpose_word
from tonicdp.batch.layout import batch_layout
from tonicdp.batch.program import NO_PARAMS, Line, Step
from tonicdp.batch.sinks import Sink
from tonicdp.batch.unread import FROM_NOTHING, Unread
from tonicdp.errors import EventError
from tonicdp.events import EVENT_DTYPE, is_raster
from tonicdp.transforms.base import Checked, lone_run, on_each_stream, takes
from tonicdp.transforms.built_in import is_overridden
from tonicdp.transforms.fusing import Code, Fused, guarded

Params = TypeVar("Params")


class EventTransform(Checked, Generic[Params]):
    """A transform that is written once, for many samples. A lone sample is a batch of one.

    A subclass defines `steps`, which run inside the one compiled call that a batch takes. Or it defines `on_events`,
    and `draw` if it is random, which are Python that a loader hands whole batches.

    >>> from tonicdp import as_events
    >>> class OnlyOn(EventTransform):
    ...     def on_events(self, events, params, draws):
    ...         return events.select(events.sorted().buffer["p"] == 1)
    >>> OnlyOn()(as_events({"x": [3, 4], "y": [0, 0], "t": [0, 1], "p": [0, 1]})).tolist()
    [(4, 0, 1, 1)]
    """

    _is_random = True
    #: For the transforms of frames that draw otherwise than they do for events.
    _on_raster: ClassVar[Any] = None

    #: How many numbers `_drawing_steps` leave in `params` for a sample.
    _n_params: ClassVar[int] = 0
    #: Whether a polarity that came as -1 and 1 goes out so.
    _keeps_sign: ClassVar[bool] = False
    #: False if `draw` is Python, of which `_drawing_steps` are not the compiled form.
    _has_compiled_draw: ClassVar[bool] = True
    #: Whether its steps may leave the events out of order.
    _unsorts: ClassVar[bool] = False

    def steps(self) -> Sequence[Step] | None:
        """The compiled steps that change one recording's events. It is called again if an attribute is assigned."""
        return None

    def draw(self, draws: Draws) -> Any:
        """What is decided once for each sample, for all its streams and its target, as arrays with a row for each.

        If it has a parameter `targets`, that is a list of the samples' targets, with `None` for bare data.
        """
        return self._params_of(self._drawn_table(draws)) if self._n_params else None

    def on_events(self, events: Events, params: Params, draws: Draws) -> Events:
        """The changed events. `params` is what `draw` gave, and `draws` is for the numbers that each event needs."""
        table = self._table_of(params) if params is not None and self._n_params else NO_PARAMS
        return kept(self, "_kept_change", _changing).many(events, draws, table)

    def on_frames(self, frames: Drawing, params: Params, draws: Draws) -> Drawing:
        """Optional: the same change to frames. Only a transform that defines it takes plain arrays and tensors."""
        raise NotImplementedError

    def on_target(self, target: Any, params: Params, row: int) -> Any:
        """Optional: the changed target of the sample in `row`. It must leave the given one as it is."""
        return target

    def apply(self, data: Any) -> Any:
        run = lone_run(self)
        if run is not None and run.takes(data):
            return run.fused.one(data)
        if self._on_raster and is_raster(data):
            return self._on_raster(data)
        return self._on_stream(data, self._drawn(draws := Draws(), None), draws)

    def apply_sample(self, sample: Any) -> Any:
        if isinstance(sample[0], torch.Tensor) and (layout := batch_layout.get()) and self._takes_frames():
            return self._on_batch(sample, layout.batch_first)
        if not self._reaches(sample) and not self._draws_from(sample):
            return super().apply_sample(sample)
        params = self._drawn(draws := Draws(), [sample])
        sample = self._on_rest(sample, params, 0)
        return with_item(sample, 0, self._on_each_stream(sample[0], params, draws))

    def _on_each_stream(self, data: Any, params: Params, draws: Draws) -> Any:
        """Several streams each draw the same numbers for their events."""
        return on_each_stream(
            lambda stream: self._on_stream(stream, params, draws if stream is data else Draws()), data
        )

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if "_is_compiled" in vars(self):  # Its compiled form holds the arguments that it had then.
            note_edit()

    def _drawing_steps(self) -> Sequence[Step]:
        """The compiled form of `draw`."""
        return ()

    def _purpose(self) -> str | None:
        """What it draws for, if the windows of a sequence share its draws. See `Draws.of_sequence`."""
        return None

    def _retyping(self) -> Callable[[np.dtype], np.dtype] | None:
        """If it changes the events' fields: a function from their type to the new one."""
        return None

    def _code(self) -> Code | None:
        if type(self).on_events is not EventTransform.on_events or (steps := self.steps()) is None:
            return None
        if not self._draws_in_python():
            return self._code_of([*self._drawing_steps(), *steps], begins=True)
        return self._code_of(steps, begins=False) if self._n_params else None

    def _code_of(self, steps: Sequence[Step], begins: bool) -> Code:
        """With `begins` it draws from a key of its own, and otherwise goes on from what `draw` drew."""
        if not all(isinstance(step, Step) for step in steps):
            raise TypeError(f"{type(self).__name__}.steps has to return a list of Step(function, ...), not {steps!r}.")
        vars(self)["_is_compiled"] = Kept()
        lines = [Line(step, type(self).__name__) for step in guarded(steps)]
        purpose = self._purpose()
        if lines and begins:
            lines[0] = lines[0]._replace(begins=True, purpose=purpose_word(purpose) if purpose else 0)
        retyping = self._retyping()
        return Code(
            tuple(lines),
            self._n_params,
            may_draw=self._may_draw() or is_overridden(self, "steps"),
            leaves_sorted=not self._unsorts,
            keeps_sign=self._keeps_sign,
            moves_subpixels=self._is_geometric or retyping is not None,
            retypings=(retyping,) if retyping else (),
        )

    def _draws_in_python(self) -> bool:
        return is_overridden(self, "draw") or not self._has_compiled_draw

    def _draws_from(self, sample: Any) -> bool:
        """Whether `draw` needs this sample's target."""
        return takes(type(self).draw, "targets")

    def _drawn_table(self, draws: Draws, given: np.ndarray | None = None) -> np.ndarray:
        """Run `_drawing_steps` alone. `given` is what they find in `params`."""
        table = np.zeros((len(draws), self._n_params)) if given is None else given
        nothing = Unread(FROM_NOTHING, np.zeros((1, 1), np.int64), np.zeros(len(draws), np.int64), EVENT_DTYPE, list)
        kept(self, "_kept_draw", _drawing).many(nothing, draws, table)
        return table

    def _params_of(self, table: np.ndarray) -> Any:
        """What `draw` gives, from a table whose rows start with each sample's parameters."""
        return table[:, : self._n_params]

    def _table_of(self, params: Any) -> np.ndarray:
        """The reverse of `_params_of`."""
        given = np.asarray(params, np.float64).reshape(len(params), -1)
        table = np.zeros((len(given), self._n_params))
        table[:, : given.shape[1]] = given
        return table

    def _sees_targets_first(self) -> bool:
        return False

    def _moved_targets(self, samples: Sequence[Any], params: np.ndarray, draws: Draws) -> Sequence[Any]:
        return self._on_rests(samples, self._params_of(params) if self._n_params else None, draws)

    def _on_rests(self, samples: Sequence[Any], params: Any, draws: Draws) -> Sequence[Any]:
        reached = self._reached(samples)
        if not any(reached):
            return samples

        def changed(row: int, sample: Any) -> Any:
            return self._on_rest(sample, params, row) if reached[row] else sample

        return draws.each(changed, range(len(samples)), samples)

    def _on_batch(self, batch: Any, batch_first: bool) -> Any:
        """As a loader's `batch_transform`, it still draws for each sample."""
        if self._may_change_labels():
            raise EventError(f"{type(self).__name__} cannot change a batch's targets. Map it over the pipe instead.")
        x, draws = (
            batch[0] if batch_first else batch[0].transpose(0, 1),
            Draws(len(batch[0]) if batch_first else batch[0].shape[1]),
        )
        x = self._on_stream(x.flatten(0, 1), self._drawn(draws, None), draws).unflatten(0, (len(x), -1))
        return with_item(batch, 0, x if batch_first else x.transpose(0, 1).contiguous())

    def _on_many(self, data: Any, draws: Draws) -> Any:
        return self._on_data(data, self._drawn(draws, None), draws) if self._takes(data) else None

    def _on_rows(self, rows: Rows, draws: Draws) -> Rows | None:
        if rows.rest is None or not self._takes(rows.data):
            return super()._on_rows(rows, draws)
        params = self._drawn(draws, rows.rest)
        rest = self._on_rests(rows.rest, params, draws)
        return Rows(self._on_data(rows.data, params, draws), rest)

    def _may_move_targets(self) -> bool:
        return type(self).on_target is not EventTransform.on_target

    def _may_change_labels(self) -> bool:
        return is_overridden(self, "on_target") or super()._may_change_labels()

    def _reaches(self, sample: Any) -> bool:
        """Whether anything but the data may change."""
        return self._may_move_targets()

    def _reached(self, samples: Sequence[Any]) -> list[bool]:
        """`_reaches` for each sample, or an empty list if that is false for all."""
        return list(map(self._reaches, samples)) if self._may_move_targets() else []

    def _on_rest(self, sample: Any, params: Params, row: int) -> Any:
        return with_item(sample, 1, self.on_target(sample[1], params, row))

    def _drawn(self, draws: Draws, samples: Sequence[Any] | None) -> Any:
        if not takes(type(self).draw, "targets"):
            return self.draw(draws)
        targets = [None] * len(draws) if samples is None else [sample[1] for sample in samples]
        return self.draw(draws, targets=targets)  # type: ignore[call-arg]

    def _takes(self, data: Any) -> bool:
        return isinstance(data, Events) or (isinstance(data, Drawing) and self._takes_frames())

    def _takes_frames(self) -> bool:
        return type(self).on_frames is not EventTransform.on_frames

    def _on_data(self, data: Any, params: Params, draws: Draws) -> Any:
        if isinstance(data, Drawing):
            return dataclasses.replace(self.on_frames(data, params, draws), is_tensor=data.is_tensor)
        if not isinstance(events := self.on_events(data, params, draws), Events):
            raise TypeError(f"{type(self).__name__}.on_events has to return Events, not {type(events).__name__}.")
        return events

    def _on_stream(self, data: Any, params: Params, draws: Draws) -> Any:
        if isinstance(data, torch.Tensor) and self._takes_frames():
            is_brief = data.dtype == torch.bfloat16  # NumPy has no such type.
            result = self._on_stream((data.float() if is_brief else data).numpy(force=True), params, draws)
            return torch.from_numpy(result).to(data.device, data.dtype if is_brief else None)
        if isinstance(data, np.ndarray) and not data.dtype.names and self._takes_frames():
            frames = Drawing.of(np.ascontiguousarray(data), [len(data) // len(draws)] * len(draws))
            return self._on_data(frames, params, draws).joined()
        return self._on_data(Events.of(data), params, draws).joined()


def _drawing(transform: EventTransform[Any]) -> Fused:
    return Fused(transform._code_of(transform._drawing_steps(), begins=True), Sink())


def _changing(transform: EventTransform[Any]) -> Fused:
    steps = transform.steps()
    if steps is None:
        raise NotImplementedError(f"{type(transform).__name__} has to define steps or on_events.")
    is_draw_used = transform._n_params or is_overridden(transform, "on_target") or is_overridden(transform, "on_frames")
    if is_overridden(transform, "draw") and not is_draw_used and not is_overridden(transform, "on_events"):
        raise TypeError(
            f"{type(transform).__name__} defines draw, but its compiled steps draw their own numbers and would ignore "
            "it. Define on_events too, which is given what draw returns."
        )
    return Fused(transform._code_of(steps, begins=False))
