"""From samples to batches. The public names are exported by `tonicdp` itself."""
