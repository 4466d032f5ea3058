"""Clips, RVT's windows and filters, DSEC's pairs and MVSEC's flow, and the manual's recipes for them."""

import functools

import h5py
import numpy as np
import pytest
import torch

from fixtures import formats
from fixtures import long_datasets as copies
from fixtures.archives import write
from fixtures.events import assert_same, random_events
from fixtures.functions import Listed
from fixtures.published import VALUES
from fixtures.recipes import read_recipes
from tonicdp import Loader, datasets
from tonicdp import transforms as T
from tonicdp.datasets import BOX_DTYPE, DSEC, MVSEC, Gen1, Gen4, boxes_by_sequence, write_dsec_flow
from tonicdp.datasets.local_copy import LocalCopy

IMPORTS, RECIPES = read_recipes("detection-and-flow.md")
SHAPES = {
    "RVT: training": (21, 20, 256, 320),
    "RVT: evaluation": (21, 20, 256, 320),
    "E-RAFT": (2, 15, 480, 640),
    "E2VID": (5, 264, 352),
}
LOCAL, SIZE = {"download": False, "verify": False}, (304, 240, 2)
LABELS = {"a": [349_999, 599_999, 849_999], "b": [599_999, 1_599_999, 3_099_999], "c": [249_999], "d": [50_000]}
HISTOGRAM = T.ToStackedHistogram(SIZE, 2, style="rvt", pixel_step=8)


def events_of(name):
    return random_events(ord(name), 3000, SIZE, 3_200_000)


def place(root, rows, name="a", split="train", kind=Gen1):
    write(root / kind.folder / split / f"{name}_td.dat", formats.dat(events_of(name)))
    np.save(root / kind.folder / split / f"{name}_bbox.npy", np.array([(*row, 1, 0) for row in rows], BOX_DTYPE))


def at(times):
    return [
        (time, 16 + 40 * copy, 24, 48, 40, copy) for number, time in enumerate(times) for copy in range(1 + number % 2)
    ]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("vision") / "data"
    for name, times in LABELS.items():
        for split in "train", "val":
            place(root, at(times), name, split)
    files = copies.dsec().extracted
    test = {name.replace("thun_00_a", "thun_01_a"): data for name, data in files.items() if "events_left" in name}
    test["thun_01_a/image_timestamps.txt"] = "".join(f"{copies.DSEC_OFFSET + 50_000 * k}\n" for k in range(8)).encode()
    test["thun_01_a/thun_01_a.csv"] = b"# from, to, file_index\n1, 2, 4\n"
    for name, data in (files | test).items():
        write(root / "DSEC" / name, data)
    rows = random_events(0, 70_000, (346, 260, 2), 10**6)[["t", "x", "y", "p"]].tolist()
    write(root / "events.txt", "".join(f"{t / 1e6:.6f} {x} {y} {p}\n" for t, x, y, p in rows).encode())
    return root


@pytest.fixture
def windows(root):
    return Gen1(root, filter_boxes="rvt", align="rvt", **LOCAL)


@pytest.mark.parametrize(("kind", "key"), [(Gen1, "gen1"), (Gen4, "gen4")])
@pytest.mark.parametrize("split", ["train", "val"])
def test_rvts_box_filters(tmp_path, kind, key, split):
    place(tmp_path, VALUES["rvt_box_filters"][key]["input"], split=split, kind=kind)
    boxes = kind(tmp_path, split, filter_boxes="rvt", **LOCAL).boxes("a")
    assert list(map(list, boxes[["t", *"xywh", "class_id"]].tolist())) == VALUES["rvt_box_filters"][key][split]


def test_boxes_by_class_by_function_and_for_evaluation(tmp_path):
    place(tmp_path, VALUES["prophesee_evaluation"]["truth"])
    for options, times in [
        ({"filter_boxes": "evaluation"}, [600_000, 600_000, 850_000]),
        ({"classes": ["pedestrian"]}, [600_000]),
        ({"filter_boxes": lambda boxes: boxes["x"] == 20}, [850_000]),
    ]:
        dataset = Gen1(tmp_path, **options, **LOCAL)
        assert dataset.boxes("a")["t"].tolist() == times and dataset.metadata["end_us"].tolist() == sorted(set(times))


@pytest.mark.parametrize("key", ["gen1_4hz", "gen1_1hz", "gen4_60hz"])
def test_rvts_windows(tmp_path, key):
    kind, value = Gen4 if "gen4" in key else Gen1, VALUES["rvt_windows"][key]
    place(tmp_path, at(value["box_times"]), kind=kind)
    dataset, events = kind(tmp_path, align="rvt", **LOCAL), events_of("a")
    assert dataset.metadata["end_us"].tolist() == value["window_ends"]
    assert np.flatnonzero(dataset.metadata["labelled"]).tolist() == value["labelled_windows"]
    assert sorted({t for _, target in dataset for t in target["boxes"]["t"]}) == value["kept_label_times"]
    counted = kind(tmp_path, align="rvt", event_count=30, **LOCAL)
    for (own, _), (latest, _), end in zip(dataset, counted, value["window_ends"], strict=True):
        assert_same(own, copies.between(events, end - 50_000, end + 1))
        assert_same(latest, events[events["t"] <= end][-30:])
    assert sum(begins.item() for *_, begins in Loader(dataset, sequential=True)) == 1


def test_a_grid_through_the_labels_has_each_object_once(tmp_path):
    place(tmp_path, at(range(116_669, 400_000, 16_667)), kind=Gen4)
    dataset = Gen4(tmp_path, stride_us=50_000, align="targets", **LOCAL)
    assert dataset.metadata["end_us"].tolist() == [16_669, 66_669, *range(116_669, 400_000, 50_001)]
    assert all(set(target["boxes"]["t"]) == {target["end_us"]} for _, target in list(dataset)[2:])


def test_rvts_hdf5_files_give_the_same(tmp_path, windows, root):
    place(tmp_path, at(LABELS["a"]))
    (path := tmp_path / "Gen1/train/a_td.dat").unlink()
    with h5py.File(f"{path}.h5", "w") as file:
        file.update({f"events/{name}": events_of("a")[name] for name in "xytp"})
    np.testing.assert_equal(list(Gen1(tmp_path, align="rvt", **LOCAL)), list(windows)[:10])


def numbered(count, labelled):
    pipe = Listed([(np.full(1, index), index) for index in range(count)])
    pipe.metadata = {"sequence": np.zeros(count), "labelled": np.isin(np.arange(count), labelled)}
    return pipe


def test_where_clips_lie():
    value = VALUES["rvt_windows"]["training_runs"]
    pipe = numbered(36, value["labelled_windows"])

    def steps(*arguments, **options):
        return [data[~target["padded"], 0].tolist() for data, target in pipe.clips(*arguments, **options)]

    assert steps(5, runs="labelled") == [
        [*range(a, min(a + 5, b))] for low, b in value["ranges"] for a in range(low, b, 5)
    ]
    assert sum(steps(5, runs="from_first_label"), []) == list(range(1, 36))  # noqa: RUF017
    assert steps(7, ending_at="labelled") == [list(range(end - 6, end + 1)) for end in (7, 9, 30, 32)]
    assert steps(20, 10) == [list(range(first, min(first + 20, 36))) for first in (0, 10, 20)]
    assert [begins.item() for *_, begins in Loader(pipe.clips(5, runs="labelled"), sequential=True)] == [1, 0, 1, 0]


@pytest.mark.parametrize("batch_first", [True, False])
def test_a_clip_is_its_windows_stacked_however_it_is_made(windows, tmp_path, batch_first):
    each = list(windows.map(HISTOGRAM))[8:10]
    clips = windows.clips(4)
    for pipe in clips.map(HISTOGRAM), windows.map(HISTOGRAM).clips(4), clips.cache(tmp_path).map(HISTOGRAM):
        (x, target), (lone, own) = next(iter(Loader(pipe, 3, batch_first=batch_first))), pipe[2]
        expected = np.stack([each[0][0], each[1][0], *np.zeros((2, *each[0][0].shape), "u1")])
        assert_same(lone, expected)
        assert torch.equal(x[2] if batch_first else x[:, 2], torch.tensor(expected).float())
        assert (own["labelled"].tolist(), own["padded"].tolist()) == ([0, 1, 0, 0], [0, 0, 1, 1])
        assert own["end_us"].tolist() == [724_999, 849_999, 0, 0] and own["boxes"]["step"].tolist() == [1]
        assert target["boxes"]["valid"].sum(2).tolist() == [[0] * 4, [0, 1, 0, 2], [0, 1, 0, 0]]
        assert target["boxes"]["x"][1, 3].tolist() == [2, 7] and target["sequence"] == ["a"] * 3
    [steps, _] = next(iter(Loader(clips, 3)))
    assert [len(step) for step in steps] == [3] * 4 and steps[1][2].tolist() == windows[9][0].tolist()


def test_geometry_draws_once_for_a_clip_of_events(windows):
    clips, shift = windows.clips(5, ending_at="labelled"), T.RandomShift(SIZE, 9)
    whole = T.ToStackedHistogram(SIZE, 1)
    before, after = (
        next(iter(Loader(pipe, 4, seed=0))) for pipe in (clips.map(shift).map(whole), clips.map(whole).map(shift))
    )
    torch.testing.assert_close((before[0], before[1]["boxes"]), (after[0], after[1]["boxes"]))


def seen(pipe, size, ranks, **options):
    """Each window, with whether the state was reset before it, and the window that its row had before it."""
    found = []
    for rank in range(ranks):
        last = {}
        for x, target, begins in Loader(
            pipe, size, sequential="whole", exactly_once=True, shard=(rank, ranks), **options
        ):
            ends = target["end_us"].reshape(len(x), -1).tolist()
            padded = target["padded"] if "padded" in target else torch.zeros(len(x), 1, dtype=bool)
            assert x[padded.all(1)].sum() == 0 and not begins[padded.all(1)].any()
            for row, step in (~padded).nonzero().tolist():
                window = target["sequence"][row], ends[row][step]
                found.append((window, None if begins[row] and not step else last[row]))
                last[row] = window
    return sorted(found, key=lambda pair: pair[0])


@pytest.mark.parametrize("as_clips", [False, True])
def test_an_evaluation_sees_the_same_for_any_batch_size_workers_and_ranks(windows, as_clips):
    pipe = (windows.clips(4) if as_clips else windows).map(HISTOGRAM)
    names = list(zip(windows.metadata["sequence"], windows.metadata["end_us"], strict=True))
    expected = [
        (own, before if before[0] == own[0] else None) for own, before in zip(names, [("",), *names], strict=False)
    ]
    for size, ranks, options in (
        (1, 1, {}),
        (2, 1, {"num_workers": 2}),
        (8, 1, {"shuffle": True}),
        (1, 2, {}),
        (3, 4, {}),
    ):
        assert seen(pipe, size, ranks, **options) == expected


@pytest.mark.parametrize("as_clips", [False, True])
def test_ranks_take_equal_steps_through_whole_sequences(windows, as_clips):
    padded = {} if as_clips else {"exactly_once": False}  # Clips are padded with empty ones, which repeat nothing.
    loaders = [
        Loader(windows.clips(4) if as_clips else windows, sequential="whole", shard=(rank, 4), **padded)
        for rank in range(4)
    ]
    assert {len(loader) for loader in loaders} == {len(list(loader)) for loader in loaders} == {8 if as_clips else 31}


@pytest.mark.parametrize("sequential", [True, "whole"])
def test_mixed_batches_resume_at_every_step(windows, sequential):
    pipe = windows.clips(3, runs="labelled").map(HISTOGRAM).map(T.RandomZoom((38, 30, 2), (0.7, 1.5), anywhere=True))
    make = functools.partial(Loader, pipe, 4, shuffle=True, seed=1, sequential=sequential, random_rows=2)
    loader, states, batches = make(), [], []
    for x, target, begins in loader:
        assert begins[-2:].all() and target["labelled"][-2:].any(1).all()
        states.append(loader.state_dict())
        batches.append((x, target["boxes"], begins))
    for step, state in enumerate(states, 1):
        (resumed := make(num_workers=2)).load_state_dict(state)
        torch.testing.assert_close([(x, target["boxes"], begins) for x, target, begins in resumed], batches[step:])
    with pytest.raises(ValueError, match="random_rows"):
        Loader(pipe, 4, shuffle=True, sequential=sequential).load_state_dict(states[0])


def test_a_batchs_boxes_go_back_to_their_own_clock(root):
    windows = Gen1(root, align="rvt", from_zero=True, **LOCAL)
    for pipe in windows, windows.clips(4):
        [(_, target)] = Loader(pipe, len(pipe))
        np.testing.assert_equal(
            boxes_by_sequence(target, from_zero=True), {name: windows.boxes(name) for name in "abc"}
        )
        with pytest.raises(ValueError, match="from_zero=True"):
            boxes_by_sequence(target)


def test_boxes_without_their_windows_times_are_refused():
    with pytest.raises(ValueError, match="lacks.*start_us"):
        boxes_by_sequence({"boxes": {}})


def test_each_sequence_has_results_on_one_rank_only(windows):
    loaders = [Loader(windows.clips(4), 2, sequential="whole", exactly_once=True, shard=(rank, 2)) for rank in (0, 1)]
    names = [{name for _, target, _ in loader for name in boxes_by_sequence(target)} for loader in loaders]
    assert sorted([*names[0], *names[1]]) == ["a", "b", "c"]


def test_windows_with_boxes_are_not_sliced(windows):
    with pytest.raises(ValueError, match=r"all of the target's 'boxes'.*clips\(\)"):
        windows.slice(T.SliceByTime(10_000))


def test_dsecs_pairs_are_rectified_exactly_and_its_flow_masked(root):
    (before, during), target = DSEC(root, targets="flow", rectify="subpixel", history=1, mask_flow=True, **LOCAL)[1]
    raw = random_events(0, 400, (640, 480, 2), 310_000, copies.DSEC_OFFSET)
    for events, start in (before, target["flow_start_us"] - 100_000), (during, target["flow_start_us"]):
        own = copies.between(raw, start, start + 100_000)
        places = np.stack([events["x"] + events["x_subpixel"], events["y"] + events["y_subpixel"]], 1)
        assert places.tolist() == copies.DSEC_MAP[own["y"], own["x"]].tolist()
    assert np.argwhere(target["flow"]).tolist() == [[0, 5, 7], [1, 5, 7]]


def test_a_local_copy_knows_what_the_benchmark_asks_for(root, tmp_path):
    LocalCopy(DSEC, root, tmp_path, ["test"], LOCAL | {"targets": "flow_times"}).make()
    assert [target["submit"] for _, target in DSEC(tmp_path, "test", targets="flow_times", **LOCAL)] == [False, True]


def test_a_submission_has_the_files_that_are_asked_for(root, tmp_path):
    codecs = pytest.importorskip("imagecodecs")
    [(_, target)] = Loader(DSEC(root, "test", targets="flow_times", **LOCAL), 9)
    assert (target["file_index"].tolist(), (target["start_us"] - copies.DSEC_OFFSET).tolist()) == (
        [2, 4],
        [100_000, 200_000],
    )
    (path,) = write_dsec_flow(tmp_path, target, torch.tensor([1.5, -0.004]).reshape(2, 1, 1).expand(2, 2, 3, 4))
    assert path == tmp_path / "thun_01_a/000004.png"
    assert_same(
        codecs.png_decode(path.read_bytes()), np.zeros((3, 4, 3), "u2") + np.uint16([2**15 + 192, 2**15 - 1, 0])
    )
    with pytest.raises(ValueError, match="Clamp"):
        write_dsec_flow(tmp_path, target, np.full((2, 2, 3, 4), 256))


@pytest.mark.parametrize("case", VALUES["mvsec_flow"]["x_flow_of_first_row"], ids=lambda case: f"{case['start']}")
def test_mvsecs_flow_between_frames_is_ev_flownets(tmp_path, case):
    folder, times = tmp_path / "MVSEC", np.array(VALUES["mvsec_flow"]["flow_times"])
    write(
        folder / "indoor_flying1_data.hdf5",
        copies.mvsec_file(left=random_events(0, 50, (12, 2, 2), 150_000, copies.UNIX_US)),
    )
    with h5py.File(folder / "indoor_flying1_data.hdf5", "a") as file:
        file["davis/left/image_raw"] = np.arange(3, dtype="u1")[:, None, None] + np.zeros((2, 12), "u1")
        file["davis/left/image_raw_ts"] = (
            copies.UNIX_US + np.array([case["start"], case["start"] + 5, case["end"]])
        ) / 1e6
    with h5py.File(folder / "indoor_flying1_gt.hdf5", "w") as file:
        file["davis/left/flow_dist"] = np.multiply.outer(np.arange(1.0, 5), [1, 0])[..., None, None] + np.zeros((2, 12))
        file["davis/left/flow_dist_ts"] = (copies.UNIX_US + times) / 1e6
    dataset = MVSEC(tmp_path, targets=["flow", "flow_valid", "image"], between_frames=2, **LOCAL)
    [(_, target)] = dataset
    np.testing.assert_allclose(target["flow"][0, 0], case["result"], atol=1e-4)
    assert target["flow_valid"][0].tolist() == [value != 0 for value in case["result"]]
    assert (target["image_before"].max(), target["image"].min()) == (0, 2)
    assert dataset.metadata["flow_index"].tolist() == [case["start"] // 50_000]
    assert MVSEC(tmp_path, targets="flow", **LOCAL).metadata["flow_index"].tolist() == [0, 1, 2]


def test_every_recipe_of_the_manual_is_run():
    assert set(RECIPES) == {*SHAPES, "RVT's preprocessed folders"}  # That one runs with the tests of `RVTFolder`.


@pytest.mark.parametrize("heading", SHAPES)
def test_the_manuals_recipes(root, monkeypatch, heading):
    monkeypatch.chdir(root.parent)
    for name in "Gen1", "DSEC":
        monkeypatch.setattr(datasets, name, functools.partial(getattr(datasets, name), **LOCAL))
    exec(IMPORTS + RECIPES[heading].replace(", 8, ", ", 5, "), scope := {})
    assert scope["x"].shape[1:] == SHAPES[heading] and len(RECIPES[heading].splitlines()) < 20
    if heading == "RVT: evaluation":
        assert scope["score"] == {"AP": 1, "AP50": 1, "AP75": 1}
