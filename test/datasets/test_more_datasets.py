"""The traps and options of single datasets, beyond the contract that all share."""

import pickle

import numpy as np
import pytest
import torch

from fixtures import formats, more_datasets
from fixtures.archives import write, zip_bytes
from fixtures.dataset_contract import Case
from fixtures.events import assert_same, make
from tonicdp import DataModule, Loader, compat, datasets
from tonicdp.compat import spikingjelly
from tonicdp.datasets.local_copy import LocalCopy
from tonicdp.datasets.neural.randman import on_manifold
from tonicdp.errors import CorruptFileError, MissingFileError
from tonicdp.transforms import RandomFlipLR, ToFrame

LOCAL = {"download": False, "verify": False}


def placed(kind, copy, root, which="files"):
    (case := Case(kind, copy)).place(root, getattr(copy, which))
    return case


@pytest.mark.parametrize(
    ("kind", "make_copy", "which"),
    [
        (datasets.HARDVS, lambda: more_datasets.hardvs(nested=True), "files"),
        (datasets.HARDVS, lambda: more_datasets.hardvs(nested=True), "extracted"),
        (datasets.ETraM, lambda: more_datasets.etram(eight_classes=True), "files"),
        (
            datasets.DSEC,
            lambda: more_datasets.dsec_semantic("semantic/11classes/data", "semantic/timestamps.txt"),
            "extracted",
        ),
        (
            datasets.DSEC,
            lambda: more_datasets.dsec_semantic("semantic/left/11classes/data", "semantic/left/timestamps.txt"),
            "extracted",
        ),
    ],
)
def test_another_layout_gives_the_same(kind, make_copy, which, tmp_path):
    case = placed(kind, make_copy(), tmp_path, which)
    case.check(case.open(tmp_path))


def test_a_listed_clip_that_is_missing_is_left_out_of_an_unverified_copy(tmp_path):
    case = placed(datasets.HARDVS, more_datasets.hardvs(), tmp_path)
    listing = tmp_path / "HARDVS/train_label.txt"
    listing.write_bytes(b"\xef\xbb\xbf" + listing.read_bytes() + b"\naction_006/gone 4 5")
    case.check(case.open(tmp_path))
    listing.write_text("action_301/a 1 300")
    with pytest.raises(CorruptFileError, match=r"train_label\.txt.*Line 1"):
        case.open(tmp_path)


@pytest.mark.parametrize(
    ("name", "file", "line", "count"),
    [
        ("HARDVS", "HARDVS_300_class.txt", lambda k: f"Action{k + 1:03}{':  ' if k % 2 else '_'}name {k}", 300),
        ("DailyDVS200", "action_description.csv", lambda k: f"{k},name {k}", 200),
        ("ESImageNet", "ENlabel.txt", lambda k: f"{k}\tn{k:08}\tname {k}\t名", 1_000),
        ("NImageNet", "ENlabel.txt", lambda k: f"{k}\tn0144{k:04}\tname {k}\t名", 10),
    ],
)
def test_class_names_come_from_the_authors_table_also_in_a_local_copy(name, file, line, count, tmp_path):
    case = placed(getattr(datasets, name), more_datasets.MORE_COPIES[name](), tmp_path, "extracted")
    write(tmp_path / name / file, more_datasets.lines(["id,name", *map(line, range(count))]))
    assert case.open(tmp_path).classes == [f"name {k}" for k in range(count)]
    LocalCopy(case.kind, tmp_path, tmp_path / "scratch", [case.open(tmp_path).split_name], LOCAL).make()
    assert case.open(tmp_path / "scratch").classes == case.open(tmp_path).classes
    write(tmp_path / name / file, line(0).encode())
    with pytest.warns(UserWarning, match="has no name for class"):
        assert len(case.open(tmp_path).classes) == count


def test_dailydvs_splits_go_by_person(tmp_path):
    case = placed(datasets.DailyDVS200, more_datasets.dailydvs200(), tmp_path)
    people = {split: sorted(case.open(tmp_path, split=split).metadata["person"]) for split in ("val", "test")}
    assert people == {"val": [3, 4], "test": [4, 7]}


def test_ucf_files_with_no_events_are_left_out(tmp_path):
    case = placed(datasets.UCF101DVS, more_datasets.ucf101dvs(), tmp_path, "extracted")
    write(tmp_path / "UCF101DVS/YoYo/v_YoYo_g01_c01.mat", formats.mat(make([])))
    with pytest.warns(UserWarning, match="no events.*g01_c01"):
        case.check(case.open(tmp_path))


def test_a_ucf_part_that_is_both_zipped_and_extracted_counts_once(tmp_path):
    case = placed(datasets.UCF101DVS, more_datasets.ucf101dvs(), tmp_path, "extracted")
    write(tmp_path / "UCF101DVS" / (name := "Yin Bi - UCF101-DVS-Part1.zip"), case.copy.files[name])
    case.check(case.open(tmp_path))


def test_mini_is_the_first_hundred_classes_of_a_variant(tmp_path):
    events = make([3, 40_000, 65_535], [639, 0, 300], [1, 479, 256], [1, 0, 1])
    file = formats.saved(np.savez, event_data=events[::-1].astype([("x", "u2"), ("y", "u2"), ("t", "u2"), ("p", "?")]))
    members = {f"any/{synset}/a.npz": file for synset in ("n01440764", "n01855672", "n01860187")}
    members["any/n01440764/a.npz"] = formats.saved(np.savez, event_data=events)
    write(tmp_path / "NImageNet/extracted_val_brightness_4.zip", zip_bytes(members))
    assert len(datasets.NImageNet(tmp_path, variant="brightness_4", **LOCAL)) == 3
    mini = datasets.NImageNet(tmp_path, variant="brightness_4", mini=True, **LOCAL)
    assert (mini.classes, mini.targets.tolist()) == (["n01440764", "n01855672"], [0, 1])
    with pytest.raises(CorruptFileError, match="3 classes.*not the published 1,000"):
        datasets.NImageNet(tmp_path, variant="brightness_4", download=False)
    for read, _ in mini:
        assert_same(read, events)
    with pytest.raises(ValueError, match="'train', variant"):
        datasets.NImageNet(tmp_path, "train", variant="brightness_4", **LOCAL)


def test_etrams_three_classes_are_never_taken_for_eight(tmp_path):
    case = placed(datasets.ETraM, more_datasets.etram(eight_classes=True), tmp_path)
    static = tmp_path / "ETraM/eTraM/Static"
    write(static / "A/RAW" / (name := "train_night_0040_bbox.npy"), (static / "HDF5/train_h5_1" / name).read_bytes())
    case.check(case.open(tmp_path))
    (static / "Eight_class_annotations/eight_class_annotations_train" / name).unlink()
    with pytest.raises(MissingFileError, match="eight-class"):
        case.open(tmp_path)


def test_one_scale_of_mnist_dvs(tmp_path):
    case = placed(datasets.MNISTDVS, more_datasets.mnistdvs(), tmp_path)
    assert case.open(tmp_path, scale=4).metadata["scale"].tolist() == [4] * 10


def test_the_placeholders_of_the_eye_test_set_are_no_labels(tmp_path):
    members = more_datasets.three_et_plus().files
    write(tmp_path / "ThreeETPlus/test/1_1/1_1.h5", members["event_data/train/1_2/1_2.h5"])
    write(tmp_path / "ThreeETPlus/test/1_1/label_zeros.txt", b"(0, 0, 0)\n")
    assert datasets.ThreeETPlus(tmp_path, "test", **LOCAL)[0][1].shape == (0, 3)


def test_dsecs_detection_sequences_come_only_with_boxes(tmp_path):
    def count(split, **choices):
        return sum(
            "events" in each.filename.rpartition("/")[2] for each in datasets.DSEC.resources_for(split, **choices)
        )

    assert [count(split) for split in ("train", "val", "test")] == [41, 0, 12]
    assert [count(split, targets="boxes") for split in ("train", "val", "test")] == [41, 6, 13]
    assert [count(split, targets="semantic") for split in ("train", "test")] == [8, 3]
    with pytest.raises(ValueError, match="distorted"):
        datasets.DSEC(tmp_path, targets="boxes", rectify=True, **LOCAL)
    nineteen = placed(datasets.DSEC, more_datasets.dsec_semantic(), tmp_path).open(tmp_path, semantic_classes=19)
    assert nineteen.classes[nineteen[0][1]["semantic"][0, 0]] == "bicycle"


@pytest.mark.parametrize(("split", "seed", "ratio"), [("train", 1, 0.8), ("val", 2, 0.5), ("test", 3, 0.5)])
def test_primate_bins_velocities_and_split(split, seed, ratio, tmp_path):
    case = placed(datasets.PrimateReaching, more_datasets.primate(split, seed, ratio), tmp_path)
    (reaches := case.open(tmp_path))[0][1].fill(0)
    case.check(reaches)


@pytest.mark.parametrize(
    ("split", "counts", "first", "last", "corners"),
    [
        (
            "train",
            (2_498, 1_047),
            (220, 165, 0, 1),
            (105, 250, 39_981, 0),
            [[41, 122, 73, 210], [116, 132, 153, 217], [187, 146, 212, 211], [216, 154, 254, 222]],
        ),
        ("test", (24_226, 11_920), (280, 149, 0, 0), (286, 159, 40_001, 0), [[58, 40, 138, 250]]),
    ],
)
def test_real_pedro_samples(split, counts, first, last, corners, samples):
    ((events, boxes),) = pedro = datasets.PEDRo(samples / "more", split)
    assert (len(events), events["p"].sum(), events[0].item(), events[-1].item()) == (*counts, first, last)
    assert [[x, y, x + w, y + h] for x, y, w, h in boxes[list("xywh")].tolist()] == corners
    flipped = pedro.map(RandomFlipLR(pedro.sensor_size, p=1)).map(ToFrame(pedro.sensor_size, n_time_bins=2))
    assert next(iter(Loader(flipped, 1)))[1]["x"].tolist() == [[346 - right for _, _, right, _ in corners]]


@pytest.mark.parametrize(
    ("split", "counts", "first", "last"),
    [
        (
            "train",
            [1_681, 1_702, 1_617],
            (0.6803075385877797, 0.450499251969543, 2),
            (0.7690797231107925, 0.5883389337522971, 2),
        ),
        (
            "val",
            [316, 336, 348],
            (0.6805727261759029, 0.3209733938933629, 0),
            (0.7107040957004825, 0.804733352731108, 1),
        ),
        (
            "test",
            [350, 316, 334],
            (0.23409664559563403, 0.4017249751828972, 2),
            (0.32834060537145815, 0.3899830419619741, 1),
        ),
    ],
)
def test_yin_yang_has_the_published_points(split, counts, first, last, tmp_path):
    points = datasets.YinYang(tmp_path, split)
    assert [(points.metadata["x"][at], points.metadata["y"][at], points[at][1]) for at in (0, -1)] == [first, last]
    assert points.class_counts().tolist() == counts
    assert not list(tmp_path.iterdir())


def test_a_generated_dataset_is_on_the_local_root_once_it_was_moved(tmp_path):
    module = DataModule(datasets.Randman, tmp_path / "a", local_root=tmp_path / "b", n_units=2, samples_per_class=2)
    assert not module.is_on_local()
    module.move_to_local()
    assert (module.is_on_local(), module.get_num_samples()) == (True, 20)


def test_a_manifold_has_the_authors_values():
    expected = [[0.169151, -0.043126, 0.081271], [-0.096564, -0.056553, -0.079769]]
    np.testing.assert_allclose(on_manifold(np.array([[0.0], [0.5]]), 3, 2, 42), expected, atol=5e-6)


def test_randman_follows_its_seed_alone(tmp_path):
    def made(seed):
        return datasets.Randman(
            tmp_path, n_classes=3, n_units=5, samples_per_class=4, n_spikes=2, duration_us=900, seed=seed
        )

    state = torch.get_rng_state(), np.random.get_state()[1].tolist()
    one, again, other = made(1), pickle.loads(pickle.dumps(made(1))).cache(tmp_path), made(2).cache(tmp_path)
    assert torch.equal(state[0], torch.get_rng_state()) and state[1] == np.random.get_state()[1].tolist()
    assert (
        [each.tolist() for each, _ in one]
        == [each.tolist() for each, _ in again]
        != [each.tolist() for each, _ in other]
    )
    assert (one.sensor_size, one.class_counts().tolist()) == ((5, 1, 1), [4, 4, 4])
    assert all(np.bincount(events["x"]).tolist() == [2] * 5 for events, _ in one)
    times = np.concatenate([events["t"] for events, _ in one])
    assert (times.min(), times.max()) == (0, 899)


@pytest.mark.parametrize("name", ["YinYang", "Randman"])
def test_a_small_network_learns_a_generated_dataset(name, tmp_path):
    options = {"n_classes": 3, "n_units": 10, "samples_per_class": 200} if name == "Randman" else {"split": "val"}
    pipe = datasets.load(name, tmp_path, **options)
    frames = pipe.map(ToFrame(pipe.sensor_size, time_window=2_000, start_time=0, end_time=100_000))
    (x, y), (test_x, test_y) = (next(iter(Loader(part, 1_000))) for part in frames.split([0.8, 0.2]))
    x, test_x = (each.cumsum(1).mean(1).flatten(1) * 4 - 2 for each in (x, test_x))  # A neuron that only integrates.
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(x.shape[1], 48), torch.nn.ReLU(), torch.nn.Linear(48, 3))
    for _ in range(400):
        model.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        for weight in model.parameters():
            weight.data -= 0.7 * weight.grad
    assert (model(test_x).argmax(1) == test_y).float().mean() > 0.8


def test_tonics_eyes_and_satellites(tmp_path):
    eyes = placed(datasets.ThreeET, more_datasets.three_et(), tmp_path).copy
    events, centres = compat.datasets.ThreeET_Eyetracking(tmp_path)[1]
    assert (events.dtype.names, centres.tolist()) == (tuple("txyp"), [[1, 2], [3, 4]])
    assert events["x"].tolist() == eyes.samples[1][0]["x"].tolist()
    sky = placed(datasets.EBSSA, more_datasets.ebssa(), tmp_path).copy
    (events, nothing), (_, target) = compat.datasets.EBSSA(tmp_path)
    assert nothing == {"bbox": None, "recording_id": "20170214_SL-16RB"}
    assert target["bbox"].tolist() == [(0, 297, 2, 303, 12, 1), (20_000, 0, 3, 8, 13, 2)]
    assert events["p"].tolist() == (sky.samples[0][0]["p"] == 1).tolist()


def test_spikingjellys_labels_and_axes(tmp_path):
    placed(datasets.ESImageNet, more_datasets.esimagenet(), tmp_path)
    steps = spikingjelly.ESImageNet(tmp_path / "ESImageNet", True, **LOCAL)
    assert [steps.classes[label] for label in steps.targets] == ["class10", "class2"]
    assert (steps.targets, steps.get_H_W(), steps[0][0]["t"].max(), len(steps[0][0]["t"])) == (
        [2, 112],
        (256, 256),
        8,
        90,
    )
    placed(datasets.HARDVS, more_datasets.hardvs(), tmp_path)
    actions = spikingjelly.HARDVS(tmp_path / "HARDVS", "train", "frame", 2, "number", **LOCAL)
    assert (actions.targets, actions.classes[299], actions[0][0].shape) == ([0, 0, 299], "action_300", (2, 2, 260, 346))
    written = placed(datasets.NavGesture, more_datasets.navgesture(), tmp_path).copy.samples
    swipes = spikingjelly.NAVGestureWalk(tmp_path / "NavGesture", **LOCAL)
    assert (swipes.targets, swipes[0][0]["y"].tolist()) == ([0, 2, 5], (239 - written[2][0]["y"]).tolist())
