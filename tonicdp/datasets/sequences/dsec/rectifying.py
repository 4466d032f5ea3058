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
    """Return the rectified x and y of each pixel, of shape (H, W, 2), from the file beside a camera's events."""
    found = Hdf5File(beside(events, "rectify_map.h5")).read("rectify_map")
    if found.shape != (HEIGHT, WIDTH, 2):
        raise CorruptFileError(f"The rectify_map in {events.parent} has the shape {found.shape}. Get a fresh copy.")
    return read_only(found.astype(np.float32))


class _MovedRecording(Recording):
    """Base class of the recordings that move the events of another to other pixels."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.path = recording.path
        self.sensor_size = recording.sensor_size
        self.n_events = recording.n_events
        self.time_range = recording.time_range


class Rectified(_MovedRecording):
    """A recording with each event on its nearest rectified pixel. Those that leave the sensor are dropped."""

    def __init__(self, recording: Recording, rectify_map: np.ndarray) -> None:
        super().__init__(recording)
        # A pixel that maps to NaN or far away gets a place just off the sensor, which fits in 16 bits.
        self.pixels = np.rint(np.nan_to_num(rectify_map, nan=-1).clip(-1, WIDTH)).astype(np.int16)

    def between(self, start_us: int, end_us: int) -> np.ndarray:
        events, _ = validate_events(self.recording.between(start_us, end_us), self.sensor_size)
        moved = self.pixels[events["y"], events["x"]]
        events["x"] = moved[:, 0]
        events["y"] = moved[:, 1]
        return DropOffSensor((WIDTH, HEIGHT, 2))(events)


class RectifiedExactly(_MovedRecording):
    """A recording with every event at its exact rectified place, as `transforms.Rectify` gives it."""

    def __init__(self, recording: Recording, rectify_map: np.ndarray) -> None:
        super().__init__(recording)
        # A pixel that maps to NaN gets a place so far off the sensor that it touches no pixel.
        self.rectify = Rectify(np.nan_to_num(rectify_map, nan=-2).clip(-2 * WIDTH, 2 * WIDTH))

    def between(self, start_us: int, end_us: int) -> np.ndarray:
        return self.rectify(self.recording.between(start_us, end_us))

    # No event is dropped, so the file's own numbers hold, and nothing has to be read through to count them.

    def position(self, t_us: int) -> int:
        return self.recording.position(t_us)

    def read(self, first: int, stop: int) -> np.ndarray:
        return self.rectify(self.recording.read(first, stop))
