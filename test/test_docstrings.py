"""`help()` is enough to use a public name."""

import inspect
import re

import tonicdp
from tonicdp import transforms

MODULES = [tonicdp, transforms.functional] + [
    getattr(tonicdp, name) for name in ("datasets", "io", "transforms", "pipes", "graph", "nodes", "plot")
]
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}
# These are for writing transforms, and the manual's page on extending has their examples.
TOOLS = {"FROM_PIPE", "Canvas", "Drawing", "Draws", "Events", "Slicer", "Step", "Transform", "functional", "uniform"}


def unexplained(thing):
    text = "\n".join(each.__doc__ or "" for each in getattr(thing, "__mro__", [thing]))
    named = (each for each in inspect.signature(thing).parameters.values() if each.kind != each.VAR_KEYWORD)
    return [each.name for each in named if not re.search(rf"^\s+{each.name}: \S", text, re.MULTILINE)]


def test_nearly_every_public_name_explains_every_argument():
    takers = {name: thing for name, thing in PUBLIC.items() if callable(thing)}
    lacking = {name: unexplained(thing) for name, thing in takers.items() if unexplained(thing)}
    assert len(lacking) <= 0.05 * len(takers), lacking


def test_every_transform_has_an_example():
    assert [name for name in transforms.__all__ if name not in TOOLS and ">>>" not in PUBLIC[name].__doc__] == []
