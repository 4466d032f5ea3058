"""A sample as one record: a JSON outline of its structure, then its arrays. Nothing is pickled."""

import collections
import dataclasses
import functools
import json
import struct
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from tonicdp._kernels.records import first_pieces
from tonicdp.batch import Rows
from tonicdp.batch.drawing import kernels_take
from tonicdp.batch.layout import Clip, Graph, Tokens
from tonicdp.events import EVENT_DTYPE, EVENT_DTYPE_1D
from tonicdp.pipes.cache.packing import pack_events, unpacked_one, unread_events, with_zeros, without_zeros

# Takes the mapped file, and the start and end of each of the record's pieces.
_Reader = Callable[[Any, list[int]], Any]

_WORD = struct.Struct("<Q")
_CONTAINERS: dict[str, Any] = {
    kind.__name__: kind for kind in (tuple, list, dict, collections.OrderedDict, Clip, Graph, Tokens)
}


class Codec:
    """Named tuples are stored by their name. Their classes are learnt from samples, never imported."""

    def __init__(self, named_tuples: Mapping[str, type] | None = None) -> None:
        self.named_tuples = dict(named_tuples or {})
        self.is_learning = named_tuples is None
        self._readers = functools.lru_cache(4096)(self._reader_for)
        self._layouts = functools.lru_cache(4096)(self._layout_of)

    def __reduce__(self) -> tuple[Any, ...]:
        return Codec, (self.named_tuples,)

    def encode(self, sample: Any) -> bytes:
        pieces: list[bytes] = []
        outline = json.dumps(self._outline(sample, pieces), separators=(",", ":")).encode()
        return b"".join(_WORD.pack(len(piece)) + piece + bytes(-len(piece) % 8) for piece in (outline, *pieces))

    def decode(self, data: Any, start: int, stop: int, has_data: bool = True) -> Any:
        """Without `has_data`, the first item of a tuple is left as `None`."""
        edges = []
        while start < stop:
            (size,) = _WORD.unpack_from(data, start)
            edges += [start + 8, start + 8 + size]
            start += 8 + size + -size % 8
        return self._readers(data[edges[0] : edges[1]], has_data)(data, edges)

    def decode_together(self, data: Any, rows: np.ndarray) -> Rows | None:
        """The records at these rows of the table, if all are `(data, target, ...)` with data in one compact form."""
        edges = first_pieces(np.frombuffer(data, np.uint8), rows)
        forms, sizes, rest = zip(
            *[self._layouts(data[a:b]) for a, b in zip(*edges[:2].tolist(), strict=True)], strict=True
        )
        if len(set(forms)) > 1 or forms[0] is None:
            return None
        shells = [
            shell or self.decode(data, row[0], row[0] + row[1], False)
            for shell, row in zip(rest, rows.tolist(), strict=True)
        ]
        if forms[0][0] == "events":
            return Rows(unread_events(data, edges[2:4], np.array(sizes), forms[0][1]), shells)
        _, shape, dtype, is_tensor = forms[0]
        return Rows(
            dataclasses.replace(with_zeros(data, edges, np.array(sizes), shape, dtype), is_tensor=is_tensor), shells
        )

    def _layout_of(self, text: bytes) -> tuple[Any, int, Any]:
        """The form of a record's data, its word size or length, and the rest of the sample if the outline has it."""
        match json.loads(text):
            case ["container", name, data, *others] if others and not any(map(_is_structured, others)):
                if not issubclass((_CONTAINERS | self.named_tuples)[name], tuple):
                    return None, 0, None
            case _:
                return None, 0, None
        rest = None if any(isinstance(other, list) for other in others) else self._readers(text, False)(None, [])
        match data[1] if (is_tensor := isinstance(data, list) and data[0] == "tensor") else data:
            case ["events", _, fields, word_bytes]:
                return ("events", "y" in fields), word_bytes, rest
            # Whether wide integers survive a batch's float32 depends on their values.
            case ["sparse", _, str(kind), [length, *shape], values] if kernels_take(dtype := np.dtype(kind)):
                if np.dtype(values).itemsize <= 2 or dtype.kind == "f":
                    return ("sparse", tuple(shape), dtype, is_tensor), length, rest
        return None, 0, None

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

    def _reader_for(self, outline: bytes, has_data: bool) -> _Reader:
        parts = json.loads(outline)
        if (
            not has_data
            and isinstance(parts, list)
            and parts[0] == "container"
            and parts[1] not in ("dict", "OrderedDict", "Graph", "Tokens")
        ):
            parts[2] = None
        return self._reader(parts)

    def _reader(self, outline: Any) -> _Reader:
        if not isinstance(outline, list):
            return lambda data, edges: outline
        kind, *parts = outline
        if kind == "container":
            container: Any = (_CONTAINERS | self.named_tuples)[parts[0]]
            make, readers = getattr(container, "_make", container), list(map(self._reader, parts[1:]))
            return lambda data, edges: make([read(data, edges) for read in readers])
        if kind in _WRAPPERS:
            wrap, inner = _WRAPPERS[kind], self._reader(parts[0])
            return lambda data, edges: wrap(inner(data, edges))
        return _array_reader(kind, 2 * parts[0] + 2, parts[1:])


_WRAPPERS: dict[str, Callable[[Any], Any]] = {
    "scalar": lambda array: array[()],
    "tensor": torch.from_numpy,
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


def _array_reader(kind: str, at: int, parts: list[Any]) -> _Reader:
    if kind in ("bytes", "bytearray"):
        make = bytes if kind == "bytes" else bytearray
        return lambda data, edges: make(data[edges[at] : edges[at + 1]])
    if kind == "events":
        word_bytes, has_rows = parts[1], "y" in parts[0]
        return lambda data, edges: unpacked_one(data, edges[at], edges[at + 1], word_bytes, has_rows)
    dtype, shape = np.lib.format.descr_to_dtype(_with_tuples(parts[0])), tuple(parts[1])
    if dtype.hasobject:
        raise ValueError("A record declares pickled objects, which are never loaded.")
    if kind == "dense":
        return lambda data, edges: np.ndarray(shape, dtype, data[edges[at] : edges[at + 1]]).copy()

    def read_sparse(data: Any, edges: list[int]) -> np.ndarray:
        array, values = np.zeros(shape, dtype), np.frombuffer(data[edges[at + 2] : edges[at + 3]], parts[2])
        array.reshape(-1)[np.frombuffer(data[edges[at] : edges[at + 1]], "<u4")] = values
        return array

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
