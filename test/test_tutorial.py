import re
from pathlib import Path

import numpy as np
import pytest
import torch

from fixtures.datasets import heidelberg_file

PAGE = (Path(__file__).parent.parent / "docs/tutorial.md").read_text("utf-8")
PROGRAM = "\n".join(re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(changes):
    program = PROGRAM
    for old, new in changes.items():
        assert program.count(old) == 1, old
        program = program.replace(old, new)
    names = {}
    exec(compile(program, "tutorial.md", "exec"), names)
    return names


def test_the_network_learns_and_resumes_as_if_unbroken(capsys):
    names = run({})
    assert re.findall(r"Epoch (\d)", capsys.readouterr().out) == list("01234567")
    assert names["accuracy"](names["network"], names["test"]) > 0.7
    unbroken = names["fit"](8, "unbroken.pt")
    torch.testing.assert_close(names["network"].state_dict(), unbroken.state_dict(), rtol=0, atol=0)


def write_shd(folder):
    """Each of the 20 words has spikes in a band of channels of its own."""
    random = np.random.default_rng(0)
    labels = np.arange(200) % 20
    trains = [(35 * label + random.integers(35, size=300), np.sort(random.random(300))) for label in labels]
    folder.mkdir(parents=True)
    (folder / "shd_train.h5").write_bytes(heidelberg_file(trains, labels))


def test_it_works_on_shd_with_the_changes_that_it_names():
    write_shd(Path("data/SHD"))
    shd = 'SHD("data", "train", download=False, verify=False)'
    names = run(
        {
            "import SyntheticNMNIST": "import SHD",
            'SyntheticNMNIST("data", split="train", n_samples=500)': shd,
            "plot.frame_grid(events, n_frames=6)": "plot.spike_raster(events)",
            ".map(Denoise(10_000))": "",
        }
    )
    assert Path("events.png").read_bytes().startswith(b"\x89PNG")
    assert names["accuracy"](names["network"], names["test"]) > 0.7

    denoised = names["digits"].map(names["Denoise"](10_000))
    assert len(denoised[153][0]) < len(names["events"])

    frames = names["frames"][153][0]
    assert frames.shape == (12, 1, 700)
    copies = names["frames"].subset([153] * 30).map(names["RandomShift"](max_shift=1))
    shifted, _ = next(iter(names["tonicdp"].Loader(copies, 30, seed=0)))
    possible = {shift: np.roll(frames, shift, axis=-1) for shift in (-1, 0, 1)}
    found = [shift for x in shifted for shift, rolled in possible.items() if np.array_equal(x, rolled)]
    assert len(found) == 30
    assert set(found) == {-1, 0, 1}
