"""The other ways in which users hold the datasets."""

import struct
import warnings

import pytest

from fixtures import datasets as copies
from fixtures import formats
from fixtures.archives import repacked, write, zip_bytes
from fixtures.events import assert_same, make, random_events
from tonicdp import compat, datasets
from tonicdp.datasets import EventFolder
from tonicdp.datasets.vision.dvsgesture import read_label_table
from tonicdp.errors import CorruptFileError, EventError, MissingFileError
from tonicdp.pipes import Member


def check(name, root, files, copy):
    for filename, data in files.items():
        write(root / name / filename, data)
    dataset = datasets.load(name, root, verify=False)
    for (events, label), (written, expected) in zip(dataset, copy.samples, strict=True):
        assert_same(events, written)
        assert label == expected
    return dataset


@pytest.mark.parametrize("held", ["outer", "inner", "folders", "outer inner folders"])
def test_tonics_cifar10dvs_is_used_where_present(tmp_path, held):
    copy = copies.upright(copies.cifar10dvs("aedat4"))
    parts = {"outer": {"CIFAR10DVS.zip": zip_bytes(copy.files)}, "inner": copy.files, "folders": copy.extracted}
    check("CIFAR10DVS", tmp_path, {name: data for part in held.split() for name, data in parts[part].items()}, copy)
    assert datasets.CIFAR10DVS.is_downloaded(tmp_path)
    assert datasets.CIFAR10DVS.resources["all"][0].urls[0].startswith("https://api.figshare.com/")


def test_cifar10dvs_takes_the_row_from_the_low_address_bits(tmp_path):
    low, high = 10, 100
    for name in copies.CIFAR:
        record = struct.pack(">II", high << 8 | low << 1, 5)
        write(tmp_path / f"CIFAR10DVS/{name}/cifar10_{name}_0.aedat", b"#!AER-DAT2.0\r\n" + record)
    ours, on_its_side = (datasets.CIFAR10DVS(tmp_path, verify=False, **how) for how in ({}, {"upright": False}))
    assert ours[0][0][["x", "y"]].tolist() == [(127 - high, 127 - low)]
    for dataset in on_its_side, compat.datasets.CIFAR10DVS(tmp_path):
        assert dataset[0][0][["x", "y"]].tolist() == [(127 - low, 127 - high)]


def test_tonics_cifar10dvs_repacked_and_in_compat(tmp_path):
    copy = copies.cifar10dvs("aedat4")
    files = {
        name: repacked(name, data, lambda name: name.replace("aedat", "AEDAT")) for name, data in copy.files.items()
    }
    check("CIFAR10DVS", tmp_path, files, copies.upright(copy))
    datasets.CIFAR10DVS.download(tmp_path)  # It would raise if it took these for the originals and hashed them.
    as_stored = copy.samples[0][0][["x", "y"]].tolist()
    assert compat.datasets.CIFAR10DVS(tmp_path)[0][0][["x", "y"]].tolist() == as_stored


@pytest.mark.parametrize(
    ("names", "cause"),
    [(["other.h5"], "holds no shd_train.h5"), (["a/shd_train.h5", "b/shd_train.H5"], "both.*a/shd.*b/shd")],
)
def test_an_archive_without_one_clear_file_is_refused(tmp_path, names, cause):
    write(tmp_path / "SHD/shd_train.h5.zip", zip_bytes(dict.fromkeys(names, b"spikes")))
    with pytest.raises(CorruptFileError, match=cause):
        datasets.SHD(tmp_path, download=False, verify=False)


def test_ncars_drops_events_off_the_sensor_and_warns_once(tmp_path):
    for name in "background", "cars":
        events = make([1, 2, 3, 4], x=[119, 120, 0, 5], y=[99, 0, 100, 5])
        write(tmp_path / f"NCARS/train/{name}/a.dat", formats.dat(events, size=None))
    with warnings.catch_warnings(record=True, action="default") as said:
        assert [events["t"].tolist() for events, _ in datasets.NCARS(tmp_path, verify=False)] == [[1, 4]] * 2
    assert sum("N-CARS has events off its sensor" in str(each.message) for each in said) == 1


def test_asldvs_wrapped_once_more(tmp_path):
    copy = copies.asldvs()
    check("ASLDVS", tmp_path, {"ASLDVS.zip": zip_bytes({"ICCV2019_DVS_dataset.zip": copy.files["ASLDVS.zip"]})}, copy)


@pytest.mark.parametrize("folder", ["n-cars_train", "train"])
def test_ncars_in_tonics_folders(tmp_path, folder):
    copy = copies.ncars()
    check("NCARS", tmp_path, {f"{folder}/{name.split('/', 2)[2]}": data for name, data in copy.extracted.items()}, copy)


def test_pokerdvs_defaults_to_the_copy_that_is_there(tmp_path):
    write(tmp_path / "POKERDVS/pips_train/cl/1.npy", formats.npy(formats.table(make([5]))))
    assert datasets.POKERDVS(tmp_path).split_name == "train"


def test_the_real_label_table(samples, expected):
    name = "dvsgesture/user01_natural_labels.csv"
    rows = read_label_table(Member(str(samples), name, 0))
    assert [[label + 1, start, end] for label, start, end in rows] == expected[name]["rows"]


@pytest.mark.parametrize("place", ["mine", "mine.zip", "wrapped.zip"])
def test_a_folder_of_every_format(tmp_path, place):
    written, members = (
        [],
        {"README.txt": b"Mine", "left/notes.txt": b"Dim light", "left/.DS_Store": b"", "up/a.jpg": b""},
    )
    for number, (name, writer) in enumerate(formats.WRITERS.values()):
        written.append(random_events(number, 50, (100, 100, 2)))
        members[f"{'left' if number < 5 else 'right'}/{number:02}{name.upper()}"] = writer(written[-1])
    for name, data in members.items():
        write(tmp_path / "mine" / name, data)
    write(tmp_path / "mine.zip", zip_bytes(members))
    write(tmp_path / "wrapped.zip", zip_bytes({f"mine/{name}": data for name, data in members.items()}))
    (tmp_path / "mine/left/preview.mp4").symlink_to("gone")
    with pytest.raises(CorruptFileError, match=r"\['up'\] hold no recording.*classes="):
        EventFolder(tmp_path / place, (100, 100, 2), columns="txyp")
    folder = EventFolder(tmp_path / place, (100, 100, 2), classes=["left", "right"], columns="txyp")
    assert (folder.classes, folder.class_counts().tolist()) == (["left", "right"], [5, len(written) - 5])
    for (events, _), original in zip(folder, written, strict=True):
        assert_same(events, original)


def test_a_folder_names_its_faults(tmp_path):
    with pytest.raises(MissingFileError, match="nowhere"):
        EventFolder(tmp_path / "nowhere")
    with pytest.raises(CorruptFileError, match="no recording"):
        EventFolder(tmp_path)
    write(tmp_path / "a/1.raw", formats.evt2(make([9, 3, 12], x=50))[:-1])
    with pytest.raises(CorruptFileError, match="a/1.raw.*cut short.*allow_truncated"):
        EventFolder(tmp_path)[0]
    with pytest.warns(UserWarning, match="a/1.raw.*cut short"):
        assert EventFolder(tmp_path, allow_truncated=True)[0][0]["t"].tolist() == [3, 9]
        with pytest.raises(EventError, match="a/1.raw.*x = 50"):
            EventFolder(tmp_path, (34, 34, 2), allow_truncated=True)[0]
    write(tmp_path / "test/a/1.raw", b"")
    with pytest.raises(CorruptFileError, match="unclear.*a/1.raw and test/a/1.raw"):
        EventFolder(tmp_path)
