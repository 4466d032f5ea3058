"""Each message of the binary formats and of the readers that suggests an argument: that argument reads the file."""

import ast
import dataclasses
import re
import struct
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

from fixtures import aedat4, bags, formats
from fixtures.archives import write
from fixtures.events import assert_same, make, random_events
from fixtures.fuzz import zipped
from tonicdp import io
from tonicdp.io import Format, decode_aedat3, open_recording, read_events, register_format, registry
from tonicdp.io.recordings import indexed

EVENTS = random_events(0, 200, (128, 100, 2), 10_000)
OTHERS = random_events(1, 30, (128, 100, 2), 10_000)
CORNER = random_events(0, 100, (32, 32, 2), 10_000)
BACKWARDS = EVENTS[::-1].copy()
LONG = make(100_000 + np.arange(90_000), 1, 2)
LONG["t"][50_000:50_100] -= 20_000
HIDDEN_STEP = random_events(0, 6_400, (128, 128, 2), 1_000_000)
HIDDEN_STEP["t"][70] = HIDDEN_STEP["t"][0]
MANY = random_events(0, 6_400, (128, 128, 2), 1_000_000)
ONE_STRAY = EVENTS.copy()
ONE_STRAY["x"][5] = 200

#: The modules whose advice has to be in the table, below `tonicdp/io`.
MODULES = [
    "formats/aedat[123].py",
    "formats/aedat4/[!w]*.py",
    "formats/atis.py",
    "formats/event_stream.py",
    "formats/prophesee/*.py",
    "formats/rosbag/*.py",
    "opening.py",
    "read.py",
    "records.py",
    "registry.py",
    "zipped.py",
]


def by_window(path, **options):
    recording = open_recording(path, **options)
    return np.concatenate([events for events, _ in recording.windows(50_000)])


def by_time(events):
    return events[np.argsort(events["t"], kind="stable")]


def as_aedat3(path, **options):
    return decode_aedat3(path.read_bytes(), **options)


def after_registering(path, **options):
    """Register a format for a suffix that is taken, and read the file."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_formats", registry.known())
        register_format(Format("mine", io.decode_atis, suffixes=("es",)), **options)
        return read_events(path)


def from_a_store(path, **options):
    """Read the file by its URL. The `token` of the first try is not given again."""
    if "storage_options" in options:
        del options["token"]
    return read_events(path.as_uri(), **options)


def unpacked(path, **options):
    """Read the archive or, as the advice is for its member, that member."""
    if options:
        path = write(path.with_suffix(".bin"), formats.atis(BACKWARDS))
    return read_events(path, **options)


def bag(*, damaged=False):
    with tempfile.TemporaryDirectory() as folder:
        with bags.writing(folder, "bag") as writer:
            writer.evt3(EVENTS)
            writer.packet(b"\0" * (3 if damaged else 2), topic="/other/events")
        return writer.file.read_bytes()


def with_wrong_count():
    def edit(entry):
        start, count, first, last = entry
        return [start, count + (first == MANY["t"][64] and count == 64), first, last]

    return aedat4.davis(MANY, edit=edit)


def with_stray_bits(data):
    """Set a bit above a DVS128's 16 in each address of an AEDAT 2.0 file of `EVENTS`."""
    start = len(data) - 8 * len(EVENTS)
    records = np.frombuffer(data, ">u4", offset=start).reshape(-1, 2).copy()
    records[:, 0] |= 1 << 20
    return data[:start] + records.tobytes()


def with_external_events():
    signals = b"".join(struct.pack(">HI", 0x8000 | number, 10_000) for number in range(40))
    return formats.aedat1(EVENTS) + signals


def two_sources():
    second = formats.aedat3_packet(1, [struct.pack("<II", 3, 9)], source=2)
    return formats.aedat3(EVENTS) + second


def headless(write_raw):
    _, _, words = write_raw(EVENTS).partition(b"% end\n")
    return words


@dataclasses.dataclass
class Advice:
    """A file, what is said of it when it is read with `given`, and the `remedy` with which it gives `events`."""

    says: str
    name: str
    data: Callable[[], bytes]
    remedy: dict
    given: dict = dataclasses.field(default_factory=dict)
    read: Callable = read_events
    events: np.ndarray = dataclasses.field(default_factory=lambda: EVENTS)

    def message(self, folder):
        path = write(folder / self.name, self.data())
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            with pytest.raises((ValueError, UserWarning)) as told:
                self.read(path, **self.given)
        return str(told.value)


def named(format):
    return {"format": format}


TABLE = [
    # ATIS
    Advice("This is text.*format='text'", "a.bin", lambda: formats.text(EVENTS), named("text")),
    Advice("This is text.*format='text'", "a.bin", lambda: formats.text(EVENTS), named("text"), named("atis")),
    Advice("go back.*format='atis'", "a.bin", lambda: formats.atis(BACKWARDS), named("atis"), events=BACKWARDS),
    # AEDAT 1.0
    Advice("no #!AER-DAT line.*format=", "a.aedat", lambda: formats.atis(EVENTS), named("atis")),
    Advice(
        "from a Retina.*format='aedat1-dvs128'",
        "a.aedat",
        lambda: formats.aedat1(EVENTS, b"#!AER-DAT1.0\r\n# AEChip: Retina\r\n"),
        named("aedat1-dvs128"),
    ),
    Advice("bit 15.*format='aedat1-dvs128'", "a.aedat", with_external_events, named("aedat1-dvs128")),
    Advice(
        "only part.*format='aedat1-dvs128'",
        "a.aedat",
        lambda: formats.aedat1(CORNER, b""),
        named("aedat1-dvs128"),
        events=CORNER,
    ),
    Advice(
        "another version.*format=", "a.aedat", lambda: formats.aedat2(EVENTS), named("aedat2"), named("aedat1-dvs128")
    ),
    # AEDAT 2.0
    Advice(
        "1.0, not 2.0.*format='aedat1'", "a.aedat", lambda: formats.aedat1(EVENTS), named("aedat1"), named("aedat2")
    ),
    Advice(
        "names a .*DVS128, but.*format='aedat2-davis'",
        "a.aedat",
        lambda: formats.aedat2(EVENTS, "DAVIS240C").replace(b"DAVIS240C", b"DVS128"),
        named("aedat2-davis"),
    ),
    Advice(
        "names a .*DAVIS240C, but.*format='aedat2-dvs128'",
        "a.aedat",
        lambda: formats.aedat2(EVENTS).replace(b"DVS128", b"DAVIS240C"),
        named("aedat2-dvs128"),
    ),
    Advice("unknown.*format='aedat2-davis'", "a.aedat", lambda: formats.aedat2(EVENTS, "New"), named("aedat2-davis")),
    Advice(
        "no chip, and its addresses.*format='aedat2-dvs128'",
        "a.aedat",
        lambda: with_stray_bits(formats.aedat2(EVENTS, named=False)),
        named("aedat2-dvs128"),
    ),
    Advice(
        "only part.*format='aedat2-dvs128'",
        "a.aedat",
        lambda: formats.aedat2(CORNER, named=False),
        named("aedat2-dvs128"),
        events=CORNER,
    ),
    Advice("whole AEDAT 2.0.*format=", "a.aedat2", lambda: formats.atis(EVENTS), named("atis")),
    # AEDAT 3.1 and 4, and Event Stream
    Advice("several cameras.*source=1", "a.aedat", two_sources, {"source": 1}, read=as_aedat3),
    Advice("whole AEDAT 3.1.*format=", "a.aedat3", lambda: formats.atis(EVENTS), named("atis")),
    Advice("several cameras.*camera=0", "a.aedat4", lambda: formats.aedat4(EVENTS, OTHERS), {"camera": 0}),
    Advice("whole AEDAT 4.*format=", "a.aedat4", lambda: formats.atis(EVENTS), named("atis")),
    Advice("is wrong.*index=True", "a.aedat4", with_wrong_count, {"index": True}, read=by_window, events=MANY),
    Advice(
        "wrong times.*index=True",
        "a.aedat4",
        lambda: aedat4.davis(HIDDEN_STEP),
        {"index": True},
        read=by_window,
        events=by_time(HIDDEN_STEP),
    ),
    Advice("whole Event Stream.*format=", "a.es", lambda: formats.atis(EVENTS), named("atis")),
    # DAT and RAW
    Advice("no header.*format='dat2'", "a.dat", lambda: formats.dat(EVENTS, 2, bare=True), named("dat2")),
    Advice("no header.*format='dat1'", "a.dat", lambda: formats.dat(EVENTS, 1, bare=True), named("dat1")),
    Advice("whole DAT.*format=", "a.dat", lambda: formats.header("date today") + headless(formats.evt2), named("evt2")),
    Advice(
        "step back.*index=True",
        "a.dat",
        lambda: formats.dat(LONG),
        {"index": True},
        read=by_window,
        events=by_time(LONG),
    ),
    Advice("its encoding.*format='evt2'", "a.raw", lambda: headless(formats.evt2), named("evt2")),
    Advice("its encoding.*format=.*'evt21'", "a.raw", lambda: headless(formats.evt21), named("evt21")),
    Advice("its encoding.*format=.*'evt3'", "a.raw", lambda: headless(formats.evt3), named("evt3")),
    # ROS bags
    Advice("several topics.*topic=.*'/dvs/events'", "a.bag", bag, {"topic": "/dvs/events"}),
    Advice("no events on.*topic=.*'/dvs/events'", "a.bag", bag, {"topic": "/dvs/events"}, {"topic": "/absent"}),
    Advice(
        "middle of a word.*topic=",
        "a.bag",
        lambda: bag(damaged=True),
        {"topic": "/dvs/events"},
        {"topic": "/other/events"},
    ),
    Advice("not a ROS 1 bag.*format=", "a.bag", lambda: formats.atis(EVENTS), named("atis")),
    # ZIP
    Advice(
        "several recordings.*member=.*a.bin",
        "a.zip",
        lambda: zipped({"a.bin": formats.atis(EVENTS), "b.bin": formats.atis(OTHERS)}),
        {"member": "a.bin"},
    ),
    Advice(
        "no recording 'b.bin'.*member=.*a.bin",
        "a.zip",
        lambda: zipped({"a.bin": formats.atis(EVENTS)}),
        {"member": "a.bin"},
        {"member": "b.bin"},
    ),
    Advice(
        "Unpack it.*format=",
        "a.zip",
        lambda: zipped({"a.unknown": formats.atis(BACKWARDS)}),
        named("atis"),
        read=unpacked,
        events=BACKWARDS,
    ),
    Advice(
        "format='atis'. Unpack the ZIP archive first",
        "a.zip",
        lambda: zipped({"a.bin": formats.atis(BACKWARDS)}),
        named("atis"),
        read=unpacked,
        events=BACKWARDS,
    ),
    Advice("whole ZIP.*format=", "a.zip", lambda: formats.atis(EVENTS), named("atis")),
    # The readers
    Advice("Neither.*format=.*atis", "a.unknown", lambda: formats.atis(EVENTS), named("atis")),
    Advice("replace=True", "a.es", lambda: formats.atis(EVENTS), {"replace": True}, read=after_registering),
    Advice(
        "storage_options=",
        "a.bin",
        lambda: formats.atis(EVENTS),
        {"storage_options": {"token": "x"}},
        {"token": "x"},
        read=from_a_store,
    ),
    Advice(
        "left unknown.*sensor_size=",
        "a.dat",
        lambda: formats.dat(EVENTS, size=(64, 64)),
        {"sensor_size": (128, 100, 2)},
        read=by_window,
    ),
    Advice(
        "They are few.*sensor_size=",
        "a.dat",
        lambda: formats.dat(ONE_STRAY, size=(128, 100)),
        {"sensor_size": (256, 100, 2)},
        read=by_window,
        events=ONE_STRAY,
    ),
]


@pytest.fixture(autouse=True)
def every_file_is_large(monkeypatch):
    """Only a large file is searched without an index."""
    monkeypatch.setattr(indexed, "SMALLEST_STORED_BYTES", 0)


@pytest.mark.parametrize("advice", TABLE, ids=lambda advice: advice.says)
@pytest.mark.filterwarnings("error::UserWarning")
def test_the_suggested_argument_reads_the_file(advice, tmp_path):
    message = advice.message(tmp_path)
    assert re.search(advice.says, message)
    for argument in advice.remedy:
        assert f"{argument}=" in message
    events = advice.read(tmp_path / advice.name, **(advice.given | advice.remedy))
    assert_same(events, advice.events)


def texts_that_name_an_argument(path):
    """Yield each fixed part of a module's strings that has a word such as `format=`. Docstrings are left out."""
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
        if is_text and node not in docstrings and re.search(r" [a-z_]+=", node.value):
            yield node.value


def test_the_table_has_every_such_message(tmp_path_factory):
    messages = "\n".join(advice.message(tmp_path_factory.mktemp("advice")) for advice in TABLE)
    paths = [path for pattern in MODULES for path in Path(io.__file__).parent.glob(pattern)]
    texts = [text for path in paths for text in texts_that_name_an_argument(path)]
    assert len(texts) > 20
    assert [text for text in texts if text not in messages] == []
