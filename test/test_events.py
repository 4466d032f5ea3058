import numpy as np
import pytest
import torch

from fixtures.events import XYTP, assert_same, make, random_events
from tonicdp import EVENT_DTYPE, EventBatch, as_events
from tonicdp.batch.tensors import _narrowest
from tonicdp.errors import EventError


def test_native_events_pass_through():
    events = random_events(0)
    assert EVENT_DTYPE == XYTP
    assert as_events(events) is events


def test_any_order_and_type_of_field():
    brought = np.array([(True, 7, 2, 1.0)], [("p", "?"), ("t", ">u8"), ("y", "u1"), ("x", "f2")])
    assert_same(as_events(brought), make([7], 1, 2, 1))
    assert_same(as_events(brought.reshape(1, 1)), make([7], 1, 2, 1))


def test_a_title_names_a_field_too():
    brought = np.array([(7, 1, 2, True)], [("t", "u8"), ("x", "u2"), ("y", "u2"), (("p", "on"), "?")])
    assert_same(as_events(brought), make([7], 1, 2, 1))


def test_signed_polarity_leaves_the_input_alone():
    events = make([1, 2], p=[-1, 1])
    assert as_events(events)["p"].tolist() == [0, 1]
    assert events["p"].tolist() == [-1, 1]


def test_extra_fields_follow_and_y_may_be_absent():
    events = as_events({"weight": np.float32([0.5]), "p": [1], "t": [3], "x": [2]})
    assert events.dtype == [("x", "i8"), ("t", "i8"), ("p", "i8"), ("weight", "f4")]
    assert events.tolist() == [(2, 3, 1, 0.5)]


@pytest.mark.parametrize(
    ("brought", "message"),
    [
        (make([0.25], t_type=float), "microseconds"),
        (make([np.nan], t_type=float), "microseconds"),
        (make([0], x=0.5, x_type=float), "'x'"),
        (make([2**63], t_type=np.uint64), "too large"),
        (make([0], p=-2), "polarity"),
        (make([0], p=None), r"lack \['p'\]"),
        (np.zeros((5, 4)), "structured array"),
        ({"x": [1], "t": [1, 2], "p": [1]}, "one length"),
        ({"x": ["a"], "t": [1], "p": [1]}, "number"),
    ],
)
def test_what_is_not_events_is_refused(brought, message):
    with pytest.raises(EventError, match=message):
        as_events(brought)


@pytest.mark.parametrize("y", [1, None])
def test_a_batch_gives_its_samples_back(y):
    recordings = [make([1, 2], 3, y), make([], y=y), make([2**60], 5, y, 0)]
    batch = EventBatch.from_events(recordings)
    assert batch.t.tolist() == [1, 2, 2**60]
    assert batch.offsets.tolist() == [0, 2, 2, 3]
    assert batch.lengths.tolist() == [2, 0, 1]
    assert batch.sample_index.tolist() == [0, 0, 2]
    assert repr(batch) == "EventBatch(3 samples, 3 events, device='cpu')"
    for got, written in zip(batch, recordings, strict=True):
        assert_same(got, written)
    assert_same(batch[-1], recordings[-1])


def test_a_batch_refuses_mixed_sensors():
    with pytest.raises(EventError, match="one set of fields"):
        EventBatch.from_events([make([1]), make([1], y=None)])


def test_columns_travel_narrow_and_arrive_wide():
    values = {255: torch.uint8, -1: torch.int16, 2**15: torch.int32, 2**31: torch.int64}
    assert {value: _narrowest(torch.tensor([0, value])).dtype for value in values} == values
    moved = EventBatch.from_events([make([1, 2])]).to("meta")
    assert (moved.device.type, moved.x.dtype) == ("meta", torch.int64)
