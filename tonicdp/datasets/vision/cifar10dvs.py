"""CIFAR10-DVS."""

import functools
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tonicdp._storage.archives.names import with_lower_suffix
from tonicdp._storage.archives.unpacking import explaining_damage, is_zip_file
from tonicdp._storage.byte_sources import opened
from tonicdp._storage.download.resources import is_present
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location, RemotePath
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import in_order, transposed
from tonicdp.datasets.files import figshare
from tonicdp.io import decode_aedat2, decode_aedat4
from tonicdp.pipes import FileReader, HttpResource, Index, Pipe, Resource

#: Each class's archive: its id on figshare, its size in bytes, and its SHA-256.
_ARCHIVES = {
    "airplane": (7712788, 747_054_427, "9d6191188bc5d09a50614677fd2ba5bacda140ccea8a9cfebde8b0089ad9cf00"),
    "automobile": (7712791, 970_159_102, "7eb280fb1da6673e99ab05967256c00be227507444523079699463bf06c1cc9d"),
    "bird": (7712794, 760_766_288, "05b44f05080a9236230cfbb3e1a0948ce7153fae8c233b6d86cd0ee76e30379f"),
    "cat": (7712812, 843_271_197, "5afdde5e1e631b2939f9ea9dbdab1c2c50f98dd4910c0012568ef1c9fb6a9375"),
    "deer": (7712815, 778_283_422, "fc4306f2876f1844fdae82babe31a492e905e67c481a1fa92aac0097078f09cb"),
    "dog": (7712818, 844_609_875, "21e657bc3e960e99c1b76b03457e51cadf68c4f9a77ca6c9765d60297b0526ca"),
    "frog": (7712842, 818_824_848, "6837a43d5c88e116b21b7e38b4551f067fcee8ef1971a455bba3b4415c7d4812"),
    "horse": (7712851, 929_265_395, "d7221ac72a6a4bd1d7b4a393f22123f49d6468746e74c60b53eaab995250ae67"),
    "ship": (7712836, 742_404_857, "cd04b0e42bf84c5237b62fd91723db91b7760fabe2c6b2a7a5da61d2766e9a1b"),
    "truck": (7712839, 950_111_954, "0fafec811d8cec57b10f92212ac9e8d037b39f38ec3115de709db60b1b8b2017"),
}
CLASSES = tuple(_ARCHIVES)
_LAST_PIXEL = 127
_TONICS_COPY = HttpResource(figshare(38023437), "CIFAR10DVS.zip", md5="ce3a4a0682dc0943703bd8f749a7701c")


class CIFAR10DVS(EventDataset):
    """CIFAR-10 pictures moved on a monitor before a DVS128.

    It downloads the authors' files. A folder that holds Tonic's AEDAT 4 conversion is read as it is, which
    needs the `formats` extra. The two are not known to be equal.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: Only "all", which is the default.
        upright: Exchange x and y, as SpikingJelly does. Without it, the pictures lie on their side, as Tonic's do.
        train: Leave it out, as there are no official splits.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    splits = {"all": 10_000}
    resources = {
        "all": [
            HttpResource(figshare(file_id), f"{name}.zip", sha256, size=size, extracted=name)
            for name, (file_id, size, sha256) in _ARCHIVES.items()
        ]
    }
    task = "objects"
    known_classes = CLASSES
    sensor_size = (128, 128, 2)
    citation = "Li, Liu, Ji, Li and Shi (2017), CIFAR10-DVS: An Event-Stream Dataset for Object Classification"
    licence = "Believed to be CC BY 4.0"

    def __init__(
        self,
        root: PathLike | RemotePath,
        split: str | None = None,
        *,
        upright: bool = True,
        train: bool | None = None,
        download: bool = True,
        verify: bool = True,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.upright = upright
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
        index = Index(self.members(), r"[^/]+/cifar10_[a-z]+_(?P<number>\d+)\.aedat4?", CLASSES)
        return FileReader(index).map(functools.partial(read_picture, upright=self.upright), input_col=0)

    @classmethod
    def _needs(cls, directory: Location, split: str | None, variant: Mapping[str, Any]) -> list[Resource]:
        """Return the authors' archives, unless the folder holds Tonic's conversion and none of the authors' files."""
        originals = super()._needs(directory, split, variant)
        suffixes = [_suffix_of_recordings(directory, name) for name in _ARCHIVES]
        if ".aedat" in suffixes:
            return originals
        if ".aedat4" not in suffixes and not is_present(_TONICS_COPY, directory):
            return originals
        if None in suffixes:  # Tonic's archive is not yet extracted, or only in part.
            return [_TONICS_COPY]
        # The archives inside Tonic's have the originals' names, but not their hashes.
        return [Resource(f"{name}.zip", extracted=name) for name in _ARCHIVES]


def _suffix_of_recordings(directory: Location, class_name: str) -> str | None:
    """Return the suffix of the recordings in a class's archive or else its folder, or `None` if it has none."""
    archive = directory / f"{class_name}.zip"
    if archive.is_file() and is_zip_file(archive):
        with explaining_damage(archive), opened(archive) as file, zipfile.ZipFile(file) as zipped:
            names = zipped.namelist()
    else:
        names = [path.name for path in (directory / class_name).glob("cifar10_*")]
    for name in names:
        suffix = Path(with_lower_suffix(name)).suffix
        if suffix in (".aedat", ".aedat4"):
            return suffix
    return None


def read_picture(data: bytes, upright: bool) -> np.ndarray:
    """Decode one of the authors' AEDAT 2 files, or one of Tonic's AEDAT 4 files."""
    if data.startswith(b"#!AER-DAT4"):
        events = decode_aedat4(data)
    else:
        events = decode_aedat2(data, camera="dvs128")
        for field in "x", "y":  # Both are mirrored, as the camera's own driver shows them.
            np.subtract(_LAST_PIXEL, events[field], out=events[field])
    events = in_order(events)
    return transposed(events) if upright else events
