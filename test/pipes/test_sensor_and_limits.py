"""A pipe's sensor follows its chain, stray events can be dropped, and a slip of the time unit is refused."""

from pathlib import Path

import numpy as np
import pytest

from fixtures.events import make, random_events
from fixtures.functions import Listed
from tonicdp import Loader
from tonicdp import transforms as T
from tonicdp.datasets import SyntheticNMNIST
from tonicdp.errors import EventError, LimitError
from tonicdp.io import Recording

SIZE = (34, 34, 2)


@pytest.mark.parametrize(
    ("transform", "size"),
    [
        (T.CenterCrop(SIZE, 20), (20, 20, 2)),
        (T.Downsample(spatial_factor=0.5), (17, 17, 2)),
        (T.Downsample(spatial_factor=(0.3, 1)), (10, 34, 2)),
        (T.Compose([T.RandomCrop(SIZE, (30, 10)), T.Downsample(spatial_factor=0.25)]), (8, 3, 2)),
        (T.SameDraw(T.CenterCrop(SIZE, 8)), (8, 8, 2)),
    ],
)
def test_the_sensor_follows_a_transform_however_it_is_attached(tmp_path, transform, size):
    given = SyntheticNMNIST(tmp_path, n_samples=10, transform=transform)
    mapped = SyntheticNMNIST(tmp_path, n_samples=10).map(transform)
    assert given.sensor_size == given.subset([0]).sensor_size == mapped.sensor_size == size
    assert SyntheticNMNIST.sensor_size == SIZE
    assert T.ToImage(size)(given[0][0]).shape == size[::-1]


def test_a_dataset_keeps_the_last_known_sensor_after_a_function_and_takes_an_assigned_one(tmp_path):
    digits = SyntheticNMNIST(tmp_path, n_samples=10, transform=T.Compose([T.CenterCrop(SIZE, 20), np.copy]))
    assert digits.sensor_size == (20, 20, 2)
    digits.sensor_size = (5, 5, 2)
    assert digits.sensor_size == digits.map(T.Denoise(5)).sensor_size == (5, 5, 2)


@pytest.mark.parametrize("name", ["transform", "target_transform", "transforms"])
def test_assigning_a_transform_is_refused_unless_a_subclass_uses_it(tmp_path, name):
    class Unchanged(SyntheticNMNIST):
        pass

    digits = Unchanged(tmp_path, n_samples=10)
    for pipe in digits, digits.subset([0]):
        with pytest.raises(AttributeError, match=r"pipe\.map"):
            setattr(pipe, name, len)
        assert not hasattr(pipe, name)

    class Storing(Listed):
        def __init__(self, transform):
            self.transform = transform

    with pytest.raises(AttributeError, match="put `transform = None` in the body"):
        Storing(len)

    class WithIndex(SyntheticNMNIST):
        def __getitem__(self, index):
            return *super().__getitem__(index), index

    with pytest.raises(AttributeError, match="does not change"):
        setattr(WithIndex(tmp_path, n_samples=10), name, len)

    class Declaring(SyntheticNMNIST):
        transform = None

        def __getitem__(self, index):
            return self.transform(super().__getitem__(index))

    digits = Declaring(tmp_path, n_samples=10)
    digits.transform = len
    assert digits[0] == 2

    class Applying(Listed):
        def __getitem__(self, index):
            return self.transform(self.samples[index])

    pipe = Applying(["abc"])
    pipe.transform = len
    assert pipe[0] == 3


@pytest.mark.parametrize(
    ("transform", "shift"),
    [(T.DropOffSensor((4, 4, 2)), 0), (T.RandomCrop((4, 4, 2), 4), 0), (T.CenterCrop((4, 4, 2), 8), 2)],
)
def test_strays_off_the_sensor_are_dropped(transform, shift):
    events = make(range(6), x=[0, 4, -1, 2, 2, 3], y=[0, 0, 0, 5, -1, 3])
    with pytest.raises(EventError, match="DropOffSensor"):
        T.ToImage((4, 4, 2))(events)
    assert transform(events).tolist() == [(shift, shift, 0, 1), (3 + shift, 3 + shift, 5, 1)]


def test_a_crop_is_refused_if_so_many_events_are_off_the_sensor_that_its_size_must_be_wrong():
    with pytest.raises(ValueError, match="Pass the size that they are on"):
        T.CenterCrop((4, 4, 2), 2)(random_events(0, sensor=(30, 20, 2)))


class Kept(Recording):
    """Hands out views of the events that it keeps."""

    path, sensor_size = Path("kept"), (1, 1, 2)

    def __init__(self, times):
        self.events, self.n_events, self.time_range = make(times), len(times), (times[0], times[-1] + 1)

    def between(self, start, end):
        return self.events[slice(*self.events["t"].searchsorted([start, end]))]


def test_windows_from_zero_leave_the_recording_as_it_was():
    recording = Kept([100, 105, 112])
    assert [events["t"].tolist() for events, _ in recording.windows(10, from_zero=True)] == [[0, 5], [2]]
    assert recording.events["t"].tolist() == [100, 105, 112]


NINE_SECONDS, VGA = make([0, 9_000_000]), (640, 480, 2)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: T.ToFrame(VGA, time_window=1)(NINE_SECONDS),
        lambda: next(iter(Loader(Listed([(NINE_SECONDS, 0)]).map(T.ToFrame(VGA, time_window=1))))),
        lambda: T.ToTimesurface(VGA, 1, 5)(NINE_SECONDS),
        lambda: T.ToVoxelGrid(VGA, 10**8)(NINE_SECONDS),
        lambda: T.SliceByTime(1).slice(NINE_SECONDS),
        lambda: Listed([(NINE_SECONDS, 0)]).slice(T.SliceByTime(5)),
        lambda: Listed([(make([0, 600_000]), 0)] * 60_000).slice(T.SliceByTime(1)),
        lambda: Kept([0, 9_000_000]).windows(1),
        lambda: Kept([0, 11 * 10**9]).windows(1_000),
    ],
)
def test_a_window_in_the_wrong_unit_is_refused(attempt):
    with pytest.raises(LimitError, match="microseconds"):
        attempt()
