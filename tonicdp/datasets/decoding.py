"""What several datasets' declarations have in common."""

import numpy as np

from tonicdp.batch.rows import batched_by
from tonicdp.events import validate_events
from tonicdp.io import decode_atis, decode_npz
from tonicdp.io.format import reads
from tonicdp.io.formats.atis import ATIS, decode_many
from tonicdp.io.formats.tables import NPZ

_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
DIGITS = {str(digit): f"{digit} - {word}" for digit, word in enumerate(_WORDS)}


def figshare(file_id: int) -> list[str]:
    """The API's address comes first, as the others may answer a program with an empty page."""
    return [f"https://api.figshare.com/v2/file/download/{file_id}", f"https://ndownloader.figshare.com/files/{file_id}"]


def in_order(events: np.ndarray) -> np.ndarray:
    return validate_events(events)[0]


@reads(ATIS)
@batched_by(lambda files: decode_many(files, sort=True))
def read_atis(data: bytes) -> np.ndarray:
    return decode_atis(data, sort=True)


@reads(NPZ)
def read_npz(data: bytes) -> np.ndarray:
    return in_order(decode_npz(data, time_unit="us"))


def from_first(events: np.ndarray) -> np.ndarray:
    """Sorted events, changed in place so that their times count from the first."""
    events["t"] -= events["t"].item(0) if len(events) else 0
    return events
