"""What a training harness may ask of a dataset. `DataModule` meets all four, and so can a class of your own."""

from collections.abc import Iterable
from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class Downloadable(Protocol):
    """Its files can be fetched ahead of training."""

    def is_downloaded(self) -> bool: ...

    def download(self) -> None: ...


@runtime_checkable
class HasClassCounts(Protocol):
    """It knows how many samples of a split have each label."""

    def class_counts(self, split: str) -> Any: ...


@runtime_checkable
class InMemory(Protocol):
    """It can keep a whole split on a device."""

    def get_in_memory_dataloader(
        self, batch_size: int, split: str, num_workers: int, to_device: Any
    ) -> Iterable[Any]: ...


@runtime_checkable
class MovableToLocal(Protocol):
    """It can copy its files to a node's own disk."""

    def is_on_local(self) -> bool: ...

    def move_to_local(self) -> None: ...
