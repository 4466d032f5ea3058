"""`statistics`, against plain NumPy."""

import tracemalloc

import numpy as np
import pytest
import torch

from fixtures.events import SENSOR, make, random_events
from tonicdp import as_pipe
from tonicdp.transforms import DropEvent, SliceByEventCount, ToFrame, ToSparseTensor, Views

RECORDINGS = [random_events(seed, n=seed % 7 * 9, start=seed) for seed in range(150)]
PIPE = as_pipe([(events, 0) for events in RECORDINGS])


def as_lists(statistics):
    return {name: column.tolist() for name, column in statistics.items()}


@pytest.mark.parametrize(
    "make_pipe",
    [
        lambda: PIPE,
        lambda: PIPE.in_memory().shuffle(),
        lambda: PIPE.slice(SliceByEventCount(20)),
        lambda: as_pipe(RECORDINGS),
        lambda: as_pipe([[make([9, 2, 5], y=None), 0], [make([], y=None), 0], [make([4, -3]), 0]]),
        lambda: PIPE.subset([]),
    ],
)
def test_events_are_counted_and_timed(make_pipe):
    pipe = make_pipe()
    times = [(sample if isinstance(sample, np.ndarray) else sample[0])["t"].tolist() for sample in pipe]
    assert as_lists(pipe.statistics()) == {
        "n_events": [len(each) for each in times],
        "first_us": [min(each, default=0) for each in times],
        "last_us": [max(each, default=0) for each in times],
    }


@pytest.mark.parametrize("kind", [ToFrame, ToSparseTensor])
def test_frames_give_their_length_and_largest_count(kind):
    pipe = PIPE.map(kind(SENSOR, time_window=400))
    frames = [torch.as_tensor(data).to_dense().numpy() for data, _ in pipe]
    assert as_lists(pipe.statistics()) == {
        "n_steps": [len(each) for each in frames],
        "max_value": [each.max(initial=0) for each in frames],
    }


def test_an_augmented_chain_is_measured_on_one_fixed_draw():
    pipe = PIPE.map(DropEvent(p=(0.2, 0.8)))
    counts = pipe.statistics()["n_events"]
    assert np.array_equal(counts, pipe.statistics()["n_events"])
    assert 0.4 < counts.sum() / sum(map(len, RECORDINGS)) < 0.6


def test_only_a_few_large_samples_are_held_at_a_time():
    pipe = PIPE.map(lambda events: np.ones(2**22, np.uint8), input_col=0)
    tracemalloc.start()
    pipe.statistics()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10 * 2**22


def test_other_data_is_refused():
    with pytest.raises(TypeError, match="sample 0 is a tuple. Call it earlier"):
        PIPE.map(Views(None, None)).statistics()
    with pytest.raises(TypeError, match="events and some are frames"):
        as_pipe([(RECORDINGS[1], 0), (np.ones((2, 2)), 0)]).statistics()
