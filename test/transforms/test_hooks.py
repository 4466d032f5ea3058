"""Transforms of a user's own, on the public bases."""

import warnings
from dataclasses import dataclass

import numba
import numpy as np
import pytest
import torch

from fixtures.events import assert_same, make, random_events
from fixtures.functions import Listed
from tonicdp import Loader, rng
from tonicdp import transforms as T
from tonicdp.errors import EventError

SENSOR = (12, 8, 2)
BOX = [(name, "f4") for name in "xywh"]
RECORDINGS = [random_events(seed, count, SENSOR) for seed, count in enumerate([50, 0, 7, 200, 1])]


def labelled():
    return Listed([(events, label % 2) for label, events in enumerate(RECORDINGS)])


def delay_on(events, row, delays):
    for event in events:
        event["t"] += delays[row] * event["p"]


class DelayOn(T.EventTransform):
    kernel = staticmethod(delay_on)

    def draw(self, draws):
        return draws.integers(500)

    def on_events(self, events, delays, draws):
        return events.edit(self.kernel, delays).sorted()

    def on_target(self, target, delays, row):
        return target, delays.item(row)


class CompiledDelayOn(DelayOn):
    kernel = staticmethod(numba.njit(delay_on))


def delayed(events, delay):
    moved = events.copy()
    moved["t"] += delay * moved["p"]
    return moved[np.argsort(moved["t"], kind="stable")]


@pytest.mark.parametrize("kind", [DelayOn, CompiledDelayOn])
def test_a_kernel_of_ones_own_runs_batched_and_its_target_follows_the_draw(kind):
    pipe = labelled().map(T.Compose([kind()]))
    whole, singly = (
        [sample for batch in Loader(pipe, size, seed=1, collate_fn=list) for sample in batch] for size in (5, 1)
    )
    assert [target for _, target in whole] == [target for _, target in singly]
    assert len({delay for _, (_, delay) in whole}) > 1
    for samples in whole, list(pipe):
        for original, (events, (_, delay)) in zip(RECORDINGS, samples, strict=True):
            assert_same(events, delayed(original, delay))
    [line] = [line for line in Loader(pipe, 5).explain().splitlines() if kind.__name__ in line]
    assert line.split()[1] == "batched"


def test_a_kernel_that_leaves_its_array_is_an_error():
    def past_the_end(events, row):
        events[len(events)]["x"] = 0

    with pytest.raises(IndexError):
        T.Events.of(make([1, 2])).edit(past_the_end)


def test_the_targets_of_a_pipe_are_those_after_a_change_of_labels():
    class Swap(T.EventTransform):
        def on_events(self, events, params, draws):
            return events

        def on_target(self, target, params, row):
            return 1 - target

    class SwapWhole(T.Transform):
        def apply_sample(self, sample):
            return sample[0], 1 - sample[1]

    for step in Swap(), SwapWhole(), T.Compose([T.TimeAlignment(), SwapWhole()]), T.Compose([Swap()]):
        pipe = labelled().map(step)
        [(_, labels)] = Loader(pipe, 5)
        assert pipe.targets.tolist() == labels.tolist() == [label for _, label in pipe] == [1, 0, 1, 0, 1]


def test_a_draw_may_ask_for_the_targets():
    class ShiftByLabel(T.SpatialTransform):
        def draw(self, draws, targets):
            return [[[1, 0, target or 0], [0, 1, 0]] for target in targets]

    step, events = ShiftByLabel(SENSOR), make([0], 2, 3)
    [(batch, _)] = Loader(Listed([(events, 1), (events, 5)]).map(step), 2)
    assert batch.x.tolist() == [3, 7]
    assert T.Compose([step])((events, 4))[0]["x"].item() == 6 and step(events)["x"].item() == 2


def test_a_spatial_transform_has_to_draw_and_may_build_on_ours():
    class Idle(T.SpatialTransform):
        pass

    class FlipAndStep(T.RandomFlipLR):
        def draw(self, draws):
            return np.add(super().draw(draws), [[0, 0, 1], [0, 0, 0]])

    with pytest.raises(NotImplementedError, match="Idle has to define draw"):
        Idle(SENSOR)(make([0]))
    pipe = Listed([(make([0], 2, 3), 0)] * 2).map(FlipAndStep(SENSOR, 1))
    [(batch, _)] = Loader(pipe, 2)
    assert batch.x.tolist() == [10, 10] and pipe[0][0]["x"].item() == 10


def test_events_tell_where_each_sample_lies():
    events = T.Events.of(make([1, 2]), make([]), make([0]))
    assert (events.starts.tolist(), events.stops.tolist(), events.rows().tolist()) == ([0, 2, 2], [2, 2, 3], [0, 0, 2])
    events.concat(T.Events.of(make([3, 0]), make([5]), make([])))
    assert [each["t"].tolist() for each in events.items()] == [[0, 1, 2, 3], [5], [0]]


@pytest.mark.parametrize(
    "misuse",
    [
        lambda events: events.take(np.array([0, 2])),
        lambda events: events.take(np.array([0])),
        lambda events: events.select(np.ones(3, bool)),
        lambda events: events.concat(T.Events.of(make([1]), make([1]))),
        lambda events: T.Draws(2).integers(0),
        lambda events: T.Draws(2).normal(np.array([1, 2, 3])),
    ],
)
def test_arguments_that_kernels_would_trust_are_checked(misuse):
    with pytest.raises(ValueError, match="needs|Expected"):
        misuse(T.Events.of(make([1, 2])))


@dataclass
class Times(T.Representation):
    dtype: object = np.float32

    def prepare(self, events):
        def fill(out):
            for row, own in enumerate(events.sorted().items()):
                out[row, : len(own), 0] = own["t"] % 2 if self.dtype is bool else own["t"]

        return T.Drawing(events.lengths, (1,), self.dtype, fill)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64, bool])
@pytest.mark.parametrize("batch_first", [True, False])
def test_a_representation_of_ones_own_is_padded_as_ours_are(dtype, batch_first):
    arrays = [(each["t"] % 2 if dtype is bool else each["t"]).astype(dtype)[:, None] for each in RECORDINGS]
    pipe = labelled().map(Times(dtype))
    [(x, _)] = Loader(pipe, 5, batch_first=batch_first)
    padded = torch.nn.utils.rnn.pad_sequence([torch.tensor(array).float() for array in arrays], batch_first)
    assert torch.equal(x, padded)
    for (got, _), array in zip(pipe, arrays, strict=True):
        assert_same(got, array)


def test_a_representation_may_paint_with_a_kernel():
    def count_on(out, step, row, events, offsets):
        for event in events[offsets[row] : offsets[row + 1]]:
            out[event["x"]] += event["p"]

    class Columns(T.Representation):
        def prepare(self, events):
            def paint(canvas):
                canvas.paint(count_on, events.within(SENSOR).buffer, events.offsets)
                return True

            return T.Drawing([1] * len(events), (12,), np.float32, paint=paint)

    [(x, _)] = Loader(labelled().map(Columns()), 5)
    assert x[:, 0].tolist() == [np.bincount(each["x"], each["p"], 12).tolist() for each in RECORDINGS]


def test_a_subclass_with_its_own_call_moves_boxes_inside_compose_too():
    class Logged(T.RandomFlipLR):
        def __call__(self, value):
            seen.append(type(value))
            return super().__call__(value)

    seen, chain = [], T.Compose([Logged(SENSOR, 1)])
    sample = make([0], 1, 1), {"boxes": np.array([(1, 0, 2, 2)], BOX)}
    [(_, batched)] = Loader(Listed([sample]).map(T.Compose([T.TimeAlignment(), chain])))
    assert chain(sample)[1]["boxes"]["x"].item() == batched["boxes"]["x"].item() == 9
    assert chain((sample[0], 3))[0]["x"].item() == 10 and seen == [tuple, tuple, np.ndarray]


def test_compose_says_when_it_keeps_a_target_from_a_call():
    class Either(T.Transform):
        def __call__(self, value):
            return value

    with warnings.catch_warnings(action="error"):
        T.Compose([Either()])((make([0]), 3))
    with pytest.warns(UserWarning, match="Either overrides __call__.*apply_sample"):
        T.Compose([Either()])((make([0]), {"boxes": np.zeros(1, BOX)}))


def test_the_version_and_the_key_of_a_transform_enter_a_caches_key(tmp_path):
    class Keyed(T.Transform):
        def apply(self, data):
            return data

        def cache_key(self):
            return (tmp_path / "setting").read_text()

    for setting in "aab":
        (tmp_path / "setting").write_text(setting)
        labelled().map(Keyed()).cache(tmp_path / "cache")
    Keyed.version = 2
    labelled().map(Keyed()).cache(tmp_path / "cache")
    assert len(list((tmp_path / "cache").glob("tonicdp-cache-*"))) == 3


@pytest.mark.parametrize("matrix", [[1, 0, 0], np.eye(3), [[np.nan, 0, 0], [0, 1, 0]], np.zeros((2, 2, 3))])
def test_a_draw_that_is_no_matrix_is_named(matrix):
    class Odd(T.SpatialTransform):
        def draw(self, draws):
            return matrix

    with pytest.raises(ValueError, match="Odd.draw has to return"):
        Odd(SENSOR)(make([0]))


def test_only_a_transform_with_a_form_for_frames_takes_them():
    with pytest.raises(EventError, match="Expected events"):
        DelayOn()(np.zeros((3, 2, 8, 12)))


def test_a_step_with_many_samples_may_not_draw_from_one_samples_generator():
    class Stray(T.SpatialTransform):
        sensor_size = SENSOR

        def draw(self, draws):
            return [[1, 0, rng().integers(3)], [0, 1, 0]]

        def sensor_after(self, before):
            return before[0] + 2, *before[1:]

    assert labelled().map(Stray()).sensor_size == (14, 8, 2)
    with pytest.raises(RuntimeError, match="Draw from its `draws`"):
        list(Loader(labelled().map(Stray()), 5))
