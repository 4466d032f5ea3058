"""Writing files so that nobody ever sees half of one."""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock

PathLike = str | os.PathLike[str]


def absolute(path: PathLike) -> Path:
    """`path` with `~` expanded, safe against a later change of directory."""
    return Path(path).expanduser().absolute()


def file_states(paths: Iterable[PathLike]) -> list[int]:
    """Numbers that differ once a file was written, even if its size and modification time were put back."""
    return [
        number for status in map(os.stat, paths) for number in (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    ]


def user_cache(kind: str, original: Path) -> Path:
    """Where to keep what belongs beside `original`, when that folder is read-only."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (never raises)
    return Path(cache, "tonicdp", kind, hashlib.sha256(os.fsencode(original)).hexdigest()[:32])


def lock_for(path: Path) -> filelock.BaseFileLock:
    """The re-entrant lock that all threads and processes take before they make `path`. It dies with its holder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(path.with_name(f".{path.name}.lock"), is_singleton=True)


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A temporary name beside `path`, which replaces it if the block ends well and is removed if not."""
    path.parent.mkdir(parents=True, exist_ok=True)
    staging = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield staging
        staging.replace(path)
    finally:
        staging.unlink(missing_ok=True)
