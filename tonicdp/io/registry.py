"""The formats that are known, and telling which of them a file is in."""

import copyreg
import functools
import importlib.metadata
import pickle
import re
import threading
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any, NamedTuple, NoReturn

from tonicdp._base.plugins import Plugins
from tonicdp._storage.placeholders import refuse_stand_in
from tonicdp.errors import CorruptFileError
from tonicdp.io.foreign import refuse_foreign
from tonicdp.io.format import SNIFFED_BYTES, Format, reads
from tonicdp.io.formats.aedat1 import AEDAT1, AEDAT1_DVS128, has_aedat1_records
from tonicdp.io.formats.aedat2 import AEDAT2, AEDAT2_DAVIS, AEDAT2_DVS128
from tonicdp.io.formats.aedat3 import AEDAT3
from tonicdp.io.formats.aedat4.decoding import AEDAT4
from tonicdp.io.formats.atis import ATIS
from tonicdp.io.formats.event_stream import EVENT_STREAM
from tonicdp.io.formats.hdf5.layouts import HDF5
from tonicdp.io.formats.prophesee.dat import DAT, DAT1, DAT2
from tonicdp.io.formats.prophesee.raw import ENCODINGS, RAW
from tonicdp.io.formats.rosbag.decoding import ROSBAG
from tonicdp.io.formats.tables import MAT, NPY, NPZ, TEXT
from tonicdp.io.records import Bytes

ENTRY_POINTS = "tonicdp.formats"
OURS: tuple[Format, ...] = (ATIS, TEXT, DAT, DAT1, DAT2, RAW, *ENCODINGS.values(), MAT, NPY, NPZ, HDF5)
OURS += (AEDAT1, AEDAT1_DVS128, EVENT_STREAM)
OURS += (AEDAT2, AEDAT2_DVS128, AEDAT2_DAVIS, AEDAT3, AEDAT4, ROSBAG)


class Formats(NamedTuple):
    """The formats at one moment. It is never changed, so a dataset can keep it and take it to a worker process."""

    by_name: Mapping[str, Format]
    #: The name of each suffix's format.
    suffixes: Mapping[str, str]

    def named(self, format: str | Format | None) -> Format | None:
        """The format that was asked for, for which "EVT 2.1" and "csv" will do too."""
        if format is None or isinstance(format, Format):
            return format
        if format in self.by_name or format == "aedat":  # That may be any version.
            return self.by_name.get(format)
        name = re.sub(r"\.0$|(?<=3)\.1$|[. ]", "", str(format).lower())
        if (found := self.by_name.get(name) or self.by_name.get(self.suffixes.get(name, ""))) is None:
            raise ValueError(f"format must be one of {', '.join(sorted(self.by_name))}, not {format!r}.")
        return found

    def by_suffix(self, name: str) -> Format | None:
        return self.by_name.get(self.suffixes.get(suffix_of(name), ""))

    def of(self, data: Bytes, name: str, format: str | Format | None = None) -> Format:
        """The format that was asked for, or else that of the file `name`, which starts with `data`."""
        asked = self.named(format)
        refuse_stand_in(data)
        return asked or self._found(bytes(data[:SNIFFED_BYTES]), name)

    def _found(self, head: bytes, name: str) -> Format:
        by_suffix = self.by_suffix(name)
        for format in by_suffix, *self.by_name.values():
            if (
                format
                and format.sniff
                and format.sniff(head)
                and not (by_suffix and by_suffix.name in format.yields_to)
            ):
                return format
        if by_suffix is DAT and has_aedat1_records(head):  # jAER's first files had that suffix, and no header.
            return AEDAT1
        if by_suffix is None or (by_suffix._is_built_in and by_suffix not in (ATIS, DAT)):  # Those may start anyhow.
            refuse_foreign(head)
        if by_suffix is None:
            names = ", ".join(sorted(self.by_name))
            raise CorruptFileError(f"Neither its header nor its suffix tells its format. Pass format=, one of {names}.")
        return by_suffix


_formats = Formats({}, {})
_built_in: dict[str, Format] = {}
_registering = threading.Lock()


def register_format(format: Format, *, replace: bool = False) -> Format:
    """Make a format known to `read_events`, `decode_events`, `open_recording`, `EventFolder` and the commands.

    Args:
        format: It is returned, too.
        replace: Take over a name or a suffix that another format has, which is otherwise a `ValueError`. With
            a format's name come its suffixes.
    """
    global _formats
    if not isinstance(format, Format):
        raise TypeError(f"register_format takes a tonicdp.io.Format, not {type(format).__name__}.")
    with _registering:
        by_name, suffixes = _formats
        if not replace and by_name.get(format.name) == format:
            return format
        clashes = [f"its name is that of the format {format.name!r}"] if format.name in by_name else []
        taken = [suffix for suffix in dict.fromkeys((format.name, *format.suffixes)) if suffix in suffixes]
        clashes += [f".{suffix} is a suffix of the format {suffixes[suffix]!r}" for suffix in taken]
        if clashes and not replace:
            raise ValueError(f"Cannot register {format.name!r}, as {clashes[0]}. Choose another, or pass replace=True.")
        _formats = Formats(
            {**by_name, format.name: format}, {**suffixes, **dict.fromkeys(format.suffixes, format.name)}
        )
    return format


def add_ours(format: Format) -> Format:
    vars(register_format(format))["_is_built_in"] = True
    return _built_in.setdefault(format.name, format)


def known() -> Formats:
    """With those of installed packages, which are loaded at the first call."""
    _plugins.load()
    return _formats


def suffix_of(name: str) -> str:
    return PurePath(name).suffix[1:].lower()


def _add(entry: importlib.metadata.EntryPoint, loaded: Any) -> None:
    """A module has registered its formats by being imported."""
    if entry.attr and (format := loaded() if callable(loaded) else loaded) is not None:
        register_format(format)


_plugins = Plugins(ENTRY_POINTS, "format", _add)


def _pickled(format: Format) -> tuple[Any, ...]:
    """A user's format goes whole, so that a worker need not have registered it. One with a lambda can only be named."""
    if format._is_built_in:
        return _our_format, (format.name,)
    try:
        pickle.dumps(fields := dict(vars(format)))
    except (pickle.PicklingError, AttributeError, TypeError):
        return _registered_here, (format.name, format.sniff is not None)
    return functools.partial(Format, **fields), ()


def _our_format(name: str) -> Format:
    return _built_in[name]


def _registered_here(name: str, has_sniff: bool) -> Format:
    """If it is not, the error waits for a file that may be in it."""
    if (format := known().by_name.get(name)) and not format._is_built_in:
        return format
    refuse = functools.partial(_refuse_absent, name)
    return Format(name, refuse, sniff=refuse if has_sniff else None)


def _refuse_absent(name: str, /, *_: Any, **__: Any) -> NoReturn:
    raise ValueError(
        f"The format {name!r} cannot be sent to a worker process, as pickle cannot save a lambda or an inner function. "
        "Define its functions at the top of a module, or register it there."
    )


copyreg.pickle(Format, _pickled)

for _format in OURS:
    add_ours(_format)
    if _format.suffixes:  # Their decoders are public, so a user's chain may map them.
        reads(_format)(_format.decode)
reads(RAW, *ENCODINGS.values())(RAW.decode)
