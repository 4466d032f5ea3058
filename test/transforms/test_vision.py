"""The inputs of detection, flow and reconstruction models, against their own code's values and plain references."""

import hashlib
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

from fixtures.events import assert_same, make, random_events
from fixtures.functions import Listed
from fixtures.published import TINY, TINY_SENSOR, VALUES, dense
from tonicdp import EventBatch, Loader
from tonicdp import transforms as T
from tonicdp.io import open_recording, read_events
from tonicdp.transforms import Draws

S, SENSOR, BOX = TINY_SENSOR, (22, 16, 2), [(name, "f4") for name in "xywh"]
HISTOGRAM, AUGMENTED = VALUES["rvt_stacked_histogram"], VALUES["rvt_augmentation"]
BOXES, GEN1 = np.array(list(map(tuple, AUGMENTED["boxes"])), BOX), tuple(AUGMENTED["sensor_size"])


def assert_close(actual, value):
    np.testing.assert_allclose(actual, dense(value), atol=1e-4)
    assert np.shape(actual) == dense(value).shape


@pytest.mark.parametrize(
    ("step", "value"),
    [
        (T.ToStackedHistogram(S, 4, 3, style="rvt"), HISTOGRAM["tiny"]["result"]),
        (T.ToMixedDensityStack(S, 4, 3), VALUES["rvt_mixed_density_stack"]["result"]),
        (T.ToVoxelGrid(S, 3, squeeze=True), VALUES["e2vid"]["plain"]),
        (T.Compose([T.ToVoxelGrid(S, 3, squeeze=True), T.NormalizeNonzero()]), VALUES["e2vid"]["normalised"]),
        (T.ToTORE(S, 2, 150, 500_000_000, 2400), VALUES["tore"]),
        (T.ToERGO12(S), VALUES["ergo12"]["result"]),
        (T.ToTimestampImage(S), VALUES["n_imagenet"]["timestamp_image"]),
        (T.ToTimestampImage(S, "surface"), VALUES["n_imagenet"]["time_surface"]),
        (T.ToTimestampImage(S, "event_image"), VALUES["n_imagenet"]["event_image"]),
        (T.ToTimestampImage(S, "dist"), VALUES["n_imagenet"]["dist"]),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_representation_has_the_published_values(step, value):
    assert_close(step(TINY), value)
    [(x, _)] = Loader(Listed([(TINY[:5], 0), (TINY, 0)]).map(step), 2, batch_first=False)
    assert_close(x[:, 1], value)


def test_the_learnt_grid_starts_with_the_published_values():
    layer = runpy.run_path(str(Path(__file__).parents[2] / "examples/learnt_grid.py"))["LearntGrid"](S, 3)
    assert_close(
        layer(EventBatch.from_events([TINY[:2], T.TimeAlignment()(TINY)]))[1].detach(), VALUES["est"]["result"]
    )


def test_rvts_bins_and_no_wrapping_of_a_hot_pixel():
    step = T.ToStackedHistogram((1, 1, 2), 10, 10, style="rvt")
    assert step(make(HISTOGRAM["edges"]["t"], p=1))[10:].ravel().tolist() == HISTOGRAM["edges"]["on_channels"]
    assert step(make([0] * 258)).max() == HISTOGRAM["hot_pixel"]["without_fastmode"]


@pytest.mark.parametrize(
    ("name", "sensor"), [("evt2/evt2_sample.raw", (640, 480, 2)), ("evt3/evt3_sample.raw", (1280, 720, 2))]
)
def test_rvts_histograms_of_real_recordings(samples, name, sensor):
    events, values = read_events(samples / name), HISTOGRAM["samples"][name]
    for step, value in {1: values, 2: values.get("halved")}.items():
        histogram = T.ToStackedHistogram(sensor, 10, 10, style="rvt", pixel_step=step)(events)
        assert value is None or hashlib.sha256(histogram).hexdigest() == value["sha256_of_uint8"]


@pytest.mark.parametrize("style", [None, "rvt"])
@pytest.mark.parametrize("step", [2, 3])
def test_a_pixel_step_picks_pixels_on_the_host_and_on_a_device(style, step):
    events = random_events(step, 900, SENSOR)
    whole, thin = (T.ToStackedHistogram(SENSOR, 3, 2, style=style, pixel_step=each) for each in (1, step))
    assert_same(thin(events), whole(events)[:, step // 2 :: step, step // 2 :: step][:, : 16 // step, : 22 // step])
    assert_same(thin(EventBatch.from_events([events]))[0].numpy(), thin(events))
    assert thin.sensor_after(SENSOR) == (22 // step, 16 // step, 2)


@pytest.mark.parametrize("options", [{}, {"style": "rvt"}, {"pixel_step": 2}])
def test_a_histogram_with_no_clip_refuses_a_count_that_does_not_fit(options):
    step, events = T.ToStackedHistogram(SENSOR, 1, None, **options), make([0] * 256)
    events["x"], events["y"], events["p"] = 1, 1, 1
    assert step(events[1:]).max() == 255
    with pytest.raises(ValueError, match="cannot count"):
        step(events)


def test_halving_scales_the_boxes_as_rvt_does():
    pipe = Listed([(make([0]), {"boxes": BOXES})]).map(T.Compose([T.ToStackedHistogram(GEN1, 2, pixel_step=2)]))
    for _, target in pipe[0], *next(iter(Loader(pipe, collate_fn=list))):
        assert_close(target["boxes"].tolist(), AUGMENTED["halved"])


def zoomed(data, size, factor, corner, target=0):
    """With one of many draws that puts the zoom's corner there."""
    step = T.RandomZoom(size, factor, anywhere=True)
    np.random.seed(0)
    matrices = step.draw(Draws(50_000))
    scales, shifts = matrices[:, [0, 1], [0, 1]], matrices[:, :, 2]
    moved_corners = shifts + (1 - scales) / 2  # The sensor's corner is half a pixel before (0, 0).
    corners = -moved_corners / scales if factor > 1 else moved_corners
    chosen = matrices[np.isclose(corners, corner).all(1)][:1]
    assert len(chosen) == 1
    return step.on_frames(T.Drawing.of(data, [len(data)]), chosen, Draws()).joined(), step.on_target(target, chosen, 0)


def test_zoomed_frames_are_rvts():
    image = np.arange(1, 49).reshape(6, 8)
    assert zoomed(image, (8, 6, 2), 1.5, (2, 1))[0].tolist() == AUGMENTED["image"]["zoom_in_1.5_at_2_1"]
    assert zoomed(image, (8, 6, 2), 1 / 1.5, (2, 1))[0].tolist() == AUGMENTED["image"]["zoom_out_1.5_at_2_1"]


def test_moved_boxes_are_rvts_but_for_its_last_pixel():
    frames = np.zeros((1, 240, 304), np.uint8)
    assert_close(T.RandomFlipLR(GEN1, 1)((frames, BOXES))[1].tolist(), np.add(AUGMENTED["flip"], [1, 0, 0, 0]))
    turned = T.RandomRotation(GEN1, (5, 5))((frames, BOXES))[1].tolist()
    assert_close(turned, np.add(AUGMENTED["rotate_5_degrees"], [[0] * 4, [0, 0, 1, 0], [0] * 4]))
    for factor, name in (1.25, "zoom_in_1.25_at_30_10"), (1 / 1.2, "zoom_out_1.2_at_30_10"):
        moved = zoomed(frames, GEN1, factor, (30, 10), BOXES)[1].tolist()
        np.testing.assert_allclose(moved, AUGMENTED[name], atol=1.3)


def test_zooming_in_keeps_a_box_of_the_last_step_whole_and_needs_one():
    boxes = np.array([(0, 0, 3, 3, 0), (15, 9, 4, 5, 1)], [*BOX, ("step", "i8")])
    pipe = Listed([(make([0], 3, 3), {"boxes": boxes[: 2 * (row > 0)]}) for row in range(40)])
    [((events, _), *others)] = Loader(pipe.map(T.RandomZoom(SENSOR, 2, anywhere=True)), 40, seed=0, collate_fn=list)
    assert events[["x", "y"]].tolist() == [(3, 3)]
    assert {tuple(target["boxes"][["w", "h"]].tolist()) for _, target in others} == {((8, 10),)}
    assert len({target["boxes"]["x"].item() for _, target in others}) > 2


def test_a_zoom_does_not_depend_on_whether_its_batch_has_boxes():
    targets = [0, 1, np.array([(15, 9, 4, 5), (1, 1, 2, 2)], BOX), 2] * 5
    pipe = Listed([(random_events(0, 200, SENSOR), target) for target in targets])
    pipe = pipe.map(T.Compose([T.RandomZoom(SENSOR, (0.5, 2), anywhere=True), T.RandomShift(SENSOR, 3)]))
    singly, together = (
        [events.tolist() for batch in Loader(pipe, size, seed=0, collate_fn=list) for events, _ in batch]
        for size in (1, 20)
    )
    assert singly == together and len(set(map(tuple, singly))) == 20


def test_a_crop_may_drop_slivers_of_boxes():
    boxes = np.array([(0, 0, 7.25, 12), (8, 5, 4, 4)], BOX)
    assert [len(T.CenterCrop(SENSOR, 8, min_box_side=side)((make([0]), boxes))[1]) for side in (0, 1)] == [2, 1]


def test_erafts_grid_and_its_quirk_at_the_border():
    value = VALUES["eraft_voxel_grid"]
    u, v, t, p = zip(*value["events"], strict=True)
    places = np.zeros((3, 4, 2))
    places[0] = np.transpose([u, v])
    events = T.Rectify(places)(make(t, range(4), 0, p))
    assert_close(grid := T.ToVoxelGrid(S, 3, squeeze=True, style="eraft")(events), value["plain"])
    assert_close(T.NormalizeNonzero(1)(grid), value["normalised"])
    assert np.argwhere(abs(T.ToVoxelGrid(S, 3)(events)[:, 0] - grid) > 1e-6).tolist() == [[1, 1, 1], [2, 1, 1]]


def plain_grid(u, v, events, size, first, last):
    grid = np.zeros((4, size[1], size[0]))
    for x, y, (_, _, t, p) in zip(u, v, events.tolist(), strict=True):
        weights = [
            np.maximum(1 - abs(np.arange(n) - at), 0)
            for n, at in zip(grid.shape, (3 * (t - first) / (last - first), y, x), strict=True)
        ]
        grid += (2 * p - 1) * np.einsum("k,j,i->kji", *weights) * (first <= t <= last)
    return grid


@pytest.mark.parametrize(
    ("step", "matrix"),
    [
        (T.Compose([]), [[1, 0, 0], [0, 1, 0]]),
        (T.RandomFlipLR(SENSOR, 1), [[-1, 0, 21], [0, 1, 0]]),
        (T.CenterCrop(SENSOR, 8), [[1, 0, -7], [0, 1, -4]]),
        (T.Downsample(spatial_factor=0.5), [[0.5, 0, 0], [0, 0.5, 0]]),
        (T.Resize(SENSOR, (11, 32), "nearest"), [[0.5, 0, -0.25], [0, 2, 0.5]]),
    ],
    ids=lambda each: type(each).__name__,
)
def test_geometry_moves_the_true_places_and_a_grid_spreads_them(step, matrix):
    places = (
        np.moveaxis(np.indices((16, 22))[::-1], 0, 2) + np.random.default_rng(0).normal(0, 1.5, (16, 22, 2))
    ).astype("f4")
    events, size = random_events(1, 300, SENSOR), step.sensor_after(SENSOR)
    u, v = np.array(matrix) @ [*places[events["y"], events["x"]].T, np.ones(300)]
    to_grid = T.ToVoxelGrid(size, 4, start_time=100, end_time=800, squeeze=True)
    pipe = Listed([(events[::-1][:9], 0), (events, 0)]).map(T.Rectify(places)).map(step)
    [(x, _)], [(batch, _)] = Loader(pipe.map(to_grid), 2), Loader(pipe, 2)
    for grid in x[1], to_grid(pipe[1][0]), to_grid(batch)[1]:
        np.testing.assert_allclose(grid, plain_grid(u, v, events, size, 100, 800), atol=1e-4)


def test_rectified_events_off_the_sensor_can_be_dropped():
    events = T.Rectify([[[-0.6, 0], [-0.4, 0], [2.6, 0]]])(make([0, 1, 2], [0, 1, 2], 0))
    assert events["x"].tolist() == [0, 0, 2] and T.DropOffSensor((3, 1, 2))(events)["t"].tolist() == [1]


def test_each_grid_of_a_clip_is_normalised_by_itself():
    grids = np.random.default_rng(0).integers(-2, 3, (2, 3, 4, 5)) * [[[[1]]], [[[9]]]]
    for shape in (2, 3, 4, 5), (2, 3, 1, 4, 5):
        for given, grid in zip(grids, T.NormalizeNonzero(1)(grids.reshape(shape)), strict=True):
            used = given[given != 0]
            np.testing.assert_allclose(
                grid.reshape(3, 4, 5), (given - used.mean()) / used.std(ddof=1) * (given != 0), atol=1e-5
            )
    assert T.NormalizeNonzero()(np.array([[[0.0, 3, 3]]])).tolist() == [[[0, 0, 0]]]


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("radius", "most", "scale"), [(3, 4, 0.01), (1.5, 50, 0), (4, 1, 0.5)])
def test_a_graph_joins_each_event_to_its_nearest(causal, radius, most, scale):
    events = random_events(2, 150, SENSOR, 300)
    graph = T.ToGraph(SENSOR, radius, most, scale, causal)(events)
    edges = []
    for i, (x, y, t, _) in enumerate(events.tolist()):
        apart = (events["x"] - x) ** 2 + (events["y"] - y) ** 2 + ((events["t"] - t) * scale) ** 2
        near = [j for j in np.argsort(apart, kind="stable") if apart[j] <= radius**2 and (j < i if causal else j != i)]
        edges += [[j, i] for j in near[:most]]
    assert graph["edge_index"].T.tolist() == edges and graph["x"][:, 0].tolist() == (2 * events["p"] - 1).tolist()
    np.testing.assert_allclose(graph["pos"][:, 2], (events["t"] - events["t"][0]) * scale, rtol=1e-6)


def test_a_batch_of_graphs_is_one_graph_even_from_a_cache(tmp_path):
    pipe = Listed([(random_events(seed, count, SENSOR), 0) for seed, count in enumerate([30, 0, 50])]).map(
        T.ToGraph(SENSOR, 5)
    )
    [(x, _)] = Loader(pipe.cache(tmp_path), 3)
    assert x["batch"].tolist() == [0] * 30 + [2] * 50 and x["pos"].shape == (80, 3)
    assert torch.equal(
        x["edge_index"], torch.tensor(np.hstack([pipe[0][0]["edge_index"], pipe[2][0]["edge_index"] + 30]))
    )
    assert [len(each["x"]) for each, _ in pipe.source.map(T.ToGraph(SENSOR, 5, n_nodes=40))] == [30, 0, 40]


def test_e2vids_windows_by_duration_can_be_had_from_their_ends(samples):
    value = VALUES["e2vid"]["fixed_duration"]
    recording = open_recording(samples / value["file"])
    ends = [recording.time_range[0]]
    for _ in value["events_per_window"]:
        ends.append(recording.between(ends[-1] + 33_331, 2**60)["t"].item(0))
    counts = np.diff([0, *(recording.position(end) + 1 for end in ends[1:])])
    assert counts.tolist() == value["events_per_window"]
