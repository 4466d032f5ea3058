"""Fast, exact and reproducible event-based datasets for PyTorch."""

from tonicdp import datasets, errors, io, nodes, pipes, transforms
from tonicdp._random import rng
from tonicdp.batch import EventBatch
from tonicdp.events import EVENT_DTYPE, as_events
from tonicdp.loading.collation import collate
from tonicdp.loading.ensemble import stacked_batch_loader
from tonicdp.loading.loader import Loader

__version__ = "0.1.0"

__all__ = [
    "EVENT_DTYPE",
    "EventBatch",
    "Loader",
    "as_events",
    "collate",
    "datasets",
    "errors",
    "io",
    "nodes",
    "pipes",
    "rng",
    "stacked_batch_loader",
    "transforms",
]
