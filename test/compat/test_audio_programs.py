"""What programs for SHD and SSC rely on: subclasses that read the files themselves, and a sensor of height 0."""

import pickle
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from torch.utils.data import DataLoader

from fixtures import datasets as copies
from fixtures.archives import write, zip_bytes
from fixtures.events import make
from tonicdp import compat, transforms
from tonicdp.compat import spikingjelly as sj
from tonicdp.errors import EventError

LOCAL = {"download": False, "verify": False}
TRAINS = copies.spike_trains([30, 40, 50], 700, "f2")
LABELS = [2, 10, 0]


def write_split(folder, name, form):
    content = copies.heidelberg_file(TRAINS, LABELS)
    if form == "zipped":
        write(folder / f"{name}.zip", zip_bytes({name: content}))
    else:
        write(folder / name, content)


def read_by_workers(dataset):
    dataset[0]  # The main process has opened its files before the workers start.
    unpickled = pickle.loads(pickle.dumps(dataset))
    # Only a forked worker finds the classes of this module.
    options = {"num_workers": 1, "multiprocessing_context": "fork"} if sys.platform == "linux" else {}
    return [list(DataLoader(each, None, **options)) for each in (dataset, unpickled)]


class OpensItsFile:
    def __getitem__(self, index):
        with h5py.File(Path(self.location_on_system, self.data_filename)) as file:
            return len(file["spikes/units"][index]), int(file["labels"][index])


class Digits(OpensItsFile, compat.datasets.SHD):
    pass


class Commands(OpensItsFile, compat.datasets.SSC):
    pass


@pytest.mark.parametrize("form", ["zipped", "extracted"])
@pytest.mark.parametrize(
    ("kind", "split", "path"), [(Digits, False, "SHD/shd_test.h5"), (Commands, "valid", "SSC/ssc_valid.h5")]
)
def test_a_subclass_of_tonics_opens_data_filename(tmp_path, kind, split, path, form):
    folder, name = path.split("/")
    write_split(tmp_path / folder, name, form)
    dataset = kind(tmp_path, split, **LOCAL)
    assert Path(dataset.data_filename).name == name
    for samples in read_by_workers(dataset):
        assert samples == [[30, 2], [40, 10], [50, 0]]


class CountsSpikes:
    def __getitem__(self, index):
        if self.data_type == "frame":
            with np.load(self.frames_path[index]) as file:
                return int(file["frames"].sum()), self.frames_label[index]
        return len(self.h5_file["spikes/times"][index]), int(self.h5_file["labels"][index])


class JellyDigits(CountsSpikes, sj.SpikingHeidelbergDigits):
    pass


class JellyCommands(CountsSpikes, sj.SpikingSpeechCommands):
    pass


@pytest.mark.parametrize(
    ("kind", "split", "name"), [(JellyDigits, True, "shd_train.h5"), (JellyCommands, "valid", "ssc_valid.h5")]
)
@pytest.mark.parametrize(
    ("data_type", "expected"),
    # As text, the classes start with 0, 1, 10, and 2 comes after 19.
    [("event", [[30, 2], [40, 10], [50, 0]]), ("frame", [[50, 0], [40, 2], [30, 12]])],
)
def test_a_subclass_of_spikingjellys_reads_the_files_itself(tmp_path, kind, split, name, data_type, expected):
    write_split(tmp_path / "download", name, "zipped")
    dataset = kind(tmp_path, split, data_type, duration=10, **LOCAL)
    for samples in read_by_workers(dataset):
        assert samples == expected
    assert dataset.length == 3


def test_frames_path_holds_the_frames_before_the_transform(tmp_path):
    write_split(tmp_path, "shd_train.h5", "extracted")
    plain = sj.SpikingHeidelbergDigits(tmp_path, True, "frame", duration=10, **LOCAL)
    negated = sj.SpikingHeidelbergDigits(tmp_path, True, "frame", duration=10, transform=np.negative, **LOCAL)
    np.testing.assert_equal([np.load(file)["frames"] for file in negated.frames_path], [x for x, _ in plain])
    np.testing.assert_equal([np.load(file)["frames"] for file in negated.frames_path[2:]], [plain[2][0]])
    with pytest.raises(AttributeError, match='data_type="frame"'):
        len(sj.SpikingHeidelbergDigits(tmp_path, **LOCAL).frames_path)


def test_a_height_of_0_is_one_row_in_compat_alone():
    events = make(range(100), range(100), None)
    frames = compat.transforms.ToFrame((140, 0, 1), time_window=4)(events)
    expected = np.zeros((24, 1, 140))
    expected[np.arange(96) // 4, 0, np.arange(96)] = 1
    np.testing.assert_array_equal(frames, expected)
    np.testing.assert_array_equal(compat.functional.to_frame_numpy(events, (140, 0, 1), time_window=4), expected)
    assert compat.transforms.RandomFlipLR((140, 0, 1), p=1)(events)["x"][0] == 139
    with pytest.raises(ValueError, match="above 0"):
        transforms.ToFrame((140, 0, 1), time_window=4)
    with pytest.raises(EventError, match="y = 1"):
        compat.transforms.ToFrame((140, 0, 1), time_window=4)(make([0, 9], [0, 0], [0, 1]))
