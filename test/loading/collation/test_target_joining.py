"""Batches of targets in the forms that users' own datasets give them."""

from typing import Any, NamedTuple

import numpy as np
import pytest

from fixtures.events import make
from fixtures.functions import Listed
from tonicdp import Loader, collate, stacked_batch_loader
from tonicdp.transforms import SliceByTime

FRAMES = np.ones((2, 3))


class Truth(NamedTuple):
    words: Any
    steps: Any


def test_a_named_tuples_fields_are_names_also_in_a_stacked_loader():
    samples = [(np.ones((size, 3)), Truth(np.full(3 - size, 7), np.full(size, 5))) for size in (1, 2)]
    arguments = {"target_pad_value": {"words": -1, "steps": -2}, "step_targets": ["steps"], "batch_first": False}
    _, target = collate(samples, **arguments)
    assert target.words.tolist() == [[7, 7], [7, -1]]
    assert target.steps.tolist() == [[5, 5], [-2, 5]]

    loader = stacked_batch_loader(samples, ncopies=4, batch_size=1, seed=0, batch_transform=tuple, **arguments)
    _, target = next(iter(loader))
    assert set(target.words.unique().tolist()) == {-1, 7}
    assert set(target.steps.unique().tolist()) == {-2, 5}


def test_boxes_keep_a_valid_field_of_their_own():
    dtype = [(name, "f4") for name in (*"xywh", "valid")]
    boxes = np.array([(1, 1, 1, 1, 0), (1, 1, 1, 1, 1)], dtype)
    _, target = collate([(FRAMES, boxes), (FRAMES, boxes[1:])])
    assert target["valid"].tolist() == [[False, True], [True, False]]


@pytest.mark.parametrize("value", [3, np.ones(2)])
@pytest.mark.parametrize("gap", [0, 1])
def test_none_among_numbers_is_refused_in_any_order(value, gap):
    samples = [(FRAMES, None if position == gap else value) for position in range(2)]
    with pytest.raises(ValueError, match=f"sample {gap} of the batch has None"):
        collate(samples)


def test_a_list_of_a_number_and_a_text_is_joined_item_by_item():
    _, (labels, names) = collate([(FRAMES, [1, "a"]), (FRAMES, [2, "b"])])
    assert (labels.tolist(), names) == ([1, 2], ["a", "b"])


def test_step_targets_may_go_with_any_array_of_the_data():
    samples = [({"features": np.ones(7), "frames": np.ones((size, 3))}, np.full(size, 5)) for size in (1, 2)]
    _, target = collate(samples, step_targets=True, target_pad_value=-1, batch_first=False)
    assert target.tolist() == [[5, 5], [-1, 5]]


def test_a_short_clip_with_timed_points_joins_a_full_one():
    points = np.array([(5, 1, 1), (15, 2, 2), (25, 3, 3)], [(name, "i8") for name in "txy"])
    recordings = Listed([(make(list(range(31)), 0, 0), {"eye": points})])
    recordings.target_kinds = {"eye": "points"}
    [(_, target)] = Loader(recordings.slice(SliceByTime(10)).clips(2), 2)
    assert target["padded"].tolist() == [[False, False], [False, True]]
    assert [[rows["t"].tolist() for rows in step] for step in target["eye"]] == [[[5], [25]], [[15], []]]
