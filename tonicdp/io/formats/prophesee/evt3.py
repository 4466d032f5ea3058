"""EVT3: 16-bit words that set the time, the row or a base column, or emit events there."""

from typing import Any

import numpy as np

from tonicdp._base.jit import kernel
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.format import of_stream
from tonicdp.io.formats.prophesee.header import HeadedStream, origin_facts
from tonicdp.io.formats.prophesee.words import count_bits, spread_mask
from tonicdp.io.recordings.side_streams import RAW_TRIGGER_DTYPE

_ADDR_Y, _OTHER_ROW, _ADDR_X, _VECT_BASE_X, _VECT_12, _VECT_8, _TIME_LOW, _TIME_HIGH = 0, 1, 2, 3, 4, 5, 6, 8
_TRIGGER = 0xA
_NOWHERE = 2048  # Past any row or column that a word can name.
_WRAP_DROP = 2048  # A smaller fall of TIME_HIGH is a glitch.


class Evt3Stream(HeadedStream):
    record = np.dtype(np.uint16)

    def first_state(self) -> np.ndarray:
        """The time, the row and the column of vectors, which are all unknown at first; and the polarity of vectors."""
        return np.array([-1, _NOWHERE, _NOWHERE, 0], np.int64)

    def decode(self, records: np.ndarray, state: np.ndarray) -> np.ndarray:
        if state[0] < 0:
            records = records[_first_time(records, state) :]
        width, height = (min(side, _NOWHERE) for side in (self.sensor_size or (_NOWHERE, _NOWHERE))[:2])
        events = np.empty(_most_events(records) + 1, EVENT_DTYPE)
        return events[: _decode(records, events, state, width, height)]

    def triggers(self, records: np.ndarray, state: np.ndarray) -> np.ndarray:
        """As `decode`. Of `state`, it keeps only the time up to date."""
        if state[0] < 0:
            records = records[_first_time(records, state) :]
        triggers = np.empty(np.count_nonzero(records >> 12 == _TRIGGER), RAW_TRIGGER_DTYPE)
        _decode_triggers(records, triggers, state)
        return triggers


EVT3 = of_stream("evt3", Evt3Stream, facts=origin_facts, version=2)


@kernel
def _first_time(words: np.ndarray, state: np.ndarray) -> int:
    for i in range(len(words)):
        if words[i] >> 12 == _TIME_HIGH:
            state[0] = (words[i] & 0xFFF) << 12
            return i
    return len(words)


@kernel
def _with_high_bits(t: int, word: Any) -> int:
    drop = (t >> 12 & 0xFFF) - (word & 0xFFF)
    if drop == 0:  # A repeat must not clear the low bits.
        return t
    return ((t >> 24) + (drop >= _WRAP_DROP)) << 24 | (word & 0xFFF) << 12


@kernel
def _most_events(words: np.ndarray) -> int:
    count = 0
    for i in range(len(words)):
        kind = words[i] >> 12
        count += (kind == _ADDR_X) + (kind >> 1 == _VECT_12 >> 1) * count_bits(np.int64(words[i]) & 0xFFF)
    return count


@kernel
def _decode(words: np.ndarray, events: np.ndarray, state: np.ndarray, width: int, height: int) -> int:
    """Rows and single pixels come in no order that a processor could predict, so they take no branch."""
    t, y, vector_x, vector_p = state[0], state[1], state[2], state[3]
    count = np.uint64(0)
    for i in range(len(words)):
        word = np.int64(words[i])
        kind, address, flag = word >> 12, word & 0x7FF, word >> 11 & 1
        if kind <= _ADDR_X:
            is_row = -np.int64(kind != _ADDR_X)
            y ^= (y ^ (word & 0x17FF)) & is_row  # The type bit of _OTHER_ROW puts it below any sensor.
            event = events[count]
            event.x, event.y, event.t, event.p = address, y, t, flag
            count += np.uint64((kind == _ADDR_X) & (y < height))
        elif kind == _VECT_BASE_X:
            vector_x, vector_p = address, flag
        elif kind <= _VECT_8:
            length = 12 if kind == _VECT_12 else 8
            mask = word & (1 << length) - 1
            # A vector that leaves the sensor has lost its base, so none of its events can be placed.
            if y < height and mask >> min(max(width - vector_x, 0), length) == 0:
                count = spread_mask(events, count, mask, vector_x, y, t, vector_p)
            vector_x += length
        elif kind == _TIME_LOW:
            t = t & ~0xFFF | word & 0xFFF
        elif kind == _TIME_HIGH:
            t = _with_high_bits(t, word)
    state[0], state[1], state[2], state[3] = t, y, vector_x, vector_p
    return int(count)


@kernel
def _decode_triggers(words: np.ndarray, triggers: np.ndarray, state: np.ndarray) -> None:
    t, count = state[0], 0
    for i in range(len(words)):
        word = np.int64(words[i])
        kind = word >> 12
        if kind == _TIME_LOW:
            t = t & ~0xFFF | word & 0xFFF
        elif kind == _TIME_HIGH:
            t = _with_high_bits(t, word)
        elif kind == _TRIGGER:
            trigger = triggers[count]
            trigger.t, trigger.channel, trigger.value = t, word >> 8 & 0xF, word & 1
            count += 1
    state[0] = t
