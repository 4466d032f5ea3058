"""The messages in a bag's files, through `rosbags`, from any time on without going through those before."""

import bisect
import contextlib
import copy
import functools
import io
import itertools
import operator
import shutil
import sqlite3
import tempfile
import urllib.parse
from collections.abc import Generator, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple

from tonicdp._base.extras import optional
from tonicdp._storage.byte_sources import ByteSource, LocalSource, RemoteSource, as_file, open_source
from tonicdp.errors import CorruptFileError, MissingFileError, TonicDPError
from tonicdp.io.formats.rosbag.cut_database import copy_whole_messages, sign_of_cut
from tonicdp.io.recordings.indexed import read_ahead
from tonicdp.io.records import ALWAYS_ALLOWED_BYTES, check_expansion, unsupported, zstd

# How each kind of file starts. The last is the metadata of a ROS 2 bag's folder.
ROS1 = b"#ROSBAG V"
MCAP = b"\x89MCAP0\r\n"
SQLITE = b"SQLite format 3\0"
FOLDER = b"rosbag2_bagfile_information"

METADATA = "metadata.yaml"
_ZSTD = b"\x28\xb5\x2f\xfd"
_LONGEST_METADATA = 2**22
_END_OF_TIME = 2**63 - 1


class Topic(NamedTuple):
    """A topic, with the type of its messages and the text that defines that type."""

    name: str
    #: Such as "dvs_msgs/EventArray".
    type: str
    definition: str


def _rosbags(module: str) -> Any:
    return optional(f"rosbags.{module}", "formats", "A ROS bag")


class _AsPath(NamedTuple):
    """A `ByteSource` with as many of a path's methods as `rosbags` needs."""

    source: ByteSource

    def exists(self) -> bool:
        return True

    def open(self, _: str) -> BinaryIO:
        return as_file(self.source)


class BagFile:
    """Base class of the kinds of file in a bag.

    The file is opened once in each process. Each read has a copy of that reader, so threads and forks share no handle.

    Attributes:
        kind: What errors call the file.
        repair: A clause that says how to mend a file that was not closed.
        is_cdr: Whether its messages are in the layout of ROS 2.
    """

    kind: str
    repair: str
    is_cdr = True

    def __init__(self, source: ByteSource) -> None:
        self.source = source

    def __getstate__(self) -> dict[str, Any]:
        return {"source": self.source}

    def sign_of_cut(self) -> str:
        """Return a clause that says how the file is cut short, or "". Only SQLite can be read if it is."""
        return ""

    def _open(self) -> Any:
        """Return an open reader of `rosbags`."""
        raise NotImplementedError

    def _narrowed(self, reader: Any, start: int, stop: int) -> contextlib.AbstractContextManager[Any]:
        """Return a context that gives `reader` with only the messages from `start` to `stop`, or `None` for none."""
        raise NotImplementedError

    @contextlib.contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        """Turn the errors of `rosbags` into ours. Those of the operating system are left as they are."""
        try:
            yield
        except Exception as error:  # Damage shows as errors of many kinds.
            if isinstance(error, TonicDPError) or (isinstance(error, OSError) and error.errno):
                raise
            cause = str(error).rstrip(".") or type(error).__name__
            if "not supported" in cause or "not ros2" in cause:
                remedy = "Write it again as a plain ROS bag with the program that made it."
                raise CorruptFileError(
                    f"This {self.kind} is of a kind that rosbags cannot read: {cause}. {remedy}"
                ) from None
            raise CorruptFileError(
                f"This {self.kind} cannot be read: {cause}. If its recorder was stopped before it closed the file, "
                f"{self.repair}. Otherwise get a fresh copy."
            ) from None

    @functools.cached_property
    def _reader(self) -> Any:
        with self._reporting_damage():
            return self._open()

    def topics(self) -> list[Topic]:
        """Return the topics that have messages."""
        used = [each for each in self._reader.connections if each.msgcount]
        return [Topic(each.topic, each.msgtype.replace("/msg/", "/"), each.msgdef.data) for each in used]

    def messages(
        self, topic: str, start: int = 0, stop: int = _END_OF_TIME
    ) -> Generator[tuple[int, bytes], None, None]:
        """Yield for each message of a topic the time at which it was recorded, in nanoseconds, and its bytes."""
        connections = [each for each in self._reader.connections if each.topic == topic]
        with self._reporting_damage(), self._narrowed(copy.copy(self._reader), start, stop) as reader:
            if not reader or not connections:
                return
            for _, time, data in reader.messages(connections, start, stop):
                is_compressed = self.is_cdr and data[: len(_ZSTD)] == _ZSTD
                yield time, _unpacked(data) if is_compressed else data

    def _file(self, stop: int) -> BinaryIO:
        """Return a new handle on the file. It reads ahead if the read goes on to the end."""
        if stop == _END_OF_TIME:
            return as_file(self.source, read_ahead(self.source))
        return as_file(self.source)


class _Ros1(BagFile):
    kind = "ROS 1 bag"
    repair = "run `rosbag reindex` on it"
    is_cdr = False

    def _open(self) -> Any:
        reader = _rosbags("rosbag1").Reader(_AsPath(self.source))
        reader.open()
        return reader

    def _narrowed(self, reader: Any, start: int, stop: int) -> Any:
        time_of_entry = operator.itemgetter(0)
        narrowed = {}
        for connection, entries in reader.indexes.items():
            first = bisect.bisect_left(entries, start, key=time_of_entry)
            last = bisect.bisect_left(entries, stop, key=time_of_entry)
            narrowed[connection] = entries[first:last]
        reader.indexes = narrowed
        reader.bio = self._file(stop)
        reader.current_chunk = (-1, io.BytesIO())
        return contextlib.nullcontext(reader)


class _Mcap(BagFile):
    kind = "MCAP file"
    repair = "run `mcap recover` on it"

    def _open(self) -> Any:
        reader = _rosbags("rosbag2.storage_mcap").McapReader(_AsPath(self.source))
        reader.open()
        for chunk in reader.chunks:
            check_expansion(chunk.compressed_size, chunk.uncompressed_size)
        reader.chunks.sort(key=lambda chunk: chunk.message_start_time)
        # Chunks may overlap in time, but this rises and so can be searched.
        self._latest_so_far = list(itertools.accumulate((chunk.message_end_time for chunk in reader.chunks), max))
        return reader

    def _narrowed(self, reader: Any, start: int, stop: int) -> Any:
        all_chunks = reader.chunks
        first = bisect.bisect_left(self._latest_so_far, start)
        last = bisect.bisect_left(all_chunks, stop, key=lambda chunk: chunk.message_start_time)
        reader.bio = self._file(stop)
        reader.chunks = all_chunks[first:last]
        if all_chunks and not reader.chunks:  # A reader with no chunks would go through the whole file.
            return contextlib.nullcontext(None)
        return contextlib.nullcontext(reader)


class _Sqlite(BagFile):
    kind = "SQLite file (a ROS 2 bag's .db3)"
    repair = "try `sqlite3 old.db3 .recover | sqlite3 new.db3`"

    def sign_of_cut(self) -> str:
        return sign_of_cut(self.source)

    def _open(self) -> Any:
        if isinstance(self.source, LocalSource):
            _refuse_unmerged_log(self.source.path)
        if self.sign_of_cut():
            folder = tempfile.TemporaryDirectory()
            path = Path(folder.name, "bag.db3")
            copy_whole_messages(self.source, path)
        elif isinstance(self.source, LocalSource):
            folder = None
            path = self.source.path
        else:  # SQLite reads only from a path.
            folder = tempfile.TemporaryDirectory()
            path = Path(folder.name, "bag.db3")
            with path.open("wb") as file:
                shutil.copyfileobj(as_file(self.source, read_ahead(self.source)), file)

        quoted = urllib.parse.quote(path.absolute().as_posix(), safe="/:", errors="surrogateescape")
        uri = f"file:{quoted}?immutable=1"  # So that nothing is written beside it.
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        if not tables >= {"topics", "messages"}:
            raise unsupported("an SQLite database, but no ROS 2 bag", "Export its events as CSV.")

        reader = _rosbags("rosbag2.storage_sqlite3").Sqlite3Reader(Path(quoted))
        reader.open()
        reader.dbconn.close()  # Each read makes a connection of its own.
        reader.uri = uri
        reader.folder = folder  # A copy of the file lasts as long as its reader.
        return reader

    @contextlib.contextmanager
    def _narrowed(self, reader: Any, start: int, stop: int) -> Iterator[Any]:
        reader.dbconn = sqlite3.connect(reader.uri, uri=True, check_same_thread=False)
        with contextlib.closing(reader.dbconn):
            yield reader


def _refuse_unmerged_log(path: Path) -> None:
    log = Path(f"{path}-wal")
    if log.is_file() and log.stat().st_size > 0:
        raise CorruptFileError(
            f"The last messages of {path.name} are still in {log.name}. Once its recorder has stopped, run "
            f"`sqlite3 {path.name} 'PRAGMA wal_checkpoint(TRUNCATE)'` to move them in."
        )


def _unpacked(message: bytes) -> bytes:
    content = zstd("A ROS bag").ZstdDecompressor().decompress(message, ALWAYS_ALLOWED_BYTES + 1)
    check_expansion(0, len(content))
    return content


def bag_files(source: ByteSource) -> list[BagFile]:
    """Return the file itself or, for the metadata.yaml of a ROS 2 bag, those that it lists."""
    if bytes(source.read(0, len(FOLDER))) == FOLDER:
        files = [_bag_file(listed) for listed in _listed_in(source)]
        _refuse_gaps(files)
        return files
    return [_bag_file(source)]


def _refuse_gaps(files: list[BagFile]) -> None:
    """Raise an error if any file but the last is cut short, as the events after it would follow a gap."""
    for file in files[:-1]:
        sign = file.sign_of_cut()
        if sign:
            raise CorruptFileError(
                f"This ROS 2 bag's file {file.source.name} is cut short: {sign}. Get a fresh copy, or open the files "
                "one by one."
            )


def _bag_file(source: ByteSource) -> BagFile:
    head = bytes(source.read(0, 16))
    for signature, kind in (ROS1, _Ros1), (MCAP, _Mcap), (SQLITE, _Sqlite):
        if head.startswith(signature):
            return kind(source)
    if head.startswith(_ZSTD):
        raise unsupported("a ROS 2 bag whose files are compressed whole", f"Run `zstd -d` on {source.name}.")
    raise CorruptFileError(
        "This is not a ROS 1 bag, an MCAP file or an SQLite file. Check the file, or name its format=."
    )


def _listed_in(metadata: ByteSource) -> Iterator[ByteSource]:
    """Yield the files that a metadata.yaml lists. One that was unpacked beside its compressed form is preferred."""
    if not isinstance(metadata, LocalSource | RemoteSource):
        raise unsupported(f"the {METADATA} of a ROS 2 bag, without its folder", "Give the folder's path.")
    yaml = optional("ruamel.yaml", "formats", "A ROS bag")
    try:
        listing = yaml.YAML(typ="safe").load(metadata.read(0, _LONGEST_METADATA))[FOLDER.decode()]
        names = [PurePosixPath(name).name for name in listing["relative_file_paths"]]
    except (yaml.YAMLError, KeyError, TypeError, ValueError, RecursionError):
        raise CorruptFileError(f"This ROS 2 bag's {METADATA} lists no files. Run `ros2 bag reindex` on it.") from None
    for name in dict.fromkeys(names):
        path = metadata.path.parent / name.removesuffix(".zstd")
        if not path.is_file():
            path = metadata.path.parent / name
            if not path.is_file():
                raise MissingFileError(
                    f"This ROS 2 bag lacks its file {name}. Restore it, or open the others one by one."
                )
        yield open_source(path)
