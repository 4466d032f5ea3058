"""Keeping Python's cycle collector out of work that makes many objects and no garbage."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the cycle collector. With torch loaded, a full collection outlasts the import or listing that starts it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if gc.get_freeze_count() == 0:  # This files the new objects as old ones, without looking at them.
                gc.freeze()
                gc.unfreeze()
            gc.enable()
