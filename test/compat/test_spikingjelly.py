"""The stand-in for `spikingjelly.datasets`, against its rules written out plainly and against recorded digests."""

import functools
import hashlib
import importlib
import inspect
import math
import pickle
import zipfile

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset

import tonicdp
from fixtures import datasets as copies
from fixtures import formats
from fixtures.archives import tar_bytes, write, zip_bytes
from fixtures.events import make, random_events
from tonicdp import datasets
from tonicdp.compat import spikingjelly as sj
from tonicdp.errors import CorruptFileError, MissingFileError, SampleError

LOCAL = {"download": False, "verify": False}
MODES = [("number", 7), ("time", 3), ("duration", 20_000)]


def framing(mode, n):
    return {"data_type": "frame"} | ({"duration": n} if mode == "duration" else {"frames_number": n, "split_by": mode})


def plain_frames(events, mode, n, height, width):
    times = [int(t) - int(events["t"][0]) for t in events["t"]]
    count = math.ceil(times[-1] / n) if mode == "duration" else n
    frames = np.zeros((count, 2, height, width))
    for i, t in enumerate(times):
        place, size = (i, len(times) // n) if mode == "number" else (t, n if mode == "duration" else times[-1] // n)
        frames[min(place // size, count - 1) if size else -1, events["p"][i], events["y"][i], events["x"][i]] += 1
    return frames


def integrate(events, mode, n, *size):
    if mode == "duration":
        return sj.integrate_events_by_fixed_duration(events, n, *size)
    return sj.integrate_events_by_fixed_frames_number(events, mode, n, *size)


def digest(arrays):
    state = hashlib.sha256()
    for array in arrays:
        state.update(np.array(array.shape, "<i8").tobytes() + array.astype("<i8").tobytes())
    return state.hexdigest()[:16]


def gestures():
    """One trial's name begins the other's, and a class has more than ten rows, so that order as text shows."""
    events = random_events(0, 4_000, (128, 128, 2), 700_000)
    rows = [(label, 50_000 * k + 7, 50_000 * k + 49_000) for k, label in enumerate([3, 11, *[8] * 11, 1])]
    table = "class,startTime_usec,endTime_usec\n" + "".join("{},{},{}\n".format(*row) for row in rows)
    members, converted = {"trials_to_train.txt": b"user01_fluorescent_led.aedat\nuser01_fluorescent.aedat\n"}, {}
    for trial in "user01_fluorescent", "user01_fluorescent_led":
        members |= {f"{trial}.aedat": formats.aedat3(events), f"{trial}_labels.csv": table.encode()}
        for k, (label, start, end) in enumerate(rows):
            before = [row[0] for row in rows[:k]].count(label)
            converted[f"train/{label - 1}/{trial}_{before}"] = events[(start <= events["t"]) & (events["t"] < end)]
    members = {f"DvsGesture/{name}": data for name, data in members.items()}
    return {"DvsGesture.tar.gz": tar_bytes(members)}, members, converted, sorted(map(str, range(11)))


def like(copy, archive, converted_name, classes, change=lambda events: events):
    names = sorted(name for name in copy.extracted if copy.extracted[name] != b"no sample")
    converted = {
        converted_name(name.rpartition(".")[0]): change(events)
        for name, (events, _) in zip(names, copy.samples, strict=True)
    }
    files = {archive: next(iter(copy.files.values()))} if archive else copy.files
    return files, copy.extracted, converted, classes


def below_top(name):
    return name.partition("/")[2]


#: For each class: its archives, what they extract to, the converted events by name, and the class folders.
CAMERAS = {
    sj.NMNIST: lambda: like(copies.nmnist(), "Train.zip", str.lower, list("0123456789")),
    sj.NCaltech101: lambda: like(
        copies.ncaltech101(), "Caltech101.zip", below_top, ["BACKGROUND_Google", "airplanes", "yin_yang"]
    ),
    sj.CIFAR10DVS: lambda: like(copies.upright(copies.cifar10dvs()), None, str, copies.CIFAR),
    sj.ASLDVS: lambda: like(
        copies.asldvs(),
        "ICCV2019_DVS_dataset.zip",
        str,
        list("abcdefghiklmnopqrstuvwxy"),
        lambda events: copies.flipped(events, x=239),
    ),
    sj.DVSLip: lambda: like(copies.dvslip(), None, below_top, sorted(datasets.vision.dvslip.WORDS)),
    sj.DVS128Gesture: gestures,
}


@functools.cache
def facts_of(kind):
    return CAMERAS[kind]()


def place(root, kind, left):
    """Writes one of SpikingJelly's folders. Returns the samples that it would give, and the classes."""
    archives, extracted, converted, classes = facts_of(kind)
    files = {"download": archives, "extract": extracted}.get(left)
    for name, data in (files or {f"{name}.npz": formats.npz(events) for name, events in converted.items()}).items():
        write(root / left / name, data)
    names = sorted(converted, key=lambda name: f"{name}.npz".split("/"))
    return [(converted[name], classes.index(name.split("/")[-2])) for name in names], classes


@pytest.fixture
def digits(tmp_path):
    return place(tmp_path, sj.NMNIST, "download")[0]


@pytest.mark.parametrize("left", ["download", "extract", "events_np"])
@pytest.mark.parametrize("kind", CAMERAS)
def test_each_folder_gives_the_same_samples_labels_and_order(kind, left, tmp_path):
    samples, classes = place(tmp_path, kind, left)
    dataset = kind(str(tmp_path), **LOCAL)
    assert dataset.classes == classes and dataset.class_to_idx == {name: k for k, name in enumerate(classes)}
    assert dataset.targets == [label for _, label in dataset.samples] == [label for _, label in samples]
    for (got, label), (events, wanted) in zip(dataset, samples, strict=True):
        assert label == wanted and type(label) is int
        assert {name: got[name].tolist() for name in got} == {name: events[name].tolist() for name in "txyp"}
        assert got["t"].dtype == (np.uint32 if kind in (sj.NMNIST, sj.NCaltech101) else np.int64)
    frames, _ = pickle.loads(pickle.dumps(kind(tmp_path, **framing("number", 2), **LOCAL)))[-1]
    np.testing.assert_array_equal(frames, plain_frames(samples[-1][0], "number", 2, *kind.get_H_W()))
    assert [path.name for path in tmp_path.iterdir()] == [left]


@pytest.mark.parametrize(("mode", "n"), MODES)
def test_frames_are_the_same_by_index_and_in_batches(digits, tmp_path, mode, n):
    dataset = sj.NMNIST(tmp_path, **framing(mode, n), **LOCAL)
    wanted = np.array([plain_frames(events, mode, n, 34, 34) for events, _ in digits])
    assert dataset[0][0].dtype == np.float32
    np.testing.assert_array_equal([frames for frames, _ in dataset], wanted)
    from_cache = dataset.events.cache(tmp_path / "cache").map(dataset.to_frames)
    for loader in DataLoader(dataset, 3), *(tonicdp.Loader(each, 3) for each in (dataset, dataset.pipe, from_cache)):
        frames, labels = next(iter(loader))
        np.testing.assert_array_equal(frames, wanted)
        assert labels.tolist() == [0, 7, 7]


def test_the_loader_batches_the_dataset_and_follows_its_transforms_and_subclasses(digits, tmp_path):
    class Relabelled(sj.NMNIST):
        def __getitem__(self, index):
            return super().__getitem__(index)[0], 9

    dataset = sj.NMNIST(tmp_path, **framing("number", 2), **LOCAL)
    loader = tonicdp.Loader(dataset, 3)
    assert "ToFrame" in (report := str(loader.explain())) and "by index" not in report
    dataset.transform, dataset.target_transform = np.negative, lambda label: label + 1
    frames, labels = next(iter(loader))
    assert frames.sum() == -sum(len(events) for events, _ in digits) and labels.tolist() == [1, 8, 8]
    assert next(iter(tonicdp.Loader(Relabelled(tmp_path, **framing("number", 2), **LOCAL), 3)))[1].tolist() == [9] * 3


def test_caches_of_other_frames_are_told_apart(digits, tmp_path):
    for mode, n in [*MODES, ("number", 3), ("duration", 30_000)]:
        cached = sj.NMNIST(tmp_path, **framing(mode, n), **LOCAL).pipe.cache(tmp_path / "cache")
        np.testing.assert_array_equal(cached[0][0], plain_frames(digits[0][0], mode, n, 34, 34))


def test_a_custom_function_and_both_transforms_apply_in_positional_order(digits, tmp_path):
    def halves(events, H, W):
        return [sj.integrate_events_segment_to_frame(*(events[k] for k in "xyp"), H, W, *s) for s in [(0, 9), (9,)]]

    dataset = sj.NMNIST(tmp_path, True, "frame", None, None, None, halves, "x", torch.from_numpy, str, **LOCAL)
    frames, label = dataset[1]
    assert (frames.dtype, frames.shape, label) == (torch.float32, (2, 2, 34, 34), "7")
    assert frames.sum((1, 2, 3)).tolist() == [9, len(digits[1][0]) - 9]


@pytest.mark.parametrize(
    "kind", [*CAMERAS, sj.CIFAR10DVSTEBNSplit, sj.SpikingHeidelbergDigits, sj.SpikingSpeechCommands]
)
def test_the_arguments_are_in_order_and_the_module_is_real(kind):
    second = ["split"] if kind is sj.SpikingSpeechCommands else ["train"]
    rest = "data_type frames_number split_by duration custom_integrate_function custom_integrated_frames_dir_name"
    assert list(inspect.signature(kind).parameters) == [
        *("root", *second * (kind not in (sj.CIFAR10DVS, sj.NCaltech101, sj.ASLDVS)), *rest.split()),
        *("transform", "target_transform", "download", "verify"),
    ]
    assert getattr(importlib.import_module(kind.__module__), kind.__name__) is kind


@pytest.mark.parametrize("left", ["download", "events_np"])
def test_the_tebn_split_tests_on_the_first_hundred(tmp_path, left):
    place(tmp_path, sj.CIFAR10DVS, left)
    for number in 99, 100:
        if left == "events_np":
            write(tmp_path / left / f"cat/cifar10_cat_{number}.npz", formats.npz(make([number])))
        else:
            with zipfile.ZipFile(tmp_path / left / "cat.zip", "a") as archive:
                archive.writestr(f"cat/cifar10_cat_{number}.aedat", formats.aedat2(make([number]), named=False))
    train, test = (sj.CIFAR10DVSTEBNSplit(tmp_path, train, **LOCAL) for train in (True, False))
    assert [(events["t"].tolist(), label) for events, label in train] == [([100], 3)]
    assert len(test) == 21 and test.classes == copies.CIFAR


@pytest.mark.parametrize("left", ["download", "extract", "events_h5"])
@pytest.mark.parametrize(
    ("kind", "split", "name"),
    [(sj.SpikingHeidelbergDigits, False, "shd_test.h5"), (sj.SpikingSpeechCommands, "valid", "ssc_valid.h5")],
)
def test_audio_keeps_the_order_of_the_file_as_events_and_sorts_as_text_as_frames(kind, split, name, left, tmp_path):
    labels, trains = [2, 10, 2, 0, 19, 1, 1, 1, 1, 1, 2], copies.spike_trains(range(40, 51), 700, "f2")
    trains[0][1][0] = 3e-7
    data = copies.heidelberg_file(trains, labels)
    write(
        *(
            (tmp_path / left / f"{name}.zip", zip_bytes({name: data}))
            if left == "download"
            else (tmp_path / left / name, data)
        )
    )
    for (got, label), (channels, times), wanted in zip(kind(tmp_path, split, **LOCAL), trains, labels, strict=True):
        assert (got["t"].dtype, got["t"].tolist(), got["x"].tolist()) == ("f2", times.tolist(), channels.tolist())
        assert label == wanted
    dataset = kind(tmp_path, split, **framing("duration", 10), **LOCAL)
    frames, got, lengths = next(iter(DataLoader(dataset, 11, collate_fn=sj.pad_sequence_collate)))
    rows = [3, 5, 6, 7, 8, 9, 1, 4, 0, 10, 2]
    assert frames.dtype == torch.float32 and frames.sum((1, 2)).tolist() == [40 + row for row in rows]
    assert got.tolist() == dataset.targets and [int(dataset.classes[k]) for k in got] == [labels[row] for row in rows]
    assert dataset.classes[:3] == ["0", "1", "10"] and frames.shape[1:] == (max(lengths), 700)
    assert [len(events) for events, _ in dataset.events] == [40 + row for row in rows]
    for duration in 10, 4:
        cached = kind(tmp_path, split, **framing("duration", duration), **LOCAL).pipe.cache(tmp_path / "cache")
        spikes = {"x": trains[3][0], "t": trains[3][1]}
        np.testing.assert_array_equal(
            cached[0][0], sj.shd.integrate_events_by_fixed_duration_shd(spikes, duration, 700)
        )


@pytest.mark.parametrize(
    ("mode", "n", "recorded"),
    [("number", 10, "5335fef1cfad00ba"), ("time", 20, "fecff65f45ae4454"), ("duration", 4, "075492654afb352a")],
)
def test_audio_frames_have_the_float16_rounding_recorded_from_spikingjelly(tmp_path, mode, n, recorded):
    k = np.arange(4_000, dtype=np.int64)
    times = [np.sort(3_000 + (k * k * 7_919 + k * 104_729 * (i + 1)) % (700_001 + 25_013 * i)) for i in range(20)]
    trains = [(((k * 131 + i) % 700).astype("u2"), (t / 1e6).astype("f2")) for i, t in enumerate(times)]
    write(tmp_path / "events_h5/shd_train.h5", copies.heidelberg_file(trains, [0] * 20))
    frames = dict(
        zip(sorted(range(20), key=str), sj.SpikingHeidelbergDigits(tmp_path, **framing(mode, n), **LOCAL), strict=True)
    )
    assert digest(frames[row][0] for row in range(20)) == recorded


@pytest.mark.parametrize(
    ("mode", "n", "recorded"),
    [("number", 16, "7b6b7e402e499f89"), ("time", 10, "119c186f07a26d82"), ("duration", 10_000, "af2439cf7868520b")],
)
def test_real_digits_give_the_frames_recorded_from_spikingjelly(samples, tmp_path, mode, n, recorded):
    write(tmp_path / "download/Test.zip", (samples / "NMNIST/test.zip").read_bytes())
    events, frames = (sj.NMNIST(tmp_path, False, **options, **LOCAL) for options in ({}, framing(mode, n)))
    assert digest(each[field] for each, _ in events for field in "xytp") == "243dfff8d18b9a17"
    assert digest(each for each, _ in frames.__getitems__(range(100))) == recorded
    assert digest(integrate(each, mode, n, 34, 34) for each, _ in events) == recorded


def by_the_dataset(root, events, mode, n):
    write(root / "events_np/train/0/a.npz", formats.npz(events))
    return next(iter(sj.NMNIST(root, **framing(mode, n), **LOCAL)))[0]


@pytest.mark.parametrize(
    ("times", "mode", "n", "counts"),
    [
        (range(11), "number", 4, [2, 2, 2, 5]),
        (range(3), "number", 4, [0, 0, 0, 3]),
        ([], "number", 2, [0, 0]),
        (range(12), "time", 4, [2, 2, 2, 6]),
        ([0, 5, 10, 15, 20], "duration", 10, [2, 3]),
        ([0, 1, 35, 36], "duration", 10, [2, 0, 0, 2]),
    ],
)
def test_the_edges_of_frames(tmp_path, times, mode, n, counts):
    events = make(list(times))
    for frames in integrate(events, mode, n, 1, 1), by_the_dataset(tmp_path, events, mode, n):
        assert frames.sum((1, 2, 3)).tolist() == counts


@pytest.mark.parametrize(
    ("times", "mode", "n"),
    [([0, 1, 2, 30], "time", 3), ([0, 2, 7], "time", 3), ([], "time", 1), ([7, 7], "duration", 9), ([], "duration", 9)],
)
def test_events_without_frames_are_an_error_that_does_not_end_a_loop(tmp_path, times, mode, n):
    with pytest.raises(IndexError, match="has no frames"):
        integrate(make(times), mode, n, 1, 1)
    with pytest.raises(SampleError, match=r"a\.npz.*has no frames"):
        by_the_dataset(tmp_path, make(times), mode, n)
    with pytest.raises(SampleError, match=r"a\.npz.*has no frames"):
        list(DataLoader(sj.NMNIST(tmp_path, **framing(mode, n), **LOCAL), 2))


def test_the_split_rounds_up_within_each_class_and_shuffles_with_numpy():
    train, test = sj.split_to_train_test_set(0.55, [(0, 0)] * 100, 1)
    assert (len(train), test.indices[0]) == (56, 56)
    np.random.seed(0)
    assert sj.split_to_train_test_set(0.9, [(0, k // 10) for k in range(20)], 2, True)[1].indices == [5, 14]
    with pytest.raises(IndexError, match="label 2.*num_classes=2"):
        sj.split_to_train_test_set(0.9, [(0, 2)], 2)


def test_the_split_loads_no_sample_even_through_subsets(digits, tmp_path):
    dataset = sj.NMNIST(tmp_path, transform=pytest.fail, target_transform=lambda label: int(label == 0), **LOCAL)
    train, test = sj.split_to_train_test_set(0.5, Subset(Subset(dataset, [2, 1, 0]), [2, 0, 1]), 2)
    assert (train.indices, test.indices) == ([1, 0], [2])
    assert sj.split_to_train_test_set(0.5, dataset.pipe.map(pytest.fail, input_col=0), 10)[1].indices == [2]


def test_padding_masks_and_temporal_deletion():
    x, labels, lengths = sj.pad_sequence_collate([(np.int16([[4]]), 1), (np.int16([[5], [6]]), 0)])
    assert (x.tolist(), x.dtype, labels.tolist()) == ([[[4], [0]], [[5], [6]]], torch.int16, [1, 0])
    assert sj.padded_sequence_mask(lengths, 3).tolist() == [[True, True], [False, True], [False, False]]
    np.random.seed(0)
    assert sj.random_temporal_delete(np.arange(10), 4, False).tolist() == [2, 4, 8, 9]
    np.random.seed(0)
    assert sj.RandomTemporalDelete(4, True)(torch.arange(10)[None]).tolist() == [[2, 4, 8, 9]]


def test_the_readers_keep_the_order_of_the_file(tmp_path):
    events = make([5, 3, 9], x=1, y=2)
    for load, encode, dtype in (sj.load_ATIS_bin, formats.atis, "u4"), (sj.load_aedat_v3, formats.aedat3, "i8"):
        write(tmp_path / "file", encode(events))
        got = load(str(tmp_path / "file"))
        assert [(got[name].tolist(), got[name].dtype) for name in "txyp"] == [
            (events[k].tolist(), dtype) for k in "txyp"
        ]
    np.savez(tmp_path / "a.npz", frames=np.ones(2))
    assert sj.load_npz_frames(tmp_path / "a.npz").tobytes() == np.ones(2, "f4").tobytes()


def test_a_gif_has_polarity_0_in_green_and_1_in_blue(tmp_path):
    sj.play_frame(3 * np.eye(2).reshape(2, 2, 1, 1), tmp_path / "a.gif")
    with pytest.importorskip("PIL.Image").open(tmp_path / "a.gif") as gif:
        assert [gif.seek(k) or gif.convert("RGB").getpixel((0, 0)) for k in (0, 1)] == [(0, 255, 0), (0, 0, 255)]


@pytest.mark.parametrize(
    ("kind", "arguments", "error", "message"),
    [
        (sj.NMNIST, {"data_type": "frames"}, ValueError, "data_type"),
        (sj.NMNIST, {"data_type": "frame"}, ValueError, "exactly one"),
        (sj.NMNIST, framing("time", 2) | {"duration": 5}, ValueError, "exactly one"),
        (sj.NMNIST, framing(None, 2), ValueError, "split_by"),
        (sj.NMNIST, framing("duration", 0), ValueError, "duration"),
        (sj.NMNIST, {"train": None}, ValueError, "train"),
        (sj.NMNIST, {}, MissingFileError, "train.zip"),
        (
            sj.SpikingHeidelbergDigits,
            {"data_type": "frame", "custom_integrate_function": max},
            NotImplementedError,
            "disk",
        ),
        (sj.Bullying10kClassification, {}, NotImplementedError, "no counterpart of Bullying.*EventFolder"),
    ],
)
def test_what_cannot_be_done_is_refused(tmp_path, kind, arguments, error, message):
    with pytest.raises(error, match=message):
        kind(tmp_path, **arguments, **LOCAL)


@pytest.mark.parametrize(("left", "message"), [("events_np", "holds 3 samples"), ("download", "SHA-256")])
def test_a_subset_needs_verify_off(tmp_path, left, message):
    place(tmp_path, sj.NMNIST, left)
    with pytest.raises(CorruptFileError, match=f"{message}.*verify=False"):
        sj.NMNIST(tmp_path, download=False)


def test_a_missing_archive_comes_from_the_mirror_under_our_name(published_nmnist, tmp_path):
    assert len(sj.NMNIST(tmp_path / "new")) == len(datasets.NMNIST(tmp_path / "ours"))
    assert (tmp_path / "new/train.zip").is_file()


@pytest.mark.parametrize("left", ["download", "extract"])
def test_our_own_datasets_find_the_archives(tmp_path, left):
    place(tmp_path / "NMNIST", sj.NMNIST, left)
    assert datasets.NMNIST.is_downloaded(tmp_path, "train")
    assert datasets.NMNIST(tmp_path, **LOCAL).targets.tolist() == [0, 7, 7]
    for name, data in ("Train/5/00001.bin", bytes(5)), ("train.zip", zip_bytes({"Train/6/00001.bin": bytes(5)})):
        path = tmp_path / "NMNIST" / name
        write(path, data)  # What lies in the dataset's own folder comes first.
        assert datasets.NMNIST(tmp_path, **LOCAL).targets.tolist() == [6 if name.endswith("zip") else 5]


def test_the_order_holds_when_only_some_archives_are_left(tmp_path):
    for left in "download", "extract":
        place(tmp_path / "CIFAR10DVS", sj.CIFAR10DVS, left)
    (tmp_path / "CIFAR10DVS/download/bird.zip").unlink()
    assert datasets.CIFAR10DVS(tmp_path, **LOCAL).targets.tolist() == sorted([*range(10)] * 2)
