import re
import runpy
import sys
from pathlib import Path

import pytest
import torch

from fixtures import formats, torchrun
from fixtures.events import make

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def example(monkeypatch, tmp_path, capsys):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def accuracies(output):
    return [float(figure) for figure in re.findall(r"([\d.]+)%", output)]


def test_the_ensemble_learns_and_draws(example, tmp_path):
    test, out_of_bag = accuracies(example("ensemble_uncertainty.py", "--members=3", "--epochs=4"))
    assert min(test, out_of_bag) > 60
    assert (tmp_path / "uncertainty.png").read_bytes().startswith(b"\x89PNG")


def test_a_killed_ddp_job_ends_with_the_weights_of_an_unbroken_one(tmp_path):
    def job(name):
        return EXAMPLES / "train_ddp.py", "--epochs=4", "--save-every=5", f"--checkpoint={tmp_path / name}"

    torchrun.run(2, *job("unbroken.pt"))
    with torchrun.start(2, *job("broken.pt")) as broken:
        assert any("Epoch 0 is done" in line for line in broken.stdout)
        broken.terminate()
    assert re.search(r"Resuming epoch [0-3] after step [1-9]", torchrun.run(2, *job("broken.pt")))
    first, second = (torch.load(tmp_path / name, weights_only=True)["network"] for name in ("unbroken.pt", "broken.pt"))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_a_mix_from_caches_resumes(example):
    output = example("mix_and_resume.py")
    assert "[0, 0, 0, 0, 0, 0, 1, 1]" in output and "17 of the 17 remaining" in output


def test_a_camera_file_becomes_voxel_grids(example, tmp_path):
    (tmp_path / "mine.raw").write_bytes(formats.evt3(make([9, 60_000, 260_000]), size=(64, 48)))
    assert example("camera_to_voxels.py", "mine.raw").splitlines()[1] == "(2, 5, 1, 48, 64) [200009, 250009]"


def test_the_recurrent_detector_finds_a_box_that_stands_still_and_draws(example, tmp_path):
    moving, standing = accuracies(example("recurrent_detector.py", "--epochs=6"))
    assert min(moving, standing) > 45
    assert (tmp_path / "detections.png").read_bytes().startswith(b"\x89PNG")


def test_the_learnt_grid_has_a_gradient(example):
    output = example("learnt_grid.py")
    assert "(8, 18, 34, 34)" in output and float(output.split()[-1]) != 0


def test_the_spiking_network_learns(example):
    assert accuracies(example("train_snn.py", "--epochs=3"))[0] > 60


def test_the_spiking_network_learns_real_digits(example, samples):
    assert accuracies(example("train_snn.py", f"--root={samples}", "--no-verify", "--epochs=3"))[0] > 60


def test_a_network_learns_from_encoded_images(example):
    (test,) = accuracies(example("train_on_images.py", "--epochs=2"))
    assert test > 80
