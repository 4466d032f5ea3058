"""`EpisodeSampler`."""

import collections

import numpy as np
import pytest
import torch

from tonicdp import EpisodeSampler, Loader, as_pipe


def indexed(labels, groups=None):
    """A pipe whose data is each sample's index."""
    pipe = as_pipe([(np.array([index]), int(label)) for index, label in enumerate(labels)])
    if groups is not None:
        pipe.metadata = {"group": groups}
        pipe.group_by = "group"
    return pipe


PIPE = indexed(np.arange(60) % 6 * 2)


def loader(**options):
    return Loader(PIPE, batch_sampler=EpisodeSampler(PIPE, 3, 2, 4, 6), **options)


def epoch(batches):
    return [x.flatten().long().tolist() for x, _ in batches]


def test_an_episode_is_the_support_and_then_the_queries_of_some_classes():
    sampler = EpisodeSampler(PIPE, 3, 2, 4, 300, seed=0)
    episodes = list(sampler)
    for indices in episodes:
        labels = PIPE.targets[indices]
        places = sampler.labels_of(labels)
        assert len(set(indices)) == 18
        assert np.bincount(places[: sampler.n_support]).tolist() == [2, 2, 2]
        assert np.bincount(places[sampler.n_support :]).tolist() == [4, 4, 4]
        assert np.array_equal(places[:, None] == places, labels[:, None] == labels)
    uses = np.bincount(np.ravel(episodes), minlength=60)
    assert 60 < uses.min() <= uses.max() < 120  # 90 are expected.
    # A query's position says nothing of its label.
    first_queries = collections.Counter(sampler.labels_of(PIPE.targets[indices])[6] for indices in episodes)
    assert min(first_queries[place] for place in range(3)) > 70


def test_the_loaders_seed_decides_and_each_epoch_draws_anew():
    one = loader(seed=1)
    first, second = epoch(one), epoch(one)
    assert first != second
    assert first == epoch(loader(seed=1, num_workers=2)) != epoch(loader(seed=2))
    assert [epoch(loader(seed=1, shard=(rank, 2))) for rank in range(2)] == [first[::2], first[1::2]]


def test_a_checkpoint_resumes_at_every_step_but_not_with_other_episodes():
    whole = loader(seed=1)
    expected = epoch(whole) + epoch(whole)
    running = loader(seed=1)
    for step, _ in enumerate(running, start=1):
        resumed = loader()
        resumed.load_state_dict(running.state_dict())
        assert epoch(resumed) + epoch(resumed) == expected[step:]
    with pytest.raises(ValueError, match="sampler_episode"):
        Loader(PIPE, batch_sampler=EpisodeSampler(PIPE, 3, 1, 5, 6)).load_state_dict(running.state_dict())


def test_its_own_seed_gives_torchs_loader_the_same_episodes():
    torchs = torch.utils.data.DataLoader(PIPE, batch_sampler=EpisodeSampler(PIPE, 3, 2, 4, 6, seed=5))
    ours = Loader(PIPE, batch_sampler=EpisodeSampler(PIPE, 3, 2, 4, 6, seed=5))
    assert [epoch(torchs), epoch(torchs)] == [epoch(ours), epoch(ours)]


@pytest.mark.parametrize(
    "groups",
    [np.arange(60) // 5, np.arange(60) // 10, np.arange(60) % 2, np.arange(60) % 20 // 3],
    ids=["recordings", "two recordings", "two people", "people"],
)
def test_no_group_is_in_both_the_support_and_the_queries(groups):
    for indices in EpisodeSampler(indexed(np.arange(60) // 20, groups), 3, 7, 8, 30, seed=0):
        assert len(set(indices)) == 45
        assert not set(groups[indices[:21]]) & set(groups[indices[21:]])


def test_groups_that_cannot_be_kept_apart_are_refused_unless_they_are_ignored():
    pipe = indexed([0] * 4 + [1] * 4, [0, 0, 1, 1, 2, 2, 2, 2])
    with pytest.raises(ValueError, match='class 1 form 1 group.*by="sample"'):
        EpisodeSampler(pipe, 2, 1, 1, 1)
    assert [len(indices) for indices in EpisodeSampler(pipe, 2, 1, 1, 1, by="sample")] == [4]
    # Each two of three groups share a class, so one pair is on the same side.
    with pytest.raises(ValueError, match="No episode"):
        EpisodeSampler(indexed([0, 0, 1, 1, 2, 2], [0, 1, 1, 2, 2, 0]), 3, 1, 1, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: EpisodeSampler(PIPE, 7, 1, 1, 1), "only 6 classes"),
        (lambda: EpisodeSampler(PIPE, 2, 5, 6, 1), "Class 0 has 10 sample"),
        (lambda: EpisodeSampler([(None, 0.5)], 1, 1, 1, 1), "integer labels"),
        (lambda: EpisodeSampler(PIPE, 2, 1, 1, 1).labels_of(torch.tensor([0, 2])), "one whole episode"),
    ],
)
def test_a_mistake_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_loader_refuses_episodes_that_do_not_fit_it():
    samples = [(0.5, number % 2) for number in range(20)]
    episodes = EpisodeSampler(samples[3:13], 2, 1, 1, 2)
    with pytest.raises(ValueError, match=r"pipe of 10 samples.*has 20.*same pipe"):
        Loader(samples, batch_sampler=episodes)
    with pytest.raises(ValueError, match="Pass it as batch_sampler="):
        Loader(samples[3:13], sampler=episodes)


def test_labels_may_be_a_list():
    episodes = EpisodeSampler([(0.5, number % 4) for number in range(8)], 2, 1, 1, 2)
    assert episodes.labels_of([3, 1, 1, 3]).tolist() == [0, 1, 1, 0]
