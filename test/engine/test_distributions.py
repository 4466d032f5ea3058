"""Each random step draws from the distribution that its documentation gives.

The draws are seeded. A right distribution would fail a check here for about one seed in a million.
"""

import math

import numpy as np
import pytest

from fixtures.events import make
from fixtures.inputs import Listed
from tonicdp import Loader
from tonicdp import transforms as T
from tonicdp._base.random import Keys
from tonicdp.transforms import Draws

SENSOR = (20, 10, 2)
LARGE = (2001, 2001, 2)
EVERY_PIXEL = make(np.arange(200), np.arange(200) % 20, np.arange(200) // 20)
COUNT = 3000


def results(step, events, count=COUNT):
    pipe = Listed([(events, 0)]).in_memory().subset([0] * count).map(step)
    return [data for batch in Loader(pipe, 500, seed=0, collate_fn=list) for data, _ in batch]


def firsts(step, events, field, count=COUNT):
    return np.array([each[field][0] for each in results(step, events, count)])


def assert_chances(values, chances):
    """Pearson's test of whole numbers from 0, with Wilson and Hilferty's bound at 4.75 deviations."""
    counts = np.bincount(np.asarray(values, np.int64), minlength=len(chances))
    expected = np.asarray(chances) / np.sum(chances) * len(values)
    assert len(counts) == len(expected)
    assert not counts[expected == 0].any()
    counts, expected = counts[expected > 0], expected[expected > 0]
    spread = 2 / (9 * (len(counts) - 1))
    assert np.sum((counts - expected) ** 2 / expected) < (len(counts) - 1) * (1 - spread + 4.75 * spread**0.5) ** 3


def assert_even(values, count):
    assert_chances(values, np.ones(count))


def assert_uniform(values, low, high):
    """Kolmogorov's test."""
    shares = (np.sort(values) - low) / (high - low)
    assert shares[0] > -0.002 and shares[-1] < 1.002
    assert np.abs(shares - np.linspace(0, 1, len(shares))).max() < 2.7 / math.sqrt(len(shares))


def normal_shares(values):
    return np.array([(1 + math.erf(value / math.sqrt(2))) / 2 for value in values])


def assert_rounded_normal(values, deviation, limit):
    """Those beyond the limit count as being at it."""
    edges = normal_shares([-math.inf, *(np.arange(-limit, limit) + 0.5) / deviation, math.inf])
    assert_chances(np.clip(values, -limit, limit) + limit, np.diff(edges))


def test_the_checks_notice_a_wrong_distribution():
    random = np.random.default_rng(0)
    with pytest.raises(AssertionError):
        assert_even(random.random(COUNT) < 0.56, 2)
    with pytest.raises(AssertionError):
        assert_uniform(random.random(COUNT) ** 1.25, 0, 1)
    with pytest.raises(AssertionError):
        assert_rounded_normal(random.normal(0, 3, 50_000).astype(int), 3, 8)


def test_floats_and_integers():
    draws = Draws.of(Keys.of(np.arange(1000, dtype=np.uint64)))  # Keys that are as alike as can be.
    assert_uniform(draws.random(), 0, 1)
    assert_uniform(draws.uniform(-3, 5, 50), -3, 5)
    assert_even(draws.integers(7, 50), 7)
    assert_uniform(draws.integers(3 * 2**61, 50), 0, 3 * 2**61)


def test_normal_numbers_have_the_right_middle_and_tails():
    values = Draws.of(Keys.of(np.arange(100, dtype=np.uint64))).normal(20_000)
    edges = np.linspace(-4.25, 4.25, 69)
    assert_chances(edges.searchsorted(values), np.diff(normal_shares([-math.inf, *edges, math.inf])))


@pytest.mark.parametrize(
    "step, field, before",
    [
        (T.RandomFlipLR(SENSOR, 0.3), "x", 0),
        (T.RandomFlipUD(SENSOR, 0.3), "y", 0),
        (T.RandomFlipPolarity(0.3), "p", 1),
        (T.RandomTimeReversal(0.3), "t", 5),
        (T.RandomApply(T.TimeSkew(2), 0.3), "t", 5),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_step_happens_with_its_chance(step, field, before):
    assert_chances(firsts(step, make([5, 9]), field) != before, [0.7, 0.3])


def test_a_choice_follows_its_weights():
    choice = T.RandomChoice([None, *(T.TimeSkew(1, offset) for offset in (1, 2, 3))], [1, 4, 0, 2])
    assert_chances(firsts(choice, make([0]), "t"), [1, 4, 0, 2])


def test_steps_and_neighbouring_samples_draw_independently():
    coins = T.Compose([T.RandomApply(T.TimeSkew(1, offset)) for offset in (1, 2, 4, 8)])
    tosses = firsts(coins, make([0]), "t")
    assert_even(tosses, 16)
    assert_even(tosses[::2] % 4 * 4 + tosses[1::2] // 4, 16)
    flip = T.RandomFlipLR(SENSOR)
    assert_even(firsts(T.Compose([flip, flip]), make([0]), "x") > 0, 2)


def test_a_direct_call_draws_from_the_same_distribution():
    np.random.seed(0)
    coins = T.Compose([T.RandomApply(T.TimeSkew(1, offset)) for offset in (1, 2, 4)])
    assert_even([coins(make([0]))["t"][0] for _ in range(COUNT)], 8)


def test_every_crop_is_equally_likely():
    corners = firsts(T.RandomCrop(SENSOR, (16, 8)), EVERY_PIXEL, "t")
    assert_chances(corners, [x <= 4 and y <= 2 for y in range(10) for x in range(20)])


@pytest.mark.parametrize("wrap", [False, True])
def test_every_shift_is_equally_likely(wrap):
    moved = np.concatenate(results(T.RandomShift(SENSOR, (2, 1), wrap), make([0], 2, 1)))
    assert_even(moved["y"] * 5 + moved["x"], 15)


def test_a_normal_shift_is_held_to_its_limit():
    shifts = firsts(T.RandomShift(SENSOR, 3, deviation=2), make([0], 9, 5), "x") - 9
    assert abs(shifts).max() == 3
    assert_rounded_normal(shifts, 2, 3)


def test_angles_and_factors_are_uniform():
    turned = np.concatenate(results(T.RandomRotation(LARGE, (-20, 70)), make([0], 1990, 1000)))
    assert_uniform(np.degrees(np.arctan2(1000 - turned["y"], turned["x"] - 1000)), -20, 70)
    sheared = firsts(T.RandomShear(LARGE, 40), make([0], 1000, 0), "x")
    assert_uniform(np.degrees(np.arctan((sheared - 1000) / 1000)), -40, 40)
    zoomed = firsts(T.RandomZoom(LARGE, (0.5, 1.6)), make([0], 1600, 1000), "x")
    assert_uniform((zoomed - 1000) / 600, 0.5, 1.6)


def test_a_skews_factor_and_offset_are_uniform_and_independent():
    offsets, ends = np.array([each["t"] for each in results(T.TimeSkew((0.5, 1.5), (0, 10**6)), make([0, 10**6]))]).T
    assert_uniform(offsets, 0, 10**6)
    assert_uniform(ends - offsets, 0.5e6, 1.5e6)
    assert_even(2 * (offsets < 0.5e6) + (ends - offsets < 1e6), 4)


@pytest.mark.parametrize("dropped", [1, 2, 4])
@pytest.mark.parametrize("before", [[], [T.CropTime(0, 5)]], ids=["alone", "after a filter"])
def test_every_set_of_events_is_equally_likely_to_be_dropped(dropped, before):
    events = make(np.arange(-2, 8) if before else np.arange(6))
    kept = [np.sum(2 ** each["t"]) for each in results(T.Compose([*before, T.DropEvent(dropped / 6)]), events)]
    assert_chances(kept, [bits.bit_count() == 6 - dropped for bits in range(64)])


def test_a_share_to_drop_is_uniform():
    assert_uniform(
        [1 - len(each) / 2000 for each in results(T.DropEvent((0.1, 0.7)), make(range(2000)), 1000)], 0.1, 0.7
    )


def gaps(step, count):
    """Where the one run of dropped events starts, and how long it is."""
    lost = [np.setdiff1d(np.arange(count), each["t"], True) for each in results(step, make(range(count)), 1500)]
    assert all(run[-1] - run[0] + 1 == len(run) for run in lost)
    return np.array([(run[0], len(run)) for run in lost]).T


def test_a_dropped_stretch_starts_anywhere():
    starts, lengths = gaps(T.DropEventByTime(0.25), 1001)
    assert set(lengths) == {250}
    assert_uniform(starts, 0, 750)


def test_a_dropped_run_has_any_length_and_place():
    starts, lengths = gaps(T.DropEventRun(0.5), 10)
    assert_chances((lengths - 1) * 10 + starts, [(at + n <= 10) / (11 - n) for n in range(1, 6) for at in range(10)])


def test_a_kept_run_starts_anywhere():
    assert_even(firsts(T.RandomEventRun(4), make(range(10)), "t"), 7)


@pytest.mark.parametrize(
    "step, width, height",
    [(T.DropEventByArea(SENSOR, 0.5), 10, 5), (T.Cutout(SENSOR, area=0.32), 8, 8)],
    ids=["box", "square"],
)
def test_a_dropped_box_lies_anywhere(step, width, height):
    lost = np.array([np.setdiff1d(np.arange(200), each["t"], True) for each in results(step, EVERY_PIXEL)])
    assert lost.shape == (COUNT, width * height)
    assert_chances(lost[:, 0], [x <= 20 - width and y <= 10 - height for y in range(10) for x in range(20)])


def test_pixels_are_dropped_whole_and_independently():
    twice = np.concatenate([EVERY_PIXEL, EVERY_PIXEL])
    counts = np.array([np.bincount(each["t"], minlength=200) for each in results(T.RandomDropPixel(0.3), twice, 300)])
    assert set(counts.ravel()) == {0, 2}
    kept = counts.reshape(-1, 10, 20) // 2
    for one, other in (kept[..., ::2], kept[..., 1::2]), (kept[:, ::2], kept[:, 1::2]), (kept[::2], kept[1::2]):
        assert_chances((2 * one + other).ravel(), [0.09, 0.21, 0.21, 0.49])


def test_event_drop_takes_each_of_its_four_ways_equally_often():
    random = np.random.default_rng(0)
    pixels = random.permutation(1600)
    events = make(np.arange(1600), pixels % 40, pixels // 40)

    def way(kept):
        lost = np.delete(events, kept["t"])
        if len(lost) == 0:
            return 0
        if np.ptp(lost["t"]) + 1 == len(lost):
            return 1
        return 2 if (np.ptp(lost["x"]) + 1) * (np.ptp(lost["y"]) + 1) == len(lost) else 3

    assert_even(list(map(way, results(T.EventDrop((40, 40, 2)), events, 1200))), 4)


def test_a_refractory_period_is_uniform():
    pixels = np.arange(1, 201)
    pairs = make(np.concatenate([0 * pixels, 5 * pixels]), np.tile(pixels, 2))  # Pixel x fires again after 5x.
    assert_uniform(
        [5 * (400 - len(each)) + 2.5 for each in results(T.RefractoryPeriod((0, 1000)), pairs, 1000)], 0, 1000
    )


def test_noise_is_spread_evenly():
    noisy = results(T.UniformNoise((5, 4, 2), 100), make([1000, 10**6]), 200)
    assert {len(each) for each in noisy} == {102}
    noise = np.concatenate([each[1:-1] for each in noisy])
    assert_even((noise["p"] * 4 + noise["y"]) * 5 + noise["x"], 40)
    assert_uniform(noise["t"], 1000, 10**6)
    assert_even(2 * (noise["t"] < 500_500) + noise["p"], 4)


def test_a_number_of_noise_events_is_uniform():
    assert_uniform(
        [len(each) - 2 for each in results(T.UniformNoise(SENSOR, (100, 1100)), make([0, 99]), 800)], 100, 1100
    )


def test_time_jitter_is_normal():
    jittered = np.concatenate(results(T.TimeJitter(3), make([1000] * 500), 100))
    assert_rounded_normal(jittered["t"] - 1000, 3, 9)


def test_spatial_jitter_has_its_variances_and_covariance():
    jittered = np.concatenate(results(T.SpatialJitter(LARGE, 9, 16, 6), make([0] * 500, 1000, 1000), 100))
    x, y = jittered["x"] - 1000, jittered["y"] - 1000
    assert_rounded_normal(x, 3, 9)
    assert_rounded_normal(y, 4, 12)
    assert np.mean(x * y) == pytest.approx(6, abs=0.3)  # Five standard errors.
