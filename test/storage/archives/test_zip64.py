"""ZIP archives with the 64-bit directory, which those with very many members have."""

import random
import zipfile

import pytest

from fixtures.archives import write, zip_bytes
from tonicdp.errors import CorruptFileError
from tonicdp.pipes import FileOpener, ZipArchiveLoader

MEMBERS = {"b/2.bin": b"two" * 99, "a/": b"", "a/.DS_Store": b"junk", "a/10.bin": b"ten" * 99, "b/1.bin": b"one"}


@pytest.fixture(autouse=True)
def few_are_many(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)


def members_in(path):
    return list(ZipArchiveLoader(FileOpener(path)))


@pytest.mark.parametrize("limit", [2**31, 20], ids=["32 bits", "64 bits"])
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_every_file_is_listed_in_order_and_read(limit, compression, tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", limit)
    path = write(tmp_path / "a.zip", zip_bytes(MEMBERS, compression))
    expected = [(name, data) for name, data in MEMBERS.items() if name.endswith(".bin")]
    assert [(member.name, member.read()) for member in members_in(path)] == expected


@pytest.mark.parametrize(("name", "listed"), [("é/1.bin", "é/1.bin"), ("a\\1.bin", "a/1.bin"), ("in.ZIP", "in.ZIP")])
def test_an_unusual_name_is_listed(name, listed, tmp_path):
    path = write(tmp_path / "a.zip", zip_bytes(MEMBERS | {name: b""}))
    assert members_in(path)[-1].name == listed


@pytest.mark.filterwarnings("ignore:.*does not say how its names are encoded")
def test_damage_to_the_directory_never_gives_other_bytes(tmp_path):
    whole = zip_bytes(MEMBERS)
    draws = random.Random(0)
    for _ in range(300):
        data = bytearray(whole)
        data[draws.randrange(whole.index(b"PK\x01\x02"), len(whole))] = draws.choice([0, 1, 0x7F, 0xFF])
        try:
            for member in members_in(write(tmp_path / "a.zip", data)):
                assert member.size > 2**30 or member.stored_size > 2**30 or member.read() in MEMBERS.values()
        except CorruptFileError as error:
            assert "a.zip" in str(error)
