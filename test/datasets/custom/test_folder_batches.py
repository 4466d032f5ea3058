"""An `EventFolder` that is asked for many samples at once."""

import shutil
import zipfile

import numpy as np
import pytest

from fixtures import formats
from fixtures.archives import write, zip_bytes
from fixtures.events import assert_same, make, random_events
from tonicdp._storage.archives.members import heads_of
from tonicdp.datasets import EventFolder
from tonicdp.errors import CorruptFileError, EventError, TruncatedFileError
from tonicdp.pipes import FileOpener, ZipArchiveLoader

SENSOR = (34, 34, 2)
RECORDINGS = [random_events(seed, 20 + seed, SENSOR) for seed in range(6)]


@pytest.fixture(params=["folder", "zip"])
def folder_with(request, tmp_path):
    """Six ATIS recordings in two classes, of which the fifth may be replaced."""

    def make_folder(fifth=None, **arguments):
        for number, events in enumerate(RECORDINGS):
            data = fifth if fifth and number == 4 else formats.atis(events)
            write(tmp_path / "data" / "ab"[number // 3] / f"{number}.bin", data)
        path = tmp_path / "data"
        return EventFolder(shutil.make_archive(path, "zip", path) if request.param == "zip" else path, **arguments)

    return make_folder


def test_atis_files_are_decoded_together_and_sorted(folder_with, monkeypatch):
    folder = folder_with(formats.atis(make([9, 3, 5], 1, 2)), sensor_size=SENSOR)
    monkeypatch.setattr("tonicdp.datasets.custom.folder.validate_events", None)  # Only reading one by one needs it.
    order, written = [5, 0, 4, 2, 2], [*RECORDINGS[:4], make([3, 5, 9], 1, 2), RECORDINGS[5]]
    for number, (events, label) in zip(order, folder.__getitems__(order), strict=True):
        assert_same(events, written[number])
        assert label == number // 3


def test_a_header_still_overrules_the_suffix(folder_with):
    data = formats.dat(RECORDINGS[4])
    for (events, _), written in zip(folder_with(data).__getitems__(range(6)), RECORDINGS, strict=True):
        assert_same(events, written)


@pytest.mark.parametrize(
    ("fifth", "error", "cause"),
    [
        (formats.atis(RECORDINGS[4])[:-1], TruncatedFileError, "allow_truncated"),
        (formats.atis(make([1], 40, 2)), EventError, "40"),
        (b"/annex/objects/12345", CorruptFileError, "git-annex"),
    ],
    ids=["cut", "off the sensor", "stand-in"],
)
def test_a_fault_names_its_file(folder_with, fifth, error, cause):
    with pytest.raises(error, match=rf"b/4\.bin.*{cause}"):
        folder_with(fifth, sensor_size=SENSOR).__getitems__(range(6))


def test_a_cut_file_may_be_allowed(folder_with):
    with pytest.warns(UserWarning, match=r"4\.bin"):
        samples = folder_with(formats.atis(RECORDINGS[4])[:-1], allow_truncated=True).__getitems__(range(6))
    assert_same(samples[4][0], RECORDINGS[4][:-1])


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_heads_are_the_first_bytes_of_members(tmp_path, compression):
    files = {"empty": b"", "noise": np.random.default_rng(0).bytes(99_000), "short": b"abc", "zeros": bytes(99_000)}
    members = ZipArchiveLoader(FileOpener(write(tmp_path / "a.zip", zip_bytes(files, compression))))
    assert dict(heads_of(members, 8192)) == {name: data[:8192] for name, data in files.items()}
