"""Randman."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from tonicdp._base import checks
from tonicdp._storage.files import PathLike
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.neural.spikes import SpikeTrains
from tonicdp.pipes import Pipe

_MOST_TERMS = 1_000
#: About so many sine values are held in memory at a time.
_VALUES_AT_ONCE = 2**20


class Randman(EventDataset):
    """Spike times on a smooth random manifold for each class. It is generated, and writes nothing.

    There is no official split, and another seed gives another task, so divide one dataset with `split`. `metadata`
    has each sample's `point` on its manifold, which can serve as a target for regression.

    Args:
        root: Is not used, as there are no files. It may be given as `save_to`.
        split: Only "all", which is the default.
        n_classes: The number of classes.
        n_units: The number of channels.
        samples_per_class: How many to make of each class.
        dimensions: Those of a manifold. More make the task harder.
        alpha: A manifold's smoothness. Less makes the task harder.
        n_spikes: How often each channel fires in a sample.
        duration_us: The spikes lie from 0 to below this time, in microseconds.
        seed: Decides the manifolds, the points and their order.
        train: Leave it out, as there are no official splits.
        download: Has no effect, as there is nothing to fetch.
        verify: Has no effect, as there are no published files to check.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.

    >>> train, test = Randman("unused", n_classes=2, n_units=20, samples_per_class=50).split([0.8, 0.2])
    >>> len(train), len(train[0][0])
    (80, 20)
    """

    task = "neural"
    splits = {"all": None}
    sensor_size = (100, 1, 1)
    citation = (
        "Zenke and Vogels (2021), The Remarkable Robustness of Surrogate Gradient Learning for Instilling Complex "
        "Function in Spiking Neural Networks"
    )
    licence = "MIT"

    def __init__(
        self,
        root: PathLike,
        split: str | None = None,
        *,
        n_classes: int = 10,
        n_units: int = 100,
        samples_per_class: int = 1_000,
        dimensions: int = 2,
        alpha: float = 2,
        n_spikes: int = 1,
        duration_us: int = 100_000,
        seed: int = 0,
        train: bool | None = None,
        download: bool = True,
        verify: bool = True,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.n_classes = checks.whole("n_classes", n_classes)
        self.n_units = checks.whole("n_units", n_units)
        self.samples_per_class = checks.whole("samples_per_class", samples_per_class)
        self.dimensions = checks.whole("dimensions", dimensions)
        self.alpha = checks.positive("alpha", alpha)
        self.n_spikes = checks.whole("n_spikes", n_spikes)
        self.duration_us = checks.whole("duration_us", duration_us)
        self.seed = checks.seed(seed)
        self.sensor_size = (self.n_units, 1, 1)
        checks.array_shape((self.n_classes, self.samples_per_class, self.n_units, self.n_spikes), 24)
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
        random = np.random.RandomState(self.seed)
        seeds = random.randint(2**63 - 1, size=(self.n_classes, self.n_spikes), dtype=np.int64).tolist()
        points = random.rand(self.n_classes, self.samples_per_class, self.dimensions)

        # Each class has a manifold for each of a unit's spikes.
        by_class = []
        for class_points, class_seeds in zip(points, seeds, strict=True):
            by_class.append([on_manifold(class_points, self.n_units, self.alpha, seed) for seed in class_seeds])
        values = np.array(by_class)  # (classes, spikes, samples, units)

        # Over the samples of a class, each spike's times are stretched to fill the duration.
        low = values.min(axis=2, keepdims=True)
        high = values.max(axis=2, keepdims=True)
        stretched = (values - low) / (high - low + 1e-7)
        fractions = stretched.transpose(0, 2, 3, 1).reshape(-1, self.n_units, self.n_spikes)

        order = random.permutation(len(fractions))
        return SpikeTrains.from_fractions(
            fractions[order],
            self.duration_us,
            targets=order // self.samples_per_class,
            classes=[str(label) for label in range(self.n_classes)],
            metadata={"point": np.concatenate(points)[order]},
        )


def on_manifold(points: np.ndarray, n_units: int, alpha: float, seed: int) -> np.ndarray:
    """Return the (points, units) values of the manifold with this seed.

    A value is a product over the dimensions, each factor a sum of random sines whose weights fall off with `alpha`.
    """
    terms = math.ceil(0.001 ** (-1 / alpha)) if alpha > 1 else _MOST_TERMS
    dimensions = points.shape[1]
    drawn = torch.rand(n_units, dimensions, 3, terms, generator=torch.Generator().manual_seed(seed))
    amplitudes, frequencies, phases = drawn.double().unbind(2)
    k = torch.arange(terms, dtype=torch.float64)
    weights = amplitudes * (k > 0) / ((k + 1) ** alpha + 1)

    values = []
    points_at_once = max(_VALUES_AT_ONCE // amplitudes.numel(), 1)
    for chunk in torch.from_numpy(points).split(points_at_once):
        # (points, units, dimensions, terms)
        waves = (2 * math.pi * (k * frequencies * chunk[:, None, :, None] + phases)).sin()
        values.append((weights * waves).sum(3).prod(2))
    return torch.cat(values).numpy()
