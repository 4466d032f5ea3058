"""What only a real GPU can show: batches are right on it, and loading neither waits for it nor disturbs it."""

import numpy as np
import pytest
import torch

from fixtures.events import random_events
from fixtures.functions import Listed
from tonicdp import EventBatch, Loader, collate, stacked_batch_loader
from tonicdp import transforms as T
from tonicdp._base import tree

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

GPU = "cuda"
SENSOR = (8, 6, 2)
EVENTS = Listed([(random_events(index, 200 + 7 * index, sensor=SENSOR), index % 4) for index in range(22)])
AUGMENTED = EVENTS.map(T.DropEvent(0.2))
FRAMES = AUGMENTED.map(T.ToFrame(SENSOR, n_time_bins=6))
PIPES = {
    "events": AUGMENTED,
    "frames": FRAMES,
    "windows": AUGMENTED.map(T.ToFrame(SENSOR, time_window=100, overlap=30, clip=2)),
    "images": AUGMENTED.map(T.ToImage(SENSOR)),
    "histograms": AUGMENTED.map(T.ToStackedHistogram(SENSOR, 3)),
    "voxel grids": AUGMENTED.map(T.ToVoxelGrid(SENSOR, 4)),
    "time surfaces": AUGMENTED.map(T.ToTimesurface(SENSOR, 250, 100)),
    "spike lists": AUGMENTED.map(T.ToSpikeList(SENSOR)),
}
MIXERS = [T.MixUp(4, p=1), T.CutMix(4), T.CutMix(4, along="time"), T.EventMix(4, p=1)]


def tensors_of(batch):
    found = []

    def note(leaf, path):
        if isinstance(leaf, EventBatch):
            found.extend([leaf.x, leaf.y, leaf.t, leaf.p, leaf.offsets])
        else:
            found.append(leaf)

    tree.map_leaves(note, batch)
    return found


def assert_as_on_the_cpu(pipe, make=Loader, **options):
    expected = tensors_of(list(make(pipe, batch_size=8, seed=0, **options)))
    got = tensors_of(list(make(pipe, batch_size=8, seed=0, device=GPU, **options)))
    assert {tensor.device.type for tensor in got} == {GPU}
    torch.testing.assert_close(got, expected, check_device=False)


def keep_the_gpu_busy(cycles):
    torch.cuda._sleep(cycles)


@pytest.mark.parametrize("name", PIPES)
@pytest.mark.parametrize("workers", [{}, {"num_workers": 3}, {"num_workers": 2, "method": "process"}], ids=str)
def test_batches_are_those_of_the_cpu(name, workers):
    assert_as_on_the_cpu(PIPES[name], shuffle=True, pad_last=True, **workers)


@pytest.mark.parametrize("name", ["frames", "windows", "voxel grids"])
@pytest.mark.parametrize("dtype", [None, torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_batches_have_the_type_and_layout_asked_for(name, dtype):
    assert_as_on_the_cpu(PIPES[name], dtype=dtype, batch_first=False, with_lengths=True, pad_to_multiple=4)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.uint16, torch.int32, torch.int64], ids=str)
def test_frames_can_be_integers(dtype):
    assert_as_on_the_cpu(FRAMES, dtype=dtype)


@pytest.mark.parametrize("batch_first", [True, False])
def test_an_ensemble_gets_the_batches_of_the_cpu(batch_first):
    assert_as_on_the_cpu(FRAMES, stacked_batch_loader, ncopies=3, batch_first=batch_first)


@pytest.mark.parametrize(
    "step",
    [
        *MIXERS,
        T.RandomFlipLR(SENSOR),
        T.RandomCrop(SENSOR, (5, 4)),
        T.RandomShift(SENSOR, 2),
        T.RandomRotation(SENSOR, 30),
        T.Resize(SENSOR, (11, 4)),
        T.RandomMask(2),
        T.KeepFrames(4),
        T.NormalizeNonzero(),
    ],
    ids=repr,
)
def test_a_batch_transform_gives_what_it_gives_on_the_cpu(step):
    assert_as_on_the_cpu(FRAMES, batch_transform=step)


def test_a_batch_of_events_is_mixed_and_counted_as_on_the_cpu():
    assert_as_on_the_cpu(AUGMENTED, batch_transform=T.CutMix(4, along="events"))
    assert_as_on_the_cpu(AUGMENTED, batch_transform=T.ToFrame(SENSOR, n_time_bins=3))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("name", "step"), [*((name, None) for name in PIPES), *(("frames", mixer) for mixer in MIXERS)], ids=str
)
def test_loading_does_not_wait_for_the_gpu(name, step, workers):
    loader = Loader(PIPES[name], 8, seed=0, device=GPU, pad_last=True, batch_transform=step, num_workers=workers)
    torch.cuda.set_sync_debug_mode("error")
    try:
        batches = list(loader)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(batches) == 3


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", ["frames", "time surfaces"])
def test_a_batch_lasts_until_a_gpu_that_lags_behind_has_used_it(name, workers):
    """The host drops each batch, and sends the later ones, long before the GPU reads it."""
    copies = []
    for data, _ in Loader(PIPES[name], 2, seed=0, device=GPU, num_workers=workers):
        keep_the_gpu_busy(20_000_000)
        copies.append(data.clone())
    expected = [data for data, _ in Loader(PIPES[name], 2, seed=0)]
    torch.testing.assert_close(copies, expected, check_device=False)


def test_a_graph_can_be_captured_while_the_workers_load():
    expected = [data.sum().item() for data, _ in Loader(FRAMES, 2, seed=0)]
    totals = []
    for data, _ in Loader(FRAMES, 2, seed=0, device=GPU, num_workers=3):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            total = data.sum()
        graph.replay()
        totals.append(total.item())
    assert totals == expected


def test_torchs_loader_pins_events_which_then_become_frames_on_the_gpu():
    to_frames = T.ToFrame(SENSOR, n_time_bins=3)
    events, _ = next(iter(torch.utils.data.DataLoader(EVENTS, 5, collate_fn=collate, pin_memory=True)))
    assert events.t.is_pinned()
    frames = to_frames(events.to(GPU, non_blocking=True))
    np.testing.assert_array_equal(frames.cpu(), [to_frames(EVENTS[index][0]) for index in range(5)])
