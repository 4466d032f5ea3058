"""Functions that take their class's arguments as they are, after the data."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

from tonicdp.transforms.affine import RandomRotation, RandomShear, RandomShift, RandomZoom, Resize
from tonicdp.transforms.graphs import ToGraph
from tonicdp.transforms.images import ToERGO12, ToMixedDensityStack, ToTimestampImage, ToTORE
from tonicdp.transforms.masking import Cutout, DropEventRun, KeepFrames, RandomEventRun, RandomMask
from tonicdp.transforms.rectifying import NormalizeNonzero, Rectify
from tonicdp.transforms.tokens import ToTokens


def _function_of(kind: Any) -> Callable[..., Any]:
    def function(data: Any, *arguments: Any, **keywords: Any) -> Any:
        return kind(*arguments, **keywords).apply(data)

    own = [each for each in inspect.signature(kind).parameters.values() if each.name != "kinds"]
    function.__name__ = function.__qualname__ = re.sub("(?<=[a-z])(?=[A-Z])", "_", kind.__name__).lower()
    function.__doc__ = f"`{kind.__name__}` on bare `data`. The other arguments are those of that class."
    vars(function)["__signature__"] = inspect.Signature([inspect.signature(function).parameters["data"], *own])
    return function


cutout = _function_of(Cutout)
drop_event_run = _function_of(DropEventRun)
keep_frames = _function_of(KeepFrames)
random_event_run = _function_of(RandomEventRun)
random_mask = _function_of(RandomMask)
random_rotation = _function_of(RandomRotation)
random_shear = _function_of(RandomShear)
random_shift = _function_of(RandomShift)
random_zoom = _function_of(RandomZoom)
resize = _function_of(Resize)
to_tokens = _function_of(ToTokens)
to_ergo12 = _function_of(ToERGO12)
to_mixed_density_stack = _function_of(ToMixedDensityStack)
to_tore = _function_of(ToTORE)
to_timestamp_image = _function_of(ToTimestampImage)
to_graph = _function_of(ToGraph)
normalize_nonzero = _function_of(NormalizeNonzero)
rectify = _function_of(Rectify)
vars(rectify)["version"] = Rectify.version


def explain_arguments(function: Callable[..., Any], classes: Mapping[str, Any]) -> None:
    """Add to its docstring what the class that it names says of each argument."""
    if not (named := re.search(r"`([A-Z]\w+)`(?: on bare|\.$)", summary := function.__doc__ or "")):
        return
    text = "\n".join(inspect.cleandoc(each.__doc__ or "") for each in classes[named[1]].__mro__)
    first, *others = inspect.signature(function).parameters
    found = (re.search(rf"^    {name}: .*(?:\n        .*)*", text, re.MULTILINE) for name in others)
    lines = [f"    {first}: What to transform, without the rest of its sample.", *(each[0] for each in found if each)]
    function.__doc__ = "\n".join([summary, "", "Args:", *lines])
