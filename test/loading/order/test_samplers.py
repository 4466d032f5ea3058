"""A loader's own sampler, and those that mix datasets."""

import pytest
from torchdata import nodes

from tonicdp import Loader, MultiDataset, MultiDatasetBatchSampler, MultiDatasetSampler, stacked_batch_loader
from tonicdp.loading.order import mixing


@pytest.mark.parametrize(
    "loader",
    [
        Loader(range(11), 4, shuffle=True, seed=0, shard=(1, 2)),
        Loader(range(11), 4, drop_last=True),
        Loader(range(11), 2, sampler=[4, 2, 0]),
        Loader(range(11), batch_sampler=[[1], [5, 3]]),
        stacked_batch_loader(range(11), 2, 3, subset_size=7),
    ],
)
def test_the_sampler_lists_the_indices_of_the_next_pass(loader):
    loader.sampler.set_epoch(3)
    indices, length = list(loader.sampler), len(loader.sampler)
    assert indices == [index for batch in loader for index in batch.flatten().tolist()]
    assert (length, loader.epoch) == (len(indices), 4)


@pytest.mark.parametrize("argument", ["sampler", "batch_sampler"])
def test_the_first_batch_shuffles_only_the_laps_that_it_reaches(monkeypatch, argument):
    shuffles, permutation = [], mixing.permutation
    monkeypatch.setattr(mixing, "permutation", lambda *key: shuffles.append(key) or permutation(*key))
    mix = MultiDataset(range(1_000), range(2), output_strict=False)
    if argument == "sampler":
        loader = Loader(mix, 8, sampler=MultiDatasetSampler(mix, (1, 7), num_samples=80_000))
    else:
        loader = Loader(mix, batch_sampler=MultiDatasetBatchSampler(mix, 8, (1, 7), num_batches=10_000))
    assert len(next(iter(nodes.Loader(loader.as_node())))) == 8
    assert len(shuffles) <= 6
