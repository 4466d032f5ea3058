"""The generators that kernels run give NumPy's numbers, and each sample keeps its own."""

import numpy as np
import pytest
import torch

from fixtures.archives import write
from fixtures.events import SENSOR, assert_same, random_events
from fixtures.inputs import Listed
from tonicdp import Loader, rng
from tonicdp import transforms as T
from tonicdp._base.random import generator
from tonicdp.batch import KeyedDraws
from tonicdp.pipes import FileReader, FolderLister, Index

KEYS = [("key", number) for number in range(12)]
# Sizes just over half of a word's range reject nearly half of their draws.
SIZES = [1, 2, 3, 255, 2**16 + 1, 2**31 + 1, 2**32 - 1, 2**32, 2**32 + 1, 2**62 + 1, 2**63 - 1]


def numpys():
    return [generator(*key) for key in KEYS]


def test_floats_are_numpys():
    draws, own, counts = KeyedDraws(KEYS), numpys(), np.arange(len(KEYS)) * 50
    assert draws.random().tolist() == [each.random() for each in own]
    assert_same(draws.random(counts), np.concatenate([each.random(n) for each, n in zip(own, counts, strict=True)]))


@pytest.mark.parametrize("size", SIZES)
def test_bounded_integers_are_numpys(size):
    draws, own, counts = KeyedDraws(KEYS), numpys(), np.arange(len(KEYS)) * 7
    for _ in range(2):  # An odd count leaves half a word for the next call.
        expected = [each.integers(size, size=n) for each, n in zip(own, counts, strict=True)]
        assert_same(draws.integers(size, counts), np.concatenate(expected))
    assert draws.random().tolist() == [each.random() for each in own]


@pytest.mark.parametrize("seed", range(5))
def test_any_mix_of_kernels_and_loans_is_one_stream(seed):
    random, draws, everyone = np.random.default_rng(seed), KeyedDraws(KEYS), numpys()
    for way in random.integers(5, size=60):
        rows = np.flatnonzero(random.random(len(KEYS)) < 0.7)
        some, counts, sizes = draws[rows], random.integers(4, size=len(rows)), random.choice(SIZES, len(rows))
        own = [(everyone[row], n, size) for row, n, size in zip(rows, counts, sizes, strict=True)]
        if way == 0:
            actual, expected = [some.random(counts)], [each.random(n) for each, n, _ in own]
        elif way == 1:
            actual, expected = [some.integers(sizes, counts)], [each.integers(size, size=n) for each, n, size in own]
        elif way == 2:
            actual, expected = [some.normal(counts)], [each.standard_normal(n) for each, n, _ in own]
        elif way == 3:
            actual = some.each(lambda n: rng().random(n, np.float32), counts)
            expected = [each.random(n, np.float32) for each, n, _ in own]
        else:
            actual = some.each(lambda n: rng().integers(10, size=n), counts)
            expected = [each.integers(10, size=n) for each, n, _ in own]
        assert_same(np.concatenate(actual), np.concatenate(expected))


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
