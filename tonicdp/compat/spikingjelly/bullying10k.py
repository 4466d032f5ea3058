"""Bullying10K, which tonicdp lacks."""

from tonicdp.compat.spikingjelly.base import WithoutCounterpart


class Bullying10kClassification(WithoutCounterpart):
    """Bullying10K. Constructing it, with any arguments, raises `NotImplementedError`."""
