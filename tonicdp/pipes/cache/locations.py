"""Where a cache's `(events, label)` samples lie in memory, so that compiled steps read them with no Python between."""

from typing import Any

import numpy as np

from tonicdp._kernels.locating import UNSEEN, WITH_ROWS, WITHOUT_ROWS, locate
from tonicdp._kernels.steps.sources import CACHE_ITEM
from tonicdp._storage.archives.inflating import c_functions
from tonicdp.events import EVENT_DTYPE, EVENT_DTYPE_1D

_DTYPES = {WITH_ROWS: EVENT_DTYPE, WITHOUT_ROWS: EVENT_DTYPE_1D}
_MOST_EVENTS_BOUNDED = 2**20


class _Items(np.ndarray):
    """It holds the mapping that its addresses point into, which so stays open for as long as any view of it is used."""

    mapping: Any


class Locations:
    """A table for `from_cache`, for one mapping of a cache's file. A slot's row is filled in when it is first read."""

    def __init__(self, data: Any, places: np.ndarray, salt: int) -> None:
        """`places` has each slot's offset, length and CRC."""
        self.data = data
        self._places = places
        self._salt = salt
        self._functions = c_functions() if data else None
        self._forms = np.full(len(places), UNSEEN, np.uint8)
        #: The most events in any slot that has been located.
        self._longest = 0
        self.labels = np.empty(len(places), np.int64)
        owner = _Items((len(places), CACHE_ITEM), np.int64)
        owner.mapping = data
        self.items = owner.view(np.ndarray)

    def dtype_of(self, slots: np.ndarray) -> np.dtype | None:
        """The type of these slots' events, if all have the same and their rows can be used."""
        if not self._is_readable():
            return None
        forms = self._forms.take(slots).tobytes()
        if UNSEEN in forms:
            self._locate(slots[np.frombuffer(forms, np.uint8) == UNSEEN])
            forms = self._forms.take(slots).tobytes()
        return _DTYPES.get(forms[0]) if forms.count(forms[0]) == len(forms) else None

    def dtype_at(self, slot: int) -> np.dtype | None:
        """As `dtype_of`, for one slot."""
        form = self._forms.item(slot)
        if form == UNSEEN:
            return self.dtype_of(np.array([slot]))
        return _DTYPES.get(form) if self._is_readable() else None

    def most_events(self, count: int) -> int | None:
        """A bound on the events of so many slots, if it is small. It is quicker than adding up their own numbers."""
        bound = count * self._longest
        return bound if bound <= _MOST_EVENTS_BOUNDED else None

    def _is_readable(self) -> bool:
        """Touching what was cut off a mapped file would kill the process."""
        return self._functions is not None and self.data.size() >= len(self.data)

    def _locate(self, slots: np.ndarray) -> None:
        functions: Any = self._functions
        data = np.frombuffer(self.data, np.uint8)
        found = locate(functions.libdeflate_crc32, data, self._places, self._salt, slots, self.items, self.labels)
        is_usable = np.isin(found, list(_DTYPES))
        self._longest = max(self._longest, int(self.items[slots[is_usable], 0].max(initial=0)))
        self._forms[slots] = found  # It comes last, as other threads then use the rows.
