"""`RVTFolder`, against the arrays and boxes that its synthetic folders were written from."""

import gc
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import fsspec
import h5py
import hdf5plugin
import numpy as np
import pytest
import torch

from fixtures.recipes import code_of
from fixtures.rvt import HISTOGRAM, LABEL_DTYPE, PUBLISHED, counts, end_of, write_sequence
from tonicdp import Loader, collate, io, load_from_disk
from tonicdp import transforms as T
from tonicdp.datasets import BOX_DTYPE, EventFolder, Gen1, RVTFolder, boxes_by_sequence
from tonicdp.errors import CorruptFileError, MissingFileError

SHAPE = (4, 24, 32)
DATA = {"a": counts((11, *SHAPE), 1), "b": counts((7, *SHAPE), 2), "c": counts((2, *SHAPE), 3)}
BOXES = {
    "a": {3: [(2, 4, 6, 8, 0), (10.5, 3, 5, 7, 1)], 4: [], 9: [(1, 1, 9, 9, 1)]},
    "b": {0: [(5, 6, 7, 8, 0)], 5: [(8, 2, 4, 4, 1)]},
    "c": {},
}
WINDOWS = f"train/a/event_representations_v2/{HISTOGRAM}"
LABELS = "train/a/labels_v2"


def written(root, **options):
    for name in DATA:
        write_sequence(root / "train" / name, DATA[name], BOXES[name], **options)
    return root


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return written(tmp_path_factory.mktemp("rvt") / "gen1")


@pytest.fixture
def windows(root):
    return RVTFolder(root, "train")


@pytest.fixture
def copy(root, tmp_path):
    return shutil.copytree(root, tmp_path / "copy")


def sides(boxes):
    return boxes[["x", "y", "w", "h", "class_id"]].tolist()


def clip_of(name, first, stop, length):
    clip = np.zeros((length, *SHAPE), np.uint8)
    clip[: stop - first] = DATA[name][first:stop]
    return clip


#: All windows in clips of 4.
CLIPS = np.stack(
    [clip_of(name, k, min(k + 4, len(DATA[name])), 4) for name in DATA for k in range(0, len(DATA[name]), 4)]
)


def test_windows_have_the_stored_arrays_and_only_listed_ones_are_labelled(windows):
    places = [(name, number) for name in DATA for number in range(len(DATA[name]))]
    assert len(windows) == len(places)
    for (array, target), (name, number) in zip(windows, places, strict=True):
        np.testing.assert_array_equal(array, DATA[name][number], strict=True)
        assert target["sequence"] == name
        assert (target["start_us"], target["end_us"]) == (end_of(number) - 50_000, end_of(number))
        assert target["labelled"] is (number in BOXES[name])
        assert target["boxes"].dtype == BOX_DTYPE
        assert sides(target["boxes"]) == BOXES[name].get(number, [])
        assert (target["boxes"]["t"] == end_of(number)).all()
    for column in "sequence", "start_us", "end_us", "labelled":
        assert windows.metadata[column].tolist() == [target[column] for target in windows.targets]
    assert windows.sensor_size == (32, 24, 2)


def test_changing_a_sample_leaves_the_dataset_as_it_is(windows):
    windows[3][1]["boxes"]["x"] = 0
    windows.boxes("a")["y"] = 0
    assert sides(windows.boxes("a")) == [*BOXES["a"][3], *BOXES["a"][9]]


def test_classes_follow_the_published_name_or_the_argument(root, copy):
    assert RVTFolder(root, "train").classes == ["car", "pedestrian"]
    assert RVTFolder(copy, "train").classes == []
    assert RVTFolder(root, "train", classes=["cat", "dog"]).classes == ["cat", "dog"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [("a", 0, 4), ("a", 4, 8), ("a", 8, 11), ("b", 0, 4), ("b", 4, 7), ("c", 0, 2)]),
        ({"ending_at": "labelled"}, [("a", 0, 4), ("a", 1, 5), ("a", 6, 10), ("b", 2, 6)]),
        ({"runs": "from_first_label"}, [("a", 0, 4), ("a", 4, 8), ("a", 8, 11), ("b", 0, 4), ("b", 4, 7)]),
        ({"runs": "labelled"}, [("a", 0, 4), ("a", 4, 5), ("a", 6, 10), ("b", 0, 1), ("b", 2, 6)]),
    ],
)
def test_clips_of_each_recipe(windows, options, expected):
    clips = windows.clips(4, **options)
    for (array, target), (name, first, stop) in zip(clips, expected, strict=True):
        np.testing.assert_array_equal(array, clip_of(name, first, stop, 4), strict=True)
        assert target["labelled"].tolist() == [first + k in BOXES[name] and first + k < stop for k in range(4)]
        assert target["padded"].tolist() == [first + k >= stop for k in range(4)]
        steps = [number - first for number in range(first, stop) for _ in BOXES[name].get(number, [])]
        assert target["boxes"]["step"].tolist() == steps
    # A function before the clips makes them go window by window.
    np.testing.assert_equal(list(clips), list(windows.map(lambda sample: sample).clips(4, **options)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dtype": torch.uint8},
        {"dtype": torch.int8},
        {"dtype": torch.float16},
        {"batch_first": False},
        {"batch_first": False, "dtype": torch.uint8, "pad_to_multiple": 5},
        {"num_workers": 2, "method": "thread"},
    ],
)
def test_batches_in_any_type_and_layout(windows, options):
    for pipe, arrays in (windows, np.concatenate(list(DATA.values()))), (windows.clips(4), CLIPS):
        batches = [x for x, _ in Loader(pipe, 4, **options)]
        joined = torch.cat([x if options.get("batch_first", True) else x.transpose(0, 1) for x in batches])
        assert joined.dtype == options.get("dtype", torch.float32)
        np.testing.assert_array_equal(joined[:, :4], arrays)
        assert not joined[:, 4:].any()


def test_memory_that_is_used_again_is_cleared(tmp_path):
    data = np.full((5, 4, 120, 160), 7, np.uint8)  # Large enough for the loader's pool.
    write_sequence(tmp_path / "val" / "a", data, {})
    clips = RVTFolder(tmp_path, "val").clips(3)
    loader = Loader(clips, 1, dtype=torch.uint8)
    for _ in range(3):
        assert [x[0].amax(dim=(1, 2, 3)).tolist() for x, _ in loader] == [[7, 7, 7], [7, 7, 0]]


def test_forked_workers_and_pickles_read_for_themselves(windows, fork):
    clips = windows.clips(4)
    clips[0]
    theirs = torch.utils.data.DataLoader(clips, 2, num_workers=2, collate_fn=collate, multiprocessing_context="fork")
    for loader in (
        theirs,
        Loader(clips, 2, num_workers=2, method="process"),
        Loader(pickle.loads(pickle.dumps(clips)), 2),
    ):
        np.testing.assert_array_equal(torch.cat([x for x, _ in loader]), CLIPS)


def test_few_files_stay_open_while_threads_read_many(tmp_path):
    for number in range(80):
        write_sequence(tmp_path / "val" / f"{number:02}", np.full((1, 2, 16, 16), number, np.uint8), {})
    windows = RVTFolder(tmp_path, "val")
    order = np.random.default_rng(0).integers(80, size=400).tolist()
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda index: windows[index][0].max(), order)) == order
    gc.collect()
    names = [file.name.decode() for file in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE)]
    assert 0 < sum(str(tmp_path) in name for name in names) <= 64


def test_a_split_keeps_sequences_whole_and_its_clips_are_right(windows):
    parts = windows.split([0.5, 0.5])
    first, second = (set(part.metadata["sequence"]) for part in parts)
    assert first and second and not first & second
    for part in parts:
        for array, target in part.clips(2):
            number = (target["end_us"][0] - end_of(0)) // 50_000
            np.testing.assert_array_equal(array[0], DATA[target["sequence"]][number])


def test_a_flip_moves_arrays_and_boxes(windows):
    flipped = windows.clips(4).map(T.RandomFlipLR(p=1))
    array, target = flipped[0]
    np.testing.assert_array_equal(array, CLIPS[0, ..., ::-1])
    assert target["boxes"]["x"].tolist() == [32 - 2 - 6, 32 - 10.5 - 5]
    x, targets = next(iter(Loader(flipped, 6)))
    np.testing.assert_array_equal(x, CLIPS[..., ::-1])
    assert targets["boxes"]["x"][0, 3].tolist() == [24, 16.5]


def test_a_zoomed_box_stays_on_its_object(tmp_path):
    data = np.zeros((2, *SHAPE), np.uint8)
    data[1, :, 8:16, 12:20] = 1
    write_sequence(tmp_path / "train" / "a", data, {1: [(12, 8, 8, 8, 0)]})
    array, target = RVTFolder(tmp_path, "train").clips(2).map(T.RandomZoom(factors=(1.5, 1.5)))[0]
    rows, columns = np.nonzero(array[1, 0])
    ((x, y, w, h, _),) = sides(target["boxes"])
    assert (w, h) == (12, 12)
    np.testing.assert_allclose((x, y), (columns.min(), rows.min()), atol=1)


def test_halved_boxes_are_cut_as_in_rvt_and_go_back_to_the_sensor(tmp_path):
    stored = [(10, 6, 21, 8, 0), (-4, -2, 10, 10, 1), (50, 40, 30, 30, 0), (62, 4, 2, 8, 1), (70, 4, 5, 5, 0)]
    write_sequence(tmp_path / "val" / "a", DATA["a"], {2: stored}, halved=True)
    windows = RVTFolder(tmp_path, "val")
    assert windows.sensor_size == (32, 24, 2)
    assert sides(windows[2][1]["boxes"]) == [(5, 3, 10.5, 4, 0), (0, 0, 3, 4, 1), (25, 20, 6, 3, 0)]
    assert windows[2][1]["to_sensor"].tolist() == [[2, 0, 0], [0, 2, 0]]
    assert sides(windows.boxes("a")) == [(10, 6, 21, 8, 0), (0, 0, 6, 8, 1), (50, 40, 12, 6, 0)]
    for pipe in windows, windows.clips(4), windows.clips(4).map(T.RandomFlipLR(p=1)):
        _, target = next(iter(Loader(pipe, 3)))
        np.testing.assert_array_equal(boxes_by_sequence(target)["a"], windows.boxes("a"))


def test_whole_sequences_give_each_box_once(windows):
    loader = Loader(windows.clips(4), 2, sequential="whole", exactly_once=True, dtype=torch.uint8)
    found = {name: [] for name in DATA}
    n_beginnings = 0
    for _, target, begins in loader:
        n_beginnings += int((begins & ~target["padded"].all(1)).sum())
        for name, boxes in boxes_by_sequence(target).items():
            found[name].append(boxes)
    assert n_beginnings == 3
    for name in DATA:
        np.testing.assert_array_equal(np.concatenate(found[name]), windows.boxes(name))


def test_the_training_recipe_does_not_depend_on_workers(windows):
    clips = (
        windows.clips(2, runs="labelled").map(T.RandomFlipLR()).map(T.RandomApply(T.RandomZoom(factors=(0.8, 1)), 0.5))
    )
    options = {"shuffle": True, "seed": 0, "sequential": True, "random_rows": 1, "dtype": torch.uint8}
    alone, threaded = (
        [(x, target["boxes"], begins) for x, target, begins in Loader(clips, 2, num_workers=workers, **options)]
        for workers in (0, 2)
    )
    assert alone
    torch.testing.assert_close(alone, threaded)


def test_a_cache_follows_the_files_and_a_saved_copy_has_the_samples(copy, tmp_path):
    windows = RVTFolder(copy, "train")
    windows.save_to_disk(tmp_path / "saved")
    np.testing.assert_equal(list(load_from_disk(tmp_path / "saved").clips(4)), list(windows.clips(4)))
    np.testing.assert_equal(list(windows.clips(4).cache(tmp_path / "cache")), list(windows.clips(4)))
    with np.load(copy / LABELS / "labels.npz") as stored:
        arrays = dict(stored)
    arrays["labels"]["x"] += 1
    np.savez(copy / LABELS / "labels.npz", **arrays)
    assert RVTFolder(copy, "train").clips(4).cache(tmp_path / "cache")[0][1]["boxes"]["x"].tolist() == [3, 11.5]


def test_a_remote_root(root, memory):
    fsspec.filesystem("memory").put(str(root), f"{memory}/gen1", recursive=True)
    np.testing.assert_array_equal([array for array, _ in RVTFolder(f"{memory}/gen1", "train").clips(4)], CLIPS)


LARGE = (1, 5, 120, 161)  # Three of Blosc's blocks, the last of them short.


@pytest.mark.parametrize(
    ("dtype", "storage"),
    [
        ("u1", {"chunks": LARGE, **PUBLISHED}),
        ("i1", {"chunks": LARGE, **hdf5plugin.Blosc("zstd", 9, hdf5plugin.Blosc.NOSHUFFLE)}),
        ("u1", {"chunks": LARGE, **hdf5plugin.Blosc("zstd", 1, hdf5plugin.Blosc.BITSHUFFLE)}),
        ("u1", {"chunks": LARGE, **hdf5plugin.Blosc("zstd", 0)}),
        ("u1", {"chunks": LARGE, **hdf5plugin.Blosc("lz4")}),
        ("u1", {"chunks": (2, 1, 60, 161), **PUBLISHED}),
        ("f4", {"chunks": LARGE, **PUBLISHED}),
        ("f2", {"compression": "gzip"}),
        (">i2", {"chunks": None}),
    ],
)
def test_other_types_and_compressions(tmp_path, dtype, storage):
    data = counts((6, *LARGE[1:]))
    noise = np.random.default_rng(0).integers(256, size=data[0].size, dtype=np.uint8)
    # Blosc stores what it cannot shrink: each block in turn, and then a whole window.
    for window, part in enumerate([np.s_[:32_768], np.s_[32_768:65_536], np.s_[65_536:], np.s_[:]]):
        data[window].reshape(-1)[part] = noise[part]
    data = data.astype(dtype)
    write_sequence(tmp_path / "val" / "a", data, {}, **storage)
    clips = RVTFolder(tmp_path, "val").clips(6)
    assert clips[0][0].dtype == data.dtype.newbyteorder("=")
    np.testing.assert_array_equal(clips[0][0], data)
    np.testing.assert_array_equal(next(iter(Loader(clips, 1)))[0][0], data)


def test_choosing_a_representation_a_size_and_sequences(copy):
    write_sequence(copy / "train" / "a", DATA["a"] + 1, BOXES["a"], "stack_dt=12.5")
    write_sequence(copy / "train" / "a", DATA["a"] + 2, BOXES["a"], "stack_ne=900")
    write_sequence(copy / "train" / "b", DATA["b"] + 3, BOXES["b"], halved=True)
    with pytest.raises(ValueError, match="Choose one, as in representation="):
        RVTFolder(copy, "train")
    with pytest.raises(MissingFileError, match="no representation 'voxels'"):
        RVTFolder(copy, "train", "voxels")
    with pytest.raises(ValueError, match="Pass pixel_step=1 or pixel_step=2"):
        RVTFolder(copy, "train", HISTOGRAM)
    with pytest.raises(MissingFileError, match="no sequence 'z'"):
        RVTFolder(copy, "train", sequences="z")
    short = RVTFolder(copy, "train", "stack_dt=12.5", sequences="a")
    assert short[1][1]["start_us"] == end_of(1) - 12_500
    assert len(short.clips(11)) == 1  # The time between its windows is no gap.
    assert RVTFolder(copy, "train", "stack_ne=900", sequences="a")[1][1]["start_us"] == end_of(0)
    np.testing.assert_array_equal(RVTFolder(copy, "train", sequences=["b"], pixel_step=2)[0][0], DATA["b"][0] + 3)


def test_a_wrong_root_or_split_is_told_the_right_one(root):
    for wrong, split, advice in [
        (root, "test", r"The splits there are \['train'\]"),
        (root / "train", "train", "is itself a split"),
        (root.parent, "train", "Pass the folder that holds the splits, as in root=.*gen1"),
        (root / "nowhere", "train", "Extract the archive"),
    ]:
        with pytest.raises(MissingFileError, match=advice):
            RVTFolder(wrong, split)


def labels_at(*windows, x=1):
    return np.array([(end_of(window), x, 1, 5, 5, 0, 1) for window in windows], LABEL_DTYPE)


@pytest.mark.parametrize(
    ("file", "contents", "cause"),
    [
        (f"{WINDOWS}/timestamps_us.npy", end_of(np.arange(10)), "10 times for 11 windows"),
        (f"{WINDOWS}/timestamps_us.npy", np.zeros(11, int), "do not rise"),
        (f"{WINDOWS}/timestamps_us.npy", np.arange(11) / 2, "list of integers"),
        (f"{WINDOWS}/timestamps_us.npy", np.array([{}], object), "pickled objects"),
        (f"{WINDOWS}/objframe_idx_2_repr_idx.npy", np.array([3, 4, 11]), "not among the 11"),
        (f"{LABELS}/timestamps_us.npy", end_of(np.array([3, 4])), "2 labelled times"),
        (f"{LABELS}/timestamps_us.npy", end_of(np.array([3, 5, 9])), "is listed for the window"),
        (f"{LABELS}/labels.npz", (labels_at(3, 4, 9), [0, 1]), "2 labelled times"),
        (f"{LABELS}/labels.npz", (labels_at(3, 4, 9), [0, 1, 4]), "does not divide up"),
        (f"{LABELS}/labels.npz", (labels_at(3, 4, 10), [0, 1, 2]), "is listed for the window"),
        (f"{LABELS}/labels.npz", (labels_at(3, 4, 9, x=np.nan), [0, 1, 2]), "no finite number"),
        (f"{LABELS}/labels.npz", (np.zeros((3, 7)), [0, 1, 2]), "lack the fields"),
        (f"{LABELS}/labels.npz", (np.array([{}], object), [0, 1, 1]), "pickled objects"),
        (f"{LABELS}/labels.npz", b"PK", "not a whole NPZ"),
        (f"{WINDOWS}/event_representations.h5", b"\x89HDF\r\n", "not a whole HDF5"),
    ],
)
def test_a_file_that_does_not_fit_is_named(copy, file, contents, cause):
    if isinstance(contents, bytes):
        (copy / file).write_bytes(contents)
    elif isinstance(contents, tuple):
        np.savez(copy / file, labels=contents[0], objframe_idx_2_label_idx=contents[1])
    else:
        np.save(copy / file, contents)
    with pytest.raises(CorruptFileError, match=cause) as raised:
        RVTFolder(copy, "train")
    assert str(copy / file) in str(raised.value)


@pytest.mark.parametrize("file", [f"{WINDOWS}/event_representations.h5", f"{LABELS}/labels.npz"])
def test_a_missing_file_is_named(copy, file):
    (copy / file).unlink()
    with pytest.raises(MissingFileError, match=file.rpartition("/")[2]):
        RVTFolder(copy, "train")


def test_unlike_or_unfinished_sequences_are_refused(copy):
    path = write_sequence(copy / "train" / "d", counts((2, 4, 24, 30)), {})
    with pytest.raises(CorruptFileError, match=r"has windows of uint8 of \(4, 24, 30\)"):
        RVTFolder(copy, "train")
    gc.collect()
    with h5py.File(path, "w") as file:
        file.create_dataset("data", (2, *SHAPE), np.uint8, chunks=(1, *SHAPE), **PUBLISHED)[0] = 1
    with pytest.raises(CorruptFileError, match="1 of its 2 chunks"):
        RVTFolder(copy, "train")


DAMAGES = {
    "short": lambda chunk: chunk[:9],
    "cut": lambda chunk: chunk[:-9],
    "size": lambda chunk: chunk[:4] + b"\1" + chunk[5:],
    "block size": lambda chunk: chunk[:8] + bytes(4) + chunk[12:],
    "place": lambda chunk: chunk[:16] + b"\xff" * 4 + chunk[20:],
    "frame": lambda chunk: chunk[:24] + bytes(4) + chunk[28:],
}


def damage_a_chunk(root, damage):
    with h5py.File(root / WINDOWS / "event_representations.h5", "r+") as file:
        _, chunk = file["data"].id.read_direct_chunk((5, 0, 0, 0))
        file["data"].id.write_direct_chunk((5, 0, 0, 0), damage(chunk))


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_chunk_is_an_error_that_names_its_file(copy, damage):
    damage_a_chunk(copy, DAMAGES[damage])
    clips = RVTFolder(copy, "train").clips(4)
    np.testing.assert_array_equal(clips[0][0], CLIPS[0])
    for read in lambda: clips[1], lambda: list(Loader(clips, 2)):
        with pytest.raises(CorruptFileError, match="event_representations.h5"):
            read()


def test_readers_of_events_point_to_rvt_folder(root):
    for read, path in (
        (EventFolder, root),
        (EventFolder, root / "train"),
        (io.read_events, root / WINDOWS / "event_representations.h5"),
    ):
        with pytest.raises(ValueError, match="datasets.RVTFolder") as raised:
            read(path)
        assert not isinstance(raised.value, CorruptFileError)


@pytest.mark.parametrize(
    ("folder", "line"),
    [
        ("", "3 sequence(s), 20 windows, 5 labelled, 5 boxes"),
        ("train", "3 sequence(s)"),
        ("train/b", "1 sequence(s), 7 windows"),
    ],
)
def test_info_describes_a_root_a_split_or_a_sequence(root, command, folder, line):
    error, output = command("info", root / folder)
    assert error is None
    assert line in output
    assert f"train: {HISTOGRAM}, uint8 of 4 x 24 x 32" in output
    assert f"datasets.RVTFolder({str(root)!r}, 'train')" in output


def test_verify_reads_every_window(root, copy, command):
    assert command("verify", root) == (None, f"train: {HISTOGRAM}, all 20 windows can be read\n")
    damage_a_chunk(copy, DAMAGES["frame"])
    error, output = command("verify", copy)
    assert error == 1
    assert output.startswith(f"FAILED: {copy / WINDOWS}")


def test_gen1_points_to_rvt_folder(root, tmp_path):
    shutil.copytree(root, tmp_path / "Gen1")
    with pytest.raises(ValueError, match="datasets.RVTFolder"):
        Gen1(tmp_path, "train", download=False)


def test_the_manuals_recipe(tmp_path, monkeypatch):
    for name in "abcd":
        write_sequence(
            tmp_path / "data/gen1/train" / name, counts((45, *SHAPE)), dict.fromkeys((22, 40), BOXES["b"][0])
        )
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(code_of("RVT's preprocessed folders", "detection-and-flow.md"), names)
    assert names["x"].shape == (8, 21, *SHAPE)
    assert names["x"].dtype == torch.uint8
    assert names["boxes"]["valid"][names["target"]["labelled"]].any()
    assert len(names["random_clips"]) == 8
