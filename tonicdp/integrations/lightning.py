"""Lightning's `Trainer` and Fabric. A `Loader` is no `DataLoader` to them, so they never give it a second sampler."""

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

_TRAINERS = ("lightning.pytorch", "pytorch_lightning")
_FABRICS = ("lightning.fabric", "lightning_fabric")


@wraps(_FABRICS, "fabric", "Fabric.setup_dataloaders")
def _set_up(original: Wrapper, fabric: Any, *loaders: Any, **options: Any) -> Any:
    if not any(isinstance(loader, Loader) for loader in loaders):
        return original(fabric, *loaders, **options)
    if unknown := options.keys() - {"use_distributed_sampler", "move_to_device"}:
        raise TypeError(f"setup_dataloaders takes no {sorted(unknown)} with a tonicdp.Loader.")
    fabric._validate_launched()
    share = options.get("use_distributed_sampler", True) and getattr(fabric.strategy, "distributed_sampler_kwargs", 0)
    device = fabric.device if options.get("move_to_device", True) else None
    shard = Shard(share["rank"], share["num_replicas"]) if share else None
    ready = [
        loader._placed(device, shard) if isinstance(loader, Loader) else original(fabric, loader, **options)
        for loader in loaders
    ]
    return ready if len(ready) > 1 else ready[0]


@wraps(_TRAINERS, "utilities.data", "_update_dataloader")
def _unshuffled(original: Wrapper, dataloader: Any, *arguments: Any, **keywords: Any) -> Any:
    """Only `overfit_batches` rebuilds what is no `DataLoader`."""
    if not isinstance(dataloader, Loader):
        return original(dataloader, *arguments, **keywords)
    order = dataloader._order
    if isinstance(order, BatchSamplerOrder):
        raise ValueError("overfit_batches cannot fix a batch sampler's order. Give the Loader a batch_size instead.")
    if isinstance(order, SamplerOrder):
        order = Order(**{field.name: getattr(order, field.name) for field in dataclasses.fields(Order)})
    return dataloader._like(dataloader, dataclasses.replace(order, shuffle=False), dataloader._work.collator.members)


@wraps(_TRAINERS, "utilities.data", "_extract_batch_size")
def _sizes(original: Wrapper, batch: Any) -> Iterator[int | None]:
    return iter([len(batch)]) if isinstance(batch, EventBatch) else original(batch)


@wraps(_TRAINERS, "trainer.connectors.logger_connector.logger_connector", "_LoggerConnector.on_batch_start")
def _weigh(original: Wrapper, connector: Any, batch: Any, dataloader_idx: int | None = None, **more: Any) -> None:
    """Lightning weighs a logged value by the batch's first axis, which may be time, or an ensemble's members."""
    original(connector, batch, dataloader_idx, **more)
    trainer = connector.trainer
    # It runs for everyone's loaders, so it must not fail on a release that is laid out otherwise.
    loaders = getattr(getattr(getattr(trainer, "_active_loop", None), "_combined_loader", None), "flattened", ())
    if not loaders or (trainer.training and len(loaders) > 1):  # In training, one batch is of them all.
        return
    loader = loaders[dataloader_idx or 0]
    # Lightning reads ahead in a loader with no length, and a collate_fn may make a batch of any size.
    if isinstance(loader, Loader) and loader._job_handed_out and loader._has_length and loader._work.collate_fn is None:
        # A float, as Lightning would round down the mean of the ranks' whole counts.
        trainer._results.batch_size = len(loader._job_handed_out.indices) / (loader._work.collator.members or 1)


@wraps(_TRAINERS, "trainer.trainer", "Trainer.fit")
@wraps(_TRAINERS, "trainer.trainer", "Trainer.validate")
@wraps(_TRAINERS, "trainer.trainer", "Trainer.test")
@wraps(_TRAINERS, "trainer.trainer", "Trainer.predict")
def _run(original: Wrapper, trainer: Any, *arguments: Any, **keywords: Any) -> Any:
    package = original.__module__.removesuffix(".trainer.trainer")

    def adapted(value: Any) -> Any:
        return _adapted(package, value) if isinstance(value, DataModule) else value

    return original(trainer, *map(adapted, arguments), **{name: adapted(value) for name, value in keywords.items()})


def _adapted(package: str, data: DataModule) -> Any:
    base = importlib.import_module(package).LightningDataModule
    return data if isinstance(data, base) else _subclass(base, data.has_validation_set())(package, data)


@functools.cache
def _subclass(base: Any, validates: bool) -> type:
    """Lightning validates if that hook is overridden."""
    return type("DataModule", (_Hooks, base), {} if validates else {"val_dataloader": base.val_dataloader})


class _Hooks:
    """A `DataModule` with the hooks of a `LightningDataModule`."""

    def __init__(self, package: str, data: DataModule) -> None:
        self._package, self._data = package, data
        super().__init__()

    def __reduce__(self) -> tuple[Any, ...]:
        return _adapted, (self._package, self._data), vars(self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._data, name)

    @property
    def batch_size(self) -> int:
        return self._data.batch_size

    @batch_size.setter
    def batch_size(self, size: int) -> None:  # For Lightning's search for a batch size.
        self._data.batch_size = size

    def prepare_data(self) -> None:
        """One rank downloads while the others wait."""
        self._data.get_num_samples("test" if self.trainer.testing or self.trainer.predicting else "train")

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
