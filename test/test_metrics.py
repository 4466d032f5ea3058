"""The detection score, against listed values and a plain loop, and the manual's evaluation recipes."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest

from fixtures import formats, rvt
from fixtures.archives import write
from fixtures.events import random_events
from tonicdp import Loader, datasets
from tonicdp import transforms as T
from tonicdp.datasets import BOX_DTYPE, Gen1, Gen4, boxes_by_sequence
from tonicdp.metrics import detection_ap

PERFECT = {"AP": 1.0, "AP50": 1.0, "AP75": 1.0}
LOCAL = {"download": False, "verify": False}


def boxes(rows):
    """From rows of (t, x, y, w, h, class), perhaps with a confidence."""
    with_confidence = [row if len(row) == 7 else (*row, 1) for row in rows]
    return np.array([(*row, 0) for row in with_confidence], BOX_DTYPE)


TRUTH = boxes(
    [
        (400_000, 10, 10, 40, 40, 0),
        (600_000, 10, 10, 40, 40, 0),
        (600_000, 100, 100, 30, 60, 1),
        (700_000, 20, 10, 40, 40, 0),
        (700_000, 200, 10, 8, 40, 0),
    ]
)
DETECTED = boxes(
    [
        (400_000, 10, 10, 40, 40, 0, 0.95),
        (600_000, 12, 10, 40, 40, 0, 0.9),
        (600_000, 100, 110, 30, 60, 1, 0.8),
        (700_000, 150, 150, 40, 40, 0, 0.7),
        (700_000, 20, 18, 40, 40, 0, 0.6),
        (800_000, 20, 10, 40, 40, 0, 0.99),
    ]
)


@pytest.mark.parametrize(
    ("protocol", "expected"), [("gen1", [0.543234, 0.917492, 0.252475]), (None, [0.527228, 0.845297, 0.252475])]
)
def test_the_values_of_rvts_evaluator(protocol, expected):
    score = detection_ap({"a": DETECTED}, {"a": TRUTH}, protocol, tolerance_us=50_000)
    assert score == pytest.approx(dict(zip(PERFECT, expected, strict=True)), abs=1e-6)


def plain_iou(first, second):
    (_, x, y, w, h, *_), (_, other_x, other_y, other_w, other_h, *_) = first, second
    width = min(x + w, other_x + other_w) - max(x, other_x)
    height = min(y + h, other_y + other_h) - max(y, other_y)
    shared = max(width, 0) * max(height, 0)
    return shared / (w * h + other_w * other_h - shared)


def plain_ap(pictures, label, threshold):
    pooled, n_true = [], 0
    for found, true in pictures:
        free = [box for box in true if box[5] == label]
        n_true += len(free)
        for box in sorted((box for box in found if box[5] == label), key=lambda box: -box[6])[:100]:
            iou, place = max(((plain_iou(box, other), place) for place, other in enumerate(free)), default=(0, 0))
            if iou >= threshold:
                del free[place]
            pooled.append((box[6], iou >= threshold))
    hits = np.cumsum([is_hit for _, is_hit in sorted(pooled, key=lambda pair: -pair[0])])
    precisions = hits / np.arange(1, len(hits) + 1)
    return np.mean([precisions[hits / n_true >= recall].max(initial=0) for recall in np.linspace(0, 1, 101)])


def plain_score(detected, truth, protocol, tolerance):
    def counted(array):
        if protocol is None:
            return array.tolist()
        side, diagonal = {"gen1": (10, 30), "gen4": (20, 60)}[protocol]
        late = [box for box in array.tolist() if box[0] > 500_000]
        return [box for box in late if min(box[3:5]) >= side and box[3] ** 2 + box[4] ** 2 >= diagonal**2]

    pictures = []
    for name in truth:
        found, true = sorted(counted(detected[name]), key=lambda box: box[0]), counted(truth[name])
        for time in sorted({box[0] for box in true}):
            near = [box for box in found if abs(box[0] - time) <= tolerance]
            pictures.append((near, [box for box in true if box[0] == time]))
    labels = {box[5] for _, true in pictures for box in true}
    by_threshold = [np.mean([plain_ap(pictures, label, at) for label in labels]) for at in np.linspace(0.5, 0.95, 10)]
    return {"AP": np.mean(by_threshold), "AP50": by_threshold[0], "AP75": by_threshold[5]}


def crowd(random, count, n_classes):
    """Boxes on a coarse grid, in no order, so that overlaps and confidences are often equal."""
    made = np.zeros(count, BOX_DTYPE)
    made["t"] = 450_000 + 50_000 * random.integers(4, size=count)
    made["x"], made["y"] = 4 * random.integers(3, size=(2, count))
    made["w"], made["h"] = random.choice([9, 10, 18, 20, 24, 36, 48, 52, 56], (2, count))
    made["class_id"] = random.integers(n_classes, size=count)
    made["class_confidence"] = random.integers(8, size=count) / 8
    return made


@pytest.mark.parametrize("tolerance", [0, 49_999, 50_000])
@pytest.mark.parametrize("protocol", [None, "gen1", "gen4"])
def test_the_score_is_that_of_a_plain_loop(protocol, tolerance):
    random = np.random.default_rng([tolerance, len(str(protocol))])
    truth = {name: crowd(random, count, 2) for name, count in zip("abcd", (40, 25, 5, 0), strict=True)}
    detected = {"a": crowd(random, 90, 3), "b": crowd(random, 30, 1), "c": truth["d"], "d": crowd(random, 4, 1)}
    expected = plain_score(detected, truth, protocol, tolerance)
    assert 0 < expected["AP"] < 1
    assert detection_ap(detected, truth, protocol, tolerance) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(("n_false", "label", "expected"), [(99, 0, 0.01), (100, 0, 0), (100, 1, 1)])
def test_a_hundred_detections_of_each_class_count_in_a_picture(n_false, label, expected):
    true = (7, 0, 0, 10, 10, 0)
    detected = boxes([(7, 50, 50, 10, 10, label, 0.9)] * n_false + [(*true, 0.1)])
    assert detection_ap({"a": detected}, {"a": boxes([true])})["AP"] == pytest.approx(expected)


def test_a_model_that_finds_nothing_scores_nothing():
    assert detection_ap({"a": DETECTED[:0]}, {"a": TRUTH}) == dict.fromkeys(PERFECT, 0)


def test_batches_are_gathered_in_any_order_and_left_unchanged():
    detected, truth = DETECTED.copy(), TRUTH.copy()
    whole = detection_ap({"a": detected, "b": truth}, {"a": truth, "b": truth})
    batches = [{"b": truth, "a": detected[3:]}, {}, {"a": detected[:3]}]
    assert detection_ap(iter(batches), [{"b": truth}, {"a": truth}]) == whole
    assert detected.tolist() == DETECTED.tolist() and truth.tolist() == TRUTH.tolist()


def test_small_integer_fields_do_not_overflow():
    fields = [("t", "u4"), *((name, "u1") for name in (*"xywh", "class_id", "class_confidence"))]
    given = {"a": np.array([(600_000, 200, 200, 64, 64, 0, 1)], fields)}
    assert detection_ap(given, given, "gen4", tolerance_us=10**6) == PERFECT


def changed(array, **fields):
    array = array.copy()
    for name, value in fields.items():
        array[name] = value
    return array


@pytest.mark.parametrize(
    ("detected", "truth", "options", "message"),
    [
        ({"a_td": DETECTED}, {"a": TRUTH}, {}, "'a_td', which truth lacks"),
        ({"a": DETECTED}, {"a": TRUTH, "b": TRUTH}, {}, "lacks 1 of truth's sequences, such as 'b'"),
        ({"a": changed(DETECTED, t=DETECTED["t"] + 1)}, {"a": TRUTH}, {}, "Only 0 of the truth's 3 times"),
        ([{"a": DETECTED}, {"a": DETECTED[1:2]}], {"a": TRUTH}, {}, "600,000 µs in several batches"),
        ({"a": changed(DETECTED, w=np.nan)}, {"a": TRUTH}, {}, "NaN or an infinity in 'w'"),
        ({"a": DETECTED[["t", *"xywh", "class_id"]]}, {"a": TRUTH}, {}, r"lacks the fields \['class_confidence'\]"),
        ({"a": DETECTED}, {"a": TRUTH[:1]}, {"protocol": "gen1"}, "no box that protocol='gen1' counts"),
        ({}, {}, {}, "nothing to score"),
        ([DETECTED], [TRUTH], {}, "dict of box arrays"),
        ({"a": DETECTED}, {"a": TRUTH}, {"protocol": "Gen1"}, "protocol"),
        ({"a": DETECTED}, {"a": TRUTH}, {"tolerance_us": 0.05}, "tolerance_us"),
    ],
)
def test_what_would_score_wrongly_is_refused(detected, truth, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        detection_ap(detected, truth, **options)


def test_one_time_that_meets_by_chance_is_not_enough():
    truth = boxes([(16_667 * step, 0, 0, 9, 9, 0) for step in range(60)])
    detected = boxes([(50_000 * step, 0, 0, 9, 9, 0) for step in range(20)])
    with pytest.raises(ValueError, match="Only 1 of the truth's 60 times"):
        detection_ap({"a": detected}, {"a": truth})


# The manual's recipes.


def blocks_of(page):
    text = (Path(__file__).parents[1] / "docs" / page).read_text("utf-8")
    return re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


LOOP, *RECIPES = blocks_of("scoring.md")
RVT_IMPORTS, *RVT_BLOCKS = blocks_of("detection-and-flow.md")
RVT_RECIPES = [block for block in RVT_BLOCKS if "detection_ap(" in block]


def moving(step):
    """Some (x, y, w, h, class), of which the second is just large enough for either protocol, and the third is not."""
    return [(11 + 7 * step, 21, 61, 75, 0), (201, 3 + 5 * step, 20, 57, 1), (5, 200, 7, 9, 1)][: 2 + step % 2]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scoring")
    for kind, times in (Gen1, range(249_999, 10**6, 250_000)), (Gen4, range(483_343, 720_000, 16_667)):
        for shift, name in enumerate("abc"):
            split = folder / "data" / kind.folder / "val"
            write(split / f"{name}_td.dat", formats.dat(random_events(shift, 500, kind.sensor_size, 10**6)))
            rows = [(time, *box) for step, time in enumerate(times[shift:]) for box in moving(step)]
            np.save(split / f"{name}_bbox.npy", boxes(rows))
    for name in "ab":
        labels = {window: moving(window) for window in (1, 4, 5)}
        rvt.write_sequence(folder / "data/gen4/val" / name, np.zeros((7, 1, 360, 640), np.uint8), labels, halved=True)
    return folder


@pytest.fixture
def run(folder, monkeypatch):
    monkeypatch.chdir(folder)
    for kind in Gen1, Gen4:
        monkeypatch.setattr(datasets, kind.__name__, functools.partial(kind, **LOCAL))

    def run(code):
        scope = {}
        exec(code, scope)
        return scope

    return run


@pytest.mark.parametrize("number", range(len(RECIPES)))
def test_perfect_detections_score_1_by_the_manuals_recipes(run, number):
    # The score does not depend on the number of bins, and ten of them take long to fill.
    assert run(LOOP + RECIPES[number].replace("bins=10", "bins=1"))["score"] == PERFECT


def test_perfect_detections_score_1_by_rvts_recipe(run):
    [recipe] = RVT_RECIPES
    assert run(RVT_IMPORTS + recipe.replace(", 8, ", ", 1, "))["score"] == PERFECT


def test_the_arrays_of_all_batches_can_be_joined_for_another_evaluator(folder):
    windows = Gen1(folder / "data", "val", filter_boxes="rvt", align="rvt", **LOCAL)
    histogram = T.ToStackedHistogram((320, 256, 2), 1, clip=10, style="rvt")
    clips = windows.clips(21, runs="from_first_label").map(histogram)
    found = {}
    for _, target, _ in Loader(clips, 2, sequential="whole", exactly_once=True):
        for name, detected in boxes_by_sequence(target, target["boxes"]).items():
            found.setdefault(name, []).append(detected)
    assert sorted(found) == list("abc")
    for name, arrays in found.items():
        assert np.concatenate(arrays).tolist() == windows.boxes(name).tolist()


def test_perfect_detections_score_1_on_halved_default_windows_at_60_hz(run):
    [recipe] = [recipe for recipe in RECIPES if "pixel_step=2" in recipe]
    scope = run(LOOP + recipe.replace(', filter_boxes="rvt", align="rvt"', "").replace("bins=10", "bins=1"))
    assert scope["windows"].align is None and scope["score"] == PERFECT


def test_a_grid_that_misses_the_labels_is_refused_and_both_remedies_work(folder):
    def score(align, tolerance_us):
        windows = Gen1(folder / "data", "val", stride_us=40_000, align=align, **LOCAL)
        detected = [boxes_by_sequence(target, target["boxes"]) for _, target in Loader(windows, 16)]
        return detection_ap(detected, {name: windows.boxes(name) for name in "abc"}, "gen1", tolerance_us)

    with pytest.raises(ValueError, match='align="targets".*tolerance_us'):
        score(None, 0)
    assert score("targets", 0) == score(None, 50_000) == PERFECT
