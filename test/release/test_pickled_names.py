"""A pickle names a class by its module, so a transform has to stay findable where release 0.2.0 had it."""

import pickle

import pytest

from fixtures.events import random_events
from tonicdp import transforms


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("downsampling", "Downsample"),
        ("downsampling", "EventDownsampling"),
        ("timing", "RandomTimeReversal"),
    ],
)
def test_a_class_is_found_where_a_release_had_it(module, name):
    assert pickle.loads(f"ctonicdp.transforms.{module}\n{name}\n.".encode()) is getattr(transforms, name)


def test_the_raw_arguments_of_a_stored_pickle_are_normalised():
    # TimeSkew(2.0, 5.0), as release 0.2.0 pickled it.
    stored = (
        b"\x80\x02ctonicdp.transforms.timing\nTimeSkew\nq\x00)\x81q\x01}q\x02(X\x0b\x00\x00\x00coefficientq\x03"
        b"G@\x00\x00\x00\x00\x00\x00\x00X\x06\x00\x00\x00offsetq\x04G@\x14\x00\x00\x00\x00\x00\x00"
        b"X\n\x00\x00\x00_argumentsq\x05}q\x06(h\x03K\x02h\x04K\x05uub."
    )
    skew = pickle.loads(stored)
    assert repr(skew) == "TimeSkew(coefficient=2, offset=5)"

    events = random_events(0)
    events["t"] += 2**58  # Only whole numbers scale such times exactly.
    assert skew(events)["t"].tolist() == (events["t"] * 2 + 5).tolist()
