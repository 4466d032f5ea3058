"""The rules for the times that representations and slicers are given. `compat` does without them."""

from typing import Any

from tonicdp.transforms.arguments import in_microseconds
from tonicdp.transforms.facts import Facts

_FIXED_TIMES = "start_time", "end_time"


def refuse_seconds(step: Any, *names: str) -> None:
    """Refuse any of these arguments of `step` that looks like seconds."""
    if not step._follows_tonic:
        for name in names:
            in_microseconds(name, getattr(step, name))


def refuse_narrow_bins(step: Any) -> None:
    """Refuse a range that has fewer microseconds than `n_time_bins`, as one in whole seconds does."""
    if step._follows_tonic or step.n_time_bins is None or step.end_time is None:
        return
    start = step.start_time or 0
    if 0 < step.end_time - start < step.n_time_bins:
        raise ValueError(
            f"Times are in microseconds, and the range from {start} to end_time={step.end_time} has fewer than one "
            f"for each of n_time_bins={step.n_time_bins}. For {step.end_time} s, pass "
            f"end_time={round(step.end_time * 1_000_000):_}."
        )


def refuse_fixed_times(step: Any, facts: Facts) -> None:
    """Refuse a fixed start or end over windows that each start at another time. Most would come out empty."""
    if step._follows_tonic or facts.windows is None or not facts.windows.keeps_clock:
        return
    for name in _FIXED_TIMES:
        if getattr(step, name, None) is not None:
            raise ValueError(
                f"{type(step).__name__} has {name}={getattr(step, name)}, but these windows keep their recording's "
                "clock, so each starts at another time. Make them with from_zero=True, or for slices use "
                f"SliceByTime(reset_time=True). Otherwise map TimeAlignment() first, or leave out {name}."
            )
