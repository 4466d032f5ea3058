import inspect

import numpy as np
import pytest
import torch
from torchdata import nodes

import tonicdp
from fixtures.functions import Listed, Numbers
from tonicdp import collate, stacked_batch_loader
from tonicdp.errors import LimitError
from tonicdp.loading.order.epochs import Shard
from tonicdp.nodes import Stack
from tonicdp.transforms import DropEvent, ToFrame


@pytest.mark.parametrize("replacement", [False, True])
def test_draws_are_fixed_independent_and_reproducible(replacement):
    few, many, other = (
        stacked_batch_loader(range(2000), n, 64, subset_size=1000, replacement=replacement, seed=seed)
        for n, seed in ((3, 0), (6, 0), (3, 1))
    )
    epochs = [torch.cat(list(few), 1) for _ in range(2)]
    assert torch.equal(torch.cat(list(many), 1)[:3], epochs[0])
    for member in range(3):
        drawn = few.member_indices(member).tolist()
        assert sorted(epochs[0][member].tolist()) == sorted(epochs[1][member].tolist()) == drawn
        assert not torch.equal(epochs[0][member], epochs[1][member])
        assert (len(set(drawn)) < 1000) == replacement
        assert few.out_of_bag(member).tolist() == sorted(set(range(2000)) - set(drawn))
        for stranger in few.member_indices(member - 1), other.member_indices(member):
            by_chance = len(set(drawn)) * len(set(stranger)) / 2000
            assert len(set(drawn) & set(stranger)) == pytest.approx(by_chance, rel=0.15)


def test_members_augment_the_same_sample_differently():
    ids, draws = next(iter(stacked_batch_loader(Numbers(4), 3, 4, shuffle=False)))
    assert ids.tolist() == [[0, 1, 2, 3]] * 3
    assert len(draws.unique()) == 12


@pytest.mark.parametrize("options", [{}, {"batch_first": False, "with_lengths": True}, {"collate_fn": collate}])
def test_stacked_batches_equal_a_stack_of_the_members_loaders(dataset, options):
    frames = dataset.map(DropEvent(0.3)).map(ToFrame(dataset.sensor_size, time_window=3_000))
    loader = stacked_batch_loader(frames, 3, 4, subset_size=10, seed=2, num_workers=2, **options)
    separate = nodes.Loader(Stack(*(loader.member_loader(member).as_node() for member in range(3))))
    for _ in range(2):
        batches = list(loader)
        assert [batch[1].shape for batch in batches] == [(3, 4), (3, 4), (3, 2)]
        torch.testing.assert_close(batches, list(separate), rtol=0, atol=0)


def test_each_row_holds_its_own_samples_events(dataset, recordings):
    loader = stacked_batch_loader(dataset, 2, 5, subset_size=5, shuffle=False)
    members, _ = next(iter(loader))
    for member, batch in enumerate(members):
        for index, events in zip(loader.member_indices(member), batch, strict=True):
            np.testing.assert_array_equal(events, list(recordings.values())[index])


def test_load_only_first_shortens_the_epoch():
    assert [batch.shape for batch in stacked_batch_loader(range(50), 2, 4, load_only_first=6)] == [(2, 4), (2, 2)]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"subset_size": 11}, "replacement=True"), ({"sampler": [0]}, "use Stack"), ({"load_only_first": 0}, "at least")],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        stacked_batch_loader(range(10), 2, 4, **options)


def test_there_is_no_member_past_the_last():
    with pytest.raises(IndexError, match="0 to 1"):
        stacked_batch_loader(range(10), 2, 4).out_of_bag(2)


def test_members_stay_the_same_after_the_ranks_end_and_are_not_told_too_soon(monkeypatch):
    late, early = (stacked_batch_loader(range(20), 2, 5, subset_size=10) for _ in range(2))
    early.out_of_bag(0)
    with monkeypatch.context() as patch:
        patch.setattr(Shard, "of_process", lambda: Shard(0, 2))
        patch.setattr("tonicdp.loading.seeding._store", torch.distributed.HashStore)
        seen = {index for batch in late for index in batch[0].tolist()}
        with pytest.raises(ValueError, match="Pass a seed"):
            list(early)
    assert seen and not seen & set(late.out_of_bag(0).tolist())


def test_out_of_bag_leaves_out_every_group_that_the_bag_touches():
    pipe = Listed([(index, 0) for index in range(40)]).subset(np.arange(120) // 3)
    bags = stacked_batch_loader(pipe, 2, 5, subset_size=20, seed=0)
    drawn = bags.member_indices(1)
    assert drawn.tolist() == stacked_batch_loader(range(120), 2, 5, subset_size=20, seed=0).member_indices(1).tolist()
    assert bags.out_of_bag(1).tolist() == [index for index in range(120) if index // 3 not in drawn // 3]
    with pytest.raises(ValueError, match="each of the pipe's 40 group.*subset_size"):
        stacked_batch_loader(pipe, 2, 5, subset_size=118).out_of_bag(0)


@pytest.mark.parametrize("seed", [None, 1])
def test_members_that_were_named_cannot_change_in_a_resume(seed):
    saved = stacked_batch_loader(range(20), 2, 5, subset_size=10, seed=0)
    bags = stacked_batch_loader(range(20), 2, 5, subset_size=10, seed=seed)
    bags.out_of_bag(0)
    with pytest.raises(ValueError, match="Pass seed=0"):
        bags.load_state_dict(saved.state_dict())

    bags = stacked_batch_loader(range(20), 2, 5, subset_size=10, seed=seed)
    bags.as_node().reset(saved.state_dict())
    with pytest.raises(ValueError, match="Pass seed=0"):
        bags.out_of_bag(0)
    bags.load_state_dict(saved.state_dict())
    assert bags.out_of_bag(0).tolist() == saved.out_of_bag(0).tolist()


def test_more_members_than_the_limit_are_refused():
    with pytest.raises(LimitError, match="100,000"):
        stacked_batch_loader(range(20), 10**9, 5)


@pytest.mark.parametrize("make", [stacked_batch_loader, tonicdp.StackedLoader])
def test_a_stacked_loader_shows_and_hands_on_every_argument_of_a_loader(make, monkeypatch):
    plain = inspect.signature(tonicdp.Loader).parameters
    stacked = inspect.signature(make).parameters
    assert plain.keys() - stacked.keys() == {"dataset"}
    changed = {name for name in plain.keys() & stacked.keys() if plain[name].default != stacked[name].default}
    assert changed == {"pipe", "batch_size", "shuffle"}

    class HandedOnError(Exception):
        pass

    def capture(loader, pipe, batch_size, **arguments):
        raise HandedOnError(arguments)

    monkeypatch.setattr(tonicdp.Loader, "__init__", capture)
    apart = {"pipe", "batch_size", "dataset", "sampler", "batch_sampler", "sequential"}
    given = {name: object() for name in plain.keys() - apart}
    with pytest.raises(HandedOnError) as caught:
        make(range(10), 2, 5, **given)
    assert caught.value.args == (given,)
