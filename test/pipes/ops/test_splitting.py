"""`split`: groups stay whole, one recording is cut in time, and no event is in two parts."""

import itertools
import pickle

import numpy as np
import pytest
import torch

from fixtures.dataset_contract import Case
from fixtures.datasets import COPIES
from fixtures.events import make
from fixtures.functions import Listed
from fixtures.long_datasets import LONG_COPIES
from fixtures.more_datasets import MORE_COPIES
from tonicdp import MultiDataset, io, rng
from tonicdp._base.tree import map_leaves
from tonicdp.datasets import EventFolder, Recordings, Segments
from tonicdp.datasets.registry import find
from tonicdp.errors import EventError
from tonicdp.pipes import Split
from tonicdp.pipes.groups import kept_together
from tonicdp.pipes.ops.splitting import is_grouped_split
from tonicdp.pipes.pipe import as_pipe, groups_of
from tonicdp.transforms import (
    DropEvent,
    RandomFlipLR,
    SliceByEventCount,
    SliceByTime,
    SliceByTimeBins,
    TimeAlignment,
    ToGraph,
    ToPointCloud,
)
from tonicdp.transforms.targets import parts_of

SENSOR = (4, 3, 2)
ALL_COPIES = COPIES | LONG_COPIES | MORE_COPIES


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Eight recordings of 100 ms, in two classes. No two events have the same time."""
    folder = tmp_path_factory.mktemp("lab")
    for number in range(8):
        times = number * 10**6 + np.arange(0, 100_000, 500)
        io.write_events(folder / "ab"[number % 2] / f"{number}.npz", make(times))
    return folder


@pytest.fixture
def files(lab):
    return EventFolder(lab, SENSOR)


def times_in(pipe):
    found = []
    for data, _ in pipe:
        map_leaves(lambda events, _: found.extend(events["t"].tolist()), data)
    return set(found)


def assert_apart(parts):
    assert all(map(len, parts))
    for one, other in itertools.combinations(map(times_in, parts), 2):
        assert not one & other


def random_chain(random, lab):
    """Pieces of one recording or of all, and then some stages that choose, repeat, join or cut them."""
    names = [f"{'ab'[number % 2]}/{number}.npz" for number in range(8 if random.random() < 0.5 else 1)]
    starts = np.tile(np.arange(0, 90_000, 7_000), len(names))
    table = {"file": np.repeat(names, 13), "start": starts, "end": starts + 9_000, "label": ["wave"] * len(starts)}
    whole = EventFolder(lab, SENSOR).subset([0] if len(names) == 1 else range(8))
    pipe = [
        lambda: whole.slice(SliceByTime(6_000, overlap=4_000)),
        lambda: whole.slice(SliceByEventCount(12, overlap=5)),
        lambda: Segments(lab, table, time_unit="us").windows(4_000, 2_000),
        lambda: MultiDataset(*(io.open_recording(lab / name).windows(6_000, 2_000) for name in names)),
    ][random.integers(4)]()
    if random.random() < 0.3:
        pipe = pipe.clips(2, stride=1)
    stages = [
        lambda pipe: pipe.subset(random.integers(len(pipe), size=len(pipe))),
        lambda pipe: pipe.shuffle(int(random.integers(9))),
        lambda pipe: MultiDataset(pipe, pipe.subset(slice(None, None, 2))),
        lambda pipe: as_pipe(torch.utils.data.ConcatDataset([pipe, torch.utils.data.Subset(pipe, [0, -1])])),
        lambda pipe: pipe.map(lambda data: data, input_col=0),
        lambda pipe: pipe.in_memory(),
        lambda pipe: pipe if isinstance(pipe[0][0], list | tuple) else pipe.slice(SliceByEventCount(6, overlap=2)),
    ]
    for number in random.choice(len(stages), random.integers(4), replace=False):
        pipe = stages[number](pipe)
    return pipe


@pytest.mark.parametrize("seed", range(30))
def test_no_event_is_in_two_parts_of_any_chain(lab, seed):
    random = np.random.default_rng(seed)
    pipe = random_chain(random, lab)
    fractions = [[0.7, 0.3], [0.6, 0.2, 0.2]][seed % 2]
    parts = pipe.split(fractions, seed)
    assert_apart(parts)
    kept = sum(map(len, parts))
    assert kept > 0.6 * len(pipe)
    assert [len(part) / kept for part in parts] == pytest.approx(fractions, abs=0.2)


def test_one_recording_is_cut_in_time_and_loses_only_what_straddles_a_cut(lab):
    windows = io.open_recording(lab / "a/0.npz").windows(4_000, 1_000)
    parts = windows.shuffle().split([0.6, 0.2, 0.2])
    starts = [sorted((part.metadata["start_us"] // 1_000).tolist()) for part in parts]
    assert len(windows) == 97
    assert starts == [list(range(55)), list(range(58, 76)), list(range(79, 97))]
    assert list(map(len, io.open_recording(lab / "a/0.npz").windows(10_000).split([0.8, 0.2]))) == [8, 2]
    assert list(map(len, windows.split([1, 0]))) == [97, 0]
    with pytest.raises(ValueError, match='straddle a cut, leaves part . empty.*by="sample"'):
        io.open_recording(lab / "a/0.npz").windows(90_000, 1_000).split([0.5, 0.5])


def test_one_recording_with_classes_in_turn_needs_stratify(lab):
    table = {"file": ["a/0.npz"] * 2, "start": [0, 80_000], "end": [80_000, 100_000], "label": ["clap", "wave"]}
    windows = Segments(lab, table, time_unit="us").windows(2_000, 1_000)
    with pytest.raises(ValueError, match="first part without 1 class.*'wave'.*stratify=True"):
        windows.split([0.7, 0.3])
    parts = windows.split([0.7, 0.3], stratify=True)
    assert_apart(parts)
    assert [part.class_counts().tolist() for part in parts] == [[55, 13], [23, 5]]


def test_pieces_on_two_clocks_are_not_cut_in_time(files):
    one = files.subset([1])
    slicer = SliceByTime(10_000)
    assert_apart(MultiDataset(one.slice(slicer), one.slice(SliceByEventCount(7))).split([0.5, 0.5]))
    for pipe in MultiDataset(one.slice(slicer), one.map(TimeAlignment()).slice(slicer)), one.subset([0, 0]):
        with pytest.raises(ValueError, match='1 group.*too few.*by="sample"'):
            pipe.split([0.5, 0.5])


@pytest.mark.parametrize(
    "repeated",
    [
        lambda files, lab: files.subset([*range(8), *range(8)]),
        lambda files, lab: MultiDataset(files, files),
        lambda files, lab: MultiDataset(files.map(lambda events: events[1:], 0), files.shuffle().in_memory()),
        lambda files, lab: MultiDataset(files, EventFolder(lab / "a/..", SENSOR)),
        lambda files, lab: MultiDataset(files, Recordings(lab, r"(?P<label>\w)/\d\.npz").windows(50_000)),
        lambda files, lab: as_pipe(torch.utils.data.Subset(list(files), [*range(8), *range(8)])),
    ],
)
def test_repeats_are_one_group(files, lab, repeated):
    parts = repeated(files, lab).split([0.75, 0.25])
    assert_apart(parts)
    assert [len(times_in(part)) for part in parts] == [1_200, 400]
    assert is_grouped_split(MultiDataset(parts[0].shuffle())) and is_grouped_split(
        torch.utils.data.Subset(parts[0], [0])
    )


@pytest.mark.parametrize("key", ALL_COPIES)
def test_each_dataset_opened_twice_has_the_groups_of_one(key, tmp_path):
    case = Case(find(key.split()[0]), ALL_COPIES[key]())
    case.place(tmp_path, case.copy.extracted)
    one, other = case.open(tmp_path), case.open(tmp_path)
    alone = kept_together(groups_of(one))
    both = kept_together(groups_of(MultiDataset(one, other, output_strict=False)))
    assert both[: len(one)].tolist() == both[len(one) :].tolist()
    assert np.array_equal(both[: len(one), None] == both[: len(one)], alone[:, None] == alone)


@pytest.mark.parametrize("options", [{"seed": 3}, {"stratify": True}, {"stratify": True, "shuffle": False}])
def test_by_sample_gives_the_split_of_a_pipe_without_groups(files, options):
    slices = files.slice(SliceByTime(10_000))
    ungrouped = Listed(list(slices)).split([0.8, 0.2], **options)
    parts = slices.split([0.8, 0.2], by="sample", **options)
    assert [part.indices.tolist() for part in parts] == [part.indices.tolist() for part in ungrouped]
    assert not any(map(is_grouped_split, [*parts, *ungrouped, slices, range(3)]))


def with_people(files):
    files.metadata = {"person": [0, 0, 1, 1, 0, 0, 1, 1], "light": [0, 1, 2, 3] * 2, "take": range(8)}
    files.group_by = "person"
    return files


def test_a_column_replaces_the_declared_groups(files):
    slices = with_people(files).slice(SliceByTime(10_000))
    assert sorted({*part.metadata["person"].tolist()}.pop() for part in slices.split([0.9, 0.1])) == [0, 1]
    parts = slices.split([0.75, 0.25], by="light")
    assert [len(set(part.metadata["light"])) for part in parts] == [3, 1]
    assert not is_grouped_split(parts[0])
    with pytest.raises(ValueError, match="2 group.*too few for 3 parts"):
        slices.split([0.6, 0.2, 0.2])
    assert_apart(slices.subset(slices.metadata["take"] == 2).split([0.5, 0.5]))


def test_a_column_does_not_separate_repeats_or_overlapping_pieces(files, lab):
    slices = with_people(files).subset([*range(8), *range(8)]).slice(SliceByTime(50_000))
    assert_apart(parts := slices.split([0.75, 0.25], by="recording"))
    assert is_grouped_split(parts[0])
    with pytest.raises(ValueError, match="2 values, which form 1 group"):
        MultiDataset(files, files).split([0.5, 0.5], by="dataset_index")
    starts = np.array([0, 10_000, 40_000, 60_000])
    table = {"file": ["a/0.npz"] * 4, "start": starts, "end": starts + 20_000, "label": [0] * 4, "person": [*"abcd"]}
    parts = Segments(lab, table, time_unit="us").split([0.4, 0.3, 0.3], by="person")
    assert sorted("".join(part.metadata["person"]) for part in parts) == ["ab", "c", "d"]


def test_grouping_must_leave_the_first_part_every_class(files):
    with pytest.raises(ValueError, match=r"first part without 1 class\(es\), such as 'b'.*stratify=True"):
        files.slice(SliceByTime(10_000)).split([0.5, 0.5], shuffle=False)
    for seed in range(5):
        train, _ = files.slice(SliceByTime(10_000)).split([0.25, 0.75], seed, stratify=True)
        assert train.class_counts().all()


@pytest.mark.parametrize("by", [None, "sample"])
def test_an_empty_part_needs_a_share_of_0(files, by):
    with pytest.raises(ValueError, match="0.1 of 4 samples leaves part 1 empty"):
        files.subset(range(4)).split([0.9, 0.1], by=by)
    assert list(map(len, files.split([0.5, 0, 0.5], by=by))) == [4, 0, 4]


def test_a_column_named_sample_is_not_passed_over(files):
    files.metadata = {"sample": [0, 1] * 4}
    with pytest.raises(ValueError, match="Rename the column"):
        files.split([0.5, 0.5], by="sample")


def test_the_parts_are_worked_out_once_and_equal_those_made_alone(files, monkeypatch):
    slices = files.slice(SliceByTime(10_000))
    alone = [Split(slices, [0.5, 0.25, 0.25], part, 1, False).indices.tolist() for part in range(3)]
    calls = []
    divide = Split._divide
    monkeypatch.setattr(Split, "_divide", lambda self: calls.append(self) or divide(self))
    parts = pickle.loads(pickle.dumps(slices.split([0.5, 0.25, 0.25], 1)))
    assert [part.indices.tolist() for part in parts] == alone
    assert len(calls) == 1


OWN_GENERATOR = np.random.default_rng(0)
AUGMENTED = {
    "ours": lambda files: files.map(RandomFlipLR()),
    "global": lambda files: files.map(lambda events: events[np.random.randint(2) :], input_col=0),
    "own generator": lambda files: files.map(lambda events: events[OWN_GENERATOR.integers(150) :], input_col=0),
    "copies": lambda files: files.map(DropEvent(0.5)).in_memory(copies=2),
    "joined": lambda files: MultiDataset(files, files.map(DropEvent(0.5))).shuffle().subset(slice(None)),
}
FREEZING = {
    "split": lambda pipe: pipe.split([0.5, 0.5], by="sample"),
    "slice": lambda pipe: pipe.slice(SliceByEventCount(50)),
    "filter": lambda pipe: pipe.filter(len, input_col=0),
}


@pytest.mark.parametrize("stage", FREEZING)
@pytest.mark.parametrize("chain", AUGMENTED)
def test_a_chain_that_augments_is_refused(files, chain, stage):
    pipe = AUGMENTED[chain](files)
    with pytest.raises(ValueError, match=f"The chain before {stage}"):
        FREEZING[stage](pipe)
    assert len(FREEZING[stage](pipe.in_memory(copies=1))) > 0
    assert len(pipe.filter(lambda label: label == 1, input_col=1)) == np.count_nonzero(pipe.targets)


def test_draws_that_are_part_of_the_input_may_be_split(files):
    for step in ToPointCloud(n_points=8), ToGraph(radius=2, n_nodes=8):
        assert list(map(len, files.map(step).split([0.5, 0.5]))) == [4, 4]


@pytest.mark.parametrize(
    "with_random_targets",
    [
        lambda files: files.map(lambda label: label if rng().random() < 0.99 else 0, input_col=1),
        lambda files: files.map(lambda sample: (sample[0], np.random.randint(9))).shuffle(),
        lambda files: files.map(lambda _: {"mask": np.eye(3, 4)}, input_col=1).map(RandomFlipLR()),
    ],
)
def test_random_targets_are_neither_filtered_nor_split(files, with_random_targets):
    pipe = with_random_targets(files)
    with pytest.raises(ValueError, match="changes item 1 of a sample at random"):
        pipe.filter(lambda target: True, input_col=1)
    with pytest.raises(ValueError, match="The chain before split"):
        pipe.split([0.5, 0.5])


@pytest.mark.parametrize("key", ALL_COPIES)
def test_each_datasets_slices_get_only_their_own_labels_or_are_refused(key, tmp_path):
    case = Case(find(key.split()[0]), ALL_COPIES[key]())
    case.place(tmp_path, case.copy.extracted)
    dataset = case.open(tmp_path)
    parts = parts_of(dataset[0], dataset.target_kinds)
    is_window = isinstance(dataset[0][1], dict) and "end_us" in dataset[0][1]
    kinds = {part.kind for part in parts}
    has_steps = bool(kinds & {"track", "series"}) or key == "ThreeET"
    if has_steps or any(part.is_time for part in parts) or (is_window and "boxes" in kinds):
        with pytest.raises(EventError, match="Each slice would get all"):
            dataset.slice(SliceByTimeBins(2))
        return
    first, second = (parts_of(sample) for sample in dataset.subset([0]).slice(SliceByTimeBins(2)))
    for early, late in zip(first, second, strict=True):
        if early.has_timed_rows:
            assert not set(early.value["t"]) & set(late.value["t"])
        else:
            np.testing.assert_equal(early.value, late.value)
