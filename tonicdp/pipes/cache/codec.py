"""A sample as one record: a JSON outline of its structure, and then its arrays. Nothing is pickled.

A record is a series of pieces, of which the outline is the first. In the outline a plain value stands for itself, and
anything else is a list that starts with its kind:

    ["container", class name, *items]
    ["scalar" | "tensor" | "bfloat16" | "coo", inner outline]
    ["bytes" | "bytearray", piece]
    ["dense", piece, dtype, shape]
    ["sparse", piece, dtype, shape, dtype of the stored values]    an array without its zeros, in two pieces
    ["events", piece, field names, bytes in a word]                events packed into a word each

`piece` counts from the first piece after the outline.
"""

import collections
import functools
import json
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tonicdp._base.memory import scratch
from tonicdp._kernels import records
from tonicdp._kernels.locating import read_array_outlines
from tonicdp._kernels.steps import sources
from tonicdp._storage.archives.inflating import c_functions
from tonicdp.batch import Canvas, Drawing, Events, Labels, Rows, offsets_of
from tonicdp.batch.casting import safe_magnitude
from tonicdp.batch.drawing import kernels_take
from tonicdp.batch.layout import Clip, Graph, Tokens
from tonicdp.batch.program import Step
from tonicdp.batch.unread import Unread
from tonicdp.events import EVENT_DTYPE, EVENT_DTYPE_1D, core

#: Decodes one value. It takes the mapped file and the record's edges: the start and the end of each piece in turn.
_Reader = Callable[[Any, list[int]], Any]

_PIECE_LENGTH = struct.Struct("<Q")
_EVENTS_HEADER = struct.Struct("<12q")  # See `records.HEADER_BYTES`.
_MAX_WORD_BITS = 62
_MIN_SPARSE_SIZE = 64
MAX_SPARSE_SIZE = 2**32 - 1
_OUTLINES_REMEMBERED = 4096

_CONTAINERS: dict[str, Any] = {
    kind.__name__: kind for kind in (tuple, list, dict, collections.OrderedDict, Clip, Graph, Tokens)
}
#: The containers whose first item is not a sample's data.
_NOT_SAMPLES = ("dict", "OrderedDict", "Graph", "Tokens")

#: For each kind that has an inner outline, how its value is made from the inner one.
_WRAPPERS: dict[str, Callable[[Any], Any]] = {
    "scalar": lambda array: array[()],
    "tensor": torch.from_numpy,
    "bfloat16": lambda tensor: tensor.view(torch.bfloat16),
    "coo": lambda parts: torch.sparse_coo_tensor(*parts, check_invariants=True, is_coalesced=True),
}


class _Layout(NamedTuple):
    """What a record's outline says about reading it together with others."""

    #: `("events", has_rows)` or `("array", shape, dtype, is_tensor)`. `None` if it has to be read alone.
    form: tuple[Any, ...] | None
    #: The bytes in a word of its events, or the length of its array.
    size: int = 0
    #: The sample without its data, if the outline holds all of that.
    rest: Any = None
    #: The target, if the sample is a plain `(data, label)`.
    label: int | None = None
    #: Whether its array is stored with its zeros. Such a one is read together only by `Codec._labelled_arrays`.
    is_dense: bool = False


class Codec:
    """Turns samples into records and back.

    Named tuples are stored by their name. Their classes are learnt from samples, and never imported.

    Args:
        named_tuples: The classes that are known, by name. Without it, they are learnt until `is_learning` is cleared.
    """

    def __init__(self, named_tuples: Mapping[str, type] | None = None) -> None:
        self.named_tuples = dict(named_tuples or {})
        self.is_learning = named_tuples is None
        self._readers = functools.lru_cache(_OUTLINES_REMEMBERED)(self._record_reader)
        self._layouts = functools.lru_cache(_OUTLINES_REMEMBERED)(self._layout_of)

    def __reduce__(self) -> tuple[Any, ...]:
        return Codec, (self.named_tuples,)

    def encode(self, sample: Any) -> bytes:
        pieces: list[bytes] = []
        outline = json.dumps(self._outline(sample, pieces), separators=(",", ":")).encode()
        return b"".join(_PIECE_LENGTH.pack(len(piece)) + piece + bytes(-len(piece) % 8) for piece in (outline, *pieces))

    def decode(self, data: Any, start: int, stop: int, has_data: bool = True) -> Any:
        """Return the sample in `data[start:stop]`. Without `has_data`, the first item of a tuple is left as `None`."""
        edges = []
        while start < stop:
            (size,) = _PIECE_LENGTH.unpack_from(data, start)
            start += 8
            edges += [start, start + size]
            start += size + -size % 8
        outline = data[edges[0] : edges[1]]
        return self._readers(outline, has_data)(data, edges)

    def decode_together(self, data: Any, rows: np.ndarray) -> Rows | None:
        """Return the records at these rows of the table, if all are `(data, target, ...)` in one compact form."""
        whole = np.frombuffer(data, np.uint8)
        edges = records.first_pieces(whole, rows)
        return self._labelled_arrays(data, whole, edges) or self._by_each_outline(data, whole, rows, edges)

    def _labelled_arrays(self, data: Any, whole: np.ndarray, edges: np.ndarray) -> Rows | None:
        """Return the records, if each is an array of one form and a label. That takes no Python for each record."""
        lengths = np.empty(edges.shape[1], np.int64)
        labels = np.empty(len(lengths), np.int64)
        examples = np.empty(len(lengths), np.int64)
        n_kinds = read_array_outlines(whole, edges, lengths, labels, examples)
        form = None
        for row in examples[:n_kinds].tolist():
            layout = self._layouts(data[edges.item(0, row) : edges.item(1, row)])
            if layout.form is None or layout.label is None or layout.form[0] != "array":
                return None
            if layout.size != lengths.item(row) or (form is not None and layout.form != form):
                return None
            form = layout.form
        if form is None:
            return None
        return Rows(_stored_drawing(whole, edges, lengths, *form[1:]), Labels(labels))

    def _by_each_outline(self, data: Any, whole: np.ndarray, rows: np.ndarray, edges: np.ndarray) -> Rows | None:
        """Do as `decode_together`, for records with any targets."""
        outline_starts, outline_stops = edges[:2].tolist()
        layouts = [self._layouts(data[start:stop]) for start, stop in zip(outline_starts, outline_stops, strict=True)]
        forms, sizes, rests, labels, are_dense = zip(*layouts, strict=True)
        form = forms[0]
        if form is None or forms.count(form) < len(forms) or any(are_dense):
            return None
        without_data: Sequence[Any]
        if None not in labels:
            without_data = Labels(np.array(labels, np.int64))
        else:
            without_data = [
                rest or self.decode(data, start, start + length, has_data=False)
                for rest, (start, length, _) in zip(rests, rows.tolist(), strict=True)
            ]
        if form[0] == "events":
            _, has_rows = form
            return Rows(_unread_events(data, edges[2:4], np.array(sizes), has_rows), without_data)
        return Rows(_stored_drawing(whole, edges, np.array(sizes), *form[1:]), without_data)

    def _container(self, name: str) -> Any:
        return self.named_tuples.get(name) or _CONTAINERS.get(name)

    def _layout_of(self, text: bytes) -> _Layout:
        match json.loads(text):
            case ["container", name, data, *others] if others and issubclass(self._container(name), tuple):
                if any(_is_structured(other) for other in others):
                    return _Layout(None)
            case _:
                return _Layout(None)

        rest: Any = None
        if not any(isinstance(other, list) for other in others):
            rest = self._readers(text, False)(None, [])
        is_labelled = type(rest) is tuple and len(rest) == 2 and type(rest[1]) is int and abs(rest[1]) < 2**63
        label = rest[1] if is_labelled else None
        is_tensor = isinstance(data, list) and data[0] == "tensor"
        match data[1] if is_tensor else data:
            case ["events", _, fields, word_bytes]:
                return _Layout(("events", "y" in fields), word_bytes, rest, label)
            case ["sparse", _, str(name), [length, *shape], stored] if _can_be_drawn(name, stored):
                return _Layout(("array", tuple(shape), np.dtype(name), is_tensor), length, rest, label)
            case ["dense", _, str(name), [length, *shape]] if _can_be_drawn(name, name) and 0 not in shape:
                return _Layout(("array", tuple(shape), np.dtype(name), is_tensor), length, rest, label, is_dense=True)
        return _Layout(None)

    def _outline(self, value: Any, pieces: list[bytes]) -> Any:
        """Return the outline of `value`, and append its arrays' bytes to `pieces`."""
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if kind in (bytes, bytearray):
            return [kind.__name__, _add_pieces(pieces, bytes(value))]
        if isinstance(value, torch.Tensor):
            return self._tensor_outline(value.detach().cpu(), pieces)
        if isinstance(value, np.generic):
            return ["scalar", self._outline(np.asarray(value), pieces)]
        if kind in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            return _array_outline(value, pieces)
        if isinstance(value, tuple) and hasattr(value, "_make") and self.is_learning:
            self.named_tuples[kind.__qualname__] = kind
        if self._container(kind.__qualname__) is not kind:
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

    def _record_reader(self, text: bytes, has_data: bool) -> _Reader:
        outline = json.loads(text)
        if not has_data:
            match outline:
                case ["container", name, _, *others] if name not in _NOT_SAMPLES:
                    outline = ["container", name, None, *others]
        return self._reader(outline)

    def _reader(self, outline: Any) -> _Reader:
        if not isinstance(outline, list):
            return lambda data, edges: outline
        kind, first, *details = outline
        if kind == "container":
            container = self._container(first)
            make = getattr(container, "_make", container)
            readers = [self._reader(item) for item in details]
            return lambda data, edges: make([read(data, edges) for read in readers])
        if kind in _WRAPPERS:
            wrap = _WRAPPERS[kind]
            read_inner = self._reader(first)
            return lambda data, edges: wrap(read_inner(data, edges))
        return _array_reader(kind, first, details)


def _add_pieces(pieces: list[bytes], *new: bytes) -> int:
    """Append `new` to `pieces`, and return the number of the first."""
    first = len(pieces)
    pieces.extend(new)
    return first


def _array_outline(array: np.ndarray, pieces: list[bytes]) -> Any:
    if array.ndim == 1 and array.dtype in (EVENT_DTYPE, EVENT_DTYPE_1D):
        packed = _pack_events(array)
        if packed is not None:
            word_bytes, content = packed
            return ["events", _add_pieces(pieces, content), "".join(array.dtype.names or ()), word_bytes]

    dtype = np.lib.format.dtype_to_descr(array.dtype)
    sparse = _without_zeros(np.ascontiguousarray(array))
    if sparse is not None:
        places, values = sparse
        return ["sparse", _add_pieces(pieces, places.tobytes(), values.tobytes()), dtype, array.shape, values.dtype.str]

    if array.dtype.names:  # The bytes between fields hold anything, unless they are cleared.
        cleared = np.zeros(array.shape, array.dtype)
        for name in array.dtype.names:
            cleared[name] = array[name]
        array = cleared
    return ["dense", _add_pieces(pieces, array.tobytes()), dtype, array.shape]


def _array_reader(kind: str, piece: int, details: list[Any]) -> _Reader:
    at = 2 * (piece + 1)  # The piece's start among the edges, which begin with the outline's two.
    if kind in ("bytes", "bytearray"):
        make = bytes if kind == "bytes" else bytearray
        return lambda data, edges: make(data[edges[at] : edges[at + 1]])
    if kind == "events":
        fields, word_bytes = details
        has_rows = "y" in fields
        return lambda data, edges: _unpack_one(data, edges[at], edges[at + 1], word_bytes, has_rows)

    dtype = dtype_from(details[0])
    shape = tuple(details[1])
    if kind == "dense":
        return lambda data, edges: np.ndarray(shape, dtype, memoryview(data)[edges[at] : edges[at + 1]]).copy()
    stored_dtype = details[2]

    def read_sparse(data: Any, edges: list[int]) -> np.ndarray:
        places = np.frombuffer(data[edges[at] : edges[at + 1]], "<u4")
        values = np.frombuffer(data[edges[at + 2] : edges[at + 3]], stored_dtype)
        array = np.zeros(shape, dtype)
        array.reshape(-1)[places] = values
        return array

    return read_sparse


def _is_structured(outline: Any) -> bool:
    """Return whether `outline` is that of an array with named fields."""
    match outline:
        case ["events", *_] | ["dense", _, list(), _]:
            return True
    return False


def dtype_from(descr: Any) -> np.dtype:
    """Return the dtype that an outline describes."""
    dtype = np.lib.format.descr_to_dtype(_with_tuples(descr))
    if dtype.hasobject:
        raise ValueError("A record declares pickled objects, which are never loaded.")
    return dtype


def _with_tuples(descr: Any) -> Any:
    """Return the description of a dtype with the tuples that JSON had turned into lists."""
    if isinstance(descr, str):
        return descr
    fields = []
    for name, kind, *shape in descr:
        if not isinstance(name, str):  # The field has a title.
            name = tuple(name)
        fields.append((name, _with_tuples(kind), *(tuple(sides) for sides in shape)))
    return fields


# Events, packed into a word each


def _pack_events(events: np.ndarray) -> tuple[int, bytes] | None:
    """Return the bytes in a word, and a header followed by a word for each event. `None` if they would not fit."""
    events = core(events)
    if len(events) == 0:
        return None
    times = events["t"]
    columns = (events["x"], events["y"], events["p"], np.diff(times, prepend=times[0]))
    least = [int(column.min()) for column in columns]
    most = [int(column.max()) for column in columns]
    bits = [(high - low).bit_length() for low, high in zip(least, most, strict=True)]
    if sum(bits) > _MAX_WORD_BITS:
        return None
    words = np.zeros(len(events), np.int64)
    for column, low, width in reversed(list(zip(columns, least, bits, strict=True))):
        words = (words << width) | (column - low)
    word_bytes = next(size for size in (2, 4, 8) if sum(bits) <= 8 * size)
    header = _EVENTS_HEADER.pack(times[0], *least, *bits[:3], times[-1], *most[:3])
    return word_bytes, header + words.astype(f"<u{word_bytes}").tobytes()


@functools.cache
def _crc_function() -> int:
    """Return the address of the CRC function, or 0. Without one, no item of `from_cache` has a record to check."""
    functions = c_functions()
    return functions.libdeflate_crc32 if functions else 0


@functools.cache
def reading_steps() -> tuple[Step, ...]:
    """Return the compiled steps that bring a cache's packed events into the columns."""
    return (Step(sources.from_cache, _crc_function()),)


def unpack_events(data: Any, items: np.ndarray, dtype: np.dtype) -> Events | None:
    """Return the events of these items of `from_cache` exactly as they were stored, or `None` if one is damaged."""
    offsets = offsets_of(items[:, 0])
    buffer = scratch.empty(offsets.item(-1), EVENT_DTYPE)
    are_whole = sources.unpack_items(_crc_function(), np.frombuffer(data, np.uint8), items, buffer)
    return Events(buffer, offsets, dtype) if are_whole else None


def _unpack_one(data: Any, start: int, stop: int, word_bytes: int, has_rows: bool) -> np.ndarray:
    """Return the events that are packed in `data[start:stop]`."""
    count = max(stop - start - _EVENTS_HEADER.size, 0) // word_bytes
    buffer = scratch.empty(count, EVENT_DTYPE)
    records.unpack(np.frombuffer(data, np.uint8), start, word_bytes, buffer)
    return buffer if has_rows else Events(buffer, np.array([0, count]), EVENT_DTYPE_1D).joined()


def _unread_events(data: Any, edges: np.ndarray, word_bytes: np.ndarray, has_rows: bool) -> Unread:
    """Return the packed events of records whose CRCs have been checked. `edges` is a row of starts and one of ends."""
    starts = edges[0]
    stops = edges[1]
    items = np.zeros((len(word_bytes), sources.CACHE_ITEM), np.int64)
    items[:, 0] = np.maximum(stops - starts - _EVENTS_HEADER.size, 0) // word_bytes  # The number of events.
    items[:, sources.HEADER_AT] = starts + np.frombuffer(data, np.uint8).ctypes.data
    items[:, sources.WORD_BYTES] = word_bytes
    items[:, sources.PACKED_HAVE_ROWS] = has_rows
    dtype = EVENT_DTYPE if has_rows else EVENT_DTYPE_1D
    return Unread(reading_steps(), items, np.arange(len(items)), dtype, lambda: unpack_events(data, items, dtype), data)


# Arrays without their zeros


def _without_zeros(array: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the places and values of what is not zero, if that is smaller. The values are bytes if they fit."""
    is_plain_number = array.dtype.kind in "biuf" and array.dtype.isnative and array.itemsize <= 8
    if not is_plain_number or not _MIN_SPARSE_SIZE <= array.size <= MAX_SPARSE_SIZE:
        return None
    flat = array.reshape(-1)
    places = np.flatnonzero(flat.view(f"u{array.itemsize}") != 0)  # By their bits, which keeps -0.0.
    values = flat[places]
    with np.errstate(invalid="ignore"):
        as_bytes = values.astype(np.uint8)
        if as_bytes.astype(array.dtype).tobytes() == values.tobytes():
            values = as_bytes
    if 4 * len(places) + values.nbytes >= array.nbytes:
        return None
    return places.astype("<u4"), values


# Arrays that are drawn straight into a batch


def _can_be_drawn(dtype_name: str, stored_name: str) -> bool:
    """Whether a kernel takes an array of this type, whose values are stored in that one.

    Every drawing has to fit float64, which integers of 64 bits may not.
    """
    dtype = np.dtype(dtype_name)
    return kernels_take(dtype) and (dtype.kind == "f" or np.dtype(stored_name).itemsize <= 4)


def _stored_drawing(
    whole: np.ndarray, edges: np.ndarray, lengths: np.ndarray, shape: tuple[int, ...], dtype: np.dtype, is_tensor: bool
) -> Drawing:
    """Return the arrays whose pieces lie at `edges` in `whole`. The zeros of sparse ones are left to the batch."""

    def paint(canvas: Canvas) -> bool:
        if not canvas.holds(dtype):
            return False
        limit = safe_magnitude(dtype, canvas.flat.dtype)
        own = np.empty(0, dtype)
        may_be_rounded = canvas.paint(records.draw_stored, whole, edges, lengths, math.prod(shape), own, limit)
        return not may_be_rounded

    return Drawing(lengths, shape, dtype, paint=paint, is_tensor=is_tensor)
