"""Yin-Yang."""

import math
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._storage.files import PathLike
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.neural.spikes import SpikeTrains
from tonicdp.pipes import Pipe

_SEEDS = {"train": 42, "val": 41, "test": 40}


class YinYang(EventDataset):
    """Points in the yin-yang symbol, as four spikes each. It is generated, and writes nothing.

    The points are the authors' published ones. Their features are x, y, 1 - x and 1 - y, and channel c fires once, at
    feature c times the duration, cut to a whole microsecond. `metadata` has each sample's `x` and `y`.

    Args:
        duration_us: The time of a feature of 1, in microseconds.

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
        self, root: PathLike, split: str | None = None, *, duration_us: int = 100_000, **arguments: Any
    ) -> None:
        self.duration_us = checks.whole("duration_us", duration_us)
        super().__init__(root, split, **arguments)

    def build(self) -> Pipe:
        random, labels, points = np.random.RandomState(_SEEDS[self.split_name]), [], []
        for _ in range(self.splits[self.split_name]):
            labels.append(wanted := random.randint(3))
            while _class_of(*(point := random.rand(2).tolist())) != wanted:
                pass
            points.append(point)
        x, y = np.array(points).T
        features = np.stack([x, y, 1 - x, 1 - y], axis=1)[..., None]
        facts = {"classes": self.known_classes, "metadata": {"x": x, "y": y}}
        return SpikeTrains.one_each(features, self.duration_us, labels, **facts)


def _class_of(x: float, y: float) -> int | None:
    if math.hypot(x - 0.5, y - 0.5) > 0.5:
        return None
    left, right = math.hypot(x - 0.25, y - 0.5), math.hypot(x - 0.75, y - 0.5)
    if min(left, right) < 0.1:
        return 2
    return int(right <= 0.1 or 0.1 < left <= 0.25 or (y > 0.5 and right > 0.25))
