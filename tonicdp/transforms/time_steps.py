"""Keeping frames on the steps of an encoder. Events alone do not show the first and last steps, if nothing fired."""

from typing import Any

from tonicdp.transforms.facts import Facts, TimeSteps
from tonicdp.transforms.look_back import stated_look_back


def on_time_steps(step: Any, facts: Facts) -> Any:
    """Return a transform that makes frames with the encoder's start and end filled in, and any other as it is.

    It raises if the frames would depend on which spikes happened to fire.
    """
    known = facts.time_steps
    if known is None or not step._bins_time or step._follows_tonic:
        return step
    name = type(step).__name__
    if getattr(step, "sensor_size", ()) is None:
        raise ValueError(
            f"With sensor_size=None, {name} would size each sample by the spikes that {known.encoder} happens to give. "
            "Leave sensor_size out, or pass the pictures' (width, height, polarities)."
        )
    if getattr(step, "time_window", None) is None and getattr(step, "n_time_bins", None) is None:
        return step
    if not hasattr(step, "start_time"):
        raise ValueError(
            f"{name} starts at a sample's first event, so it would lose the steps of {known.encoder} in which nothing "
            "fires. Use ToFrame, and to_sparse() on the batch."
        )

    start = known.start_us if step.start_time is None else step.start_time
    end = known.end_us if step.end_time is None else step.end_time
    if start is None or (end is None and step.start_time is None):
        cause = f"{known.retimed_by} may have changed the times" if known.retimed_by else "their number may vary"
        message = (
            f"{name} does not know where the steps of {known.encoder} end, as {cause}. It would lose those in which "
            "nothing fires. Give it start_time=0 and end_time=, a sample's duration in microseconds. With start_time "
            "alone, each sample's frames end at its last event."
        )
        if facts.windows is not None and facts.windows.keeps_clock:
            message += " The slices have to start at 0 for that, as with SliceByTime(reset_time=True)."
        raise ValueError(message)
    filled = step._but(start_time=start, end_time=end)
    if hasattr(filled, "__post_init__"):
        filled.__post_init__()
    return filled


def refuse_slices_from_first_spike(slicer: Any, facts: Facts) -> None:
    """Raise for a slicer that could be told where an encoder's steps start, but would start at the first spike."""
    known = facts.time_steps
    if known is None or known.start_us is None or getattr(slicer, "start_time", 0) is not None:
        return
    end = "" if known.end_us is None else f" and end_time={known.end_us:_}"
    raise ValueError(
        f"{type(slicer).__name__} would start at each sample's first spike, and lose the steps of {known.encoder} "
        f"before it. Give it start_time={known.start_us:_}{end}."
    )


def with_times_after(step: Any, facts: Facts) -> Facts:
    """Return the facts without the encoder's start and end, if `step` may move events in time."""
    inner = _steps_within(step)
    if inner is not None:  # A random choice may take any of its encoders.
        return facts.but(time_steps=TimeSteps(inner.encoder, None, None))
    if facts.time_steps is None or stated_look_back(step) is not None:
        return facts
    if hasattr(step, "_moves_times") and not step._moves_times():
        return facts
    return facts.retimed(getattr(step, "__name__", type(step).__name__))


def _steps_within(step: Any) -> TimeSteps | None:
    """Return the steps of the first encoder inside a container, if there is one."""
    inner_steps = step._inner_steps() if hasattr(step, "_inner_steps") else ()
    for inner in inner_steps:
        found = inner._time_steps() if hasattr(inner, "_time_steps") else _steps_within(inner)
        if found is not None:
            return found
    return None
