"""A synthetic stand-in for N-MNIST, made on the spot."""

import math
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from tonicdp._base import checks
from tonicdp._base.datapipes import IterDataPipe
from tonicdp._base.jit import kernel
from tonicdp._base.random import generator
from tonicdp._storage.files import PathLike, staged
from tonicdp._storage.remote import RemotePath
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

# Each digit is one pen stroke through points (x, y), a pair of figures each, on a 10 x 10 grid.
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

    Each is a pen stroke, distorted at random and swept through three saccades; a pixel fires whenever
    its log brightness has changed by a threshold. The archive is written once, below `root`.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: "train", which is the default, or "test".
        n_samples: How many to make. The digits take turns.
        seed: The same seed gives the same recordings, and the two splits share none.
        first_saccade_only: Keep only the events before 100 ms.
        stabilize: Cancel the camera's motion, so that the digit stands still.
        train: `True` stands for `split="train"`, and `False` for `split="test"`.
        download: Has no effect, as there is nothing to fetch.
        verify: Has no effect, as there are no published files to check.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    splits = {"train": None, "test": None}
    resources = {}
    citation = "Synthetic data, made by tonicdp"
    licence = "MIT"

    def __init__(
        self,
        root: PathLike | RemotePath,
        split: str | None = None,
        n_samples: int = 1_000,
        seed: int = 0,
        *,
        first_saccade_only: bool = False,
        stabilize: bool = False,
        train: bool | None = None,
        download: bool = True,
        verify: bool = True,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.n_samples = checks.whole("n_samples", n_samples)
        self.seed = checks.seed(seed)
        super().__init__(
            root,
            split,
            first_saccade_only=first_saccade_only,
            stabilize=stabilize,
            train=train,
            download=download,
            verify=verify,
            transform=transform,
            target_transform=target_transform,
            transforms=transforms,
            storage_options=storage_options,
        )

    def members(self) -> IterDataPipe[Any]:
        """Return a listing of the archive, which is first written if it is missing."""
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
                digit = number % 10
                events = _record(digit, generator("synthetic", self.split_name, self.seed, number))
                # A ZipInfo has a fixed date, which keeps the archive the same byte for byte.
                entry = zipfile.ZipInfo(f"{self.split_name.title()}/{digit}/{number + 1:05}.bin")
                archive.writestr(entry, encode_atis(events), zipfile.ZIP_DEFLATED, compresslevel=1)


def _record(digit: int, random: np.random.Generator) -> np.ndarray:
    """Return the events of one distorted digit, with some noise."""
    grid_points = np.array([(int(pair[0]), int(pair[1])) for pair in _STROKES[digit].split()])
    points = grid_points - (4.2, 4.5)  # The digit's middle is now at the origin.
    points += random.normal(0, 0.45, points.shape)
    distortion = np.diag(random.uniform(1.4, 2.1, 2)) + random.normal(0, 0.2, (2, 2))
    centre = _MARGIN + _SIDE / 2 + random.normal(0, 1, 2)
    picture = _draw(points @ distortion + centre, random.uniform(0.7, 1.5))

    dx, dy = saccade_offset(np.arange(_STEPS + 1) * _STEP_US)
    events = np.empty(_MAX_EVENTS, EVENT_DTYPE)
    thresholds = _CONTRAST_THRESHOLD * random.uniform(0.8, 1.2, (_SIDE, _SIDE))
    count = _sweep(picture, dx + _MARGIN, dy + _MARGIN, thresholds, events)

    noise = np.empty(random.integers(100, 300), EVENT_DTYPE)
    limits = {"x": _SIDE, "y": _SIDE, "t": _STEPS * _STEP_US, "p": 2}
    for field, limit in limits.items():
        noise[field] = random.integers(limit, size=len(noise))
    return sorted_by_time(np.concatenate([events[:count], noise]))


@kernel
def _draw(points: np.ndarray, half_width: float) -> np.ndarray:
    """Return a picture of a line with soft edges through `points`, with brightness from 0 to 1."""
    picture = np.zeros((_SIDE + 2 * _MARGIN, _SIDE + 2 * _MARGIN))
    for k in range(len(points) - 1):
        x0 = points[k, 0]
        y0 = points[k, 1]
        run = points[k + 1, 0] - x0
        rise = points[k + 1, 1] - y0
        for y in range(picture.shape[0]):
            for x in range(picture.shape[1]):
                # The segment's nearest point lies this fraction of the way along it.
                projection = ((x - x0) * run + (y - y0) * rise) / (run**2 + rise**2 + 1e-9)
                along = min(max(projection, 0.0), 1.0)
                distance = math.sqrt((x - x0 - along * run) ** 2 + (y - y0 - along * rise) ** 2)
                picture[y, x] = max(picture[y, x], min(half_width + 0.7 - distance, 1.0))
    return picture


@kernel
def _sweep(picture: np.ndarray, lefts: np.ndarray, tops: np.ndarray, thresholds: np.ndarray, events: np.ndarray) -> int:
    """Move the sensor's corner along `lefts` and `tops` over the picture. Fill `events`, and return their number."""
    count = 0
    for y in range(_SIDE):
        for x in range(_SIDE):
            before = _log_brightness(picture, x + lefts[0], y + tops[0])
            level = before  # The pixel's brightness at its last event.
            for step in range(len(lefts) - 1):
                now = _log_brightness(picture, x + lefts[step + 1], y + tops[step + 1])
                while abs(now - level) >= thresholds[y, x] and count < len(events):
                    level += math.copysign(thresholds[y, x], now - level)
                    event = events[count]
                    event.x = x
                    event.y = y
                    event.p = now > before
                    event.t = int((step + (level - before) / (now - before)) * _STEP_US)
                    count += 1
                before = now
    return count


@kernel
def _log_brightness(picture: np.ndarray, x: float, y: float) -> float:
    """Return the log brightness at a point, interpolated between the four pixels around it."""
    left = int(x)
    top = int(y)
    upper = picture[top, left] + (x - left) * (picture[top, left + 1] - picture[top, left])
    lower = picture[top + 1, left] + (x - left) * (picture[top + 1, left + 1] - picture[top + 1, left])
    brightness = upper + (y - top) * (lower - upper)
    return math.log1p(2 * brightness) if brightness > 0 else 0.0
