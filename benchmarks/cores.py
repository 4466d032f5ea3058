"""Augmented batches of 64, per sample, as threads are added"""

import tempfile

from benchmarks.harness import CORES, augmented, nmnist, per_sample, report, require_equal_batches
from tonicdp import Loader


def main():
    if CORES < 8:
        print(f"Run only in part: scaling shows on 8 or more idle cores, and this process may use {CORES}.")
    counts = sorted({0, CORES, *(2**power for power in range(CORES.bit_length()))})
    with nmnist() as (events, _), tempfile.TemporaryDirectory() as folder:
        for name, source in ("a cache", events.cache(folder)), ("the ZIP", events):
            # Each thread needs many batches, or the start and end of an epoch are what is measured.
            pipe = source.map(augmented()).subset(list(range(len(events))) * 2 * CORES)
            loaders = {count: Loader(pipe, 64, shuffle=True, seed=0, num_workers=count) for count in counts}
            for count in counts[1:]:
                require_equal_batches(loaders[count], Loader(pipe, 64, shuffle=True, seed=0))
            each = per_sample(loaders, 3)
            for count in counts[1:]:
                title = f"From {name}, num_workers={count}: {1e6 / each[count]:,.0f} a second"
                report(title, each[count], each[0], "no workers")
