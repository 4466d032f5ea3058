"""A saved folder that was damaged, or forged with CRCs that agree, gives an error and never a crash."""

import contextlib
import io
import json
import random
import struct
import zlib

import numpy as np
import pytest

from fixtures.events import SENSOR, random_events
from tonicdp import Loader, load_from_disk, pipes
from tonicdp.errors import CorruptFileError, EventError, MissingFileError, TonicDPError
from tonicdp.pipes.cache.codec import Codec
from tonicdp.transforms import ToFrame

EVENTS = random_events(0, 40)
FRAMES = ToFrame(SENSOR, n_time_bins=2)
ODD_NUMBERS = [-(2**63), -1, 0, 1, 31, 33, 62, 63, 64, 2**31, 2**40, 2**62, 2**63 - 1]


@pytest.fixture
def folder(tmp_path):
    pipes.Mapper([(EVENTS, 1), (EVENTS, 2)], tuple).save_to_disk(tmp_path / "saved")
    return tmp_path / "saved"


def edit_manifest(folder, **fields):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def forged(folder, record):
    """Returns the folder's pipe, once both of its records are `record` with the right CRC."""
    salt = json.loads((folder / "manifest.json").read_text())["salt"]
    rows = [(0, len(record), zlib.crc32(record, (salt + slot) % 2**32)) for slot in range(2)]
    (folder / "table").write_bytes(np.array(rows, "<i8").tobytes())
    (folder / "records").write_bytes(record)
    return load_from_disk(folder)


def record_of(data, *pieces):
    outline = json.dumps(["container", "tuple", data, 1], separators=(",", ":")).encode()
    return b"".join(struct.pack("<Q", len(piece)) + piece + bytes(-len(piece) % 8) for piece in (outline, *pieces))


def packed(**changes):
    """Returns two events, at x = 0 and 3 and t = 5 and 7, with changes to their header."""
    header = {"first": 5, "x": 0, "y": 0, "p": 0, "step": 0, "x_bits": 2, "y_bits": 0, "p_bits": 0}
    header |= {"last": 7, "most_x": 3, "most_y": 0, "most_p": 0} | changes
    return struct.pack("<12q2H", *header.values(), 0, 3 | 2 << 2)


def assert_refused(pipe):
    for read in (lambda: pipe[0], lambda: list(Loader(pipe, 2)), lambda: list(Loader(pipe.map(FRAMES), 2))):
        with pytest.raises(CorruptFileError, match=r"saved.* is damaged: .* Copy the folder again"):
            read()
    assert len(list(pipe.problems())) == 2


def test_a_label_that_is_damaged_after_it_was_read_is_refused(folder):
    pipe = load_from_disk(folder)
    assert next(iter(Loader(pipe.map(FRAMES), 2)))[1].tolist() == [1, 2]
    records = (folder / "records").read_bytes()
    with (folder / "records").open("r+b") as file:
        file.write(records.replace(b"],1]", b"],7]").replace(b"],2]", b"],7]"))
    assert_refused(pipe)
    with pytest.raises(CorruptFileError, match="CRC"):
        pipe.map(FRAMES)[0]


@pytest.mark.parametrize("name", ["records", "table"])
def test_a_mapped_file_that_is_cut_after_it_was_read_is_refused(folder, monkeypatch, name):
    monkeypatch.setattr("tonicdp.pipes.saved.files._SMALL_TABLE_BYTES", 0)
    pipe = load_from_disk(folder)
    assert next(iter(Loader(pipe.map(FRAMES), 2)))[1].tolist() == [1, 2]
    (folder / name).write_bytes(b"")
    assert_refused(pipe)


def test_a_record_that_follows_the_manual_is_read(folder):
    pipe = forged(folder, record_of(["events", 0, "xytp", 2], packed()))
    for events, _ in [pipe[0], *pipe.__getitems__([0, 1])]:
        assert (events["x"].tolist(), events["t"].tolist()) == ([0, 3], [5, 7])


@pytest.mark.parametrize(
    "changes",
    [{"x_bits": 64}, {"y_bits": -1}, {"p_bits": 17}, {"step": 2**62}, {"step": -1}, {"last": 6}, {"most_x": 0}],
    ids=str,
)
def test_a_header_that_contradicts_its_events_is_refused(folder, changes):
    assert_refused(forged(folder, record_of(["events", 0, "xytp", 2], packed(**changes))))


@pytest.mark.parametrize(
    ("data", "pieces"),
    [
        (["events", 0, "xytp", 0], [packed()]),
        (["events", 0, "xytp", 8], [packed()]),
        (["events", 1, "xytp", 2], [packed()]),
        (["events", 0, "xytp", 2], [packed()[:50]]),
        (["events", 0, "xytp", 2], []),
        (["dense", 0, "<i8", [2**40]], [bytes(8)]),
        (["dense", 0, "<i8", [-1]], [bytes(8)]),
        (["dense", 0, "<f4", [10**21, 0]], [b""]),
        (["dense", 0, "|O", [1]], [bytes(8)]),
        (["dense", 0, "|V0", [2**60]], [b""]),
        (["sparse", 0, "<i2", [2**20, 2**20], "|u1"], [bytes(4), b"\1"]),
        (["sparse", 0, "<i2", [8, 8], "|u1"], [struct.pack("<I", 64), b"\1"]),
        (["sparse", 0, "<i2", [8, 8], "|u1"], [bytes(8), b"\1"]),
        (["sparse", 0, "<i2", [8, 8], "<f2"], [bytes(4), bytes(2)]),
        (["pickle", 0], [b"."]),
    ],
)
def test_an_outline_that_contradicts_its_pieces_is_refused(folder, data, pieces):
    assert_refused(forged(folder, record_of(data, *pieces)))


@pytest.mark.parametrize("row", [(-8, 64, 0), (0, 0, 0), (0, 2**62, 0), (2**63 - 8, 64, 0), (0, 64, 0)])
def test_a_wrong_row_is_refused_on_disk_and_on_a_store(folder, row):
    (folder / "table").write_bytes(np.array([row, row], "<i8").tobytes())
    assert_refused(load_from_disk(folder))
    assert_refused(load_from_disk(folder.as_uri()))


@pytest.mark.parametrize("data", [EVENTS, FRAMES(EVENTS), {"a": np.arange(5.0), "b": b"xy"}], ids=type)
def test_fuzzed_records_with_right_crcs_are_read_or_refused(folder, data):
    sound = Codec().encode((data, 1))
    draws = random.Random(0)
    refusals = 0
    for _ in range(150):
        record = bytearray(sound)
        at = draws.randrange(min(len(record), 176))
        if draws.random() < 0.5:
            struct.pack_into("<q", record, at - at % 8, draws.choice(ODD_NUMBERS))
        else:
            record[at] = draws.choice(b"0123456789-[],\0\xff")
        pipe = forged(folder, bytes(record))
        try:
            pipe[0]
            pipe.__getitems__([0, 1])
        except CorruptFileError:
            refusals += 1
            with pytest.raises(CorruptFileError):
                pipe.__getitems__([0, 1])
        else:
            if data is EVENTS:
                with contextlib.suppress(EventError):  # A sound record may hold pixels off the sensor.
                    list(Loader(pipe.map(FRAMES), 2))
        del pipe  # Windows writes no file that is mapped.
    assert 50 < refusals < 150


@pytest.mark.parametrize(
    "fields",
    [
        {"records": 2**60},
        {"records": -2},
        {"records": "2"},
        {"copies": 0},
        {"salt": None},
        {"sensor_size": [1, -1, 2]},
        {"target_kinds": [["a", "b"]]},
        {"windows": {}},
        {"metadata": [1]},
        {"named_tuples": {"import os": []}},
    ],
    ids=str,
)
def test_a_wrong_manifest_is_refused(folder, fields):
    edit_manifest(folder, **fields)
    with pytest.raises(CorruptFileError, match=r"saved.* is damaged"):
        load_from_disk(folder)


def test_a_later_format_is_refused(folder):
    edit_manifest(folder, saved=2)
    with pytest.raises(CorruptFileError, match="later release"):
        load_from_disk(folder)


def test_a_name_in_the_manifest_is_never_a_path(folder):
    np.save(folder.parent / "secret.npy", np.arange(2))
    crc = zlib.crc32((folder.parent / "secret.npy").read_bytes())
    edit_manifest(folder, metadata=["../secret"], checksums={"../secret.npy": crc})
    with pytest.raises(MissingFileError, match="metadata-0"):
        dict(load_from_disk(folder).metadata)


@pytest.mark.parametrize(
    ("name", "column"),
    [("targets", np.array([print, print])), ("targets", np.arange(3)), ("groups", np.array([0, 2**40]))],
)
def test_a_forged_column_is_refused_and_never_unpickled(folder, name, column):
    file = io.BytesIO()
    np.save(file, column)
    (folder / f"{name}.npy").write_bytes(file.getvalue())
    (problem,) = load_from_disk(folder).problems()
    assert "CRC" in problem
    edit_manifest(folder, checksums={f"{name}.npy": zlib.crc32(file.getvalue())})
    with pytest.raises(TonicDPError, match="is damaged"):
        load_from_disk(folder).split([0.5, 0.5], stratify=True)
