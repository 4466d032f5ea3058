"""What a training harness may ask of a dataset. `DataModule` meets all four, and so can a class of your own."""

from collections.abc import Iterable
from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class Downloadable(Protocol):
    """A dataset whose files can be fetched ahead of training."""

    def is_downloaded(self) -> bool:
        """Whether all the files are there."""

    def download(self) -> None:
        """Fetch the files that are missing."""


@runtime_checkable
class HasClassCounts(Protocol):
    """A dataset that knows how many samples of a split have each label."""

    def class_counts(self, split: str) -> Any:
        """Return the number of samples with each label.

        Args:
            split: `"train"`, `"val"` or `"test"`.
        """


@runtime_checkable
class InMemory(Protocol):
    """A dataset that can keep a whole split on a device."""

    def get_in_memory_dataloader(self, batch_size: int, split: str, num_workers: int, to_device: Any) -> Iterable[Any]:
        """Read a split once, and return a loader over it.

        Args:
            batch_size: The number of samples in a batch.
            split: `"train"`, `"val"` or `"test"`.
            num_workers: How many workers read the split.
            to_device: Where the samples are kept.
        """


@runtime_checkable
class MovableToLocal(Protocol):
    """A dataset that can copy its files to a node's own disk."""

    def is_on_local(self) -> bool:
        """Whether the node has a whole copy of the files."""

    def move_to_local(self) -> None:
        """Copy the files to the node, and read them there from now on."""
