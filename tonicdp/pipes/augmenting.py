"""Finding out whether a chain augments, for the stages that would freeze one draw or hand it to a test set."""

import numbers
from collections.abc import Sized
from typing import Any

import numpy as np
import torch

from tonicdp._base.datapipes import IterDataPipe
from tonicdp._base.random import watched
from tonicdp._base.tree import map_leaves
from tonicdp.pipes.pipe import Pipe, chain_text, facts_of
from tonicdp.pipes.plan import sample_of


def refuse_augmented(pipe: Any, what: str, remedy: str) -> None:
    """Raise if `pipe` augments. The message reads "The chain before `what` draws random numbers. `remedy`"."""
    if sign := augmentation_in(pipe):
        raise ValueError(f"The chain before {what} {sign}. {remedy} The chain is {chain_text(pipe)}")


def augmentation_in(pipe: Any) -> str | None:
    """What shows that `pipe` augments, or `None`. A few of its samples are read to find out."""
    if not facts_of(pipe).may_augment or len(pipe) == 0:
        return None
    for index in _probes(pipe):
        readings = []
        for _ in range(2):  # A generator of the user's own shows only in the values.
            with watched("probe", index, globals_too=True) as drawn:
                readings.append(_values(sample_of(pipe, index)))
            if drawn.to_augment or drawn.globally:
                return "draws random numbers"
        if readings[0] != readings[1]:
            return "gives other values each time it is read"
    return None


def _probes(pipe: Any) -> list[int]:
    """The first, middle and last sample, as for a cache, and the first from each dataset that was joined."""
    members = pipe.metadata.get("dataset_index", ()) if isinstance(pipe, Pipe) else ()
    firsts = np.unique(members, return_index=True)[1].tolist()
    firsts += np.unique(_branches(pipe), return_index=True)[1].tolist()
    return sorted({0, len(pipe) // 2, len(pipe) - 1, *firsts})


def _branches(dataset: Any) -> np.ndarray:
    """For each sample, a number for the dataset that it comes from, however deeply joins are nested."""
    if isinstance(dataset, torch.utils.data.Subset):
        return _branches(dataset.dataset)[np.asarray(dataset.indices, np.int64)]
    is_ours = isinstance(dataset, Pipe) and type(dataset).__getitem__.__module__.startswith("tonicdp.")
    if isinstance(dataset, torch.utils.data.ConcatDataset) or (is_ours and hasattr(dataset, "datasets")):
        parts = []
        count = 0
        for member in map(_branches, dataset.datasets):
            parts.append(member + count)
            count += member.max(initial=-1) + 1
        return np.concatenate(parts)
    if is_ours and isinstance(dataset.source, Sized) and not isinstance(dataset.source, IterDataPipe):
        through = dataset._through()
        if through is not None and through.indices is not None:
            return _branches(dataset.source)[through.indices]
        if len(dataset.source) == len(dataset):
            return _branches(dataset.source)
    return np.zeros(len(dataset), np.int64)


def _values(sample: Any) -> list[bytes]:
    """The numbers in a sample, in a form in which a NaN equals itself."""
    found: list[bytes] = []

    def note(part: Any, path: Any) -> None:
        if isinstance(part, torch.Tensor) and not part.is_sparse:
            part = (part.float() if part.dtype == torch.bfloat16 else part).numpy(force=True)
        if isinstance(part, np.ndarray | np.generic | numbers.Number):
            array = np.asarray(part)
            columns = [array[name] for name in array.dtype.names] if array.dtype.names else [array]
            found.extend(column.tobytes() for column in columns if not column.dtype.hasobject)

    map_leaves(note, sample)
    return found
