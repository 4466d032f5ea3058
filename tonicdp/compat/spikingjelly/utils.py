"""The functions of `spikingjelly.datasets`. Events are mappings with the arrays `t`, `x`, `y` and `p`."""

import math
import operator
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset

from tonicdp._base import checks
from tonicdp._base.extras import optional
from tonicdp._storage.files import PathLike
from tonicdp.compat._adapter import Adapter
from tonicdp.compat.spikingjelly._frames import counted_by_duration, counted_by_segment, segments, within
from tonicdp.compat.spikingjelly.base import as_columns
from tonicdp.errors import naming
from tonicdp.io import decode_aedat3, decode_atis
from tonicdp.pipes import Pipe
from tonicdp.plot import pyplot

__all__ = [
    "cal_fixed_frames_number_segment_index",
    "integrate_events_by_fixed_duration",
    "integrate_events_by_fixed_frames_number",
    "integrate_events_segment_to_frame",
    "load_ATIS_bin",
    "load_aedat_v3",
    "load_npz_frames",
    "pad_sequence_collate",
    "padded_sequence_mask",
    "play_frame",
    "split_to_train_test_set",
]

_FRAME_MS = 100


def cal_fixed_frames_number_segment_index(
    events_t: np.ndarray, split_by: str, frames_num: int
) -> tuple[np.ndarray, np.ndarray]:
    """For `frames_num` frames of the events at the times `events_t`: their first indices, and those past their last.

    `split_by` is `"number"` for equal numbers of events, or `"time"` for equal durations. The last frame takes what is
    left. By time, a frame without events is an `IndexError`.

    >>> [each.tolist() for each in cal_fixed_frames_number_segment_index(np.arange(7), "number", 3)]
    [[0, 2, 4], [2, 4, 7]]
    """
    return segments(events_t, split_by, frames_num, whole=True)


def integrate_events_segment_to_frame(
    x: np.ndarray, y: np.ndarray, p: np.ndarray, H: int, W: int, j_l: int = 0, j_r: int | None = None
) -> np.ndarray:
    """The counts of the events `[j_l:j_r]` on a sensor of `H` rows and `W` columns, as float64 (2, H, W)."""
    cells = _cells({"x": x[j_l:j_r], "y": y[j_l:j_r], "p": p[j_l:j_r]}, H, W)
    return counted_by_segment(cells, 2 * H * W, [0], [len(cells)]).reshape(2, H, W)


def integrate_events_by_fixed_frames_number(
    events: Mapping[str, Any], split_by: str, frames_num: int, H: int, W: int
) -> np.ndarray:
    """Counts as float64 (frames_num, 2, H, W), cut as `cal_fixed_frames_number_segment_index` says."""
    starts, stops = segments(events["t"], split_by, frames_num, whole=True)
    return counted_by_segment(_cells(events, H, W), 2 * H * W, starts, stops).reshape(-1, 2, H, W)


def integrate_events_by_fixed_duration(events: Mapping[str, Any], duration: int, H: int, W: int) -> np.ndarray:
    """Counts as float64 (T, 2, H, W), each frame `duration` long in the unit of the times.

    An event on the last edge joins the frame before. Events that span no time are an `IndexError`.
    """
    return counted_by_duration(_cells(events, H, W), 2 * H * W, events["t"], duration).reshape(-1, 2, H, W)


def _cells(events: Mapping[str, Any], height: int, width: int) -> np.ndarray:
    rows = (np.asarray(events["p"]) != 0) * height + within("y", events["y"], height)
    return rows * width + within("x", events["x"], width)


def split_to_train_test_set(
    train_ratio: float, origin_dataset: Any, num_classes: int, random_split: bool = False
) -> tuple[Subset[Any], Subset[Any]]:
    """The training and test parts of a dataset whose labels run from 0 to below `num_classes`, class by class.

    The first takes `train_ratio` of each class, rounded up: its first samples or, with `random_split`, some drawn by
    NumPy's global generator. Samples are loaded only if the dataset has no `targets`.
    """
    checks.number("train_ratio", train_ratio, minimum=0, maximum=1)
    members: list[list[int]] = [[] for _ in range(checks.whole("num_classes", num_classes))]
    for index, target in enumerate(_labels_of(origin_dataset)):
        plain: Any = target.item() if isinstance(target, np.ndarray | torch.Tensor) else target
        label = operator.index(plain)
        if not 0 <= label < num_classes:
            raise IndexError(f"Sample {index} has the label {label}, which num_classes={num_classes} does not allow.")
        members[label].append(index)
    train, test = [], []
    for indices in members:
        if random_split:
            np.random.shuffle(indices)
        cut = math.ceil(len(indices) * train_ratio)
        train += indices[:cut]
        test += indices[cut:]
    return Subset(origin_dataset, train), Subset(origin_dataset, test)


def _labels_of(dataset: Any) -> Sequence[Any]:
    reads = type(dataset).__getitem__
    if reads is Subset.__getitem__:
        labels = _labels_of(dataset.dataset)
        return [labels[index] for index in dataset.indices]
    if isinstance(dataset, Pipe):
        return list(dataset.targets)
    may_relabel = isinstance(dataset, Adapter) and (reads is not Adapter.__getitem__ or dataset.transforms is not None)
    if may_relabel or (targets := getattr(dataset, "targets", None)) is None or len(targets) != len(dataset):
        return [dataset[index][1] for index in range(len(dataset))]
    change = getattr(dataset, "target_transform", None)
    return targets if change is None else [change(target) for target in targets]


def pad_sequence_collate(batch: Sequence[tuple[Any, Any]]) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """A `collate_fn` that gives `(x, labels, lengths)`. `x` is (B, T, ...), padded with zeros, in the samples' type."""
    sequences = [torch.as_tensor(data) for data, _ in batch]
    return (
        torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True),
        torch.as_tensor([label for _, label in batch]),
        torch.as_tensor([len(sequence) for sequence in sequences]),
    )


def padded_sequence_mask(sequence_len: torch.Tensor, T: int | None = None) -> torch.Tensor:
    """A bool tensor (T, B) that is true below each of the lengths `sequence_len`. `T` defaults to the longest.

    >>> padded_sequence_mask(torch.tensor([1, 2])).tolist()
    [[True, True], [False, True]]
    """
    steps = torch.arange(int(sequence_len.max()) if T is None else T, device=sequence_len.device)
    return steps[:, None] < sequence_len


def load_ATIS_bin(file_name: PathLike) -> dict[str, np.ndarray]:
    """The events of an ATIS `.bin` file in its order, as uint32 with times in microseconds."""
    with naming(file_name):
        return as_columns(decode_atis(Path(file_name).read_bytes()), np.uint32)


def load_aedat_v3(file_name: PathLike) -> dict[str, np.ndarray]:
    """The events of an AEDAT 3.1 file in its order, as int64 with times in microseconds."""
    with naming(file_name):
        return as_columns(decode_aedat3(Path(file_name).read_bytes()), np.int64)


def load_npz_frames(file_name: PathLike) -> np.ndarray:
    """The frames in one of the NPZ files that SpikingJelly writes, as float32."""
    with np.load(file_name, allow_pickle=False) as file:
        return file["frames"].astype(np.float32)


def play_frame(x: torch.Tensor | np.ndarray, save_gif_to: PathLike | None = None) -> None:
    """Show the frames `x` (T, 2, H, W) in turn, or save them as the GIF `save_gif_to`. It needs the `plot` extra.

    Polarity 0 is green and polarity 1 is blue, at full strength from a count of 1.
    """
    frames = torch.as_tensor(x).detach().cpu().float().numpy()
    if frames.ndim != 4 or frames.shape[1] != 2 or not frames.size:
        raise ValueError(f"Expected frames of shape (T, 2, H, W), not {frames.shape}.")
    images = np.zeros((len(frames), *frames.shape[2:], 3), np.uint8)
    images[..., 1:] = np.moveaxis(frames.clip(0, 1), 1, -1) * 255
    if save_gif_to is not None:
        first, *others = map(optional("PIL.Image", "plot", "Drawing").fromarray, images)
        first.save(save_gif_to, "GIF", save_all=True, append_images=others, duration=_FRAME_MS, loop=0)
        return
    figure, axes = pyplot().subplots()
    picture, animate = axes.imshow(images[0]), optional("matplotlib.animation", "plot", "Drawing").FuncAnimation
    figure.animation = animate(figure, picture.set_data, list(images), interval=_FRAME_MS)
    pyplot().show()
