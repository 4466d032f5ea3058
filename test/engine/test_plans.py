"""A chain keeps its plan between reads."""

import gc
import weakref

import numpy as np
import pytest

from tonicdp import Loader, as_events
from tonicdp.pipes import Pipe
from tonicdp.transforms import DropEvent, RandomFlipLR, ToImage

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
