"""From a model's batches back to what the benchmarks' evaluators take."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tonicdp._base.extras import optional
from tonicdp._storage.files import PathLike, absolute, staged
from tonicdp.datasets.targets.boxes import BOX_DTYPE
from tonicdp.transforms.picture import TO_SENSOR, boxes_on_sensor
from tonicdp.transforms.targets import is_of_clip

# What detectors call the column that has to be `class_confidence`.
_NAMES_OF_CONFIDENCE = ("score", "scores", "confidence", "conf")


def boxes_by_sequence(
    target: Mapping[str, Any], detections: Mapping[str, Any] | None = None, *, from_zero: bool = False
) -> dict[str, np.ndarray]:
    """Return a batch's padded boxes as arrays of `BOX_DTYPE` by sequence, for `metrics.detection_ap`.

    The boxes are on the sequence's own clock and the sensor's own pixels, as those of `dataset.boxes(name)` are. What
    transforms have scaled, shifted or flipped is undone by the target's `to_sensor`. A turned picture is refused,
    and so is a target whose clips have their steps along the first axis.
    A window that the batch has several times, as after `Loader(pad_last=True)`, is taken once.

    Args:
        target: The batch's target, of windows or of clips. Those with no `sequence`, as `Live` gives them, count as
            one sequence with the name `""`.
        detections: In place of the target's own boxes: columns of shape (B, N) or (B, L, N), with `x`, `y`, `w`, `h`,
            `class_id`, and perhaps `class_confidence` and `valid`. They are on the pixels of the model's input, and get
            the time of their window's end. Only those of the `labelled` windows are taken.
        from_zero: Whether the dataset was made with `from_zero=True`.

    >>> columns = {name: torch.ones(1, 2) for name in (*"xywh", "class_id")}
    >>> target = {"sequence": ["a"], "start_us": torch.tensor([0]), "end_us": torch.tensor([50_000])}
    >>> boxes_by_sequence(target, columns)["a"]["t"].tolist()
    [50000, 50000]
    """
    absent = [name for name in ("start_us", "end_us") if name not in target]
    if absent:
        raise ValueError(f"The target lacks {absent}. If you gave the windows targets= of your own, add those to each.")
    if "boxes" in target and TO_SENSOR not in target:
        raise ValueError(
            "The target has boxes but no 'to_sensor', which says how transforms have scaled and moved them. If a "
            "function of yours rebuilds the target, keep that key. If the samples were stored without it, store them "
            "again. For a target that you make yourself, add to_sensor=np.eye(2, 3) ahead of any transform."
        )
    if _has_steps_first(target):
        raise ValueError(
            "The target has its clips' steps along the first axis, so its boxes would go to the wrong windows. Leave "
            "step_targets out of the loader that you evaluate. The target then has the shape (B, L, ...), even with "
            "batch_first=False."
        )
    given = target["boxes"] if detections is None else detections
    if not isinstance(given, Mapping):
        raise TypeError(
            f"The boxes must be a batch's dict of columns x, y, w, h and class_id, not a {type(given).__name__}. Give "
            "each column the shape (B, N), or (B, L, N) for clips, and mark any padding as false in a column 'valid'."
        )
    columns = {name: _array(column) for name, column in given.items()}
    # The last axis is that of a window's boxes.
    start = _array(target["start_us"])[..., None]
    end = _array(target["end_us"])[..., None]
    absent = [name for name in ("x", "y", "w", "h", "class_id") if name not in columns]
    if absent:
        raise ValueError(f"The boxes lack the columns {absent}.")
    misnamed = [name for name in _NAMES_OF_CONFIDENCE if name in columns]
    if misnamed and "class_confidence" not in columns:
        raise ValueError(f"The boxes' column {misnamed[0]!r} would be ignored. Name it 'class_confidence'.")
    if columns["x"].shape[:-1] != end.shape[:-1]:
        raise ValueError(f"Boxes of shape {columns['x'].shape} do not go with windows of shape {end.shape[:-1]}.")

    valid = columns.get("valid", np.ones(columns["x"].shape, bool)).astype(bool)
    names = np.array(target.get("sequence", [""] * len(end)))
    valid = valid & _windows_to_take(target, names)[..., None]
    if detections is not None:
        _require_forwards(target)
        columns["t"] = np.broadcast_to(end, valid.shape)
    elif from_zero:
        columns["t"] = columns["t"] + start
    is_outside = (columns["t"] < start) | (columns["t"] > end)
    if (valid & is_outside).any():
        raise ValueError(
            f"Some boxes lie outside their windows. Pass from_zero={not from_zero}, as the dataset has it. If a "
            "transform has changed the times, take the truth from dataset.boxes(name)."
        )

    boxes = np.zeros(valid.shape, BOX_DTYPE)
    for name in columns.keys() & set(BOX_DTYPE.names or ()):
        boxes[name] = columns[name]
    if TO_SENSOR in target:
        to_sensor = np.broadcast_to(_array(target[TO_SENSOR])[..., None, :, :], (*valid.shape, 2, 3))
        boxes[valid] = boxes_on_sensor(boxes[valid], to_sensor[valid])
    seen = names
    if "padded" in target:
        # A row that has finished is padded with a clip that bears the name of a sequence which it never saw.
        has_finished = _array(target["padded"]).all(axis=-1)
        seen = names[~has_finished]
    by_sequence = {}
    for name in dict.fromkeys(seen.tolist()):
        rows = names == name
        by_sequence[name] = boxes[rows][valid[rows]]
    return by_sequence


def gathered(batches: Iterable[Mapping[Any, np.ndarray]]) -> dict[Any, list[np.ndarray]]:
    """Return each sequence's arrays of boxes, from what `boxes_by_sequence` gave for many batches."""
    parts: dict[Any, list[np.ndarray]] = {}
    for batch in batches:
        for name, boxes in batch.items():
            parts.setdefault(name, []).append(boxes)
    return parts


def joined_by_time(arrays: list[np.ndarray]) -> np.ndarray:
    """Return the boxes of all these arrays in order of time. Those of one time keep their order."""
    boxes = np.concatenate(arrays, axis=None)
    return boxes[boxes["t"].argsort(kind="stable")]


def _has_steps_first(target: Mapping[str, Any]) -> bool:
    """Return whether a batch of clips has parts of shape (L, B, ...), as `step_targets` may lay them out."""
    if not is_of_clip(target) or "sequence" not in target or _array(target["padded"]).ndim != 2:
        return False
    n_rows = len(target["sequence"])
    if any(len(target[name]) != n_rows for name in ("start_us", "end_us", "labelled", "padded")):
        return True
    boxes = target.get("boxes")
    if not isinstance(boxes, Mapping) or not {"step", "valid"} <= boxes.keys():
        return False
    valid = _array(boxes["valid"])
    if len(valid) != n_rows:
        return True
    if valid.shape[:2] != (n_rows, n_rows):
        return False
    # The shape is the same either way, but each box knows its step.
    along_first, along_second, _ = np.nonzero(valid)
    steps = _array(boxes["step"])[valid]
    return np.array_equal(steps, along_first) and not np.array_equal(steps, along_second)


def _windows_to_take(target: Mapping[str, Any], names: np.ndarray) -> np.ndarray:
    """Return whether each window of a batch is labelled, and is not a repeat of an earlier one."""
    starts = _array(target["start_us"])
    ends = _array(target["end_us"])
    is_taken = np.ones(ends.shape, bool)
    if "labelled" in target:
        is_taken = is_taken & _array(target["labelled"]).astype(bool)
    met = set()
    for place in map(tuple, np.argwhere(is_taken)):
        window = (names[place[0]], starts[place], ends[place])
        is_taken[place] = window not in met
        met.add(window)
    return is_taken


def _require_forwards(target: Mapping[str, Any]) -> None:
    """Refuse clips that are played backwards. A detection there is of its window's start, and not of its end."""
    if "padded" not in target:
        return
    goes_back = np.diff(_array(target["end_us"])) < 0
    if (goes_back & ~_array(target["padded"])[..., 1:]).any():
        raise ValueError(
            "A clip is played backwards, so its detections have no time on the sequence's clock. Leave "
            "RandomTimeReversal out of the chain that you evaluate."
        )


def write_dsec_flow(folder: PathLike, target: Mapping[str, Any], flow: Any) -> list[Path]:
    """Write a batch's flow as DSEC's benchmark takes it: `<folder>/<sequence>/<file_index>.png`. Returns the paths.

    Args:
        folder: Files of those names in it are replaced.
        target: The batch's target, from `DSEC(split="test", targets="flow_times")`. If it has `submit`, only those
            samples are written.
        flow: Of shape (B, 2, H, W), in pixels. The format holds values from −256 to just below 256.
    """
    codecs = optional("imagecodecs", "codecs", "Writing PNG files")
    values = _array(flow)
    if values.ndim != 4 or values.shape[:2] != (len(target["sequence"]), 2):
        raise ValueError(f"flow must have the shape ({len(target['sequence'])}, 2, H, W), not {values.shape}.")
    is_submitted = _array(target["submit"]) if "submit" in target else np.ones(len(values), bool)
    paths = []
    for row in np.flatnonzero(is_submitted).tolist():
        path = absolute(folder) / target["sequence"][row] / f"{int(target['file_index'][row]):06}.png"
        words = np.rint(128 * values[row].astype(np.float64) + 2**15)  # In 1/128 of a pixel, around 2**15.
        if not ((words >= 0) & (words < 2**16)).all():
            raise ValueError(f"The flow for {path} has a NaN, or does not fit. Clamp it to between -256 and 255.99.")
        x, y = words
        picture = np.stack([x, y, np.zeros_like(x)], axis=-1).astype(np.uint16)
        with staged(path) as staging:
            staging.write_bytes(codecs.png_encode(picture))
        paths.append(path)
    return paths


def _array(values: Any) -> np.ndarray:
    if not isinstance(values, torch.Tensor):
        return np.asarray(values)
    if values.dtype == torch.bfloat16:  # NumPy has no such type.
        values = values.float()
    return values.numpy(force=True)
