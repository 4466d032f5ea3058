import pickle

import numpy as np
import pytest
import torch

import tonicdp
from fixtures.events import make, random_events
from fixtures.functions import Listed
from tonicdp import Loader
from tonicdp import transforms as T
from tonicdp.errors import EventError, LimitError

SENSOR = (8, 6, 2)
COUNTS = [40, 0, 7, 55, 1, 23]
RECORDINGS = [random_events(seed, count, SENSOR, duration=900_000) for seed, count in enumerate(COUNTS)]
PIPE = Listed([(events, label) for label, events in enumerate(RECORDINGS)])


def expected(recordings, width):
    idx = np.full((len(recordings), width), -1, np.int32)
    time = np.full(idx.shape, np.inf, np.float32)
    for row, events in enumerate(recordings):
        idx[row, : len(events)] = np.ravel_multi_index((events["p"], events["y"], events["x"]), SENSOR[::-1])
        time[row, : len(events)] = events["t"] / 1e6
    return {"idx": torch.from_numpy(idx), "time": torch.from_numpy(time)}


def assert_equal(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)


def unchanged(sample):
    return sample


def test_four_spikes_stay_four_and_come_in_order_of_time():
    spikes = T.ToSpikeList((4, 1, 1))(make([750_000, 250_000, 500_000, 0], x=[0, 1, 2, 3], y=None))
    assert spikes["idx"].tolist() == [3, 1, 2, 0]
    assert spikes["time"].tolist() == [0, 0.25, 0.5, 0.75]


def test_a_neuron_has_the_number_of_its_token():
    tokens = T.ToTokens(SENSOR)(RECORDINGS[0])["tokens"]
    assert T.ToSpikeList(SENSOR)(RECORDINGS[0])["idx"][:-1].tolist() == tokens.tolist()


@pytest.mark.parametrize("n_events", [None, 55, 64])
@pytest.mark.parametrize("way", ["mapped", "then a function", "in memory", "batch transform", "torch"])
def test_every_way_gives_the_same_batch(way, n_events):
    step = pickle.loads(pickle.dumps(T.ToSpikeList(SENSOR, n_events)))
    pipe = PIPE.map(step)
    if way == "torch":
        batch = tonicdp.collate(next(iter(torch.utils.data.DataLoader(pipe, 6, collate_fn=list))), with_lengths=True)
    elif way == "batch transform":
        batch = next(iter(Loader(PIPE, 6, with_lengths=True, batch_transform=step)))
    else:
        if way == "then a function":
            pipe = pipe.map(unchanged)
        if way == "in memory":
            pipe = pipe.in_memory()
        loader = Loader(pipe, 6, with_lengths=True)
        first, _, _ = next(iter(loader))  # The first batch is read in parts, and a later one whole.
        assert_equal(first, expected(RECORDINGS, n_events or 55))
        batch = next(iter(loader))
    spikes, labels, lengths = batch
    assert_equal(spikes, expected(RECORDINGS, n_events or 55))
    assert labels.tolist() == list(range(6))
    assert lengths.tolist() == COUNTS


def test_lists_are_the_same_from_disk_and_from_worker_processes(tmp_path):
    pipe = PIPE.map(T.ToSpikeList(SENSOR))
    loaders = [Loader(pipe.cache(tmp_path), 3), Loader(pipe, 3, num_workers=1, method="process")]
    for loader in loaders * 2:
        batches = [spikes for spikes, _ in loader]
        assert_equal(batches, [expected(RECORDINGS[:3], 40), expected(RECORDINGS[3:], 55)])


def test_the_layout_of_the_loader_applies():
    loader = Loader(PIPE.map(T.ToSpikeList(SENSOR)), 6, batch_first=False, pad_to_multiple=16)
    for _ in range(2):
        assert_equal(next(iter(loader))[0], {name: array.T for name, array in expected(RECORDINGS, 64).items()})


def test_each_column_may_have_a_padding_of_its_own():
    wanted = expected(RECORDINGS, 64)
    is_padding = wanted["idx"] < 0
    wanted["idx"][is_padding] = 2**31 - 1
    wanted["time"][is_padding] = -0.5
    loader = Loader(PIPE.map(T.ToSpikeList(SENSOR)), 6, pad_to_multiple=16, pad_value={"idx": 2**31 - 1, "time": -0.5})
    for _ in range(2):
        assert_equal(next(iter(loader))[0], wanted)


@pytest.mark.parametrize("pad_value", [{"idx": 0.5}, {"idx": 2**31}, {"time": 1e39}], ids=str)
def test_a_padding_that_does_not_fit_its_column_is_refused_once_it_is_needed(pad_value):
    batches = iter(Loader(PIPE.map(T.ToSpikeList(SENSOR)), batch_sampler=[[0, 0], [0, 0], [0, 2]], pad_value=pad_value))
    for _ in range(2):
        assert_equal(next(batches)[0], expected([RECORDINGS[0]] * 2, 40))
    with pytest.raises(ValueError, match="does not fit"):
        next(batches)


def test_the_branches_of_a_choice_keep_their_rows():
    choice = T.RandomChoice([T.ToSpikeList(SENSOR), T.ToSpikeList(SENSOR, 55)])
    loader = Loader(PIPE.map(choice), 6, seed=0)
    for _ in range(3):
        assert_equal(next(iter(loader))[0], expected(RECORDINGS, 55))


def test_a_batch_of_empty_samples_has_no_columns():
    loader = Loader(Listed([(RECORDINGS[1], 0)] * 4).map(T.ToSpikeList(SENSOR)), 2)
    assert [spikes["time"].shape for spikes, _ in loader] == [(2, 0), (2, 0)]


def test_more_events_than_fit_is_an_error_that_names_the_sample():
    with pytest.raises(EventError, match=r"(?s)(?=.*\b3\b).*n_events=54, but a sample has 55 events"):
        list(Loader(PIPE.map(T.ToSpikeList(SENSOR, 54)), 6))


@pytest.mark.parametrize("time", [1_024_000_000, -1_024_000_000, 1_600_000_000_000_000])
def test_times_that_float32_would_blur_are_refused(time):
    events = make([time, time + 1_000])
    with pytest.raises(EventError, match="TimeAlignment"):
        T.ToSpikeList(SENSOR)(events)
    assert T.Compose([T.TimeAlignment(), T.ToSpikeList(SENSOR)])(events)["time"].tolist() == [0, np.float32(0.001)]


def test_bad_sizes_are_refused():
    with pytest.raises(EventError):
        T.ToSpikeList(SENSOR)(make([0], x=8))
    with pytest.raises(LimitError, match="int32"):
        T.ToSpikeList((2**16, 2**16, 2))
    with pytest.raises(ValueError, match="n_events"):
        T.ToSpikeList(SENSOR, 0)
