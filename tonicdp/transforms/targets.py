"""What each part of a target is: by a declaration, a box's fields or a documented name, and never by its shape."""

import dataclasses
import enum
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tonicdp._base import checks, tree
from tonicdp.events import is_boxes

Kind = str | tuple[str, float] | None
Kinds = Mapping[str | int, Kind]

BOX_KINDS = ("boxes", "xyxy", "xywh", "cxcywh")
MAP_KINDS = ("map", "mask", "depth", "image", "image_hwc", "flow", "disparity", "rectify_map")
#: These have a row for each step of time, and no times to move or cut the rows by.
STEP_KINDS = ("track", "series")
KINDS = (*BOX_KINDS, *MAP_KINDS, "points", *STEP_KINDS, "pose")
#: The kind of a part that nothing accounts for.
UNKNOWN = "unknown"

_NAMED_KINDS = {"boxes": "boxes", "pose": "pose", "imu": "pose", "triggers": None}
#: A name that starts with one of these is that of a map.
_MAP_NAMES = ("depth", "disparity", "flow", "image", "mask", "rectify_map", "semantic")
_NO_CLASS = 255
#: Where a window lies in its recording. They are on the recording's clock, whichever clock the events are on.
_WINDOW_EDGES = {"start_us", "end_us"}
_CLIP_FLAGS = {"labelled", "padded"}
_PLAIN = (numbers.Number, np.generic, str, bytes, os.PathLike, enum.Enum)
_LABELS = {int, float, str, type(None)}


def kinds_field() -> Any:
    """The `kinds` argument of a transform that is a dataclass."""
    return dataclasses.field(default=None, kw_only=True, repr=False, hash=False)


def checked_kinds(kinds: Any) -> dict[str | int, Kind] | None:
    """A checked copy of a transform's `kinds` or a dataset's `target_kinds`."""
    if kinds is None:
        return None
    if not isinstance(kinds, Mapping) or not all(isinstance(key, str | int) for key in kinds):
        raise ValueError(f"kinds must be a dict of names or positions, such as {{'gt': 'flow'}}, not {kinds!r}.")
    return {key: _checked_kind(key, kind) for key, kind in kinds.items()}


def _checked_kind(key: str | int, kind: Any) -> Kind:
    if not isinstance(kind, tuple | list):
        checks.one_of(f"The kind of {key!r}", kind, (*KINDS, None))
        return kind
    if len(kind) != 2 or kind[0] not in MAP_KINDS or not isinstance(kind[1], int | float | np.integer | np.floating):
        raise ValueError(
            f"As a pair, the kind of {key!r} is a kind of map and the number that fills its empty edge, such as "
            f"('map', 255), not {kind!r}."
        )
    return kind[0], np.asarray(kind[1]).item()


def without_fill(kind: Kind) -> str | None:
    """The name of a kind, which may be a pair."""
    return kind[0] if isinstance(kind, tuple) else kind


class Part(NamedTuple):
    """One array or other value in a target, and what is known of it."""

    value: Any
    #: The key of `kinds` that says what it is, or that would say so.
    key: str | int
    #: One of `KINDS`, `None` if it is fixed in space, or `UNKNOWN`.
    kind: str | None
    #: For a map, the value of a pixel that no old pixel moves to.
    fill: float = 0
    #: Whether it is itself a time on the events' clock, as a window's `flow_us` is.
    is_time: bool = False

    @property
    def has_timed_rows(self) -> bool:
        """Whether it is a structured array with a field `t`, by which it can be moved and cut."""
        return "t" in _fields(self.value)

    @property
    def has_times(self) -> bool:
        """Whether it changes when the events' clock does."""
        return self.is_time or self.has_timed_rows


def described(key: str | int) -> str:
    """How a message names the part that a key of `kinds` stands for."""
    if isinstance(key, str):
        return f"the target's {key!r}"
    return "the target" if key == 1 else f"item {key} of the sample"


def has_plain_label(sample: Any) -> bool:
    """Whether a sample has nothing beside its data but a number or a text. It is the quick way past `parts_of`."""
    return len(sample) == 2 and type(sample[1]) in _LABELS


def is_of_clip(target: Any) -> bool:
    """Whether `clips` made this target, so that its numbers and plain arrays have a first axis for the steps."""
    return isinstance(target, Mapping) and target.keys() >= _CLIP_FLAGS


def parts_of(sample: Any, *declarations: Kinds, is_batch: bool = False) -> list[Part]:
    """The parts of everything in a sample but its data. The arguments are those of `map_parts`."""
    parts: list[Part] = []

    def collect(part: Part) -> Any:
        parts.append(part)
        return part.value

    for position in range(1, len(sample)):
        map_parts(collect, sample[position], position, *declarations, is_batch=is_batch)
    return parts


def map_parts(
    function: Callable[[Part], Any], item: Any, position: int, *declarations: Kinds, is_batch: bool = False
) -> Any:
    """One item of a sample, with `function(part)` in place of each of its parts.

    Args:
        function: From a `Part` to its new value.
        item: The target, or a later item.
        position: The item's position in the sample. The target's is 1.
        declarations: Checked kinds. Where several speak of a part, the first wins.
        is_batch: Whether the item is collated, so that each part has a first axis for the samples.
    """
    is_clip = is_of_clip(item)
    is_window = isinstance(item, Mapping) and item.keys() >= _WINDOW_EDGES
    added_axes = int(is_clip) + int(is_batch)

    def visit(value: Any, path: tuple[Any, ...]) -> Any:
        is_label_of_window = (is_clip or is_window) and path == ("target",)
        is_whole = position == 1 and (not path or is_label_of_window)
        names = [key for key in reversed(tree.named_path(item, path)) if isinstance(key, str)]
        part = _identified(value, names, position, declarations, added_axes, is_whole)
        is_time = is_window and len(path) == 1 and str(path[0]).endswith("_us") and path[0] not in _WINDOW_EDGES
        return function(Part(value, path[0], None, is_time=True) if is_time else part)

    return tree.map_leaves(visit, item, lambda value: tree.is_nested(value) and bool(value) and as_array(value) is None)


def _identified(
    value: Any, names: list[str], position: int, declarations: Sequence[Kinds], added_axes: int, is_whole: bool
) -> Part:
    """`names` are those of the dicts' items and named tuples' fields that `value` lies in, from its own outward."""
    own_key: str | int = names[0] if names else position
    array = as_array(value)
    keys: list[str | int] = [*names, position]
    declared = next(((key, kinds[key]) for kinds in declarations for key in keys if key in kinds), None)
    if _is_plain(value if array is None else array, added_axes):
        key, kind = declared or (own_key, None)
        # A number is fixed unless its own name is declared, as that of a steering angle may be.
        is_declared = names[:1] == [key] and not is_absent(value) and not isinstance(value, str)
        return Part(value, key, without_fill(kind) if is_declared else None)
    is_vector = array is not None and not _fields(array) and array.ndim - added_axes == 1
    if declared:
        key, kind = declared
        if kind not in (None, "series", "pose") and is_vector and key != own_key and not is_whole:
            # Beside the points or boxes that its parent's name stands for, it may be their labels or scores.
            return Part(value, own_key, UNKNOWN)
        return Part(value, key, *kind) if isinstance(kind, tuple) else Part(value, key, kind, _fill_of(key, array))
    if is_boxes(value):
        return Part(value, own_key, "boxes")
    if is_whole and is_vector:
        return Part(value, own_key, None)
    for name in names if array is not None else ():  # The values for each camera bear their parent's name.
        if name in _NAMED_KINDS:
            return Part(value, name, _NAMED_KINDS[name])
        if name.startswith(_MAP_NAMES) and array.ndim - added_axes >= 2:
            return Part(value, name, _kind_of_map(name, array), _fill_of(name, array))
    return Part(value, own_key, UNKNOWN)


def is_absent(value: Any) -> bool:
    """Whether a part's value says that this sample has none."""
    return value is None or (tree.is_nested(value) and not value)


def _is_plain(value: Any, added_axes: int) -> bool:
    """Whether it is a number, a text or nothing, or such values of several steps or samples."""
    if _fields(value):
        return False
    if isinstance(value, _PLAIN) or is_absent(value):
        return True
    return _is_text(value) or getattr(value, "ndim", np.inf) <= added_axes


def _is_text(value: Any) -> bool:
    if not isinstance(value, np.ndarray):
        return False
    if value.dtype == object:  # A column of pandas, for one.
        return all(isinstance(item, str) for item in value.flat)
    return value.dtype.kind in "US"


def _is_mask(name: str, array: Any) -> bool:
    return name.endswith(("valid", "mask")) or "bool" in str(getattr(array, "dtype", ""))


def _kind_of_map(name: str, array: Any) -> str:
    if _is_mask(name, array):
        return "map"
    return next((kind for kind in ("flow", "disparity", "rectify_map") if name.startswith(kind)), "map")


def _fill_of(key: str | int, array: Any) -> float:
    has_classes = isinstance(key, str) and key.startswith("semantic") and not _is_mask(key, array)
    return _NO_CLASS if has_classes else 0


def keys_in(sample: Any) -> set[str | int]:
    """Every key that a transform's `kinds` can have for this sample."""
    keys: set[str | int] = set(range(1, len(sample)))
    beside = list(sample[1:])

    def collect(value: Any, path: tuple[Any, ...]) -> Any:
        keys.update(key for key in tree.named_path(beside, path) if isinstance(key, str))
        return value

    tree.map_leaves(collect, beside, lambda value: tree.is_nested(value) and bool(value))
    return keys


def last_boxes(target: Any) -> np.ndarray | None:
    """A target's structured boxes, if it has such an array. Of a clip's, those of the last step that has any."""
    found = [part.value for part in parts_of((None, target)) if is_boxes(part.value)]
    if not found:
        return None
    boxes = next((each for each in reversed(found) if each.size), found[0]).reshape(-1)
    return boxes[boxes["step"] == boxes["step"].max(initial=0)] if "step" in (boxes.dtype.names or ()) else boxes


def as_array(part: Any) -> Any:
    """An array or tensor as it is, and lists of numbers as an array. `None` for anything else."""
    if hasattr(part, "shape") and hasattr(part, "dtype"):
        return part
    first = part
    while isinstance(first, list | tuple) and first:
        first = first[0]
    try:
        array = np.array(part) if first is not part and isinstance(first, numbers.Real) else None
    except ValueError:  # The lists differ in length.
        return None
    return array if array is not None and array.dtype.kind in "biuf" else None


def _fields(array: Any) -> tuple[str, ...]:
    return getattr(getattr(array, "dtype", None), "names", None) or ()
