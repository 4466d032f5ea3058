"""What the package's own samplers share: a seed, an epoch, and what a loader may know of them."""

from typing import Any

import torch

from tonicdp._base import checks


class SeededSampler(torch.utils.data.Sampler[Any]):
    """Base class of the samplers whose every pass follows from a seed and an epoch.

    Args:
        length: The number of samples that it draws from.
        seed: Decides the order. With `None`, each pass draws one from torch's generator.
    """

    def __init__(self, length: int, seed: int | None) -> None:
        self._length = length
        self.seed = None if seed is None else checks.seed(seed)
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next pass gives. Without this, each pass is the next.

        Args:
            epoch: The epoch's number, counted from 0.
        """
        self.epoch = checks.whole("epoch", epoch, minimum=0)

    def _settings(self) -> dict[str, Any]:
        """Return what a loader's checkpoint has to agree with."""
        raise NotImplementedError

    def _next_key(self) -> tuple[int, int]:
        """Return the seed and the epoch of the pass that begins, and count that pass."""
        # A `Loader` seeds torch's generator with its own seed while it reads a sampler.
        seed = int(torch.randint(2**62, ())) if self.seed is None else self.seed
        key = (seed, self.epoch)
        self.epoch += 1
        return key

    def __len__(self) -> int:
        raise NotImplementedError

    def _is_lazy_within(self, length: int) -> bool:
        """Whether its indices are sure to be below `length`, and to be all decided once the first is drawn."""
        is_not_overridden = type(self).__iter__.__module__.startswith("tonicdp.")
        return is_not_overridden and self._length <= length
