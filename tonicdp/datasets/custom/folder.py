"""`EventFolder`, a user's own recordings with one file for each sample and one folder for each class."""

import contextlib
import functools
import itertools
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._base.datapipes import Stage, items_of
from tonicdp._storage.archives.members import heads_of
from tonicdp._storage.archives.names import composed, is_junk, zip_names
from tonicdp._storage.byte_sources import ByteSource, HeldSource, file_name, file_states, open_source, opened
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location, RemotePath, located
from tonicdp.batch import Blobs, Rows
from tonicdp.datasets.custom.contents import TABLE_SUFFIXES, Contents, contents_of, refuse_packed, warn_of_unknown
from tonicdp.datasets.custom.recording_files import files_of_recording
from tonicdp.datasets.custom.stated_size import FolderSize, GivenOrStated, held_to, size_of_folder
from tonicdp.datasets.files import is_zip
from tonicdp.datasets.sequences.rvt.layout import refuse_preprocessed
from tonicdp.errors import CorruptFileError, MissingFileError, TonicDPError, TruncatedFileError
from tonicdp.events import validate_events
from tonicdp.io.format import SNIFFED_BYTES, Format, decode_as, is_built_in
from tonicdp.io.opening import can_state_size, size_in
from tonicdp.io.read import all_options
from tonicdp.io.records import reading, warn_of_cut
from tonicdp.io.registry import FOLDER_FORMATS, known, suffix_of
from tonicdp.io.tables.column_names import listed
from tonicdp.pipes import FileOpener, FileReader, FolderLister, Index, Member, Pipe, ZipArchiveLoader
from tonicdp.pipes.plan import Request, ahead, plan_of, read

#: Matches at the start of any file's name but README, LICENSE, notes or labels, with or without a suffix.
_NOT_NOTES = r"(?!(?:readme|licen[cs]e|notes?|labels?)(?:\.\w+)?$)"


class EventFolder(Pipe):
    """Recordings in any supported format, filed as `<class>/<recording>` in a folder or a ZIP archive.

    Classes are in sorted order, and samples in order of name. A recording may be a folder, as a ROS 2 bag is.
    Notes, labels and the side files of a camera's software are passed over. A recording that cannot be a sample is an
    error, and so is a class's folder with no recording, unless `classes` is given.

    Args:
        path: A local path, or any URL that fsspec knows.
        sensor_size: (width, height, polarities). By default it is the size that the files state, and a file that
            states another is refused. An event off the sensor is an error that names its file.
        classes: The names of the classes' folders, in label order. A class may then have no recording or no folder,
            so a training and a test folder get the same labels. A recording in any other folder is an error.
        allow_truncated: Take the whole events of a recording that ends in mid-record, with a warning.
        format: The format of every recording, whatever its suffix. See `io.read_events`.
        time_unit: The unit of the times in files that are text or arrays, such as "us" or "s".
        columns: The order of the columns in such files, such as "txyp".
        storage_options: For a URL: what fsspec needs to reach the store, such as credentials.
        options: The options that single formats have, as for `io.read_events`, such as `camera`. Each goes to the
            files whose format has it. One that none has is a `ValueError`.
    """

    sensor_size: Any = GivenOrStated()
    #: What the files state, unless a size was given.
    _stated_size: FolderSize | None = None
    #: For each sample that is a folder, by the sample's name, the file through which it is opened.
    _folders: Mapping[str, Location] = {}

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
        self.allow_truncated = allow_truncated
        self.format = format
        self.time_unit = time_unit
        self.columns = columns
        self.options = dict(sorted(options.items()))
        self._formats = known()
        self._options = all_options(time_unit, columns, options)
        named_format = self._formats.named(format)

        listing = self._list_files()
        index = self._index_recordings(listing, named_format)
        names = [member.name for member, _ in index]
        self._check_depth(names)
        if named_format is None:
            of_folders = [FOLDER_FORMATS[file.name] for file in self._folders.values()]
            self._check_options(options, itertools.chain(of_folders, map(self._formats.by_suffix, names)))
        else:
            self._check_options(options, [named_format])
        if classes is None:
            self._check_no_empty_class(_class_folders(self.path, listing, names[0]), index.classes)
        else:
            index = Index(index.source, index.pattern, self._checked_classes(classes, index.classes))
        self.source = FileReader(index)
        if sensor_size is None:
            self._stated_size = size_of_folder(names, lambda position: self._size_of_member(index[position][0]))

    # Finding and checking the files

    def _list_files(self) -> Iterable[Member]:
        if self.path.is_dir():
            if isinstance(self.path, Path):  # Looking would cost a store many requests.
                refuse_preprocessed(self.path)
            return FolderLister(self.path)
        if self.path.is_file() and is_zip(self.path):
            return ZipArchiveLoader(FileOpener(self.path))
        remedy = "Check the path, or extract it." if isinstance(self.path, Path) else self.path.advice_on_folders()
        raise MissingFileError(f"{self.path} is neither a folder nor a ZIP archive. {remedy}")

    def _index_recordings(self, listing: Iterable[Member], format: Format | None) -> Index:
        """Return the index of the recordings that lie in subfolders. There has to be at least one."""
        contents = contents_of(items_of(listing), self._formats, format)
        refuse_packed(self.path, contents.packed)
        names = [name for name in (*contents.files, *contents.folders) if "/" in name]
        if not names:
            raise CorruptFileError(
                f"{self.path} holds no recording in a subfolder. Pass the folder that holds the classes' folders, and "
                f"file the recordings as <class>/<recording>, with a suffix such as "
                f"{', '.join(self._formats.suffixes)}. For any other suffix, pass format=."
            )
        self._check_all_are_filed(contents)
        warn_of_unknown(self.path, [name for name in contents.unknown if "/" in name], "pass format=")

        # The pattern is part of a cache's key, which registering an unrelated format must not change.
        present = {suffix_of(name) for name in names}
        if not contents.folders and (format is not None or present <= self._formats.suffixes.keys()):
            index = Index(listing, _recording_pattern([] if format is not None else sorted(present)))
            if {member.name for member, _ in index} == set(names):
                return index
        index = Index(_Chosen(listing, contents))
        self._folders = {
            member.path: self.path / contents.folders[member.name]
            for member, _ in index
            if member.name in contents.folders
        }
        return index

    def _check_all_are_filed(self, contents: Contents) -> None:
        """Refuse the recordings that cannot be samples. A table beside the classes is taken to describe them."""
        suffixes = self._formats.suffixes.keys() - TABLE_SUFFIXES
        loose = [name for name in contents.files if "/" not in name and suffix_of(name) in suffixes]
        loose += [name for name in contents.folders if "/" not in name]
        if loose:
            raise CorruptFileError(
                f"In {self.path}, {listed(sorted(loose))} lie in no class's folder. Move them into one, or out."
            )
        if contents.folders and not self.path.is_dir():
            raise CorruptFileError(
                f"In {self.path}, the recordings {listed(sorted(contents.folders))} are folders, which cannot be read "
                "within an archive. Extract it, and pass the folder."
            )

    def _check_options(self, options: Mapping[str, Any], formats: Iterable[Format | None]) -> None:
        """Refuse an option that none of the files' formats has."""
        if not options:
            return
        unused = set(options)
        for format in formats:
            if format is not None:
                unused.difference_update(format.options)
        if unused:
            raise ValueError(
                f"The formats of the files in {self.path} have no option {min(unused)}=. "
                "If their suffixes do not tell their format, pass format=."
            )

    def _check_depth(self, names: list[str]) -> None:
        """Refuse classes that do not lie side by side. They may all be further down, as in a zipped folder."""
        name_by_place = {tuple(_folders_above_class(name)): name for name in names}
        if len(name_by_place) > 1:
            first, second, *_ = name_by_place.values()
            raise CorruptFileError(
                f"The classes in {self.path} are unclear, as {first} and {second} are not in neighbouring folders. "
                "File each as <class>/<recording>, or open one of the inner folders."
            )

    def _check_no_empty_class(self, folders: set[str], classes: list[str]) -> None:
        empty = sorted(folders - set(classes))
        if empty:
            raise CorruptFileError(
                f"In {self.path}, the folders {empty} hold no recording, and the labels depend on whether they are "
                "classes. Move them out, or pass classes= with the name of every class, in label order."
            )

    def _checked_classes(self, classes: Sequence[str], found: list[str]) -> list[str]:
        """Return the argument `classes` as a list. It has to name each of the `found` classes, and none twice."""
        names = list(classes)
        if isinstance(classes, str | set | frozenset) or not all(isinstance(name, str) for name in names):
            raise TypeError(f"classes must be a list of the folders' names, in label order, not {classes!r}.")
        given = {composed(name) for name in names}
        if len(given) < len(names):
            raise ValueError(f"classes must name each class once, and is {names}.")
        unlisted = [name for name in found if name not in given]
        if unlisted:
            raise ValueError(
                f"In {self.path}, the folders {unlisted} hold recordings, and are not among the classes. Add them to "
                "classes=, or move them out."
            )
        return names

    def _size_of_member(self, member: Member) -> SensorSize | None:
        """Return the size that a file states. It is only read beyond its first bytes if its format can state one."""
        if member.path in self._folders:
            source, format = self._open_folder(member.path)
            return size_in(source, b"", format, self._options)
        head = dict(heads_of([member], SNIFFED_BYTES)).get(member.name)
        if head is None:  # The file cannot be read, which is reported when its sample is.
            return None
        format = self._formats.of(head, member.name, self.format)
        if not can_state_size(format):
            return None
        data = head if len(head) == member.size else member.read()
        return self._size_in(data, member.name, format)

    def _size_in(self, data: Any, name: str, format: Format) -> SensorSize | None:
        return size_in(HeldSource(name, bytes(data)), data, format, self._options)

    # Reading samples

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        name = self.sample_name(index)
        if name in self._folders:
            return self._read_folder(name), self.source.targets.item(index)
        return self._decoded(self.source[index], name)

    def _open_folder(self, name: str) -> tuple[ByteSource, Format]:
        """Return the file through which a sample's folder is opened, and its format."""
        source = open_source(self._folders[name])
        return source, self._formats.of(source.read(0, SNIFFED_BYTES), file_name(source), self.format)

    def _read_folder(self, name: str) -> np.ndarray:
        with reading(name):
            source, format = self._open_folder(name)
        return self._checked_events(
            name,
            lambda: format._decode_source(source, **format._own_options(self._options)),
            lambda: size_in(source, b"", format, self._options),
        )

    def _decoded(self, file: tuple[Any, int], name: str) -> tuple[np.ndarray, int]:
        """Turn a file's `(bytes, label)` into a sample."""
        data, label = file
        with reading(name):
            format = self._formats.of(data, name, self.format)
        events = self._checked_events(
            name,
            lambda: decode_as(format, data, self._options),
            lambda: self._size_in(data, name, format) if can_state_size(format) else None,
        )
        return events, label

    def _checked_events(
        self, name: str, decode: Callable[[], np.ndarray], find_size: Callable[[], SensorSize | None]
    ) -> np.ndarray:
        """Return a recording's events, sorted and checked against the sensor. `find_size` gives the size it states."""
        with reading(name):
            try:
                events = decode()
            except TruncatedFileError as error:
                if error.events is None:
                    raise
                if not self.allow_truncated:
                    raise TruncatedFileError(f"{error} Or pass allow_truncated=True.") from None
                warn_of_cut(name, error)
                events = error.events
            stated = held_to(self)
            if stated is None:
                return validate_events(events, self.sensor_size)[0]
            own_size = find_size()
        stated.check_stated(own_size, name)
        return stated.validate_events(events, name)

    def _calls_functions(self) -> bool:
        return plan_of(self.source).calls_functions

    def _ahead(self, indices: np.ndarray) -> contextlib.AbstractContextManager[None] | None:
        return None if self._folders else ahead(self.source, indices)

    def _read(self, request: Request) -> Rows | None:
        """Read a batch at once, if its files are remote or their format has a decoder for many.

        Otherwise, and on any fault, return `None`. `__getitem__` then reads each sample, and names the faulty file.
        """
        names = [self.sample_name(index) for index in request.indices.tolist()]
        expected = self._formats.named(self.format) or self._formats.by_suffix(names[0])
        decode_many = self._batch_decoder(expected)
        is_remote = isinstance(self.path, RemotePath)
        if not (decode_many or is_remote) or self._folders or self._calls_functions():
            return None
        with contextlib.suppress(TonicDPError, ValueError):
            rows = read(self.source, request).read().split()
            files = Blobs.of(rows.data)
            if decode_many and self._are_all(expected, files, names):
                events = decode_many(files)
                if events:
                    return Rows(events.within(self.sensor_size), rows.rest)
            if is_remote:
                samples = [self._decoded(file, name) for file, name in zip(rows.samples(), names, strict=True)]
                return Rows(samples).split()
        return None

    def _batch_decoder(self, format: Format | None) -> Callable[[Blobs], Any] | None:
        """Return the format's decoder for many files, if it has one that may be used."""
        if format is None or not is_built_in(format):
            return None
        if held_to(self) and can_state_size(format):  # Each file's header has to be seen.
            return None
        return getattr(format.decode, "on_many", None)

    def _are_all(self, expected: Format | None, files: Blobs, names: list[str]) -> bool:
        """Return whether every file has the `expected` format. A file's header overrules its suffix."""
        buffer = files.buffer.data
        bounds = itertools.pairwise(files.offsets.tolist())
        for (start, stop), name in zip(bounds, names, strict=True):
            if self._formats.of(buffer[start:stop], name, self.format) is not expected:
                return False
        return True

    # A cache's key

    def cache_key(self) -> list[Any]:
        """Return the users' formats that decode the files, and the state of the files in recordings' folders."""
        formats = [self._formats.by_name[name] for name in self._users_formats]
        files = [file for name in sorted(self._folders) for file in files_of_recording(self._folders[name])]
        return [*formats, *file_states(files)]

    @functools.cached_property
    def _users_formats(self) -> list[str]:
        """The names of the users' formats that the files have. A header may claim any file, whatever its suffix."""
        registered = {name for name, format in self._formats.by_name.items() if not is_built_in(format)}
        if not registered:  # This is the usual case, in which no file is read.
            return []
        index: Any = self.source
        while not isinstance(index, Index):
            index = index.source
        found = set()
        files = (member for member, _ in index if member.path not in self._folders)
        for name, head in heads_of(files, SNIFFED_BYTES):
            with contextlib.suppress(CorruptFileError):  # It is reported when its sample is read.
                found.add(self._formats.of(head, name, self.format).name)
        return sorted(found & registered)


class _Chosen(Stage):
    """The recordings of a listing. One that is a folder is given as a member with that folder's name."""

    def __init__(self, source: Iterable[Member], contents: Contents) -> None:
        self.source = source
        self._files = frozenset(contents.files)
        self._folder_by_file = {file: folder for folder, file in contents.folders.items()}

    def _items(self) -> Iterator[Member]:
        for member in items_of(self.source):
            if member.name in self._files:
                yield member
            elif member.name in self._folder_by_file:
                yield member._replace(name=self._folder_by_file[member.name])


def _recording_pattern(suffixes: Sequence[str]) -> str:
    """Return the pattern of `<class>/<recording>` with one of these suffixes. With none, any suffix will do."""
    ending = rf"\.(?:{'|'.join(suffixes)})" if suffixes else ""
    return rf"[^/]+/(?i:{_NOT_NOTES}[^/]+{ending})"


def _folders_above_class(recording: str) -> list[str]:
    """Return the folders above the class's in a name such as `top/<class>/<recording>`."""
    *above, _class, _file = recording.split("/")
    return above


def _class_folders(path: Location, listing: Iterable[Member], recording: str) -> set[str]:
    """Return the names of the folders that lie where the classes do, whether or not they hold a recording.

    Args:
        path: The folder or ZIP archive.
        listing: Its files.
        recording: The name of any one recording, which tells where the classes lie.
    """
    above = _folders_above_class(recording)
    if not path.is_dir():  # Unlike the listing, a ZIP archive's entries include empty folders.
        with opened(path) as file, zipfile.ZipFile(file) as archive:
            names = zip_names(path, archive.infolist())
    elif isinstance(path, Path):
        subfolders = [entry.name for entry in path.joinpath(*above).iterdir() if entry.is_dir()]
        names = ["/".join([*above, subfolder]) + "/" for subfolder in subfolders]
    else:  # In an object store, a folder exists only through its files.
        names = [member.name for member in listing]

    depth = len(above)
    found = set()
    for name in names:
        *folders, _file = name.split("/")
        if len(folders) > depth and folders[:depth] == above and not is_junk(name):
            found.add(composed(folders[depth]))
    return found
