"""A pickle names a class by its module, so a transform has to stay findable where a release had it."""

import pickle

import pytest

from tonicdp import transforms


@pytest.mark.parametrize(
    ("module", "name"),
    [("geometry", "Downsample"), ("geometry", "EventDownsampling"), ("timing", "RandomTimeReversal")],
)
def test_a_class_that_has_moved_is_found(module, name):
    assert pickle.loads(f"ctonicdp.transforms.{module}\n{name}\n.".encode()) is getattr(transforms, name)
