"""A ZIP archive that holds one recording, which is unpacked into memory."""

import re
import zipfile
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from tonicdp._storage.byte_sources import ByteSource, HeldSource, as_file
from tonicdp._storage.placeholders import refuse_stand_in
from tonicdp.errors import CorruptFileError, TonicDPError
from tonicdp.io.format import SNIFFED_BYTES, Format
from tonicdp.io.opening import open_recording
from tonicdp.io.read import decode_events
from tonicdp.io.recordings.recording import Recording
from tonicdp.io.records import Bytes, check_expansion, not_a, unsupported
from tonicdp.io.registry import add_ours, known
from tonicdp.io.tables.choices import listed

_NOTES = re.compile(r"(?i)\..*|(?:readme|licen[cs]e|notes?|labels?)\.\w+")
_ENCRYPTED = 1


def _decode(data: Bytes, **options: Any) -> np.ndarray:
    return _read(HeldSource("", bytes(data)), **options)


def _read(source: ByteSource, member: str | None = None, **options: Any) -> np.ndarray:
    name, data = _unpacked(source, member)
    return decode_events(data, name, **options)


def _open(source: ByteSource, member: str | None = None, **options: Any) -> Recording:
    name, data = _unpacked(source, member)
    recording = open_recording(HeldSource(f"{source.name}/{name}", data), **options)
    vars(recording)["member"] = name, sorted(options.items())  # For cache keys.
    return recording


def _unpacked(source: ByteSource, member: str | None) -> tuple[str, bytes]:
    refuse_stand_in(source.read(0, SNIFFED_BYTES))
    try:
        with zipfile.ZipFile(as_file(source)) as archive:
            entry = archive.getinfo(_chosen(archive.namelist(), member))
            check_expansion(source.size, entry.file_size)
            if entry.flag_bits & _ENCRYPTED:
                raise unsupported("a ZIP archive with a password", "Unpack it, and read the recording inside.")
            with archive.open(entry) as file:
                return entry.filename, file.read(entry.file_size + 1)
    except TonicDPError:
        raise
    except NotImplementedError as error:
        raise unsupported(f"a kind of ZIP archive ({error})", "Unpack it, and read the recording inside.") from None
    except Exception as error:
        raise not_a("ZIP", error) from None


def _chosen(names: list[str], member: str | None) -> str:
    readable = [name for name in names if known().by_suffix(name) not in (None, ZIP)]
    recordings = [name for name in readable if not _NOTES.fullmatch(PurePosixPath(name).name)]
    if member in readable or (member is None and len(recordings) == 1):
        return member or recordings[0]
    if not recordings:
        raise CorruptFileError(
            f"This ZIP archive holds {listed(names)}. None of these has the suffix of a recording. Unpack it, and "
            "read the recording with format=."
        )
    cause = "several recordings" if member is None else f"no recording {member!r}"
    raise CorruptFileError(
        f"This ZIP archive holds {cause}. Pass member=, one of {listed(recordings)}, or open it with EventFolder."
    )


_OPTIONS = ("member", "time_unit", "columns", "group", "extra", "camera", "topic", "offset_unit")
# It is registered here, as it reads its member through the registry.
ZIP = add_ours(Format("zip", _decode, ("zip",), options=_OPTIONS, open=_open, read=_read))
