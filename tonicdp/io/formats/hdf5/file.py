"""An HDF5 file that each process opens for itself, and whose faults are the package's errors."""

import collections
import contextlib
import errno
import math
import os
import re
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tonicdp._base.collector import collector_paused
from tonicdp._base.extras import optional
from tonicdp._storage.byte_sources import ByteSource, as_remembering_file, file_states, open_source, path_of
from tonicdp._storage.placeholders import PLACEHOLDER_BYTES, refuse_placeholder
from tonicdp._storage.remote import RemotePath
from tonicdp.errors import CorruptFileError, MissingFileError, TonicDPError, naming
from tonicdp.io.formats.hdf5.ecf import ECF_FILTER
from tonicdp.io.records import ALWAYS_ALLOWED_BYTES, check_expansion

#: For the whole process.
MAX_OPEN_FILES = 64

_FIRST_PLUGIN_FILTER = 32_001  # h5py brings those below, LZF included.
_CHUNK_CACHE_BYTES = 2**20
_NO_GUARD = contextlib.nullcontext()
_NO_FAULT_OF_THE_FILE = {errno.EACCES, errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EPERM}

# In the order of opening. A deque needs no lock, which a fork could inherit while it is held.
_open_files: collections.deque[weakref.ref["Hdf5File"]] = collections.deque()
# A lock for each process. Reads of remote files take turns, as h5py makes them do anyway.
_remote_locks: dict[int, Any] = {}


class _Handle(NamedTuple):
    """An `h5py.File`, the process that opened it, and the arrays that were opened in it."""

    process: int
    file: Any
    arrays: dict[str, Any]


class Hdf5File:
    """An HDF5 file for reading, which pickles, and is opened when it is first used in each process."""

    def __init__(self, path: Path | RemotePath | ByteSource) -> None:
        self.path: Any = path
        #: For any file but a local one. It goes along to other processes, which then see if the file has changed.
        self._source: ByteSource | None = None
        if not isinstance(path, Path | RemotePath):
            self.path = path_of(path)
            if not isinstance(self.path, Path):
                self._source = path
        self._handle: _Handle | None = None
        self._size_when_opened: int | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Hdf5File, (self._source or self.path,)

    def cache_key(self) -> Any:
        return file_states([self.path]) if isinstance(self.path, Path) else self._byte_source().cache_key()

    @property
    def size(self) -> int:
        return self.path.stat().st_size if isinstance(self.path, Path) else self._byte_source().size

    def __contains__(self, name: str) -> bool:
        with self.reading():
            return name in self._open().file

    def __getitem__(self, name: str) -> Any:
        """Return an array, which stays open, as finding it takes longer than a short read. Use it within `reading`."""
        _, file, arrays = self._open()
        if name not in arrays:
            array = file[name]
            for filter_number in filters_of(array):
                self._load_filter(filter_number)
            if array.chunks is not None:  # HDF5 makes room for a whole chunk to read any of it.
                self._check_claim(math.prod(array.chunks) * array.dtype.itemsize)
            arrays[name] = array
        return arrays[name]

    def packed(self, name: str) -> Any:
        """Return an array whose chunks the caller decompresses. It stays open too. Use it within `reading`."""
        _, file, arrays = self._open()
        if name not in arrays:
            arrays[name] = file[name]
        return arrays[name]

    def item(self, name: str) -> Any:
        """Return a group, or an array that is not to be read. Use it within `reading`."""
        return self._open().file[name]

    def read(self, name: str, where: Any = ()) -> Any:
        """Return the part `where` of an array; by default all of it."""
        with self.reading():
            array = self[name]
            if isinstance(where, tuple) and not where:
                self._check_claim(array.nbytes)
            return array[where]

    def read_once(self, name: str) -> Any:
        """Return a whole array, without keeping it open."""
        with self.reading():
            array = self.item(name)
            self._check_claim(array.nbytes)
            return array[()]

    def _check_claim(self, n_bytes: int) -> None:
        """Refuse far more bytes than the file can hold. An array may claim any shape, with nothing behind it."""
        if n_bytes > ALWAYS_ALLOWED_BYTES:  # Below that, the file's size is not worth asking for.
            with naming(self.path):
                check_expansion(self.size, n_bytes)

    def names_in(self, group: str) -> list[str]:
        with self.reading():
            return list(self.item(group))

    def attribute(self, group: str, name: str) -> Any:
        """Return an attribute of a group or an array, or `None`."""
        with self.reading():
            return self.item(group).attrs.get(name)

    def length(self, name: str) -> int:
        with self.reading():
            return len(self[name])

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Guard a block that uses h5py, and turn its errors into ours."""
        try:
            guard = _NO_GUARD if isinstance(self.path, Path) else _without_collection()
            with guard:
                yield
        except TonicDPError:
            raise
        except FileNotFoundError:
            raise MissingFileError(f"{self.path} is missing. Put it back, or open the dataset again.") from None
        except (OSError, LookupError, ValueError, TypeError, AttributeError, RuntimeError) as error:
            if getattr(error, "errno", None) in _NO_FAULT_OF_THE_FILE:
                raise
            with naming(self.path):
                refuse_placeholder(open_source(self._source or self.path).read(0, PLACEHOLDER_BYTES))
            raise CorruptFileError(
                f"{self.path} is not a whole HDF5 file in the expected layout: {error}. Replace it with a fresh copy."
            ) from None

    def _byte_source(self) -> ByteSource:
        if self._source is None:
            self._source = open_source(self.path)
        return self._source

    def _open(self) -> _Handle:
        handle = self._handle
        if handle is not None and handle.process == os.getpid():
            return handle
        size = self.size
        if self._size_when_opened not in (None, size):
            raise CorruptFileError(f"{self.path} has changed since it was opened. Open it again.")
        handle = _Handle(os.getpid(), _open_to_read(self._source or self.path), {})
        self._handle = handle
        self._size_when_opened = size
        _open_files.append(weakref.ref(self))
        if len(_open_files) > MAX_OPEN_FILES:
            reference = _open_files.popleft()
            oldest = reference()
            if oldest is not None:
                # h5py closes a file with its last reference, so a thread that is reading it can finish.
                oldest._handle = None
        return handle

    def _load_filter(self, number: int) -> None:
        """Make a compression filter available to h5py, or say how to get it."""
        import h5py

        if number >= _FIRST_PLUGIN_FILTER and number != ECF_FILTER:
            optional("hdf5plugin", "codecs", f"The compression of {self.path}")
        if h5py.h5z.filter_avail(number):
            return
        raise CorruptFileError(
            f"{self.path} is compressed with the HDF5 filter {number}, which is not installed. Set HDF5_PLUGIN_PATH "
            "to the folder of its plugin before Python starts, or save the file again with gzip."
        )


def filters_of(array: Any) -> list[int]:
    """Return the numbers of the filters that an array is stored through."""
    properties = array.id.get_create_plist()
    return [properties.get_filter(position)[0] for position in range(properties.get_nfilters())]


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Pause the garbage collector for a remote read.

    h5py holds its lock while it waits for fsspec's thread, where collecting an HDF5 object would need that lock.
    """
    with _remote_locks.setdefault(os.getpid(), threading.RLock()), collector_paused():
        yield


def _open_to_read(path: Path | ByteSource) -> Any:
    """Return an `h5py.File`, which has no lock only if none is to be had.

    HDF5 lets no process open one file both with and without a lock, so this keeps to what others do.
    """
    import h5py

    if not isinstance(path, Path):
        return h5py.File(as_remembering_file(path), "r", rdcc_nbytes=_CHUNK_CACHE_BYTES)
    try:
        return h5py.File(path, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES)
    except OSError as error:
        if not re.search("unable to lock|file locking", str(error)):
            raise
        is_locked_by_another = error.errno == errno.EAGAIN
    try:
        return h5py.File(path, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES, locking=False)
    except OSError:
        if is_locked_by_another:
            raise BlockingIOError(errno.EAGAIN, f"Another program is writing {path}. Let it finish first.") from None
        raise
