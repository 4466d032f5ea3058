"""Timing contenders against each other, and the data they are timed on."""

import contextlib
import functools
import multiprocessing
import os
import re
import statistics
import tempfile
import time
import warnings
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch

from tonicdp import as_events, transforms
from tonicdp.datasets import NMNIST, SyntheticNMNIST
from tonicdp.io import read_events

SAMPLES = Path(os.environ["TONICDP_SAMPLES"]) if os.environ.get("TONICDP_SAMPLES") else None
SENSOR = (34, 34, 2)
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()

torch.set_num_threads(1)
warnings.filterwarnings("ignore", "This DataLoader will create")


def race(contenders, rounds=7, clock=time.perf_counter):
    """The median seconds of each callable in a dict. They take turns, after one round to warm up."""
    seconds = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, run in contenders.items():
            started = clock()
            run()
            seconds[name].append(clock() - started)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def drain(batches):
    for _ in batches:
        pass


def one_by_one(dataset):
    for index in range(len(dataset)):
        dataset[index]


def per_sample(loaders, rounds=7):
    """The microseconds that each loader in a dict takes for a sample."""
    seconds = race({name: functools.partial(drain, loader) for name, loader in loaders.items()}, rounds)
    return {name: 1e6 * epoch / len(loaders[name].dataset) for name, epoch in seconds.items()}


def augmented(library=transforms):
    """A usual chain for training on N-MNIST, from our transforms or Tonic's."""
    flip, crop = library.RandomFlipLR(SENSOR, p=0.5), library.RandomCrop(SENSOR, (32, 32))
    drop, skew = library.DropEvent(0.1), library.TimeSkew((0.9, 1.1))
    return library.Compose([flip, crop, drop, skew, library.ToFrame((32, 32, 2), n_time_bins=10)])


def report(workload, ours, theirs, peer="Tonic", unit="µs", target=None):
    ratio = theirs / ours
    verdict = "" if target is None else f"  (target {target}×{'' if ratio >= target else ': MISSED'})"
    print(
        f"{workload:<52} {ours:>9,.1f} {unit}  {peer:>12} {theirs:>10,.1f} {unit}  {ratio:>7.2f}×{verdict}", flush=True
    )


def require_equal_batches(ours, theirs):
    for our_batch, their_batch in zip(ours, theirs, strict=True):
        torch.testing.assert_close(tuple(our_batch), tuple(their_batch), rtol=0, atol=0)


@contextlib.contextmanager
def nmnist():
    """Our dataset over a ZIP, and the same recordings as extracted files for Tonic."""
    with tempfile.TemporaryDirectory() as folder:
        if SAMPLES:
            events = NMNIST(SAMPLES, "train", download=False, verify=False)
            archive = SAMPLES / "NMNIST" / "train.zip"
        else:
            events = SyntheticNMNIST(folder, "train", 750)
            archive = next(events.directory.glob("*.zip"))
        print(f"{len(events)} {'real' if SAMPLES else 'synthetic (TONICDP_SAMPLES is not set)'} N-MNIST recordings")
        with zipfile.ZipFile(archive) as opened:
            opened.extractall(folder)
        yield events, sorted(Path(folder).glob("Train/*/*.bin"))


def memory_mb(key):
    """A figure of this process from the kernel: `VmRSS` is its memory now, and `VmHWM` the peak."""
    return int(re.search(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def peak_added_mb(run):
    Path("/proc/self/clear_refs").write_text("5")
    before = memory_mb("VmRSS")
    run()
    return memory_mb("VmHWM") - before


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def large_recording():
    """2.2 million events at 1280 x 720: a real clip played ten times, or noise without the samples."""
    if SAMPLES:
        clip = read_events(SAMPLES / "evt3" / "evt3_sample.raw")
    else:
        random = np.random.default_rng(0)
        x, y, t, p = (random.integers(size, size=220_000) for size in (1280, 720, 9_000, 2))
        clip = as_events({"x": x, "y": y, "t": np.sort(t), "p": p})
    events = np.tile(clip, 10)
    events["t"] += np.arange(10).repeat(len(clip)) * (np.ptp(clip["t"]) + 1) - clip["t"][0] + 1
    print(f"{len(events):,} events at 1280 x 720: a {'real' if SAMPLES else 'synthetic'} clip, played ten times")
    return events, (1280, 720, 2)
