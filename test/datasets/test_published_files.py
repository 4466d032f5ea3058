"""Datasets read their authors' files as those really are, and notice one that lies in the root."""

import hashlib
import re

import numpy as np
import pytest

from fixtures import formats, more_datasets
from fixtures.archives import write, zip_bytes
from fixtures.built_in import case_of
from fixtures.datasets import hdf5
from fixtures.events import assert_same, make, random_events
from fixtures.long_datasets import between
from tonicdp import datasets
from tonicdp.errors import MissingFileError
from tonicdp.io import write_events
from tonicdp.pipes import HttpResource, ManualResource

LOCAL = {"download": False, "verify": False}
EVENTS = make([1, 2], [3, 4], [5, 6], [0, 1])


@pytest.fixture(autouse=True)
def no_download(monkeypatch):
    monkeypatch.setattr(HttpResource, "_download", lambda *_: pytest.fail("A download was started."))


def test_a_signers_row_is_in_the_high_address_bits(tmp_path):
    head = np.array([(10 << 8 | 60 << 1, 1_000)], ">u4")
    write(tmp_path / "SLAnimalsDVS/user00_indoor.aedat", b"#!AER-DAT2.0\r\n" + head.tobytes())
    write(tmp_path / "SLAnimalsDVS/user00_indoor.csv", b"class,startTime_ev,endTime_ev\n3,0,1\n")
    events, _ = datasets.SLAnimalsDVS(tmp_path, **LOCAL)[0]
    assert events[["x", "y"]].tolist() == [(60, 10)]


def write_boxes(root, times):
    boxes = np.array([(time, 5, 5, 80, 60, 1, 1, 0) for time in times], datasets.BOX_DTYPE)
    write(root / "ETraM/val_2/val_night_011_bbox.npy", formats.npy(boxes))


@pytest.mark.parametrize("ending", [".raw", "_td.raw"])
def test_etrams_raw_files_are_put_on_the_clock_of_their_boxes(ending, tmp_path):
    events = random_events(0, 500, (1280, 720, 2), 250_000)
    events["t"][0] = 0
    stored = events.copy()
    stored["t"] += 359_004_160  # A multiple of 64 µs, which is EVT2's coarse step.
    write_boxes(tmp_path, [100_000, 200_000])
    write_events(tmp_path / f"ETraM/val_2/val_night_011{ending}", stored, format="evt2", sensor_size=(1280, 720, 2))
    windows = datasets.ETraM(tmp_path, "val", **LOCAL)
    assert windows.metadata["sequence"].tolist() == ["val_night_011"] * 2
    for (found, target), end in zip(windows, [100_000, 200_000], strict=True):
        assert_same(found, between(events, end - 50_000, end))
        assert target["boxes"]["t"].tolist() == [end]
    counted = datasets.ETraM(tmp_path, "val", event_count=7, **LOCAL)
    assert_same(counted[1][0], between(events, 0, 200_000)[-7:])


def test_etrams_files_that_step_back_load_by_default(tmp_path):
    t = np.arange(300_000)
    t[120_000] -= 30_000
    columns = {"events/x": t % 1280, "events/y": t % 720, "events/p": t % 2, "events/t": t}
    write(tmp_path / "ETraM/val_2/val_night_011_td.h5", hdf5(lambda file: file.update(columns)))
    write_boxes(tmp_path, [100_000, 150_000])
    assert [len(events) for events, _ in datasets.ETraM(tmp_path, "val", **LOCAL)] == [50_001, 49_999]


def test_a_variant_of_mini_has_an_archive_of_its_own(tmp_path):
    options = {"mini": True, "variant": "mode_6", **LOCAL}
    with pytest.raises(MissingFileError, match="mini_validation_variations/mini_extracted_val_mode_6.zip"):
        datasets.NImageNet(tmp_path, **options)
    members = {"extracted_val_mode_6/n01440764/a.npz": more_datasets.nimagenet_file(EVENTS.copy())}
    write(tmp_path / "NImageNet/mini_extracted_val_mode_6.zip", zip_bytes(members))
    assert_same(datasets.NImageNet(tmp_path, **options)[0][0], EVENTS)
    assert not datasets.NImageNet.is_downloaded(tmp_path, variant="mode_6")


def test_thu_labels_are_named_by_the_rank_of_their_action_numbers(tmp_path):
    rng = np.random.default_rng(0)
    actions = np.sort(rng.choice(67, 50, replace=False))
    labels = rng.permutation(50)
    rows = [f"../npy/A{action}P1C0.npy {label}" for action, label in zip(actions, labels, strict=True)]
    folder = tmp_path / "THUEACT50CHL/THU-EACT-50-CHL"
    write(folder / "train.txt", more_datasets.lines(rows))
    write(folder / "test.txt", more_datasets.lines(rows[45:46]))
    write(folder / f"A{actions[45]}P1C0.npy", formats.npy(formats.table(EVENTS, "xytp")))
    with pytest.warns(UserWarning, match="1 samples.*544"):
        test = datasets.THUEACT50CHL(tmp_path, "test", download=False)
    assert test.targets.tolist() == [labels[45]]
    assert test.classes[labels[45]] == "sit up"
    assert test.classes[labels[0]] == "walking"


def test_a_short_shd_file_gives_a_warning(tmp_path):
    case = case_of("SHD")
    case.place(tmp_path, case.copy.extracted)
    with pytest.warns(UserWarning, match="3 samples.*8,156"):
        case.open(tmp_path, verify=True)


def test_ucf101dvs_names_the_link_that_is_not_reported_dead_first(tmp_path):
    with pytest.raises(MissingFileError, match="1icJFUNJZEofOke-9bizfD-m4643G1ycg.*dropbox"):
        datasets.UCF101DVS(tmp_path, **LOCAL)


@pytest.mark.parametrize(
    ("key", "form"), [("SHD", "extracted"), ("SHD", "files"), ("NMNIST", "files"), ("TUMVIE", "files")]
)
def test_a_file_in_the_root_is_neither_fetched_nor_moved_and_the_advice_works(key, form, tmp_path):
    case = case_of(key)
    name, data = next(iter(getattr(case.copy, form).items()))
    path = tmp_path / name.rpartition("/")[2]
    write(path, data)
    with pytest.raises(MissingFileError, match=re.escape(f"there is {path},")) as error:
        case.open(tmp_path, download=True)
    assert list(tmp_path.iterdir()) == [path]
    place = tmp_path / case.kind.folder / name
    assert f"Move it to {place}," in str(error.value)
    write(place, data)
    case.check(case.open(tmp_path))


def test_a_sequence_in_the_root_is_noticed_when_none_is_named(tmp_path):
    write(tmp_path / "urban.zip", b"events")
    with pytest.raises(MissingFileError, match="there is .*urban.zip"):
        datasets.DAVISDATA(tmp_path, download=False)


@pytest.mark.parametrize(("data", "message"), [(b"ours", "there is"), (b"another dataset's", "by hand")])
def test_a_file_in_the_root_with_another_hash_is_passed_over(data, message, tmp_path):
    class Mine(datasets.EventDataset):
        resources = {"all": [ManualResource("ask", "train.zip", hashlib.sha256(b"ours").hexdigest())]}

    write(tmp_path / "train.zip", data)
    with pytest.raises(MissingFileError, match=message):
        Mine.download(tmp_path)


@pytest.mark.parametrize(
    ("kind", "forms"),
    [(datasets.SHD, "shd_train.h5"), (datasets.NMNIST, "Train"), (datasets.DailyDVS200, "action_*[0-9]")],
)
def test_a_missing_archive_is_reported_with_what_may_take_its_place(kind, forms, tmp_path):
    with pytest.raises(MissingFileError, match=re.escape(f"the dataset's folder may hold {forms}.")):
        kind(tmp_path, download=False)
