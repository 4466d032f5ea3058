"""Which parts of a target lie on the sensor, and so have to follow the events."""

import dataclasses
import enum
import numbers
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from tonicdp._base import checks, tree
from tonicdp._base.checks import SensorSize
from tonicdp.batch.layout import Clip
from tonicdp.errors import EventError
from tonicdp.events import is_boxes
from tonicdp.transforms.event_transform import EventTransform

Kind = str | tuple[str, float] | None
Kinds = Mapping[str | int, Kind]

BOX_KINDS = ("boxes", "xyxy", "xywh", "cxcywh")
MAP_KINDS = ("map", "mask", "depth", "image", "image_hwc", "flow", "disparity", "rectify_map")
KINDS = (*BOX_KINDS, *MAP_KINDS, "points", "track", "series", "pose")

# Names that start so are those of our datasets' maps, and need no declaring.
_MAP_NAMES = ("depth", "disparity", "flow", "image", "mask", "rectify_map")
_PLAIN = (numbers.Number, np.generic, str, bytes, type(None), os.PathLike, enum.Enum)
_LABELS = {int, float, str, type(None)}


def kinds_field() -> Any:
    return dataclasses.field(default=None, kw_only=True, repr=False, hash=False)


def checked_kinds(kinds: Any) -> dict[str | int, Kind] | None:
    if kinds is None:
        return None
    if not isinstance(kinds, Mapping) or not all(isinstance(key, str | int) for key in kinds):
        raise ValueError(f"kinds must be a dict of names or positions, such as {{'gt': 'flow'}}, not {kinds!r}.")
    return {key: _checked_kind(key, kind) for key, kind in kinds.items()}


def _checked_kind(key: str | int, kind: Any) -> Kind:
    if not isinstance(kind, tuple | list):
        checks.one_of(f"The kind of {key!r}", kind, (*KINDS, None))
        return kind
    if len(kind) != 2 or kind[0] not in MAP_KINDS or not isinstance(kind[1], numbers.Real):
        raise ValueError(
            f"As a pair, the kind of {key!r} is a kind of map and the number that fills its empty edge, such as "
            f"('map', 255), not {kind!r}."
        )
    return kind[0], kind[1]


class ChangesView(EventTransform[Any]):
    """Changes what lies where, so that each part of the target has to follow, be declared fixed or be reported."""

    #: What the parts of a target are, by their names. A number is a position in the sample, and `None` is fixed.
    kinds: Kinds | None = None
    #: The kinds of target that cannot follow. "stereo disparity" is a disparity where the data has several streams.
    refuses: ClassVar[tuple[str, ...]] = KINDS

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(kinds=checked_kinds(self.kinds))

    def _may_move_targets(self) -> bool:
        return True

    def _reaches(self, sample: Any) -> bool:
        if len(sample) == 2 and type(sample[1]) in _LABELS:
            return self._may_change_labels()
        found: list[tuple[str | None, str, str]] = []
        for column in range(1, len(sample)):
            self._each_part(lambda _, *facts: found.append(facts), sample[column], column)
        is_stereo = tree.is_nested(sample[0]) and not isinstance(sample[0], Clip) and len(sample[0]) > 1
        refuses = {*self.refuses, *["disparity"] * (is_stereo and "stereo disparity" in self.refuses)}
        if refused := dict.fromkeys(name for kind, name, _ in found if kind in refuses):
            raise EventError(
                f"{type(self).__name__} cannot change the target's {', '.join(refused)} to match the events. "
                "Leave that out of the target or the transform out of the chain, or declare it fixed with "
                f"kinds={{{next(iter(refused))}: None}}."
            )
        used = {name for _, name, _ in found}
        idle = [repr(key) for key, kind in (self.kinds or {}).items() if kind and repr(key) not in used]
        found += [
            (None, name, f"finds no array to move under {name}, so check that name and its form") for name in idle
        ]
        for _, name, doubt in found:
            if doubt:
                warnings.warn(
                    f"{type(self).__name__} {doubt}. Say what it is with kinds={{{name}: ...}}: one of "
                    f"{', '.join(KINDS)}, or None if it does not depend on the view.",
                    stacklevel=1,
                )
        return any(kind for kind, _, _ in found) or self._may_change_labels()

    def _each_part(self, function: Callable[[Any, str | None, str, str], Any], item: Any, column: int) -> Any:
        """`function(part, kind, name, doubt)` on each part of one item of a sample. A fixed part has no kind."""
        kinds, sensor_size = checked_kinds(self.kinds) or {}, getattr(self, "sensor_size", None)

        def visit(part: Any, path: tuple[Any, ...]) -> Any:
            names, array = [key for key in path if isinstance(key, str)], as_array(part)
            if part is None or (isinstance(part, list | tuple) and not part):  # This sample has none.
                return function(part, None, repr(next((key for key in (*names[::-1], column) if key in kinds), "")), "")
            for key in (*reversed(names), column):
                if key not in kinds:
                    continue
                if (
                    kinds[key]
                    and array is not None
                    and array.ndim < 2
                    and names[-1:] not in ([key], [])
                    and not _fields(array)
                ):
                    return function(part, None, repr(names[-1]), f"leaves the target's {names[-1]!r} as it is")
                return function(part, None, "", "") if _is_plain(part) else function(part, kinds[key], repr(key), "")
            # The values for each camera bear their parent's name.
            known = [name for name in names if name.startswith(_MAP_NAMES) or name in ("boxes", "pose")]
            name = (known or names[-1:] or [""])[0]
            kind, doubt = _undeclared(part if array is None else array, name, sensor_size)
            # A guess at a plain list, or at a further item that cannot follow, is not worth stopping a run for.
            if kind and (isinstance(part, tuple | list) or (column > 1 and kind in self.refuses)):
                kind, doubt = None, "leaves {} as it is"
            what = f"the target's {name!r}" if name else f"item {column} of the sample"
            return function(part, kind, repr(name or column), doubt.format(what))

        return tree.map_leaves(visit, item, lambda part: tree.is_nested(part) and bool(part) and as_array(part) is None)


def last_boxes(target: Any) -> np.ndarray | None:
    """A target's structured boxes, if it has such an array. Of a clip's, those of the last step that has any."""
    found: list[np.ndarray] = []
    tree.map_leaves(lambda part, _: found.extend([part] * is_boxes(part)), target)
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


def _is_plain(part: Any) -> bool:
    return isinstance(part, _PLAIN) and not _fields(part)


def _undeclared(part: Any, name: str, sensor_size: SensorSize | None) -> tuple[str | None, str]:
    """The kind of a part that `kinds` does not name, and any doubt about it."""
    if is_boxes(part):
        return "boxes", ""
    if _is_plain(part):
        return None, ""
    if not hasattr(part, "shape"):
        return None, f"leaves {{}}, a {type(part).__name__}, as it is"
    shape = tuple(part.shape)
    if shape and name in ("boxes", "pose"):
        return name, ""
    is_on_sensor = bool(sensor_size and shape[-2:] == tuple(sensor_size[1::-1]))
    if len(shape) < 2 or not (is_on_sensor or name.startswith(_MAP_NAMES)):
        may_be_spatial = len(shape) >= 2 or {"x", "y"} <= set(_fields(part)) or "pixels" in _fields(part)
        return None, f"leaves {{}}, of shape {shape}, as it is" if may_be_spatial else ""
    if name == "rectify_map":
        return name, ""
    if "bool" in str(part.dtype) or name.endswith(("valid", "mask")):
        return "map", ""
    for kind in "flow", "disparity":
        if name.startswith(kind):
            return kind, ""
    if shape[-3:-2] != (2,) or name.startswith(_MAP_NAMES):
        return "map", ""
    return ("flow", "takes {} for flow") if "flow" in name.lower() else ("map", "moves {} as two maps, not as flow")
