"""`Pipe`: a dataset with random access, and the operations that chain on it.

The operations are subclasses of `Pipe`, so its methods import them late.
"""

import builtins
import contextlib
import copy
import functools
import inspect
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import torch

from tonicdp._base.checks import SensorSize, Unassignable
from tonicdp._base.datapipes import IterDataPipe, MapDataPipe, ask_for_batches_of
from tonicdp._base.edits import note_edit, without_kept
from tonicdp._storage.files import PathLike, absolute
from tonicdp.batch import Rows
from tonicdp.pipes.columns import are_labels, as_targets, assignable
from tonicdp.pipes.groups import by_columns, each_alone, of_plain_dataset
from tonicdp.transforms.facts import Facts, Groups, agreed
from tonicdp.transforms.targets import checked_kinds

if TYPE_CHECKING:
    from tonicdp.pipes.ops.stream import Stream
    from tonicdp.pipes.plan import Request
    from tonicdp.transforms import Compose, Slicer


#: The attributes that a chain's plan is made from. Assigning one again edits the chain.
_PLAN_ATTRIBUTES = frozenset({"source", "fn", "input_col", "indices", "datasets"})


class Through(NamedTuple):
    """The description of a stage that only chooses or maps samples, by which a plan reads through that stage."""

    #: Each sample's index in the source, or `None` if it is the same.
    indices: np.ndarray | None = None
    #: The function or transform, if there is one.
    fn: Any = None
    #: The item of each sample that `fn` is given, or `None` for all of it.
    column: int | str | None = None
    #: Applies `fn` to one sample.
    call: Any = None


class _InheritedFact:
    """A descriptor that reads one of a pipe's `Facts`. Unlike a property, it yields to a value that is assigned."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, pipe: "Pipe | None", kind: type) -> Any:
        return None if pipe is None else getattr(pipe._facts(), self._name)


class Pipe(MapDataPipe[Any]):
    """A stage in a chain that keeps random access. Every method returns a new pipe.

    A subclass defines `__getitem__`. If it reads from another pipe, it keeps it as `source`, and its
    length, targets and classes are then those of the source. One with no source also defines `__len__`.
    It may assign `sensor_size`, `target_kinds`, `group_by`, `classes`, `metadata` and `targets`, which later stages
    then go by. Assigning `targets` says what the samples hold, so that none has to be read to find out; it does not
    change them.
    """

    source: Any = None
    #: (width, height, polarities) at this point of the chain, or `None` if that is not known.
    sensor_size: Any = _InheritedFact()
    #: What the parts of the target are, as a transform's `kinds`, such as `{"gt": "flow"}`.
    target_kinds: Any = _InheritedFact()
    #: A column of `metadata`, or several. Samples that agree in it stay in one part of a split.
    group_by: Any = None
    #: The facts that a dataset declares of the chain that it builds. See `declare`.
    _declared: Mapping[str, Any] = {}
    #: Whether indexing never gives one array twice. It speaks only for a `__getitem__` of the same class.
    _gives_fresh_arrays: ClassVar[bool] = False
    transform = Unassignable("Make a new pipe with pipe.map(transform), or pass transform= to the dataset.")
    target_transform = Unassignable("Make a new pipe with pipe.map(target_transform, input_col=1).")
    transforms = Unassignable("Make a new pipe with pipe.map(lambda sample: transforms(*sample)).")

    def __init__(self, *_arguments: Any, **_keywords: Any) -> None:
        # `Pipe` has no arguments of its own. These are for the other bases of a subclass.
        if type(self) is Pipe and (_arguments or _keywords):
            raise TypeError("Pipe is only a base class. To make a pipe of a dataset, use tonicdp.as_pipe(dataset).")
        super().__init__(*_arguments, **_keywords)

    def __add__(self, other: Any) -> Any:
        """Join two pipes end to end, as a `MultiDataset` that checks only their classes. Other datasets go to torch."""
        from tonicdp.pipes.ops.multi import added

        if isinstance(other, Pipe):
            return added(self, other)
        return super().__add__(other)

    def __setattr__(self, name: str, value: Any) -> None:
        is_edit = name in _PLAN_ATTRIBUTES and name in vars(self)
        super().__setattr__(name, value)
        if is_edit:
            note_edit()

    def __len__(self) -> int:
        return len(self.source)

    def __iter__(self) -> Iterator[Any]:
        for index in range(len(self)):
            yield self[index]

    @property
    def __getitems__(self) -> Callable[[Sequence[int]], list[Any]]:
        """The function that reads several samples at once, which is how torch's `DataLoader` asks for a batch."""
        from tonicdp.pipes.plan import samples_of

        refuse_if_forwarded()
        return lambda indices: samples_of(self, self._positions(indices))

    def map(self, fn: Callable[[Any], Any], input_col: int | str | None = None) -> "Pipe":  # type: ignore[override]
        """Apply `fn` to each sample as it is read.

        Args:
            fn: A transform, or any function. A transform finds the data in the sample by itself, and takes the
                pipe's `sensor_size` if it was made without one. A function is given the whole `(data, target)` sample,
                and has to return one, unless you pass `input_col`.
            input_col: Give `fn` only this item of the sample; 0 is the data and 1 the target.
        """
        from tonicdp.pipes.ops.mapper import Mapper

        return Mapper(self, fn, input_col)

    def filter(self, fn: Callable[[Any], Any], input_col: int | str | None = None) -> "Pipe":
        """Keep the samples for which `fn` is true.

        It is refused if an augmentation changes what `fn` is given, as a sample would be kept for one draw only.

        Args:
            fn: Says whether to keep a sample.
            input_col: Give `fn` only this item of the sample. With 1, the target, nothing is decoded. Otherwise every
                sample is, now.
        """
        from tonicdp.pipes.ops.selection import Filter

        return Filter(self, fn, input_col)

    def subset(self, indices: Iterable[int] | builtins.slice) -> "Pipe":
        """Keep the samples at `indices`, in that order.

        Args:
            indices: Indices, a slice or a boolean mask.
        """
        from tonicdp.pipes.ops.selection import Subset

        return Subset(self, indices)

    def shuffle(self, seed: int = 0) -> "Pipe":  # type: ignore[override]
        """Put the samples in one fixed random order. For a new order each epoch, use `Loader(shuffle=True)`.

        Args:
            seed: Decides the order.
        """
        from tonicdp.pipes.ops.selection import Shuffler

        return Shuffler(self, seed)

    def split(
        self,
        fractions: Sequence[float],
        seed: int = 0,
        stratify: bool = False,
        shuffle: bool = True,
        by: str | None = None,
    ) -> tuple["Pipe", ...]:
        """Return disjoint parts, each of which keeps its groups whole. A chain that augments is refused.

        A group is the samples that share source material, such as a recording's slices or a sample's repeats, or that
        agree in the dataset's `group_by`. The shares are met as far as whole groups allow. The pieces of a single
        recording are cut in time instead, whatever the seed, and those that straddle a cut are left out.

        Args:
            fractions: Each part's share. They add up to 1.
            seed: Decides which samples go where.
            stratify: Keep each class's share in each part. A single recording is then cut in time for each class.
            shuffle: With `False`, the first part takes the first samples, rounding up. If the samples are ordered by
                class, pass `stratify` too: it then takes the first of each class and lists them class by class, as
                SpikingJelly's papers do.
            by: A column of `metadata`, such as "file" or "person", in place of the pipe's groups. Samples with one
                value in it stay in one part, and so do samples that share events. `"sample"` ignores all groups.
        """
        from tonicdp.pipes.ops.splitting import Split

        return Split._all_parts(self, fractions, seed, stratify, shuffle, by)

    def folds(
        self, k: int | None = None, by: str | None = None, stratify: bool = False, seed: int = 0
    ) -> list[tuple["Pipe", "Pipe"]]:
        """Return a `(training, held_out)` pair for each fold of a cross-validation. Each sample is held out once.

        As in `split`, groups stay whole, and a chain that augments is refused. The pieces of a single recording are cut
        in time, and a training part goes without those that overlap its held-out part.

        Args:
            k: The number of folds. By default each group is left out in turn, in the order of the values of `by`.
            by: A column of `metadata`, such as "speaker", in place of the pipe's groups. `"sample"` ignores all groups.
            stratify: Keep each class's share in each held-out part. It needs `k`.
            seed: Decides which samples go where. It needs `k`.

        >>> pipe = as_pipe([(name, 0) for name in "abcdef"])
        >>> [(len(training), len(held_out)) for training, held_out in pipe.folds(3)]
        [(4, 2), (4, 2), (4, 2)]
        """
        from tonicdp.pipes.ops.splitting import Fold

        return Fold._all_pairs(self, k, seed, stratify, by)

    def slice(self, slicer: "Slicer") -> "Pipe":
        """Make each slice of each recording a sample. Every recording is read once, now, to count the slices.

        Labels with a field `t`, such as boxes, are cut with the events. Ground truth that changes over time in any
        other way is refused, and so is a chain that augments.

        Args:
            slicer: Says where to cut, as `SliceByTime` does.
        """
        from tonicdp.pipes.ops.slicing import Sliced

        return Sliced(self, slicer)

    def clips(
        self,
        length: int,
        stride: int | None = None,
        ending_at: str | None = None,
        *,
        runs: str = "all",
    ) -> "Pipe":
        """Make each run of `length` consecutive windows of a sequence a sample.

        Its data is a list of the windows' events, which a representation stacks to (L, C, H, W). In its target, times
        and maps gain a first axis, and boxes a field `step`. `labelled` (L,) says which steps have ground truth, and
        `padded` (L,) which only fill up a short last clip.

        Args:
            length: L, the number of windows in a clip.
            stride: The windows from one clip's start to the next; by default `length`.
            ending_at: `"labelled"` gives one clip for each labelled window that has L − 1 windows before it.
            runs: `"all"` takes every window. `"from_first_label"` starts L − 1 windows before a sequence's first label.
                `"labelled"` also ends at its last, and cuts it wherever labels are more than L windows apart.
        """
        from tonicdp.pipes.ops.clips import Clips

        return Clips(self, length, stride, ending_at, runs)

    def blend(self, keep: float = 0.5) -> "Pipe":
        """Blend each sample with a partner that is drawn from its class at each read, as EventProp does on SHD.

        The partner may be the sample itself. Each of the two moves halfway to the other's mean x, y and t, and events
        that leave the sensor or come before time 0 are dropped. The rest are thinned, and merged by time. The label
        stays. A blend augments, so split first: partners come from this pipe alone.

        Args:
            keep: The probability with which each event of the two is kept.
        """
        from tonicdp.pipes.ops.blending import Blended

        return Blended(self, keep)

    def cache(
        self,
        directory: PathLike,
        copies: int | None = None,
        *,
        num_workers: int = 0,
        key: str | None = None,
    ) -> "Pipe":
        """Store the samples in `directory`, now, or find them there. Any change to the chain gives a new cache.

        Args:
            directory: The folder that holds caches. Each gets a folder of its own in it.
            copies: Needed if the chain is random: how many draws of each sample to freeze. A read takes one.
            num_workers: The threads that build it.
            key: A name for the samples, in place of looking at the chain. Change it whenever they change.
        """
        from tonicdp.pipes.cache.cache import Cache

        return Cache(self, absolute(directory), copies, num_workers=num_workers, key=key)

    def in_memory(self, copies: int | None = None, *, num_workers: int = 0, key: str | None = None) -> "Pipe":
        """Store the samples in memory, now. All workers and ranks on a machine share one copy.

        The memory is freed when the last process that uses it exits.

        Args:
            copies: Needed if the chain is random: how many draws of each sample to freeze. A read takes one.
            num_workers: The threads that build it.
            key: A name for the samples, in place of looking at the chain. Change it whenever they change.
        """
        from tonicdp.pipes.cache.cache import Cache

        return Cache(self, None, copies, num_workers=num_workers, key=key)

    def save_to_disk(self, folder: PathLike, *, num_workers: int = 0) -> None:
        """Store the samples, with their classes, metadata and facts, in a folder that `load_from_disk` opens anywhere.

        A random chain is refused. If saving is interrupted, the next call goes on from where it stopped.

        Args:
            folder: A local folder that is new or empty. Nothing is ever overwritten.
            num_workers: The threads that make the samples.
        """
        from tonicdp.pipes.saved.saving import save

        save(self, absolute(folder), num_workers)

    def stream(self) -> "Stream":
        """Return an `IterDataPipe` that torch's `DataLoader` shards and shuffles before anything is decoded."""
        from tonicdp.pipes.ops.stream import Stream

        return Stream(self)

    @assignable
    def targets(self) -> np.ndarray:
        """Each sample's target, as a read-only array."""
        if isinstance(self.source, Pipe):
            return self.source.targets
        return as_targets([sample[1] for sample in self])

    @assignable
    def classes(self) -> list[str]:
        """The name of each label; empty if the targets are not labels."""
        classes = getattr(self.source, "classes", ())
        return list(classes) if np.iterable(classes) else []  # Other people's datasets may have a count or None there.

    @assignable
    def metadata(self) -> Mapping[str, np.ndarray]:
        """Facts about each sample that are known without decoding it, such as its speaker, as columns.

        `Loader(sequential=True)` begins a new sequence wherever the column `sequence`, `recording` or
        `dataset_index` changes, and at gaps that `start_us` and `end_us` show, or at jumps in `position`.
        """
        return self.source.metadata if isinstance(self.source, Pipe) else {}

    def class_counts(self) -> np.ndarray:
        """Return the number of samples with each label, in the order of `classes`."""
        targets = self.targets
        if len(targets) > 0 and not are_labels(targets):
            raise ValueError(f"class_counts needs integer labels from 0. The first target is {targets[0]!r}.")
        return np.bincount(targets.astype(np.int64), minlength=len(self.classes))

    def statistics(self) -> dict[str, np.ndarray]:
        """Read every sample, and return arrays with a value for each, by which to choose sizes and scales.

        For events they are `n_events`, and the earliest and latest times `first_us` and `last_us`, which are 0 for an
        empty sample. For frames and other arrays they are `n_steps`, the length of the first axis, and `max_value`.
        A chain that augments is measured on one fixed draw of each sample.

        >>> from tonicdp import as_events
        >>> events = as_events({"x": [0, 1, 2], "t": [5, 10, 40], "p": [1, 1, 1]})
        >>> as_pipe([(events, 0), (events[:2], 1)]).statistics()
        {'n_events': array([3, 2]), 'first_us': array([5, 5]), 'last_us': array([40, 10])}
        """
        from tonicdp.pipes.statistics import statistics_of

        return statistics_of(self)

    def fixed_steps(self) -> "Compose":
        """Return what this chain does to each sample's data, without its augmentations, for `Live` or a checkpoint.

        The steps are the filters of its recordings, the dataset's `transform` and what has been mapped since, with
        their sizes filled in. Steps on the target alone are left out. A few samples are read to find the random steps.
        One that changes the sensor's size, as `RandomCrop` does, cannot be left out, and is refused.

        >>> from tonicdp import as_events, transforms
        >>> pipe = as_pipe([(as_events({"x": [0], "y": [0], "t": [5], "p": [1]}), 0)])
        >>> pipe.map(transforms.TimeJitter(10)).map(transforms.Decimation(2)).fixed_steps()
        Compose([Decimation(n=2)])
        """
        from tonicdp.pipes.ops.fixed_steps import fixed_steps_of

        return fixed_steps_of(self)

    def sample_name(self, index: int) -> str:
        """Return where a sample comes from, as errors name it.

        Args:
            index: The sample's index.
        """
        return name_of(self.source, index)

    def cache_key(self) -> Any:
        """Return plain data that a cache's key has besides the pipe's code and attributes. `None` adds nothing.

        Return what changes when the files behind the pipe do, such as `io.open_source(path).cache_key()` for each.
        """
        return None

    def __repr__(self) -> str:
        return f"{chain_text(self)}  [{len(self):,} samples]"

    __str__ = __repr__

    def __copy__(self) -> Self:
        """Return a copy with every argument, which pickling may drop, and without what was worked out from them."""
        kind = type(self)
        copied = object.__new__(kind)
        for name, value in without_kept(vars(self)).items():
            if not isinstance(getattr(kind, name, None), functools.cached_property):
                vars(copied)[name] = value
        return copied

    def _describe(self) -> str:
        """Return the text of this stage alone, for `repr`."""
        return type(self).__name__

    def _position(self, index: Any) -> int:
        """Return `index` as a plain int from 0, checked against the length."""
        try:
            position = operator.index(index)
        except TypeError:
            raise TypeError(f"A pipe's index is one integer, not {index!r}. For several, use subset().") from None
        length = len(self)
        if not -length <= position < length:
            valid = f", from 0 to {length - 1}" if length else ""
            raise IndexError(f"Index {position} is out of range for a pipe of {length:,} samples{valid}.")
        return position + length if position < 0 else position

    def _positions(self, indices: Sequence[int]) -> list[int]:
        """Return the `_position` of each index. One that is valid as it is costs no call."""
        length = len(self)
        return [index if type(index) is int and 0 <= index < length else self._position(index) for index in indices]

    # What is known of the samples.

    def _facts(self) -> Facts:
        """Return what is known of the samples. It is worked out anew each time, as a chain can be edited."""
        facts = self._stage_facts().but(**self._declared)
        if not has_built_in_indexing(self):
            facts = facts.but(may_augment=True, windows=None)  # A user's code may do anything to the samples.
        sensor_size = self._stated("sensor_size")
        if sensor_size is not None:
            facts = facts.but(sensor_size=tuple(sensor_size))
        target_kinds = self._stated("target_kinds")
        if target_kinds is not None:
            facts = facts.but(target_kinds=checked_kinds(target_kinds))
        if self.group_by is not None:
            within = facts.groups or functools.partial(each_alone, self)
            facts = facts.but(groups=lambda: by_columns(self.metadata, self.group_by, self._group_owner(), within()))
        return facts

    def _stage_facts(self) -> Facts:
        """Return the facts after this stage, but for those that it declares. By default they are its source's."""
        if not is_indexable(self.source):
            return Facts(groups=lambda: each_alone(self))

        def groups() -> Groups:
            is_one_to_one = hasattr(self.source, "__len__") and len(self.source) == len(self)
            return groups_of(self.source) if is_one_to_one else each_alone(self)

        return facts_of(self.source).but(groups=groups)

    def _stated(self, name: str) -> Any:
        """Return a fact as this pipe or its class states it, or `None` if it only inherits that fact."""
        is_inherited = isinstance(inspect.getattr_static(self, name), _InheritedFact)
        return None if is_inherited else getattr(self, name)

    def _group_owner(self) -> Any:
        """Return whose the values of `group_by` are: person 1 of one dataset is not person 1 of another."""
        return type(self).__name__

    # The hooks by which a plan reads the chain.

    def _pipe_to_read(self) -> Any:
        """Return the pipe that this stage reads: `source`, or for a filter a copy of it over filtered recordings."""
        return self.source

    def _over_filtered(self, step: Callable[[Any], Any]) -> "Pipe":
        """Return a copy of this chain of windows that reads `recording.map(step)` for each recording."""
        copied = copy.copy(self)
        vars(copied)["source"] = self.source._over_filtered(step)  # An assignment would count as an edit.
        return copied

    def _through(self) -> Through | None:
        """Return what this stage does, if it only chooses or maps samples. See `has_hooks`."""
        return None

    def _read(self, request: "Request") -> Rows | None:
        """Read many samples, in the cheapest form that this stage has. `None` has them read by index."""
        return None

    def _calls_functions(self) -> bool:
        """Return whether `_read` may call a user's code. A class that defines `_read` has to define this too."""
        return True

    def _may_fetch(self) -> bool:
        """Return whether `_ahead` ever has something to fetch. If not, a loader spares itself the question."""
        return type(self)._ahead is not Pipe._ahead

    def _ahead(self, indices: np.ndarray) -> contextlib.AbstractContextManager[None] | None:
        """Return a context that fetches these remote samples' bytes at once, and holds them for the reads within."""
        return None

    def _lone_sample(self, index: Any) -> tuple[Any, ...] | None:
        """Return the arguments of `Fused.one_of` that read `pipe[index]`, and then its label. `index` is unchecked."""
        return None


class Indexable(Pipe):
    """A pipe over any other dataset that has a length and indexing."""

    def __init__(self, source: Any) -> None:
        if isinstance(source, str):
            raise TypeError(
                f"{source!r} is text, and no dataset. Open a folder of recordings with datasets.EventFolder, and a "
                "saved dataset with tonicdp.load_from_disk."
            )
        if not hasattr(source, "__getitem__") or not hasattr(source, "__len__"):
            raise TypeError(f"A dataset needs a length and indexing, which {type(source).__name__} lacks.")
        self.source = source

    def __getitem__(self, index: int) -> Any:
        return self.source[self._position(index)]

    @assignable
    def metadata(self) -> Mapping[str, np.ndarray]:
        """The dataset's own `metadata`, if it declares `group_by`. In any other dataset that name may mean anything."""
        if getattr(self.source, "group_by", None) is None:
            return {}
        return {name: np.asarray(column) for name, column in getattr(self.source, "metadata", {}).items()}

    def _through(self) -> Through:
        return Through()


ask_for_batches_of(Pipe)


def as_pipe(dataset: Any) -> Pipe:
    """Return any dataset as a pipe, which has `map`, `split`, `cache` and the rest. A pipe is returned as it is.

    Args:
        dataset: Anything with a length and indexing, such as a torch dataset or a list of `(data, target)` samples.

    >>> as_pipe([("a", 0), ("b", 1), ("c", 1)]).class_counts().tolist()
    [1, 2]
    """
    return dataset if isinstance(dataset, Pipe) else Indexable(dataset)


def is_indexable(source: Any) -> bool:
    """Return whether a stage's source has random access. torch's iterable pipes have a `__getitem__` that fails."""
    return hasattr(source, "__getitem__") and not isinstance(source, IterDataPipe)


def has_built_in_indexing(dataset: Any) -> bool:
    """Return whether `dataset` is a pipe whose `__getitem__` is this package's, and not a user's."""
    return isinstance(dataset, Pipe) and type(dataset).__getitem__.__module__.startswith("tonicdp.")


def has_hooks(dataset: Any) -> bool:
    """Return whether `_through` and `_read` give what indexing does. A subclass's own indexing is never bypassed."""
    if not isinstance(dataset, Pipe):
        return False
    defined = _reading_attributes(type(dataset))
    return "_through" in defined or "_calls_functions" in defined


def is_seen_through(dataset: Any) -> bool:
    """Return whether `dataset` is a stage that only chooses or maps samples."""
    return isinstance(dataset, Pipe) and "_through" in _reading_attributes(type(dataset))


def through_of(dataset: Any) -> Through | None:
    """Return what `dataset` does, if it only chooses or maps samples."""
    return dataset._through() if is_seen_through(dataset) else None


def gives_fresh_arrays(dataset: Any) -> bool:
    """Return whether indexing `dataset` is known never to give one array twice."""
    return isinstance(dataset, Pipe) and _reading_attributes(type(dataset)).get("_gives_fresh_arrays", False)


def _reading_attributes(kind: type) -> Mapping[str, Any]:
    """Return the attributes of the nearest class that says how samples are read."""
    for base in kind.__mro__:
        defined = vars(base)
        if "__getitem__" in defined or "_read" in defined:
            return defined
    return {}


def refuse_if_forwarded() -> None:
    """Hide `__getitems__` from a wrapper that hands on every attribute, as its `__getitem__` would be bypassed."""
    asker = sys._getframe(2)  # The caller of the property that calls this.
    if asker.f_code.co_name in ("__getattr__", "__getattribute__"):
        raise AttributeError("__getitems__")


def name_of(dataset: Any, index: int) -> str:
    """Return the name that errors give to a sample of any dataset."""
    return dataset.sample_name(index) if isinstance(dataset, Pipe) else f"sample {index}"


def facts_of(dataset: Any) -> Facts:
    """Return the facts of a pipe, or what any other dataset declares."""
    if isinstance(dataset, Pipe):
        return dataset._facts()
    wrapped = _wrapped_facts(dataset)
    size = getattr(dataset, "sensor_size", None)
    return wrapped.but(
        sensor_size=wrapped.sensor_size if size is None else tuple(size),
        target_kinds=checked_kinds(getattr(dataset, "target_kinds", None)) or wrapped.target_kinds,
        groups=lambda: of_plain_dataset(dataset, groups_of),
        may_augment=True,
    )


def _wrapped_facts(dataset: Any) -> Facts:
    """Return the facts that torch's `Subset` and `ConcatDataset` hand on.

    A subclass that reads in its own way may change anything, so it hands on none.
    """
    indexing = getattr(type(dataset), "__getitem__", None)
    if indexing is torch.utils.data.Subset.__getitem__:
        return facts_of(dataset.dataset).cut_off("torch's Subset")
    if indexing is torch.utils.data.ConcatDataset.__getitem__:
        members = [facts_of(member) for member in dataset.datasets if len(member) > 0]
        return agreed(members).cut_off("torch's ConcatDataset")
    return Facts()


def groups_of(dataset: Any) -> Groups:
    """Return which samples of any dataset share source material."""
    groups = facts_of(dataset).groups
    return each_alone(dataset) if groups is None else groups()


def sensor_of(dataset: Any) -> SensorSize | None:
    return facts_of(dataset).sensor_size


def declare(pipe: Pipe, **facts: Any) -> None:
    """State facts of a chain that was just built, such as `may_augment=False` for one that only decodes files."""
    pipe._declared = {**pipe._declared, **facts}


def rebuild(stage: Any) -> None:
    """Have a stage whose source was replaced work out again what it had from the old one."""
    if hasattr(type(stage), "_rebuild"):
        stage._rebuild()


def stage_text(stage: Any) -> str:
    """Return the text of one stage, such as `Shuffler(seed=0)`."""
    return stage._describe() if isinstance(stage, Pipe) else type(stage).__name__


def chain_text(pipe: Any) -> str:
    """Return the text of a whole chain, from its source on."""
    source = getattr(pipe, "source", None)
    if isinstance(source, IterDataPipe | MapDataPipe):
        return f"{chain_text(source)} -> {stage_text(pipe)}"
    return stage_text(pipe)


def function_text(fn: Any, input_col: int | str | None) -> str:
    """Return the arguments of a `map` or a `filter` as text."""
    text = getattr(fn, "__name__", None) or repr(fn)
    return text if input_col is None else f"{text}, input_col={input_col!r}"
