"""Keeping Python's cycle collector out of a piece of work."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the cycle collector."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def making_lasting_objects() -> Iterator[None]:
    """Pause the collector for an import or a listing, which a full collection would outlast once torch is loaded.

    It is too slow for each read: in a worker process, counting the frozen objects takes milliseconds.
    """
    was_enabled = gc.isenabled()
    with collector_paused():
        yield
        if was_enabled and gc.get_freeze_count() == 0:  # This files the new objects as old ones, unexamined.
            gc.freeze()
            gc.unfreeze()
