"""AEDAT 1.0: as 2.0 from a DVS128, with addresses of 16 bits, and often with no header."""

import contextlib

import numpy as np

from tonicdp._storage.placeholders import refuse_stand_in
from tonicdp.errors import CorruptFileError
from tonicdp.io.format import Format, starts_with
from tonicdp.io.formats import aedat2
from tonicdp.io.records import Bytes, cut_short, not_a, unsupported

_RECORD_BYTES = 6
_IF_A_DVS128 = "If its addresses are laid out like a DVS128's, pass format='aedat1-dvs128'."


def decode_aedat1(data: Bytes, *, camera: str | None = None) -> np.ndarray:
    refuse_stand_in(data)
    if data[:10] != b"#!AER-DAT1" and camera is None:
        # By the specification it is version 1.0, but some programs write 2.0's records with no header.
        if data[:2] == b"#!" or aedat2.has_records_of(8, data):
            return aedat2.decode_aedat2(data)
        if not aedat2.has_records_of(_RECORD_BYTES, data):
            raise CorruptFileError(
                "This file has no #!AER-DAT line. Its times are out of order whether it is read as AEDAT 1.0 or 2.0. "
                "If it is in another format, pass format=."
            )
    if data[:9] == b"#!AER-DAT" and data[9:10] != b"1":
        raise not_a("AEDAT 1.0", "its first line names another version")
    start, chip = aedat2.read_header(data, _RECORD_BYTES)
    count, spare = divmod(len(data) - start, _RECORD_BYTES)
    records = np.zeros((count, 8), np.uint8)
    records[:, 2:] = np.frombuffer(data, np.uint8, count * _RECORD_BYTES, start).reshape(count, _RECORD_BYTES)
    if camera is None and count:
        _check_camera(records.view(">u4")[:, 0], chip)
    events = aedat2.events_of(records.reshape(-1), np.zeros(2, np.int64), davis=False)
    if spare:
        raise cut_short(events, f"its last record has {spare} of {_RECORD_BYTES} bytes")
    return events


def has_aedat1_records(head: bytes) -> bool:
    with contextlib.suppress(CorruptFileError):
        return not head.startswith(b"%") and aedat2.has_records_of(_RECORD_BYTES, head)
    return False


def _check_camera(addresses: np.ndarray, chip: str) -> None:
    if chip and not aedat2.is_one_dvs128(chip):
        raise unsupported(f"AEDAT 1.0 from a {chip}", _IF_A_DVS128)
    if misfit := aedat2.misfit_of_dvs128(addresses):
        raise unsupported(f"AEDAT 1.0 whose addresses {misfit}", _IF_A_DVS128)
    if not chip and not aedat2.span_a_dvs128(addresses):
        raise CorruptFileError(
            "This AEDAT 1.0 file names no chip, and its events cover only part of a DVS128, so it may be from "
            f"another sensor, such as a cochlea. {_IF_A_DVS128}"
        )


# The later versions are told by their first line, so the suffix is left with the files that have none.
AEDAT1 = Format("aedat1", decode_aedat1, ("aedat",), starts_with(b"#!AER-DAT1"))
AEDAT1_DVS128 = AEDAT1._variant("aedat1-dvs128", camera="dvs128")
