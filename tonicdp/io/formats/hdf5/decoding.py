"""The HDF5 format: telling a file's layout, and choosing the recording that reads it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._base.field_names import MICROSECONDS
from tonicdp._storage.byte_sources import ByteSource, HeldSource
from tonicdp.errors import CorruptFileError
from tonicdp.events import validate_events
from tonicdp.io.format import BuiltInFormat, starts_with
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.io.formats.hdf5.metavision import EcfRecording, is_ecf
from tonicdp.io.formats.hdf5.recordings import (
    POLARITIES_TO_TELL,
    UNIT_ATTRIBUTES,
    DsecRecording,
    Hdf5Recording,
    MvsecRecording,
    TableRecording,
)
from tonicdp.io.formats.hdf5.search import groups_with_events, stored_integer
from tonicdp.io.formats.hdf5.unwritten import check_written
from tonicdp.io.formats.hdf5.writing import HDF5_WRITER
from tonicdp.io.records import Bytes, file_being_read
from tonicdp.io.tables.column_names import listed, names_of_extra
from tonicdp.io.tables.columns import TABLE_OPTIONS, no_such_group, only_group
from tonicdp.io.tables.time_unit import LATEST_DATE_US

HDF5_SIGNATURE = b"\x89HDF"


def decode_hdf5(data: Bytes, **options: Any) -> np.ndarray:
    """Return the events in the bytes of an HDF5 file. The options are those of `_recording_in`."""
    name = file_being_read.get().removesuffix(": ") or "The file"
    return _read(HeldSource(name, bytes(data)), **options)


def _read(source: ByteSource, **options: Any) -> np.ndarray:
    recording = _recording_in(Hdf5File(source), **options)
    events = recording.read_whole()
    if isinstance(recording, DsecRecording | MvsecRecording):
        recording.check_order()
        events, _ = validate_events(events)
    return events


def _open(source: ByteSource, index: bool = False, **options: Any) -> Hdf5Recording:
    recording = _recording_in(Hdf5File(source), **options)
    index_key = ["hdf5", repr(sorted(options.items()))] if index else None
    recording.prepare(source, index_key)
    return recording


HDF5 = BuiltInFormat(
    "hdf5",
    decode_hdf5,
    suffixes=("h5", "hdf5"),
    sniff=starts_with(HDF5_SIGNATURE),
    options=("camera", "group", *TABLE_OPTIONS, "offset_unit"),
    open=_open,
    open_takes_index=True,
    read=_read,
    writer=HDF5_WRITER,
)


def _recording_in(
    file: Hdf5File,
    camera: str | None = None,
    group: str | None = None,
    time_unit: str | None = None,
    columns: str | None = None,
    extra: str | Sequence[str] = (),
    offset_unit: str | None = None,
) -> Hdf5Recording:
    """Return DSEC's, MVSEC's or Metavision's recording if the file and the options fit, or else the general one."""
    checks.one_of("offset_unit", offset_unit, (None, *MICROSECONDS))
    if camera is not None and group is not None:
        raise ValueError("Pass camera= or group=, not both.")
    if group is None:
        if camera is not None and "events/t" in file and not groups_with_events(file, beside="events"):
            raise ValueError(f"camera is for stereo files such as MVSEC's, and {file.path} holds a single camera.")
        has_plain_options = time_unit in (None, "us") and not extra
        if has_plain_options and camera is None and offset_unit in (None, "us") and _is_like_dsec(file):
            return DsecRecording(file)
        mvsec_cameras = [side for side in ("left", "right") if f"davis/{side}/events" in file]
        if mvsec_cameras:
            if camera is None and len(mvsec_cameras) > 1:
                raise CorruptFileError("This HDF5 file holds two cameras. Pass camera='left' or camera='right'.")
            if camera is None:
                camera = "left"
            if camera not in mvsec_cameras:
                raise CorruptFileError(
                    f"{file.path} has no {camera} camera. It has {mvsec_cameras}. Pass camera={mvsec_cameras[0]!r}."
                )
            if has_plain_options and columns is None:
                return MvsecRecording(file, camera)
        path = _search_for_events(file, camera)
    else:
        path = _events_in_group(file, group)
    if is_ecf(file, path):
        if time_unit not in (None, "us") or extra:
            raise ValueError(f"{file.path} holds only x, y, p and microseconds. Leave out time_unit and extra.")
        return EcfRecording(file, path)
    return TableRecording(file, path, time_unit, columns, names_of_extra(extra), offset_unit)


def _is_like_dsec(file: Hdf5File) -> bool:
    """Return whether the group `events` has a flat array of integers for each field, in DSEC's units."""
    with file.reading():
        for field in "xytp":
            name = f"events/{field}"
            if name not in file:
                return False
            array = file.item(name)
            if getattr(array, "ndim", 0) != 1 or array.dtype.kind not in "biu":
                return False
            if array.is_virtual:  # Without its sources it cannot be read below.
                check_written(file, name)
        if any(name in file.item("events/t").attrs for name in UNIT_ATTRIBUTES):
            return False
    times = [*file.read("events/t", slice(-1, None)).tolist(), stored_integer(file, "t_offset") or 0]
    polarities = set(file.read("events/p", slice(POLARITIES_TO_TELL)).tolist())
    return max(times) < LATEST_DATE_US and polarities not in ({1, 2}, {2})


def _events_in_group(file: Hdf5File, group: str) -> str:
    """Return the path of the events that are in the group which the caller named, or below it."""
    path = group if group in file else group.replace(".", "/")  # As MATLAB spells it.
    found = groups_with_events(file, path) if path in file else []
    if not found:
        raise no_such_group(group, groups_with_events(file))
    own_path = path.strip("/") or "/"
    return own_path if found[0] == own_path else only_group(found)


def _search_for_events(file: Hdf5File, camera: str | None) -> str:
    """Return the path of the file's one group of events, or of the one with `camera` in its path."""
    found = groups_with_events(file)
    if not found:
        _refuse_representations(file)
        raise CorruptFileError(
            f"No events were found in this HDF5 file, which holds {listed(file.names_in('/'))}. They are "
            "arrays or fields named t, x, y and p, or a table of four columns. Pass group= if it has some, or read it "
            "with h5py and as_events."
        )
    if camera is None:
        return only_group(found)
    of_camera = [path for path in found if str(camera) in path]
    if not of_camera:
        raise CorruptFileError(
            f"{file.path} has no {camera} camera. Choose one of {listed(found)} in its place, as in group={found[0]!r}."
        )
    return only_group(of_camera)


def _refuse_representations(file: Hdf5File) -> None:
    """Say what a file of windows that were preprocessed for RVT is. It is intact, but has no events."""
    with file.reading():
        holds_windows = file.names_in("/") == ["data"] and getattr(file.item("data"), "ndim", 0) == 4
    if holds_windows and "event_representations" in str(file.path):
        raise ValueError(
            f"{file.path} holds windows that were preprocessed for RVT, and no events. Open the folder that holds "
            "the splits with datasets.RVTFolder(root, split)."
        )
