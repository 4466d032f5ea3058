import struct
import zipfile

import pytest

from fixtures.archives import write, zip_bytes
from tonicdp import Loader
from tonicdp.errors import CorruptFileError, LimitError, MissingFileError
from tonicdp.pipes import FileOpener, FileReader, FolderLister, Index, ZipArchiveLoader, inflating

MEMBERS = {f"set/{label}/{label}.txt": b"payload %d " % label * 20 for label in (1, 2, 3, 10, 20)}
CENTRAL_CRC, CENTRAL_SIZE, CENTRAL_COMMENT_LENGTH, CENTRAL_OFFSET = 16, 24, 32, 42


def reader(path, **arguments):
    return FileReader(Index(ZipArchiveLoader(FileOpener(path))), **arguments)


def together(pipe):
    return next(iter(Loader(pipe, len(pipe), collate_fn=list)))


def with_central_field(data, offset, value):
    data = bytearray(data)
    struct.pack_into("<I", data, data.index(b"PK\x01\x02") + offset, value)
    return data


@pytest.mark.parametrize("read_all", [list, together])
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("zip64", [False, True])
def test_members_come_by_name_with_numeric_labels(tmp_path, monkeypatch, compression, zip64, read_all):
    if zip64:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    members = MEMBERS | {"set/1/empty": b"", "set/2/" + "long" * 100: b"far"}
    data = zip_bytes(members, compression)
    assert (b"PK\x06\x06" in data) == zip64
    pipe = reader(write(tmp_path / "a.zip", data))
    assert pipe.classes == ["1", "2", "3", "10", "20"]
    assert [(data, pipe.classes[label]) for data, label in read_all(pipe)] == [
        (data, name.split("/")[1]) for name, data in sorted(members.items())
    ]


def test_batches_are_read_where_libdeflate_is_not_exported(tmp_path, monkeypatch):
    monkeypatch.setattr(inflating, "_library", lambda: None)
    pipe = reader(write(tmp_path / "a.zip", zip_bytes(MEMBERS)))
    assert [data for data, _ in together(pipe)] == [data for _, data in sorted(MEMBERS.items())]


def test_named_groups_become_metadata(tmp_path):
    path = write(tmp_path / "a.zip", zip_bytes({"user07_led/cat.x": b"", "user12_lab/dog.x": b"", "notes/a.y": b""}))
    index = Index(ZipArchiveLoader(FileOpener(path)), r"user(?P<user>\d+)_(?P<light>\w+)/(?P<label>\w+)\.x")
    assert index.classes == ["cat", "dog"]
    assert {name: column.tolist() for name, column in index.subset([1]).metadata.items()} == {
        "user": [12],
        "light": ["lab"],
    }
    with pytest.raises(CorruptFileError, match="dog.x is filed under 'dog'"):
        Index(index.source, index.pattern, ["cat"])


@pytest.mark.parametrize("read_all", [list, together])
@pytest.mark.parametrize(
    ("field", "value", "error", "message"),
    [
        (CENTRAL_CRC, 1, CorruptFileError, "CRC"),
        (CENTRAL_SIZE, 5, CorruptFileError, "does not inflate to the 5 bytes"),
        (CENTRAL_SIZE, 5000, CorruptFileError, "declares 5,000"),
        (CENTRAL_SIZE, 2**31, LimitError, "limit"),
        (CENTRAL_OFFSET, 3, CorruptFileError, "header"),
    ],
)
def test_a_damaged_member_is_named(tmp_path, field, value, error, message, read_all):
    pipe = reader(write(tmp_path / "a.zip", with_central_field(zip_bytes(MEMBERS), field, value)))
    with pytest.raises(error, match=f"a.zip/set/1/1.txt.*{message}"):
        read_all(pipe)


@pytest.mark.parametrize("kept", [0, 10, 300, -30])
def test_a_truncated_archive(tmp_path, kept):
    with pytest.raises(CorruptFileError, match=r"a.zip is not a whole ZIP.*fresh copy\.$"):
        reader(write(tmp_path / "a.zip", zip_bytes(MEMBERS)[:kept]))


def test_a_member_that_claims_to_be_empty(tmp_path):
    data = with_central_field(with_central_field(zip_bytes(MEMBERS), CENTRAL_CRC, 0), CENTRAL_SIZE, 0)
    with pytest.raises(CorruptFileError, match="does not inflate"):
        reader(write(tmp_path / "a.zip", data))[0]


def test_a_damaged_directory_loses_no_member_silently(tmp_path):
    with pytest.raises(CorruptFileError, match="1 of 5 entries"):
        reader(write(tmp_path / "a.zip", with_central_field(zip_bytes(MEMBERS), CENTRAL_COMMENT_LENGTH, 5000)))


def test_other_compression_methods_are_explained(tmp_path):
    with pytest.raises(CorruptFileError, match="compression method 12"):
        reader(write(tmp_path / "a.zip", zip_bytes(MEMBERS, zipfile.ZIP_BZIP2)))


def test_a_file_that_vanishes(tmp_path):
    pipe = reader(path := write(tmp_path / "a.zip", zip_bytes(MEMBERS)))
    path.unlink()
    with pytest.raises(MissingFileError, match="a.zip is gone"):
        pipe[0]


def test_a_folder_lists_like_an_archive_and_survives_a_loop(tmp_path):
    for name, data in (MEMBERS | {"set/.hidden/x": b""}).items():
        write(tmp_path / name, data)
    (tmp_path / "set/1/loop").symlink_to(tmp_path)
    assert {member.name: member.read() for member in FolderLister(tmp_path)} == MEMBERS
    with pytest.raises(MissingFileError, match="nowhere"):
        list(FolderLister(tmp_path / "nowhere"))
