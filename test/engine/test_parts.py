"""A batch is read in parts, which bound the memory and change nothing else."""

import copy
import tracemalloc

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset

from fixtures.events import assert_same, random_events
from fixtures.inputs import SENSOR, Listed, recording, samples
from tonicdp import Loader, MultiDataset, rng
from tonicdp import transforms as T
from tonicdp.errors import EventError

FLIP, FRAMES = T.RandomFlipLR(SENSOR, 1), T.ToFrame(SENSOR, n_time_bins=3)
SOURCES = {
    "list": lambda: Listed(samples("plain", 13)),
    "sparse": lambda: Listed(samples("sparse", 13)),
    "1-D": lambda: Listed(samples("1-D", 13)),
    "signed": lambda: Listed(samples("signed", 13)),
    "extra": lambda: Listed(samples("extra", 13)),
    "cache": lambda: Listed(samples("unsorted", 13)).in_memory(),
    "slices": lambda: Listed(samples("plain", 7)).slice(T.SliceByEventBins(2)),
    "mix": lambda: MultiDataset(Listed(samples("plain", 6)).map(FLIP), Listed(samples("late", 7)).in_memory()),
}


def delayed(events):
    """A user's function that draws between our steps."""
    events = events.copy()
    events["t"] += int(abs(rng().normal(0, 50, 3).sum())) + int(rng().integers(100))
    return events


MAYBE_FLIP = T.RandomFlipLR(SENSOR)
DROP = T.DropEvent((0.1, 0.5))
CHAINS = {
    "polarities": [T.RandomFlipPolarity(), T.RandomTimeReversal(), T.UniformNoise(SENSOR, 5), MAYBE_FLIP],
    "frames of many lengths": [DROP, T.ToFrame(SENSOR, time_window=1700, include_incomplete=True)],
    "nested": [T.Compose([MAYBE_FLIP, T.Compose([DROP])]), T.Compose([]), MAYBE_FLIP, T.ToVoxelGrid(SENSOR, 3)],
    "normals between": [DROP, delayed, T.TimeJitter(30), delayed, T.EventDrop(SENSOR), FRAMES],
}


def torchs_loader(pipe, *arguments, **options):
    """Through a `Subset`, which asks the pipe for whole batches."""
    return DataLoader(Subset(pipe, range(len(pipe))), *arguments, **options)


def tensors(value):
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in tensors(item)]
    if torch.is_tensor(value):
        return [value]
    return [value.x, value.t, value.p, value.offsets, *([] if value.y is None else [value.y]), *value.extra.values()]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("chain", CHAINS)
def test_any_cut_gives_the_same_batches(source, chain, monkeypatch):
    pipe = SOURCES[source]().map(T.Compose(CHAINS[chain]))
    results = []
    for size in 1, 12_000, 30_000, 2**40:
        monkeypatch.setattr("tonicdp.pipes.plan._PART_BYTES", size)
        results.append(tensors(list(Loader(pipe, 9, shuffle=True, seed=1))))
    for result in results[1:]:
        torch.testing.assert_close(result, results[0], rtol=0, atol=0)


@pytest.mark.parametrize("options", [{}, {"batch_first": False}, {"dtype": None}, {"dtype": torch.uint8}], ids=str)
def test_frames_from_a_cache_are_those_that_were_stored(options):
    for step in FRAMES, T.ToFrame(SENSOR, time_window=2000), T.ToVoxelGrid(SENSOR, 3, dtype=np.float32):
        if isinstance(step, T.ToFrame) or "dtype" not in options:
            pipe = Listed(samples("plain")).map(step)
            stored, made = (list(Loader(each, 5, **options)) for each in (pipe.in_memory(), pipe))
            torch.testing.assert_close(stored, made, rtol=0, atol=0)


def test_a_large_sensors_batch_never_holds_all_its_events():
    sensor, count = (1280, 720, 2), 48
    events = random_events(0, 150_000, sensor, 50_000)
    steps = [T.RandomFlipLR(sensor), T.DropEvent(0.1), T.CenterCrop(sensor, (64, 64)), T.ToImage((64, 64, 2))]
    pipe = Listed([(events, 0)] * count).map(T.Compose(steps))
    list(Loader(pipe.subset([0, 1, 2]), 3))  # The compiler's memory does not count.
    tracemalloc.start()
    try:
        [(images, _)] = Loader(pipe, count)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(images) == count
    assert peak < count * events.nbytes / 4


@pytest.mark.parametrize("loader", [Loader, torchs_loader])
def test_what_a_function_or_the_caller_keeps_never_changes(loader):
    kept = []

    def keep(value):
        kept.append((value, copy.deepcopy(value)))
        return value

    source = Listed([(recording(n, 5000), 0) for n in range(12)]).in_memory()  # Large enough to be pooled.
    for ending in [], [T.ToFrame(SENSOR, n_time_bins=300)]:
        pipe = source.map(T.Compose([keep, FLIP, keep, T.TimeSkew(2), T.CropTime(500), *ending]))
        for batch in loader(pipe, 4, collate_fn=list):
            keep(batch[-1][0])
    assert len(kept) == 2 * (2 * 12 + 3)
    for value, before in kept:
        assert_same(value, before)


class Named(Listed):
    def sample_name(self, index):
        return f"recording {index}"


def refuse_large(events):
    if events["x"].max() >= SENSOR[0]:
        raise EventError("Too far.")
    return events


@pytest.mark.parametrize("loader", [Loader, torchs_loader])
@pytest.mark.parametrize(
    "step", [FLIP, FRAMES, T.Compose([T.DropEvent(0.1), refuse_large, FRAMES])], ids=["edit", "frames", "function"]
)
@pytest.mark.parametrize("bad", [0, 4, 8])
def test_an_error_names_its_sample(loader, step, bad):
    recordings = [recording(n) for n in range(9)]
    recordings[bad]["x"] += SENSOR[0]
    with pytest.raises(EventError, match=f"recording {bad}"):
        list(loader(Named([(events, 0) for events in recordings]).shuffle(1).map(step), 6, collate_fn=list))


@pytest.mark.parametrize("loader", [Loader, torchs_loader])
def test_a_count_that_overflows_while_it_is_drawn_names_its_sample(loader):
    recordings = [(recording(n, 3000 if n == 3 else 100), 0) for n in range(6)]
    with pytest.raises(EventError, match="sample 3"):
        list(loader(Listed(recordings).map(T.ToImage(SENSOR, dtype=np.int8)), 6))


def test_on_the_way_to_a_device_only_a_pixels_count_can_overflow():
    def images(count):
        pipe = Listed([(recording(n, count), 0) for n in range(3)]).map(T.ToImage(SENSOR, dtype=np.int8))
        return next(iter(Loader(pipe, 3, device="meta")))[0]

    assert images(300).shape == (3, *SENSOR[::-1])
    with pytest.raises(EventError, match="sample 0"):
        images(3000)
