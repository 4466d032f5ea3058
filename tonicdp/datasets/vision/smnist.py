"""Spiking sequential MNIST."""

import functools
import gzip
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._storage.archives.places import opened
from tonicdp._storage.archives.unpacking import explaining_damage
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import DIGITS
from tonicdp.errors import CorruptFileError
from tonicdp.events import as_events
from tonicdp.pipes import HttpResource, Pipe, TablePipe

_PIXELS = 28 * 28
_MAX_BYTES = 2**28


def _files(prefix: str, *md5s: str) -> list[HttpResource]:
    names = f"{prefix}-images-idx3-ubyte", f"{prefix}-labels-idx1-ubyte"
    return [
        HttpResource(
            f"https://storage.googleapis.com/cvdf-datasets/mnist/{name}.gz", f"{name}.gz", md5=md5, extracted=name
        )
        for name, md5 in zip(names, md5s, strict=True)
    ]


class SMNIST(EventDataset):
    """MNIST unrolled into 784 steps and encoded as threshold crossings. It is no recording.

    Args:
        duplicate: Give each spike twice, at steps 2k and 2k + 1.
        num_neurons: The number of channels, which is odd: one for white, and two for each threshold.
        dt: The microseconds in a step.
    """

    splits = {"train": 60_000, "test": 10_000}
    resources = {
        "train": _files("train", "f68b3c2dcbeaaa9fbdd348bbdeb94873", "d53e105ee54ea40749a09fcbcd1e9432"),
        "test": _files("t10k", "9fb629c4189551a2d022fa330f9573f3", "ec29112dd5afa0611ce80d1b7f02629c"),
    }
    folder = "smnist"
    task = "objects"
    known_classes = tuple(DIGITS.values())
    sensor_size = (99, 1, 1)
    citation = "LeCun, Cortes and Burges (1998), The MNIST Database of Handwritten Digits"
    licence = "Unconfirmed"

    def __init__(
        self,
        root: PathLike,
        split: str | None = None,
        *,
        duplicate: bool = True,
        num_neurons: int = 99,
        dt: float = 1000.0,
        **arguments: Any,
    ) -> None:
        self.duplicate, self.dt = duplicate, checks.positive("dt", dt)
        self.num_neurons = checks.whole("num_neurons", num_neurons, minimum=3)
        if self.num_neurons % 2 == 0:
            raise ValueError(f"num_neurons must be odd, not {num_neurons}.")
        self.sensor_size = (self.num_neurons, 1, 1)
        super().__init__(root, split, **arguments)

    def build(self) -> Pipe:
        encode = functools.partial(crossings, channels=self.num_neurons, duplicate=self.duplicate, dt=self.dt)
        return IdxReader(*self.files()).map(encode, input_col=0)


def crossings(pixels: np.ndarray, channels: int, duplicate: bool, dt: float) -> np.ndarray:
    thresholds = np.linspace(0, 254, channels // 2).astype(np.int64)
    (steps,) = np.nonzero((np.diff(pixels, append=pixels[-1:]) != 0) | (pixels == 255))
    now, then = pixels[steps, None], pixels[np.minimum(steps + 1, len(pixels) - 1), None]
    rising, falling = (now < thresholds) & (thresholds <= then), (then < thresholds) & (thresholds <= now)
    # Threshold j rises on channel n - j and falls on n - H - j. Nothing crosses the first, which is 0.
    spikes = np.hstack([now == 255, np.zeros_like(now, bool), falling[:, ::-1], rising[:, :0:-1]])
    if duplicate:
        spikes, steps = spikes.repeat(2, axis=0), np.ravel([2 * steps, 2 * steps + 1], order="F")
    row, x = np.nonzero(spikes)
    return as_events({"x": x, "t": np.rint(steps[row] * dt), "p": np.ones_like(x)})


class IdxReader(TablePipe):
    """`(pixels, label)` from MNIST's two files, which each process reads whole, once."""

    def __init__(self, images: Location, labels: Location) -> None:
        self.paths = images, labels
        super().__init__(_read_idx(labels, 2049, ()).astype(np.int64), classes=list(DIGITS.values()), files=self.paths)
        if len(self._images) != len(self) or self.targets.max(initial=0) >= len(DIGITS):
            raise CorruptFileError(f"{labels} does not hold a digit for each image in {images}. Get fresh copies.")

    @functools.cached_property
    def _images(self) -> np.ndarray:
        return _read_idx(self.paths[0], 2051, (28, 28)).reshape(-1, _PIXELS)

    def __getstate__(self) -> Any:
        return {name: value for name, value in super().__getstate__().items() if name != "_images"}

    def read_rows(self, rows: Sequence[int]) -> list[np.ndarray]:
        return [self._images[row] for row in rows]

    def sample_name(self, index: int) -> str:
        return f"{self.paths[0]} (image {index})"


def _read_idx(path: Location, magic: int, shape: tuple[int, ...]) -> np.ndarray:
    with explaining_damage(path), opened(path) as file:
        data = (gzip.GzipFile(fileobj=file) if path.suffix.lower() == ".gz" else file).read(_MAX_BYTES)
    start = 4 * (2 + len(shape))
    count, spare = divmod(len(data) - start, math.prod(shape))
    if count < 0 or spare or data[:start] != np.array([magic, count, *shape], ">u4").tobytes():
        raise CorruptFileError(f"{path} is not a whole MNIST file. Move it away to get a fresh copy.")
    return np.frombuffer(data, np.uint8, offset=start).reshape(count, *shape)
