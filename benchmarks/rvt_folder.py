"""Clips from a folder that was preprocessed for RVT, against a plain h5py reader"""

import functools
import tempfile
import time
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import torch

from benchmarks.harness import drain, one_by_one, race, report
from tonicdp import Loader
from tonicdp.datasets import RVTFolder

REPRESENTATION = "event_representations_v2/stacked_histogram_dt=50_nbins=10"
LABEL_DTYPE = [("t", "u8"), *((name, "f4") for name in "xywh"), ("class_id", "u1"), ("class_confidence", "f4")]
SEQUENCES = 2
CLIPS_IN_A_SEQUENCE = 8
BATCH = 4
LABEL_EVERY = 5
EVENTS_ON_AN_EDGE = 300
#: The file, a window's height and width, the windows in a clip, and the events in a quiet and in a busy window.
WORKLOADS = {
    "Gen1": ("event_representations.h5", (240, 304), 21, (10_000, 60_000)),
    "1 Mpx": ("event_representations_ds2_nearest.h5", (360, 640), 5, (50_000, 300_000)),
}


def histogram(random, plane, n_events):
    """A stacked histogram of short edges that move, with a tenth of its events as noise."""
    height, width = plane
    n_edges = n_events // EVENTS_ON_AN_EDGE
    edge = random.integers(n_edges, size=n_events)
    along, when = random.random((2, n_events))
    origins = random.random((n_edges, 2)) * plane
    directions = random.normal(0, 20, (n_edges, 2))
    motions = random.normal(0, 5, (n_edges, 2))
    places = origins[edge] + along[:, None] * directions[edge] + when[:, None] * motions[edge]
    places[: n_events // 10] = random.random((n_events // 10, 2)) * plane
    y, x = (places.astype(int) % plane).T
    channel = 10 * (edge % 2) + (10 * when).astype(int)
    counts = np.bincount((channel * height + y) * width + x, minlength=20 * height * width)
    return counts.clip(max=10).astype(np.uint8).reshape(20, height, width)


def write_sequence(folder, file_name, distinct, n_windows):
    """Write a sequence as RVT does, with the `distinct` windows in turn."""
    (folder / REPRESENTATION).mkdir(parents=True)
    (folder / "labels_v2").mkdir()
    shape = distinct[0].shape
    blosc = hdf5plugin.Blosc("zstd", 1, hdf5plugin.Blosc.SHUFFLE)
    with h5py.File(folder / REPRESENTATION / file_name, "w") as file:
        data = file.create_dataset("data", (n_windows, *shape), np.uint8, chunks=(1, *shape), **blosc)
        for number in range(n_windows):
            data[number] = distinct[number % len(distinct)]
    ends = 50_000 * np.arange(1, n_windows + 1)
    labelled = np.arange(LABEL_EVERY - 1, n_windows, LABEL_EVERY)
    labels = np.array([(end, 20, 30, 40, 50, kind, 1) for end in ends[labelled] for kind in (0, 1)], LABEL_DTYPE)
    np.save(folder / REPRESENTATION / "timestamps_us.npy", ends)
    np.save(folder / REPRESENTATION / "objframe_idx_2_repr_idx.npy", labelled)
    np.savez(folder / "labels_v2/labels.npz", labels=labels, objframe_idx_2_label_idx=2 * np.arange(len(labelled)))


class PlainReader(torch.utils.data.Dataset):
    """It keeps its files open and takes one slice for a clip. Unlike ours, it gives no target."""

    def __init__(self, paths, length):
        self.paths = paths
        self.length = length
        self.arrays = {}

    def __len__(self):
        return len(self.paths) * CLIPS_IN_A_SEQUENCE

    def __getitem__(self, index):
        sequence, clip = divmod(index, CLIPS_IN_A_SEQUENCE)
        if sequence not in self.arrays:
            self.arrays[sequence] = h5py.File(self.paths[sequence])["data"]
        return self.arrays[sequence][clip * self.length : (clip + 1) * self.length]


def compare(name, root, file_name, length):
    clips = RVTFolder(root, "train").clips(length)
    paths = sorted(root.glob(f"train/*/{REPRESENTATION}/{file_name}"))
    plain = PlainReader(paths, length)

    def timed(workload, ours, theirs, clock):
        seconds = race({"ours": ours, "theirs": theirs}, rounds=5, clock=clock)
        each = {contender: 1e3 * epoch / len(clips) for contender, epoch in seconds.items()}
        report(f"{name}, {workload}", each["ours"], each["theirs"], "h5py", "ms", target=1)

    for index in range(len(plain)):
        assert np.array_equal(clips[index][0], plain[index])
    timed("clips[i]", functools.partial(one_by_one, clips), functools.partial(one_by_one, plain), time.process_time)
    for workers in 0, 2:
        ours = Loader(clips, BATCH, dtype=torch.uint8, num_workers=workers)
        theirs = torch.utils.data.DataLoader(
            PlainReader(paths, length), BATCH, num_workers=workers, persistent_workers=workers > 0
        )
        for (our_batch, _), their_batch in zip(ours, theirs, strict=True):
            assert torch.equal(our_batch, their_batch)
        clock = time.perf_counter if workers else time.process_time
        timed(f"batches, {workers} workers", functools.partial(drain, ours), functools.partial(drain, theirs), clock)


def main():
    random = np.random.default_rng(0)
    for name, (file_name, plane, length, event_counts) in WORKLOADS.items():
        for n_events in event_counts:
            distinct = [histogram(random, plane, n_events) for _ in range(5)]
            with tempfile.TemporaryDirectory() as folder:
                root = Path(folder)
                for number in range(SEQUENCES):
                    write_sequence(root / "train" / str(number), file_name, distinct, length * CLIPS_IN_A_SEQUENCE)
                compare(f"{name}, {np.mean(np.array(distinct) > 0):.1%} of cells", root, file_name, length)


if __name__ == "__main__":
    main()
