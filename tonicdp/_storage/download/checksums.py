"""Hashing a file once, and remembering the result until the file changes."""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tonicdp._storage.archives.places import opened
from tonicdp._storage.files import file_states, staged, user_cache
from tonicdp._storage.remote import Location

_RECORD_FORMAT = 1


class Checksum(NamedTuple):
    algorithm: str
    digest: str

    @classmethod
    def best_of(cls, sha256: str | None, md5: str | None) -> "Checksum | None":
        for algorithm, digest, digits in ("sha256", sha256, 64), ("md5", md5, 32):
            if digest is not None:
                if not re.fullmatch(f"[0-9a-fA-F]{{{digits}}}", digest):
                    raise ValueError(f"{algorithm} must be {digits} hexadecimal digits, not {digest!r}.")
                return cls(algorithm, digest.lower())
        return None

    @property
    def label(self) -> str:
        return "SHA-256" if self.algorithm == "sha256" else "MD5"

    def mismatch(self, found: str) -> str:
        return f"has {self.label} {found}, not the published {self.digest}"


def digest_of(path: Path, algorithm: str) -> str:
    """The file's hash: remembered if the file is as it was, and otherwise computed and remembered."""
    for record_path in _record_paths(path):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            record = json.loads(record_path.read_text())
            if record["format"] == _RECORD_FORMAT and record["file"] == _identity(path):
                return str(record[algorithm])
    return hash_afresh(path, algorithm)


def hash_afresh(path: Location, algorithm: str) -> str:
    before = _identity(path)
    with opened(path) as file:
        digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()  # type: ignore[call-overload]
    if isinstance(path, Path) and _identity(path) == before:
        remember(path, algorithm, digest)
    return digest


def remember(path: Path, algorithm: str, digest: str) -> None:
    record = {"format": _RECORD_FORMAT, "file": _identity(path), algorithm: digest}
    for record_path in _record_paths(path):
        with contextlib.suppress(OSError), staged(record_path) as staging:
            staging.write_text(json.dumps(record))
            return


def _identity(path: Location) -> dict[str, int]:
    return dict(zip(("size", "modified", "changed"), file_states([path]), strict=False))


def _record_paths(path: Path) -> Iterator[Path]:
    """Beside the file or, for a read-only folder, in the user's cache."""
    yield path.with_name(f".{path.name}.tonicdp.json")
    yield user_cache("checksums", path)
