"""The files that a dataset is published as."""

import dataclasses
from pathlib import Path

from tonicdp.errors import CorruptFileError, MissingFileError
from tonicdp.pipes.checksums import digest_of


@dataclasses.dataclass(frozen=True)
class Resource:
    filename: str
    sha256: str

    def is_present(self, directory: Path) -> bool:
        return (directory / self.filename).is_file()

    def fetch(self, directory: Path, *, verify: bool = True) -> Path:
        path = directory / self.filename
        if not self.is_present(directory):
            raise MissingFileError(f"{path} does not exist. Put the file there, or check the root.")
        if verify and (found := digest_of(path, "sha256")) != self.sha256:
            raise CorruptFileError(
                f"{path} has SHA-256 {found}, not the published {self.sha256}. Replace it with a fresh "
                "copy or, if it is a subset or was repacked, pass verify=False."
            )
        return path
