"""Transforms against plain Python on seeded recordings, and the defining properties of the random ones."""

import math
from collections import Counter

import numpy as np
import pytest
import torch

from fixtures.events import assert_same, make, random_events
from tonicdp import transforms as T
from tonicdp._base.random import drawing_from

SIZE = W, H, _ = (9, 7, 2)


@pytest.fixture(params=range(6))
def events(request):
    seed = request.param
    np.random.seed(seed)
    return random_events(seed, 60 + 30 * seed, SIZE, duration=[30, 1000, 5000][seed % 3], start=100 * seed)


def crop(rows, left, top, w, h):
    return [(x - left, y - top, t, p) for x, y, t, p in rows if 0 <= x - left < w and 0 <= y - top < h]


def by_history(rows, keep):
    return [e for i, e in enumerate(rows) if keep(e[2], [old[2] for old in rows[:i] if old[:2] == e[:2]])]


def without_hot(rows, hertz):
    counts = Counter(e[:2] for e in rows)
    return [e for e in rows if counts[e[:2]] <= hertz * (rows[-1][2] - rows[0][2]) / 1e6]


def windows(rows, width, stride):
    first, last = rows[0][2], rows[-1][2]
    starts = [first + k * stride for k in range(max(1, (last - first - width) // stride + 1))]
    return [[e for e in rows if start <= e[2] < start + width] for start in starts]


def windows_to_the_end(rows, width):
    return [[e for e in rows if start <= e[2] < start + width] for start in range(rows[0][2], rows[-1][2] + 1, width)]


def integrate(rows, step):
    potential, fired = Counter(), []
    for k, window in enumerate(windows_to_the_end(rows, step)):
        for x, y, _, p in window:
            potential[y * 2 // H, x * 3 // W] += 2 * p - 1
        for p in 1, 0:
            for y, x in sorted(at for at, v in potential.items() if v * (2 * p - 1) >= 2):
                fired.append((x, y, k * step, p))
                potential[y, x] = 0
    return fired


def differentiate(rows, step):
    counts = Counter((t // step, y, x, p) for x, y, t, p in integrate(rows, step // 2))
    return [(x, y, (j - 1) * step, p) for (j, y, x, p), n in sorted(counts.items()) if j and n > counts[j - 1, y, x, p]]


def voxels(rows):
    grid, first, last = np.zeros((4, 1, H, W)), rows[0][2], rows[-1][2]
    for x, y, t, p in rows:
        for k in range(4):
            grid[k, 0, y, x] += (2 * p - 1) * max(0, 1 - abs(3 * (t - first) / (last - first) - k))
    return grid


def surfaces(rows):
    result = np.zeros((len(windows_to_the_end(rows, 200)), 2, H, W))
    for k, surface in enumerate(result):
        end = rows[0][2] + (k + 1) * 200
        for x, y, t, p in rows:
            if t < end:
                surface[p, y, x] = math.exp((t - end) / 300)
    return result


def hats(rows, decay):
    sums, counts = np.zeros((6, 2, 3, 3)), np.zeros((6, 2, 1, 1))
    for i, (x, y, t, p) in enumerate(rows):
        cell = y // 4 * 3 + x // 4
        counts[cell, p] += 1
        sums[cell, p, 1, 1] += 1
        for u, v, s, q in rows[:i]:
            if (v // 4 * 3 + u // 4, q) == (cell, p) and max(abs(u - x), abs(v - y)) <= 1 and t - s <= 400:
                sums[cell, p, v - y + 1, u - x + 1] += decay(t - s)
    return sums / np.maximum(counts, 1)


def histogram(rows, bins, clip=math.inf):
    result, first, last = np.zeros((2 * bins, H, W)), rows[0][2], rows[-1][2]
    for x, y, t, p in rows:
        result[2 * ((t - first) * bins // (last - first + 1)) + p, y, x] += 1
    return np.minimum(result, clip)


@pytest.mark.parametrize(("transform", "reference"), [
    (T.CenterCrop(SIZE, (4, 3)), lambda r: crop(r, 2, 2, 4, 3)),
    (T.CenterCrop(SIZE, 8), lambda r: crop(r, 0, -1, 8, 8)),
    (T.CropTime(10, 320), lambda r: [e for e in r if 10 <= e[2] <= 320]),
    (T.Decimation(3), lambda r: by_history(r, lambda t, old: len(old) % 3 == 2)),
    (T.RefractoryPeriod(9), lambda r: by_history(r, lambda t, old: not old or t - old[-1] > 9)),
    (T.DropPixel([(1, 2), (8, 0), (50, 1)]), lambda r: [e for e in r if e[:2] not in [(1, 2), (8, 0)]]),
    (T.Downsample(0.1, (0.5, 0.3)), lambda r: [(x // 2, int(y * 0.3), int(t * 0.1), p) for x, y, t, p in r]),
    (T.Downsample(1, 1, SIZE, (4, 5)), lambda r: [(x * 4 // W, y * 5 // H, t, p) for x, y, t, p in r]),
    (T.EventDownsampling(SIZE, (3, 2), "integrator", 1, 2), lambda r: integrate(r, 1000)),
    (T.EventDownsampling(SIZE, (3, 2), "differentiator", 1, 2, 2), lambda r: differentiate(r, 1000)),
    (T.MergePolarities(), lambda r: [(*e[:3], 0) for e in r]),
    (T.TimeAlignment(), lambda r: [(x, y, t - r[0][2], p) for x, y, t, p in r]),
    (T.TimeSkew(1.5, -50.5), lambda r: [(x, y, int(t * 1.5 - 50.5), p) for x, y, t, p in r]),
    (T.RandomFlipLR(SIZE, 1), lambda r: [(W - 1 - x, y, t, p) for x, y, t, p in r]),
    (T.RandomFlipUD(SIZE, 1), lambda r: [(x, H - 1 - y, t, p) for x, y, t, p in r]),
    (T.RandomFlipPolarity(1), lambda r: [(x, y, t, 1 - p) for x, y, t, p in r]),
    (T.RandomTimeReversal(1), lambda r: [(x, y, r[-1][2] - t, 1 - p) for x, y, t, p in r[::-1]]),
    (T.NumpyAsType(int), lambda r: [list(e) for e in r]),
    (T.ToTensor(), lambda r: [list(e) for e in r]),
], ids=lambda value: type(value).__name__)  # fmt: skip
def test_events(events, transform, reference):
    assert transform(events).tolist() == reference(events.tolist())


def test_hot_pixels(events):
    rows = events.tolist()
    hertz = 2.5e6 / (rows[-1][2] - rows[0][2])  # Three events make a pixel hot.
    kept = T.DropPixel(hot_pixel_frequency=hertz)(events).tolist()
    assert kept == without_hot(rows, hertz) and 0 < len(kept) < len(rows)


@pytest.mark.parametrize("pixel", [(0, 0), (4, 5), (5, 4), (5, 5), (7, 7)])
def test_drop_pixel_away_from_the_origin(pixel):
    events = make([0, 1, 2, 3], [5, 5, 6, 6], [5, 6, 5, 6])
    assert T.DropPixel([pixel])(events).tolist() == [e for e in events.tolist() if e[:2] != pixel]


@pytest.mark.parametrize(("transform", "dtype", "reference"), [
    (T.ToVoxelGrid(SIZE, 4), "f8", voxels),
    (T.ToTimesurface(SIZE, 200, 300), "f8", surfaces),
    (T.ToAveragedTimesurface(SIZE, 3, 4, 400), "f4", lambda r: hats(r, lambda age: math.exp(-age / 100))),
    (T.ToAveragedTimesurface(SIZE, 3, 4, 400, 100, "lin"), "f4", lambda r: hats(r, lambda age: max(0, 1 - age / 300))),
    (T.ToImage(SIZE), "i2", lambda r: histogram(r, 1)),
    (T.ToStackedHistogram(SIZE, 3, 2), "u1", lambda r: histogram(r, 3, 2)),
], ids=lambda value: type(value).__name__)  # fmt: skip
def test_arrays(events, transform, dtype, reference):
    found, wanted = transform(events), reference(events.tolist()).astype(dtype)
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    np.testing.assert_allclose(found, wanted, 1e-6, 1e-9)


@pytest.mark.parametrize(("slicer", "reference"), [
    (T.SliceByTime(70, 20), lambda r: windows(r, 70, 50)),
    (T.SliceByTimeBins(3), lambda r: [
        [e for e in r if (e[2] - r[0][2]) * 3 // (r[-1][2] - r[0][2] + 1) == k] for k in range(3)
    ]),
    (T.SliceByEventCount(25, 5), lambda r: [r[i : i + 25] for i in range(0, len(r) - 24, 20)]),
    (T.SliceByEventBins(7), lambda r: [[e for i, e in enumerate(r) if i * 7 // len(r) == k] for k in range(7)]),
    (T.SliceAtIndices([0, -9, 30, 1], [5, 999, 20]), lambda r: [r[:5], r[-9:], []]),
    (T.SliceAtTimePoints([0, 19.5], [310, 900]), lambda r: [
        [e for e in r if a <= e[2] < b] for a, b in [(0, 310), (19.5, 900)]
    ]),
], ids=lambda value: type(value).__name__)  # fmt: skip
def test_slicers(events, slicer, reference):
    parts, target = slicer.slice(events, 7)
    assert ([part.tolist() for part in parts], target) == (reference(events.tolist()), 7)


def test_forms_of_frames(events):
    frames = T.ToFrame(SIZE, n_time_bins=6)(events)
    assert_same(T.ToSparseTensor(SIZE, n_time_bins=6)(events).to_dense().numpy(), frames)
    torch.testing.assert_close(T.ToTensor()(frames), torch.tensor(frames.tolist(), dtype=torch.float32))
    right = [sum((frames[3 * f + b] > 0) * 2 ** (2 - b) for b in range(3)) / 7 for f in range(2)]
    np.testing.assert_allclose(T.ToBinaRep(2, 3)(frames), right, 1e-6)


def test_targets():
    assert T.Repeat(2)(T.ToOneHotEncoding(3)(2)).tolist() == [[0, 0, 1]] * 2
    assert [T.Repeat(2)(target).shape for target in (1, np.ones((3, 4)))] == [(2, 1), (1, 6, 4)]


def is_subsequence(part, whole):
    rest = iter(whole.tolist())
    return all(event in rest for event in part.tolist())


def test_drop_event_is_exact(events):
    kept = T.DropEvent(0.25)(events)
    assert len(kept) == len(events) - math.floor(len(events) / 4 + 0.5)
    assert is_subsequence(kept, events)


@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.8, 1])
@pytest.mark.parametrize("first", [T.RandomDropPixel(0.1, SIZE), T.RandomDropPixel(0.8, SIZE), T.CropTime(20, 400)])
def test_drop_event_chooses_alike_within_a_chain_and_after_it(events, first, share):
    """Within a chain, the events that an earlier step has dropped are still in the columns."""
    with drawing_from(0):
        within = T.Compose([first, T.DropEvent(share)])(events)
    with drawing_from(0):
        left = first(events)
        after = T.DropEvent(share)(left)
    assert_same(within, after)
    assert len(after) == len(left) - math.floor(len(left) * share + 0.5)


def test_random_drops_are_whole_regions(events):
    rows = events.tolist()
    boxes = [[e for e in rows if not crop([e], x, y, 4, 3)] for x in range(6) for y in range(5)]
    assert T.DropEventByArea(SIZE, 0.5)(events).tolist() in boxes
    assert T.RandomCrop(SIZE, (4, 3))(events).tolist() in [crop(rows, x, y, 4, 3) for x in range(6) for y in range(5)]
    kept = T.RandomDropPixel(0.5, SIZE)(events).tolist()
    assert rows != kept == [e for e in rows if e[:2] in {other[:2] for other in kept}] != []
    kept = T.DropEventByTime(0.3)(events).tolist()
    gone = [e[2] for e in rows if e not in kept]
    assert kept == [e for e in rows if not gone[0] <= e[2] <= gone[-1]]
    assert gone[-1] - gone[0] <= 0.3 * (rows[-1][2] - rows[0][2])


def test_event_drop_only_drops(events):
    results = [T.EventDrop(SIZE)(events) for _ in range(30)]
    assert all(is_subsequence(kept, events) for kept in results)
    assert {len(kept) == len(events) for kept in results} == {True, False}


def test_uniform_noise_only_adds(events):
    noisy = T.UniformNoise(SIZE, 50)(events)
    assert T.ToImage(SIZE)(noisy).sum() == len(events) + 50
    assert is_subsequence(events, noisy)
    assert noisy["t"].tolist() == sorted(noisy["t"].clip(events["t"][0], events["t"][-1]))


def test_jitter_has_the_spread_asked_for():
    np.random.seed(0)
    moved = T.TimeJitter(3)(T.SpatialJitter((99, 99, 2), 9, 4, -3)(make([100] * 20_000, 50, 50)))
    np.testing.assert_allclose(np.cov([moved[name] for name in "xyt"]), [[9, -3, 0], [-3, 4, 0], [0, 0, 9]], atol=0.4)


@pytest.mark.parametrize("n", [40, 500])
def test_point_cloud(events, n):
    rows = Counter((x, y, t - events["t"][0], p) for x, y, t, p in events.tolist())
    np.random.seed(1)
    cloud = T.ToPointCloud(SIZE, n, normalize=False)(events)
    points = Counter(map(tuple, cloud.tolist()))
    assert (cloud.shape, cloud.dtype) == ((n, 4), np.float32)
    assert points <= rows if n < len(events) else rows <= points and set(rows) == set(points)
    assert (np.diff(cloud[:, 2]) >= 0).all()
    np.random.seed(1)
    np.testing.assert_allclose(T.ToPointCloud(SIZE, n)(events), cloud / [W - 1, H - 1, np.ptp(events["t"]), 1], 1e-6)


def test_casts_keep_large_times_and_any_byte_order():
    assert T.NumpyAsType(int)(make([2**60 + 1], t_type="u8")).tolist() == [[0, 0, 2**60 + 1, 1]]
    assert T.ToTensor(None)(np.array([3], ">i2")).tolist() == [3]


def test_a_square_crop_of_one_row_stays_on_it():
    assert T.RandomCrop((8, 1, 1), 4)(make(range(8), range(8)))["y"].tolist() == [0] * 4
