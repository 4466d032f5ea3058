"""Resuming with another number of ranks or another batch size."""

import itertools
import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler

from fixtures import torchrun
from fixtures.functions import Numbers, listed
from release import order_cases
from release.pinning import pinned
from tonicdp import Loader, MultiDataset, MultiDatasetSampler, stacked_batch_loader
from tonicdp.loading.order.epochs import Shard
from tonicdp.nodes import Stack


def mixed(length, size, **options):
    pipe = MultiDataset(Numbers(length), Numbers(3))
    return Loader(pipe, size, sampler=MultiDatasetSampler(pipe, (2, 1)), **options)


KINDS = {
    "in order": lambda length, size, **options: Loader(Numbers(length), size, **options),
    "shuffled": lambda length, size, **options: Loader(Numbers(length), size, shuffle=True, **options),
    "sampler": lambda length, size, **options: Loader(
        Numbers(length), size, sampler=RandomSampler(range(length), True, length + 2), **options
    ),
    "mixing": mixed,
    "stacked": lambda length, size, **options: stacked_batch_loader(
        Numbers(length), 2, size, replacement=True, **options
    ),
}


def samples(batches):
    """Each sample's index and draw. In an ensemble, those are lists with an entry for each member."""
    return [
        pair
        for indices, draws in listed(batches)
        for pair in zip(np.transpose(indices).tolist(), np.transpose(draws).tolist(), strict=True)
    ]


def interleaved(shares):
    return [sample for row in itertools.zip_longest(*shares) for sample in row if sample is not None]


def as_version(state, version):
    """The state as an earlier release wrote it."""
    return {name: value for name, value in state.items() if name not in ("samples_done", "start")} | {
        "version": version
    }


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("ending", ["padded", "exactly_once", "drop_last"])
def test_runs_of_any_shapes_give_one_epoch_together(kind, ending):
    options = {"exactly_once": ending == "exactly_once", "drop_last": ending == "drop_last"}
    rng = random.Random(f"{kind} {ending}")
    for seed in range(20):
        length = rng.randint(1, 40)
        whole = KINDS[kind](length, 1000, seed=seed)
        epoch = samples(whole)
        following = samples(whole)
        seen = []
        state = None
        for run in range(4):
            if run == 0 or rng.random() < 0.8:
                ranks = rng.randint(1, 4)
                size = rng.randint(1, 4)
            loaders = [KINDS[kind](length, size, seed=seed, shard=(rank, ranks), **options) for rank in range(ranks)]
            if state:
                for loader in loaders:
                    loader.load_state_dict(state)
            if run == 3:
                break
            passes = [iter(loader) for loader in loaders]
            steps = min(rng.randint(0, 4), len(loaders[0]) - loaders[0].state_dict()["step"])
            seen += interleaved(samples(itertools.islice(batches, steps)) for batches in passes)
            state = loaders[0].state_dict()
            del seen[len(epoch) :]  # The padding.
            assert seen == epoch[: state["samples_done"]]
            if run == 0:
                state = rng.choice([state, as_version(state, 1), as_version(state, 2)])

        left = epoch[len(seen) :]
        first_step = loaders[0].state_dict()["step"]
        shares = [list(loader) for loader in loaders]
        rest = interleaved(map(samples, shares))
        if ending == "drop_last":
            assert rest == left[: len(left) - len(left) % (ranks * size)]
        elif ending == "exactly_once":
            assert rest == left
        else:
            assert rest[: len(left)] == left
            padding = [index for index, _ in rest[len(left) :]]
            assert padding == [epoch[number % len(epoch)][0] for number in range(-len(left) % ranks)]
        if ending != "exactly_once" or (size > 1 and len(left) >= ranks):
            assert {first_step + len(share) for share in shares} == {len(loaders[0])}

        assert {loader.epoch for loader in loaders} == {1}
        count = len(following) - (len(following) % (ranks * size) if ending == "drop_last" else 0)
        assert interleaved(map(samples, loaders))[:count] == following[:count]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_state_from_within_a_last_batch_that_was_cut_in_two(version):
    stopped = [Loader(range(7), 2, shard=(rank, 3), exactly_once=True) for rank in range(3)]
    assert [next(iter(loader)).tolist() for loader in stopped] == [[0, 3], [1], [2]]
    for loader in stopped:
        state = loader.state_dict()
        resumed = Loader(range(7), 5)
        resumed.load_state_dict(state if version == 3 else as_version(state, version))
        assert [batch.tolist() for batch in resumed] == [[4, 5, 6]]


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_what_a_release_saved_resumes_in_another_shape(release):
    def rest(pin, ranks):
        shares = []
        for rank in range(ranks):
            loader = Loader(order_cases.numbered(11), 3, shuffle=True, shard=(rank, ranks), exactly_once=True)
            loader.load_state_dict(pin["state"])
            shares.append([index for batch in loader for index in batch.tolist()])
        return interleaved(shares)

    pins = pinned("checkpoints")
    alone = pins[release, "shuffled: mid-epoch"]
    left = [index for batch in alone["then"][0] for index in batch]
    assert rest(alone, 3) == left
    # With the same seed, two ranks had seen four samples more.
    assert rest(pins[release, "sharded with padding: mid-epoch"], 1) == left[4:]


def test_a_stored_state_of_format_3_keeps_its_meaning():
    state = {"version": 3, "seed": 0, "epoch": 1, "step": 1, "samples_done": 7, "start": 3, "length": 12}
    state |= {"batch_size": 2, "shuffle": False, "drop_last": False, "exactly_once": False, "member": 0}
    state |= {"world_size": 2}
    loader = Loader(range(12), 2, shard=(1, 2))
    loader.load_state_dict(state)
    assert [batch.tolist() for batch in loader] == [[8, 10], [0]]
    loader = Loader(range(12), 4)
    loader.load_state_dict(state)
    assert [batch.tolist() for batch in loader] == [[7, 8, 9, 10], [11]]


def saved_after_a_step(loader):
    next(iter(loader))
    return loader.state_dict()


class NoLength:
    def __iter__(self):
        return iter(range(12))


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda size, shard: Loader(order_cases.sequences(), size, sequential=True, shard=shard), "is sequential"),
        (
            lambda size, shard: Loader(range(12), batch_sampler=BatchSampler(range(12), size, False), shard=shard),
            "batch sampler decides|sampler_length",
        ),
        (
            lambda size, shard: Loader(range(12), size, sampler=DistributedSampler(range(12), 2, 0), shard=shard),
            "share by itself",
        ),
        (lambda size, shard: Loader(range(12), size, sampler=NoLength(), shard=shard), "no length"),
    ],
)
def test_loaders_that_cannot_change_their_shape_refuse(build, reason):
    state = saved_after_a_step(build(2, False))
    assert state["samples_done"] is None
    for other in build(3, False), build(2, (0, 2)):
        with pytest.raises(ValueError, match=reason):
            other.load_state_dict(state)


@pytest.mark.parametrize("damage", [{"samples_done": 13}, {"samples_done": -1}, {"batch_size": 3, "start": 9}])
def test_a_place_outside_the_epoch_is_refused(damage):
    with pytest.raises(ValueError, match="samples_done|before its start"):
        Loader(range(12), 3).load_state_dict(saved_after_a_step(Loader(range(12), 2)) | damage)


def test_a_rest_that_would_leave_a_rank_waiting_asks_for_exactly_once():
    state = saved_after_a_step(Loader(range(12), 10))
    with pytest.raises(ValueError, match="exactly_once=False"):
        Loader(range(12), 2, shard=(2, 3)).load_state_dict(state)
    for exactly_once, expected in (False, [[0]]), (True, []):
        loader = Loader(range(12), 2, shard=(2, 3), exactly_once=exactly_once)
        loader.load_state_dict(state)
        assert [batch.tolist() for batch in loader] == expected
        assert loader.epoch == 1


def test_ranks_may_start_after_the_state_is_loaded(monkeypatch):
    loader = Loader(range(13), 3)
    loader.load_state_dict(saved_after_a_step(Loader(range(13), 3)))
    monkeypatch.setattr(Shard, "of_process", lambda: Shard(1, 2))
    assert [batch.tolist() for batch in loader] == [[4, 6, 8], [10, 12]]


def test_a_sampler_that_draws_from_numpy_goes_on_with_one_rank():
    class FromNumpy(list):
        def __iter__(self):
            return iter(np.random.permutation(len(self)).tolist())

    def build(shard):
        return Loader(range(20), 3, sampler=FromNumpy(range(20)), seed=0, shard=shard)

    stopped = [build((rank, 2)) for rank in range(2)]
    seen = [next(iter(loader)) for loader in stopped]
    resumed = build(False)
    resumed.load_state_dict(stopped[0].state_dict())
    assert sorted(torch.cat([*seen, *resumed]).tolist()) == list(range(20))


def test_nodes_resume_with_other_batch_sizes():
    def build(size):
        return Stack(*(Loader(range(first, first + 10), size).as_node() for first in (0, 10)))

    first = build(1)
    next(first)
    second = build(4)
    second.reset(first.state_dict())
    assert next(second).tolist() == [[1, 2, 3, 4], [11, 12, 13, 14]]
    third = build(3)
    third.reset(second.state_dict())
    assert [batch[1].tolist() for batch in third] == [[15, 16, 17], [18, 19]]
    third.reset()
    assert next(third)[0].tolist() == [0, 1, 2]


def test_a_job_that_is_killed_on_three_ranks_ends_its_epoch_on_two(tmp_path):
    def logged(ranks):
        logs = [(tmp_path / f"{ranks}-{rank}.jsonl").read_text().splitlines() for rank in range(ranks)]
        return interleaved([pair for line in log for pair in zip(*json.loads(line), strict=True)] for log in logs)

    job = Path(torchrun.__file__).with_name("killed_job.py")
    with torchrun.start(3, job, tmp_path) as killed:
        try:
            output, _ = killed.communicate(timeout=200)
        finally:
            killed.terminate()
    assert "SIGKILL" in output, output
    torchrun.run(2, job, tmp_path)

    seed = torch.load(tmp_path / "loader.pt", weights_only=True)["seed"]
    epoch = samples(Loader(Numbers(41), 41, shuffle=True, seed=seed))
    *seen, padding = logged(3) + logged(2)
    assert len(logged(3)) == 24
    assert seen == epoch
    assert sorted(index for index, _ in seen) == list(range(41))
    assert padding[0] == epoch[0][0]


def test_exactly_once_may_change_for_ranks_that_start_after_the_state_is_loaded(monkeypatch):
    state = saved_after_a_step(Loader(range(6), 1))
    loader = Loader(range(6), 1, exactly_once=False)
    loader.load_state_dict(state)
    monkeypatch.setattr(Shard, "of_process", lambda: Shard(1, 2))
    assert [batch.item() for batch in loader] == [2, 4, 0]


def test_what_drop_last_left_out_is_given_if_it_fills_a_smaller_batch():
    stopped = Loader(range(7), 4, drop_last=True)
    states = [stopped.state_dict() for _ in stopped]
    resumed = Loader(range(7), 2, drop_last=True)
    resumed.load_state_dict(states[-1])
    assert [batch.tolist() for batch in resumed] == [[4, 5]]
