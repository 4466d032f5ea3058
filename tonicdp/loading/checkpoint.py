"""A loader's state as plain data. `docs/loading.md` describes the format."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tonicdp._base import checks
from tonicdp.pipes.ops.splitting import is_grouped_split

#: Version 2 has the same items as version 1. It says that the splits of the chain were made with their groups.
FORMAT_VERSION = 2
_OWN = {"version", "seed", "epoch", "step"}
_MEANINGS = {"length": "dataset length", "batch_size": "batch size", "world_size": "number of ranks"}


@dataclasses.dataclass
class Progress:
    """An epoch, and how many of its batches have been handed out."""

    epoch: int = 0
    step: int = 0


def write_state(seed: int, progress: Progress, settings: dict[str, Any]) -> dict[str, Any]:
    return {"version": FORMAT_VERSION, "seed": seed, "epoch": progress.epoch, "step": progress.step, **settings}


def seed_in(state: Mapping[str, Any]) -> int:
    """The seed of a state. Anything but a state that this release can read is refused."""
    if not isinstance(state, Mapping) or not state.keys() >= _OWN:
        raise ValueError(f"This is not a loader's state, which is a dict with {sorted(_OWN)}: {repr(state)[:200]}")
    if state["version"] not in (1, FORMAT_VERSION):
        raise ValueError(
            f"The state has format version {state['version']!r}, and this release reads 1 and {FORMAT_VERSION}. "
            "Upgrade tonicdp."
        )
    return checks.seed(state["seed"])


def require_same_split(state: Mapping[str, Any], pipe: Any) -> None:
    """A run that resumed on other parts would train on what it had held out."""
    if state["version"] == 1 and is_grouped_split(pipe):
        raise ValueError(
            "This checkpoint is from a release whose split ignored groups, so the run had other samples than this "
            'pipe has. To resume it, pass by="sample" to split, or split_by="sample" to DataModule.'
        )


def progress_in(state: Mapping[str, Any], settings: dict[str, Any]) -> Progress:
    """The place that a state records, if it is of a loader with these settings."""
    differences = [
        f"the {_MEANINGS[name] + f' ({name})' if name in _MEANINGS else name} was {state.get(name)!r} "
        f"and is {settings.get(name)!r}"
        for name in sorted((state.keys() | settings.keys()) - _OWN)
        if state.get(name) != settings.get(name)
    ]
    if differences:
        raise ValueError(
            f"The state was saved by a loader with other settings: {'; '.join(differences)}. Build the loader as it "
            f"was, or call set_epoch({state['epoch']!r}) instead to start that epoch from its first batch."
        )
    epoch, step = (checks.whole(name, state[name], minimum=0) for name in ("epoch", "step"))
    return Progress(epoch, step)
