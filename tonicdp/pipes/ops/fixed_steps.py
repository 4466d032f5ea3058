"""Finding the steps of a chain that a trained model's input still has to go through."""

from typing import Any, NamedTuple

from tonicdp.io.recordings.filtering import has_users_code
from tonicdp.pipes.ops.mapper import Mapper
from tonicdp.pipes.ops.multi import MultiDataset
from tonicdp.pipes.pipe import Pipe, as_pipe, facts_of, function_text, has_built_in_indexing, stage_text
from tonicdp.pipes.probing import augmentation_in, refuse_augmented
from tonicdp.pipes.sources.windows import Windows
from tonicdp.transforms.base import Compose, Transform, acts_on_targets, steps_in_turn
from tonicdp.transforms.dropping import DropOffSensor
from tonicdp.transforms.look_back import stated_look_back

_BY_HAND = "Make the Compose yourself."


class _Chain(NamedTuple):
    """The fixed steps up to some stage."""

    steps: list[Any]
    #: The source with just those steps, on which the next step is tried.
    pipe: Pipe


def fixed_steps_of(pipe: Pipe) -> Compose:
    """Return the result of `Pipe.fixed_steps`."""
    return Compose(_chain_up_to(pipe).steps)


def _chain_up_to(stage: Any) -> _Chain:
    if isinstance(stage, MultiDataset):
        chains = [_chain_up_to(member) for member in stage.datasets]
        _require_alike([chain.steps for chain in chains], "The joined datasets")
        return chains[0]
    if _is_source(stage):
        refuse_augmented(stage, "fixed_steps", "Map its augmentations over it as steps of their own.")
        return _Chain(_filters_of(stage), as_pipe(stage))
    if not has_built_in_indexing(stage):
        raise ValueError(f"fixed_steps cannot tell what {stage_text(stage)} does to the data. {_BY_HAND}")
    chain = _chain_up_to(stage.source)
    if isinstance(stage, Mapper):
        for step in _steps_on_data(stage):
            chain = _extended(chain, step)
    return chain


def _is_source(stage: Any) -> bool:
    """Return whether a stage gives the raw samples. A dataset's own chain does, whatever it maps to decode them."""
    if not isinstance(stage, Pipe) or not isinstance(stage.source, Pipe):
        return not isinstance(stage, Mapper) and not _wraps_plain_dataset(stage)
    return bool(stage._declared) and facts_of(stage).windows is None


def _wraps_plain_dataset(stage: Any) -> bool:
    return has_built_in_indexing(stage) and hasattr(stage.source, "__getitem__")


def _filters_of(source: Any) -> list[Any]:
    """Return the filters that the recordings of some windows apply."""
    if not isinstance(source, Windows):
        return []
    recordings = [recording for take in source.takes.items for recording in take.recordings]
    filters = [steps_in_turn(Compose(getattr(recording, "filters", ()))) for recording in recordings]
    _require_alike(filters, "The recordings")
    return _cleaning_steps(source._clean) + (filters[0] if filters else [])


def _cleaning_steps(clean: Any) -> list[Any]:
    """Return the steps that do what the `clean` of some windows does. Our datasets' only keep events on the sensor."""
    if clean is None:
        return []
    if has_users_code(clean):
        raise ValueError(f"These windows have a clean that takes each file's path, so it is no step. {_BY_HAND}")
    sensor_size = getattr(clean, "sensor_size", None)
    return [] if sensor_size is None else [DropOffSensor(sensor_size)]


def _require_alike(lists_of_steps: list[list[Any]], owners: str) -> None:
    texts = sorted({repr(steps) for steps in lists_of_steps})
    if len(texts) > 1:
        raise ValueError(
            f"{owners} go through different steps, such as {texts[0]} and {texts[1]}. Call fixed_steps on a pipe of "
            "just one of them."
        )


def _steps_on_data(mapper: Mapper) -> list[Any]:
    """Return the steps of a mapper that change the data."""
    column = mapper.input_col
    if isinstance(column, int) and column > 0:
        return []
    finds_data = isinstance(mapper.fn, Transform) or stated_look_back(mapper.fn) is not None
    if column != 0 and not (column is None and finds_data):
        raise ValueError(
            f"map({function_text(mapper.fn, column)}) is not given the data alone, so it cannot be a step of a "
            "Compose. Map it with input_col=0 if it changes the data, and with input_col=1 if it changes the target."
        )
    return [step for step in steps_in_turn(mapper.fn) if not acts_on_targets(step)]


def _extended(chain: _Chain, step: Any) -> _Chain:
    """Return the chain with one more step, unless that augments."""
    longer = Mapper(chain.pipe, step, input_col=0)
    if augmentation_in(longer) is None:
        return _Chain([*chain.steps, longer.fitted.whole], longer)
    before = chain.pipe.sensor_size
    after = longer.sensor_size
    if before and after and before != after:
        raise ValueError(
            f"{step!r} is random, but without it the model would get a sensor of {before} and not {after}. Call "
            "fixed_steps on the pipe that you validate with, which has a fixed step such as CenterCrop in its place."
        )
    return chain
