"""`EventTransform`, the base class of the transforms from events to events."""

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
from tonicdp.transforms.arguments import Checked
from tonicdp.transforms.base import lone_run, on_each_stream, takes
from tonicdp.transforms.built_in import is_overridden
from tonicdp.transforms.fusing import Code, Fused, guarded

Params = TypeVar("Params")


class EventTransform(Checked, Generic[Params]):
    """Base class of the transforms from events to events, which are written once, for many samples.

    A lone sample is a batch of one. A subclass defines `steps`, which run inside the one compiled call that a batch
    takes. Or it defines `on_events`, and `draw` if it is random, which are Python that a loader hands whole batches.

    >>> from tonicdp import as_events
    >>> class OnlyOn(EventTransform):
    ...     def on_events(self, events, params, draws):
    ...         return events.select(events.sorted().buffer["p"] == 1)
    >>> OnlyOn()(as_events({"x": [3, 4], "y": [0, 0], "t": [0, 1], "p": [0, 1]})).tolist()
    [(4, 0, 1, 1)]
    """

    _is_random = True
    #: A method from a plain array to the changed one, in the transforms that draw otherwise for it than for events.
    _on_raster: ClassVar[Any] = None
    #: How many numbers `_drawing_steps` leave in `params` for a sample.
    _n_params: ClassVar[int] = 0
    #: Whether a polarity that came as -1 and 1 goes out so.
    _keeps_sign: ClassVar[bool] = False
    #: Whether its steps may leave the events out of order.
    _unsorts: ClassVar[bool] = False

    def steps(self) -> Sequence[Step] | None:
        """Return the compiled steps that change one recording's events.

        It is called again if an attribute is assigned.
        """
        return None

    def draw(self, draws: Draws) -> Any:
        """Return what is decided once for each sample, for all its streams and its target: arrays with a row for each.

        If it has a parameter `targets`, that is a list of the samples' targets, with `None` for bare data.

        Args:
            draws: The samples' random generators.
        """
        if not self._n_params:
            return None
        return self._params_of(self._drawn_table(draws))

    def on_events(self, events: Events, params: Params, draws: Draws) -> Events:
        """Return the changed events.

        Args:
            events: The events of many samples.
            params: What `draw` returned.
            draws: The samples' random generators, for the numbers that each event needs.
        """
        table = NO_PARAMS
        if params is not None and self._n_params:
            table = self._table_of(params)
        return kept(self, "_kept_change", _fused_steps).many(events, draws, table)

    def on_frames(self, frames: Drawing, params: Params, draws: Draws) -> Drawing:
        """Return frames with the same change. Only a transform that defines it takes plain arrays and tensors.

        Args:
            frames: The frames of many samples.
            params: What `draw` returned.
            draws: The samples' random generators.
        """
        raise NotImplementedError

    def on_target(self, target: Any, params: Params, row: int) -> Any:
        """Return the changed target of one sample. By default targets stay as they are.

        Args:
            target: The sample's target, which has to be left unchanged.
            params: What `draw` returned.
            row: The sample's row in `params`.
        """
        return target

    def apply(self, data: Any) -> Any:
        run = lone_run(self)
        if run is not None and run.takes(data):
            return run.fused.one(data)
        if self._on_raster and is_raster(data):
            return self._on_raster(data)
        draws = Draws()
        return self._on_stream(data, self._drawn(draws, None), draws)

    def apply_sample(self, sample: Any) -> Any:
        if isinstance(sample[0], torch.Tensor):
            layout = batch_layout.get()
            if layout and self._takes_frames():
                return self._on_batch(sample, layout.batch_first)
        if not self._reaches(sample) and not takes(type(self).draw, "targets"):
            return super().apply_sample(sample)
        draws = Draws()
        params = self._drawn(draws, [sample])
        sample = self._on_rest(sample, params, 0)
        return with_item(sample, 0, self._on_each_stream(sample[0], params, draws))

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if "_is_compiled" in vars(self):  # Its compiled form holds the arguments that it had then.
            note_edit()

    def _moves_times(self) -> bool:
        return self._unsorts or super()._moves_times()

    # The compiled form.

    def _drawing_steps(self) -> Sequence[Step]:
        """Return the compiled form of `draw`, which leaves `_n_params` numbers. `_code` runs it before `steps`."""
        return ()

    def _purpose(self) -> str | None:
        """Return what it draws for, if the windows of a sequence share its draws, for `_code_of`.

        See `Draws.of_sequence`.
        """
        return None

    def _retyping(self) -> Callable[[np.dtype], np.dtype] | None:
        """Return a function from the events' type to the new one, if it changes their fields, for `_code_of`."""
        return None

    def _code(self) -> Code | None:
        if type(self).on_events is not EventTransform.on_events:
            return None
        steps = self.steps()
        if steps is None:
            return None
        if not self._draws_in_python():
            return self._code_of([*self._drawing_steps(), *steps], begins=True)
        if self._n_params:
            return self._code_of(steps, begins=False)
        return None

    def _code_of(self, steps: Sequence[Step], begins: bool) -> Code:
        """Return the code of these steps.

        With `begins` it draws from a key of its own, and otherwise goes on from what `draw` drew.
        """
        if not all(isinstance(step, Step) for step in steps):
            raise TypeError(f"{type(self).__name__}.steps has to return a list of Step(function, ...), not {steps!r}.")
        vars(self)["_is_compiled"] = Kept()  # A mark for __setattr__, which `_but` leaves out of copies.
        lines = [Line(step, type(self).__name__) for step in guarded(steps)]
        purpose = self._purpose()
        if lines and begins:
            lines[0] = lines[0]._replace(begins=True, purpose=purpose_word(purpose) if purpose else 0)
        retyping = self._retyping()
        return Code(
            lines=tuple(lines),
            n_params=self._n_params,
            may_draw=self._may_draw() or is_overridden(self, "steps"),
            leaves_sorted=not self._unsorts,
            keeps_sign=self._keeps_sign,
            moves_subpixels=self._is_geometric or retyping is not None,
            retypings=(retyping,) if retyping else (),
        )

    # Drawing the parameters.

    def _draws_in_python(self) -> bool:
        return is_overridden(self, "draw")

    def _drawn(self, draws: Draws, samples: Sequence[Any] | None) -> Any:
        """Call `draw`, with the targets of `samples` if it takes them, and return its result."""
        if not takes(type(self).draw, "targets"):
            return self.draw(draws)
        targets = [None] * len(draws) if samples is None else [sample[1] for sample in samples]
        return self.draw(draws, targets=targets)  # type: ignore[call-arg]

    def _drawn_table(self, draws: Draws, table: np.ndarray | None = None) -> np.ndarray:
        """Run `_drawing_steps` alone, and return each sample's parameters as a row. They start from `table`."""
        if table is None:
            table = np.zeros((len(draws), self._n_params))
        rows = np.zeros(len(draws), np.int64)
        no_events = Unread(FROM_NOTHING, np.zeros((1, 1), np.int64), rows, EVENT_DTYPE, list, most_events=0)
        kept(self, "_kept_draw", _fused_drawing_steps).many(no_events, draws, table)
        return table

    def _params_of(self, table: np.ndarray) -> Any:
        """Return the parameters as `draw` gives them, from a table whose rows start with each sample's."""
        return table[:, : self._n_params]

    def _table_of(self, params: Any) -> np.ndarray:
        """Return the parameters as the table that compiled steps read. It is the reverse of `_params_of`."""
        given = np.asarray(params, np.float64).reshape(len(params), -1)
        table = np.zeros((len(given), self._n_params))
        table[:, : given.shape[1]] = given
        return table

    # Changing the data.

    def _takes(self, data: Any) -> bool:
        """Return whether `_on_data` takes this data of many samples."""
        return isinstance(data, Events) or (isinstance(data, Drawing) and self._takes_frames())

    def _takes_frames(self) -> bool:
        return type(self).on_frames is not EventTransform.on_frames

    def _on_data(self, data: Any, params: Params, draws: Draws) -> Any:
        """Return the changed `Events` or `Drawing` of many samples."""
        if isinstance(data, Drawing):
            frames = self.on_frames(data, params, draws)
            if frames.is_tensor == data.is_tensor:
                return frames
            return dataclasses.replace(frames, is_tensor=data.is_tensor)
        events = self.on_events(data, params, draws)
        if not isinstance(events, Events):
            raise TypeError(f"{type(self).__name__}.on_events has to return Events, not {type(events).__name__}.")
        return events

    def _on_stream(self, data: Any, params: Params, draws: Draws) -> Any:
        """Return one changed array or tensor. Frames may be those of several samples of one length, end to end."""
        if isinstance(data, torch.Tensor) and self._takes_frames():
            if data.dtype == torch.bfloat16:  # NumPy has no such type.
                return self._on_stream(data.float(), params, draws).to(data.dtype)
            changed = self._on_stream(data.numpy(force=True), params, draws)
            return torch.from_numpy(changed).to(data.device)
        if isinstance(data, np.ndarray) and not data.dtype.names and self._takes_frames():
            lengths = [len(data) // len(draws)] * len(draws)
            frames = Drawing.of(np.ascontiguousarray(data), lengths)
            return self._on_data(frames, params, draws).joined()
        return self._on_data(Events.of(data), params, draws).joined()

    def _on_each_stream(self, data: Any, params: Params, draws: Draws) -> Any:
        """Return one sample's changed data. Several streams each draw the same numbers for their events."""

        def on_stream(stream: Any) -> Any:
            return self._on_stream(stream, params, draws if stream is data else Draws())

        return on_each_stream(on_stream, data)

    def _on_many(self, data: Any, draws: Draws) -> Any:
        if not self._takes(data):
            return None
        return self._on_data(data, self._drawn(draws, None), draws)

    def _on_rows(self, rows: Rows, draws: Draws) -> Rows | None:
        if rows.rest is None or not self._takes(rows.data):
            return super()._on_rows(rows, draws)
        params = self._drawn(draws, rows.rest)
        rest = self._on_rests(rows.rest, params, draws)
        return Rows(self._on_data(rows.data, params, draws), rest)

    def _on_batch(self, batch: Any, batch_first: bool) -> Any:
        """Return a changed batch of frames, with a draw for each sample, when it is a loader's `batch_transform`."""
        if self._may_change_labels():
            raise EventError(f"{type(self).__name__} cannot change a batch's targets. Map it over the pipe instead.")
        frames = batch[0] if batch_first else batch[0].transpose(0, 1)
        n_samples = len(frames)
        draws = Draws(n_samples)
        params = self._drawn(draws, None)
        changed = self._on_stream(frames.flatten(0, 1), params, draws)
        changed = changed.unflatten(0, (n_samples, -1))
        if not batch_first:
            changed = changed.transpose(0, 1).contiguous()
        return self._after_batch(with_item(batch, 0, changed), params, n_samples)

    def _after_batch(self, batch: Any, params: Params, n_samples: int) -> Any:
        """Return a batch whose frames `_on_batch` has changed, with whatever its target has to say of that."""
        return batch

    # Changing the rest of a sample: everything but its data.

    def _may_move_targets(self) -> bool:
        return type(self).on_target is not EventTransform.on_target

    def _may_change_labels(self) -> bool:
        return is_overridden(self, "on_target") or super()._may_change_labels()

    def _sees_targets_first(self) -> bool:
        return False

    def _reaches(self, sample: Any) -> bool:
        return self._may_move_targets()

    def _reached(self, samples: Sequence[Any]) -> list[bool]:
        """Return `_reaches` for each sample, or an empty list if that is false for all."""
        if not self._may_move_targets():
            return []
        return [self._reaches(sample) for sample in samples]

    def _on_rest(self, sample: Any, params: Params, row: int) -> Any:
        """Return the sample with everything but its data changed. It is called only if `_reaches` it."""
        return with_item(sample, 1, self.on_target(sample[1], params, row))

    def _on_rests(self, samples: Sequence[Any], params: Any, draws: Draws) -> Sequence[Any]:
        """Return `_on_rest` of many samples."""
        reached = self._reached(samples)
        if not any(reached):
            return samples

        def changed(row: int, sample: Any) -> Any:
            return self._on_rest(sample, params, row) if reached[row] else sample

        return draws.each(changed, range(len(samples)), samples)

    def _moved_targets(self, samples: Sequence[Any], params: np.ndarray, draws: Draws) -> Sequence[Any]:
        drawn = self._params_of(params) if self._n_params else None
        return self._on_rests(samples, drawn, draws)


def _fused_drawing_steps(transform: EventTransform[Any]) -> Fused:
    """Return the compiled call behind the default `draw`."""
    return Fused(transform._code_of(transform._drawing_steps(), begins=True), Sink())


def _fused_steps(transform: EventTransform[Any]) -> Fused:
    """Return the compiled call behind the default `on_events`."""
    steps = transform.steps()
    if steps is None:
        raise NotImplementedError(f"{type(transform).__name__} has to define steps or on_events.")
    has_reader_of_params = any(is_overridden(transform, method) for method in ("on_events", "on_frames", "on_target"))
    if is_overridden(transform, "draw") and not transform._n_params and not has_reader_of_params:
        raise TypeError(
            f"{type(transform).__name__} defines draw, but its compiled steps draw their own numbers and would ignore "
            "it. Define on_events too, which is given what draw returns."
        )
    return Fused(transform._code_of(steps, begins=False))
