"""Batches that are too large for the processor's cache have their frames streamed into them."""

import numpy as np
import pytest
import torch

from tonicdp import Loader, as_events
from tonicdp.errors import EventError
from tonicdp.pipes.pipe import as_pipe
from tonicdp.transforms import ToFrame

WINDOW_US = 100


def recordings(sensor_size, n_frames, seed):
    width, height, _ = sensor_size
    random = np.random.default_rng(seed)
    samples = []
    for label in range(12):
        length_us = WINDOW_US * random.integers(n_frames * 3 // 4, n_frames)
        columns = {
            "x": random.integers(0, width, 3_000),
            "y": random.integers(0, height, 3_000),
            "t": np.sort(random.integers(0, length_us, 3_000)),
            "p": random.integers(0, 2, 3_000),
        }
        samples.append((as_events(columns), label))
    return samples


def counted(samples, sensor_size):
    width, height, _ = sensor_size
    frame_numbers = [(events["t"] - events["t"][0]) // WINDOW_US for events, _ in samples]
    longest = max(numbers[-1] for numbers in frame_numbers) + 1
    frames = np.zeros((len(samples), longest, 2, height, width), np.uint8)
    for own, numbers, (events, _) in zip(frames, frame_numbers, samples, strict=True):
        np.add.at(own, (numbers, events["p"], events["y"], events["x"]), 1)
    return frames


# A frame is smaller than a cache line, ends within one, or is larger than a tile.
@pytest.mark.parametrize(("sensor_size", "n_frames"), [((3, 5, 2), 60_000), ((33, 35, 2), 700), ((201, 171, 2), 24)])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
@pytest.mark.parametrize("batch_first", [True, False])
def test_used_memory_holds_exactly_the_counts(sensor_size, n_frames, dtype, batch_first):
    samples = recordings(sensor_size, n_frames, seed=0)
    frames = as_pipe(samples).map(ToFrame(sensor_size, time_window=WINDOW_US))
    loader = Loader(frames, 4, dtype=dtype, batch_first=batch_first)
    for _ in range(2):
        for batch, labels in loader:
            expected = counted([samples[label] for label in labels], sensor_size)
            assert batch.nbytes > 2**22
            assert np.array_equal(batch if batch_first else batch.transpose(0, 1), expected)
            batch.fill_(7)  # The memory comes back to the loader with this in it.


def test_a_count_that_does_not_fit_is_refused_in_used_memory():
    calm = as_events({"x": [0, 0], "y": [0, 0], "t": [0, 999], "p": [0, 0]})
    busy = as_events({"x": [0] * 300, "y": [0] * 300, "t": [0] * 299 + [999], "p": [0] * 300})
    samples = [(calm, 0)] * 8 + [(busy, 1)] * 2
    frames = as_pipe(samples).map(ToFrame((256, 256, 2), time_window=WINDOW_US, dtype=np.uint8))
    with pytest.raises(EventError, match="more than 255 events"):
        for _ in Loader(frames, 2):
            pass
