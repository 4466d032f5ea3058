"""The unit of the times in a table of events, where neither the caller nor the file states one.

Whole times are microseconds, and times with fractions are seconds. Where that is too unlikely, the caller is asked:
if the times would be beyond any date, if fractional times are too coarse and too long for seconds, and if float32
times are as large as Unix times.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from tonicdp._base.field_names import MICROSECONDS
from tonicdp.errors import CorruptFileError

#: As a Unix time, this is after the year 5000. Unix nanoseconds have been larger since 1973.
LATEST_DATE_US = 10**17

#: Seconds have steps below 0.001, and milliseconds have none, though float32 rounds their 0.001 down to 0.000977.
_FINE_STEP = 0.00097
#: A smaller step is a float's rounding error.
_LEAST_STEP = 5e-7
_LONGEST_COARSE_SECONDS = 10
#: September 2001.
_EARLIEST_UNIX_SECONDS = 1e9
_TIMES_A_PIECE = 2**16


class TimeSurvey:
    """What a table's stored times show of their unit. They are added piece by piece, in the file's order."""

    def __init__(self) -> None:
        self.has_fraction = False
        self._has_fine_step = False
        self._low = np.inf
        self._high = -np.inf
        self._last = np.empty(0)

    @property
    def is_settled(self) -> bool:
        """Whether the times are surely seconds."""
        return self.has_fraction and self._has_fine_step

    def add(self, times: np.ndarray) -> None:
        """Take in the next times."""
        is_start = len(self._last) == 0
        if is_start and times.dtype == np.float32 and len(times) > 0 and times[0] >= _EARLIEST_UNIX_SECONDS:
            raise CorruptFileError(
                f"The times start at {times[0]:.3g} and are float32, which keeps only seven digits. If they are Unix "
                "times, their steps are lost: save them again as float64 or int64. If they are microseconds all the "
                "same, pass time_unit='us'."
            )
        if times.dtype.kind == "f":
            times = times[np.isfinite(times)].astype(np.float64, copy=False)
        if len(times) == 0:
            return
        if are_whole(times):
            times = times[[0, -1]]  # Whole times have no fine step, so their ends will do.
        else:
            self.has_fraction = True
            steps = np.abs(np.diff(times, prepend=self._last))
            self._has_fine_step |= bool(((steps > _LEAST_STEP) & (steps < _FINE_STEP)).any())
        self._low = min(self._low, float(times.min()))
        self._high = max(self._high, float(times.max()))
        self._last = times[-1:]

    def unit(self) -> str:
        """Return "s" or "us", or raise if the times so far make that unlikely."""
        unit = "s" if self.has_fraction else "us"
        largest = max(self._high, -self._low)
        if largest * MICROSECONDS[unit] >= LATEST_DATE_US:
            raise beyond_any_date(largest, unit)
        duration = self._high - self._low
        if self.has_fraction and not self._has_fine_step and duration > _LONGEST_COARSE_SECONDS:
            raise CorruptFileError(
                f"The unit of time is unclear. The times have fractions, but no step below 0.001, and as seconds they "
                f"would last {duration:,.0f} s. Pass time_unit='ms', time_unit='us' or time_unit='s'."
            )
        return unit


def beyond_any_date(time: float, unit: str) -> CorruptFileError:
    """Return the error for a stored time that is no date in the unit that was assumed."""
    assumed = "seconds" if unit == "s" else "microseconds"
    fitting = (each for each in ("ms", "us") if time * MICROSECONDS[each] < LATEST_DATE_US)
    return CorruptFileError(
        f"The unit of time is unclear. The times reach {time:.3g}, which as {assumed} is beyond any date. "
        f"Pass their unit, as in time_unit={next(fitting, 'ns')!r}."
    )


def unit_by_values(pieces: Iterable[np.ndarray]) -> str:
    """Return the unit of the stored times in these pieces, of which no more are read than it takes."""
    survey = TimeSurvey()
    for times in pieces:
        survey.add(times)
        if survey.is_settled:
            break
    return survey.unit()


def in_pieces(times: np.ndarray) -> Iterator[np.ndarray]:
    """Yield a column of times in pieces, for `unit_by_values`."""
    for first in range(0, len(times), _TIMES_A_PIECE):
        yield times[first : first + _TIMES_A_PIECE]


def are_whole(column: np.ndarray) -> bool:
    return column.dtype.kind != "f" or bool((column == np.floor(column)).all())
