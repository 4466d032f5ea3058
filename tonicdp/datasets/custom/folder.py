"""A user's own recordings as a dataset."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._storage.archives.heads import heads_of
from tonicdp._storage.archives.names import composed
from tonicdp._storage.byte_sources import HeldSource
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import RemotePath, located
from tonicdp.batch import Blobs, Rows
from tonicdp.datasets.custom.class_folders import folders_beside
from tonicdp.datasets.custom.stated_size import FolderSize, GivenOrStated, held_to, size_of_folder
from tonicdp.errors import CorruptFileError, MissingFileError, TonicDPError, TruncatedFileError
from tonicdp.events import validate_events
from tonicdp.io.format import SNIFFED_BYTES, Format, decode_as, is_built_in, key_of
from tonicdp.io.read import all_options
from tonicdp.io.recordings.stated_size import can_state_size, size_in
from tonicdp.io.records import reading, warn_of_cut
from tonicdp.io.registry import known, suffix_of
from tonicdp.pipes import FileOpener, FileReader, FolderLister, Index, Member, Pipe, ZipArchiveLoader
from tonicdp.pipes.plan import Request, ahead, plan_of, read

_NOT_NOTES = r"(?!(?:readme|licen[cs]e|notes?|labels?)(?:\.\w+)?$)"
# The pattern of names is part of a cache's key. So these keep their order, and others join only where they are found.
_FIRST_SUFFIXES = (
    "bin",
    "bs2",
    "txt",
    "csv",
    "tsv",
    "dat",
    "raw",
    "aedat2",
    "aedat3",
    "aedat4",
    "mat",
    "npy",
    "npz",
    "aedat",
)


class EventFolder(Pipe):
    """Recordings in any supported format, filed as `<class>/<recording>` in a folder or a ZIP archive.

    Classes are in sorted order, and samples in order of name. Files with an unknown suffix are passed over,
    and so are those called README, LICENSE, notes or labels. A class's folder with no recording is an error, unless
    `classes` is given.

    Args:
        path: A local path, or any URL that fsspec knows.
        sensor_size: (width, height, polarities). By default it is the size that the files state, and a file that
            states another is refused. An event off the sensor is an error that names its file.
        classes: The names of the classes' folders, in label order. A class may then have no recording or no folder,
            so a training and a test folder get the same labels. A recording in any other folder is an error.
        allow_truncated: Take the whole events of a recording that ends in mid-record, with a warning.
        format: The format of every file, whatever its suffix. See `io.read_events`.
        time_unit: For the files that are text or arrays.
        columns: The same.
        storage_options: For a URL: what fsspec needs to reach the store, such as credentials.
        options: For the files whose format has them. One that none has is a `ValueError`.
    """

    sensor_size: Any = GivenOrStated()
    #: What the files state, unless a size was given.
    _stated_size: FolderSize | None = None

    def __init__(
        self,
        path: PathLike | RemotePath,
        sensor_size: SensorSize | None = None,
        *,
        classes: Sequence[str] | None = None,
        allow_truncated: bool = False,
        format: str | Format | None = None,
        time_unit: str | None = None,
        columns: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self.path = located(path, storage_options)
        self.sensor_size = None if sensor_size is None else checks.sensor_size(sensor_size)
        self.allow_truncated, self.format, self.time_unit, self.columns = allow_truncated, format, time_unit, columns
        self._formats, self._options = known(), all_options(time_unit, columns, options)
        if options:
            self.options = dict(sorted(options.items()))
        named = self._formats.named(format)
        if not (self.path.is_dir() or (self.path.is_file() and self.path.suffix.lower() == ".zip")):
            raise MissingFileError(f"{self.path} is neither a folder nor a ZIP archive. Check the path, or extract it.")
        listing = FolderLister(self.path) if self.path.is_dir() else ZipArchiveLoader(FileOpener(self.path))
        index = Index(listing, _pattern(() if named else self._suffixes_in(listing)))
        if len(index) == 0:
            raise CorruptFileError(
                f"{self.path} holds no recording in a subfolder. Pass the folder that holds the classes' folders, and "
                "file the recordings as <class>/<recording>, with a suffix such as "
                f"{', '.join(suffix for suffix in self._formats.suffixes if suffix != 'zip')}."
            )
        self._check_depth(names := [member.name for member, _ in index])
        self._check_options(options, [named] if named else map(self._formats.by_suffix, names))
        if classes is None:
            self._check_folders(folders_beside(names[0], self.path, listing), index.classes)
        else:
            index = Index(listing, index.pattern, self._checked_classes(classes, index.classes))
        self.source = FileReader(index)
        if sensor_size is None:
            self._stated_size = size_of_folder(names, lambda position: self._size_of_member(index[position][0]))

    def _size_of_member(self, member: Member) -> SensorSize | None:
        """Only a file whose format can state a size is read beyond its first bytes."""
        for name, head in heads_of([member], SNIFFED_BYTES):
            format = self._formats.of(head, name, self.format)
            if can_state_size(format):
                return self._size_in(head if len(head) == member.size else member.read(), name, format)
        return None

    def _size_in(self, data: Any, name: str, format: Format) -> SensorSize | None:
        return size_in(HeldSource(name, bytes(data)), data, format, self._options)

    def _suffixes_in(self, listing: Any) -> tuple[str, ...]:
        others = self._formats.suffixes.keys() - {*_FIRST_SUFFIXES, "zip"}  # An archive here is rarely one recording.
        return *_FIRST_SUFFIXES, *sorted({suffix_of(member.name) for member, _ in Index(listing, _pattern(others))})

    def _check_options(self, options: Mapping[str, Any], formats: Iterable[Format | None]) -> None:
        if options and (unused := options.keys() - {name for each in formats if each for name in each.options}):
            raise ValueError(
                f"The formats of the files in {self.path} have no option {min(unused)}=. "
                "If their suffixes do not tell their format, pass format=."
            )

    def _check_depth(self, names: list[str]) -> None:
        """The classes lie side by side, though zipping a folder may have put them one level down."""
        above = {name.rsplit("/", 2)[0] if name.count("/") > 1 else "": name for name in names}
        if len(above) > 1:
            first, second, *_ = above.values()
            raise CorruptFileError(
                f"The classes in {self.path} are unclear, as {first} and {second} are not in neighbouring folders. "
                "File each as <class>/<recording>, or open one of the inner folders."
            )

    def _check_folders(self, folders: set[str], classes: list[str]) -> None:
        if empty := sorted(folders - set(classes)):
            raise CorruptFileError(
                f"In {self.path}, the folders {empty} hold no recording, and the labels depend on whether they are "
                "classes. Move them out, or pass classes= with the name of every class, in label order."
            )

    def _checked_classes(self, classes: Sequence[str], found: list[str]) -> list[str]:
        names = list(classes)
        if isinstance(classes, str | set | frozenset) or not all(isinstance(name, str) for name in names):
            raise TypeError(f"classes must be a list of the folders' names, in label order, not {classes!r}.")
        listed = set(map(composed, names))
        if len(listed) < len(names):
            raise ValueError(f"classes must name each class once, and is {names}.")
        if unlisted := [name for name in found if name not in listed]:
            raise ValueError(
                f"In {self.path}, the folders {unlisted} hold recordings, and are not among the classes. Add them to "
                "classes=, or move them out."
            )
        return names

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return self._decoded(self.source[index], self.sample_name(index))

    def _decoded(self, file: tuple[Any, int], name: str) -> tuple[np.ndarray, int]:
        data, label = file
        with reading(name):
            try:
                format = self._formats.of(data, name, self.format)
                events = decode_as(format, data, self._options)
            except TruncatedFileError as error:
                if error.events is None:
                    raise
                if not self.allow_truncated:
                    raise TruncatedFileError(f"{error} Or pass allow_truncated=True.") from None
                warn_of_cut(name, error)
                events = error.events
            stated = held_to(self)
            if stated is None:
                return validate_events(events, self.sensor_size)[0], label
            own_size = self._size_in(data, name, format) if can_state_size(format) else None
        stated.check_stated(own_size, name)
        return stated.validate_events(events, name), label

    def _calls_functions(self) -> bool:
        return plan_of(self.source).calls_functions

    def _ahead(self, indices: np.ndarray) -> contextlib.AbstractContextManager[None] | None:
        return ahead(self.source, indices)

    def _read(self, request: Request) -> Rows | None:
        """Remote files, and those of a format that has a decoder for many. Any fault is left for `__getitem__`."""
        names = [self.sample_name(index) for index in request.indices.tolist()]
        expected = self._formats.named(self.format) or self._formats.by_suffix(names[0])
        decode_many = expected and is_built_in(expected) and getattr(expected.decode, "on_many", None)
        if expected and held_to(self) and can_state_size(expected):
            decode_many = None  # Each file's header has to be seen.
        if not (decode_many or isinstance(self.path, RemotePath)) or self._calls_functions():
            return None
        with contextlib.suppress(TonicDPError, ValueError):
            rows = read(self.source, request).read().split()
            files = Blobs.of(rows.data)
            views = [files.buffer.data[start:stop] for start, stop in itertools.pairwise(files.offsets.tolist())]
            found = (self._formats.of(view, name, self.format) for view, name in zip(views, names, strict=True))
            if decode_many and all(format is expected for format in found) and (events := decode_many(files)):
                return Rows(events.within(self.sensor_size), rows.rest)
            if isinstance(self.path, RemotePath):
                return Rows(list(map(self._decoded, rows.samples(), names))).split()
        return None

    def cache_key(self) -> list[Any] | None:
        """The versions of the formats that it holds, a user's in full, and what else makes a file read differently."""
        return self._readings or None

    @functools.cached_property
    def _readings(self) -> list[Any]:
        index: Any = self.source
        while not isinstance(index, Index):
            index = index.source
        readings: set[tuple[str, int]] = set()
        users: dict[str, Format] = {}
        for name, head in heads_of((member for member, _ in index), SNIFFED_BYTES):
            try:
                format = self._formats.of(head, name, self.format)
                readings.update(key_of(format, head).items())
                users |= {} if is_built_in(format) else {format.name: format}
            except CorruptFileError:
                readings.add(("refused", 1))
        return [*sorted(readings), *(users[name] for name in sorted(users))]


def _pattern(suffixes: Iterable[str]) -> str:
    """With none, any suffix will do."""
    ending = rf"\.(?:{choices})" if (choices := "|".join(suffixes)) else ""
    return rf"[^/]+/(?i:{_NOT_NOTES}[^/]+{ending})"
