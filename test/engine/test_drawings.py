"""Frames that are not drawn yet can be converted and joined, whichever steps made them."""

import numpy as np
import pytest

from fixtures.inputs import SENSOR, Listed, samples
from tonicdp import Loader, MultiDataset
from tonicdp import transforms as T

FRAMES = T.ToFrame(SENSOR, n_time_bins=3)
FLAGS = T.ToFrame(SENSOR, n_time_bins=3, dtype=bool, clip=1)
#: It changes nothing, but draws the frames before it.
KEEP_ALL = T.KeepFrames(3)
AS_FLOATS = T.NumpyAsType(np.float32)
RECORDINGS = samples("plain", 4)


def assert_loads(pipe, expected):
    """Check two epochs, as the first batch is read in parts, and both ways of collating."""
    stacked = Loader(pipe, len(pipe))
    listed = Loader(pipe, len(pipe), collate_fn=list)
    for _ in range(2):
        ((batch, _),) = stacked
        (batch_of_samples,) = listed
        is_views = isinstance(batch, tuple | list)
        np.testing.assert_array_equal(np.stack(batch, 1) if is_views else batch, expected)
        np.testing.assert_array_equal([np.asarray(data) for data, _ in batch_of_samples], expected)


@pytest.mark.parametrize("convert", [T.ToTensor(), AS_FLOATS], ids=repr)
def test_frames_are_converted_after_their_pixels_were_moved(convert):
    pipe = Listed(RECORDINGS).map(FRAMES).map(T.RandomFlipLR(SENSOR, 1)).map(convert)
    assert_loads(pipe, [FRAMES(events)[..., ::-1] for events, _ in RECORDINGS])


def test_flags_that_are_drawn_join_flags_that_are_not():
    flags = Listed(RECORDINGS).map(FLAGS)
    assert_loads(MultiDataset(flags, flags.map(KEEP_ALL)), [FLAGS(events) for events, _ in RECORDINGS] * 2)


def test_views_of_converted_flags_are_joined():
    view = [FLAGS, KEEP_ALL, AS_FLOATS]
    pipe = Listed(RECORDINGS).map(T.Views(view, view))
    assert_loads(pipe, [[FLAGS(events)] * 2 for events, _ in RECORDINGS])
