"""Reading every sample of a dataset, and reporting what was found."""

import collections
import statistics
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from tonicdp._base.tree import map_leaves
from tonicdp.events import is_events, validate_events
from tonicdp.pipes import Pipe

_SAMPLES_AT_ONCE = 256
_MOST_CLASSES_NAMED = 10


class _Findings(NamedTuple):
    """What reading one sample showed."""

    #: The error that it raised, if it is damaged.
    fault: str = ""
    #: Whether the data has a stream of events, though it may be empty. Frames have none.
    has_stream: bool = True
    n_events: int = 0
    duration: int = 0
    #: The least and the greatest value of x, y and p, by name.
    ranges: dict[str, tuple[int, int]] = {}
    label: int | None = None


def report_samples(dataset: Pipe, title: str, workers: int) -> int:
    """Print what the samples hold, and each that is odd or damaged. Return how many are damaged."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        all_findings = _examine_all(dataset, title, workers)
    intact = [findings for findings in all_findings if not findings.fault]
    _print_summary(dataset, intact)

    for index, findings in enumerate(all_findings):
        if findings.fault:
            name = dataset.sample_name(index)
            message = findings.fault if name in findings.fault else f"{name}: {findings.fault}"
            print(f"  DAMAGED: {message}")
            continue
        oddity = _oddity(findings, dataset.sensor_size)
        if oddity:
            print(f"  Odd: {dataset.sample_name(index)} {oddity}")
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        print(f"  Odd: {message}")
    return len(all_findings) - len(intact)


def data_and_target(sample: Any) -> tuple[Any, Any]:
    """Return a sample's first two items. One that is no tuple is all data, and its target is `None`."""
    if not isinstance(sample, tuple):
        return sample, None
    return sample[0], sample[1] if len(sample) > 1 else None


def _examine_all(dataset: Pipe, title: str, workers: int) -> list[_Findings]:
    all_findings = []
    with (
        ThreadPoolExecutor(workers) as pool,
        tqdm(total=len(dataset), desc=f"Reading {title}", unit=" samples", disable=None) as progress,
    ):
        for first in range(0, len(dataset), _SAMPLES_AT_ONCE):
            indices = range(first, min(first + _SAMPLES_AT_ONCE, len(dataset)))
            for findings in pool.map(lambda index: _examine(dataset, index), indices):
                all_findings.append(findings)
                progress.update()
    return all_findings


def _examine(dataset: Pipe, index: int) -> _Findings:
    try:
        data, target = data_and_target(dataset[index])
        parts: list[Any] = []
        map_leaves(lambda part, _: parts.append(part), data)
        validated = [validate_events(part) for part in parts if is_events(part) and len(part)]
    except Exception as error:  # Whatever one sample raises, the others are still read.
        return _Findings(fault=str(error) or repr(error))
    label = int(target) if isinstance(target, int | np.integer) else None
    if not validated:
        return _Findings(has_stream=any(is_events(part) for part in parts), label=label)
    streams, extents = zip(*validated, strict=True)
    return _Findings(
        n_events=sum(len(events) for events in streams),
        duration=max(events["t"].item(-1) - events["t"].item(0) for events in streams),
        ranges=_widest([_ranges_of(extent) for extent in extents]),
        label=label,
    )


def _ranges_of(extent: Any) -> dict[str, tuple[int, int]]:
    min_x, max_x, min_y, max_y, min_p, max_p = extent
    return {"x": (min_x, max_x), "y": (min_y, max_y), "p": (min_p, max_p)}


def _widest(all_ranges: list[dict[str, tuple[int, int]]]) -> dict[str, tuple[int, int]]:
    """Return the ranges of x, y and p that hold all of `all_ranges`."""
    widest = {}
    for name in "xyp":
        lows, highs = zip(*(ranges[name] for ranges in all_ranges), strict=True)
        widest[name] = (min(lows), max(highs))
    return widest


def _oddity(findings: _Findings, sensor_size: Any) -> str:
    """Return what is odd about an undamaged sample, or an empty text."""
    if not findings.n_events:
        return "holds no events." if findings.has_stream else ""
    if not sensor_size:
        return ""
    width, height = sensor_size[:2]
    low_x, high_x = findings.ranges["x"]
    low_y, high_y = findings.ranges["y"]
    _, high_p = findings.ranges["p"]
    if low_x < 0 or low_y < 0 or high_x >= width or high_y >= height or high_p > 1:
        return f"has events off the sensor: x {low_x} to {high_x}, y {low_y} to {high_y}, p up to {high_p}."
    return ""


def _print_summary(dataset: Pipe, intact: list[_Findings]) -> None:
    print(f"  Read:     {len(intact):,} of {len(dataset):,} samples")
    counts = collections.Counter(findings.label for findings in intact if findings.label is not None)
    if counts:
        print(f"  Classes:  {_classes_text(counts, dataset.classes)}")
    with_events = [findings for findings in intact if findings.n_events]
    if with_events:
        ranges = _widest([findings.ranges for findings in with_events])
        extent = ", ".join(f"{name} {low} to {high}" for name, (low, high) in ranges.items())
        print(f"  Extent:   {extent}")
        print(f"  Events:   {_range_text([findings.n_events for findings in with_events])} a sample")
        print(f"  Duration: {_range_text([findings.duration for findings in with_events])} µs")


def _classes_text(counts: collections.Counter[int], names: list[str]) -> str:
    text = f"{len(counts):,}"
    if names:
        text += f" of {len(names):,}"
    text += f", with {_range_text(list(counts.values()))} samples each"
    absent = [name for label, name in enumerate(names) if label not in counts]
    if absent:
        text += f"; none of {', '.join(absent[:_MOST_CLASSES_NAMED])}"
    if len(absent) > _MOST_CLASSES_NAMED:
        text += " and others"
    return text


def _range_text(values: list[int]) -> str:
    if min(values) == max(values):
        return f"{values[0]:,}"
    return f"{min(values):,} to {max(values):,} (median {statistics.median_low(values):,})"
