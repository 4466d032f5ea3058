"""Decoders from the bytes of event files to events."""

from tonicdp.io.atis import decode_atis

__all__ = ["decode_atis"]
