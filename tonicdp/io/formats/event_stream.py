"""Event Stream 2: for each event, a byte with the time since the last one, and then x and y in 16 bits each."""

import struct

import numpy as np

from tonicdp._base.jit import kernel
from tonicdp._storage.placeholders import refuse_placeholder
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.format import format_of_stream, starts_with
from tonicdp.io.records import Bytes, RecordStream, cut_short, not_a, unsupported

_SIGNATURE = b"Event Stream"
#: The signature, three numbers of a version, the type of events, and the sensor's width and height.
_HEADER = struct.Struct("<12sBBBBHH")
#: Not every type goes on to state a size.
_SHORTEST_HEADER = 16
_DVS = 1
_ATIS = 2
_OTHER_KINDS = {0: "generic events", 3: "a display's events", 4: "colour events"}
_EVENT_BYTES = 5
#: The state: the time; the bytes so far of an event that a piece ends in, and their number; the bytes decoded.
_TIME, _HELD, _N_HELD, _DONE = range(4)


class EventStream(RecordStream):
    """The decoder of Event Stream 2. Its records are single bytes, as overflows of the time lie between the events."""

    record = np.dtype(np.uint8)
    start = _HEADER.size

    def __init__(self, data: Bytes) -> None:
        refuse_placeholder(data)
        if data[: len(_SIGNATURE)] != _SIGNATURE or len(data) < _SHORTEST_HEADER:
            raise not_a("Event Stream", "it does not start with that name, a version and a type")
        header = bytes(data[: self.start]).ljust(self.start)
        _, major, minor, _, self._kind, width, height = _HEADER.unpack(header)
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
        count = _decode(events, records, state, self._kind == _ATIS)
        events = events[:count]
        state[_DONE] += len(records)
        if state[_DONE] == self._size and state[_N_HELD]:
            raise cut_short(events, f"its last event has {state[_N_HELD]} of {_EVENT_BYTES} bytes")
        return events


EVENT_STREAM = format_of_stream("es", EventStream, suffixes=("es",), sniff=starts_with(_SIGNATURE))


@kernel
def _decode(events: np.ndarray, data: np.ndarray, state: np.ndarray, atis: bool) -> int:
    """Write the events into `events`, and return their number."""
    t = state[_TIME]
    held = state[_HELD]
    n_held = state[_N_HELD]
    count = 0
    # An event's first byte has the step in time above its flags: the polarity and, for an ATIS, the kind of event.
    flag_bits = 2 if atis else 1
    longest_step = 0xFF >> flag_bits
    flags = (1 << flag_bits) - 1
    for i in range(len(data)):
        byte = np.int64(data[i])
        if n_held == 0 and byte >> flag_bits == longest_step:  # No event: its flags count overflows of the step.
            t += longest_step * (byte & flags)
            continue
        held = held | (byte << (8 * n_held))
        n_held += 1
        if n_held == _EVENT_BYTES:
            t += (held & 0xFF) >> flag_bits
            event = events[count]
            event.x = (held >> 8) & 0xFFFF
            event.y = held >> 24
            event.t = t
            event.p = (held >> (flag_bits - 1)) & 1
            measures_exposure = atis and held & 1
            count += not measures_exposure
            held = 0
            n_held = 0
    state[_TIME] = t
    state[_HELD] = held
    state[_N_HELD] = n_held
    return count
