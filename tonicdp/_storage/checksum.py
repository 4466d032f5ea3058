"""The hash that a file is published with."""

import hashlib
import re
from typing import Any, NamedTuple

from tonicdp.errors import CorruptFileError


class Checksum(NamedTuple):
    """A file's published hash."""

    algorithm: str
    digest: str

    @classmethod
    def best_of(cls, sha256: str | None, md5: str | None) -> "Checksum | None":
        """Return the SHA-256 if there is one, or else the MD5."""
        for algorithm, digest, n_digits in (("sha256", sha256, 64), ("md5", md5, 32)):
            if digest is None:
                continue
            if not re.fullmatch(f"[0-9a-fA-F]{{{n_digits}}}", digest):
                raise ValueError(f"{algorithm} must be {n_digits} hexadecimal digits, not {digest!r}.")
            return cls(algorithm, digest.lower())
        return None

    @property
    def label(self) -> str:
        return "SHA-256" if self.algorithm == "sha256" else "MD5"

    def mismatch(self, found: str) -> str:
        """Return what an error message says of a file whose digest is `found`."""
        return f"has {self.label} {found}, not the published {self.digest}"

    def hasher(self) -> Any:
        return hashlib.new(self.algorithm, usedforsecurity=False)

    def require(self, found: str, name: str) -> None:
        """Raise a `CorruptFileError` unless `found`, the digest of the remote file `name`, is this one."""
        if found != self.digest:
            raise CorruptFileError(
                f"{name} {self.mismatch(found)}. Upload a fresh copy or, if it is a subset or was repacked, "
                "pass verify=False."
            )
