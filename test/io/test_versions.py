"""A corrected decoder gives new keys to the files that it affects, and to no others."""

import json
import shutil
import zipfile

import pytest

from fixtures import formats
from fixtures.archives import write
from fixtures.events import make
from tonicdp._storage.files import file_states, user_cache
from tonicdp.datasets import EventFolder
from tonicdp.io import decode_atis, decode_raw, open_recording
from tonicdp.io.format import reads
from tonicdp.io.formats.atis import ATIS
from tonicdp.io.recordings import indexed

EVENTS = make(range(100), 3, 4)
UNAFFECTED = {"a.bin": formats.atis(EVENTS), "b.dat": formats.dat(EVENTS), "c.raw": formats.evt2(EVENTS)}
WITH_T0 = b"% t0 70\n" + formats.dat(EVENTS)


@pytest.mark.parametrize(
    ("files", "key"),
    [
        ({}, None),
        ({"d.dat": b"% t0 0\n" + formats.dat(EVENTS)}, None),
        ({"d.dat": WITH_T0}, [("t0", 70)]),
        ({"d.bin": formats.evt3(EVENTS), "e.csv": formats.text(EVENTS)}, [("evt3", 2), ("text", 2)]),
        ({"d.bin": b"/annex/objects/12345"}, [("refused", 1)]),
    ],
)
def test_a_folders_key_counts_only_what_it_holds(files, key, tmp_path):
    for name, data in (UNAFFECTED | files).items():
        write(tmp_path / "data" / "wave" / name, data)
    archive = shutil.make_archive(tmp_path / "data", "zip", tmp_path / "data")
    assert EventFolder(tmp_path / "data").cache_key() == EventFolder(archive).cache_key() == key


def test_a_new_version_enters_the_keys_of_all_that_read_the_format(tmp_path, monkeypatch):
    path = write(tmp_path / "wave" / "a.bin", formats.atis(EVENTS))
    assert open_recording(path).cache_key() == file_states([path])
    monkeypatch.setitem(vars(ATIS), "version", 2)
    assert open_recording(path).cache_key() == [*file_states([path]), ("atis", 2)]
    assert EventFolder(tmp_path).cache_key() == [("atis", 2)]
    assert reads(ATIS)(lambda data: data).version == {"atis": 2}
    assert (getattr(decode_atis, "version", 1), decode_raw.version) == (1, {"evt3": 2})


@pytest.mark.parametrize(
    ("format", "data", "is_kept"),
    [
        ("raw", formats.evt2(EVENTS), True),
        ("dat", formats.dat(EVENTS), True),
        ("raw", formats.evt3(EVENTS), False),
        ("dat", WITH_T0, False),
        ("text", formats.text(EVENTS), False),
    ],
    ids=["evt2", "dat", "evt3", "dat with t0", "text"],
)
def test_an_index_is_built_again_only_if_it_might_differ(format, data, is_kept, tmp_path, monkeypatch):
    monkeypatch.setattr(indexed, "SMALLEST_STORED_BYTES", 0)
    open_recording(path := write(tmp_path / "recording", data), format=format, index=True)
    first_identity = [1, file_states([path]), {"time_unit": None, "columns": None, "format": format}]
    with zipfile.ZipFile(user_cache("indexes", path)) as stored:
        assert (stored.read("identity").decode() == json.dumps(first_identity)) == is_kept
