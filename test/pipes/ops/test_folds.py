"""`folds`: each sample is held out once, and no group or event is on both sides."""

import pickle

import numpy as np
import pytest

from fixtures.events import make
from tonicdp import as_pipe, graph
from tonicdp.pipes import Fold, Subset
from tonicdp.transforms import DropEvent, SliceByTime


def numbered(labels, **metadata):
    """Recordings of 100 events, of which no two have the same time."""
    pipe = as_pipe([(make(1000 * index + np.arange(100)), label) for index, label in enumerate(labels)])
    pipe.classes = [f"class {label}" for label in range(max(labels) + 1)]
    pipe.metadata = metadata
    return pipe


def times(pipe):
    return sorted(time for events, _ in pipe for time in events["t"].tolist())


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("stratify", [False, True])
@pytest.mark.parametrize("is_sliced", [False, True])
def test_each_sample_is_held_out_once_and_trained_on_otherwise(seed, stratify, is_sliced):
    pipe = numbered([index % 2 for index in range(17 + seed)])
    if is_sliced:
        pipe = pipe.slice(SliceByTime(50))
    k = 3 + seed
    folds = pipe.folds(k, stratify=stratify, seed=seed)
    assert len(folds) == k
    assert sorted(time for _, held_out in folds for time in times(held_out)) == times(pipe)
    for training, held_out in folds:
        assert sorted(times(training) + times(held_out)) == times(pipe)
        assert not {time // 1000 for time in times(training)} & {time // 1000 for time in times(held_out)}
    counts = [held_out.class_counts() if stratify else len(held_out) for _, held_out in folds]
    assert np.ptp(counts, axis=0).max() <= (2 if is_sliced else 1)


def test_the_seed_decides_the_folds():
    pipe = numbered([0] * 12)
    first, again, other = (times(pipe.folds(3, seed=seed)[0][1]) for seed in (1, 1, 2))
    assert first == again != other


def test_with_no_k_each_group_is_left_out_in_the_order_of_its_value():
    pipe = numbered([0, 1] * 6, speaker=np.repeat(["eve", "ann", "bob"], 4))
    by_column = pipe.folds(by="speaker")
    pipe.group_by = "speaker"
    for folds in by_column, pipe.folds():
        assert [held_out.metadata["speaker"].tolist() for _, held_out in folds] == [
            [name] * 4 for name in ("ann", "bob", "eve")
        ]
        assert [len(training) for training, _ in folds] == [8, 8, 8]
    assert len(pipe.folds(6, by="sample")) == 6


def test_one_recording_is_cut_in_time_and_training_keeps_clear_of_what_is_held_out():
    pieces = numbered([0]).slice(SliceByTime(20, overlap=10))
    assert len(pieces) == 8
    folds = pieces.folds(3)
    starts = [[events["t"][0] for events, _ in part] for pair in folds for part in pair]
    assert starts[1::2] == [[0, 10, 20], [30, 40, 50], [60, 70]]
    assert starts[::2] == [[40, 50, 60, 70], [0, 10, 70], [0, 10, 20, 30, 40]]


def test_a_fold_survives_pickling_and_edits():
    pipe = numbered([0] * 12)
    training, held_out = pipe.subset(range(6)).folds(3)[1]
    assert times(pickle.loads(pickle.dumps(training))) == times(training)
    assert times(graph.remove_dp(held_out, graph.find_dp(held_out, Subset))) == times(pipe.folds(3)[1][1])
    assert times(Fold(pipe, 3, 2, 0, False, None)) == times(pipe.folds(3)[1][0])
    assert "held-out part of fold 1 of 3" in repr(held_out)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda pipe: pipe.map(DropEvent(p=0.5)).folds(2), "before folds draws random numbers"),
        (lambda pipe: pipe.folds(), r"no groups. Pass k.*\['speaker', 'room'\]"),
        (lambda pipe: pipe.folds(1), "k must"),
        (lambda pipe: pipe.folds(9), "8 samples are too few for 9 folds"),
        (lambda pipe: pipe.folds(3, by="speaker"), "has 2 values"),
        (lambda pipe: pipe.folds("speaker"), r"folds\(by='speaker'\)"),
        (lambda pipe: pipe.folds(by="speaker", stratify=True), "no effect"),
        (lambda pipe: pipe.folds(by="room"), "Fold 0 would train without 1 class.*'class 0'"),
        (lambda pipe: pipe.subset([0]).slice(SliceByTime(20)).folds(), "one recording. Pass k"),
        (lambda pipe: pipe.split(0.8), r"split\(\[0.8, 0.2\]\)"),
        (lambda pipe: pipe.split(5), r"split\(\[1 / 5\] \* 5\).*folds\(5\)"),
    ],
)
def test_a_mistake_is_refused_with_its_cure(call, message):
    pipe = numbered([0, 1] * 4, speaker=[0] * 4 + [1] * 4, room=[0, 1] * 4)
    with pytest.raises((TypeError, ValueError), match=message):
        call(pipe)
