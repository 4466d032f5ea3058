import itertools
import json
from pathlib import Path

import pytest
import torch
from torch.utils.data import DistributedSampler

from fixtures import torchrun
from tonicdp import Loader, stacked_batch_loader


@pytest.mark.parametrize("ranks", [2, 3])
def test_real_ranks_take_equal_steps_and_cover_the_dataset(ranks, tmp_path):
    torchrun.run(ranks, Path(torchrun.__file__).with_name("rank_job.py"), tmp_path)
    reports = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(ranks)]
    padded, once, stacked = ([batch for each in reports for batch in each[name]] for name in list(reports[1])[:3])
    assert sorted(itertools.chain(*once)) == list(range(25))
    for batches in padded, *zip(*stacked, strict=True):
        seen = list(itertools.chain(*batches))
        assert (set(seen), len(seen)) == (set(range(25)), {2: 26, 3: 27}[ranks])
    assert all(each["cached"] == [[0, label] for label in range(40)] for each in reports)
    assert len((tmp_path / "log").read_text().split()) <= 40 + 6 * ranks  # Each rank adds only its probes.
    assert reports[0]["alone"] == [6 // ranks, 6]

    seeds = reports[0]["seeds"]
    assert all(each["seeds"] == seeds for each in reports)
    assert len(set(seeds)) == len(seeds)
    assert seeds[-1] == int(torch.randint(2**62, (), generator=torch.Generator().manual_seed(100)))
    assert "Pass the same seed=" in reports[1]["timed out"]


@pytest.mark.parametrize("ranks", [2, 3, 5])
@pytest.mark.parametrize("mode", [{}, {"drop_last": True}, {"exactly_once": True}])
def test_shares_of_any_length(ranks, mode):
    for length, size in itertools.product(range(ranks, 32), (3, 4)):
        loaders = [
            Loader(range(length), size, shuffle=True, seed=0, shard=(rank, ranks), **mode) for rank in range(ranks)
        ]
        shares = [[batch.tolist() for batch in loader] for loader in loaders]
        assert len({*map(len, shares), *map(len, loaders)}) == 1
        seen = [index for share in shares for batch in share for index in batch]
        if "drop_last" in mode:
            assert len(seen) == len(set(seen)) == length - length % (size * ranks)
        else:
            assert (len(set(seen)), len(seen)) == (length, length if mode else length + -length % ranks)


def test_a_distributed_sampler_is_not_sharded_again():
    sampler = DistributedSampler(range(8), num_replicas=2, rank=1, shuffle=False)
    assert [batch.tolist() for batch in Loader(range(8), 4, sampler=sampler, shard=(1, 2))] == [[1, 3, 5, 7]]


@pytest.mark.parametrize(
    "make",
    [
        lambda **more: Loader(range(8), 2, shuffle=True, **more),
        lambda **more: Loader(range(8), 2, sampler=range(8), **more),
        lambda **more: Loader(range(8), batch_sampler=[[0], [1]], **more),
        lambda **more: stacked_batch_loader(range(8), 2, 2, subset_size=4, shuffle=False, **more),
    ],
)
def test_with_no_group_a_drawn_order_needs_a_seed_or_a_checkpoint(make):
    loader, seeded = make(shard=(0, 2)), make(shard=(0, 2), seed=5)
    with pytest.raises(ValueError, match="same seed="):
        list(loader)
    loader.load_state_dict(seeded.state_dict())
    assert [batch.tolist() for batch in loader] == [batch.tolist() for batch in seeded]


@pytest.mark.parametrize("ranks", [2, 3, 5])
def test_an_unshuffled_loader_gives_each_sample_once_in_equal_steps_or_asks(ranks):
    def shares(length, size, **choice):
        loaders = [Loader(range(length), size, shard=(rank, ranks), **choice) for rank in range(ranks)]
        return [[batch.tolist() for batch in loader] for loader in loaders]

    for length, size in itertools.product(range(1, 20), (1, 2, 4)):
        once = shares(length, size, exactly_once=True)
        assert sorted(index for share in once for batch in share for index in batch) == list(range(length))
        if len(set(map(len, once))) == 1:
            assert shares(length, size) == once
            continue
        for rank in range(ranks):
            with pytest.raises(ValueError, match="exactly_once=True.*exactly_once=False"):
                iter(Loader(range(length), size, shard=(rank, ranks)))
        assert len(set(map(len, shares(length, size, exactly_once=False)))) == 1


@pytest.mark.parametrize("version", [1, 2])
def test_a_checkpoints_exactly_once_is_adopted_unless_one_was_given(version):
    state = Loader(range(5), shard=(1, 2), exactly_once=False).state_dict() | {"version": version, "step": 1}
    loader = Loader(range(5), shard=(1, 2))
    loader.load_state_dict(state)
    assert torch.cat(list(loader)).tolist() == [3, 0]
    with pytest.raises(ValueError, match="exactly_once was False"):
        Loader(range(5), shard=(1, 2), exactly_once=True).load_state_dict(state)
