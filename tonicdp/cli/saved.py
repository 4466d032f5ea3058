"""Recognising, describing and checking a saved dataset or a cache's folder, for the commands."""

import numpy as np

from tonicdp import load_from_disk
from tonicdp._storage.remote import REQUESTS_AT_ONCE, Location, RemotePath
from tonicdp.cli.sample_report import report_samples
from tonicdp.errors import CorruptFileError, StoreError
from tonicdp.events import is_events
from tonicdp.pipes.saved import loading

_MOST_CLASSES_NAMED = 20
_MOST_CHARACTERS = 60


def is_saved(path: Location) -> bool:
    """Return whether `path` is a saved dataset or a cache's folder."""
    try:
        return loading.is_saved(path)
    except StoreError:  # A store may refuse every name but that of the one file that it shares.
        return False


def describe_saved(path: Location) -> None:
    """Print what a saved dataset holds. Only its first sample is read."""
    samples = load_from_disk(path)
    sensor = " x ".join(str(side) for side in samples.sensor_size or ())
    print(f"{path}\nSamples:  {len(samples):,}")
    if samples._manifest.copies > 1:
        print(f"Copies:   {samples._manifest.copies:,} of each")
    print(f"Sensor:   {sensor or 'not stated'}")
    if samples.classes:
        named = samples.classes[:_MOST_CLASSES_NAMED]
        text = ", ".join(f"{label}: {name}" for label, name in enumerate(named))
        if len(samples.classes) > len(named):
            text += f" and {len(samples.classes) - len(named):,} more"
        print(f"Classes:  {text}")
    if samples.metadata:
        print(f"Metadata: {', '.join(samples.metadata)}")
    if len(samples) > 0:
        print(f"Sample 0: {_outline(samples[0])}")


def _outline(value: object) -> str:
    """Return a sample's structure, with the size of each array in place of its values."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_outline(part)}" for key, part in value.items()) + "}"
    if isinstance(value, tuple):
        return "(" + ", ".join(_outline(part) for part in value) + ")"
    if isinstance(value, list):
        return f"a list of {len(value):,}"
    if isinstance(value, np.ndarray) and value.ndim > 0 and value.dtype.names:
        return f"{len(value):,} events" if is_events(value) else f"{len(value):,} rows of {'/'.join(value.dtype.names)}"
    shape = tuple(getattr(value, "shape", ()))
    if shape:
        return f"{getattr(value, 'dtype', '')} of shape {shape}"
    return str(value)[:_MOST_CHARACTERS]


def verify_saved(path: Location, with_report: bool, workers: int) -> None:
    """Check every record and column, and print each that is damaged. The report says what the samples hold."""
    samples = load_from_disk(path)
    faults = 0
    for problem in samples.problems():
        print(f"DAMAGED: {problem}")
        faults += 1
    if faults:
        raise CorruptFileError(f"{path} has {faults:,} fault(s), which are listed above.")
    print(f"{path}: {len(samples):,} samples, and every checksum matches")
    if with_report:
        threads = max(workers, REQUESTS_AT_ONCE) if isinstance(path, RemotePath) else workers
        faults = report_samples(samples, path.name, threads)
        if faults:
            raise CorruptFileError(f"{path} has {faults:,} fault(s), which are listed above.")
