"""An HDF5 file that each process opens for itself, and whose faults are the package's errors."""

import collections
import contextlib
import errno
import os
import re
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from tonicdp._base.collector import collector_paused
from tonicdp._base.extras import optional
from tonicdp._storage.byte_sources import ByteSource, as_remembering_file, open_source, path_of
from tonicdp._storage.files import file_states
from tonicdp._storage.placeholders import refuse_stand_in
from tonicdp._storage.remote import RemotePath
from tonicdp.errors import CorruptFileError, MissingFileError, TonicDPError, naming

MAX_OPEN_FILES = 64

_FIRST_PLUGIN_FILTER = 32_001  # h5py brings those below, LZF included.
_ECF_FILTER = 0x8ECF
_CHUNK_CACHE_BYTES = 2**20
_STAND_IN_BYTES = 512
_NOTHING = contextlib.nullcontext()
_NO_FAULT_OF_THE_FILE = {errno.EACCES, errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EPERM}

# In the order of opening. A deque needs no lock, which a fork could inherit while it is held.
_open_files: collections.deque[weakref.ref["Hdf5File"]] = collections.deque()
# By process. Reads of remote files take turns, as h5py makes them do anyway.
_turns: dict[int, Any] = {}


class Hdf5File:
    def __init__(self, path: Path | RemotePath | ByteSource) -> None:
        is_source = not isinstance(path, Path | RemotePath)
        self.path: Any = path_of(cast(ByteSource, path)) if is_source else path
        #: Of any file but a local one. It goes along to other processes, which then see if the file has changed.
        self._source = cast(ByteSource, path) if is_source and not isinstance(self.path, Path) else None
        self._opened: tuple[int, Any, dict[str, Any]] | None = None
        self._size: int | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Hdf5File, (self._source or self.path,)

    def cache_key(self) -> Any:
        return file_states([self.path]) if isinstance(self.path, Path) else self._byte_source().cache_key()

    def _byte_source(self) -> ByteSource:
        self._source = self._source or open_source(self.path)
        return self._source

    def __contains__(self, name: str) -> bool:
        with self.reading():
            return name in self._open()[0]

    def __getitem__(self, name: str) -> Any:
        """An array, which stays open, as finding it takes longer than a short read. Use it within `reading`."""
        file, arrays = self._open()
        if name not in arrays:
            array = file[name]
            properties = array.id.get_create_plist()
            for position in range(properties.get_nfilters()):
                self._load_filter(properties.get_filter(position)[0])
            arrays[name] = array
        return arrays[name]

    def _load_filter(self, number: int) -> None:
        import h5py

        if number >= _FIRST_PLUGIN_FILTER and number != _ECF_FILTER:
            optional("hdf5plugin", "codecs", f"The compression of {self.path}")
        if h5py.h5z.filter_avail(number):
            return
        if number == _ECF_FILTER:
            raise CorruptFileError(
                f"{self.path} is Metavision's HDF5, compressed with Prophesee's ECF filter, which is not installed. "
                "Set HDF5_PLUGIN_PATH to the folder of Metavision's HDF5 plugin before Python starts. Or read the "
                "camera's RAW file, or export DAT or CSV with Metavision."
            )
        raise CorruptFileError(
            f"{self.path} is compressed with the HDF5 filter {number}, which is not installed. Set HDF5_PLUGIN_PATH "
            "to the folder of its plugin before Python starts, or save the file again with gzip."
        )

    def item(self, name: str) -> Any:
        """A group, or an array that is not to be read. Use it within `reading`."""
        return self._open()[0][name]

    @property
    def size(self) -> int:
        return self.path.stat().st_size if isinstance(self.path, Path) else self._byte_source().size

    def read(self, name: str, where: Any = ()) -> Any:
        with self.reading():
            return self[name][where]

    def read_once(self, name: str) -> Any:
        with self.reading():
            return self._open()[0][name][()]

    def names_in(self, group: str) -> list[str]:
        with self.reading():
            return list(self._open()[0][group])

    def attribute(self, group: str, name: str) -> Any:
        with self.reading():
            return self._open()[0][group].attrs.get(name)

    def length(self, name: str) -> int:
        with self.reading():
            return len(self[name])

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        try:
            with _NOTHING if isinstance(self.path, Path) else _without_collection():
                yield
        except TonicDPError:
            raise
        except FileNotFoundError:
            raise MissingFileError(f"{self.path} is missing. Put it back, or open the dataset again.") from None
        except (OSError, LookupError, ValueError, TypeError, AttributeError, RuntimeError) as error:
            if getattr(error, "errno", None) in _NO_FAULT_OF_THE_FILE:
                raise
            with naming(self.path):
                refuse_stand_in(open_source(self._source or self.path).read(0, _STAND_IN_BYTES))
            raise CorruptFileError(
                f"{self.path} is not a whole HDF5 file in the expected layout: {error}. Replace it with a fresh copy."
            ) from None

    def _open(self) -> tuple[Any, dict[str, Any]]:
        if (opened := self._opened) is None or opened[0] != os.getpid():
            if self._size not in (None, size := self.size):
                raise CorruptFileError(f"{self.path} has changed since it was opened. Open it again.")
            opened = os.getpid(), _open_to_read(self._source or self.path), {}
            self._opened, self._size = opened, size
            _open_files.append(weakref.ref(self))
            # h5py closes a file with its last reference, so a thread that is reading it can finish.
            if len(_open_files) > MAX_OPEN_FILES and (oldest := _open_files.popleft()()) is not None:
                oldest._opened = None
        return opened[1:]


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """h5py holds its lock while it waits for fsspec's thread, where collecting an HDF5 object would need that lock."""
    with _turns.setdefault(os.getpid(), threading.RLock()), collector_paused():
        yield


def _open_to_read(path: Path | ByteSource) -> Any:
    """Without a lock only if none is to be had: HDF5 lets no process open one file both with and without."""
    import h5py

    if not isinstance(path, Path):
        return h5py.File(as_remembering_file(path), "r", rdcc_nbytes=_CHUNK_CACHE_BYTES)
    try:
        return h5py.File(path, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES)
    except OSError as error:
        if not re.search("unable to lock|file locking", str(error)):
            raise
        is_held = error.errno == errno.EAGAIN
    try:
        return h5py.File(path, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES, locking=False)
    except OSError:
        if is_held:
            raise BlockingIOError(errno.EAGAIN, f"Another program is writing {path}. Let it finish first.") from None
        raise
