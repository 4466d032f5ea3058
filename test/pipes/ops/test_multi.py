import collections
import pickle
import threading

import numpy as np
import pytest
import torch

from fixtures.events import make, random_events
from fixtures.functions import Listed, Numbers, listed
from tonicdp import Loader, MultiDataset, MultiDatasetBatchSampler, MultiDatasetSampler, as_pipe, io
from tonicdp.transforms import CenterCrop, Denoise, Downsample, RandomFlipLR, ToFrame


def numbered(*labels):
    return Listed([(make([label]), label) for label in labels])


def labels(samples):
    return [sample[1] for sample in samples]


@pytest.fixture
def multi():
    with MultiDataset(numbered(0, 1, 2), numbered(), numbered(10, 11)) as multi:
        yield multi


def test_indices(multi):
    assert (len(multi), multi.offsets, len(multi.datasets)) == (5, (0, 3, 3, 5), 3)
    assert labels(multi) == multi.targets.tolist() == [0, 1, 2, 10, 11]
    assert [multi.to_local_index(index) for index in (0, 3, -1)] == [(0, 0), (2, 0), (2, 1)]
    assert [multi.to_global_index(*place) for place in ((0, -1), (2, 0), (-1, -1))] == [2, 3, 4]
    assert multi.metadata["dataset_index"].tolist() == [0, 0, 0, 2, 2]
    for call, limits in (lambda: multi[5], "0 to 4"), (lambda: multi.to_global_index(3, 0), "0 to 2"):
        with pytest.raises(IndexError, match=limits):
            call()
    with pytest.raises(IndexError, match="0 to 1"):
        multi.to_global_index(2, 2)


def test_children_have_to_agree(dataset, multi):
    assert multi.field_names == multi.validate_field_names() == list("xytp")
    flat = Listed([(make([1], y=None), 0)])
    assert len(MultiDataset(dataset, flat, output_strict=False)) == 24
    with pytest.raises(ValueError, match="Dataset 0 has the fields.*output_strict=False"):
        MultiDataset(dataset, flat)
    small = dataset.map(CenterCrop((34, 34, 2), 17))
    with pytest.raises(ValueError, match=r"sensor size \(34, 34, 2\), and dataset 1 has \(17, 17, 2\)"):
        MultiDataset(dataset.map(Denoise(5)).subset([1]), small)
    shrunk = dataset.map(Downsample(sensor_size=(34, 34, 2), target_size=(17, 17)))
    assert MultiDataset(small, shrunk).sensor_size == (17, 17, 2)


def test_the_dataset_index_and_offset_labels_survive_maps_and_batches(dataset):
    mixed = MultiDataset(dataset, dataset.subset([0, 22]), with_metadata=True, offset_labels=True)
    assert len(mixed.classes) == 20 and mixed.class_counts()[10:].tolist() == [1, *[0] * 8, 1]
    frames = mixed.map(ToFrame((34, 34, 2), n_time_bins=2))
    x, y, facts = next(iter(Loader(frames, batch_sampler=[[24, 0, 23]])))
    assert (y.tolist(), facts["dataset_index"].tolist()) == ([19, 0, 10], [1, 0, 1])
    assert x.flatten(1).sum(1).tolist() == [len(dataset[index][0]) for index in (22, 0, 0)]


def test_reads_are_grouped_by_child_and_put_back_in_order(multi, monkeypatch):
    asked, read = [], Listed.__getitem__
    monkeypatch.setattr(Listed, "__getitem__", lambda pipe, at: asked.append(at) or read(pipe, at))
    assert multi.load_batches([[4, 0, -2], [], [0, 1]], labels) == [[11, 0, 10], [], [0, 1]]
    assert sorted(asked) == [0, 0, 0, 1, 1]


def test_prefetching(multi):
    multi.prefetch_fused_batches([[4, 0], [1]])
    multi.prefetch_fused_batches([[2]])
    with pytest.raises(RuntimeError, match="2 fused reads"):
        multi.prefetch_fused_batches([[3]])
    multi.prefetch_batch([0, -1, 4, 3])
    assert multi.prefetch_count == 5 and multi.has_pending_fused_batches()
    assert pickle.loads(pickle.dumps(multi)).prefetch_count == 0
    assert list(map(labels, multi.get_fused_batches())) == [[11, 0], [1]]
    assert multi[4][1] == 11 and multi.load_batches([[0, 1]], labels) == [[0, 1]]
    multi.cancel_prefetch(3)
    assert multi.prefetch_count == 1
    multi.cancel_prefetch()
    with pytest.raises(RuntimeError, match="No fused read"):
        multi.get_fused_batches()


def test_errors_reach_the_consumer_and_closing_ends_the_threads():
    before = set(threading.enumerate())
    with MultiDataset(numbered(1, 0).map(lambda label: 1 // label, 1)) as multi:
        multi.prefetch(1)
        multi.prefetch_fused_batches([[0, 1]])
        for take in lambda: multi[1], multi.get_fused_batches:
            with pytest.raises(ZeroDivisionError):
                take()
    assert set(threading.enumerate()) <= before and multi[0][1] == 1


def test_rates_are_met_and_no_sample_repeats_before_its_turn():
    multi = MultiDataset(range(10), range(90), range(7))
    sampler = MultiDatasetSampler(multi, [3, 1, 0], num_samples=100, seed=0)
    first, second = list(sampler), list(sampler)
    counts = collections.Counter(first)
    assert sorted(counts[index] for index in range(10)) == [7] * 5 + [8] * 5
    assert len(counts) == 35 and max(first) < 100 and first != second
    sampler.set_epoch(1)
    assert list(sampler) == second
    assert sorted(MultiDatasetSampler(multi)) == list(range(107))


def test_each_batch_has_its_make_up_in_torchs_loader():
    multi = MultiDataset(range(20), range(100, 103))
    loader = torch.utils.data.DataLoader(multi, batch_sampler=MultiDatasetBatchSampler(multi, 4, (3, 1)))
    batches = torch.stack(list(loader))
    assert (batches >= 100).tolist() == [[False, False, False, True]] * 7 and len(batches.unique()) == 23
    assert not torch.equal(batches, torch.stack(list(loader)))


@pytest.mark.parametrize("kind", ["sampler", "batch_sampler"])
def test_mixes_shard_and_resume_exactly(kind):
    def loader(shares=(3, 1), **options):
        multi = MultiDataset(Numbers(17), Numbers(7))
        sampler = (
            MultiDatasetSampler(multi, shares)
            if kind == "sampler"
            else MultiDatasetBatchSampler(multi, 4, shares, num_batches=6)
        )
        return Loader(multi, 4, **{kind: sampler, "seed": 5} | options)

    def samples(*loaders):
        return sorted(sample for each in loaders for batch in listed(each) for sample in zip(*batch, strict=True))

    assert samples(loader(shard=(0, 2)), loader(shard=(1, 2))) == samples(loader())
    running = loader()
    list(running)
    steps = [(*listed([batch]), running.state_dict()) for batch in running]
    following = listed(running)
    for step, (_, state) in enumerate(steps, 1):
        resumed = loader(seed=None, num_workers=2)
        resumed.load_state_dict(state)
        assert (listed(resumed), listed(resumed)) == ([batch for batch, _ in steps[step:]], following)
    with pytest.raises(ValueError, match="sampler_shares"):
        loader((1, 3)).load_state_dict(state)


def test_bad_mixes(multi):
    for weights, cause in (
        ([1, 1], "each of the 3"),
        ([1, 1, 1], "1 is empty"),
        ([0] * 3, "all be 0"),
        ([-1, 0, 1], "least"),
    ):
        with pytest.raises(ValueError, match=cause):
            MultiDatasetSampler(multi, weights)
    with pytest.raises(ValueError, match="adds up to 4.*8"):
        MultiDatasetBatchSampler(multi, 8, (3, 0, 1))


def named(classes, *labels):
    pipe = numbered(*labels)
    pipe.classes = classes
    return pipe


def test_a_label_stands_for_one_class():
    monday = named(["clap", "jump", "wave"], 0, 1, 2)
    tuesday = named(["clap", "wave"], 0, 1)
    with pytest.raises(ValueError, match="label 1 is 'jump' in dataset 0, and 'wave' in dataset 1.*offset_labels"):
        MultiDataset(monday, tuesday)
    with pytest.raises(ValueError, match="'wave' has one label in dataset 0, and another"):
        MultiDataset(monday.subset([0, 2]), tuesday)
    assert MultiDataset(monday, tuesday.map({0: 0, 1: 2}.get, input_col=1)).classes == monday.classes
    assert MultiDataset(named(["clap"], 0), monday, tuesday.subset([0]), numbered(1)).classes == monday.classes
    assert MultiDataset(monday, tuesday, offset_labels=True).classes == monday.classes + tuesday.classes
    assert MultiDataset(monday, tuesday, output_strict=False).classes == ["clap", "jump / wave", "wave"]


def test_the_kinds_that_the_pipes_agree_on_are_kept():
    one, other = numbered(0), numbered(1)
    one.target_kinds = {"gaze": "points", "gt": "flow", "id": None}
    other.target_kinds = {"gaze": "points", "gt": "map"}
    assert MultiDataset(one, numbered(), other).target_kinds == {"gaze": "points"}


def test_a_filter_over_joined_pipes_reads_the_recording_of_each_window(tmp_path):
    sensor = (16, 16, 2)
    recordings = [random_events(seed, 600, sensor, 20_000) for seed in range(3)]
    for number, events in enumerate(recordings):
        io.write_events(tmp_path / f"{number}.npz", events)
    first, second = (io.open_recording(tmp_path / f"{number}.npz").windows(1_000) for number in range(2))
    mix = MultiDataset(first, Listed([(recordings[2], {})]), numbered(), second.shuffle(), output_strict=False)
    mix.prefetch(0)
    denoise = Denoise(2_000)
    expected = np.sort(np.concatenate([denoise(denoise(events)) for events in recordings]))
    filtered = mix.map(denoise).map(denoise)
    for samples in filtered, filtered.__getitems__(range(len(mix))):
        assert np.array_equal(np.sort(np.concatenate([events for events, _ in samples])), expected)
    assert 0 < len(expected) < sum(len(events) for events, _ in mix) == 1_800
    with pytest.raises(ValueError, match="Put it before RandomFlipLR"):
        MultiDataset(first, second.map(RandomFlipLR(sensor)), output_strict=False).map(denoise)
    mix.close()


def test_a_sum_refuses_a_label_with_two_meanings():
    monday, tuesday = named(["clap", "jump"], 0, 1), named(["clap", "wave"], 0, 1)
    with pytest.raises(ValueError, match=r"label 1 is 'jump'.*'wave'.*MultiDataset\(a, b\).*offset_labels=True"):
        monday + tuesday
    with pytest.raises(ValueError, match="label 1 is 'jump'"):
        monday + numbered(1) + tuesday
    assert (monday + monday + tuesday.subset([0]) + numbered(1)).targets.tolist() == [0, 1, 0, 1, 0, 1]


@pytest.mark.parametrize("classes", [None, 10])
def test_a_sum_takes_datasets_whose_classes_are_no_list(classes):
    pipe = as_pipe(type("Samples", (list,), {"classes": classes})([(0.5, 1)]))
    assert (pipe + pipe).class_counts().tolist() == [0, 2]
