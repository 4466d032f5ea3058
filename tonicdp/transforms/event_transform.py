"""The base of the transforms from events to events."""

import dataclasses
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch

from tonicdp._base.tree import with_item
from tonicdp.batch import Drawing, Draws, Events, Rows
from tonicdp.batch.layout import batch_layout
from tonicdp.errors import EventError
from tonicdp.events import is_raster
from tonicdp.transforms.base import Checked, a_batch_of_one, is_overridden, on_each_stream, takes

Params = TypeVar("Params")


class EventTransform(Checked, Generic[Params]):
    """A transform that is written once, for many samples. A lone sample is a batch of one.

    A subclass defines `on_events`, and `draw` if it is random. A loader then hands it whole batches.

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

    def draw(self, draws: Draws) -> Any:
        """What is decided once for each sample, for all its streams and its target, as arrays with a row for each.

        If it has a parameter `targets`, that is a list of the samples' targets, with `None` for bare data.
        """

    def on_events(self, events: Events, params: Params, draws: Draws) -> Events:
        """The changed events. `params` is what `draw` gave, and `draws` is for the numbers that each event needs."""
        raise NotImplementedError(f"{type(self).__name__} has to define on_events.")

    def on_frames(self, frames: Drawing, params: Params, draws: Draws) -> Drawing:
        """Optional: the same change to frames. Only a transform that defines it takes plain arrays and tensors."""
        raise NotImplementedError

    def on_target(self, target: Any, params: Params, row: int) -> Any:
        """Optional: the changed target of the sample in `row`. It must leave the given one as it is."""
        return target

    @a_batch_of_one
    def apply(self, data: Any) -> Any:
        if self._on_raster and is_raster(data):
            return self._on_raster(data)
        return self._on_stream(data, self._drawn(draws := Draws(), None), draws)

    def apply_sample(self, sample: Any) -> Any:
        if isinstance(sample[0], torch.Tensor) and (layout := batch_layout.get()) and self._takes_frames():
            return self._on_batch(sample, layout.batch_first)
        if not self._reaches(sample) and not takes(type(self).draw, "targets"):
            return super().apply_sample(sample)
        params = self._drawn(draws := Draws(), [sample])
        sample = self._on_rest(sample, params, 0)
        return with_item(sample, 0, on_each_stream(lambda stream: self._on_stream(stream, params, draws), sample[0]))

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
        params, rest = self._drawn(draws, rows.rest), rows.rest
        reached = self._reached(rest)
        if any(reached):

            def changed(row: int, sample: Any) -> Any:
                return self._on_rest(sample, params, row) if reached[row] else sample

            rest = draws.each(changed, range(len(rest)), rest)
        return Rows(self._on_data(rows.data, params, draws), rest)

    def _may_move_targets(self) -> bool:
        return type(self).on_target is not EventTransform.on_target

    def _may_change_labels(self) -> bool:
        return is_overridden(self, "on_target") or super()._may_change_labels()

    def _reaches(self, sample: Any) -> bool:
        """Whether anything but the data may change."""
        return self._may_move_targets()

    def _reached(self, samples: list[Any]) -> list[bool]:
        """`_reaches` for each sample, or an empty list if that is false for all."""
        return list(map(self._reaches, samples)) if self._may_move_targets() else []

    def _on_rest(self, sample: Any, params: Params, row: int) -> Any:
        return with_item(sample, 1, self.on_target(sample[1], params, row))

    def _drawn(self, draws: Draws, samples: list[Any] | None) -> Any:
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
