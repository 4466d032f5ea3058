import numpy as np
import pytest
import torch
from matplotlib import pyplot
from PIL import Image

import tonicdp
from fixtures import formats
from fixtures.archives import write
from fixtures.datasets import COPIES
from fixtures.events import make
from fixtures.functions import Listed
from tonicdp import plot
from tonicdp.compat import utils
from tonicdp.transforms import ToImage

EVENTS = make([0, 1, 2_000, 3_999], [0, 0, 2, 1], [1, 1, 0, 0], [1, 1, 0, 1])


@pytest.fixture(autouse=True)
def closed():
    yield
    pyplot.close("all")


def pictures(figure):
    return [axes.images[0].get_array().tolist() for axes in figure.axes]


def test_a_grid_shows_on_minus_off():
    figure = plot.frame_grid((EVENTS, 7), 2)
    assert pictures(figure) == [[[0, 0, 0], [2, 0, 0]], [[0, 1, -1], [0, 0, 0]]]
    assert figure.axes[1].get_title() == "2.0 to 4.0 ms"
    assert pictures(plot.frame_grid(torch.arange(5.0).reshape(5, 1, 1, 1), 3)) == [[[0]], [[2]], [[4]]]
    assert pictures(plot.frame_grid(make([]), 1)) == [[[0]]]
    for data, cause in (np.zeros((3, 3)), "shape"), (make([1], y=None), "spike_raster"):
        with pytest.raises(ValueError, match=cause):
            plot.frame_grid(data)


def test_a_raster_and_counts(dataset):
    dots = plot.spike_raster(make([1_000, 2_500], [5, 600], None)).axes[0].collections[0].get_offsets()
    assert dots.tolist() == [[1, 5], [2.5, 600]]
    (axes,) = plot.class_counts(dataset).axes
    assert [bar.get_width() for bar in axes.patches] == [3, 2, 2, 2, 3, 2, 2, 3, 2, 2]
    assert axes.get_yticklabels()[3].get_text() == "3 - three"


def test_an_animation_is_a_gif(tmp_path):
    plot.animation(EVENTS, tmp_path / "a.gif", n_frames=4)
    assert Image.open(tmp_path / "a.gif").n_frames == 4


@pytest.mark.filterwarnings("ignore:.*non-interactive")
def test_tonics_functions():
    assert utils.plot_event_grid(make([1, 2, 3]), (3, 1), plot_frame_number=True) is None
    assert [axes.get_title() for axes in pyplot.gcf().axes] == ["0", "1", "2"]
    utils.plot_event_grid(make([1], y=None))
    assert pyplot.gca().get_ylabel() == "Channel"
    assert "animation" in utils.plot_animation(np.ones((2, 2, 3, 3))).to_jshtml()


def test_show_and_info(command, dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "mine/$^$/a.raw", formats.evt3(EVENTS, size=(8, 6)))
    write(tmp_path / "data/SHD/shd_train.h5", COPIES["SHD"]().extracted["shd_train.h5"])
    for arguments, output in [
        ("n-mnist --root . --no-verify --index 2", "170 events in n-mnist-2.png"),
        ("SHD --no-verify", "90 events in SHD-0.png"),
        ("mine", "4 events in mine-0.png"),
        ("mine/$^$/a.raw -o a.gif", "4 events in a.gif"),
    ]:
        assert command("show", *arguments.split()) == (None, f"Drew {output}\n")
        assert Image.open(output.split()[-1]).width > 300
    assert "no sample 9: SHD has 3" in command("show", "SHD", "--no-verify", "--index", 9)[0]
    assert "no file b.raw" in command("info", "b.raw")[0]
    assert "evt3\nSensor:   8 x 6 x 2\nEvents:   4\nTime:     0 to 3,999 us" in command("info", "mine/$^$/a.raw")[1]
    assert command("info", "mine")[1] == "$^$: 1 recordings\n"
    assert command("--version")[1] == f"{tonicdp.__version__}\n"
    assert "Targets:  depth, flow, pose" in command("info", "MVSEC")[1]


def test_a_grid_has_no_empty_place_and_a_panel_for_each_bin():
    assert plot.frame_grid(EVENTS, sensor_size=(346, 260, 2)).axes[0].get_subplotspec().get_geometry()[:2] == (2, 3)
    channels = np.array([1, 0, 0, 3], np.uint8).reshape(4, 1, 1)
    assert pictures(plot.frame_grid(channels)) == [[[-1]], [[3]]]
    assert pictures(plot.frame_grid(channels[[0, 3, 1, 2]], layout="pk")) == [[[-1]], [[-3]]]
    assert pictures(plot.frame_grid(channels.astype(np.float32))) == [[[1]], [[0]], [[0]], [[3]]]


def test_a_target_and_predictions_are_drawn():
    boxes = np.array([(1, 0, 3, 3, 1)], [*((field, "f4") for field in "xywh"), ("class_id", "i8")])
    valid, grey = np.arange(20).reshape(4, 5) > 0, np.full((4, 5), 9, np.uint8)
    target = {"boxes": boxes, "flow": np.stack([np.ones((4, 5)), np.zeros((4, 5))]), "flow_valid": valid, "image": grey}
    predictions = {"boxes": boxes, "depth": np.ones((4, 5))}
    events, flow, depth = plot.frame_grid((EVENTS, target), 1, classes=["car", "bus"], predictions=predictions).axes
    assert [text.get_text() for text in events.texts] == ["bus", "bus"] and depth.get_title() == "predicted depth"
    assert flow.images[0].get_array()[0, :2].tolist() == [[0, 0, 0], [1, 0, 0]]
    image = plot.to_image((EVENTS, target))
    assert (image.shape, image.dtype) == ((4, 5, 3), np.uint8)
    assert [image[place].tolist() for place in ((1, 0), (2, 3), (1, 2))] == [[255, 0, 0], [0, 140, 0], [9, 9, 9]]


def test_rates_counts_and_short_panels():
    _, (left, right) = pyplot.subplots(1, 2)
    assert plot.event_rate(EVENTS, ax=left) is plot.pixel_counts(EVENTS, ax=right)
    totals = [(steps.get_data().values * np.diff(steps.get_data().edges)).sum() for steps in left.patches]
    assert totals == pytest.approx([3, 1]) and right.images[0].get_array().tolist() == [[0, 1, 1], [2, 0, 0]]
    figure = plot.overview(make(range(10**6, 5 * 10**6, 1_000)), 2)
    assert [axes.get_title() for axes in figure.axes[2:]] == ["1.985 s + 30 ms", "3.984 s + 30 ms"]
    assert pictures(figure.subfigs[0]) == [[[30]], [[30]]]


@pytest.mark.parametrize("as_frames", [False, True])
def test_each_step_of_a_clip_has_its_own_boxes(as_frames):
    boxes = [np.array([(step, 0, 1, 1)], [(name, "f4") for name in "xywh"]) for step in range(3)]
    windows = Listed([(make([step], step, 0, 1), {"boxes": boxes[step]}) for step in range(3)])
    windows.metadata = {"sequence": np.zeros(3)}
    clips = windows.clips(4).map(ToImage((3, 1, 2))) if as_frames else windows.clips(4)
    panels = plot.frame_grid(clips[0]).axes
    assert [[box.get_x() + 0.5 for box in panel.patches] for panel in panels] == [[0], [1], [2], []]
    assert [panel.images[0].get_array()[0].tolist() for panel in panels] == np.eye(4, 3).tolist()


def test_every_picture_takes_a_clip_of_events(tmp_path):
    clip = ([EVENTS[:2], EVENTS[2:3], EVENTS[3:]], {})
    plot.animation(clip, tmp_path / "a.gif")
    assert Image.open(tmp_path / "a.gif").n_frames == 3
    assert plot.to_image(clip).tolist() == plot.to_image(EVENTS).tolist()
    assert plot.pixel_counts(clip).axes[0].images[0].get_array().tolist() == [[0, 1, 1], [2, 0, 0]]
    assert pictures(plot.overview(clip, 1).subfigs[0]) == pictures(plot.overview(EVENTS, 1).subfigs[0])
    assert len(plot.spike_raster(clip).axes[0].collections[0].get_offsets()) == 4


@pytest.mark.parametrize("draw", [plot.frame_grid, plot.animation, plot.to_image, plot.overview, plot.spike_raster])
def test_several_samples_or_cameras_are_refused(draw):
    samples = [(EVENTS, 0), (EVENTS[:1], 1)]
    for data, remedy in (samples, "plot.video"), (Listed(samples), "plot.video"), ({"left": EVENTS}, "Choose one"):
        with pytest.raises(TypeError, match=remedy):
            draw(data)


def test_the_panels_of_sparse_events_grow_and_close_in():
    # Each of 400 pixels in a corner has one event, and they are a second apart.
    y, x = np.divmod(np.arange(400), 20)
    events = make(np.arange(400) * 10**6, 600 + x, 400 + y)
    top = plot.overview(events, 2, sensor_size=(640, 480, 2)).subfigs[0]
    assert all(40 <= np.sum(picture) <= 80 for picture in pictures(top))
    assert (top.axes[0].get_xlim(), top.axes[0].get_ylim()) == ((599.5, 619.5), (419.5, 399.5))
    assert np.sum(pictures(plot.overview(events, 2, window_us=30_000).subfigs[0])) == 2


@pytest.mark.parametrize("name", ["more/metavision_ecoli.hdf5", "aedat2/DVS128-2017-03-21-short.aedat"])
def test_no_panel_of_a_real_sparse_file_is_blank(samples, name):
    top = plot.overview(tonicdp.io.open_recording(samples / name)).subfigs[0]
    assert min(np.count_nonzero(picture) for picture in pictures(top)) > 200
