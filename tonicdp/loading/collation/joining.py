"""Joining the data or the targets of a batch's samples, leaf by leaf."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tonicdp._base import tree
from tonicdp.batch import Drawing, EventBatch, Events
from tonicdp.batch.layout import Clip, Graph, Layout, Path, target_names
from tonicdp.batch.named import NamedDrawings
from tonicdp.batch.sparse import SparseFrames
from tonicdp.batch.tensors import event_batch
from tonicdp.events import is_boxes, is_events
from tonicdp.io.recordings.side_streams import is_side_stream
from tonicdp.loading.collation.padding import Padder, Padding
from tonicdp.loading.collation.stacking import NUMBERS, Members, by_member, in_parts, number_type
from tonicdp.transforms.picture import TO_SENSOR, with_records_alike
from tonicdp.transforms.targets import is_of_clip

#: The forms of many samples' data that `DataJoin` takes as they are.
JOINED_FORMS = (Events, Drawing, NamedDrawings, SparseFrames)
_ARRAYS = (np.ndarray, torch.Tensor)
#: The dicts whose arrays are the columns of one sequence, and so have one length.
_SEQUENCES = ({"tokens", "steps"}, {"idx", "time"})
#: What a clip's own flags say of a step that only pads the batch.
_CLIP_PADDING = {"padded": True, "labelled": False}
_SHAPE_REMEDY = (
    "The samples of a batch may differ only in the length of their first axis. If these are frames, give the "
    "transform that makes them a sensor_size other than None."
)


class Argument(NamedTuple):
    """An argument of `collate` or, if it is a dict or a list, its entry for one part of the samples."""

    name: str
    part: Any = None


@dataclasses.dataclass
class _Join:
    """Base class of the walks over the samples' structure. A subclass says how arrays are padded.

    Throughout, `items` has what each sample of the batch holds at one place, and `path` leads to that place.
    """

    padder: Padder
    layout: Layout
    #: The arguments that have had an effect on this batch so far, or `None` if there are none to check.
    applied: set[Argument] | None
    follows_tonic: bool

    def columns(self, items: Sequence[Any]) -> list[Sequence[Any]]:
        """Return the items of tuples or lists of one length, place by place."""
        size = len(items[0])
        self._require_type(items, (tuple, list), f"{size} items")
        if len(set(map(len, items))) > 1:
            remedy = "Tuples and lists are joined item by item. Stack them into an array, or pass a collate_fn."
            self._require(items, lambda item: len(item) == size, f"{size} items", remedy)
        return list(zip(*items, strict=True))

    def _arrays(self, items: Sequence[Any], path: Path) -> torch.Tensor:
        """Join arrays that differ at most in the length of their first axis."""
        raise NotImplementedError

    def _table(self, items: Sequence[np.ndarray], path: Path) -> dict[str, Any]:
        """Join boxes or a side stream, as a dict of columns."""
        raise NotImplementedError

    def _events(self, items: Sequence[np.ndarray]) -> Any:
        self._require(items, is_events, "events")
        return self._each_member(EventBatch.from_events, items)

    def _clips(self, items: Sequence[Clip]) -> list[Any]:
        return [self._events(step) for step in self.columns(items)]

    def _walk(self, items: Sequence[Any], path: Path) -> Any:
        return tree.zip_leaves(self._leaf, items, self._is_branch, path)

    def _is_branch(self, items: Sequence[Any], path: Path) -> bool:
        """Whether the items have parts that are joined one by one. Raise if their structures differ."""
        first = items[0]
        if isinstance(first, Mapping):
            keys = first.keys()
            self._require(items, lambda item: isinstance(item, Mapping) and item.keys() == keys, f"a dict of {[*keys]}")
            return not isinstance(first, Graph)
        is_list_of_parts = isinstance(first, list) and not _is_clip(first) and _holds_parts(items)
        if isinstance(first, tuple) or is_list_of_parts:
            self.columns(items)  # It checks their lengths.
            return True
        return False

    def _leaf(self, items: Sequence[Any], path: Path) -> Any:
        """Join items that are not taken apart any further, in the way that suits their kind."""
        first = items[0]
        self._refuse_gaps(items)
        if isinstance(first, NUMBERS):
            self._require_type(items, NUMBERS, "a number")
            numbers = np.array(items, self._number_type(items))
            return by_member(torch.from_numpy(numbers), self.padder.members)
        if isinstance(first, Graph):
            return self._each_member(Graph.joined, items)
        if _is_clip(first):
            return self._clips(items)
        if is_events(first):
            return self._events(items)
        if is_boxes(first) or is_side_stream(first):
            what = "boxes" if is_boxes(first) else "the same side stream"
            self._require(items, lambda item: isinstance(item, np.ndarray) and item.dtype == first.dtype, what)
            return self._table(items, path)
        if _is_numeric_array(first):
            self._require_type(items, _ARRAYS, "an array")
            self._require_same_shape(items)
            if first.ndim == 0:
                return by_member(torch.stack([torch.as_tensor(item) for item in items]), self.padder.members)
            return self._arrays(items, path)
        if all(_is_list_of_numbers(item) for item in items):
            dtype = self._number_type([value for item in items for value in item])  # An empty list has no type.
            return self._arrays([np.array(item, dtype) for item in items], path)
        return self._each_member(list, items)

    def _number_type(self, values: Sequence[Any]) -> np.dtype:
        if self.follows_tonic and values and type(values[0]) is float:
            return torch.empty(0).numpy().dtype  # torch's default type, as NumPy names it.
        return number_type(values)

    def _padded_columns(self, items: Sequence[np.ndarray], padding: Padding, padder: Padder) -> dict[str, Any]:
        """Return the fields of structured arrays, each padded in its own type.

        The column `valid` is false where they are padding.
        """
        columns = {name: [_signed(item[name]) for item in items] for name in items[0].dtype.names or ()}
        if "valid" in columns:  # A row that the samples themselves mark as not valid stays so.
            columns["valid"] = [column.astype(bool) for column in columns["valid"]]
        else:
            columns["valid"] = [np.ones(len(item), bool) for item in items]
        joined = {}
        for name, column in columns.items():
            if _is_numeric_array(column[0]):
                joined[name] = padder.padded(column, padding)
            else:
                joined[name] = self._each_member(list, column)
        return joined

    def _each_member(self, join: Callable[[Sequence[Any]], Any], items: Sequence[Any]) -> Any:
        """Return `join(items)` or, for an ensemble, that of each member's items."""
        members = self.padder.members
        if members is None:
            return join(items)
        return Members(join(part) for part in in_parts(items, members))

    def _mark_applied(self, name: str, parts: Path = ()) -> None:
        """Record that an argument has had an effect, with any entries that it has for these parts."""
        if self.applied is not None:
            self.applied.update(Argument(name, part) for part in (None, *parts))

    def _refuse_gaps(self, items: Sequence[Any]) -> None:
        """Raise if some items are `None` and others numbers. That would make a list of what is usually a tensor."""
        if type(None) not in set(map(type, items)) or not any(map(_becomes_tensors, items)):
            return
        is_none = [item is None for item in items]
        without = self.padder.name(is_none.index(True))
        other = self.padder.name(is_none.index(False))
        raise ValueError(
            f"{without} has None where {other} has "
            "numbers. Give it a value of the same kind, such as -1 or an empty array, or pass a collate_fn."
        )

    def _require_type(self, items: Sequence[Any], kinds: tuple[type, ...], expected: str) -> None:
        # Looking at each type once is faster. The items are only searched for the error.
        if not all(issubclass(kind, kinds) for kind in set(map(type, items))):
            self._require(items, lambda item: isinstance(item, kinds), expected)

    def _require_same_shape(self, items: Sequence[Any]) -> None:
        if len({item.shape for item in items}) > 1:
            first = tuple(items[0].shape)
            self._require(items, lambda item: item.ndim == len(first) and item.shape[1:] == first[1:], f"shape {first}")

    def _require(
        self, items: Sequence[Any], test: Callable[[Any], bool], expected: str, remedy: str = _SHAPE_REMEDY
    ) -> None:
        """Raise for the first item that fails `test`. `expected` describes the first sample's item."""
        for position, item in enumerate(items):
            if not test(item):
                found = f"shape {tuple(item.shape)}" if hasattr(item, "shape") else repr(item)[:80]
                raise ValueError(
                    f"{self.padder.name(position)} has {type(item).__name__} ({found}) where {self.padder.name(0)} "
                    f"has {expected}. {remedy}"
                )


@dataclasses.dataclass
class DataJoin(_Join):
    """The walk that joins the data, which is the first item of each sample."""

    #: For each array or clip in the data that has been joined, each sample's number of steps.
    steps: list[list[int]] = dataclasses.field(default_factory=list)

    def __call__(self, items: Any) -> Any:
        if isinstance(items, Drawing):
            return self._drawn(items, ())
        if isinstance(items, Events):
            if self.padder.members is not None:
                return self._walk(items.items(), ())
            self._mark_applied("events")
            return event_batch(items, self.padder.pool)
        if isinstance(items, NamedDrawings):
            if items.is_sequence and self.layout.batch_first:
                return self._sequences(items)
            return items.shaped([self._drawn(drawing, (name,)) for name, drawing in items.drawings.items()])
        if isinstance(items, SparseFrames):
            return self.padder.sparse(items, self._padding(items.lengths.tolist(), (), is_int64_tensor=False))
        return self._walk(items, ())

    def lengths(self, items: Any) -> Any:
        """Return each sample's length before padding, in the structure of the data."""
        if isinstance(items, NamedDrawings) and items.kind is tuple:
            return tuple(self.lengths(drawing) for drawing in items.drawings.values())
        if isinstance(items, JOINED_FORMS):
            return by_member(torch.tensor(items.lengths), self.padder.members)

        def is_branch(parts: Sequence[Any], path: Path) -> bool:
            return not _is_sequence(parts[0]) and self._is_branch(parts, path)

        return tree.zip_leaves(self._lengths, items, is_branch)

    def _drawn(self, drawing: Drawing, path: Path) -> Any:
        lengths = drawing.lengths.tolist()
        drawn = self.padder.drawn(drawing, self._padding(lengths, path, drawing.is_int64_tensor))
        if drawn is not None:
            return drawn
        return self._walk(drawing.items(), path)

    def _sequences(self, items: NamedDrawings) -> dict[str, torch.Tensor]:
        """Join tokens or spikes. Their two columns have one length, and so take one call."""
        (number_name, numbers), (time_name, times) = items.drawings.items()
        width = self._width(numbers.lengths.tolist())
        paddings = self._pad_value((number_name,)), self._pad_value((time_name,))
        number_rows, time_rows = self.padder.sequences(numbers, times, width, *paddings)
        return {number_name: number_rows, time_name: time_rows}

    def _lengths(self, items: Sequence[Any], path: Path) -> torch.Tensor:
        if isinstance(items[0], Mapping) and "time" in items[0]:  # A spike list may be padded already.
            items = [_spike_times(item) for item in items]
        elif isinstance(items[0], Mapping):  # A sequence, of which any column has the length.
            items = [next(iter(item.values())) for item in items]
        if not hasattr(items[0], "__len__") or getattr(items[0], "ndim", 1) == 0:
            raise ValueError(f"with_lengths needs data that has a length, which {items[0]!r} lacks. Leave it out.")
        lengths = [len(item) for item in items]
        return by_member(torch.tensor(lengths), self.padder.members)

    def _arrays(self, items: Sequence[Any], path: Path) -> torch.Tensor:
        is_int64 = all(item.dtype is torch.int64 for item in items)
        lengths = [item.shape[0] for item in items]
        return self.padder.padded(items, self._padding(lengths, path, is_int64))

    def _table(self, items: Sequence[np.ndarray], path: Path) -> dict[str, Any]:
        self._mark_applied("batch_first")
        self._mark_applied("pad_to_multiple")
        width = self.layout.width(max(map(len, items)))
        return self._padded_columns(items, Padding(None, width, self.layout.batch_first), self.padder)

    def _events(self, items: Sequence[np.ndarray]) -> Any:
        self._mark_applied("events")
        return super()._events(items)

    def _clips(self, items: Sequence[Clip]) -> list[Any]:
        self.steps.append([len(clip) for clip in items])
        return super()._clips(items)

    def _padding(self, lengths: list[int], path: Path, is_int64_tensor: bool) -> Padding:
        """Return how the arrays at `path` are padded. Record their lengths, and the arguments that applied."""
        dtype = self.layout.dtype_for(path, is_int64_tensor)
        if dtype is not None:
            self._mark_applied("dtype")
        return Padding(dtype, self._width(lengths), self.layout.batch_first, self._pad_value(path))

    def _width(self, lengths: list[int]) -> int:
        """Return the padded length of arrays with these lengths. Record those, and the arguments that applied."""
        self.steps.append(lengths)
        if self.applied is not None:
            self._mark_applied("batch_first")
            self._mark_applied("pad_to_multiple")
        return self.layout.width(max(lengths))

    def _pad_value(self, path: Path) -> float:
        """Return what the arrays at `path` are padded with. Record whether `pad_value` applied."""
        value = self.layout.padding_of(path)
        if self.applied is not None:
            given = self.layout.pad_value
            # Some names have a padding of their own. `is` comes first because NaN does not equal itself.
            if value is given or value == given or isinstance(given, dict):
                self._mark_applied("pad_value", path)
        return value


@dataclasses.dataclass
class TargetJoin(_Join):
    """The walk that joins a target, which is any further item of each sample."""

    #: For each array or clip in the data, each sample's number of steps.
    steps: list[list[int]]
    #: The length of the clips that these are the targets of, or 0.
    clip_length: int = 0

    def __call__(self, items: Sequence[Any], position: int) -> Any:
        """Join the items that the samples have at `position`."""
        items = with_records_alike(items)
        if isinstance(items[0], Mapping) and "padded" in items[0]:
            self.clip_length = np.size(items[0]["padded"]) or 1
        if all(map(is_of_clip, items)):
            longest = max(np.size(item["padded"]) for item in items)
            items = [_with_every_step(item, longest) for item in items]

        def joined(leaves: Sequence[Any], path: Path) -> Any:
            named = tree.named_path(items[0], path[1:])
            return self._leaf(leaves, (position, *named))

        return tree.zip_leaves(joined, items, self._is_branch, (position,))

    def _arrays(self, items: Sequence[Any], path: Path) -> torch.Tensor:
        if path[1:] == (TO_SENSOR,) and not self.clip_length:  # Its rows are no steps, and need no padding.
            return self.padder.padded(items, Padding(None, len(items[0])))
        lengths = [item.shape[0] for item in items]
        self._mark_applied("target_pad_value", target_names(path))
        value = self.layout.target_padding_of(path)
        if self.clip_length:
            value = _CLIP_PADDING.get(path[-1], value)
        padding = self._padding(lengths, path)
        if value is None and min(lengths) < padding.width:
            shortest = self.padder.name(lengths.index(min(lengths)))
            raise ValueError(
                f"{_path_text(path)} has {min(lengths):,} rows in {shortest}, and would be padded to "
                f"{padding.width:,}. A padding of 0 could pass for a real value, so choose one with "
                "target_pad_value=, as a number or a dict by name. If there is a row for each step of the data, pass "
                "step_targets=True too."
            )
        return self.padder.padded(items, padding._replace(value=value or 0, argument="target_pad_value"))

    def _table(self, items: Sequence[np.ndarray], path: Path) -> dict[str, Any]:
        if not self.clip_length or "step" not in (items[0].dtype.names or ()):
            return self._padded_columns(items, Padding(None, max(map(len, items))), self.padder)

        # The boxes of clips become columns of shape (B, L, N).
        along = self._padding([self.clip_length] * len(items), path)
        steps = [item[item["step"] == step] for item in items for step in range(along.width)]
        most_boxes = max(len(boxes) for boxes in steps)
        as_one_batch = dataclasses.replace(self.padder, members=None)
        columns = self._padded_columns(steps, Padding(None, most_boxes), as_one_batch)
        joined = {}
        for name, column in columns.items():
            clips = column.unflatten(0, (len(items), along.width))
            if not along.batch_first:
                clips = clips.transpose(0, 1).contiguous()
            joined[name] = by_member(clips, self.padder.members, along.batch_first)
        return joined

    def _padding(self, lengths: list[int], path: Path) -> Padding:
        """Return how the arrays at `path` are padded: as the data is if they have steps, and else to the longest."""
        if self._has_steps(path):
            return self._along_steps(lengths, path)
        return Padding(None, max(lengths))

    def _has_steps(self, path: Path) -> bool:
        # What a clip cannot stack is a list with an item for each step, so the arrays in it are of one step.
        is_of_one_step = self.clip_length > 0 and isinstance(path[-1], int)
        return self.layout.has_steps(path) and not is_of_one_step

    def _along_steps(self, lengths: list[int], path: Path) -> Padding:
        """Return the data's padding. Raise unless each sample has one row for each step of its data."""
        if not self.steps:
            raise ValueError(
                "step_targets needs data that has steps. Map a representation such as ToFrame first, or leave it out."
            )
        data_steps = lengths if lengths in self.steps else self.steps[0]
        for position, (rows, steps) in enumerate(zip(lengths, data_steps, strict=True)):
            if rows != steps:
                raise ValueError(
                    f"{_path_text(path)} has {rows:,} rows in {self.padder.name(position)}, whose data has "
                    f"{steps:,} steps. Make one frame for each row, as with ToFrame's start_time and end_time, or cut "
                    "both to one length in a function of your own. If this part has no steps, list only the others in "
                    "step_targets."
                )
        self._mark_applied("step_targets", target_names(path))
        self._mark_applied("batch_first")
        return Padding(None, self.layout.width(max(lengths)), self.layout.batch_first)


def _with_every_step(part: Any, length: int) -> Any:
    """Return a clip's target, or a part of it, with lists of `length` steps.

    Its lists have an array for each real step, and gain empty ones for the padding.
    """
    if isinstance(part, Mapping):
        return {name: _with_every_step(value, length) for name, value in part.items()}
    if isinstance(part, list) and part and all(getattr(step, "ndim", 0) for step in part):
        empty = part[-1][:0]
        return part + [empty] * (length - len(part))
    return part


def _is_clip(value: Any) -> bool:
    return isinstance(value, Clip) and is_events(value[0])


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Mapping) and set(value) in _SEQUENCES


def _spike_times(spikes: Mapping[str, Any]) -> Any:
    """Return the times of a spike list, without its padding."""
    times = spikes["time"]
    if not _is_numeric_array(times) or times.ndim != 1:
        return times
    return times[times != np.inf]


def _is_numeric_array(value: Any) -> bool:
    return isinstance(value, torch.Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf")


def _is_list_of_numbers(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, NUMBERS) for item in value)


def _becomes_tensors(value: Any) -> bool:
    return isinstance(value, NUMBERS) or _is_numeric_array(value) or is_events(value) or is_boxes(value)


def _holds_parts(lists: Sequence[Any]) -> bool:
    """Whether lists are a structure, as a tuple is. One of numbers stands for an array, and one of text stays."""
    kinds = {type(value) for each in lists if isinstance(each, list) for value in each}
    has_text = any(issubclass(kind, str) for kind in kinds)
    if has_text and any(issubclass(kind, NUMBERS) for kind in kinds):
        return True
    return any(issubclass(kind, (*_ARRAYS, tuple, list, Mapping)) for kind in kinds)


def _path_text(path: Path) -> str:
    """Describe a place in a target, as the subject of an error's sentence."""
    position, *within = path
    keys = "".join(f"[{key!r}]" for key in within)
    return f"The target{keys}" if position == 1 else f"The sample[{position}]{keys}"


def _signed(column: np.ndarray) -> np.ndarray:
    """Return an unsigned column as int64, since torch can do little with its unsigned types."""
    return column.astype(np.int64) if column.dtype.kind == "u" else column
