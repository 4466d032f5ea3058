"""Runs every benchmark, or those named: `python -m benchmarks engine`."""

import importlib
import os
import platform
import sys

SUITES = [
    "engine",
    "floor",
    "loading",
    "workers",
    "gil",
    "papers",
    "vision",
    "cores",
    "gpu",
    "ensemble",
    "scale",
    "download",
    "transforms",
    "encoding",
    "simulating",
    "blending",
    "large_sensor",
    "decoding",
    "converting",
    "datasets",
    "imagenet",
    "caching",
    "windows",
    "rvt_folder",
    "live",
    "remote",
    "saved",
    "startup",
]

if __name__ == "__main__":
    chosen = sys.argv[1:] or SUITES
    if unknown := set(chosen) - set(SUITES):
        sys.exit(f"There is no benchmark {sorted(unknown)}. Choose from {SUITES}.")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for name in chosen:
        suite = importlib.import_module(f"benchmarks.{name}")
        print(f"\n## {suite.__doc__.splitlines()[0]}")
        suite.main()
