"""Windows with a label for each step: those of 3ET+, and one's own."""

import pickle

import numpy as np
import pytest

from fixtures.archives import write
from fixtures.events import assert_same, random_events
from fixtures.more_datasets import hdf5
from tonicdp import Loader, datasets, io
from tonicdp import transforms as T

LOCAL = {"download": False, "verify": False}
EVENTS = random_events(0, 2_000, (640, 480, 2), 595_000, 1_234_567)
FIRST = EVENTS["t"].item(0)
# The last row comes after the last event.
LABELS = [(130 + step, 200, step % 2) for step in range(61)]


@pytest.fixture
def root(tmp_path):
    stored = EVENTS[list("txyp")].astype([(name, "u8") for name in "txyp"])
    for folder, table in ("train/1_2", "label"), ("train/1_3", "label"), ("test/1_1", "label_zeros"):
        place = tmp_path / "ThreeETPlus" / folder
        write(place / f"{place.name}.h5", hdf5(lambda file: file.update(events=stored)))
        write(place / f"{table}.txt", "".join(f"{row}\n" for row in LABELS).encode())
    return tmp_path


@pytest.mark.parametrize("window_us", [10_000, 50_000])
def test_each_row_of_3et_plus_belongs_to_its_ten_milliseconds(root, window_us):
    windows = pickle.loads(pickle.dumps(datasets.ThreeETPlus(root, **LOCAL).windows(window_us)))
    assert windows.metadata["sequence"].tolist() == ["1_2"] * 61 + ["1_3"] * 61
    for step, row in enumerate(LABELS):
        events, target = windows[step]
        end = FIRST + 10_000 * (step + 1)
        assert (target["start_us"], target["end_us"], target["labelled"]) == (end - window_us, end, True)
        assert target["pupil"].tolist() == list(row)
        assert_same(events, EVENTS[(end - window_us <= EVENTS["t"]) & (EVENTS["t"] < end)])
    assert [len(part) for part in windows.split([0.5, 0.5])] == [61, 61]


def test_clips_of_3et_plus_have_the_shapes_and_the_scale_of_the_challenge(root):
    clips = datasets.ThreeETPlus(root, **LOCAL).windows().clips(30)
    grids = clips.map(T.Downsample(spatial_factor=0.125)).map(T.ToVoxelGrid(n_time_bins=3, squeeze=True))
    x, target, begins = next(iter(Loader(grids, 2, sequential=True)))
    assert (x.shape, target["pupil"].shape) == ((2, 30, 3, 60, 80), (2, 30, 3))
    assert target["pupil"][0, :2].tolist() == [[16.25, 25, 0], [16.375, 25, 1]]
    assert begins.all()


def test_a_flip_moves_the_pupil_and_leaves_the_blink(root):
    windows = datasets.ThreeETPlus(root, **LOCAL).windows()
    assert windows.map(T.RandomFlipLR(p=1))[1][1]["pupil"].tolist() == [639 - 131, 200, 1]


def test_the_test_split_of_3et_plus_has_windows_and_no_labels(root):
    windows = datasets.ThreeETPlus(root, "test", **LOCAL).windows()
    assert_same(np.concatenate([events for events, _ in windows]), EVENTS)
    assert windows[0][1] == {"sequence": "1_1", "start_us": FIRST, "end_us": FIRST + 10_000}


def test_a_transform_of_whole_recordings_is_not_dropped_in_silence(root):
    with pytest.raises(ValueError, match="call map on its windows"):
        datasets.ThreeETPlus(root, transform=T.Denoise(1_000), **LOCAL).windows()


def test_targets_that_are_dicts_gain_the_place_of_their_window(tmp_path):
    io.write_events(tmp_path / "a.dat", EVENTS, sensor_size=(640, 480, 2))
    recording = io.open_recording(tmp_path / "a.dat")
    ends = [FIRST + 100_000, FIRST + 200_000]
    boxes = np.ones(2, datasets.BOX_DTYPE)
    boxes["t"] = ends
    targets = [{"boxes": boxes[:1]}, {"boxes": boxes[1:]}]
    windows = recording.windows(100_000, ends_us=ends, targets=targets)
    for pipe in windows, windows.clips(2):
        _, target = next(iter(Loader(pipe.map(T.RandomFlipLR(p=0)).map(T.ToFrame(n_time_bins=1)), 2)))
        assert datasets.boxes_by_sequence(target)[str(tmp_path / "a.dat")].tolist() == boxes.tolist()
    assert list(targets[0]) == ["boxes"]

    named = recording.windows(100_000, ends_us=ends[:1], targets=[{"sequence": "mine"}])
    assert named[0][1] == {"sequence": "mine", "start_us": FIRST, "end_us": ends[0]}
