"""Metavision's HDF5, which is compressed with ECF."""

import itertools
import os
import pickle
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest

from fixtures import ecf, fuzz
from fixtures.events import XYTP, assert_same, make, random_events
from tonicdp.errors import CorruptFileError, LimitError
from tonicdp.io import decode_events, open_recording, read_events
from tonicdp.io.formats.hdf5 import metavision
from tonicdp.io.formats.hdf5.ecf import count_and_time, decode_chunk

EVENTS = random_events(0, 3_000, (1280, 720, 2), 9_000, 2**33)
EXAMPLES = {
    "16000000 e803000000000000 0231f9f2f10111 780740000b90451ffef92c00 001120000000000000000000": [
        (3, 4, 1000, 1),
        (700, 500, 1000, 0),
        (5, 9, 1003, 1),
        (1279, 719, 1300, 0),
        (8, 2, 1301, 1),
    ],
    "15000000 3200000000000000 0222f6f201 e4000101 7800510c0907800200000000": [
        (3, 7, 50, 1),
        (100, 7, 50, 0),
        (40, 7, 52, 1),
        (900, 7, 52, 1),
        (20, 8, 90, 0),
    ],
    "18000000 0500000000000000 0511 e600 55011002 8402": [
        (10, 7, 5, 1),
        (11, 7, 5, 1),
        (13, 7, 5, 1),
        (15, 7, 5, 1),
        (16, 7, 5, 0),
        (17, 7, 6, 0),
    ],
}


def decoded(chunk):
    count, _ = count_and_time(chunk)
    events = np.empty(min(count, 2**16), XYTP)
    decode_chunk(chunk, events)
    return events


@pytest.fixture
def save(tmp_path):
    def save(events=EVENTS, **options):
        path = tmp_path / "a.hdf5"
        path.write_bytes(ecf.metavision_hdf5(events, chunk_length=256, **options))
        return path

    return save


@pytest.mark.parametrize("text", EXAMPLES, ids=["mode 2", "mode 1", "mode 0"])
def test_a_known_chunk_is_decoded_and_refused_if_it_is_cut_anywhere(text):
    chunk = bytes.fromhex(text)
    assert decoded(chunk).tolist() == EXAMPLES[text]
    for length in range(len(chunk)):
        with pytest.raises(CorruptFileError, match="damaged"):
            decoded(chunk[:length])


@pytest.mark.parametrize(
    ("mode", "first", "sums"),
    [
        (0, (237, 121, 1317888, 1), [10861460, 4367277, 52789166598, 27152]),
        (1, (874, 200, 11718656, 0), [27795250, 15173763, 468789868533, 21255]),
        (2, (479, 441, 7139845, 0), [12790414, 14038503, 296065747649, 12444]),
    ],
)
def test_files_from_prophesees_encoder(mode, first, sums):
    path = Path(os.environ.get("TONICDP_SAMPLES", "")) / f"field/ecf_mode{mode}.hdf5"
    if not path.is_file():
        pytest.skip("TONICDP_SAMPLES has no such file.")
    events = read_events(path)
    assert (len(events), events[0].item()) == (40_001, first)
    assert [events[field].sum() for field in "xytp"] == sums
    assert_same(np.concatenate([window for window, _ in open_recording(path).windows(500)]), events)


@pytest.mark.parametrize("mode", ecf.MODES)
def test_runs_and_steps_of_any_length_come_back(mode):
    chance = np.random.default_rng(mode)
    for n in 1, 2, 3, 4, 5, 700, 701, 65_535:

        def in_runs(values, n=n):
            return np.resize(np.repeat(values, chance.choice([1, 1, 2, 14, 15, 30, 31, 126, 127, 300], 300)), n)

        times = np.sort(in_runs(chance.choice([0, 1, 14, 15, 16, 4_096, 2**40], 300).cumsum()))
        x = chance.choice([1, 1, 2, 5, 6, 900], n).cumsum() % 2_048
        events = make(times, x, in_runs(chance.integers(2_048, size=300)), in_runs(np.arange(300) % 2))
        assert_same(decoded(ecf.chunk(events, mode)), events)


@pytest.mark.parametrize("n", [0, 1, 256, 3_000])
def test_a_file_is_read_whole_and_by_window(save, n):
    path = save(EVENTS[:n])
    assert_same(read_events(path), EVENTS[:n])
    assert_same(decode_events(path.read_bytes()), EVENTS[:n])
    recording = pickle.loads(pickle.dumps(open_recording(path)))
    assert (recording.n_events, recording.sensor_size, recording.streams) == (n, (1280, 720, 2), ("events",))
    times = EVENTS["t"][:n]
    for start, end in np.sort(2**33 + np.random.default_rng(0).integers(-500, 9_500, (20, 2))):
        assert_same(recording.between(start, end), EVENTS[:n][(times >= start) & (times < end)])


def test_a_window_decodes_only_its_own_chunks(save, monkeypatch):
    recording = open_recording(save(make(np.arange(3_000))))
    starts = []

    def watched(chunk, events):
        decode_chunk(chunk, events)
        starts.append(events["t"][0])

    monkeypatch.setattr(metavision, "decode_chunk", watched)
    for start, end, chunks in (1_030, 1_280, [1_024]), (1_270, 1_290, [1_024, 1_280]), (0, 9, [0]):
        starts.clear()
        assert recording.between(start, end)["t"].tolist() == list(range(start, end))
        assert starts == chunks


def test_one_time_may_span_several_chunks(save):
    events = make(np.repeat([1, 2, 3], [100, 900, 100]), np.arange(1_100))
    assert_same(open_recording(save(events)).between(2, 3), events[100:1_000])


def test_disorder_gives_every_event_or_an_error_whose_advice_does(save):
    chance = np.random.default_rng(0)
    n_refused = 0
    for _ in range(12):
        times = 10**6 + np.arange(1_500) * 10
        place = chance.integers(1_500)
        times[place : place + chance.choice([1, 300])] += chance.choice([-9_000, -30, 30, 9_000])
        path = save(make(times))
        assert read_events(path)["t"].tolist() == times.tolist()
        try:
            windows = list(open_recording(path).windows(2_000))
        except CorruptFileError as error:
            assert "index=True" in str(error)
            windows = list(open_recording(path, index=True).windows(2_000))
            n_refused += 1
        assert np.concatenate([events["t"] for events, _ in windows]).tolist() == sorted(times)
    assert 0 < n_refused < 12


def test_triggers(save):
    recording = open_recording(save(triggers=[(1, 50, 0), (0, 90, 0), (1, 70, 6)]))
    assert recording.streams == ("events", "triggers")
    triggers = recording.triggers(50, 90)
    assert (triggers.dtype.names, triggers.tolist()) == (("t", "channel", "value"), [(50, 0, 1), (70, 6, 1)])
    assert recording.times_of("triggers").tolist() == [50, 70, 90]


def test_a_chunk_that_is_stored_plain_and_a_last_one_that_is_filled_up(save):
    path = save(EVENTS[:600])
    rows = np.zeros(256, ecf.EVENT)
    for field in "xytp":
        rows[field] = EVENTS[field][256:512]
    with h5py.File(path, "a") as file:
        file["CD/events"].id.write_direct_chunk((256,), rows.tobytes(), filter_mask=1)
        filled_up = np.concatenate([EVENTS[512:600], np.zeros(168, XYTP)])
        file["CD/events"].id.write_direct_chunk((512,), ecf.chunk(filled_up, 1))
    assert_same(read_events(path), EVENTS[:600])
    assert_same(
        open_recording(path).between(EVENTS["t"][0] + 1, 2**40), EVENTS[:600][EVENTS["t"][:600] > EVENTS["t"][0]]
    )


@pytest.mark.parametrize(
    ("length", "error", "cause"),
    [
        (3_001, CorruptFileError, "184 events, not 185"),
        (4_000, CorruptFileError, "never written"),
        (2**40, LimitError, "expands"),
    ],
)
def test_a_table_that_is_longer_than_its_chunks_is_refused(save, length, error, cause):
    path = save()
    with h5py.File(path, "a") as file:
        file["CD/events"].resize((length,))
    for read in read_events, open_recording:
        with pytest.raises(error, match=f"a.hdf5.*{cause}"):
            read(path)


def test_damaged_chunks_give_events_or_an_error():
    outcomes = {fuzz.survives(*file) is None for file in itertools.islice(fuzz.damaged_files("ecf chunks"), 60)}
    assert outcomes == {True, False}


@pytest.mark.parametrize("key", ["ecf", "hdf5"])
def test_damaged_files_give_events_or_one_of_our_errors(key):
    with warnings.catch_warnings(action="ignore"):
        outcomes = {fuzz.survives(*file) is None for file in itertools.islice(fuzz.damaged_files(key), 40)}
    assert outcomes == {True, False}


def test_a_unit_or_further_columns_cannot_be_asked_for(save):
    for options in {"time_unit": "ms"}, {"extra": "id"}:
        with pytest.raises(ValueError, match="a.hdf5.*Leave out time_unit and extra"):
            read_events(save(), **options)


def test_of_two_compressed_cameras_one_has_to_be_chosen(save):
    path = save()
    with h5py.File(path, "a") as file:
        ecf.add_table(file, "right/CD/events", EVENTS[:9])
    with pytest.raises(CorruptFileError, match="group='CD/events'"):
        read_events(path)
    assert_same(read_events(path, group="CD/events"), EVENTS)
    assert_same(read_events(path, camera="right"), EVENTS[:9])
