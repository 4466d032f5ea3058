"""`help()` is enough to use a public name."""

import inspect
import re

import pytest

import tonicdp
from tonicdp import transforms

MODULES = [tonicdp, transforms.functional] + [
    getattr(tonicdp, name) for name in ("datasets", "io", "transforms", "pipes", "graph", "metrics", "nodes", "plot")
]
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}
# These are for writing transforms, and the manual's page on extending has their examples.
TOOLS = {"FROM_PIPE", "Canvas", "Drawing", "Draws", "Events", "Slicer", "Step", "Transform", "functional", "uniform"}
# These take the keywords of a format, a dataset or a store that is chosen at run time, perhaps from a plug-in.
HAND_ON_KEYWORDS = {
    "DataModule",
    "EventFolder",
    "decode_events",
    "load",
    "open_recording",
    "open_source",
    "read_events",
}


def is_ours(thing):
    """Whether it is a function or class of the package. `uniform` is compiled, so it shows no signature."""
    return (inspect.isroutine(thing) or inspect.isclass(thing)) and getattr(thing, "__module__", "").startswith(
        "tonicdp"
    )


def is_protocol(thing):
    return getattr(thing, "_is_protocol", False)


CALLABLES = {name: thing for name, thing in PUBLIC.items() if is_ours(thing) and not is_protocol(thing)}


@pytest.mark.parametrize("name", CALLABLES)
def test_a_public_callable_shows_and_explains_every_argument(name):
    thing = CALLABLES[name]
    parameters = [each for each in inspect.signature(thing).parameters.values() if not each.name.startswith("_")]
    assert [each.name for each in parameters if not re.search(rf"^\s+\**{each.name}: \S", thing.__doc__, re.M)] == []
    has_open_keywords = any(each.kind == each.VAR_KEYWORD for each in parameters)
    assert has_open_keywords == (name in HAND_ON_KEYWORDS)


def test_every_transform_has_an_example():
    assert [name for name in transforms.__all__ if name not in TOOLS and ">>>" not in PUBLIC[name].__doc__] == []
