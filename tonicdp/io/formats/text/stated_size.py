"""The size of the sensor, where the lines above a text file's events state it."""

import re
from collections.abc import Sequence

from tonicdp._base.checks import SensorSize

_SIDE = r"([1-9][0-9]{0,3})(?![0-9]|\.[0-9])"
_IS = r"""[\s:=,;"'(\[]*"""
_BY = r"\s*[\sx×,;]\s*"
_BARE_SIZE = re.compile(rf"{_SIDE}{_BY}{_SIDE}[\s,;]*")
_NAMED_SIZE = re.compile(rf"(?i)^[\W_]*(?:geometry|(?:sensor )?resolution|sensor[ _]?size){_IS}{_SIDE}{_BY}{_SIDE}")
# A side's name starts a line or a cell, or follows the other side. "Pulse width: 20" is something else.
_START = r"(?i)(?:^|[#%/,;:0-9])\s*(?:sensor[ _]?)?"
_WIDTH = re.compile(rf"{_START}width{_IS}{_SIDE}")
_HEIGHT = re.compile(rf"{_START}height{_IS}{_SIDE}")
_SIDE_IN_NAME = re.compile(rf"(?i)([xy])@{_SIDE}")


def stated_size(lines: Sequence[str], last_title: str, names: Sequence[str]) -> SensorSize | None:
    """Return the size that a file states, if it does.

    Args:
        lines: The comments and titles, as "%geometry:640,480", or "# width = 640" and "# height = 480".
        last_title: The title just above the table, which may be only a width and a height.
        names: The columns' names, as "x@640" and "y@480".

    >>> stated_size(["% geometry 640x480"], "", [])
    (640, 480, 2)
    """
    for match in _BARE_SIZE.fullmatch(last_title), *map(_NAMED_SIZE.search, lines):
        if match:
            return int(match[1]), int(match[2]), 2

    sides = {match[1].lower(): int(match[2]) for match in map(_SIDE_IN_NAME.fullmatch, names) if match}
    for line in lines:
        for field, pattern in ("x", _WIDTH), ("y", _HEIGHT):
            match = pattern.search(line)
            if match:
                sides.setdefault(field, int(match[1]))
    return (sides["x"], sides["y"], 2) if len(sides) == 2 else None


def is_size_line(title: str) -> bool:
    """Return whether a title states the size or a side of it, and so is no header with unknown names."""
    return bool(
        _BARE_SIZE.fullmatch(title) or _NAMED_SIZE.search(title) or _WIDTH.search(title) or _HEIGHT.search(title)
    )
