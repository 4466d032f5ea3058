"""Reading every sample of a dataset, and reporting what was found."""

import collections
import statistics
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from tonicdp._base.tree import map_leaves
from tonicdp.datasets import EventDataset
from tonicdp.events import is_events, validate_events

_AT_ONCE = 256


class Facts(NamedTuple):
    """Of one sample."""

    fault: str = ""
    n_events: int = 0
    duration: int = 0
    #: The least and the greatest x, y and p.
    extent: tuple[int, ...] = ()
    label: int | None = None


def report_samples(dataset: EventDataset, workers: int) -> int:
    """Print what the samples hold, and each that is odd or damaged. Returns how many are damaged."""
    found: list[Facts] = []
    with (
        warnings.catch_warnings(record=True) as doubts,
        ThreadPoolExecutor(workers) as pool,
        tqdm(total=len(dataset), desc=f"Reading {dataset.split_name}", unit=" samples", disable=None) as progress,
    ):
        warnings.simplefilter("always")
        for first in range(0, len(dataset), _AT_ONCE):
            for facts in pool.map(lambda at: _facts_of(dataset, at), range(first, min(first + _AT_ONCE, len(dataset)))):
                found.append(facts)
                progress.update()
    _summarise(dataset, [facts for facts in found if not facts.fault])
    for index, facts in enumerate(found):
        if facts.fault:
            name = dataset.sample_name(index)
            print(f"  DAMAGED: {facts.fault if name in facts.fault else f'{name}: {facts.fault}'}")
        elif oddity := _oddity(facts, dataset.sensor_size):
            print(f"  Odd: {dataset.sample_name(index)} {oddity}")
    for message in dict.fromkeys(str(doubt.message) for doubt in doubts):
        print(f"  Odd: {message}")
    return sum(bool(facts.fault) for facts in found)


def _facts_of(dataset: EventDataset, index: int) -> Facts:
    try:
        data, target = dataset[index]
        parts: list[Any] = []
        map_leaves(lambda part, _: parts.append(part), data)
        streams = [validate_events(part) for part in parts if is_events(part) and len(part)]
    except Exception as error:  # Whatever one sample raises, the others are still read.
        return Facts(fault=str(error) or repr(error))
    label = int(target) if isinstance(target, int | np.integer) else None
    if not streams:
        return Facts(label=label)
    ranges = np.array([extent for _, extent in streams])
    extent = tuple(np.where([True, False] * 3, ranges.min(axis=0), ranges.max(axis=0)).tolist())
    duration = max(events["t"].item(-1) - events["t"].item(0) for events, _ in streams)
    return Facts("", sum(len(events) for events, _ in streams), duration, extent, label)


def _oddity(facts: Facts, sensor: Any) -> str:
    if not facts.n_events:
        return "holds no events."
    low_x, high_x, low_y, high_y, _, high_p = facts.extent
    if sensor and (min(low_x, low_y) < 0 or high_x >= sensor[0] or high_y >= sensor[1] or high_p > 1):
        return f"has events off the sensor: x {low_x} to {high_x}, y {low_y} to {high_y}, p up to {high_p}."
    return ""


def _summarise(dataset: EventDataset, whole: list[Facts]) -> None:
    print(f"  Read:     {len(whole):,} of {len(dataset):,} samples")
    if counts := collections.Counter(facts.label for facts in whole if facts.label is not None):
        names = dataset.classes
        absent = [name for label, name in enumerate(names) if label not in counts]
        lacking = f"; none of {', '.join(absent[:10])}{' and others' * (len(absent) > 10)}" if absent else ""
        known = f" of {len(names):,}" if names else ""
        print(f"  Classes:  {len(counts):,}{known}, with {_spread(list(counts.values()))} samples each{lacking}")
    if full := [facts for facts in whole if facts.n_events]:
        ranges = np.array([facts.extent for facts in full])
        extents = (f"{name} {ranges[:, 2 * k].min()} to {ranges[:, 2 * k + 1].max()}" for k, name in enumerate("xyp"))
        print(f"  Extent:   {', '.join(extents)}")
        print(f"  Events:   {_spread([facts.n_events for facts in full])} a sample")
        print(f"  Duration: {_spread([facts.duration for facts in full])} µs")


def _spread(values: list[int]) -> str:
    if min(values) == max(values):
        return f"{values[0]:,}"
    return f"{min(values):,} to {max(values):,} (median {statistics.median_low(values):,})"
