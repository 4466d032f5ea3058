"""What a pipe knows of its samples. Each stage checks itself against these facts, and hands on those after it."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tonicdp._base.checks import SensorSize


class Groups(NamedTuple):
    """The groups of samples that share source material, and so belong in the same part of a split."""

    #: For each sample, the number of its group. The numbers need not be consecutive.
    numbers: np.ndarray
    #: From a group's number to a name, which that group also has in any other pipe.
    name_of: Callable[[int], Hashable]
    #: If each group is one recording: a row for each sample, with the start and end of the stretch that it covers.
    spans: np.ndarray | None = None
    #: What the spans count in, if not the recordings' own microseconds. Spans on two clocks cannot be compared.
    clock: Hashable = None
    #: If a column declares the groups, as of a person's samples: the recordings within them, with any spans.
    recordings: "Groups | None" = None

    def at(self, indices: np.ndarray) -> "Groups":
        """Return the groups of the samples at `indices`."""
        spans = None if self.spans is None else self.spans[indices]
        recordings = None if self.recordings is None else self.recordings.at(indices)
        return Groups(self.numbers[indices], self.name_of, spans, self.clock, recordings)


class Windowing(NamedTuple):
    """The facts of samples that are stretches of longer recordings."""

    #: Whether their times are still those of the recording, so that each sample starts at another time.
    keeps_clock: bool
    #: The first stage after which a filter can no longer read the recording, such as "RandomFlipLR".
    cut_off_by: str | None = None
    #: Whether a sample is several windows in a row.
    are_clips: bool = False


class TimeSteps(NamedTuple):
    """The facts of events that an encoder has put on steps of time."""

    #: The encoder's name, for messages.
    encoder: str
    #: Where the first step starts and the last one ends, if that is known and the same for all samples.
    start_us: int | None
    end_us: int | None
    #: The first step since then that may have moved the events in time.
    retimed_by: str | None = None


@dataclasses.dataclass(frozen=True)
class Facts:
    """The facts that are known at one point of a chain, without reading a sample."""

    #: (width, height, polarities), or `None` if that is not known.
    sensor_size: SensorSize | None = None
    #: What the parts of the target are, as a transform's `kinds`.
    target_kinds: Mapping[str | int, Any] = dataclasses.field(default_factory=dict)
    #: A function that works out the groups, which few chains need. `None` stands for a group for each sample.
    groups: Callable[[], Groups] | None = None
    #: Whether a step may draw random numbers. Only reading samples shows whether one does.
    may_augment: bool = False
    #: `None` if the samples are whole recordings, or if a user's code has had them.
    windows: Windowing | None = None
    #: `None` unless the events come from an encoder.
    time_steps: TimeSteps | None = None

    def but(self, **changes: Any) -> "Facts":
        """Return these facts, with some replaced."""
        return dataclasses.replace(self, **changes)

    def at(self, indices: np.ndarray) -> "Facts":
        """Return the facts of the samples at `indices`."""
        groups = self.groups
        if groups is None:
            return self
        return self.but(groups=lambda: groups().at(indices))

    def cut_off(self, stage: str) -> "Facts":
        """Return the facts after `stage`, through which a filter cannot read the recording."""
        if self.windows is None or self.windows.cut_off_by:
            return self
        return self.but(windows=self.windows._replace(cut_off_by=stage))

    def retimed(self, stage: str) -> "Facts":
        """Return the facts after `stage`, which may move the start and end of an encoder's steps."""
        if self.time_steps is None or self.time_steps.retimed_by:
            return self
        return self.but(time_steps=TimeSteps(self.time_steps.encoder, None, None, retimed_by=stage))


def agreed(members: Sequence[Facts]) -> Facts:
    """Return the facts that hold of several datasets' samples, end to end. Their groups are left to the caller."""
    sizes = {facts.sensor_size for facts in members}
    return Facts(
        sensor_size=sizes.pop() if len(sizes) == 1 else None,
        target_kinds=_shared_kinds([facts.target_kinds for facts in members]),
        may_augment=any(facts.may_augment for facts in members),
        windows=_joined_windowing([facts.windows for facts in members if facts.windows is not None]),
        time_steps=_joined_steps([facts.time_steps for facts in members]),
    )


def _joined_steps(members: Sequence[TimeSteps | None]) -> TimeSteps | None:
    """Return the steps of several pipes. Their start and end are known only if all have the same."""
    encoded = [steps for steps in members if steps is not None]
    if not encoded:
        return None
    ranges = {steps and (steps.start_us, steps.end_us) for steps in members}
    return encoded[0] if len(ranges) == 1 else encoded[0]._replace(start_us=None, end_us=None)


def _shared_kinds(members: Sequence[Mapping[str | int, Any]]) -> dict[str | int, Any]:
    """Return the kinds that every pipe declares alike."""
    if not members:
        return {}
    shared = {}
    for key, kind in members[0].items():
        if all(key in kinds and kinds[key] == kind for kinds in members):
            shared[key] = kind
    return shared


def _joined_windowing(members: Sequence[Windowing]) -> Windowing | None:
    """Return the windowing of several pipes of windows. What holds of one limits what may follow them all."""
    if not members:
        return None
    stages = [windows.cut_off_by for windows in members if windows.cut_off_by]
    return Windowing(
        keeps_clock=any(windows.keeps_clock for windows in members),
        cut_off_by=stages[0] if stages else None,
        are_clips=any(windows.are_clips for windows in members),
    )


class _FromPipe:
    """The default of a transform's `sensor_size`: `map` fills in the size that the pipe has at that point."""

    def _refuse(self, *_: Any) -> NoReturn:
        raise ValueError(
            "This transform was made without a sensor_size, and no pipe has filled one in. To call it directly, pass "
            "sensor_size=(width, height, polarities). Otherwise give it to pipe.map, or to a dataset as transform=."
        )

    # Whichever way a transform goes on to use the size, it meets that one message.
    __bool__ = __getitem__ = __iter__ = __len__ = _refuse

    def __repr__(self) -> str:
        return "FROM_PIPE"

    def __reduce__(self) -> str:
        return "FROM_PIPE"  # A pickle or a copy refers to the one instance, by its name.


class _Required:
    """The default of an argument that has to be given, but follows one that need not be."""

    def __repr__(self) -> str:
        return "REQUIRED"

    def __reduce__(self) -> str:
        return "REQUIRED"


FROM_PIPE: Any = _FromPipe()
REQUIRED: Any = _Required()
