"""A file or folder on a remote store, with the part of `Path`'s interface that only reads."""

import functools
import os
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from tonicdp._storage.files import PathLike, absolute, is_url
from tonicdp._storage.masking import without_secrets
from tonicdp._storage.stores import Store
from tonicdp.errors import MissingFileError, StoreError

# What the stores call the mark of a file's content, the surest first. fsspec's `ukey` will not do: for a web server it
# rests on the address alone, and for S3 it differs between a listing and a look at one file.
_STAMPS = ["etag", "md5hash", "generation", "content-md5", "lastmodified", "last_modified", "last-modified", "mtime"]
_STAMPS += ["updated", "modify", "created"]


class Status(NamedTuple):
    is_dir: bool
    st_size: int
    #: It differs once the file is written again. It is empty if the store gives no such mark.
    stamp: str


@functools.total_ordering
class RemotePath:
    """It is no `os.PathLike`, so it is never taken for a local path. As text it is its URL, with no secrets."""

    def __init__(self, store: Store, path: str, url: str) -> None:
        self._store, self._path, self.url = store, path, url

    def __str__(self) -> str:
        return self.url

    def __repr__(self) -> str:
        return f"RemotePath({self.url!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemotePath) and self.url == other.url

    def __lt__(self, other: "RemotePath") -> bool:
        return self.url < other.url

    def __hash__(self) -> int:
        return hash(self.url)

    def __truediv__(self, name: str | PurePosixPath) -> "RemotePath":
        if str(name) in ("", "."):
            return self
        path, query = self._parts()
        return RemotePath(
            self._store, f"{path.removesuffix('/')}/{name}{query}", f"{self.url.removesuffix('/')}/{name}"
        )

    @property
    def parent(self) -> "RemotePath":
        path, query = self._parts()
        return RemotePath(self._store, path.rpartition("/")[0] + query, self.url.rpartition("/")[0])

    @property
    def name(self) -> str:
        return self.url.partition("::")[0].rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    def with_name(self, name: str) -> "RemotePath":
        return self.parent / name

    def relative_to(self, folder: "RemotePath") -> PurePosixPath:
        return PurePosixPath(self.url).relative_to(folder.url)

    def stat(self) -> Status:
        """As it is now: fsspec's memory of listings is not used."""

        def request(files: Any) -> Any:
            files.invalidate_cache(self._path)
            return files.info(self._path)

        facts = self._store.ask(self.url, request)
        if facts.get("size") is None and facts.get("type") != "directory":
            raise StoreError(f"The server does not tell the size of {self}. Download it, and pass the local path.")
        return _status(facts)

    def exists(self) -> bool:
        return self._status_if_there() is not None

    def is_file(self) -> bool:
        return (status := self._status_if_there()) is not None and not status.is_dir

    def is_dir(self) -> bool:
        return (status := self._status_if_there()) is not None and status.is_dir

    def files_below(self) -> dict[str, Status]:
        """Every file in this folder or below, by its name from here on. Object stores list a thousand a request."""

        def request(files: Any) -> Any:
            files.invalidate_cache()
            return files.find(self._path, detail=True)

        start, found = len(self._path.rstrip("/")) + 1, self._store.ask(self.url, request)
        return {path[start:]: _status(facts) for path, facts in found.items() if path[start:] and path[-1] != "/"}

    def glob(self, pattern: str) -> Iterator["RemotePath"]:
        """The files and folders whose names from here on match. It lists only the folders that it has to."""
        first, _, rest = pattern.partition("/")
        if first == "**" and rest:
            yield from self.glob(rest)
            yield from self.glob(f"*/{pattern}") if self.is_dir() else ()
            return
        if re.search(r"[*?[]", first):
            found = [path for path in self.iterdir() if PurePosixPath(path.name).match(first)] if self.is_dir() else []
        else:
            found = [self / first] if rest or (self / first).exists() else []
        for path in found:
            yield from path.glob(rest) if rest else [path]

    def iterdir(self) -> Iterator["RemotePath"]:
        paths = self._store.ask(self.url, lambda files: files.ls(self._path, detail=False))
        own = self._path.rstrip("/")
        return (self / path.rstrip("/").rpartition("/")[2] for path in sorted(paths) if path.rstrip("/") != own)

    def read_bytes(self) -> bytes:
        return self._store.ask(self.url, lambda files: files.cat_file(self._path))

    def read_range(self, start: int, stop: int) -> bytes:
        """Those bytes, which must lie within the file as it was listed. Fewer come back only if it has changed."""

        def request(files: Any) -> bytes:
            data = files.cat_file(self._path, start=start, end=stop)
            if len(data) > stop - start:
                raise NotImplementedError("the server sends whole files, where a range was asked for")
            if len(data) < stop - start and files.info(self._path)["size"] >= stop:
                raise ConnectionError(f"{len(data):,} of {stop - start:,} bytes came")
            return data

        return self._store.ask(self.url, request) if stop > start else b""

    def on_disk(self) -> Path | None:
        """The local file that it is, as with `file://`, or the local archive that it lies in. Otherwise `None`."""
        return self._store.ask(self.url, lambda files: _on_disk(files, self._path))

    def _parts(self) -> tuple[str, str]:
        """A web address keeps its query at its end."""
        path, mark, query = self._path.partition("?") if self._path.startswith("http") else (self._path, "", "")
        return path, mark + query

    def _status_if_there(self) -> Status | None:
        try:
            return self.stat()
        except MissingFileError:
            return None


#: Where a file or folder is read from.
Location = Path | RemotePath


def located(where: PathLike | RemotePath, storage_options: Mapping[str, Any] | None = None) -> Location:
    """A URL as a `RemotePath`, and anything else as an absolute `Path`."""
    if isinstance(where, RemotePath):
        return where
    if not is_url(where):
        if storage_options:
            raise ValueError(f"storage_options are for a URL, such as s3://bucket/data, and {where} is a local path.")
        return absolute(where)
    url = os.fspath(where)
    if "://" not in url:  # `Path` has made one slash of two.
        url = url.replace("\\", "/").replace(":/", ":///" if url.startswith("file:") else "://", 1)
    store = Store(url, storage_options or {})
    return RemotePath(store, store.path(), re.sub(r"(?<=[^/:])/+$", "", without_secrets(url)))


def _on_disk(files: Any, path: str) -> Path | None:
    """Follows a chain of fsspec's file systems to its end."""
    if inner := getattr(files, "fs", None):  # A cache, or a view of a folder.
        return _on_disk(inner, f"{files.path}/{path}" if files.protocol == "dir" else path)
    if archive := getattr(files, "of", None):
        if hasattr(archive, "fs"):
            return _on_disk(archive.fs, archive.path)
        name = getattr(archive, "name", None)
        return Path(name) if isinstance(name, str) else None
    protocols = [files.protocol] if isinstance(files.protocol, str) else files.protocol
    return Path(files._strip_protocol(path)) if "file" in protocols else None


def _status(facts: Mapping[str, Any]) -> Status:
    # A listing may have a number where a look at one file has a date.
    lowered = {name.lower(): each.timestamp() if isinstance(each, datetime) else each for name, each in facts.items()}
    stamp = next((str(lowered[name]).strip('"') for name in _STAMPS if lowered.get(name)), "")
    return Status(facts.get("type") == "directory", int(facts.get("size") or 0), stamp)
