"""Tonic's audio transforms, which are left out. Asking for one raises an error that points to torchaudio."""

from tonicdp.compat._left_out import explaining

__getattr__ = explaining(__name__)
