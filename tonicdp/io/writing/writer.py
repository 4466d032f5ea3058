"""What a format's writer declares, and what it is given."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tonicdp._base.checks import SensorSize


class Contents(NamedTuple):
    #: The events, a bounded number at a time. No piece is empty, and all values are within the writer's limits.
    pieces: Iterable[np.ndarray]
    #: `None`, as is `last_us`, if only going through the pieces tells.
    n_events: int | None
    #: The earliest and the latest time.
    first_us: int
    last_us: int | None
    sensor_size: SensorSize | None
    #: The fields to write, with the types that they have in the pieces.
    fields: dict[str, np.dtype]
    #: Takes a sentence that the user should read once the file is whole.
    tell: Callable[[str], None]


class Writer(NamedTuple):
    title: str
    write: Callable[[Path, Contents], None]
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
