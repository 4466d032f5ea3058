"""Copying a dataset's files from shared or remote storage to a node's own disk."""

import hashlib
import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from tqdm.auto import tqdm

from tonicdp._storage.archives.members import file_of
from tonicdp._storage.archives.names import is_junk
from tonicdp._storage.byte_sources import at_once, opened
from tonicdp._storage.checksum import Checksum
from tonicdp._storage.download.resources import Resource, path_in
from tonicdp._storage.files import PathLike, absolute, lock_for, move, staged
from tonicdp._storage.remote import Location, RemotePath
from tonicdp.datasets.base import EventDataset, locate, needed
from tonicdp.datasets.files import is_zip, name_in
from tonicdp.errors import CorruptFileError, MissingFileError, TonicDPError
from tonicdp.pipes import FolderLister, Member

_MARKER_FORMAT = 1
_BLOCK_BYTES = 2**22


class LocalCopy:
    """The copy of a dataset's files below a local root.

    Each archive or folder appears there whole or not at all. A marker file beside it says that this class made it, and
    holds a digest of the originals' names, sizes and versions.

    Args:
        dataset: The dataset's class.
        root: The shared or remote root that has the originals.
        local_root: The root to copy them to.
        splits: The splits whose files are copied.
        arguments: The keyword arguments of the dataset's constructor.
    """

    def __init__(
        self,
        dataset: type[EventDataset],
        root: PathLike | RemotePath,
        local_root: PathLike,
        splits: Sequence[str],
        arguments: Mapping[str, Any],
    ) -> None:
        self.dataset = dataset
        self.root = root
        self.splits = splits
        self.arguments = arguments
        self.shared = dataset.directory_in(root)
        self.local = Path(str(dataset.directory_in(absolute(local_root))))

    def is_current(self) -> bool:
        """Return whether everything is copied, and no original has changed since."""
        if not self.local.exists():
            return False
        try:
            names = self._names_to_copy(download=False, verify=False)
        except MissingFileError:
            return False
        if not names:  # A dataset that is generated in memory has nothing to copy.
            return not self._resources()
        return self._is_same_folder() or all(self._is_copied(name) for name in names)

    def make(self) -> None:
        """Fetch the originals that are missing, and copy those that have no current copy."""
        if not self._resources():  # Such a dataset makes its own files when it is constructed.
            for split in self.splits:
                self.dataset(self.root, split, **self.arguments)
        names = self._names_to_copy(self.arguments.get("download", True), self.arguments.get("verify", True))
        try:
            with lock_for(self.local / "local-copy"):
                for name in names:
                    if not self._is_same_folder() and not self._is_copied(name):
                        self._copy(name)
        except (TonicDPError, FileExistsError):
            raise
        except OSError as error:
            raise OSError(
                f"Could not copy {self.shared} to {self.local}: {error}. Make room there, or choose another local root."
            ) from None

    def _is_same_folder(self) -> bool:
        return isinstance(self.shared, Path) and self.local.samefile(self.shared)

    def _resources(self) -> list[Resource]:
        resources = []
        for split in self.splits:
            resources.extend(needed(self.dataset, self.root, split, self.arguments))
        return resources

    def _names_to_copy(self, download: bool, verify: bool) -> list[str]:
        """Return the files and folders to copy, relative to the dataset's folder. None lies within another."""
        resources = self._resources()
        paths: set[Any] = set()
        if not resources:
            paths.update(self.shared.glob("*"))
        for resource in resources:
            for path in locate(self.dataset, resource, self.shared, download, verify):
                # One file may stand for the whole folder that an archive was extracted to.
                is_extracted_file = resource.filename.endswith(".zip") and not is_zip(path) and path.is_file()
                if is_extracted_file and path.parent != self.shared:
                    paths.add(path.parent)
                else:
                    paths.add(path)
        for pattern in self.dataset._optional_files:
            paths.update(self.shared.glob(pattern))

        all_names = {name_in(self.shared, path) for path in paths}
        names = {name for name in all_names if not is_junk(name)}
        outermost = []
        for name in sorted(names):
            if not any(str(parent) in names for parent in PurePosixPath(name).parents):
                outermost.append(name)
        return outermost

    def _marker_path(self, name: str) -> Path:
        target = self.local / name
        return target.with_name(f".{target.name}.tonicdp-copy.json")

    def _marker_text(self, name: str) -> str:
        """Return what the marker of a current copy says."""
        files = sorted((file.name, file.size, _version_of(file)) for file in FolderLister(self.shared, name))
        digest = hashlib.sha256(json.dumps(files).encode()).hexdigest()
        return json.dumps({"format": _MARKER_FORMAT, "files": digest})

    def _is_copied(self, name: str) -> bool:
        """Return whether a file or folder has a copy that is current and complete."""
        marker = self._marker_path(name)
        marker_text = self._marker_text(name)
        if not ((self.local / name).exists() and marker.exists() and marker.read_text() == marker_text):
            return False
        return _names_and_sizes(self.shared, name) <= _names_and_sizes(self.local, name)

    def _copy(self, name: str) -> None:
        """Copy a file or folder into a staging folder, and then move it into place."""
        target = self.local / name
        marker = self._marker_path(name)
        marker_text = self._marker_text(name)
        if target.exists() and not marker.exists():
            raise FileExistsError(
                f"{target} is in the way, and is no copy of ours. Move it, or choose another local root."
            )
        staging = self.local / ".local-copy.partial"
        shutil.rmtree(staging, ignore_errors=True)
        try:
            files = list(FolderLister(self.shared, name))
            total = sum(file.size for file in files)
            progress = tqdm(desc=f"Copying {name}", total=total, unit="B", unit_scale=True, delay=1, disable=None)
            with progress:
                if isinstance(self.shared, Path):
                    for file in files:
                        _copy_file(file_of(file), staging / "new" / file.name, progress, None)
                else:
                    self._copy_remote_files(files, staging / "new", progress)
            if target.exists():
                move(target, staging / "old")
            with staged(marker) as new_marker:
                new_marker.write_text(marker_text)
            move(staging / "new" / name, target)
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def _copy_remote_files(self, files: list[Member], folder: Path, progress: Any) -> None:
        """Copy several files at a time. Their checksums are checked on the way, as finding them did not hash them."""
        checksums = {}
        if self.arguments.get("verify", True):
            for resource in dict.fromkeys(self._resources()):
                checksums[path_in(resource, self.shared)] = resource._checksum
        for file in files:
            name = PureWindowsPath(file.name)
            if ".." in name.parts or name.anchor:  # An object store's keys may be anything.
                raise CorruptFileError(f"The name of {file.path} leads outside its folder. Remove it, or rename it.")

        def copy(file: Member) -> None:
            source = file_of(file)
            _copy_file(source, folder / file.name, progress, checksums.get(source))

        at_once(copy, files)


def _names_and_sizes(directory: Location, name: str) -> set[tuple[str, int]]:
    return {(file.name, file.size) for file in FolderLister(directory, name)}


def _version_of(file: Member) -> int:
    """Return a number that changes when the file is written again."""
    path = file_of(file)
    return path.stat().st_mtime_ns if isinstance(path, Path) else file.crc


def _copy_file(source: Location, target: Path, progress: Any, published: Checksum | None) -> None:
    """Copy a file, hold it to its `published` checksum if there is one, and read the copy back to compare them."""
    target.parent.mkdir(parents=True, exist_ok=True)
    algorithm = published.algorithm if published else "sha256"
    source_hash = hashlib.new(algorithm, usedforsecurity=False)
    with opened(source) as original, target.open("wb") as copy:
        while block := original.read(_BLOCK_BYTES):
            source_hash.update(block)
            progress.update(copy.write(block))
    if published and source_hash.hexdigest() != published.digest:
        raise CorruptFileError(
            f"{source} {published.mismatch(source_hash.hexdigest())}, so it was not copied. Replace it with a fresh "
            "copy or, if it is a subset or was repacked, pass verify=False."
        )
    with target.open("rb") as copy:
        copy_hash = hashlib.file_digest(copy, lambda: hashlib.new(algorithm, usedforsecurity=False))
    if copy_hash.digest() != source_hash.digest():
        raise CorruptFileError(f"The copy of {source} differs from it. The local disk may be failing; use another.")
