"""Random chains of deterministic transforms give what plain NumPy gives, however they are read."""

import numpy as np
import pytest

from fixtures.events import assert_same, random_events
from fixtures.inputs import Listed, laid_out
from fixtures.reference import REPRESENTATIONS, TO_EVENTS, chain_of
from tonicdp import EVENT_DTYPE, Loader
from tonicdp import transforms as T

SENSOR = (13, 9, 2)
WITH_ID = np.dtype([*EVENT_DTYPE.descr, ("id", "i4")])


def recordings_of(random, has_ids):
    recordings = [random_events(random.integers(2**32), n, SENSOR, 5000) for n in (300, 0, 1, 2, 64, 129)]
    recordings.append(random.permutation(recordings[0]))
    recordings.append(random_events(random.integers(2**32), 200, SENSOR, duration=12, start=1000))  # Many ties.
    return [laid_out(events, WITH_ID, id=np.arange(len(events))) for events in recordings] if has_ids else recordings


def ways_of_reading(recordings, chain):
    listed = Listed([(events, number) for number, events in enumerate(recordings)])
    order = list(range(len(recordings)))
    yield "a direct call", [(chain(events), label) for events, label in listed]
    yield "a call for each step", [called_in_turn(chain.transforms, events, label) for events, label in listed]
    for name, source in ("list", listed), ("cache", listed.in_memory()):
        pipe = source.map(chain)
        yield f"an index into a {name}", [pipe[index] for index in order]
        yield f"many indices into a {name}", pipe.__getitems__(order)
        yield f"a loader of a {name}", [sample for batch in Loader(pipe, 5, collate_fn=list) for sample in batch]


def called_in_turn(steps, data, label):
    for step in steps:
        data = step(data)
    return data, label


def assert_follows_reference(makers, random, has_ids):
    chain, reference = chain_of(makers, random, SENSOR)
    recordings = recordings_of(random, has_ids)
    expected = list(map(reference, recordings))
    before = [events.copy() for events in recordings]
    for way, samples in ways_of_reading(recordings, chain):
        assert [label for _, label in samples] == list(range(len(recordings)))
        for (actual, label), right in zip(samples, expected, strict=True):
            where = f"Sample {label} by {way}, in {chain}"
            assert (actual.dtype, actual.shape) == (right.dtype, right.shape), where
            if right.dtype.kind == "f":
                np.testing.assert_allclose(actual, right, rtol=0, atol=1e-12, err_msg=where)
            else:
                np.testing.assert_array_equal(actual, right, err_msg=where)
    for events, copy in zip(recordings, before, strict=True):
        assert_same(events, copy)


@pytest.mark.parametrize("make", TO_EVENTS[:-1] + REPRESENTATIONS, ids=lambda make: make.__name__)
def test_a_transform_alone(make):
    for seed in range(4):
        assert_follows_reference([make], np.random.default_rng(seed), has_ids=seed % 2)


@pytest.mark.parametrize("seed", range(120))
def test_a_random_chain(seed):
    random = np.random.default_rng(seed)
    makers = [random.choice(TO_EVENTS[:-1]), *random.choice(TO_EVENTS, random.integers(1, 6))]
    makers += [random.choice(REPRESENTATIONS)] * (seed % 2)
    assert_follows_reference(makers, random, has_ids=seed % 3 == 0)


@pytest.mark.parametrize("seed", range(6))
def test_a_random_chain_from_an_archive(seed, dataset, recordings):
    random = np.random.default_rng(seed)
    makers = [*random.choice(TO_EVENTS[:-1], 3), REPRESENTATIONS[seed]]
    chain, reference = chain_of(makers, random, dataset.sensor_size)
    pipe = dataset.map(chain)
    loaded = [sample for batch in Loader(pipe, 7, collate_fn=list) for sample in batch]
    for index, (events, label) in enumerate(dataset):
        for actual, target in loaded[index], pipe[index]:
            np.testing.assert_allclose(actual, reference(events), rtol=0, atol=1e-12)
            assert target == label


def test_a_collated_batch_holds_each_samples_frames():
    random = np.random.default_rng(0)
    recordings = recordings_of(random, has_ids=False)
    for make in REPRESENTATIONS:
        chain, reference = chain_of([*random.choice(TO_EVENTS[:-1], 3), make], random, SENSOR)
        [(batch, _)] = Loader(Listed([(events, 0) for events in recordings]).in_memory().map(chain), len(recordings))
        for frames, right in zip(batch.numpy(), map(reference, recordings), strict=True):
            np.testing.assert_allclose(frames[: len(right)], right, rtol=0, atol=1e-5)
            assert not frames[len(right) :].any()


def test_a_pipe_follows_an_edit_to_its_chain():
    events = random_events(0, 50, SENSOR)
    pipe = Listed([(events, 0)]).in_memory().map(T.TimeSkew(2))
    assert pipe[0][0]["t"].tolist() == (2 * events["t"]).tolist()
    pipe.fn = T.TimeSkew(3)
    assert pipe[0][0]["t"].tolist() == pipe.__getitems__([0])[0][0]["t"].tolist() == (3 * events["t"]).tolist()
