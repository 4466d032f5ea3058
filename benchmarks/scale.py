"""Opening a large archive, and an epoch's memory (Linux)"""

import tempfile
import zipfile
from pathlib import Path

from benchmarks.harness import drain, in_fresh_process, peak_added_mb, race, report
from tonicdp import Loader
from tonicdp.datasets import NMNIST, SyntheticNMNIST
from tonicdp.transforms import ToFrame


def write_archive(root, members):
    with zipfile.ZipFile(next(SyntheticNMNIST(root, "train", 100).directory.glob("*.zip"))) as small:
        recordings = [small.read(name) for name in small.namelist()]
    path = Path(root, "NMNIST", "train.zip")
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for number in range(members):
            archive.writestr(f"Train/{number % 10}/{number:05}.bin", recordings[number % 100])
    return path


def epoch_memory(root):
    frames = NMNIST(root, download=False, verify=False).map(ToFrame(NMNIST.sensor_size, time_window=10_000))
    drain(Loader(frames.subset([0]), 1))
    return peak_added_mb(lambda: drain(Loader(frames, 64, shuffle=True, num_workers=2)))


def main():
    with tempfile.TemporaryDirectory() as root:
        for members in 6_000, 60_000:
            path = write_archive(root, members)
            print(f"An epoch of {members:,} synthetic samples adds {in_fresh_process(epoch_memory, root):.0f} MB")
        seconds = race(
            {
                "ours": lambda: NMNIST(root, download=False, verify=False),
                "zipfile": lambda: zipfile.ZipFile(path).close(),
            }
        )
        report("Opening 60,000 members", 1e3 * seconds["ours"], 1e3 * seconds["zipfile"], "zipfile alone", "ms")
