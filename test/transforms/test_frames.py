from fractions import Fraction

import numpy as np
import pytest

from fixtures.events import SENSOR, assert_same, make, random_events
from tonicdp.errors import EventError, LimitError
from tonicdp.transforms import Compose, Denoise, ToFrame, functional

ELEVEN = make(range(11))


def counts(events, **arguments):
    return ToFrame(SENSOR, **arguments)(events).sum(axis=(1, 2, 3)).tolist()


# The arguments, the right counts for ELEVEN, and Tonic's where they differ.
WORKED_EXAMPLES = [
    ({"time_window": 5, "include_incomplete": False}, [5, 5], None),
    ({"time_window": 4, "include_incomplete": False}, [4, 4], None),
    ({"time_window": 4}, [4, 4, 3], None),
    ({"time_window": 4, "overlap": 2, "include_incomplete": False}, [4, 4, 4, 4], None),
    ({"time_window": 4, "overlap": 1, "include_incomplete": True}, [4, 4, 4, 2], [4, 4, 4]),
    ({"time_window": 4, "overlap": -1, "include_incomplete": False}, [4, 4], None),
    ({"time_window": 100}, [11], None),
    ({"time_window": 4, "start_time": -4, "end_time": 16}, [0, 4, 4, 3, 0], None),
    ({"time_window": 4, "start_time": 2, "end_time": 8, "include_incomplete": False}, [4], None),
    ({"time_window": 4, "start_time": 2, "end_time": 8, "include_incomplete": True}, [4, 2], [4, 4]),
    ({"time_window": 4, "start_time": 50}, [0], None),
    ({"event_count": 4, "include_incomplete": False}, [4, 4], None),
    ({"event_count": 4}, [4, 4, 3], None),
    ({"event_count": 4, "overlap": 2, "include_incomplete": False}, [4, 4, 4, 4], None),
    ({"event_count": 4, "overlap": 2, "include_incomplete": True}, [4, 4, 4, 4, 3], None),
    ({"event_count": 40}, [11], None),
    ({"n_time_bins": 1}, [11], [10]),
    ({"n_time_bins": 3}, [4, 4, 3], [3, 3, 3]),
    ({"n_time_bins": 11}, [1] * 11, None),
    ({"n_time_bins": 2, "start_time": 2, "end_time": 7}, [3, 2], None),
    ({"n_time_bins": 2, "start_time": 3}, [4, 4], [3, 3]),
    ({"n_time_bins": 2, "overlap": 0.5}, [8, 7], None),
    ({"n_event_bins": 2, "overlap": 0.5}, [8, 7], [7, 7]),
    ({"n_time_bins": 6}, [2, 2, 2, 2, 2, 1], [1] * 6),
    ({"time_window": 5, "include_incomplete": True}, [5, 5, 1], [5, 5]),
    ({"time_window": 100, "end_time": 3}, [3], [11]),
    ({"n_event_bins": 4}, [3, 3, 3, 2], [2] * 4),
    ({"n_event_bins": 12}, [1] * 11 + [0], [0] * 12),
]


@pytest.mark.parametrize(("arguments", "right", "tonics"), WORKED_EXAMPLES)
def test_worked_examples(arguments, right, tonics):
    assert counts(ELEVEN, **arguments) == right
    assert counts(ELEVEN, **arguments, legacy=True) == (tonics or right)


def test_a_window_may_have_a_fraction():
    assert counts(make(range(43)), time_window=10.5) == [11, 10, 11, 10, 1]
    assert counts(make(range(43)), time_window=10.5, include_incomplete=False, legacy=True) == [11, 10, 11, 10]


def test_short_recordings_are_counted():
    assert counts(make([3]), n_time_bins=2) == [1, 0]
    assert counts(make([7] * 4), n_time_bins=2) == [4, 0]
    with pytest.raises(EventError, match="microseconds"):
        counts(make([0, 0.3, 0.6, 0.9], t_type=float), n_time_bins=2)


@pytest.mark.parametrize("mode", ["n_time_bins", "n_event_bins"])
def test_overlapping_bins_reach_the_end(mode):
    frames = ToFrame((101, 1, 1), overlap=0.5, **{mode: 10})(make(range(101), x=range(101)))[:, 0, 0]
    assert frames.sum(axis=0).min() == 1
    assert np.flatnonzero(frames[-1]).tolist() == list(range(83, 101))


def test_bins_obey_the_time_range():
    assert counts(make([100, 500, 900]), n_time_bins=5, start_time=0, end_time=1000) == [1, 0, 1, 0, 1]


@pytest.mark.parametrize("times", [[100, 200], []])
def test_compose_carries_on_without_events(times):
    frames = Compose([Denoise(10), ToFrame(SENSOR, n_time_bins=2)])(make(times))
    assert_same(frames, np.zeros((2, 2, 3, 4), np.int16))


def test_no_events_give_the_usual_shape():
    assert_same(ToFrame(SENSOR, n_time_bins=2)(make([])), np.zeros((2, 2, 3, 4), np.int16))
    assert ToFrame((700, 1, 1), n_time_bins=2)(make([], y=None)).shape == (2, 1, 700)
    assert counts(make([]), time_window=10, start_time=0, end_time=50) == [0] * 5
    assert counts(make([]), time_window=10, start_time=-100) == counts(make([]), event_count=3) == [0]


def test_a_count_never_wraps():
    events = make(range(40_000))
    with pytest.raises(EventError, match="32,767.*wider dtype"):
        counts(events, n_time_bins=1)
    assert counts(events, n_time_bins=1, dtype=np.int32) == [40_000]
    assert counts(events[:32_767], n_time_bins=1) == [32_767]


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, np.float32, np.int64])
def test_clip_gives_spikes_in_any_type(dtype):
    frames = ToFrame((2, 1, 1), n_time_bins=1, dtype=dtype, clip=1)(make(range(300)))
    assert_same(frames, np.array([[[[1, 0]]]], dtype))


def test_one_polarity_goes_to_channel_0_untouched():
    events = make([0, 1], y=None)
    events.flags.writeable = False
    assert ToFrame((2, 1, 1), n_time_bins=1)(events).tolist() == [[[2, 0]]]
    with pytest.raises(EventError, match="one polarity"):
        ToFrame((2, 1, 1), n_time_bins=1)(make([0, 1], p=[0, 1]))


def test_minus_one_is_off():
    assert ToFrame(SENSOR, n_time_bins=1)(make([0, 1, 2], p=[-1, 1, 1]))[0, :, 0, 0].tolist() == [1, 2]


@pytest.mark.parametrize(("field", "value"), [("x", -1), ("x", 4), ("y", 3), ("y", -(2**31)), ("p", 2)])
def test_an_event_off_the_sensor_is_named(field, value):
    with pytest.raises(EventError, match=rf"{field} = {value}.*\(4, 3, 2\)"):
        counts(make([0], **{field: value}), n_time_bins=1)


def test_an_event_beyond_32_bits_is_named():
    events = make([0])
    events["y"] = -(2**62)
    with pytest.raises(EventError, match=rf"y = {-(2**62)}.*32 bits"):
        ToFrame(SENSOR, n_time_bins=2)(events)


def test_unsorted_times():
    assert counts(make([0, 9, 1, 8, 2]), time_window=5, start_time=0, end_time=10) == [3, 2]


@pytest.mark.parametrize(("t_type", "window"), [(np.uint64, 100), (np.uint32, 10**6)])
def test_unsigned_times(t_type, window):
    assert counts(make([0, 10], t_type=t_type), time_window=window) == [2]


@pytest.mark.parametrize("legacy", [False, True])
def test_epoch_nanoseconds(legacy):
    assert counts(make(17 * 10**17 + np.arange(12)), time_window=5.0, overlap=0.0, legacy=legacy) == [5, 5, 2]


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"time_window": 0},
        {"time_window": 2**63 - 1},
        {"time_window": float("nan")},
        {"time_window": 5, "n_time_bins": 2},
        {"time_window": 5, "overlap": 5},
        {"time_window": 5, "start_time": 3, "end_time": 3},
        {"event_count": 2.5},
        {"event_count": 2, "start_time": 0},
        {"n_time_bins": 0},
        {"n_event_bins": 2, "overlap": 1},
        {"n_time_bins": 1, "clip": 0},
        {"n_time_bins": 1, "clip": 256, "dtype": np.uint8},
        {"n_time_bins": 1, "dtype": "nonsense"},
        {"n_time_bins": 1, "sensor_size": (34, 34)},
    ],
)
def test_bad_arguments_fail_in_the_constructor(arguments):
    with pytest.raises(ValueError, match="|".join(arguments) or "exactly one"):
        ToFrame(**{"sensor_size": SENSOR} | arguments)


def test_fixed_windows_drop_the_tail_on_request(samples):
    from tonicdp.io import decode_atis

    events = decode_atis((samples / "bin40/sample_nmnist.bin").read_bytes())
    assert ToFrame((34, 34, 2), event_count=3000, include_incomplete=False)(events).sum() == 4325 - 1325
    assert ToFrame((34, 34, 2), time_window=50_000, include_incomplete=False)(events).sum() == 4325 - 21


def test_the_sensor_can_be_inferred():
    assert ToFrame(None, n_time_bins=1)(make([0, 1], [5, 0], [0, 2], [0, 1])).shape == (1, 2, 3, 6)
    assert ToFrame(None, n_time_bins=1)(make([0], 5, 0, 1)).shape == (1, 1, 1, 6)


def test_limits_are_refused_at_once():
    with pytest.raises(LimitError, match="windows"):
        counts(make([10**15]), time_window=1, start_time=0)
    with pytest.raises(LimitError, match="cells"):
        ToFrame(None, n_time_bins=1)(make([0], x=2**40))


def frames_by_hand(events, keys, windows):
    frames = np.zeros((len(windows), 2, 3, 4), np.int16)
    for frame, (start, end) in zip(frames, windows, strict=True):
        for key, (x, y, _, p) in zip(keys, events.tolist(), strict=True):
            frame[p, y, x] += start <= key < end
    return frames


@pytest.mark.parametrize("seed", range(25))
def test_every_mode_equals_a_plain_reference(seed):
    random = np.random.default_rng(seed)
    events = random_events(seed, random.integers(1, 60), duration=300, start=int(random.choice([-50, 10**18])))
    times, n = events["t"].tolist(), len(events)
    bins, share = int(random.integers(1, 9)), Fraction(int(random.integers(-2, 4)), 5)
    for mode, keys in ("n_time_bins", times), ("n_event_bins", range(n)):
        width = (keys[-1] + 1 - keys[0]) / ((bins - 1) * (1 - share) + 1)
        windows = [(start := keys[0] + k * width * (1 - share), start + width) for k in range(bins)]
        got = functional.to_frame(events, SENSOR, overlap=float(share), **{mode: bins})
        assert_same(got, frames_by_hand(events, keys, windows))

    width = Fraction(int(random.integers(30, 200)), 3)
    for mode, keys, size, end in ("time_window", times, width, times[-1]), ("event_count", range(n), 5, n):
        windows = [(keys[0], keys[0] + size)]
        while windows[-1][1] + size - 2 <= end:
            windows.append((windows[-1][0] + size - 2, windows[-1][1] + size - 2))
        got = functional.to_frame(events, SENSOR, overlap=2, include_incomplete=False, **{mode: float(size)})
        assert_same(got, frames_by_hand(events, keys, windows))


@pytest.mark.parametrize(
    ("arguments", "legacy"),
    [
        ({"time_window": 10_000}, False),
        ({"time_window": 30_000, "overlap": 5_000}, False),
        ({"event_count": 700, "overlap": 100, "include_incomplete": True}, False),
        ({"time_window": 50_000 / 3, "include_incomplete": True, "end_time": 200_000}, True),
        ({"n_time_bins": 7}, True),
        ({"n_time_bins": 10, "overlap": 0.3}, True),
        ({"n_event_bins": 9, "overlap": 0.3}, True),
    ],
)
def test_real_frames_equal_tonics(tonic, real_recordings, arguments, legacy):
    arguments = {"include_incomplete": False} | arguments
    ours, theirs = ToFrame((34, 34, 2), **arguments, legacy=legacy), tonic.transforms.ToFrame((34, 34, 2), **arguments)
    assert len(real_recordings) == 850
    for events in real_recordings:
        assert np.array_equal(ours(events), theirs(events))


def test_edges_too_fine_for_64_bits_are_refused():
    step = ToFrame(SENSOR, time_window=10**9, start_time=1_000 + 1 / 999_983, end_time=9_000 + 1 / 999_979)
    with pytest.raises(LimitError, match="fewer decimals"):
        step(make([0, 5]))
