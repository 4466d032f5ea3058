import json
import pickle

import numpy as np
import pytest
import torch

import tonicdp
from tonicdp import Loader, as_pipe
from tonicdp.errors import EventError, LimitError
from tonicdp.transforms import (
    Compose,
    DeltaEncode,
    DropEvent,
    LatencyEncode,
    RandomApply,
    RandomChoice,
    RandomFlipLR,
    RateEncode,
    SliceByTime,
    TimeJitter,
    TimeSkew,
    ToAveragedTimesurface,
    ToEvents,
    ToFrame,
    ToSparseTensor,
    Transform,
    Views,
)

VALUES = np.array([0, 0.005, 0.1, 0.25, 0.5, 0.9, 1])
FRAMES = ToFrame(time_window=1000)


def pictures(count=12, shape=(2, 5, 7)):
    """The first is black, and all are black in their last column."""
    values = np.random.default_rng(0).random((count, *shape), np.float32)
    values[0] = 0
    values[..., -1] = 0
    return [(picture, index % 3) for index, picture in enumerate(values)]


def loaded(pipe, batch_size=5, **options):
    return torch.cat([frames for frames, _ in Loader(pipe, batch_size, seed=1, **options)])


def halved(picture):
    return picture[:, ::2, ::2]


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({}, [None, None, 8, 7, 4, 1, 0]),  # snnTorch's
        ({"threshold": 0}, [9, 9, 8, 7, 4, 1, 0]),  # SpikingJelly's
        ({"threshold": 0.2, "tau": 5}, [None, None, None, 8, 3, 1, 1]),  # snnTorch's
        ({"threshold": 0.25}, [None, None, None, 7, 4, 1, 0]),
        ({"threshold": 0.25, "tau": 14}, [None, None, None, None, None, 5, 4]),  # 0.5 would fire at step 10.
    ],
)
def test_latencies(options, steps):
    events = LatencyEncode(10, 1000, **options)(VALUES)
    expected = sorted((1000 * step, x) for x, step in enumerate(steps) if step is not None)
    assert events[["t", "x"]].tolist() == expected


def test_deltas_are_those_of_speech2spikes():
    signal = np.array([0, 0.4, 1.2, 1.5, 4, 4, 4, 2.5, 2.4, 0])[:, None]
    assert DeltaEncode(1, 10)(signal).tolist() == [(0, 20, 1), (0, 40, 1), (0, 50, 1), (0, 90, 0)]


def test_deltas_against_a_plain_loop():
    signal = np.random.default_rng(0).normal(size=(300, 40)).cumsum(0)
    levels = signal[0].round()
    expected = []
    for step, values in enumerate(signal):
        moves = np.sign(values - levels) * (abs(values - levels) > 0.3)
        levels += 0.3 * moves
        expected += [(x, 5 * step, int(moves[x] > 0)) for x in np.flatnonzero(moves)]
    assert DeltaEncode(0.3, 5)(signal).tolist() == expected


def test_counts_give_the_events_of_rockpool_and_nir():
    raster = np.array([[0, 2, 0], [1, 0, 0], [0, 0, 0], [0, 1, 1]])
    assert ToEvents(1000, 500)(raster)[["t", "x"]].tolist() == [(500, 1), (500, 1), (1500, 0), (3500, 1), (3500, 2)]
    assert ToEvents(1000)(raster > 0)[["t", "x"]].tolist() == [(0, 1), (1000, 0), (3000, 1), (3000, 2)]


@pytest.mark.parametrize("n_axes", [2, 3, 4])
def test_frames_undo_to_events(n_axes):
    random = np.random.default_rng(n_axes)
    for _ in range(20):
        shape = random.integers(1, 6, n_axes)
        counts = random.poisson(random.choice([0, 0.05, 1, 90]), (3, *shape))
        dt = int(random.integers(1, 5000))
        pipe = as_pipe([(each, 0) for each in counts]).map(ToEvents(dt, random.integers(dt)))
        pipe = pipe.map(ToFrame(time_window=dt, end_time=shape[0] * dt, flatten=n_axes == 2))
        np.testing.assert_array_equal(loaded(pipe, num_workers=0), counts)
        np.testing.assert_array_equal(pipe[2][0], counts[2])


@pytest.mark.parametrize("gain", [0, 0.1, 1, 3])
def test_cells_fire_independently_at_their_rates(gain):
    np.random.seed(0)
    n_steps = 20_000
    events = RateEncode(n_steps, 2, gain)(VALUES)
    fired = np.zeros((n_steps, len(VALUES)))
    np.add.at(fired, (events["t"] // 2, events["x"]), 1)
    chances = np.minimum(gain * VALUES, 1)

    def assert_rate(happened, chance):
        assert (abs(happened.mean(0) - chance) <= 4 * np.sqrt(chance * (1 - chance) / len(happened))).all()

    assert fired.max() <= 1
    assert (np.diff(events["t"]) >= 0).all()
    assert_rate(fired, chances)
    assert_rate(fired[::2] * fired[1::2], chances**2)
    assert_rate(fired[:, 1:] * fired[:, :-1], chances[1:] * chances[:-1])


@pytest.mark.parametrize("shape", [(7,), (5, 7), (2, 5, 7)])
@pytest.mark.parametrize(
    "form", [np.asarray, np.asfortranarray, torch.from_numpy, lambda a: torch.tensor(a).bfloat16()]
)
def test_certain_cells_fire_at_every_step_in_their_place(shape, form):
    lit = np.array([picture > 0.5 for picture, _ in pictures(6, shape)])
    pipe = as_pipe([(form(each), 0) for each in lit]).map(RateEncode(3, 1000)).map(FRAMES)
    expected = lit.reshape(6, 1, *([1] * (len(shape) < 3)), *shape).repeat(3, 1)
    np.testing.assert_array_equal(loaded(pipe, num_workers=0), expected)


def test_pil_images_are_scaled_and_have_their_channels_first():
    image = pytest.importorskip("PIL.Image")
    colours = np.random.default_rng(0).integers(256, size=(5, 7, 3), dtype=np.uint8)
    encode = LatencyEncode(256, 1, threshold=0)
    events = encode(image.fromarray(colours))
    assert len(events) == colours.size
    np.testing.assert_array_equal(events["t"], 255 - colours[events["y"], events["x"], events["p"]])
    grey = as_pipe([(image.fromarray(colours[..., 0]), 0)] * 3).map(encode).map(ToFrame(time_window=1))
    np.testing.assert_array_equal(loaded(grey)[2, :, 0].argmax(0), 255 - colours[..., 0])
    with pytest.raises(EventError, match="convert"):
        encode(image.fromarray(colours).convert("P"))


@pytest.mark.parametrize(
    ("encoder", "data", "message"),
    [
        (RateEncode(3, 10), np.full((5, 7), 200, np.uint8), "picture / 255"),
        (LatencyEncode(3, 10), np.full((5, 7), -0.4), "normalisation"),
        (RateEncode(3, 10), np.full((5, 7), np.nan), "from 0 to 1"),
        (RateEncode(3, 10), np.zeros((8, 8, 3)), "channels last"),
        (RateEncode(3, 10), np.zeros((1, 1, 5, 7)), r"\(P, H, W\)"),
        (RateEncode(3, 10), tonicdp.as_events({"x": [0], "t": [0], "p": [0]}), "not events"),
        (RateEncode(3, 10, sensor_size=(6, 5, 1)), np.zeros((5, 7)), r"needs \(7, 5, 1\)"),
        (ToEvents(10), np.full((5, 7), 0.5), "whole"),
        (ToEvents(10), np.full((5, 7), -1), "negative"),
        (ToEvents(10), np.full((5, 7), np.inf), "whole"),
        (DeltaEncode(1, 10), np.full((5, 7), -np.inf), "infinite"),
    ],
)
def test_bad_data_is_refused_alone_and_in_a_batch(encoder, data, message):
    with pytest.raises(EventError, match=message):
        encoder(data)
    good = (np.zeros((5, 6 if encoder.sensor_size else 7)), 0)
    pipe = as_pipe([good, good, (data, 0), good]).map(encoder).map(ToFrame(time_window=10, end_time=50))
    with pytest.raises(EventError, match=message):
        loaded(pipe, num_workers=0)


def test_bad_arguments_and_limits():
    with pytest.raises(ValueError, match="dt=1_000"):
        RateEncode(10, 0.001)
    with pytest.raises(ValueError, match="not microseconds"):
        LatencyEncode(10, 1000, tau=5000)
    with pytest.raises(ValueError, match="not even a value of 1"):
        LatencyEncode(10, 1000, threshold=1, tau=1)
    with pytest.raises(LimitError, match="limit for one sample"):
        ToEvents(1)(np.array([[1e300]]))
    with pytest.raises(LimitError, match="2\\*\\*62"):
        RateEncode(8, 2**61)(VALUES)
    with pytest.raises(EventError, match="picture / 255"):
        as_pipe([(np.full((5, 7), 255, np.uint8), 0)]).map(RateEncode(3, 10))


def test_no_steps_give_no_events():
    assert len(ToEvents(10)(np.zeros((0, 2, 3, 4)))) == 0
    assert len(DeltaEncode(1, 10)(np.zeros((0, 4)))) == 0


def test_frames_keep_silent_steps_and_pixels():
    picture = np.zeros((5, 7))
    picture[1, 2] = 0.5
    expected = np.zeros((2, 9, 1, 5, 7))
    expected[0, 4, 0, 1, 2] = 1
    source = as_pipe([(picture, 0), (0 * picture, 1)])
    encode = LatencyEncode(9, 1000)
    np.testing.assert_array_equal(loaded(source.map(encode).map(FRAMES)), expected)
    np.testing.assert_array_equal(loaded(source.map(Compose([encode, ToFrame(n_time_bins=9)]))), expected)
    np.testing.assert_array_equal(loaded(source.map(encode, input_col=0).map(FRAMES)), expected)
    flipped = source.map(encode).map(RandomApply([RandomFlipLR(p=1)], p=1)).map(FRAMES)
    np.testing.assert_array_equal(loaded(flipped), expected[..., ::-1])
    np.testing.assert_array_equal(Compose([encode, ToFrame((7, 5, 1), time_window=1000)])(picture), expected[0])


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([RateEncode(3, 10), ToFrame(None, time_window=10)], "Leave sensor_size out"),
        ([RateEncode(3, 10), ToSparseTensor(time_window=10)], "Use ToFrame"),
        ([RateEncode(3, 10), TimeSkew(2), ToFrame(time_window=10)], "TimeSkew may have changed"),
        ([RateEncode(3, 10), TimeJitter(20, sort_timestamps=True), ToFrame(time_window=10)], "TimeJitter may"),
        ([RateEncode(3, 10), Compose([TimeSkew(2)]), ToFrame(time_window=10)], "TimeSkew may have changed"),
        ([RateEncode(3, 10), np.copy, ToFrame((7, 5, 1), time_window=10)], "copy may have changed"),
        ([DeltaEncode(1, 10), ToFrame(time_window=10)], "end_time="),
        ([RandomChoice([RateEncode(3, 10), LatencyEncode(5, 10)]), ToFrame((7, 5, 1), time_window=10)], "may vary"),
    ],
)
def test_frames_that_would_follow_the_spikes_are_refused(steps, message):
    pipe = as_pipe(pictures(3, (5, 7)))
    for step in steps[:-1]:
        pipe = pipe.map(step, input_col=0)
    with pytest.raises(ValueError, match=message):
        pipe.map(steps[-1])
    assert len(pipe.map(ToFrame((7, 5, 2), time_window=10, start_time=0, end_time=60))[1][0]) == 6


def test_the_size_is_that_of_what_the_encoder_is_given():
    pipe = as_pipe(pictures()).map(Compose([halved, RateEncode(4, 1000), FRAMES]))
    assert loaded(pipe).shape == (12, 4, 2, 3, 4)


def test_samples_that_are_dicts():
    source = as_pipe([{"image": np.ones((3, 4)), "label": 1}])
    pipe = source.map(Compose([RateEncode(2, 1000), FRAMES]), input_col="image")
    np.testing.assert_array_equal(pipe[0]["image"], np.ones((2, 1, 3, 4)))


def test_joined_pipes_keep_the_steps_that_they_share():
    source = as_pipe(pictures(3))
    rates = source.map(RateEncode(4, 1000))
    joined = tonicdp.MultiDataset(rates, source.map(LatencyEncode(4, 1000)))
    assert loaded(joined.map(FRAMES), 1).shape == (6, 4, 2, 5, 7)
    with pytest.raises(ValueError, match="may vary"):
        tonicdp.MultiDataset(rates, source.map(LatencyEncode(5, 1000))).map(FRAMES)


def test_pictures_of_several_sizes_need_a_sensor():
    source = as_pipe([(np.ones((3, 4)), 0), (np.ones((2, 2)), 0)])
    with pytest.raises(EventError, match="give it a sensor_size"):
        loaded(source.map(RateEncode(2, 1000)).map(FRAMES))
    frames = loaded(source.map(RateEncode(2, 1000, sensor_size=(4, 3, 1))).map(FRAMES))
    assert frames.shape == (2, 2, 1, 3, 4)
    assert frames.sum((1, 2, 3, 4)).tolist() == [24, 8]


def test_draws_follow_the_seed_and_not_the_batches_or_workers():
    same = as_pipe([(np.full((5, 7), 0.5), 0)] * 12)
    pipe = same.map(RateEncode(6, 1000)).map(DropEvent(0.2)).map(FRAMES)
    expected = loaded(pipe, 1, num_workers=0)
    assert len(expected.unique(dim=0)) == 12
    assert torch.equal(loaded(pipe, 12, num_workers=2), expected)
    assert torch.equal(loaded(pickle.loads(pickle.dumps(pipe))), expected)
    between_functions = same.map(np.copy, input_col=0).map(Compose([RateEncode(6, 1000), DropEvent(0.2), FRAMES]))
    assert torch.equal(loaded(between_functions.map(np.copy, input_col=0)), expected)
    loader = Loader(pipe, 12, seed=1)
    first_epoch, second_epoch = (next(iter(loader))[0] for _ in range(2))
    assert not torch.equal(first_epoch, second_epoch)


def test_the_draws_are_no_augmentation():
    spikes = as_pipe(pictures()).map(RateEncode(4, 1000))
    train, test = spikes.map(FRAMES).split([0.75, 0.25])
    assert (len(train), len(test)) == (9, 3)
    with pytest.raises(ValueError, match="draws random numbers"):
        spikes.map(DropEvent(0.5)).split([0.75, 0.25])


def test_slices_are_not_planned_on_one_draw_and_cut_from_another():
    spikes = as_pipe(pictures()[1:]).map(RateEncode(4, 1000))
    with pytest.raises(ValueError, match="in_memory"):
        spikes.slice(SliceByTime(2000))
    slices = spikes.in_memory(copies=1).slice(SliceByTime(2000, start_time=0))
    assert set(slices[0][0]["t"].tolist()) == {0, 1000}


def test_samples_are_not_kept_for_one_draw_and_read_with_another():
    spikes = as_pipe(pictures()).map(RateEncode(4, 1000))
    with pytest.raises(ValueError, match="kept for one draw"):
        spikes.filter(lambda events: len(events) > 120, input_col=0)
    assert len(spikes.filter(lambda label: label == 0, input_col=1)) == 4


def test_the_size_and_steps_survive_caching_saving_and_torchs_loader(tmp_path):
    spikes = as_pipe(pictures()).map(LatencyEncode(6, 1000))
    expected = loaded(spikes.map(FRAMES))
    assert expected.shape == (12, 6, 2, 5, 7)
    assert torch.equal(loaded(spikes.cache(tmp_path / "cache").map(FRAMES)), expected)
    spikes.save_to_disk(tmp_path / "saved")
    assert torch.equal(loaded(tonicdp.load_from_disk(tmp_path / "saved").map(FRAMES)), expected)
    frames, _ = next(iter(torch.utils.data.DataLoader(spikes.map(FRAMES), 12)))
    assert torch.equal(frames.float(), expected)


def one_late_spike():
    """Return a pipe of one sample, which fires at step 5 of 9, and its frames."""
    picture = np.zeros((5, 7))
    picture[1, 2] = 0.375
    frames = np.zeros((9, 1, 5, 7))
    frames[5, 0, 1, 2] = 1
    return as_pipe([(picture, 0)]).map(LatencyEncode(9, 1000)), frames


def test_silent_steps_are_kept_in_containers_and_batch_transforms():
    spikes, expected = one_late_spike()
    np.testing.assert_array_equal(loaded(spikes, batch_transform=FRAMES), [expected])
    np.testing.assert_array_equal(loaded(spikes.map(RandomChoice([FRAMES, FRAMES]))), [expected])
    views, _ = spikes.map(Views(FRAMES, [RandomFlipLR(p=1), FRAMES]))[0]
    np.testing.assert_array_equal(views, [expected, expected[..., ::-1]])


def test_slices_keep_silent_steps_or_are_refused():
    spikes, expected = one_late_spike()
    with pytest.raises(ValueError, match="start_time=0 and end_time=9_000"):
        spikes.slice(SliceByTime(3000))
    with pytest.raises(ValueError, match="reset_time=True"):
        spikes.slice(SliceByTime(3000, start_time=0, end_time=9000)).map(FRAMES)
    slices = spikes.slice(SliceByTime(3000, start_time=0, end_time=9000, reset_time=True))
    with pytest.raises(ValueError, match="slice may have changed"):
        slices.map(FRAMES)
    frames = loaded(slices.map(ToFrame(time_window=1000, start_time=0, end_time=3000)))
    np.testing.assert_array_equal(frames, expected.reshape(3, 3, 1, 5, 7))


def test_frames_of_a_blend_do_not_silently_end_with_the_encoders_last_step():
    early = np.array([1, 1, 1, 0.02])
    late = np.full(4, 0.02)
    blends = as_pipe([(early, 0), (late, 0)]).map(LatencyEncode(8, 1000)).blend(keep=1)
    with pytest.raises(ValueError, match="blend may have changed the times"):
        blends.map(FRAMES)
    frames = loaded(blends.subset([0] * 10).map(ToFrame(time_window=1000, start_time=0, end_time=12_000)))
    assert frames[:, 8:].sum() > 0  # The last spike of `early` has moved past step 8.
    assert frames.flatten(1).sum(1).tolist() == [8] * 10


def test_other_transforms_with_a_time_window_are_not_taken_for_frames():
    class Early(Transform):
        time_window = 6000

        def apply(self, events):
            return events[events["t"] < self.time_window]

    spikes, _ = one_late_spike()
    assert spikes.map(Early())[0][0]["t"].tolist() == [5000]
    hats = ToAveragedTimesurface((7, 5, 1), surface_size=3, cell_size=5, time_window=1000, tau=1000)
    np.testing.assert_array_equal(spikes.map(hats)[0][0], hats(spikes[0][0]))


def test_the_steps_in_a_manifest_are_as_documented_and_may_be_absent(tmp_path):
    spikes, expected = one_late_spike()
    spikes.save_to_disk(tmp_path / "saved")
    path = tmp_path / "saved" / "manifest.json"
    manifest = json.loads(path.read_text())
    assert manifest.pop("time_steps") == {"encoder": "LatencyEncode", "start_us": 0, "end_us": 9000, "retimed_by": None}
    path.write_text(json.dumps(manifest))
    frames, _ = tonicdp.load_from_disk(tmp_path / "saved").map(FRAMES)[0]
    np.testing.assert_array_equal(frames, expected[5:6])


def test_steps_whose_events_overflow_a_count_meet_the_limit_of_a_sample():
    with pytest.raises(LimitError, match="limit for one sample"):
        RateEncode(2**61, 1)(np.ones(4))
