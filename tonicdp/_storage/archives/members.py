"""Where one file's bytes lie, on disk or inside an archive, and how to get them."""

import collections
import contextlib
import dataclasses
import hashlib
import itertools
import os
import struct
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import deflate
import numpy as np

from tonicdp._base.prefetch import in_threads
from tonicdp._storage.archives import inflating
from tonicdp._storage.archives.inflating import CONTAINER, DESCRIPTOR, SIZE, STORAGE, STORED_SIZE
from tonicdp._storage.remote import REQUESTS_AT_ONCE, Location, RemotePath, RemoteSource, RemoteUrl, at_once, located
from tonicdp.errors import CorruptFileError, LimitError, MissingFileError, StoreError

MAX_MEMBER_BYTES = 2**30
#: For the whole process.
MAX_OPEN_ARCHIVES = 64

# Limits on reading a batch of local members in one call.
_LARGEST_READ_TOGETHER = 2**21
_MAX_ARCHIVES_AT_ONCE = 8

# Limits on fetching remote members ahead, and on merging their requests.
_MAX_FETCHED_AHEAD_BYTES = 2**28
_WIDEST_GAP_BYTES = 2**12
_LONGEST_MERGED_BYTES = 2**20

ZIP_HEADER = struct.Struct("<4s22xHH")  # The signature, then the lengths of the name and the extra field.
_USUAL_ZIP_HEADER_BYTES = 256


class Storage:
    """How a member is kept. These are plain ints, as an enum is slow to look up for every sample."""

    FILE = inflating.FILE
    ZIP_STORED = inflating.ZIP_STORED
    ZIP_DEFLATED = inflating.ZIP_DEFLATED
    TAR = inflating.TAR


class Member(NamedTuple):
    """A file in an archive or a folder. It says where the file's bytes lie, and holds none of them.

    The fields after `size` are filled in by the listing for `read`, and their meaning may change.

    Args:
        container: The path or URL of the archive or folder.
        name: The file's name in it, with forward slashes.
        size: The file's length in bytes.
        storage: Whether it is a plain file, or how its archive keeps it.
        offset: Where it starts in its archive.
        stored_size: How many bytes it takes in a ZIP archive.
        crc: Its CRC in a ZIP archive. For a file in a remote folder, the CRC of its ETag.
    """

    container: str
    name: str
    size: int
    storage: int = Storage.FILE
    offset: int = 0
    stored_size: int = 0
    crc: int = 0

    @property
    def path(self) -> str:
        """The container and the name, joined by a slash."""
        return f"{self.container}/{self.name}"

    def read(self) -> bytes | bytearray:
        """Return the file's bytes."""
        return MemberReader().read(self)


def etag_crc(etag: str) -> int:
    """Return a remote file's ETag as a number, which fits `Member.crc`. No ETag gives 0."""
    return zlib.crc32(etag.encode())


def file_of(member: Member) -> Location:
    """Return the file that the member is, or the archive that it lies in."""
    container = located(member.container)
    return container / member.name if member.storage == Storage.FILE else container


def files_holding(members: Iterable[Member]) -> list[Any]:
    """Return the files that the members are or lie in: local ones as text, and remote ones as `RemotePath`."""
    files: set[Any] = set()
    for member in members:
        if type(member.container) is RemoteUrl:
            files.add(file_of(member))
        elif member.storage == Storage.FILE:
            files.add(member.path)
        else:
            files.add(member.container)
    return sorted(files, key=str)


class OpenArchive:
    """A local archive's descriptor. It is closed when the last reference goes, so hold one for as long as you read."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.descriptor = os.open(path, os.O_RDONLY)
        finalizer = weakref.finalize(self, os.close, self.descriptor)
        finalizer.atexit = False  # At exit, threads may still be reading.

    def read(self, offset: int, size: int) -> memoryview:
        if hasattr(os, "pread"):
            return memoryview(os.pread(self.descriptor, size, offset))
        with Path(self._path).open("rb") as file:  # Windows
            file.seek(offset)
            return memoryview(file.read(size))


# Who opened which archive, oldest first. A deque's calls are atomic, so there is no lock that a fork could inherit.
_openings: collections.deque[tuple["weakref.ref[OpenArchives]", str]] = collections.deque()


class OpenArchives:
    """The archives that one reader keeps open between reads, up to a limit for the whole process.

    Readers share none, so a new reader finds the file that is on disk now.
    """

    def __init__(self) -> None:
        self._open: dict[str, OpenArchive] = {}
        #: The size and modification time of each archive without checksums, when it was first opened.
        self._first_states: dict[str, tuple[int, int]] = {}

    def get(self, path: str, has_checksums: bool) -> OpenArchive:
        archive = self._open.get(path)
        if archive is not None:
            return archive
        archive = OpenArchive(path)
        if not has_checksums:
            self._check_unchanged(path, os.fstat(archive.descriptor))
        self._open[path] = archive
        _openings.append((weakref.ref(self), path))
        if len(_openings) > MAX_OPEN_ARCHIVES:
            reference, oldest = _openings.popleft()
            owner = reference()
            if owner is not None:
                owner._open.pop(oldest, None)
        return archive

    def _check_unchanged(self, path: str, status: os.stat_result) -> None:
        """Raise if another file took the archive's place while it was closed, as the old offsets would be wrong."""
        state = (status.st_size, status.st_mtime_ns)
        if self._first_states.setdefault(path, state) != state:
            raise CorruptFileError(f"{path} has changed since the dataset was opened. Open the dataset again.")


class Opened(NamedTuple):
    """Members whose archives are open."""

    #: A row for each member, as `inflating.read_member` takes it.
    table: np.ndarray
    #: The descriptors in the table are open for as long as these are held.
    archives: list[OpenArchive]


class MemberReader:
    """A reader of members by offset. With no position to share, it is safe across threads and forks."""

    def __init__(self, max_bytes: int = MAX_MEMBER_BYTES) -> None:
        self.max_bytes = max_bytes
        self._archives = OpenArchives()
        #: The stored bytes of remote members, within a `fetching` block.
        self._fetched: dict[Member, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return MemberReader, (self.max_bytes,)

    def read(self, member: Member) -> bytes | bytearray:
        """Return the member's bytes, inflated and checked."""
        stored = self._stored(member)
        if member.storage == Storage.FILE:
            return bytes(stored)
        if member.storage in (Storage.ZIP_STORED, Storage.TAR):
            return _checked(member, bytes(stored))
        try:
            # The declared size bounds the output, so a member that lies about it cannot fill the memory.
            return _checked(member, deflate.deflate_decompress(stored, member.size or 1))
        except deflate.DeflateError:
            raise _damaged(member, f"it does not inflate to the {member.size:,} bytes it declares") from None

    def read_head(self, member: Member, size: int) -> bytes:
        """Return up to `size` bytes from the start of a member of any length, with no check of its CRC."""
        if member.storage == Storage.FILE:
            file = file_of(member)
            if isinstance(file, RemotePath):
                return file.read_range(0, min(member.size, size))
            with file.open("rb") as stream:
                return stream.read(size)
        # Deflate spends at most two bytes on one, and the rest is room for its tables.
        shortened = member._replace(size=min(member.size, size), stored_size=min(member.stored_size, 3 * size))
        stored = self._stored(shortened)
        if member.storage == Storage.ZIP_DEFLATED:
            return zlib.decompressobj(-zlib.MAX_WBITS).decompress(stored, size)
        return bytes(stored[:size])

    @contextlib.contextmanager
    def fetching(self, members: Iterable[Member]) -> Iterator[None]:
        """Fetch the remote members among these at once, for the reads within the block."""
        wanted = []
        total = 0
        for member in dict.fromkeys(members):
            if type(member.container) is not RemoteUrl or member in self._fetched:
                continue
            size = _larger_size(member)
            if size > self.max_bytes:
                continue
            total += size
            if total > _MAX_FETCHED_AHEAD_BYTES:
                break
            wanted.append(member)
        self._fetched.update(_fetch(wanted))
        try:
            yield
        finally:
            for member in wanted:
                self._fetched.pop(member, None)

    def read_together(
        self,
        containers: Sequence[str],
        table: np.ndarray,
        name_of: Callable[[int], str],
    ) -> tuple[np.ndarray, np.ndarray, type] | None:
        """Return small members' bytes end to end, where each starts, and the type that `read` would give.

        The result is `None` if they cannot be read in one call, or if any is at fault.

        Args:
            containers: The paths of the archives or folders.
            table: A row for each member: the number of its container, and the fields of `Member` from `size` on.
            name_of: Gives the name of the member in a row.
        """
        opened = self.opened(containers, table)
        if opened is not None:
            contents = inflating.read_members(opened.table)
        elif self._common_storage(containers, table) == Storage.FILE:
            numbers = table[:, CONTAINER].tolist()
            paths = [f"{containers[number]}/{name_of(row)}" for row, number in enumerate(numbers)]
            contents = inflating.read_files(paths, table)
        else:
            return None
        if contents is None:
            return None
        data, offsets = contents
        bytes_type = bytearray if table[0, STORAGE] == Storage.ZIP_DEFLATED else bytes
        return data, offsets, bytes_type

    def opened(self, containers: Sequence[str], table: np.ndarray) -> Opened | None:
        """Return small members of a few local archives, ready for `inflating.read_member`. For others, `None`.

        The arguments are those of `read_together`.
        """
        numbers = table[:, CONTAINER].tolist()
        distinct = set(numbers)
        storage = self._common_storage(containers, table)
        if storage in (None, Storage.FILE) or len(distinct) > _MAX_ARCHIVES_AT_ONCE or not inflating.c_functions():
            return None
        has_checksums = storage != Storage.TAR
        try:
            archives = {number: self._archives.get(containers[number], has_checksums) for number in distinct}
        except OSError:
            return None
        members = np.empty((len(table), DESCRIPTOR + 1), np.int64)
        members[:, :SIZE] = 0  # `np.zeros` would give up the GIL.
        members[:, SIZE:DESCRIPTOR] = table[:, SIZE:]
        members[:, DESCRIPTOR] = [archives[number].descriptor for number in numbers]
        return Opened(members, list(archives.values()))

    def _common_storage(self, containers: Sequence[str], table: np.ndarray) -> int | None:
        """Return how the members are kept, if they are all small, local and kept in one way."""
        storages = set(table[:, STORAGE].tolist())
        sizes = table[:, SIZE].tolist() + table[:, STORED_SIZE].tolist()  # For so few, NumPy's calls take longer.
        if len(storages) > 1 or min(sizes) < 0 or max(sizes) > min(self.max_bytes, _LARGEST_READ_TOGETHER):
            return None
        if any(type(containers[number]) is RemoteUrl for number in set(table[:, CONTAINER].tolist())):
            return None
        return storages.pop()

    def _stored(self, member: Member) -> Any:
        """Return the member's bytes as they are stored, before any inflating."""
        size = _larger_size(member)
        if size > self.max_bytes:
            raise LimitError(
                f"{member.path} declares {size:,} bytes, and the limit for one sample is {self.max_bytes:,}. "
                "Unless it is damaged, read it through a chain with FileReader(max_bytes=...)."
            )
        if type(member.container) is RemoteUrl:
            fetched = self._fetched.get(member)
            if fetched is None:
                fetched = _fetch([member])[member]
            return fetched
        try:
            if member.storage == Storage.FILE:
                return Path(member.path).read_bytes()
            archive = self._archives.get(member.container, has_checksums=member.storage != Storage.TAR)
        except FileNotFoundError as error:
            raise MissingFileError(
                f"{error.filename} is gone since the dataset was opened. Put it back, or open the dataset again."
            ) from None
        if member.storage == Storage.TAR:
            return archive.read(member.offset, member.size)
        block = archive.read(max(member.offset, 0), _USUAL_ZIP_HEADER_BYTES + member.stored_size)
        return _after_zip_header(archive, member, block)


def heads_of(members: Iterable[Member], size: int) -> Iterator[tuple[str, bytes]]:
    """Yield each member's name and first `size` bytes. One that cannot be read is left out."""
    reader = MemberReader()

    def named_head(member: Member) -> tuple[str, bytes] | None:
        try:
            return member.name, reader.read_head(member, size)
        except StoreError:  # That says nothing of the file.
            raise
        except (OSError, CorruptFileError, zlib.error):
            return None

    for is_remote, run in itertools.groupby(members, lambda member: isinstance(member.container, RemoteUrl)):
        threads = REQUESTS_AT_ONCE if is_remote else 0
        for result in in_threads(named_head, run, threads):
            if result is not None:
                yield result


def _larger_size(member: Member) -> int:
    return max(member.size, member.stored_size)


def _after_zip_header(archive: OpenArchive | RemoteSource, member: Member, block: memoryview) -> Any:
    """Return a ZIP member's stored bytes. `block` starts at its header, and holds them unless that is very long."""
    if len(block) < ZIP_HEADER.size or block[:4] != inflating.ZIP_SIGNATURE:
        raise _damaged(member, "its header is not where the archive's directory says")
    _, name_bytes, extra_bytes = ZIP_HEADER.unpack_from(block)
    start = ZIP_HEADER.size + name_bytes + extra_bytes
    if start <= _USUAL_ZIP_HEADER_BYTES:
        return block[start : start + member.stored_size]
    return archive.read(member.offset + start, member.stored_size)


def _checked(member: Member, data: bytes | bytearray) -> bytes | bytearray:
    if len(data) != member.size:
        raise _damaged(member, f"it has {len(data):,} bytes but declares {member.size:,}")
    if member.storage != Storage.TAR and deflate.crc32(data) != member.crc:
        raise _damaged(member, "its CRC does not match")
    return data


def _damaged(member: Member, cause: str) -> CorruptFileError:
    """Return the error for a damaged member. If its remote archive has changed, raise that error instead."""
    if isinstance(member.container, RemoteUrl):
        member.container.source.check_unchanged()
    return CorruptFileError(f"{member.path} is damaged: {cause}. Replace the archive with a fresh copy.")


def _fetch(members: Sequence[Any]) -> dict[Member, Any]:
    """Return remote members' bytes as they are stored, with the requests under way together."""
    files = [member for member in members if member.storage == Storage.FILE]
    fetched: dict[Member, Any] = dict(zip(files, at_once(_fetch_file, files), strict=True))

    requests = _merged_requests([member for member in members if member.storage != Storage.FILE])
    tar_archives = set()
    for request, data in zip(requests, at_once(_RangeRequest.send, requests), strict=True):
        for member in request.members:
            start, stop = _range_of(member)
            block = memoryview(data)[start - request.start : stop - request.start]
            if member.storage == Storage.TAR:
                fetched[member] = block
                tar_archives.add(request.source)
            else:
                fetched[member] = _after_zip_header(request.source, member, block)
    # A ZIP member's CRC shows later if its archive has changed, but tar has no checksums.
    for archive in tar_archives:
        archive.check_unchanged()
    return fetched


def _fetch_file(member: Any) -> bytes:
    """Return a file of a remote folder, which must still have the size and ETag of its listing. 0 is unknown."""
    path = member.container.location / member.name
    data = path.read_bytes()
    is_unchanged = not member.size or len(data) == member.size
    if is_unchanged and member.crc:
        # On S3 the ETag is mostly the content's MD5, which spares a second request.
        md5 = hashlib.md5(data, usedforsecurity=False).hexdigest()
        is_unchanged = member.crc == etag_crc(md5) or member.crc == etag_crc(path.stat().etag)
    if not is_unchanged:
        raise CorruptFileError(f"{path} has changed since the dataset was opened. Open the dataset again.")
    return data


@dataclasses.dataclass
class _RangeRequest:
    """One request to a remote archive, for members that lie near each other."""

    source: RemoteSource
    start: int
    stop: int
    members: list[Member]

    def can_include(self, source: RemoteSource, start: int, stop: int) -> bool:
        is_near = source is self.source and start <= self.stop + _WIDEST_GAP_BYTES
        return is_near and stop - self.start <= _LONGEST_MERGED_BYTES

    def send(self) -> bytes:
        return self.source.read_unchecked(self.start, self.stop - self.start)


def _merged_requests(members: Sequence[Any]) -> list[_RangeRequest]:
    """Return the requests for members of remote archives, with neighbours in one."""
    requests: list[_RangeRequest] = []
    for member in sorted(members, key=lambda member: (id(member.container.source), member.offset)):
        source = member.container.source
        start, stop = _range_of(member)
        if not requests or not requests[-1].can_include(source, start, stop):
            requests.append(_RangeRequest(source, start, stop, []))
        request = requests[-1]
        request.stop = max(request.stop, stop)
        request.members.append(member)
    return requests


def _range_of(member: Member) -> tuple[int, int]:
    """Return where the bytes to fetch for a member start and stop in its archive."""
    start = max(member.offset, 0)
    if member.storage == Storage.TAR:
        return start, start + member.size
    return start, start + _USUAL_ZIP_HEADER_BYTES + member.stored_size
