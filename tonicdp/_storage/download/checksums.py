"""Checking a file: by a hash, which is remembered until the file changes, or else by its type."""

import contextlib
import gzip
import hashlib
import json
import os
import zipfile
import zlib
from pathlib import Path

from tonicdp._storage.byte_sources import file_states, opened
from tonicdp._storage.files import staged, user_cache
from tonicdp._storage.remote import Location

GZIP_SIGNATURE = b"\x1f\x8b"
GZIP_SUFFIXES = (".gz", ".tgz")

_NOTE_FORMAT = 1
_SIGNATURES = {
    ".gz": GZIP_SIGNATURE,
    ".tgz": GZIP_SIGNATURE,
    ".h5": b"\x89HDF",
    ".hdf5": b"\x89HDF",
    ".npy": b"\x93NUMPY",
}


def digest_of(path: Path, algorithm: str) -> str:
    """Return the file's hash: from its note if the file is as it was, and otherwise computed."""
    for note_path in _note_paths(path):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            note = json.loads(note_path.read_text())
            if note["format"] == _NOTE_FORMAT and note["file"] == _state_of(path):
                return str(note[algorithm])
    return hash_afresh(path, algorithm)


def hash_afresh(path: Location, algorithm: str) -> str:
    """Compute the file's hash. That of a local file is remembered, unless the file changed meanwhile."""
    before = _state_of(path)
    hasher = hashlib.new(algorithm, usedforsecurity=False)
    with opened(path) as file:
        hashlib.file_digest(file, lambda: hasher)  # type: ignore[call-overload]
    digest = hasher.hexdigest()
    if isinstance(path, Path) and _state_of(path) == before:
        remember(path, algorithm, digest)
    return digest


def remember(path: Path, algorithm: str, digest: str) -> None:
    """Write a note of the file's hash, in the first place that can be written."""
    note = {"format": _NOTE_FORMAT, "file": _state_of(path), algorithm: digest}
    for note_path in _note_paths(path):
        with contextlib.suppress(OSError), staged(note_path) as staging:
            staging.write_text(json.dumps(note))
            return


def _state_of(path: Location) -> dict[str, int]:
    return dict(zip(("size", "modified", "changed"), file_states([path]), strict=False))


def _note_paths(path: Path) -> list[Path]:
    """Return where a note may be: beside the file or, for a read-only folder, in the user's cache."""
    return [path.with_name(f".{path.name}.tonicdp.json"), user_cache("checksums", path)]


def is_of_type(path: Location, suffix: str, thorough: bool) -> bool:
    """Return whether a file is of the type that `suffix` names, which is all that can be checked without a hash.

    A gzip file shows that it is cut short only when it is inflated, which `thorough` allows.
    """
    with opened(path) as file:
        if suffix in (".zip", ".npz"):
            return zipfile.is_zipfile(file)
        if not file.read(8).startswith(_SIGNATURES.get(suffix, b"")):
            return False
    if thorough and suffix in GZIP_SUFFIXES:
        return _inflates_to_its_end(path)
    return True


def _inflates_to_its_end(path: Location) -> bool:
    try:
        with opened(path) as stored, gzip.open(stored) as file:
            file.seek(0, os.SEEK_END)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        return False
    return True
