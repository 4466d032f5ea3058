"""The data of several samples that are each a dict of arrays."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tonicdp.batch.drawing import Drawing


@dataclasses.dataclass(slots=True)
class NamedDrawings:
    """Several samples' dicts of arrays, as one drawing for each name, so that no loop over rows joins them."""

    drawings: dict[str, Drawing]
    #: The length of each sample, without any padding that its arrays already have.
    lengths: np.ndarray

    def __len__(self) -> int:
        return len(self.lengths)

    def items(self) -> list[dict[str, Any]]:
        """Return each sample's dict."""
        columns = [drawing.items() for drawing in self.drawings.values()]
        return [dict(zip(self.drawings, arrays, strict=True)) for arrays in zip(*columns, strict=True)]

    @classmethod
    def merged(cls, parts: Sequence["NamedDrawings"], places: Sequence[np.ndarray]) -> "NamedDrawings":
        """Join several with the same names. `places` says which row each part's samples become."""
        order = np.concatenate(places).argsort()

        def lengths_of(pieces: Sequence[Any]) -> np.ndarray:
            return np.concatenate([piece.lengths for piece in pieces])[order]

        drawings = {}
        for name in parts[0].drawings:
            pieces = [part.drawings[name] for part in parts]
            drawings[name] = Drawing.merged(pieces, places, lengths_of(pieces))
        return cls(drawings, lengths_of(parts))
