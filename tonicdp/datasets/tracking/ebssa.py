"""EBSSA."""

from typing import Any

import numpy as np

from tonicdp._storage.remote import Location
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import in_order
from tonicdp.errors import CorruptFileError, naming
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.io.tables.columns import from_columns
from tonicdp.pipes import HttpResource, Pipe
from tonicdp.pipes.columns import as_targets, assignable

POINT_DTYPE = np.dtype([("t", "i8"), ("x", "f4"), ("y", "f4"), ("id", "i8")])
# The size of the larger sensor, the ATIS.
_WIDTH = 304
_HEIGHT = 240


class EBSSA(EventDataset):
    """Satellites and stars seen through telescopes by a DAVIS240 and an ATIS camera.

    A sample is a whole recording, and its labelled points: a structured array of `t`, `x`, `y` and `id`, about 100 a
    second for each source. Many recordings have none, and sources go unmarked outside the labelled span. Pixels count
    from 0, and times from the first event. `metadata` has each `recording`, and its own `width` and `height`.

    The address is a mirror at the authors' university. Their own copy is on Google Drive, with the id
    1lCh2HWvxEzzaBHT5TlPuyUn6XPM5OVWN.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: Only "all", which is the default.
        train: Leave it out, as there are no official splits.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    task = "scenes"
    splits = {"all": 84}
    resources = {
        "all": [
            HttpResource(
                "https://rds.westernsydney.edu.au/Centres/ICNS/Afshar_EBSSA/Labelled%20Data/HDF5_Format/"
                "labelled_ebssa-008.h5",
                "labelled_ebssa.h5",
                "50a540354af30fdaf208970e9b50bc05b2b301d4491764bb7eeb20d685532cb0",
                size=12_106_528_328,
                published_as="labelled_ebssa-008.h5",
            )
        ]
    }
    target_kinds = {1: "points"}
    sensor_size = (_WIDTH, _HEIGHT, 2)
    citation = (
        "Afshar, Nicholson, van Schaik and Cohen (2020), Event-Based Object Detection and Tracking for Space "
        "Situational Awareness"
    )
    licence = "Unconfirmed"

    def build(self) -> Pipe:
        return Observations(self.files()[0])


class Observations(Pipe):
    """The recordings in the HDF5 file. Each is a group, with its events in `TD` and its labelled points in `Obj`.

    The file counts pixels from 1.
    """

    def __init__(self, path: Location) -> None:
        self.file = Hdf5File(path)
        self.names = sorted(name for name in self.file.names_in("/") if f"{name}/TD" in self.file)
        self.metadata = {
            "recording": self.names,
            "width": [self._stated_side(name, "xMax", _WIDTH) for name in self.names],
            "height": [self._stated_side(name, "yMax", _HEIGHT) for name in self.names],
        }

    def _stated_side(self, name: str, key: str, default: int) -> int:
        """Return a recording's width or height. Where its group keeps that is unconfirmed."""
        if f"{name}/{key}" in self.file:
            stated = self._column(f"{name}/{key}")
        elif f"{name}/TD/{key}" in self.file:
            stated = self._column(f"{name}/TD/{key}")
        else:
            stated = self.file.attribute(name, key)
        return default if stated is None else int(np.ravel(stated)[0])

    def _column(self, path: str) -> np.ndarray:
        return np.ravel(self.file.read_once(path))

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        index = self._position(index)
        name = self.names[index]
        x, y, t, p = (self._column(f"{name}/TD/{field}") for field in ("x", "y", "ts", "p"))
        with naming(self.sample_name(index)):
            events = in_order(from_columns({"x": x, "y": y, "t": t, "p": p > 0}, "us"))
        origin = events["t"].item(0) if len(events) else 0
        events["x"] -= 1
        events["y"] -= 1
        events["t"] -= origin
        points = self._points(name, origin)
        if len(events) > 0 and len(points) > 0:
            first_point = points["t"][0]
            last_point = points["t"][-1]
            last_event = events["t"][-1]
            if last_point < 0 or first_point > last_event:
                raise CorruptFileError(
                    f"The points of {self.sample_name(index)} run from {first_point:,} to {last_point:,} µs, and "
                    f"so lie wholly outside its events, which run from 0 to {last_event:,}. Get a fresh copy, or "
                    "leave that recording out with subset()."
                )
        return events, points

    def _points(self, name: str, origin: Any) -> np.ndarray:
        """Return a recording's labelled points, sorted by their times, which count from `origin`."""
        if f"{name}/Obj/ts" not in self.file:
            return np.zeros(0, POINT_DTYPE)
        t, x, y, ids = (self._column(f"{name}/Obj/{field}").astype(np.float64) for field in ("ts", "x", "y", "id"))
        with self.file.reading():
            points = np.array(list(zip(np.rint(t) - origin, x - 1, y - 1, ids, strict=True)), POINT_DTYPE)
        return points[np.argsort(points["t"], kind="stable")]

    @assignable
    def targets(self) -> np.ndarray:
        """Every recording's points. Asking for them reads the times of all events, to find each one's origin."""
        targets = []
        for name in self.names:
            times = self._column(f"{name}/TD/ts")
            origin = np.rint(times.min()) if len(times) else 0
            targets.append(self._points(name, origin))
        return as_targets(targets)

    def sample_name(self, index: int) -> str:
        return f"{self.file.path} ({self.names[index]})"
