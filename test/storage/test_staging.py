"""What a killed writer left is removed by the next write, and nothing else ever is."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tonicdp._storage import claims
from tonicdp._storage.files import staged

# The module is run by its path, which spares the time to import the package.
WRITER = """
import pathlib, runpy, sys
with runpy.run_path(sys.argv[1])["claimed_name"](pathlib.Path(sys.argv[2])) as staging:
    staging.write_text("half")
    print(staging, flush=True)
    sys.stdin.read()
"""


def write(path, text="whole"):
    with staged(path) as staging:
        staging.write_text(text)


def left_by_a_dead_writer(path):
    """Return a file that lies beside a claim which nobody holds."""
    copy = path.with_name("copy")
    with staged(path) as staging:
        staging.write_text("half")
        shutil.copytree(staging.parent, copy)
    copy.rename(staging.parent)
    return staging


def test_a_writers_file_stays_while_it_lives_and_goes_once_it_is_killed(tmp_path):
    path = tmp_path / "a [1].csv"
    command = [sys.executable, "-I", "-c", WRITER, claims.__file__, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as writer:
        half = Path(writer.stdout.readline().strip())
        write(path)
        assert half.read_text() == "half"
        writer.kill()
    assert half.exists()
    write(path)
    assert list(tmp_path.iterdir()) == [path]


def test_a_writer_that_was_killed_before_its_first_byte_is_cleared_away(tmp_path):
    path = tmp_path / "a.csv"
    left_by_a_dead_writer(path).unlink()
    write(path)
    assert list(tmp_path.iterdir()) == [path]


def test_nothing_else_is_removed(tmp_path):
    path = tmp_path / "a.csv"
    dead = left_by_a_dead_writer(path)
    others = [tmp_path / ".a.csv.0123abcd.tmp", dead.with_name("mine.tmp"), dead.with_name("mine.claim")]
    for other in others:
        other.touch()
    others.append(left_by_a_dead_writer(tmp_path / "b.csv"))
    write(path)
    assert not dead.exists()
    assert all(other.exists() for other in others)


def test_another_machines_file_is_removed_only_when_it_has_lain_idle(tmp_path, monkeypatch):
    path = tmp_path / "a.csv"
    with monkeypatch.context() as patch:
        patch.setattr(claims, "_THIS_MACHINE", "0123abcd")
        half = left_by_a_dead_writer(path)
    write(path)
    assert half.exists()
    long_ago = time.time() - 601
    os.utime(half, (long_ago, long_ago))
    write(path)
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_is_written_even_if_the_hidden_folder_cannot_be_made(tmp_path):
    in_the_way = tmp_path / ".a.csv.tonicdp.tmp"
    in_the_way.write_text("mine")
    write(tmp_path / "a.csv")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {in_the_way.name: "mine", "a.csv": "whole"}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows pauses whenever two files replace one at once.")
def test_many_writers_of_one_file_all_succeed(tmp_path):
    path = tmp_path / "a.csv"
    texts = [str(number) * 100 for number in range(400)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, [path] * len(texts), texts))
    assert path.read_text() in texts
    assert list(tmp_path.iterdir()) == [path]
