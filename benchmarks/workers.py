"""What two workers gain over none, per sample in batches of 64"""

import tempfile

from benchmarks.harness import SENSOR, augmented, nmnist, per_sample, report, require_equal_batches
from tonicdp import Loader
from tonicdp.transforms import ToFrame

#: An epoch is this many passes over the recordings. In a short one, the workers' start and end are what is measured.
PASSES = 8


def python_step(events):
    """Drops each event that repeats the column of the one before, in a loop that holds the GIL."""
    columns = events["x"].tolist()
    return events[[index for index, x in enumerate(columns) if index == 0 or x != columns[index - 1]]]


def against_no_workers(title, pipe, target, **options):
    loaders = {"none": Loader(pipe, 64, shuffle=True, seed=0)}
    loaders["two"] = Loader(pipe, 64, shuffle=True, seed=0, num_workers=2, **options)
    require_equal_batches(*loaders.values())
    each = per_sample(loaders)
    loaders["two"].close()
    report(title, each["two"], each["none"], "no workers", target=target)


def main():
    with nmnist() as (events, _), tempfile.TemporaryDirectory() as folder:
        epoch = list(range(len(events))) * PASSES
        for name, source, target in ("a cache", events.cache(folder), 1.4), ("the ZIP", events, 1.6):
            against_no_workers(f"Two threads, augmented, from {name}", source.subset(epoch).map(augmented()), target)

        for ms, target in (10, 1.5), (1, 1.3):
            pipe = events.map(python_step, 0).map(ToFrame(SENSOR, time_window=1_000 * ms))
            title = f"A Python step, {ms} ms frames, 2 processes"
            against_no_workers(title, pipe, target, method="process")
            against_no_workers(f"{title}, persistent", pipe, target, method="process", persistent_workers=True)
