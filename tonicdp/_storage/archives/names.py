"""The ways in which one file's name comes to be spelled, on another system or after repacking."""

import struct
import unicodedata
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence

MEND_NAMES = "Extract the archive on the system that made it, or make it again with UTF-8 names."

_UTF8_FLAG = 0x800
UNICODE_PATH_FIELD = b"\x75\x70"
_FIELD_HEADER = struct.Struct("<2sH")  # The field's kind and length.


def composed(name: str) -> str:
    """With each accented letter as one character (NFC). macOS may store the letter and the accent apart."""
    return unicodedata.normalize("NFC", name)


def with_lower_suffix(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem + dot + suffix.lower() if dot and "/" not in suffix else name


class GarbledName(str):
    """A name from a ZIP archive whose encoding is unknown. Its letters beyond ASCII are wrong, and sort wrongly."""


def zip_names(archive: object, entries: Sequence[zipfile.ZipInfo]) -> list[str]:
    """The names that the entries had before they were zipped, with forward slashes."""
    stated = [_stated_name(entry) for entry in entries]
    names = [(name or entry.filename).replace("\\", "/") for entry, name in zip(entries, stated, strict=True)]
    guessed = [position for position, name in enumerate(stated) if name is None]
    example = next((names[position] for position in guessed if _has_symbols(names[position])), None)
    if example is not None:
        warnings.warn(
            f"{archive} does not say how its names are encoded, and they are not UTF-8. They are read as code "
            f"page 437, which gives names such as {example!r}. {MEND_NAMES}",
            stacklevel=2,
        )
        for position in guessed:
            names[position] = GarbledName(names[position])
    return names


def _has_symbols(name: str) -> bool:
    """Read as code page 437, names in another code page come out as symbols and pieces of boxes."""
    return not all(each.isascii() or each.isalpha() for each in name)


def _stated_name(entry: zipfile.ZipInfo) -> str | None:
    """The name, if the entry has it as UTF-8. `zip` writes that without the flag, and others in an extra field."""
    if entry.flag_bits & _UTF8_FLAG or (entry.orig_filename.isascii() and UNICODE_PATH_FIELD not in entry.extra):
        return entry.filename
    stored = entry.orig_filename.encode("cp437")
    # The field counts only while it has version 1 and the CRC of the stored name.
    head = struct.pack("<BI", 1, zlib.crc32(stored))
    in_field = (data[len(head) :] for data in extra_fields(entry.extra, UNICODE_PATH_FIELD) if data.startswith(head))
    try:
        return (next(in_field, b"") or stored).decode()
    except UnicodeDecodeError:
        return None


def extra_fields(extra: bytes, wanted: bytes) -> Iterator[bytes]:
    while len(extra) >= _FIELD_HEADER.size:
        kind, length = _FIELD_HEADER.unpack_from(extra)
        data, extra = extra[_FIELD_HEADER.size :][:length], extra[_FIELD_HEADER.size + length :]
        if kind == wanted:
            yield data
