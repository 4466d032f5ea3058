"""A table with a row for each bounding box in a recording."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tonicdp.errors import CorruptFileError
from tonicdp.io.tables.label_table import LabelTable
from tonicdp.io.tables.text import real_number, whole_number
from tonicdp.io.tables.thousands import AMBIGUOUS_NUMBER, NO_THOUSANDS

_SIDES = ("x", "y", "w", "h")
# A remark in brackets that says anything but pixels, as in "x (centre)" or "w [%]".
_OTHER_MEASURE = re.compile(r"[(\[](?!\s*(?:px|pixels?)\s*[)\]])", re.IGNORECASE)
# A data frame turns whole numbers into floats if their column has a gap.
_WHOLE_FLOAT = re.compile(r"-?\d+\.0")
# No sensor is 10,000 pixels wide, so 12.345 has decimals.
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9][.,]\d{3}")
_LARGEST_PIXEL = 2**24


class BoxTable(NamedTuple):
    """The columns of a table of boxes."""

    #: What messages call each row, such as "Line 3".
    rows: list[str]
    files: list[str]
    #: Each row's time, in microseconds.
    times: np.ndarray
    others: dict[str, np.ndarray]
    #: Whether the times were taken for microseconds only because nothing said otherwise.
    is_unit_assumed: bool
    #: The numbers of the rows that have a box. The others say that there is nothing to see at their time.
    box_rows: np.ndarray
    #: For each of `box_rows`, its x, y, w and h.
    rectangles: np.ndarray
    #: For each of `box_rows`.
    labels: list[str]
    #: For each of `box_rows`.
    tracks: np.ndarray


def box_table(
    table: bytes | Mapping[str, Any], wanted: Mapping[str, str], track_id: str | None, time_unit: str | None
) -> BoxTable:
    """Read a text file's bytes, or a mapping of columns.

    `wanted` names the columns for "file", "t", "x", "y", "w", "h" and "label". With no `track_id`, the tracks are in
    the column of that name, if there is one.
    """
    found = LabelTable(table, wanted, "box")
    files = found.texts("file")
    times, is_unit_assumed = found.times(["t"], time_unit)
    cells_by_row = zip(*(found.cells(keyword) for keyword in (*_SIDES, "label")), strict=True)
    box_rows = [number for number, cells in enumerate(cells_by_row) if any(cells)]

    if isinstance(table, bytes):
        _check_marks(found)
    rectangles = np.stack([_pixels(found, side, wanted[side], box_rows) for side in _SIDES], axis=1)
    _check_sizes(rectangles, [found.rows[number] for number in box_rows])
    labels = found.labels("label", box_rows)
    if all(_WHOLE_FLOAT.fullmatch(label) for label in labels):
        labels = [label.removesuffix(".0") for label in labels]
    tracks = np.zeros(len(box_rows), np.int64)
    if track_id is not None or found.has_column("track_id"):
        found.want("track_id", track_id or "track_id")
        tracks = _track_numbers(found.labels("track_id", box_rows))
    return BoxTable(
        rows=found.rows,
        files=files,
        times=times[:, 0],
        others=found.others(),
        is_unit_assumed=is_unit_assumed,
        box_rows=np.array(box_rows, np.int64),
        rectangles=rectangles,
        labels=labels,
        tracks=tracks,
    )


def _check_marks(found: LabelTable) -> None:
    """Refuse a number such as 1.010, which may be 1,010 pixels, unless another shows its mark to be for decimals."""
    cells = [(cell, row) for side in _SIDES for cell, row in zip(found.cells(side), found.rows, strict=True)]
    for mark in ".,":
        marked = [(cell, row) for cell, row in cells if mark in cell]
        if marked and all(_MAY_BE_THOUSANDS.fullmatch(cell) for cell, _ in marked):
            cell, row = marked[0]
            raise CorruptFileError(
                f"{row}: {cell} may have decimals or thousands. For decimals, save the boxes with four decimal places; "
                f"for thousands, {NO_THOUSANDS}."
            )


def _pixels(found: LabelTable, keyword: str, asked_for: str, box_rows: list[int]) -> np.ndarray:
    """Return the numbers in one of the columns x, y, w and h."""
    name = found.name(keyword)
    if name != asked_for and _OTHER_MEASURE.search(name):
        raise CorruptFileError(
            f"The column {name!r} may not be what {keyword} is. Boxes have their top left corner and their size, in "
            f"pixels. Convert them or, if they are so already, pass {keyword}={name!r}."
        )
    values = []
    for number, cell in zip(box_rows, found.texts(keyword, box_rows), strict=True):
        try:
            has_three_decimals = AMBIGUOUS_NUMBER.fullmatch(cell)  # `_check_marks` has ruled out thousands.
            value = real_number(cell.replace(",", ".") if has_three_decimals else cell)
            if not math.isfinite(value) or abs(value) > _LARGEST_PIXEL:
                raise ValueError("is no number of pixels")
        except ValueError as error:
            raise CorruptFileError(f"{found.rows[number]}: {name}, {cell[:80]!r}, {error}. Correct it.") from None
        values.append(value)
    return np.array(values, np.float32)


def _check_sizes(rectangles: np.ndarray, rows: list[str]) -> None:
    """Refuse a box that has no area, and a table whose boxes are shares of the picture."""
    sizes = rectangles[:, 2:]
    without_area = np.flatnonzero((sizes <= 0).any(axis=1))
    if len(without_area) > 0:
        width, height = sizes[without_area[0]].tolist()
        raise CorruptFileError(
            f"{rows[without_area[0]]}: a box cannot be {width:g} wide and {height:g} high. Correct it or, if there "
            "is nothing to see at that time, leave its x, y, w, h and label empty."
        )
    if (rectangles <= 1).all() and (sizes < 1).any():
        raise CorruptFileError(
            "No x, y, w or h is above 1, so they seem to be shares of the picture, as in YOLO's labels. Convert them "
            "to pixels, with x and y at a box's top left corner."
        )


def _track_numbers(cells: list[str]) -> np.ndarray:
    """Return whole numbers as they are. Any other names of tracks are numbered from 0, in the order of the rows."""
    try:
        return np.array([whole_number(cell) for cell in cells], np.int64)
    except ValueError:
        numbers = {name: number for number, name in enumerate(dict.fromkeys(cells))}
        return np.array([numbers[cell] for cell in cells], np.int64)
