"""`tonicdp.collate` as Tonic's class."""

from collections.abc import Sequence
from typing import Any

import torch

from tonicdp.batch import Rows
from tonicdp.batch.layout import Layout
from tonicdp.loading.collation.collator import Collator

__all__ = ["PadTensors"]


class PadTensors:
    """A `collate_fn` that pads samples at their end, as float32 unless they are float64 or sparse.

    Args:
        batch_first: Give the data the shape (B, T, ...) rather than (T, B, ...).
    """

    def __init__(self, batch_first: bool = True) -> None:
        self.batch_first = batch_first

    def __call__(self, batch: Sequence[Any]) -> tuple[Any, Any]:
        first = batch[0][0]
        is_float64 = str(getattr(first, "dtype", "")).endswith("float64")  # NumPy's or torch's.
        keeps_type = is_float64 or getattr(first, "is_sparse", False)
        dtype = None if keeps_type else torch.get_default_dtype()
        collator = Collator(Layout(self.batch_first, dtype=dtype, target_pad_value=0), follows_tonic=True)
        samples, targets = collator(Rows(list(batch)))

        if isinstance(targets, torch.Tensor):
            if targets.numel() == len(batch):
                targets = targets.reshape(-1)
            elif targets.ndim > 2 and not self.batch_first:
                targets = targets.transpose(0, 1)
        return samples, targets
