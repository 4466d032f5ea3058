"""A chain keeps its plan between reads."""

import gc
import pickle
import weakref

import numpy as np
import pytest

from tonicdp import Loader, as_events, compat
from tonicdp.pipes import Pipe
from tonicdp.transforms import DropEvent, EventTransform, RandomFlipLR, Step, ToImage

SENSOR = (4, 1, 2)


class Dots(Pipe):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return as_events({"x": [self._position(index)], "y": [0], "t": [0], "p": [1]}), index


def test_a_dropped_chain_is_freed_without_the_collector():
    source = Dots()
    chain = source.subset([3, 1]).map(RandomFlipLR(SENSOR, p=1)).map(ToImage(SENSOR))
    assert [np.argmax(image[1]) for image, _ in chain.__getitems__([0, 1])] == [0, 2]
    assert np.argmax(chain[1][0][1]) == 2
    assert len(source.__getitems__([0, 1])) == 2
    gc.disable()
    try:
        watched = weakref.ref(source)
        del source, chain
        assert watched() is None
    finally:
        gc.enable()


def test_an_edit_to_any_stage_shows_in_the_next_read():
    flipped = Dots().map(RandomFlipLR(SENSOR, p=1))
    chain = flipped.map(ToImage(SENSOR))
    loader = Loader(chain, 4)
    assert np.argmax(chain[0][0][1]) == 3
    assert next(iter(loader))[0][0].flatten().argmax() == 4 + 3
    flipped.fn = RandomFlipLR(SENSOR, p=0)
    assert np.argmax(chain[0][0][1]) == 0
    assert next(iter(loader))[0][0].flatten().argmax() == 4 + 0


def test_a_draw_that_nothing_would_read_is_refused():
    class Rate(DropEvent):
        def draw(self, draws):
            return draws.uniform(0, 0.5)

    with pytest.raises(TypeError, match=r"Rate defines draw.*Define on_events too"):
        Rate(0.1)(Dots()[0][0])


def move_right(events, n, ints, floats):
    events.x[:n] += ints[0]
    return n


class MoveRight(EventTransform):
    distance = 0

    def steps(self):
        return [Step(move_right, self.distance)]


def test_a_function_may_set_up_a_later_transform_for_each_sample():
    moving = MoveRight()

    def set_distance(sample):
        moving.distance = 10 * sample[1]
        return sample

    chain = Dots().map(set_distance).map(moving)
    assert [events["x"].item() for events, _ in chain] == [0, 11, 22, 33]
    for _ in range(2):
        assert [events["x"].item() for events, _ in chain.__getitems__(range(4))] == [0, 11, 22, 33]


def test_a_pickled_step_leaves_its_address_behind():
    step = Step(move_right, 5)
    address = step.kernel.address
    assert address.to_bytes(8, "little").rstrip(b"\0") not in pickle.dumps(step)
    moving = MoveRight()
    moving.steps = lambda: [pickle.loads(pickle.dumps(step))]
    assert moving(Dots()[1][0])["x"].tolist() == [6]


def test_a_target_that_is_refilled_for_each_sample_is_not_mixed_up():
    class Refilling(Dots):
        target_kinds = {"eye": "points"}
        target = {"eye": np.zeros((1, 2))}

        def __getitem__(self, index):
            self.target["eye"][0, 0] = index
            return super().__getitem__(index)[0], self.target

    samples = Refilling().map(RandomFlipLR(SENSOR, p=1)).__getitems__(range(4))
    assert [target["eye"][0, 0] for _, target in samples] == [3, 2, 1, 0]


def test_a_step_of_tonics_compose_may_be_replaced_by_one_that_compares_equal():
    class Add:
        def __init__(self, amount):
            self.amount = amount

        def __eq__(self, other):
            return True

        def __call__(self, value):
            return value + self.amount

    chain = compat.transforms.Compose([Add(1)])
    assert chain(0) == 1
    chain.transforms[0] = Add(2)
    assert chain(0) == 2
