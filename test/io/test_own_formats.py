"""A user's format or recording works wherever ours do."""

import dataclasses
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fixtures import formats
from fixtures.archives import write
from fixtures.events import assert_same, make, random_events
from fixtures.own_format import LabRecording, decode, encode, sniff
from tonicdp import Loader, MultiDataset
from tonicdp._base.plugins import Plugins
from tonicdp.datasets import EventFolder
from tonicdp.errors import CorruptFileError
from tonicdp.io import (
    Format,
    Recording,
    decode_events,
    open_recording,
    open_source,
    read_events,
    register_format,
    registry,
)
from tonicdp.pipes.cache.key import describe

EVENTS = random_events(0)
LAB = Format("lab", decode, (".LAB",), sniff, ("tick",))


@pytest.fixture(autouse=True)
def _forget_formats(monkeypatch):
    monkeypatch.setattr(registry, "_formats", registry.known())


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "data" / "wave" / "a.lab", encode(EVENTS))


def joined(windows):
    return np.concatenate([events for events, _ in windows])


READERS = {
    "read_events": read_events,
    "decode_events": lambda path, **options: decode_events(path.read_bytes(), path.name, **options),
    "open_recording": lambda path, **options: joined(open_recording(path, **options).windows(77)),
    "EventFolder": lambda path, **options: EventFolder(path.parents[1], **options)[0][0],
}


@pytest.mark.parametrize("opener", [None, LabRecording])
@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_every_reader_takes_a_format_and_its_options(read, opener, path):
    assert_same(read(path, format=(format := dataclasses.replace(LAB, open=opener))), EVENTS)
    with pytest.raises(CorruptFileError):
        read(path)
    register_format(format)
    assert_same(events := read(path), EVENTS)
    assert events.flags.writeable
    assert read(path, tick=3)["t"].tolist() == (3 * EVENTS["t"]).tolist()
    with pytest.raises(ValueError, match="no option tock="):
        read(path, tock=3)
    path.unlink()
    assert_same(read(write(path.with_suffix(".bin"), encode(EVENTS))), EVENTS)  # A sniff wins over a suffix.
    with pytest.raises(ValueError, match="no option tick="):
        read(write(path.with_suffix(".bin"), formats.atis(EVENTS)), tick=3)


@pytest.mark.parametrize("opener", [None, LabRecording])
def test_the_commands_take_a_format(opener, path, command, tmp_path):
    register_format(dataclasses.replace(LAB, open=opener))
    assert command("info", path)[1].splitlines()[1:4] == ["Format:   lab", "Sensor:   not stated", "Events:   200"]
    assert command("info", path.parents[1]) == (None, "wave: 1 recordings\n")
    assert command("show", path, "-o", tmp_path / "a.png") == (None, f"Drew 200 events in {tmp_path / 'a.png'}\n")


@pytest.mark.parametrize(
    ("format", "cause"),
    [
        (Format("dat", decode), "name is that of"),
        (Format("mine", decode, ("bin",)), ".bin is a suffix of the format 'atis'"),
        (Format("csv", decode), ".csv is a suffix of the format 'text'"),
    ],
)
def test_a_clash_is_an_error_unless_it_is_meant(format, cause):
    with pytest.raises(ValueError, match=f"{cause}.*replace=True"):
        register_format(format)
    assert register_format(format, replace=True) is register_format(format) is format
    assert_same(decode_events(encode(EVENTS), format=format.name), EVENTS)
    if format.name != "csv":
        assert_same(decode_events(encode(EVENTS), "a.dat" if format.name == "dat" else "a.bin"), EVENTS)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"suffixes": "lab"}, r"as in \('lab',\)"),
        ({"suffixes": ("lab.gz",)}, "last dot"),
        ({"sniff": b"LAB1"}, "must be a function"),
        ({"options": ("sensor_size",)}, "another name"),
        ({"version": 0}, "version"),
    ],
)
def test_a_slip_in_a_declaration_is_named(fields, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        Format("lab", decode, **fields)


def test_the_suffix_settles_between_two_sniffs():
    register_format(Format("mine", lambda data: make([7]), ("mine",), lambda head: head.startswith(b"\x93NUMPY")))
    assert [len(decode_events(formats.npy(EVENTS), name)) for name in ("a.mine", "a.npy", "a")] == [1, 200, 200]


def test_a_fault_in_a_users_decoder_names_the_file(path):
    with pytest.raises(ValueError, match=r"(?s)reshape.*a\.lab: It was being read as the format 'lab'"):
        read_events(write(path, encode(EVENTS)[:-4]), format=LAB)


@pytest.mark.parametrize("opener", [None, LabRecording])
@pytest.mark.parametrize(
    "pipe",
    [
        lambda path, **options: EventFolder(path.parents[1], **options),
        lambda path, **options: open_recording(path, **options).windows(99),
    ],
)
def test_a_key_holds_a_formats_version_code_and_options(pipe, opener, path):
    def key(options=(), **changes):
        register_format(dataclasses.replace(LAB, open=opener, **changes), replace=True)
        return str(describe(pipe(path, **dict(options))))

    keys = [key(), key(version=2), key(decode=lambda data, tick=2: decode(data, tick)), key({"tick": 2})]
    assert (len(set(keys)), key()) == (4, keys[0])
    write(path, encode(EVENTS[1:]))
    assert key() != keys[0]


def test_an_unrelated_format_leaves_keys_alone(tmp_path):
    path = write(tmp_path / "wave" / "a.dat", formats.dat(EVENTS))

    def keys():
        return [describe(each) for each in (EventFolder(tmp_path), open_recording(path).windows(9), read_events)]

    before = keys()
    register_format(dataclasses.replace(LAB, version=3))
    assert keys() == before


def test_a_spawned_worker_needs_no_registration_and_reaches_the_store_itself(path, s3, tmp_path):
    register_format(dataclasses.replace(LAB, open=LabRecording))
    register_format(Format("unrelated", lambda data: data, ("other",)))
    url = s3.upload(write(tmp_path / "a.dat", formats.dat(EVENTS)))
    recordings = [open_recording(path, format=dataclasses.replace(LAB, sniff=lambda _: True)), open_recording(path)]
    recordings.append(open_recording(url, storage_options=s3.options))
    pipe = MultiDataset(EventFolder(path.parents[1]), *(recording.windows(10**6) for recording in recordings))
    (batch,) = Loader(pipe, 4, collate_fn=list, num_workers=1, method="process", multiprocessing_context="spawn")
    assert [events.tolist() for events, _ in batch] == [EVENTS.tolist()] * 4


def test_a_format_with_a_lambda_is_looked_up_by_a_worker_or_else_explained(path, monkeypatch):
    without = registry.known()
    register_format(dataclasses.replace(LAB, sniff=lambda head: sniff(head)))
    saved = pickle.dumps(EventFolder(path.parents[1]))
    assert_same(pickle.loads(saved)[0][0], EVENTS)
    monkeypatch.setattr(registry, "_formats", without)
    with pytest.raises(ValueError, match="'lab' cannot be sent to a worker.*top of a module"):
        pickle.loads(saved)[0]


def test_installed_packages_add_formats_and_a_broken_one_is_named(tmp_path, monkeypatch):
    head = "from fixtures.own_format import decode\nfrom tonicdp.io import Format, register_format\n"
    modules = {
        "lab_value:FORMAT": "FORMAT = Format('a', decode, ('a',))",
        "lab_module": "import time; time.sleep(0.05); register_format(Format('b', decode, ('b',)))",
        "lab_function:add": "def add(): register_format(Format('c', decode, ('c',)))",
        "lab_both:FORMAT": "FORMAT = register_format(Format('d', decode, ('d',)))",
        "lab_broken": "raise OSError('no driver')",
    }
    for entry, code in modules.items():
        write(tmp_path / f"{entry.partition(':')[0]}.py", (head + code).encode())
    entries = "".join(f"{entry.partition(':')[0]} = {entry}\n" for entry in modules)
    write(tmp_path / "lab-1.dist-info" / "METADATA", b"Name: lab\nVersion: 1\n")
    write(tmp_path / "lab-1.dist-info" / "entry_points.txt", f"[tonicdp.formats]\n{entries}".encode())
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_plugins", Plugins(registry.ENTRY_POINTS, "format", registry._register_plugin))
    with pytest.warns(UserWarning, match="'lab_broken'.*OSError: no driver") as caught, ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda suffix: decode_events(encode(EVENTS), f"x.{suffix}").tolist(), "abcd"))
    for entry in modules:
        sys.modules.pop(entry.partition(":")[0], None)
    assert (found, len(caught)) == ([EVENTS.tolist()] * 4, 1)


def test_a_recording_takes_its_path_and_key_from_its_source(path, tmp_path, in_memory):
    recording = LabRecording(open_source(path))
    assert (recording.path, recording.sensor_size) == (path, None)
    assert_same(joined(recording.windows(99).cache(tmp_path / "cache")), EVENTS)
    write(path, encode(shorter := EVENTS[:-1]))
    assert_same(joined(LabRecording(open_source(path)).windows(99).cache(tmp_path / "cache")), shorter)
    windows = LabRecording(open_source(url := in_memory("a.lab", encode(EVENTS)))).windows(99)
    assert windows.sample_name(0).startswith(url)
    assert_same(joined(next(iter(Loader(windows, 99, collate_fn=list)))), EVENTS)


def test_a_recording_needs_no_file_but_needs_between(tmp_path):
    class Bare(Recording):
        n_events, time_range = 2, (0, 16)

    class Simulated(Bare):
        def between(self, start_us, end_us):
            return make([start_us])

    assert joined(Simulated().windows(10).cache(tmp_path))["t"].tolist() == [0, 10]
    with pytest.raises(NotImplementedError, match="Bare has to define between"):
        Bare().between(0, 1)


def test_a_users_byte_source_is_read():
    class Blob:
        name, size = "blob 7.dat", len(data := formats.dat(EVENTS))

        def read(self, offset, size):
            return self.data[offset : offset + size]

        def cache_key(self):
            return "revision 2"

    assert_same(read_events(Blob()), EVENTS)
    assert_same(joined((recording := open_recording(Blob())).windows(99)), EVENTS)
    assert (recording.path, recording.cache_key()) == ("blob 7.dat", ["revision 2", "dat", {}])
