"""Finding and removing the folders of caches.

It also runs as a program that sweeps up after a process, so it imports nothing of ours, which would load torch.
"""

import contextlib
import os
import re
import signal
import sys
import time
from pathlib import Path

import filelock

FOLDER_PREFIX = "tonicdp-cache-"
#: How many of a key's hexadecimal digits follow the prefix in a folder's name.
KEY_DIGITS = 32

_FOLDER_NAME = re.compile(rf"{FOLDER_PREFIX}[0-9a-f]{{{KEY_DIGITS}}}")
_OWN_FILE = re.compile(r"manifest\.json|records|table|adopted-by|\..*\.(?:lock|tmp)")


def caches_in(directory: Path, follow_links: bool = False) -> list[Path]:
    """Return the folders that hold a cache. By default a link is passed over, as what it leads to lies elsewhere."""
    folders = []
    for path in sorted(directory.glob(f"{FOLDER_PREFIX}*")):
        if _FOLDER_NAME.fullmatch(path.name) and path.is_dir() and (follow_links or not path.is_symlink()):
            folders.append(path)
    return folders


def own_files(folder: Path) -> list[Path]:
    """Return the files in a cache's folder that the cache itself made."""
    return [path for path in folder.glob("*") if _OWN_FILE.fullmatch(path.name) and path.is_file()]


def remove(folder: Path) -> None:
    """Delete a cache's own files, and its folder unless something else is in it."""
    for path in own_files(folder):
        path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        folder.rmdir()


def leases_lock(directory: Path) -> filelock.BaseFileLock:
    """Return the lock that is held while a lease is taken, or while the directory is swept."""
    return filelock.FileLock(directory / ".leases.lock", is_singleton=True)


def sweep(directory: Path) -> bool:
    """Remove the caches on which nobody holds a lease, and return whether the system let them all go."""
    is_clean = True
    with leases_lock(directory):
        for folder in caches_in(directory):
            try:
                if not any(_is_held(lease) for lease in folder.glob(".lease-*.lock")):
                    remove(folder)
            except PermissionError:
                is_clean = False
    return is_clean


def _is_held(path: Path) -> bool:
    try:
        with filelock.FileLock(path, timeout=0):
            return False
    except filelock.Timeout:
        return True


def _sweep_when_input_ends(directory: Path) -> None:
    """Wait in the background until the standard input is closed, and then sweep `directory`."""
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):  # A scheduler signals every process of a job.
        signal.signal(number, signal.SIG_IGN)
    if os.fork() == 0:  # The caller goes on, and has no child to wait for.
        os.chdir("/")
        sys.stdin.buffer.read()
        for pause in (0, 0.25):  # A dying process may close the pipe before it drops its locks.
            time.sleep(pause)
            if caches_in(directory):
                sweep(directory)


if __name__ == "__main__":
    _sweep_when_input_ends(Path(sys.argv[1]))
