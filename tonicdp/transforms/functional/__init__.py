"""The functions behind the transforms. Each takes bare events and leaves them unchanged."""

from tonicdp.transforms.functional.frames import to_frame
from tonicdp.transforms.functional.noise import denoise

__all__ = ["denoise", "to_frame"]
