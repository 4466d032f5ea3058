"""Datasets that a user writes, on public names alone."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fixtures.archives import write
from fixtures.dataset_contract import Case, DatasetContract
from fixtures.long_datasets import png
from fixtures.walks import Walks, walks
from tonicdp import datasets
from tonicdp._base.plugins import Plugins
from tonicdp.datasets import ArrayTruth, BoxTruth, PngTruth, Take, Windows, registry
from tonicdp.errors import EventError
from tonicdp.io import open_recording


class TestTheLeastWindowedDataset(DatasetContract):
    @pytest.fixture
    def case(self):
        return Case(Walks, walks())


@pytest.fixture
def root(tmp_path):
    write(tmp_path / "Walks/park.dat", walks().files["park.dat"])
    return tmp_path


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a package with these entry points visible to a registry that has not looked for any yet."""

    def install(source, *entries):
        write(tmp_path / "site/lab_walks.py", source.encode())
        write(tmp_path / "site/lab-1.dist-info/METADATA", b"Name: lab\nVersion: 1\n")
        write(tmp_path / "site/lab-1.dist-info/entry_points.txt", "\n".join(["[tonicdp.datasets]", *entries]).encode())
        monkeypatch.syspath_prepend(tmp_path / "site")

    monkeypatch.setattr(registry, "_DATASETS", dict(registry._DATASETS))
    monkeypatch.setattr(registry, "_plugins", Plugins("tonicdp.datasets", "dataset", registry._add))
    yield install
    sys.modules.pop("lab_walks", None)


def test_the_default_camera_is_the_first_and_a_list_gives_a_dict(root):
    class Named(Walks):
        known_cameras = ["dvs", "davis"]

    assert Named(root).variant["cameras"] == ["dvs"] and Named.is_downloaded(root)
    assert list(Named(root, cameras=["dvs"])[0][0]) == ["dvs"]
    with pytest.raises(ValueError, match="nothing for the camera 'davis'"):
        Named(root, cameras=["dvs", "davis"])
    with pytest.raises(ValueError, match="A camera"):
        Named(root, cameras="left")


def test_ready_truths_give_what_holds_at_each_windows_end(root, tmp_path):
    def windows(speeds):
        times = [100_000, 50_000]
        truths = {
            "speed": ArrayTruth("speed", times, speeds),
            "turn": ArrayTruth("turn", times, [[1, 2], [3, 4]], starts=[60_000, 0], holds_throughout=True),
            "mask": PngTruth("mask", times, pictures, (48, 64)),
            "boxes": BoxTruth(np.array([(50_000, 1, 2, 3, 4, 5)], [(name, "i8") for name in [*"txywh", "class_id"]])),
        }
        return Windows([Take("park", open_recording(root / "Walks/park.dat"), truths)])

    pictures = [write(tmp_path / f"{n}.png", png(np.full((48, 64), n, np.uint8))) for n in (7, 9)]
    first, second = (target for _, target in windows([1.5, 2.5]).cache(tmp_path))
    assert (first["end_us"], first["speed"], first["turn"].tolist(), first["mask"][0, 0]) == (50_000, 2.5, [3, 4], 9)
    assert (second["speed"], second["turn_start_us"], second["mask"][0, 0]) == (1.5, 60_000, 7)
    assert (first["boxes"].tolist(), len(second["boxes"])) == ([(50_000, 1, 2, 3, 4, 5, 0, 0)], 0)
    assert ArrayTruth("speed", [1], [2.0]).cache_key() != ArrayTruth("speed", [1], [3.0]).cache_key()
    with pytest.raises(ValueError, match="2 times for 3 values"):
        windows([1, 2, 3])
    with pytest.raises(EventError, match="whole microseconds"):
        ArrayTruth("speed", [0.05, 0.1], [1, 2])


def test_a_name_is_taken_only_on_request(install, root):
    assert datasets.register(Walks) is Walks and len(datasets.load("walks", root)) == 3
    with pytest.raises(ValueError, match="that of tonicdp.*NMNIST.*replace=True"):
        datasets.register(Walks, name="n-mnist")
    datasets.register(Walks, name="n-mnist", replace=True)
    assert type(datasets.load("NMNIST", root)) is Walks and "NMNIST" not in datasets.names()
    with pytest.raises(TypeError, match="subclass of EventDataset"):
        datasets.register(dict)


@pytest.mark.filterwarnings("default:The dataset plugin")  # The command prints it.
def test_the_commands_see_a_plugin_beside_a_broken_one(install, command, root):
    install("from fixtures.walks import Walks", "Strolls = lab_walks:Walks", "Broken = lab_walks:Missing")
    assert "Walks in a park." in command("list")[1]
    assert command.said.count("plugin 'Broken' (lab_walks:Missing) is left out") == 1
    assert {"Strolls", "NMNIST"} <= set(datasets.names())
    assert "street.dat" in command("info", "strolls")[1]
    assert "3 samples" in command("prepare", "strolls", "--root", root)[1]
    assert command("show", "strolls", "--root", root, "-o", root / "a.png")[0] is None


def test_every_thread_waits_for_a_module_that_registers_its_own(install):
    lines = (
        "import time; from fixtures.walks import Walks; from tonicdp import datasets",
        "time.sleep(0.05); datasets.names()",
    )
    install("\n".join([*lines, "datasets.register(Walks)"]), "lab = lab_walks")
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(registry.find, ["walks"] * 4)) == {Walks}
