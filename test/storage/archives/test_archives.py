import collections
import gc
import io
import os
import struct
import tarfile
import unicodedata
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import deflate
import numpy as np
import pytest

from fixtures.archives import Unflagged, tar_bytes, write, zip_bytes
from tonicdp import Loader
from tonicdp._storage.archives import inflating
from tonicdp._storage.archives import members as reading
from tonicdp.errors import CorruptFileError, LimitError, MissingFileError
from tonicdp.pipes import FileOpener, FileReader, FolderLister, Index, TarArchiveLoader, ZipArchiveLoader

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


@pytest.mark.parametrize("extension", [None, os, struct.Struct], ids=["gone", "no library", "no file"])
def test_batches_are_read_where_libdeflate_is_not_exported(tmp_path, monkeypatch, extension):
    monkeypatch.setattr(deflate, "_deflate", extension)
    if extension is None:
        monkeypatch.delattr(deflate, "_deflate")
    monkeypatch.setattr(inflating, "c_functions", inflating.c_functions.__wrapped__)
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


CLASSES = ["wave", "zoom", "écrire", "öffnen", "挥手", "흔들기"]


def decomposed(name):
    return unicodedata.normalize("NFD", name)


def as_folder(path, files):
    for name, data in files.items():
        write(path / name, data)
    return FolderLister(path)


def as_zip(path, files):
    return ZipArchiveLoader(FileOpener(write(path, zip_bytes(files))), nested=True)


def as_nested_zip(path, files):
    return as_zip(path, {Unflagged("données/inner.ZIP"): zip_bytes(files)})


def as_tar(path, files, compression=""):
    return TarArchiveLoader(FileOpener(write(path, tar_bytes(files, compression))))


@pytest.mark.parametrize("spelled", [str, decomposed])
@pytest.mark.parametrize(
    ("listing", "entry"),
    [
        (as_folder, str),
        (as_tar, str),
        (lambda path, files: as_tar(path, files, "gz"), str),
        (as_zip, str),
        (as_zip, Unflagged),
        (as_zip, lambda name: Unflagged(name, "cp1252", field=name)),
        (as_zip, lambda name: Unflagged(name, field="renamed/since", field_is_current=False)),
        (as_nested_zip, Unflagged),
    ],
    ids=["folder", "tar", "tar.gz", "zip", "unflagged", "path field", "outdated field", "nested"],
)
def test_classes_order_and_labels_do_not_depend_on_how_names_are_stored(tmp_path, listing, entry, spelled):
    names = [f"{label}/{stem}.bin" for label in CLASSES for stem in ("z", "à")]
    source = listing(tmp_path / "set", {entry(spelled(name)): name.encode() for name in reversed(names)})
    for pipe in map(FileReader, [Index(source), Index(source, r"(?P<label>\w+)/[zà]\.bin")]):
        assert pipe.classes == CLASSES
        assert list(pipe) == [(name.encode(), position // 2) for position, name in enumerate(names)]
    assert Index(source, labels=list(map(decomposed, CLASSES[::-1]))).targets[::2].tolist() == [5, 4, 3, 2, 1, 0]


def test_names_in_a_code_page_are_read_as_the_format_says_and_garbled_classes_are_refused(tmp_path):
    assert Index(as_zip(tmp_path / "a.zip", {Unflagged("écrire/a", "cp437"): b""})).classes == ["écrire"]
    with pytest.warns(UserWarning, match="zip does not say how its names are encoded"):
        assert Index(as_zip(tmp_path / "b.zip", {Unflagged("数据/wave/挥手", "gbk"): b""})).classes == ["wave"]
        with pytest.raises(CorruptFileError, match="c.zip does not say .* wrong label.*UTF-8 names"):
            Index(as_zip(tmp_path / "c.zip", {Unflagged("挥手/a", "gbk"): b""}))
        with pytest.raises(CorruptFileError, match="d.zip does not say .* wrong label"):
            Index(as_zip(tmp_path / "d.zip", {Unflagged("all/挥手_1", "gbk"): b""}), r"(?P<label>[^/]+)_\d")
    assert Index(as_zip(tmp_path / "e.zip", {"挥手/a": b"", "90°/a": b""})).classes == ["90°", "挥手"]


def test_only_the_suffix_matches_in_any_case(tmp_path):
    source = as_zip(tmp_path / "a.zip", dict.fromkeys(["a/1.bin", "a/2.BIN", "a/3.Bin", "A/4.bin", "a/5.BINS"], b""))
    assert [member.name for member, _ in Index(source, r"a/\d\.bin")] == ["a/1.bin", "a/2.BIN", "a/3.Bin"]
    assert [member.name for member, _ in Index(source, r"a/\d\.BIN")] == ["a/2.BIN"]


def many_archives(folder, count):
    files = [{f"a/{number:03}-{part}": b"%d %d" % (number, part) for part in range(4)} for number in range(count)]
    paths = [write(folder / f"{number}.zip", zip_bytes(each)) for number, each in enumerate(files)]
    return paths, [data for each in files for data in each.values()]


@pytest.mark.skipif(not Path("/dev/fd").is_dir(), reason="It counts the descriptors in /dev/fd.")
@pytest.mark.parametrize("read_all", [list, together])
def test_open_archives_are_bounded_and_close_with_their_pipes(tmp_path, read_all):
    def open_files():
        return len(list(Path("/dev/fd").iterdir()))

    paths, contents = many_archives(tmp_path, 2 * reading.MAX_OPEN_ARCHIVES)
    before = open_files()
    pipes = [reader(paths), *map(reader, paths)]
    assert [data for pipe in pipes for data, _ in read_all(pipe)] == contents * 2
    assert open_files() <= before + reading.MAX_OPEN_ARCHIVES
    del pipes
    gc.collect()
    assert open_files() <= before


def test_threads_and_workers_read_while_archives_are_closed_around_them(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_OPEN_ARCHIVES", 1)
    monkeypatch.setattr(reading, "_openings", collections.deque())
    paths, contents = many_archives(tmp_path, 6)
    pipe = reader(paths)

    def read_some(seed):
        chosen = np.random.default_rng(seed).integers(len(pipe), size=seed % 9 + 1).tolist()
        assert [data for data, _ in together(pipe.subset(chosen))] == [contents[index] for index in chosen]

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(read_some, range(200)))
    batches = Loader(pipe, 5, num_workers=2, method="process", collate_fn=list)
    assert [data for batch in batches for data, _ in batch] == contents


@pytest.mark.skipif(not hasattr(os, "pread"), reason="Windows cannot replace an open file.")
@pytest.mark.parametrize(("listing", "cause"), [(as_zip, "damaged"), (as_tar, "has changed since")])
def test_a_replaced_archive_is_never_read_with_the_other_ones_listing(tmp_path, listing, cause):
    old = FileReader(Index(listing(tmp_path / "set", {"a/1": b"old"})))
    assert old[0][0] == b"old"
    (tmp_path / "set").unlink()
    new = FileReader(Index(listing(tmp_path / "set", {"a/1": b"new" * 5_000})))
    assert (new[0][0], old[0][0]) == (b"new" * 5_000, b"old")
    list(reader(many_archives(tmp_path, reading.MAX_OPEN_ARCHIVES)[0]))
    with pytest.raises(CorruptFileError, match=cause):
        old[0]


def test_a_hard_link_in_a_tar_is_a_second_name_for_its_file(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        first, second = tarfile.TarInfo("0/a.bin"), tarfile.TarInfo("1/b.bin")
        first.size, second.type, second.linkname = 3, tarfile.LNKTYPE, first.name
        archive.addfile(first, io.BytesIO(b"abc"))
        archive.addfile(second)
    assert list(FileReader(Index(TarArchiveLoader(FileOpener(tmp_path / "a.tar"))))) == [(b"abc", 0), (b"abc", 1)]
