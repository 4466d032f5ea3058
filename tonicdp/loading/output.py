"""How a batch is handed out: at full size with a mask, in pinned memory, or as NumPy arrays."""

from typing import Any, NamedTuple

import numpy as np
import torch

from tonicdp._base import tree
from tonicdp.batch import EventBatch
from tonicdp.batch.tensors import sent
from tonicdp.loading.devices import is_accelerator, pinned
from tonicdp.loading.order.epochs import Job


class Output(NamedTuple):
    """What a loader does to a batch after its batch transform."""

    is_numpy: bool = False
    is_pinned: bool = False
    #: Whether short batches are filled up, and each batch ends with the mask of its real rows.
    pads_last: bool = False

    def finished(self, batch: Any, job: Job, size: int, members: int | None, device: torch.device | None) -> Any:
        """Return the batch as the training loop gets it. `job` is as the order gave it, and `size` a full batch's."""
        if self.pads_last:
            mask = torch.from_numpy(_real_rows(job, size, members))
            if device is not None:
                mask = sent(mask, device, non_blocking=True)
            batch = (*batch, mask) if isinstance(batch, tuple | list) else (batch, mask)
        if self.is_numpy:
            return tree.map_leaves(_as_numpy, batch)
        if self.is_pinned and not is_accelerator(device):
            return pinned(batch)
        return batch


def filled(job: Job, size: int, members: int | None) -> Job:
    """Return the job with `size` rows for each member. The further rows repeat its own, in turn.

    Being copies, they change no padded length, and hold nothing that a model has not seen, such as an empty sample.
    """
    count = members or 1
    own = len(job.indices) // count
    if own == size:
        return job
    rows = (np.arange(count)[:, None] * own + np.arange(size) % own).ravel()
    job = job._replace(indices=np.asarray(job.indices)[rows], keys=job.keys[rows])
    if job.sequences is None or job.begins is None:
        return job
    return job._replace(sequences=job.sequences[rows], begins=job.begins + [True] * (size - own))


def n_real_rows(job: Job, members: int | None) -> int:
    """Return how many of each member's rows neither fill the batch nor even out the ranks. They come first."""
    return len(job.indices) // (members or 1) - job.repeats - len(job.padding)


def _real_rows(job: Job, size: int, members: int | None) -> np.ndarray:
    """Return the mask of the real rows."""
    mask = np.arange(size) < n_real_rows(job, members)
    return mask if members is None else np.tile(mask, (members, 1))


def _as_numpy(leaf: Any, path: Any) -> Any:
    """Return a tensor as an array in the same memory, and an `EventBatch` as a dict of those."""
    if isinstance(leaf, EventBatch):
        return tree.map_leaves(_as_numpy, _columns_of(leaf))
    if not isinstance(leaf, torch.Tensor):
        return leaf
    try:
        return leaf.detach().numpy()
    except TypeError as error:
        raise ValueError(
            f'output="numpy" needs dense tensors on the CPU, in types that NumPy has, but the batch holds one of '
            f"{leaf.dtype} with {leaf.layout} on {leaf.device}. Change the step that makes it, or leave out output=."
        ) from error


def _columns_of(batch: EventBatch) -> dict[str, torch.Tensor]:
    if "offsets" in batch.extra:
        raise ValueError('The events have a field "offsets", which output="numpy" needs for its own. Rename the field.')
    columns = {"x": batch.x, "y": batch.y, "t": batch.t, "p": batch.p, **batch.extra, "offsets": batch.offsets}
    return {name: column for name, column in columns.items() if column is not None}
