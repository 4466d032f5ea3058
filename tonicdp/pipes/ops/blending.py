"""Blending each sample with a random partner of its class."""

import contextlib
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._base.random import Keys, watched
from tonicdp.batch import Draws, Events, Rows, offsets_of
from tonicdp.batch.blending import blended
from tonicdp.batch.rows import are_stacked
from tonicdp.batch.unread import Unread
from tonicdp.errors import EventError
from tonicdp.events import is_events, is_sample
from tonicdp.pipes.pipe import Pipe, facts_of, groups_of, sensor_of
from tonicdp.pipes.plan import Request, ahead, plan_of, raise_for_sample, sample_of, source_plans
from tonicdp.pipes.probing import has_random_targets
from tonicdp.transforms.facts import Facts, Groups
from tonicdp.transforms.slice_labels import timed_labels

#: The numbers that a sample draws: for its partner, for thinning, and as the keys with which the source reads the two.
_PARTNER, _THINNING, _SOURCE_KEYS = range(3)
_N_WORDS = 4

_NEEDS_EVENTS = (
    "blend needs samples (events, label) whose data is one array of events, with the same fields in all. "
    "Put it before any representation, such as ToFrame."
)


class Blended(Pipe):
    """A pipe whose samples are each blended with a random partner of their class. See `Pipe.blend`.

    Args:
        source: The pipe to read from. The partners come from it too.
        keep: The chance that each event of the two is kept.
    """

    def __init__(self, source: Pipe, keep: float = 0.5) -> None:
        self.source = source
        self.keep = float(checks.number("keep", keep, minimum=0, maximum=1))
        self._rebuild()

    def _rebuild(self) -> None:
        _require_labelled_events(self.source)
        sensor_size = sensor_of(self.source)
        if sensor_size is None:
            raise ValueError(
                "blend drops the events that leave the sensor, but this pipe does not know the sensor's size. "
                "Assign pipe.sensor_size = (width, height, polarities) first."
            )
        self._sensor_size = sensor_size
        self._class_of = _class_numbers(self.source)
        #: The samples' indices, class after class.
        self._members = np.argsort(self._class_of, kind="stable")
        class_sizes = np.bincount(self._class_of)
        #: For each sample, where its class starts in `_members`, and how many samples it has.
        self._class_starts = offsets_of(class_sizes).take(self._class_of)
        self._class_sizes = class_sizes.take(self._class_of)

    def __getitem__(self, index: int) -> Any:
        request = Request(np.array([self._position(index)]), Draws())
        return self._read(request).samples()[0]

    def _read(self, request: Request) -> Rows:
        indices = request.indices
        request.draws.begin_step()
        words = request.draws.integers(2**63 - 1, _N_WORDS).reshape(-1, _N_WORDS)
        places = self._class_starts.take(indices) + words[:, _PARTNER] % self._class_sizes.take(indices)
        pair_indices = indices.repeat(2)
        pair_indices[1::2] = self._members.take(places)

        # With keys of their own, the two draw apart in any augmentation before the blend.
        draws = Draws.of(Keys.of(words[:, _SOURCE_KEYS:].ravel()))
        rows = self._read_source(Request(pair_indices, draws, request.timings))
        pairs: Any = rows.data if _can_stay_unread(rows.data) else rows.together()
        if rows.rest is None or not isinstance(pairs, Unread | Events):
            raise EventError(_NEEDS_EVENTS)
        rest = rows.rest.take(np.arange(0, len(pair_indices), 2)) if are_stacked(rows.rest) else rows.rest[::2]
        return Rows(blended(pairs, words[:, _THINNING], self.keep, self._sensor_size), rest)

    def _read_source(self, request: Request) -> Rows:
        """Read the recordings. An error names the one at fault, which may be a partner."""
        (source,) = source_plans(self, [self.source])
        fetching = ahead(self.source, request.indices) if source.may_fetch else None
        try:
            with fetching or contextlib.nullcontext():
                rows = source.read(request)
                return (rows if fetching is None else rows.read()).split()
        except Exception as error:
            raise_for_sample(error, self.source, request)
            raise

    def _calls_functions(self) -> bool:
        return plan_of(self.source).has_users_code

    def sample_name(self, index: int) -> str:
        return f"{self.source.sample_name(index)} (blended with a partner)"

    def cache_key(self) -> Any:
        """Return the size of the sensor, beyond which events are dropped."""
        return self._sensor_size

    def _stage_facts(self) -> Facts:
        return facts_of(self.source).cut_off("blend").retimed("blend").but(groups=self._groups, may_augment=True)

    def _groups(self) -> Groups:
        """Return the source's groups, with all samples as of one recording, so that no split separates them.

        That matters once `cache(copies=...)` has frozen the draws, as a sample then holds an unknown partner's events.
        """
        groups = groups_of(self.source)
        name = ("blends of", groups.name_of(groups.numbers.item(0))) if len(self) else None
        return groups._replace(recordings=Groups(np.zeros(len(self), np.int64), lambda number: name))

    def _describe(self) -> str:
        return f"Blended(keep={self.keep})"


def _can_stay_unread(data: Any) -> bool:
    """Return whether the blending step can read these recordings itself. It has to know the room that each needs."""
    if type(data) is not Unread or data.dtype is None:
        return False
    return bool(data.table[data.rows, 0].any())  # An encoder states 0, as it finds out only while it runs.


def _require_labelled_events(source: Pipe) -> None:
    """Refuse a source whose first sample cannot be blended."""
    if len(source) == 0:
        return
    with watched("probe", globals_too=True):
        sample = sample_of(source, 0)
    if not isinstance(sample, tuple) or not is_sample(sample) or not is_events(sample[0]):
        raise ValueError(_NEEDS_EVENTS)
    if timed_labels(sample):
        raise ValueError("Labels that have times cannot follow a blend. Map each sample to (events, label) first.")


def _class_numbers(source: Pipe) -> np.ndarray:
    """Return a number from 0 for each sample's class."""
    if has_random_targets(source):
        raise ValueError("blend picks partners by label, but the labels change from read to read. Blend first.")
    targets = source.targets
    if targets.ndim != 1 or targets.dtype.kind not in "biuU":
        raise ValueError(
            f"blend picks partners by label, so each target has to be one integer or text. The first is "
            f"{targets[0]!r}. If a step turns labels into such targets, blend before it."
        )
    return np.unique(targets, return_inverse=True)[1]
