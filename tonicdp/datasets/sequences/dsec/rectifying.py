"""DSEC's events on rectified pixels."""

import numpy as np

from tonicdp._storage.remote import Location
from tonicdp.datasets.files import beside
from tonicdp.datasets.sequences.dsec.files import HEIGHT, WIDTH
from tonicdp.errors import CorruptFileError
from tonicdp.events import validate_events
from tonicdp.io import Recording
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.pipes.columns import read_only
from tonicdp.transforms import DropOffSensor, Rectify


def rectify_map_beside(events: Location) -> np.ndarray:
    if (found := Hdf5File(beside(events, "rectify_map.h5")).read("rectify_map")).shape != (HEIGHT, WIDTH, 2):
        raise CorruptFileError(f"The rectify_map in {events.parent} has the shape {found.shape}. Get a fresh copy.")
    return read_only(found.astype(np.float32))


class Rectified(Recording):
    def __init__(self, recording: Recording, rectify_map: np.ndarray) -> None:
        self.recording, self.path, self.sensor_size = recording, recording.path, recording.sensor_size
        self.n_events, self.time_range = recording.n_events, recording.time_range
        self.pixels = np.rint(np.nan_to_num(rectify_map, nan=-1).clip(-1, WIDTH)).astype(np.int16)

    def between(self, start_us: int, end_us: int) -> np.ndarray:
        events, _ = validate_events(self.recording.between(start_us, end_us), self.sensor_size)
        events["x"], events["y"] = self.pixels[events["y"], events["x"]].T
        return DropOffSensor((WIDTH, HEIGHT, 2))(events)


class RectifiedExactly(Recording):
    def __init__(self, recording: Recording, rectify_map: np.ndarray) -> None:
        self.recording, self.path, self.sensor_size = recording, recording.path, recording.sensor_size
        self.n_events, self.time_range = recording.n_events, recording.time_range
        self.rectify = Rectify(np.nan_to_num(rectify_map, nan=-2).clip(-2 * WIDTH, 2 * WIDTH))

    def between(self, start_us: int, end_us: int) -> np.ndarray:
        return self.rectify(self.recording.between(start_us, end_us))
