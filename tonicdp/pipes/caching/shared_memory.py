"""Where `Pipe.in_memory` keeps its caches, and how each goes when its last user does."""

import contextlib
import os
import shutil
import tempfile
import uuid
import weakref
from pathlib import Path

import filelock

from tonicdp._storage import lock_for
from tonicdp.pipes.caching.store import caches_in, remove

_SHARED_MEMORY = Path("/dev/shm")


def directory_for(key: str, expected_bytes: int) -> Path:
    """Shared memory or, where that is missing or small as in a container, the folder for temporary files."""
    user = os.getuid() if hasattr(os, "getuid") else 0
    shared, temporary = (base / f"tonicdp-{user}" for base in (_SHARED_MEMORY, Path(tempfile.gettempdir())))
    has_room = os.access(_SHARED_MEMORY, os.W_OK) and shutil.disk_usage(_SHARED_MEMORY).free > 2 * expected_bytes
    begun = [directory for directory in (shared, temporary) if any(directory.glob(f"*-{key[:32]}"))]
    directory = begun[0] if begun else shared if has_room else temporary
    directory.mkdir(mode=0o700, exist_ok=True)
    if directory.lstat().st_uid != user:
        raise PermissionError(f"{directory} is another user's. Use cache(directory) in place of in_memory().")
    return directory


class Lease:
    """Keeps a cache while it lives. It is a lock, so it also ends with a process that is killed."""

    def __init__(self, folder: Path) -> None:
        with lock_for(folder.parent / "leases"):
            folder.mkdir(exist_ok=True)
            lock = filelock.FileLock(folder / f".lease-{uuid.uuid4().hex}.lock", thread_local=False)
            lock.acquire()
            _sweep(folder.parent)
        weakref.finalize(self, _end, lock, folder.parent, os.getpid())


def _end(lock: filelock.BaseFileLock, directory: Path, owner: int) -> None:
    if os.getpid() == owner:
        lock.release()
        with contextlib.suppress(OSError), lock_for(directory / "leases"):
            _sweep(directory)


def _sweep(directory: Path) -> None:
    for folder in caches_in(directory):
        if not any(map(_is_held, folder.glob(".lease-*.lock"))):
            remove(folder)


def _is_held(path: Path) -> bool:
    try:
        with filelock.FileLock(path, timeout=0):
            return False
    except filelock.Timeout:
        return True
