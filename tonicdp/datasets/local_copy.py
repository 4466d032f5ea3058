"""A dataset's files, copied to a node's own disk."""

import hashlib
import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from tqdm.auto import tqdm

from tonicdp._storage.archives.members import file_of, is_junk
from tonicdp._storage.archives.places import opened
from tonicdp._storage.byte_sources import at_once
from tonicdp._storage.download.checksums import Checksum
from tonicdp._storage.download.finding import path_in
from tonicdp._storage.download.resources import checksum_of
from tonicdp._storage.files import PathLike, absolute, lock_for, move, staged
from tonicdp._storage.remote import Location, RemotePath
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.files import locate, name_in, needed
from tonicdp.errors import CorruptFileError, MissingFileError, TonicDPError
from tonicdp.pipes import FolderLister, Member

_FORMAT = 1
_BLOCK_BYTES = 2**22


class LocalCopy:
    """Each archive or folder appears whole or not at all, with a note beside it that marks it as ours."""

    def __init__(
        self,
        dataset: type[EventDataset],
        root: PathLike | RemotePath,
        local_root: PathLike,
        splits: Sequence[str],
        arguments: Mapping[str, Any],
    ) -> None:
        self.dataset, self.root, self.splits, self.arguments = dataset, root, splits, arguments
        self.shared, self.local = dataset.directory_in(root), Path(str(dataset.directory_in(absolute(local_root))))

    def is_current(self) -> bool:
        try:
            names = self._names(download=False, verify=False) if self.local.exists() else []
        except MissingFileError:
            return False
        if not names:  # A dataset that is generated in memory has nothing to copy.
            return self.local.exists() and not self._resources()
        return self._is_in_place() or all(map(self._is_current, names))

    def make(self) -> None:
        if not self._resources():  # Such a dataset makes its own files.
            for split in self.splits:
                self.dataset(self.root, split, **self.arguments)
        names = self._names(self.arguments.get("download", True), self.arguments.get("verify", True))
        try:
            with lock_for(self.local / "local-copy"):
                for name in names:
                    if not self._is_in_place() and not self._is_current(name):
                        self._copy(name)
        except OSError as error:
            if isinstance(error, TonicDPError | FileExistsError):
                raise
            raise OSError(
                f"Could not copy {self.shared} to {self.local}: {error}. Make room there, or choose another local root."
            ) from None

    def _is_in_place(self) -> bool:
        return isinstance(self.shared, Path) and self.local.samefile(self.shared)

    def _resources(self) -> list[Any]:
        return [each for split in self.splits for each in needed(self.dataset, self.root, split, self.arguments)]

    def _names(self, download: bool, verify: bool) -> list[str]:
        paths: set[Any] = set() if self._resources() else set(self.shared.glob("*"))
        for resource in self._resources():
            for path in locate(self.dataset, resource, self.shared, download, verify):
                # One file may stand for all that an archive was extracted to.
                is_a_sign = resource.filename.endswith(".zip") and path.suffix.lower() != ".zip" and path.is_file()
                paths.add(path.parent if is_a_sign and path.parent != self.shared else path)
        paths.update(path for pattern in self.dataset._optional_files for path in self.shared.glob(pattern))
        names = {name for path in paths if not is_junk(name := name_in(self.shared, path))}
        return sorted(name for name in names if names.isdisjoint(map(str, PurePosixPath(name).parents)))

    def _note(self, name: str) -> tuple[Path, str]:
        """Its path, and what it says while the copy is current."""
        files = sorted((file.name, file.size, _stamp(file)) for file in FolderLister(self.shared, name))
        target = self.local / name
        text = json.dumps({"format": _FORMAT, "files": hashlib.sha256(json.dumps(files).encode()).hexdigest()})
        return target.with_name(f".{target.name}.tonicdp-copy.json"), text

    def _is_current(self, name: str) -> bool:
        note, text = self._note(name)
        if not ((self.local / name).exists() and note.exists() and note.read_text() == text):
            return False
        shared, local = (
            {(file.name, file.size) for file in FolderLister(root, name)} for root in (self.shared, self.local)
        )
        return shared <= local

    def _copy(self, name: str) -> None:
        target, (note, text) = self.local / name, self._note(name)
        if target.exists() and not note.exists():
            raise FileExistsError(
                f"{target} is in the way, and is no copy of ours. Move it, or choose another local root."
            )
        staging = self.local / ".local-copy.partial"
        shutil.rmtree(staging, ignore_errors=True)
        try:
            files = list(FolderLister(self.shared, name))
            total = sum(file.size for file in files)
            with tqdm(
                desc=f"Copying {name}", total=total, unit="B", unit_scale=True, delay=1, disable=None
            ) as progress:
                self._copy_files(files, staging / "new", progress)
            if target.exists():
                move(target, staging / "old")
            with staged(note) as new_note:
                new_note.write_text(text)
            move(staging / "new" / name, target)
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def _copy_files(self, files: list[Member], folder: Path, progress: Any) -> None:
        if isinstance(self.shared, Path):
            for file in files:
                _copy_file(file_of(file), folder / file.name, progress, None)
            return
        # Finding a remote file did not hash it.
        resources = self._resources() if self.arguments.get("verify", True) else []
        published = {path_in(each, self.shared): checksum_of(each) for each in dict.fromkeys(resources)}
        for file in files:
            if ".." in (name := PureWindowsPath(file.name)).parts or name.anchor:  # A store's keys may be anything.
                raise CorruptFileError(f"The name of {file.path} leads outside its folder. Remove it, or rename it.")
        at_once(
            lambda file: _copy_file(file_of(file), folder / file.name, progress, published.get(file_of(file))), files
        )


def _stamp(file: Member) -> int:
    return path.stat().st_mtime_ns if isinstance(path := file_of(file), Path) else file.crc


def _copy_file(source: Location, target: Path, progress: Any, published: Checksum | None) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    read = hashlib.new(published.algorithm if published else "sha256", usedforsecurity=False)
    with opened(source) as original, target.open("wb") as copy:
        while block := original.read(_BLOCK_BYTES):
            read.update(block)
            progress.update(copy.write(block))
    if published and read.hexdigest() != published.digest:
        raise CorruptFileError(
            f"{source} {published.mismatch(read.hexdigest())}, so it was not copied. Replace it with a fresh copy "
            "or, if it is a subset or was repacked, pass verify=False."
        )
    with target.open("rb") as copy:
        if hashlib.file_digest(copy, lambda: hashlib.new(read.name, usedforsecurity=False)).digest() != read.digest():
            raise CorruptFileError(f"The copy of {source} differs from it. The local disk may be failing; use another.")
