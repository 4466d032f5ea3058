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
from tonicdp._storage.files import PathLike, absolute, staged
from tonicdp.compat._adapter import Adapter
from tonicdp.compat.spikingjelly._frames import checked_column, counted_by_duration, counted_by_segment, segments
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
    """Return the first index of each frame's events, and the index past its last.

    The last frame takes what is left. By time, a frame without events is an `IndexError`.

    Args:
        events_t: The times of the events.
        split_by: `"number"` for equal numbers of events, or `"time"` for equal durations.
        frames_num: The number of frames.

    >>> [each.tolist() for each in cal_fixed_frames_number_segment_index(np.arange(7), "number", 3)]
    [[0, 2, 4], [2, 4, 7]]
    """
    return segments(events_t, split_by, frames_num, whole=True)


def integrate_events_segment_to_frame(
    x: np.ndarray, y: np.ndarray, p: np.ndarray, H: int, W: int, j_l: int = 0, j_r: int | None = None
) -> np.ndarray:
    """Return the counts of the events `[j_l:j_r]`, as float64 (2, H, W).

    Args:
        x: The events' columns.
        y: Their rows.
        p: Their polarities.
        H: The sensor's height.
        W: The sensor's width.
        j_l: The first event that counts.
        j_r: The one after the last; by default the end.
    """
    cells = _cells({"x": x[j_l:j_r], "y": y[j_l:j_r], "p": p[j_l:j_r]}, H, W)
    return counted_by_segment(cells, 2 * H * W, [0], [len(cells)]).reshape(2, H, W)


def integrate_events_by_fixed_frames_number(
    events: Mapping[str, Any], split_by: str, frames_num: int, H: int, W: int
) -> np.ndarray:
    """Return the counts of events in a fixed number of frames, as float64 (frames_num, 2, H, W).

    The frames are cut as `cal_fixed_frames_number_segment_index` says.

    Args:
        events: A mapping with the arrays `t`, `x`, `y` and `p`.
        split_by: `"number"` for equal numbers of events, or `"time"` for equal durations.
        frames_num: The number of frames.
        H: The sensor's height.
        W: The sensor's width.
    """
    starts, stops = segments(events["t"], split_by, frames_num, whole=True)
    return counted_by_segment(_cells(events, H, W), 2 * H * W, starts, stops).reshape(-1, 2, H, W)


def integrate_events_by_fixed_duration(events: Mapping[str, Any], duration: int, H: int, W: int) -> np.ndarray:
    """Return the counts of events in frames of a fixed duration, as float64 (T, 2, H, W).

    An event on the last edge joins the frame before. Events that span no time are an `IndexError`.

    Args:
        events: A mapping with the arrays `t`, `x`, `y` and `p`.
        duration: That of a frame, in the unit of the times.
        H: The sensor's height.
        W: The sensor's width.
    """
    return counted_by_duration(_cells(events, H, W), 2 * H * W, events["t"], duration).reshape(-1, 2, H, W)


def _cells(events: Mapping[str, Any], height: int, width: int) -> np.ndarray:
    """Return each event's place in a flattened frame of shape (2, H, W)."""
    channels = (np.asarray(events["p"]) != 0).astype(np.int64)
    rows = channels * height + checked_column("y", events["y"], height)
    return rows * width + checked_column("x", events["x"], width)


def split_to_train_test_set(
    train_ratio: float, origin_dataset: Any, num_classes: int, random_split: bool = False
) -> tuple[Subset[Any], Subset[Any]]:
    """Return the training and test parts of a dataset, divided class by class.

    Args:
        train_ratio: The share of each class that is for training, rounded up.
        origin_dataset: The dataset. Its samples are loaded only if it has no `targets`.
        num_classes: The number of classes. The labels run from 0 to below it.
        random_split: Draw the training samples with NumPy's global generator, rather than take each class's first.
    """
    checks.number("train_ratio", train_ratio, minimum=0, maximum=1)
    members: list[list[int]] = [[] for _ in range(checks.whole("num_classes", num_classes))]
    for index, target in enumerate(_labels_of(origin_dataset)):
        plain: Any = target.item() if isinstance(target, np.ndarray | torch.Tensor) else target
        label = operator.index(plain)
        if not 0 <= label < num_classes:
            raise IndexError(f"Sample {index} has the label {label}, which num_classes={num_classes} does not allow.")
        members[label].append(index)

    train = []
    test = []
    for indices in members:
        if random_split:
            np.random.shuffle(indices)
        cut = math.ceil(len(indices) * train_ratio)
        train += indices[:cut]
        test += indices[cut:]
    return Subset(origin_dataset, train), Subset(origin_dataset, test)


def _labels_of(dataset: Any) -> Sequence[Any]:
    """Return each sample's label, without loading the samples if the dataset's `targets` can be trusted."""
    getitem = type(dataset).__getitem__
    if getitem is Subset.__getitem__:
        labels = _labels_of(dataset.dataset)
        return [labels[index] for index in dataset.indices]
    if isinstance(dataset, Pipe):
        return list(dataset.targets)

    may_relabel = isinstance(dataset, Adapter) and (
        getitem is not Adapter.__getitem__ or dataset.transforms is not None
    )
    targets = None if may_relabel else getattr(dataset, "targets", None)
    if targets is None or len(targets) != len(dataset):
        return [dataset[index][1] for index in range(len(dataset))]
    target_transform = getattr(dataset, "target_transform", None)
    if target_transform is None:
        return targets
    return [target_transform(target) for target in targets]


def pad_sequence_collate(batch: Sequence[tuple[Any, Any]]) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Join samples into `(x, labels, lengths)`, as a `collate_fn`.

    `x` is (B, T, ...), padded with zeros, in the samples' type.

    Args:
        batch: The `(data, label)` samples.
    """
    sequences = [torch.as_tensor(data) for data, _ in batch]
    return (
        torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True),
        torch.as_tensor([label for _, label in batch]),
        torch.as_tensor([len(sequence) for sequence in sequences]),
    )


def padded_sequence_mask(sequence_len: torch.Tensor, T: int | None = None) -> torch.Tensor:
    """Return a bool tensor (T, B) that is true at the steps that are not padding.

    Args:
        sequence_len: The length of each sequence.
        T: The number of steps; by default the longest length.

    >>> padded_sequence_mask(torch.tensor([1, 2])).tolist()
    [[True, True], [False, True]]
    """
    length = int(sequence_len.max()) if T is None else T
    steps = torch.arange(length, device=sequence_len.device)
    return steps[:, None] < sequence_len


def load_ATIS_bin(file_name: PathLike) -> dict[str, np.ndarray]:
    """Return the events of an ATIS `.bin` file in its order, as uint32 with times in microseconds.

    Args:
        file_name: The file's path.
    """
    with naming(file_name):
        return as_columns(decode_atis(Path(file_name).read_bytes()), np.uint32)


def load_aedat_v3(file_name: PathLike) -> dict[str, np.ndarray]:
    """Return the events of an AEDAT 3.1 file in its order, as int64 with times in microseconds.

    Args:
        file_name: The file's path.
    """
    with naming(file_name):
        return as_columns(decode_aedat3(Path(file_name).read_bytes()), np.int64)


def load_npz_frames(file_name: PathLike) -> np.ndarray:
    """Return the frames in one of the NPZ files that SpikingJelly writes, as float32.

    Args:
        file_name: The file's path.
    """
    with np.load(file_name, allow_pickle=False) as file:
        return file["frames"].astype(np.float32)


def play_frame(x: torch.Tensor | np.ndarray, save_gif_to: PathLike | None = None) -> None:
    """Show frames in turn, or save them as a GIF. It needs the `plot` extra.

    Polarity 0 is green and polarity 1 is blue, at full strength from a count of 1.

    Args:
        x: The frames, of shape (T, 2, H, W).
        save_gif_to: The path of the GIF. By default the frames are shown.
    """
    frames = torch.as_tensor(x).detach().cpu().float().numpy()
    if frames.ndim != 4 or frames.shape[1] != 2 or not frames.size:
        raise ValueError(f"Expected frames of shape (T, 2, H, W), not {frames.shape}.")
    images = np.zeros((len(frames), *frames.shape[2:], 3), np.uint8)
    images[..., 1:] = np.moveaxis(frames.clip(0, 1), 1, -1) * 255
    if save_gif_to is not None:
        pillow = optional("PIL.Image", "plot", "Drawing")
        first, *others = [pillow.fromarray(image) for image in images]
        with staged(absolute(save_gif_to)) as staging:
            first.save(staging, "GIF", save_all=True, append_images=others, duration=_FRAME_MS, loop=0)
        return
    figure, axes = pyplot().subplots()
    picture = axes.imshow(images[0])
    animation = optional("matplotlib.animation", "plot", "Drawing")
    # The figure holds the animation, which would stop once nothing refers to it.
    figure.animation = animation.FuncAnimation(figure, picture.set_data, list(images), interval=_FRAME_MS)
    pyplot().show()
