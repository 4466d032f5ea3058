"""A `ToFrame` that was pickled with release 0.1.0 names its windows' class in this module."""

from tonicdp.transforms.windows import CountBins, CountWindows, TimeBins, TimeWindows

__all__ = ["CountBins", "CountWindows", "TimeBins", "TimeWindows"]
