"""What makes a recording's cache key differ, and what has its stored index built again."""

import json
import zipfile

import pytest

from fixtures import formats
from fixtures.archives import write
from fixtures.events import make
from tonicdp._storage.byte_sources import file_states
from tonicdp._storage.files import user_cache
from tonicdp.io import open_recording
from tonicdp.io.recordings import indexed

EVENTS = make(range(100), 3, 4)


def test_the_key_holds_the_file_the_format_and_the_options(tmp_path):
    dat = write(tmp_path / "a.dat", formats.dat(EVENTS))
    assert open_recording(dat).cache_key() == [*file_states([dat]), "dat", {}]
    assert open_recording(dat, format="dat1").cache_key() != open_recording(dat).cache_key()

    text = write(tmp_path / "a.csv", formats.text(EVENTS))
    assert open_recording(text, time_unit="s").cache_key() != open_recording(text, time_unit="ms").cache_key()


def test_the_members_of_an_archive_have_different_keys(tmp_path):
    with zipfile.ZipFile(tmp_path / "both.zip", "w") as archive:
        archive.writestr("a.dat", formats.dat(EVENTS))
        archive.writestr("b.dat", formats.dat(EVENTS))
    first = open_recording(tmp_path / "both.zip", member="a.dat")
    second = open_recording(tmp_path / "both.zip", member="b.dat")
    assert first.cache_key() != second.cache_key()


@pytest.mark.parametrize(
    ("format", "data", "corrections"),
    [
        ("raw", formats.evt2(EVENTS), []),
        ("dat", formats.dat(EVENTS), []),
        ("dat", b"% t0 0\n" + formats.dat(EVENTS), []),
        ("raw", formats.evt3(EVENTS), [{"evt3": 2}]),
        ("dat", b"% t0 70\n" + formats.dat(EVENTS), [{"t0": 70}]),
        ("raw", b"% t0 70\n" + formats.evt3(EVENTS), [{"evt3": 2, "t0": 70}]),
        ("text", formats.text(EVENTS), [{"text": 3}]),
    ],
    ids=["evt2", "dat", "dat with a t0 of zero", "evt3", "dat with t0", "evt3 with t0", "text"],
)
def test_a_stored_index_names_only_the_corrections_that_affect_it(format, data, corrections, tmp_path, monkeypatch):
    monkeypatch.setattr(indexed, "SMALLEST_STORED_BYTES", 0)
    path = write(tmp_path / "recording", data)
    open_recording(path, format=format, index=True)
    arguments = {"time_unit": None, "columns": None, "format": format}
    with zipfile.ZipFile(user_cache("indexes", path)) as stored:
        assert stored.read("identity").decode() == json.dumps([1, file_states([path]), arguments, *corrections])
