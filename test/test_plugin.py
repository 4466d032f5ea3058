"""The example of a package that extends ours. Its transforms are in the transforms' contract too."""

import ast
import functools
import importlib
import os
import struct
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

import tonicdp_lab as lab
from fixtures import formats
from fixtures.dataset_contract import Case, DatasetContract
from fixtures.datasets import Copy
from fixtures.events import assert_same, random_events
from fixtures.long_datasets import window
from tonicdp import Loader
from tonicdp.datasets import BOX_DTYPE
from tonicdp.io import decode_events

SOURCE = Path(lab.__file__)
SENSOR = lab.LabWalks.sensor_size
EVENTS = random_events(0, 301, SENSOR, 150_000)
BOXES = np.array([(60_000, 10, 20, 30, 40, 1, 1, 0), (120_000, 0, 0, 5, 5, 0, 1, 1)], BOX_DTYPE)


def lab_file(events):
    return (
        b"LAB1" + struct.pack("<HH", *SENSOR[:2]) + b"".join(struct.pack("<qHHB", t, x, y, p) for x, y, t, p in events)
    )


@functools.cache
def walks():
    files = {"hall.lab": lab_file(EVENTS), "hall_boxes.npy": formats.npy(BOXES)}
    samples = [window(EVENTS, "hall", end - 50_000, end, boxes=BOXES[BOXES["t"] == end]) for end in (60_000, 120_000)]
    return Case(
        lab.LabWalks, Copy(files, files, samples, {"sequences": "hall", "targets": "boxes", "window_us": 50_000})
    )


class TestItsDataset(DatasetContract):
    @pytest.fixture
    def case(self):
        return walks()


def test_it_is_short_and_uses_public_names_alone():
    tree = ast.parse(text := SOURCE.read_text("utf-8"))
    assert len(text.splitlines()) + len(SOURCE.with_name("pyproject.toml").read_text("utf-8").splitlines()) < 150
    assert not [node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute) and node.attr.startswith("_")]
    for node in tree.body:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("tonicdp"):
            assert {alias.name for alias in node.names} <= set(importlib.import_module(node.module).__all__)


def test_its_transforms_run_on_whole_batches_and_move_the_boxes(tmp_path):
    assert_same(decode_events(lab_file(EVENTS), format=lab.LAB), EVENTS)
    walks().place(tmp_path, walks().copy.files)
    loader = Loader(walks().open(tmp_path).map(lab.RandomHalfTurn(SENSOR, 1)).map(lab.ToSignedImage(SENSOR)), 2)
    [(x, target)] = loader
    for image, (events, _) in zip(x, walks().copy.samples, strict=True):
        expected = np.zeros((260, 346), "f4")
        np.add.at(expected, (events["y"], events["x"]), 2 * events["p"] - 1)
        assert torch.equal(image[0], torch.tensor(expected).flip(0, 1))
    assert (target["boxes"]["x"].tolist(), target["boxes"]["y"].tolist()) == ([[306], [341]], [[200], [255]])
    ways = dict(line.split()[:2] for line in loader.explain().splitlines())
    assert ways["RandomHalfTurn"] == ways["ToSignedImage"] == "batched"


def test_once_it_is_installed_the_commands_see_it(tmp_path):
    project = tomllib.loads(SOURCE.with_name("pyproject.toml").read_text("utf-8"))["project"]
    (installed := tmp_path / "site/tonicdp_lab-1.0.dist-info").mkdir(parents=True)  # What pip would write.
    (installed / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: 1.0\n")
    groups = project["entry-points"].items()
    lines = [line for group, entries in groups for line in (f"[{group}]", *map("=".join, entries.items()))]
    (installed / "entry_points.txt").write_text("\n".join(lines))
    walks().place(tmp_path / "data", walks().copy.files)
    commands = ["list", "info LabWalks", "info data/LabWalks/hall.lab", "show LabWalks", "show data/LabWalks/hall.lab"]
    code = f"from tonicdp.cli import app\nfor line in {commands}: app(line.split(), standalone_mode=False)"
    path = os.pathsep.join([os.environ["PYTHONPATH"], str(installed.parent), str(SOURCE.parent)])
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=os.environ | {"PYTHONPATH": path})
    for expected in (
        b"\n  LabWalks  ",
        b"Sequences of test: yard",
        b"Format:   lab",
        b"Events:   301",
        b"LabWalks-0.png",
    ):
        assert expected in output
    assert (tmp_path / "hall-0.png").read_bytes().startswith(b"\x89PNG")
