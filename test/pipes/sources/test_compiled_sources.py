"""Caches and archives that compiled steps read give what indexing gives, and meet damage in the same way."""

import json
import os
import zipfile

import numpy as np
import pytest

from fixtures.archives import tar_bytes, write, zip_bytes
from fixtures.events import assert_same, make, random_events
from fixtures.functions import Listed
from tonicdp import Loader, io
from tonicdp._base.edits import Kept
from tonicdp.batch import Labels
from tonicdp.batch.unread import Unread
from tonicdp.datasets import NMNIST
from tonicdp.datasets.decoding import read_atis
from tonicdp.errors import CorruptFileError, EventError, TruncatedFileError
from tonicdp.io.formats.atis import encode_atis
from tonicdp.pipes import FileOpener, FileReader, Index, TarArchiveLoader, ZipArchiveLoader
from tonicdp.pipes.cache.key import describe
from tonicdp.pipes.plan import Request, read
from tonicdp.transforms import CropTime, Draws, DropEvent

#: A compiled step that drops nothing.
KEEP_ALL = CropTime(None, None)
OVERFLOW = bytes([0, 240, 0, 0, 0])


def together(pipe):
    return next(iter(Loader(pipe, len(pipe), collate_fn=list)))


def rows_of(pipe):
    return read(pipe, Request(np.arange(len(pipe)), Draws(len(pipe))))


def assert_same_samples(actual, expected):
    assert [repr(target) for _, target in actual] == [repr(target) for _, target in expected]
    for (events, _), (wanted, _) in zip(actual, expected, strict=True):
        assert_same(events, wanted)


def labelled(count=6):
    return [(random_events(seed), seed) for seed in range(count)]


@pytest.mark.parametrize("read_all", [list, together])
@pytest.mark.parametrize("y", [5, None])
@pytest.mark.parametrize("last_time", [9, 2**20, 2**50], ids=["2 bytes", "4 bytes", "8 bytes"])
def test_a_cache_of_labelled_events_is_left_to_the_steps(tmp_path, read_all, y, last_time):
    samples = [(make([-3, 4, last_time], [7, 0, 3], y, [1, 0, 1]), label) for label in (0, -12, 10**17)]
    cache = Listed(samples).cache(tmp_path)
    rows = rows_of(cache)
    assert type(rows.data) is Unread and type(rows.rest) is Labels
    assert_same_samples(read_all(cache.map(KEEP_ALL)), samples)


@pytest.mark.parametrize("read_all", [list, together])
@pytest.mark.parametrize("target", [True, 1.0, 1e20, 2**70, "7", None, [3], {"a": 1}, np.int64(3)])
def test_other_targets_are_not_taken_for_labels(tmp_path, read_all, target):
    samples = [(random_events(0), 4), (random_events(1), target)]
    assert_same_samples(read_all(Listed(samples).cache(tmp_path).map(KEEP_ALL)), samples)


@pytest.mark.parametrize("read_all", [list, together])
def test_events_that_no_step_takes_are_stored_exactly_and_refused_by_a_step(tmp_path, read_all):
    samples = [(make([9, 3], 1, 2, [-1, 1]), 0), (make([1, 2], 2**40), 1)]
    cache = Listed(samples).cache(tmp_path)
    assert_same_samples(read_all(cache), samples)
    with pytest.raises(EventError, match="sample 1.*32 bits"):
        read_all(cache.map(KEEP_ALL))


def test_any_index_works_after_a_cache(tmp_path):
    samples = labelled()
    pipe = Listed(samples).cache(tmp_path).map(KEEP_ALL)
    assert_same_samples([pipe[-1], pipe[np.int32(2)]], [samples[-1], samples[2]])
    with pytest.raises(IndexError):
        pipe[6]


def cut_off(path):
    os.truncate(path, 100)


def change_a_label(path):
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(b"],3]") + 2)
        file.write(b"4")


@pytest.mark.parametrize("read_all", [list, together])
@pytest.mark.parametrize("was_read", [False, True])
@pytest.mark.parametrize("damage", [cut_off, change_a_label])
def test_a_cache_that_is_damaged_while_it_is_open_is_mended(tmp_path, read_all, was_read, damage):
    samples = labelled(40)
    pipe = Listed(samples).cache(tmp_path).map(KEEP_ALL)
    if was_read:
        read_all(pipe)
    damage(next(tmp_path.glob("*/records")))
    with pytest.warns(UserWarning, match="damaged or gone"):
        assert_same_samples(read_all(pipe), samples)
    assert_same_samples(read_all(pipe), samples)


def test_the_copy_that_is_drawn_does_not_depend_on_how_it_is_read(tmp_path):
    cache = Listed(labelled(20)).map(DropEvent(0.5)).cache(tmp_path, copies=4)
    by_index = type("ByIndex", (), {"__len__": lambda _: 20, "__getitem__": lambda _, index: cache[index]})()
    first, second = (next(iter(Loader(each, 20, seed=3, collate_fn=list))) for each in (cache, by_index))
    assert_same_samples(first, second)


def test_copies_of_other_samples_are_not_taken_for_those_of_an_earlier_release(tmp_path):
    for samples in labelled(4), labelled(8)[4:]:
        cache = Listed(samples).map(DropEvent(0.5)).cache(tmp_path, copies=2, key="same")
        assert [label for _, label in cache] == [label for _, label in samples]
    assert [json.loads(path.read_text())["draws"] for path in tmp_path.glob("*/manifest.json")] == [2, 2]


class OwnCrop(CropTime):
    pass


def test_what_the_engine_keeps_on_a_chain_is_no_part_of_its_key():
    pipe = Listed(labelled()).map(OwnCrop(0, 500))
    before = describe(pipe)
    assert_same_samples(together(pipe), list(pipe))
    assert any(type(value) is Kept for value in vars(pipe).values())
    assert describe(pipe) == before


def recordings():
    unsorted = encode_atis(make([900, 5, 70], [1, 2, 3], 4, [1, 0, 1]))
    files = [encode_atis(random_events(0)), b"", unsorted, unsorted + OVERFLOW + unsorted, OVERFLOW]
    return {f"Train/{digit}/a.bin": file for digit, file in enumerate(files)}


def files_in(path):
    listing = (ZipArchiveLoader if path.suffix == ".zip" else TarArchiveLoader)(FileOpener(path))
    return FileReader(Index(listing))


@pytest.mark.parametrize("decode", [read_atis, io.decode_atis])
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, None])
def test_atis_files_in_an_archive_are_left_to_the_steps(tmp_path, compression, decode):
    if compression is None:
        path = write(tmp_path / "a.tar", tar_bytes(recordings(), ""))
    else:
        path = write(tmp_path / "a.zip", zip_bytes(recordings(), compression))
    pipe = files_in(path).map(decode, input_col=0)
    unread = rows_of(pipe).data
    assert type(unread) is Unread
    assert_same_samples(together(pipe), list(pipe))
    expected = [(io.decode_atis(file, sort=True), label) for label, file in enumerate(recordings().values())]
    assert_same_samples(together(pipe.map(KEEP_ALL)), expected)


@pytest.mark.parametrize("steps", [[], [KEEP_ALL]])
@pytest.mark.parametrize(
    ("content", "kind"),
    [(b"\0" * 7, TruncatedFileError), (b"Not Found!", CorruptFileError), (b"\1\2\3\4\5" * 3, CorruptFileError)],
    ids=["cut short", "text", "wrong CRC"],
)
def test_a_damaged_member_gives_the_error_that_indexing_gives(tmp_path, steps, content, kind):
    data = zip_bytes(recordings() | {"Train/7/bad.bin": content}, zipfile.ZIP_STORED)
    pipe = files_in(write(tmp_path / "a.zip", data.replace(b"\1\2\3\4\5" * 3, b"\1\2\3\4\6" * 3)))
    pipe = pipe.map(read_atis, input_col=0)
    for step in steps:
        pipe = pipe.map(step)
    with pytest.raises(kind, match="bad.bin") as alone:
        pipe[5]
    with pytest.raises(kind) as in_batch:
        together(pipe)
    assert str(in_batch.value) == str(alone.value)


@pytest.mark.parametrize("options", [{"first_saccade_only": True}, {"stabilize": True}])
def test_the_options_of_nmnist_join_the_compiled_run(tmp_path, options):
    members = {f"Train/{digit}/a.bin": encode_atis(random_events(digit)) for digit in range(10)}
    write(tmp_path / "NMNIST/train.zip", zip_bytes(members))
    dataset = NMNIST(tmp_path, download=False, verify=False, **options)
    timings = []
    rows = read(dataset.map(KEEP_ALL), Request(np.arange(10), Draws(10), timings))
    assert [each.what.count("+") for each in timings if each.is_compiled] == [1]
    assert_same_samples(rows.samples(), list(dataset))
