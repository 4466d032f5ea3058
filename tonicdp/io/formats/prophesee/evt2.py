"""EVT2, a 32-bit word an event, and EVT2.1, which adds to each word a mask of 32 pixels."""

from typing import Any

import numpy as np

from tonicdp._base.jit import kernel
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.format import of_stream
from tonicdp.io.formats.prophesee.header import HeadedStream, camera_of, origin_facts
from tonicdp.io.formats.prophesee.words import count_bits, spread_mask
from tonicdp.io.recordings.side_streams import RAW_TRIGGER_DTYPE
from tonicdp.io.records import Bytes

_ON, _TIME_HIGH, _TRIGGER = 0x1, 0x8, 0xA
_PERIOD = 2**34
# Only a fall from the clock's last minute to its first is a wrap. Otherwise one glitch would add 4.8 hours.
_WRAP_DROP = _PERIOD - 2**26
_FIRST_LITTLE_ENDIAN_CAMERA = 0x37


class Evt2Stream(HeadedStream):
    record = np.dtype(np.uint32)

    def first_state(self) -> np.ndarray:
        """The time of the last TIME_HIGH. Events before the first one have no time, and are dropped."""
        return np.array([-1], np.int64)

    def decode(self, records: np.ndarray, state: np.ndarray) -> np.ndarray:
        events = np.empty(_count(records) + 1, EVENT_DTYPE)
        return events[: _decode(records, events, state)]

    def triggers(self, records: np.ndarray, state: np.ndarray) -> np.ndarray:
        words = records[records >> 28 >= _TIME_HIGH]
        triggers = np.empty(len(words), RAW_TRIGGER_DTYPE)
        return triggers[: _decode_triggers(words, triggers, state)].copy()


class Evt21Stream(Evt2Stream):
    record = np.dtype(np.uint64)

    def __init__(self, data: Bytes) -> None:
        super().__init__(data)
        usual = "legacy" if 0 < camera_of(self.fields) < _FIRST_LITTLE_ENDIAN_CAMERA else "little"
        self.swapped = self.fields.get("endianness", usual) == "legacy"

    def decode(self, records: np.ndarray, state: np.ndarray) -> np.ndarray:
        masks, words = records.view(np.uint32).reshape(-1, 2).T[:: -1 if self.swapped else 1]
        events = np.empty(_count_masked(words, masks), EVENT_DTYPE)
        return events[: _decode_masked(words, masks, events, state)]

    def triggers(self, records: np.ndarray, state: np.ndarray) -> np.ndarray:
        return super().triggers(records.view(np.uint32)[0 if self.swapped else 1 :: 2], state)


EVT2 = of_stream("evt2", Evt2Stream, facts=origin_facts, version=1)
EVT21 = of_stream("evt21", Evt21Stream, facts=origin_facts, version=1)


@kernel
def _time_base(previous: int, word: Any) -> int:
    base = (word & 0x0FFFFFFF) << 6
    if previous < 0:
        return base
    base += previous - previous % _PERIOD
    return base + _PERIOD if previous - base > _WRAP_DROP else base


@kernel
def _count(words: np.ndarray) -> int:
    count = 0
    for i in range(len(words)):
        count += words[i] >> 28 <= _ON
    return count


@kernel
def _decode(words: np.ndarray, events: np.ndarray, state: np.ndarray) -> int:
    """Every word is written, and only an event kept, which spares a branch. So `events` has one slot more."""
    count, base = np.uint64(0), state[0]
    for i in range(len(words)):
        word = np.int64(words[i])
        kind = word >> 28
        if kind == _TIME_HIGH:
            base = _time_base(base, word)
        event = events[count]
        event.x, event.y, event.t, event.p = word >> 11 & 0x7FF, word & 0x7FF, base + (word >> 22 & 0x3F), kind
        count += np.uint64((kind <= _ON) & (base >= 0))
    state[0] = base
    return int(count)


@kernel
def _count_masked(words: np.ndarray, masks: np.ndarray) -> int:
    count = 0
    for i in range(len(words)):
        count += count_bits(np.int64(masks[i])) if words[i] >> 28 <= _ON else 0
    return count


@kernel
def _decode_masked(words: np.ndarray, masks: np.ndarray, events: np.ndarray, state: np.ndarray) -> int:
    count, base = np.uint64(0), state[0]
    for i in range(len(words)):
        word, mask = np.int64(words[i]), np.int64(masks[i])
        kind = word >> 28
        if kind == _TIME_HIGH:
            base = _time_base(base, word)
        elif kind <= _ON and base >= 0:
            t = base + (word >> 22 & 0x3F)
            count = spread_mask(events, count, mask, word >> 11 & 0x7FF, word & 0x7FF, t, kind)
    state[0] = base
    return int(count)


@kernel
def _decode_triggers(words: np.ndarray, triggers: np.ndarray, state: np.ndarray) -> int:
    count, base = 0, state[0]
    for i in range(len(words)):
        word = np.int64(words[i])
        if word >> 28 == _TIME_HIGH:
            base = _time_base(base, word)
        elif word >> 28 == _TRIGGER and base >= 0:
            trigger = triggers[count]
            trigger.t, trigger.channel, trigger.value = base + (word >> 22 & 0x3F), word >> 8 & 0x1F, word & 1
            count += 1
    state[0] = base
    return count
