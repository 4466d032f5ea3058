import numpy as np
import pytest
import torch

from fixtures.events import SENSOR, make, random_events
from tonicdp import EventBatch, Loader, collate
from tonicdp.errors import EventError
from tonicdp.loading import loader
from tonicdp.pipes import Mapper
from tonicdp.transforms import (
    Compose,
    CropTime,
    DropEvent,
    DropPixel,
    ToFrame,
    ToImage,
    ToStackedHistogram,
    ToVoxelGrid,
)

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
REPRESENTATIONS = [
    (ToFrame, {"time_window": 130}),
    (ToFrame, {"time_window": 100 / 3, "overlap": 10, "include_incomplete": True}),
    (ToFrame, {"time_window": 50, "overlap": -20, "start_time": -100, "end_time": 700}),
    (ToFrame, {"event_count": 7, "overlap": 2, "include_incomplete": True}),
    (ToFrame, {"n_time_bins": 5, "overlap": 0.3, "clip": 1, "dtype": bool}),
    (ToFrame, {"n_time_bins": 5, "overlap": 0.3, "legacy": True}),
    (ToFrame, {"n_event_bins": 4}),
    (ToImage, {}),
    (ToStackedHistogram, {"n_time_bins": 3, "clip": 2}),
    (ToVoxelGrid, {"n_time_bins": 4}),
    (ToVoxelGrid, {"n_time_bins": 1}),
    (ToVoxelGrid, {"n_time_bins": 3, "legacy": True, "dtype": np.float32}),
    (ToFrame, {"n_time_bins": 2, "dtype": np.uint16}),
    (ToFrame, {"n_time_bins": 2, "dtype": np.uint32}),
]


def awkward_recordings():
    unsorted = np.random.default_rng(0).permutation(random_events(1, 90))
    signed = make([3, 4, 9], p=[-1, 1, -1])
    return [
        make([]),
        random_events(0),
        unsorted,
        make([5]),
        make([7] * 4),
        signed,
        random_events(2, start=10**18),
        make([]),
    ]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("kind", "arguments"), REPRESENTATIONS)
@pytest.mark.parametrize("case", ["camera", "line", "silence"])
def test_a_batch_equals_its_samples(kind, arguments, case, device):
    sensor, recordings = SENSOR, awkward_recordings()
    if case == "line":
        sensor, recordings = (4, 1, 1), [make(e["t"], e["x"], None, i % 2) for i, e in enumerate(recordings)]
    elif case == "silence":
        recordings = [make([])] * 2
    transform = kind(sensor, **arguments)
    got = transform(EventBatch.from_events(recordings).to(device))
    exactly = {} if kind is ToVoxelGrid else {"rtol": 0, "atol": 0}
    assert got.device.type == device
    torch.testing.assert_close(got.cpu(), collate(list(map(transform, recordings)), dtype=None), **exactly)


def test_a_batch_is_checked_as_samples_are():
    for transform, events, message in [
        (ToImage(SENSOR), make([0], y=3), "y = 3"),
        (ToImage((4, 3, 1)), make([0, 1], p=[0, 1]), "one polarity"),
        (ToImage(SENSOR, dtype=np.uint8), make(range(256)), "wider dtype"),
        (ToImage(None), make([0]), "need a sensor_size"),
    ]:
        with pytest.raises(EventError, match=message):
            transform(EventBatch.from_events([events]))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("kind", "arguments"), [REPRESENTATIONS[index] for index in (3, 7, 8, 9)])
@pytest.mark.parametrize("options", [{}, {"batch_first": False, "with_lengths": True, "num_workers": 2}])
def test_the_loader_sends_events_and_builds_on_the_device(dataset, monkeypatch, kind, arguments, options, device):
    pipe = dataset.map(Compose([DropEvent(0.5), kind(dataset.sensor_size, **arguments)]))
    expected = list(Loader(pipe, 6, seed=0, **options))
    finished = Loader(pipe, 6, seed=0, collate_fn=lambda samples: collate(samples, batch_first=not options)[0])
    torch.testing.assert_close([batch[0] for batch in expected], list(finished), rtol=0, atol=0)

    monkeypatch.setattr(loader, "is_accelerator", lambda _: True)
    monkeypatch.setattr("tonicdp.batch.Canvas.paint", lambda *_: pytest.fail("A sample was drawn on the host."))
    torch.testing.assert_close(list(Loader(pipe, 6, seed=0, device=device, **options)), expected, check_device=False)


@pytest.mark.parametrize(("kind", "arguments"), REPRESENTATIONS)
def test_events_dropped_within_the_call_are_not_drawn(kind, arguments):
    steps = [CropTime(3, 700), DropPixel([(0, 0), (1, 1), (2, 0)]), kind(SENSOR, **arguments)]
    recordings = awkward_recordings()
    pipe = Mapper([(events, 0) for events in recordings], Compose(steps), 0)
    in_turn = [steps[2](steps[1](steps[0](events))) for events in recordings]
    assert any(expected.any() for expected in in_turn)
    together = pipe.__getitems__(range(len(pipe)))
    for index, expected in enumerate(in_turn):
        np.testing.assert_array_equal(together[index][0], expected, strict=True)
        np.testing.assert_array_equal(pipe[index][0], expected, strict=True)


def test_an_error_on_the_way_to_a_device_names_the_sample(dataset):
    with pytest.raises(EventError, match="00000.bin.*off the sensor"):
        next(iter(Loader(dataset.map(ToImage(SENSOR)), 2, device="meta")))


@pytest.mark.parametrize(("kind", "arguments"), REPRESENTATIONS)
def test_building_on_a_device_reads_nothing_back(kind, arguments):
    """The meta device has no values, so any wait for one raises."""
    pipe = Mapper([(events, 0) for events in awkward_recordings()], kind(SENSOR, **arguments), 0)
    (expected, _), (got, _) = (next(iter(Loader(pipe, 8, dtype=None, device=device))) for device in ("cpu", "meta"))
    assert (got.is_meta, got.shape, got.dtype) == (True, expected.shape, expected.dtype)


@pytest.mark.parametrize("device", [*DEVICES, "meta"])
def test_voxel_grids_fit_a_batch_of_integers_only_if_they_are_whole(dataset, device):
    def first(bins):
        return next(
            iter(Loader(dataset.map(ToVoxelGrid(dataset.sensor_size, bins)), 2, dtype=torch.int16, device=device))
        )

    assert first(1)[0].dtype == torch.int16
    with pytest.raises(ValueError, match="00000.bin.*do not fit the batch's int16"):
        first(4)


@pytest.mark.parametrize("device", DEVICES)
def test_voxel_grids_repeat_under_deterministic_algorithms(dataset, monkeypatch, device):
    """In that mode, torch refuses an operation that it cannot repeat."""
    monkeypatch.setattr(loader, "is_accelerator", lambda _: True)
    pipe = dataset.map(ToVoxelGrid(dataset.sensor_size, 5, dtype=np.float32))
    was_on = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        first, second = (next(iter(Loader(pipe, 6, device=device)))[0] for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(was_on)
    assert first.any()
    assert torch.equal(first, second)
