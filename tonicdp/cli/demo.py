"""The command `tonicdp demo`: from an archive to a trained ensemble."""

import math
import tempfile
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from torch import nn
from torch.func import functional_call, stack_module_state, vmap
from tqdm import tqdm

from tonicdp import plot
from tonicdp.cli.flags import Verify
from tonicdp.datasets import NMNIST, SyntheticNMNIST
from tonicdp.errors import MissingExtraError
from tonicdp.loading.ensemble import stacked_batch_loader
from tonicdp.loading.loader import Loader
from tonicdp.pipes import Pipe
from tonicdp.plot.saving import save_figure
from tonicdp.transforms import ToFrame

_TIME_BINS = 3
_BATCH_SIZE = 32
_STEPS = 140
_MEMBERS = 4
#: The figure shows this stretch of each recording, which is the middle of the first saccade.
_DRAWN_START_US = 30_000
_DRAWN_US = 40_000
_DRAWN_PER_ROW = 6


def demo(
    root: Annotated[
        str | None, typer.Option(help="Use the real N-MNIST in ROOT/NMNIST, downloading it if need be.")
    ] = None,
    verify: Verify = True,
    output: Annotated[Path, typer.Option("--output", "-o", help="Where the figure goes.")] = Path("tonicdp-demo.png"),
) -> None:
    """Train an ensemble of small networks on synthetic digits or, with --root, on N-MNIST."""
    if root is not None:
        _run("N-MNIST", NMNIST(root, "train", verify=verify), NMNIST(root, "test", verify=verify), output)
        return
    with tempfile.TemporaryDirectory(prefix="tonicdp-demo-") as folder:
        train = SyntheticNMNIST(folder, "train", 1_400)
        test = SyntheticNMNIST(folder, "test", 400)
        _run("synthetic N-MNIST", train, test, output)


def _run(title: str, train: Pipe, test: Pipe, output: Path) -> None:
    print(f"Data: {title}, {len(train):,} training and {len(test):,} test recordings")
    torch.manual_seed(0)
    to_frames = ToFrame(NMNIST.sensor_size, n_time_bins=_TIME_BINS)
    ensemble = _Ensemble()
    bag_size = math.ceil(4 * len(train) / 5)
    bags = stacked_batch_loader(train.map(to_frames), _MEMBERS, _BATCH_SIZE, subset_size=bag_size)
    trained_per_second = _train(ensemble, bags)

    started = time.perf_counter()
    batches = list(Loader(test.map(to_frames), 100))
    loaded_per_second = len(test) / (time.perf_counter() - started)
    with torch.no_grad():
        votes = torch.cat([ensemble(x.expand(_MEMBERS, *x.shape)).softmax(-1) for x, _ in batches], dim=1)
    predictions = votes.mean(0).argmax(-1)
    right = predictions == torch.tensor(test.targets)
    spread = votes.std(0).amax(-1)
    print(f"Test accuracy on {title}: {right.float().mean():.1%}, from an ensemble of {_MEMBERS}")
    for outcome, chosen in (("right", right), ("wrong", ~right)):
        if chosen.any():
            print(f"Spread of the members where it is {outcome}: {spread[chosen].mean():.3f}")
    print(f"Speed: {trained_per_second:,.0f} samples/s in training, {loaded_per_second:,.0f} samples/s loading alone")
    try:
        _draw(title, test, predictions, spread, output)
        print(f"Figure: {output}")
    except MissingExtraError as error:
        print(f"No figure: {error}")


def _draw(title: str, test: Pipe, predictions: torch.Tensor, spread: torch.Tensor, output: Path) -> None:
    """Save a row of samples that the members agree on, and a row of those that they agree on least."""
    order = spread.argsort().tolist()
    step = max(len(order) // (2 * _DRAWN_PER_ROW), 1)
    agreed = order[: len(order) // 2 : step][:_DRAWN_PER_ROW]
    disputed = order[-_DRAWN_PER_ROW:]
    chosen = agreed + disputed
    first_saccade = ToFrame(
        NMNIST.sensor_size, time_window=_DRAWN_US, start_time=_DRAWN_START_US, end_time=_DRAWN_START_US + _DRAWN_US
    )
    frames = np.concatenate([first_saccade(test[index][0]) for index in chosen])
    figure = plot.frame_grid(frames, len(chosen))
    for axes, index in zip(figure.axes, chosen, strict=True):
        axes.title.set_text(f"{test.targets[index]} read as {predictions[index]}, spread {spread[index]:.2f}")
    figure.suptitle(f"{title}: where the ensemble agrees (top), and where it agrees least")
    save_figure(figure, output)
    plot.pyplot().close(figure)


class _Compress(nn.Module):
    """Makes channels of the time bins and polarities, and takes the logarithm of the counts."""

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return frames.flatten(1, 2).log1p()


def _network() -> nn.Module:
    return nn.Sequential(
        _Compress(),
        nn.Conv2d(2 * _TIME_BINS, 8, 5, stride=2),
        nn.ReLU(),
        nn.Conv2d(8, 16, 3),
        nn.ReLU(),
        nn.MaxPool2d(3, stride=2),
        nn.Flatten(),
        nn.Linear(16 * 6 * 6, 10),
    )


class _Ensemble:
    """Networks with their weights stacked, so that one call runs each on its own batch."""

    def __init__(self) -> None:
        networks = [_network() for _ in range(_MEMBERS)]
        self.weights, _ = stack_module_state(networks)
        self._template = networks[0]

    def __call__(self, frames: torch.Tensor) -> torch.Tensor:
        return vmap(lambda weights, x: functional_call(self._template, weights, x))(self.weights, frames)


def _train(ensemble: _Ensemble, loader: Loader) -> float:
    """Train for whole epochs, at least `_STEPS` steps in all. Return the samples a second."""
    epochs = math.ceil(_STEPS / len(loader))
    optimizer = torch.optim.AdamW(ensemble.weights.values())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=epochs * len(loader))
    started = time.perf_counter()
    seen = 0
    with tqdm(total=epochs * len(loader), desc="Training", unit="batch", mininterval=0.5) as progress:
        for _ in range(epochs):
            for frames, labels in loader:
                scores = ensemble(frames).flatten(0, 1)
                loss = nn.functional.cross_entropy(scores, labels.flatten(), label_smoothing=0.1)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                schedule.step()
                progress.set_postfix(loss=f"{loss.item():.2f}", refresh=False)
                progress.update()
                seen += labels.numel()
    return seen / (time.perf_counter() - started)
