"""EVT3: 16-bit words that set the time, the row or a base column, or emit events there. Its decoder and its writer.

A word's top four bits give its kind. The clock has 24 bits, of which TIME_HIGH and TIME_LOW each set 12.
"""

from pathlib import Path
from typing import Any

import numpy as np

from tonicdp._base.jit import kernel
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.format import format_of_stream
from tonicdp.io.formats.prophesee.header import HeadedStream
from tonicdp.io.formats.prophesee.words import count_bits, spread_mask, write_raw
from tonicdp.io.recordings.side_streams import RAW_TRIGGER_DTYPE
from tonicdp.io.writing.writer import Contents, Writer

# The kinds of word.
_ADDR_Y = 0x0
_OTHER_ROW = 0x1
_ADDR_X = 0x2
_VECT_BASE_X = 0x3
_VECT_12 = 0x4
_VECT_8 = 0x5
_TIME_LOW = 0x6
_TIME_HIGH = 0x8
_TRIGGER = 0xA

#: The decoder's state: the time, the row, and the column and polarity of the next vector.
_TIME, _ROW, _VECTOR_X, _VECTOR_P = range(4)
_NOWHERE = 2048  # Past any row or column that a word can name.
_WRAP_DROP = 2048  # A smaller fall of TIME_HIGH is a glitch.


class Evt3Stream(HeadedStream):
    """The decoder of EVT3."""

    record = np.dtype(np.uint16)

    def first_state(self) -> np.ndarray:
        """Return a state in which the time, the row and the column of vectors are all unknown."""
        return np.array([-1, _NOWHERE, _NOWHERE, 0], np.int64)

    def decode(self, records: np.ndarray, state: np.ndarray) -> np.ndarray:
        if state[_TIME] < 0:
            records = records[_find_first_time(records, state) :]
        width = _NOWHERE
        height = _NOWHERE
        if self.sensor_size:
            width = min(self.sensor_size[0], _NOWHERE)
            height = min(self.sensor_size[1], _NOWHERE)
        events = np.empty(_most_events(records) + 1, EVENT_DTYPE)
        count = _decode(records, events, state, width, height)
        return events[:count]

    def triggers(self, records: np.ndarray, state: np.ndarray) -> np.ndarray:
        """Return the trigger signals in a piece. Of `state`, only the time is kept up to date."""
        if state[_TIME] < 0:
            records = records[_find_first_time(records, state) :]
        triggers = np.empty(np.count_nonzero((records >> 12) == _TRIGGER), RAW_TRIGGER_DTYPE)
        _decode_triggers(records, triggers, state)
        return triggers

    def metavision_shift(self, records: np.ndarray) -> int | None:
        """Return what Metavision subtracts from the times of a file that starts so, or `None` if there is no time."""
        highs = records[(records >> 12) == _TIME_HIGH]
        if len(highs) == 0:
            return None
        one_step_before = (highs.item(0) & 0xFFF) - 1
        return max(one_step_before, 0) << 12


def _write(path: Path, contents: Contents) -> None:
    write_raw(path, contents, version=3, encode=_encode, word=np.uint16, clock_bits=24, words_an_event=4)


EVT3 = format_of_stream(
    "evt3",
    Evt3Stream,
    version=2,
    writer=Writer("EVT 3", _write, suffixes=("raw",), coordinate_bits=11, needs_size=True),
)


@kernel
def _find_first_time(words: np.ndarray, state: np.ndarray) -> int:
    """Return the position of the first TIME_HIGH, and put its time into `state`. The words before it have no time."""
    for i in range(len(words)):
        if (words[i] >> 12) == _TIME_HIGH:
            state[_TIME] = (words[i] & 0xFFF) << 12
            return i
    return len(words)


@kernel
def _with_high_bits(t: int, word: Any) -> int:
    """Return the time after a TIME_HIGH word."""
    drop = ((t >> 12) & 0xFFF) - (word & 0xFFF)
    if drop == 0:  # A repeat must not clear the low bits.
        return t
    turns = (t >> 24) + (drop >= _WRAP_DROP)
    return (turns << 24) | ((word & 0xFFF) << 12)


@kernel
def _most_events(words: np.ndarray) -> int:
    """Return an upper bound on the number of events. The loop has no branch, so that it can be vectorised."""
    count = 0
    for i in range(len(words)):
        kind = words[i] >> 12
        is_single = kind == _ADDR_X
        is_vector = (kind >> 1) == (_VECT_12 >> 1)  # Either of the two kinds.
        count += is_single + is_vector * count_bits(np.int64(words[i]) & 0xFFF)
    return count


@kernel
def _decode(words: np.ndarray, events: np.ndarray, state: np.ndarray, width: int, height: int) -> int:
    """Write the events into `events`, which needs one slot more, and return their number."""
    t = state[_TIME]
    y = state[_ROW]
    vector_x = state[_VECTOR_X]
    vector_p = state[_VECTOR_P]
    count = np.uint64(0)
    for i in range(len(words)):
        word = np.int64(words[i])
        kind = word >> 12
        address = word & 0x7FF
        flag = (word >> 11) & 1
        if kind <= _ADDR_X:
            # Rows and single pixels come in no order that a processor could predict, so they take no branch:
            # a mask of all ones or none chooses the new row or the old, and an event is written but may not count.
            is_row = -np.int64(kind != _ADDR_X)
            y ^= (y ^ (word & 0x17FF)) & is_row  # The type bit of _OTHER_ROW puts it below any sensor.
            event = events[count]
            event.x = address
            event.y = y
            event.t = t
            event.p = flag
            count += np.uint64((kind == _ADDR_X) & (y < height))
        elif kind == _VECT_BASE_X:
            vector_x = address
            vector_p = flag
        elif kind <= _VECT_8:
            length = 12 if kind == _VECT_12 else 8
            mask = word & ((1 << length) - 1)
            # A vector that leaves the sensor has lost its base, so none of its events can be placed.
            if y < height and (mask >> min(max(width - vector_x, 0), length)) == 0:
                count = spread_mask(events, count, mask, vector_x, y, t, vector_p)
            vector_x += length
        elif kind == _TIME_LOW:
            t = (t & ~0xFFF) | (word & 0xFFF)
        elif kind == _TIME_HIGH:
            t = _with_high_bits(t, word)
    state[_TIME] = t
    state[_ROW] = y
    state[_VECTOR_X] = vector_x
    state[_VECTOR_P] = vector_p
    return int(count)


@kernel
def _decode_triggers(words: np.ndarray, triggers: np.ndarray, state: np.ndarray) -> None:
    t = state[_TIME]
    count = 0
    for i in range(len(words)):
        word = np.int64(words[i])
        kind = word >> 12
        if kind == _TIME_LOW:
            t = (t & ~0xFFF) | (word & 0xFFF)
        elif kind == _TIME_HIGH:
            t = _with_high_bits(t, word)
        elif kind == _TRIGGER:
            trigger = triggers[count]
            trigger.t = t
            trigger.channel = (word >> 8) & 0xF
            trigger.value = word & 1
            count += 1
    state[_TIME] = t


@kernel
def _encode(events: np.ndarray, words: np.ndarray, origin: int, state: np.ndarray) -> int:
    """Write the events into `words`, and return how many those are. See `write_raw`."""
    count = np.uint64(0)
    previous = state[_TIME]
    row = state[_ROW]
    one = np.uint64(1)
    for i in range(len(events)):
        event = events[i]
        t = event.t - origin
        high = previous >> 12
        while high < (t >> 12):
            # Through a silence the clock takes steps of a quarter turn, and shows 4095 and 0 at each turn.
            next_high = high + 1 if (high & 0xFFF) == 0xFFF else (high + 1) | 0x3FF
            high = min(next_high, t >> 12)
            words[count] = (_TIME_HIGH << 12) | (high & 0xFFF)
            count += one
        # The words for time and row are always stored, and kept only if they are news, which spares two branches.
        words[count] = (_TIME_LOW << 12) | (t & 0xFFF)
        count += np.uint64(t != previous)
        words[count] = event.y
        count += np.uint64(event.y != row)
        words[count] = (_ADDR_X << 12) | (event.p << 11) | event.x
        count += one
        previous = t
        row = event.y
    state[_TIME] = previous
    state[_ROW] = row
    return int(count)
