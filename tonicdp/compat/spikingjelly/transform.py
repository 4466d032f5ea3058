"""SpikingJelly's one augmentation."""

from typing import Any

import numpy as np
import torch

__all__ = ["RandomTemporalDelete", "random_temporal_delete"]


def random_temporal_delete(x_seq: Any, T_remain: int, batch_first: bool) -> Any:
    """Return some steps of a sequence, in order. NumPy's global generator draws them.

    Args:
        x_seq: An array or a tensor.
        T_remain: How many steps are kept.
        batch_first: Time is axis 1, rather than axis 0.
    """
    time_axis = 1 if batch_first else 0
    length = x_seq.shape[time_axis]
    if length < T_remain:
        raise ValueError(f"T_remain={T_remain} is more than the {length} steps there are. Check it and batch_first.")
    kept = np.sort(np.random.choice(length, T_remain, replace=False))
    return x_seq[:, kept] if batch_first else x_seq[kept]


class RandomTemporalDelete(torch.nn.Module):
    """`random_temporal_delete` as a module.

    Args:
        T_remain: How many steps are kept.
        batch_first: Time is axis 1, rather than axis 0.
    """

    def __init__(self, T_remain: int, batch_first: bool) -> None:
        super().__init__()
        self.T_remain = T_remain
        self.batch_first = batch_first

    def forward(self, x_seq: Any) -> Any:
        """Return `T_remain` steps of the sequence.

        Args:
            x_seq: An array or a tensor.
        """
        return random_temporal_delete(x_seq, self.T_remain, self.batch_first)
