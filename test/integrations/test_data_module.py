import numpy as np
import pytest
import torch

import tonicdp
from fixtures.archives import nmnist_recordings, write, write_nmnist, zip_bytes
from fixtures.datasets import COPIES
from fixtures.events import make
from tonicdp import DataModule
from tonicdp.datasets import NMNIST, SSC, DVSGesture, EventDataset, SyntheticNMNIST
from tonicdp.datasets import local_copy as local
from tonicdp.errors import LimitError
from tonicdp.io import open_recording, write_events
from tonicdp.pipes import Take, Windows
from tonicdp.transforms import Compose, DropEvent, RandomFlipLR, ToFrame, ToPointCloud

FRAMES = ToFrame((34, 34, 2), n_time_bins=3)
PROTOCOLS = tonicdp.Downloadable, tonicdp.HasClassCounts, tonicdp.InMemory, tonicdp.MovableToLocal


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.delenv("SLURM_TMPDIR", raising=False)
    write_nmnist(tmp_path / "shared", nmnist_recordings(40))
    write(tmp_path / "shared/NMNIST/test.zip", zip_bytes({"Test/3/1.bin": bytes(5), "Test/4/1.bin": bytes(10)}))
    return lambda **options: DataModule(NMNIST, tmp_path / "shared", **{"transform": FRAMES, "verify": False} | options)


def totals(loader):
    return sorted(total for x, _ in loader for total in x.flatten(1).sum(1).tolist())


def test_splits_shapes_and_counts(module):
    data = module(val_fraction=0.25)
    assert [data.get_num_samples(split) for split in ("train", "val", "test")] == [30, 10, 2]
    assert (data.class_counts("train").tolist(), data.class_counts("val").tolist()) == ([3] * 10, [1] * 10)
    assert sorted(totals(data.get_dataloader(8)) + totals(data.get_dataloader(8, "val", 2))) == list(range(150, 190))
    assert (data.data_input_shape(8), data.model_output_shape(8)) == ((8, 3, 2, 34, 34), (8, 10))
    assert data.has_validation_set() and data.has_test_set() and not module().has_validation_set()
    with pytest.raises(ValueError, match="val_fraction"):
        module().get_dataloader(8, "val")
    for transform in None, ToFrame((34, 34, 2), time_window=5_000):
        with pytest.raises(ValueError, match="var(y|ies).*n_time_bins"):
            module(transform=transform).data_input_shape(8)


def test_a_published_validation_split_is_used(tmp_path):
    write(tmp_path / "SSC/ssc_valid.h5", COPIES["SSC"]().extracted["ssc_train.h5"])
    assert DataModule(SSC, tmp_path, verify=False).get_num_samples("val") == 3


@pytest.mark.parametrize(("kind", "argument"), [(SSC, "val_fraction"), (NMNIST, "test_fraction")])
def test_a_share_for_a_published_split_is_refused(tmp_path, kind, argument):
    with pytest.raises(ValueError, match=f"published .* {argument} would have no effect"):
        DataModule(kind, tmp_path, download=False, **{argument: 0.1})


def test_split_by_needs_a_split_to_make(module):
    with pytest.raises(ValueError, match="split_by has no effect"):
        module(split_by="sample")


def test_a_made_split_keeps_groups_whole_unless_split_by_says_otherwise(tmp_path):
    class WithWriters(SyntheticNMNIST):
        group_by = "writer"

        def build(self):
            pipe = super().build()
            pipe.metadata = {"writer": np.arange(len(pipe)) % 8, "day": np.arange(len(pipe)) % 4}
            return pipe

    def shared(column, **options):
        data = DataModule(WithWriters, tmp_path, val_fraction=0.25, n_samples=80, **options)
        train, val = (set(data.get_dataset(split).metadata[column]) for split in ("train", "val"))
        assert [data.get_num_samples(split) for split in ("train", "val")] == [60, 20]
        return train & val

    assert not shared("writer")
    assert not shared("day", split_by="day")
    assert shared("writer", split_by="sample")


def test_windows_with_classes_and_dicts_for_targets_are_cut_in_time(tmp_path):
    class Drive(EventDataset):
        sensor_size = (4, 3, 2)

        def build(self):
            write_events(tmp_path / "drive.npz", make(np.arange(0, 100_000, 10)))
            return Windows([Take("drive", open_recording(tmp_path / "drive.npz"))], 4_000, 1_000, classes=["car"])

    data = DataModule(Drive, tmp_path, val_fraction=0.2, test_fraction=0.2, transform=ToFrame(n_time_bins=2))
    train, val, test = (data.get_dataset(split).metadata for split in ("train", "val", "test"))
    assert train["end_us"].max() <= val["start_us"].min() < val["end_us"].max() <= test["start_us"].min()
    x, target = next(iter(data.get_dataloader(4, "test")))
    assert x.shape == data.data_input_shape(4) == (4, 2, 2, 3, 4)
    assert target["start_us"].tolist() == test["start_us"][:4].tolist()


@pytest.mark.parametrize("split", ["train", "test"])
@pytest.mark.parametrize("transform", [DropEvent(0.5), lambda events: events[np.random.randint(2) :]])
def test_a_transform_that_augments_is_refused(module, transform, split):
    with pytest.raises(ValueError, match="augment="):
        module(transform=transform, augment=DropEvent(0.1)).get_dataset(split)


def test_sizes_are_filled_in_and_the_draws_of_a_point_cloud_are_no_augmentation(module):
    data = module(augment=RandomFlipLR(), transform=ToFrame(n_time_bins=3))
    assert data.data_input_shape(8) == (8, 3, 2, 34, 34)
    assert len(module(transform=ToPointCloud(n_points=16)).get_dataset("train")[0][0]) == 16


@pytest.mark.parametrize("get", [DataModule.get_dataloader, DataModule.get_in_memory_dataloader])
def test_only_training_is_augmented_and_anew_each_epoch(module, get):
    data = module(augment=DropEvent((0.3, 0.6)), val_fraction=0.25)
    loader = get(data, 8, "train", 0)
    assert max(first := totals(loader)) < 150 and totals(loader) != first
    assert min(totals(get(data, 8, "val", 0))) >= 150


def test_a_split_in_memory(module, tmp_path):
    data = module(transform=ToFrame((34, 34, 2), time_window=5_000))
    with pytest.raises(LimitError, match="needs about 1.*MB.*get_dataloader"):
        data.get_in_memory_dataloader(8, "train", 0, "cpu", max_bytes=100_000)
    expected, loader = list(data.get_dataloader(8, seed=0)), data.get_in_memory_dataloader(8, "train", 2, "cpu", seed=0)
    elsewhere = data.get_in_memory_dataloader(8, "train", 0, "meta", seed=0)
    assert all(x.is_meta for x, _ in elsewhere.pipe)
    assert [x.shape for x, _ in elsewhere] == [x.shape for x, _ in expected]
    write(tmp_path / "shared/NMNIST/train.zip", b"")
    torch.testing.assert_close(list(loader), expected, rtol=0, atol=0)


def test_protocols(module):
    class Mine:
        def class_counts(self, split):
            return [1]

    assert all(isinstance(module(), protocol) for protocol in PROTOCOLS)
    assert [isinstance(Mine(), protocol) for protocol in PROTOCOLS] == [False, True, False, False]


def test_downloading(published_nmnist, tmp_path):
    data = DataModule(NMNIST, tmp_path)
    assert not data.is_downloaded() and not published_nmnist.requests
    data.download()
    assert data.is_downloaded() and data.get_num_samples() == 23


def test_ranks_copy_to_the_local_disk_once(module, tmp_path, monkeypatch, fork):
    def logged_copy(source, *rest, copy=local._copy_file):
        with (tmp_path / "log").open("a") as log:
            print(source.name, file=log)
        copy(source, *rest)

    with pytest.raises(ValueError, match="SLURM_TMPDIR"):
        module().move_to_local()
    monkeypatch.setenv("SLURM_TMPDIR", str(tmp_path / "node"))
    monkeypatch.setattr(local, "_copy_file", logged_copy)
    data = module()
    assert not data.is_on_local()
    ranks = [fork.Process(target=data.move_to_local) for _ in range(4)]
    for rank in ranks:
        rank.start()
    assert [rank.join() or rank.exitcode for rank in ranks] == [0] * 4
    assert (tmp_path / "log").read_text().split() == ["test.zip", "train.zip"]
    assert data.is_on_local() and "/node/NMNIST/train.zip" in data.get_dataset().sample_name(0)
    write_nmnist(tmp_path / "shared", nmnist_recordings(12))
    assert not data.is_on_local()
    data.move_to_local()
    assert data.is_on_local() and data.get_num_samples() == 12


def test_a_failed_copy_leaves_nothing_and_a_users_file_stays(module, tmp_path, monkeypatch):
    data = module(local_root=tmp_path / "node")
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="differs"):
        patch.setattr(local.hashlib, "file_digest", lambda *_: local.hashlib.sha256(b"flipped"))
        data.move_to_local()
    assert not list((tmp_path / "node/NMNIST").glob("[!.]*"))
    mine = write(tmp_path / "node/NMNIST/test.zip", b"mine")
    with pytest.raises(FileExistsError, match="no copy of ours"):
        data.move_to_local()
    assert mine.read_bytes() == b"mine" and not data.is_on_local()


def test_folders_and_made_up_datasets_are_copied_too(tmp_path, command):
    for name, data in COPIES["DVSGesture"]().extracted.items():
        write(tmp_path / "DVSGesture" / name, data)
    options = "--root", tmp_path, "--split", "train", "--no-verify", "--local", tmp_path / "node"
    assert command("prepare", "DVSGesture", *options) == (
        None,
        f"DVSGesture train: 3 samples in {tmp_path}/node/DVSGesture\n",
    )
    assert len(DVSGesture(tmp_path / "node", download=False, verify=False)) == 3
    synthetic = DataModule(SyntheticNMNIST, tmp_path, local_root=tmp_path / "node", n_samples=2)
    synthetic.move_to_local()
    assert synthetic.is_on_local() and "/node/" in synthetic.get_dataset("test").sample_name(0)


@pytest.mark.parametrize("draw", [lambda: tonicdp.rng().random(), np.random.rand], ids=["own", "global"])
def test_a_transform_that_draws_for_only_some_samples_is_not_frozen_in_memory(tmp_path, draw):
    digits = SyntheticNMNIST(tmp_path, n_samples=10)
    probed = {len(digits[index][0]) for index in (0, 5, 9)}
    shorten = lambda events: events if len(events) in probed else events[: int(draw() * 999)]  # noqa: E731
    transform = Compose([shorten, ToFrame((34, 34, 2), n_event_bins=1)])
    data = tonicdp.DataModule(SyntheticNMNIST, tmp_path, transform=transform, n_samples=10)
    loader = data.get_in_memory_dataloader(10, shuffle=False, to_device=True)
    (one, _), (other, _) = *loader, *loader
    assert not torch.equal(one, other)
