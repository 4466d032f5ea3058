"""Spiking sequential MNIST."""

import functools
import gzip
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._storage.archives.unpacking import explaining_damage
from tonicdp._storage.byte_sources import opened
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location, RemotePath
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.labels import DIGITS
from tonicdp.errors import CorruptFileError
from tonicdp.events import as_events
from tonicdp.pipes import HttpResource, Pipe, TablePipe

_PIXELS = 28 * 28
_WHITE = 255
_MAX_BYTES = 2**28
# The numbers that MNIST's two kinds of IDX file start with.
_LABELS_MAGIC = 2049
_IMAGES_MAGIC = 2051


def _gzipped(name: str, md5: str) -> HttpResource:
    url = f"https://storage.googleapis.com/cvdf-datasets/mnist/{name}.gz"
    return HttpResource(url, f"{name}.gz", md5=md5, extracted=name)


class SMNIST(EventDataset):
    """MNIST unrolled into 784 steps and encoded as threshold crossings. It is no recording.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: "train", which is the default, or "test".
        duplicate: Give each spike twice, at steps 2k and 2k + 1.
        num_neurons: The number of channels, which is odd: one for white, and two for each threshold.
        dt: The microseconds in a step.
        train: `True` stands for `split="train"`, and `False` for `split="test"`.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    splits = {"train": 60_000, "test": 10_000}
    resources = {
        "train": [
            _gzipped("train-images-idx3-ubyte", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
            _gzipped("train-labels-idx1-ubyte", "d53e105ee54ea40749a09fcbcd1e9432"),
        ],
        "test": [
            _gzipped("t10k-images-idx3-ubyte", "9fb629c4189551a2d022fa330f9573f3"),
            _gzipped("t10k-labels-idx1-ubyte", "ec29112dd5afa0611ce80d1b7f02629c"),
        ],
    }
    folder = "smnist"
    task = "objects"
    known_classes = tuple(DIGITS.values())
    sensor_size = (99, 1, 1)
    citation = "LeCun, Cortes and Burges (1998), The MNIST Database of Handwritten Digits"
    licence = "Unconfirmed"

    def __init__(
        self,
        root: PathLike | RemotePath,
        split: str | None = None,
        *,
        duplicate: bool = True,
        num_neurons: int = 99,
        dt: float = 1000.0,
        train: bool | None = None,
        download: bool = True,
        verify: bool = True,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.duplicate = duplicate
        self.dt = checks.positive("dt", dt)
        self.num_neurons = checks.whole("num_neurons", num_neurons, minimum=3)
        if self.num_neurons % 2 == 0:
            raise ValueError(f"num_neurons must be odd, not {num_neurons}.")
        self.sensor_size = (self.num_neurons, 1, 1)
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
        images, labels = self.files()
        encode = functools.partial(crossings, channels=self.num_neurons, duplicate=self.duplicate, dt=self.dt)
        return IdxReader(images, labels).map(encode, input_col=0)


def crossings(pixels: np.ndarray, channels: int, duplicate: bool, dt: float) -> np.ndarray:
    """Encode a row of pixels as spikes: at each white pixel, and wherever the step to the next crosses a threshold."""
    thresholds = np.linspace(0, _WHITE - 1, channels // 2).astype(np.int64)
    changes = np.diff(pixels, append=pixels[-1:]) != 0
    (steps,) = np.nonzero(changes | (pixels == _WHITE))

    # These have a row for each of those steps, and `rising` and `falling` a column for each threshold.
    current = pixels[steps, None]
    following = pixels[np.minimum(steps + 1, len(pixels) - 1), None]
    rising = (current < thresholds) & (thresholds <= following)
    falling = (following < thresholds) & (thresholds <= current)

    # Channel 0 is for white, and channel 1 stays silent. Then come the falling and the rising crossings, each from the
    # highest threshold down. Nothing crosses the lowest, which is 0, and it has no channel for rising.
    spikes = np.hstack([current == _WHITE, np.zeros_like(current, bool), falling[:, ::-1], rising[:, :0:-1]])
    if duplicate:
        spikes = spikes.repeat(2, axis=0)
        steps = np.ravel([2 * steps, 2 * steps + 1], order="F")
    row, x = np.nonzero(spikes)
    return as_events({"x": x, "t": np.rint(steps[row] * dt), "p": np.ones_like(x)})


class IdxReader(TablePipe):
    """The `(pixels, label)` samples in MNIST's two files, which each process reads whole, once."""

    def __init__(self, images: Location, labels: Location) -> None:
        self.images_path = images
        digits = _read_idx(labels, _LABELS_MAGIC, ()).astype(np.int64)
        super().__init__(digits, classes=list(DIGITS.values()), files=(images, labels))
        if len(self._images) != len(self) or self.targets.max(initial=0) >= len(DIGITS):
            raise CorruptFileError(f"{labels} does not hold a digit for each image in {images}. Get fresh copies.")

    @functools.cached_property
    def _images(self) -> np.ndarray:
        return _read_idx(self.images_path, _IMAGES_MAGIC, (28, 28)).reshape(-1, _PIXELS)

    def __getstate__(self) -> Any:
        return {name: value for name, value in super().__getstate__().items() if name != "_images"}

    def read_rows(self, rows: Sequence[int]) -> list[np.ndarray]:
        return [self._images[row] for row in rows]

    def sample_name(self, index: int) -> str:
        return f"{self.images_path} (image {index})"


def _read_idx(path: Location, magic: int, shape: tuple[int, ...]) -> np.ndarray:
    """Return the items of an IDX file, each an array of bytes with this shape. The file may be gzipped."""
    with explaining_damage(path), opened(path) as file:
        stream = gzip.GzipFile(fileobj=file) if path.suffix.lower() == ".gz" else file
        data = stream.read(_MAX_BYTES)
    # The header is the magic number, the number of items and their shape, as big-endian numbers of 4 bytes.
    header_size = 4 * (2 + len(shape))
    count, spare_bytes = divmod(len(data) - header_size, math.prod(shape))
    if count < 0 or spare_bytes or data[:header_size] != np.array([magic, count, *shape], ">u4").tobytes():
        raise CorruptFileError(f"{path} is not a whole MNIST file. Move it away to get a fresh copy.")
    return np.frombuffer(data, np.uint8, offset=header_size).reshape(count, *shape)
