import multiprocessing
import operator
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, random_split
from torch.utils.data.graph import traverse_dps

import tonicdp
from fixtures.events import assert_same
from fixtures.functions import Listed, position_of
from tonicdp.errors import SampleError
from tonicdp.pipes import FileReader, Pipe
from tonicdp.transforms import Denoise, ToFrame


def positions(pipe):
    return [position_of(events) for events, _ in pipe]


@pytest.fixture
def no_decoding(monkeypatch):
    monkeypatch.setattr(FileReader, "__getitem__", lambda *_: pytest.fail("A sample was read."))


def test_torch_sees_the_whole_chain(dataset):
    graph, names = traverse_dps(dataset.map(lambda sample: sample)), []
    while graph:
        ((pipe, graph),) = graph.values()
        names.append(type(pipe).__name__)
    assert names[::-1] == ["FileOpener", "ZipArchiveLoader", "Index", "FileReader", "Mapper", "NMNIST", "Mapper"]


def test_repr_shows_the_chain(dataset):
    assert repr(dataset.map(Denoise(5)).subset([1, 2])) == (
        "FileOpener -> ZipArchiveLoader -> Index -> FileReader -> Mapper(read_atis, input_col=0) -> NMNIST('train') -> "
        "Mapper(Denoise(filter_time=5, neighbours=4, legacy=False)) -> Subset  [2 samples]"
    )


def test_indexing(dataset):
    assert [position_of(dataset[index][0]) for index in (0, -1, np.int64(3), torch.tensor(4))] == [0, 22, 3, 4]
    with pytest.raises(IndexError, match="23 samples"):
        dataset[23]
    with pytest.raises(TypeError, match="subset"):
        dataset[1:3]


def test_subset_and_shuffle(dataset):
    assert positions(dataset.subset([5, -1, 5])) == [5, 22, 5]
    assert positions(dataset.subset(slice(1, 6, 2))) == [1, 3, 5]
    assert positions(dataset.subset(np.arange(23) > 20)) == [21, 22]
    assert positions(dataset.subset([])) == []
    assert sorted(positions(dataset.shuffle(1))) == positions(dataset) == list(range(23))
    assert positions(dataset.shuffle(1)) == positions(dataset.shuffle(1)) != positions(dataset.shuffle(2))
    for bad, error in ([23], IndexError), ([True], IndexError), ([0.5], TypeError):
        with pytest.raises(error):
            dataset.subset(bad)


def test_metadata_needs_no_decoding_and_stays_true(dataset, no_decoding, monkeypatch):
    pipe = dataset.map(Denoise(5)).filter(lambda label: label in (3, 7), input_col=1).shuffle(0)
    pipe = pipe.map({3: 1, 7: 0}.get, input_col=1).split([0.8, 0.2], stratify=True)[0]
    targets, classes, counts = pipe.targets, pipe.classes, pipe.class_counts()
    monkeypatch.undo()
    labels = [label for _, label in pipe]
    assert targets.tolist() == labels
    assert classes == ["7 - seven", "3 - three"]
    assert counts.tolist() == [labels.count(0), labels.count(1)]
    assert not targets.flags.writeable


def test_a_function_of_whole_samples_may_change_targets(dataset):
    assert dataset.map(lambda sample: (sample[0], 4)).targets.tolist() == [4] * 23


def test_filter_on_events(dataset):
    assert positions(dataset.filter(lambda events: position_of(events) % 10 == 1, input_col=0)) == [1, 11, 21]
    with pytest.raises(ZeroDivisionError, match="00000.bin"):
        dataset.filter(lambda sample: 1 / 0)


class Labels(Pipe):
    def __init__(self, labels):
        self.labels = labels

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return index, self.labels[index]


@pytest.mark.parametrize("seed", range(20))
def test_splits_are_disjoint_whole_and_in_proportion(seed):
    random = np.random.default_rng(seed)
    pipe = Labels(random.integers(7, size=random.integers(1, 150)))
    fractions = random.dirichlet(np.ones(random.integers(1, 5)))
    for stratify in False, True:
        parts = pipe.split(fractions, seed, stratify)
        assert sorted(index for part in parts for index, _ in part) == list(range(len(pipe)))
        for part, fraction in zip(parts, fractions, strict=True):
            assert abs(len(part) - fraction * len(pipe)) < 1 + stratify
            if stratify:
                counts = np.bincount(part.targets, minlength=7)
                assert np.abs(counts - fraction * np.bincount(pipe.labels, minlength=7)).max() < 1


@pytest.mark.parametrize("fractions", [[0.5], [], [1.5, -0.5], [20, 3]])
def test_bad_fractions(dataset, fractions):
    with pytest.raises(ValueError, match="fraction"):
        dataset.split(fractions)


@pytest.mark.parametrize(
    ("error", "arrives_as"),
    [
        (ValueError("bad"), ValueError),
        (KeyError(5), KeyError),
        (IndexError("bad"), SampleError),
        (StopIteration(), SampleError),
        (UnicodeDecodeError("ascii", b"", 0, 1, "bad"), SampleError),
    ],
)
def test_an_error_names_the_sample_and_never_ends_a_loop(dataset, error, arrives_as):
    def fail(sample):
        raise error

    pipe = dataset.subset([22]).map(fail)
    for samples in pipe, ConcatDataset([pipe]), tonicdp.Loader(pipe, 1, num_workers=1):
        with pytest.raises(arrives_as, match="train.zip/Train/9/00017.bin") as caught:
            list(samples)
        assert caught.value.__cause__ is error


def test_map_refuses_a_class(dataset):
    with pytest.raises(TypeError, match="instance"):
        dataset.map(Denoise)


def test_pickling_and_threads(dataset, recordings):
    dataset[0]
    pipe = pickle.loads(pickle.dumps(dataset.filter(lambda label: True, input_col=1)))
    with ThreadPoolExecutor(4) as pool:
        samples = list(pool.map(pipe.__getitem__, list(range(23)) * 10))
    for (events, _), written in zip(samples, list(recordings.values()) * 10, strict=True):
        assert_same(events, written)


@pytest.mark.parametrize("start", multiprocessing.get_all_start_methods()[:2])
def test_torchs_loader_in_processes(dataset, start):
    dataset[0]
    loader = DataLoader(dataset, 5, True, num_workers=2, collate_fn=tonicdp.collate, multiprocessing_context=start)
    assert sorted(position_of(events) for batch, _ in loader for events in batch) == list(range(23))


def test_torchs_dataset_tools(dataset):
    first, second = random_split(dataset, [20, 3])
    assert sorted(positions(ConcatDataset([first, second]))) == list(range(23))
    assert len(list(zip(dataset, dataset, strict=True))) == 23
    frames = dataset.map(ToFrame(dataset.sensor_size, n_time_bins=2))
    assert next(iter(DataLoader(frames, 4)))[0].shape == (4, 2, 2, 34, 34)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stream_shards_and_shuffles(dataset, workers):
    def epochs(shuffle):
        stream = dataset.map(position_of, input_col=0).stream().map(operator.itemgetter(0))
        loader = DataLoader(stream, batch_size=None, shuffle=shuffle, num_workers=workers)
        return list(loader), list(loader)

    assert epochs(None) == (list(range(23)),) * 2
    first, second = epochs(True)
    assert sorted(first) == sorted(second) == list(range(23))
    assert first != second


def test_streams_that_the_loader_cannot_see_still_shard(dataset):
    first, second = (part.stream().set_shuffle() for part in dataset.map(position_of, input_col=0).split([0.5, 0.5]))
    loader = DataLoader(first + second, batch_size=None, num_workers=2)
    assert sorted(position for position, _ in loader) == list(range(23))


def test_stratifying_by_targets_that_are_not_labels_is_explained():
    with pytest.raises(TypeError, match="stratify needs labels.*dict"):
        Listed([(None, {"label": label}) for label in (0, 1, 0, 1)]).split((0.5, 0.5), stratify=True)
