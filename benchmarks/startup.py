"""Seconds from having imported torch to the first batch of Denoise and 1 ms frames, in a new process"""

import os
import statistics
import subprocess
import sys
import tempfile

from benchmarks.harness import nmnist

PROGRAM = """
import sys, time, torch
started = time.perf_counter()
import tonicdp
from tonicdp.transforms import Denoise, ToFrame
events = getattr(tonicdp.datasets, sys.argv[1])(sys.argv[2], verify=False, **eval(sys.argv[3]))
next(iter(tonicdp.Loader(events.map(Denoise(10_000)).map(ToFrame((34, 34, 2), time_window=1_000)), 64)))
print(time.perf_counter() - started)
"""


def main():
    with nmnist() as (events, _), tempfile.TemporaryDirectory() as kernels:
        options = {"n_samples": len(events)} if hasattr(events, "n_samples") else {}
        command = [sys.executable, "-c", PROGRAM, type(events).__name__, events.root, repr(options)]
        environment = os.environ | {"NUMBA_CACHE_DIR": kernels, "PYTHONDONTWRITEBYTECODE": ""}
        first, *later = (float(subprocess.check_output(command, env=environment)) for _ in range(8))
        print(f"First ever: {first:.1f} s (target 10). Kernels cached: {statistics.median(later):.2f} s (target 1)")
