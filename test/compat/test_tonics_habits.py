import copy
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from fixtures.events import make
from tonicdp import compat, transforms
from tonicdp.errors import EventError
from tonicdp.pipes.pipe import as_pipe
from tonicdp.pipes.plan import plan_of
from tonicdp.transforms.chain import CompiledRun


@pytest.mark.parametrize(
    "sample",
    [(torch.ones(2, 2), 3), (make(range(3)), 0.5), ({"a": torch.ones(2)}, [1, 2]), (np.ones(2), torch.tensor(True))],
)
def test_the_disk_cache_gives_tonics_types(tonic, sample, tmp_path):
    ours, theirs = (each.DiskCachedDataset([sample], str(tmp_path / each.__name__)) for each in (compat, tonic))
    assert repr(ours[0]) == repr(ours.__getitems__([0])[0]) == repr(theirs[0])


def test_each_cached_copy_has_its_own_augmentation(dataset, tmp_path):
    @dataclass
    class Scale:
        aug_index: int = 0

        def __call__(self, value):
            return value * [1, 10, 100][self.aug_index]

    steps = {"pre_aug": [len], "augmentations": [Scale()], "post_aug": [float]}
    digits = compat.datasets.NMNIST(tmp_path, transform=str)
    for source in digits, dataset:
        cached = compat.Aug_DiskCachedDataset(source, tmp_path / "cache", num_copies=3, all_transforms=steps)
        cached.generate_all(4)
        np.random.seed(0)
        events, label = dataset[4]
        assert {cached[4] for _ in range(40)} == {(len(events) * scale, label) for scale in (1, 10, 100)}
    assert len(cached) == 23 and digits.transform is str and steps["augmentations"][0].aug_index == 0


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_dataset_keeps_one_compiled_plan_until_it_is_edited(dataset, tmp_path, is_cached):
    kinds = compat.transforms
    digits = compat.datasets.NMNIST(tmp_path)
    digits = compat.DiskCachedDataset(digits, tmp_path / "cache") if is_cached else digits
    digits.transform = kinds.Compose([kinds.RandomFlipLR((34, 34, 2)), kinds.ToFrame((34, 34, 2), n_time_bins=3)])

    def shapes(source):
        return [frames.shape for frames, _ in source.__getitems__([0, 1])]

    assert shapes(digits) == [(3, 2, 34, 34)] * 2
    plan = plan_of(digits._transformed())
    assert isinstance(plan.steps[-1], CompiledRun) and len(plan.steps[-1].links) == 2
    assert shapes(digits) == shapes(pickle.loads(pickle.dumps(digits))) == [digits[0][0].shape] * 2
    assert plan_of(digits._transformed()) is plan

    digits.transform.transforms.append(lambda frames: frames[0])
    assert shapes(digits) == [(2, 34, 34)] * 2
    digits.transform = kinds.ToImage((36, 35, 2))
    assert shapes(digits) == [(2, 35, 36)] * 2


class Subclassed(compat.MemoryCachedDataset):
    pass


def test_reading_a_batch_leaves_the_cache_key_of_a_subclass_alone(dataset, tmp_path):
    own = Subclassed(dataset, transform=len)
    compat.DiskCachedDataset(own, tmp_path / "cache")
    folders = set((tmp_path / "cache").iterdir())
    own.__getitems__([0, 1])
    compat.DiskCachedDataset(own, tmp_path / "cache")
    assert folders and set((tmp_path / "cache").iterdir()) == folders


def test_batches_follow_the_lists_of_a_copied_or_edited_dataset(dataset, tmp_path):
    digits = compat.datasets.NMNIST(tmp_path, transform=len)
    first, last = digits.__getitems__([0, -1])
    reverse = copy.copy(digits)
    reverse.data = digits.data[::-1]
    reverse.targets = digits.targets[::-1]
    assert reverse.__getitems__([0, -1]) == [last, first] != digits.__getitems__([0, -1])
    del reverse.data[1:]
    reverse.targets[0] = "edited"
    assert reverse.__getitems__([-1]) == [(last[0], "edited")]


def test_small_attributes_of_tonics():
    kinds = compat.transforms
    assert (kinds.DropEvent.get_params(0.2), kinds.Downsample.get_params(0.5)) == (0.2, (0.5, 0.5))
    assert {kinds.UniformNoise.get_params((5, 7)) for _ in range(50)} == {5, 6}
    assert kinds.RefractoryPeriod.get_params(5) == 5
    assert dict(compat.MemoryCachedDataset([(1, 2), (3, 4)], transform=str).samples_dict) == {0: (1, 2), 1: (3, 4)}


def test_the_sensor_bounds_only_the_noise():
    events = make([0, 900])
    events["x"] = 127
    noisy = compat.transforms.UniformNoise((64, 64, 2), 50)(events)
    assert ((noisy["x"] == 127).sum(), (noisy["x"] < 64).sum()) == (2, 50)
    with pytest.raises(EventError, match="off the sensor"):
        transforms.UniformNoise((64, 64, 2), 50)(events)


@pytest.mark.parametrize("data", [np.ones((3, 2, 4, 4), np.int16), np.ones((2, 4, 4)), make(range(3))])
def test_a_reversal_that_does_not_happen_gives_a_copy(data):
    result = compat.transforms.RandomTimeReversal(p=0)(data)
    assert result.tolist() == data.tolist() and not np.shares_memory(result, data)


FRAMES, TIMES = np.arange(24.0).reshape(12, 2), np.array([(t, t / 2) for t in range(41)], [("t", "i4"), ("v", "f4")])


@pytest.mark.parametrize(
    ("name", "function", "arguments", "data"),
    [
        ("SliceAtIndices", "at_indices", ([0, 4], [4, 12]), FRAMES),
        ("SliceByEventCount", "by_count", (4,), torch.from_numpy(FRAMES)),
        ("SliceByEventBins", "by_event_bins", (3,), FRAMES),
        ("SliceAtTimePoints", "at_timepoints", ([0, 10], [10, 30]), TIMES),
        ("SliceByTime", "by_time", (10,), TIMES),
    ],
)
def test_slicers_take_the_arrays_that_tonics_take(tonic, name, function, arguments, data):
    slicer = getattr(compat.slicers, name)(*arguments)
    expected = [(part.dtype, part.tolist()) for part in getattr(tonic.slicers, name)(*arguments).slice(data, 0)[0]]
    for parts in (
        slicer.slice(data, 0)[0],
        getattr(compat.slicers, f"slice_events_{function}")(data, *arguments),
        [part for part, _ in compat.SlicedDataset([(data, 0)], slicer)],
    ):
        assert [(part.dtype, part.tolist()) for part in parts] == expected


@pytest.mark.parametrize("module", [transforms, compat.slicers])
@pytest.mark.parametrize("keys", [(0, 1), ("left", "right")])
def test_streams_are_cut_at_the_same_times(module, keys):
    streams = make([13, 14, 19]), make([20, 10, 16])
    data = streams if keys == (0, 1) else dict(zip(keys, streams, strict=True))
    slicer = module.SliceByTime(5, reset_time=True)
    sliced = as_pipe([(data, 0)] * 3).slice(slicer)
    for parts in slicer.slice(data)[0], [sliced[0][0], sliced[1][0]], [each for each, _ in sliced.__getitems__([0, 5])]:
        assert [[part[key]["t"].tolist() for key in keys] for part in parts] == [[[3, 4], [0]], [[4], [1]]]
        assert type(parts[0]) is type(data)
    with pytest.raises(EventError, match="several streams"):
        module.SliceByEventCount(2).slice(data)


def test_the_crops_and_clipped_jitter_drop_an_event_off_the_sensor():
    size = (1280, 720, 2)
    events = make([10, 20, 30], x=[5, 1308, 7], y=[5, 5, 7])
    for transform in (
        compat.transforms.CenterCrop(size, size[:2]),
        compat.transforms.RandomCrop(size, size[:2]),
        compat.transforms.SpatialJitter(size, 0, 0, clip_outliers=True),
    ):
        assert transform(events)["x"].tolist() == [5, 7]
    for refusing in compat.transforms.SpatialJitter(size), transforms.SpatialJitter(size, clip_outliers=True):
        with pytest.raises(EventError, match="x = 1308"):
            refusing(events)
