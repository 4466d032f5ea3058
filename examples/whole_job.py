"""Goes from a recording and a table of boxes to a detector that runs on a camera's packets, and a film of it.

The table has the columns file, t, x, y, w, h and label, and all its rows name that recording. Its times count from the
first event. With no arguments, the program makes up a recording and a table. It writes only into the folder --out.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import tonicdp
from tonicdp import datasets, io, plot, transforms

WINDOW_US = 50_000
INPUT_SIZE = 64, 48  # The width and height to which any sensor is scaled.
CELL = 4  # The detector proposes one box for each square of so many input pixels.


def make_up(folder):
    """Writes a noisy recording of a drifting ring and cross, and a table of their boxes. Returns the two paths."""
    random = np.random.default_rng(0)
    sensor = np.array([128, 96])
    duration_us = 200 * WINDOW_US
    sides = {"cross": 24, "ring": 32}

    def corner(label, t):
        periods_us = {"cross": [2.3e6, 3.1e6], "ring": [3.7e6, 1.9e6]}[label]
        return (sensor - sides[label]) * (1 + np.sin(2 * np.pi * t[:, None] / periods_us)) / 2

    n = 100_000  # The events of each of four sources: the cross, the ring, noise and hot pixels.
    t = random.integers(duration_us, size=(4, n))
    t[0, 0] = 0  # The table's times count from the first event.
    along = random.random(n)
    cross = random.permuted(np.stack([along, np.full(n, 0.5)], 1), axis=1)
    ring = (1 + np.stack([np.cos(2 * np.pi * along), np.sin(2 * np.pi * along)], 1)) / 2
    places = [
        corner("cross", t[0]) + sides["cross"] * cross,
        corner("ring", t[1]) + sides["ring"] * ring,
        random.integers(sensor, size=(n, 2)),
        random.choice(random.integers(sensor, size=(8, 2)), n),
    ]
    order = t.argsort(axis=None)
    x, y = np.concatenate(places).astype(int).clip(0, sensor - 1)[order].T
    events = {"x": x, "y": y, "t": t.ravel()[order], "p": random.integers(2, size=4 * n)}
    io.write_events(folder / "shapes.dat", events, sensor_size=(*sensor, 2), overwrite=True)

    ends = np.arange(WINDOW_US, duration_us + 1, WINDOW_US)
    with (folder / "shapes.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["file", "t_us", "x", "y", "w", "h", "label"])
        for label, side in sides.items():
            for end, (x, y) in zip(ends, corner(label, ends).round(1), strict=True):
                table.writerow(["shapes.dat", end, x, y, side, side, label])
    return folder / "shapes.dat", folder / "shapes.csv"


class Detector(nn.Sequential):
    """Gives each cell a box, and for each class a score that says whether such a box has its centre in the cell."""

    def __init__(self, n_classes):
        layers = []
        for channels, stride, dilation in (4, 2, 1), (24, 2, 1), (24, 1, 1), (24, 1, 2):
            layers += [nn.Conv2d(channels, 24, 3, stride, dilation, dilation), nn.BatchNorm2d(24), nn.ReLU()]
        super().__init__(*layers, nn.Conv2d(24, 4 + n_classes, 1))
        nn.init.constant_(self[-1].bias[4:], -4)  # Most cells are empty.

    def forward(self, x):
        """From counts (B, 4, H, W) to scores (B, classes, rows, columns) and x, y, w, h (B, 4, rows, columns)."""
        output = super().forward(x.float().log1p())
        rows, columns = output.shape[2:]
        cells = torch.stack(torch.meshgrid(torch.arange(columns), torch.arange(rows), indexing="xy"))
        centres = CELL * (cells + 0.5 + output[:, :2])
        sizes = 3 * CELL * output[:, 2:4].exp()
        return output[:, 4:], torch.cat([centres - sizes / 2, sizes], 1)

    def loss(self, x, truth):
        scores, boxes = self(x)
        sample = truth["valid"].nonzero()[:, 0]
        true_boxes = torch.stack([truth[name] for name in "xywh"], -1)[truth["valid"]]
        column, row = ((true_boxes[:, :2] + true_boxes[:, 2:] / 2) // CELL).long().T
        row = row.clamp(0, scores.shape[2] - 1)  # A box may reach beyond the sensor.
        column = column.clamp(0, scores.shape[3] - 1)
        is_centre = torch.zeros_like(scores)
        is_centre[sample, truth["class_id"][truth["valid"]].long(), row, column] = 1
        missed = functional.binary_cross_entropy_with_logits(scores, is_centre, reduction="sum")
        misplaced = functional.l1_loss(boxes[sample, :, row, column], true_boxes, reduction="sum")
        return (missed + misplaced / CELL) / len(x)

    @torch.no_grad()
    def detect(self, x):
        """Returns the ten best peaks of the scores as columns (B, 10), in the pixels of the input."""
        scores, boxes = self(x)
        is_peak = scores == functional.max_pool2d(scores, 5, stride=1, padding=2)
        confidence, best = (scores.sigmoid() * is_peak).flatten(1).topk(10)
        class_id, row, column = torch.unravel_index(best, scores.shape[1:])
        chosen = boxes[torch.arange(len(x))[:, None], :, row, column]
        columns = dict(zip("xywh", chosen.unbind(-1), strict=True))
        return {**columns, "class_id": class_id, "class_confidence": confidence, "valid": confidence > 0.1}


def fit(model, samples, epochs):
    loader = tonicdp.Loader(samples, 16, shuffle=True, seed=0)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, epochs * len(loader))
    for _ in range(epochs):
        for x, target in loader:
            optimizer.zero_grad()
            model.loss(x, target["boxes"]).backward()
            optimizer.step()
            schedule.step()
    model.eval()


def detect_live(checkpoint_path, packets, origin_us):
    """Yields the boxes of each window, on the sensor's pixels. It needs nothing of the training but the checkpoint."""
    checkpoint = torch.load(checkpoint_path, weights_only=True)
    model = Detector(len(checkpoint["classes"])).eval()
    model.load_state_dict(checkpoint["model"])
    live = tonicdp.Live(transforms.from_dict(checkpoint["chain"]), checkpoint["window_us"], origin_us=origin_us)
    for window in live.run(packets):
        x, target = tonicdp.collate([window])
        yield from datasets.boxes_by_sequence(target, model.detect(x)).values()


def main(recording_path, table_path, folder, epochs):
    recording = io.open_recording(recording_path)
    hot_pixels = recording.hot_pixels()
    cleaning = transforms.Compose([transforms.DropPixel(hot_pixels), transforms.Denoise(10_000, neighbours=8)])
    n_kept = recording.map(cleaning).n_events
    print(f"Cleaning drops {len(hot_pixels)} hot pixels, and keeps {n_kept:,} of {recording.n_events:,} events")

    # The windows of one recording are cut in time, so no event is in both parts.
    windows = datasets.Boxes(recording_path.parent, table_path, WINDOW_US)
    train, test = windows.map(cleaning).split([0.8, 0.2])
    print(f"{len(train)} windows are for training, and {len(test)} for the test")

    scaling = transforms.Downsample(target_size=INPUT_SIZE)
    to_input = transforms.Compose([scaling, transforms.ToStackedHistogram(n_time_bins=2)])
    samples = train.map(transforms.RandomFlipLR()).map(to_input)
    torch.manual_seed(0)
    model = Detector(len(windows.classes))
    fit(model, samples, epochs)

    detected, truth = [], []
    for x, target in tonicdp.Loader(test.map(to_input), 32):
        detected.append(datasets.boxes_by_sequence(target, model.detect(x)))
        truth.append(datasets.boxes_by_sequence(target))
    print(", ".join(f"{name} {score:.1%}" for name, score in tonicdp.metrics.detection_ap(detected, truth).items()))

    chain = samples.fixed_steps().to_dict()  # The cleaning, the scaling and the histogram, but not the flip.
    checkpoint = {"model": model.state_dict(), "chain": chain, "window_us": WINDOW_US, "classes": windows.classes}
    torch.save(checkpoint, folder / "detector.pt")

    # A camera's driver would give the packets. The origin makes the live windows line up with those of the test.
    origin_us = test.metadata["start_us"][0]
    found = np.concatenate(list(detect_live(folder / "detector.pt", recording.packets(10_000), origin_us)))
    np.save(folder / "detections.npy", found)

    plot.video(test, folder / "film.mp4", predictions=found)
    print(f"Wrote detector.pt, detections.npy and film.mp4 to {folder.resolve()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path, nargs="?")
    parser.add_argument("table", type=Path, nargs="?")
    parser.add_argument("--out", type=Path, default="whole_job", help="the folder to write to (default: %(default)s)")
    parser.add_argument("--epochs", type=int, default=20)
    options = parser.parse_args()
    if options.recording and not options.table:
        parser.error("a recording needs a table of its boxes")
    options.out.mkdir(parents=True, exist_ok=True)
    paths = (options.recording, options.table) if options.recording else make_up(options.out)
    main(*paths, options.out, options.epochs)
