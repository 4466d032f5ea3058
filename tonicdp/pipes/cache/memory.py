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
from tonicdp.pipes.cache.store import RecordStore

_SHARED_MEMORY = Path("/dev/shm")


def directory_for(key: str, expected_bytes: int) -> Path:
    """Return the directory for a cache in memory.

    It is in shared memory or, where that is missing or small as in a container, in the folder for temporary files.
    A cache that another process has begun stays where it is.
    """
    user = os.getuid() if hasattr(os, "getuid") else 0
    shared = _SHARED_MEMORY / f"tonicdp-{user}"
    temporary = Path(tempfile.gettempdir(), f"tonicdp-{user}")
    name = folders.FOLDER_PREFIX + RecordStore.shortened(key)
    if any(shared.glob(name)):
        directory = shared
    elif any(temporary.glob(name)):
        directory = temporary
    elif os.access(_SHARED_MEMORY, os.W_OK) and shutil.disk_usage(_SHARED_MEMORY).free > 2 * expected_bytes:
        directory = shared
    else:
        directory = temporary
    directory.mkdir(mode=0o700, exist_ok=True)
    if directory.lstat().st_uid != user:
        raise PermissionError(f"{directory} is another user's. Use cache(directory) in place of in_memory().")
    return directory


class Lease:
    """A hold on a cache in memory, which is removed once no lease is left.

    A lease is a file lock, so it also ends with a process that is killed.
    """

    def __init__(self, store: RecordStore) -> None:
        directory = store.folder.parent
        _start_sweeper(os.getpid(), directory)
        # A lease that was collected meanwhile would sweep this folder away, or sweep within a sweep.
        with collector_paused(), folders.leases_lock(directory):
            store.folder.mkdir(exist_ok=True)
            lock = filelock.FileLock(store.folder / f".lease-{uuid.uuid4().hex}.lock", thread_local=False)
            lock.acquire()
            folders.sweep(directory)
        weakref.finalize(self, _end_lease, lock, store, os.getpid())


def _end_lease(lock: filelock.BaseFileLock, store: RecordStore, owner: int) -> None:
    if os.getpid() != owner:  # A fork inherits the lease, but does not own it.
        return
    lock.release()
    with collector_paused(), contextlib.suppress(OSError):
        if not folders.sweep(store.folder.parent):  # Windows deletes no file that is mapped.
            store.data = b""
            folders.sweep(store.folder.parent)


@functools.cache
def _start_sweeper(process: int, directory: Path) -> None:
    """Start a small process that sweeps once this one has ended, in whatever way. It needs no signal handler.

    It waits for the end of a pipe that this process, and any fork of it, keeps open for life. `process` is the
    caller's id, so that each process starts one for each directory.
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
            env=os.environ | {"PYTHONPATH": os.pathsep.join(str(folder) for folder in sys.path)},
            start_new_session=True,
            check=False,
        )
