"""The step from random access to torch's iterable pipes."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import torch

from tonicdp._base.datapipes import Stage
from tonicdp._base.random import permutation
from tonicdp.pipes.pipe import facts_of
from tonicdp.transforms.base import fitted
from tonicdp.transforms.fitting import leading_filters


class Stream(Stage):
    """Iterates over a pipe. It shuffles the whole index, then takes its shard, and only then reads.

    torch's `DataLoader` finds `set_shuffle`, `set_seed` and `apply_sharding` by name and calls them.

    Args:
        source: The pipe to read from.
    """

    def __init__(self, source: Any) -> None:
        self.source = source
        self._shuffle = False
        self._seed: int | None = None
        self._shard: slice | None = None

    def map(self, fn: Callable[[Any], Any], *arguments: Any, **options: Any) -> Any:
        """torch's own `map`. Over windows it refuses a filter, which could not read their recording from here."""
        facts = facts_of(self.source).cut_off("stream")
        for step in leading_filters(fn)[0]:
            fitted(step, facts)
        return self.functions["map"](self, fn, *arguments, **options)

    def set_shuffle(self, shuffle: bool = True) -> Self:
        self._shuffle = shuffle
        return self

    def set_seed(self, seed: int) -> Self:
        """Fix the order of the next pass. Without this, torch's global generator decides."""
        self._seed = seed
        return self

    def apply_sharding(self, num_of_instances: int, instance_id: int) -> None:
        self._shard = slice(instance_id, None, num_of_instances)

    def sharding_filter(self, sharding_group_filter: Any = None) -> Self:
        """Already done: the stream shards itself."""
        return self

    def __len__(self) -> int:
        return len(range(len(self.source))[self._shard or slice(None)])

    def _items(self) -> Iterator[Any]:
        seed, self._seed = self._seed, None
        shard = self._shard or slice(None)
        if self._shard is None and (worker := torch.utils.data.get_worker_info()):
            # Inside a plain IterableDataset, such as `a + b` makes, the loader cannot find this stream.
            shard, seed = slice(worker.id, None, worker.num_workers), worker.seed - worker.id
        order: Any = range(len(self.source))
        if self._shuffle:
            order = permutation(len(order), "stream", int(torch.randint(2**62, ())) if seed is None else seed)
        for index in order[shard]:
            yield self.source[int(index)]
