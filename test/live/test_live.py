"""`Live` gives the samples that training saw, however the packets fall."""

import pickle
import tracemalloc

import numpy as np
import pytest

from tonicdp import EVENT_DTYPE, Live, as_events
from tonicdp import transforms as T
from tonicdp.errors import EventError, LimitError
from tonicdp.io import Recording, open_recording

SENSOR = (12, 10, 2)


class Held(Recording):
    def __init__(self, events, sensor_size=SENSOR):
        self.events = events
        self.sensor_size = sensor_size
        self.n_events = len(events)
        self.time_range = (int(events["t"][0]), int(events["t"][-1]) + 1)

    def between(self, start_us, end_us):
        return self.events[(self.events["t"] >= start_us) & (self.events["t"] < end_us)]


def scene(seed, n=400, first=1_700_000_000_000_000):
    """Events with many equal times, and a few silences."""
    random = np.random.default_rng(seed)
    x, y, p = (random.integers(size, size=n) for size in SENSOR)
    t = first + random.choice([0, 1, 9, 700], n, p=[0.4, 0.3, 0.29, 0.01]).cumsum()
    return as_events({"x": x, "y": y, "t": t, "p": p})


def at(*times):
    return as_events({"x": [1] * len(times), "y": [1] * len(times), "t": times, "p": [1] * len(times)})


def after_a_pause(events):
    """A user's filter, which keeps an event if no other in its column came in the 20 µs before it."""
    last = {}
    keep = []
    for x, t in zip(events["x"].tolist(), events["t"].tolist(), strict=True):
        keep.append(x not in last or t - last[x] > 20)
        last[x] = t
    return events[np.array(keep, bool)]


after_a_pause.look_back_us = 20


def replayed(live, events, random):
    """Push the events in random packets, some empty, with `advance` calls between them, from a reused buffer."""
    cuts = np.sort(random.integers(len(events) + 1, size=random.choice([0, 3, 40, 300])))
    samples = []
    for packet, following in zip(np.split(events, cuts), [*cuts, len(events)], strict=True):
        buffer = packet.copy()
        samples += live.push(buffer)
        buffer["t"] = 0
        if following < len(events) and random.random() < 0.5:
            samples += live.advance(int(events["t"][following]) - int(random.choice([0, 1, 150])))
    return samples + live.flush()


def assert_same(samples, expected):
    expected = list(expected)
    assert len(samples) == len(expected) > 0
    for (x, target), (expected_x, expected_target) in zip(samples, expected, strict=True):
        assert x.dtype == expected_x.dtype
        assert np.array_equal(x, expected_x)
        np.testing.assert_equal(target, expected_target)


CHAINS = {
    "nothing": [],
    "denoise": [T.Denoise(40)],
    "filters": [T.DropOffSensor(), T.DropPixel([(3, 3)]), T.RefractoryPeriod(30), T.Denoise(60, 8)],
    "user's filter": [T.Denoise(90, 8), after_a_pause, T.RefractoryPeriod(45.5)],
    "scaled histogram": [T.Denoise(60), T.Downsample(spatial_factor=0.5), T.ToStackedHistogram(n_time_bins=2)],
}
PLACES = [
    {"window_us": 100},
    {"window_us": 100_000},
    {"window_us": 130, "origin_us": 7, "from_zero": True},
    {"window_us": 250, "stride_us": 70, "from_zero": True},
    {"window_us": 40, "stride_us": 170, "origin_us": -3},
    {"event_count": 37},
    {"event_count": 1_000},
    {"event_count": 50, "stride_events": 15, "include_incomplete": True, "from_zero": True},
    {"event_count": 11, "stride_events": 43, "include_incomplete": True},
]


@pytest.mark.parametrize("place", PLACES, ids=str)
@pytest.mark.parametrize("chain", CHAINS)
def test_any_packets_give_the_samples_of_training(chain, place):
    transform = T.Compose(CHAINS[chain])
    live = Live(transform, sensor_size=SENSOR, **place)
    for seed in range(3):  # One `Live` serves them all, as `flush` begins a new stream.
        events = scene(seed, first=[1_700_000_000_000_000, 0, -500][seed])
        training = Held(events).windows(**place).map(transform)
        assert_same(replayed(live, events, np.random.default_rng([seed, *place.values()][:2])), training)
    assert live.n_late == 0


@pytest.mark.parametrize("name", ["evt3/triggers_vga.raw", "evt2/evt2_sample.raw"])
def test_a_real_recording_gives_the_samples_of_training(samples, name):
    recording = open_recording(samples / name, sensor_size=(640, 480, 2))
    first, last = recording.time_range
    events = recording.between(first, last)
    window_us = (last - first) // 4
    clean = recording.map(T.DropPixel(recording.hot_pixels()))
    chain = [T.RefractoryPeriod(200), T.Denoise(10_000, 8), T.RandomFlipLR(p=0)]
    chain += [T.Downsample(spatial_factor=0.25), T.ToStackedHistogram(n_time_bins=2)]
    random = np.random.default_rng(0)
    for place in ({"window_us": window_us, "stride_us": window_us * 2 // 3}, {"event_count": 100_003}):
        training = list(clean.windows(**place).map(T.Compose(chain[:2] + chain[3:])))
        steps = clean.windows(**place).map(T.Compose(chain)).fixed_steps()
        live = Live(steps, **place)
        assert_same(replayed(live, events, random), training)
        in_packets = [sample for packet in recording.packets(window_us // 20) for sample in live.push(packet)]
        assert_same(in_packets + live.flush(), training)


def test_the_target_says_how_the_picture_was_scaled():
    live = Live(T.Downsample(spatial_factor=0.5), 100, sensor_size=SENSOR)
    [(_, target)] = live.push(at(0, 100))
    assert target["to_sensor"].tolist() == [[2, 0, 0], [0, 2, 0]]


@pytest.mark.parametrize("fields", ["xtp", "xytpw"])
def test_events_may_have_other_fields(fields):
    plain = scene(4)
    events = as_events({name: np.arange(len(plain)) / 2 if name == "w" else plain[name] for name in fields})
    transform = T.Compose([T.Denoise(15), after_a_pause])
    samples = replayed(Live(transform, 100), events, np.random.default_rng(1))
    assert_same(samples, Held(events, None).windows(100).map(transform))


@pytest.mark.parametrize("window_us", [2**29, 2**33])
def test_filters_stay_exact_while_the_clock_outruns_four_bytes(window_us):
    events = scene(5)
    events["t"] = (events["t"] - events["t"][0]) * 2**22
    transform = T.Compose([T.RefractoryPeriod(2**27), T.Denoise(2**28)])
    samples = replayed(Live(transform, window_us), events, np.random.default_rng(0))
    assert np.array_equal(np.concatenate([x for x, _ in samples]), transform(events))


def test_events_off_the_sensor_can_be_dropped_first():
    events = scene(6)
    events["x"][::7] = 2**30
    events["y"][::11] = -4
    transform = T.Compose([T.DropOffSensor(), T.Denoise(50)])
    samples = replayed(Live(transform, 100, sensor_size=SENSOR), events, np.random.default_rng(2))
    assert_same(samples, Held(events).windows(100).map(transform))
    with pytest.raises(LimitError, match="DropOffSensor"):
        Live(T.Denoise(50), 100).push(events)


def test_a_window_comes_as_soon_as_it_is_complete():
    live = Live(len, 100)
    assert live.advance(5_000) == live.push(at(1_000, 1_099)) == live.advance(1_099) == []
    assert live.push(at(1_100)) == [(2, {"start_us": 1_000, "end_us": 1_100})]
    assert [count for count, _ in live.advance(1_400)] == [1, 0, 0]
    assert live.flush() == []


def test_a_packet_out_of_order_is_sorted_in_until_its_window_is_given():
    live = Live(T.RefractoryPeriod(15), 100)
    assert live.push(at(0, 60)) == live.push(at(50, 30)) == []
    [(events, _)] = live.push(at(120))
    assert events["t"].tolist() == [0, 30, 50]
    assert live.push(at(-(10**15), 99, 150, 101)) == []
    [(events, _)] = live.flush()
    assert (events["t"].tolist(), live.n_late) == ([101, 120, 150], 2)
    live.reset()
    assert live.n_late == 0


def test_by_count_an_event_before_the_last_window_is_late():
    live = Live(None, event_count=2)
    live.push(at(10, 20))
    [(events, target)] = live.push(at(30, 19, 20))
    assert (events["t"].tolist(), target, live.n_late) == ([20, 30], {"start_us": 20, "end_us": 31}, 1)


@pytest.mark.parametrize(
    "jump",
    [
        lambda live: live.advance(10**15),
        lambda live: live.push(at(60, 10**15)),
        lambda live: live.push(at(*range(10_000, 10**7, 10_000))),
    ],
)
def test_a_jump_of_the_clock_is_refused_and_changes_nothing(jump):
    live = Live(len, 100)
    live.push(at(0, 50))
    with pytest.raises(LimitError, match=r"clock jumps.*flush\(\)"):
        jump(live)
    assert live.push(at(70, 100)) == [(3, {"start_us": 0, "end_us": 100})]
    live.flush()
    assert live.push(at(10**15, 10**15 + 100)) == [(1, {"start_us": 10**15, "end_us": 10**15 + 100})]


def test_only_empty_windows_count_towards_the_limit():
    assert len(Live(len, 10).push(at(*range(0, 10_001, 10)))) == 1_000
    assert len(Live(len, 10, max_empty=1_000).push(at(0, 10_000))) == 1_000


def test_a_clock_that_stands_still_does_not_fill_memory(monkeypatch):
    monkeypatch.setattr("tonicdp.live.pending.MOST_EVENTS", 100)
    live = Live(None, 100)
    live.push(at(*[5] * 60))
    with pytest.raises(LimitError, match="clock runs"):
        live.push(at(*[5] * 60))


@pytest.mark.parametrize("place", [{"window_us": 300, "stride_us": 100}, {"event_count": 5_000}], ids=str)
def test_memory_stays_constant(place):
    live = Live(T.Compose([T.DropOffSensor(SENSOR), T.Denoise(50)]), **place)
    packet = scene(0, n=2_000)
    live.push(packet[:0])
    sizes = []
    try:
        for number in range(200):
            if number == 10:
                tracemalloc.start()
            packet["t"] = number * 100 + np.arange(len(packet)) // 20
            live.push(packet)
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert max(sizes[100:]) - max(sizes[:100]) < 5 * packet.nbytes


def test_large_windows_that_are_kept_are_not_overwritten():
    events = scene(7, n=60_000, first=0)
    live = Live(None, event_count=5_000)
    samples = [sample for packet in np.split(events, 40) for sample in live.push(packet)]
    assert np.array_equal(np.concatenate([x for x, _ in samples]), events)


def test_a_drivers_own_array_is_taken():
    events = scene(8)
    dtype = np.dtype([("timestamp", "i8"), ("x", "i2"), ("y", "i2"), ("polarity", "i1")], align=True)
    packet = np.zeros(len(events), dtype)
    for name, field in zip(dtype.names, "txyp", strict=True):
        packet[name] = events[field]
    packet["polarity"][200:] = 2 * packet["polarity"][200:] - 1
    live = Live(None, 100)
    assert_same(live.push(packet[:200]) + live.push(packet[200:]) + live.flush(), Held(events).windows(100))


def test_a_pickle_goes_on_where_it_was():
    events = scene(9)
    live = Live(T.Denoise(60), 250, stride_us=100)
    samples = live.push(events[:222])
    live = pickle.loads(pickle.dumps(live))
    samples += live.push(events[222:]) + live.flush()
    assert_same(samples, Held(events).windows(250, 100).map(T.Denoise(60)))


@pytest.mark.parametrize(
    ("transform", "arguments", "message"),
    [
        (T.RandomFlipLR(), {"window_us": 100, "sensor_size": SENSOR}, "does not augment"),
        (T.Compose([T.Denoise(10), T.DropEvent(0.1), len]), {"event_count": 5}, "DropEvent.*does not augment"),
        (T.Decimation(2), {"window_us": 100}, "piece by piece"),
        (T.Compose([T.TimeAlignment(), T.Denoise(10)]), {"window_us": 100}, "Put it before"),
        (T.ToStackedHistogram(n_time_bins=2), {"window_us": 100}, "needs sensor_size"),
        (None, {}, "Give window_us"),
        (None, {"window_us": 100, "event_count": 5}, "Give window_us"),
        (None, {"event_count": 5, "stride_us": 100}, "Give window_us"),
        (None, {"window_us": 0.05}, "looks like seconds"),
    ],
)
def test_what_cannot_run_live_is_refused_at_once(transform, arguments, message):
    with pytest.raises(ValueError, match=message):
        Live(transform, **arguments)


def test_a_users_random_step_is_refused_at_the_first_window():
    live = Live(lambda events: events[np.random.random(len(events)) < 0.5], 100)
    with pytest.raises(ValueError, match="does not augment"):
        live.push(at(0, 1, 100))


def test_bad_packets_are_refused():
    live = Live(None, 100)
    live.push(at(0))
    with pytest.raises(EventError, match="earlier ones had"):
        live.push({"x": [1], "t": [5], "p": [1]})
    with pytest.raises(EventError, match="microseconds"):
        live.push(at(2**62))
    with pytest.raises(EventError, match="Expected events"):
        live.push(None)
    assert [x.tolist() for x, _ in live.flush()] == [[(1, 1, 0, 1)]]


@pytest.mark.parametrize("duration_us", [7, 500, 10**6])
def test_packets_cover_a_recording_in_equal_stretches(monkeypatch, duration_us):
    monkeypatch.setattr("tonicdp.io.recordings.recording.EVENTS_A_PIECE", 100)
    for recording in (Held(scene(1)), Held(scene(1)).map(T.RefractoryPeriod(10**6))):
        packets = list(recording.packets(duration_us))
        whole = recording.between(*recording.time_range)
        starts = range(*recording.time_range, duration_us)
        expected = [whole[(whole["t"] >= start) & (whole["t"] < start + duration_us)].tolist() for start in starts]
        assert [packet.tolist() for packet in packets] == expected
        assert {packet.dtype for packet in packets} == {EVENT_DTYPE}


def test_run_yields_each_window_as_soon_as_it_ends_and_then_the_rest():
    packets = iter([at(0, 50), at(120), at(130, 210)])
    samples = Live(len, 100).run(packets)
    assert next(samples) == (2, {"start_us": 0, "end_us": 100})
    assert packets.__length_hint__() == 1
    assert [count for count, _ in samples] == [2, 1]
    with pytest.raises(TypeError, match="this is one"):
        list(Live(len, 100).run(at(0, 50)))


def test_a_users_filter_that_moves_events_cannot_take_them_off_the_next_filters_table():
    def moves_later_events(events):
        events["x"][events["t"] >= 100] += 5000  # The trial on the first events does not show this.
        return events

    moves_later_events.look_back_us = 0
    live = Live(T.Compose([moves_later_events, T.RefractoryPeriod(5)]), 100)
    samples = list(live.run([at(0, 1, 100, 101)]))
    assert [events[["x", "t"]].tolist() for events, _ in samples] == [[(1, 0)], [(5001, 100)]]


@pytest.mark.parametrize("field", "xyt")
def test_an_unsigned_value_beyond_int64_does_not_wrap_around(field):
    packet = np.zeros(1, [(name, np.uint64) for name in "xytp"])
    packet[field] = 2**64 - 5
    with pytest.raises(EventError, match="too large for int64"):
        Live(None, 100).push(packet)
