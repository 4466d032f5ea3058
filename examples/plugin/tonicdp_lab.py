"""An example of a package that extends tonicdp: a format, a dataset of windows and two transforms."""

import bisect
import struct
from dataclasses import dataclass

import numpy as np

from tonicdp import as_events
from tonicdp.datasets import BoxTruth, Take, WindowedDataset
from tonicdp.errors import CorruptFileError
from tonicdp.io import Format, Recording, open_recording
from tonicdp.transforms import Drawing, Representation, SpatialTransform

# A file is "LAB1", the sensor's width and height, and then records in order of time.
HEADER = struct.Struct("<4sHH")
RECORD = np.dtype([("t", "<i8"), ("x", "<u2"), ("y", "<u2"), ("p", "u1")])


def count_records(size):
    count, spare = divmod(size - HEADER.size, RECORD.itemsize)
    if count < 0 or spare:
        raise CorruptFileError("This LAB file is cut short. Get a fresh copy.")
    return count


def decode(data):
    return np.frombuffer(data, RECORD, count_records(len(data)), HEADER.size)


class LabRecording(Recording):
    """It reads only the bytes that a window needs, so the file may be huge, or on a remote store."""

    def __init__(self, source):
        self.source, self.n_events = source, count_records(source.size)
        _, width, height = HEADER.unpack(source.read(0, HEADER.size))
        self.sensor_size = width, height, 2
        self.time_range = (self.time_of(0), self.time_of(self.n_events - 1) + 1) if self.n_events else (0, 0)

    def records(self, first, stop):
        data = self.source.read(HEADER.size + first * RECORD.itemsize, (stop - first) * RECORD.itemsize)
        return np.frombuffer(data, RECORD)

    def time_of(self, position):
        return self.records(position, position + 1)["t"].item()

    def between(self, start_us, end_us):
        first, stop = (bisect.bisect_left(range(self.n_events), t, key=self.time_of) for t in (start_us, end_us))
        return as_events(self.records(first, stop))


LAB = Format("lab", decode, suffixes=("lab",), sniff=lambda head: head.startswith(b"LAB1"), open=LabRecording)


class LabWalks(WindowedDataset):
    """People walking past a DAVIS346, with a box around each. It is made up, as an example."""

    known_sequences = {"train": ["corridor", "hall"], "test": ["yard"]}
    known_targets = ["boxes"]
    sensor_size = (346, 260, 2)
    citation = "None"
    licence = "MIT"

    @classmethod
    def parts(cls, sequence, cameras, targets):
        return {"events": f"{sequence}.lab"} | {name: f"{sequence}_{name}.npy" for name in targets}

    def take(self, sequence, files):
        truths = {name: BoxTruth(files[name][0]) for name in self.variant["targets"]}
        return Take(sequence, open_recording(files["events"][0], format=LAB), truths)


@dataclass(frozen=True)
class RandomHalfTurn(SpatialTransform):
    """With probability `p`, turn by 180 degrees. The base class moves events, frames and targets."""

    sensor_size: tuple
    p: float = 0.5
    kinds: dict | None = None

    def draw(self, draws):
        width, height, _ = self.sensor_size
        turns = draws.of_sequence("half turn").random() < self.p
        return np.where(turns[:, None, None], [[-1, 0, width - 1], [0, -1, height - 1]], np.eye(2, 3))


def add_signs(events, row, out):
    """A kernel: it is compiled, and looped over a batch's samples without the GIL."""
    for event in events:
        out[row, 0, event["y"], event["x"]] += 1 if event["p"] else -1


@dataclass(frozen=True)
class ToSignedImage(Representation):
    """Each pixel's ON events minus its OFF events, as float32 of shape (1, H, W)."""

    sensor_size: tuple

    def __post_init__(self):
        if np.shape(self.sensor_size) != (3,):
            raise ValueError(f"sensor_size is (width, height, polarities), not {self.sensor_size!r}.")

    def prepare(self, events):
        width, height, _ = self.sensor_size
        events.within(self.sensor_size)
        return Drawing([1] * len(events), (height, width), np.float32, lambda out: events.visit(add_signs, out))
