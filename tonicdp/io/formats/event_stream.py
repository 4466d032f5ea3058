"""Event Stream 2: for each event, a byte with the time since the last one, and then x and y in 16 bits each."""

import struct

import numpy as np

from tonicdp._base.jit import kernel
from tonicdp._storage.placeholders import refuse_stand_in
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.format import of_stream, starts_with
from tonicdp.io.records import Bytes, RecordStream, cut_short, not_a, unsupported

_SIGNATURE = b"Event Stream"
_HEADER = struct.Struct("<12sBBBBHH")
_DVS, _ATIS = 1, 2
_OTHER_KINDS = {0: "generic events", 3: "a display's events", 4: "colour events"}
_EVENT_BYTES = 5
#: The state: the time; the bytes so far of an event that a piece ends in, and their number; the bytes decoded.
_TIME, _HELD, _N_HELD, _DONE = range(4)


class EventStream(RecordStream):
    record, start = np.dtype(np.uint8), _HEADER.size

    def __init__(self, data: Bytes) -> None:
        refuse_stand_in(data)
        if data[: len(_SIGNATURE)] != _SIGNATURE or len(data) < 16:
            raise not_a("Event Stream", "it does not start with that name, a version and a type")
        _, major, minor, _, self._kind, width, height = _HEADER.unpack(bytes(data[: self.start]).ljust(self.start))
        if major != 2:
            raise unsupported(
                f"Event Stream {major}.{minor}", "Export its events as text from the program that wrote it."
            )
        if self._kind not in (_DVS, _ATIS):
            kind = _OTHER_KINDS.get(self._kind, f"type {self._kind}")
            raise unsupported(f"an Event Stream file of {kind}", "Only the DVS and ATIS types hold polarity events.")
        if len(data) < self.start:
            raise not_a("Event Stream", "its header does not end")
        self.sensor_size = (width, height, 2) if width and height else None
        self._size = len(data) - self.start

    def first_state(self) -> np.ndarray:
        return np.zeros(4, np.int64)

    def decode(self, records: np.ndarray, state: np.ndarray) -> np.ndarray:
        events = np.empty(len(records) // _EVENT_BYTES + 1, EVENT_DTYPE)
        events = events[: _decode(events, records, state, self._kind == _ATIS)]
        state[_DONE] += len(records)
        if state[_DONE] == self._size and state[_N_HELD]:
            raise cut_short(events, f"its last event has {state[_N_HELD]} of {_EVENT_BYTES} bytes")
        return events


EVENT_STREAM = of_stream("es", EventStream, suffixes=("es",), sniff=starts_with(_SIGNATURE))


@kernel
def _decode(events: np.ndarray, data: np.ndarray, state: np.ndarray, atis: bool) -> int:
    t, held, n_held, count = state[_TIME], state[_HELD], state[_N_HELD], 0
    flag_bits = 2 if atis else 1
    longest_step, flags = 0xFF >> flag_bits, (1 << flag_bits) - 1
    for i in range(len(data)):
        byte = np.int64(data[i])
        if n_held == 0 and byte >> flag_bits == longest_step:  # No event: its flags count overflows of the step.
            t += longest_step * (byte & flags)
            continue
        held, n_held = held | byte << 8 * n_held, n_held + 1
        if n_held == _EVENT_BYTES:
            t += (held & 0xFF) >> flag_bits
            event = events[count]
            event.x, event.y, event.t, event.p = held >> 8 & 0xFFFF, held >> 24, t, held >> (flag_bits - 1) & 1
            count += not (atis and held & 1)  # That measures an exposure.
            held = n_held = 0
    state[_TIME], state[_HELD], state[_N_HELD] = t, held, n_held
    return count
