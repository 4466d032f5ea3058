"""The datasets. Each is a `Pipe` of `(events, target)` samples."""

from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.nmnist import NMNIST
from tonicdp.datasets.synthetic import SyntheticNMNIST

__all__ = ["NMNIST", "EventDataset", "SyntheticNMNIST"]
