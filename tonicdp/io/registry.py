"""The formats that are known, and telling which of them a file is in."""

import copyreg
import functools
import importlib.metadata
import os
import pickle
import re
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn, cast

from tonicdp._base.plugins import Plugins
from tonicdp._storage.byte_sources import ByteSource, Where, open_source
from tonicdp._storage.placeholders import refuse_placeholder
from tonicdp._storage.remote import located
from tonicdp.errors import CorruptFileError, MissingFileError
from tonicdp.io.format import SNIFFED_BYTES, BuiltInFormat, Format, is_built_in
from tonicdp.io.formats.aedat1 import AEDAT1, AEDAT1_DVS128, has_aedat1_records
from tonicdp.io.formats.aedat2 import AEDAT2, AEDAT2_DAVIS, AEDAT2_DVS128
from tonicdp.io.formats.aedat3 import AEDAT3
from tonicdp.io.formats.aedat4.decoding import AEDAT4
from tonicdp.io.formats.atis import ATIS
from tonicdp.io.formats.event_stream import EVENT_STREAM
from tonicdp.io.formats.hdf5.decoding import HDF5
from tonicdp.io.formats.mat import MAT
from tonicdp.io.formats.npy import NPY, NPZ
from tonicdp.io.formats.npy_folder import EVIMO2, EVREAL
from tonicdp.io.formats.prophesee.dat import DAT, DAT1, DAT2
from tonicdp.io.formats.prophesee.evt2 import EVT2, EVT21
from tonicdp.io.formats.prophesee.evt3 import EVT3
from tonicdp.io.formats.prophesee.raw import RAW
from tonicdp.io.formats.rosbag.decoding import ROSBAG
from tonicdp.io.formats.text.decoding import TEXT
from tonicdp.io.formats.text.layout import is_text_table
from tonicdp.io.records import Bytes, unsupported

ENTRY_POINTS = "tonicdp.formats"

#: Our formats, in the order in which their sniffs are tried and their writers are listed.
BUILT_IN: tuple[BuiltInFormat, ...] = (
    HDF5,
    NPZ,
    NPY,
    MAT,
    TEXT,
    ATIS,
    EVT2,
    EVT21,
    EVT3,
    DAT,
    DAT1,
    DAT2,
    RAW,
    EVENT_STREAM,
    AEDAT1,
    AEDAT1_DVS128,
    AEDAT2,
    AEDAT2_DVS128,
    AEDAT2_DAVIS,
    AEDAT3,
    AEDAT4,
    ROSBAG,
    EVREAL,
    EVIMO2,
)
#: The formats whose recordings are folders, by the name of the file through which such a folder is opened.
FOLDER_FORMATS = {format.folder_listing: format for format in BUILT_IN if format.folder_listing}


class Formats(NamedTuple):
    """The formats at one moment. It is never changed, so a dataset can keep it and take it to a worker process."""

    by_name: Mapping[str, Format]
    #: The name of each suffix's format.
    suffixes: Mapping[str, str]

    def named(self, format: str | Format | None) -> Format | None:
        """Return the format that was asked for, or `None` if the file has to tell. "EVT 2.1" and "csv" will do too."""
        if format is None or isinstance(format, Format):
            return format
        if format in self.by_name:
            return self.by_name[format]
        if format == "aedat":  # That may be any version.
            return None
        # Dots and spaces are dropped, and so is the minor version of "2.0" and of "3.1".
        name = re.sub(r"\.0$|(?<=3)\.1$|[. ]", "", str(format).lower())
        if name not in self.by_name:
            name = self.suffixes.get(name, "")
        if name not in self.by_name:
            raise ValueError(f"format must be one of {', '.join(sorted(self.by_name))}, not {format!r}.")
        return self.by_name[name]

    def by_suffix(self, name: str) -> Format | None:
        """Return the format that has the suffix of this file name, if there is one."""
        return self.by_name.get(self.suffixes.get(suffix_of(name), ""))

    def of(self, data: Bytes, name: str, format: str | Format | None = None) -> Format:
        """Return the format that was asked for, or else that of the file `name`, which starts with `data`."""
        asked = self.named(format)
        refuse_placeholder(data)
        if asked is not None:
            return asked
        return self._detect(bytes(data[:SNIFFED_BYTES]), name)

    def _detect(self, head: bytes, name: str) -> Format:
        of_folder = FOLDER_FORMATS.get(name.rpartition("/")[2])
        if of_folder is not None and of_folder.sniff is None:  # Its header is that of any other array.
            return of_folder
        by_suffix = self.by_suffix(name)
        for format in by_suffix, *self.by_name.values():
            if format is None or format.sniff is None or not format.sniff(head):
                continue
            if by_suffix is None or by_suffix.name not in format.yields_to:
                return format

        if by_suffix is None:
            _refuse_other_kinds_of_file(head)
            names = ", ".join(sorted(self.by_name))
            raise CorruptFileError(f"Neither its header nor its suffix tells its format. Pass format=, one of {names}.")
        if by_suffix is DAT and is_text_table(head):  # Many programs give their text that suffix.
            return TEXT
        if by_suffix is DAT and has_aedat1_records(head):  # jAER's first files had that suffix, and no header.
            return AEDAT1
        if isinstance(by_suffix, BuiltInFormat):
            _refuse_foreign_file(head, by_suffix)
        return by_suffix


_formats = Formats({}, {})
#: Ours by name, even those whose names users' formats have since taken over.
_built_in: dict[str, Format] = {}
_registering = threading.Lock()


def register_format(format: Format, *, replace: bool = False) -> Format:
    """Make a format known to `read_events`, `decode_events`, `open_recording`, `EventFolder` and the commands.

    Args:
        format: The format. It is returned, too.
        replace: Take over a name or a suffix that another format has, which is otherwise a `ValueError`. With
            a format's name come its suffixes.
    """
    global _formats
    if not isinstance(format, Format):
        raise TypeError(f"register_format takes a tonicdp.io.Format, not {type(format).__name__}.")
    with _registering:
        if not replace:
            if _formats.by_name.get(format.name) == format:
                return format
            clash = _clash_of(format, _formats)
            if clash:
                raise ValueError(f"Cannot register {format.name!r}, as {clash}. Choose another, or pass replace=True.")
        by_name = {**_formats.by_name, format.name: format}
        suffixes = {**_formats.suffixes, **dict.fromkeys(format.suffixes, format.name)}
        _formats = Formats(by_name, suffixes)
        if is_built_in(format):
            _built_in.setdefault(format.name, format)
    return format


def _clash_of(format: Format, formats: Formats) -> str | None:
    """Return a clause that says which name or suffix of `format` is taken, if one is."""
    if format.name in formats.by_name:
        return f"its name is that of the format {format.name!r}"
    for suffix in format.name, *format.suffixes:  # `format=` takes suffixes too, so a name can clash with one.
        if suffix in formats.suffixes:
            return f".{suffix} is a suffix of the format {formats.suffixes[suffix]!r}"
    return None


def known() -> Formats:
    """Return the registered formats. Those of installed packages are loaded at the first call."""
    _plugins.load()
    return _formats


def _register_plugin(entry: importlib.metadata.EntryPoint, loaded: Any) -> None:
    """Register what an entry point names: a `Format`, or a function that returns or registers one."""
    if not entry.attr:  # A module has registered its formats by being imported.
        return
    format = loaded() if callable(loaded) else loaded
    if format is not None:
        register_format(format)


_plugins = Plugins(ENTRY_POINTS, "format", _register_plugin)


def suffix_of(name: str) -> str:
    """Return a file name's last suffix, in lower case and without its dot."""
    return os.path.splitext(name)[1][1:].lower()  # noqa: PTH122 (it is asked for each file, and a `Path` is slow)


def open_file_or_folder(path: Where, storage_options: Any) -> ByteSource:
    """Return the source of a file or, for a recording that is a folder, of the file in it that lists the others."""
    try:
        return open_source(path, **(storage_options or {}))
    except MissingFileError:
        folder = located(cast(Any, path), storage_options)
        for format in BUILT_IN:
            if format.folder_listing and (folder / format.folder_listing).is_file():
                return open_source(folder / format.folder_listing)
        raise


# Intact files that hold no events as they stand.

_UNPACK = "Unpack it, and read the recording inside."
_SAVE = "Load it with {}, and pass its columns to as_events or save them as NPZ."
_PICTURES = "It holds pictures, not events. Read the camera's own recording."
#: The offset of a signature, the signature, what it shows, and the remedy.
_OTHER_KINDS_OF_FILE = [
    (0, b"\x1f\x8b\x08", "a file compressed with gzip", _UNPACK),
    (4, b"1AY&SY", "a file compressed with bzip2", _UNPACK),
    (0, b"\xfd7zXZ\0", "a file compressed with xz", _UNPACK),
    (0, b"\x28\xb5\x2f\xfd", "a file compressed with Zstandard", _UNPACK),
    (0, b"7z\xbc\xaf\x27\x1c", "a 7z archive", _UNPACK),
    (0, b"Rar!\x1a\x07", "a RAR archive", _UNPACK),
    (257, b"ustar", "a tar archive", _UNPACK),
    (0, b"PAR1\x15", "a Parquet table", _SAVE.format("pandas or pyarrow")),
    (0, b"ARROW1", "an Arrow table", _SAVE.format("pandas or pyarrow")),
    (30, b"[Content_Types].xml", "an Office document, such as a workbook", "Save its table as CSV."),
    (0, b"\x80\x04\x95", "a pickle", _SAVE.format("pickle if you trust it")),
    (0, b"\x80\x05\x95", "a pickle", _SAVE.format("pickle if you trust it")),
    (4, b"ftyp", "an MP4 or QuickTime video", _PICTURES),
    (8, b"AVI LIST", "an AVI video", _PICTURES),
    (0, b"\x89PNG\r\n", "a PNG picture", _PICTURES),
]


def _refuse_foreign_file(head: bytes, format: BuiltInFormat) -> None:
    """Raise an error if a file's start shows that it is not in the format of its suffix."""
    doubt = format.doubt(head) if format.doubt else None
    if doubt or not format.starts_anyhow:
        _refuse_other_kinds_of_file(head)
    if doubt:
        raise CorruptFileError(doubt)


def _refuse_other_kinds_of_file(head: bytes) -> None:
    """Raise an error that says what a file is and how to get at its events, if it is of a well-known other kind."""
    for offset, signature, kind, remedy in _OTHER_KINDS_OF_FILE:
        if head.startswith(signature, offset):
            raise unsupported(kind, remedy)


# Taking formats to worker processes.


def _pickle_built_in(format: BuiltInFormat) -> tuple[Any, ...]:
    return _built_in_named, (format.name,)


def _built_in_named(name: str) -> Format:
    return _built_in[name]


def _pickle_users_format(format: Format) -> tuple[Any, ...]:
    """Pickle a format whole, so that a worker need not have registered it. One with a lambda can only be named."""
    fields = dict(vars(format))
    try:
        pickle.dumps(fields)
    except (pickle.PicklingError, AttributeError, TypeError):
        return _registered_here, (format.name, format.sniff is not None)
    return functools.partial(Format, **fields), ()


def _registered_here(name: str, has_sniff: bool) -> Format:
    """Return the user's format of this name, or else one that raises an error when it meets a file."""
    format = known().by_name.get(name)
    if format is not None and not is_built_in(format):
        return format
    refuse = functools.partial(_refuse_absent, name)
    return Format(name, refuse, sniff=refuse if has_sniff else None)


def _refuse_absent(name: str, /, *_: Any, **__: Any) -> NoReturn:
    raise ValueError(
        f"The format {name!r} cannot be sent to a worker process, as pickle cannot save a lambda or an inner function. "
        "Define its functions at the top of a module, or register it there."
    )


copyreg.pickle(BuiltInFormat, _pickle_built_in)
copyreg.pickle(Format, _pickle_users_format)

for _format in BUILT_IN:
    register_format(_format)
