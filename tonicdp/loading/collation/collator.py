"""`collate`: from samples to a batch, with its arguments checked against what the samples hold."""

import dataclasses
import functools
import numbers
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal

import torch

from tonicdp._base import checks, tree
from tonicdp._base.memory import Pool
from tonicdp.batch import Drawing, Labels, Rows
from tonicdp.batch.drawing import common_length
from tonicdp.batch.layout import Layout
from tonicdp.batch.rows import are_stacked
from tonicdp.loading.collation.joining import JOINED_FORMS, Argument, DataJoin, TargetJoin
from tonicdp.loading.collation.padding import FreshMemory, Padder, Padding
from tonicdp.loading.collation.stacking import by_member


def collate(
    samples: Sequence[Any],
    *,
    batch_first: bool = True,
    dtype: torch.dtype | Literal["auto"] | None = "auto",
    with_lengths: bool = False,
    pad_value: float | Mapping[str, float] = 0,
    pad_to_multiple: int | None = None,
    target_pad_value: float | Mapping[str | int, float] | None = None,
    step_targets: bool | Sequence[str | int] = False,
) -> Any:
    """Join `(data, target)` samples into a batch. It is also a `collate_fn` for torch's `DataLoader`.

    Arrays are padded at the end of their first axis. Events become an `EventBatch`, numbers a tensor, and text a list.
    Tuples, dicts and lists of arrays keep their structure. Boxes become a dict of padded columns, with `valid` marking
    the real ones. An argument that applies to nothing in the samples is refused.

    Args:
        samples: The samples of one batch.
        batch_first: Give data the shape (B, T, ...) rather than (T, B, ...).
        dtype: The type of the data's arrays, or `None` to keep their own. `"auto"` is float32, but leaves a tensor of
            int64 as it is, such as `ToTensor`'s table of events. Targets always keep their type, and so do `tokens`,
            `steps`, `idx` and `time` in a dict of data. Values that do not fit are refused.
        with_lengths: Append each sample's length before padding, as in `(data, targets, lengths)`.
        pad_value: What the data is padded with. For data that is a dict, it may be a dict by name. Unless they are
            named, `steps` are padded with 0, `idx` with -1 and `time` with inf.
        pad_to_multiple: Round the data's padded length up to a multiple of this, so that few shapes occur.
        target_pad_value: What the target's arrays are padded with: a number, or a dict by name or by position in the
            sample. Without it, arrays of unequal length are refused.
        step_targets: `True`, or a list of names, says that these arrays of the target have a row for each step of the
            data. They then get the data's padded length and order of axes.

    >>> import numpy as np
    >>> x, y = collate([(np.ones((2, 4)), 7), (np.ones((3, 4)), 1)])
    >>> x.shape, y
    (torch.Size([2, 3, 4]), tensor([7, 1]))
    """
    layout = checked_layout(batch_first, dtype, pad_value, pad_to_multiple, target_pad_value, step_targets)
    collator = Collator(layout, with_lengths)
    return collator(Rows(list(samples)))


def checked_layout(
    batch_first: bool = True,
    dtype: Any = "auto",
    pad_value: Any = 0,
    pad_to_multiple: int | None = None,
    target_pad_value: Any = None,
    step_targets: Any = False,
) -> Layout:
    """Return the arguments of `collate` as a `Layout`. Raise if one of them is invalid."""
    if dtype not in (None, "auto") and not isinstance(dtype, torch.dtype):
        raise ValueError(f"dtype must be a torch type such as torch.float32, or None, not {dtype!r}.")
    if not isinstance(step_targets, bool | list | tuple):
        raise ValueError(f"step_targets must be True, False or a list of names, not {step_targets!r}.")
    pad_value = _checked_padding("pad_value", pad_value)
    if pad_to_multiple is not None:
        pad_to_multiple = checks.whole("pad_to_multiple", pad_to_multiple)
    if target_pad_value is not None:
        target_pad_value = _checked_padding("target_pad_value", target_pad_value)
    return Layout(
        batch_first=bool(batch_first),
        pad_value=pad_value,
        pad_to_multiple=pad_to_multiple,
        dtype=torch.float32 if dtype == "auto" else dtype,
        keeps_int64=dtype == "auto",
        target_pad_value=target_pad_value,
        step_targets=step_targets if isinstance(step_targets, bool) else tuple(step_targets),
    )


def _checked_padding(name: str, given: Any) -> Any:
    values = given.values() if isinstance(given, Mapping) else [given]
    if not all(isinstance(value, numbers.Real) for value in values):
        raise ValueError(f"{name} must be a number, or a dict of them, not {given!r}.")
    return dict(given) if isinstance(given, Mapping) else given


def data_arguments(layout: Layout) -> list[Argument]:
    """Return the arguments about the data that ask for more than the defaults."""
    given = []
    if not layout.batch_first:
        given.append(Argument("batch_first"))
    if layout.dtype not in (None, torch.float32):
        given.append(Argument("dtype"))
    if layout.pad_to_multiple is not None:
        given.append(Argument("pad_to_multiple"))
    if layout.pad_value:
        given += _by_part("pad_value", layout.pad_value)
    return given


def target_arguments(layout: Layout) -> list[Argument]:
    """Return the arguments about the target that were given."""
    given = []
    if layout.target_pad_value is not None:
        given += _by_part("target_pad_value", layout.target_pad_value)
    if layout.step_targets:
        given += _by_part("step_targets", layout.step_targets)
    return given


def _by_part(name: str, value: Any) -> list[Argument]:
    """Return an `Argument` for each part of the samples that `value` names, or else one for the whole."""
    if isinstance(value, Mapping | tuple):
        return [Argument(name, part) for part in value]
    return [Argument(name)]


def require_applied(given: Sequence[Argument], applied: Collection[Argument], item: str) -> None:
    """Refuse the first argument that had no effect. `item` is what they are about: "data" or "target"."""
    for argument in given:
        if argument in applied:
            continue
        name, part = argument
        if part is not None:
            raise ValueError(f"{name} names {part!r}, but the {item} has no array of that name. Correct or remove it.")
        reason = (
            "Events, boxes, graphs and single numbers are joined as they are, and tokens, steps, idx and time have "
            "their own types and padding."
        )
        remedy = "Leave it out, or map a representation such as ToFrame first." if item == "data" else "Leave it out."
        raise ValueError(f"{name} has no effect, as the {item} has no array that it applies to. {reason} {remedy}")


@dataclasses.dataclass(frozen=True)
class Collator:
    """`collate` with its arguments bound, and with what a loader adds to it."""

    layout: Layout
    with_lengths: bool = False
    #: Where the memory of the batches comes from.
    pool: Pool = dataclasses.field(default_factory=FreshMemory)
    #: For an ensemble, the number of members. The samples are then that many batches end to end.
    members: int | None = None
    #: Whether to leave what can be drawn on a device to be drawn there.
    for_device: bool = False
    #: Whether a batch transform follows, which may yet make arrays of events.
    has_batch_transform: bool = False
    #: For `compat`: no value or argument is refused, and Python's floats get torch's default type.
    follows_tonic: bool = False

    def __call__(self, rows: Rows, name: Callable[[int], str] = "sample {} of the batch".format) -> Any:
        """Return the batch of these samples. `name` describes a sample by its row, for errors."""
        # This runs for each batch with the GIL held, so every further call here slows all threads.
        padder = Padder(name, self.pool, self.members, self.for_device, not self.follows_tonic)
        data: Any = rows.data

        # The usual batch, of frames and labels with no padding asked for, skips the walk over the samples' structure.
        if isinstance(data, Drawing) and are_stacked(rows.rest) and self._has_plain_layout:
            frames = self._drawn(data, padder)
            if frames is not None:
                return frames, by_member(torch.from_numpy(rows.rest.array.copy()), self.members)

        if not isinstance(data, JOINED_FORMS):
            data = rows.items()
        if len(data) == 0:
            raise ValueError("A batch needs at least one sample.")
        applied: set[Argument] | None = set() if self._has_arguments_to_check else None
        join = DataJoin(padder, self.layout, applied, self.follows_tonic)

        # Any data, with labels that are one array already.
        if type(rows.rest) is Labels:
            joined = join(data)
            labels = by_member(torch.from_numpy(rows.rest.array.copy()), self.members)
            self._require_applied(applied)
            if self.with_lengths:
                return joined, labels, join.lengths(data)
            return joined, labels

        # Any samples. `columns` has the first item of every sample, then the second, and so on.
        samples: Any
        if rows.rest:
            samples = rows.rest
            columns = join.columns(samples)
        elif isinstance(data, list) and isinstance(data[0], tuple | list):
            samples = data
            columns = join.columns(samples)
            data = columns[0]
        else:
            samples = None
            columns = [data]

        batch = [join(data)]
        for position, targets in enumerate(columns[1:], start=1):
            join_targets = TargetJoin(padder, self.layout, applied, self.follows_tonic, join.steps)
            batch.append(join_targets(targets, position))
        self._require_applied(applied)

        if self.with_lengths:
            return (*batch, join.lengths(data))
        if samples is None:
            return batch[0]
        return tree.like(samples[0], batch)

    def _drawn(self, drawing: Drawing, padder: Padder) -> Any:
        """Return the frames in a plain layout, or `None` if they cannot be drawn straight into the batch."""
        layout = self.layout
        longest = common_length(drawing.lengths) or max(drawing.lengths.tolist())
        dtype = layout.dtype_for((), drawing.is_int64_tensor)
        return padder.drawn(drawing, Padding(dtype, longest, layout.batch_first))

    @functools.cached_property
    def _has_plain_layout(self) -> bool:
        """Whether nothing is asked for but a type and an order of axes."""
        layout = self.layout
        return not (self.with_lengths or layout.pad_value or layout.pad_to_multiple or target_arguments(layout))

    @functools.cached_property
    def _has_arguments_to_check(self) -> bool:
        return not self.follows_tonic and bool(data_arguments(self.layout) or target_arguments(self.layout))

    def _require_applied(self, applied: set[Argument] | None) -> None:
        if applied is None:
            return
        require_applied(target_arguments(self.layout), applied, "target")
        may_become_arrays = self.has_batch_transform and Argument("events") in applied
        if not may_become_arrays:
            require_applied(data_arguments(self.layout), applied, "data")
