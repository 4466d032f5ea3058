"""Keeping the index of very many files in the user's cache, until an archive or a folder that it lists changes."""

import contextlib
import json
import os
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tonicdp._storage.byte_sources import file_states
from tonicdp._storage.files import staged, user_cache

_FORMAT = 1
#: Fewer files are listed in under a second.
MANY = 50_000
#: A folder that changed this lately could change again within one tick of its clock.
_SETTLED_NS = 2 * 10**9
_UNREADABLE = (OSError, ValueError, LookupError, EOFError, zipfile.BadZipFile)


class SavedListing:
    """The file that holds the index of what `pattern` matches in some archives and folders. Make it before listing."""

    def __init__(self, places: Sequence[Path], pattern: str) -> None:
        self.places = places
        self._began = time.time_ns()
        self._key = json.dumps([_FORMAT, pattern, [str(place) for place in places]])
        self.path = user_cache("listings", self._key).with_suffix(".npz")

    def load(self) -> tuple[dict[str, Any], dict[str, np.ndarray]] | None:
        """Return the facts and arrays that were saved, if they still hold."""
        with contextlib.suppress(*_UNREADABLE), self.path.open("rb") as file, np.load(file) as arrays:
            key, watched, states, facts = json.loads(arrays["about"].tobytes())
            if key == self._key and file_states(watched) == states:
                return facts, {name: arrays[name] for name in arrays.files}
        return None

    def save(self, facts: dict[str, Any], arrays: dict[str, Any], containers: Sequence[str]) -> None:
        """Save the index, unless its files may have changed while they were listed. A failure only costs time."""
        with contextlib.suppress(OSError):
            # A folder's times change whenever a file in it comes or goes.
            folders = [folder for place in self.places for folder, *_ in os.walk(place, followlinks=True)]
            if any(Path(folder).stat().st_mtime_ns > self._began - _SETTLED_NS for folder in folders):
                return
            # The dataset's folder is not watched. It holds our own notes, which come and go.
            parents = {parent for place in self.places for parent in place.parents}
            unpacked = [container for container in containers if Path(container) not in parents]
            places = [str(place) for place in self.places]
            watched = list(dict.fromkeys(places + folders + unpacked))
            if any(place.stat().st_mtime_ns > self._began for place in self.places):
                return
            about = json.dumps([self._key, watched, file_states(watched), facts]).encode()
            with staged(self.path) as staging, staging.open("wb") as file:
                np.savez(file, about=np.frombuffer(about, np.uint8), **arrays)
