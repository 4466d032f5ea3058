"""The format "zip": an archive that holds one recording, which is unpacked into memory.

It lies above the other formats and registers itself, as it reads its member through the general readers.
"""

import contextlib
import re
import zipfile
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from tonicdp._storage.byte_sources import ByteSource, HeldSource, as_file
from tonicdp._storage.placeholders import refuse_placeholder
from tonicdp.errors import CorruptFileError, TonicDPError
from tonicdp.io.format import SNIFFED_BYTES, BuiltInFormat
from tonicdp.io.opening import open_recording
from tonicdp.io.read import decode_events
from tonicdp.io.recordings.recording import Recording
from tonicdp.io.records import Bytes, check_expansion, not_a, unsupported
from tonicdp.io.registry import known, register_format
from tonicdp.io.tables.column_names import listed

#: Hidden files and notes, which are no recordings even with a suffix such as .txt.
_NOT_A_RECORDING = re.compile(r"(?i)\..*|(?:readme|licen[cs]e|notes?|labels?)\.\w+")
_ENCRYPTED_FLAG = 1
_UNPACK = "Unpack it, and read the recording inside."


def _decode(data: Bytes, **options: Any) -> np.ndarray:
    return _read(HeldSource("", bytes(data)), **options)


def _read(source: ByteSource, member: str | None = None, **options: Any) -> np.ndarray:
    name, data = _unpack(source, member)
    with _advising_to_unpack():
        return decode_events(data, name, **options)


def _open(source: ByteSource, member: str | None = None, **options: Any) -> Recording:
    name, data = _unpack(source, member)
    with _advising_to_unpack():
        return open_recording(HeldSource(f"{source.name}/{name}", data), **options)


@contextlib.contextmanager
def _advising_to_unpack() -> Iterator[None]:
    """Complete the advice to pass `format=`, which would be taken as the archive's format and not its member's."""
    try:
        yield
    except CorruptFileError as error:
        if "format=" not in str(error):
            raise
        raise CorruptFileError(f"{error} Unpack the ZIP archive first, as format= does not reach into it.") from None


def _unpack(source: ByteSource, member: str | None) -> tuple[str, bytes]:
    """Return the name and the bytes of the archive's recording."""
    refuse_placeholder(source.read(0, SNIFFED_BYTES))
    try:
        with zipfile.ZipFile(as_file(source)) as archive:
            entry = archive.getinfo(_choose_member(archive.namelist(), member))
            check_expansion(source.size, entry.file_size)
            if entry.flag_bits & _ENCRYPTED_FLAG:
                raise unsupported("a ZIP archive with a password", _UNPACK)
            with archive.open(entry) as file:
                return entry.filename, file.read(entry.file_size + 1)
    except TonicDPError:
        raise
    except NotImplementedError as error:
        raise unsupported(f"a kind of ZIP archive ({error})", _UNPACK) from None
    except Exception as error:
        raise not_a("ZIP", error) from None


def _choose_member(names: list[str], member: str | None) -> str:
    """Return `member` if it can be read, or else the archive's only recording."""
    readable = [name for name in names if known().by_suffix(name) not in (None, ZIP)]
    recordings = [name for name in readable if not _NOT_A_RECORDING.fullmatch(PurePosixPath(name).name)]
    if member is not None and member in readable:
        return member
    if member is None and len(recordings) == 1:
        return recordings[0]
    if not recordings:
        raise CorruptFileError(
            f"This ZIP archive holds {listed(names)}. None of these has the suffix of a recording. Unpack it, and "
            "read the recording with format=."
        )
    cause = "several recordings" if member is None else f"no recording {member!r}"
    raise CorruptFileError(
        f"This ZIP archive holds {cause}. Pass member=, one of {listed(recordings)}, or open it with EventFolder."
    )


ZIP = BuiltInFormat(
    "zip",
    _decode,
    suffixes=("zip",),
    options=("member", "time_unit", "columns", "group", "extra", "camera", "topic", "offset_unit"),
    open=_open,
    read=_read,
)
register_format(ZIP)
