"""`Views`."""

import pickle

import numpy as np
import pytest
import torch

import tonicdp
from fixtures.events import SENSOR, make, random_events
from tonicdp import Loader, as_pipe
from tonicdp import transforms as T


def recordings(target=0):
    pipe = as_pipe([(random_events(seed, n=seed % 6 * 20), target) for seed in range(12)])
    pipe.sensor_size = SENSOR
    return pipe


def samples(loader):
    return [[view[row].tolist() for view in views] for views, labels in loader for row in range(len(labels))]


FRAMES = T.ToFrame(time_window=500, start_time=0, end_time=1000)
RANDOM = [T.RandomFlipLR(), T.DropEvent(p=0.5), FRAMES]


def test_each_view_is_its_transform_of_the_same_data():
    pipe = recordings().map(T.Views(FRAMES, [T.RandomFlipLR(p=1), FRAMES], None))
    (((plain, flipped, events), _),) = Loader(pipe, 12)
    expected = np.zeros((12, 2, 2, 3, 4))
    for frames, (own, _) in zip(expected, recordings(), strict=True):
        np.add.at(frames, (own["t"] // 500, own["p"], own["y"], own["x"]), 1)
    assert np.array_equal(plain, expected)
    assert np.array_equal(flipped, expected[..., ::-1])
    assert isinstance(events, tonicdp.EventBatch)
    assert type(pipe[3][0]) is tuple
    assert np.array_equal(pipe[3][0][1], expected[3, ..., ::-1])
    assert np.array_equal(pipe[3][0][2], recordings()[3][0])
    ((views, _),) = torch.utils.data.DataLoader(pipe, 12, collate_fn=tonicdp.collate)
    assert np.array_equal(views[1], flipped)


@pytest.mark.parametrize(
    "steps",
    [
        [T.Views(RANDOM, RANDOM)],
        [T.DropEvent(p=0.1), T.Views(RANDOM, [T.RandomChoice([T.DropEvent(p=0.5), None]), FRAMES])],
        [FRAMES, T.Views(T.RandomShift(max_shift=1), T.RandomShift(max_shift=1))],
        [T.Views(T.DropEvent(p=0.5), T.DropEvent(p=0.5)), FRAMES],
    ],
)
def test_the_draws_are_independent_and_do_not_depend_on_how_it_is_run(steps):
    pipe = recordings().map(T.Compose(steps))
    found = samples(Loader(pipe, 12, seed=0))
    assert sum(first != second for first, second in found) >= 7
    assert found == samples(Loader(pickle.loads(pickle.dumps(pipe)), 5, seed=0, num_workers=2))
    after_function = recordings().map(tuple)
    after_function.sensor_size = SENSOR
    between_functions = after_function.map(T.Compose(steps)).map(tuple)
    assert found == samples(Loader(between_functions, 12, seed=0))


def test_it_runs_on_whole_batches_and_in_processes():
    pipe = recordings().in_memory().map(T.Views(RANDOM, RANDOM))
    assert "python" not in Loader(pipe, 6).explain()
    assert samples(Loader(pipe, 6, seed=0, num_workers=1, method="process")) == samples(Loader(pipe, 6, seed=0))


@pytest.mark.parametrize("then", [T.Compose([]), tuple])
def test_along_a_sequence_each_view_keeps_a_flip_of_its_own(then):
    pipe = as_pipe([(make([0]), 0)] * 60)
    pipe.metadata = {"sequence": np.arange(60) // 3}
    flip = T.RandomFlipLR(SENSOR)
    loader = Loader(pipe.map(then).map(T.Views(flip, flip)).map(then), 1, sequential=True, seed=0, collate_fn=list)
    places = np.array([[view["x"][0] for view in batch[0][0]] for batch in loader]).reshape(20, 3, 2)
    assert (places == places[:, :1]).all()
    assert {tuple(pair) for pair in places[:, 0].tolist()} == {(0, 0), (0, 3), (3, 0), (3, 3)}


def test_a_function_that_writes_to_its_input_does_not_reach_another_view():
    def clear(events):
        events["x"] = 0
        return events

    cleared, untouched = T.Views(clear, None)(make([1, 2], x=3))
    assert cleared["x"].tolist() == [0, 0]
    assert untouched["x"].tolist() == [3, 3]


def test_the_pipes_facts_pass_through(tmp_path):
    fixed = recordings().map(T.Views(FRAMES, FRAMES))
    assert fixed.sensor_size == SENSOR
    assert samples(Loader(fixed.cache(tmp_path), 4)) == samples(Loader(fixed, 4))
    assert len(fixed.folds(2)) == 2
    assert recordings().map(T.Views(T.CenterCrop(size=2), None)).sensor_size is None
    with pytest.raises(ValueError, match="draws random numbers"):
        recordings().map(T.Views(FRAMES, RANDOM)).split([0.5, 0.5])


def test_a_target_stays_if_it_is_fixed_and_is_refused_if_a_view_would_move_it():
    views = T.Views(T.RandomFlipLR(), None)
    assert recordings({"label": 3}).map(views)[1][1] == {"label": 3}
    boxes = np.ones(1, [(name, float) for name in "xywh"])
    for read in (lambda pipe: pipe[1], lambda pipe: next(iter(Loader(pipe, 4)))):
        with pytest.raises(ValueError, match="RandomFlipLR would have to move it"):
            read(recordings(boxes).map(views))
        with pytest.raises(ValueError, match="kinds"):
            read(recordings(np.ones((3, 4))).map(views))
    assert recordings(boxes).map(views, input_col=0)[1][1] == boxes
    assert recordings(boxes).map(T.Views(T.DropEvent(p=0.5), None))[1][1] == boxes

    declared = recordings({"gt": np.ones((2, 3, 4))})
    declared.target_kinds = {"gt": "flow"}
    with pytest.raises(ValueError, match="would have to move it"):
        declared.map(views)


def test_as_a_batch_transform_it_gives_what_a_map_does():
    views = T.Views(FRAMES, [T.ToFrame(n_time_bins=3), T.RandomFlipLR(p=1)])
    options = {"batch_size": 12, "with_lengths": True, "batch_first": False}
    (mapped,) = Loader(recordings().map(views), **options)
    (transformed,) = Loader(recordings(), batch_transform=views, **options)
    assert [view.shape[:2] for view in transformed[0]] == [(2, 12), (3, 12)]
    torch.testing.assert_close(transformed, mapped, rtol=0, atol=0)


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match=r"Views\(a, b\)"):
        T.Views([FRAMES, FRAMES])
    with pytest.raises(ValueError, match="share one target"):
        T.Views(T.ToOneHotEncoding(3), None)
