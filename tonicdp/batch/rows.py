"""Several samples on their way through a chain."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self, TypeGuard, TypeVar

import numpy as np

from tonicdp._base.tree import with_item
from tonicdp.batch.drawing import Drawing, kernels_take
from tonicdp.batch.events import Events, offsets_of
from tonicdp.batch.layout import Clip
from tonicdp.batch.named import NamedDrawings
from tonicdp.batch.sinks import read_now
from tonicdp.batch.sparse import SparseFrames
from tonicdp.batch.unread import Unread, merged
from tonicdp.events import is_events, is_sample

Function = TypeVar("Function", bound=Callable[..., Any])


class Blobs(NamedTuple):
    """The bytes of several files. File `row` is `buffer[offsets[row] : offsets[row + 1]]`."""

    buffer: np.ndarray
    offsets: np.ndarray
    #: What each is when it is handed to a function: `bytes` or `bytearray`.
    kind: type

    @classmethod
    def of(cls, files: Any) -> "Blobs":
        if isinstance(files, Blobs):
            return files
        buffer = np.frombuffer(files[0] if len(files) == 1 else bytearray().join(files), np.uint8)
        return cls(buffer, offsets_of([len(file) for file in files]), bytes)

    def items(self) -> list[Any]:
        return [self.kind(self.buffer.data[start:stop]) for start, stop in itertools.pairwise(self.offsets.tolist())]


class StackedTargets(Sequence[Any]):
    """`Rows.rest` for samples whose whole target is a row of one array, which is then not looked at one by one."""

    __slots__ = ("array",)

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, row: Any) -> Any:
        return self.take(np.array([row])).with_data([None])[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.with_data([None] * len(self)))

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.array[rows])

    def with_data(self, items: Sequence[Any]) -> list[Any]:
        """The whole samples."""
        return list(zip(items, self.array, strict=True))


class Labels(StackedTargets):
    """Targets that are integer labels, as int64."""

    __slots__ = ()

    def with_data(self, items: Sequence[Any]) -> list[Any]:
        return list(zip(items, self.array.tolist(), strict=True))


def are_stacked(rest: Any) -> TypeGuard[StackedTargets]:
    """Whether the targets are one array. `isinstance` would take longer, as `Sequence` is an abstract class."""
    return type(rest) in (Labels, StackedTargets)


class Rows(NamedTuple):
    """The samples' data in the cheapest form that it has, and what else each sample holds."""

    data: list[Any] | Blobs | Unread | Events | Drawing | NamedDrawings | SparseFrames
    #: Each `(data, target, ...)`, with `None` for its data. `None` if `data` has the whole samples.
    rest: Sequence[Any] | None = None

    def items(self) -> list[Any]:
        """Return each sample's data."""
        data: Any = self.read().data
        return data if isinstance(data, list) else data.items()

    def read(self) -> "Rows":
        """Return the rows with their data in memory, if a compiled step was to read it."""
        return Rows(read_now(self.data), self.rest) if type(self.data) is Unread else self

    def n_bytes(self) -> int:
        """The memory that the data takes, as far as that is known."""
        data: Any = self.data
        if isinstance(data, list):
            return sum(map(_bytes_in, data))
        held = data.whole if isinstance(data, Drawing) else getattr(data, "buffer", None)
        return 0 if held is None else int(held.nbytes)

    def samples(self) -> list[Any]:
        """Return the whole samples."""
        if self.rest is None:
            return self.items()
        if are_stacked(self.rest):
            return self.rest.with_data(self.items())
        return [with_item(sample, 0, item) for sample, item in zip(self.rest, self.items(), strict=True)]

    def split(self) -> "Rows":
        """Return the rows with the data apart from the rest, if each sample is a tuple `(data, target, ...)`."""
        samples = self.data
        if self.rest is not None or not isinstance(samples, list):
            return self
        if samples and all(isinstance(sample, tuple) and is_sample(sample) for sample in samples):
            return Rows([sample[0] for sample in samples], [with_item(sample, 0, None) for sample in samples])
        return self

    def parts(self, places: Sequence[np.ndarray]) -> list["Rows"]:
        """The samples in each of these sets of rows."""
        if len(places) == 1:
            return [self]
        if type(self.data) is Unread:
            return self.read().parts(places)
        rests = [None if self.rest is None else _rows_of(self.rest, rows) for rows in places]
        if isinstance(self.data, Events | Drawing):
            pieces: Iterator[Any] = self.data.parts(places)
            return [Rows(piece, rest) for piece, rest in zip(pieces, rests, strict=True)]
        items = self.items()
        return [Rows([items[row] for row in rows.tolist()], rest) for rows, rest in zip(places, rests, strict=True)]

    def with_rest(self, rest: list[Any]) -> "Rows":
        """Return the rows with new targets. Events in their place make the samples stereo pairs."""
        rows = Rows(self.data, rest)
        return rows if all(map(is_sample, rest)) else Rows(rows.samples())

    def are_events(self) -> bool:
        """Whether each sample's data is one array of events, and all have the same fields."""
        if not isinstance(self.data, list):
            return isinstance(self.data, Events)
        return is_events(self.data[0]) and len({getattr(item, "dtype", None) for item in self.data}) == 1

    def together(self) -> Any:
        """The data as a transform may take it all at once: `Events`, a `Drawing`, a list of clips or `None`."""
        if type(self.data) is Unread:
            return self.read().together()
        if isinstance(self.data, Events | Drawing) or (isinstance(self.data, list) and isinstance(self.data[0], Clip)):
            return self.data
        return Events.of(*self.items()) if self.are_events() else None

    @classmethod
    def merged(cls, parts: Sequence["Rows"], places: Sequence[np.ndarray]) -> "Rows":
        """Join several parts, in the cheapest form that they share. `places` says which rows each becomes."""
        if len(parts) == 1:
            return parts[0]
        order = np.concatenate(places).argsort()

        def in_order(lists: list[Any]) -> Any:
            if set(map(type, lists)) == {Labels}:
                return Labels(np.concatenate([each.array for each in lists])[order])
            return _rows_of(list(itertools.chain(*lists)), order)

        unread = merged([part.data for part in parts], order)
        if unread is not None:
            return Rows(unread, in_order([part.rest for part in parts]))
        parts = [part.read() for part in parts]
        pieces: list[Any] = [part.data for part in parts]
        if NamedDrawings.are_alike(pieces) and all(part.rest is not None for part in parts):
            return Rows(NamedDrawings.merged(pieces, places), in_order([part.rest for part in parts]))
        if len(set(map(_form, parts))) > 1 or not (isinstance(pieces[0], Events) or all(map(_is_drawable, pieces))):
            return Rows(in_order([part.samples() for part in parts]))
        rest = None if parts[0].rest is None else in_order([part.rest for part in parts])
        lengths = np.concatenate([piece.lengths for piece in pieces])[order]
        if isinstance(pieces[0], Drawing):
            return Rows(Drawing.merged(pieces, places, lengths), rest)
        starts = offsets_of(lengths)
        runs = [
            (each, each.offsets[:-1], each.lengths, starts[rows]) for each, rows in zip(pieces, places, strict=True)
        ]
        return Rows(Events.assembled(lengths, runs), rest)


def _rows_of(rest: Sequence[Any], rows: np.ndarray) -> Sequence[Any]:
    return rest.take(rows) if are_stacked(rest) else [rest[row] for row in rows.tolist()]


def _bytes_in(item: Any) -> int:
    """Return the size of an array or a file, or of the arrays in a clip or a stereo pair."""
    if isinstance(item, np.ndarray):
        return item.nbytes
    if isinstance(item, bytes | bytearray):
        return len(item)
    if isinstance(item, dict):
        return sum(map(_bytes_in, item.values()))
    if isinstance(item, list | tuple):
        return sum(map(_bytes_in, item))
    return 0


def _is_drawable(data: Any) -> bool:
    """Return whether it is a `Drawing` that kernels can draw."""
    return isinstance(data, Drawing) and (data.whole is None or kernels_take(data.whole.dtype))


def _form(rows: Rows) -> tuple[Any, ...]:
    """Return what parts have to agree on to be joined without being taken apart into samples."""
    return (
        isinstance(rows.data, Events),
        isinstance(rows.data, Drawing),
        rows.rest is None,
        *(getattr(rows.data, name, None) for name in ("dtype", "shape", "is_tensor")),
    )


def batched_by(on_many: Callable[[Any], Any]) -> Callable[[Function], Function]:
    """Give a function that draws nothing a form for the data of many samples, which may return `None` to decline."""

    def mark(function: Function) -> Function:
        vars(function).update(on_many=on_many, stands_for=function)
        return function

    return mark


def compiled_as(transform: Any) -> Callable[[Function], Function]:
    """Say that a function of events does what `transform` does, so that it can run as that one's compiled steps."""

    def mark(function: Function) -> Function:
        vars(function).update(transform=transform, on_many=lambda data: None, stands_for=function)
        return function

    return mark
