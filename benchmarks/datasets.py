"""An epoch of synthetic data in a dataset's layout to frames, per sample, against Tonic over a plain reader"""

import functools
import tempfile
from pathlib import Path

import h5py
import numpy as np
import tonic

from benchmarks import tonic_peer
from benchmarks.harness import drain, race, report, require_equal_batches
from fixtures import datasets as copies
from fixtures import formats
from fixtures.archives import write
from fixtures.events import random_events
from tonicdp import Loader
from tonicdp.datasets import SHD, DVSGesture
from tonicdp.transforms import ToFrame


class PlainSHD:
    def __init__(self, path, transform):
        self.file, self.transform = h5py.File(path), transform
        self.times, self.units, self.labels = (self.file[name] for name in ("spikes/times", "spikes/units", "labels"))

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        times = self.times[index].astype(np.float64)
        events = np.ones(len(times), [("t", int), ("x", int), ("p", int)])
        events["t"], events["x"] = np.rint(times * 1e6), self.units[index]
        return self.transform(events), int(self.labels[index])


class PlainGestures:
    def __init__(self, paths, transform):
        self.paths, self.transform = paths, transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        table = np.load(self.paths[index])
        events = np.empty(len(table), [("x", np.int16), ("y", np.int16), ("p", bool), ("t", np.int64)])
        events["x"], events["y"], events["p"], events["t"] = *table.T[:3], np.rint(table[:, 3] * 1000)
        return self.transform(events), int(self.paths[index].stem)


def compare(title, events, plain, batch_size, **windows):
    frames = events.map(ToFrame(events.sensor_size, **windows, legacy=True))
    theirs = tonic_peer.loader(plain(tonic.transforms.ToFrame(events.sensor_size, **windows)), batch_size)
    require_equal_batches(Loader(frames, batch_size), theirs)
    seconds = race({"ours": lambda: drain(Loader(frames, batch_size)), "Tonic": lambda: drain(theirs)}, rounds=5)
    report(title, *(1e6 * epoch / len(events) for epoch in seconds.values()), target=3)


def main():
    with tempfile.TemporaryDirectory() as folder:
        trains = copies.spike_trains([8_000] * 512, 700, "f2")
        path = write(Path(folder, "SHD/shd_train.h5"), copies.heidelberg_file(trains, np.arange(512) % 20))
        shd = SHD(folder, download=False, verify=False)
        compare("SHD, 8,000 events to 100 bins", shd, functools.partial(PlainSHD, path), 64, n_time_bins=100)

        for number in range(33):
            table = formats.table(random_events(number, 360_000, (128, 128, 2), 6_000_000), "xypt") / [1, 1, 1, 1000]
            write(
                Path(folder, f"DVSGesture/ibmGestureTrain/user0{number // 11}_led/{number % 11}.npy"),
                formats.npy(table),
            )
        plain = functools.partial(PlainGestures, sorted(Path(folder).rglob("*.npy"), key=str))
        gestures = DVSGesture(folder, download=False, verify=False)
        compare("DVSGesture, 360,000 events to 16 bins", gestures, plain, 11, n_time_bins=16)
