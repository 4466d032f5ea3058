"""Draws from global generators, by worker threads and samplers."""

import random
import warnings

import numpy as np
import pytest
import torch

import tonicdp
from fixtures.functions import Numbers
from tonicdp import Loader
from tonicdp.pipes import Mapper
from tonicdp.transforms import ToFrame

GLOBAL_DRAWS = {"torch": lambda: torch.rand(()).item(), "numpy": lambda: np.random.rand(), "random": random.random}


@pytest.mark.parametrize("draw", GLOBAL_DRAWS.values(), ids=GLOBAL_DRAWS)
def test_a_global_draw_in_a_worker_thread_is_warned_about(draw):
    with pytest.warns(UserWarning, match=r"tonicdp\.rng"):
        list(Loader(Mapper(range(8), lambda _: draw()), 2, num_workers=2))


def test_the_global_generators_are_watched_only_around_a_users_code(dataset, monkeypatch):
    looks = []
    monkeypatch.setattr("tonicdp.loading.workers.manager.global_states", lambda: looks.append(1) or "unchanged")
    frames = dataset.map(tonicdp.transforms.DropEvent(0.1)).map(ToFrame(n_time_bins=2))
    assert len(list(Loader(frames, 8, num_workers=1))) == 3 and not looks
    assert list(Loader(frames, 8, num_workers=1, collate_fn=len)) == [8, 8, 7] and looks


def test_the_training_steps_own_draws_are_not_taken_for_a_workers():
    with warnings.catch_warnings(action="error"):
        steps = [[draw() for draw in GLOBAL_DRAWS.values()] for _ in Loader(Numbers(20), 2, num_workers=2)]
    assert len(steps) == 10


class Shuffled:
    def __init__(self, draw):
        self.draw = draw

    def __len__(self):
        return 50

    def __iter__(self):
        return iter(sorted(range(50), key=lambda _: self.draw()))


@pytest.mark.parametrize("draw", [*GLOBAL_DRAWS.values(), lambda: tonicdp.rng().random()])
def test_ranks_share_out_one_sequence_whichever_generator_a_sampler_uses(draw):
    seen = []
    for rank in range(3):
        for seed in torch.manual_seed, np.random.seed, random.seed:
            seed(rank)
        loader = Loader(range(50), 4, sampler=Shuffled(draw), seed=0, shard=(rank, 3), exactly_once=True)
        seen += torch.cat(list(loader)).tolist()
        assert np.random.rand() == np.random.RandomState(rank).rand()
    assert sorted(seen) == list(range(50))


def test_alone_a_sampler_keeps_following_numpys_seed_and_is_warned_about():
    np.random.seed(3)
    with pytest.warns(UserWarning, match="does not follow the loader's seed"):
        (order,) = Loader(range(50), 50, sampler=Shuffled(np.random.rand), seed=0)
    assert order.tolist() == np.argsort(np.random.RandomState(3).rand(50)).tolist()
