"""The frames of several samples, without their zeros."""

import dataclasses
import itertools

import numpy as np
import torch


@dataclasses.dataclass(slots=True)
class SparseFrames:
    """Several samples' sparse frames, as one list of cells, so that a batch needs no tensor for each."""

    #: A column for each cell, in ascending order: its sample, its frame, and then its place in that frame.
    indices: np.ndarray
    values: np.ndarray
    #: Each sample's number of frames.
    lengths: np.ndarray
    #: The shape of one frame.
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.lengths)

    def items(self) -> list[torch.Tensor]:
        """Return each sample's COO tensor."""
        edges = np.searchsorted(self.indices[0], np.arange(len(self) + 1)).tolist()
        tensors = []
        for length, (start, stop) in zip(self.lengths.tolist(), itertools.pairwise(edges), strict=True):
            indices = np.ascontiguousarray(self.indices[1:, start:stop])
            tensors.append(_coo(indices, self.values[start:stop], (length, *self.shape), is_coalesced=True))
        return tensors

    def batch(self, width: int, batch_first: bool) -> torch.Tensor:
        """Return one COO tensor of all the samples, padded to `width` frames."""
        # A batch that is stacked from its samples does not count as coalesced, and all batches have to be alike.
        batch = _coo(self.indices, self.values, (len(self), width, *self.shape), is_coalesced=False)
        return batch if batch_first else batch.transpose(0, 1)


def _coo(indices: np.ndarray, values: np.ndarray, shape: tuple[int, ...], is_coalesced: bool) -> torch.Tensor:
    return torch.sparse_coo_tensor(
        torch.from_numpy(indices), torch.from_numpy(values), shape, check_invariants=False, is_coalesced=is_coalesced
    )
