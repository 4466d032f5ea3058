"""Targets in the forms that users' own datasets give them."""

from typing import Any, NamedTuple

import numpy as np
import pytest
import torch

from fixtures.events import make
from fixtures.functions import Listed
from tonicdp import transforms as T
from tonicdp.errors import EventError

SENSOR = (12, 8, 2)


class Truth(NamedTuple):
    corners: Any
    labels: Any
    mask: Any = None


def flipped(target, kinds):
    return T.RandomFlipLR(SENSOR, 1, kinds=kinds)((make([0], 5, 3), target))[1]


def test_a_named_tuples_fields_are_names():
    mask = np.arange(96).reshape(8, 12)
    moved = flipped(Truth(np.array([[1, 2, 3, 4]]), np.arange(4), mask), {"corners": "xyxy", "labels": None})
    assert type(moved) is Truth
    assert moved.corners.tolist() == [[9, 2, 11, 4]]
    assert moved.labels.tolist() == [0, 1, 2, 3]
    np.testing.assert_array_equal(moved.mask, mask[:, ::-1])


@pytest.mark.parametrize(("kind", "count"), [("xyxy", 1), ("xyxy", 4), ("points", 2), ("points", 3)])
def test_labels_in_a_tuple_are_not_taken_for_what_lies_beside_them(kind, count):
    with pytest.raises(EventError, match="dict or a named tuple"):
        flipped((np.ones((count, 4)), np.arange(count)), {1: kind})


def test_a_tuple_may_hold_several_arrays_of_one_kind():
    left, right = flipped((np.array([1.0, 2.0]), np.array([3.0, 4.0])), {1: "points"})
    assert (left.tolist(), right.tolist()) == ([10, 2], [8, 4])


def test_an_empty_list_of_objects_need_not_have_their_names():
    kinds = {"bbox": "xywh"}
    assert flipped([{"bbox": [1, 2, 3, 4]}], kinds) == [{"bbox": [8, 2, 3, 4]}]
    assert flipped([], kinds) == []
    assert flipped({"objects": []}, kinds) == {"objects": []}


def test_a_number_that_is_declared_to_depend_on_the_view_stops_the_chain():
    with pytest.raises(EventError, match="pose"):
        flipped(0.3, {1: "pose"})
    assert flipped(0.3, {1: None}) == 0.3


def test_text_in_an_array_of_objects_is_fixed():
    assert flipped({"names": np.array(["car", "bus"], object)}, None)["names"].tolist() == ["car", "bus"]


def test_points_of_bfloat16_move_and_keep_their_type():
    moved = flipped(torch.tensor([[1, 2]], dtype=torch.bfloat16), {1: "points"})
    assert (moved.dtype, moved.tolist()) == (torch.bfloat16, [[10, 2]])


@pytest.mark.parametrize("kind", ["track", "series"])
@pytest.mark.parametrize("step", [T.Compose([T.ToFrame(SENSOR, event_count=1), T.KeepFrames(2)]), T.RandomEventRun(2)])
def test_keeping_a_part_of_the_time_refuses_a_row_for_each_step(step, kind):
    pipe = Listed([(make([0, 1, 2], 5, 3), np.ones((3, 2)))])
    pipe.target_kinds = {1: kind}
    with pytest.raises(EventError, match="input_col=0"):
        pipe.map(step)
    assert list(map(len, pipe.map(step, input_col=0)[0])) == [2, 3]
