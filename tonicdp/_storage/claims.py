"""Temporary names that belong to a living process, so that what a killed one left can be told apart and removed.

The writers of `NAME` work in the hidden folder `.NAME.tonicdp.tmp` beside it. So finding what they left never takes a
listing of the folder around, which may hold a million files. Each has a file to write and a claim, which is an empty
file that it keeps open and locked. The system frees that lock when the process dies.
"""

import contextlib
import os
import platform
import re
import sys
import time
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

if sys.platform != "win32":
    import fcntl

#: The machine, and a random number.
_CLAIM_NAME = re.compile(r"[0-9a-f]{8}-[0-9a-f]{16}\.claim")
_THIS_MACHINE = f"{zlib.crc32(os.fsencode(platform.node())):08x}"
# Some shared file systems keep each machine's locks apart, so another's files also have to lie idle this long.
_IDLE_SECONDS = 600
_ATTEMPTS = 20


@contextlib.contextmanager
def claimed_name(path: Path) -> Iterator[Path]:
    """Yield an unused name from which a file can be moved to `path`. What killed writers of `path` left is removed."""
    folder = path.with_name(f".{path.name}.tonicdp.tmp")
    _clear(folder)
    claim = _new_claim(folder)
    try:
        if claim is None:  # The folder may be another user's.
            yield path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
        else:
            yield Path(claim.name).with_suffix(".tmp")
    finally:
        if claim is not None:
            claim.close()
            with contextlib.suppress(OSError):
                Path(claim.name).unlink()
        with contextlib.suppress(OSError):  # Another writer is still in it.
            folder.rmdir()


def _new_claim(folder: Path) -> IO[bytes] | None:
    """Return a claim that is open and locked, or `None` if none can be made in `folder`."""
    for _ in range(_ATTEMPTS):
        path = folder / f"{_THIS_MACHINE}-{uuid.uuid4().hex[:16]}.claim"
        try:
            folder.mkdir(exist_ok=True)
            claim = path.open("xb")
        except (FileNotFoundError, FileExistsError):  # A writer that has just finished took the folder away.
            continue
        except OSError:
            return None
        if sys.platform != "win32":
            with contextlib.suppress(OSError):  # Where there are no locks, nobody can take this one either.
                fcntl.flock(claim, fcntl.LOCK_EX)
        if path.exists():
            return claim
        claim.close()  # Until it was locked, it looked like a dead writer's.
    return None


def _clear(folder: Path) -> None:
    """Remove the files of the dead writers in `folder`."""
    try:
        claims = [path for path in folder.iterdir() if _CLAIM_NAME.fullmatch(path.name)]
    except OSError:
        return
    for claim in claims:
        with contextlib.suppress(OSError):
            if claim.name.startswith(_THIS_MACHINE) or _is_idle(claim):
                _remove_unless_held(claim)


def _is_idle(claim: Path) -> bool:
    written = claim.with_suffix(".tmp")
    newest = written if written.exists() else claim
    return time.time() - newest.stat().st_mtime > _IDLE_SECONDS


def _remove_unless_held(claim: Path) -> None:
    """Remove a claim and its file. Raise an `OSError` instead if their writer is alive."""
    written = claim.with_suffix(".tmp")
    if sys.platform == "win32":
        claim.unlink()  # Windows refuses this while the claim is open.
        written.unlink(missing_ok=True)
    else:
        with claim.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            written.unlink(missing_ok=True)
            claim.unlink()
