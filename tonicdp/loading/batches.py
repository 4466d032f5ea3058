"""The steps from a job to a batch: `LoadBatch`, which a worker runs, and `BatchTransform`, which follows it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tonicdp._base.random import Keys, drawing_from
from tonicdp.batch import Draws, EventBatch, Rows
from tonicdp.batch.layout import Layout, batch_layout
from tonicdp.errors import in_sample
from tonicdp.loading.collation.collator import Collator, data_arguments, require_applied
from tonicdp.loading.collation.stacking import in_parts, stack
from tonicdp.loading.order.epochs import Job
from tonicdp.pipes.ops.clips import as_padding
from tonicdp.pipes.pipe import facts_of, name_of
from tonicdp.pipes.plan import Reader, Request, Timing, raise_for_sample, timed
from tonicdp.transforms.base import check_callable
from tonicdp.transforms.facts import Facts
from tonicdp.transforms.fitting import fitted_to_pipe, steps_in


@dataclasses.dataclass(frozen=True)
class LoadBatch:
    """A function that reads the samples of a job and collates them."""

    reader: Reader
    collator: Collator
    collate_fn: Callable[[list[Any]], Any] | None

    def __call__(self, job: Job, timings: list[Timing] | None = None) -> Any:
        """Return the job's batch. With `timings`, the time of each step is appended to it."""
        # This runs for each batch with the GIL held, so every further call here slows all threads.
        draws = Draws.of(Keys.of(job.keys, job.sequences))
        request = Request(np.asarray(job.indices, np.int64), draws, timings)
        rows = self.reader(request)
        if job.padding:
            rows = Rows([as_padding(clip) if row in job.padding else clip for row, clip in enumerate(rows.samples())])

        obstacle = None if self.collate_fn is None else "a function"
        collate = timed(request, self.collate_fn or "collate", obstacle, self._collate)
        batch = collate(rows, request, job)
        if job.begins is None:
            return batch

        begins = torch.tensor(job.begins)
        if isinstance(batch, tuple | list):
            return (*batch, begins)
        return batch, begins

    @property
    def has_users_code(self) -> bool:
        """Whether loading a batch calls a function that is not this package's."""
        return self.collate_fn is not None or self.reader.plan.has_users_code

    def collating_with(self, **changes: Any) -> "LoadBatch":
        """Return a copy in which these fields of the collator are changed."""
        return dataclasses.replace(self, collator=dataclasses.replace(self.collator, **changes))

    def _collate(self, rows: Rows, request: Request, job: Job) -> Any:
        pipe = self.reader.dataset
        try:
            if self.collate_fn is None:
                return self.collator(rows, lambda position: name_of(pipe, request.indices.item(position)))
            samples = rows.samples()
        except Exception as error:
            raise_for_sample(error, pipe, request)
            raise

        # The user's function is called once for each member of an ensemble, with a generator of its own.
        members = self.collator.members
        count = members or 1
        first_keys = job.keys.reshape(count, -1)[:, 0].tolist()
        batches = []
        for part, key in zip(in_parts(samples, count), first_keys, strict=True):
            try:
                with drawing_from("batch", key):
                    batches.append(self.collate_fn(part))
            except StopIteration as error:  # It would pass for the end of the epoch.
                first = request.indices.item(0)
                raise in_sample(error, f"collate_fn, on the batch of {name_of(pipe, first)}") from error
        return stack(batches) if members else batches[0]


@dataclasses.dataclass(frozen=True)
class BatchTransform:
    """A loader's `batch_transform`, with what the pipe has filled in, and the layout of the batches that it gets."""

    given: Callable[[Any], Any]
    fitted: Callable[[Any], Any]
    layout: Layout
    #: Whether the loader has arguments for arrays, which are refused if the data is still events afterwards.
    awaits_arrays: bool = False

    @classmethod
    def after(cls, load_batch: LoadBatch, step: Callable[[Any], Any]) -> "BatchTransform":
        """Fit `step` to the batches that `load_batch` makes."""
        check_callable(step)
        layout = load_batch.collator.layout
        if load_batch.collate_fn is None:
            fitted = fitted_to_pipe(step, facts_of(load_batch.reader.dataset))
            return cls(step, fitted, layout, awaits_arrays=bool(data_arguments(layout)))
        # Nothing is known of what a user's function has made of the samples, unless the transform says it.
        is_time_first = any(getattr(inner, "batch_first", None) is False for inner in steps_in(step))
        return cls(step, fitted_to_pipe(step, Facts()), layout._replace(batch_first=not is_time_first))

    def __call__(self, batch: Any, key: tuple[int, ...]) -> Any:
        """Return the transformed batch. `key` seeds the batch's own generator."""
        token = batch_layout.set(self.layout)
        try:
            with drawing_from("batch transform", *key):
                result = self.fitted(batch)
        except StopIteration as error:
            raise in_sample(error, "batch_transform") from error
        finally:
            batch_layout.reset(token)
        if self.awaits_arrays:
            data = result[0] if isinstance(result, tuple | list) else result
            if isinstance(data, EventBatch):
                require_applied(data_arguments(self.layout), (), "data")
        return result
