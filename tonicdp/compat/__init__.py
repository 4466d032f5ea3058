"""Tonic's names over this package: `from tonicdp import compat as tonic`. See `docs/from-tonic.md`."""

from tonicdp.compat import (
    cached_dataset,
    collation,
    datasets,
    functional,
    io,
    sliced_dataset,
    slicers,
    transforms,
    utils,
)
from tonicdp.compat.cached_dataset import CachedDataset, DiskCachedDataset, MemoryCachedDataset
from tonicdp.compat.sliced_dataset import SlicedDataset

#: The release of Tonic whose behaviour this follows.
__version__ = "1.7.0"

__all__ = [
    "CachedDataset",
    "DiskCachedDataset",
    "MemoryCachedDataset",
    "SlicedDataset",
    "cached_dataset",
    "collation",
    "datasets",
    "functional",
    "io",
    "sliced_dataset",
    "slicers",
    "transforms",
    "utils",
]
