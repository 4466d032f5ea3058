"""Taking a target apart, and identifying each part as boxes, a map, points and so on.

A part's kind comes from a declaration, a box's fields or a documented name, and never from its shape.
"""

import dataclasses
import enum
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tonicdp._base import checks, tree
from tonicdp.events import is_boxes
from tonicdp.transforms.picture import TO_SENSOR, WINDOW_EDGES, is_of_window

#: The name of a kind, a kind of map with the value of its empty edge, or `None` for a part that is fixed.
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
#: The class of a semantic map's pixel that has none.
_NO_CLASS = 255
#: The keys that the target of every clip has.
_CLIP_FLAGS = {"labelled", "padded"}
_SCALAR_TYPES = (numbers.Number, np.generic, str, bytes, os.PathLike, enum.Enum)
_LABEL_TYPES = {int, float, str, type(None)}


def kinds_field() -> Any:
    """Return the field for the `kinds` argument of a transform that is a dataclass."""
    return dataclasses.field(default=None, kw_only=True, repr=False, hash=False)


def checked_kinds(kinds: Any) -> dict[str | int, Kind] | None:
    """Return a checked copy of a transform's `kinds` or a dataset's `target_kinds`."""
    if kinds is None:
        return None
    if not isinstance(kinds, Mapping) or not all(isinstance(key, str | int) for key in kinds):
        raise ValueError(f"kinds must be a dict of names or positions, such as {{'gt': 'flow'}}, not {kinds!r}.")
    return {key: _checked_kind(key, kind) for key, kind in kinds.items()}


def _checked_kind(key: str | int, kind: Any) -> Kind:
    if not isinstance(kind, tuple | list):
        checks.one_of(f"The kind of {key!r}", kind, (*KINDS, None))
        return kind
    number_types = (int, float, np.integer, np.floating)
    if len(kind) != 2 or kind[0] not in MAP_KINDS or not isinstance(kind[1], number_types):
        raise ValueError(
            f"As a pair, the kind of {key!r} is a kind of map and the number that fills its empty edge, such as "
            f"('map', 255), not {kind!r}."
        )
    name, fill = kind
    return name, np.asarray(fill).item()


def without_fill(kind: Kind) -> str | None:
    """Return the name of a kind, which may be a pair."""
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
    """Return how a message names the part that a key of `kinds` stands for."""
    if isinstance(key, str):
        return f"the target's {key!r}"
    return "the target" if key == 1 else f"item {key} of the sample"


def has_plain_label(sample: Any) -> bool:
    """Return whether a sample has just a number or a text beside its data, and so needs no `parts_of`."""
    return len(sample) == 2 and type(sample[1]) in _LABEL_TYPES


def is_of_clip(target: Any) -> bool:
    """Return whether `clips` made this target. Its numbers and plain arrays then have a first axis for the steps."""
    return isinstance(target, Mapping) and target.keys() >= _CLIP_FLAGS


def parts_of(sample: Any, *declarations: Kinds, is_batch: bool = False) -> list[Part]:
    """Return the parts of everything in a sample but its data. The arguments are those of `map_parts`."""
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
    """Return one item of a sample, with `function(part)` in place of each of its parts.

    Args:
        function: From a `Part` to its new value.
        item: The target, or a later item.
        position: The item's position in the sample. The target's is 1.
        declarations: Checked kinds. Where several speak of a part, the first wins.
        is_batch: Whether the item is collated, so that each part has a first axis for the samples.
    """
    is_clip = is_of_clip(item)
    is_window = is_of_window(item)
    added_axes = int(is_clip) + int(is_batch)

    def visit(value: Any, path: tuple[Any, ...]) -> Any:
        if is_window and len(path) == 1 and _is_name_of_time(path[0]):
            return function(Part(value, path[0], None, is_time=True))
        if is_window and path == (TO_SENSOR,):
            return function(Part(value, TO_SENSOR, None))
        is_label_of_window = (is_clip or is_window) and path == ("target",)
        is_whole = position == 1 and (not path or is_label_of_window)
        names = [key for key in reversed(tree.named_path(item, path)) if isinstance(key, str)]
        return function(_identified(value, names, position, declarations, added_axes, is_whole))

    return tree.map_leaves(visit, item, _has_parts)


def _has_parts(value: Any) -> bool:
    """Return whether `value` is a container to look into. A list of numbers is one array."""
    return tree.is_nested(value) and bool(value) and as_array(value) is None


def _is_name_of_time(key: Any) -> bool:
    """Return whether this key of a window's target is that of a time on the events' clock."""
    return str(key).endswith("_us") and key not in WINDOW_EDGES


def _identified(
    value: Any,
    names: list[str],
    position: int,
    declarations: Sequence[Kinds],
    added_axes: int,
    is_whole: bool,
) -> Part:
    """Return a value as a `Part`, with its kind.

    Args:
        value: An array, or anything else that is not looked into.
        names: Those of the dicts' items and named tuples' fields that `value` lies in, from its own outward.
        position: The position in the sample of the item that `value` lies in.
        declarations: Checked kinds. Where several speak of the value, the first wins.
        added_axes: How many of its first axes are those of a batch's samples and a clip's steps.
        is_whole: Whether it is the whole target.
    """
    own_key: str | int = names[0] if names else position
    array = as_array(value)
    declared = _first_declared([*names, position], declarations)

    if _is_scalar(value if array is None else array, added_axes):
        key, kind = declared or (own_key, None)
        # A number is fixed unless its own name is declared, as that of a steering angle may be.
        is_declared = bool(names) and key == own_key and not is_absent(value) and not isinstance(value, str)
        return Part(value, key, without_fill(kind) if is_declared else None)

    is_vector = array is not None and not _fields(array) and array.ndim - added_axes == 1
    if declared:
        key, kind = declared
        if kind not in (None, "series", "pose") and is_vector and key != own_key and not is_whole:
            # Beside the points or boxes that its parent's name stands for, it may be their labels or scores.
            return Part(value, own_key, UNKNOWN)
        if isinstance(kind, tuple):
            name, fill = kind
            return Part(value, key, name, fill)
        return Part(value, key, kind, _default_fill(key, array))

    if is_boxes(value):
        return Part(value, own_key, "boxes")
    if is_whole and is_vector:  # Such as a one-hot label.
        return Part(value, own_key, None)
    if array is not None:
        for name in names:  # The values for each camera bear their parent's name.
            if name in _NAMED_KINDS:
                return Part(value, name, _NAMED_KINDS[name])
            if name.startswith(_MAP_NAMES) and array.ndim - added_axes >= 2:
                return Part(value, name, _kind_of_map(name, array), _default_fill(name, array))
    return Part(value, own_key, UNKNOWN)


def _first_declared(keys: Sequence[str | int], declarations: Sequence[Kinds]) -> tuple[str | int, Kind] | None:
    """Return the first of these keys that is declared, with its kind."""
    for kinds in declarations:
        for key in keys:
            if key in kinds:
                return key, kinds[key]
    return None


def is_absent(value: Any) -> bool:
    """Return whether a part's value says that this sample has none."""
    return value is None or (tree.is_nested(value) and not value)


def _is_scalar(value: Any, added_axes: int) -> bool:
    """Return whether `value` is a number, a text or nothing, or such values of several steps or samples."""
    if _fields(value):
        return False
    if isinstance(value, _SCALAR_TYPES) or is_absent(value) or _is_text(value):
        return True
    return hasattr(value, "ndim") and value.ndim <= added_axes


def _is_text(value: Any) -> bool:
    if not isinstance(value, np.ndarray):
        return False
    if value.dtype == object:  # A column of pandas, for one.
        return all(isinstance(item, str) for item in value.flat)
    return value.dtype.kind in "US"


def _is_mask(name: str, array: Any) -> bool:
    return name.endswith(("valid", "mask")) or "bool" in str(getattr(array, "dtype", ""))


def _kind_of_map(name: str, array: Any) -> str:
    """Return the kind of a map with a documented name. A mask such as `flow_valid` is a plain map."""
    if not _is_mask(name, array):
        for kind in ("flow", "disparity", "rectify_map"):
            if name.startswith(kind):
                return kind
    return "map"


def _default_fill(key: str | int, array: Any) -> float:
    """Return the value of a map's empty edge, where the declaration gives none."""
    has_classes = isinstance(key, str) and key.startswith("semantic") and not _is_mask(key, array)
    return _NO_CLASS if has_classes else 0


def keys_in(sample: Any) -> set[str | int]:
    """Return every key that a transform's `kinds` can have for this sample."""
    keys: set[str | int] = set(range(1, len(sample)))
    beside = list(sample[1:])

    def collect(value: Any, path: tuple[Any, ...]) -> Any:
        keys.update(key for key in tree.named_path(beside, path) if isinstance(key, str))
        return value

    tree.map_leaves(collect, beside, lambda value: tree.is_nested(value) and bool(value))
    return keys


def last_boxes(target: Any) -> np.ndarray | None:
    """Return a target's structured boxes, if it has such an array. Of a clip's, those of the last step with any."""
    arrays = [part.value for part in parts_of((None, target)) if is_boxes(part.value)]
    if not arrays:
        return None
    filled = [array for array in arrays if array.size]
    boxes = filled[-1] if filled else arrays[0]
    boxes = boxes.reshape(-1)
    if "step" not in _fields(boxes):
        return boxes
    return boxes[boxes["step"] == boxes["step"].max(initial=0)]


def as_array(value: Any) -> Any:
    """Return an array or tensor as it is, lists of numbers as an array, and `None` for anything else."""
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return value
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if first is value or not isinstance(first, numbers.Real):
        return None
    try:
        array = np.array(value)
    except ValueError:  # The lists differ in length.
        return None
    return array if array.dtype.kind in "biuf" else None


def _fields(array: Any) -> tuple[str, ...]:
    """Return the fields of a structured array. Anything else has none."""
    dtype = getattr(array, "dtype", None)
    return getattr(dtype, "names", None) or ()
