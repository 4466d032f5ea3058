"""Tables as NumPy and polars save them."""

import h5py
import numpy as np
import pytest

from tonicdp.datasets import Segments
from tonicdp.errors import CorruptFileError
from tonicdp.io import read_events


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "1.csv").write_text("t,x,y,p\n0,1,1,1\n700000,1,1,0\n")
    return tmp_path


@pytest.mark.parametrize("spelling", ["%g", "%e"])
@pytest.mark.parametrize("time", [1605537493.718345, 1605537493718345])
def test_a_unix_time_that_printf_shortened_is_refused(tmp_path, spelling, time):
    np.savetxt(tmp_path / "a.txt", [[time, 3, 4, 1]], spelling, header="t x y p")
    with pytest.raises(CorruptFileError, match="lost its last digits"):
        read_events(tmp_path / "a.txt")


def test_round_times_with_a_power_are_read(tmp_path):
    (tmp_path / "a.csv").write_text("t,x,y,p\n1e+05,3,4,1\n1.234567e+07,3,4,1\n1.5e+07,3,4,1\n")
    assert read_events(tmp_path / "a.csv")["t"].tolist() == [100_000, 12_345_670, 15_000_000]


def test_a_shortened_time_of_a_segment_is_refused(folder):
    np.savetxt(folder / "labels.txt", [[1, 1605537493.5, 1605557493.5, 0]], "%g", header="file start end label")
    with pytest.raises(CorruptFileError, match="lost its last digits"):
        Segments(folder, folder / "labels.txt", sensor_size=(2, 2, 2))


def test_labels_from_savetxt_keep_their_numbers(folder):
    rows = [[1, 0, 0.5, label] for label in range(12)]
    np.savetxt(folder / "labels.txt", rows, ["%d", "%.18e", "%.18e", "%.18e"], header="file start end label")
    segments = Segments(folder, folder / "labels.txt", sensor_size=(2, 2, 2))
    assert segments.targets.tolist() == list(range(12))
    assert segments.classes[10] == "10"


def test_a_data_frame_of_polars_is_a_table_of_segments(folder):
    polars = pytest.importorskip("polars")
    table = polars.DataFrame({"file": ["1"], "start": [0.5], "end": [1.0], "label": ["wave"], "person": ["ann"]})
    segments = Segments(folder, table, sensor_size=(2, 2, 2))
    assert segments[0][0]["p"].tolist() == [0]
    assert segments.metadata["person"].tolist() == ["ann"]


@pytest.mark.parametrize("suffix", ["npy", "h5"])
def test_unix_times_that_float32_has_flattened_are_refused(tmp_path, suffix):
    table = np.array([[1.7e9, 3, 4, 1], [1.7e9 + 0.25, 5, 6, 0], [1.7e9 + 256, 7, 8, 1]], np.float32)
    path = tmp_path / f"events.{suffix}"
    if suffix == "npy":
        np.save(path, table)
    else:
        with h5py.File(path, "w") as file:
            file.update(dict(zip("txyp", table.T, strict=True)))
    with pytest.raises(CorruptFileError, match="float32.*time_unit='us'"):
        read_events(path)
    assert read_events(path, time_unit="us")["t"].tolist() == [1_700_000_000, 1_700_000_000, 1_700_000_256]
