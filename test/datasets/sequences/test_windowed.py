import pickle
from copy import deepcopy

import h5py
import numpy as np
import pytest

from fixtures import formats
from fixtures import long_datasets as copies
from fixtures.archives import write
from fixtures.events import assert_same, random_events
from tonicdp import DataModule, Loader
from tonicdp.datasets import DAVISDATA, DSEC, MVSEC, ArrayTruth, Gen1, Gen4, Gen4Mini, Take, Windows
from tonicdp.datasets.sequences import mvsec
from tonicdp.errors import CorruptFileError, DownloadError, MissingFileError
from tonicdp.io import open_recording
from tonicdp.transforms import RandomFlipLR, ToVoxelGrid

pytestmark = pytest.mark.filterwarnings("ignore:No checksum is published")


def place(folder, files):
    for name, data in files.items():
        write(folder / name, data)


def test_mvsec_through_drive_fetches_only_what_is_named(drive, tmp_path, capsys):
    copy = copies.mvsec()
    drive.files |= zip(mvsec._DRIVE_IDS["indoor_flying1"], copy.files.values(), strict=True)
    with pytest.raises(MissingFileError, match="sequences='indoor_flying1'"):
        MVSEC(tmp_path)
    assert not MVSEC.is_downloaded(tmp_path) and not drive.requests
    assert len(MVSEC(tmp_path, sequences="indoor_flying1")) == 4
    assert [path.name for path in (tmp_path / "MVSEC").glob("*.hdf5")] == ["indoor_flying1_data.hdf5"]
    assert_same(MVSEC(tmp_path, targets="flow")[0][0], copy.samples[0][0])
    with pytest.raises(CorruptFileError, match="no right camera"):
        MVSEC(tmp_path, cameras=["left", "right"])
    with pytest.raises(OSError, match="outdoor_day1_data"):
        MVSEC(tmp_path, sequences=["indoor_flying1", "outdoor_day1"], targets="depth")
    assert "fetching 2 file(s), 18.4GB" in capsys.readouterr().err


def test_mvsecs_flow_map_belongs_to_the_interval_that_it_begins(tmp_path):
    place(tmp_path / "MVSEC", copies.mvsec().files)  # Map k is filled with k, and stamped 10 + 50 k ms.

    def maps(windows):
        return [(target["flow_start_us"] - copies.UNIX_US, target["flow"].mean()) for _, target in windows]

    assert maps(MVSEC(tmp_path, targets="flow")) == [(10_000, 0), (60_000, 1)]
    assert maps(MVSEC(tmp_path, targets="flow", window_us=50_000)) == [(10_000, 0), (60_000, 1)]

    def as_in_0_1(target):
        with h5py.File(tmp_path / f"MVSEC/{target['sequence']}_gt.hdf5") as file:
            k = abs(file["davis/left/flow_dist_ts"][:] - target["flow_us"] / 1e6).argmin()
            return target | {"flow": file["davis/left/flow_dist"][k].astype("float32")}

    assert maps(MVSEC(tmp_path, targets="flow", target_transform=as_in_0_1)) == [(10_000, 1), (60_000, 2)]


def test_all_leaves_out_sequences_without_poses_before_fetching(tmp_path):
    names = {resource.filename.removesuffix(".zip") for resource in DAVISDATA.resources_for("all", targets="pose")}
    without = {name for name in DAVISDATA.known_sequences["all"] if name.startswith(("office", "outdoors", "urban"))}
    assert (len(names), len(without), names & without) == (20, 5, set())
    assert len(DAVISDATA.resources_for("all", targets="image")) == 25
    for name in "slider_far", "office_spiral", "urban":
        write(tmp_path / f"DAVISDATA/{name}/events.txt", b"0.001 1 2 1\n0.030 3 4 0\n")
    write(tmp_path / "DAVISDATA/slider_far/groundtruth.txt", b"0.020 0 0 0 0 0 0 1\n")
    write(tmp_path / "DAVISDATA/urban/groundtruth.txt", b"")
    assert DAVISDATA(tmp_path, targets="pose", download=False).metadata["sequence"].tolist() == ["slider_far"]
    for name in "office_spiral", "urban":
        with pytest.raises(MissingFileError, match=f"{name} lacks the target 'pose'"):
            DAVISDATA(tmp_path, sequences=["slider_far", name], targets="pose", download=False)


def test_the_advice_names_sequences_that_have_the_targets(tmp_path):
    with pytest.raises(MissingFileError, match="sequences='thun_00_a'"):
        DSEC(tmp_path, targets="flow", download=False)
    with pytest.raises(MissingFileError, match=r"No sequence of DSEC's split 'test' has the targets \['flow'\]"):
        DSEC(tmp_path, "test", sequences="all", targets="flow", download=False)


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("kind", [Gen1, Gen4, Gen4Mini])
def test_prophesee_datasets_drop_events_off_the_sensor_and_warn_once(tmp_path, kind, index):
    (width, height, _), good = kind.sensor_size, []
    for seed in range(2):
        events = random_events(seed, 400, (width + 30, height + 30, 2), 200_000)
        events[["x", "y"]][:3] = [(width - 1, height - 1), (width, 0), (0, height)]
        write(tmp_path / kind.folder / f"train/{seed}_td.dat", formats.dat(events, size=(width, height)))
        good += [(x, y, t, p) for x, y, t, p in events.tolist() if x < width and y < height]
    dataset = kind(tmp_path, targets=(), index=index, download=False)
    for windows in pickle.loads(pickle.dumps(dataset)), dataset:
        with pytest.warns(UserWarning, match="0_td.dat has events off its sensor") as said:
            assert [event for events, _ in windows for event in events.tolist()] == good
        assert len(said) == 1


def test_gen4mini_says_what_to_do_when_its_download_fails(tmp_path, mirror):
    with pytest.raises(DownloadError, match=r"existing copy.*form at https://www.prophesee.ai/.*train, val and test"):
        Gen4Mini(tmp_path)
    place(tmp_path / "Gen4Mini", copies.prophesee((1280, 720)).files)
    assert len(Gen4Mini(tmp_path)) == 6


@pytest.mark.parametrize("duplicate", [lambda dataset: pickle.loads(pickle.dumps(dataset)), deepcopy])
def test_constants_stay_read_only_in_a_copy_of_the_dataset(duplicate, tmp_path):
    place(tmp_path / "DSEC/train", copies.dsec(authors_layout=True).extracted)
    one = duplicate(DSEC(tmp_path, targets="rectify_map", download=False))
    both = duplicate(DSEC(tmp_path, cameras=["left", "right"], targets="rectify_map", download=False))
    for constant in one[0][1]["rectify_map"], *both[0][1]["rectify_map"].values():
        assert np.array_equal(constant, copies.DSEC_MAP)
        with pytest.raises(ValueError, match="read-only"):
            constant[0, 0] = 0


def test_dsec_stereo_and_rectification(tmp_path):
    place(tmp_path / "DSEC/train", copies.dsec(authors_layout=True).extracted)
    stereo = DSEC(tmp_path, cameras=["left", "right"], targets=["disparity", "rectify_map"], download=False)
    assert stereo.metadata["end_us"].tolist() == [copies.DSEC_OFFSET + 100_000 * k for k in (1, 2, 3)]
    events, target = stereo[0]
    assert_same(events["right"], events["left"][::2])
    assert np.array_equal(target["rectify_map"]["right"], copies.DSEC_MAP)
    moved = [(x + 1, y - 2, t, p) for x, y, t, p in events["left"].tolist() if x < 639 and y >= 2]
    assert DSEC(tmp_path, targets="disparity", rectify=True)[0][0].tolist() == moved
    x, y = next(iter(Loader(stereo.map(ToVoxelGrid(DSEC.sensor_size, 2)), 2)))
    assert (x["left"].shape[:2], y["disparity"].shape, y["sequence"]) == ((2, 2), (2, 480, 640), ["thun_00_a"] * 2)
    with pytest.raises(ValueError, match="cannot change the target's 'disparity'"):
        stereo.map(RandomFlipLR(DSEC.sensor_size))[0]


def test_a_gap_in_the_ground_truth_begins_a_sequence(tmp_path):
    recording = open_recording(write(tmp_path / "a.dat", formats.dat(random_events(0, 400, duration=310_000))))
    action = ArrayTruth("action", [100_000, 300_000], [4, 7], starts=[0, 200_000], holds_throughout=True)
    grid = Windows([Take("a", recording, {"action": action})], stride_us=30_000)
    assert [(target["action_start_us"], target["action"]) for _, target in grid] == [(0, 4)] * 3 + [(200_000, 7)] * 3
    assert [begins.item() for *_, begins in Loader(grid, 1, sequential=True)] == [True, False, False] * 2


def test_dsec_has_windows_only_where_it_has_flow_and_moves_to_a_local_disk(tmp_path):
    place(tmp_path / "DSEC", copies.dsec().extracted)
    flow = DSEC(tmp_path, targets="flow")
    assert [target["flow_start_us"] - copies.DSEC_OFFSET for _, target in flow] == [0, 200_000]
    data = DataModule(DSEC, tmp_path, local_root=tmp_path / "node", rectify=True)
    data.move_to_local()
    assert "/node/" in data.get_dataset().sample_name(0)


def test_dsec_names(tmp_path, mirror, command):
    assert [len(names) for names in DSEC.known_sequences.values()] == [41, 12]
    assert len(DSEC.resources_for("train", targets="flow")) == 18 * 3
    for arguments, cause in [
        ({"sequences": "zurich_city_00_a", "targets": "flow"}, "lacks one of the targets"),
        ({"sequences": "thun_01_a", "split": "train"}, "A sequence of the split 'train'"),
        ({"sequences": "all", "targets": "depth"}, "no target 'depth'"),
        ({"sequences": []}, "A sequence"),
        ({"sequences": "all", "cameras": "middle"}, "A camera"),
    ]:
        with pytest.raises(ValueError, match=cause):
            DSEC(tmp_path, **arguments)
    mirror.files |= {f"/DSEC/{name}": data for name, data in copies.dsec().files.items()}
    _, output = command("prepare", "DSEC", "--root", tmp_path, "--sequence", "thun_00_a", "--target", "flow")
    assert "DSEC train: 2 samples" in output and len(mirror.requests) == 3
    assert "no checksum" in command("verify", "DSEC", "--root", tmp_path)[1]
    assert not DataModule(DSEC, tmp_path, sequences="thun_00_a").has_test_set()


def test_boxes_on_a_grid_filtered_and_in_batches(tmp_path):
    for folder in "detection_dataset_duration_60s_ratio_1.0", "Gen4":
        place(tmp_path / folder, copies.prophesee((304, 240)).files)
    for kind, tracks in (Gen1, [[2], [4]]), (Gen4, [[2]]):
        filtered = kind(tmp_path, sequences="b_td_60_120", filter_boxes=True)
        assert [target["boxes"]["track_id"].tolist() for _, target in filtered] == tracks
    grid = Gen1(tmp_path, sequences="a_td_0_60", stride_us=250_000, from_zero=True)
    ((_, target),) = Loader(grid, 3)
    boxes = target["boxes"]
    assert boxes["valid"].sum(1).tolist() == [0, 1, 3] and boxes["track_id"].tolist() == [
        [0, 0, 0],
        [1, 0, 0],
        [2, 3, 4],
    ]
    assert (boxes["t"][1, 0] + target["start_us"][1], grid.classes) == (400_000, ["car", "pedestrian"])
