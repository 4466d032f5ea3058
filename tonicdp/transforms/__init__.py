"""Transforms of events. Each takes bare events or a whole `(events, target)` sample."""

from tonicdp.transforms import functional
from tonicdp.transforms.base import Compose, Transform
from tonicdp.transforms.frames import ToFrame
from tonicdp.transforms.noise import Denoise

__all__ = ["Compose", "Denoise", "ToFrame", "Transform", "functional"]
