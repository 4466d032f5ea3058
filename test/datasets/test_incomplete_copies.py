"""A copy that lacks a class or a listed file is refused. With `verify=False` it keeps the published labels."""

import numpy as np
import pytest

from fixtures import formats, more_datasets
from fixtures.archives import write
from fixtures.built_in import COPIES, case_of
from fixtures.events import make
from tonicdp import datasets
from tonicdp.datasets.registry import find
from tonicdp.errors import CorruptFileError
from tonicdp.pipes import ManualResource

LOCAL = {"download": False, "verify": False}
EVENTS = make([1, 2], [3, 4], [5, 6], [0, 1])
#: For each dataset whose samples a list names, one of those files.
LISTED = {
    "ESImageNet": "class2_0.npz",
    "HARDVS": "dvSave-2.npz",
    "THUEACT50CHL": "A3P2.npy",
    "ThreeET": "subj_1_vid_1.h5",
}
#: One file holds all their samples and labels.
IN_ONE_FILE = {"NTIDIGITS18", "SHD"}
WITHOUT_CLASSES = {"EBSSA", "PEDRo", "PrimateReaching", "ThreeETPlus"}


def extracted(key, root, without=None):
    case = case_of(key)
    case.place(root, {name: data for name, data in case.copy.extracted.items() if name.split("/")[-1] != without})
    return case


def has_class_folders(key):
    name = key.split()[0]
    if issubclass(find(name), datasets.WindowedDataset) or key == "POKERDVS pips":  # Its contents are unconfirmed.
        return False
    return name not in {*LISTED, *IN_ONE_FILE, *WITHOUT_CLASSES}


@pytest.mark.parametrize("key", list(filter(has_class_folders, COPIES)))
def test_no_dataset_of_classes_takes_a_copy_that_lacks_one(key, tmp_path):
    case = extracted(key, tmp_path)
    part = case.open(tmp_path)
    with pytest.raises(CorruptFileError, match="not the published.*verify=False") as refusal:
        case.open(tmp_path, verify=True)
    assert ("classes of" in str(refusal.value)) == (part._published_length() is None)


@pytest.mark.parametrize("name", LISTED)
def test_a_listed_file_that_is_missing_is_refused_or_knowingly_left_out(name, tmp_path, command, monkeypatch):
    monkeypatch.setattr(ManualResource, "check", lambda *_, **__: None)  # HARDVS's list has a published hash.
    case = extracted(name, tmp_path, without=LISTED[name])
    missing = f"1 of the {len(case.copy.samples)} files .* are missing, such as .*{LISTED[name].partition('.')[0]}"
    with pytest.raises(CorruptFileError, match=f"{missing}.*verify=False"):
        case.open(tmp_path, verify=True)
    assert len(case.open(tmp_path)) == len(case.copy.samples) - 1
    error, report = command("verify", name, "--root", tmp_path, "--split", "train", "--samples")
    assert error and "names are missing" in report


def test_far_fewer_samples_than_are_reported_give_a_warning(tmp_path):
    case = extracted("ESImageNet", tmp_path)
    with pytest.warns(UserWarning, match="2 samples.*1,257,035"):
        case.check(case.open(tmp_path, verify=True))


@pytest.mark.parametrize(
    ("kind", "path", "data"),
    [
        (datasets.UCF101DVS, "UCF101DVS/{0}/v_{0}_g01_c01.mat", formats.mat(EVENTS)),
        (datasets.NCALTECH101, "NCALTECH101/Caltech101/{0}/image_0001.bin", formats.atis(EVENTS)),
    ],
    ids=["UCF101DVS", "NCALTECH101"],
)
def test_a_part_has_the_labels_of_the_whole(kind, path, data, tmp_path):
    folders = sorted(kind.known_classes)
    for root, chosen in {"whole": folders, "part": folders[1:3] + folders[4::7], "own": ["Aa", folders[50]]}.items():
        for folder in chosen:
            write(tmp_path / root / path.format(folder), data)
    whole, part, own = (kind(tmp_path / root, **LOCAL) for root in ("whole", "part", "own"))
    assert whole.classes == part.classes == folders and whole.targets.tolist() == list(range(101))
    assert [label for _, label in part] == [1, 2, *range(4, 101, 7)]
    assert own.classes == ["Aa", folders[50]] and own.targets.tolist() == [0, 1]


def test_a_class_too_many_is_refused_too(tmp_path):
    for folder in *datasets.UCF101DVS.known_classes, "Billards":
        write(tmp_path / f"UCF101DVS/{folder}/v_{folder}_g01_c01.mat", formats.mat(EVENTS))
    with pytest.raises(CorruptFileError, match="102 classes.*not the published 101"):
        datasets.UCF101DVS(tmp_path, download=False)


@pytest.mark.parametrize(("mini", "count"), [(False, 1_000), (True, 100)])
def test_a_variant_of_nimagenet_needs_every_class_or_the_table_of_names(mini, count, tmp_path):
    ids = [f"n{1_855_672 + 10 * (label - 99):08}" for label in range(1_000)]  # Mini ends with the hundredth.
    labels = [2, 99, 500]
    for label in labels:
        file = more_datasets.nimagenet_file(EVENTS.copy())
        write(tmp_path / f"NImageNet/extracted_val_mode_1/{ids[label]}/a.npz", file)
    options = {"variant": "mode_1", "mini": mini, "download": False}
    with pytest.raises(CorruptFileError, match=f"classes.*not the published {count:,}"):
        datasets.NImageNet(tmp_path, **options)
    rows = [f"{label}\t{ids[label]}\tname {label}" for label in np.random.default_rng(0).permutation(1_000)]
    write(tmp_path / "NImageNet/ENlabel.txt", more_datasets.lines(rows))
    part = datasets.NImageNet(tmp_path, verify=False, **options)
    assert [label for _, label in part] == [label for label in labels if label < count]
    assert part.classes == [f"name {label}" for label in range(count)]
