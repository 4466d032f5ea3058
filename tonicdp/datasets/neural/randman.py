"""Randman."""

import math
from typing import Any

import numpy as np
import torch

from tonicdp._base import checks
from tonicdp._storage.files import PathLike
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.neural.spikes import SpikeTrains
from tonicdp.pipes import Pipe

_MOST_TERMS = 1_000


class Randman(EventDataset):
    """Spike times on a smooth random manifold for each class. It is generated, and writes nothing.

    There is no official split, and another seed gives another task, so divide one dataset with `split`. `metadata`
    has each sample's `point` on its manifold, which can serve as a target for regression.

    Args:
        n_classes: The number of classes.
        n_units: The number of channels.
        samples_per_class: How many to make of each class.
        dimensions: Those of a manifold. More make the task harder.
        alpha: A manifold's smoothness. Less makes the task harder.
        n_spikes: How often each channel fires in a sample.
        duration_us: The spikes lie from 0 to below this time, in microseconds.
        seed: Decides the manifolds, the points and their order.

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
        **arguments: Any,
    ) -> None:
        self.n_classes, self.n_units = checks.whole("n_classes", n_classes), checks.whole("n_units", n_units)
        self.samples_per_class = checks.whole("samples_per_class", samples_per_class)
        self.dimensions, self.alpha = checks.whole("dimensions", dimensions), checks.positive("alpha", alpha)
        self.n_spikes, self.duration_us = checks.whole("n_spikes", n_spikes), checks.whole("duration_us", duration_us)
        self.seed, self.sensor_size = checks.seed(seed), (self.n_units, 1, 1)
        checks.array_shape((self.n_classes, self.samples_per_class, self.n_units, self.n_spikes), 24)
        super().__init__(root, split, **arguments)

    def build(self) -> Pipe:
        random = np.random.RandomState(self.seed)
        seeds = random.randint(2**63 - 1, size=(self.n_classes, self.n_spikes), dtype=np.int64).tolist()
        points = random.rand(self.n_classes, self.samples_per_class, self.dimensions)
        values = np.array(
            [[on_manifold(x, self.n_units, self.alpha, s) for s in own] for x, own in zip(points, seeds, strict=True)]
        )
        low, high = values.min(axis=2, keepdims=True), values.max(axis=2, keepdims=True)
        fractions = (
            ((values - low) / (high - low + 1e-7)).transpose(0, 2, 3, 1).reshape(-1, self.n_units, self.n_spikes)
        )
        order = random.permutation(len(fractions))
        facts = {"classes": map(str, range(self.n_classes)), "metadata": {"point": np.concatenate(points)[order]}}
        return SpikeTrains.one_each(fractions[order], self.duration_us, order // self.samples_per_class, **facts)


def on_manifold(points: np.ndarray, n_units: int, alpha: float, seed: int) -> np.ndarray:
    """The (points, units) values of the manifold with this seed."""
    terms = math.ceil(0.001 ** (-1 / alpha)) if alpha > 1 else _MOST_TERMS
    drawn = torch.rand(n_units, points.shape[1], 3, terms, generator=torch.Generator().manual_seed(seed))
    amplitudes, frequencies, phases = drawn.double().unbind(2)
    k = torch.arange(terms, dtype=torch.float64)
    weights = amplitudes * (k > 0) / ((k + 1) ** alpha + 1)
    parts = torch.from_numpy(points).split(max(2**20 // amplitudes.numel(), 1))
    waves = ((2 * math.pi * (k * frequencies * x[:, None, :, None] + phases)).sin() for x in parts)
    return torch.cat([(weights * wave).sum(3).prod(2) for wave in waves]).numpy()
