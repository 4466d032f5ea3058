"""`DataModule`: a whole dataset, as a training harness sees it."""

import os
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
import torch

from tonicdp._base import checks
from tonicdp._base.random import Keys, words_at
from tonicdp._storage.files import PathLike, absolute
from tonicdp._storage.remote import located
from tonicdp.batch import Drawing, Draws
from tonicdp.datasets import EventDataset
from tonicdp.datasets.base import offered_splits, variant_in
from tonicdp.datasets.local_copy import LocalCopy
from tonicdp.events import is_events
from tonicdp.integrations.resident import best_device, is_fixed_array, require_room, resident, spread_over
from tonicdp.loading.loader import Loader
from tonicdp.pipes import Pipe
from tonicdp.pipes.ops.mapper import map_data
from tonicdp.pipes.pipe import facts_of
from tonicdp.pipes.plan import Reader, Request
from tonicdp.pipes.probing import class_targets, refuse_augmented
from tonicdp.transforms import Compose
from tonicdp.transforms.fitting import leading_filters
from tonicdp.transforms.look_back import stated_look_back

#: The names under which a dataset may publish each split, in order of preference.
_PUBLISHED_AS = {"train": ("train", "all"), "val": ("val", "valid"), "test": ("test",)}
#: The loader arguments that only the training split takes from the module.
_FOR_TRAINING = ("shuffle", "drop_last", "batch_transform", "sampler", "batch_sampler")
_SHAPE_PROBES = 32
_PACKED_SHARE = 1 / 8  # A cache keeps an event in about 4 bytes of its 32.


class _LoaderArguments(TypedDict, total=False):
    """The arguments that `DataModule` hands on to a `Loader`, so that editors can show and check them."""

    shuffle: bool | None
    seed: int | None
    drop_last: bool
    pad_last: bool
    output: Literal["torch", "numpy"]
    method: Literal["thread", "process"]
    sampler: Iterable[int] | None
    batch_sampler: Iterable[Sequence[int]] | None
    collate_fn: Callable[[list[Any]], Any] | None
    batch_first: bool
    dtype: torch.dtype | Literal["auto"] | None
    with_lengths: bool
    device: torch.device | str | None
    shard: bool | tuple[int, int]
    exactly_once: bool | None
    sequential: bool | Literal["whole"]
    random_rows: int
    multiprocessing_context: Any
    persistent_workers: bool
    batch_transform: Callable[[Any], Any] | None
    pad_value: float | Mapping[str, float]
    pad_to_multiple: int | None
    target_pad_value: float | Mapping[str | int, float] | None
    step_targets: bool | Sequence[str | int]
    generator: torch.Generator | None
    pin_memory: bool
    pin_memory_device: str
    prefetch_factor: int | None
    worker_init_fn: Callable[[int], Any] | None
    timeout: float
    in_order: bool


class DataModule:
    """The splits "train", "val" and "test" of a dataset, and their loaders. Nothing is opened until it is needed.

    Args:
        dataset_class: The dataset's class, such as `datasets.NMNIST`.
        root: Where the dataset is kept: a folder, or a URL.
        transform: Applied to the events of every split, so it must not augment.
        augment: Applied to the training events only, before `transform`. Over windows, the filters that `transform`
            begins with come first, as they read the recording.
        val_fraction: Where no validation split is published, the share of the training split to make one from.
            Where one is, it is refused.
        test_fraction: The same for a test split.
        split_seed: Decides those splits, which keep each class's share, and each group whole.
        split_by: `by` of `Pipe.split` for those splits: a column of the metadata, or `"sample"` to ignore groups.
        local_root: Where `move_to_local` copies to; by default `$SLURM_TMPDIR`.
        storage_options: For fsspec, if `root` is a URL.
        batch_size: The batch size of the loaders that Lightning's `Trainer` is given, on each rank.
        num_workers: The number of workers of those loaders.
        batch_transform: Called on the training loader's batches only, such as `MixUp`.
        loader_arguments: Arguments for every `Loader` made here, such as `{"seed": 0, "pad_to_multiple": 8}`: any of
            that class's but `pipe`, `dataset`, `batch_size` and `num_workers`. Of these, `shuffle`, `drop_last`,
            `batch_transform` and the samplers go to the training loader only.
        dataset_arguments: Any argument of `dataset_class` but `root` and `split`, such as `download=False`. They
            differ from one dataset to the next, and `help(dataset_class)` explains them.
    """

    def __init__(
        self,
        dataset_class: type[EventDataset],
        root: PathLike,
        *,
        transform: Callable[[Any], Any] | None = None,
        augment: Callable[[Any], Any] | None = None,
        val_fraction: float | None = None,
        test_fraction: float | None = None,
        split_seed: int = 0,
        split_by: str | None = None,
        local_root: PathLike | None = None,
        storage_options: Mapping[str, Any] | None = None,
        batch_size: int = 1,
        num_workers: int = 0,
        batch_transform: Callable[[Any], Any] | None = None,
        loader_arguments: Mapping[str, Any] | None = None,
        **dataset_arguments: Any,
    ) -> None:
        if not (isinstance(dataset_class, type) and issubclass(dataset_class, EventDataset)):
            raise TypeError(f"Expected a dataset's class, such as datasets.NMNIST, not {dataset_class!r}.")
        self.dataset_class = dataset_class
        self.dataset_arguments = dataset_arguments
        self.root = located(root, storage_options)
        self.transform = transform
        self.augment = augment
        self.split_seed = checks.seed(split_seed)
        local_root = local_root or os.environ.get("SLURM_TMPDIR")
        self.local_root = absolute(local_root) if local_root else None
        self.batch_size = checks.whole("batch_size", batch_size)
        self.num_workers = checks.whole("num_workers", num_workers, minimum=0)
        self.loader_arguments = _checked_loader_arguments(loader_arguments, batch_transform)

        #: The dataset's own name for each split that it publishes.
        self._published = _published_splits(offered_splits(dataset_class, self.root, dataset_arguments))
        #: The share of the training split that each further split takes.
        self._shares = _checked_shares(val_fraction, test_fraction)
        for split in sorted(self._shares):
            if split in self._published:
                raise ValueError(
                    f"{dataset_class.__name__} has a published {split!r} split, so {split}_fraction would have no "
                    "effect. Leave it out."
                )
        if split_by is not None and not self._shares:
            raise ValueError("split_by has no effect without val_fraction or test_fraction. Pass one, or leave it out.")
        self.split_by = split_by

        #: The datasets that have been opened, by their own name for the split.
        self._opened: dict[str, EventDataset] = {}
        #: The parts of the training split, for each `split_seed` and `split_by`.
        self._parts: dict[tuple[int, str | None], dict[str, Pipe]] = {}

    def has_validation_set(self) -> bool:
        """Whether a validation split is published, or is made by `val_fraction`."""
        return self._has_split("val")

    def has_test_set(self) -> bool:
        """Whether a test split is published, or is made by `test_fraction`."""
        return self._has_split("test")

    def get_dataset(self, split: str = "train") -> Pipe:
        """Return a split's samples, with `augment` and `transform`.

        Args:
            split: `"train"`, `"val"` or `"test"`.
        """
        return self._transformed(self._events(split), split)

    def get_dataloader(
        self, batch_size: int, split: str = "train", num_workers: int = 0, **loader_arguments: Unpack[_LoaderArguments]
    ) -> Loader:
        """Return a `Loader`, which shuffles for training and otherwise gives each sample exactly once.

        Args:
            batch_size: The number of samples in a batch, on each rank.
            split: `"train"`, `"val"` or `"test"`.
            num_workers: How many workers load batches ahead of the training loop.
            loader_arguments: Any argument of `Loader` but `pipe`, `dataset` and those above, with the meaning that it
                has there. They override the module's own `loader_arguments`.
        """
        return self._loader(self.get_dataset(split), batch_size, split, num_workers=num_workers, **loader_arguments)

    def get_num_samples(self, split: str = "train") -> int:
        """Return the number of samples in a split.

        Args:
            split: `"train"`, `"val"` or `"test"`.
        """
        return len(self._events(split))

    def class_counts(self, split: str = "train") -> np.ndarray:
        """Return the number of samples with each label.

        Args:
            split: `"train"`, `"val"` or `"test"`.
        """
        return self._events(split).class_counts()

    def model_output_shape(self, batch_size: int) -> tuple[int, int]:
        """Return `(batch_size, the number of classes)`.

        Args:
            batch_size: The number of samples in a batch, on each rank.
        """
        classes = self._events("train").classes
        if not classes:
            raise ValueError(
                f"The targets of {self.dataset_class.__name__} are not classes, so it fixes no output shape."
            )
        return batch_size, len(classes)

    def data_input_shape(self, batch_size: int) -> tuple[int, ...]:
        """Return the shape of a full batch. It is an error if that varies, as with frames of a fixed duration.

        Args:
            batch_size: The number of samples in a batch, on each rank.
        """
        sizes = list(self._sample_shape())
        multiple = self.loader_arguments.get("pad_to_multiple")
        if sizes and multiple:
            sizes[0] += -sizes[0] % multiple
        batch_axis = 0 if self.loader_arguments.get("batch_first", True) else 1
        sizes.insert(batch_axis, batch_size)
        return tuple(sizes)

    def _sample_shape(self) -> tuple[int, ...]:
        """Return the shape that the data of every training sample has."""
        pipe = self.get_dataset("train")
        # Windows of a fixed size may come out equal in number on all but one recording.
        indices = range(len(pipe)) if _has_fixed_windows(self.transform) else spread_over(len(pipe), _SHAPE_PROBES)
        shapes: dict[Any, int] = {}
        for index, shape in zip(indices, _shapes(pipe, indices), strict=True):
            if shape is None:
                raise ValueError("Events vary in length. Give a transform such as ToFrame(..., n_time_bins=n).")
            shapes[shape] = index
            if len(shapes) > 1:
                found = " and ".join(f"{shape} for {pipe.sample_name(at)}" for shape, at in shapes.items())
                raise ValueError(
                    f"The length of the data varies: it is {found}. Fix the number of frames with n_time_bins, "
                    "or with start_time and end_time."
                )
        return next(iter(shapes))

    def is_downloaded(self) -> bool:
        """Whether all the dataset's files are under `root`."""
        variant = variant_in(self.dataset_class, self.dataset_arguments)
        return self.dataset_class.is_downloaded(self.root, **variant)

    def download(self) -> None:
        """Fetch the dataset's files that are missing under `root`."""
        variant = variant_in(self.dataset_class, self.dataset_arguments)
        self.dataset_class.download(self.root, verify=self.dataset_arguments.get("verify", True), **variant)

    def get_in_memory_dataloader(
        self,
        batch_size: int,
        split: str = "train",
        num_workers: int = 0,
        to_device: torch.device | str | bool | None = None,
        *,
        max_bytes: int | None = None,
        **loader_arguments: Unpack[_LoaderArguments],
    ) -> Loader:
        """Return a loader as `get_dataloader` does, over a split that is read once, now, and kept on a device.

        Samples that are random, or are still events, cannot be kept there. Then the events stay packed in the
        host's memory, and each batch is made anew.

        Args:
            batch_size: The number of samples in a batch, on each rank.
            split: `"train"`, `"val"` or `"test"`.
            num_workers: How many threads read the split, and how many workers load batches that are made anew.
            to_device: Where the samples are kept and the batches go. `True` is the accelerator, if there is one. By
                default it is the `device` of the module's `loader_arguments`, or else the CPU.
            max_bytes: A split that would take more is refused before it is read. By default it is nine tenths of the
                free memory.
            loader_arguments: Any argument of `Loader` but `pipe`, `dataset`, `device` and those above, with the meaning
                that it has there. They override the module's own `loader_arguments`.
        """
        arguments: dict[str, Any] = dict(loader_arguments)
        if to_device is True:
            device = best_device()
        else:
            device = torch.device(to_device or self.loader_arguments.get("device") or "cpu")

        pipe = self.get_dataset(split)
        is_augmented = split == "train" and self.augment
        if not is_augmented and is_fixed_array(pipe):
            require_room(pipe, device, max_bytes)
            samples = resident(pipe, device, num_workers)
            if samples is not None:
                given = self.loader_arguments | arguments
                if isinstance(pipe[0][0], np.ndarray) and "dtype" not in given and given.get("collate_fn") is None:
                    # The kept frames are tensors, and a loader would leave those of int64 as they are.
                    arguments["dtype"] = torch.float32
                return self._loader(samples, batch_size, split, device=device, **arguments)

        events = self._events(split)
        require_room(events, torch.device("cpu"), max_bytes, _PACKED_SHARE)
        pipe = self._transformed(events, split, keep=lambda filtered: filtered.in_memory(num_workers=num_workers))
        return self._loader(pipe, batch_size, split, num_workers=num_workers, device=device, **arguments)

    def is_on_local(self) -> bool:
        """Whether `local_root` holds a whole copy of the files as they are now. If so, it is what is read."""
        return self.local_root is not None and self._local_copy().is_current()

    def move_to_local(self) -> None:
        """Copy the files to `local_root`, once however many ranks call this. The shared files stay."""
        self._local_copy().make()
        self._opened.clear()
        self._parts.clear()

    def _has_split(self, split: str) -> bool:
        return split in self._published or split in self._shares

    def _loader(self, samples: Any, batch_size: int, split: str, **given: Any) -> Loader:
        """Return a loader with the `given` arguments, then the module's, then the defaults that suit the split."""
        arguments = dict(self.loader_arguments)
        if split != "train":
            for name in _FOR_TRAINING:
                arguments.pop(name, None)
        arguments |= given

        if split == "train":
            has_sampler = arguments.get("sampler") is not None or arguments.get("batch_sampler") is not None
            arguments.setdefault("shuffle", not has_sampler)
        else:
            arguments.setdefault("exactly_once", not (arguments.get("drop_last") or arguments.get("pad_last")))
        return Loader(samples, batch_size, **arguments)

    def _local_copy(self) -> LocalCopy:
        if self.local_root is None:
            raise ValueError("There is nowhere to copy to. Pass local_root=, or set SLURM_TMPDIR.")
        splits = list(self._published.values())
        return LocalCopy(self.dataset_class, self.root, self.local_root, splits, self.dataset_arguments)

    def _events(self, split: str) -> Pipe:
        """Return a split's samples, before any transform."""
        checks.one_of("split", split, tuple(_PUBLISHED_AS))
        if not self._has_split(split):
            raise ValueError(
                f"{self.dataset_class.__name__} has no {split!r} split. Pass {split}_fraction= to make one."
            )
        is_part_of_training = split in self._shares or (split == "train" and len(self._shares) > 0)
        if not is_part_of_training:
            return self._open(self._published[split])
        key = (self.split_seed, self.split_by)
        if key not in self._parts:
            self._parts[key] = self._divided_training_split()
        return self._parts[key][split]

    def _divided_training_split(self) -> dict[str, Pipe]:
        """Return the parts that the fractions cut the published training split into, by name."""
        if "train" not in self._published:
            raise ValueError(
                f"With these arguments {self.dataset_class.__name__} has no training split to take a share of. "
                "Choose sequences of that split."
            )
        shares = {"train": 1 - sum(self._shares.values()), **self._shares}
        whole = self._open(self._published["train"])
        stratify = class_targets(whole) is not None
        parts = whole.split(list(shares.values()), self.split_seed, stratify, by=self.split_by)
        return dict(zip(shares, parts, strict=True))

    def _open(self, name: str) -> EventDataset:
        if name not in self._opened:
            root = self.local_root if self.local_root and self.is_on_local() else self.root
            self._opened[name] = self.dataset_class(root, name, **self.dataset_arguments)
        return self._opened[name]

    def _transformed(self, pipe: Pipe, split: str, keep: Callable[[Pipe], Pipe] | None = None) -> Pipe:
        """Map the module's transforms over a split's events.

        `keep` stores the events, ahead of every step that need not read their recording.
        """
        augment = self.augment if split == "train" else None
        pipe, transform = _with_filters_ahead(pipe, self.transform)
        if keep is not None:
            pipe = keep(pipe)
        # A module that only trains may have a transform that fits the augmented events alone.
        if augment is None or self.has_validation_set() or self.has_test_set():
            refuse_augmented(
                _mapped(pipe, transform),
                "DataModule's loaders",
                "Its transform= is applied to the validation and test splits too. Pass the augmentation as augment=.",
            )
        return _mapped(_mapped(pipe, augment), transform)


def _checked_loader_arguments(given: Mapping[str, Any] | None, batch_transform: Any) -> dict[str, Any]:
    """Return the arguments for every loader. Raise if `given` has one that `DataModule` takes itself."""
    arguments = dict(given or {})
    reserved = {"batch_size", "num_workers"}
    if batch_transform is not None:
        reserved.add("batch_transform")
    misplaced = sorted(reserved & arguments.keys())
    if misplaced:
        raise ValueError(f"Pass {' and '.join(misplaced)} to DataModule only, not in loader_arguments.")
    if batch_transform is not None:
        arguments["batch_transform"] = batch_transform
    return arguments


def _published_splits(offered: Container[str]) -> dict[str, str]:
    """Return the dataset's own name for each of "train", "val" and "test" that it offers."""
    published = {}
    for split, names in _PUBLISHED_AS.items():
        for name in names:
            if name in offered:
                published[split] = name
                break
    return published


def _checked_shares(val_fraction: float | None, test_fraction: float | None) -> dict[str, float]:
    """Return the fractions that are above 0, by split."""
    given = {"val": val_fraction, "test": test_fraction}
    shares = {}
    for split, fraction in given.items():
        share = checks.number(f"{split}_fraction", fraction or 0, minimum=0)
        if share > 0:
            shares[split] = share
    if sum(shares.values()) >= 1:
        raise ValueError(f"val_fraction and test_fraction must add up to less than 1, and they are {given}.")
    return shares


def _with_filters_ahead(pipe: Pipe, transform: Callable[[Any], Any] | None) -> tuple[Pipe, Callable[[Any], Any] | None]:
    """Return the pipe and the transform that is left to apply.

    Over windows, the filters that `transform` begins with are mapped now, as they read the recording.
    """
    if transform is None or facts_of(pipe).windows is None:
        return pipe, transform
    filters, rest = leading_filters(transform)
    if not any(stated_look_back(step) for step in filters):
        return pipe, transform
    return pipe.map(Compose(filters)), rest


def _mapped(pipe: Pipe, step: Callable[[Any], Any] | None) -> Pipe:
    return pipe if step is None else map_data(pipe, step)


def _shapes(pipe: Pipe, indices: Sequence[int]) -> Iterator[tuple[int, ...] | None]:
    """Yield the shape of each sample's data, or `None` if that is no plain array. Frames are sized, but not drawn."""
    reader = Reader(pipe)
    for start in range(0, len(indices), _SHAPE_PROBES):
        part = np.array(indices[start : start + _SHAPE_PROBES], np.int64)
        draws = Draws.of(Keys.of(words_at(part, "shape")))
        rows = reader(Request(part, draws))
        if isinstance(rows.data, Drawing):
            for length in rows.data.lengths.tolist():
                yield (length, *rows.data.shape)
            continue
        for data, *_ in rows.samples():
            if is_events(data) or not hasattr(data, "shape"):
                yield None
            else:
                yield tuple(data.shape)


def _has_fixed_windows(step: Any) -> bool:
    """Whether a transform cuts windows of a fixed size, so that their number depends on the recording."""
    if isinstance(step, Compose):
        return any(_has_fixed_windows(inner) for inner in step.transforms)
    is_bounded = all(getattr(step, name, None) is not None for name in ("time_window", "start_time", "end_time"))
    return not is_bounded and any(getattr(step, name, None) for name in ("time_window", "event_count", "dt"))
