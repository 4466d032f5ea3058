"""Saved datasets: against a cache, at a million samples, and from a loopback store (Linux)"""

import json
import shutil
import statistics
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np

from benchmarks.harness import (
    SENSOR,
    drain,
    in_fresh_process,
    memory_mb,
    nmnist,
    per_sample,
    report,
    require_equal_batches,
)
from benchmarks.remote import cost, every_second, in_own_process, loader, serve_http
from tonicdp import Loader, load_from_disk
from tonicdp.datasets import SyntheticNMNIST
from tonicdp.transforms import ToFrame, ToImage

BATCH = 256
SHORT_EPOCH = 16 * BATCH
DISTINCT = 100
SMALL_EVENTS = 8


def beside_a_cache(title, samples, folder, step=None, workers=0):
    """A second cache of the same samples shows how far equal loaders differ in this run."""
    if not folder.exists():
        samples.save_to_disk(folder / "saved")
    pipes = {"saved": load_from_disk(folder / "saved")}
    pipes |= {name: samples.cache(folder / name) for name in ("cache", "second cache")}
    if step is not None:
        pipes = {name: pipe.map(step) for name, pipe in pipes.items()}
    require_equal_batches(Loader(pipes["saved"], 64), Loader(pipes["cache"], 64))
    loaders = {name: Loader(pipe, 64, shuffle=True, num_workers=workers) for name, pipe in pipes.items()}
    each = per_sample(loaders, rounds=101)
    report(f"Saved {title}, {workers} threads", each["saved"], each["cache"], "a cache")
    report("  A second cache", each["second cache"], each["cache"], "a cache")


def shortened(events):
    return events[:SMALL_EVENTS].copy()


def seconds_to_open(path):
    """The first opening in a process that has imported tonicdp."""
    started = time.perf_counter()
    len(load_from_disk(path))
    return time.perf_counter() - started


def anonymous_peak_mb(pipe):
    """The most anonymous memory at any batch of a shuffled epoch. Mapped pages of files do not count."""
    return max(memory_mb("RssAnon") for _ in Loader(pipe, BATCH, shuffle=True))


def epoch_memory(pipe, short):
    """What an epoch adds to the peak of a short one, which has the kernels and the batches' own memory."""
    before = anonymous_peak_mb(short)
    return anonymous_peak_mb(pipe) - before


def measure_saved(path):
    seconds = seconds_to_open(path)
    images = load_from_disk(path).map(ToImage(SENSOR))
    return seconds, epoch_memory(images, images.subset(slice(SHORT_EPOCH)))


def measure_order(count):
    """An epoch of bare numbers holds little but its order."""
    return epoch_memory(range(count), range(SHORT_EPOCH))


def repeat_folder(source, target, times):
    """Write a saved folder's samples many times over, as docs/saving.md lays them out. Saving would take minutes."""
    shutil.copytree(source, target)
    manifest = json.loads((source / "manifest.json").read_text())
    records = (source / "records").read_bytes()
    rows = np.fromfile(source / "table", "<i8").reshape(-1, 3)
    pieces = [records[start : start + length] for start, length, _ in rows]

    table = np.tile(rows, (times, 1))
    table[:, 0] += np.arange(times).repeat(len(rows)) * len(records)
    starts_of_crcs = (manifest["salt"] + np.arange(len(table))) % 2**32
    table[:, 2] = list(map(zlib.crc32, pieces * times, starts_of_crcs.tolist()))
    table.tofile(target / "table")
    (target / "records").write_bytes(records * times)
    for name in manifest["checksums"]:
        if name.endswith(".npy"):
            np.save(target / name, np.tile(np.load(source / name), times))
            manifest["checksums"][name] = zlib.crc32((target / name).read_bytes())
    manifest["records"] = len(table)
    (target / "manifest.json").write_text(json.dumps(manifest))


def at_scale(folder, largest):
    small = SyntheticNMNIST(folder, "train", DISTINCT).map(shortened, input_col=0)
    small.save_to_disk(folder / "small")
    print(
        f"{DISTINCT} synthetic samples of {SMALL_EVENTS} events, repeated. Memory is what a short epoch does not need"
    )
    for count in largest // 10, largest:
        path = folder / f"repeated-{count}"
        repeat_folder(folder / "small", path, count // DISTINCT)
        last = load_from_disk(path).subset(slice(-DISTINCT, None))
        require_equal_batches(Loader(last.map(ToImage(SENSOR)), BATCH), Loader(small.map(ToImage(SENSOR)), BATCH))
        opening, added = in_fresh_process(measure_saved, path)
        order = in_fresh_process(measure_order, count)
        print(
            f"{count:,} samples open in {1e3 * opening:.1f} ms (target 1 s{': MISSED' * (opening >= 1)})\n"
            f"  An epoch adds {added:.1f} MB of anonymous memory, and one of bare numbers {order:.1f} MB. "
            f"The order, as int64, is {8 * count / 2**20:.1f} MB"
        )


def from_a_store(events, folder, samples):
    """An epoch takes every second sample, so that no two lie close enough to share a request."""
    events.subset(np.arange(2 * samples) % len(events)).save_to_disk(folder / "saved")
    local = load_from_disk(folder / "saved")
    with in_own_process(serve_http, folder) as (root, _, count):

        def epoch(*arguments, **options):
            batches = loader(every_second(load_from_disk(f"{root}/saved")), *arguments, **options)
            return cost(lambda: drain(batches), count)

        require_equal_batches(loader(every_second(load_from_disk(f"{root}/saved"))), loader(every_second(local)))
        singly, single_requests = epoch(1)
        for workers in 0, 2:
            times, requests = zip(*(epoch(num_workers=workers) for _ in range(3)), strict=True)
            title = f"HTTP with 20 ms a request, {workers} threads"
            report(title, 1e3 * statistics.median(times), 1e3 * singly, "one at a time", "ms", target=10)
        print(f"  {samples} samples in {requests[0]} requests ({single_requests} one at a time)")


def main(largest=1_000_000, remote_samples=256):
    with nmnist() as (events, _), tempfile.TemporaryDirectory() as name:
        to_frames = ToFrame(SENSOR, time_window=10_000)
        for workers in 0, 2:
            beside_a_cache("events to 10 ms frames", events, Path(name, "events"), to_frames, workers)
        beside_a_cache("10 ms frames", events.map(to_frames), Path(name, "frames"))
        from_a_store(events, Path(name, "store"), remote_samples)
        at_scale(Path(name, "scale"), largest)
