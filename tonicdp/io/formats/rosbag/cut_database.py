"""A ROS 2 bag's SQLite file that is cut short: noticing it, and copying the messages that are still whole.

SQLite itself refuses a file that lacks pages, and reads the rest of a partial page as zeros.
"""

import contextlib
import shutil
import sqlite3
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tonicdp._storage.byte_sources import ByteSource, as_file
from tonicdp.errors import CorruptFileError
from tonicdp.io.recordings.indexed import read_ahead

#: Of SQLite's header: the size of a page, a count of changes, the number of pages, and the change that last set it.
_HEADER = struct.Struct(">16xH6xII60xI")
_PAGE_COUNT_OFFSET = 28
_SMALLEST_PAGE = 512
#: This does not fit the header's 16 bits, and is written as 1.
_LARGEST_PAGE = 2**16
#: The tables that say what the messages are. Older bags lack some.
_DESCRIBING_TABLES = ("schema", "topics", "message_definitions")


def sign_of_cut(source: ByteSource) -> str:
    """Return a clause that says how an SQLite file is shorter than its header states, or "" if it is not."""
    page_bytes, n_pages = _pages_of(source)
    stated = page_bytes * n_pages
    if source.size >= stated:
        return ""
    return f"it has {source.size:,} of the {stated:,} bytes that SQLite's header states"


def _pages_of(source: ByteSource) -> tuple[int, int]:
    """Return the size of a page, and the number of pages that the file should have."""
    header = bytes(source.read(0, _HEADER.size)).ljust(_HEADER.size, b"\0")
    page_bytes, change, n_pages, change_of_count = _HEADER.unpack(header)
    if page_bytes == 1:
        page_bytes = _LARGEST_PAGE
    page_bytes = max(page_bytes, _SMALLEST_PAGE)
    if change != change_of_count or n_pages == 0:  # Very old writers did not keep the number up to date.
        n_pages = (source.size + page_bytes - 1) // page_bytes
    return page_bytes, n_pages


def copy_whole_messages(source: ByteSource, path: Path) -> None:
    """Write a bag at `path` that holds the messages of a cut one, up to the first that is not whole."""
    whole_pages = path.with_suffix(".cut")
    _copy_whole_pages(source, whole_pages)
    uri = f"{whole_pages.as_uri()}?immutable=1"
    with contextlib.closing(sqlite3.connect(path.as_uri(), uri=True)) as database:
        database.execute("PRAGMA synchronous = OFF")  # The copy is a temporary one.
        database.execute("ATTACH ? AS cut", [uri])
        tables = {name for (name,) in database.execute("SELECT name FROM cut.sqlite_master WHERE type = 'table'")}
        for name in tables.intersection(_DESCRIBING_TABLES):
            database.execute(f"CREATE TABLE main.{name} AS SELECT * FROM cut.{name}")
        database.execute("CREATE TABLE main.messages (id INTEGER PRIMARY KEY, topic_id, timestamp, data)")
        database.execute("CREATE INDEX main.timestamp_idx ON messages (timestamp)")
        with database:
            count = database.executemany("INSERT INTO main.messages VALUES (?, ?, ?, ?)", _whole_rows(uri)).rowcount
    whole_pages.unlink()
    if count == 0:
        raise CorruptFileError(
            f"This ROS 2 bag is cut short before its first whole message: {sign_of_cut(source)}. Get a fresh copy."
        )


def _copy_whole_pages(source: ByteSource, path: Path) -> None:
    """Copy the pages that are whole, under a header that states their number."""
    page_bytes, _ = _pages_of(source)
    n_whole = source.size // page_bytes
    with path.open("wb") as file:
        shutil.copyfileobj(as_file(source, read_ahead(source)), file)
        file.truncate(n_whole * page_bytes)
        file.seek(_PAGE_COUNT_OFFSET)
        file.write(n_whole.to_bytes(4, "big"))


def _whole_rows(uri: str) -> Iterator[tuple[Any, ...]]:
    """Yield the rows of the table of messages, up to the first that needs a missing page."""
    # One at a time, as a cursor looks a row ahead, and would lose the last whole one to the error of the next.
    query = "SELECT id, topic_id, timestamp, data FROM messages WHERE id > ? ORDER BY id LIMIT 1"
    last_id = -1
    with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
        while True:
            try:
                row = database.execute(query, [last_id]).fetchone()
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_CORRUPT:
                    raise
                return
            if row is None:
                return
            yield row
            last_id = row[0]
