"""Several pipes behind one index."""

import bisect
import contextlib
import copy
import functools
import itertools
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from tonicdp._base import checks
from tonicdp._base.prefetch import Prefetcher
from tonicdp._base.random import drawing_from
from tonicdp._base.tree import with_item
from tonicdp.batch import Labels, Rows
from tonicdp.events import is_sample
from tonicdp.pipes.columns import are_labels, as_targets, assignable, plain, read_only
from tonicdp.pipes.groups import joined
from tonicdp.pipes.pipe import Pipe, as_pipe, chain_text, facts_of, groups_of, name_of, over_filtered, sensor_of
from tonicdp.pipes.plan import Request, ahead, plan_of, samples_of, source_plans
from tonicdp.pipes.probing import class_labels
from tonicdp.transforms.facts import Facts, agreed

_MAX_PENDING_READS = 2


class MultiDataset(Pipe):
    """The samples of each pipe in turn. To mix them by rate, see `MultiDatasetSampler`.

    Args:
        pipes: The datasets to join.
        output_strict: Require the pipes that are not empty to agree on their fields, their sensor size and the class
            that each label stands for.
        with_metadata: Give `{"dataset_index": i}` as a third item of each sample.
        offset_labels: Number each pipe's classes on from those of the pipes before it.
        num_workers: The threads behind the `prefetch` methods.
    """

    def __init__(
        self,
        *pipes: Any,
        output_strict: bool = True,
        with_metadata: bool = False,
        offset_labels: bool = False,
        num_workers: int = 2,
    ) -> None:
        if not pipes or (isinstance(pipes[0], list | tuple) and any(isinstance(item, Pipe) for item in pipes[0])):
            raise ValueError("MultiDataset needs at least one pipe, and takes them one by one: MultiDataset(*pipes).")
        #: The pipes.
        self.datasets = tuple(map(as_pipe, pipes))
        self.output_strict, self.with_metadata, self.offset_labels = output_strict, with_metadata, offset_labels
        self._num_workers = checks.whole("num_workers", num_workers)
        self._rebuild()

    def _rebuild(self) -> None:
        #: Where each pipe starts, and then the length of all.
        self.offsets = (0, *itertools.accumulate(map(len, self.datasets)))
        self._edges = np.array(self.offsets)
        counts = [len(_class_names(pipe)) if self.offset_labels else 0 for pipe in self.datasets]
        self._label_offsets = (0, *itertools.accumulate(counts))
        self._workers: tuple[int, Prefetcher] | None = None
        if self.output_strict:
            self.validate_field_names()
        if self.output_strict and not self.offset_labels:
            _require_same_classes(_label_names(self.datasets))

    def __len__(self) -> int:
        return self.offsets[-1]

    def to_local_index(self, index: int) -> tuple[int, int]:
        """The number of the pipe that has sample `index`, and the sample's index there."""
        position = self._position(index)
        number = bisect.bisect_right(self.offsets, position) - 1
        return number, position - self.offsets[number]

    def to_global_index(self, dataset_index: int, local_index: int) -> int:
        count = len(self.datasets)
        if not -count <= operator.index(dataset_index) < count:
            raise IndexError(f"Dataset {dataset_index} is out of range: there are {count}, from 0 to {count - 1}.")
        return self.offsets[dataset_index % count] + self.datasets[dataset_index]._position(local_index)

    def __getitem__(self, index: int) -> Any:
        position = self._position(index)
        return self._prefetcher.take(position) if position in self._pending else self._sample(position)

    def _sample(self, position: int) -> Any:
        number, local = self.to_local_index(position)
        return self._marked(self.datasets[number][local], number)

    def _read(self, request: Request) -> Rows | None:
        order = request.indices.argsort()
        ascending = request.indices.take(order)
        edges = ascending.searchsorted(self._edges).tolist()
        parts = []
        places = []
        for number, plan in enumerate(source_plans(self, self.datasets)):
            start, stop = edges[number : number + 2]
            if stop - start == len(order):
                own = Request(request.indices - self.offsets[number], request.draws, request.timings)
                return self._marked_rows(plan.read(own), number)
            if start < stop:
                rows = order[start:stop]
                local = ascending[start:stop]
                if number > 0:
                    local -= self.offsets[number]
                parts.append(self._marked_rows(plan.read(request.part(rows, local)), number))
                places.append(rows)
        return Rows.merged(parts, places)

    def _marked_rows(self, rows: Rows, number: int) -> Rows:
        offset = self._label_offsets[number]
        if not self.with_metadata and not offset:
            return rows
        if not self.with_metadata and type(rows.rest) is Labels:
            return Rows(rows.data, Labels(rows.rest.array + offset))
        marked = [self._marked(sample, number) for sample in rows.rest or rows.samples()]
        return Rows(rows.data, marked) if rows.rest else Rows(marked)

    def _calls_functions(self) -> bool:
        return any(plan_of(pipe).has_users_code for pipe in self.datasets)

    def _may_fetch(self) -> bool:
        return any(plan_of(pipe).may_fetch for pipe in self.datasets)

    def _ahead(self, indices: np.ndarray) -> contextlib.AbstractContextManager[None] | None:
        blocks = [
            ahead(pipe, indices[(start <= indices) & (indices < stop)] - start)
            for pipe, (start, stop) in zip(self.datasets, itertools.pairwise(self.offsets), strict=True)
        ]
        return _all_of(filter(None, blocks)) if any(blocks) else None

    def _marked(self, sample: Any, number: int) -> Any:
        if offset := self._label_offsets[number]:
            sample = with_item(sample, 1, sample[1] + offset)
        if not self.with_metadata:
            return sample
        if len(sample) > 2 and isinstance(sample[2], Mapping):
            return with_item(sample, 2, {**sample[2], "dataset_index": number})
        return (*sample[:2], {"dataset_index": number}, *sample[2:])

    @property
    def field_names(self) -> list[str]:
        """The fields of the events; none, if the samples are frames."""
        return next((_form_of(pipe)[0] for pipe in self.datasets if len(pipe)), [])

    def validate_field_names(self, output_strict: bool = True) -> list[str]:
        """The field names, once the pipes that are not empty are found to agree on them and on the sensor."""
        forms = {number: _form_of(pipe) for number, pipe in enumerate(self.datasets) if len(pipe)}
        facts: dict[str, dict[int, Any]] = {
            "fields": {number: sorted(fields) for number, (fields, _) in forms.items()},
            "sensor size": {number: sensor_of(self.datasets[number]) for number in forms},
            "shape after the first axis": {number: shape for number, (_, shape) in forms.items()},
        }
        for what, values in facts.items() if output_strict else ():
            known = [(number, value) for number, value in values.items() if value is not None]
            for (one, this), (other, that) in itertools.pairwise(known):
                if this != that:
                    raise ValueError(
                        f"Dataset {one} has the {what} {this}, and dataset {other} has {that}. "
                        "Map them to one form, or pass output_strict=False."
                    )
        return next((fields for fields, _ in forms.values()), [])

    def _stage_facts(self) -> Facts:
        pipes = [pipe for pipe in self.datasets if len(pipe)]
        return agreed([facts_of(pipe) for pipe in pipes]).but(
            groups=lambda: joined([groups_of(pipe) for pipe in pipes])
        )

    def _over_filtered(self, step: Callable[[Any], Any]) -> Pipe:
        """Pipes of windows read filtered recordings. The samples of any other pipe are filtered as they are."""

        def filtered(pipe: Pipe) -> Pipe:
            if len(pipe) == 0:
                return pipe
            return pipe.map(step, input_col=0) if facts_of(pipe).windows is None else over_filtered(pipe, step)

        copied = copy.copy(self)
        copied.datasets = tuple(map(filtered, self.datasets))
        copied._workers = None  # What this one has prefetched is not filtered.
        return copied

    @functools.cached_property
    def _targets(self) -> np.ndarray:
        parts = zip(self.datasets, self._label_offsets, strict=False)
        return as_targets(
            [target + offset if offset else target for pipe, offset in parts for target in plain(pipe.targets)]
        )

    @assignable
    def targets(self) -> np.ndarray:
        return self._targets

    @assignable
    def classes(self) -> list[str]:
        """With `output_strict=False` and no `offset_labels`, a label bears each name that it has in the pipes."""
        if self.offset_labels:
            return [name for pipe in self.datasets for name in _class_names(pipe)]
        in_use = _label_names(self.datasets)
        classes = []
        for label, listed in enumerate(itertools.zip_longest(*(pipe.classes for pipe in self.datasets))):
            names = [names[label] for names in in_use if label in names] or filter(None, listed)
            classes.append(" / ".join(dict.fromkeys(names)))
        return classes

    @assignable
    def metadata(self) -> Mapping[str, np.ndarray]:
        """The columns that all the pipes have, and `dataset_index`."""
        first, *others = tables = [pipe.metadata for pipe in self.datasets]
        shared = [name for name in first if all(name in table for table in others)]
        owners = read_only(np.repeat(np.arange(len(tables)), np.diff(self.offsets)))
        return {name: np.concatenate([table[name] for table in tables]) for name in shared} | {"dataset_index": owners}

    def sample_name(self, index: int) -> str:
        number, local = self.to_local_index(index)
        return name_of(self.datasets[number], local)

    def _describe(self) -> str:
        return f"MultiDataset({' | '.join(map(chain_text, self.datasets))})"

    def load_batches(
        self, index_lists: Iterable[Iterable[int]], collate_fn: Callable[[list[Any]], Any] = list
    ) -> list[Any]:
        """For each list of indices, its samples or what `collate_fn` makes of them. Each pipe is read in one go."""
        batches = self._checked(index_lists)
        early = {position: self[position] for position in set().union(*batches) if position in self._pending}
        return self._load(batches, collate_fn, early)

    def _checked(self, index_lists: Iterable[Iterable[int]]) -> list[list[int]]:
        return [list(map(self._position, indices)) for indices in index_lists]

    def _load(
        self, batches: list[list[int]], collate_fn: Callable[[list[Any]], Any], early: dict[int, Any]
    ) -> list[Any]:
        samples = iter(samples_of(self, [position for batch in batches for position in batch if position not in early]))
        return [collate_fn([early[at] if at in early else next(samples) for at in batch]) for batch in batches]

    def prefetch(self, index: int) -> None:
        """Start reading a sample, for the next `self[index]`. An error is raised there."""
        position = self._position(index)
        self._prefetcher.start(position, self._sample, position)

    def prefetch_batch(self, indices: Iterable[int]) -> None:
        for position in self._checked([indices])[0]:
            self.prefetch(position)

    def prefetch_fused_batches(
        self, index_lists: Iterable[Iterable[int]], collate_fn: Callable[[list[Any]], Any] = list
    ) -> None:
        """Start `load_batches`, for `get_fused_batches`. At most two may be pending."""
        if len(self._fused_keys()) >= _MAX_PENDING_READS:
            raise RuntimeError(f"{_MAX_PENDING_READS} fused reads are pending. Call get_fused_batches() first.")
        self._prefetcher.start(object(), self._load, self._checked(index_lists), collate_fn, {})

    def get_fused_batches(self) -> list[Any]:
        """The result, or the error, of the oldest `prefetch_fused_batches`."""
        if not self.has_pending_fused_batches():
            raise RuntimeError("No fused read is pending. Call prefetch_fused_batches() first.")
        return self._prefetcher.take(self._fused_keys()[0])

    def has_pending_fused_batches(self) -> bool:
        return bool(self._fused_keys())

    @property
    def prefetch_count(self) -> int:
        """How many samples and fused reads were started and not yet taken."""
        return len(self._pending)

    def cancel_prefetch(self, index: int | None = None) -> None:
        """Give up one sample or, by default, everything that is pending."""
        if self._pending:
            self._prefetcher.cancel(self._pending if index is None else [self._position(index)])

    def close(self) -> None:
        """Give up what is pending, and end the threads. The dataset can still be read."""
        if self._has_workers():
            self._prefetcher.close()
        self._workers = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> Any:
        return super().__getstate__() | {"_workers": None}

    def _has_workers(self) -> bool:
        return self._workers is not None and self._workers[0] == os.getpid()  # Threads do not survive a fork.

    @property
    def _prefetcher(self) -> Prefetcher:
        if self._workers is None or not self._has_workers():
            self._workers = os.getpid(), Prefetcher(self._num_workers)
        return self._workers[1]

    @property
    def _pending(self) -> Mapping[Any, Any]:
        return self._prefetcher.pending if self._has_workers() else {}

    def _fused_keys(self) -> list[Any]:
        return [key for key in self._pending if not isinstance(key, int)]


@contextlib.contextmanager
def _all_of(blocks: Iterable[contextlib.AbstractContextManager[None]]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for block in blocks:
            stack.enter_context(block)
        yield


def _form_of(pipe: Pipe) -> tuple[list[str], tuple[int, ...] | None]:
    """The fields of the first sample's data and, if that is a plain array, its shape after the first axis."""
    with drawing_from("form"):
        data = sample[0] if is_sample(sample := pipe[0]) else sample
    fields = list(data if isinstance(data, Mapping) else getattr(getattr(data, "dtype", None), "names", None) or ())
    return fields, tuple(data.shape[1:]) if hasattr(data, "shape") and not fields else None


def _class_names(pipe: Pipe) -> list[str]:
    if len(pipe) and not are_labels(pipe.targets):
        raise ValueError(f"offset_labels needs integer labels from 0. The first target is {pipe.targets[0]!r}.")
    names = pipe.classes
    return names + [str(label) for label in range(len(names), int(pipe.targets.max(initial=-1)) + 1)]


def _label_names(pipes: Sequence[Pipe]) -> list[dict[int, str]]:
    """For each pipe, the names of its labels. If the lists disagree, only the labels that its samples have count."""
    lists = [pipe.classes if len(pipe) else [] for pipe in pipes]
    longest = max(lists, key=len)
    if all(names == longest[: len(names)] for names in lists):
        return [dict(enumerate(names)) for names in lists]
    found = []
    for pipe, names in zip(pipes, lists, strict=True):
        labels = class_labels(pipe)
        used = range(len(names)) if labels is None else set(labels.tolist())
        found.append({label: name for label, name in enumerate(names) if label in used})
    return found


def _require_same_classes(label_names: Sequence[Mapping[int, str]]) -> None:
    remedy = (
        "To keep the pipes' classes apart, pass offset_labels=True. To share them, map one pipe's labels with "
        "map(function, input_col=1). If they already mean the same, pass output_strict=False."
    )
    for (one, these), (other, those) in itertools.combinations(enumerate(label_names), 2):
        for label in sorted(these.keys() & those.keys()):
            if these[label] != those[label]:
                raise ValueError(
                    f"The label {label} is {these[label]!r} in dataset {one}, and {those[label]!r} in dataset {other}. "
                    + remedy
                )
        shared = {name for label, name in these.items() if label in those}
        for name in sorted({*these.values()} & {*those.values()} - shared):
            raise ValueError(
                f"The class {name!r} has one label in dataset {one}, and another in dataset {other}. {remedy}"
            )
