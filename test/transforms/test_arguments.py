"""A transform's arguments are checked once, and its attributes hold the checked values."""

import dataclasses
from typing import Annotated

import numpy as np
import pytest

from fixtures.events import random_events
from tonicdp import transforms as T


def test_attributes_hold_the_plain_values():
    noise = T.UniformNoise([8, 6], np.array([2.0, 5.0]))
    assert repr(noise) == "UniformNoise(sensor_size=(8, 6, 2), n=(2, 5))"
    assert dataclasses.replace(noise) == noise


@pytest.mark.parametrize(("sensor_size", "after"), [((8, 6, 2), (4, 4, 2)), ((8, 1, 2), (4, 1, 2))])
@pytest.mark.parametrize("kind", [T.CenterCrop, T.RandomCrop, T.EventDownsampling])
def test_one_number_as_a_size_suits_a_sensor_that_is_filled_in_later(kind, sensor_size, after):
    step = kind(T.FROM_PIPE, 4)
    assert T.Compose([T.DropOffSensor(sensor_size), step]).sensor_after(None) == after


def test_a_subclass_that_changes_a_default_keeps_the_check():
    @dataclasses.dataclass(frozen=True)
    class RareFlip(T.RandomFlipPolarity):
        p: float = 0.1

    with pytest.raises(ValueError, match="p must be from 0 to 1"):
        RareFlip(2)


def test_a_users_own_annotations_are_no_checks():
    @dataclasses.dataclass(frozen=True)
    class Unchanged(T.EventTransform):
        note: Annotated[float, str] = 2.0

        def on_events(self, events, params, draws):
            return events

    events = random_events(0)
    assert repr(Unchanged().note) == "2.0"
    assert Unchanged()(events).tolist() == events.tolist()
