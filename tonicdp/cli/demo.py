"""`tonicdp demo`: from an archive to a trained network."""

import tempfile
import time
from pathlib import Path
from typing import Annotated

import torch
import typer
from torch import nn
from tqdm import tqdm

from tonicdp.cli.datasets import Verify
from tonicdp.datasets import NMNIST, SyntheticNMNIST
from tonicdp.loading.loader import Loader
from tonicdp.pipes import Pipe
from tonicdp.transforms import ToFrame

_TIME_BINS = 3
_BATCH_SIZE = 32
_STEPS = 400


def demo(
    root: Annotated[
        Path | None, typer.Option(help="Use the real N-MNIST in ROOT/NMNIST, downloading it if need be.")
    ] = None,
    verify: Verify = True,
) -> None:
    """Train a small network on synthetic digits or, with --root, on N-MNIST."""
    if root is not None:
        _run("N-MNIST", NMNIST(root, "train", verify=verify), NMNIST(root, "test", verify=verify))
        return
    with tempfile.TemporaryDirectory(prefix="tonicdp-demo-") as folder:
        _run("synthetic N-MNIST", SyntheticNMNIST(folder, "train", 2_000), SyntheticNMNIST(folder, "test", 500))


def _run(title: str, train: Pipe, test: Pipe) -> None:
    print(f"Data: {title}, {len(train):,} training and {len(test):,} test recordings")
    torch.manual_seed(0)
    to_frames = ToFrame(NMNIST.sensor_size, n_time_bins=_TIME_BINS)
    network = _network()
    trained_per_second = _train(network, Loader(train.map(to_frames), _BATCH_SIZE, shuffle=True))

    started = time.perf_counter()
    batches = list(Loader(test.map(to_frames), 100))
    loaded_per_second = len(test) / (time.perf_counter() - started)
    with torch.no_grad():
        correct = sum(int((network(frames).argmax(-1) == labels).sum()) for frames, labels in batches)
    print(f"Test accuracy on {title}: {correct / len(test):.1%}")
    print(f"Speed: {trained_per_second:,.0f} samples/s in training, {loaded_per_second:,.0f} samples/s loading alone")


class _Compress(nn.Module):
    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return frames.flatten(1, 2).log1p()


def _network() -> nn.Module:
    return nn.Sequential(
        _Compress(),
        nn.Conv2d(2 * _TIME_BINS, 16, 5, stride=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3),
        nn.ReLU(),
        nn.MaxPool2d(3, stride=2),
        nn.Flatten(),
        nn.Linear(32 * 6 * 6, 10),
    )


def _train(network: nn.Module, loader: Loader) -> float:
    """Train for whole epochs, at least `_STEPS` steps in all. Returns the samples a second."""
    epochs = -(-_STEPS // len(loader))
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=epochs * len(loader))
    started = time.perf_counter()
    with tqdm(total=epochs * len(loader), desc="Training", unit="batch", mininterval=0.5) as progress:
        for _ in range(epochs):
            for frames, labels in loader:
                loss = nn.functional.cross_entropy(network(frames), labels, label_smoothing=0.1)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                schedule.step()
                progress.set_postfix(loss=f"{loss.item():.2f}", refresh=False)
                progress.update()
    return epochs * len(loader.pipe) / (time.perf_counter() - started)
