"""What holds for every format."""

import contextlib
import functools
import itertools

import numpy as np
import pytest

from fixtures import fuzz
from fixtures.archives import write
from fixtures.events import assert_same, make, random_events, sha256
from fixtures.formats import WRITERS
from tonicdp import io
from tonicdp.datasets import EventFolder
from tonicdp.errors import CorruptFileError, MissingFileError, TonicDPError, TruncatedFileError
from tonicdp.io import decode_events, open_recording, read_events
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.io.registry import known

STREAMS = ["atis", "dat1", "dat2", "evt2", "evt21", "evt21 legacy", "evt3", "dvs128", "davis", "aedat3", "aedat4"]
PERIODS = {"dat1": 32, "dat2": 32, "evt2": 34, "evt21": 34, "evt3": 24, "dvs128": 32, "davis": 32, "aedat3": 31}


def encoded(key, events, **options):
    name, writer = WRITERS[key]
    return writer(events, **options), name


def test_the_real_files(samples, expected):
    names = [name for name, facts in expected.items() if "events_sha256" in facts and not name.endswith(".bag")]
    assert len(names) == 14
    for name in names:
        events = read_events(samples / name)
        assert_same(decode_events((samples / name).read_bytes(), name), events)
        if name.startswith("aedat2") and expected[name]["sensor_size"] == [128, 128]:
            events["p"] = 1 - events["p"]
        assert sha256(events) == expected[name]["events_sha256"], name


@pytest.mark.parametrize("key", WRITERS)
def test_events_come_back_as_written(key, tmp_path):
    dense = make([7] * 70, range(20, 90), 3, 0)
    for events in make([]), make([5], 1, 2), dense, *(random_events(n, 300, (128, 128, 2), 10**n) for n in (1, 4, 6)):
        data, name = encoded(key, events)
        assert_same(read_events(write(tmp_path / name, data)), events)


@pytest.mark.parametrize("key", PERIODS)
def test_the_clock_runs_on_through_wraps(key):
    period = 2 ** PERIODS[key]
    times = [period // 4 * quarter + step for quarter in range(1, 13) for step in (-70, -1, 0, 90)]
    assert decode_events(*encoded(key, make(times)))["t"].tolist() == times


@pytest.mark.parametrize("key", sorted(set(STREAMS) - {"aedat4"}))
def test_a_step_back_is_no_wrap(key):
    times = [5_000_000, 4_999_990, 5_000_100, 4_000_000, 5_000_200]
    assert decode_events(*encoded(key, make(times)))["t"].tolist() == times


@pytest.mark.parametrize("key", PERIODS)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_headers_with_either_line_ending_and_no_size(key, ending):
    events = random_events(0, 50, (128, 128, 2))
    assert_same(decode_events(*encoded(key, events, ending=ending)), events)
    if key != "aedat3":
        unstated = {"named": False} if key in ("dvs128", "davis") else {"size": None}
        assert_same(decode_events(*encoded(key, events, ending=ending, **unstated)), events)


@pytest.mark.parametrize("key", [*STREAMS, "text"])
def test_a_cut_recording_gives_its_whole_events_and_a_warning(key, tmp_path):
    events = make(np.arange(65), 1, 1)
    data, name = encoded(key, events)
    data = data[: -4 if key == "text" else -1]
    with pytest.warns(UserWarning, match=f"{name}.*cut short"):
        assert_same(read_events(write(tmp_path / name, data)), events[:-1])
    with pytest.raises(TruncatedFileError):
        decode_events(data, name)


@pytest.mark.parametrize("key", STREAMS)
def test_any_cut_gives_a_start_of_the_events_or_an_error(key):
    events = random_events(0, 70, (128, 128, 2))
    data, name = encoded(key, events)
    for length in range(0, len(data), 7):
        with contextlib.suppress(TonicDPError):
            try:
                start = decode_events(data[:length], name)
            except TruncatedFileError as error:
                start = error.events
            assert_same(start, events[: len(start)])


@pytest.mark.parametrize("key", WRITERS)
@pytest.mark.filterwarnings("ignore")
def test_damaged_bytes_end_in_events_or_our_error(key):
    outcomes = {fuzz.survives(*file) is None for file in itertools.islice(fuzz.damaged_files(key), 300)}
    assert outcomes == {True, False}


def test_formats_are_found_by_header_or_named(tmp_path):
    events = make([1, 2], 3, 4)
    for key in "dat2", "evt2", "evt21", "evt3", "davis", "aedat3", "aedat4", "mat", "npy":
        assert_same(decode_events(encoded(key, events)[0], "no suffix"), events)
    path = write(tmp_path / "events.log", encoded("text", events)[0])
    assert_same(read_events(path, format="CSV"), events)
    with pytest.raises(CorruptFileError, match="events.log.*format="):
        read_events(path)
    with pytest.raises(ValueError, match="evt21.*not 'evt4'"):
        read_events(path, format="evt4")
    with pytest.raises(ValueError, match="time_unit"):
        read_events(path, format="evt3", time_unit="s")
    with pytest.raises(MissingFileError, match="absent.raw"):
        read_events(tmp_path / "absent.raw")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 21625\n", "git lfs pull"),
        (b"/annex/objects/SHA256E-s21625--00.bin\n", "git annex get"),
        (b"../../.git/annex/objects/aa/bb/SHA256E-s21625--00.bin", "git annex get"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE html><title>Quota exceeded</title>", "web page"),
        (b"<html>\n<h1>403</h1></html>", "web page"),
        (b'<?xml version="1.0"?><Error>AccessDenied</Error>', "web page"),
    ],
    ids=["lfs", "annex", "annex link", "html5", "html", "xml"],
)
def test_what_stands_in_for_a_recording_is_named(data, cause, tmp_path):
    path = write(tmp_path / "wave" / "a.bin", data)
    decoders = [io.decode_atis, io.decode_dat, io.decode_raw, io.decode_aedat2, io.decode_aedat3, io.decode_aedat4]
    for read in (
        *(functools.partial(decoder, data) for decoder in decoders),
        *(functools.partial(decode_events, data, f"a.{suffix}") for suffix in (*known().suffixes, "h5")),
        *(
            functools.partial(each, path, format=name)
            for each in (read_events, open_recording)
            for name in known().by_name
        ),
        lambda: EventFolder(tmp_path)[0],
        lambda: Hdf5File(path).read("labels"),
    ):
        with pytest.raises(CorruptFileError, match=cause):
            read()


def test_plain_text_is_no_atis_recording():
    with pytest.raises(CorruptFileError, match="text, starting '404: Not Found"):
        decode_events(b"404: Not Found\n", "a.bin")
