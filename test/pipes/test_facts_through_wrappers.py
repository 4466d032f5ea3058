"""A pipe's facts hold through torch's wrappers, nested joins, streams and `DataModule`."""

import numpy as np
import pytest
from torch.utils.data import ConcatDataset, Subset

from fixtures.events import random_events
from tonicdp import DataModule, MultiDataset
from tonicdp import transforms as T
from tonicdp.datasets import EventDataset
from tonicdp.io import open_recording, write_events
from tonicdp.pipes import Take, Windows

SENSOR = (12, 10, 2)
DENOISE = T.Denoise(500)


class People:
    sensor_size = SENSOR
    target_kinds = {"pupil": "points"}
    group_by = "person"
    metadata = {"person": [0, 0, 1, 1, 2, 2, 3, 3], "day": [0, 1] * 4}

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return events_of(index), {"pupil": np.array([[3.0, 4.0]])}


def events_of(seed, n=50):
    events = random_events(seed, n, SENSOR)
    events["t"] = np.arange(n) * 20
    return events


def only_on(events):
    return events[events["p"] == 1]


only_on.look_back_us = 0


@pytest.fixture
def recording(tmp_path):
    return open_recording(write_events(tmp_path / "drive.h5", events_of(0, 1000), sensor_size=SENSOR))


WRAPPERS = [lambda data: Subset(data, [0, 1]), lambda data: ConcatDataset([data, Subset(data, [1])])]


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_torchs_wrappers_hand_on_the_size_and_the_kinds(wrap):
    assert MultiDataset(wrap(People())).map(T.RandomFlipLR(p=1))[0][1]["pupil"].tolist() == [[8, 4]]


def test_a_wrapper_that_reads_in_its_own_way_hands_on_neither():
    class Changed(Subset):
        def __getitem__(self, index):
            return super().__getitem__(index)

        def __getitems__(self, indices):
            return [self[index] for index in indices]

    pipe = MultiDataset(Changed(People(), [0, 1]))
    assert (pipe.sensor_size, pipe.target_kinds) == (None, {})


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_filter_is_refused_over_windows_that_torch_wraps(recording, wrap):
    with pytest.raises(ValueError, match="Put it before torch's"):
        MultiDataset(wrap(recording.windows(1000))).map(DENOISE)


def test_a_filter_is_refused_over_a_stream_of_windows(recording):
    with pytest.raises(ValueError, match="Put it before stream"):
        recording.windows(1000).stream().map(DENOISE)
    counts = recording.windows(1000).map(DENOISE).stream().map(len, input_col=0)
    assert sum(count for count, _ in counts) == len(DENOISE(events_of(0, 1000)))


def test_a_users_filter_is_given_the_events_of_whole_samples_too():
    pipe = MultiDataset(People()).map(only_on)
    assert pipe[2][0].tolist() == only_on(events_of(2)).tolist()
    assert (pipe.sensor_size, pipe.target_kinds) == (SENSOR, People.target_kinds)


def test_a_users_dataset_is_split_by_any_of_its_columns():
    parts = MultiDataset(People()).split([0.5, 0.5], by="day")
    assert sorted(part.indices.tolist() for part in parts) == [[0, 2, 4, 6], [1, 3, 5, 7]]


@pytest.mark.parametrize("join", [lambda members: MultiDataset(*members), ConcatDataset])
def test_an_augmented_member_is_found_in_a_nested_join(join):
    plain = MultiDataset(People())
    inner = join([plain, plain.map(T.RandomFlipLR()), plain, plain, plain])
    with pytest.raises(ValueError, match="Split first"):
        MultiDataset(inner, plain).subset(slice(None, None, -1)).split([0.5, 0.5])


def test_a_data_module_filters_windows_before_it_augments_or_keeps_them(tmp_path, recording):
    class Drive(EventDataset):
        sensor_size = SENSOR

        def build(self):
            return Windows([Take("drive", recording)], 1000)

    transform = T.Compose([DENOISE, T.ToFrame(n_time_bins=1)])
    data = DataModule(Drive, tmp_path, transform=transform, augment=T.RandomFlipLR())
    for loader in data.get_dataloader(4), data.get_in_memory_dataloader(4):
        assert sum(x.sum().item() for x, _ in loader) == len(DENOISE(events_of(0, 1000)))
