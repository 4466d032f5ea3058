"""Where `Pipe.in_memory` keeps its caches, and how each goes when its last user does."""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
import weakref
from pathlib import Path

import filelock

from tonicdp._base.collector import collector_paused
from tonicdp.pipes.cache import folders
from tonicdp.pipes.cache.store import Store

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

    def __init__(self, store: Store) -> None:
        directory = store.folder.parent
        _sweep_after(os.getpid(), directory)
        # A lease that was collected meanwhile would sweep this folder away, or sweep within a sweep.
        with collector_paused(), folders.leases_lock(directory):
            store.folder.mkdir(exist_ok=True)
            lock = filelock.FileLock(store.folder / f".lease-{uuid.uuid4().hex}.lock", thread_local=False)
            lock.acquire()
            folders.sweep(directory)
        weakref.finalize(self, _end, lock, store, os.getpid())


def _end(lock: filelock.BaseFileLock, store: Store, owner: int) -> None:
    if os.getpid() == owner:
        lock.release()
        with collector_paused(), contextlib.suppress(OSError):
            if not folders.sweep(store.folder.parent):  # Windows deletes no file that is mapped.
                store.data = b""
                folders.sweep(store.folder.parent)


@functools.cache
def _sweep_after(process: int, directory: Path) -> None:
    """Start a small process that sweeps once this one has ended, in whatever way. It needs no signal handler.

    It waits for the end of a pipe that this process, and any fork of it, keeps open for life.
    """
    if not hasattr(os, "fork") or not sys.executable or getattr(sys, "frozen", False):
        return
    reading, _ = os.pipe()
    with contextlib.suppress(OSError), os.fdopen(reading, "rb") as pipe:
        subprocess.run(
            [sys.executable, "-S", "-P", folders.__file__, directory],
            stdin=pipe,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            start_new_session=True,
            check=False,
        )
