"""Where one file's bytes lie, on disk or inside an archive, and how to get them."""

import contextlib
import itertools
import re
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import deflate
import numpy as np

from tonicdp._storage.archives import inflating
from tonicdp._storage.archives.descriptors import OpenArchive, OpenArchives
from tonicdp._storage.archives.inflating import DESCRIPTOR, SIZE, STORAGE, STORED_SIZE, read_files, read_members
from tonicdp._storage.archives.places import Address, location_of
from tonicdp._storage.archives.ranges import Range, read_as_listed, read_ranges
from tonicdp._storage.byte_sources import RemoteSource, at_once
from tonicdp._storage.remote import Location
from tonicdp.errors import CorruptFileError, LimitError, MissingFileError

MAX_MEMBER_BYTES = 2**30

_LARGEST_READ_TOGETHER = 2**21
_MAX_ARCHIVES_AT_ONCE = 8
_MOST_FETCHED_AHEAD_BYTES = 2**28
_JUNK = re.compile(r"/(?:__MACOSX/|\.+[^./])")
_ZIP_HEADER = struct.Struct("<4s22xHH")  # The signature, then the lengths of the name and the extra field.
_USUAL_ZIP_HEADER_BYTES = 256


class Storage:
    """How a member is kept. Plain ints, as an enum is slow to look up for every sample."""

    FILE = inflating.FILE
    ZIP_STORED = inflating.ZIP_STORED
    ZIP_DEFLATED = inflating.ZIP_DEFLATED
    TAR = inflating.TAR


class Member(NamedTuple):
    """A file called `name` inside `container`, the path or URL of an archive or a folder. It holds no payload.

    The fields after `size` say where `read` finds it. They are the listing's own business, and may change.
    """

    container: str
    name: str
    size: int
    storage: int = Storage.FILE
    offset: int = 0
    stored_size: int = 0
    crc: int = 0  # Of a file in a remote folder, its `stamp_number`.

    @property
    def path(self) -> str:
        return f"{self.container}/{self.name}"

    def read(self) -> bytes | bytearray:
        return MemberReader().read(self)


def file_of(member: Member) -> Location:
    """The file that the member is, or lies in."""
    container = location_of(member.container)
    return container / member.name if member.storage == Storage.FILE else container


def files_holding(members: Iterable[Member]) -> list[Any]:
    """The files that the members lie in: local ones as text, and remote ones as `RemotePath`."""
    files = {_local_file_of(each) if type(each.container) is not Address else file_of(each) for each in members}
    return sorted(files, key=str)


def _local_file_of(member: Member) -> str:
    return member.path if member.storage == Storage.FILE else member.container


def is_junk(name: str) -> bool:
    """Whether a member is something that a desktop left behind."""
    return _JUNK.search(f"/{name}/") is not None


class Opened(NamedTuple):
    """Members whose archives are open."""

    #: A row for each, as `read_member` takes it.
    table: np.ndarray
    #: The descriptors in the table are open for as long as these are held.
    archives: list[OpenArchive]


class MemberReader:
    """Reads members by offset. With no position to share, it is safe across threads and forks."""

    def __init__(self, max_bytes: int = MAX_MEMBER_BYTES) -> None:
        self.max_bytes = max_bytes
        self._archives = OpenArchives()
        self._fetched: dict[Member, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return MemberReader, (self.max_bytes,)

    def read(self, member: Member) -> bytes | bytearray:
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

    @contextlib.contextmanager
    def fetching(self, members: Iterable[Member]) -> Iterator[None]:
        """Fetch the remote ones among them at once, for the reads within the block."""
        wanted = [
            member
            for member in dict.fromkeys(members)
            if type(member.container) is Address and member not in self._fetched and _bytes_of(member) <= self.max_bytes
        ]
        del wanted[sum(total <= _MOST_FETCHED_AHEAD_BYTES for total in itertools.accumulate(map(_bytes_of, wanted))) :]
        self._fetched.update(_fetch(wanted))
        try:
            yield
        finally:
            for member in wanted:
                self._fetched.pop(member, None)

    def read_together(
        self, containers: Sequence[str], table: np.ndarray, name_of: Callable[[int], str]
    ) -> tuple[np.ndarray, np.ndarray, type] | None:
        """Small members end to end, where each starts, and the type that `read` gives. `None` if any is at fault.

        `table` has a row for each: the number of its container, and the fields of `Member` from `size` on.
        """
        if (opened := self.opened(containers, table)) is not None:
            result = read_members(opened.table)
        elif self._storage_of(containers, table) == Storage.FILE:
            paths = [f"{containers[number]}/{name_of(row)}" for row, number in enumerate(table[:, 0].tolist())]
            result = read_files(paths, table)
        else:
            return None
        return result and (*result, bytearray if table[0, STORAGE] == Storage.ZIP_DEFLATED else bytes)

    def opened(self, containers: Sequence[str], table: np.ndarray) -> Opened | None:
        """Small members of a few local archives, ready for `read_member`. `table` is as for `read_together`."""
        numbers = table[:, 0].tolist()
        storage = self._storage_of(containers, table)
        if storage in (None, Storage.FILE) or len(set(numbers)) > _MAX_ARCHIVES_AT_ONCE or not inflating.c_functions():
            return None
        try:
            held = {number: self._archives.get(containers[number], storage != Storage.TAR) for number in set(numbers)}
        except OSError:
            return None
        members = np.zeros((len(table), DESCRIPTOR + 1), np.int64)
        members[:, SIZE:DESCRIPTOR] = table[:, SIZE:]
        members[:, DESCRIPTOR] = [held[number].descriptor for number in numbers]
        return Opened(members, list(held.values()))

    def _storage_of(self, containers: Sequence[str], table: np.ndarray) -> int | None:
        """How the members are kept, if they are all small, local and kept in one way."""
        storages = set(table[:, STORAGE].tolist())
        # As unsigned numbers, negative sizes are huge.
        largest = table.take([SIZE, STORED_SIZE], axis=1).view(np.uint64).max()
        if len(storages) > 1 or largest > min(self.max_bytes, _LARGEST_READ_TOGETHER):
            return None
        is_remote = any(type(containers[number]) is Address for number in set(table[:, 0].tolist()))
        return None if is_remote else storages.pop()

    def _stored(self, member: Member) -> Any:
        """The member's bytes as they lie on disk."""
        if (size := _bytes_of(member)) > self.max_bytes:
            raise LimitError(
                f"{member.path} declares {size:,} bytes, and the limit for one sample is {self.max_bytes:,}. "
                "Unless it is damaged, read it through a chain with FileReader(max_bytes=...)."
            )
        if type(member.container) is Address:
            return _fetch([member])[member] if (fetched := self._fetched.get(member)) is None else fetched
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


def _bytes_of(member: Member) -> int:
    return max(member.size, member.stored_size)


def _fetch(members: Sequence[Any]) -> dict[Member, Any]:
    """Remote members' bytes as they are stored. A ZIP member's CRC shows later if its archive has changed."""
    files = [member for member in members if member.storage == Storage.FILE]
    contents = at_once(lambda file: read_as_listed(file.container.location / file.name, file.size, file.crc), files)
    found: dict[Member, Any] = dict(zip(files, contents, strict=True))
    inner = [member for member in members if member.storage != Storage.FILE]
    for member, block in zip(inner, read_ranges(list(map(_range_of, inner))), strict=True):
        is_zip = member.storage != Storage.TAR
        found[member] = _after_zip_header(member.container.source, member, block) if is_zip else block
    for tar in {member.container.source for member in inner if member.storage == Storage.TAR}:
        tar.check_unchanged()
    return found


def _range_of(member: Any) -> Range:
    size = member.size if member.storage == Storage.TAR else _USUAL_ZIP_HEADER_BYTES + member.stored_size
    return Range(member.container.source, start := max(member.offset, 0), start + size)


def _after_zip_header(archive: OpenArchive | RemoteSource, member: Member, block: memoryview) -> Any:
    if len(block) < _ZIP_HEADER.size or block[:4] != b"PK\x03\x04":
        raise _damaged(member, "its header is not where the archive's directory says")
    _, name_bytes, extra_bytes = _ZIP_HEADER.unpack_from(block)
    start = _ZIP_HEADER.size + name_bytes + extra_bytes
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
    if isinstance(member.container, Address):
        member.container.source.check_unchanged()
    return CorruptFileError(f"{member.path} is damaged: {cause}. Replace the archive with a fresh copy.")
