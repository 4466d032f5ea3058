"""Tonic's readers, over `tonicdp.io`."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from tonicdp._storage.files import PathLike
from tonicdp.errors import CorruptFileError
from tonicdp.io import read_events
from tonicdp.io.formats.aedat2 import Aedat2Stream
from tonicdp.transforms import NumpyAsType

__all__ = [
    "events_struct",
    "get_aer_events_from_file",
    "make_structured_array",
    "read_aedat4",
    "read_aedat_header_from_file",
    "read_davis_346",
    "read_dvs_128",
    "read_dvs_346mini",
    "read_dvs_ibm",
    "read_dvs_red",
    "read_mnist_file",
]

events_struct = np.dtype([("x", np.int16), ("y", np.int16), ("t", np.int64), ("p", bool)])

_AEDAT4 = np.dtype([("t", np.uint64), ("x", np.uint16), ("y", np.uint16), (("p", "on"), bool)])
_LONGEST_HEADER = 2**24
_PACKET_HEADER_BYTES = 28


def make_structured_array(*columns: Any, dtype: Any = events_struct) -> np.ndarray:
    """The columns as the fields of `dtype`, in order. One value stands for a whole column."""
    events = np.empty(len(columns[0]), dtype)
    for name, column in zip(events.dtype.names or (), columns, strict=True):
        events[name] = np.greater(column, 0) if events.dtype[name].kind == "b" else column
    return events


def read_mnist_file(bin_file: Any, dtype: Any, is_stream: bool = False) -> np.ndarray:
    """The events of an ATIS `.bin` file, with the fields of `dtype`. `bin_file` is a path or an open file."""
    events, names = read_events(bin_file, format="atis"), np.dtype(dtype).names or ()
    order = names if set(names) == set("xytp") else "xytp"  # Fields with other names are filled by position.
    return make_structured_array(*(events[name] for name in order), dtype=dtype)


def read_aedat4(in_file: PathLike) -> np.ndarray:
    """The events of an AEDAT 4 file, with the fields t, x, y and p. As in Tonic, they are its first camera's."""
    events = read_events(in_file, format="aedat4", camera=0)
    return make_structured_array(*(events[name] for name in "txyp"), dtype=_AEDAT4)


def read_dvs_128(filename: PathLike) -> tuple[tuple[int, int], np.ndarray]:
    """The width and height of a DVS128, and the events of its AEDAT 2.0 file."""
    return (128, 128), _narrow(read_events(filename, format="aedat2-dvs128"))


def read_dvs_ibm(filename: PathLike) -> tuple[tuple[int, int], np.ndarray]:
    """The width and height of a DVS128, and the events of an AEDAT 3.1 file of DVS128 Gesture."""
    return (128, 128), _narrow(read_events(filename, format="aedat3"))


def read_dvs_red(filename: PathLike) -> tuple[tuple[int, int], np.ndarray]:
    """The width and height of a DAVIS346, and the events of its AEDAT file, as stored."""
    is_packets = read_aedat_header_from_file(filename)[0] >= 3
    return (346, 260), _narrow(read_events(filename, format="aedat3" if is_packets else "aedat2-davis"))


read_dvs_346mini = read_dvs_red


def read_davis_346(filename: PathLike) -> tuple[tuple[int, int], int | None, np.ndarray]:
    """An AEDAT 2.0 file's width and height, creation time in ms or `None`, and events, mirrored in x and y."""
    events = read_events(filename, format="aedat2-davis")
    events["x"], events["y"] = 345 - events["x"], 259 - events["y"]
    return (346, 260), read_aedat_header_from_file(filename)[2], _narrow(events)


def read_aedat_header_from_file(filename: PathLike) -> tuple[float, int, int | None]:
    """An AEDAT 2.0 or 3.1 file's version, length of header in bytes, and creation time in ms or `None`."""
    with Path(filename).open("rb") as file:
        head = file.read(_LONGEST_HEADER)
    if head.startswith(b"#!AER-DAT2.0"):
        length = Aedat2Stream(head, "davis").start
    elif re.match(rb"#!AER-DAT3\.\d", head) and (end := re.search(rb"#!END-HEADER\r?\n", head)):
        length = end.end()
    else:
        raise CorruptFileError(f"{filename} has no header of AEDAT 2.0 or 3.1. Try tonicdp.io.read_events.")
    created = re.search(rb"Creation time: \D*(\d+)\s*\n", head[:length])
    return float(head[9:12]), length, int(created[1]) if created else None


def get_aer_events_from_file(filename: PathLike, data_version: float, data_start: int) -> np.ndarray:
    """The undecoded `address` and `timeStamp` of each record after the header, given what the function above says.

    Of AEDAT 3.1, these are the records in the packets of polarity events.
    """
    if not 2 <= data_version < 4:
        raise ValueError(f"data_version is 2.0 or 3.1, not {data_version!r}. Try tonicdp.io.read_events.")
    record = np.dtype([(name, ">u4" if data_version < 3 else "<u4") for name in ("address", "timeStamp")])
    if data_version < 3:
        return np.fromfile(filename, record, offset=data_start)
    data, at, packets = np.fromfile(filename, np.uint8, offset=data_start), 0, [np.empty(0, record)]
    while at < len(data):
        header, at = data[at : at + _PACKET_HEADER_BYTES], at + _PACKET_HEADER_BYTES
        kind, size, _, _, capacity, count, _ = header.view("<u4").tolist() if at <= len(data) else [0] * 7
        if (end := at + size * capacity) > len(data):
            raise CorruptFileError(f"{filename} ends inside a packet. tonicdp.io.read_events gives its whole events.")
        if kind & 0xFFFF == 1:
            packets.append(data[at:end].view(record)[:count])
        at = end
    return np.concatenate(packets)


def _narrow(events: np.ndarray) -> np.ndarray:
    return NumpyAsType(events_struct)(events)
