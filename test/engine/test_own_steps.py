"""A user's compiled step runs inside the same call as ours, and its mistakes are errors."""

import pickle

import numpy as np
import pytest

from fixtures.events import SENSOR, assert_same, make, random_events
from fixtures.inputs import Listed
from tonicdp import Loader
from tonicdp import transforms as T
from tonicdp.errors import EventError, SampleError
from tonicdp.pipes.plan import Request, read
from tonicdp.transforms import Draws, Step, uniform


def thin(events, n, ints, floats):
    for i in range(n):
        events.keep[i] = uniform(events, 0, 1) >= floats[0]
    return n


class Thin(T.EventTransform):
    def steps(self):
        return [Step(thin, 0.25)]


def by_case(events, n, ints, floats):
    """One function for all the cases, as each would have to be compiled."""
    case = ints[0]
    if case == 0:
        events.t[:n] = ints[1] - events.t[:n]
    elif case == 1:
        events.t[:n] = np.arange(n)
    elif case == 2:
        events.x[:n] += ints[1]
    elif case == 3 and n == ints[1]:
        raise ValueError("Not that many.")
    elif case == 4:
        events.x[len(events.x)] = 0
    elif case == 5:
        return ints[1]
    return n


MIRROR, NUMBER, SHIFT, RAISE, OVERRUN, RETURN = range(6)


class Own(T.EventTransform):
    def __init__(self, case, value=0):
        self.case, self.value = case, value

    def steps(self):
        return [Step(by_case, self.case, self.value)]


def loaded(pipe, size):
    return [data for batch in Loader(pipe, size, seed=0, collate_fn=list) for data, _ in batch]


def source():
    return Listed([(random_events(n, 1000 + n), n) for n in range(8)]).in_memory()


def test_it_is_part_of_the_one_call():
    timings = []
    pipe = source().map(T.Compose([T.RandomFlipLR(SENSOR), Thin(), T.ToImage(SENSOR)]))
    read(pipe, Request(np.arange(8), Draws(8), timings))
    assert [(timing.what, timing.is_compiled) for timing in timings[1:]] == [("RandomFlipLR + Thin + ToImage", True)]


def test_it_draws_from_each_samples_own_generator():
    pipe = source().map(Thin())
    together = loaded(pipe, 8)
    for one, other in zip(together, loaded(pipe, 1), strict=True):
        assert_same(one, other)
    assert sum(map(len, together)) == pytest.approx(0.75 * 8028, abs=190)  # Five standard deviations.
    assert len(set(map(len, together))) > 4


def test_it_is_given_sorted_events_and_none_that_were_dropped():
    numbered = T.Compose([T.CropTime(15, 45), Own(NUMBER)])(make([40, 10, 30, 50, 20], [4, 1, 3, 5, 2]))
    assert numbered[["x", "t"]].tolist() == [(2, 0), (3, 1), (4, 2)]


def test_its_result_is_sorted_and_a_whole_argument_is_exact():
    mirrored = Own(MIRROR, 2**60 + 1)(make([1, 2], [5, 6]))
    assert mirrored[["x", "t"]].tolist() == [(6, 2**60 - 1), (5, 2**60)]


def test_it_follows_an_assignment_and_survives_pickling():
    step = Own(SHIFT, 1)
    pipe = Listed([(make([0]), 0)]).in_memory().map(step)
    assert step(make([0]))["x"] == pipe[0][0]["x"] == 1
    step.value = 2
    assert step(make([0]))["x"] == pipe[0][0]["x"] == loaded(pipe, 1)[0]["x"] == 2
    assert pickle.loads(pickle.dumps(step))(make([0]))["x"] == 2


def test_its_own_error_names_the_sample_and_the_step():
    with pytest.raises(ValueError, match=r"sample 5.*Own: Not that many"):
        loaded(source().map(T.Compose([T.TimeSkew(2), Own(RAISE, 1005)])), 8)


def test_a_write_past_a_column_is_an_error():
    with pytest.raises(SampleError, match=r"Own.*IndexError"):
        Own(OVERRUN)(make([0]))


@pytest.mark.parametrize("count", [-1, -2, -3, -4, -99, 3, 2**40])
def test_a_wrong_number_of_events_is_an_error(count):
    with pytest.raises(EventError, match=r"Own.*return the number"):
        Own(RETURN, count)(make([0, 1]))


def test_later_steps_refuse_what_it_has_moved_too_far():
    with pytest.raises(EventError, match="ToImage"):
        T.Compose([Own(SHIFT, 2**30), T.ToImage(SENSOR)])(make([0]))
    with pytest.raises(EventError, match=r"Own.*2\*\*62"):
        Own(MIRROR, 2**62)(make([0]))


def test_what_is_no_step_is_refused():
    class Bare(T.EventTransform):
        def steps(self):
            return [thin]

    with pytest.raises(TypeError, match="list of Step"):
        Bare()(make([0]))
    with pytest.raises(TypeError, match="are numbers"):
        Step(thin, np.zeros(3))
    with pytest.raises(TypeError, match="numba can compile"):
        Step(len)
