"""What every exported transform and slicer promises. A new one fails here until it has an example."""

import dataclasses
import inspect
import pickle

import numpy as np
import pytest
import torch

import tonicdp_lab
from fixtures.events import make, random_events
from fixtures.functions import ENCODERS, NO_TRANSFORMS, ON_BATCHES, Listed
from tonicdp import as_events, transforms
from tonicdp._base.random import drawing_from, fresh_key
from tonicdp.errors import EventError
from tonicdp.events import is_events

SENSOR = (8, 6, 2)
EXAMPLES = {
    "CenterCrop": (SENSOR, 4),
    "Compose": ([transforms.DropEvent(0.2), transforms.ToImage(SENSOR)],),
    "CropTime": (100, 700),
    "Cutout": (SENSOR, 4),
    "DropEventRun": (0.3,),
    "KeepFrames": (4,),
    "RandomApply": (transforms.DropEvent(0.2), 0.9),
    "RandomChoice": ([transforms.DropEvent(0.2), transforms.TimeSkew(2)],),
    "RandomEventRun": (30,),
    "RandomMask": (5,),
    "RandomRotation": (SENSOR, 30),
    "RandomShear": (SENSOR, 30),
    "RandomShift": (SENSOR, 2, True),
    "RandomZoom": (SENSOR, (0.7, 1.2)),
    "Resize": (SENSOR, (11, 4), "nearest"),
    "ToSpikeList": (SENSOR,),
    "ToTokens": (SENSOR,),
    "NormalizeNonzero": (1,),
    "Rectify": (np.moveaxis(np.indices((6, 8))[::-1], 0, 2) * 1.1 - 0.6,),
    "ToERGO12": (SENSOR,),
    "ToGraph": (SENSOR, 2, 3),
    "ToMixedDensityStack": (SENSOR, 3),
    "ToTORE": (SENSOR, 2),
    "ToTimestampImage": (SENSOR, "event_image"),
    "Decimation": (2,),
    "Denoise": (100,),
    "Downsample": (0.5, 0.5),
    "DropEvent": ([0.2, 0.4],),
    "DropEventByArea": (SENSOR, 0.5),
    "DropEventByTime": (0.3,),
    "DropOffSensor": (SENSOR,),
    "DropPixel": ([[1, 0], [2, 3]], 26_000),
    "EventDownsampling": (SENSOR, (4, 3), "differentiator", 0.1),
    "EventDrop": (SENSOR,),
    "MergePolarities": (),
    "NumpyAsType": (np.dtype([("t", "i8"), ("x", "i2"), ("p", "?")]),),
    "RandomCrop": (SENSOR, (5, 4)),
    "RandomDropPixel": (0.3, SENSOR),
    "RandomFlipLR": (SENSOR, 1),
    "RandomFlipPolarity": (1,),
    "RandomFlipUD": (SENSOR, 1),
    "RandomTimeCrop": (400,),
    "RandomTimeReversal": (1,),
    "RefractoryPeriod": ((50, 90),),
    "SameDraw": (transforms.TimeSkew((1, 2)),),
    "SliceAtIndices": ([0, 5], [9, -1]),
    "SliceAtTimePoints": ([0, 300], [500, 900]),
    "SliceByEventBins": (3,),
    "SliceByEventCount": (40,),
    "SliceByTime": (300, 100, True, None, None, True),
    "SliceByTimeBins": (3,),
    "SliceEvenly": (3, 300),
    "SpatialJitter": (SENSOR,),
    "TimeAlignment": (),
    "TimeJitter": (30,),
    "TimeSkew": (2, 5),
    "ToAveragedTimesurface": (SENSOR, 3, 4),
    "ToBinaRep": (2, 3),
    "ToFrame": (SENSOR, 250),
    "ToImage": (SENSOR,),
    "ToPointCloud": (SENSOR, 50),
    "ToSparseTensor": (SENSOR, None, None, 3),
    "ToStackedHistogram": (SENSOR, 3),
    "ToTensor": (),
    "ToTimesurface": (SENSOR, 250, 100),
    "ToVoxelGrid": (SENSOR, 3),
    "UniformNoise": (SENSOR, 20),
}
PLUGINS = {"RandomHalfTurn": (SENSOR, 1), "ToSignedImage": (SENSOR,)}
EXAMPLES |= PLUGINS
ON_TARGETS = {"Repeat": (2,), "ToOneHotEncoding": (5,)}
# `Views` gives a tuple of what the others give, and has tests of its own.
NAMES = sorted(set(transforms.__all__) - {*NO_TRANSFORMS, *ON_BATCHES, *ON_TARGETS, *ENCODERS, "Views"})
ON_FRAMES = transforms.ToBinaRep | transforms.KeepFrames | transforms.RandomMask | transforms.NormalizeNonzero
CHOICES = transforms.RandomApply | transforms.RandomChoice
EVENTS = random_events(0, sensor=SENSOR)


@pytest.fixture(params=[*NAMES, *PLUGINS])
def transform(request):
    return getattr(tonicdp_lab if request.param in PLUGINS else transforms, request.param)(*EXAMPLES[request.param])


def as_table(parts):
    return np.concatenate([part.ravel() for part in parts.values()])


def run(transform, value):
    np.random.seed(0)
    if isinstance(transform, transforms.Slicer):
        return transform.slice(value, None)[0]
    if isinstance(transform, ON_FRAMES):
        value = transforms.ToFrame(SENSOR, n_time_bins=6)(value)
    if isinstance(transform, transforms.ToTokens | transforms.ToSpikeList | transforms.ToGraph):
        return transforms.Compose([transform, as_table])(value)
    return transform(value)


def plain(result):
    """Comparable with ==. Polarity is read as ON or not, as the flips answer −1 with −1."""
    if isinstance(result, list):
        return [plain(item) for item in result]
    if is_events(result):
        return as_events(result)[[name for name in "xytp" if name in result.dtype.names]].tolist()
    return (result.to_dense() if isinstance(result, torch.Tensor) else result).tolist()


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("Slice")])
def test_two_maps_give_what_two_calls_give(name):
    """With the keys of one sample, of which both ways have to use up as many."""

    def outcome(read):
        try:
            with drawing_from(0):
                data, label = read()
                next_key = fresh_key()
        except (EventError, ValueError, TypeError):
            return "refused"
        parts = data.values() if isinstance(data, dict) else [data]
        values = [part.tobytes() if isinstance(part, np.ndarray) else plain(part) for part in parts]
        return label, [(part.dtype, part.shape) for part in parts], values, next_key

    first = getattr(transforms, name)(*EXAMPLES[name])
    for second in (getattr(transforms, each)(*EXAMPLES[each]) for each in NAMES if not each.startswith("Slice")):
        pipe = Listed([(EVENTS, 3)]).map(first)
        if pipe.sensor_size not in (None, SENSOR):
            try:
                pipe.map(second)
            except ValueError as error:  # Unlike a call, a pipe knows that `first` has changed the size.
                assert str(pipe.sensor_size) in str(error)
                continue
        pipe = pipe.map(second)
        assert outcome(lambda: pipe[0]) == outcome(lambda: second(first((EVENTS, 3)))), second  # noqa: B023


def test_no_events_and_one_event(transform):
    usual = run(transform, EVENTS)
    for events in EVENTS[:0], EVENTS[:1], make([7] * 5, x=range(5)):
        result = run(transform, events)
        assert type(result) is type(usual)
        if not isinstance(usual, list):
            assert (result.dtype, result.shape[1:]) == (usual.dtype, usual.shape[1:])
            assert is_events(result) or np.isfinite(plain(result)).all()
    nothing = plain(run(transform, EVENTS[:0]))
    assert not np.any(nothing) or isinstance(transform, transforms.ToTORE)  # To it, no event is a very old one.


def test_unsorted_input_gives_the_result_of_sorted_input(transform):
    shuffled = np.random.default_rng(1).permutation(EVENTS)
    in_order = shuffled[np.argsort(shuffled["t"], kind="stable")]
    if isinstance(transform, transforms.NumpyAsType):  # A cast moves no row.
        assert run(transform, shuffled)["t"].tolist() == shuffled["t"].tolist()
    else:
        assert plain(run(transform, shuffled)) == plain(run(transform, in_order))


def test_epoch_sized_times(transform):
    epoch, name = 17 * 10**14, type(transform).__name__
    early, late = EVENTS.copy(), EVENTS.copy()
    early["t"] += 1000  # Clear of zero, where TimeJitter clips.
    late["t"] += epoch + 1000
    if name == "ToSpikeList":  # Its float32 cannot hold such times.
        with pytest.raises(EventError, match="TimeAlignment"):
            run(transform, late)
        return
    if name in ("CropTime", "SliceAtTimePoints"):  # Their arguments are times on the clock.
        early = EVENTS
        times = {key: value for key, value in dataclasses.asdict(transform).items() if key != "kinds"}
        moved = {key: np.add(value, epoch + 1000).tolist() for key, value in times.items()}
        results = run(transform, early), run(dataclasses.replace(transform, **moved), late)
    else:
        results = run(transform, early), run(transform, late)
    for expected, got in zip(*(result if isinstance(result, list) else [result] for result in results), strict=True):
        if name == "ToTensor":
            assert (got - expected).unique(dim=0).tolist() == [[0, 0, epoch, 0]]
        elif is_events(expected):
            assert got[["x", "p"]].tolist() == expected[["x", "p"]].tolist()
            assert np.ptp(got["t"] - expected["t"]) <= (name == "SameDraw")  # Its skew is a float.
        else:
            assert plain(got) == plain(expected)


def as_narrow(events):
    return events[list("ptyx")].astype([("p", "?"), ("t", "u8"), ("y", "i2"), ("x", "u1")])


def as_signed(events):
    return make(events["t"], events["x"], events["y"], 2 * events["p"] - 1)


def as_read_only(events):
    return np.frombuffer(events.tobytes(), events.dtype)


def as_strided(events):
    return events.repeat(2)[::2]


def with_extra_field(events):
    return as_events({name: events[name] for name in "xytp"} | {"id": np.arange(1, len(events) + 1, dtype="f4")})


@pytest.mark.parametrize("form", [np.copy, as_narrow, as_signed, as_read_only, as_strided, with_extra_field])
def test_the_form_of_the_input_changes_nothing_and_is_not_changed(transform, form):
    events = form(EVENTS)
    assert plain(run(transform, events)) == plain(run(transform, EVENTS))
    assert events.tolist() == form(EVENTS).tolist()


def test_extra_fields_stay_with_their_events(transform):
    result = run(transform, with_extra_field(EVENTS))
    makes_new_events = isinstance(transform, transforms.EventDownsampling | transforms.NumpyAsType)
    for events in filter(is_events, result if isinstance(result, list) else [result]):
        assert makes_new_events or events["id"].dtype == np.float32
        if not makes_new_events:
            kept = events[events["id"] > 0]
            source = EVENTS[kept["id"].astype(int) - 1]
            assert any((kept[name] == source[name]).all() for name in "xp")


@pytest.mark.parametrize("transform", sorted({*NAMES, *PLUGINS} - {"Rectify"}), indirect=True)
def test_a_sensor_without_rows(transform):
    line, arguments = (8, 1, 1), EXAMPLES[type(transform).__name__]
    arguments = [line if isinstance(argument, tuple) and argument == SENSOR else argument for argument in arguments]
    if isinstance(transform, transforms.EventDownsampling | transforms.Resize):
        arguments[1] = (4, 1)
    result = run(type(transform)(*arguments), make(EVENTS["t"], EVENTS["x"], None, 1))
    for item in result if isinstance(result, list) else [result]:
        if is_events(item):
            assert "y" not in item.dtype.names and 0 <= item["x"].min() <= item["x"].max() < 8
        else:
            assert np.any(plain(item))


def test_an_event_off_the_sensor_is_an_error_unless_it_is_cropped_away(transform):
    if isinstance(transform, transforms.CenterCrop | transforms.RandomCrop | transforms.DropOffSensor):
        assert len(run(transform, make([0], x=8))) == 0
    elif getattr(transform, "sensor_size", None):
        with pytest.raises(EventError, match=r"x = 8.*\(8, 6, 2\)"):
            run(transform, make([0], x=8))
    else:
        pytest.skip("It is given no sensor.")


def test_frozen_comparable_and_picklable(transform):
    copy = pickle.loads(pickle.dumps(transform))
    assert copy == transform and repr(copy) == repr(transform)
    assert plain(run(copy, EVENTS)) == plain(run(transform, EVENTS))
    with pytest.raises(dataclasses.FrozenInstanceError):
        transform.anything = 1


def test_whole_samples(transform):
    target = "".join(["a ", "label"])
    if isinstance(transform, transforms.Slicer):
        result, kept = transform.slice(EVENTS, target)
    else:
        result, kept, metadata = run(transform, (EVENTS, target, {"a": 1}))
        assert metadata == {"a": 1}
    assert kept is target and plain(result) == plain(run(transform, EVENTS))


FUNCTIONS = {name.replace("_", ""): getattr(transforms.functional, name) for name in transforms.functional.__all__}


@pytest.mark.parametrize("transform", [name for name in NAMES if name.lower() in FUNCTIONS], indirect=True)
def test_each_function_gives_what_its_class_does(transform):
    function = FUNCTIONS[type(transform).__name__.lower()]
    # A function is given no target, so it lacks the options that are about one.
    fields = [field for field in dataclasses.fields(transform) if field.init]
    required = [
        field.name for field in fields if not field.kw_only or field.name in inspect.signature(function).parameters
    ]
    arguments = {name: getattr(transform, name) for name in required}
    data = transforms.ToFrame(SENSOR, n_time_bins=6)(EVENTS) if isinstance(transform, ON_FRAMES) else EVENTS
    result = run(lambda value: function(value, **arguments), data)
    assert plain(as_table(result) if isinstance(result, dict) else result) == plain(run(transform, EVENTS))


def test_each_function_has_its_class():
    classes = {name.lower() for name in transforms.__all__}
    assert [name for name in FUNCTIONS if name not in classes and not name.startswith("sliceevents")] == []


def test_a_senseless_first_argument_fails_in_the_constructor(transform):
    if arguments := EXAMPLES[type(transform).__name__]:
        with pytest.raises((ValueError, TypeError), match="not '"):
            type(transform)("nonsense", *arguments[1:])


@pytest.mark.parametrize("name", ON_TARGETS)
def test_transforms_of_targets(name):
    transform = pickle.loads(pickle.dumps(getattr(transforms, name)(*ON_TARGETS[name])))
    events, target = transform((EVENTS, 3))
    assert events is EVENTS
    assert target.tolist() == transform(3).tolist() == {"Repeat": [[3], [3]], "ToOneHotEncoding": [0, 0, 0, 1, 0]}[name]
    assert transforms.Compose([transform, len])((EVENTS, 3))[1].tolist() == target.tolist()
