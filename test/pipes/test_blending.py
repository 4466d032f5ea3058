"""`pipe.blend` against plain NumPy, through every way of reading it."""

import pickle
import re

import numpy as np
import pytest
import torch

from tonicdp import Loader, MultiDataset, as_events, graph, load_from_disk
from tonicdp import transforms as T
from tonicdp.datasets import SyntheticNMNIST
from tonicdp.errors import EventError
from tonicdp.pipes import Pipe

AUDIO = (700, 1, 1)
CAMERA = (40, 30, 2)


class Listed(Pipe):
    def __init__(self, recordings, labels, sensor_size):
        self.recordings = tuple(recordings)
        self.labels = tuple(labels)
        if sensor_size:
            self.sensor_size = sensor_size

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.recordings[index].copy(), self.labels[index]


def spikes(pairs):
    t, x = np.array(pairs).T
    return as_events({"x": x, "t": t, "p": np.ones_like(t)})


def recordings(sensor_size, counts, duration=5000, start=0, n_classes=3):
    random = np.random.default_rng(0)
    made = []
    for count in counts:
        columns = {"x": random.integers(random.integers(1, sensor_size[0] + 1), size=count)}
        if sensor_size[1] > 1:
            columns["y"] = random.integers(random.integers(1, sensor_size[1] + 1), size=count)
        columns["t"] = start + np.sort(random.integers(random.integers(1, duration), size=count))
        columns["p"] = random.integers(sensor_size[2], size=count)
        made.append(as_events(columns))
    return Listed(made, [index % n_classes for index in range(len(made))], sensor_size)


def plain_blend(own, partner, sensor_size):
    own = own.copy()
    partner = partner.copy()
    axes = [name for name in "xyt" if name in own.dtype.names]
    for name in axes if len(own) and len(partner) else []:
        shift = int((partner[name].mean() - own[name].mean()) / 2)
        own[name] += shift
        partner[name] -= shift
    both = np.concatenate([own, partner])
    for name in axes:
        limit = {"x": sensor_size[0], "y": sensor_size[1], "t": 2**62}[name]
        both = both[(both[name] >= 0) & (both[name] < limit)]
    return both[np.argsort(both["t"], kind="stable")]


def partners_of(blend, index, source):
    """The samples of the class whose plain blend with sample `index` is `blend`."""
    own, label = source[index]
    members = np.flatnonzero(source.targets == label).tolist()
    return [k for k in members if np.array_equal(blend, plain_blend(own, source[k][0], source.sensor_size))]


def epoch(pipe, batch_size=5, **options):
    loader = Loader(pipe, batch_size, seed=3, collate_fn=list, **options)
    return [(np.asarray(data).tolist(), label) for batch in loader for data, label in batch]


def test_it_gives_the_values_of_mlgenn():
    pair = [spikes([(100, 10), (300, 21)]), spikes([(1000, 3), (5000, 40), (9003, 698)])]
    blends = Listed(pair, [4, 4], AUDIO).blend(keep=1)
    np.random.seed(0)
    seen = {tuple(blends[0][0][["t", "x"]].tolist()) for _ in range(30)}
    with_itself = ((100, 10), (100, 10), (300, 21), (300, 21))
    assert seen == {((2500, 125), (2700, 136), (6603, 583)), with_itself}


@pytest.mark.parametrize(
    "sensor_size, duration, start",
    [(AUDIO, 20, 0), (AUDIO, 5000, -2000), (CAMERA, 20, 2**40), (CAMERA, 2**46, 0), ((2**31, 2**31, 2), 20, -5)],
)
def test_a_blend_is_that_of_plain_numpy(sensor_size, duration, start):
    source = recordings(sensor_size, [*range(20), 0, 47, 48, 63, 64, 65, 100, 120], duration, start)
    np.random.seed(0)
    for pipe in source, source.in_memory():
        blends = pipe.blend(keep=1)
        for samples in list(blends), blends.__getitems__(range(len(blends))):
            for index, (blend, label) in enumerate(samples):
                assert label == source.labels[index]
                assert partners_of(blend, index, source)


def test_long_recordings_get_the_room_that_they_need():
    source = recordings(CAMERA, [50_000, 30_001], n_classes=1)
    assert partners_of(source.blend(1)[0][0], 0, source)


def test_unsorted_events_and_signed_polarities_are_put_in_order():
    events = as_events({"x": [1, 2], "y": [0, 0], "t": [0, 0], "p": [1, 0]})
    events["t"] = 9, 3
    events["p"] = 1, -1
    blend, _ = Listed([events], [0], CAMERA).blend(1)[0]
    assert blend.tolist() == [(2, 0, 3, 0)] * 2 + [(1, 0, 9, 1)] * 2


def test_extra_fields_stay_with_their_events():
    plain = recordings(CAMERA, [30, 50, 0, 70], n_classes=1)
    tagged = []
    for number, events in enumerate(plain.recordings):
        extra = np.zeros(len(events), [*events.dtype.descr, ("tag", "i4")])
        extra[list("xytp")] = events
        extra["tag"] = 1000 * number + np.arange(len(events))
        tagged.append(extra)
    source = Listed(tagged, plain.labels, CAMERA)
    for index, (blend, _) in enumerate(source.blend(1).__getitems__(range(4))):
        assert partners_of(blend, index, source)
    untagged = [([event[:4] for event in events], label) for events, label in epoch(source.blend())]
    assert untagged == epoch(plain.blend())


def test_partners_are_drawn_evenly_from_the_class():
    source = Listed([spikes([(0, 2 * k)]) for k in range(8)], "abababab", AUDIO)
    np.random.seed(0)
    drawn = [blend["x"][0] for blend, _ in source.blend(1).__getitems__([0] * 2000)]
    partners, counts = np.unique(drawn, return_counts=True)
    assert partners.tolist() == [0, 2, 4, 6]
    assert np.abs(counts - 500).max() < 80


@pytest.mark.parametrize("keep", [0, 0.1, 0.5, 0.9])
def test_each_event_is_kept_independently(keep):
    count = 20_000
    source = Listed([spikes([(t, 5) for t in range(count)])], [0], AUDIO)
    np.random.seed(0)
    copies = np.bincount(source.blend(keep)[0][0]["t"], minlength=count)
    expected = [(1 - keep) ** 2, 2 * keep * (1 - keep), keep**2]
    np.testing.assert_allclose(np.bincount(copies, minlength=3) / count, expected, atol=0.015)
    assert abs((copies[1:] * copies[:-1]).mean() - 4 * keep**2) < 0.04


CHAINS = {
    "alone": lambda pipe: pipe.blend(),
    "shift after": lambda pipe: pipe.blend().map(T.RandomShift(max_shift=4)).map(T.ToFrame(n_time_bins=2)),
    "shift before": lambda pipe: pipe.map(T.RandomShift(max_shift=4)).blend(),
    "twice": lambda pipe: pipe.blend().blend(),
    "slices": lambda pipe: pipe.slice(T.SliceByEventCount(40)).blend(),
    "appended": lambda pipe: MultiDataset(pipe, pipe.blend()).map(T.RandomShift(max_shift=4)),
}


class Indexed(torch.utils.data.Dataset):
    """It hides a pipe's hooks, so that each sample is read by index."""

    def __init__(self, pipe):
        self.pipe = pipe

    def __len__(self):
        return len(self.pipe)

    def __getitem__(self, index):
        return self.pipe[index]


@pytest.mark.parametrize("chain", CHAINS.values(), ids=CHAINS)
def test_a_seed_gives_the_same_blends_however_they_are_read(chain):
    source = recordings(CAMERA, range(40, 100, 5))
    pipe = chain(source.in_memory())
    expected = epoch(pipe)
    assert epoch(pipe, 1) == expected
    assert epoch(pipe, 7, num_workers=2) == expected
    assert epoch(Indexed(pipe)) == expected
    assert epoch(chain(source)) == expected
    assert epoch(pickle.loads(pickle.dumps(pipe))) == expected


def test_each_epoch_has_other_blends():
    loader = Loader(recordings(CAMERA, [50] * 6).blend(), 6, seed=0, collate_fn=list)
    first, second = (next(iter(loader))[0][0].tolist() for _ in range(2))
    assert first != second


def test_a_shift_before_the_blend_is_drawn_for_each_of_the_two():
    blends = Listed([spikes([(0, 300)])], [0], AUDIO).map(T.RandomShift(max_shift=40)).blend(1)
    np.random.seed(0)
    channels = [blend["x"].mean() for blend, _ in blends.__getitems__([0] * 1000)]
    # The mean of two shifts has half the variance of one.
    assert np.var(channels) == pytest.approx((81**2 - 1) / 12 / 2, rel=0.15)


def test_it_counts_as_an_augmentation(tmp_path):
    blends = recordings(CAMERA, [20] * 12).in_memory().blend(1)
    with pytest.raises(ValueError, match="draws random numbers"):
        blends.split([0.5, 0.5])
    with pytest.raises(ValueError, match="draws random numbers"):
        blends.folds(2)
    with pytest.raises(ValueError, match="copies"):
        blends.cache(tmp_path)


def test_frozen_blends_cannot_be_split_from_their_partners():
    source = recordings(CAMERA, [20] * 12).in_memory()
    source.metadata = {"speaker": np.arange(12) // 3}
    frozen = source.blend().in_memory(copies=1)
    for pipe in frozen, MultiDataset(source, frozen):
        for by in None, "speaker":
            with pytest.raises(ValueError, match="1 group"):
                pipe.split([0.5, 0.5], by=by)


def test_partners_come_from_the_part_that_is_blended():
    source = Listed([spikes([(0, 2 * k)]) for k in range(10)], [0] * 10, AUDIO).in_memory()
    train, _ = source.split([0.5, 0.5])
    channels = {events["x"].item() for events, _ in train}
    first = train[0][0]["x"].item()
    np.random.seed(0)
    assert {2 * blend["x"][0] - first for blend, _ in train.blend(1).__getitems__([0] * 200)} == channels


def test_a_cache_tells_the_chances_apart(tmp_path):
    source = recordings(CAMERA, [20] * 3)
    assert len(source.blend(0).cache(tmp_path, copies=1)[0][0]) == 0
    assert len(source.blend(1).cache(tmp_path, copies=1)[0][0]) == 40


def test_a_new_source_brings_its_own_classes():
    source = recordings(CAMERA, [20] * 6)
    other = recordings(AUDIO, [30] * 10, n_classes=2)
    blends = graph.replace_dp(source.blend(1), source, other)
    assert all(partners_of(blend, index, other) for index, (blend, _) in enumerate(blends))


def test_a_damaged_record_of_a_cache_is_made_again(tmp_path):
    source = recordings(CAMERA, [400] * 6)
    expected = epoch(source.blend())
    blends = source.cache(tmp_path).blend()
    largest = max((path for path in tmp_path.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)
    with largest.open("r+b") as file:
        file.seek(largest.stat().st_size // 2)
        file.write(b"\xff" * 64)
    with pytest.warns(UserWarning, match="damaged"):
        assert epoch(blends) == expected


def test_explain_shows_that_a_blend_is_batched():
    pipe = recordings(CAMERA, [50] * 6).in_memory().blend().map(T.ToFrame(n_time_bins=2))
    text = str(Loader(pipe, 3).explain())
    assert re.search(r"Blended +batched", text)
    assert "Blended(keep=0.5)" in repr(pipe)


def test_members_of_an_archive_are_blended_as_they_are_decoded(tmp_path):
    source = SyntheticNMNIST(tmp_path, "train", 20)
    flip = T.RandomFlipLR()
    pipes = source.blend().map(flip), source.in_memory().blend().map(flip)
    assert epoch(pipes[0].subset(range(4))) == epoch(pipes[1].subset(range(4)))
    for index, (blend, _) in enumerate(source.blend(1).__getitems__(range(4))):
        assert partners_of(blend, index, source)


def test_frozen_blends_can_be_saved(tmp_path):
    frozen = recordings(CAMERA, [20] * 6).blend().in_memory(copies=1)
    frozen.save_to_disk(tmp_path / "blends")
    assert epoch(load_from_disk(tmp_path / "blends")) == epoch(frozen)


def test_what_cannot_be_blended_is_refused():
    source = recordings(CAMERA, [20] * 3)
    with pytest.raises(ValueError, match="keep"):
        source.blend(1.5)
    with pytest.raises(ValueError, match="before any representation"):
        source.map(T.ToFrame(n_time_bins=2)).blend()
    with pytest.raises(ValueError, match="one integer or text"):
        Listed(source.recordings, [0.5, 1.5, 2.5], CAMERA).blend()
    with pytest.raises(ValueError, match="change from read to read"):
        source.map(lambda label: np.random.randint(100), input_col=1).blend()
    unsized = Listed(source.recordings, source.labels, None)
    with pytest.raises(ValueError, match="pipe.sensor_size = "):
        unsized.blend()
    unsized.sensor_size = CAMERA
    assert len(unsized.blend(1)[0][0]) == 40


def test_events_beyond_the_limits_are_an_error():
    source = recordings(CAMERA, [20] * 2)
    source.recordings[1]["x"][3] = 2**40
    with pytest.raises(EventError, match="32 bits"):
        epoch(source.blend())


def test_an_empty_pipe_stays_empty():
    assert list(recordings(CAMERA, [20]).subset([]).blend()) == []


@pytest.mark.parametrize("encoder", [T.ToEvents(10), T.LatencyEncode(5, 10), T.RateEncode(3, 10)])
def test_an_encoders_events_are_blended_as_any_others(encoder):
    pictures = [np.ones((20, 30)), np.tri(20, 30), np.zeros((20, 30))]
    encoded = Listed(pictures, [0, 1, 2], None).map(encoder, input_col=0)
    blends = encoded.blend(keep=1)  # Each is alone in its class, and so its own partner.
    (batch,) = Loader(blends, 3, collate_fn=list)
    for index, picture in enumerate(pictures):
        events = encoder(picture)
        expected = plain_blend(events, events, encoded.sensor_size).tolist()
        assert blends[index][0].tolist() == expected
        assert batch[index][0].tolist() == expected


def test_an_event_that_is_moved_past_the_limit_of_x_is_dropped():
    last = 2**31 - 1
    pair = [spikes([(0, 0), (1, last)]), spikes([(0, last), (1, last)])]
    blends = Listed(pair, [0, 0], (2**33, 1, 2)).blend(keep=1)
    np.random.seed(0)
    seen = {tuple(blends[0][0]["x"].tolist()) for _ in range(20)}
    shift = last // 4
    assert seen == {(0, 0, last, last), (shift, last - shift, last - shift)}
