"""CPU time per sample in batches of 64, and the share of it under the GIL, which caps what threads can gain"""

import ctypes
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import SENSOR, augmented, drain, nmnist
from benchmarks.transforms import cases
from tonicdp import Loader, MultiDataset, transforms
from tonicdp.transforms import Denoise, ToFrame, ToVoxelGrid

TARGET = 0.2
ROUNDS = 5
EPOCHS_A_ROUND = 4
#: The arguments of the transforms that `cases` lacks.
OURS_ALONE = {
    "Cutout": (SENSOR, 8),
    "DropEventRun": (0.3,),
    "DropOffSensor": (SENSOR,),
    "RandomApply": (transforms.DropEvent(0.2), 0.5),
    "RandomChoice": ([transforms.DropEvent(0.2), transforms.TimeSkew(2)],),
    "RandomEventRun": (2_000,),
    "RandomRotation": (SENSOR, 30),
    "RandomShear": (SENSOR, 30),
    "RandomShift": (SENSOR, 2),
    "RandomZoom": (SENSOR, (0.7, 1.2)),
    "Rectify": (np.stack(np.meshgrid(np.arange(34), np.arange(34)), 2) * 1.01 - 0.2,),
    "Resize": (SENSOR, (32, 32), "nearest"),
    "ToERGO12": (SENSOR,),
    "ToMixedDensityStack": (SENSOR, 3),
    "ToTimestampImage": (SENSOR,),
    "ToTokens": (SENSOR,),
    "ToTORE": (SENSOR, 2),
}
ON_FRAMES = [
    transforms.Cutout(SENSOR, 8),
    transforms.KeepFrames(4),
    transforms.NormalizeNonzero(),
    transforms.RandomCrop(SENSOR, (32, 32)),
    transforms.RandomFlipLR(SENSOR),
    transforms.RandomMask(5),
    transforms.RandomRotation(SENSOR, 30),
    transforms.RandomShift(SENSOR, 2),
]


def chains(events, folder):
    cached, bins, frames = events.cache(folder), ToFrame(SENSOR, n_time_bins=10), ToFrame(SENSOR, time_window=10_000)
    yield "ZIP, 10 ms frames", events.map(frames)
    yield "ZIP, Denoise, 1 ms frames", events.map(Denoise(10_000)).map(ToFrame(SENSOR, time_window=1_000))
    yield "ZIP, voxel grid", events.map(ToVoxelGrid(SENSOR, 10))
    yield "ZIP, augmented", events.map(augmented())
    yield "Cache, augmented", cached.map(augmented())
    yield "Cache, 10 ms frames", cached.map(frames)
    yield "Cache, events", cached
    yield "Cache of 10 ms frames", events.map(frames).cache(folder)
    yield "Two caches joined, 10 bins", MultiDataset(cached, cached).map(bins)
    for name, arguments in (cases(SENSOR, events[0][0]) | OURS_ALONE).items():
        step = getattr(transforms, name)(*arguments)
        if name.startswith("Slice"):
            yield f"Cache, {name}, 10 bins", cached.slice(step).map(bins)
        elif name in ("Repeat", "ToOneHotEncoding", "ToBinaRep", "ToTensor"):
            yield f"Cache, 8 bins, {name}", cached.map(ToFrame(SENSOR, n_time_bins=8)).map(step)
        elif name.startswith("To") or name == "NumpyAsType":
            yield f"Cache, {name}", cached.map(step)
        else:
            yield f"Cache, {name}, 10 bins", cached.map(step).map(bins)
    for step in ON_FRAMES:
        yield f"Cache, 10 bins, {type(step).__name__}", cached.map(bins).map(step)


def measure():
    without_gil = ctypes.PyDLL(None).seconds_without_gil
    without_gil.restype = ctypes.c_double
    before = without_gil()
    time.sleep(0.001)
    if without_gil() == before:
        print("Not run: this Python calls its own functions directly, as a static build does.")
        return

    def epoch(loader):
        started, before = time.thread_time(), without_gil()
        drain(loader)
        seconds = time.thread_time() - started
        return 1e6 * seconds / len(loader.dataset), 1 - (without_gil() - before) / seconds

    with nmnist() as (events, _), tempfile.TemporaryDirectory() as folder:
        pipes = dict(chains(events, folder))
        epochs = {title: [] for title in pipes}
        # The chains take turns. A moment in which other work empties the processor's cache then decides no figure.
        for _ in range(ROUNDS):
            for title, pipe in pipes.items():
                loader = Loader(pipe, 64, shuffle=True, seed=0)
                drain(loader)
                epochs[title] += [epoch(loader) for _ in range(EPOCHS_A_ROUND)]
    for title, measured in epochs.items():
        cost, share = map(statistics.median, zip(*measured, strict=True))
        verdict = f"(target {TARGET:.0%}{'' if share <= TARGET else ': MISSED'})"
        print(f"{title:<52} {cost:>9,.1f} µs {share:>6.1%}  {verdict}")


def main():
    if sys.platform != "linux" or not shutil.which("cc"):
        print("Not run: it needs Linux and a C compiler.")
        return
    with tempfile.TemporaryDirectory() as folder:
        library, source = f"{folder}/gil.so", Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-O2", "-fPIC", "-shared", source, "-o", library, "-ldl"], check=True)
        sys.stdout.flush()
        subprocess.run([sys.executable, "-m", __name__], env=os.environ | {"LD_PRELOAD": library}, check=True)


if __name__ == "__main__":
    measure()
