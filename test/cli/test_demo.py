import re
import subprocess
import sys

import pytest


@pytest.fixture
def run(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-m", "tonicdp", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    return run


def accuracy(result):
    assert result.returncode == 0, result.stderr
    assert "samples/s" in result.stdout
    return float(re.search(r"Test accuracy.*?([\d.]+)%", result.stdout)[1])


def test_the_demo_learns_synthetic_digits(run, tmp_path):
    result = run("demo")
    assert "synthetic" in result.stdout
    assert accuracy(result) >= 90
    assert (tmp_path / "tonicdp-demo.png").read_bytes().startswith(b"\x89PNG")


def test_the_demo_learns_real_digits(run, samples):
    assert accuracy(run("demo", "--root", samples, "--no-verify")) >= 85


def test_an_error_is_one_message(run, dataset):
    result = run("demo", "--root", dataset.root)
    assert result.returncode == 1
    assert re.fullmatch(r"Error: .*train.zip.*--no-verify.*\n", result.stderr)
