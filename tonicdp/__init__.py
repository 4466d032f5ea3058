"""Fast, exact and reproducible event-based datasets for PyTorch."""

from tonicdp._base.collector import making_lasting_objects as _making_lasting_objects

with _making_lasting_objects():
    from tonicdp import datasets, errors, graph, io, metrics, nodes, pipes, plot, transforms
    from tonicdp._base.random import rng
    from tonicdp.batch import EventBatch
    from tonicdp.events import EVENT_DTYPE, as_events
    from tonicdp.integrations import accelerate as _accelerate  # noqa: F401
    from tonicdp.integrations import lightning as _lightning  # noqa: F401
    from tonicdp.integrations.data_module import DataModule
    from tonicdp.integrations.protocols import Downloadable, HasClassCounts, InMemory, MovableToLocal
    from tonicdp.live.live import Live
    from tonicdp.loading.collation.collator import collate
    from tonicdp.loading.ensemble import StackedLoader, stacked_batch_loader
    from tonicdp.loading.loader import Loader
    from tonicdp.loading.order.episodes import EpisodeSampler
    from tonicdp.loading.order.mixing import MultiDatasetBatchSampler, MultiDatasetSampler
    from tonicdp.pipes.ops.multi import MultiDataset
    from tonicdp.pipes.pipe import as_pipe
    from tonicdp.pipes.saved.loading import load_from_disk

__version__ = "0.3.0"

__all__ = [
    "EVENT_DTYPE",
    "DataModule",
    "Downloadable",
    "EpisodeSampler",
    "EventBatch",
    "HasClassCounts",
    "InMemory",
    "Live",
    "Loader",
    "MovableToLocal",
    "MultiDataset",
    "MultiDatasetBatchSampler",
    "MultiDatasetSampler",
    "StackedLoader",
    "as_events",
    "as_pipe",
    "collate",
    "datasets",
    "errors",
    "graph",
    "io",
    "load_from_disk",
    "metrics",
    "nodes",
    "pipes",
    "plot",
    "rng",
    "stacked_batch_loader",
    "transforms",
]
