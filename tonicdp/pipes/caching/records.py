"""A sample as one record: a JSON outline of its structure, then its arrays. Nothing is pickled."""

import collections
import functools
import json
import struct
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from tonicdp.events import EVENT_DTYPE, EVENT_DTYPE_1D
from tonicdp.pipes.caching.sparse import Sparse, without_zeros
from tonicdp.transforms.functional.deferred import Defer
from tonicdp.transforms.functional.packed import Packed, pack_events

# Takes the mapped file, and the start and end of each of the record's pieces.
_Reader = Callable[[Any, list[int]], Any]

_WORD = struct.Struct("<Q")
_CONTAINERS: dict[str, Any] = {kind.__name__: kind for kind in (tuple, list, dict, collections.OrderedDict)}


class Codec:
    """Named tuples are stored by their name. Their classes are learnt from samples, never imported."""

    def __init__(self, named_tuples: Mapping[str, type] | None = None) -> None:
        self.named_tuples = dict(named_tuples or {})
        self.is_learning = named_tuples is None
        self._readers = functools.lru_cache(4096)(self._reader_for)

    def __reduce__(self) -> tuple[Any, ...]:
        return Codec, (self.named_tuples,)

    def encode(self, sample: Any) -> bytes:
        pieces: list[bytes] = []
        outline = json.dumps(self._outline(sample, pieces), separators=(",", ":")).encode()
        return b"".join(_WORD.pack(len(piece)) + piece + bytes(-len(piece) % 8) for piece in (outline, *pieces))

    def decode(self, data: Any, start: int, stop: int, defer: Defer) -> Any:
        """`defer` says whether the sample's frames may come back as a `Deferred`, or its events still `Packed`."""
        edges = []
        while start < stop:
            (size,) = _WORD.unpack_from(data, start)
            edges += [start + 8, start + 8 + size]
            start += 8 + size + -size % 8
        return self._readers(data[edges[0] : edges[1]], defer)(data, edges)

    def _outline(self, value: Any, pieces: list[bytes]) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if kind in (bytes, bytearray):
            return [kind.__name__, _add(pieces, bytes(value))]
        if isinstance(value, torch.Tensor):
            return self._tensor_outline(value.detach().cpu(), pieces)
        if isinstance(value, np.generic):
            return ["scalar", self._outline(np.asarray(value), pieces)]
        if kind in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            return _array_outline(value, pieces)
        if isinstance(value, tuple) and hasattr(value, "_make") and self.is_learning:
            self.named_tuples[kind.__qualname__] = kind
        if (_CONTAINERS | self.named_tuples).get(kind.__qualname__) is not kind:
            raise TypeError(
                f"A cache cannot store this {kind.__name__}. It takes arrays, tensors, numbers, text and None, in "
                "tuples, lists and dicts. Convert it, or make it after the cache."
            )
        items = value.items() if isinstance(value, dict) else value
        return ["container", kind.__qualname__, *(self._outline(item, pieces) for item in items)]

    def _tensor_outline(self, tensor: torch.Tensor, pieces: list[bytes]) -> Any:
        if tensor.is_sparse:
            tensor = tensor.coalesce()
            return ["coo", self._outline((tensor.indices(), tensor.values(), tuple(tensor.shape)), pieces)]
        if tensor.dtype == torch.bfloat16:
            return ["bfloat16", self._outline(tensor.view(torch.int16), pieces)]
        return ["tensor", _array_outline(tensor.numpy(), pieces)]

    def _reader_for(self, outline: bytes, defer: Defer) -> _Reader:
        return self._reader(json.loads(outline), defer)

    def _reader(self, outline: Any, defer: Defer, is_top: bool = True) -> _Reader:
        if not isinstance(outline, list):
            return lambda data, edges: outline
        kind, *parts = outline
        if kind == "container":
            container: Any = (_CONTAINERS | self.named_tuples)[parts[0]]
            make = getattr(container, "_make", container)
            has_streams = any(map(_is_structured, parts[2:]))  # Such as a stereo pair with no target.
            defer = defer if is_top and issubclass(container, tuple | list) and not has_streams else Defer.NOT
            readers = [self._reader(part, Defer.NOT if place else defer, False) for place, part in enumerate(parts[1:])]
            return lambda data, edges: make([read(data, edges) for read in readers])
        if kind in _WRAPPERS:
            wrap, inner = _WRAPPERS[kind], self._reader(parts[0], defer if kind == "tensor" else Defer.NOT)
            return lambda data, edges: wrap(inner(data, edges))
        return _array_reader(kind, 2 * parts[0] + 2, parts[1:], defer)


_WRAPPERS: dict[str, Callable[[Any], Any]] = {
    "scalar": lambda array: array[()],
    "tensor": lambda array: array if isinstance(array, Sparse) else torch.from_numpy(array),
    "bfloat16": lambda tensor: tensor.view(torch.bfloat16),
    "coo": lambda parts: torch.sparse_coo_tensor(*parts, check_invariants=True, is_coalesced=True),
}


def _add(pieces: list[bytes], *new: bytes) -> int:
    pieces += new
    return len(pieces) - len(new)


def _array_outline(array: np.ndarray, pieces: list[bytes]) -> Any:
    if array.ndim == 1 and array.dtype in (EVENT_DTYPE, EVENT_DTYPE_1D) and (packed := pack_events(array)):
        return ["events", _add(pieces, packed[1]), "".join(array.dtype.names or ()), packed[0]]
    dtype = np.lib.format.dtype_to_descr(array.dtype)
    if sparse := without_zeros(np.ascontiguousarray(array)):
        return ["sparse", _add(pieces, *(part.tobytes() for part in sparse)), dtype, array.shape, sparse[1].dtype.str]
    if array.dtype.names:  # The bytes between fields hold anything, unless they are cleared.
        array, original = np.zeros(array.shape, array.dtype), array
        for name in array.dtype.names or ():
            array[name] = original[name]
    return ["dense", _add(pieces, array.tobytes()), dtype, array.shape]


def _array_reader(kind: str, at: int, parts: list[Any], defer: Defer) -> _Reader:
    if kind in ("bytes", "bytearray"):
        make = bytes if kind == "bytes" else bytearray
        return lambda data, edges: make(data[edges[at] : edges[at + 1]])
    if kind == "events":
        has_rows, word = "y" in parts[0], np.dtype(f"<u{parts[1]}")
        if defer is Defer.TO_FRAMES:
            return lambda data, edges: Packed(data, edges[at], edges[at + 1], word, has_rows)
        return lambda data, edges: Packed(data, edges[at], edges[at + 1], word, has_rows).unpack()
    dtype, shape = np.lib.format.descr_to_dtype(_with_tuples(parts[0])), tuple(parts[1])
    if dtype.hasobject:
        raise ValueError("A record declares pickled objects, which are never loaded.")
    if kind == "dense":
        return lambda data, edges: np.ndarray(shape, dtype, data[edges[at] : edges[at + 1]]).copy()

    # Whether wide integers survive a batch's float32 depends on their values.
    is_deferred = defer in (Defer.TO_BATCH, Defer.TO_DEVICE) and (np.dtype(parts[2]).itemsize <= 2 or dtype.kind == "f")

    def read_sparse(data: Any, edges: list[int]) -> Any:
        places, values = data[edges[at] : edges[at + 1]], data[edges[at + 2] : edges[at + 3]]
        array = Sparse(shape, dtype, np.frombuffer(places, "<u4"), np.frombuffer(values, parts[2]))
        return array if is_deferred else array.draw()

    return read_sparse


def _is_structured(outline: Any) -> bool:
    return isinstance(outline, list) and (
        outline[0] == "events" or (outline[0] == "dense" and type(outline[2]) is list)
    )


def _with_tuples(descr: Any) -> Any:
    """JSON turned the tuples of a structured type into lists."""
    if isinstance(descr, str):
        return descr
    return [
        (name if isinstance(name, str) else tuple(name), _with_tuples(kind), *map(tuple, shape))
        for name, kind, *shape in descr
    ]
