"""A synthetic stand-in for N-MNIST, made on the spot."""

import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from tonicdp._base import checks
from tonicdp._base.datapipes import IterDataPipe
from tonicdp._base.jit import kernel
from tonicdp._base.random import generator
from tonicdp._storage.files import PathLike, staged
from tonicdp.datasets.vision.nmnist import NMNIST, saccade_offset
from tonicdp.errors import MissingFileError
from tonicdp.events import EVENT_DTYPE, sorted_by_time
from tonicdp.io.formats.atis import encode_atis
from tonicdp.pipes import FileOpener, ZipArchiveLoader

# Part of the archive's name. Raise it whenever the recordings change.
_VERSION = 1
_SIDE = 34
_MARGIN = 10  # The picture reaches this far past the sensor, which the saccades never exceed.
_STEP_US = 3_000
_STEPS = 103
_CONTRAST_THRESHOLD = 0.17
_MAX_EVENTS = 40_000

# Each digit is one pen scatter through points (x, y), a pair of figures each, on a 10 x 10 grid.
_STROKES = (
    "40 21 13 16 28 49 68 76 73 61 40",
    "32 50 54 59",
    "12 21 40 61 73 65 37 19 79",
    "11 40 61 63 34 65 77 68 49 18",
    "50 16 86 66 62 69",
    "70 20 14 43 64 76 68 49 18",
    "60 32 15 17 39 59 77 65 44 16",
    "10 80 54 39",
    "44 23 21 40 61 63 44 16 18 49 78 76 44",
    "73 45 24 12 30 50 72 75 59",
)


class SyntheticNMNIST(NMNIST):
    """Synthetic digits in the layout of N-MNIST, for demos and tests. They are no recordings.

    Each is a pen scatter, distorted at random and swept through three saccades; a pixel fires whenever
    its log brightness has changed by a threshold. The archive is written once, below `root`.

    Args:
        n_samples: How many to make. The digits take turns.
        seed: The same seed gives the same recordings, and the two splits share none.
    """

    splits = {"train": None, "test": None}
    resources = {}
    citation = "Synthetic data, made by tonicdp"
    licence = "MIT"

    def __init__(
        self, root: PathLike, split: str | None = None, n_samples: int = 1_000, seed: int = 0, **arguments: Any
    ) -> None:
        self.n_samples = checks.whole("n_samples", n_samples)
        self.seed = checks.seed(seed)
        super().__init__(root, split, **arguments)

    def members(self) -> IterDataPipe[Any]:
        path = self.directory / f"synthetic-{self.split_name}-{self.n_samples}-seed{self.seed}-v{_VERSION}.zip"
        if not path.exists():
            if not isinstance(path, Path):
                raise MissingFileError(
                    f"{path} is missing, and remote stores are only read. Make the dataset under a local root, "
                    "and put its archive there."
                )
            with staged(path) as staging:
                self._write(staging)
        return ZipArchiveLoader(FileOpener(path))

    def _write(self, path: Path) -> None:
        numbers = tqdm(range(self.n_samples), "Making synthetic digits", leave=False, disable=None, delay=1)
        with zipfile.ZipFile(path, "w") as archive:
            for number in numbers:
                events = _record(number % 10, generator("synthetic", self.split_name, self.seed, number))
                # A ZipInfo has a fixed date, which keeps the archive the same byte for byte.
                entry = zipfile.ZipInfo(f"{self.split_name.title()}/{number % 10}/{number + 1:05}.bin")
                archive.writestr(entry, encode_atis(events), zipfile.ZIP_DEFLATED, compresslevel=1)


def _record(digit: int, random: np.random.Generator) -> np.ndarray:
    points = np.array([[int(figure) for figure in pair] for pair in _STROKES[digit].split()]) - (4.2, 4.5)
    points += random.normal(0, 0.45, points.shape)
    distortion = np.diag(random.uniform(1.4, 2.1, 2)) + random.normal(0, 0.2, (2, 2))
    centre = _MARGIN + _SIDE / 2 + random.normal(0, 1, 2)
    picture = _draw(points @ distortion + centre, random.uniform(0.7, 1.5))

    dx, dy = saccade_offset(np.arange(_STEPS + 1) * _STEP_US)
    events = np.empty(_MAX_EVENTS, EVENT_DTYPE)
    thresholds = _CONTRAST_THRESHOLD * random.uniform(0.8, 1.2, (_SIDE, _SIDE))
    signal = events[: _sweep(picture, dx + _MARGIN, dy + _MARGIN, thresholds, events)]

    noise = np.empty(random.integers(100, 300), EVENT_DTYPE)
    for name, size in ("x", _SIDE), ("y", _SIDE), ("t", _STEPS * _STEP_US), ("p", 2):
        noise[name] = random.integers(size, size=len(noise))
    return sorted_by_time(np.concatenate([signal, noise]))


@kernel
def _draw(points: np.ndarray, half_width: float) -> np.ndarray:
    """The brightness, from 0 to 1, of a line with soft edges through `points`."""
    picture = np.zeros((_SIDE + 2 * _MARGIN, _SIDE + 2 * _MARGIN))
    for k in range(len(points) - 1):
        x0, y0 = points[k, 0], points[k, 1]
        run, rise = points[k + 1, 0] - x0, points[k + 1, 1] - y0
        for y in range(picture.shape[0]):
            for x in range(picture.shape[1]):
                along = min(max(((x - x0) * run + (y - y0) * rise) / (run**2 + rise**2 + 1e-9), 0.0), 1.0)
                distance = math.sqrt((x - x0 - along * run) ** 2 + (y - y0 - along * rise) ** 2)
                picture[y, x] = max(picture[y, x], min(half_width + 0.7 - distance, 1.0))
    return picture


@kernel
def _sweep(picture: np.ndarray, lefts: np.ndarray, tops: np.ndarray, thresholds: np.ndarray, events: np.ndarray) -> int:
    """Move the sensor over the picture, filling `events`. Returns how many there are."""
    count = 0
    for y in range(_SIDE):
        for x in range(_SIDE):
            level = before = _log_brightness(picture, x + lefts[0], y + tops[0])
            for step in range(len(lefts) - 1):
                now = _log_brightness(picture, x + lefts[step + 1], y + tops[step + 1])
                while abs(now - level) >= thresholds[y, x] and count < len(events):
                    level += math.copysign(thresholds[y, x], now - level)
                    event = events[count]
                    event.x, event.y, event.p = x, y, now > before
                    event.t = int((step + (level - before) / (now - before)) * _STEP_US)
                    count += 1
                before = now
    return count


@kernel
def _log_brightness(picture: np.ndarray, x: float, y: float) -> float:
    left, top = int(x), int(y)
    upper = picture[top, left] + (x - left) * (picture[top, left + 1] - picture[top, left])
    lower = picture[top + 1, left] + (x - left) * (picture[top + 1, left + 1] - picture[top + 1, left])
    brightness = upper + (y - top) * (lower - upper)
    return math.log1p(2 * brightness) if brightness > 0 else 0.0
