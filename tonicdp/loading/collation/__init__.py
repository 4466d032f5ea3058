"""Collation: joining the samples of a batch into tensors."""
