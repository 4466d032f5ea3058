"""`DataModule`: a whole dataset, as a training harness sees it."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tonicdp._base import checks
from tonicdp._base.random import Keys, words_at
from tonicdp._storage.files import PathLike, absolute
from tonicdp._storage.remote import located
from tonicdp.batch import Drawing, Draws
from tonicdp.datasets import EventDataset
from tonicdp.datasets.files import offered_splits, variant_in
from tonicdp.datasets.local import LocalCopy
from tonicdp.events import is_events
from tonicdp.integrations.resident import best_device, is_fixed_array, require_room, resident, spread_over
from tonicdp.loading.loader import Loader
from tonicdp.pipes import Pipe
from tonicdp.pipes.augmenting import refuse_augmented
from tonicdp.pipes.ops.mapper import map_data
from tonicdp.pipes.pipe import facts_of
from tonicdp.pipes.plan import Reader, Request
from tonicdp.pipes.probing import class_targets
from tonicdp.transforms import Compose
from tonicdp.transforms.fitting import leading_filters
from tonicdp.transforms.look_back import stated_look_back

_PUBLISHED_AS = {"train": ("train", "all"), "val": ("val", "valid"), "test": ("test",)}
_FOR_TRAINING = ("shuffle", "drop_last", "batch_transform", "sampler", "batch_sampler")
_SHAPE_PROBES = 32
_PACKED_SHARE = 1 / 8  # A cache keeps an event in about 4 bytes of its 32.


class DataModule:
    """The splits "train", "val" and "test" of a dataset, and their loaders. Nothing is opened until it is needed.

    Args:
        dataset_class: Such as `datasets.NMNIST`.
        root: A folder, or a URL.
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
        batch_size: Of the loaders that Lightning's `Trainer` is given, on each rank.
        num_workers: Of those loaders.
        batch_transform: Called on the training loader's batches only, such as `MixUp`.
        loader_arguments: For every `Loader` made here, such as `{"seed": 0, "pad_to_multiple": 8}`. Of these,
            `shuffle`, `drop_last`, `batch_transform` and the samplers go to the training loader only.
        dataset_arguments: For the dataset, such as `download=False`.
    """

    batch_size, num_workers = 1, 0
    loader_arguments: Mapping[str, Any] = {}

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
        self.dataset_class, self.dataset_arguments = dataset_class, dataset_arguments
        self.root = located(root, storage_options)
        self.transform, self.augment, self.split_seed = transform, augment, checks.seed(split_seed)
        local_root = local_root or os.environ.get("SLURM_TMPDIR")
        self.local_root = absolute(local_root) if local_root else None
        self.batch_size = checks.whole("batch_size", batch_size)
        self.num_workers = checks.whole("num_workers", num_workers, minimum=0)
        own = {} if batch_transform is None else {"batch_transform": batch_transform}
        if misplaced := {"batch_size", "num_workers", *own}.intersection(loader_arguments or {}):
            raise ValueError(f"Pass {' and '.join(sorted(misplaced))} to DataModule only, not in loader_arguments.")
        self.loader_arguments = {**(loader_arguments or {}), **own}

        offered = offered_splits(dataset_class, self.root, dataset_arguments)
        self._published = {
            split: name for split, names in _PUBLISHED_AS.items() for name in names[::-1] if name in offered
        }
        given = {"val": val_fraction, "test": test_fraction}
        shares = {split: checks.number(f"{split}_fraction", share or 0, minimum=0) for split, share in given.items()}
        if sum(shares.values()) >= 1:
            raise ValueError(f"val_fraction and test_fraction must add up to less than 1, and they are {given}.")
        self._shares = {split: share for split, share in shares.items() if share}
        for split in sorted(self._shares.keys() & self._published.keys()):
            raise ValueError(
                f"{dataset_class.__name__} has a published {split!r} split, so {split}_fraction would have no effect. "
                "Leave it out."
            )
        if split_by is not None and not self._shares:
            raise ValueError("split_by has no effect without val_fraction or test_fraction. Pass one, or leave it out.")
        self.split_by = split_by
        self._opened: dict[str, EventDataset] = {}
        #: The parts of the training split, for each `split_seed` and `split_by`.
        self._parts: dict[tuple[int, str | None], dict[str, Pipe]] = {}

    def has_validation_set(self) -> bool:
        return "val" in self._published | self._shares

    def has_test_set(self) -> bool:
        return "test" in self._published | self._shares

    def get_dataset(self, split: str = "train") -> Pipe:
        """A split's samples, with `augment` and `transform`."""
        return self._transformed(self._events(split), split)

    def get_dataloader(self, batch_size: int, split: str = "train", num_workers: int = 0, **arguments: Any) -> Loader:
        """A `Loader`, which shuffles for training and otherwise gives each sample exactly once."""
        return self._loader(self.get_dataset(split), batch_size, split, num_workers=num_workers, **arguments)

    def get_num_samples(self, split: str = "train") -> int:
        return len(self._events(split))

    def class_counts(self, split: str = "train") -> np.ndarray:
        return self._events(split).class_counts()

    def model_output_shape(self, batch_size: int) -> tuple[int, int]:
        """(batch_size, the number of classes)."""
        if not (classes := self._events("train").classes):
            raise ValueError(
                f"The targets of {self.dataset_class.__name__} are not classes, so it fixes no output shape."
            )
        return batch_size, len(classes)

    def data_input_shape(self, batch_size: int) -> tuple[int, ...]:
        """The shape of a full batch. It is an error if that varies, as with frames of a fixed duration."""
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
        sizes = list(next(iter(shapes)))
        if sizes and (multiple := self.loader_arguments.get("pad_to_multiple")):
            sizes[0] += -sizes[0] % multiple
        sizes.insert(0 if self.loader_arguments.get("batch_first", True) else 1, batch_size)
        return tuple(sizes)

    def is_downloaded(self) -> bool:
        return self.dataset_class.is_downloaded(self.root, **variant_in(self.dataset_class, self.dataset_arguments))

    def download(self) -> None:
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
        **arguments: Any,
    ) -> Loader:
        """As `get_dataloader`, over a split that is read once, now, and kept on the device `to_device`.

        Samples that are random, or are still events, cannot be kept there. Then the events stay packed in the
        host's memory, and each batch is made anew. A split that would take more than `max_bytes`, by default
        nine tenths of the free memory, is refused before it is read.
        """
        found = best_device() if to_device is True else to_device
        device, pipe = torch.device(found or self.loader_arguments.get("device") or "cpu"), self.get_dataset(split)
        if not (split == "train" and self.augment) and is_fixed_array(pipe):
            require_room(pipe, device, max_bytes)
            if (samples := resident(pipe, device, num_workers)) is not None:
                given = {**self.loader_arguments, **arguments}
                if isinstance(pipe[0][0], np.ndarray) and "dtype" not in given and given.get("collate_fn") is None:
                    # The kept frames are tensors, and a loader would leave those of int64 as they are.
                    arguments["dtype"] = torch.float32
                return self._loader(samples, batch_size, split, device=device, **arguments)
        require_room(events := self._events(split), torch.device("cpu"), max_bytes, _PACKED_SHARE)
        pipe = self._transformed(events, split, lambda cleaned: cleaned.in_memory(num_workers=num_workers))
        return self._loader(pipe, batch_size, split, num_workers=num_workers, device=device, **arguments)

    def is_on_local(self) -> bool:
        """Whether `local_root` holds a whole copy of the files as they are now. If so, it is what is read."""
        return self.local_root is not None and self._local_copy().is_current()

    def move_to_local(self) -> None:
        """Copy the files to `local_root`, once however many ranks call this. The shared files stay."""
        self._local_copy().make()
        self._opened.clear()
        self._parts.clear()

    def _loader(self, samples: Any, batch_size: int, split: str, **arguments: Any) -> Loader:
        left_out = () if split == "train" else _FOR_TRAINING
        arguments = {name: value for name, value in self.loader_arguments.items() if name not in left_out} | arguments
        has_order = any(arguments.get(name) is not None for name in ("sampler", "batch_sampler"))
        usual: dict[str, Any] = (
            {"shuffle": not has_order} if split == "train" else {"exactly_once": not arguments.get("drop_last")}
        )
        return Loader(samples, batch_size, **usual | arguments)

    def _local_copy(self) -> LocalCopy:
        if self.local_root is None:
            raise ValueError("There is nowhere to copy to. Pass local_root=, or set SLURM_TMPDIR.")
        splits = list(self._published.values())
        return LocalCopy(self.dataset_class, self.root, self.local_root, splits, self.dataset_arguments)

    def _events(self, split: str) -> Pipe:
        checks.one_of("split", split, tuple(_PUBLISHED_AS))
        if split not in self._published | self._shares:
            raise ValueError(
                f"{self.dataset_class.__name__} has no {split!r} split. Pass {split}_fraction= to make one."
            )
        if not self._shares or split not in ("train", *self._shares):
            return self._open(self._published[split])
        key = self.split_seed, self.split_by
        if key not in self._parts:
            self._parts[key] = self._divided_training_split()
        return self._parts[key][split]

    def _divided_training_split(self) -> dict[str, Pipe]:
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
        """`keep` stores the events, ahead of every step that need not read their recording."""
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


def _with_filters_ahead(pipe: Pipe, transform: Callable[[Any], Any] | None) -> tuple[Pipe, Callable[[Any], Any] | None]:
    """Over windows, map the filters that `transform` begins with, as they read the recording. Also gives the rest."""
    if transform is None or facts_of(pipe).windows is None:
        return pipe, transform
    filters, rest = leading_filters(transform)
    if not any(map(stated_look_back, filters)):
        return pipe, transform
    return pipe.map(Compose(filters)), rest


def _mapped(pipe: Pipe, step: Callable[[Any], Any] | None) -> Pipe:
    return pipe if step is None else map_data(pipe, step)


def _shapes(pipe: Pipe, indices: Sequence[int]) -> Iterator[tuple[int, ...] | None]:
    """Of each sample's data, if that is a plain array. Frames are sized, but not drawn."""
    reader = Reader(pipe)
    for start in range(0, len(indices), _SHAPE_PROBES):
        part = np.array(indices[start : start + _SHAPE_PROBES], np.int64)
        rows = reader(Request(part, Draws.of(Keys.of(words_at(part, "shape")))))
        if isinstance(rows.data, Drawing):
            yield from ((length, *rows.data.shape) for length in rows.data.lengths.tolist())
        else:
            yield from (
                None if is_events(data) or not hasattr(data, "shape") else tuple(data.shape)
                for data, *_ in rows.samples()
            )


def _has_fixed_windows(step: Any) -> bool:
    if isinstance(step, Compose):
        return any(map(_has_fixed_windows, step.transforms))
    is_bounded = all(getattr(step, name, None) is not None for name in ("time_window", "start_time", "end_time"))
    return not is_bounded and any(getattr(step, name, None) for name in ("time_window", "event_count", "dt"))
