"""A loader's state as plain data. `docs/loading.md` describes the format."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tonicdp._base import checks
from tonicdp.pipes.ops.splitting import is_grouped_split

#: Version 2 has the same items as version 1. It says that the splits of the chain were made with their groups.
FORMAT_VERSION = 2
#: The keys that every state has. All its other keys are settings of the loader.
_REQUIRED_KEYS = {"version", "seed", "epoch", "step"}
#: How an error describes the settings whose names are not clear by themselves.
_SETTING_NAMES = {"length": "dataset length", "batch_size": "batch size", "world_size": "number of ranks"}


@dataclasses.dataclass
class Progress:
    """An epoch, and how many of its batches have been handed out."""

    epoch: int = 0
    step: int = 0


def write_state(seed: int, progress: Progress, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the state that `Loader.state_dict` hands out."""
    return {"version": FORMAT_VERSION, "seed": seed, "epoch": progress.epoch, "step": progress.step, **settings}


def seed_in(state: Mapping[str, Any]) -> int:
    """Return the seed of a state. Raise if it is no state, or is in a format that cannot be read."""
    if not isinstance(state, Mapping) or not state.keys() >= _REQUIRED_KEYS:
        raise ValueError(
            f"This is not a loader's state, which is a dict with {sorted(_REQUIRED_KEYS)}: {repr(state)[:200]}"
        )
    if state["version"] not in (1, FORMAT_VERSION):
        raise ValueError(
            f"The state has format version {state['version']!r}, and this release reads 1 and {FORMAT_VERSION}. "
            "Upgrade tonicdp."
        )
    return checks.seed(state["seed"])


def require_same_split(state: Mapping[str, Any], pipe: Any) -> None:
    """Refuse a version-1 state for a split by groups, as the run would then train on what it had held out."""
    if state["version"] == 1 and is_grouped_split(pipe):
        raise ValueError(
            "This checkpoint is from a release whose split ignored groups, so the run had other samples than this "
            'pipe has. To resume it, pass by="sample" to split, or split_by="sample" to DataModule.'
        )


def progress_in(state: Mapping[str, Any], settings: dict[str, Any]) -> Progress:
    """Return the place that a state records. Raise if it was saved by a loader with other settings."""
    differences = []
    for name in sorted((state.keys() | settings.keys()) - _REQUIRED_KEYS):
        saved = state.get(name)
        current = settings.get(name)
        if saved != current:
            described = f"{_SETTING_NAMES[name]} ({name})" if name in _SETTING_NAMES else name
            differences.append(f"the {described} was {saved!r} and is {current!r}")
    if differences:
        raise ValueError(
            f"The state was saved by a loader with other settings: {'; '.join(differences)}. Build the loader as it "
            f"was, or call set_epoch({state['epoch']!r}) instead to start that epoch from its first batch."
        )
    epoch = checks.whole("epoch", state["epoch"], minimum=0)
    step = checks.whole("step", state["step"], minimum=0)
    return Progress(epoch, step)
