"""A loader's state as plain data. `docs/loading.md` describes the format."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tonicdp._base import checks
from tonicdp.loading.order.epochs import Order
from tonicdp.pipes.ops.splitting import is_grouped_split

#: Version 2 has the same items as version 1. It says that the splits of the chain were made with their groups.
#: Version 3 adds `_SAMPLE_KEYS`.
FORMAT_VERSION = 3
#: The keys that every state has.
_REQUIRED_KEYS = {"version", "seed", "epoch", "step"}
#: The keys that give the place in samples. All other keys are settings of the loader.
_SAMPLE_KEYS = {"samples_done", "start"}
#: The settings that only decide how an epoch's samples are shared out.
_SHAPE_KEYS = {"batch_size", "world_size", "exactly_once"}
#: How an error describes the settings whose names are not clear by themselves.
_SETTING_NAMES = {"length": "dataset length", "batch_size": "batch size", "world_size": "number of ranks"}


@dataclasses.dataclass
class Progress:
    """An epoch, and the number of its next batch."""

    epoch: int = 0
    step: int = 0
    #: How many samples were done when the batch size or the number of ranks last changed within this epoch.
    start: int = 0
    #: The number of ranks for which a checkpoint's step was counted, if the order can change that number.
    world_size: int | None = None

    @classmethod
    def after(cls, epoch: int, samples_done: int, order: Order, world_size: int) -> "Progress":
        """Return the place from which these ranks share out the samples that are left of an epoch."""
        return cls(epoch, order.first_step(world_size, samples_done), samples_done, world_size)

    @property
    def has_begun(self) -> bool:
        """Whether any sample of the epoch has been handed out."""
        return self.step > 0 or self.start > 0

    def samples_done(self, order: Order, world_size: int) -> int:
        """Return how many samples of the epoch all ranks together have handed out."""
        steps = self.step - order.first_step(world_size, self.start)
        return order.samples_done(world_size, self.start, steps)


def write_state(seed: int, progress: Progress, order: Order, world_size: int) -> dict[str, Any]:
    """Return the state that `Loader.state_dict` hands out."""
    return {
        "version": FORMAT_VERSION,
        "seed": seed,
        "epoch": progress.epoch,
        "step": progress.step,
        "samples_done": None if order.why_fixed() else progress.samples_done(order, world_size),
        "start": progress.start,
        **_settings(order, world_size),
    }


def seed_in(state: Mapping[str, Any]) -> int:
    """Return the seed of a state. Raise if it is no state, or is in a format that cannot be read."""
    if not isinstance(state, Mapping) or not state.keys() >= _REQUIRED_KEYS:
        raise ValueError(
            f"This is not a loader's state, which is a dict with {sorted(_REQUIRED_KEYS)}: {repr(state)[:200]}"
        )
    if state["version"] not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"The state has format version {state['version']!r}, and this release reads 1 to {FORMAT_VERSION}. "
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


def progress_in(state: Mapping[str, Any], order: Order, world_size: int) -> Progress:
    """Return the place that a state records, for this order and these ranks. Raise if they cannot go on from it."""
    _require_same_settings(state, order, world_size)
    epoch = checks.whole("epoch", state["epoch"], minimum=0)
    step = checks.whole("step", state["step"], minimum=0)
    if order.why_fixed():
        return Progress(epoch, step)
    if not is_reshaped(state, order, world_size):
        start = _position(state, "start", order) if state["version"] >= 3 else 0
        if step < order.first_step(world_size, start):
            raise ValueError(f"The state is damaged: its step, {step}, comes before its start at sample {start:,}.")
        return Progress(epoch, step, start, world_size)
    return Progress.after(epoch, _samples_done_in(state, order), order, world_size)


def is_reshaped(state: Mapping[str, Any], order: Order, world_size: int) -> bool:
    """Whether a state was saved with another batch size or number of ranks."""
    return state.get("batch_size") != order.batch_size or state.get("world_size") != world_size


def _samples_done_in(state: Mapping[str, Any], order: Order) -> int:
    """Return how many samples of a state's epoch are done. Before version 3, that follows from its step."""
    if state["version"] >= 3:
        return _position(state, "samples_done", order)
    batch_size = checks.whole("batch_size", state.get("batch_size"))
    world_size = checks.whole("world_size", state.get("world_size"))
    saved = dataclasses.replace(order, batch_size=batch_size, exactly_once=bool(state.get("exactly_once")))
    return saved.samples_done(world_size, 0, state["step"])


def _position(state: Mapping[str, Any], name: str, order: Order) -> int:
    """Return an item of a state that counts samples of the epoch."""
    position = checks.whole(name, state.get(name), minimum=0)
    if position > order._size():
        raise ValueError(f"The state is damaged: its {name} is {position:,}, in an epoch of {order._size():,} samples.")
    return position


def _require_same_settings(state: Mapping[str, Any], order: Order, world_size: int) -> None:
    """Raise if a state was saved with settings that give another epoch."""
    settings = _settings(order, world_size)
    names = (state.keys() | settings.keys()) - _REQUIRED_KEYS - _SAMPLE_KEYS
    explanation = ""
    if is_reshaped(state, order, world_size):
        if order.why_fixed():
            explanation = f" This loader cannot change its ranks or batch size within an epoch, as {order.why_fixed()}."
        else:
            names -= _SHAPE_KEYS
    elif world_size == 1 and not order.why_fixed():
        names -= {"exactly_once"}  # It has no effect on one rank, and more ranks may yet be started.

    differences = []
    for name in sorted(names):
        saved = state.get(name)
        current = settings.get(name)
        if saved != current:
            described = f"{_SETTING_NAMES[name]} ({name})" if name in _SETTING_NAMES else name
            differences.append(f"the {described} was {saved!r} and is {current!r}")
    if differences:
        raise ValueError(
            f"The state was saved by a loader with other settings: {'; '.join(differences)}.{explanation} Build the "
            f"loader as it was, or call set_epoch({state['epoch']!r}) instead to start that epoch from its first batch."
        )


def _settings(order: Order, world_size: int) -> dict[str, Any]:
    return order.settings() | {"world_size": world_size}
