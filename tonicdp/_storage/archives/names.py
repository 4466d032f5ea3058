"""The ways in which one file's name comes to be spelled, on another system or after repacking."""

import re
import struct
import unicodedata
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence

MEND_NAMES = "Extract the archive on the system that made it, or make it again with UTF-8 names."

_JUNK = re.compile(r"/(?:__MACOSX/|\.+[^./])")
_UTF8_FLAG = 0x800
_UNICODE_PATH_FIELD = b"\x75\x70"
_FIELD_HEADER = struct.Struct("<2sH")  # The field's kind and length.


def is_junk(name: str) -> bool:
    """Return whether a member is something that a desktop left behind, such as `.DS_Store`."""
    return _JUNK.search(f"/{name}/") is not None


def composed(name: str) -> str:
    """Return the name with each accented letter as one character (NFC). macOS may store the accent apart."""
    return unicodedata.normalize("NFC", name)


def with_lower_suffix(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    if dot and "/" not in suffix:
        return stem + dot + suffix.lower()
    return name


class GarbledName(str):
    """A name from a ZIP archive whose encoding is unknown. Its letters beyond ASCII are wrong, and sort wrongly."""


def zip_names(archive: object, entries: Sequence[zipfile.ZipInfo]) -> list[str]:
    """Return the names that the entries had before they were zipped, with forward slashes."""
    names = []
    guessed = []
    for position, entry in enumerate(entries):
        name = _utf8_name(entry)
        if name is None:
            guessed.append(position)
        names.append((name or entry.filename).replace("\\", "/"))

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
    """Return whether a name has symbols or pieces of boxes, as those of another code page do when read as 437."""
    return not all(character.isascii() or character.isalpha() for character in name)


def _utf8_name(entry: zipfile.ZipInfo) -> str | None:
    """Return the entry's name, if it has it as UTF-8. `zip` writes that without the flag, others in an extra field."""
    if entry.flag_bits & _UTF8_FLAG:
        return entry.filename
    if entry.orig_filename.isascii() and _UNICODE_PATH_FIELD not in entry.extra:
        return entry.filename

    name = entry.orig_filename.encode("cp437")
    # The field counts only while it starts with version 1 and the CRC of the stored name.
    prefix = struct.pack("<BI", 1, zlib.crc32(name))
    for field in _extra_fields(entry.extra, _UNICODE_PATH_FIELD):
        if field.startswith(prefix):
            name = field.removeprefix(prefix) or name
            break
    try:
        return name.decode()
    except UnicodeDecodeError:
        return None


def _extra_fields(extra: bytes, wanted: bytes) -> Iterator[bytes]:
    """Yield the content of each extra field of one kind."""
    while len(extra) >= _FIELD_HEADER.size:
        kind, length = _FIELD_HEADER.unpack_from(extra)
        end = _FIELD_HEADER.size + length
        if kind == wanted:
            yield extra[_FIELD_HEADER.size : end]
        extra = extra[end:]
