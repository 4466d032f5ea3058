"""Frames as binary numbers, under Tonic's name."""

import numpy as np

from tonicdp.compat import transforms
from tonicdp.compat._left_out import explaining

__all__ = ["to_bina_rep_numpy"]
__getattr__ = explaining(__name__)


def to_bina_rep_numpy(event_frames: np.ndarray, n_frames: int = 1, n_bits: int = 8) -> np.ndarray:
    """Read each run of `n_bits` frames as a binary number.

    Args:
        event_frames: An array of `n_frames * n_bits` frames.
        n_frames: The number of frames in the result.
        n_bits: The number of frames that go into each.
    """
    return transforms.ToBinaRep(n_frames, n_bits).apply(event_frames)
