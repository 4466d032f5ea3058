"""A loader in the forms that frameworks ask for: as a sampler, and as a node."""

import copy
from collections.abc import Generator, Iterator
from typing import Any

import torch
from torchdata.nodes import BaseNode

from tonicdp.loading.checkpoint import Progress, write_state


class SamplerView(torch.utils.data.Sampler[int]):
    def __init__(self, loader: Any) -> None:
        self._loader, self.set_epoch = loader, loader.set_epoch

    def __iter__(self) -> Iterator[int]:
        loader = self._loader
        jobs = loader._checked_order().jobs(loader.seed, loader._shard, loader.epoch, 0)
        return (int(index) for job in jobs for index in job.indices)

    def __len__(self) -> int:
        loader = self._loader
        return loader._checked_order().sample_count(loader.seed, loader._shard, loader.epoch)


class InOrderView(SamplerView, torch.utils.data.SequentialSampler):
    """By this base, a framework knows that nothing is shuffled."""


class LoaderNode(BaseNode):
    """A node's epoch ends with `reset`, not with its last batch."""

    def __init__(self, loader: Any) -> None:
        super().__init__()
        self._loader = copy.copy(loader)
        self._progress = copy.copy(loader._progress)
        self._batches: Generator[Any, None, None] | None = None
        self._begun = False

    def reset(self, initial_state: dict[str, Any] | None = None) -> None:
        super().reset(initial_state)
        if self._batches is not None:
            self._batches.close()
        if initial_state is not None:
            self._loader.load_state_dict(initial_state)
            self._progress = self._loader._upcoming
        elif self._begun:
            self._progress = Progress(self._progress.epoch + 1)
        self._begun = initial_state is not None and self._progress.step > 0
        self._loader._upcoming = self._progress
        self._batches = iter(self._loader)

    def next(self) -> Any:
        self._begun = True
        batch = next(self._batches or iter(()))
        self._progress.step += 1
        return batch

    def get_state(self) -> dict[str, Any]:
        return write_state(self._loader.seed, self._progress, self._loader._settings())

    def close(self) -> None:
        """Stop the node's workers, as `Loader.close` does."""
        self._loader.close()
