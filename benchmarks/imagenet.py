"""A synthetic N-ImageNet: opening 1.3 million members, and loading samples of 100,000 events on one thread"""

import io
import os
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import in_fresh_process, memory_mb, per_sample, report, require_equal_batches
from fixtures.events import random_events
from tonicdp import Loader
from tonicdp.datasets import NImageNet
from tonicdp.transforms import ToFrame

SENSOR = (640, 480, 2)


def sample(seed, count):
    file, events = io.BytesIO(), random_events(seed, count, SENSOR, 50_000)
    np.savez_compressed(file, event_data=events.astype([("x", "u2"), ("y", "u2"), ("t", "u2"), ("p", "?")]))
    return file.getvalue()


def write_training_set(root):
    (folder := root / "NImageNet").mkdir()
    data = sample(0, 1)
    for part in range(10):
        with zipfile.ZipFile(folder / f"Part_{part + 1}.zip", "w") as archive:
            for synset in (f"n{number:08}" for number in range(part, 1_000, 10)):
                for number in range(1_300):
                    archive.writestr(zipfile.ZipInfo(f"Part_{part + 1}/{synset}/{synset}_{number}.npz"), data)


def opening(root):
    os.environ["XDG_CACHE_HOME"] = str(root / "cache")
    before, start = memory_mb("VmRSS"), time.perf_counter()
    count = len(NImageNet(root, "train", download=False, verify=False))
    return count, time.perf_counter() - start, memory_mb("VmHWM") - before, memory_mb("VmHWM")


class Plain:
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        events = np.load(self.paths[index])["event_data"]
        cells = np.ravel_multi_index((events["p"], events["y"], events["x"]), SENSOR[::-1])
        return np.bincount(cells, minlength=2 * 480 * 640).reshape(1, 2, 480, 640).astype(np.float32), 0


def main():
    with tempfile.TemporaryDirectory() as name:
        write_training_set(root := Path(name))
        for when, target in ("the first time", 15), ("afterwards", 2):
            count, seconds, added, total = in_fresh_process(opening, root)
            print(f"{count:,} members, {when}: {seconds:.1f} s (target {target}), +{added:.0f} = {total:.0f} MB")
        (folder := root / "NImageNet/extracted_val/n00000000").mkdir(parents=True)
        for seed in range(64):
            (folder / f"{seed:02}.npz").write_bytes(sample(seed, 100_000))
        frames = NImageNet(root, "val", download=False, verify=False).map(ToFrame(SENSOR, n_event_bins=1))
        loaders = {
            "ours": Loader(frames, 16),
            "plain": torch.utils.data.DataLoader(Plain(sorted(folder.iterdir())), 16),
        }
        require_equal_batches(*loaders.values())
        report("A histogram from its file", *per_sample(loaders).values(), "NumPy", target=3)
