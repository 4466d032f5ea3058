"""Local paths, and writing files so that nobody ever sees half of one."""

import contextlib
import errno
import hashlib
import os
import re
import threading
import time
import uuid
import weakref
from collections.abc import Iterator
from pathlib import Path

import filelock

from tonicdp._storage.claims import claimed_name
from tonicdp._storage.masking import without_secrets

PathLike = str | os.PathLike[str]

# `Path` leaves one of a URL's two slashes. A Windows drive has a single letter, and so is no scheme.
_URL = re.compile(r"[a-z][\w+.:-]+:[/\\]", re.IGNORECASE)
_PAUSES_FOR_OPEN_FILES = (0.01, 0.1, 0.4, 1.5)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
#: By process, thread and path.
_locks: weakref.WeakValueDictionary[tuple[int, int, Path], filelock.BaseFileLock] = weakref.WeakValueDictionary()


def is_url(path: object) -> bool:
    return _URL.match(str(path)) is not None


def absolute(path: PathLike) -> Path:
    """Return a local path with `~` expanded, safe against a later change of directory. A URL is refused."""
    if is_url(path):
        raise ValueError(
            f"{without_secrets(str(path))} is a URL, and remote stores are only read. This has to be a local path."
        )
    if isinstance(path, Path) and path.is_absolute():  # Making it anew would take as long as opening it.
        return path
    return Path(path).expanduser().absolute()


def user_cache(kind: str, original: object) -> Path:
    """Return a path in the user's cache for what belongs beside `original`, when that is read-only or remote."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (never raises)
    digest = hashlib.sha256(os.fsencode(str(original))).hexdigest()
    return Path(cache, "tonicdp", kind, digest[:32])


def is_writable(folder: Path) -> bool:
    """Return whether files can be made in `folder`. Windows calls every folder writable, so this makes one."""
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
    """Return the lock that all threads and processes take before they make `path`.

    It is re-entrant, and is released if its holder dies.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # Only one and the same object can be taken twice, and filelock's own singletons differ between its releases.
    key = (os.getpid(), threading.get_ident(), path)
    return _locks.setdefault(key, filelock.FileLock(path.with_name(f".{path.name}.lock")))


def move(source: Path, target: Path) -> None:
    """Call `Path.replace`, with retries: Windows refuses it while a virus scanner or a reader has either file open."""
    for pause in _PAUSES_FOR_OPEN_FILES:
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(pause)
    source.replace(target)


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a temporary name. That file replaces `path` if the block ends well, and is removed if not.

    If the process is killed, the next write of `path` removes it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with claimed_name(path) as staging:
        try:
            yield staging
            move(staging, path)
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            message = f"{path} was not written: {os.strerror(error.errno)}. Make room, or write to another disk."
            raise OSError(error.errno, message) from error
        finally:
            staging.unlink(missing_ok=True)


def readable_size(name: str, file_size: int, offset: int, size: int) -> int:
    """Return how many of the `size` bytes from `offset` on lie within a file. `name` is for the error message."""
    if offset < 0 or size < 0:
        raise ValueError(f"A read of {name} needs an offset and a size from 0, not {offset} and {size}.")
    return int(max(min(size, file_size - offset), 0))
