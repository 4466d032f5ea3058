"""A newcomer's mistakes get an error whose remedy works."""

import numpy as np
import pytest
import torch

from fixtures import datasets as copies
from fixtures import formats
from fixtures.archives import write, zip_bytes
from fixtures.events import make, random_events
from fixtures.functions import Listed
from tonicdp import Loader, compat, datasets
from tonicdp import transforms as T
from tonicdp.datasets import CIFAR10DVS, EventFolder, Recordings
from tonicdp.errors import CorruptFileError, EventError, MissingFileError

SENSOR = (8, 4, 2)
EVENTS = make([0, 1, 2], x=[7, 0, 3], y=[3, 0, 1], p=[1, 0, 1])
PIPE = Listed([(EVENTS, 0), (EVENTS[1:], 1)])


@pytest.fixture
def lab(tmp_path):
    for name in "wave/ann_1.npy", "wave/bo_1.npy":
        write(tmp_path / name, formats.npy(EVENTS))
    return tmp_path


@pytest.mark.parametrize("function", [lambda events: events[events["p"] == 1], lambda events: events.copy()[::2]])
def test_a_function_of_events_that_is_given_whole_samples_points_to_input_col(function):
    for read in lambda pipe: pipe[0], lambda pipe: list(Loader(pipe, 2)):
        with pytest.raises((TypeError, AttributeError), match=r"map\(fn, input_col=0\)"):
            read(PIPE.map(function))
    assert PIPE.map(function, input_col=0)[0][0]["t"].tolist() == [0, 2]


FRAMES = PIPE.map(T.ToFrame(SENSOR, n_event_bins=2))
N_STEPS = 100


def first_steps(frames):
    """Keep the start."""
    return frames[:N_STEPS]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:100],
        lambda x: x[-100:],
        lambda x: x[::2],
        first_steps,
        lambda x: x * 2,
        lambda x: 3 * x,
        lambda x: x / 2,
        lambda x: x[:, 0],
        torch.from_numpy,
        np.flipud,
    ],
)
def test_a_function_of_frames_that_is_given_whole_samples_points_to_input_col(function):
    for read in lambda pipe: pipe[0], lambda pipe: list(Loader(pipe, 2)):
        with pytest.raises((TypeError, ValueError), match=r"map\(fn, input_col=0\)"):
            read(FRAMES.map(function))
    frames, label = FRAMES.map(function, input_col=0)[1]
    np.testing.assert_array_equal(frames, function(FRAMES[1][0]))
    assert label == 1


def test_a_function_that_returns_nothing_is_told_so():
    with pytest.raises(TypeError, match="returned None.*input_col=0"):
        PIPE.map(lambda sample: None)[0]


def checked(sample):
    assert sample[0][:1].size
    return sample


@pytest.mark.parametrize(
    "function",
    [
        checked,
        lambda sample: sample,
        lambda sample: (sample[0][:1], sample)[1],
        lambda sample: sample[:2],
        lambda sample: sample[:1],
        lambda sample: sample[::-1],
        lambda sample: sample[0],
        lambda sample: sample[0][:100],
        lambda sample: sample[1],
        lambda sample: (sample[0],),
        lambda sample: (*sample, 7),
        lambda sample: (*sample, sample[0], 7),
        lambda sample: {"frames": sample[0], "label": sample[1]},
    ],
)
def test_a_function_of_whole_samples_may_give_them_any_form(function):
    np.testing.assert_equal(FRAMES.map(function)[1], function(FRAMES[1]))


def test_tonics_transform_of_pairs_is_not_pointed_to_input_col(tmp_path):
    digits = datasets.SyntheticNMNIST(tmp_path, n_samples=2, transforms=lambda events, label: 1 // 0)
    with pytest.raises(ZeroDivisionError, match="by zero$"):
        digits[0]


def test_a_list_of_transforms_points_to_compose():
    steps = [T.CropTime(max=1), T.MergePolarities()]
    with pytest.raises(TypeError, match=r"Compose\(\["):
        PIPE.map(steps)
    assert PIPE.map(T.Compose(steps))[0][0]["p"].tolist() == [0, 0]


def test_a_function_that_only_counts_is_called_once_for_each_sample():
    count = 0
    seen = []

    def counted(sample):
        nonlocal count
        count += 1
        seen.append(sample[1])
        return sample

    list(PIPE.map(counted))
    assert count == len(seen) == len(PIPE)


@pytest.mark.parametrize("slicer", [T.SliceByEventCount(1), compat.slicers.SliceByEventCount(1)])
def test_a_mapped_slicer_points_to_slice(slicer):
    with pytest.raises(TypeError, match=r"pipe.slice\(slicer\)"):
        PIPE.map(slicer)
    assert len(PIPE.slice(slicer)) == 5


@pytest.mark.parametrize(
    "make_step",
    [
        lambda time: T.CropTime(max=time),
        lambda time: T.Denoise(time),
        lambda time: T.SliceByTime(time),
        lambda time: T.ToFrame(SENSOR, time_window=time),
    ],
)
def test_a_time_in_seconds_points_to_microseconds(make_step):
    with pytest.raises(ValueError, match="microseconds"):
        make_step(0.5)
    make_step(500_000)


@pytest.mark.parametrize(("name", "ours"), [("DVS128Gesture", "DVSGesture"), ("NCaltech101", "NCALTECH101")])
def test_another_packages_name_for_a_dataset_points_to_ours(name, ours):
    with pytest.raises(AttributeError, match=f"Did you mean {ours}"):
        getattr(datasets, name)
    assert hasattr(datasets, ours) and not hasattr(datasets, "__wrapped__")


def test_a_root_that_holds_the_file_itself_says_where_to_move_it(tmp_path):
    write(tmp_path / "shd_train.h5", copies.COPIES["SHD"]().extracted["shd_train.h5"])
    place = tmp_path / "SHD/shd_train.h5"
    with pytest.raises(MissingFileError) as caught:
        datasets.SHD(tmp_path, download=False, verify=False)
    assert f"Move it to {place}" in str(caught.value)
    place.parent.mkdir(exist_ok=True)
    (tmp_path / "shd_train.h5").rename(place)
    assert len(datasets.SHD(tmp_path, download=False, verify=False)) == 3


@pytest.mark.parametrize(
    ("step", "remedy"), [(T.ToFrame(SENSOR, n_time_bins=1), "before the one"), (lambda _: None, "returns its result")]
)
def test_a_step_that_needs_events_says_what_went_wrong_before_it(step, remedy):
    with pytest.raises(EventError, match=remedy):
        PIPE.map(step, input_col=0).map(T.Denoise(10))[0]


def test_frames_of_different_sizes_point_to_sensor_size():
    with pytest.raises(ValueError, match="sensor_size other than None"):
        list(Loader(PIPE.map(T.ToFrame(None, n_event_bins=1)), 2))


def test_events_off_a_folders_sensor_can_be_dropped_as_the_error_says(lab):
    with pytest.raises(EventError, match="width, height.*DropOffSensor.*no sensor_size"):
        EventFolder(lab, sensor_size=(4, 8, 2))[0]
    assert len(EventFolder(lab).map(T.DropOffSensor((4, 8, 2)))[0][0]) == 2


def test_one_classes_folder_is_not_a_dataset(lab):
    with pytest.raises(CorruptFileError, match="the folder that holds the classes' folders"):
        EventFolder(lab / "wave")


@pytest.mark.parametrize("by", ["person", ["person"]])
def test_splitting_a_folder_by_person_points_to_recordings(lab, by):
    with pytest.raises(ValueError, match="Recordings"):
        EventFolder(lab).split([0.5, 0.5], by=by)
    parts = Recordings(lab, r"(?P<label>\w+)/(?P<person>[a-z]+)_\d\.npy").split([0.5, 0.5], by="person")
    assert sorted(part.metadata["person"].item() for part in parts) == ["ann", "bo"]


def test_a_dataset_with_no_official_splits_points_to_split(tmp_path):
    with pytest.raises(ValueError, match=r"dataset.split\("):
        CIFAR10DVS(tmp_path, split="test", download=False)


def test_the_datasets_own_folder_as_root_points_to_the_one_above(tmp_path):
    for name in copies.CIFAR:
        members = {f"{name}/cifar10_{name}_0.aedat": formats.aedat2(random_events(0, 9, (128, 128, 2)))}
        write(tmp_path / f"CIFAR10DVS/{name}.zip", zip_bytes(members))
    with pytest.raises(MissingFileError) as caught:
        CIFAR10DVS(tmp_path / "CIFAR10DVS", download=False, verify=False)
    assert str(caught.value).endswith(f"so pass {tmp_path}.")
