"""`to_dict` and `from_dict`."""

import copy
import dataclasses
import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from transforms.test_contract import EVENTS, EXAMPLES, ON_TARGETS, SENSOR, plain, run

from fixtures.arguments import SLICERS, TRANSFORMS, call
from fixtures.events import make
from fixtures.functions import NO_TRANSFORMS
from tonicdp import Loader, compat
from tonicdp import io as files
from tonicdp import transforms as T

FRAMES = np.random.default_rng(0).random((4, 6, 8))
BATCH = (torch.arange(192.0).reshape(4, 2, 2, 3, 4), torch.arange(4))
#: The arguments and an input of each class that the contract's tests leave out.
OTHERS = {
    **{name: (arguments, (EVENTS, 1)) for name, arguments in ON_TARGETS.items()},
    "CutMix": ((4,), BATCH),
    "EventMix": ((4, 1.0, 1.0), BATCH),
    "MixUp": ((4, 0.5, 1.0), BATCH),
    "DeltaEncode": ((0.1, 100), FRAMES[0]),
    "LatencyEncode": ((5, 100), FRAMES[0]),
    "RateEncode": ((5, 100), FRAMES[0]),
    "SimulateEvents": ((100,), FRAMES * 255),
    "ToEvents": ((100,), (FRAMES[:, None] * 3).astype(int)),
    "Views": ((T.DropEvent(0.5), None, [T.TimeSkew(2), T.ToImage(SENSOR)]), EVENTS),
}
PINNED = Path(__file__).parents[1] / "release" / "stored" / "transform-1.json"


def require_plain(data):
    """Only these exact types are safe in every release of torch."""
    assert type(data) in (dict, list, str, int, float, bool, type(None))
    if isinstance(data, dict):
        assert all(type(key) is str for key in data)
        require_plain(list(data.values()))
    elif isinstance(data, list):
        for item in data:
            require_plain(item)


def rebuilt(transform, **options):
    data = transform.to_dict()
    require_plain(data)
    checkpoint = io.BytesIO()
    torch.save(json.loads(json.dumps(data, allow_nan=False)), checkpoint)
    checkpoint.seek(0)
    again = T.from_dict(torch.load(checkpoint, weights_only=True), **options)
    assert type(again) is type(transform) and again.to_dict() == data
    if dataclasses.is_dataclass(transform):
        assert again == transform and repr(again) == repr(transform)
    return again


def seeded(transform, value):
    np.random.seed(0)
    torch.manual_seed(0)
    result = transform(value)
    return [np.asarray(part) for part in result] if isinstance(result, tuple) else result


@pytest.mark.parametrize("name", sorted(set(T.__all__) - NO_TRANSFORMS))
def test_every_class_is_built_again_and_gives_the_same(name):
    if name in OTHERS:
        arguments, value = OTHERS[name]
        transform = getattr(T, name)(*arguments)
        np.testing.assert_equal(seeded(rebuilt(transform), value), seeded(transform, value))
    else:
        transform = getattr(T, name)(*EXAMPLES[name])
        assert plain(run(rebuilt(transform), EVENTS)) == plain(run(transform, EVENTS))


def test_every_set_of_arguments_is_kept():
    for name, cases in (TRANSFORMS | SLICERS).items():
        for arguments in cases:
            rebuilt(call(getattr(T, name), arguments, "2-D"))


@pytest.mark.parametrize(
    "transform",
    [
        T.DropPixel(np.array([[1, 2], [3, 4]], np.uint16)),
        T.NumpyAsType({"names": ["p", "t"], "formats": ["?", ">i8"], "offsets": [0, 8]}),
        T.ToTensor(torch.bfloat16),
        T.ToImage(np.array(SENSOR), dtype=np.dtype("f4"), clip=np.int64(3)),
        T.ToImage(dtype=float),
        T.ToFrame(edges=np.array([0, 100, 400])),
        T.RandomFlipLR(kinds={"gt": ("map", -np.inf), 2: "points", "2": None}),
        T.RandomApply(
            [T.RandomFlipLR(), T.RandomChoice([None, T.SameDraw(T.DropEvent(0.1))], [1, 2])], np.float32(0.3)
        ),
        T.SliceAtIndices(np.array([0, 5]), range(4, 10, 5)),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_arrays_types_and_kinds_are_kept(transform):
    rebuilt(transform)


@pytest.fixture
def windows(tmp_path):
    files.write_events(tmp_path / "a.h5", EVENTS, sensor_size=SENSOR)
    return files.open_recording(tmp_path / "a.h5").windows(100)


def test_what_was_left_out_is_still_the_pipes(windows):
    for step in T.Downsample(spatial_factor=0.5), T.RandomDropPixel(0.5), T.ToImage():
        assert "sensor_size" not in step.to_dict()["transform"]["arguments"]
        assert windows.map(rebuilt(step)).sensor_size == windows.map(step).sensor_size is not None
    assert rebuilt(T.ToImage(None)).sensor_size is None


def test_a_resize_that_may_not_drop_events_still_refuses_to():
    with pytest.raises(ValueError, match="mode"):
        rebuilt(T.Resize(SENSOR, (4, 3)))(EVENTS)
    assert len(rebuilt(T.Resize(SENSOR, (4, 3), "nearest"))(EVENTS)) > 0


def test_a_sequential_loader_draws_the_same_for_the_rebuilt_chain(windows):
    chain = T.Compose([T.RandomApply(T.RandomShift(max_shift=2), np.float64(0.9)), T.RandomFlipLR(), T.ToImage()])

    def batches(step):
        return [batch[0].tolist() for batch in Loader(windows.map(step), 2, sequential=True, seed=3)]

    assert batches(rebuilt(chain)) == batches(chain)


def test_the_pinned_example_of_version_1_is_read():
    chain, slicer, others = map(T.from_dict, json.loads(PINNED.read_text()))
    events = make([0, 10, 20, 30], [0, 1, 0, 1], 0, [1, 1, 0, 1])
    assert chain(events).tolist() == [[[[0, 0]], [[2, 0]]]] and chain(events).dtype == np.uint8
    assert slicer == T.SliceAtIndices([0, 2], [2, 4])
    assert others == T.Views(
        T.RandomApply(T.RandomFlipLR(kinds={"depth": ("map", np.inf), 2: None}), np.float32(0.25)),
        [T.NumpyAsType([("t", "i8"), ("p", "?")]), T.ToTensor(torch.float16)],
    )


@dataclasses.dataclass(frozen=True)
class Scale(T.Transform):
    factor: float

    def apply(self, data):
        return data * self.factor


def test_a_class_of_ones_own_has_to_be_passed():
    chain = T.Compose([T.ToImage(SENSOR), Scale(3)])
    with pytest.raises(ValueError, match=r"from_dict\(data, classes=\[Scale\]\)"):
        T.from_dict(chain.to_dict())
    np.testing.assert_equal(rebuilt(chain, classes=[Scale])(EVENTS), T.ToImage(SENSOR)(EVENTS) * 3)
    for classes in Scale, [Scale(3)], [dict]:
        with pytest.raises(TypeError, match="list of subclasses"):
            T.from_dict(chain.to_dict(), classes=classes)


def test_a_class_that_bears_one_of_our_names_is_not_taken_for_ours():
    tonics = compat.transforms.ToFrame(SENSOR, time_window=300)
    with pytest.raises(ValueError, match="classes="):
        T.from_dict(tonics.to_dict())
    both = T.Views(tonics, T.ToFrame(SENSOR, time_window=300))
    np.testing.assert_equal(rebuilt(both, classes=[type(tonics)])(EVENTS), both(EVENTS))


class Forgets(T.Transform):
    def __init__(self, factor):
        self.half = factor / 2


class Changes(T.Transform):
    def __init__(self, factor):
        self.factor = factor / 2


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (abs, "holds abs.*subclass of Transform"),
        (lambda events: events, "holds <lambda>.*subclass of Transform"),
        (Forgets(1), "does not keep its argument 'factor'"),
        (Changes(1), "changes its arguments"),
        (Scale({1}), "Scale's 'factor' holds a set"),
        (Scale(np.array([None])), "array of objects"),
    ],
)
def test_what_cannot_be_built_again_is_not_stored(step, message):
    with pytest.raises(TypeError, match=message):
        T.Compose([T.RandomApply(step)]).to_dict()


def stored(name, **arguments):
    return {"format": "tonicdp.transform", "version": 1, "transform": {"class": name, "arguments": arguments}}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({**stored("MergePolarities"), "version": 2}, "version 2.*Upgrade tonicdp"),
        ({**stored("MergePolarities"), "version": "1"}, "damaged"),
        (json.dumps(stored("MergePolarities")), "not a stored transform"),
        (stored("MergePolarities")["transform"], "not a stored transform"),
        (stored("DropEvent"), "damaged: DropEvent refuses"),
        (stored("DropEvent", p=7), "damaged: DropEvent refuses"),
        (stored("DropEvent", p=0.1, q=1), "argument 'q'"),
        (stored("ToImage", dtype={"type": "os.system"}), "damaged"),
        (stored("Rectify", rectify_map={"array": {"dtype": "<f4", "shape": [1, 1, 2], "base64": "AAAA"}}), "damaged"),
        (stored("Rectify", rectify_map={"array": {"dtype": "O", "shape": [1], "base64": "AAAAAAAAAAA="}}), "damaged"),
        *((stored(name), "does not have") for name in ("this.s", "Step", "Transform", "from_dict", "Checked")),
    ],
)
def test_later_and_damaged_data_is_refused(data, message):
    with pytest.raises(ValueError, match=message):
        T.from_dict(data)
    assert "this" not in sys.modules


def places_in(data):
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield data, key
            yield from places_in(data[key])


def test_any_wrong_value_gives_a_transform_or_a_value_error():
    refusals = 0
    for data in json.loads(PINNED.read_text()):
        for container, key in list(places_in(data)):
            right = container[key]
            for wrong in None, -1, "x", [[]], {}, {"tuple": [1]}:
                container[key] = copy.deepcopy(wrong)
                try:
                    assert hasattr(T.from_dict(data), "to_dict")
                except ValueError:
                    refusals += 1
            container[key] = right
    assert refusals > 300


def test_data_that_stands_for_far_more_than_it_holds_is_refused():
    doubled = [0]
    for _ in range(60):
        doubled = [doubled, doubled]
    array = {"dtype": "|u1", "shape": [3_000], "base64": "A" * 4_000}
    stored = T.DropEvent(0.1).to_dict()
    for hostile in doubled, [{"array": dict(array)} for _ in range(100)]:
        stored["transform"]["arguments"]["p"] = hostile
        for data in hostile, stored:
            with pytest.raises(ValueError, match="repeats its own parts"):
                T.from_dict(data)
