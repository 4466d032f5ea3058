"""What a cache's key notices. Each edit changes sample 1 alone, which the three recomputed samples do not show."""

import contextlib
import functools
import importlib
import os
import random
import subprocess
import sys
import types

import numpy as np
import pytest
import torch

from fixtures import formats
from fixtures.archives import write
from fixtures.events import make
from fixtures.functions import Listed
from tonicdp import MultiDataset, transforms
from tonicdp.compat import transforms as compat
from tonicdp.datasets import EventFolder

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")

PRELUDE = """
import collections, concurrent.futures, contextvars, dataclasses, enum, functools, logging, multiprocessing
import operator, pathlib, struct, sys, threading, weakref
import numpy as np, torch, tonicdp
def having(holder, n):
    holder.n = n
    return holder
"""

# Each is a program that makes `o`, and an expression of `o` that gives the number in place of `$`.
STATE = [
    ("class A:\n __slots__ = 'n'\no = having(A(), $)", "o.n"),
    ("class A:\n __slots__ = 'n', '__dict__'\no = having(A(), $)", "o.n"),
    ("class A:\n __slots__ = 'n'\nclass B(A): pass\no = having(B(), $)", "o.n"),
    ("class A:\n __slots__ = 'n', 'me'\no = having(A(), $)\no.me = o", "o.me.n"),
    ("class A:\n __slots__ = 'n'\n def __getstate__(self): return 1\no = having(A(), $)", "o.n"),
    *(
        (f"class A({base}): pass\no = having(A(), $)", "o.n")
        for base in ("list", "dict", "tuple", "set", "str", "int", "bytes", "property", "threading.local")
    ),
    *((f"class A(collections.{base}): pass\no = having(A(), $)", "o.n") for base in ("Counter", "defaultdict")),
    *((f"class A({base}): pass\no = A([$])", "max(o)") for base in ("set", "bytes", "collections.deque", "list")),
    *((f"class A({base}): pass\no = A($)", "o") for base in ("str", "int", "float")),
    ("class A(np.ndarray): pass\no = having(np.zeros(1).view(A), $)", "o.n"),
    ("class A(torch.Tensor):\n n = $\no = torch.zeros(1).as_subclass(A)", "o.n"),
    ("o = np.ma.array([999999] * 5, mask=np.arange(5) < $)", "o.mask.sum()"),
    ("o = collections.defaultdict(lambda: $)", "o[0]"),
    ("o = having(collections.OrderedDict(), $)", "o.n"),
    ("o = collections.deque(maxlen=$)", "o.maxlen"),
    ("o = enum.IntEnum('E', 'a b c d')($)", "o"),
    ("o = dataclasses.make_dataclass('D', ['n'], slots=True, frozen=True)($)", "o.n"),
    ("o = collections.namedtuple('P', 'n', defaults=[$])", "o().n"),
    ("@dataclasses.dataclass\nclass A:\n n: int = $", "A().n"),
    ("import typing\nclass A(typing.NamedTuple):\n n: int = $\n def g(self) -> int: return self.n", "A().g()"),
    ("def g(n): return n\no = functools.update_wrapper(functools.partial(g, $), g)", "o()"),
    ("class A(functools.partial): pass\no = A(int, $)", "o()"),
    ("class A:\n def g(self, n): return n\n h = functools.partialmethod(g, $)\no = A()", "o.h()"),
    ("class A:\n p = property(None, lambda self, to: to.append($))", "setattr(A(), 'p', to := []) or to[0]"),
    ("class A:\n @staticmethod\n def g(): return $", "A.g()"),
    ("class A:\n @classmethod\n def g(cls): return $", "A().g()"),
    ("class M(type):\n n = $\nclass A(metaclass=M): pass", "A.n"),
    ("o = functools.singledispatch(lambda _: 0)\no.register(int, lambda _: $)", "o(1)"),
    ("class W:\n def __call__(self): return self.n\no = having(functools.wraps(having)(W()), $)", "o()"),
    ("o = np.vectorize(lambda n: n, otypes=['u1' if $ == 3 else 'u2'])", "2 + o(1).itemsize"),
    ("import numba\no = numba.njit(lambda: $)", "o.py_func()"),
    ("o = {0: $}.get", "o(0)"),
    ("o = operator.itemgetter($)", "o(range(9))"),
    ("o = struct.Struct('$b')", "o.size"),
    ("o = memoryview(bytes([$]))", "o[0]"),
    ("o = contextvars.ContextVar('o', default=$)", "o.get()"),
    ("o = np.random.default_rng($)", "o.bit_generator.seed_seq.entropy"),
    ("o = torch.Generator().manual_seed($)", "o.initial_seed()"),
    ("class A: pass\nkept = having(A(), $)\no = weakref.ref(kept)", "o().n"),
    ("class A: pass\no = frozenset([having(A(), $)])\nnext(iter(o)).among = o", "next(iter(o)).n"),
    ("class A(tonicdp.transforms.Denoise): pass\no = A(5)\nvars(o)['_n'] = $", "o._n"),
    ("o = $\nfor _ in range(120): o = [o]", "str(o).strip('[]')"),
    ("a, b = (lambda: 3), (lambda: 4)\no = [a, b, {3: a, 4: b}[$]]", "o[2]()"),
    ("a, b = [[3]], {0: [4]}\no = [a, b, {3: a, 4: b}[$]]", "o[2][0][0]"),
    ("import math\no = {3: pow, 4: math.pow}[$]", "3 + isinstance(o(1, 1), float)"),
    ("(p := folder / 'n.txt').exists() and p.read_text() == '$' or p.write_text('$')", "p.read_text()"),
    ("class A:\n def cache_key(self): return sys.argv[-1]\nsys.argv[-1] = '$'\no = A()", "o and sys.argv[-1]"),
]

# Programs that make an `o` which pickle refuses, in whole or in part, and which decides no sample.
MACHINERY = [
    "o = threading.Lock(), threading.RLock(), threading.Event(), threading.Condition(), threading.local()",
    "o = multiprocessing.Lock(), multiprocessing.Value('i')",
    "o = logging.getLogger('mine'), logging.StreamHandler(), sys.stderr",
    "o = concurrent.futures.ThreadPoolExecutor(1)",
    "o = (folder / 'log').open('a')\no.close()",
    "class A:\n def __getstate__(self): return {}\no = having(A(), (n for n in 'a'))",
    "class A(tonicdp.pipes.Pipe):\n def cache_key(self, index): pass\no = A()",
]


def folders(directory):
    return sorted(directory.glob("tonicdp-cache-*"))


def chain(program, expression, folder=None):
    scope = {"__name__": "__main__", "folder": folder}
    exec(f"{PRELUDE}{program}\ndef f(i): return int({expression}) if i == 1 else 0", scope)
    return Listed(range(5)).map(scope["f"])


@pytest.mark.parametrize(("program", "expression"), STATE)
def test_state_of_any_kind_is_in_the_key(program, expression, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["program"])
    for number in 3, 4, 4:
        assert chain(program.replace("$", str(number)), expression, tmp_path).cache(tmp_path)[1] == number
    assert len(folders(tmp_path)) == 2


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch can no longer script a module")
def test_a_scripted_module_counts_by_its_code_and_values(tmp_path):
    for number in 3, 4:
        program = f"o = torch.jit.script(torch.nn.Threshold(0.5, {number}.0))"
        assert chain(program, "o(torch.zeros(1))").cache(tmp_path)[1] == number
        program = f"o = torch.nn.Sequential(torch.nn.PReLU(init={-number}))\no = torch.jit.script(o)"
        assert chain(program, "o(-torch.ones(1)).item()").cache(tmp_path)[1] == number


@pytest.mark.parametrize("program", MACHINERY)
def test_locks_and_logs_do_not_stand_in_the_way(program, tmp_path):
    assert chain(program, "o is not None", tmp_path).cache(tmp_path)[1] == 1


def test_an_open_file_counts_by_what_it_holds(tmp_path):
    h5py = pytest.importorskip("h5py")

    def reading(read, file):
        return Listed(range(5)).map(lambda i: int(read(file)) if i == 1 else 0).cache(tmp_path)[1]

    for number in 3, 40:
        with write(tmp_path / "n.txt", b"%d" % number).open() as file:
            assert reading(lambda file: file.read(), file) == number
        with h5py.File(tmp_path / "n.h5", "w") as file:
            file["n"] = np.zeros(number)
        with h5py.File(tmp_path / "n.h5") as file:
            assert reading(len, file["n"]) == number


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        ("o = {'draws': (n for n in 'ab')}", "fn -> global o -> key 0 .*draws.*: pickle cannot save a generator"),
        ("import hashlib\no = {hashlib.md5()}", "global o.*pickle cannot save"),
        ("o = 0\nfor _ in range(5000): o = [o]", "global o.*nested more than 200 deep"),
    ],
)
def test_what_cannot_be_described_is_refused_until_it_has_a_key(program, reason, tmp_path):
    pipe = chain(program, "o is not None")
    with pytest.raises(TypeError, match=f"{reason}.*cache\\(key=...\\)"):
        pipe.cache(tmp_path)
    assert not folders(tmp_path)
    assert list(pipe.cache(tmp_path, key="mine").in_memory()) == [0, 1, 0, 0, 0]


def test_a_given_key_replaces_the_description_but_not_the_checks(tmp_path):
    def stored(values, key):
        return list(Listed(values).cache(tmp_path, key=key))

    assert stored([0, 1, 2, 3, 4], "a") == stored([0, 9, 2, 3, 4], "a") == [0, 1, 2, 3, 4]
    for values, key in ([0, 9, 2, 3, 4], "b"), ([0, 1, 2, 3, 9], "a"), ([0, 1, 2, 2, 3, 4], "a"):
        assert stored(values, key) == values
    with pytest.raises(ValueError, match="draws random numbers"):
        Listed(range(5)).map(lambda _: random.random()).in_memory(key="a")
    with pytest.raises(TypeError, match="key must be a text"):
        stored([0], 1)


def test_any_mix_of_repeated_pipes_gets_its_own_samples(tmp_path):
    chance, (a, b, end) = random.Random(0), (Listed([(np.array([n]), n)] * 3) for n in range(3))
    pipes = a, b, a.map(lambda sample: (sample[0] + 5, 5)), b.subset([0, 1, 2])
    for _ in range(16):
        mix = MultiDataset(*pipes, end, *chance.choices(pipes, k=2), end)
        assert [sample[1] for sample in mix.cache(tmp_path)] == [sample[1] for sample in mix]


@pytest.mark.parametrize(
    "body",
    [
        "from .config import N; return N",
        "from . import config; return config.N",
        "from lab.config import N as M; return M",
        "import lab.config; return lab.config.N",
        "import lab.config as settings; return settings.N",
        "import lab.other; return lab.TOP",
        "import importlib; return importlib.import_module('lab.config').N",
        "import importlib; return importlib.import_module('.config', __package__).N",
        "from lab import config as settings; return getattr(settings, 'N')",
        "from lab.space.config import N; return N",
        "from colorsys import N; return N",
    ],
)
def test_an_import_in_a_branch_that_no_probe_takes(body, tmp_path, monkeypatch):
    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] in ("lab", "colorsys")]:
            del sys.modules[name]

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write(tmp_path / "lab/steps.py", f"def f(i):\n if i == 1: {body}\n return 0".encode())
    try:
        for number in 3, 4, 4:
            for name in "lab/config.py", "lab/space/config.py", "colorsys.py":
                write(tmp_path / name, b"N = %d" % number)
            write(tmp_path / "lab/__init__.py", b"TOP = %d" % number), write(tmp_path / "lab/other.py", b"")
            forget(), importlib.invalidate_caches()
            assert Listed(range(5)).map(importlib.import_module("lab.steps").f).cache(tmp_path)[1] == number
    finally:
        forget()
    assert len(folders(tmp_path)) == 2


def test_a_users_module_counts_whole(tmp_path):
    settings = types.ModuleType("settings")
    settings.draws = (n for n in "ab")
    name = "".join(["nu", "mber"])
    for settings.number in 3, 4, 4:
        assert Listed(range(5)).map(lambda i: vars(settings)[name] * (i == 1)).cache(tmp_path)[1] == settings.number
    assert len(folders(tmp_path)) == 2
    with pytest.raises(TypeError, match="settings.draws: pickle cannot save a generator"):
        Listed(range(5)).map(lambda i: settings.draws is None).cache(tmp_path)


def test_an_import_that_no_source_shows_asks_for_a_key(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(write(tmp_path / "my_settings.py", b"N = 3").parent)
    with pytest.raises(TypeError, match="may import my_settings.*key="):
        chain("def g():\n import my_settings\n return my_settings.N", "g()").cache(tmp_path)
    assert chain("def g():\n import math\n return math.isqrt(9)", "g()").cache(tmp_path)[1] == 3


@pytest.mark.parametrize(
    ("program", "expression"),
    [
        ("name = 'n.txt'", "pathlib.Path(name).read_text()"),
        ("", "pathlib.Path('n.txt').read_text()"),
        ("names = {'n.txt': 0}", "pathlib.Path(min(names)).read_text()"),
        ("names = np.array(['n.txt'])", "pathlib.Path(names[0]).read_text()"),
        ("o = functools.partial(np.loadtxt, 'n.txt')", "o()"),
    ],
)
def test_a_file_that_is_named_by_text_counts(program, expression, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in 3, 40:
        write(tmp_path / "n.txt", b"%d" % number)
        assert [chain(program, expression).cache(tmp_path)[1] for _ in range(2)] == [number, number]
    assert len(folders(tmp_path)) == 2


def test_a_cached_property_counts_whether_or_not_it_was_read(tmp_path):
    class Scale:
        @functools.cached_property
        def factors(self):
            return [1] * 5

        def __call__(self, i):
            return i * self.factors[i]

    scale = Scale()
    for _ in range(2):
        Listed(range(5)).map(scale).cache(tmp_path)
    assert len(folders(tmp_path)) == 1
    scale.factors = [1, 7, 1, 1, 1]
    assert Listed(range(5)).map(scale).cache(tmp_path)[1] == 7


SCRIPT = """
import dataclasses, enum, pathlib, sys, time
import torch
from tonicdp.datasets import SyntheticNMNIST
from tonicdp.transforms import Compose, Denoise, ToFrame
{unrelated}
STARTED = time.time()
Hand = enum.Enum("Hand", "LEFT RIGHT BOTH")

@dataclasses.dataclass
class Step:
    names: set
    weights: torch.Tensor

    def __call__(self, sample):
        assert pathlib.Path(__file__).exists() and "a" in {{"a", "b", "c"}}
        return sample[0], len(self.names)

word = "some word"
names = {{*Hand, "x", "y", (word, {word})}}
frames = Compose([Denoise(9999), ToFrame(n_time_bins=2)])
pipe = SyntheticNMNIST("data", n_samples=10).map(frames).map(Step(names, torch.ones(2)))
{reading}
pipe.cache("cache")
"""


def test_the_key_is_the_same_in_every_process_and_after_an_unrelated_edit(tmp_path):
    scripts = [
        SCRIPT.format(unrelated="", word="word", reading=""),
        SCRIPT.format(
            unrelated="\nLEARNING_RATE = 0.1\n",
            word="' '.join(['some', 'word'])",
            reading="pipe.__getitems__([1, 2]), pipe[3], pipe.targets",
        ),
    ]
    for seed, script in enumerate(scripts):
        path = write(tmp_path / "train.py", script.encode())
        subprocess.run([sys.executable, path], cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": str(seed)}, check=True)
    assert len(folders(tmp_path / "cache")) == 1


def test_compat_and_core_transforms_of_one_name_keep_apart(tmp_path):
    for number in range(5):
        write(tmp_path / f"data/a/{number}.bin", formats.atis(make([5 if number == 1 else 500, 900], [0, 3])))
    data = EventFolder(tmp_path / "data")
    core, legacy = data.map(transforms.Denoise(100)), data.map(compat.Denoise(100))
    assert [len(pipe.cache(tmp_path)[1][0]) for pipe in (core, legacy)] == [0, 1]


@pytest.mark.parametrize("program", ["from numpy.random import default_rng as o", "o = np.random.rand"])
def test_a_compiled_function_can_be_described(program, tmp_path):
    pipe = chain(program, "o is not None")
    assert list(pipe.cache(tmp_path)) == list(pipe)


def test_a_function_that_pickle_could_not_find_by_name_is_refused_on_disk_and_kept_apart_in_memory(tmp_path):
    first, second = (chain(f"o = np.frompyfunc(lambda v: v + {n}, 1, 1)", "o(0)") for n in (1, 2))
    with pytest.raises(TypeError, match="key="):
        first.cache(tmp_path)
    kept = first.in_memory(), second.in_memory()
    assert [list(each) for each in kept] == [list(first), list(second)]


def test_an_open_npz_file_is_described_or_refused_by_name(tmp_path):
    np.savez(tmp_path / "a.npz", n=3)
    pipe = chain(f"o = np.load({str(tmp_path / 'a.npz')!r})", "int(o['n'])")
    assert list(pipe.cache(tmp_path, key="a")) == list(pipe)
    with contextlib.suppress(TypeError):
        assert list(pipe.cache(tmp_path)) == list(pipe)
