import collections
import errno
import gc
import itertools
import os
import pickle
import random
import signal
import subprocess
import sys
import time
import types

import numpy as np
import pytest
import torch

from fixtures import formats
from fixtures.archives import write, write_nmnist
from fixtures.events import make, random_events
from fixtures.functions import Listed, Logged
from tonicdp import Loader, MultiDataset, rng
from tonicdp.datasets import NMNIST, EventFolder
from tonicdp.pipes.cache import store
from tonicdp.transforms import Denoise, DropEvent, RandomFlipLR, ToFrame, ToTensor

SENSOR = (34, 34, 2)
Point = collections.namedtuple("Point", "x y")


def assert_identical(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, torch.Tensor):
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    elif isinstance(expected, np.ndarray | np.generic):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert repr(actual.tolist()) == repr(expected.tolist())
    elif isinstance(expected, tuple | list | dict):
        items = (value.items() if isinstance(value, dict) else value for value in (actual, expected))
        for pair in zip(*items, strict=True):
            assert_identical(*pair)
    else:
        assert repr(actual) == repr(expected)


def folders(directory):
    return sorted(directory.glob("tonicdp-cache-*"))


@pytest.fixture
def logged(tmp_path):
    return Listed([(random_events(seed), seed) for seed in range(100)]).map(Logged(tmp_path / "log"))


def test_what_went_in_comes_out(tmp_path):
    sparse = np.zeros((9, 20), np.float32)
    sparse[3, :4] = -0.0, np.nan, 0.5, 7
    padded = np.zeros(2, {"names": ["t", "x"], "formats": [">u8", "2i2"], "offsets": [0, 12], "itemsize": 24})
    values = [
        *(None, True, 7, 2**80, -0.0, float("nan"), "caté\ud800", b"cat", np.int16(3), np.str_("a"), (1,), [1, [2]]),
        *(
            tuple(range(12)),
            {"a": {1: None, (2, 3): "b"}},
            collections.OrderedDict(b=1),
            np.array(2.5),
            np.zeros((0, 3)),
        ),
        *(sparse, sparse.T, sparse > 0, np.eye(30, dtype=np.float16), -np.eye(30, dtype=int), np.array(["a", "bc"])),
        *(torch.ones(2, 3), torch.tensor(4), torch.eye(9).to_sparse(), torch.eye(20, dtype=torch.bfloat16)),
        *(make([]), make([9, 3], -4, 7, -1), make([1, 2], 699, None), make([1], t_type=np.uint64)),
        *(
            make([-(2**63), 2**63 - 1]),
            make([0, 2**62, -(2**62)]),
            make([2**63 - 1, -(2**63)], 1),
            make([0, 2**40], [0, 999]),
        ),
    ]
    samples = [(value, Point(value, 1)) for value in values]
    assert_identical(list(Listed(samples).cache(tmp_path)), samples)
    read = Listed([padded]).cache(tmp_path)[0]
    assert read.dtype == padded.dtype and read.flags.writeable
    with pytest.raises(TypeError, match="sample 0.*cannot store this set"):
        Listed([({1}, 0)]).cache(tmp_path)


def test_events_of_any_range_survive_packing(tmp_path):
    sizes = np.random.default_rng(0).integers(1, 20, (60, 3)).tolist()
    samples = [random_events(t, 50, (2**x, 2**y, 2), 4**t, 10**15) for x, y, t in sizes]
    assert_identical(list(Listed(samples).cache(tmp_path)), samples)


@pytest.mark.parametrize("options", [{}, {"batch_first": False}, {"dtype": torch.uint8}, {"dtype": torch.float16}])
def test_cached_frames_give_the_same_batches_from_little_disk(dataset, tmp_path, options):
    frames = dataset.map(ToFrame(SENSOR, time_window=1_000))
    for pipe in frames.cache(tmp_path / "cache", num_workers=2), frames.map(ToTensor()).in_memory():
        for ours, plain in zip(Loader(pipe, 4, **options), Loader(frames, 4, **options), strict=True):
            assert_identical(ours, plain)
    assert sum(path.stat().st_size for path in (tmp_path / "cache").glob("*/*")) < 1_200 * len(dataset)
    assert (pipe.classes, pipe.targets.tolist()) == (dataset.classes, dataset.targets.tolist())


@pytest.mark.parametrize("windows", [{"time_window": 300, "overlap": 70}, {"n_time_bins": 4}, {"event_count": 9}])
@pytest.mark.parametrize("sensor", [(4, 3, 2), (300, 200, 2), (700, 1, 1)])
def test_frames_counted_from_packed_events(tmp_path, windows, sensor):
    recordings = [random_events(seed, 40, sensor, 4**seed) for seed in range(1, 7)]
    recordings += [random_events(0, 40, sensor)[::-1], make([]), make([1], 3, 0, 1), make([2, 5], 1, 0, -1)]
    if "time_window" not in windows:
        recordings[0]["t"][-1] = 2**40
    flat = [make(each["t"], each["x"], None) for each in recordings]
    pipe = Listed([(events, 0) for events in (flat if sensor[1] == 1 else recordings)])
    to_frames, cached = ToFrame(sensor, **windows), pipe.cache(tmp_path)
    mixed = MultiDataset(cached, pipe.cache(tmp_path / "another")).subset([0, 11, 2, 13, 4, 15, 6, 17, 8, 9])
    for source, batch_first in itertools.product((cached, mixed), (True, False)):
        loaders = (Loader(each.map(to_frames), 3, batch_first=batch_first) for each in (source, pipe))
        assert_identical(*map(list, loaders))
    with pytest.raises(ValueError, match="sample 0.*off the sensor"):
        list(Loader(cached.map(ToFrame((2, *sensor[1:]), **windows)), 3))


def test_another_argument_split_or_file_gives_fresh_values(dataset, recordings, tmp_path):
    for bins in 2, 5, 2:
        assert len(dataset.map(ToFrame(SENSOR, n_time_bins=bins)).cache(tmp_path)[1][0]) == bins
    assert len(folders(tmp_path)) == 2
    for indices in [0, 1, 2, 3, 4], [0, 3, 2, 1, 4]:
        assert [events["t"][0] for events, _ in dataset.subset(indices).cache(tmp_path)] == indices
    dataset.cache(tmp_path)
    list(recordings.values())[1]["x"] = 0
    write_nmnist(tmp_path, recordings)
    assert not NMNIST(tmp_path, verify=False).cache(tmp_path)[1][0]["x"].any()


def test_a_file_rewritten_with_its_old_size_and_date(tmp_path):
    paths = [write(tmp_path / f"mine/a/{number}.bin", formats.atis(make([1]))) for number in range(9)]
    EventFolder(tmp_path / "mine").cache(tmp_path)
    before = paths[1].stat()
    time.sleep(0.02)  # The disk's clock has to tick.
    os.utime(write(paths[1], formats.atis(make([2]))), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert EventFolder(tmp_path / "mine").cache(tmp_path)[1][0]["t"] == 2


@pytest.mark.parametrize(
    "source",
    [
        "f = lambda i: {} if i == 1 else 0",
        "def f(i, n={}): return n * (i == 1)",
        "N = {}\ndef f(i): return N * (i == 1)",
        "N = np.array([{}])\ndef g(): return [int(n) for n in N][0]\ndef f(i): return g() * (i == 1)",
        "f = (lambda n: lambda i: n * (i == 1))({})",
        "import functools\nf = functools.partial(lambda n, i: n['a'] * (i == 1), dict(a={}))",
        "class A:\n  n = {}\nclass F(A):\n  def __call__(self, i): return self.n * (i == 1)\nf = F()",
        "import re\nP = re.compile('{}')\ndef f(i): return int(P.pattern) * (i == 1)",
        "import collections\nD = collections.defaultdict(int, [(1, {})])\ndef f(i): return D[i] * (i == 1)",
        "class D(dict): __getattr__ = dict.__getitem__\nd = D(n={})\ndef f(i): return d.n * (i == 1)",
        "settings.n = {}\ndef f(i, held=[settings]): return held[0].n * (i == 1)",
        "import time\nreal = time.time()\ndef f(i): return i.real * {} * (i == 1)",
        "settings.n = {}\ndef f(i): return settings.n * (i == 1)",
        "import functools\n@functools.cache\ndef f(i): return {} * (i == 1)",
        "import torch\nm = torch.nn.Threshold(0.5, {})\ndef f(i): return int(m(torch.zeros(1))) * (i == 1)",
    ],
)
def test_an_edit_that_the_recomputed_samples_would_miss(source, tmp_path):
    for number in 3, 4, 3:
        scope = {"__name__": "__main__", "np": np, "settings": types.ModuleType("settings")}
        exec(source.format(number), scope)
        assert Listed(range(9)).map(scope["f"]).cache(tmp_path)[1] == number
    assert len(folders(tmp_path)) == 2


def test_a_change_that_only_the_recomputed_samples_show(tmp_path, monkeypatch):
    for scale in "23":
        monkeypatch.setenv("SCALE", scale)
        assert Listed(range(9)).map(lambda i: i * int(os.environ["SCALE"])).cache(tmp_path)[1] == int(scale)


def test_a_changed_chain_repairs_nothing_and_targets_stay_as_stored(tmp_path):
    settings = {"step": 100}
    cached = Listed([(0, label) for label in range(9)]).map(lambda label: label + settings["step"], 1).cache(tmp_path)
    settings["step"] = 0
    assert cached.targets.tolist() == list(range(100, 109))
    (folders(tmp_path)[0] / "records").write_bytes(b"")
    with pytest.raises(ValueError, match="chain has changed"):
        cached[1]


def test_a_draw_that_the_probes_miss_is_refused_too(tmp_path):
    with pytest.raises(ValueError, match="draws random numbers"):
        Listed(range(9)).map(lambda i: np.random.rand() if i == 1 else 0).cache(tmp_path)


def test_counting_calls_does_not_count_as_a_change(tmp_path):
    calls = []
    for _ in range(2):
        Listed(range(50)).map(lambda i: calls.append(i) or i).cache(tmp_path)
    assert len(calls) == 50 + 6 + 3


def test_a_new_process_reuses_the_cache(dataset, tmp_path):
    script = f"""
from tonicdp.datasets import NMNIST
from tonicdp.transforms import Denoise
names = {{"a", "b", "c"}}
NMNIST({str(tmp_path)!r}, verify=False).map(Denoise(9)).map(lambda s: print("read") or (s, len(names))).cache("cache")
"""
    runs = (subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True) for _ in range(2))
    assert [run.stdout.count(b"read") for run in runs] == [len(dataset) + 6, 3]


def test_format_1_stays_readable(tmp_path):
    """Its bytes are pinned: later releases have to read what this one stored."""
    pipe = Listed([(make([5, 9], [1, 2]), 3)])
    record = pipe.cache(tmp_path)._codec.encode(pipe[0])
    outline = b'["container","tuple",["events",0,"xytp",2],3]'
    header = np.array([5, 1, 0, 1, 0, 1, 0, 0, 9, 2, 0, 1], "<i8").tobytes()
    assert record == b"\x2d" + bytes(7) + outline + bytes(3) + b"\x64" + bytes(7) + header + b"\0\0\x09\0" + bytes(4)
    assert (folders(tmp_path)[0] / "records").read_bytes() == record


@pytest.mark.parametrize(
    "draw",
    [
        *(RandomFlipLR(SENSOR, 0.001), lambda s: (s[0], rng().random() > 2), lambda s: (s[0], np.random.rand() > 2)),
        *(lambda s: (s[0], torch.rand(1)), lambda s: (s[0], random.random()), lambda s: (s[0], os.urandom(8))),
    ],
)
def test_a_random_transform_is_refused_unless_copies_are_asked_for(dataset, tmp_path, draw):
    with pytest.raises(ValueError, match="after the cache, or pass copies=n"):
        dataset.map(draw).cache(tmp_path / "cache")
    assert not (tmp_path / "cache").exists()
    np.random.seed(1)
    for _ in range(2):
        dataset.map(draw).cache(tmp_path / "cache", copies=2)
    assert len(folders(tmp_path / "cache")) == 1
    assert np.random.rand() == np.random.RandomState(1).rand()


def test_copies_are_frozen_and_later_stages_are_not(dataset, tmp_path):
    frozen = dataset.map(DropEvent(0.5)).cache(tmp_path, copies=3)
    assert len(frozen) == len(dataset)
    assert len({frozen[0][0].tobytes() for _ in range(99)}) == 3
    first, again = (next(iter(Loader(frozen, 23, seed=1, num_workers=n)))[0].t for n in (0, 2))
    assert torch.equal(first, again)
    after = dataset.map(lambda sample: ((sample[0],) * 2, 0)).map(Denoise(9_999)).cache(tmp_path).map(DropEvent(0.5))
    assert len({after[0][0][0].tobytes() for _ in range(9)}) == 9


def test_a_full_disk_loses_nothing_and_building_continues(logged, tmp_path, monkeypatch):
    write_all = store._write_all

    def fill_up(file, data):
        if file.tell() > 20_000:
            write_all(file, data[: len(data) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")
        write_all(file, data)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="cache.*No space.*continues"):
        patch.setattr(store, "_write_all", fill_up)
        logged.cache(tmp_path)
    cached = logged.cache(tmp_path)
    assert len(logged.fn.calls()) < 120
    assert_identical(list(cached), list(logged.source))


def test_building_continues_after_a_kill(logged, tmp_path, monkeypatch, fork):
    monkeypatch.setenv("KILL_AT", "70")
    process = fork.Process(target=logged.cache, args=(tmp_path,))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    monkeypatch.delenv("KILL_AT")
    assert_identical(list(logged.cache(tmp_path)), list(logged.source))
    assert len(logged.fn.calls()) < 120


def test_two_processes_split_the_work(logged, tmp_path, monkeypatch, fork):
    monkeypatch.setenv("PAUSE", "0.005")
    processes = [fork.Process(target=logged.cache, args=(tmp_path,)) for _ in range(2)]
    for process in processes:
        process.start()
    assert [process.join() or process.exitcode for process in processes] == [0, 0]
    shares = collections.Counter(logged.fn.calls())
    assert min(shares.values()) > 6 and shares.total() <= 100 + 2 * 6
    assert_identical(list(logged.cache(tmp_path)), list(logged.source))
    assert {path.name for path in folders(tmp_path)[0].glob("[!.]*")} == {"manifest.json", "records", "table"}


@pytest.mark.filterwarnings("ignore:The cache")
@pytest.mark.parametrize("name", ["records", "table", "manifest.json"])
@pytest.mark.parametrize("while_open", [False, True])
def test_damage_is_never_served(logged, tmp_path, name, while_open):
    chance, cached = random.Random(0), logged.cache(tmp_path)
    for damage in [*["flip"] * 8, "cut", "cut", "delete"]:
        path = folders(tmp_path)[0] / name
        at = chance.randrange(path.stat().st_size)
        with path.open("r+b") as file:
            byte = file.read()[at] ^ 1 << chance.randrange(8)
            file.seek(at)
            file.write(bytes([byte])) if damage == "flip" else file.truncate(at + 1)
        if damage == "delete":
            path.unlink()
        for (events, label), written in zip(
            cached if while_open else logged.cache(tmp_path), logged.source, strict=True
        ):
            assert (events.tobytes(), label) == (written[0].tobytes(), written[1])


def test_damage_is_reported_and_repaired(logged, tmp_path):
    cached = logged.cache(tmp_path)
    with (folders(tmp_path)[0] / "records").open("r+b") as file:
        file.write(b"\xff")
    with pytest.warns(UserWarning, match="damaged"):
        cached[0]
    reopened, calls = logged.cache(tmp_path), len(logged.fn.calls())
    assert reopened[0][1] == 0 and len(logged.fn.calls()) == calls


@pytest.mark.parametrize("context", ["fork", "spawn"] if sys.platform == "linux" else ["spawn"])
def test_workers_share_the_memory_which_goes_with_its_last_user(logged, context):
    first, second = logged.in_memory(), logged.in_memory()
    folder, calls = first._store.folder, len(logged.fn.calls())
    assert calls <= 100 + 2 * 6
    del first
    gc.collect()
    loader = Loader(second, 50, num_workers=1, method="process", multiprocessing_context=context, device="cpu")
    assert [label for _, labels in loader for label in labels.tolist()] == list(range(100))
    assert len(logged.fn.calls()) == calls
    pickled = pickle.dumps(second)
    del second, loader
    gc.collect()
    assert not folder.exists()
    assert pickle.loads(pickled)[7][1] == 7


def test_the_commands_touch_only_our_own_files(dataset, tmp_path, command):
    dataset.map(Denoise(5)).cache(tmp_path)
    theirs = [write(tmp_path / name, b"mine") for name in ("records", "tonicdp-cache-notes/table")]
    theirs.append(write(folders(tmp_path)[0] / "notes.txt", b"mine"))
    assert "23 of 23 records" in (listed := command("cache", "list", tmp_path)[1]) and "Denoise" in listed
    assert command("cache", "clear", tmp_path)[0] is None
    left = {path for path in tmp_path.rglob("*") if path.is_file()}
    assert left == {*theirs, tmp_path / "NMNIST/train.zip"}
