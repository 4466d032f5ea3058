"""Files and folders on a remote store, read through fsspec.

`RemotePath` is the one type of remote path, and stands where a `Path` would. It makes its requests through a
`Connection`. It has two other forms: `RemoteSource` is the file once it is open for reading by range, and `RemoteUrl`
is the path as a `str`, for listings.
"""

import functools
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from tonicdp._base.prefetch import in_threads
from tonicdp._storage import web_folders
from tonicdp._storage.checksum import Checksum
from tonicdp._storage.file_requests import byte_range, fresh_info, whole_file
from tonicdp._storage.files import PathLike, absolute, is_url, readable_size
from tonicdp._storage.masking import Mask, without_secrets
from tonicdp.errors import CorruptFileError, MissingExtraError, MissingFileError, StoreError

Result = TypeVar("Result")

#: The most requests that one batch has under way at once.
REQUESTS_AT_ONCE = 32

#: The seconds to wait before each retry.
_PAUSES = (0.05, 0.25, 1.0)

# What can serve as a file's ETag, the surest first. fsspec's `ukey` will not do: for a web server it rests on the URL
# alone, and for S3 it differs between a listing and a look at one file.
_ETAG_KEYS = (
    "etag",
    "md5hash",
    "generation",
    "content-md5",
    "blob_id",
    "xet_hash",
    "lastmodified",
    "last_modified",
    "last-modified",
    "mtime",
    "updated",
    "modify",
    "created",
)


def at_once(request: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Return `request(item)` for each item. Several run at a time, so that the waits for a store overlap."""
    threads = min(len(items), REQUESTS_AT_ONCE) if len(items) > 1 else 0
    return list(in_threads(request, items, threads))


class Connection:
    """The fsspec file system of a URL, opened once in each process, with retries and no secret in any message.

    It pickles with its credentials, for worker processes, and shows them nowhere else.
    """

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url = url
        self._options = dict(options)
        self._mask = Mask(url, self._options)
        # For each process: the file system, and the URL as it spells it. A fork must not use its parent's file system,
        # nor close it by letting go of it.
        self._by_process: dict[int, tuple[Any, str]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (self._url, self._options)

    def path(self) -> str:
        """Return the URL as the file system spells it."""

        def request(_: Any) -> str:
            _, path = self._by_process[os.getpid()]
            return path

        return self.ask(without_secrets(self._url), request)

    def ask(self, name: str, request: Callable[[Any], Result]) -> Result:
        """Return `request(file_system)`, trying again after a failure that may pass. An error names the file `name`."""
        for pause in (*_PAUSES, None):
            try:
                with self._mask.on_logs():
                    return request(self._file_system())
            except Exception as error:
                failure, may_pass = self._explained(name, error)
            if not may_pass or pause is None:
                break
            time.sleep(pause)
        raise failure  # Outside the handler, so that the library's own error does not come along as its context.

    def _file_system(self) -> Any:
        process = os.getpid()
        if process not in self._by_process:
            import fsspec

            options = self._options
            if self._is_s3():  # botocore would allow ten requests at once.
                config = {"max_pool_connections": 2 * REQUESTS_AT_ONCE, **options.get("config_kwargs", {})}
                options = options | {"config_kwargs": config}
            self._by_process[process] = fsspec.core.url_to_fs(self._url, **options)
        file_system, _ = self._by_process[process]
        return file_system

    def _is_s3(self) -> bool:
        return self._url.lower().startswith(("s3://", "s3a://"))

    def _explained(self, name: str, error: BaseException) -> tuple[Exception, bool]:
        """Return our error for the library's, and whether another try may help."""
        # fsspec reports a web server that cannot be reached, or that refuses, as a missing file.
        inner = error.__cause__
        is_missing_on_the_web = isinstance(error, FileNotFoundError) and name.startswith("http")
        if is_missing_on_the_web and inner and getattr(inner, "status", None) not in (404, 410):
            error = inner

        cause = f"{type(error).__name__}: {self._mask(str(error))}".removesuffix(": ")
        if isinstance(error, FileNotFoundError):
            return MissingFileError(f"There is no {name}. Check the address."), False
        if isinstance(error, ImportError):
            remedy = "Run `pip install 'tonicdp[s3]'`." if self._is_s3() else "Install it."
            return MissingExtraError(f"{name} needs a package that fsspec does not bring ({cause}). {remedy}"), False
        is_refused = isinstance(error, PermissionError) or getattr(error, "status", None) in (401, 403)
        if is_refused or "credentials" in cause.lower():
            remedy = "Check your credentials, or pass them in storage_options=."
            return StoreError(f"The store refuses access to {name} ({cause}). {remedy}"), False
        if isinstance(error, ValueError | TypeError | NotImplementedError) and not isinstance(error, OSError):
            return StoreError(f"Could not open {name} ({cause}). Check the address and storage_options=."), False
        remedy = "Check the connection and the store, and try again."
        return StoreError(f"Could not read {name} in {len(_PAUSES) + 1} tries ({cause}). {remedy}"), True


class Status(NamedTuple):
    """What a store says about a file or folder."""

    is_dir: bool
    st_size: int
    #: The ETag, or another value that differs once the file is written again. It is empty if the store gives none.
    etag: str

    @classmethod
    def from_info(cls, info: Mapping[str, Any]) -> "Status":
        """Return the status in one of fsspec's `info` dictionaries."""
        lowered = {}
        for key, value in info.items():
            # A listing may have a number where a look at one file has a date.
            lowered[key.lower()] = value.timestamp() if isinstance(value, datetime) else value
        etag = next((str(lowered[key]).strip('"') for key in _ETAG_KEYS if lowered.get(key)), "")
        return cls(info.get("type") == "directory", int(info.get("size") or 0), etag)


@functools.total_ordering
class RemotePath:
    """A file or folder on a remote store, with the part of `Path`'s interface that only reads.

    It is no `os.PathLike`, so it is never taken for a local path. As text it is its URL, with no secrets.
    """

    #: The published hash, if the file is to be checked against it whenever it is fetched whole.
    _checksum: Checksum | None = None

    def __init__(self, connection: Connection, path: str, url: str) -> None:
        self._connection = connection
        #: As the file system spells it, which may include secrets.
        self._path = path
        self.url = url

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
        path, query = self._path_and_query()
        spelled = quote(str(name)) if self._is_on_the_web() else name
        child_path = f"{path.removesuffix('/')}/{spelled}{query}"
        child_url = f"{self.url.removesuffix('/')}/{name}"
        return RemotePath(self._connection, child_path, child_url)

    @property
    def parent(self) -> "RemotePath":
        path, query = self._path_and_query()
        parent_path = path.rpartition("/")[0] + query
        parent_url = self.url.rpartition("/")[0]
        return RemotePath(self._connection, parent_path, parent_url)

    @property
    def name(self) -> str:
        innermost = self.url.partition("::")[0]  # fsspec chains URLs, as in "zip://a.dat::s3://bucket/b.zip".
        return innermost.rpartition("/")[2]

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
        """Return the status as it is now: fsspec's memory of listings is not used."""
        info = self._connection.ask(self.url, lambda file_system: fresh_info(file_system, self._path))
        if info.get("size") is None and info.get("type") != "directory":
            raise StoreError(f"The server does not tell the size of {self}. Download it, and pass the local path.")
        return Status.from_info(info)

    def exists(self) -> bool:
        return self._status_if_there() is not None

    def is_file(self) -> bool:
        status = self._status_if_there()
        return status is not None and not status.is_dir

    def is_dir(self) -> bool:
        status = self._status_if_there()
        return status is not None and status.is_dir

    def files_below(self) -> dict[str, Status]:
        """Return every file in this folder or below, by its relative name. Object stores list a thousand a request."""
        if self._is_on_the_web():
            return dict.fromkeys(self._web_files(), Status(is_dir=False, st_size=0, etag=""))

        def request(file_system: Any) -> Any:
            file_system.invalidate_cache()
            return file_system.find(self._path, detail=True)

        prefix_length = len(self._path.rstrip("/")) + 1
        files = {}
        for path, info in self._connection.ask(self.url, request).items():
            name = path[prefix_length:]
            if name and not name.endswith("/"):
                files[name] = Status.from_info(info)
        return files

    def glob(self, pattern: str) -> Iterator["RemotePath"]:
        """Yield the files and folders whose relative names match. Only the folders that can match are listed."""
        first, _, rest = pattern.partition("/")
        if first == "**" and rest:
            yield from self.glob(rest)
            if self.is_dir():
                yield from self.glob(f"*/{pattern}")
            return

        matches = []
        has_wildcard = re.search(r"[*?[]", first)
        if has_wildcard:
            if self.is_dir():
                matches = [path for path in self.iterdir() if PurePosixPath(path.name).match(first)]
        elif rest or (self / first).exists():
            matches = [self / first]
        for path in matches:
            if rest:
                yield from path.glob(rest)
            else:
                yield path

    def iterdir(self) -> Iterator["RemotePath"]:
        if self._is_on_the_web():
            return (self / name.rstrip("/") for name in self._web_names())
        listed = self._connection.ask(self.url, lambda file_system: file_system.ls(self._path, detail=False))
        paths = [path.rstrip("/") for path in sorted(listed)]
        own = self._path.rstrip("/")
        return (self / path.rpartition("/")[2] for path in paths if path != own)

    def read_bytes(self) -> bytes:
        data = self._connection.ask(self.url, lambda file_system: whole_file(file_system, self._path))
        if self._checksum is not None:
            hasher = self._checksum.hasher()
            hasher.update(data)
            self._checksum.require(hasher.hexdigest(), self.url)
        return data

    def read_range(self, start: int, stop: int) -> bytes:
        """Return those bytes, which must lie within the file as it was listed. Fewer come only if it has changed."""
        if stop <= start:
            return b""

        def request(file_system: Any) -> bytes:
            data = byte_range(file_system, self._path, start, stop)
            if len(data) > stop - start:
                raise NotImplementedError("the server sends whole files, where a range was asked for")
            if len(data) < stop - start and fresh_info(file_system, self._path)["size"] >= stop:
                raise ConnectionError(f"{len(data):,} of {stop - start:,} bytes came")
            return data

        return self._connection.ask(self.url, request)

    def on_disk(self) -> Path | None:
        """Return the local file that this is, as with `file://`, or the local archive that it lies in, if any."""
        return self._connection.ask(self.url, lambda file_system: _on_disk(file_system, self._path))

    def advice_on_folders(self) -> str:
        """Return the remedy for an address that was meant as a folder, and is none."""
        if self._is_on_the_web():
            return f"Check the address. {web_folders.HOW_TO_SERVE}"
        return "Check the address."

    def _is_on_the_web(self) -> bool:
        return self._path.startswith(("http://", "https://"))

    def _web_names(self) -> list[str]:
        """Return the names on this folder's index page. Those of folders end in a slash."""

        def request(file_system: Any) -> list[str] | None:
            return web_folders.names_in(file_system, self._path, file_system.info(self._path))

        names = self._connection.ask(self.url, request)
        if names is None:
            raise StoreError(f"{self} cannot be listed. {web_folders.HOW_TO_SERVE}")
        return names

    def _web_files(self) -> Iterator[str]:
        """Yield the relative names of the files in this web folder or below."""
        for name in self._web_names():
            if name.endswith("/"):
                subfolder = self / name.rstrip("/")
                yield from (name + below for below in subfolder._web_files())
            else:
                yield name

    def _path_and_query(self) -> tuple[str, str]:
        """Split off a web URL's query, with its question mark, as that has to stay at the end."""
        if not self._is_on_the_web():
            return self._path, ""
        path, mark, query = self._path.partition("?")
        return path, mark + query

    def _status_if_there(self) -> Status | None:
        try:
            return self.stat()
        except MissingFileError:
            return None


def _on_disk(file_system: Any, path: str) -> Path | None:
    """Follow a chain of fsspec's file systems to its end, and return the local file there, if any."""
    inner = getattr(file_system, "fs", None)
    if inner:  # A cache, or a view of a folder.
        if file_system.protocol == "dir":
            path = f"{file_system.path}/{path}"
        return _on_disk(inner, path)
    archive = getattr(file_system, "of", None)
    if archive:
        if hasattr(archive, "fs"):
            return _on_disk(archive.fs, archive.path)
        name = getattr(archive, "name", None)
        return Path(name) if isinstance(name, str) else None
    protocols = [file_system.protocol] if isinstance(file_system.protocol, str) else file_system.protocol
    return Path(file_system._strip_protocol(path)) if "file" in protocols else None


class RemoteSource:
    """The `ByteSource` of a remote file.

    Each read is followed by a look at the file's ETag, so that no bytes of a later file pass for this one's.
    """

    def __init__(self, path: RemotePath) -> None:
        self.path = path
        self.name = path.url
        self._status = path.stat()
        if self._status.is_dir:
            raise MissingFileError(f"{path}: This is a folder. Check the address.")
        self.size = self._status.st_size

    def read(self, offset: int, size: int) -> bytes:
        data = self.read_unchecked(offset, size)
        self.check_unchanged()
        return data

    def read_unchecked(self, offset: int, size: int) -> bytes:
        """Read with a single request. This is for bytes that have a checksum, or that only guide a search."""
        wanted = readable_size(self.name, self.size, offset, size)
        try:
            data = self.path.read_range(offset, offset + wanted)
        except OSError:
            self.check_unchanged()  # A range past the end of a shorter file is refused.
            raise
        if len(data) != wanted:
            raise self._changed()
        return data

    @property
    def has_etag(self) -> bool:
        """Whether the store gives an ETag. If not, a file that is written again at its size passes for the same."""
        return bool(self._status.etag)

    def check_unchanged(self) -> None:
        if self.path.stat() != self._status:
            raise self._changed()

    def cache_key(self) -> list[Any]:
        return [self.size, self._status.etag]

    def _changed(self) -> CorruptFileError:
        return CorruptFileError(f"{self.name} has changed since it was opened. Open it again.")


class RemoteUrl(str):
    """A `RemotePath` as text: its URL without secrets. Listings hold one where they would hold a local path."""

    location: RemotePath
    #: Only for an archive: the file as it was when it was listed.
    source: RemoteSource


#: Where a file or folder is read from.
Location = Path | RemotePath


def located(where: PathLike | RemotePath, storage_options: Mapping[str, Any] | None = None) -> Location:
    """Return a URL as a `RemotePath`, and anything else as an absolute `Path`."""
    if isinstance(where, RemotePath):
        return where
    if isinstance(where, RemoteUrl):
        return where.location
    if not is_url(where):
        if storage_options:
            raise ValueError(f"storage_options are for a URL, such as s3://bucket/data, and {where} is a local path.")
        return absolute(where)
    url = os.fspath(where)
    if "://" not in url:  # `Path` has made one slash of two.
        after_scheme = ":///" if url.startswith("file:") else "://"
        url = url.replace("\\", "/").replace(":/", after_scheme, 1)
    connection = Connection(url, storage_options or {})
    path = connection.path()
    without_final_slashes = re.sub(r"(?<=[^/:])/+$", "", without_secrets(url))
    return RemotePath(connection, path, without_final_slashes)


def path_as_text(path: Location, source: RemoteSource | None = None) -> str:
    """Return a path as a `str` that `located` can turn back into it. `source` is the open file, for an archive."""
    if isinstance(path, Path):
        return str(path)
    url = RemoteUrl(path.url)
    url.location = path
    if source is not None:
        url.source = source
    return url
