"""A sample's draws follow from the seed and its position, and from nothing else."""

import numpy as np
import pytest
import torch

from fixtures.archives import write
from fixtures.events import SENSOR, assert_same, random_events
from fixtures.inputs import Listed, boxes, recording, with_extras
from tonicdp import Loader, rng
from tonicdp import transforms as T
from tonicdp._base.random import Keys
from tonicdp.pipes import FileReader, FolderLister, Index
from tonicdp.transforms import Draws

WIDE = (20, 16, 2)
RANDOM_STEPS = [
    T.RandomFlipLR(WIDE),
    T.RandomChoice([T.RandomShift(WIDE, 3), T.RandomApply(T.RandomRotation(WIDE, 30)), None]),
    T.DropEvent((0.1, 0.4)),
    T.UniformNoise(WIDE, (5, 50)),
    T.TimeJitter(20),
    T.RandomCrop(WIDE, (12, 12)),
    T.TimeSkew((0.8, 1.2)),
]


def thinned(events):
    return events[rng().random(len(events)) < 0.9]


def unchanged(events):
    return events


CHAINS = {
    "compiled": RANDOM_STEPS,
    "to frames": [*RANDOM_STEPS, T.ToFrame((12, 12, 2), n_time_bins=3)],
    "with functions": [RANDOM_STEPS[0], thinned, *RANDOM_STEPS[1:4], thinned, *RANDOM_STEPS[4:]],
}


def recordings():
    return Listed([(random_events(n, 40 * n, WIDE), n) for n in range(14)])


def loaded(pipe, size, seed=3, **options):
    loader = Loader(pipe, size, shuffle=True, seed=seed, collate_fn=list, **options)
    return [data for batch in loader for data, _ in batch]


def assert_all_same(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        assert_same(one, other)


def keyed(count=12):
    return Draws.of(Keys.of(np.arange(count, dtype=np.uint64)))


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("size, threads", [(3, 0), (14, 0), (4, 1), (5, 3)])
def test_draws_do_not_depend_on_the_batch_size_or_threads(chain, size, threads):
    pipe = recordings().in_memory().map(T.Compose(CHAINS[chain]))
    assert_all_same(loaded(pipe, size, num_workers=threads), loaded(pipe, 1, num_workers=0))


def test_draws_do_not_depend_on_workers(fork):
    pipe = recordings().in_memory().map(T.Compose(CHAINS["with functions"]))
    expected = loaded(pipe, 1)
    assert_all_same(loaded(pipe, 4, num_workers=2, method="process", multiprocessing_context=fork), expected)


@pytest.mark.parametrize("chain", CHAINS)
def test_draws_do_not_depend_on_the_source_or_on_how_the_steps_are_grouped(chain, tmp_path):
    steps = CHAINS[chain]
    expected = loaded(recordings().map(T.Compose(steps)), 5)
    mapped = recordings().cache(tmp_path)
    for step in steps:
        mapped = mapped.map(T.Compose([step]))
    apart = recordings().map(T.Compose([each for step in steps for each in (step, unchanged)]))
    assert_all_same(loaded(mapped, 5), expected)
    assert_all_same(loaded(apart, 5), expected)


def test_draws_do_not_depend_on_whether_a_batch_can_take_one_call():
    """Samples with other fields send their whole batch through the steps one at a time."""
    pipe = Listed([(recording(0), 0), (with_extras(1), 0), (recording(2), boxes(2))])
    pipe = pipe.map(T.Compose([T.RandomCrop((14, 10, 2), (12, 9)), T.DropEvent(0.3), T.RandomFlipLR()]))
    assert_all_same(loaded(pipe, 3), loaded(pipe, 1))


def test_a_resumed_loader_draws_what_it_would_have():
    pipe = recordings().in_memory().map(T.Compose(RANDOM_STEPS))
    stopped, resumed = (Loader(pipe, 4, shuffle=True, seed=3, collate_fn=list) for _ in range(2))
    next(iter(stopped))
    resumed.load_state_dict(stopped.state_dict())
    assert_all_same([data for batch in resumed for data, _ in batch], loaded(pipe, 1)[4:])


def test_each_sample_epoch_and_seed_has_its_own_draws():
    pipe = Listed([(random_events(0), 0)] * 20).map(T.DropEvent(0.5))
    loaders = [Loader(pipe, 8, seed=seed, collate_fn=list) for seed in (0, 1)]
    results = [events.tobytes() for loader in loaders * 2 for batch in loader for events, _ in batch]
    assert len(set(results)) == len(results) == 80


@pytest.mark.parametrize("chain", ["compiled", "to frames"])
def test_outside_a_loader_every_way_of_reading_follows_numpys_seed(chain):
    steps = T.Compose(CHAINS[chain])
    source = recordings()
    pipe = source.in_memory().map(steps)

    def seeded(read, seed=0):
        np.random.seed(seed)
        return [data for data, _ in read()]

    expected = seeded(lambda: [pipe[index] for index in range(14)])
    assert_all_same(seeded(lambda: pipe.__getitems__(list(range(14)))), expected)
    assert_all_same(seeded(lambda: list(map(steps, source))), expected)
    assert seeded(lambda: list(map(steps, source)), seed=1)[-1].tobytes() != expected[-1].tobytes()


def test_a_step_that_asks_for_more_room_changes_no_draw():
    """The call then starts again. The second time, the room is there."""
    pipe = recordings().in_memory().map(T.Compose([T.DropEvent(0.3), T.UniformNoise(WIDE, (0, 30_000))]))
    assert_all_same(loaded(pipe, 14, num_workers=1), loaded(pipe, 1, num_workers=0))


def test_the_generator_is_splitmix64():
    def mixed(word):
        word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
        return word ^ word >> 31

    words = [mixed((mixed(key) + k * 0x9E3779B97F4A7C15) % 2**64) for key in range(12) for k in range(1, 6)]
    assert keyed().random(5).tolist() == [(word >> 11) / 2**53 for word in words]
    assert keyed().integers(2**62 + 1, 5).tolist() == [word * (2**62 + 1) >> 64 for word in words]


@pytest.mark.parametrize("seed", range(5))
def test_a_sample_draws_the_same_among_any_others(seed):
    def drawn(draws, way, counts):
        if way == 0:
            return draws.random(counts)
        if way == 1:
            return draws.integers(1000, counts)
        if way == 2:
            return draws.normal(counts)
        draws.begin_step()
        return np.concatenate(draws.each(lambda count: rng().random(count), counts))

    random = np.random.default_rng(seed)
    together, alone = keyed(), keyed()
    for way in random.integers(4, size=40):
        rows = np.sort(random.choice(12, 8, replace=False))
        counts = random.integers(4, size=8)
        singly = [drawn(alone[rows[k : k + 1]], way, counts[k : k + 1]) for k in range(8)]
        assert_same(drawn(together[rows], way, counts), np.concatenate(singly))


def test_a_draw_before_the_files_are_read_is_the_samples_own(tmp_path):
    for number in range(6):
        write(tmp_path / "a" / f"{number}.bin", bytes(5))
    index = Index(FolderLister(tmp_path)).map(lambda label: int(rng().integers(10**9)), input_col=1)
    pipe = FileReader(index).map(len, input_col=0)
    one, four = (torch.cat([targets for _, targets in Loader(pipe, size, seed=0)]).tolist() for size in (1, 4))
    assert one == four
    assert len(set(one)) == 6


@pytest.mark.parametrize("between", [[], [T.RandomFlipLR(SENSOR)]], ids=["neighbours", "around a transform"])
def test_global_draws_are_made_sample_by_sample(between):
    drawn = []

    def drawing(name):
        return lambda events: drawn.append((len(events), name, np.random.random())) or events

    pipe = Listed([(random_events(n, n), 0) for n in range(1, 10)])
    pipe = pipe.map(T.Compose([drawing("first"), *between, drawing("second")]))
    np.random.seed(0)
    list(Loader(pipe, 5, seed=0))
    numbers = np.random.RandomState(0)
    assert drawn == [(n, name, numbers.random()) for n in range(1, 10) for name in ("first", "second")]
