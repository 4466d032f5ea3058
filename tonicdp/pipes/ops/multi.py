"""Several pipes behind one index."""

import bisect
import contextlib
import copy
import functools
import itertools
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tonicdp._base import checks
from tonicdp._base.prefetch import Prefetcher
from tonicdp._base.random import drawing_from
from tonicdp._base.tree import with_item
from tonicdp.batch import Labels, Rows
from tonicdp.events import is_sample
from tonicdp.pipes.columns import are_labels, as_targets, assignable, plain, read_only
from tonicdp.pipes.groups import count_of, joined
from tonicdp.pipes.pipe import Pipe, as_pipe, chain_text, facts_of, groups_of, name_of, sensor_of
from tonicdp.pipes.plan import Request, ahead, plan_of, samples_of, source_plans
from tonicdp.pipes.probing import class_labels
from tonicdp.transforms.facts import Facts, agreed

_MAX_PENDING_READS = 2


class _Workers(NamedTuple):
    """The threads that prefetch, and the process that started them. Threads do not survive a fork."""

    pid: int
    prefetcher: Prefetcher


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
        if not pipes or _is_list_of_pipes(pipes[0]):
            raise ValueError("MultiDataset needs at least one pipe, and takes them one by one: MultiDataset(*pipes).")
        #: The pipes.
        self.datasets = tuple(as_pipe(pipe) for pipe in pipes)
        self.output_strict = output_strict
        self.with_metadata = with_metadata
        self.offset_labels = offset_labels
        self._num_workers = checks.whole("num_workers", num_workers)
        self._rebuild()

    def _rebuild(self) -> None:
        #: Where each pipe starts, and then the length of all.
        self.offsets = (0, *itertools.accumulate(len(pipe) for pipe in self.datasets))
        self._offset_array = np.array(self.offsets)
        class_counts = [len(_class_names(pipe)) if self.offset_labels else 0 for pipe in self.datasets]
        self._label_offsets = (0, *itertools.accumulate(class_counts[:-1]))
        self._workers: _Workers | None = None
        if self.output_strict:
            self.validate_field_names()
            if not self.offset_labels:
                _require_same_classes(self.datasets)

    def __len__(self) -> int:
        return self.offsets[-1]

    @property
    def cumulative_sizes(self) -> list[int]:
        """Where each pipe ends, under the name that torch's `ConcatDataset` has for it."""
        return list(self.offsets[1:])

    def to_local_index(self, index: int) -> tuple[int, int]:
        """Return the number of the pipe that has a sample, and the sample's index there.

        Args:
            index: The sample's index in the joined dataset.
        """
        position = self._position(index)
        number = bisect.bisect_right(self.offsets, position) - 1
        return number, position - self.offsets[number]

    def to_global_index(self, dataset_index: int, local_index: int) -> int:
        """Return a sample's index in the joined dataset.

        Args:
            dataset_index: The number of its pipe.
            local_index: Its index in that pipe.
        """
        count = len(self.datasets)
        if not -count <= operator.index(dataset_index) < count:
            raise IndexError(f"Dataset {dataset_index} is out of range: there are {count}, from 0 to {count - 1}.")
        return self.offsets[dataset_index % count] + self.datasets[dataset_index]._position(local_index)

    def __getitem__(self, index: int) -> Any:
        position = self._position(index)
        if position in self._pending:
            return self._prefetcher.take(position)
        return self._sample(position)

    def _sample(self, position: int) -> Any:
        number, local = self.to_local_index(position)
        return self._marked(self.datasets[number][local], number)

    def _read(self, request: Request) -> Rows | None:
        """Read each pipe's share of the request in one go, and put the samples back in the request's order."""
        order = request.indices.argsort()
        ascending = request.indices[order]
        edges = ascending.searchsorted(self._offset_array).tolist()
        parts = []
        places = []
        for number, plan in enumerate(source_plans(self, self.datasets)):
            start = edges[number]
            stop = edges[number + 1]
            if stop - start == len(order):  # This pipe has them all, so nothing has to be merged.
                local_request = Request(request.indices - self.offsets[number], request.draws, request.timings)
                return self._marked_rows(plan.read(local_request), number)
            if start < stop:
                rows = order[start:stop]
                local = ascending[start:stop]
                if number > 0:
                    local -= self.offsets[number]
                parts.append(self._marked_rows(plan.read(request.part(rows, local)), number))
                places.append(rows)
        return Rows.merged(parts, places)

    def _marked(self, sample: Any, number: int) -> Any:
        """Return a sample of pipe `number` with its label offset and its `dataset_index`, if those were asked for."""
        offset = self._label_offsets[number]
        if offset:
            sample = with_item(sample, 1, sample[1] + offset)
        if not self.with_metadata:
            return sample
        if len(sample) > 2 and isinstance(sample[2], Mapping):
            return with_item(sample, 2, {**sample[2], "dataset_index": number})
        return (*sample[:2], {"dataset_index": number}, *sample[2:])

    def _marked_rows(self, rows: Rows, number: int) -> Rows:
        """Do as `_marked` for many samples."""
        offset = self._label_offsets[number]
        if not self.with_metadata and not offset:
            return rows
        if not self.with_metadata and type(rows.rest) is Labels:
            return Rows(rows.data, Labels(rows.rest.array + offset))
        if rows.rest:
            return Rows(rows.data, [self._marked(sample, number) for sample in rows.rest])
        return Rows([self._marked(sample, number) for sample in rows.samples()])

    def _calls_functions(self) -> bool:
        return any(plan_of(pipe).has_users_code for pipe in self.datasets)

    def _may_fetch(self) -> bool:
        return any(plan_of(pipe).may_fetch for pipe in self.datasets)

    def _ahead(self, indices: np.ndarray) -> contextlib.AbstractContextManager[None] | None:
        contexts = []
        for pipe, (start, stop) in zip(self.datasets, itertools.pairwise(self.offsets), strict=True):
            local = indices[(start <= indices) & (indices < stop)] - start
            context = ahead(pipe, local)
            if context is not None:
                contexts.append(context)
        return _all_of(contexts) if contexts else None

    @property
    def field_names(self) -> list[str]:
        """The fields of the events; none, if the samples are frames."""
        for pipe in self.datasets:
            if len(pipe) > 0:
                return _form_of(pipe).fields
        return []

    def validate_field_names(self, output_strict: bool = True) -> list[str]:
        """Return the field names, once the pipes that are not empty are found to agree on them and on the sensor.

        Args:
            output_strict: With `False`, pipes that disagree are no error.
        """
        forms = {number: _form_of(pipe) for number, pipe in enumerate(self.datasets) if len(pipe) > 0}
        if output_strict:
            _require_same("fields", {number: sorted(form.fields) for number, form in forms.items()})
            _require_same("sensor size", {number: sensor_of(self.datasets[number]) for number in forms})
            _require_same("shape after the first axis", {number: form.shape for number, form in forms.items()})
        return forms[min(forms)].fields if forms else []

    def _stage_facts(self) -> Facts:
        pipes = [pipe for pipe in self.datasets if len(pipe) > 0]
        facts = agreed([facts_of(pipe) for pipe in pipes])
        return facts.but(groups=lambda: joined([groups_of(pipe) for pipe in pipes]))

    def _over_filtered(self, step: Callable[[Any], Any]) -> Pipe:
        """Have pipes of windows read filtered recordings. The samples of any other pipe are filtered as they are."""

        def filtered(pipe: Pipe) -> Pipe:
            if len(pipe) == 0:
                return pipe
            if facts_of(pipe).windows is None:
                return pipe.map(step, input_col=0)
            return pipe._over_filtered(step)

        copied = copy.copy(self)
        copied.datasets = tuple(filtered(pipe) for pipe in self.datasets)
        copied._workers = None  # What this one has prefetched is not filtered.
        return copied

    @functools.cached_property
    def _targets(self) -> np.ndarray:
        targets: list[Any] = []
        for pipe, offset in zip(self.datasets, self._label_offsets, strict=True):
            targets += [target + offset if offset else target for target in plain(pipe.targets)]
        return as_targets(targets)

    @assignable
    def targets(self) -> np.ndarray:
        """Each sample's target, with any label offset."""
        return self._targets

    @assignable
    def classes(self) -> list[str]:
        """The name of each label. With `output_strict=False`, it joins the names that the label has in the pipes."""
        if self.offset_labels:
            return [name for pipe in self.datasets for name in _class_names(pipe)]
        in_use = _label_names(self.datasets)
        class_lists = [pipe.classes for pipe in self.datasets]
        classes = []
        for label, listed in enumerate(itertools.zip_longest(*class_lists)):
            names = [pipe_names[label] for pipe_names in in_use if label in pipe_names]
            if not names:  # No sample has this label.
                names = [name for name in listed if name]
            classes.append(" / ".join(dict.fromkeys(names)))
        return classes

    @assignable
    def metadata(self) -> Mapping[str, np.ndarray]:
        """The columns that all the pipes have, and `dataset_index`."""
        tables = [pipe.metadata for pipe in self.datasets]
        columns = {}
        for name in tables[0]:
            if all(name in table for table in tables):
                columns[name] = np.concatenate([table[name] for table in tables])
        columns["dataset_index"] = read_only(np.repeat(np.arange(len(tables)), np.diff(self.offsets)))
        return columns

    def sample_name(self, index: int) -> str:
        number, local = self.to_local_index(index)
        return name_of(self.datasets[number], local)

    def cache_key(self) -> Any:
        """Return what `offset_labels` adds to each pipe's labels, which depends on the pipes' classes."""
        return self._label_offsets

    def _describe(self) -> str:
        chains = " | ".join(chain_text(pipe) for pipe in self.datasets)
        return f"MultiDataset({chains})"

    # Reading several batches at once, and reading ahead.

    def load_batches(
        self,
        index_lists: Iterable[Iterable[int]],
        collate_fn: Callable[[list[Any]], Any] = list,
    ) -> list[Any]:
        """Return a batch for each list of indices. Each pipe is read in one go.

        Args:
            index_lists: The indices of each batch.
            collate_fn: Makes a batch of a list of samples. By default the batch is that list.
        """
        batches = self._batch_positions(index_lists)
        wanted = set().union(*batches)
        prefetched = {position: self[position] for position in wanted if position in self._pending}
        return self._load(batches, collate_fn, prefetched)

    def _batch_positions(self, index_lists: Iterable[Iterable[int]]) -> list[list[int]]:
        return [self._positions(list(indices)) for indices in index_lists]

    def _load(
        self,
        batches: list[list[int]],
        collate_fn: Callable[[list[Any]], Any],
        prefetched: dict[int, Any],
    ) -> list[Any]:
        unread = [position for batch in batches for position in batch if position not in prefetched]
        fresh = iter(samples_of(self, unread))
        loaded = []
        for batch in batches:
            samples = [prefetched[position] if position in prefetched else next(fresh) for position in batch]
            loaded.append(collate_fn(samples))
        return loaded

    def prefetch(self, index: int) -> None:
        """Start reading a sample, for the next `self[index]`. An error is raised there.

        Args:
            index: The sample's index.
        """
        position = self._position(index)
        self._prefetcher.start(position, self._sample, position)

    def prefetch_batch(self, indices: Iterable[int]) -> None:
        """Start reading several samples, as `prefetch` does.

        Args:
            indices: The samples' indices. If one is out of range, none is started.
        """
        for position in self._positions(list(indices)):
            self.prefetch(position)

    def prefetch_fused_batches(
        self,
        index_lists: Iterable[Iterable[int]],
        collate_fn: Callable[[list[Any]], Any] = list,
    ) -> None:
        """Start `load_batches`, for `get_fused_batches`. At most two may be pending.

        Args:
            index_lists: The indices of each batch.
            collate_fn: Makes a batch of a list of samples. By default the batch is that list.
        """
        if len(self._fused_keys()) >= _MAX_PENDING_READS:
            raise RuntimeError(f"{_MAX_PENDING_READS} fused reads are pending. Call get_fused_batches() first.")
        self._prefetcher.start(object(), self._load, self._batch_positions(index_lists), collate_fn, {})

    def get_fused_batches(self) -> list[Any]:
        """Return the result, or raise the error, of the oldest `prefetch_fused_batches`."""
        if not self.has_pending_fused_batches():
            raise RuntimeError("No fused read is pending. Call prefetch_fused_batches() first.")
        return self._prefetcher.take(self._fused_keys()[0])

    def has_pending_fused_batches(self) -> bool:
        """Return whether `get_fused_batches` has something to give."""
        return bool(self._fused_keys())

    @property
    def prefetch_count(self) -> int:
        """How many samples and fused reads were started and not yet taken."""
        return len(self._pending)

    def cancel_prefetch(self, index: int | None = None) -> None:
        """Give up what was started and not yet taken.

        Args:
            index: The one sample to give up. By default, everything that is pending.
        """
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
        return self._workers is not None and self._workers.pid == os.getpid()

    @property
    def _prefetcher(self) -> Prefetcher:
        if self._workers is None or not self._has_workers():
            self._workers = _Workers(os.getpid(), Prefetcher(self._num_workers))
        return self._workers.prefetcher

    @property
    def _pending(self) -> Mapping[Any, Any]:
        return self._prefetcher.pending if self._has_workers() else {}

    def _fused_keys(self) -> list[Any]:
        """Return the keys of the pending fused reads, oldest first. A single sample's key is its position."""
        return [key for key in self._pending if not isinstance(key, int)]


def added(first: Pipe, second: Pipe) -> MultiDataset:
    """Return `first + second`. As in torch, their samples may differ in form, but a label keeps one meaning."""
    _require_same_classes([first, second], preface="In place of a + b, write MultiDataset(a, b), which has options. ")
    return MultiDataset(first, second, output_strict=False)


def _is_list_of_pipes(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(item, Pipe) for item in value)


@contextlib.contextmanager
def _all_of(contexts: Iterable[contextlib.AbstractContextManager[None]]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for context in contexts:
            stack.enter_context(context)
        yield


class _Form(NamedTuple):
    """The form of a sample's data."""

    #: The fields of a structured array, or the keys of a dict.
    fields: list[str]
    #: A plain array's shape after the first axis.
    shape: tuple[int, ...] | None = None


def _form_of(pipe: Pipe) -> _Form:
    """Return the form of the first sample's data."""
    with drawing_from("form"):
        sample = pipe[0]
    data = sample[0] if is_sample(sample) else sample
    if isinstance(data, Mapping):
        return _Form(list(data))
    fields = getattr(getattr(data, "dtype", None), "names", None)
    if fields:
        return _Form(list(fields))
    return _Form([], tuple(data.shape[1:]) if hasattr(data, "shape") else None)


def _require_same(what: str, values: Mapping[int, Any]) -> None:
    """Refuse pipes whose `values`, by the pipe's number, differ. `None` agrees with anything."""
    known = [number for number, value in values.items() if value is not None]
    for one, other in itertools.pairwise(known):
        if values[one] != values[other]:
            raise ValueError(
                f"Dataset {one} has the {what} {values[one]}, and dataset {other} has {values[other]}. "
                "Map them to one form, or pass output_strict=False."
            )


def _class_names(pipe: Pipe) -> list[str]:
    """Return a name for each label up to the pipe's largest. One that has no name is called by its number."""
    if len(pipe) > 0 and not are_labels(pipe.targets):
        raise ValueError(f"offset_labels needs integer labels from 0. The first target is {pipe.targets[0]!r}.")
    names = pipe.classes
    return names + [str(label) for label in range(len(names), count_of(pipe.targets))]


def _label_names(pipes: Sequence[Pipe]) -> list[dict[int, str]]:
    """Return the names of each pipe's labels. If the lists disagree, only the labels that its samples have count."""
    class_lists = [pipe.classes if len(pipe) > 0 else [] for pipe in pipes]
    longest = max(class_lists, key=len)
    if all(names == longest[: len(names)] for names in class_lists):
        return [dict(enumerate(names)) for names in class_lists]
    found = []
    for pipe, names in zip(pipes, class_lists, strict=True):
        labels = class_labels(pipe)
        used = range(len(names)) if labels is None else set(labels.tolist())
        found.append({label: name for label, name in enumerate(names) if label in used})
    return found


def _require_same_classes(pipes: Sequence[Pipe], preface: str = "") -> None:
    """Refuse pipes in which one label stands for two classes, or one class has two labels."""
    remedy = preface + (
        "To keep the pipes' classes apart, pass offset_labels=True. To share them, map one pipe's labels with "
        "map(function, input_col=1). If they already mean the same, pass output_strict=False."
    )
    for (one, these), (other, those) in itertools.combinations(enumerate(_label_names(pipes)), 2):
        shared_labels = sorted(these.keys() & those.keys())
        for label in shared_labels:
            if these[label] != those[label]:
                raise ValueError(
                    f"The label {label} is {these[label]!r} in dataset {one}, and {those[label]!r} in dataset {other}. "
                    + remedy
                )
        shared_names = set(these.values()) & set(those.values())
        relabelled = shared_names - {these[label] for label in shared_labels}
        if relabelled:
            raise ValueError(
                f"The class {min(relabelled)!r} has one label in dataset {one}, and another in dataset {other}. "
                + remedy
            )
