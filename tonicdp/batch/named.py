"""The data of several samples that are each a dict of arrays."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tonicdp.batch.drawing import Drawing


@dataclasses.dataclass(slots=True)
class NamedDrawings:
    """Several samples' dicts of arrays, as one drawing for each name, so that no loop over rows joins them."""

    drawings: dict[Any, Drawing]
    #: The length of each sample, without any padding that its arrays already have.
    lengths: np.ndarray
    #: What each sample is: a kind of dict, or a tuple, as `Views` gives. The names are then its positions.
    kind: type = dict
    #: Whether the drawings are the int32 numbers and the float32 times of one sequence, and are `whole` already.
    is_sequence: bool = False

    def __len__(self) -> int:
        return len(self.lengths)

    def items(self) -> list[Any]:
        """Return each sample's dict or tuple."""
        columns = [drawing.items() for drawing in self.drawings.values()]
        return [self.kind(self.shaped(arrays)) for arrays in zip(*columns, strict=True)]

    def shaped(self, values: Sequence[Any]) -> Any:
        """Return a value for each drawing, in a tuple or a plain dict."""
        return tuple(values) if self.kind is tuple else dict(zip(self.drawings, values, strict=True))

    @classmethod
    def are_alike(cls, parts: Sequence[Any]) -> bool:
        """Return whether `merged` can join them: they have the same names, and arrays of one form under each."""
        if any(type(part) is not cls for part in parts):
            return False
        forms = [
            [(part.kind, name, each.shape, each.dtype, each.is_tensor) for name, each in part.drawings.items()]
            for part in parts
        ]
        return all(form == forms[0] for form in forms)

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
        return cls(drawings, lengths_of(parts), parts[0].kind)
