"""What a user carries elsewhere: a saved dataset, a checkpoint for other ranks, and a chain as plain data."""

import itertools

import numpy as np

import tonicdp
from fixtures.inputs import SENSOR, samples
from release.order_cases import numbered
from release.pinning import digest, plain
from tonicdp import Loader, datasets, io, transforms

DRIVES = ("harbour", "street", "yard")


def windows_with_boxes(folder):
    """Two windows of each of three recordings, which are written to `folder`. The picture is halved."""
    for name, events in zip(DRIVES, samples("bare", 3), strict=True):
        io.write_events(folder / f"{name}.npz", events)
    table = {
        "file": [name for name in DRIVES for _ in range(2)],
        "t": [2000, 4000] * 3,
        "x": [0, 2, 4, 6, 8, 10],
        "y": [2] * 6,
        "w": [4] * 6,
        "h": [6] * 6,
        "label": ["car", "bike"] * 3,
    }
    windows = datasets.Boxes(folder, table, 2000, clock="file", sensor_size=SENSOR)
    return windows.map(transforms.Downsample(spatial_factor=0.5))


def contents(pipe):
    """The samples and the facts. A split shows the groups, and a flip shows that the boxes are known as boxes."""
    parts = pipe.split([2 / 3, 1 / 3], seed=1)
    return {
        "samples": digest(list(pipe)),
        "flipped": digest(list(pipe.map(transforms.RandomFlipLR(p=1)))),
        "classes": pipe.classes,
        "sensor_size": list(pipe.sensor_size),
        "files": plain(pipe.metadata["file"]),
        "split": [plain(part.metadata["file"]) for part in parts],
    }


def saved_contents(folder):
    return contents(tonicdp.load_from_disk(folder))


def _loader(seed, batch_size, shard):
    return Loader(numbered(23), batch_size, shuffle=True, seed=seed, shard=shard, exactly_once=True)


def _state_after(loader, steps):
    list(itertools.islice(iter(loader), steps))
    return loader.state_dict()


def state_after_a_change_of_ranks():
    """Two ranks took two batches of 2, and then three ranks took one batch of 1."""
    loader = _loader(99, 1, (0, 3))
    loader.load_state_dict(_state_after(_loader(5, 2, (0, 2)), 2))
    return _state_after(loader, 1)


#: The batch size and the number of ranks with which that state goes on.
SHAPES = {"the same ranks": (1, 3), "other ranks again": (3, 2), "one rank": (4, 1)}


def resumed_in(shape, state):
    """Each rank's batches for the rest of the state's epoch."""
    batch_size, ranks = SHAPES[shape]
    loaders = [_loader(98, batch_size, (rank, ranks)) for rank in range(ranks)]
    for loader in loaders:
        loader.load_state_dict(state)
    return plain([list(loader) for loader in loaders])


def _moved_right():
    width, height, _ = SENSOR
    y, x = np.mgrid[:height, :width]
    return transforms.Rectify(np.stack([x + 1, y], axis=-1).astype(np.float32))


#: Chains whose results do not depend on what they draw.
CHAINS = {
    "frames": lambda: transforms.Compose(
        [
            transforms.DropPixel([(0, 0), (3, 4)]),
            transforms.Denoise(2000, neighbours=8),
            transforms.RandomApply(transforms.RandomFlipLR(SENSOR, p=1), 1),
            transforms.ToFrame(SENSOR, n_time_bins=3, dtype=np.float32),
        ]
    ),
    "an array as an argument": _moved_right,
}


def result_of(chain):
    return digest(chain(samples("bare")[0]))
