"""Yin-Yang."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import RemotePath
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.neural.spikes import SpikeTrains
from tonicdp.pipes import Pipe

_SEEDS = {"train": 42, "val": 41, "test": 40}
_YIN = 0
_YANG = 1
_DOT = 2
_RADIUS = 0.5
_DOT_RADIUS = 0.1


class YinYang(EventDataset):
    """Points in the yin-yang symbol, as four spikes each. It is generated, and writes nothing.

    The points are the authors' published ones. Their features are x, y, 1 - x and 1 - y, and channel c fires once, at
    feature c times the duration, cut to a whole microsecond. `metadata` has each sample's `x` and `y`.

    Args:
        root: Is not used, as there are no files. It may be given as `save_to`.
        split: "train", which is the default, "val" or "test".
        duration_us: The time of a feature of 1, in microseconds.
        train: `True` stands for `split="train"`, and `False` for `split="test"`.
        download: Has no effect, as there is nothing to fetch.
        verify: Has no effect, as there are no published files to check.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.

    >>> events, label = YinYang("unused", "train", duration_us=1_000)[0]
    >>> events["x"].tolist(), events["t"].tolist(), label
    ([2, 1, 3, 0], [319, 450, 549, 680], 2)
    """

    task = "neural"
    splits = {"train": 5_000, "val": 1_000, "test": 1_000}
    known_classes = ("yin", "yang", "dot")
    sensor_size = (4, 1, 1)
    citation = "Kriener, Göltz and Petrovici, The Yin-Yang dataset, https://doi.org/10.1145/3517343.3517380"
    licence = "MIT"

    def __init__(
        self,
        root: PathLike | RemotePath,
        split: str | None = None,
        *,
        duration_us: int = 100_000,
        train: bool | None = None,
        download: bool = True,
        verify: bool = True,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.duration_us = checks.whole("duration_us", duration_us)
        super().__init__(
            root,
            split,
            train=train,
            download=download,
            verify=verify,
            transform=transform,
            target_transform=target_transform,
            transforms=transforms,
            storage_options=storage_options,
        )

    def build(self) -> Pipe:
        random = np.random.RandomState(_SEEDS[self.split_name])
        labels = []
        points = []
        for _ in range(self.splits[self.split_name]):
            label = random.randint(3)
            labels.append(label)
            points.append(_random_point(label, random))
        x, y = np.array(points).T
        features = np.stack([x, y, 1 - x, 1 - y], axis=1)
        one_spike_each = features[..., None]
        return SpikeTrains.from_fractions(
            one_spike_each, self.duration_us, labels, classes=self.known_classes, metadata={"x": x, "y": y}
        )


def _random_point(label: int, random: np.random.RandomState) -> tuple[float, float]:
    """Draw points in the unit square until one has this label."""
    while True:
        x, y = random.rand(2).tolist()
        if _label_at(x, y) == label:
            return x, y


def _label_at(x: float, y: float) -> int | None:
    """Return the label of a point in the unit square, or `None` if it lies outside the symbol."""
    if math.hypot(x - 0.5, y - 0.5) > _RADIUS:
        return None
    to_left_dot = math.hypot(x - 0.25, y - 0.5)
    to_right_dot = math.hypot(x - 0.75, y - 0.5)
    if min(to_left_dot, to_right_dot) < _DOT_RADIUS:
        return _DOT
    is_on_right_dots_rim = to_right_dot <= _DOT_RADIUS
    is_around_left_dot = _DOT_RADIUS < to_left_dot <= _RADIUS / 2
    is_in_tail = y > 0.5 and to_right_dot > _RADIUS / 2
    return _YANG if is_on_right_dots_rim or is_around_left_dot or is_in_tail else _YIN
