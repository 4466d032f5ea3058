import contextlib
import csv
import io
import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import tonicdp
from tonicdp import datasets, transforms

av = pytest.importorskip("av")

EXAMPLE = Path(__file__).parent.parent / "examples" / "whole_job.py"
TEST_STARTS_US = 8_000_000  # The last fifth of the made-up recording.


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """One run of the example with no recording given, in an empty folder."""
    home = tmp_path_factory.mktemp("job")
    printed = io.StringIO()
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(printed):
        patch.chdir(home)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "user-cache"))
        patch.setattr(sys, "argv", [EXAMPLE.name, "--epochs=7"])
        names = runpy.run_path(str(EXAMPLE), run_name="__main__")
    folder = home / "whole_job"
    checkpoint = torch.load(folder / "detector.pt", weights_only=True)
    found = np.load(folder / "detections.npy")
    return SimpleNamespace(folder=folder, printed=printed.getvalue(), names=names, checkpoint=checkpoint, found=found)


def test_it_writes_only_into_the_folder_that_it_names(job):
    assert list(job.folder.parent.iterdir()) == [job.folder]
    assert str(job.folder.resolve()) in job.printed


def test_the_live_detections_fit_the_table_as_well_as_the_printed_score_says(job):
    with (job.folder / "shapes.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if int(row["t_us"]) > TEST_STARTS_US]
    truth = np.zeros(len(rows), datasets.BOX_DTYPE)
    truth["t"] = [int(row["t_us"]) for row in rows]
    truth["class_id"] = [job.checkpoint["classes"].index(row["label"]) for row in rows]
    for name in "xywh":
        truth[name] = [float(row[name]) for row in rows]

    found = job.found[job.found["t"] > TEST_STARTS_US]
    scores = tonicdp.metrics.detection_ap({"shapes": found}, {"shapes": truth})
    printed = {name: float(figure) / 100 for name, figure in re.findall(r"(AP\d*) ([\d.]+)%", job.printed)}
    assert printed == pytest.approx(scores, abs=0.002)
    assert scores["AP50"] > 0.8 and scores["AP"] > 0.4


def test_the_live_detections_equal_those_of_the_windows(job):
    model = job.names["Detector"](2).eval()
    model.load_state_dict(job.checkpoint["model"])
    chain = transforms.from_dict(job.checkpoint["chain"])
    windows = datasets.Boxes(job.folder, job.folder / "shapes.csv").map(chain)
    _, test = windows.split([0.8, 0.2])
    batches = tonicdp.Loader(test, 1)  # Another size of batch may round the model's sums differently.
    offline = [datasets.boxes_by_sequence(target, model.detect(x))["shapes.dat"] for x, target in batches]
    live = job.found[job.found["t"] > TEST_STARTS_US]
    assert len(live) >= len(test)
    np.testing.assert_array_equal(live, np.concatenate(offline))


def test_the_stored_chain_drops_the_hot_pixels_and_most_of_the_noise(job):
    recording = tonicdp.io.open_recording(job.folder / "shapes.dat")
    events = recording.between(0, 1_000_000)
    raw = transforms.ToImage(recording.sensor_size)(events).sum(0)
    cleaning = transforms.Compose(transforms.from_dict(job.checkpoint["chain"]).transforms[:2])
    clean = transforms.ToImage(recording.sensor_size)(cleaning(events)).sum(0)

    is_hot = raw > 500
    assert is_hot.sum() == 8 and not clean[is_hot].any()
    top = np.s_[:16]  # No shape comes here in the first second.
    assert clean[top].sum() < 0.4 * raw[top][~is_hot[top]].sum()


def test_the_film_has_a_frame_for_each_window_of_the_test_in_real_time(job):
    with av.open(str(job.folder / "film.mp4")) as film:
        times = [frame.time for frame in film.decode(video=0)]
    assert times == pytest.approx(0.05 * np.arange(40), abs=1e-3)


def test_it_takes_a_recording_on_its_own_clock_with_an_empty_scene_and_a_box_over_the_edge(job, tmp_path):
    events = tonicdp.io.open_recording(job.folder / "shapes.dat").between(0, 500_000)
    events["t"] += 7_000_123
    tonicdp.io.write_events(tmp_path / "mine.dat", events, sensor_size=(200, 100, 2))
    rows = [f"mine.dat,{50 * step},190,90,30,30,car" for step in range(2, 11)]
    (tmp_path / "boxes.csv").write_text("\n".join(["file,t_ms,x,y,w,h,label", "mine.dat,50,,,,,", *rows]))
    job.names["main"](tmp_path / "mine.dat", tmp_path / "boxes.csv", tmp_path, epochs=1)
    assert torch.load(tmp_path / "detector.pt", weights_only=True)["classes"] == ["car"]
    with av.open(str(tmp_path / "film.mp4")) as film:
        assert len(list(film.decode(video=0))) == 2
