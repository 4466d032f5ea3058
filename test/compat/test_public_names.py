import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

from tonicdp import compat
from tonicdp.compat._left_out import LEFT_OUT

LISTED = set(
    re.findall(
        r"`(\w+)`", (Path(__file__).parents[2] / "docs/from-tonic.md").read_text("utf-8").partition("## Not covered")[2]
    )
)
# What is known of ROS bags, a helper and a TypeVar.
ABSENT = {"MVSEC.base_url", "MVSEC.resources", "DAVISDATA.base_url", "DAVISDATA.folder_name", "TUMVIE.folder_name", "T"}
ABSENT |= {"ThreeET_Eyetracking.load_filenames"}
# A value for each argument that some transform or slicer requires.
REQUIRED = {
    **dict.fromkeys(["n", "n_repeat", "n_classes", "n_time_bins", "bin_count", "event_count", "coefficient", "std"], 2),
    **dict.fromkeys(["filter_time", "delta", "dt", "tau", "time_window"], 10),
    **dict.fromkeys(["size", "target_size"], (4, 4)),
    **dict.fromkeys(["start_indices", "start_tw"], (0,)),
    **dict.fromkeys(["end_indices", "end_tw"], (1,)),
    "sensor_size": (8, 8, 2),
    "p": 0.5,
    "dtype": int,
    "transforms": [],
    "downsampling_method": "integrator",
}
OPTIONAL = {
    "DropPixel": {"coordinates": ((1, 1),)},
    "EventDownsampling": {"dt": 1, "noise_threshold": 1},
    "ToFrame": {"time_window": 10},
    "ToSparseTensor": {"time_window": 10},
}


def names_left_out(module):
    return (LEFT_OUT[module].names or ()) if module in LEFT_OUT else ()


def own_names(module):
    for name, value in vars(module).items():
        home = getattr(value, "__module__", module.__name__) if callable(value) else module.__name__
        if not name.startswith("_") and not inspect.ismodule(value) and home.startswith(module.__name__):
            yield name, value


def module_pairs(tonic):
    """Yield the name within the package, Tonic's module and ours, for each module that is not listed as left out."""
    for path in ["tonic", *(each.name for each in pkgutil.walk_packages(tonic.__path__, "tonic."))]:
        short = path.removeprefix("tonic").lstrip(".")
        parent, _, last = short.rpartition(".")
        if last in names_left_out(parent) or (short in LEFT_OUT and LEFT_OUT[short].names is None):
            assert last in LISTED
            continue
        yield short, importlib.import_module(path), importlib.import_module(path.replace("tonic", "tonicdp.compat", 1))


def named_arguments(function):
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]


def test_each_of_tonics_names_is_here_or_listed_as_left_out(tonic):
    missing, seen = set(), 0
    for short, theirs, ours in module_pairs(tonic):
        for name, value in own_names(theirs):
            seen += 1
            if name in names_left_out(short):
                assert name in LISTED
            elif not hasattr(ours, name):
                missing.add(name)
            elif inspect.isclass(value):
                members = (each for each in dir(value) if not each.startswith("_") or each == "_check_exists")
                kind = getattr(ours, name)
                arguments = inspect.signature(kind).parameters
                missing |= {f"{name}.{each}" for each in members if not hasattr(kind, each) and each not in arguments}
    # `speaker` is set on the instance.
    assert seen > 150 and missing - {"SHD.speaker"} == ABSENT
    assert {name.rpartition(".")[2] for name in ABSENT} <= LISTED


def test_each_module_leads_to_the_modules_that_tonics_does(tonic):
    seen = set()
    for short, theirs, ours in module_pairs(tonic):
        for name, value in vars(theirs).items():
            if inspect.ismodule(value) and value.__name__.startswith("tonic.") and name not in names_left_out(short):
                assert getattr(ours, name).__name__ == value.__name__.replace("tonic", "tonicdp.compat", 1)
                seen.add(f"{short}.{name}")
    assert "transforms.functional" in seen


def test_tonics_arguments_are_taken_in_its_order_or_listed_as_left_out(tonic):
    missing, reordered = set(), set()
    for short, theirs, ours in module_pairs(tonic):
        for name, value in own_names(theirs):
            if name in names_left_out(short) or not (inspect.isclass(value) or inspect.isfunction(value)):
                continue
            wanted = named_arguments(value)
            taken = named_arguments(getattr(ours, name))
            missing |= {(name, each) for each in wanted if each not in taken}
            shared = [each for each in wanted if each in taken]
            if shared != taken[: len(shared)]:
                reordered.add(name)
    assert missing == {
        ("integrator_downsample", "differentiator_call"),
        ("to_timesurface_numpy", "overlap"),
        ("to_timesurface_numpy", "include_incomplete"),
    }
    assert reordered == {"HSD"}
    assert reordered.union(*missing) <= LISTED


@pytest.mark.parametrize("module", ["transforms", "slicers"])
def test_an_instance_has_the_attributes_of_tonics(tonic, module):
    theirs = getattr(tonic, module)
    kinds = {name: kind for name, kind in own_names(theirs) if inspect.isclass(kind) and name != "Slicer"}
    assert len(kinds) >= 6
    for name, kind in kinds.items():
        parameters = inspect.signature(kind).parameters.values()
        arguments = {each.name: REQUIRED[each.name] for each in parameters if each.default is each.empty}
        arguments |= OPTIONAL.get(name, {})
        expected = kind(**arguments)
        found = getattr(getattr(compat, module), name)(**arguments)
        for attribute in dir(expected):
            if not attribute.startswith("_"):
                value = getattr(expected, attribute)
                assert getattr(found, attribute) == value or callable(value), f"{name}.{attribute}"


def test_what_is_left_out_says_what_to_use():
    with pytest.raises(ImportError, match="torchaudio"):
        from tonicdp.compat.audio_transforms import FixLength  # noqa: F401
    with pytest.raises(ImportError, match="torchaudio"):
        compat.audio_augmentations.RIR(16_000, "room.wav")
    with pytest.raises(AttributeError, match="open_recording"):
        compat.datasets.VPR("data")
    assert not hasattr(compat.audio_transforms, "__path__")
