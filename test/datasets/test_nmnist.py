import numpy as np
import pytest

from fixtures import formats
from fixtures.archives import write, write_nmnist
from fixtures.events import assert_same, make, sha256
from tonicdp import Loader
from tonicdp.datasets import NMNIST, SyntheticNMNIST
from tonicdp.errors import CorruptFileError, MissingFileError
from tonicdp.transforms import ToFrame


def local(root, *arguments, **options):
    return NMNIST(root, *arguments, **{"download": False, "verify": False} | options)


@pytest.mark.parametrize("split", ["train", "test"])
def test_the_real_archives(samples, expected, split):
    facts, dataset = expected[f"NMNIST/{split}.zip"], local(samples, split)
    events = np.concatenate([events for events, _ in dataset])
    assert (len(dataset), len(events)) == (facts["n_samples"], facts["n_events"])
    assert dataset.class_counts().tolist() == list(facts["per_class"].values())
    assert {name: events[name].sum() for name in "xytp"} == facts["sums"]
    by_name = {dataset.sample_name(index).split(".zip/")[1]: index for index in range(len(dataset))}
    for name, member in facts["members"].items():
        assert sha256(dataset[by_name[name]][0]) == member["events_sha256"]


def test_junk_is_skipped(tmp_path, recordings):
    junk = ["__MACOSX/Train/0/00001.bin", "Train/0/._00001.bin", "Train/.DS_Store", "READ-ME.txt", "Train/0/README"]
    write_nmnist(tmp_path, recordings, dict.fromkeys(junk, b"junk"))
    dataset = local(tmp_path)
    assert dataset.classes[3] == "3 - three"
    for (events, label), (name, written) in zip(dataset, recordings.items(), strict=True):
        assert_same(events, written)
        assert (type(label), label) == (int, int(name[6]))


def test_extracted_files_need_no_archive(tmp_path, recordings):
    for name, events in recordings.items():
        write(tmp_path / "NMNIST" / name, formats.atis(events))
    for (events, _), written in zip(local(tmp_path, train=True), recordings.values(), strict=True):
        assert_same(events, written)
    with pytest.raises(CorruptFileError, match="23 samples.*60,000.*verify=False"):
        local(tmp_path, verify=True)


def test_first_saccade_and_stabilize(tmp_path):
    times = [0, 0, 99_999, 100_000, 168_000, 315_000]
    write_nmnist(tmp_path, {"Train/0/1.bin": make(times, [10, 30, 10, 10, 10, 10], 10)})
    assert local(tmp_path, first_saccade_only=True)[0][0]["t"].tolist() == [0, 0, 99_999]
    moved = local(tmp_path, stabilize=True)[0][0]
    assert moved[["x", "y"]].tolist() == [(14, 12), (11, 5), (11, 5), (8, 9), (14, 12)]


def test_the_three_transform_arguments_run_in_order(dataset):
    pipe = local(dataset.root, transform=len, target_transform=str, transforms=lambda n, label: (n + 1, label + "!"))
    assert pipe[0] == (151, "0!")


def test_a_subclass_reads_the_same_files_and_is_not_bypassed(dataset):
    class Doubled(NMNIST):
        def __getitem__(self, index):
            frames, label = super().__getitem__(index)
            return frames * 2, label

    pipe = Doubled(dataset.root, download=False, verify=False, transform=ToFrame(NMNIST.sensor_size, n_time_bins=1))
    assert next(iter(Loader(pipe, 1)))[0].sum() == 300


def test_clear_errors(tmp_path):
    with pytest.raises(ValueError, match="'train', 'test', not 'valid'"):
        local(tmp_path, "valid")
    with pytest.raises(ValueError, match="contradicts"):
        local(tmp_path, "train", train=False)
    with pytest.raises(MissingFileError, match="NMNIST/train.zip"):
        local(tmp_path)
    write_nmnist(tmp_path, {}, {"other.txt": b""})
    with pytest.raises(CorruptFileError, match="no sample"):
        local(tmp_path)
    write_nmnist(tmp_path, {}, {"Train/1/2.bin": bytes(7)})
    with pytest.raises(CorruptFileError, match="train.zip/Train/1/2.bin.*multiple of 5"):
        local(tmp_path)[0]
    with pytest.raises(CorruptFileError, match="train.zip.*SHA-256.*verify=False"):
        local(tmp_path, verify=True)


def test_synthetic_digits_are_reproducible_and_look_like_nmnist(tmp_path):
    first, again = SyntheticNMNIST(tmp_path / "a", "train", 20, 1), SyntheticNMNIST(tmp_path / "b", "train", 20, 1)
    assert [sha256(events) for events, _ in first] == [sha256(events) for events, _ in again]
    others = [SyntheticNMNIST(tmp_path / "a", "train", 20, 2), SyntheticNMNIST(tmp_path / "a", "test", 20, 1)]
    assert len({sha256(events) for pipe in (first, *others) for events, _ in pipe}) == 60
    assert first.class_counts().tolist() == [2] * 10
    for events, _ in first:
        assert 1_000 < len(events) < 12_000
        assert 290_000 < events["t"][-1] < 315_000
        assert max(events["x"].max(), events["y"].max()) < 34
