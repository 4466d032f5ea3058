"""DSEC's frames, windows by count in the datasets of long recordings, and `clean` in a cache's key."""

import numpy as np
import pytest

from fixtures import formats
from fixtures import long_datasets as copies
from fixtures.archives import write, zip_bytes
from fixtures.built_in import case_of
from fixtures.events import assert_same, random_events
from fixtures.long_datasets import DSEC_OFFSET, between, png
from tonicdp import Loader
from tonicdp import transforms as T
from tonicdp.datasets import BOX_DTYPE, DSEC, TUMVIE, Gen1
from tonicdp.errors import CorruptFileError
from tonicdp.io import open_recording, write_events
from tonicdp.pipes import Take, Windows
from tonicdp.pipes.cache.key import describe

LOCAL = {"download": False, "verify": False}
EVENTS = random_events(0, 400, (640, 480, 2), 310_000, DSEC_OFFSET)
TIMES = [DSEC_OFFSET + step for step in (20_000, 70_001, 119_999)]
TIMES_FILE = "".join(f"{time}\n" for time in TIMES).encode()
BOXES = np.array([(TIMES[0], 1, 2, 30, 40, 2, 1, 7), (TIMES[1], 5, 2, 30, 40, 2, 1, 7)], BOX_DTYPE)


def frame(number, shape=(480, 640)):
    picture = np.zeros((*shape, 3), "u1")
    picture[3, 5] = (number + 1, 20, 30)
    return picture


def place(root, files):
    for name, data in files.items():
        write(root / "DSEC" / name, data)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("dsec")
    distorted = {f"train/thun_00_a/images/left/distorted/{k:06}.png": png(frame(k)) for k in (2, 0, 1)}
    distorted["train/zurich_city_00_a/images/left/distorted/000000.png"] = b"another sequence's"
    rectified = {f"{k:06}.png": png(frame(k, (1080, 1440))) for k in range(3)}
    tracks = {"train/thun_00_a/object_detections/left/tracks.npy": formats.npy(BOXES)}
    place(root, case_of("DSEC").copy.extracted)
    files = {
        "train_object_detection_coarse/train_left_images_distorted.zip": zip_bytes(distorted),
        "train_object_detection_coarse/train_object_detections.zip": zip_bytes(tracks),
        "thun_00_a/images_rectified_left/thun_00_a_images_rectified_left.zip": zip_bytes(rectified),
        "thun_00_a/image_timestamps/thun_00_a_image_timestamps.txt": TIMES_FILE,
    }
    place(root, files)
    return root


def test_a_window_runs_from_frame_to_frame_with_the_boxes_of_both(root):
    windows = DSEC(root, targets=["image_distorted", "boxes"], **LOCAL)
    assert windows.metadata["labelled"].tolist() == [True, False]
    for k, (events, target) in enumerate(windows):
        assert_same(events, between(EVENTS, TIMES[k], TIMES[k + 1]))
        np.testing.assert_array_equal(target["image_distorted_before"], frame(k))
        np.testing.assert_array_equal(target["image_distorted"], frame(k + 1))
        assert [target["image_distorted_before_us"], target["image_distorted_us"]] == TIMES[k : k + 2]
        assert target["boxes_before"].tolist() == BOXES[k : k + 1].tolist()
        assert target["boxes"].tolist() == BOXES[k + 1 :].tolist()


def test_both_frames_and_their_boxes_are_flipped_and_batched(root):
    windows = DSEC(root, targets=["image_distorted", "boxes"], **LOCAL)
    flipped = windows.map(T.RandomFlipLR((640, 480, 2), p=1))
    _, target = next(iter(Loader(flipped, 2)))
    assert target["image_distorted_before"][:, 3, 634, 0].tolist() == [1, 2]
    assert target["image_distorted"][:, 3, 634, 0].tolist() == [2, 3]
    assert target["boxes_before"]["x"].tolist() == [[609], [605]]


def test_the_rectified_frames_are_the_colour_cameras_own(root):
    windows = DSEC(root, targets="image_rectified", from_zero=True, **LOCAL)
    _, target = windows[1]
    np.testing.assert_array_equal(target["image_rectified"], frame(2, (1080, 1440)))
    assert (target["image_rectified_before_us"], target["image_rectified_us"]) == (0, TIMES[2] - TIMES[1])
    with pytest.raises(ValueError, match="image_rectified"):
        windows.map(T.CenterCrop((640, 480, 2), (100, 100)))[0]


@pytest.mark.parametrize("is_zipped", [False, True])
def test_a_sequence_of_dsec_detection_has_its_frames_times_in_a_shared_archive(is_zipped, tmp_path):
    folder = "train/zurich_city_16_a"
    files = {f"{folder}/images/left/distorted/{k:06}.png": png(frame(k)) for k in range(3)}
    files[f"{folder}/events/left/events.h5"] = copies.dsec_file(EVENTS, DSEC_OFFSET)
    files[f"{folder}/object_detections/left/tracks.npy"] = formats.npy(BOXES)
    times = {f"{folder}/images/timestamps.txt": TIMES_FILE}
    files |= {"train_object_detection_coarse/train_images.zip": zip_bytes(times)} if is_zipped else times
    place(tmp_path, files)
    options = {"targets": ["boxes", "image_distorted"], **LOCAL}
    ((_, target),) = DSEC(tmp_path, "val", **options)
    assert (target["image_distorted_before"][3, 5, 0], target["image_distorted"][3, 5, 0]) == (1, 2)
    (tmp_path / "DSEC" / folder / "images/left/distorted/000001.png").unlink()
    with pytest.raises(CorruptFileError, match="3 times for 2 frames"):
        DSEC(tmp_path, "val", **options)


@pytest.mark.parametrize("count", [1, 150])
def test_each_camera_gives_its_last_events_before_the_ground_truth(count, root):
    windows = DSEC(root, targets="disparity", cameras=["left", "right"], rectify=False, event_count=count, **LOCAL)
    assert windows.metadata["end_us"].tolist() == [DSEC_OFFSET + 100_000 * k for k in (1, 2, 3)]
    for events, target in windows:
        assert target["disparity_us"] == target["end_us"]
        assert_same(events["left"], between(EVENTS, 0, target["end_us"])[-count:])
        assert_same(events["right"], between(EVENTS[::2], 0, target["end_us"])[-count:])
        assert target["start_us"] == min(each["t"][0] for each in events.values())


@pytest.mark.parametrize("rectify", [True, "subpixel"])
def test_rectified_windows_have_the_full_count(rectify, root):
    whole, _ = DSEC(root, rectify=rectify, window_us=10**6, **LOCAL)[0]
    assert (len(whole) < len(EVENTS)) == (rectify is True)
    for events, target in DSEC(root, targets="disparity", rectify=rectify, event_count=90, **LOCAL):
        assert events.tolist() == whole[whole["t"] < target["end_us"]][-90:].tolist()
    following = DSEC(root, rectify=rectify, event_count=100, **LOCAL)
    expected = [whole[first : first + 100].tolist() for first in range(0, len(whole) - 99, 100)]
    assert [events.tolist() for events, _ in following] == expected


def test_windows_by_count_may_end_on_a_grid(tmp_path):
    events = random_events(0, 300, (1280, 720, 2), 120_000, 4_000)
    write(tmp_path / "TUMVIE/slide/slide-events_left.h5", copies.dsec_file(events))
    windows = TUMVIE(tmp_path, stride_us=40_000, event_count=20, **LOCAL)
    assert windows.metadata["end_us"].tolist() == [events["t"][0] + 40_000 * k for k in (1, 2, 3)]
    for found, target in windows:
        assert_same(found, between(events, 0, target["end_us"])[-20:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"event_count": 5, "targets": "flow"}, "Leave out event_count"),
        ({"event_count": 5, "window_us": 1_000}, "only one of them"),
        ({"event_count": 5, "cameras": ["left", "right"]}, "stride_us or a target"),
        ({"event_count": 0}, "event_count"),
        ({"targets": "image_distorted", "rectify": True}, "distorted pixels"),
        ({"targets": ["image_distorted", "disparity"]}, "rectify=False"),
    ],
)
def test_what_does_not_fit_together_is_refused(options, message, root):
    with pytest.raises(ValueError, match=message):
        DSEC(root, **options, **LOCAL)


def keep_on(events, path):
    return events[events["p"] == 1]


def keep_off(events, path):
    return events[events["p"] == 0]


def test_clean_counts_in_a_caches_key(tmp_path):
    write_events(tmp_path / "events.npz", EVENTS)
    takes = [Take("a", open_recording(tmp_path / "events.npz"))]
    pipes = [Windows(takes, clean=clean) for clean in (None, keep_on, keep_off, keep_on)]
    for keys in [describe(pipe) for pipe in pipes], [describe(pipe.map(T.Denoise(100))) for pipe in pipes]:
        assert len(set(keys)) == 3
        assert keys[1] == keys[3]


def test_a_warning_of_stray_events_does_not_change_the_key(tmp_path):
    case_of("Gen1").place(tmp_path, case_of("Gen1").copy.files)
    windows = Gen1(tmp_path, **LOCAL)
    before = describe(windows)
    with pytest.warns(UserWarning, match="off its sensor"):
        windows._off_sensor_filter(EVENTS, tmp_path)
    assert describe(windows) == before
