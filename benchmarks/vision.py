"""The input of RVT and E-RAFT at 1280 x 720 and 5 million synthetic events a second, on one thread"""

import tempfile
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import torch

from benchmarks.harness import drain, in_fresh_process, peak_added_mb, per_sample, race, report, require_equal_batches
from fixtures import formats
from fixtures.events import random_events
from tonicdp import Loader
from tonicdp import transforms as T
from tonicdp.datasets import BOX_DTYPE, Gen4

SENSOR, RATE, LENGTH, BINS = (1280, 720, 2), 5_000_000, 5, 15
HISTOGRAM = T.ToStackedHistogram(SENSOR, 10, clip=10, style="rvt", pixel_step=2)


def write_sequence(root, seconds):
    (folder := root / "Gen4/train").mkdir(parents=True)
    second = random_events(0, RATE, SENSOR, 10**6)
    records = np.frombuffer(formats.dat(second, bare=True), "<u8")
    with (folder / "a_td.dat").open("wb") as file:
        file.write(formats.dat(second[:0], size=SENSOR[:2]))
        for number in range(seconds):
            file.write(records + number * 10**6)
    times = range(16_667, seconds * 10**6, 16_667)
    np.save(
        folder / "a_bbox.npy", np.array([(t, 90 * k, 50, 80, 80, 0, 1, k) for t in times for k in range(9)], BOX_DTYPE)
    )


def windows_in(root):
    return Gen4(root, filter_boxes="rvt", align="rvt", download=False, verify=False)


class SavedClips:
    """Histograms that were made beforehand, with a chunk for each."""

    def __init__(self, path, windows):
        with h5py.File(path, "w") as file:
            shape, compression = windows[0][0].shape, hdf5plugin.Blosc("zstd", 1, hdf5plugin.Blosc.SHUFFLE)
            array = file.create_dataset("data", (len(windows), *shape), "u1", chunks=(1, *shape), **compression)
            for number, (histogram, _) in enumerate(windows):
                array[number] = histogram
        self.array, labelled = h5py.File(path)["data"], np.flatnonzero(windows.metadata["labelled"])
        self.ends = labelled[labelled >= LENGTH - 1] + 1

    def __len__(self):
        return len(self.ends)

    def __getitem__(self, index):
        return self.array[self.ends[index] - LENGTH : self.ends[index]]


def our_clips(root):
    return Loader(windows_in(root).clips(LENGTH, ending_at="labelled").map(HISTOGRAM), 4, dtype=torch.uint8)


def epoch_mb(root):
    loader = our_clips(root)
    loader.pipe[0]  # Loads the kernels.
    return peak_added_mb(lambda: drain(loader))


def plain_grid(events, places):
    x, y, t, p = (torch.from_numpy(events[name]) for name in "xytp")
    (u, v), w = places[y, x].T, (BINS - 1) * (t - t[0]).float() / (t[-1] - t[0])
    grid, signs = torch.zeros(BINS * 720 * 1280), 2 * p.float() - 1
    for i in u.floor(), u.floor() + 1:
        for j in v.floor(), v.floor() + 1:
            for k in w.floor(), w.floor() + 1:
                inside = (i >= 0) & (i < 1280) & (j >= 0) & (j < 720) & (k < BINS)
                weights = signs * (1 - (i - u).abs()) * (1 - (j - v).abs()) * (1 - (k - w).abs())
                grid.index_add_(0, ((k.long() * 720 + j.long()) * 1280 + i.long())[inside], weights[inside])
    return grid.view(BINS, 720, 1280)


def compare_grids():
    events = random_events(0, RATE // 10, SENSOR, 100_000)
    places = np.moveaxis(np.indices((720, 1280), "f4")[::-1], 0, 2) * np.float32(1.01) - np.float32(3.3)
    ours = T.Compose([T.Rectify(places), T.ToVoxelGrid(SENSOR, BINS, dtype=np.float32, squeeze=True)])
    places = torch.from_numpy(places.copy())
    torch.testing.assert_close(torch.from_numpy(ours(events)), plain_grid(events, places), rtol=0, atol=1e-4)
    seconds = race({"ours": lambda: ours(events), "torch": lambda: plain_grid(events, places)})
    report("A sub-pixel grid of 100 ms", *(1e3 * each for each in seconds.values()), "plain torch", "ms", target=5)


def main():
    with tempfile.TemporaryDirectory() as name:
        roots = {seconds: Path(name, str(seconds)) for seconds in (3, 12)}
        for seconds, root in roots.items():
            write_sequence(root, seconds)
        saved = SavedClips(path := Path(name, "histograms.h5"), windows_in(roots[3]).map(HISTOGRAM))
        loaders = {"ours": our_clips(roots[3]), "saved": torch.utils.data.DataLoader(saved, 4)}
        require_equal_batches(([x] for x, _ in loaders["ours"]), ([x] for x in loaders["saved"]))
        each = [microseconds / 1e3 for microseconds in per_sample(loaders, 5).values()]
        report("RVT's clips of 5 from DAT", *each, "Blosc HDF5", "ms", target=1)
        added = " and ".join(f"{in_fresh_process(epoch_mb, root):.0f}" for root in roots.values())
        print(
            f"The HDF5 file takes {path.stat().st_size / 3e6:.1f} MB a second. An epoch of 3 and 12 s adds {added} MB."
        )
    compare_grids()
