"""A batch's types follow from its samples' types, and its padding is never taken for a value."""

import functools

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate
from torchdata.nodes import IterableWrapper

from fixtures.dataset_contract import Case
from fixtures.datasets import COPIES
from fixtures.events import make
from fixtures.functions import Listed, times_and_many_zeros
from fixtures.long_datasets import LONG_COPIES, UNIX_US
from fixtures.more_datasets import MORE_COPIES
from tonicdp import Loader, collate, compat, stacked_batch_loader
from tonicdp import transforms as T
from tonicdp.datasets.registry import find
from tonicdp.nodes import Stack

SIZE = (4, 4, 2)
EVENTS = Listed([(make([0, 1_000, 3_000]), 0), (make([0, 500]), 1)])


def from_loader(pipe, **options):
    return next(iter(Loader(pipe, len(pipe), **options)))


def of_one_member(pipe, **options):
    batch = next(iter(stacked_batch_loader(pipe, 1, len(pipe), shuffle=False, **options)))
    return torch.utils._pytree.tree_map(lambda tensor: tensor[0], batch)


WAYS = {
    "collate": lambda pipe, **options: collate(list(pipe), **options),
    "loader": from_loader,
    "process": functools.partial(from_loader, num_workers=1, method="process"),
    "cached": lambda pipe, **options: from_loader(pipe.in_memory(), **options),
    "stacked": of_one_member,
}
every_way = pytest.mark.parametrize("batch_of", WAYS.values(), ids=WAYS)


@every_way
def test_a_table_of_events_stays_int64_whatever_its_times(batch_of):
    for start in 0, UNIX_US:
        x, _ = batch_of(Listed([(make([start, start + 1]), 0)]).map(T.ToTensor()))
        assert (x.dtype, x[0, :, 2].tolist()) == (torch.int64, [start, start + 1])


@every_way
@pytest.mark.parametrize("kind", [np.int64, np.float64])
def test_times_that_float32_would_merge_are_refused(batch_of, kind):
    assert batch_of(EVENTS.map(T.NumpyAsType(kind)))[0].dtype == torch.float32
    late = Listed([(make([UNIX_US, UNIX_US + 50_000]), 0)])
    last_times = late.map(functools.partial(times_and_many_zeros, kind), input_col=0)
    for pipe in late.map(T.NumpyAsType(kind)), last_times:
        with pytest.raises(ValueError, match="dtype=None"):
            batch_of(pipe)
        assert batch_of(pipe, dtype=None)[0].max().item() == UNIX_US + 50_000


@pytest.mark.parametrize("kind", [np.int32, np.uint32, np.int64, np.uint64, np.float64])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.int16, torch.bool])
def test_no_conversion_changes_a_large_value(kind, dtype):
    array = np.array([0, 2**24 + 1], kind)
    for sample in array, torch.from_numpy(array):
        with pytest.raises(ValueError, match="sample 0.*dtype"):
            collate([sample], dtype=dtype)


def test_infinities_and_nans_that_the_samples_have_are_kept():
    values = np.array([np.inf, np.nan, -np.inf, 2.0**40])
    np.testing.assert_equal(collate([values])[0].numpy(), values)


@pytest.mark.parametrize("way", ["mapped", "for a device", "batch_transform"])
@pytest.mark.parametrize("step", [T.ToFrame(SIZE, n_event_bins=1, dtype=np.int32), T.ToVoxelGrid(SIZE, 1)], ids=repr)
def test_half_precision_never_gives_inf(way, step):
    times = np.append(np.zeros(70_000, int), 1)
    hot = Listed([(make(times, x=times * 0, y=times * 0, p=times * 0 + 1), 0)])
    pipe, options = (hot, {"batch_transform": step}) if way == "batch_transform" else (hot.map(step), {})
    with pytest.raises(ValueError, match="clip="):
        from_loader(pipe, dtype=torch.float16, device="meta" if way == "for a device" else None, **options)


@every_way
def test_numbers_get_the_types_that_torch_gives_them(batch_of):
    targets = [{"seconds": 1.5e9 + k / 20, "label": k, "seen": k > 0, "weight": np.float32(k)} for k in range(3)]
    _, joined = batch_of(Listed([(np.ones(2), target) for target in targets]))
    torch.testing.assert_close(joined, default_collate(targets), rtol=0, atol=0)


def test_lists_of_numbers_are_arrays_whose_type_an_empty_one_does_not_change():
    for lists, dtype in ([[3, 4], []], torch.int64), ([[], []], torch.int64), ([[], [0.1]], torch.float64):
        assert collate([(0, each) for each in lists], target_pad_value=-1)[1].dtype == dtype


@every_way
def test_a_list_of_views_is_collated_as_torch_does(batch_of):
    samples = [([np.full((2, 3), k, "f4"), {"view": np.full((1, 3), -k, "f4")}], k) for k in range(2)]
    torch.testing.assert_close(batch_of(Listed(samples))[0], default_collate(samples)[0])


def test_a_list_of_views_reaches_each_members_batch_transform_whole():
    samples = [([np.full(2, k), np.full(2, -k)], k) for k in range(6)]
    loader = stacked_batch_loader(samples, 3, 4, batch_transform=lambda batch: (batch[0][::-1], batch[1]))
    (negative, positive), y = next(iter(loader))
    assert torch.equal(positive[..., 0].long(), y) and torch.equal(negative, -positive)


def test_lists_of_unequal_length_are_refused():
    with pytest.raises(ValueError, match="sample 1.*item by item"):
        collate([([np.ones(1)], 0), ([np.ones(1)] * 2, 0)])


@every_way
def test_the_documented_names_keep_their_types_and_padding(batch_of):
    tokens = EVENTS.map(T.ToTokens(SIZE))
    options = {"pad_value": -1, "with_lengths": True}
    x, _, lengths = batch_of(tokens.map(dict, input_col=0), **options)
    assert (x["tokens"].dtype, x["tokens"][1, 1].item(), lengths.tolist()) == (torch.int32, -1, [2, 1])
    assert (x["steps"].dtype, x["steps"].tolist()) == (torch.float32, [[1, 2], [0.5, 0]])
    torch.testing.assert_close(x, batch_of(tokens, **options)[0])

    spikes = Listed([({"idx": np.arange(n, dtype="i4"), "time": np.ones(n), "x": np.ones(n)}, 0) for n in (1, 2)])
    x, _ = batch_of(spikes, dtype=torch.float16)
    assert [x[name].dtype for name in x] == [torch.int32, torch.float64, torch.float16]
    assert [x[name][0, 1].item() for name in x] == [-1, np.inf, 0]
    assert batch_of(spikes, pad_value={"time": 9})[0]["time"][0, 1] == 9


def per_step():
    def sample(steps):
        return np.ones((steps, 2)), {"labels": np.arange(steps), "mask": np.ones(steps, bool), "goal": np.ones(3)}

    return Listed([sample(1), sample(2)])


@every_way
def test_targets_of_unequal_length_need_a_value_to_pad_with(batch_of):
    for options in {}, {"pad_value": -1, "with_lengths": True}, {"target_pad_value": {"labels": -1}}:
        with pytest.raises(ValueError, match="target_pad_value="):
            batch_of(per_step(), **options)
    with pytest.raises(ValueError, match="target_pad_value=-1 does not fit.*dict by name"):
        batch_of(per_step(), target_pad_value=-1)
    _, y = batch_of(per_step(), target_pad_value={"labels": -1, "mask": 0}, batch_first=False, pad_to_multiple=4)
    assert (y["labels"].tolist(), y["mask"].tolist()) == ([[0, -1], [0, 1]], [[True, False], [True, True]])


@every_way
def test_step_targets_get_the_datas_length_and_order_of_axes(batch_of):
    options = {"batch_first": False, "pad_to_multiple": 4, "target_pad_value": {"labels": -100, "mask": 0}}
    x, y = batch_of(per_step(), step_targets=["labels", "mask"], **options)
    assert y["labels"].tolist() == [[0, 0], [-100, 1], [-100, -100], [-100, -100]]
    assert torch.equal(y["mask"], x[..., 0] > 0) and y["goal"].shape == (2, 3)
    with pytest.raises(ValueError, match="'goal'.* 3 rows.*1 steps"):
        batch_of(per_step(), step_targets=True, **options)


def test_step_targets_follow_frames_that_are_drawn_for_a_device():
    pipe = Listed([(make([0, 15]), np.arange(2)), (make([0, 5]), np.arange(1))])
    frames = pipe.map(T.ToFrame(SIZE, time_window=10, include_incomplete=True))
    options = {"step_targets": True, "target_pad_value": -1, "batch_first": False, "pad_to_multiple": 3}
    x, y = from_loader(frames, device="meta", **options)
    assert x.shape[:2] == y.shape == (3, 2)


def test_a_clips_targets_follow_its_steps(tmp_path):
    clips = opened("Gen1", tmp_path).clips(2).map(T.ToFrame(n_time_bins=1)).subset([0, 1, 2])
    _, plain = from_loader(clips)
    x, y = from_loader(clips, step_targets=True, target_pad_value=0, batch_first=False, pad_to_multiple=4)
    assert x.shape[:2] == y["padded"].shape == y["boxes"]["x"].shape[:2] == (4, 3)
    assert torch.equal(y["boxes"]["x"][:2], plain["boxes"]["x"].transpose(0, 1))
    assert y["padded"][2:].all() and not y["labelled"][2:].any() and not y["boxes"]["valid"][2:].any()


def test_a_stack_of_nodes_pads_only_as_it_is_told():
    def stacked(**options):
        batches = [(torch.ones(1, n), {"labels": torch.ones(1, n, dtype=torch.int64), "s": 0.1}) for n in (1, 2)]
        return next(Stack(*(IterableWrapper([batch]) for batch in batches), **options))

    with pytest.raises(ValueError, match="target_pad_value="):
        stacked()
    x, y = stacked(pad_value=7, target_pad_value=-1)
    assert (x[0].tolist(), y["labels"][0].tolist(), y["s"].dtype) == ([[1, 7]], [[1, -1]], torch.float64)


@pytest.mark.parametrize(
    ("step", "argument"),
    [
        (None, {"batch_first": False}),
        (None, {"dtype": torch.uint8}),
        (None, {"pad_value": -1}),
        (None, {"pad_to_multiple": 4}),
        (None, {"target_pad_value": -1}),
        (None, {"step_targets": True}),
        (T.ToTokens(SIZE), {"dtype": torch.float16}),
        (T.ToTokens(SIZE), {"pad_value": {"token": -1}}),
        (T.ToImage(SIZE), {"pad_value": {"frames": -1}}),
        (T.ToImage(SIZE), {"target_pad_value": {"labels": -1}}),
        (T.ToImage(SIZE), {"step_targets": ["labels"]}),
    ],
    ids=str,
)
def test_an_argument_that_applies_to_nothing_is_refused(step, argument):
    pipe = EVENTS if step is None else EVENTS.map(step)
    for batch_of in WAYS["collate"], from_loader, functools.partial(from_loader, batch_transform=tuple):
        with pytest.raises(ValueError, match=f"{next(iter(argument))} (has no effect|names)"):
            batch_of(pipe, **argument)


def test_tonics_collation_keeps_its_own_rules():
    x, y = compat.collation.PadTensors()([(np.array([2**24 + 1]), 0.1), (np.array([1, 2]), 0.2)])
    assert (x.dtype, y.dtype, x[0, 0].item()) == (torch.float32, torch.float32, 2**24)


ALL_COPIES = COPIES | LONG_COPIES | MORE_COPIES


def opened(key, root):
    case = Case(find(key.split()[0]), ALL_COPIES[key]())
    case.place(root, case.copy.extracted)
    return case.open(root)


def assert_row_holds(joined, row, target):
    """The row of a batch has the sample's target exactly, and after it only what is marked as padding."""
    if isinstance(target, dict):
        for name, part in target.items():
            assert_row_holds(joined[name], row, part)
    elif isinstance(joined, list):
        np.testing.assert_equal(joined[row], target)
    elif isinstance(joined, dict):
        for name in target.dtype.names:
            np.testing.assert_equal(joined[name][row][joined["valid"][row]].numpy(), target[name])
    else:
        values, own = np.atleast_1d(joined[row].numpy(), target)
        assert values.dtype == own.dtype
        np.testing.assert_equal(values[: len(own)], own)
        assert (values[len(own) :] == -7).all()


@pytest.mark.parametrize("key", ALL_COPIES)
def test_every_datasets_targets_are_batched_exactly_or_ask_for_their_padding(key, tmp_path):
    dataset = opened(key, tmp_path)
    try:
        _, joined = from_loader(dataset)
    except ValueError as error:
        assert "target_pad_value=" in str(error)
        _, joined = from_loader(dataset, target_pad_value=-7)
    for row, (_, target) in enumerate(dataset):
        assert_row_holds(joined, row, target)
