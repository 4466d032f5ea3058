"""Random 50 ms windows of synthetic recordings of 20 and 200 million events, at 2 million a second"""

import functools
import os
import struct
import tempfile
from pathlib import Path
from unittest import mock

import h5py
import hdf5plugin
import numpy as np
from rosbags import rosbag1

from benchmarks.harness import drain, in_fresh_process, peak_added_mb, race, report
from fixtures import aedat4, bags, formats
from fixtures.events import random_events
from tonicdp import EVENT_DTYPE, Loader
from tonicdp.io import open_recording
from tonicdp.transforms import ToImage

SENSOR, WINDOW = (640, 480, 2), 50_000
CLIP_US, CLIP_EVENTS = 2**19, 2**20
PACKET_EVENTS = 2**14  # 8 ms, about what a camera's driver sends at a time.


@functools.cache
def clip():
    return random_events(0, CLIP_EVENTS, SENSOR, CLIP_US)


def write_dat(path, clips):
    with path.open("wb") as file:
        file.write(formats.dat(clip()[:0], size=SENSOR[:2]))
        records = np.frombuffer(formats.dat(clip(), bare=True), "<u8")
        for number in range(clips):
            file.write(records + number * CLIP_US)


def write_evt3(path, clips):
    head, end, body = formats.evt3(clip(), size=SENSOR[:2]).partition(b"% end\n")
    words = np.frombuffer(body, "<u2")
    with path.open("wb") as file:
        file.write(head + end)
        for number in range(clips):
            file.write(np.where(words >> 12 == 8, 0x8000 | words + number * (CLIP_US >> 12) & 0xFFF, words))


def write_dsec(path, clips):
    with h5py.File(path, "w") as file:
        for field, kind in zip("xytp", ("u2", "u2", "u4", "u1"), strict=True):
            array = file.create_dataset(
                f"events/{field}", clips * CLIP_EVENTS, kind, chunks=2**15, **hdf5plugin.Blosc("zstd", 1)
            )
            for number in range(clips):
                array[number * CLIP_EVENTS : (number + 1) * CLIP_EVENTS] = (
                    clip()[field] + (field == "t") * number * CLIP_US
                )
        whole, part = np.divmod(np.arange(0, clips * CLIP_US, 1000), CLIP_US)
        file["ms_to_idx"], file["t_offset"] = whole * CLIP_EVENTS + np.searchsorted(clip()["t"], part), 10**9


def write_aedat4(path, clips):
    """As DV records: LZ4, with a table of the packets."""
    stored = np.zeros(CLIP_EVENTS, aedat4.EVENT)
    for field in "xytp":
        stored[field] = clip()[field]

    def packets():
        for _ in range(clips):
            for part in stored.reshape(-1, PACKET_EVENTS):
                yield 0, (aedat4.flatbuffer(b"EVTS", (len(part), part.view("u1").tobytes())), part["t"])
            stored["t"] += CLIP_US

    with path.open("wb") as file:
        aedat4.write(file, [("EVTS", "synthetic")], packets(), size=SENSOR[:2])


def write_bag(path, clips):
    """ROS 1, with messages of dvs_msgs/EventArray."""
    stored = np.zeros(
        CLIP_EVENTS, [("x", "<u2"), ("y", "<u2"), ("seconds", "<u4"), ("nanoseconds", "<u4"), ("p", "u1")]
    )
    for field in "xyp":
        stored[field] = clip()[field]
    with rosbag1.Writer(path) as writer:
        connection = writer.add_connection("/dvs/events", bags.LISTED, typestore=bags.types(True))
        for number in range(clips):
            stored["seconds"], stored["nanoseconds"] = np.divmod(1000 * (clip()["t"] + number * CLIP_US), 10**9)
            for part in stored.reshape(-1, PACKET_EVENTS):
                seconds, nanoseconds = part[-1].item()[2:4]
                head = struct.pack("<7I", 0, seconds, nanoseconds, 0, SENSOR[1], SENSOR[0], len(part))
                writer.write(connection, seconds * 10**9 + nanoseconds, head + part.view("u1").tobytes())


WRITERS = {"DAT": write_dat, "EVT3": write_evt3, "DSEC": write_dsec, "AEDAT 4": write_aedat4, "ROS bag": write_bag}


class PlainDsec:
    def __init__(self, path):
        self.file = h5py.File(path)
        self.arrays = {field: self.file[f"events/{field}"] for field in "xytp"}
        self.table, self.offset = self.file["ms_to_idx"][()], int(self.file["t_offset"][()])

    def between(self, start, end):
        first, stop = self.table[(start - self.offset) // 1000], self.table[-((self.offset - end) // 1000)]
        times = self.arrays["t"][first:stop].astype(np.int64) + self.offset
        low, high = np.searchsorted(times, [start, end])
        events = np.empty(high - low, EVENT_DTYPE)
        events["t"] = times[low:high]
        for field in "xyp":
            events[field] = self.arrays[field][first + low : first + high]
        return events


def random_windows(reader, time_range, count=50):
    starts = np.random.default_rng(0).integers(time_range[0], time_range[1] - 2 * WINDOW, count).tolist()
    return lambda: drain(reader.between(start, start + WINDOW) for start in starts)


def epoch_mb(path):
    def epoch(count=None):
        images = open_recording(path).windows(WINDOW).subset(slice(count)).map(ToImage(SENSOR))
        drain(Loader(images, 4, shuffle=True, num_workers=2))

    epoch(1)  # Loads the kernels.
    return peak_added_mb(epoch)


def main():
    for name, write in WRITERS.items():
        with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, XDG_CACHE_HOME=folder):
            paths = Path(folder, "short"), Path(folder, "long")
            for path, clips in zip(paths, (20, 200), strict=True):
                write(path, clips)
            recordings = list(map(open_recording, paths))
            short, long = race({each: random_windows(each, each.time_range) for each in recordings}).values()
            added = " and ".join(f"{in_fresh_process(epoch_mb, path):.0f}" for path in paths)
            print(
                f"{name}: {20 * short:.2f} and {20 * long:.2f} ms, {long / short:.2f}× (at most 1.5×); "
                f"an epoch adds {added} MB"
            )
            if name == "DSEC":
                ours, plain = recordings[1], PlainDsec(paths[1])
                edges = 10**9 + 777, 10**9 + 55_555
                np.testing.assert_array_equal(ours.between(*edges), plain.between(*edges))
                seconds = race({each: random_windows(each, ours.time_range) for each in (ours, plain)})
                report("A DSEC window", *(20 * total for total in seconds.values()), "plain h5py", "ms", target=1)
