"""EVT2, a 32-bit word an event, and EVT2.1, which adds to each word a mask of 32 pixels. EVT2 can be written too.

A word's top four bits give its kind. An event's word goes on with the low 6 bits of the time, and 11 bits each of x
and y. A TIME_HIGH word has the 28 bits of time above those.
"""

from pathlib import Path
from typing import Any

import numpy as np

from tonicdp._base.jit import kernel
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.format import format_of_stream
from tonicdp.io.formats.prophesee.header import HeadedStream, camera_of
from tonicdp.io.formats.prophesee.words import count_bits, spread_mask, write_raw
from tonicdp.io.recordings.side_streams import RAW_TRIGGER_DTYPE
from tonicdp.io.records import Bytes
from tonicdp.io.writing.writer import Contents, Writer

# The kinds of word. That of an event is its polarity, so 0 is OFF.
_ON = 0x1
_TIME_HIGH = 0x8
_TRIGGER = 0xA

_CLOCK_BITS = 34
_PERIOD = 2**_CLOCK_BITS
# Only a fall from the clock's last minute to its first is a wrap. Otherwise one glitch would add 4.8 hours.
_WRAP_DROP = _PERIOD - 2**26
_FIRST_LITTLE_ENDIAN_CAMERA = 0x37


class Evt2Stream(HeadedStream):
    """The decoder of EVT2."""

    record = np.dtype(np.uint32)

    def first_state(self) -> np.ndarray:
        """Return the time of the last TIME_HIGH, which is -1 for none. Events before the first one are dropped."""
        return np.array([-1], np.int64)

    def decode(self, records: np.ndarray, state: np.ndarray) -> np.ndarray:
        events = np.empty(_count(records) + 1, EVENT_DTYPE)
        count = _decode(records, events, state)
        return events[:count]

    def triggers(self, records: np.ndarray, state: np.ndarray) -> np.ndarray:
        """Return the trigger signals in a piece, and update `state` as `decode` does."""
        words = records[(records >> 28) >= _TIME_HIGH]
        triggers = np.empty(len(words), RAW_TRIGGER_DTYPE)
        count = _decode_triggers(words, triggers, state)
        return triggers[:count].copy()

    def metavision_shift(self, records: np.ndarray) -> int | None:
        """Return what Metavision subtracts from the times of a file that starts so, or `None` if there is no time."""
        highs = records[(records >> 28) == _TIME_HIGH]
        if len(highs) == 0:
            return None
        return (highs.item(0) & 0x0FFFFFFF) << 6


class Evt21Stream(Evt2Stream):
    """The decoder of EVT2.1. A record is a mask and then a word of EVT2, or in "legacy" files the other way round."""

    record = np.dtype(np.uint64)

    def __init__(self, data: Bytes) -> None:
        super().__init__(data)
        usual = "legacy" if 0 < camera_of(self.fields) < _FIRST_LITTLE_ENDIAN_CAMERA else "little"
        self.swapped = self.fields.get("endianness", usual) == "legacy"

    def _words_and_masks(self, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first_halves, second_halves = records.view(np.uint32).reshape(-1, 2).T
        if self.swapped:
            return first_halves, second_halves
        return second_halves, first_halves

    def decode(self, records: np.ndarray, state: np.ndarray) -> np.ndarray:
        words, masks = self._words_and_masks(records)
        events = np.empty(_count_masked(words, masks), EVENT_DTYPE)
        count = _decode_masked(words, masks, events, state)
        return events[:count]

    def triggers(self, records: np.ndarray, state: np.ndarray) -> np.ndarray:
        words, _ = self._words_and_masks(records)
        return super().triggers(words, state)

    def metavision_shift(self, records: np.ndarray) -> int | None:
        words, _ = self._words_and_masks(records)
        return super().metavision_shift(words)


def _write(path: Path, contents: Contents) -> None:
    write_raw(path, contents, version=2, encode=_encode, word=np.uint32, clock_bits=_CLOCK_BITS, words_an_event=2)


EVT2 = format_of_stream(
    "evt2", Evt2Stream, writer=Writer("EVT 2", _write, suffixes=(), coordinate_bits=11, needs_size=True)
)
EVT21 = format_of_stream("evt21", Evt21Stream)


@kernel
def _time_base(previous: int, word: Any) -> int:
    """Return the time that a TIME_HIGH word sets, with the turns of the clock up to the `previous` one."""
    base = (word & 0x0FFFFFFF) << 6
    if previous < 0:
        return base
    base += previous - previous % _PERIOD
    return base + _PERIOD if previous - base > _WRAP_DROP else base


@kernel
def _count(words: np.ndarray) -> int:
    count = 0
    for i in range(len(words)):
        count += (words[i] >> 28) <= _ON
    return count


@kernel
def _decode(words: np.ndarray, events: np.ndarray, state: np.ndarray) -> int:
    """Write the events into `events`, and return their number.

    Every word is written, and only an event kept, which spares a branch. So `events` needs one slot more.
    """
    count = np.uint64(0)
    base = state[0]
    for i in range(len(words)):
        word = np.int64(words[i])
        kind = word >> 28
        if kind == _TIME_HIGH:
            base = _time_base(base, word)
        event = events[count]
        event.x = (word >> 11) & 0x7FF
        event.y = word & 0x7FF
        event.t = base + ((word >> 22) & 0x3F)
        event.p = kind
        count += np.uint64((kind <= _ON) & (base >= 0))
    state[0] = base
    return int(count)


@kernel
def _count_masked(words: np.ndarray, masks: np.ndarray) -> int:
    count = 0
    for i in range(len(words)):
        count += count_bits(np.int64(masks[i])) if (words[i] >> 28) <= _ON else 0
    return count


@kernel
def _decode_masked(words: np.ndarray, masks: np.ndarray, events: np.ndarray, state: np.ndarray) -> int:
    """Write the events of EVT2.1 into `events`, and return their number."""
    count = np.uint64(0)
    base = state[0]
    for i in range(len(words)):
        word = np.int64(words[i])
        mask = np.int64(masks[i])
        kind = word >> 28
        if kind == _TIME_HIGH:
            base = _time_base(base, word)
        elif kind <= _ON and base >= 0:
            t = base + ((word >> 22) & 0x3F)
            x = (word >> 11) & 0x7FF
            y = word & 0x7FF
            count = spread_mask(events, count, mask, x, y, t, kind)
    state[0] = base
    return int(count)


@kernel
def _decode_triggers(words: np.ndarray, triggers: np.ndarray, state: np.ndarray) -> int:
    count = 0
    base = state[0]
    for i in range(len(words)):
        word = np.int64(words[i])
        kind = word >> 28
        if kind == _TIME_HIGH:
            base = _time_base(base, word)
        elif kind == _TRIGGER and base >= 0:
            trigger = triggers[count]
            trigger.t = base + ((word >> 22) & 0x3F)
            trigger.channel = (word >> 8) & 0x1F
            trigger.value = word & 1
            count += 1
    state[0] = base
    return count


@kernel
def _encode(events: np.ndarray, words: np.ndarray, origin: int, state: np.ndarray) -> int:
    """Write the events into `words`, and return how many those are. See `write_raw`."""
    count = np.uint64(0)
    previous = state[0]
    one = np.uint64(1)
    for i in range(len(events)):
        event = events[i]
        t = event.t - origin
        if (t >> 6) != (previous >> 6):
            # Readers see a turn of the clock only in a fall from its end to its start, so both are written.
            turns = (t >> _CLOCK_BITS) - (max(previous, 0) >> _CLOCK_BITS)
            for _ in range(turns):
                words[count] = 0x8FFFFFFF
                words[count + one] = 0x80000000
                count += one + one
            words[count] = 0x80000000 | ((t >> 6) & 0x0FFFFFFF)
            count += one
        words[count] = (event.p << 28) | ((t & 0x3F) << 22) | (event.x << 11) | event.y
        count += one
        previous = t
    state[0] = previous
    return int(count)
