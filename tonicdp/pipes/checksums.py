"""Hashing a file once, and remembering the result until the file changes."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from tonicdp._storage import staged

_RECORD_FORMAT = 1


def digest_of(path: Path, algorithm: str) -> str:
    """The file's hash: remembered if the file is as it was, and otherwise computed and remembered."""
    before = _identity(path)
    for record_path in _record_paths(path):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            record = json.loads(record_path.read_text())
            if record["format"] == _RECORD_FORMAT and record["file"] == before:
                return str(record[algorithm])
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()
    if _identity(path) == before:
        remember(path, algorithm, digest)
    return digest


def remember(path: Path, algorithm: str, digest: str) -> None:
    record = {"format": _RECORD_FORMAT, "file": _identity(path), algorithm: digest}
    for record_path in _record_paths(path):
        with contextlib.suppress(OSError), staged(record_path) as staging:
            staging.write_text(json.dumps(record))
            return


def _identity(path: Path) -> dict[str, int]:
    status = path.stat()
    # The change time also catches a rewrite that restores the modification time, as `cp -p` does.
    return {"size": status.st_size, "modified": status.st_mtime_ns, "changed": status.st_ctime_ns}


def _record_paths(path: Path) -> Iterator[Path]:
    """Beside the file or, for a read-only folder, in the user's cache."""
    yield path.with_name(f".{path.name}.tonicdp.json")
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (never raises)
    yield Path(cache, "tonicdp", "checksums", hashlib.sha256(os.fsencode(path)).hexdigest() + ".json")
