"""The datasets. Each is a `Pipe` of `(events, target)` samples."""

from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.nmnist import NMNIST
from tonicdp.datasets.registry import load, names
from tonicdp.datasets.registry import register as _register
from tonicdp.datasets.synthetic import SyntheticNMNIST

__all__ = ["NMNIST", "EventDataset", "SyntheticNMNIST", "load", "names"]

_register(NMNIST, SyntheticNMNIST)
