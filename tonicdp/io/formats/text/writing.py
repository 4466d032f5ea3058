"""Writing events as CSV."""

from pathlib import Path

import numpy as np

from tonicdp._base.jit import kernel
from tonicdp.events import core
from tonicdp.io.writing.writer import Contents, Writer

_LONGEST_LINE = len("-4611686018427387904,65535,65535,1\n")
_ZERO = ord("0")
_COMMA = ord(",")
_MINUS = ord("-")
_NEWLINE = ord("\n")


def _write_csv(path: Path, contents: Contents) -> None:
    has_y = "y" in contents.fields
    with path.open("wb") as file:
        file.write(b"t,x,y,p\n" if has_y else b"t,x,p\n")
        for piece in contents.pieces:
            text = np.empty(_LONGEST_LINE * len(piece), np.uint8)
            start = _encode_lines(core(piece), text, has_y)
            file.write(text[start:].data)


CSV_WRITER = Writer(
    "CSV",
    _write_csv,
    suffixes=("csv", "txt"),
    coordinate_bits=16,
    holds_size=False,
    holds_negative_times=True,
    holds_any_order=True,
    holds_one_dimension=True,
)


@kernel
def _put_before(text: np.ndarray, end: int, number: int, follower: int) -> int:
    """Write a number and the character after it so that they stop at `end`. Return where they start."""
    text[end - 1] = follower
    rest = np.uint64(abs(number))
    ten = np.uint64(10)
    start = end - 1
    while start == end - 1 or rest:  # Zero has a digit too.
        start -= 1
        text[np.uint64(start)] = np.uint64(_ZERO) + rest % ten
        rest = rest // ten
    if number < 0:
        start -= 1
        text[start] = _MINUS
    return start


@kernel
def _encode_lines(events: np.ndarray, text: np.ndarray, has_y: bool) -> int:
    """Fill `text` from its end, as a number's last digit is known first. Return where the lines start."""
    start = len(text)
    for i in range(len(events) - 1, -1, -1):
        event = events[i]
        start = _put_before(text, start, event.p, np.int64(_NEWLINE))
        if has_y:
            start = _put_before(text, start, event.y, np.int64(_COMMA))
        start = _put_before(text, start, event.x, np.int64(_COMMA))
        start = _put_before(text, start, event.t, np.int64(_COMMA))
    return start
