"""The methods of `Events` that only users' own transforms call."""

import numpy as np

from tonicdp import as_events
from tonicdp.transforms import Events


def two_samples():
    first = as_events({"x": [1, 2, 3], "y": [0, 0, 0], "t": [0, 5, 9], "p": [1, 1, 1]})
    second = as_events({"x": [4, 5], "y": [0, 0], "t": [2, 3], "p": [1, 0]})
    return Events.of(first, first[:0], second)


def has_column(events, row, column):
    return (events["x"] == column + row).any()


def test_reverse_turns_only_the_flagged_samples():
    turned = two_samples().reverse(np.array([False, True, True]))
    assert [sample["x"].tolist() for sample in turned.items()] == [[1, 2, 3], [], [5, 4]]


def test_ask_says_whether_any_sample_answers_yes():
    assert two_samples().ask(has_column, 3)
    assert not two_samples().ask(has_column, 4)
