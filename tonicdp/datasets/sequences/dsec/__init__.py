"""DSEC, with its detection and semantic extensions."""

from tonicdp.datasets.sequences.dsec.dataset import DSEC

__all__ = ["DSEC"]
