"""A text file as a recording, which is read through an index of blocks of whole lines."""

from typing import Any

import numpy as np

from tonicdp.errors import CorruptFileError
from tonicdp.io.recordings.indexed import IndexedRecording


class IndexedText(IndexedRecording):
    """An indexed recording whose blocks end with a line, and whose index also settles the unit and the polarities."""

    def _load_index(self) -> tuple[np.ndarray, dict[str, Any]]:
        self._stream.expect(self.source.size)
        rows, notes = super()._load_index()
        self._stream.time_unit = notes["time_unit"]
        self._stream.counts_from_one = notes["counts_from_one"]
        return rows, notes

    def _build(self) -> tuple[np.ndarray, dict[str, Any]]:
        rows, notes = super()._build()
        return rows, notes | {"counts_from_one": self._stream.counts_from_one}

    def _time_unit(self) -> str | None:
        return self._stream.time_unit

    def _decodable_part(self, block: bytes, start: int) -> bytes:
        last_break = block.rfind(b"\n")
        if last_break < 0:
            last_break = block.rfind(b"\r")
        if last_break < 0:
            raise CorruptFileError(f"The line at byte {start:,} is longer than {len(block):,} bytes. Remove it.")
        return block[: last_break + 1]
