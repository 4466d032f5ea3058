"""Finding and editing the stages of a chain, whoever built it. An edit returns a new chain."""

import collections
import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from tonicdp._base.datapipes import IterDataPipe, MapDataPipe
from tonicdp.pipes.pipe import rebuild, stage_text

__all__ = ["find_dp", "find_dps", "insert_dp", "list_dps", "remove_dp", "replace_dp"]

_PIPES = (IterDataPipe, MapDataPipe)


def list_dps(pipe: Any) -> list[Any]:
    """Return every stage once, from `pipe` itself back to the sources.

    Args:
        pipe: The last stage of the chain.
    """
    if not isinstance(pipe, _PIPES):
        raise TypeError(f"Expected a pipe, not {type(pipe).__name__}.")
    stages = [pipe]
    seen = {id(pipe)}
    for stage in stages:  # The list grows as sources are found.
        for source in _sources(stage):
            if id(source) not in seen:
                seen.add(id(source))
                stages.append(source)
    return stages


def find_dps(pipe: Any, type: Any) -> list[Any]:
    """Return the stages that are of this type, or that map a transform of this type.

    Args:
        pipe: The last stage of the chain.
        type: The class of a stage or of a transform.
    """
    return [stage for stage in list_dps(pipe) if isinstance(stage, type) or isinstance(vars(stage).get("fn"), type)]


def find_dp(pipe: Any, type: Any) -> Any:
    """Return the one stage that `find_dps` finds. None or several are an error.

    Args:
        pipe: The last stage of the chain.
        type: The class of a stage or of a transform.
    """
    found = find_dps(pipe, type)
    name = getattr(type, "__name__", type)
    if not found:
        raise ValueError(f"The chain has no {name}. Its stages are {_names(list_dps(pipe))}.")
    if len(found) > 1:
        raise ValueError(f"The chain has {len(found)} of {name}: {_names(found)}. Choose among find_dps().")
    return found[0]


def insert_dp(pipe: Any, after: Any, build: Callable[[Any], Any]) -> Any:
    """Return a chain in which `build(after)`, of one stage or several, takes the place of `after`.

    Args:
        pipe: The last stage of the chain.
        after: One of its stages.
        build: A function from that stage to a longer chain.
    """
    if isinstance(build, _PIPES) or not callable(build):
        raise TypeError("build must be a function from a pipe to a pipe, such as lambda pipe: pipe.map(fn).")
    (stage,) = _consecutive_stages(pipe, [after])
    return _substitute(pipe, stage, build(stage))


def replace_dp(pipe: Any, old: Any, new: Any) -> Any:
    """Return a chain in which `new` takes the place of `old`.

    Args:
        pipe: The last stage of the chain.
        old: What to take out: a stage, or a list of consecutive ones.
        new: What to put in: a pipe, which keeps its own source, or a function that is given the source of `old`.
    """
    stages = _consecutive_stages(pipe, old)
    if not isinstance(new, _PIPES) and callable(new):
        new = new(_only_source(stages[-1]))
    return _substitute(pipe, stages[0], new)


def remove_dp(pipe: Any, old: Any) -> Any:
    """Return a chain without `old`.

    Args:
        pipe: The last stage of the chain.
        old: What to take out: a stage, or a list of consecutive ones.
    """
    return replace_dp(pipe, old, lambda source: source)


def _consecutive_stages(pipe: Any, stages: Any) -> list[Any]:
    """Return the stages from the last to the first. They have to be in the chain, and to follow each other."""
    stages = list(stages) if isinstance(stages, list | tuple) else [stages]
    known = {id(stage) for stage in list_dps(pipe)}
    unknown = [stage for stage in stages if id(stage) not in known]
    if unknown or not stages:
        what = _names(unknown) if stages else "An empty list"
        raise ValueError(f"{what} is not in the chain. An edit makes new stages, so find them again after each.")
    stages.sort(key=lambda stage: len(list_dps(stage)), reverse=True)
    for later, earlier in itertools.pairwise(stages):
        if _only_source(later) is not earlier:
            raise ValueError(
                f"{stage_text(later)} does not directly follow {stage_text(earlier)}. Edit them one by one."
            )
    return stages


def _only_source(stage: Any) -> Any:
    sources = _sources(stage)
    count = len({id(source) for source in sources})
    if count != 1:
        role = f"joins {count} pipes" if sources else "is a source"
        raise ValueError(f"{stage_text(stage)} {role}, so it cannot be removed. Replace it with another pipe.")
    return sources[0]


def _substitute(pipe: Any, old: Any, new: Any) -> Any:
    """Return `pipe` with `new` in place of `old`. The stages after `old` are copied, and the others are shared."""
    if not isinstance(new, _PIPES):
        raise TypeError(f"The new stage must be a pipe, not {type(new).__name__}.")
    if pipe is not old and isinstance(old, MapDataPipe) and not isinstance(new, MapDataPipe):
        raise TypeError(f"What follows {stage_text(old)} needs indexing, which {stage_text(new)} lacks.")
    replacements = {id(old): new}  # By id, so that a branch that is used twice is still one branch.

    def edited(stage: Any) -> Any:
        if id(stage) not in replacements:
            changed_sources = [source for source in _sources(stage) if edited(source) is not source]
            replacements[id(stage)] = _reconnect(stage, replacements) if changed_sources else stage
        return replacements[id(stage)]

    return edited(pipe)


def _reconnect(stage: Any, replacements: dict[int, Any]) -> Any:
    """Return a copy of `stage` that reads from the replacements of its sources."""

    def replaced(value: Any) -> Any:
        return replacements[id(value)] if isinstance(value, _PIPES) else value

    result = copy.copy(stage)
    attributes = vars(result)
    for name, value in attributes.items():
        if type(value) is dict:
            attributes[name] = {key: replaced(item) for key, item in value.items()}
        elif type(value) not in (tuple, list, collections.deque):
            attributes[name] = replaced(value)
        elif _pipes_in(value):
            attributes[name] = type(value)(replaced(item) for item in value)
        else:
            attributes[name] = copy.copy(value)  # It may be a buffer, which two chains must not share.
    rebuild(result)
    if _is_torch_shuffler(stage):
        result.indices = list(range(len(result.datapipe)))
    return result


def _is_torch_shuffler(stage: Any) -> bool:
    """Return whether `stage` lists every index of its source, as torch's shuffler of a map pipe does."""
    source = vars(stage).get("datapipe")
    return isinstance(source, MapDataPipe) and vars(stage).get("indices") == list(range(len(stage.datapipe)))


def _sources(stage: Any) -> list[Any]:
    return [source for value in vars(stage).values() for source in _pipes_in(value)]


def _pipes_in(value: Any) -> list[Any]:
    """Return the pipes in an attribute's value, which may be a pipe, or a dict, tuple or list of them."""
    if type(value) is dict:
        items = list(value.values())
    elif type(value) in (tuple, list):
        items = value
    else:
        items = [value]
    return [item for item in items if isinstance(item, _PIPES)]


def _names(stages: Sequence[Any]) -> str:
    return ", ".join(stage_text(stage) for stage in stages)
