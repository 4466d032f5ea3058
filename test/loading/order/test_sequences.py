import itertools

import numpy as np
import pytest

from fixtures.events import make
from fixtures.functions import Listed
from tonicdp import Loader
from tonicdp.transforms import (
    Compose,
    DropEvent,
    RandomApply,
    RandomFlipLR,
    RandomTimeReversal,
    SliceByEventCount,
)

LENGTHS = [7, 1, 12, 4, 9]


def windows():
    """Window k of sequence s has one event, at time 100 s + k."""
    return Listed([(make(100 * s + np.arange(n)), s) for s, n in enumerate(LENGTHS)]).slice(SliceByEventCount(1))


def steps(loader):
    return [list(zip(x.t.tolist(), x.x.tolist(), begins.tolist(), strict=True)) for x, _, begins in loader]


def loader(**options):
    pipe = windows().map(DropEvent(0)).map(RandomFlipLR((2, 1, 2)))
    return Loader(pipe, 3, **{"sequential": True, "shuffle": True, "seed": 1} | options)


@pytest.mark.parametrize(
    ("ranks", "mode", "total"),
    [(1, {}, 33), (2, {}, 34), (2, {"exactly_once": True}, 33), (2, {"drop_last": True}, 30)],
)
def test_each_row_follows_its_sequence_with_one_flip(ranks, mode, total):
    loaders = [loader(shard=(rank, ranks), **mode) for rank in range(ranks)]
    shares = list(map(steps, loaders))
    assert len({*map(len, shares), *map(len, loaders)}) == 1
    seen = [sample for share in shares for batch in share for sample in batch]
    assert (len(seen), len({t for t, _, _ in seen}), {x for _, x, _ in seen}) == (total, min(total, 33), {0, 1})
    for share in shares:
        assert all(begins for _, _, begins in share[0])
        for earlier, later in itertools.pairwise(share):
            for (before, flipped, _), (t, x, begins) in zip(earlier, later, strict=False):
                assert t % 100 == 0 if begins else (t, x) == (before + 1, flipped)


def test_it_resumes_at_every_step():
    running = loader()
    first = steps(running)
    states = [running.state_dict() for _ in running]
    running.set_epoch(1)
    second = steps(running)
    assert first != second
    for step, state in enumerate(states, 1):
        resumed = loader(seed=None, num_workers=2)
        resumed.load_state_dict(state)
        assert steps(resumed) == second[step:]


def test_it_needs_sequences():
    with pytest.raises(ValueError, match="windows of recordings"):
        Loader(range(9), 3, sequential=True)


@pytest.mark.parametrize("sequential", [True, "whole"])
def test_unshuffled_ranks_give_each_window_once_or_ask(sequential):
    def shares(**choice):
        return [Loader(windows(), 3, sequential=sequential, shard=(rank, 2), **choice) for rank in range(2)]

    choice = {} if sequential is True else {"exactly_once": True}
    assert sorted(index for share in shares(**choice) for index in share.sampler) == list(range(33))
    for share in shares() if choice else ():
        with pytest.raises(ValueError, match="exactly_once="):
            list(share)


def test_time_reversal_is_refused_wherever_it_is():
    reversal = RandomTimeReversal()
    for step in reversal, Compose([DropEvent(0), RandomApply(reversal, 0.5)]):
        with pytest.raises(ValueError, match="RandomTimeReversal.*Remove it"):
            Loader(windows().map(step).subset(range(9)).map(DropEvent(0)), 3, sequential=True)
    with pytest.raises(ValueError, match="RandomTimeReversal"):
        Loader(windows(), 3, sequential=True, batch_transform=reversal)


class Labelled(Listed):
    """Windows of 50 µs that end at each sequence's label times."""

    def __init__(self, **times):
        super().__init__([name for name, ends in times.items() for _ in ends])
        self.ends = np.concatenate(list(times.values()))

    @property
    def metadata(self):
        return {"sequence": np.array(self.samples), "start_us": self.ends - 50, "end_us": self.ends}


SLOW, FAST = [1_000, 2_000, 3_000, 4_000, 9_000], range(100, 2_000, 100)


def test_a_sequences_resets_do_not_depend_on_its_neighbours():
    for pipe in Labelled(slow=SLOW), Labelled(fast=FAST, slow=SLOW):
        begins = [flags.item() for name, flags in Loader(pipe, sequential=True) if name == "slow"]
        assert begins == [True, False, False, False, True]


def test_a_checkpoint_that_pooled_the_steps_resumes_as_it_ran():
    loader = Loader(Labelled(fast=FAST, slow=SLOW), sequential=True)
    with pytest.warns(UserWarning, match="all sequences together"):
        loader.load_state_dict(loader.state_dict() | {"starts": 6, "step": 19})
    assert [flags.item() for _, flags in loader] == [True] * 5
