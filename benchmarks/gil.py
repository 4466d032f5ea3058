"""CPU time per sample in batches of 64, and the share of it under the GIL, which caps what threads can gain"""

import ctypes
import itertools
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
THREADS = 2
WARM_UP_BATCHES = 12
#: The samples in an epoch with threads, as in `workers`. In a short one, the threads' start and end are measured.
LONG_EPOCH = 6_000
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

    # These leave compiled code little to do, or take more calls from Python.
    images = transforms.ToImage(SENSOR)
    choice = transforms.RandomChoice([transforms.RandomShift(SENSOR, 2), transforms.RandomRotation(SENSOR, 30)])
    yield "Two caches joined, ToImage", MultiDataset(cached, cached).map(images)
    yield "Cache, ToImage, RandomFlipLR", cached.map(images).map(transforms.RandomFlipLR(SENSOR))
    yield "Cache, 10 bins, RandomChoice", cached.map(bins).map(choice)
    yield "Cache of 10 ms frames", events.map(frames).cache(folder)
    yield "Cache of 10 bins", events.map(bins).cache(folder)
    yield "Cache of voxel grids", events.map(ToVoxelGrid(SENSOR, 10)).cache(folder)
    yield "Cache of images", events.map(images).cache(folder)
    yield "Cache of tokens", events.map(transforms.ToTokens(SENSOR)).cache(folder)


def measure():
    clock = ctypes.PyDLL(None)
    without_gil = clock.seconds_without_gil
    without_gil.restype = ctypes.c_double
    leaves_out_hand_overs = ctypes.c_int.in_dll(clock, "leaves_out_hand_overs")
    before = without_gil()
    time.sleep(0.001)
    if without_gil() == before:
        print("Not run: this Python calls its own functions directly, as a static build does.")
        return

    def epoch(loader, counts_hand_overs=True):
        """Return the microseconds of CPU time for a sample, and their share under the GIL."""
        leaves_out_hand_overs.value = not counts_hand_overs
        started, before = time.process_time(), without_gil()
        drain(loader)
        seconds = time.process_time() - started
        return 1e6 * seconds / len(loader.dataset), 1 - (without_gil() - before) / seconds

    with nmnist() as (events, _), tempfile.TemporaryDirectory() as folder:
        pipes = dict(chains(events, folder))
        epochs = {title: ([], [], []) for title in pipes}
        # The chains take turns. A moment in which other work empties the processor's cache then decides no figure.
        for _ in range(ROUNDS):
            for title, pipe in pipes.items():
                alone, holding, with_hand_overs = epochs[title]
                loader = Loader(pipe, 64, shuffle=True, seed=0)
                drain(loader)
                alone += [epoch(loader) for _ in range(EPOCHS_A_ROUND)]

                repeated = pipe.subset(np.arange(LONG_EPOCH) % len(pipe))
                loader = Loader(repeated, 64, shuffle=True, seed=0, num_workers=THREADS)
                drain(itertools.islice(loader, WARM_UP_BATCHES))
                holding.append(epoch(loader, counts_hand_overs=False))
                with_hand_overs.append(epoch(loader))

    print(f"{'':<40} {'a sample':>11} {'no threads':>11} {f'{THREADS} threads':>10} {'and hand-overs':>15}")
    for title, measured in epochs.items():
        cost = statistics.median(cost for cost, _ in measured[0])
        alone, holding, with_hand_overs = (statistics.median(share for _, share in each) for each in measured)
        verdict = f"(target {TARGET:.0%}{'' if max(alone, holding) <= TARGET else ': MISSED'})"
        print(f"{title:<40} {cost:>8,.1f} µs {alone:>11.1%} {holding:>10.1%} {with_hand_overs:>15.1%}  {verdict}")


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
