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
# What is known of ROS bags, and a TypeVar.
ABSENT = {"MVSEC.base_url", "MVSEC.resources", "DAVISDATA.base_url", "DAVISDATA.folder_name", "TUMVIE.folder_name", "T"}
ABSENT |= {"ThreeET_Eyetracking.load_filenames"}


def names_left_out(module):
    return (LEFT_OUT[module].names or ()) if module in LEFT_OUT else ()


def own_names(module):
    for name, value in vars(module).items():
        home = getattr(value, "__module__", module.__name__) if callable(value) else module.__name__
        if not name.startswith("_") and not inspect.ismodule(value) and home.startswith(module.__name__):
            yield name, value


def test_each_of_tonics_names_is_here_or_listed_as_left_out(tonic):
    missing, seen = set(), 0
    for path in ["tonic", *(each.name for each in pkgutil.walk_packages(tonic.__path__, "tonic."))]:
        short = path.removeprefix("tonic").lstrip(".")
        parent, _, last = short.rpartition(".")
        if last in names_left_out(parent) or (short in LEFT_OUT and LEFT_OUT[short].names is None):
            assert last in LISTED
            continue
        ours = importlib.import_module(path.replace("tonic", "tonicdp.compat", 1))
        for name, value in own_names(importlib.import_module(path)):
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


def test_what_is_left_out_says_what_to_use():
    with pytest.raises(ImportError, match="torchaudio"):
        from tonicdp.compat.audio_transforms import FixLength  # noqa: F401
    with pytest.raises(ImportError, match="torchaudio"):
        compat.audio_augmentations.RIR(16_000, "room.wav")
    with pytest.raises(AttributeError, match="open_recording"):
        compat.datasets.VPR("data")
    assert not hasattr(compat.audio_transforms, "__path__")
