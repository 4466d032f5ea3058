"""The manual's recipes, on synthetic archives in the real layouts."""

import functools
from pathlib import Path

import numpy as np
import pytest
import torch

import tonicdp
from fixtures import datasets as copies
from fixtures import formats
from fixtures.archives import write, zip_bytes
from fixtures.events import make, random_events
from fixtures.recipes import IMPORTS, RECIPES
from tonicdp.datasets import CIFAR10DVS, SHD

SHAPES = {
    "TET": (10, 2, 48, 48),
    "NDA": (10, 2, 48, 48),
    "Spikformer": (16, 2, 128, 128),
    "EventMix": (10, 2, 48, 48),
    "SNN-delays": (121, 140),
    "sparch": (100, 700),
    "Event-SSM": (8192,),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    for label, name in enumerate(copies.CIFAR):
        members = {
            f"{name}/cifar10_{name}_{n}.aedat": formats.aedat2(random_events(10 * label + n, 400, (128, 128, 2), 10**6))
            for n in {0: (*range(9), 950), 1: (2, 10, 950)}.get(label, (2,))  # Ten, so that a tenth can be tested on.
        }
        write(folder / f"data/CIFAR10DVS/{name}.zip", zip_bytes(members))
    trains = copies.spike_trains([2000] * 9, 700, "f2")
    write(folder / "data/SHD/shd_train.h5", copies.heidelberg_file(trains, range(9)))
    return folder


@pytest.fixture
def run(folder, monkeypatch):
    monkeypatch.chdir(folder)

    def run(name, **options):
        """With batches of four, so that there are several."""
        exec(IMPORTS, scope := {})
        scope |= {kind.__name__: functools.partial(kind, download=False, verify=False) for kind in (CIFAR10DVS, SHD)}
        exec(
            RECIPES[name],
            scope | {"Loader": lambda pipe, _, **own: made.append(tonicdp.Loader(pipe, 4, **own, **options))},
        )
        return made[-1]

    made = []
    return run


def test_every_recipe_is_run_and_is_short():
    other_tests = "".join(path.read_text("utf-8") for path in Path(__file__).parent.glob("recipes/test_*.py"))
    assert [name for name in RECIPES if name not in SHAPES and f'"{name}"' not in other_tests] == []
    assert max(len(code.splitlines()) for code in RECIPES.values()) < 10


@pytest.mark.parametrize("name", SHAPES)
def test_a_recipe_gives_the_same_batches_for_any_workers_and_after_a_resume(run, name):
    loader, broken, resumed = run(name), run(name, num_workers=2), run(name, num_workers=2, method="process")
    batches, first = [*loader, *loader], next(iter(broken))
    resumed.load_state_dict(broken.state_dict())
    torch.testing.assert_close([first, *resumed, *resumed], batches, rtol=0, atol=0)
    x = batches[0][0]["tokens"] if name == "Event-SSM" else batches[0][0]
    assert x.shape == (4, *SHAPES[name]) and x.max() > 0
    assert [line for line in loader.explain().splitlines() if "python" in line] == []


def test_sparchs_frames_are_those_of_its_rule_for_every_time_that_the_files_hold(run):
    seconds = np.arange(2**14, dtype=np.uint16).view(np.float16).astype(float)
    seconds = seconds[seconds < 1.4]
    spikes = tonicdp.as_pipe([(make(np.rint(seconds * 1e6).astype(int), 0, None, 1), 0)])
    spikes.sensor_size = SHD.sensor_size
    counts = spikes.map(run("sparch").pipe.fn)[0][0][:, 0]
    assert counts.tolist() == np.bincount(1 + (99 * seconds / 1.4).astype(int), minlength=100).tolist()
