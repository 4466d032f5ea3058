"""A table with a row for each labelled stretch of a recording."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tonicdp.errors import CorruptFileError
from tonicdp.io.tables.label_table import LabelTable

_SHORTEST_US = 1000


class SegmentTable(NamedTuple):
    """The columns of a table of segments."""

    #: What messages call each row, such as "Line 3".
    rows: list[str]
    files: list[str]
    #: Each row's start and end, in microseconds.
    edges: np.ndarray
    labels: list[str]
    others: dict[str, np.ndarray]
    #: Whether the times were taken for microseconds only because nothing said otherwise.
    is_unit_assumed: bool


def segment_table(table: bytes | Mapping[str, Any], wanted: Sequence[str], time_unit: str | None) -> SegmentTable:
    """Read a text file's bytes, or a mapping of columns.

    `wanted` names the columns of the file, the start, the end and the label.
    """
    found = LabelTable(table, dict(zip(("file", "start", "end", "label"), wanted, strict=True)), "segment")
    files = found.texts("file")
    labels = found.labels("label")
    edges, is_unit_assumed = found.times(("start", "end"), time_unit)
    backward = np.flatnonzero(edges[:, 0] >= edges[:, 1])
    if len(backward) > 0:
        (start,) = found.texts("start", backward[:1].tolist())
        (end,) = found.texts("end", backward[:1].tolist())
        raise CorruptFileError(f"{found.rows[backward[0]]}: a segment cannot run from {start} to {end}. Correct it.")
    if is_unit_assumed and np.ptp(edges, axis=1).max() < _SHORTEST_US:
        raise CorruptFileError(
            "The times are whole numbers, but as microseconds no segment would last a millisecond. "
            'Pass time_unit="s", "ms" or "us".'
        )
    return SegmentTable(found.rows, files, edges, labels, found.others(), is_unit_assumed)
