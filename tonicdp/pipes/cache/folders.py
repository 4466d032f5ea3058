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

_NAME = re.compile(r"tonicdp-cache-[0-9a-f]{32}")
_OWN_FILE = re.compile(r"manifest\.json|records|table|\..*\.(?:lock|tmp)")


def caches_in(directory: Path) -> list[Path]:
    """The folders that hold a cache. A link is passed over, as what it leads to lies elsewhere."""
    named = (path for path in directory.glob("tonicdp-cache-*") if _NAME.fullmatch(path.name))
    return sorted(path for path in named if path.is_dir() and not path.is_symlink())


def own_files(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*") if _OWN_FILE.fullmatch(path.name) and path.is_file()]


def remove(folder: Path) -> None:
    """Delete a cache's own files, and its folder unless something else is in it."""
    for path in own_files(folder):
        path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        folder.rmdir()


def leases_lock(directory: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(directory / ".leases.lock", is_singleton=True)


def sweep(directory: Path) -> bool:
    """Remove the caches on which nobody holds a lease, and say whether the system let them all go."""
    is_clean = True
    with leases_lock(directory):
        for folder in caches_in(directory):
            try:
                if not any(map(_is_held, folder.glob(".lease-*.lock"))):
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
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:  # A scheduler signals every process of a job.
        signal.signal(number, signal.SIG_IGN)
    if os.fork() == 0:  # The caller goes on, and has no child to wait for.
        os.chdir("/")
        sys.stdin.buffer.read()
        for pause in 0, 0.25:  # A dying process may close the pipe before it drops its locks.
            time.sleep(pause)
            if caches_in(directory):
                sweep(directory)


if __name__ == "__main__":
    _sweep_when_input_ends(Path(sys.argv[1]))
