"""Twelve workloads on one thread, as Tonic's CPU time over ours"""

import functools
import math
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tonic
import torch
from torch.utils.data import DataLoader

from benchmarks import tonic_peer
from benchmarks.harness import SAMPLES, SENSOR, augmented, drain, nmnist, one_by_one
from fixtures.events import random_events
from tonicdp import Loader, as_events, collate, compat, transforms
from tonicdp.io import read_events
from tonicdp.pipes import Pipe

DVS128, HD, COCHLEA = (128, 128, 2), (1280, 720, 2), (700, 1, 1)
#: No new round of a workload starts after this long, which keeps the whole table to about a minute and a half.
SECONDS_A_WORKLOAD = 4
#: The samples in an epoch of N-MNIST. Ours is the longer one, so that both take long enough to time.
OUR_DIGITS, TONICS_DIGITS = 2_048, 128


class Workload(NamedTuple):
    title: str
    target: int
    #: Each side is a loader, or a dataset that is read by index.
    ours: Any
    theirs: Any
    #: Whether both sides give the same values. They do not if they draw, or if they round the edges of bins.
    is_exact: bool = False


class Recordings(Pipe):
    def __init__(self, arrays):
        self.arrays = arrays

    def __len__(self):
        return len(self.arrays)

    def __getitem__(self, index):
        return self.arrays[index], 0


def spread_over(items, count):
    """`count` of the items at even distances, starting with the first."""
    return [items[number * len(items) // count] for number in range(count)]


def shuffled(pipe, batch_size=64, **options):
    return Loader(pipe, batch_size, shuffle=True, seed=0, **options)


def frames_of(library, window_us):
    return library.ToFrame(SENSOR, time_window=window_us, include_incomplete=False)


def through_compat(digits, folder):
    """A program that was written for Tonic, with nothing changed but its import."""
    (folder / "NMNIST").mkdir()
    shutil.copyfile(next(digits.directory.glob("*train*.zip")), folder / "NMNIST/train.zip")
    chain = augmented(compat.transforms)
    dataset = compat.datasets.NMNIST(str(folder), train=True, transform=chain, download=False, verify=False)
    return DataLoader(dataset, 64, shuffle=True, collate_fn=compat.collation.PadTensors())


def on_digits(digits, paths, folder):
    def from_files(chain, count=TONICS_DIGITS):
        return tonic_peer.loader(tonic_peer.Files(spread_over(paths, count), chain), shuffle=True)

    epoch = np.arange(OUR_DIGITS) % len(digits)
    zipped, cached = digits.subset(epoch), digits.cache(folder).subset(epoch)

    theirs = from_files(augmented(tonic.transforms))
    from_cache = cached.map(augmented())
    under_torch = DataLoader(from_cache, 64, shuffle=True, collate_fn=collate)
    yield Workload("Augmented, from a cache", 45, shuffled(from_cache), theirs)
    yield Workload("Augmented, from the ZIP", 8, shuffled(zipped.map(augmented())), theirs)
    yield Workload("Augmented, from a cache, under torch's `DataLoader`", 25, under_torch, theirs)
    yield Workload("Augmented, from a cache, by `pipe[i]`", 25, from_cache, theirs.dataset)
    yield Workload("Augmented, from the ZIP, with `compat` and `DataLoader`", 6, through_compat(digits, folder), theirs)

    theirs = from_files(frames_of(tonic.transforms, 10_000))
    frames = frames_of(transforms, 10_000)
    yield Workload("10 ms frames, from a cache", 28, shuffled(cached.map(frames)), theirs, is_exact=True)
    yield Workload("10 ms frames, from the ZIP", 6, shuffled(zipped.map(frames)), theirs, is_exact=True)

    # `legacy` changes only the filter's starting state, and lets the outputs be compared exactly.
    chain = transforms.Compose([transforms.Denoise(10_000, legacy=True), frames_of(transforms, 1_000)])
    ours = shuffled(cached.subset(range(OUR_DIGITS // 4)).map(chain))
    their_chain = tonic.transforms.Compose([tonic.transforms.Denoise(10_000), frames_of(tonic.transforms, 1_000)])
    theirs = from_files(their_chain, TONICS_DIGITS // 8)
    yield Workload("`Denoise` and 1 ms frames, from a cache", 90, ours, theirs, is_exact=True)


def clip(name, sensor, count, duration_us):
    """A real clip that starts at time 0 or, without the samples, `count` events of noise."""
    events = read_events(SAMPLES / name) if SAMPLES else random_events(0, count, sensor, duration_us)
    events["t"] -= events["t"][0]
    return events


def gestures():
    """32 recordings as long as DVSGesture's, made by playing one clip over and over."""
    once = clip("bin40/dvs128_clip_1.bin", DVS128, 60_000, 1_000_000)
    repeats = math.ceil(360_000 / len(once))
    looped = np.tile(once, repeats)
    looped["t"] += np.arange(len(looped)) // len(once) * (once["t"][-1] + 1)
    return [looped[: 200_000 + 160_000 * number // 31] for number in range(32)]


def spoken_digits():
    """256 synthetic recordings as long as SHD's, whose spikes crowd into the middle channels."""
    random = np.random.default_rng(0)
    recordings = []
    for count in random.integers(6_000, 10_000, 256):
        channels = np.clip(random.normal(350, 130, count), 0, 699).astype(np.int64)
        times = np.sort(random.integers(700_000, size=count))
        recordings.append(as_events({"x": channels, "t": times, "p": np.zeros_like(times)}))
    return recordings


def on_other_sensors(folder):
    def sides(name, recordings, batch_size, our_steps, their_steps, **options):
        """We read a cache. Tonic is handed one batch's worth of the recordings in memory."""
        pipe = Recordings(recordings).cache(folder, key=name).map(transforms.Compose(our_steps))
        held = tonic_peer.Arrays(spread_over(recordings, batch_size), tonic.transforms.Compose(their_steps))
        return shuffled(pipe, batch_size, **options), tonic_peer.loader(held, batch_size)

    ours, theirs = transforms, tonic.transforms

    # Tonic has no roll and no rotation, so it only flips.
    moves = [ours.RandomShift(DVS128, 5, wrap=True), ours.RandomFlipLR(DVS128), ours.RandomRotation(DVS128, 15)]
    our_steps = [*moves, ours.ToFrame(DVS128, n_time_bins=16)]
    their_steps = [theirs.RandomFlipLR(DVS128), theirs.ToFrame(DVS128, n_time_bins=16)]
    pair = sides("gestures", gestures(), 16, our_steps, their_steps)
    yield Workload("128 × 128: roll, flip, rotation and 16 bins", 20, *pair)

    streets = [clip("evt3/evt3_sample.raw", HD, 220_000, 9_000)] * 8
    our_steps = [ours.RandomFlipLR(HD), ours.ToStackedHistogram(HD, 10)]
    their_steps = [theirs.RandomFlipLR(HD), theirs.ToFrame(HD, n_time_bins=10)]
    pair = sides("streets", streets, 4, our_steps, their_steps, dtype=torch.uint8)
    yield Workload("1280 × 720: flip and a histogram of 10 bins", 100, *pair)

    our_steps = [ours.RandomFlipLR(HD), ours.ToVoxelGrid(HD, 5, dtype=np.float32)]
    their_steps = [theirs.RandomFlipLR(HD), theirs.ToVoxelGrid(HD, 5)]
    pair = sides("streets", streets, 4, our_steps, their_steps)
    yield Workload("1280 × 720: flip and a voxel grid of 5 bins", 18, *pair)

    our_steps = [ours.DropEvent(0.1), ours.ToFrame(COCHLEA, n_time_bins=100)]
    their_steps = [theirs.DropEvent(0.1), theirs.ToFrame(COCHLEA, n_time_bins=100)]
    pair = sides("spoken digits", spoken_digits(), 64, our_steps, their_steps)
    yield Workload("700 channels: drop and 100 bins", 22, *pair)


def is_loader(side):
    return isinstance(side, Loader | DataLoader)


def dataset_of(side):
    return side.dataset if is_loader(side) else side


def require_same_work(workload):
    ours, theirs = (dataset_of(side)[0][0] for side in (workload.ours, workload.theirs))
    if ours.size != theirs.size or (workload.is_exact and not np.array_equal(ours, theirs)):
        raise SystemExit(f"{workload.title}: the first sample differs from Tonic's.")


def cpu_microseconds(side):
    """For one sample, from the quicker of two epochs. The second finds its memory as a long run would."""
    epoch = functools.partial(drain if is_loader(side) else one_by_one, side)
    seconds = []
    for _ in range(2):
        started = time.process_time()
        epoch()
        seconds.append(time.process_time() - started)
    return 1e6 * min(seconds) / len(dataset_of(side))


def print_row(workload):
    require_same_work(workload)
    ours = theirs = math.inf
    deadline = time.perf_counter() + SECONDS_A_WORKLOAD
    while ours == math.inf or time.perf_counter() < deadline:
        ours = min(ours, cpu_microseconds(workload.ours))
        theirs = min(theirs, cpu_microseconds(workload.theirs))
    ratio = theirs / ours
    target = f"{workload.target}×" if ratio >= workload.target else f"{workload.target}×, missed"
    print(f"| {workload.title} | {ours:,.1f} | {theirs:,.0f} | {ratio:.1f}× | {target} |", flush=True)


def main():
    with nmnist() as (digits, paths), tempfile.TemporaryDirectory() as folder:
        print("\n| Workload | Ours, µs a sample | Tonic | Ratio | Our target |")
        print("| --- | --- | --- | --- | --- |")
        for workloads in on_digits(digits, paths, Path(folder)), on_other_sensors(folder):
            for workload in workloads:
                print_row(workload)
