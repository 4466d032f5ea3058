"""What a format's writer declares, and what it is given."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tonicdp._base.checks import SensorSize


class Contents(NamedTuple):
    """The events that a writer is given, and what is known of them beforehand."""

    #: The events, a bounded number at a time. No piece is empty, and all values are within the writer's limits.
    pieces: Iterable[np.ndarray]
    #: The number of events. It and `last_us` are `None` if only going through the pieces tells.
    n_events: int | None
    #: The earliest and the latest time.
    first_us: int
    last_us: int | None
    sensor_size: SensorSize | None
    #: The fields to write, with the types that they have in the pieces.
    fields: dict[str, np.dtype]
    #: Takes a sentence that the user should read once the file is whole.
    tell: Callable[[str], None]
    #: Whether the user asked for compression. Only a writer with `can_compress` is ever asked.
    compress: bool = False


class Writer(NamedTuple):
    """How a format is written, and what it can hold. Events are checked against that before `write` sees them."""

    #: The format's name in messages, such as "EVT 3".
    title: str
    write: Callable[[Path, Contents], None]
    #: The suffixes that select it when `format=` is not given.
    suffixes: tuple[str, ...]
    #: The bits that x and y each have.
    coordinate_bits: int
    holds_size: bool = True
    holds_negative_times: bool = False
    holds_any_order: bool = False
    holds_one_dimension: bool = False
    holds_extra_fields: bool = False
    #: Whether every file of the format states a sensor's size.
    needs_size: bool = False
    #: Whether it takes `compress=True`.
    can_compress: bool = False

    @property
    def name(self) -> str:
        """What `format=` calls it, such as "evt3"."""
        return self.title.lower().replace(" ", "")
