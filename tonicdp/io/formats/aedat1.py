"""AEDAT 1.0: as 2.0 from a DVS128, with addresses of 16 bits, and often with no header."""

import contextlib

import numpy as np

from tonicdp._storage.placeholders import refuse_placeholder
from tonicdp.errors import CorruptFileError
from tonicdp.io.format import BuiltInFormat, starts_with
from tonicdp.io.formats import aedat2
from tonicdp.io.records import Bytes, cut_short, has_prefix, not_a, unsupported

_RECORD_BYTES = aedat2.AEDAT1_RECORD_BYTES
_IF_A_DVS128 = "If its addresses are laid out like a DVS128's, pass format='aedat1-dvs128'."


def decode_aedat1(data: Bytes, *, camera: str | None = None) -> np.ndarray:
    """Return the events in the bytes of an AEDAT 1.0 file. Unless `camera` is given, it has to look like a DVS128's."""
    refuse_placeholder(data)
    if not has_prefix(data, b"#!AER-DAT1") and camera is None:
        # By the specification it is version 1.0, but some programs write 2.0's records with no header.
        if has_prefix(data, b"#!") or aedat2.has_records_of(aedat2.RECORD_BYTES, data):
            return aedat2.decode_aedat2(data)
        if not aedat2.has_records_of(_RECORD_BYTES, data):
            raise CorruptFileError(
                "This file has no #!AER-DAT line. Its times are out of order whether it is read as AEDAT 1.0 or 2.0. "
                "If it is in another format, pass format=."
            )
    if has_prefix(data, b"#!AER-DAT") and not has_prefix(data, b"#!AER-DAT1"):
        raise not_a("AEDAT 1.0", "its first line names another version")
    start, chip = aedat2.read_header(data, _RECORD_BYTES)
    count, spare = divmod(len(data) - start, _RECORD_BYTES)
    stored = np.frombuffer(data, np.uint8, count * _RECORD_BYTES, start).reshape(count, _RECORD_BYTES)
    # With two zeros before each address, these are the records of AEDAT 2.0.
    records = np.zeros((count, aedat2.RECORD_BYTES), np.uint8)
    records[:, -_RECORD_BYTES:] = stored
    if camera is None and count > 0:
        addresses = records.view(">u4")[:, 0]
        _check_camera(addresses, chip)
    events = aedat2.events_of(records.reshape(-1), np.zeros(2, np.int64), davis=False)
    if spare:
        raise cut_short(events, f"its last record has {spare} of {_RECORD_BYTES} bytes")
    return events


def has_aedat1_records(head: bytes) -> bool:
    """Return whether a file with no version line looks like AEDAT 1.0."""
    if head.startswith(b"%"):  # That is Prophesee's header.
        return False
    with contextlib.suppress(CorruptFileError):
        return aedat2.has_records_of(_RECORD_BYTES, head)
    return False


def _check_camera(addresses: np.ndarray, chip: str) -> None:
    """Raise an error unless both the chip that the header names and the addresses are those of one DVS128."""
    if chip and not aedat2.is_one_dvs128(chip):
        raise unsupported(f"AEDAT 1.0 from a {chip}", _IF_A_DVS128)
    misfit = aedat2.misfit_of_dvs128(addresses)
    if misfit:
        raise unsupported(f"AEDAT 1.0 whose addresses {misfit}", _IF_A_DVS128)
    if not chip and not aedat2.span_a_dvs128(addresses):
        raise CorruptFileError(
            "This AEDAT 1.0 file names no chip, and its events cover only part of a DVS128, so it may be from "
            f"another sensor, such as a cochlea. {_IF_A_DVS128}"
        )


# The later versions are told by their first line, so the suffix is left with the files that have none.
AEDAT1 = BuiltInFormat("aedat1", decode_aedat1, suffixes=("aedat",), sniff=starts_with(b"#!AER-DAT1"))
AEDAT1_DVS128 = AEDAT1.variant("aedat1-dvs128", camera="dvs128")
