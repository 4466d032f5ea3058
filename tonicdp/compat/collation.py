"""`tonicdp.collate` as Tonic's class."""

from collections.abc import Sequence
from typing import Any

import torch

from tonicdp.batch import Rows
from tonicdp.batch.layout import Layout
from tonicdp.loading.collation import Collator

__all__ = ["PadTensors"]


class PadTensors:
    """Pads samples at their end, as float32 unless they are float64 or sparse."""

    def __init__(self, batch_first: bool = True) -> None:
        self.batch_first = batch_first

    def __call__(self, batch: Sequence[Any]) -> tuple[Any, Any]:
        first = batch[0][0]
        keeps_type = getattr(first, "is_sparse", False) or str(getattr(first, "dtype", "")).endswith("float64")
        layout = Layout(self.batch_first, dtype=None if keeps_type else torch.get_default_dtype(), target_pad_value=0)
        samples, targets = Collator(layout, follows_tonic=True)(Rows(list(batch)))
        if isinstance(targets, torch.Tensor) and targets.numel() == len(batch):
            targets = targets.reshape(-1)
        elif isinstance(targets, torch.Tensor) and targets.ndim > 2 and not self.batch_first:
            targets = targets.transpose(0, 1)
        return samples, targets
