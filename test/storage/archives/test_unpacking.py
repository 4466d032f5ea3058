import gzip
import os
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fixtures.archives import tar_bytes, write, zip_bytes
from tonicdp._storage.archives import unpacking
from tonicdp.errors import CorruptFileError, LimitError
from tonicdp.pipes import FileOpener, FolderLister, TarArchiveLoader, unpack

MEMBERS = {"set/a/1.txt": b"one" * 400, "set/b/2.txt": b"two", "set/b/empty": b""}


def content(members):
    return {member.name: member.read() for member in members}


def files_below(folder):
    return sorted(path.name for path in folder.rglob("*") if not path.name.endswith(".lock") and not path.is_dir())


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
def test_tar_archives_list_like_zips(tmp_path, compression):
    members = {f"./{name}": data for name, data in MEMBERS.items()} | {"set/.DS_Store": b"junk"}
    path = write(tmp_path / "a.tar", tar_bytes(members, compression))
    assert content(TarArchiveLoader(FileOpener(path))) == MEMBERS
    assert (tmp_path / "a.tar.unpacked").exists() == bool(compression)


@pytest.mark.parametrize(("compression", "kept"), [("", 1000), ("", 2048), ("", 2100), ("gz", 100), ("gz", -3)])
def test_a_cut_tar_is_never_taken_for_a_short_one(tmp_path, compression, kept):
    path = write(tmp_path / "a.tar", tar_bytes(MEMBERS, compression)[:kept])
    with pytest.raises(CorruptFileError, match="a.tar is not a whole, readable archive"):
        list(TarArchiveLoader(FileOpener(path)))
    assert files_below(tmp_path) == ["a.tar"]


def test_a_negative_size_is_no_endless_loop(tmp_path):
    entry = tarfile.TarInfo("loop")
    entry.size = -512
    path = write(tmp_path / "a.tar", tar_bytes(MEMBERS, "")[:2048] + entry.tobuf(tarfile.GNU_FORMAT) + bytes(1024))
    with pytest.raises(CorruptFileError, match="a.tar"):
        list(TarArchiveLoader(FileOpener(path)))


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("zeroed", [1, 512, 2048])
@pytest.mark.parametrize("header", [0, 2048, 4096])
def test_a_damaged_header_is_never_taken_for_the_end(tmp_path, compress, zeroed, header):
    data = bytearray(tar_bytes({f"{number}.bin": bytes(1536) for number in range(4)}, ""))
    data[header : header + zeroed] = bytes(zeroed)
    with pytest.raises(CorruptFileError, match="a.tar is not a whole, readable archive"):
        list(TarArchiveLoader(FileOpener(write(tmp_path / "a.tar", compress(data)))))


def test_two_tars_joined_are_refused_but_stray_bytes_at_the_end_are_not(tmp_path):
    whole = tar_bytes(MEMBERS, "")
    with pytest.raises(CorruptFileError, match="goes on after the zeros"):
        list(TarArchiveLoader(FileOpener(write(tmp_path / "a.tar", whole + whole))))
    assert content(TarArchiveLoader(FileOpener(write(tmp_path / "b.tar", whole + b"stray")))) == MEMBERS


def test_a_disk_that_ignores_letter_case_loses_no_file_in_silence(tmp_path, monkeypatch):
    path = write(tmp_path / "a.zip", zip_bytes({"a.bin": b"1", "A.bin": b"2"}))
    is_file = Path.is_file
    monkeypatch.setattr(Path, "is_file", lambda path: is_file(path.with_name(path.name.lower())))
    with pytest.raises(OSError, match="A.bin would overwrite another file.*letter case"):
        unpack(path)


def test_unpacking_happens_once_and_again_if_the_archive_changes(tmp_path, monkeypatch):
    write_entries, calls = unpacking._write_entries, []
    monkeypatch.setattr(unpacking, "_write_entries", lambda *args: calls.append(write_entries(*args)))
    path = write(tmp_path / "a.zip", zip_bytes(MEMBERS))
    write(tmp_path / ".a.zip.unpacked.partial/left by a killed run", b"")
    with ThreadPoolExecutor(4) as pool:
        (folder,) = set(pool.map(unpack, [path] * 4))
    assert (content(FolderLister(folder)), len(calls)) == (MEMBERS, 1)
    write(path, zip_bytes({"new": b"new"}))
    assert content(FolderLister(unpack(path))) == {"new": b"new"}


def test_someone_elses_folder_is_left_alone(tmp_path):
    theirs = write(tmp_path / "a.zip.unpacked/notes", b"mine")
    with pytest.raises(FileExistsError, match="in the way"):
        unpack(write(tmp_path / "a.zip", zip_bytes(MEMBERS)))
    assert theirs.exists()


@pytest.mark.parametrize("is_called_writable", [False, True], ids=["posix", "windows"])
def test_a_read_only_folder_unpacks_to_the_users_cache(tmp_path, monkeypatch, is_called_writable):
    path, open_file = write(tmp_path / "a.zip", zip_bytes(MEMBERS)), os.open

    def refuse_beside_the_archive(name, *arguments, **options):
        if Path(name).parent == tmp_path:
            raise PermissionError
        return open_file(name, *arguments, **options)

    monkeypatch.setattr(os, "access", lambda folder, _: is_called_writable or folder != tmp_path)
    monkeypatch.setattr(os, "open", refuse_beside_the_archive)
    assert content(FolderLister(unpack(path))) == MEMBERS
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("pack", [zip_bytes, tar_bytes])
@pytest.mark.parametrize("name", ["../x", "a/../../x", "{root}/x", "..\\x", "C:/x"])
def test_names_cannot_lead_outside(tmp_path, pack, name):
    path = write(tmp_path / "data/a", pack({"fine": b"1", name.format(root=tmp_path): b"2"}))
    with pytest.raises(CorruptFileError, match="leads outside"):
        unpack(path)
    assert files_below(tmp_path) == ["a"]


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, "zip"])
def test_links_are_refused(tmp_path, kind):
    link = zipfile.ZipInfo("link")
    link.external_attr = 0o120777 << 16
    data = (
        zip_bytes({link: str(tmp_path)}) if kind == "zip" else tar_bytes({"link": (kind, str(tmp_path)), "link/x": b""})
    )
    with pytest.raises(CorruptFileError, match="a link"):
        unpack(write(tmp_path / "data/a", data))
    assert files_below(tmp_path) == ["a"]


@pytest.mark.parametrize("pack", [zip_bytes, tar_bytes])
def test_the_limit(tmp_path, pack, monkeypatch):
    monkeypatch.setattr(unpacking, "ALWAYS_ALLOWED_BYTES", 1000)
    path = write(tmp_path / "a", pack({"zeros": bytes(10**6)}))
    with pytest.raises(LimitError, match="limit of"):
        unpack(path)
    assert files_below(tmp_path) == ["a"]
    assert (unpack(path, max_bytes=10**6) / "zeros").stat().st_size == 10**6
