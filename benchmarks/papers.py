"""Spikformer's and NDA's pipelines on synthetic CIFAR10-DVS, against SpikingJelly's saved frames and torchvision"""

import contextlib
import functools
import io
import random
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import per_sample, report
from fixtures import formats
from fixtures.archives import write, zip_bytes
from fixtures.datasets import CIFAR
from fixtures.events import random_events
from tonicdp import Loader
from tonicdp import transforms as T
from tonicdp.datasets import CIFAR10DVS

SIZE, SMALL, EVENTS, EACH_CLASS, BATCH = (128, 128, 2), (48, 48, 2), 205_000, 24, 16


def write_archives(folder):
    files = [formats.aedat2(random_events(seed, EVENTS, SIZE, 1_300_000)) for seed in range(EACH_CLASS)]
    for name in CIFAR:
        members = {f"{name}/cifar10_{name}_{number}.aedat": data for number, data in enumerate(files)}
        write(folder / f"CIFAR10DVS/{name}.zip", zip_bytes(members))


def our_frames(folder, count):
    return CIFAR10DVS(folder, download=False, verify=False).map(T.ToFrame(SIZE, n_event_bins=count, remainder="last"))


def our_spikformer(frames):
    shifts, erase = (T.RandomShift(SIZE, (5, 0)), T.RandomShift(SIZE, (0, 5))), T.Cutout(SIZE, area=(0.001, 0.11))
    policy = T.RandomChoice([None, T.RandomShear(SIZE, 17.19), *shifts, T.RandomRotation(SIZE, 30), erase])
    mixing = T.MixUp(10, smoothing=0.1)
    return Loader(frames.map(T.RandomFlipLR(SIZE)).map(policy), BATCH, shuffle=True, seed=0, batch_transform=mixing)


def our_nda(frames):
    choice = T.RandomChoice([T.RandomShift(SMALL, 5, True), T.RandomRotation(SMALL, 30), T.RandomShear(SMALL, 30)])
    return Loader(frames.map(choice), BATCH, shuffle=True, seed=0)


def convert_events(folder):
    """What SpikingJelly does before it makes frames, with its own function and on one thread."""
    from spikingjelly.datasets.cifar10_dvs import _read_aedat_save_to_np

    for archive in folder.glob("CIFAR10DVS/*.zip"):
        with zipfile.ZipFile(archive) as opened:
            opened.extractall(folder / "extract")
    for path in folder.glob("extract/*/*.aedat"):
        (target := folder / "events_np" / path.parent.name).mkdir(parents=True, exist_ok=True)
        with contextlib.redirect_stdout(io.StringIO()):
            _read_aedat_save_to_np(path, target / f"{path.stem}.npz")


def save_frames(folder, count):
    from spikingjelly.datasets import integrate_events_file_to_frames_file_by_fixed_frames_number as save

    for path in folder.glob("events_np/*/*.npz"):
        (target := folder / f"frames_{count}" / path.parent.name).mkdir(parents=True, exist_ok=True)
        save(np.load, str(path), str(target), "number", count, 128, 128)


def saved_frames(folder, count, transform=None):
    from spikingjelly.datasets import load_npz_frames
    from torchvision.datasets import DatasetFolder

    return DatasetFolder(folder / f"frames_{count}", load_npz_frames, (".npz",), transform)


def mixed(samples):
    x, y = torch.utils.data.default_collate(samples)
    y = torch.nn.functional.one_hot(y, 10) * 0.9 + 0.01
    if random.random() < 0.5:
        own = np.random.beta(0.5, 0.5)
        x, y = x.flip(0).mul_(1 - own).add_(x, alpha=own), own * y + (1 - own) * y.flip(0)
    return x, y


def their_loaders(folder):
    from torchvision.transforms import v2

    def roll(frames):
        return frames.roll((random.randint(-5, 5), random.randint(-5, 5)), (2, 3))

    shifts = v2.RandomAffine(0, (5 / 128, 0)), v2.RandomAffine(0, (0, 5 / 128))
    erase = v2.RandomErasing(1, (0.001, 0.11), (1, 1))
    policy = v2.RandomChoice([v2.Identity(), v2.RandomAffine(0, shear=17.19), *shifts, v2.RandomRotation(30), erase])
    spikformer = v2.Compose([torch.from_numpy, v2.RandomHorizontalFlip(), policy])
    choice = v2.RandomChoice([roll, v2.RandomRotation(30), v2.RandomAffine(0, shear=30)])
    nda = v2.Compose([torch.from_numpy, v2.Resize(48, v2.InterpolationMode.NEAREST), choice])
    loader = functools.partial(torch.utils.data.DataLoader, batch_size=BATCH, shuffle=True)
    return loader(saved_frames(folder, 16, spikformer), collate_fn=mixed), loader(saved_frames(folder, 10, nda))


def seconds(*steps):
    started = time.perf_counter()
    for step in steps:
        step()
    return time.perf_counter() - started


def megabytes(*folders):
    return sum(path.stat().st_size for folder in folders for path in folder.rglob("*")) / 1e6


def main():
    try:
        import spikingjelly.datasets  # noqa: F401
    except (ImportError, RuntimeError) as error:
        print(f"Not run: it needs spikingjelly==2.0.0, and a torchvision that suits your torch ({error}).")
        return
    with tempfile.TemporaryDirectory() as name:
        write_archives(folder := Path(name))
        print(f"{10 * EACH_CLASS} recordings of {EVENTS:,} uniformly random events. The real set has 10,000.")
        next(iter(our_spikformer(our_frames(folder, 16))))  # Loads the kernels.
        ours = seconds(lambda: next(iter(our_spikformer(our_frames(folder, 16)))))
        theirs = seconds(lambda: convert_events(folder), lambda: save_frames(folder, 16))
        report("From the archives to the first batch", 1e3 * ours, 1e3 * theirs, "SpikingJelly", "ms", target=50)
        building = seconds(lambda: our_frames(folder, 16).cache(folder / "large"))
        report("From the archives to all frames on disk", 1e3 * building, 1e3 * theirs, "SpikingJelly", "ms")

        save_frames(folder, 10)
        large = our_frames(folder, 16).cache(folder / "large")
        small = our_frames(folder, 10).map(T.Resize(SIZE, 48)).cache(folder / "small")
        for (own, label), (other, their_label) in zip(large, saved_frames(folder, 16), strict=True):
            assert label == their_label and np.array_equal(own, other)
        pairs = zip(("Spikformer", "NDA"), (our_spikformer(large), our_nda(small)), their_loaders(folder), strict=True)
        for title, *loaders in pairs:
            report(f"{title}, a sample", *per_sample(dict(enumerate(loaders)), 3).values(), "SpikingJelly", target=5)
        parts = [folder / part for part in ("extract", "events_np", "frames_16")]
        print(
            f"Beside {megabytes(folder / 'CIFAR10DVS'):.0f} MB of archives, our cache of 16 frames takes "
            f"{megabytes(folder / 'large'):.0f} MB, and NDA's {megabytes(folder / 'small'):.0f} MB. SpikingJelly's "
            f"folders take {megabytes(*parts):.0f} MB, of which the frames are {megabytes(parts[2]):.0f} MB."
        )
