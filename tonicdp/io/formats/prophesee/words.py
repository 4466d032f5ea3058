"""What the encodings of RAW share: decoding masks of up to 32 pixels in a row, and writing a file of words."""

from pathlib import Path
from typing import Any

import numpy as np

from tonicdp._base.jit import Kernel, kernel
from tonicdp.errors import LimitError
from tonicdp.events import core
from tonicdp.io.formats.prophesee.header import OTHER_FORMATS, choose_origin, encode_header
from tonicdp.io.writing.writer import Contents

# Up to here (19 hours), a RAW file's clock is run forward from zero, which every reader follows.
_LATEST_START_FROM_ZERO = 2**36
# Each turn of a clock costs a few words, with or without events. This is 204 days.
_LONGEST_SPAN_US = 2**44
_WORDS_A_TURN = 8


@kernel
def count_bits(mask: Any) -> int:
    """Return the number of bits that are set in a 32-bit mask."""
    pairs = mask - ((mask >> 1) & 0x55555555)
    nibbles = (pairs & 0x33333333) + ((pairs >> 2) & 0x33333333)
    octets = (nibbles + (nibbles >> 4)) & 0x0F0F0F0F
    return ((octets * 0x01010101) >> 24) & 0x3F


@kernel
def spread_mask(events: np.ndarray, count: Any, mask: Any, x: Any, y: Any, t: Any, p: Any) -> Any:
    """Append an event at x + i for each bit i of `mask`. Return the new count, which is unsigned."""
    while mask != 0:
        lowest_bit = mask & -mask
        event = events[count]
        event.x = x + count_bits(lowest_bit - 1)
        event.y = y
        event.t = t
        event.p = p
        count += np.uint64(1)
        mask &= mask - 1
    return count


def write_raw(
    path: Path,
    contents: Contents,
    *,
    version: int,
    encode: Kernel,
    word: type,
    clock_bits: int,
    words_an_event: int,
) -> None:
    """Write a RAW file.

    Args:
        path: Where to.
        contents: The events.
        version: The encoding's number, for the header.
        encode: `encode(events, words, origin, state)` fills `words` and returns how many it used. `state` holds the
            last time and row that were written, which are -1 at first.
        word: The type of a word.
        clock_bits: The bits of the encoding's clock, after which it starts again.
        words_an_event: The most words that one event takes.
    """
    origin = choose_origin(contents, _LATEST_START_FROM_ZERO)
    state = np.array([-1, -1], np.int64)
    with path.open("wb") as file:
        file.write(_header(version, contents, origin))
        for piece in contents.pieces:
            latest = piece["t"].item(-1)
            span = latest - contents.first_us
            if span > _LONGEST_SPAN_US:
                raise LimitError(
                    f"The events span {span:,} us, and the limit for RAW is {_LONGEST_SPAN_US:,}. {OTHER_FORMATS}"
                )
            last_written, _ = state.tolist()
            most_turns = ((latest - origin - last_written) >> clock_bits) + 2
            words: np.ndarray = np.empty(words_an_event * len(piece) + _WORDS_A_TURN * most_turns, word)
            count = encode(core(piece), words, origin, state)
            file.write(words[:count].data)


def _header(version: int, contents: Contents, origin: int) -> bytes:
    assert contents.sensor_size is not None  # See `needs_size`.
    width, height, _ = contents.sensor_size
    lines = [f"evt {version}.0", f"format EVT{version};height={height};width={width}", f"geometry {width}x{height}"]
    if origin:
        lines.append(f"t0 {origin}")
    lines.append("end")
    return encode_header(lines)
