"""Speed and memory beside other libraries, as ratios from one run. See docs/performance.md."""

import sys
from pathlib import Path

# The benchmarks write their files with the tests' fixtures.
sys.path.append(str(Path(__file__).parent.parent / "test"))
