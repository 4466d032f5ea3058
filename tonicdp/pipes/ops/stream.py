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
    """An iterable pipe over one with random access. It shuffles the whole index, takes its shard, and only then reads.

    torch's `DataLoader` finds `set_shuffle`, `set_seed` and `apply_sharding` by name and calls them.

    Args:
        source: The pipe to read from.
    """

    def __init__(self, source: Any) -> None:
        self.source = source
        self._shuffle = False
        self._seed: int | None = None
        self._shard: slice | None = None

    def map(self, fn: Callable[[Any], Any], input_col: Any = None, output_col: Any = None) -> Any:
        """Apply `fn` to each sample, by torch's own `map`.

        Over windows a filter is refused, as it could not read their recording from here.

        Args:
            fn: A function or a transform.
            input_col: Give `fn` only this item of the sample, or these items.
            output_col: The item that the result replaces; by default `input_col`.
        """
        facts = facts_of(self.source).cut_off("stream")
        filters, _ = leading_filters(fn)
        for step in filters:
            fitted(step, facts)  # It raises for a filter that needs the recording.
        return self.functions["map"](self, fn, input_col, output_col)

    def set_shuffle(self, shuffle: bool = True) -> Self:
        """Turn shuffling on or off.

        Args:
            shuffle: Whether each pass has a random order.
        """
        self._shuffle = shuffle
        return self

    def set_seed(self, seed: int) -> Self:
        """Fix the order of the next pass. Without this, torch's global generator decides.

        Args:
            seed: Decides the order.
        """
        self._seed = seed
        return self

    def apply_sharding(self, num_of_instances: int, instance_id: int) -> None:
        """Read only one shard of the samples.

        Args:
            num_of_instances: The number of shards.
            instance_id: The number of this one, from 0.
        """
        self._shard = slice(instance_id, None, num_of_instances)

    def sharding_filter(self, sharding_group_filter: Any = None) -> Self:
        """Return this stream, which shards itself.

        Args:
            sharding_group_filter: Ignored. torch's method of this name takes it.
        """
        return self

    def __len__(self) -> int:
        indices = range(len(self.source))
        return len(indices if self._shard is None else indices[self._shard])

    def _items(self) -> Iterator[Any]:
        seed = self._seed
        self._seed = None  # A seed serves one pass.
        shard = self._shard or slice(None)
        worker = torch.utils.data.get_worker_info()
        if self._shard is None and worker is not None:
            # Inside a plain IterableDataset, such as `a + b` makes, the loader cannot find this stream.
            shard = slice(worker.id, None, worker.num_workers)
            seed = worker.seed - worker.id  # The same in every worker.
        order: Any = range(len(self.source))
        if self._shuffle:
            if seed is None:
                seed = int(torch.randint(2**62, ()))
            order = permutation(len(order), "stream", seed)
        for index in order[shard]:
            yield self.source[int(index)]
