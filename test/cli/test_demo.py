import re
import subprocess
import sys


def run(*arguments):
    return subprocess.run([sys.executable, "-m", "tonicdp", *map(str, arguments)], capture_output=True, text=True)


def accuracy(result):
    assert result.returncode == 0, result.stderr
    assert "samples/s" in result.stdout
    return float(re.search(r"Test accuracy.*?([\d.]+)%", result.stdout)[1])


def test_the_demo_learns_synthetic_digits():
    result = run("demo")
    assert "synthetic" in result.stdout
    assert accuracy(result) >= 90


def test_the_demo_learns_real_digits(samples):
    assert accuracy(run("demo", "--root", samples, "--no-verify")) >= 85


def test_an_error_is_one_message(dataset):
    result = run("demo", "--root", dataset.root)
    assert result.returncode == 1
    assert re.fullmatch(r"Error: .*train.zip.*--no-verify.*\n", result.stderr)
