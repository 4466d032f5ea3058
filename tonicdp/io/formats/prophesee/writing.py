"""Encoders of Prophesee's EVT 2, EVT 3 and DAT."""

from pathlib import Path

import numpy as np

from tonicdp._base.jit import Kernel, kernel
from tonicdp.errors import LimitError
from tonicdp.events import core
from tonicdp.io.writing.writer import Contents, Writer

# Up to here (19 hours), a RAW file's clock is run forward from zero, which every reader follows.
_LATEST_START_FROM_ZERO = 2**36
# Each turn of a clock costs a few words, with or without events. This is 204 days.
_LONGEST_RAW_US = 2**44
_WORDS_A_TURN = 8
_OTHER_FORMATS = "Write HDF5, NPZ, CSV or AEDAT 4, which hold any time, or write the parts as files of their own."


def _write_evt2(path: Path, contents: Contents) -> None:
    _write_raw(path, contents, 2, _encode_evt2, np.uint32, clock_bits=34, words_an_event=2)


def _write_evt3(path: Path, contents: Contents) -> None:
    _write_raw(path, contents, 3, _encode_evt3, np.uint16, clock_bits=24, words_an_event=4)


def _write_raw(
    path: Path, contents: Contents, version: int, encode: Kernel, word: type, clock_bits: int, words_an_event: int
) -> None:
    origin = _origin(contents, _LATEST_START_FROM_ZERO)
    lines = [f"evt {version}.0", f"format EVT{version}"]
    if contents.sensor_size:
        width, height, _ = contents.sensor_size
        lines = [lines[0], f"{lines[1]};height={height};width={width}", f"geometry {width}x{height}"]
    state = np.array([-1, -1], np.int64)  # The last time and row that were written.
    with path.open("wb") as file:
        file.write(_header(*lines, *[f"t0 {origin}"] * bool(origin), "end"))
        for piece in contents.pieces:
            if (span := piece["t"].item(-1) - contents.first_us) > _LONGEST_RAW_US:
                raise LimitError(
                    f"The events span {span:,} us, and the limit for RAW is {_LONGEST_RAW_US:,}. {_OTHER_FORMATS}"
                )
            turns = (piece["t"].item(-1) - origin - state.item(0) >> clock_bits) + 2
            words: np.ndarray = np.empty(words_an_event * len(piece) + _WORDS_A_TURN * turns, word)
            file.write(words[: encode(core(piece), words, origin, state)].data)


def _write_dat(path: Path, contents: Contents) -> None:
    origin = _origin(contents, 2**32)
    sides = [f"{name} {side}" for name, side in zip(("Width", "Height"), contents.sensor_size or (), strict=False)]
    with path.open("wb") as file:
        file.write(_header("Data file containing CD events.", "Version 2", *sides, *[f"T0 {origin}"] * bool(origin)))
        file.write(b"\x0c\x08")
        previous = contents.first_us
        for piece in contents.pieces:
            records = np.empty(len(piece), np.uint64)
            if (lost := _encode_dat(core(piece), records, origin, previous)) >= 0:
                raise LimitError(
                    f"The silence before t = {piece['t'][lost]:,} us is over 35 minutes, in which a reader would lose "
                    f"count of the turns of DAT's 32-bit clock. {_OTHER_FORMATS}"
                )
            file.write(records.data)
            previous = piece["t"].item(-1)
    if previous - origin >= 2**32:
        contents.tell("DAT's clock starts again after 71 minutes. tonicdp and faery follow that, but not every reader.")


def _origin(contents: Contents, latest_start: int) -> int:
    if contents.first_us < latest_start:
        return 0
    contents.tell(
        f"The times are too large for this format's clock, so they count from {contents.first_us:,} us, which the "
        "header states as t0. tonicdp adds it back, and a reader that ignores it gives times from 0."
    )
    return contents.first_us


def _header(*lines: str) -> bytes:
    return "".join(f"% {line}\n" for line in lines).encode()


EVT2 = Writer("EVT 2", _write_evt2, (), 11)
EVT3 = Writer("EVT 3", _write_evt3, ("raw",), 11)
DAT = Writer("DAT", _write_dat, ("dat",), 14)


@kernel
def _encode_evt2(events: np.ndarray, words: np.ndarray, origin: int, state: np.ndarray) -> int:
    """Readers see a turn of the clock only in a fall from its end to its start, so both are written."""
    count, previous = np.uint64(0), state[0]
    one = np.uint64(1)
    for i in range(len(events)):
        event = events[i]
        t = event.t - origin
        if t >> 6 != previous >> 6:
            for _ in range((t >> 34) - (max(previous, 0) >> 34)):
                words[count], words[count + one] = 0x8FFFFFFF, 0x80000000
                count += one + one
            words[count] = 0x80000000 | t >> 6 & 0x0FFFFFFF
            count += one
        words[count] = event.p << 28 | (t & 63) << 22 | event.x << 11 | event.y
        count, previous = count + one, t
    state[0] = previous
    return int(count)


@kernel
def _encode_evt3(events: np.ndarray, words: np.ndarray, origin: int, state: np.ndarray) -> int:
    """The words for time and row are always stored, and kept only if they are news, which spares two branches."""
    count, previous, row = np.uint64(0), state[0], state[1]
    one = np.uint64(1)
    for i in range(len(events)):
        event = events[i]
        t = event.t - origin
        high = previous >> 12
        while high < t >> 12:
            # Through a silence the clock takes steps of a quarter turn, and shows 4095 and 0 at each turn.
            high = min(high + 1 if high & 0xFFF == 0xFFF else high + 1 | 0x3FF, t >> 12)
            words[count] = 0x8000 | high & 0xFFF
            count += one
        words[count] = 0x6000 | t & 0xFFF
        count += np.uint64(t != previous)
        words[count] = event.y
        count += np.uint64(event.y != row)
        words[count] = 0x2000 | event.p << 11 | event.x
        count, previous, row = count + one, t, event.y
    state[0], state[1] = previous, row
    return int(count)


@kernel
def _encode_dat(events: np.ndarray, records: np.ndarray, origin: int, previous: int) -> int:
    """Returns the first event whose time could not be read back, or −1."""
    for i in range(len(events)):
        event = events[i]
        if event.t - previous >= 2**31 and event.t - origin >= 2**32:
            return i
        records[i] = (event.p << 28 | event.y << 14 | event.x) << 32 | (event.t - origin) & 0xFFFFFFFF
        previous = event.t
    return -1
