"""Wrappers that let Lightning's `Trainer` and Fabric take a `Loader` and a `DataModule`.

A `Loader` is no `DataLoader` to them, so they never give it a second sampler.
"""

import dataclasses
import functools
import importlib
from collections.abc import Iterator
from typing import Any

from tonicdp.batch import EventBatch
from tonicdp.integrations.data_module import DataModule
from tonicdp.integrations.wrapping import Wrapper, wraps
from tonicdp.loading.loader import Loader
from tonicdp.loading.order.epochs import BatchSamplerOrder, Order, SamplerOrder, Shard
from tonicdp.loading.output import n_real_rows

_TRAINERS = ("lightning.pytorch", "pytorch_lightning")
_FABRICS = ("lightning.fabric", "lightning_fabric")


@wraps(_FABRICS, "fabric", "Fabric.setup_dataloaders")
def _setup_dataloaders(original: Wrapper, fabric: Any, *loaders: Any, **options: Any) -> Any:
    """Give each `Loader` this rank's device and shard. Any other loader goes to the original."""
    if not any(isinstance(loader, Loader) for loader in loaders):
        return original(fabric, *loaders, **options)
    unknown = options.keys() - {"use_distributed_sampler", "move_to_device"}
    if unknown:
        raise TypeError(f"setup_dataloaders takes no {sorted(unknown)} with a tonicdp.Loader.")
    fabric._validate_launched()

    device = fabric.device if options.get("move_to_device", True) else None
    shard = None
    if options.get("use_distributed_sampler", True):
        share = getattr(fabric.strategy, "distributed_sampler_kwargs", None)
        if share:
            shard = Shard(share["rank"], share["num_replicas"])

    ready = []
    for loader in loaders:
        if isinstance(loader, Loader):
            loader._take_placement(device, shard)
            ready.append(loader)
        else:
            ready.append(original(fabric, loader, **options))
    return ready if len(ready) > 1 else ready[0]


@wraps(_TRAINERS, "utilities.data", "_update_dataloader")
def _update_dataloader(original: Wrapper, dataloader: Any, *arguments: Any, **keywords: Any) -> Any:
    """Return a copy of a `Loader` that does not shuffle.

    Only `overfit_batches` makes Lightning rebuild what is no `DataLoader`.
    """
    if not isinstance(dataloader, Loader):
        return original(dataloader, *arguments, **keywords)
    order = dataloader._order
    if isinstance(order, BatchSamplerOrder):
        raise ValueError("overfit_batches cannot fix a batch sampler's order. Give the Loader a batch_size instead.")
    if isinstance(order, SamplerOrder):
        fields = {field.name: getattr(order, field.name) for field in dataclasses.fields(Order)}
        order = Order(**fields)
    order = dataclasses.replace(order, shuffle=False)
    return dataloader._like(dataloader, order, dataloader._load_batch.collator.members)


@wraps(_TRAINERS, "loops.fit_loop", "_FitLoop._load_combined_loader_states")
def _load_combined_loader_states(original: Wrapper, loop: Any) -> None:
    """Give Lightning the loader's count of batches, after a resume with another batch size or number of ranks.

    Lightning ends an epoch by its own count, which is of the batches that the stopped run had.
    """
    has_states = bool(getattr(loop, "_combined_loader_states_to_load", None))
    original(loop)
    if not has_states or not loop.restarting:
        return
    combined = loop._combined_loader
    if not any(isinstance(loader, Loader) and loader._upcoming.start > 0 for loader in combined.flattened):
        return
    # Of several loaders, the one that ends the epoch counts.
    limit = min(combined.limits) if combined._mode == "min_size" else max(combined.limits)
    loader = combined.flattened[combined.limits.index(limit)]
    if not isinstance(loader, Loader):
        return
    progress = loop.epoch_loop.batch_progress
    step = limit if progress.is_last_batch else min(loader._upcoming.step, limit)
    shift = step - progress.current.ready
    for name in ("ready", "started", "processed", "completed"):
        setattr(progress.current, name, getattr(progress.current, name) + shift)


@wraps(_TRAINERS, "utilities.data", "_extract_batch_size")
def _extract_batch_size(original: Wrapper, batch: Any) -> Iterator[int | None]:
    """Tell Lightning the number of samples in an `EventBatch`."""
    if isinstance(batch, EventBatch):
        return iter([len(batch)])
    return original(batch)


@wraps(_TRAINERS, "trainer.connectors.logger_connector.logger_connector", "_LoggerConnector.on_batch_start")
def _on_batch_start(
    original: Wrapper, connector: Any, batch: Any, dataloader_idx: int | None = None, **more: Any
) -> None:
    """Make Lightning weigh a logged value by the number of samples in the batch.

    By itself it takes the batch's first axis, which may be time, or an ensemble's members.
    """
    original(connector, batch, dataloader_idx, **more)
    trainer = connector.trainer
    # It runs for everyone's loaders, so it must not fail on a release that is laid out otherwise.
    loop = getattr(trainer, "_active_loop", None)
    combined = getattr(loop, "_combined_loader", None)
    loaders = getattr(combined, "flattened", ())
    if not loaders or (trainer.training and len(loaders) > 1):  # In training, one batch is of them all.
        return
    loader = loaders[dataloader_idx or 0]
    if not isinstance(loader, Loader) or loader._job_handed_out is None:
        return
    # Lightning reads ahead in a loader with no length, and a collate_fn may make a batch of any size.
    if loader._has_length and loader._load_batch.collate_fn is None:
        members = loader._load_batch.collator.members or 1
        job = loader._job_handed_out
        count = n_real_rows(job, members) if loader._output.pads_last else len(job.indices) // members
        # A float, as Lightning would round down the mean of the ranks' whole counts.
        trainer._results.batch_size = float(count)


@wraps(_TRAINERS, "trainer.trainer", "Trainer.fit")
@wraps(_TRAINERS, "trainer.trainer", "Trainer.validate")
@wraps(_TRAINERS, "trainer.trainer", "Trainer.test")
@wraps(_TRAINERS, "trainer.trainer", "Trainer.predict")
def _run_trainer(original: Wrapper, trainer: Any, *arguments: Any, **keywords: Any) -> Any:
    """Run the trainer, with any `DataModule` among its arguments made a `LightningDataModule`."""
    package = original.__module__.removesuffix(".trainer.trainer")

    def adapted(value: Any) -> Any:
        return _as_lightning_module(package, value) if isinstance(value, DataModule) else value

    positional = [adapted(value) for value in arguments]
    named = {name: adapted(value) for name, value in keywords.items()}
    return original(trainer, *positional, **named)


def _as_lightning_module(package: str, data: DataModule) -> Any:
    """Return `data` as a `LightningDataModule` of that package of Lightning."""
    base = importlib.import_module(package).LightningDataModule
    if isinstance(data, base):
        return data
    subclass = _subclass(base, data.has_validation_set())
    return subclass(package, data)


@functools.cache
def _subclass(base: Any, validates: bool) -> type:
    """Return the class that joins `_Hooks` to Lightning's `base`."""
    namespace = {}
    if not validates:  # Lightning validates if that hook is overridden, so it gets its own back.
        namespace["val_dataloader"] = base.val_dataloader
    return type("DataModule", (_Hooks, base), namespace)


class _Hooks:
    """A `DataModule` with the hooks of a `LightningDataModule`."""

    def __init__(self, package: str, data: DataModule) -> None:
        self._package = package
        self._data = data
        super().__init__()

    def __reduce__(self) -> tuple[Any, ...]:
        return _as_lightning_module, (self._package, self._data), vars(self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._data, name)

    @property
    def batch_size(self) -> int:
        return self._data.batch_size

    @batch_size.setter
    def batch_size(self, size: int) -> None:  # For Lightning's search for a batch size.
        self._data.batch_size = size

    def prepare_data(self) -> None:
        """Open the split that is needed, so that one rank downloads it while the others wait."""
        split = "test" if self.trainer.testing or self.trainer.predicting else "train"
        self._data.get_num_samples(split)

    def train_dataloader(self) -> Loader:
        return self._loader("train")

    def val_dataloader(self) -> Loader:
        return self._loader("val")

    def test_dataloader(self) -> Loader:
        return self._loader("test")

    def predict_dataloader(self) -> Loader:
        return self._loader("test")

    def _loader(self, split: str) -> Loader:
        return self._data.get_dataloader(self._data.batch_size, split, self._data.num_workers)
