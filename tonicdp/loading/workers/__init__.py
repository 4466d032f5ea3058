"""The threads and processes that load batches ahead of the training loop."""
