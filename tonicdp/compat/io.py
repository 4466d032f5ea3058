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
_PACKET_HEADER = np.dtype(
    [
        ("kind", "<u2"),
        ("source", "<u2"),
        ("event_size", "<u4"),
        ("time_offset", "<u4"),
        ("time_overflow", "<u4"),
        ("capacity", "<u4"),
        ("count", "<u4"),
        ("valid", "<u4"),
    ]
)
_POLARITY_PACKET = 1


def make_structured_array(*columns: Any, dtype: Any = events_struct) -> np.ndarray:
    """Return the columns as one structured array.

    Args:
        columns: An array for each field of `dtype`, in order. After the first, one value stands for a whole column.
        dtype: The structured type. A bool field is true where its column is above 0.
    """
    events = np.empty(len(columns[0]), dtype)
    for name, column in zip(events.dtype.names or (), columns, strict=True):
        events[name] = np.greater(column, 0) if events.dtype[name].kind == "b" else column
    return events


def read_mnist_file(bin_file: Any, dtype: Any, is_stream: bool = False) -> np.ndarray:
    """Return the events of an ATIS `.bin` file.

    Args:
        bin_file: A path, or an open file.
        dtype: The structured type of the result.
        is_stream: Has no effect, as an open file is recognised by itself.
    """
    events = read_events(bin_file, format="atis")
    names = np.dtype(dtype).names or ()
    order = names if set(names) == set("xytp") else "xytp"  # Fields with other names are filled by position.
    return make_structured_array(*(events[name] for name in order), dtype=dtype)


def read_aedat4(in_file: PathLike) -> np.ndarray:
    """Return the events of an AEDAT 4 file, with the fields t, x, y and p. As in Tonic, they are its first camera's.

    Args:
        in_file: The file's path.
    """
    events = read_events(in_file, format="aedat4", camera=0)
    return make_structured_array(*(events[name] for name in "txyp"), dtype=_AEDAT4)


def read_dvs_128(filename: PathLike) -> tuple[tuple[int, int], np.ndarray]:
    """Return the width and height of a DVS128, and the events of its AEDAT 2.0 file.

    Args:
        filename: The file's path.
    """
    return (128, 128), _narrow(read_events(filename, format="aedat2-dvs128"))


def read_dvs_ibm(filename: PathLike) -> tuple[tuple[int, int], np.ndarray]:
    """Return the width and height of a DVS128, and the events of an AEDAT 3.1 file of DVS128 Gesture.

    Args:
        filename: The file's path.
    """
    return (128, 128), _narrow(read_events(filename, format="aedat3"))


def read_dvs_red(filename: PathLike) -> tuple[tuple[int, int], np.ndarray]:
    """Return the width and height of a DAVIS346, and the events of its AEDAT file, as stored.

    Args:
        filename: The file's path.
    """
    version, _, _ = read_aedat_header_from_file(filename)
    events = read_events(filename, format="aedat3" if version >= 3 else "aedat2-davis")
    return (346, 260), _narrow(events)


read_dvs_346mini = read_dvs_red


def read_davis_346(filename: PathLike) -> tuple[tuple[int, int], int | None, np.ndarray]:
    """Return an AEDAT 2.0 file's width and height, creation time in ms or `None`, and events, mirrored in x and y.

    Args:
        filename: The file's path.
    """
    events = read_events(filename, format="aedat2-davis")
    events["x"] = 345 - events["x"]
    events["y"] = 259 - events["y"]
    _, _, created = read_aedat_header_from_file(filename)
    return (346, 260), created, _narrow(events)


def read_aedat_header_from_file(filename: PathLike) -> tuple[float, int, int | None]:
    """Return an AEDAT 2.0 or 3.1 file's version, length of header in bytes, and creation time in ms or `None`.

    Args:
        filename: The file's path.
    """
    with Path(filename).open("rb") as file:
        head = file.read(_LONGEST_HEADER)
    if head.startswith(b"#!AER-DAT2.0"):
        length = Aedat2Stream(head, "davis").start
    else:
        end = None
        if re.match(rb"#!AER-DAT3\.\d", head):
            end = re.search(rb"#!END-HEADER\r?\n", head)
        if end is None:
            raise CorruptFileError(f"{filename} has no header of AEDAT 2.0 or 3.1. Try tonicdp.io.read_events.")
        length = end.end()

    version = float(head[: len(b"#!AER-DAT2.0")].removeprefix(b"#!AER-DAT"))
    match = re.search(rb"Creation time: \D*(\d+)\s*\n", head[:length])
    created = int(match[1]) if match else None
    return version, length, created


def get_aer_events_from_file(filename: PathLike, data_version: float, data_start: int) -> np.ndarray:
    """Return the undecoded `address` and `timeStamp` of each record after the header of an AEDAT file.

    Of AEDAT 3.1, these are the records in the packets of polarity events.

    Args:
        filename: The file's path.
        data_version: The version, as `read_aedat_header_from_file` gives it.
        data_start: The length of the header, likewise.
    """
    if not 2 <= data_version < 4:
        raise ValueError(f"data_version is 2.0 or 3.1, not {data_version!r}. Try tonicdp.io.read_events.")
    if data_version < 3:
        return np.fromfile(filename, [("address", ">u4"), ("timeStamp", ">u4")], offset=data_start)

    record = np.dtype([("address", "<u4"), ("timeStamp", "<u4")])
    cut_short = f"{filename} ends inside a packet. tonicdp.io.read_events gives its whole events."
    data = np.fromfile(filename, np.uint8, offset=data_start)
    packets = [np.empty(0, record)]
    position = 0
    while position < len(data):
        start = position + _PACKET_HEADER.itemsize
        if start > len(data):
            raise CorruptFileError(cut_short)
        header = data[position:start].view(_PACKET_HEADER)[0]
        end = start + int(header["event_size"]) * int(header["capacity"])
        if end > len(data):
            raise CorruptFileError(cut_short)
        if header["kind"] == _POLARITY_PACKET:
            packets.append(data[start:end].view(record)[: int(header["count"])])
        position = end
    return np.concatenate(packets)


def _narrow(events: np.ndarray) -> np.ndarray:
    """Return the events in Tonic's narrower types."""
    return NumpyAsType(events_struct)(events)
