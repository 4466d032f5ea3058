import numpy as np
import pytest
import torch

import tonicdp
from fixtures.events import make, random_events
from tonicdp import Loader
from tonicdp.transforms import (
    Compose,
    DropEvent,
    RandomCrop,
    RandomFlipLR,
    SameDraw,
    SpatialJitter,
    TimeJitter,
    ToImage,
)

SENSOR = (34, 34, 2)
AUGMENT = Compose([DropEvent((0.1, 0.5)), SpatialJitter(SENSOR), RandomFlipLR(SENSOR), TimeJitter(99), ToImage(SENSOR)])


@pytest.mark.parametrize(("workers", "method"), [(1, "thread"), (3, "thread"), (2, "process")])
def test_one_seed_fixes_the_augmentations_for_any_workers(dataset, workers, method):
    pipe = dataset.subset([0] * 6).map(AUGMENT)

    def two_epochs(seed, **options):
        np.random.seed(workers * len(options))
        loader = Loader(pipe, 4, seed=seed, **options)
        return torch.cat([x for _ in range(2) for x, _ in loader])

    alone = two_epochs(0)
    assert torch.equal(alone, two_epochs(0, num_workers=workers, method=method))
    assert len(torch.cat([alone, two_epochs(1)]).unique(dim=0)) == 24


def test_outside_a_loader_numpys_seed_decides(dataset):
    def augmented(seed):
        np.random.seed(seed)
        return AUGMENT(dataset[0][0]).tolist()

    list(Loader(dataset.map(AUGMENT), 8))
    assert augmented(1) == augmented(1) != augmented(2)


def shift(events):
    return make(events["t"], events["x"] + tonicdp.rng().integers(100), events["y"])


@pytest.mark.parametrize("step", [RandomCrop(SENSOR, 30), SameDraw(shift), SameDraw(Compose([DropEvent(0.5), shift]))])
def test_a_stereo_pair_shares_its_draws(step):
    left, right = make(range(10), 15, 15), make(range(50), 15, 15)
    transform, places = Compose([DropEvent(0.2), step]), set()
    np.random.seed(0)
    for _ in range(20):
        (a, b), target = transform(((left, right), 3))
        named = transform({"left": left, "right": right})
        assert (a["x"][0], a["y"][0], target) == (b["x"][0], b["y"][0], 3)
        assert named["left"]["x"][0] == named["right"]["x"][0]
        places.add(a["x"][0])
    assert len(places) > 2


def test_streams_reach_the_batch_side_by_side():
    pair = random_events(0), random_events(1)
    (((left, right), _),) = Loader(tonicdp.pipes.Mapper([(pair, 0)], ToImage(SENSOR), input_col=0), 1)
    assert [left[0].tolist(), right[0].tolist()] == [image.tolist() for image in ToImage(SENSOR)(pair)]
