"""Writing files so that nobody ever sees half of one."""

import contextlib
import hashlib
import os
import re
import threading
import time
import uuid
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock

from tonicdp._base.prefetch import in_threads
from tonicdp._storage.masking import without_secrets
from tonicdp._storage.stores import REQUESTS_AT_ONCE

PathLike = str | os.PathLike[str]

# `Path` leaves one of a URL's two slashes. A Windows drive has a single letter, and so is no scheme.
_URL = re.compile(r"[a-z][\w+.:-]+:[/\\]", re.IGNORECASE)
_PAUSES_FOR_OPEN_FILES = (0.01, 0.1, 0.4, 1.5)
_locks: weakref.WeakValueDictionary[tuple[int, int, Path], filelock.BaseFileLock] = weakref.WeakValueDictionary()


def is_url(path: object) -> bool:
    return _URL.match(str(path)) is not None


def absolute(path: PathLike) -> Path:
    """A place that we write to, with `~` expanded, safe against a later change of directory. A URL is refused."""
    if is_url(path):
        raise ValueError(
            f"{without_secrets(str(path))} is a URL, and remote stores are only read. This has to be a local path."
        )
    return Path(path).expanduser().absolute()


def file_states(paths: Iterable[Any]) -> list[Any]:
    """Values that differ once a file was written, even if its size and modification time were put back.

    Those of a `RemotePath` are the store's size and stamp.
    """
    paths = list(paths)
    remote = sum(not isinstance(path, str | os.PathLike) for path in paths)
    states = in_threads(_state, paths, min(remote, REQUESTS_AT_ONCE)) if remote > 1 else map(_state, paths)
    return [value for state in states for value in state]


def _state(path: Any) -> tuple[Any, ...]:
    if not isinstance(path, str | os.PathLike):
        return (remote := path.stat()).st_size, remote.stamp
    return (status := os.stat(path)).st_size, status.st_mtime_ns, status.st_ctime_ns  # noqa: PTH116 (quicker)


def user_cache(kind: str, original: object) -> Path:
    """Where to keep what belongs beside the path `original`, when that is read-only or remote."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (never raises)
    return Path(cache, "tonicdp", kind, hashlib.sha256(os.fsencode(str(original))).hexdigest()[:32])


def is_writable(folder: Path) -> bool:
    """Whether files can be made in `folder`. Windows calls every folder writable, so it takes a try to be sure."""
    if not os.access(folder, os.W_OK):
        return False
    probe = folder / f".{uuid.uuid4().hex[:8]}.tmp"  # tempfile would keep trying other names on Windows.
    try:
        probe.touch(exist_ok=False)
        probe.unlink()
    except OSError:
        return False
    return True


def lock_for(path: Path) -> filelock.BaseFileLock:
    """The re-entrant lock that all threads and processes take before they make `path`. It dies with its holder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Only one and the same object can be taken twice, and filelock's own singletons differ between its releases.
    owner = os.getpid(), threading.get_ident()
    return _locks.setdefault((*owner, path), filelock.FileLock(path.with_name(f".{path.name}.lock")))


def move(source: Path, target: Path) -> None:
    """`Path.replace`, with patience: Windows refuses it while a virus scanner or a reader has either file open."""
    for pause in _PAUSES_FOR_OPEN_FILES:
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(pause)
    source.replace(target)


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A temporary name beside `path`, which replaces it if the block ends well and is removed if not."""
    path.parent.mkdir(parents=True, exist_ok=True)
    staging = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield staging
        move(staging, path)
    finally:
        staging.unlink(missing_ok=True)
