"""Every step of ours takes many samples at once, and gives what it gives for each alone."""

import functools

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset

from fixtures.arguments import SLICERS, call
from fixtures.events import assert_same
from fixtures.every_transform import ARGUMENTS, DROP, FLIP, FRAMES, ON_FRAMES, made
from fixtures.formats import atis
from fixtures.functions import ENCODERS, NO_TRANSFORMS, ON_BATCHES
from fixtures.inputs import Listed, recording, samples
from tonicdp import EVENT_DTYPE, Loader, compat, io, rng
from tonicdp import transforms as T
from tonicdp._base.memory import Pool
from tonicdp.batch.program import Program
from tonicdp.pipes import Mapper
from tonicdp.pipes.plan import Request, read
from tonicdp.transforms import Draws


def timings_of(pipe):
    timings = []
    read(pipe, Request(np.arange(len(pipe)), Draws(len(pipe)), timings))
    return timings


def gone_singly(pipe):
    """The stages and functions that went sample by sample."""
    return {id(timing.what) for timing in timings_of(pipe) if timing.obstacle}


def assert_alike(actual, expected):
    assert len(actual) == len(expected)
    for sample, other in zip(actual, expected, strict=True):
        for one, two in zip(sample, other, strict=True):
            assert type(one) is type(two)
            one, two = (
                np.concatenate([*map(np.ravel, item.values())]) if isinstance(item, dict) else item
                for item in (one, two)
            )
            assert_same(*(np.asarray(item.to_dense() if torch.is_tensor(item) else item) for item in (one, two)))


def loaded(pipe, size):
    return [sample for batch in Loader(pipe, size, seed=0, collate_fn=list) for sample in batch]


def test_no_transform_or_slicer_is_left_out():
    assert {*ARGUMENTS, *SLICERS} == set(T.__all__) - {
        "Compose",
        "SameDraw",
        "Step",
        "Views",
        "uniform",
        *ENCODERS,
        *NO_TRANSFORMS,
        *ON_BATCHES,
    }


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_transform_is_batched_before_and_after_a_function(name):
    source, copy = Listed(samples("plain")).in_memory(), lambda data: data.copy() if hasattr(data, "copy") else data
    for step in made(name):
        assert gone_singly(source.map(step)) == set(), step
        assert gone_singly(source.map(T.Compose([FLIP, copy, step]))) == {id(copy)}, step
        assert gone_singly(source.map(T.Compose([FLIP, step, copy]))) == {id(copy)}, step


COUNTING = {"ToFrame", "ToImage", "ToStackedHistogram", "ToVoxelGrid"}
NOT_TO_EVENTS = {name for name in ARGUMENTS if name.startswith("To")} | ON_FRAMES | {"NumpyAsType", "Repeat"}


@pytest.mark.parametrize("name", sorted(set(ARGUMENTS) - NOT_TO_EVENTS | COUNTING))
def test_a_chain_is_one_compiled_call_from_the_cache_on(name, sizes):
    source = Listed(samples("plain")).in_memory()
    for step in made(name):
        pipe = source.map(FLIP).map(T.Compose([DROP, step]))
        timings_of(pipe)
        sizes.clear()
        assert [timing.is_compiled for timing in timings_of(pipe)] == [False, True], step
        assert sizes == [len(pipe)], step


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_transform_gives_the_same_for_any_batch_and_leaves_its_input(name):
    def fresh():
        # Even two events last long enough for a rate of firing to mean something.
        return [
            (recording(n, count, step=90 if count > 2 else 200_000)[::way], n % 4)
            for n, (count, way) in enumerate(shapes)
        ]

    shapes = (80, 1), (0, 1), (200, -1), (1, 1), (150, 1), (2, 1), (0, 1)
    source = Listed(fresh())
    for step in made(name):
        assert_alike(loaded(source.map(step), 7), loaded(source.map(step), 1))
    assert_alike(source.samples, fresh())


@pytest.mark.parametrize("name", [name for name in ARGUMENTS if issubclass(getattr(T, name), T.Representation)])
def test_padding_is_zero_in_memory_that_was_used_before(name, monkeypatch):
    monkeypatch.setattr(Pool, "take", lambda _, shape, dtype: (np.full(shape, 9, dtype), False))
    for step in made(name):
        pipe = Listed([(recording(n, 80), 0) for n in range(3)]).map(step)
        for batch_first in True, False:
            x, _ = next(iter(Loader(pipe, 3, seed=0, pad_to_multiple=7, batch_first=batch_first)))
            for row, (alone, _) in zip(x if batch_first else x.transpose(0, 1), loaded(pipe, 3), strict=True):
                assert_same(row[: len(alone)].numpy(), alone.astype(np.float32))
                assert not row[len(alone) :].any(), step


@pytest.mark.parametrize("name", SLICERS)
def test_slices_of_many_recordings_are_cut_together(name):
    source = Listed(samples("plain", 9))
    for arguments in SLICERS[name]:
        pipe = source.slice(call(getattr(T, name), arguments, "plain"))
        assert gone_singly(pipe.map(FRAMES)) <= {id(source)}
        assert_alike(loaded(pipe, len(pipe)), list(pipe))


def test_archives_and_caches_are_read_together(dataset, tmp_path):
    frames = T.ToFrame(dataset.sensor_size, n_time_bins=3)
    for pipe in dataset, dataset.cache(tmp_path), dataset.map(frames).cache(tmp_path), dataset.shuffle().map(frames):
        assert gone_singly(pipe) == set()


@pytest.fixture
def sizes(monkeypatch):
    """How many samples each compiled call is given."""
    seen, run = [], Program.run
    monkeypatch.setattr(Program, "run", lambda *given: seen.append(len(given[2])) or run(*given))
    return seen


@pytest.mark.parametrize("kind", ["pipe", "subset", "compat"])
@pytest.mark.parametrize("random_steps", [[], [T.DropEvent(0.2), T.TimeJitter(50)]], ids=["fixed", "random"])
def test_torchs_loader_asks_for_batches_and_gets_what_indexing_gives(kind, random_steps, dataset, tmp_path, sizes):
    step = T.Compose([*random_steps, T.ToFrame(dataset.sensor_size, n_time_bins=3)])
    chosen = {
        "pipe": dataset.map(step),
        "subset": Subset(dataset.map(step), range(len(dataset))),
        "compat": compat.datasets.NMNIST(tmp_path, transform=step, verify=False),
    }[kind]
    np.random.seed(0)
    expected = [chosen[index] for index in range(len(chosen))]
    np.random.seed(0)
    assert_alike([sample for batch in DataLoader(chosen, 12, collate_fn=list) for sample in batch], expected)
    assert max(sizes) > 10


class Subclass(Mapper):
    def __getitem__(self, index):
        return -index


def test_a_wrapper_or_subclass_is_not_bypassed(dataset):
    class Wrapper:
        def __getattr__(self, name):
            return getattr(dataset, name)

        def __len__(self):
            return len(dataset)

        def __getitem__(self, index):
            return -index

    flip = T.RandomFlipLR()
    for own in Wrapper(), Subclass(dataset, flip), Subset(Subclass(dataset, flip), range(3)):
        for loader in DataLoader, Loader:
            assert next(iter(loader(own, 3))).tolist() == [0, -1, -2]


@pytest.mark.parametrize("nested", [False, True])
def test_neighbouring_functions_finish_a_sample_before_the_next(nested):
    calls = []

    def noting(name):
        return lambda events: calls.append((name, len(events))) or events

    source = Listed([(recording(n, n), 0) for n in range(1, 7)])
    pipe = source.map(FLIP).map(noting("first"), 0)
    loaded(pipe.map(T.Compose([noting("second"), DROP])) if nested else pipe.map(noting("second"), 0).map(DROP), 6)
    assert calls == [(name, n) for n in range(1, 7) for name in ("first", "second")]


def test_a_function_that_wraps_a_decoder_is_called():
    @functools.wraps(io.decode_atis)
    def first_ten(data):
        return io.decode_atis(data)[:10]

    pipe = Listed([(atis(events), 0) for events, _ in samples("plain")]).map(first_ten, 0)
    assert [len(events) for events, _ in loaded(pipe, 5)] == [10] * 5


def test_a_function_may_use_its_output_array_again():
    def first_hundred(events):
        output[:] = events[:100]
        return output

    output = np.empty(100, EVENT_DTYPE)
    pipe = Listed(samples("plain")).map(first_hundred, 0).map(FRAMES)
    assert_alike(loaded(pipe, 5), list(pipe))


def test_a_function_may_rename_fields_in_place():
    def transpose(events):
        events.dtype = [(name, np.int64) for name in "yxtp"]
        return events

    pipe = Listed(samples("plain")).map(T.Compose([T.TimeSkew(2), transpose, T.ToImage((14, 14, 2))]))
    assert_alike(loaded(pipe, 5), list(pipe))


def test_a_generator_that_is_handed_on_stays_its_samples():
    pipe = Listed(samples("plain")).map(lambda sample: (rng(), 0))
    together, alone = ([generator.random() for generator, _ in loaded(pipe, size)] for size in (5, 1))
    assert together == alone


def test_compat_raises_a_transforms_own_error():
    class OwnError(Exception):
        def __init__(self, code, cause):
            self.code = code

    def fail(events):
        raise OwnError(1, "cause")

    sliced = compat.SlicedDataset(samples("plain"), T.SliceByEventBins(2), transform=fail)
    with pytest.raises(Exception) as raised:
        list(DataLoader(sliced, 4))
    assert raised.type is OwnError


def test_functions_that_share_a_generator_draw_in_the_order_of_the_samples():
    def chain(own):
        thinned = Listed(samples("plain")).map(lambda events: events[own.random(len(events)) < 0.5], 0)
        return thinned.map(FRAMES).map(lambda frames: frames + own.random(), 0)

    assert_alike(loaded(chain(np.random.default_rng(0)), 5), list(chain(np.random.default_rng(0))))


class Notes:
    count = 0


@pytest.mark.parametrize("between", [T.Denoise(900), T.Compose([FLIP, FRAMES])], ids=["a filter", "frames"])
def test_functions_may_share_a_value_through_a_class(between):
    def note(sample):
        Notes.count = len(sample[0])
        return sample

    source = Listed(samples("plain", 9))
    pipe = source.map(note).map(between).map(lambda sample: (sample[0], Notes.count))
    assert [count for _, count in loaded(pipe, 9)] == [len(events) for events, _ in source]


def test_steps_before_the_first_function_and_after_the_last_stay_batched(sizes):
    source = Listed(samples("plain")).in_memory()
    pipe = source.map(T.Compose([FLIP, lambda events: events, DROP, lambda events: events, FRAMES]))
    sizes.clear()
    timings_of(pipe)
    assert sizes == [5, 1, 1, 1, 1, 1, 5]
