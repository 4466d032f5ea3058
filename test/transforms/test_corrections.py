"""Small inputs on which Tonic 1.7.0 is wrong or surprising, each with the right result."""

import numpy as np
import pytest
import torch

from fixtures.events import SENSOR, assert_same, make, random_events
from tonicdp import transforms as T
from tonicdp.errors import EventError
from tonicdp.pipes import Mapper

AUDIO = (8, 1, 1)
VOXELS, HATS = T.ToVoxelGrid(SENSOR, 2), T.ToAveragedTimesurface(SENSOR, 3, 4)


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)


def rows(**cases):
    return [pytest.param(*case, id=name) for name, case in cases.items()]


def sliced(data, slicer):
    return Mapper([(data, 7)], tuple).slice(slicer)


@pytest.mark.parametrize(
    ("transform", "events", "at", "right"),
    rows(
        image_of_signed_polarity=(T.ToImage(SENSOR), make([0, 1, 2], p=[-1, 1, 1]), np.s_[:, 0, 0], [1, 2]),
        surface_of_signed_polarity=(
            T.ToTimesurface(SENSOR, 5, 10),
            make([0, 3], p=[-1, 1]),
            np.s_[0, :, 0, 0],
            [0.6065, 0.8187],
        ),
        wide_counts=(T.ToImage(SENSOR, dtype=np.int32), make(range(40_000)), np.s_[:, 0, 0], [0, 40_000]),
        voxels_of_bools=(VOXELS, make([0, 5, 10], p=0, p_type=bool), np.s_[:, 0, 0, 0], [-1.5, -1.5]),
        legacy_voxels_of_bytes=(
            T.ToVoxelGrid(SENSOR, 2, legacy=True),
            make([0, 5, 10], p=0, p_type="u1"),
            np.s_[:, 0, 0, 0],
            [-1, -1],
        ),
        last_voxel_is_whole=(VOXELS, make([0, 10]), np.s_[:, 0, 0, 0], [1, 1]),
        voxels_of_one_instant=(VOXELS, make([3, 3]), np.s_[:, 0, 0, 0], [2, 0]),
        hats_of_unsigned=(HATS, make([0, 100], [0, 1], x_type=np.uint16), np.s_[0, 1, 1], [0.184, 1, 0]),
        hats_at_unix_time=(HATS, make(17 * 10**14 + np.array([0, 100]), [0, 1]), np.s_[0, 1, 1], [0.184, 1, 0]),
        hats_stops_at_zero=(
            T.ToAveragedTimesurface(SENSOR, 3, 4, decay="lin"),
            make([0, 900], [0, 1]),
            np.s_[0, 1, 1],
            [0, 1, 0],
        ),
        first_event_is_kept=(T.RefractoryPeriod(10), make([0, 100]), "t", [0, 100]),
        dropped_event_restarts=(T.RefractoryPeriod(10), make([1, 7, 13, 19, 25]), "t", [1]),
        skew_does_not_wrap=(T.TimeSkew(2), make([2 * 10**9], t_type=np.int32), "t", [4 * 10**9]),
        flip_keeps_signs=(T.RandomFlipPolarity(1), make([0, 1], p=[-1, 1]), "p", [1, -1]),
        reversal_keeps_signs=(T.RandomTimeReversal(1), make([0, 1, 2], p=[-1, 1, 1]), "p", [-1, -1, 1]),
        listed_and_hot_pixels=(T.DropPixel([(1, 0)], 2), make([0, 1, 2, 3, 10**6], [0, 0, 0, 1, 2]), "x", [2]),
        one_event_is_not_hot=(T.DropPixel(hot_pixel_frequency=2), make([5]), "t", [5]),
        exact_scale_from_180=(T.Downsample(sensor_size=(180, 3, 2), target_size=(126, 3)), make([0], 90), "x", [63]),
        exact_scale_from_98=(T.Downsample(sensor_size=(98, 3, 2), target_size=(2, 3)), make([0], 49), "x", [1]),
        downsampling_defaults=(T.EventDownsampling(SENSOR, (2, 1)), make([0, 1, 1000], 3), "x", [1, 1]),
        naive_downsampling=(T.EventDownsampling(SENSOR, (2, 1), "naive"), make([0, 1], [0, 3]), "x", [0, 1]),
        nothing_fires=(T.EventDownsampling(SENSOR, (2, 1), "integrator", 1, 9), make([0, 3000]), "x", []),
        silence_does_not_fire=(
            T.EventDownsampling(SENSOR, (2, 1), "integrator", 1, 0),
            make([0, 3000]),
            "t",
            [0, 3000],
        ),
        one_hot_in_compose=(T.Compose([T.ToOneHotEncoding(3)]), 1, ..., [0, 1, 0]),
        crop_of_unsigned=(T.CenterCrop((4, 4, 2), 8), make([0], x_type=np.uint16), "x", [2]),
        decimation_of_bytes=(T.Decimation(2), make([0, 1], 255, x_type=np.uint8), "x", [255]),
        empty_area=(T.DropEventByArea(SENSOR, 0), make([0, 1]), "t", [0, 1]),
    ),
)
def test_right_result(transform, events, at, right):
    assert transform(events)[at].tolist() == pytest.approx(right, abs=1e-4, rel=0)


def test_an_image_does_not_wrap():
    with pytest.raises(EventError, match="int16"):
        T.ToImage(SENSOR)(make(range(40_000)))


def test_off_the_sensor():
    with pytest.raises(EventError, match=r"x.*4"):
        VOXELS(make([0, 1], 4))


def test_crop_time_remembers_nothing():
    crop = T.CropTime()
    assert [len(crop(make(t))) for t in ([0, 10], [0, 10, 20, 30])] == [2, 4]


def test_half_the_noise_is_on():
    assert T.UniformNoise(SENSOR, 1000)(make([0, 99], p_type=bool))["p"].mean() == pytest.approx(0.5, abs=0.06)


def test_a_raster_does_not_erode():
    raster = np.ones((2, 50, 50))
    assert [T.RandomDropPixel(0.2)(raster).mean() for _ in range(20)] == pytest.approx([0.8] * 20, abs=0.04)
    assert T.DropPixel([(1, 2)])(raster)[:, 2, 1].tolist() == [0, 0]
    assert raster.all()


@pytest.mark.parametrize("ratios", [(0.1, 0.2), (0, 0.1)])
def test_ratios_stay_in_range(ratios):
    grid, drop = make(range(2500), *np.divmod(range(2500), 50)), T.DropEventByArea((50, 50, 2), ratios)
    sides = {(2500 - len(drop(grid))) ** 0.5 for _ in range(100)}
    assert len(sides) > 3
    assert 50 * ratios[0] <= min(sides) <= max(sides) <= 50 * ratios[1]


def test_a_late_start():
    assert {len(T.DropEventByTime(0.2)(make(10**6 + np.arange(100)))) for _ in range(50)} <= {80, 81}


def test_jitter_is_unbiased():
    events, sensor = make([100] * 5000, 50, 50), (100, 100, 2)
    moved = T.TimeJitter(1)(T.SpatialJitter(sensor)(events))
    assert [moved[name].mean() for name in "xyt"] == pytest.approx([50, 50, 100], abs=0.06)
    assert_same(T.SpatialJitter(sensor, 1e-6, 1e-6)(events), events)


@pytest.mark.parametrize("x_type", [np.int64, np.uint16])
def test_jitter_stays_on_the_sensor(x_type):
    assert T.ToImage(SENSOR)(T.SpatialJitter(SENSOR)(make(range(200), [0, 3] * 100, x_type=x_type))).sum() == 200


def test_frames_after_jitter():
    moved, frames = T.TimeJitter(5000)(random_events(0, duration=50_000)), T.ToFrame(SENSOR, 1000)
    assert (np.diff(moved["t"]) < 0).any()
    assert_same(frames(moved), frames(np.sort(moved, order="t")))


def test_unsigned_times_are_clipped():
    times = T.TimeJitter(100)(make([0] * 200, t_type=np.uint64))["t"]
    assert 70 < len(times) < 130
    assert 0 <= times.min() <= times.max() < 600


@pytest.mark.parametrize(
    ("shape", "layout", "step"), [((5, 2, 3, 4), None, -1), ((5, 2, 4), None, -1), ((2, 3, 4), "image", 1)]
)
def test_only_time_is_reversed(shape, layout, step):
    raster = np.random.random(shape)
    assert_same(T.RandomTimeReversal(1, flip_polarities=False, layout=layout)(raster), raster[::step])


def test_all_flip_or_none():
    assert {T.RandomFlipPolarity(0.5)(make(range(100)))["p"].sum() for _ in range(40)} == {0, 100}


def test_every_offset_is_drawn():
    assert {T.RandomCrop(SENSOR, (3, 3))(make([0], 1))["x"].item() for _ in range(40)} == {0, 1}
    assert {len(T.DropEventByArea((4, 4, 2), 0.5)(make([0], 3, 3))) for _ in range(100)} == {0, 1}


def test_noise_takes_the_polarity_of_audio():
    noisy = T.UniformNoise((700, 1, 1), 10)(make([0, 99], y=None))
    assert noisy["p"].tolist() == [1] * 12
    assert T.ToImage((700, 1, 1))(noisy).sum() == 12


def test_missing_arguments():
    assert 0 < len(T.RandomDropPixel(0.5)(make(range(50), range(50)))) < 50
    with pytest.raises(ValueError, match="coordinates"):
        T.DropPixel()


def test_a_list_is_a_range():
    first, second = T.TimeSkew([2, 3])(make([10, 10]))["t"]
    assert 20 <= first == second < 30
    assert 800 <= T.TimeSkew([0.8, 1.2], [0, 150])(make([1000]))["t"].item() < 1350
    assert {len(T.RefractoryPeriod([0, 1000])(make([0, 500]))) for _ in range(40)} == {1, 2}


def test_reversal_is_contiguous():
    events = T.RandomTimeReversal(1)(make([0, 1, 5]))
    assert events.flags.c_contiguous
    assert torch.from_numpy(events["t"]).tolist() == [0, 4, 5]


def test_compose_keeps_a_generator():
    chain = T.Compose(step for step in [T.TimeAlignment()])
    assert [chain(make([5]))["t"].item() for _ in range(2)] == [0, 0]


def test_equal_times_keep_their_order():
    noisy = T.UniformNoise((10**6, 3, 2), 20)(make([5] * 100, range(100)))
    assert noisy["x"][noisy["x"] < 100].tolist() == list(range(100))


def test_fields_are_cast_by_name():
    dtype = np.dtype([("t", "u8"), ("p", "?"), ("y", "i2"), ("x", "i2")])
    assert_same(T.NumpyAsType(dtype)(make([9], 3, 2)), np.array([(9, True, 2, 3)], dtype))


@pytest.mark.parametrize("transform", [
    T.CropTime(), T.Denoise(10), T.Decimation(2), T.DropEventByTime(), T.EventDownsampling(SENSOR, (2, 1)),
    T.RandomTimeReversal(1), T.RefractoryPeriod(10), T.TimeAlignment(),
], ids=repr)  # fmt: skip
def test_no_events_stay_none(transform):
    assert_same(transform(make([])), make([]))


@pytest.mark.parametrize(
    "transform", [T.ToImage(SENSOR), T.ToTimesurface(SENSOR, 5, 10), VOXELS, T.ToSparseTensor(SENSOR, 5)], ids=repr
)
def test_no_events_give_zeros(transform):
    empty, usual = (torch.as_tensor(transform(make(t))).to_dense() for t in ([], [0, 1]))
    torch.testing.assert_close(empty, torch.zeros_like(usual))


@pytest.mark.parametrize(("slicer", "sizes"), [(T.SliceByTime(5), [0]), (T.SliceByTimeBins(2), [0, 0])])
def test_no_events_can_be_sliced(slicer, sizes):
    assert [len(part) for part in slicer.slice(make([]), 7)[0]] == sizes
    assert [len(part) for part, _ in sliced(make([]), slicer)] == sizes


def test_an_empty_result_keeps_its_type():
    assert_same(T.Decimation(2)(make([0])), make([]))


@pytest.mark.parametrize("transform", [
    T.CenterCrop(AUDIO, (4, 1)), T.RandomCrop(AUDIO, (4, 1)), T.Denoise(100), T.RefractoryPeriod(10),
    T.DropPixel([(1, 0)]), T.RandomDropPixel(0.5), T.DropEventByArea(AUDIO, 0.5), T.SpatialJitter(AUDIO),
    T.RandomFlipUD(AUDIO, 1), T.EventDownsampling(AUDIO, (4, 1), dt=0.1), T.ToVoxelGrid(AUDIO, 2),
    T.ToTimesurface(AUDIO, 100, 100), T.ToAveragedTimesurface(AUDIO, 3, 4),
], ids=repr)  # fmt: skip
def test_audio_is_one_row(transform):
    events = random_events(0, sensor=AUDIO)
    audio = transform(make(events["t"], events["x"], None))
    np.random.seed(0)
    row = transform(make(events["t"], events["x"]))
    assert len(audio)
    if audio.dtype.names:
        assert audio[list("xtp")].tolist() == row[list("xtp")].tolist()
    else:
        assert_same(audio.squeeze(), row.squeeze())


@pytest.mark.parametrize(
    ("t", "overlap", "right"),
    rows(
        overlapping=([0, 60, 120, 200], 50, [[0, 60], [10, 70], [20]]),
        late_start=([1000, 1150, 1200], 0, [[0], [50]]),
        gap=([0, 150, 200], 0, [[0], [50]]),
    ),
)
def test_reset_time(t, overlap, right):
    events, slicer = make(t), T.SliceByTime(100, overlap, reset_time=True)
    assert [part["t"].tolist() for part in slicer.slice(events, 7)[0]] == right
    assert [part["t"].tolist() for part, _ in sliced(events, slicer)] == right
    assert events["t"].tolist() == t


def test_each_slicer_has_its_own_plan():
    pipe = Mapper([(make(range(11)), 7)], tuple)
    assert [[len(part) for part, _ in pipe.slice(T.SliceByEventCount(n))] for n in (5, 2)] == [[5] * 2, [2] * 5]


def test_a_recording_is_loaded_once():
    loads = []
    pipe = Mapper(list(range(20)), lambda i: loads.append(i) or (make(range(10)), i)).slice(T.SliceByEventCount(1))
    loads.clear()
    assert [pipe[i][1] for i in range(20)] == [0] * 10 + [1] * 10
    assert loads == [0, 1]


def test_several_streams_are_not_sliced_by_count():
    with pytest.raises(EventError, match="several streams"):
        sliced((make(range(11)), make(range(11))), T.SliceByEventCount(1))
