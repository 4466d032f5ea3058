"""Training on a GPU from a cache, per sample: building batches there, beside building them on the CPU and copying"""

import functools
import tempfile

import torch
from torch import nn

from benchmarks.harness import CORES, SENSOR, augmented, nmnist, race, report
from tonicdp import Loader
from tonicdp.transforms import ToFrame, ToVoxelGrid


def train(model, batches, device):
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    for x, y in batches:
        x, y = x.to(device), y.to(device)
        scores = model(x.flatten(0, 1)).unflatten(0, x.shape[:2]).mean(1)
        optimizer.zero_grad()
        nn.functional.cross_entropy(scores, y).backward()
        optimizer.step()
    scores.cpu()  # Waits for the device.


def compare(title, pipe, device):
    options = {"shuffle": True, "seed": 0, "num_workers": min(CORES, 4)}
    there, here = Loader(pipe, 64, device=device, **options), Loader(pipe, 64, **options)
    for ours, theirs in zip(there, here, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4, check_device=False)
    layers = [nn.Conv2d(ours[0].shape[2], 16, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(4), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(256, 10)).to(device)
    sources = {"there": there, "here": here, "no loading": list(there)}
    seconds = race({name: functools.partial(train, model, batches, device) for name, batches in sources.items()}, 5)
    each = {name: 1e6 * epoch / len(pipe) for name, epoch in seconds.items()}
    report(title, each["there"], each["here"], "CPU and copy")
    report(f"{title}, beside the training alone", each["there"], each["no loading"], "no loading")


def main():
    if not torch.cuda.is_available():
        print("Not run: torch finds no CUDA device.")
        return
    print(torch.cuda.get_device_name())
    with nmnist() as (events, _), tempfile.TemporaryDirectory() as folder:
        cached = events.cache(folder)
        compare("Augmented, 10 bins", cached.map(augmented()), "cuda")
        compare("1 ms frames", cached.map(ToFrame(SENSOR, time_window=1_000)), "cuda")
        compare("Voxel grids", cached.map(ToVoxelGrid(SENSOR, 10)), "cuda")
