"""Trains a tiny recurrent detector on clips of a made-up moving box, scores it, and draws its predictions.

The box stops now and then. It gives no events while it stands, so only a model with a memory can still find it.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

import tonicdp
from tonicdp import datasets, io, plot
from tonicdp.metrics import detection_ap
from tonicdp.transforms import RandomFlipLR, ToStackedHistogram

SIDE, WINDOW_US, WINDOWS = 32, 50_000, 24
SIZE = SIDE, SIDE, 2


def made_up_windows(path, random):
    """Writes a recording in which a box of flickering pixels bounces about, and gives its windows with that box."""
    size = random.integers(8, 13, 2)
    room, is_moving = SIDE - size, np.arange(WINDOWS) % 4 < 3
    travelled = random.uniform(0, 2 * room) + np.outer(is_moving.cumsum(), random.uniform(-3, 3, 2))
    corners = np.abs(travelled % (2 * room) - room).round().astype(int)
    window = np.flatnonzero(is_moving).repeat(100)
    x, y = (corners[window] + random.integers(size, size=(len(window), 2))).T
    t = np.sort(window * WINDOW_US + random.integers(WINDOW_US, size=len(window)))
    io.write_events(path, {"x": x, "y": y, "t": t, "p": random.integers(2, size=len(t))}, sensor_size=SIZE)

    ends = WINDOW_US * np.arange(1, WINDOWS + 1)
    boxes = np.zeros((WINDOWS, 1), datasets.BOX_DTYPE)
    boxes["t"], boxes["x"], boxes["y"], (boxes["w"], boxes["h"]) = ends[:, None], corners[:, :1], corners[:, 1:], size
    return io.open_recording(path).windows(WINDOW_US, ends_us=ends, targets=[{"boxes": each} for each in boxes])


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory, self.head = nn.GRU(2 * SIDE, 64, batch_first=True), nn.Linear(64, 4)

    def forward(self, x, state, begins):
        """From clips (B, L, C, H, W) to x, y, w and h in pixels, (B, L, 4), and the state for each row's next clip."""
        if state is not None:
            state = state[:, : len(x)].detach() * ~begins[:, None]
        counts = x.sum(2)
        features, state = self.memory(torch.cat([counts.sum(2), counts.sum(3)], -1) / 10, state)
        return 10 + 8 * self.head(features), state


def stacked(target):
    return torch.cat([target["boxes"][name] for name in "xywh"], -1)


def as_boxes(box):
    return np.array([tuple(box.tolist())], [(name, "f4") for name in "xywh"])


def score(results, is_moving):
    """The average precision in the windows in which the box moves, or in those in which it stands."""
    detected, truth = [], []
    for found, target, has_events in results:
        chosen = target | {"labelled": target["labelled"] & (has_events == is_moving)}
        columns = dict(zip("xywh", found.split(1, -1), strict=True))
        columns["class_id"] = torch.zeros_like(columns["x"])  # With several boxes, add class_confidence and valid.
        detected.append(datasets.boxes_by_sequence(chosen, columns))
        truth.append(datasets.boxes_by_sequence(chosen))
    return detection_ap(detected, truth)


def main(folder, epochs):
    random, histogram = np.random.default_rng(0), ToStackedHistogram(n_time_bins=2)
    recordings = [made_up_windows(folder / f"{number}.dat", random) for number in range(24)]
    train, test = (tonicdp.MultiDataset(*part).clips(8) for part in (recordings[:20], recordings[20:]))

    torch.manual_seed(0)
    model = Detector()
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    clips = train.map(histogram).map(RandomFlipLR())
    loader = tonicdp.Loader(clips, 6, shuffle=True, seed=0, sequential=True, random_rows=2, drop_last=True)
    for _ in range(epochs):
        state = None
        for x, target, begins in loader:
            found, state = model(x, state, begins)
            optimizer.zero_grad()
            nn.functional.smooth_l1_loss(found, stacked(target)).backward()
            optimizer.step()

    state, results = None, []
    with torch.no_grad():
        for x, target, begins in tonicdp.Loader(test.map(histogram), 2, sequential="whole", exactly_once=True):
            found, state = model(x, state, begins)
            has_events = x.flatten(2).any(2)
            results.append((found, target, has_events))
    moving, standing = score(results, is_moving=True), score(results, is_moving=False)
    print(f"AP50: {moving['AP50']:.1%} as the box moves, and {standing['AP50']:.1%} as it stands")

    figure, axes = plot.pyplot().subplots(2, 4, figsize=(10, 5.5), layout="constrained")
    for step, panel in enumerate(axes.flat):  # The last batch's first clip.
        truth, predicted = (as_boxes(boxes[0, step]) for boxes in (stacked(target), found))
        plot.frame_grid((x[0, step].unflatten(0, (2, 2)).sum(0), truth), predictions=predicted, ax=[panel])
        panel.set_title(f"Step {step}" if x[0, step].any() else f"Step {step}: no events")
    figure.suptitle("The true box is green, and the predicted one orange")
    figure.savefig("detections.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15)
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), parser.parse_args().epochs)
