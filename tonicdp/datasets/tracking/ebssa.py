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


class EBSSA(EventDataset):
    """Satellites and stars seen through telescopes by a DAVIS240 and an ATIS camera.

    A sample is a whole recording, and its labelled points: a structured array of `t`, `x`, `y` and `id`, about 100 a
    second for each source. Many recordings have none, and sources go unmarked outside the labelled span. Pixels count
    from 0, and times from the first event. `metadata` has each `recording`, and its own `width` and `height`.

    The address is a mirror at the authors' university. Their own copy is on Google Drive, with the id
    1lCh2HWvxEzzaBHT5TlPuyUn6XPM5OVWN.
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
    sensor_size = (304, 240, 2)
    citation = (
        "Afshar, Nicholson, van Schaik and Cohen (2020), Event-Based Object Detection and Tracking for Space "
        "Situational Awareness"
    )
    licence = "Unconfirmed"

    def build(self) -> Pipe:
        return Observations(self.files()[0])


class Observations(Pipe):
    def __init__(self, path: Location) -> None:
        self.file = file = Hdf5File(path)
        self.names = sorted(name for name in file.names_in("/") if f"{name}/TD" in file)
        widths, heights = (
            [self._extent(name, key, largest) for name in self.names] for key, largest in (("xMax", 304), ("yMax", 240))
        )
        self.metadata = {"recording": self.names, "width": widths, "height": heights}

    def _extent(self, name: str, key: str, largest: int) -> int:
        """Where a group keeps it is unconfirmed."""
        found = [self._column(place) for place in (f"{name}/{key}", f"{name}/TD/{key}") if place in self.file]
        stated = found[0] if found else self.file.attribute(name, key)
        return largest if stated is None else int(np.ravel(stated)[0])

    def _column(self, path: str) -> np.ndarray:
        return np.ravel(self.file.read_once(path))

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        name = self.names[index := self._position(index)]
        x, y, t, p = (self._column(f"{name}/TD/{field}") for field in ("x", "y", "ts", "p"))
        with naming(self.sample_name(index)):
            events = in_order(from_columns({"x": x, "y": y, "t": t, "p": p > 0}, "us"))
        origin = events["t"].item(0) if len(events) else 0
        for field, first in ("x", 1), ("y", 1), ("t", origin):
            events[field] -= first
        points = self._points(name, origin)
        if len(events) and len(points) and (points["t"][-1] < 0 or points["t"][0] > events["t"][-1]):
            raise CorruptFileError(
                f"The points of {self.sample_name(index)} run from {points['t'][0]:,} to {points['t'][-1]:,} µs, and "
                f"so lie wholly outside its events, which run from 0 to {events['t'][-1]:,}. Get a fresh copy, or "
                "leave that recording out with subset()."
            )
        return events, points

    def _points(self, name: str, origin: Any) -> np.ndarray:
        if f"{name}/Obj/ts" not in self.file:
            return np.zeros(0, POINT_DTYPE)
        t, x, y, ids = (self._column(f"{name}/Obj/{field}").astype(np.float64) for field in ("ts", "x", "y", "id"))
        with self.file.reading():
            points = np.array(list(zip(np.rint(t) - origin, x - 1, y - 1, ids, strict=True)), POINT_DTYPE)
        return points[np.argsort(points["t"], kind="stable")]

    @assignable
    def targets(self) -> np.ndarray:
        origins = (self._column(f"{name}/TD/ts") for name in self.names)
        firsts = (np.rint(times.min()) if len(times) else 0 for times in origins)
        return as_targets([self._points(name, first) for name, first in zip(self.names, firsts, strict=True)])

    def sample_name(self, index: int) -> str:
        return f"{self.file.path} ({self.names[index]})"
