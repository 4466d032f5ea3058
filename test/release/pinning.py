"""The values that were recorded from a release, and the short hash that stands for a larger result."""

import hashlib
import json
from collections.abc import Mapping

import numpy as np
import torch

from release.disk import STORED


def pinned(part):
    """One part's pins of every release, by release and case."""
    paths = sorted(STORED.glob(f"*/{part}.json"))
    return {(path.parent.name, name): pin for path in paths for name, pin in json.loads(path.read_text()).items()}


def digest(value):
    return hashlib.sha256(b"|".join(_parts(value))).hexdigest()[:6]


def plain(value):
    """Batches of numbers as nested lists, which JSON holds."""
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.tolist()
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    return value


def _parts(value):
    """Types, shapes and values, but not strides or the padding between fields."""
    if isinstance(value, torch.Tensor) and value.is_sparse:
        value = value.coalesce()
        yield from _parts(("sparse", tuple(value.shape), value.indices(), value.values()))
    elif isinstance(value, torch.Tensor):
        yield str(value.dtype).encode()
        yield from _parts((value.float() if value.dtype == torch.bfloat16 else value).numpy())
    elif isinstance(value, np.ndarray | np.generic):
        yield f"{isinstance(value, np.ndarray)} {value.dtype.str} {value.dtype.names} {value.shape}".encode()
        if value.dtype.names:
            yield from (value.dtype[name].str.encode() + value[name].tobytes() for name in value.dtype.names)
        else:
            yield from _parts(value.tolist()) if value.dtype.hasobject else [value.tobytes()]
    elif isinstance(value, tuple | list | Mapping):
        yield f"{type(value).__name__} {len(value)}".encode()
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _parts(item)
    elif type(value) in (type(None), bool, int, float, str, bytes):
        yield repr(value).encode()
    else:
        raise NotImplementedError(f"A {type(value).__name__} has no hash that lasts.")
