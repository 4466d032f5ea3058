"""Prophesee DAT: a 32-bit time, then a word with x, y and the polarity. Its decoder, its search and its writer."""

from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import numpy as np

from tonicdp._base import checks
from tonicdp._base.jit import kernel
from tonicdp._base.memory import scratch
from tonicdp._storage.byte_sources import ByteSource, LocalSource, RemoteSource, path_of, read_ranges
from tonicdp.errors import CorruptFileError, LimitError
from tonicdp.events import EVENT_DTYPE, core
from tonicdp.io.format import BuiltInFormat
from tonicdp.io.formats.prophesee.header import OTHER_FORMATS, HeadedStream, choose_origin, encode_header, header_has
from tonicdp.io.recordings.binary_search import SearchedRecording
from tonicdp.io.recordings.seeking import first_from
from tonicdp.io.records import Bytes, cut_short, decode_whole, not_a, unwrap_clock
from tonicdp.io.writing.writer import Contents, Writer

_RECORD_BYTES = 8
_TIME_BYTES = 4
_CLOCK_PERIOD = 2**32
#: For each version, the bits of x and of y.
_COORDINATE_BITS = {1: (9, 8), 2: (14, 14)}
#: The two bytes after the header give the records' type and size. Pixel events have either of these.
_PLAIN_EVENTS = b"\x00\x08"
_CD_EVENTS = b"\x0c\x08"


def decode_dat(data: Bytes, *, version: int | None = None) -> np.ndarray:
    """Return the events in the bytes of a DAT file.

    Args:
        data: The file's bytes.
        version: 1 or 2; by default the header's. Only a file with no header needs it.

    >>> decode_dat(bytes.fromhex("0700000019000210"), version=2).tolist()
    [(25, 8, 7, 1)]
    """
    return decode_whole(DatStream(data, version), data)


class DatStream(HeadedStream):
    """The decoder of DAT. See `decode_dat` for `version`."""

    record = np.dtype(np.uint64)

    def __init__(self, data: Bytes, version: int | None = None) -> None:
        checks.one_of("version", version, (None, 1, 2))
        super().__init__(data)
        has_header = self.start > 0
        if has_header:
            kind = bytes(data[self.start : self.start + 2])
            if kind and kind not in (_PLAIN_EVENTS, _CD_EVENTS):
                raise not_a("DAT", f"its type and size are {list(kind)}, and pixel events have [0, 8] or [12, 8]")
            self.start += len(kind)
        elif version is None and len(data) > 0:
            raise CorruptFileError(
                "This file has no header, so nothing shows that it is Prophesee's DAT, or which version. If it is, "
                "pass format='dat2' (N-CARS, Gen1, Gen4) or format='dat1' (NAVGesture)."
            )
        if version is None:
            version = 1 if self.fields.get("version") in ("0", "1") else 2
        self.version = version

    def decode(self, records: np.ndarray, state: np.ndarray) -> np.ndarray:
        events = scratch.empty(len(records), EVENT_DTYPE)
        x_bits, y_bits = _COORDINATE_BITS[self.version]
        time_bits, word_bits = _decode(events, records, x_bits, y_bits)
        if self.version == 2 and word_bits >> 29:
            raise CorruptFileError(
                "Some events have a polarity above 1, so this DAT file is damaged or holds other records than pixel "
                "events. Get a fresh copy."
            )
        if len(events) == 0:
            return events
        # Small times cannot have wrapped, which spares most files a second pass.
        offset = state[0]
        previous = state[1]
        if offset or (time_bits | previous) >= 2**30:
            unwrap_clock(events, state)
        else:
            state[1] = events["t"][-1]
        return events


@kernel
def _decode(events: np.ndarray, records: np.ndarray, x_bits: int, y_bits: int) -> tuple[int, int]:
    """Write the events into `events`. Return the bitwise or of the times, and that of the words."""
    time_bits = 0
    word_bits = 0
    for i in range(len(records)):
        t = np.int64(records[i]) & 0xFFFFFFFF
        word = np.int64(records[i]) >> 32
        event = events[i]
        event.x = word & ((1 << x_bits) - 1)
        event.y = (word >> x_bits) & ((1 << y_bits) - 1)
        event.t = t
        event.p = (word >> (x_bits + y_bits)) & 1
        time_bits |= int(t)
        word_bits |= int(word & 0xFFFFFFFF)
    return time_bits, word_bits


class DatRecording(SearchedRecording):
    """A DAT file as a recording that is searched in place, and so needs no index."""

    def __init__(self, source: ByteSource, stream: DatStream) -> None:
        self.source = source
        self.path = path_of(source)
        self.sensor_size = stream.sensor_size
        self._stream = stream
        self.n_events, spare = divmod(source.size - stream.start, _RECORD_BYTES)
        if spare:
            self._cut = str(cut_short(np.empty(0), f"its last record has {spare} of {_RECORD_BYTES} bytes"))
        #: Of a file that is not local, the times that searches have asked for, by the events' numbers.
        self._known_times: dict[int, int] = {}
        self.time_range = self._find_time_range()

    def _offset_of(self, position: int) -> int:
        return self._stream.start + _RECORD_BYTES * position

    def _time_of(self, word: bytes) -> int:
        return int.from_bytes(word, "little") + self._stream.origin

    def _guess(self, start: int, end: int) -> tuple[int, int]:
        if isinstance(self.source, LocalSource):
            return super()._guess(start, end)
        return self._guess_coarsely(self._remembered_time, start, end)

    def _remembered_time(self, position: int) -> int:
        if position not in self._known_times:
            read = self.source.read_unchecked if isinstance(self.source, RemoteSource) else self.source.read
            self._known_times[position] = self._time_of(read(self._offset_of(position), _TIME_BYTES))
        return self._known_times[position]

    def _search(self, time: int) -> int:
        with self.path.open("rb", buffering=0) as file:

            def time_at(position: int) -> int:
                file.seek(self._offset_of(position))
                return self._time_of(file.read(_TIME_BYTES))

            return first_from(time_at, self.n_events, time)

    def _read(self, first: int, stop: int) -> np.ndarray:
        (events,) = self._read_runs([(first, stop)])
        return events

    def _read_runs(self, runs: Sequence[tuple[int, int]]) -> list[np.ndarray]:
        ranges = [(self._offset_of(first), _RECORD_BYTES * (stop - first)) for first, stop in runs]
        parts = read_ranges(self.source, ranges)
        return [self._stream.decode_bytes(data, self._stream.first_state()) for data in parts]

    def _report_disorder(self) -> NoReturn:
        raise CorruptFileError("Its times step back too far to be searched. Open it with index=True.")


def _search_in_place(source: ByteSource, stream: DatStream) -> DatRecording | None:
    recording = DatRecording(source, stream)
    return recording if recording.is_searchable() else None


def _write(path: Path, contents: Contents) -> None:
    origin = choose_origin(contents, _CLOCK_PERIOD)
    lines = ["Data file containing CD events.", "Version 2"]
    if contents.sensor_size:
        width, height, _ = contents.sensor_size
        lines += [f"Width {width}", f"Height {height}"]
    if origin:
        lines.append(f"T0 {origin}")

    previous = contents.first_us
    with path.open("wb") as file:
        file.write(encode_header(lines))
        file.write(_CD_EVENTS)
        for piece in contents.pieces:
            records = np.empty(len(piece), np.uint64)
            lost = _encode(core(piece), records, origin, previous)
            if lost >= 0:
                raise LimitError(
                    f"The silence before t = {piece['t'][lost]:,} us is over 35 minutes, in which a reader would lose "
                    f"count of the turns of DAT's 32-bit clock. {OTHER_FORMATS}"
                )
            file.write(records.data)
            previous = piece["t"].item(-1)
    if previous - origin >= _CLOCK_PERIOD:
        contents.tell("DAT's clock starts again after 71 minutes. tonicdp and faery follow that, but not every reader.")


@kernel
def _encode(events: np.ndarray, records: np.ndarray, origin: int, previous: int) -> int:
    """Fill `records`. Return the position of the first event whose time could not be read back, or -1."""
    for i in range(len(events)):
        event = events[i]
        if event.t - previous >= 2**31 and event.t - origin >= _CLOCK_PERIOD:
            return i
        word = (event.p << 28) | (event.y << 14) | event.x
        records[i] = (word << 32) | ((event.t - origin) & 0xFFFFFFFF)
        previous = event.t
    return -1


_WRITER = Writer("DAT", _write, suffixes=("dat",), coordinate_bits=14)

DAT = BuiltInFormat(
    "dat",
    decode_dat,
    suffixes=("dat",),
    sniff=header_has("version"),
    yields_to=("text", "raw"),  # RAW has the same kind of header, and a comment in text may look like it.
    stream=DatStream,
    search=_search_in_place,
    writer=_WRITER,
    starts_anyhow=True,
)
DAT1 = DAT.variant("dat1", version=1)
DAT2 = DAT.variant("dat2", version=2, writer=_WRITER)
