"""Padding the rows of a table."""

from typing import Any

import numpy as np

from tonicdp._base.jit import kernel


@kernel
def fill_tails(table: np.ndarray, lengths: np.ndarray, value: Any) -> None:
    """Put `value` in each row of `table`, from that row's length on."""
    for row in range(len(lengths)):
        tail = table[row, lengths[row] :]
        for i in range(len(tail)):
            tail[i] = value
