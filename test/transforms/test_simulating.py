"""`SimulateEvents`, against its rule in exact arithmetic, and wherever a transform has to work."""

import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
import torch

from tonicdp import EVENT_DTYPE, Loader, as_pipe
from tonicdp import transforms as T
from tonicdp.errors import LimitError
from tonicdp.transforms import SimulateEvents


def plain_pixel(values, dt, on, off, refractory_us, eps):
    """Yield (interval, time, polarity). With fractions, a level that is reached exactly needs no tolerance."""
    logs = [Fraction(math.log(value / 255 + eps)) for value in values]
    level = logs[0]
    last = -math.inf
    for interval in range(len(logs) - 1):
        before, after = logs[interval : interval + 2]
        step = Fraction(str(on)) if after > before else -Fraction(str(off))
        while (after - level) / step >= 1:
            level += step
            time = (interval + (level - before) / (after - before)) * Fraction(dt)
            if time - last >= refractory_us:
                last = time
                yield interval, math.floor(time), int(step > 0)


def plain(video, dt, on=0.2, off=0.2, refractory_us=0, eps=1e-5):
    rows = []
    for y, x in np.ndindex(video.shape[1:]):
        for interval, t, p in plain_pixel(video[:, y, x].tolist(), dt, on, off, refractory_us, eps):
            rows.append((t, interval, y, x, p))
    rows.sort(key=lambda row: row[:4])
    return [(x, y, t, p) for t, _, y, x, p in rows]


def noise(seed, shape=(6, 4, 5)):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def pixel(*values):
    return np.array(values).reshape(-1, 1, 1)


def test_one_pixel_fires_at_the_times_worked_out_by_hand():
    events = SimulateEvents(1_000, eps=0)(pixel(100, 200, 120))
    assert events.dtype == EVENT_DTYPE
    assert events.tolist() == [(0, 0, 288, 1), (0, 0, 577, 1), (0, 0, 865, 1), (0, 0, 1573, 0), (0, 0, 1965, 0)]


@pytest.mark.parametrize("dt", [1, 1_000, 1e6 / 30, 10**7])
@pytest.mark.parametrize("seed", range(4))
def test_random_videos_follow_the_rule(seed, dt):
    random = np.random.default_rng(seed)
    video = noise(seed, random.integers(2, 8, 3))
    if seed % 2:
        video = (video * random.random(video.shape)).astype(np.float32)
    on, off = random.choice([0.15, 0.2, 0.45], 2).tolist()
    refractory_us = [0, 0, math.ceil(dt / 7), math.ceil(dt * 1.3)][seed]
    arguments = (dt, on, off, refractory_us, [1e-5, 1e-2][seed // 2])
    expected = plain(video, *arguments)
    assert expected
    assert SimulateEvents(*arguments)(video).tolist() == expected


@pytest.mark.parametrize("shape", [(5, 190, 200), (40, 49, 64)])
def test_a_pixel_keeps_its_state_through_a_large_video(shape):
    corner = noise(0, (shape[0], 2, 3))
    video = np.full(shape, 9, np.uint8)
    video[:, -2:, -3:] = corner
    expected = [(x + shape[2] - 3, y + shape[1] - 2, t, p) for x, y, t, p in plain(corner, 500, refractory_us=90)]
    assert SimulateEvents(500, refractory_us=90)(video).tolist() == expected


def test_a_pixel_that_returns_to_its_first_value_undoes_every_event():
    video = np.stack([noise(0, (30, 30)), noise(1, (30, 30))] * 4 + [noise(0, (30, 30))])
    events = SimulateEvents(1_000)(video)
    balance = np.zeros((30, 30), int)
    np.add.at(balance, (events["y"], events["x"]), 2 * events["p"] - 1)
    assert not balance.any()
    assert events["t"][-1] == 8_000


def test_only_a_kept_event_starts_the_refractory_period():
    events = SimulateEvents(1_000, refractory_us=400, eps=0)(pixel(100, 200, 120))
    assert events["t"].tolist() == [288, 865, 1573]


@pytest.mark.parametrize(
    "convert",
    [np.float16, np.float32, np.float64, np.int64, np.asfortranarray, torch.from_numpy, lambda v: v.astype(">u2")],
)
def test_the_type_and_layout_of_a_video_change_nothing(convert):
    video = noise(0)
    assert SimulateEvents(100)(convert(video)).tolist() == plain(video, 100)
    assert video.flags.writeable
    np.testing.assert_array_equal(video, noise(0))


@pytest.mark.parametrize("shape", [(0, 3, 4), (1, 3, 4), (5, 3, 4)])
def test_a_video_without_change_has_no_events(shape):
    events = SimulateEvents(100)(np.zeros(shape))
    assert events.dtype == EVENT_DTYPE
    assert len(events) == 0


def test_ranges_are_drawn_once_for_each_sample_and_apart():
    video = pixel(10, 250, 10).repeat(2, axis=2)
    simulate = SimulateEvents(10**7, on=(0.1, 0.3), off=(0.4, 0.6), eps=0)
    np.random.seed(0)
    drawn = []
    for _ in range(200):
        events = simulate(video)
        np.testing.assert_array_equal(events["t"][::2], events["t"][1::2])
        gaps = [np.diff(events["t"][::2][events["p"][::2] == p]).mean() for p in (1, 0)]
        drawn.append(np.array(gaps) * math.log(25) / 10**7)
    np.testing.assert_allclose(np.quantile(drawn, [0, 0.5, 1], axis=0).T, [[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]], atol=0.02)
    assert abs(np.corrcoef(np.transpose(drawn))[0, 1]) < 0.2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"on": 1e-9}, "on must be at least 0.001"),
        ({"off": (1e-4, 0.2)}, "off must be at least 0.001"),
        ({"on": 0}, "on"),
        ({"on": math.nan}, "on"),
        ({"off": (0.3, 0.2)}, r"\(low, high\)"),
        ({"eps": -1}, "eps"),
        ({"dt": 0}, "dt"),
        ({"dt": 1 / 30}, "microseconds"),
        ({"refractory_us": 0.001}, "microseconds"),
    ],
)
def test_bad_arguments_are_refused_when_it_is_made(arguments, message):
    with pytest.raises(ValueError, match=message):
        SimulateEvents(**{"dt": 1_000} | arguments)


@pytest.mark.parametrize(
    ("video", "message"),
    [
        (np.ones((4, 4)), r"\(T, H, W\)"),
        (np.ones((2, 4, 4, 3)), r"\(T, H, W\)"),
        (pixel(5, 256), "from 5 to 256"),
        (pixel(-1, 5), "from -1 to 5"),
        (pixel(5, math.inf), "inf"),
        (pixel(5, math.nan), "NaN"),
        (pixel(0.2, 1.0), "Multiply it by 255"),
        (pixel(False, True), "Multiply it by 255"),
        (pixel(1j, 5), "numbers"),
        (np.zeros(3, EVENT_DTYPE), "not events"),
        (pixel(0, 5), "eps above 0"),
        (pixel(np.longdouble(1e-300) ** 2, 5), "eps above 0"),
    ],
)
def test_bad_videos_are_refused(video, message):
    with pytest.raises(ValueError, match=message):
        SimulateEvents(1_000, eps=0)(video)


def test_too_many_events_are_refused_before_they_are_made():
    flash = np.broadcast_to(pixel(0, 255), (2, 480, 640))
    with pytest.raises(LimitError, match="Raise on and off"):
        SimulateEvents(1_000, on=0.001)(flash)


def test_times_that_would_overflow_are_refused():
    with pytest.raises(LimitError, match="microseconds"):
        SimulateEvents(2**56)(noise(0))


def videos():
    return as_pipe([(noise(seed), seed) for seed in range(6)])


def plain_image(video):
    image = np.zeros((2, *video.shape[1:]))
    for x, y, _, p in plain(video, 100):
        image[p, y, x] += 1
    return image


@pytest.mark.parametrize("loader", [Loader, torch.utils.data.DataLoader])
def test_a_pipe_learns_the_sensor_and_batches_the_events(loader):
    pipe = videos().map(SimulateEvents(100))
    assert pipe.sensor_size == (5, 4, 2)
    images, labels = next(iter(loader(pipe.map(T.ToImage()), 6)))
    np.testing.assert_array_equal(images, [plain_image(noise(seed)) for seed in range(6)])
    assert labels.tolist() == list(range(6))


def test_fixed_thresholds_can_be_pickled_cached_and_split(tmp_path):
    pipe = pickle.loads(pickle.dumps(videos().map(SimulateEvents(100)))).cache(tmp_path)
    assert [events.tolist() for events, _ in pipe] == [plain(noise(seed), 100) for seed in range(6)]
    assert [len(part) for part in pipe.split([0.5, 0.5])] == [3, 3]


def test_drawn_thresholds_are_an_augmentation():
    with pytest.raises(ValueError, match="split"):
        videos().map(SimulateEvents(100, off=(0.1, 0.4))).split([0.5, 0.5])


def test_draws_depend_on_the_seed_and_not_on_workers_or_batch_size():
    pipe = videos().map(T.Compose([SimulateEvents(100, on=(0.1, 0.4)), T.RandomFlipLR(), T.ToImage()]))

    def epoch(batch_size, seed=0, **options):
        return torch.cat([images for images, _ in Loader(pipe, batch_size, seed=seed, **options)])

    assert torch.equal(epoch(6), epoch(1))
    assert torch.equal(epoch(6), epoch(4, num_workers=2))
    assert not torch.equal(epoch(6).sum((1, 2, 3)), epoch(6, seed=1).sum((1, 2, 3)))


def test_a_pipe_refuses_a_bad_first_video_when_it_is_mapped():
    with pytest.raises(ValueError, match="Multiply it by 255"):
        as_pipe([(noise(0) / 255, 0)]).map(SimulateEvents(100))
