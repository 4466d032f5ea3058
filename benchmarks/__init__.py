"""Speed and memory beside other libraries, as ratios from one run. See docs/performance.md."""
