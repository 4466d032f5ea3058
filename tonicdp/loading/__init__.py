"""Loading: from the samples of a pipe to batches. `tonicdp` itself exports the public names.

A `Loader` asks its order (`order/`) for jobs, each of which names the samples of one batch. Workers (`workers/`) run
`LoadBatch` (`batches.py`) on each job. That reads the samples and collates them (`collation/`). The batches then go to
their device (`devices.py`).
"""
