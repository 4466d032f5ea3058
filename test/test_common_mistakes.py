"""A newcomer's mistakes get an error whose remedy works."""

import pytest

from fixtures import datasets as copies
from fixtures import formats
from fixtures.archives import write, zip_bytes
from fixtures.events import make, random_events
from fixtures.functions import Listed
from tonicdp import Loader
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
