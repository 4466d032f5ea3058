"""Loading what installed packages add, once, at the first look-up."""

import importlib.metadata
import threading
import warnings
from collections.abc import Callable
from typing import Any


class Plugins:
    """The entry points of a group. `add(entry, loaded)` takes each one in. One that fails is only warned of."""

    def __init__(self, group: str, noun: str, add: Callable[[importlib.metadata.EntryPoint, Any], object]) -> None:
        self._group = group
        self._noun = noun
        self._add = add
        self._lock = threading.RLock()
        self._is_begun = False
        self._is_done = False

    def load(self) -> None:
        """Load the plugins, once. Other threads wait for that, while a plugin may itself make a look-up."""
        if self._is_done:
            return
        with self._lock:
            if self._is_begun:
                return
            self._is_begun = True
            try:
                entries = sorted(importlib.metadata.entry_points(group=self._group), key=lambda entry: entry.name)
                faults = [self._fault_in(entry) for entry in entries]
            finally:
                self._is_done = True
        for fault in faults:
            if fault is not None:
                warnings.warn(fault, stacklevel=2)

    def _fault_in(self, entry: importlib.metadata.EntryPoint) -> str | None:
        """Load one entry point. Returns the warning to give if it fails."""
        try:
            self._add(entry, entry.load())
        except (Exception, SystemExit) as error:
            return (
                f"The {self._noun} plugin {entry.name!r} ({entry.value}) is left out, as it raised "
                f"{type(error).__name__}: {error}. Update or uninstall its package."
            )
        return None
