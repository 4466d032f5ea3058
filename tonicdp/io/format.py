"""`Format`, the record that declares a file format, and `BuiltInFormat`, which adds what only ours declare."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._storage.byte_sources import ByteSource
from tonicdp.errors import TruncatedFileError
from tonicdp.events import as_events
from tonicdp.io.recordings.indexed import IndexedRecording
from tonicdp.io.recordings.recording import Recording
from tonicdp.io.records import Bytes, RecordStream, decode_whole, file_being_read, mapped
from tonicdp.io.writing.writer import Writer

#: How much of a file's start a sniff is given.
SNIFFED_BYTES = 2**13

_READERS_ARGUMENTS = {"path", "data", "name", "format", "sensor_size", "index", "allow_truncated", "storage_options"}


@dataclasses.dataclass(frozen=True)
class Format:
    """A file format, for `register_format` or for `format=`.

    Args:
        name: What `format=` calls it.
        decode: `decode(data, **options)` turns a whole file's bytes into anything that `as_events` takes, with
            times in microseconds.
        suffixes: Such as `("evs",)`. A leading dot and the letter case make no difference.
        sniff: Given up to 8 KiB from a file's start, whether it is in this format. It wins over a suffix. Of several
            that accept a file, that of its suffix wins, and then the one registered first.
        options: The keywords that the readers pass on to `decode` and `open`, if they are given. Any other is refused.
        open: `open(source, **options)` gives a `Recording` that reads a `ByteSource` by range. Without it,
            `open_recording` reads the file whole.
        version: Raise it when some file is read differently, so that caches are made again.
        yields_to: The names of the formats whose suffixes win over `sniff`, as their files may start alike.
        read: `read(source, **options)` stands in for `decode` where there is a file, for a library that wants one.
        encoding: Given a file's start, the format of its records, if a header chooses among several.
        stream: For the built-in formats alone: a decoder of pieces, through which a recording is indexed.

    >>> from tonicdp.io import decode_events
    >>> times = Format("times", lambda data: {field: list(data) if field == "t" else [1, 1] for field in "xytp"})
    >>> decode_events(bytes([5, 9]), format=times).tolist()
    [(1, 1, 5, 1), (1, 1, 9, 1)]
    """

    name: str
    decode: Callable[..., Any]
    suffixes: tuple[str, ...] = ()
    sniff: Callable[[bytes], bool] | None = None
    options: tuple[str, ...] = ()
    open: Callable[..., Recording] | None = None
    version: int = 1
    _: dataclasses.KW_ONLY
    yields_to: tuple[str, ...] = ()
    read: Callable[..., Any] | None = None
    encoding: "Callable[[Bytes], Format] | None" = None
    stream: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise ValueError(f"A format's name must be text, not {self.name!r}.")

        for field in "decode", "sniff", "open", "read", "encoding":
            value = getattr(self, field)
            is_left_out = value is None and field != "decode"
            if not callable(value) and not is_left_out:
                raise TypeError(f"The {field} of the format {self.name!r} must be a function, not {value!r}.")

        # The class is frozen, so the normalised values are stored through `vars`.
        for field in "suffixes", "options", "yields_to":
            value = getattr(self, field)
            if isinstance(value, str):
                raise TypeError(f"The {field} of the format {self.name!r} must be a tuple, as in ({value!r},).")
            vars(self)[field] = tuple(value)
        vars(self)["suffixes"] = tuple(suffix.removeprefix(".").lower() for suffix in self.suffixes)

        for suffix in self.suffixes:
            if not re.fullmatch(r"[\w-]+", suffix):
                raise ValueError(
                    f"A suffix is the letters and digits after a name's last dot, which {suffix!r} is not."
                )
        taken = sorted(_READERS_ARGUMENTS.intersection(self.options))
        if taken:
            raise ValueError(f"The option {taken[0]!r} is an argument of the readers themselves. Give it another name.")
        checks.whole("version", self.version)

    def _own_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return those of the options that this format has."""
        return {name: value for name, value in options.items() if name in self.options}

    def _checked_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return those of the options that this format has, and raise an error for any other."""
        for name, value in options.items():
            if name in self.options:
                continue
            if name == "time_unit" and value == "us":  # Every format gives microseconds.
                continue
            if name in ("time_unit", "columns"):
                raise ValueError(f"time_unit and columns are for text and arrays. The format {self.name!r} fixes both.")
            own = f"Its options are {', '.join(self.options)}" if self.options else "It has none"
            raise ValueError(f"The format {self.name!r} has no option {name}=. {own}.")
        return self._own_options(options)

    def _decode_bytes(self, data: Bytes, /, **options: Any) -> np.ndarray:
        """Return the events in a whole file's bytes."""
        return self._run_decoder(self.decode, bytes(data), options)

    def _decode_source(self, source: ByteSource, /, **options: Any) -> np.ndarray:
        """Return the events in a whole file."""
        if self.read is None:
            return self._decode_bytes(mapped(source), **options)
        return self._run_decoder(self.read, source, options)

    def _run_decoder(self, decode: Callable[..., Any], file: Any, options: dict[str, Any]) -> np.ndarray:
        """Call a user's decoder, turn its result into writable events, and name the format in its errors."""
        try:
            return np.require(as_events(decode(file, **options)), requirements="W")
        except Exception as error:
            if isinstance(error, TruncatedFileError) and error.events is not None:
                error.events = as_events(error.events)
            error.add_note(f"{file_being_read.get()}It was being read as the format {self.name!r}.")
            raise


@dataclasses.dataclass(frozen=True, kw_only=True)
class BuiltInFormat(Format):
    """A format of this package. To add one, declare it in a module of `formats/` and list it in `registry.BUILT_IN`.

    Its decoders may be handed a memory map, and have to return writable events of `EVENT_DTYPE`, which are not checked.
    `formats/event_stream.py` is a short example.

    Attributes:
        writer: How `write_events` writes the format, if it can.
        search: `search(source, stream)` returns a recording that seeks in a large file without an index, or `None`
            if this file needs one after all.
        indexed_by: The class that reads `stream` through an index.
        open_takes_index: Whether `open` is passed the `index` argument of `open_recording`.
        folder_listing: For recordings that are folders, the name of the file in them that lists the others.
        starts_anyhow: Whether a file may start with any bytes, and so with another kind of file's signature.
        doubt: For a format with no header: given a file's start, the message that says why its suffix is not to be
            believed, or `None`. It is not asked if `format=` names the format.
        sensor_in: For a format that is decoded whole: given a file's start, the size that it states, or `None`.
    """

    writer: Writer | None = None
    search: Callable[[ByteSource, Any], Recording | None] | None = None
    indexed_by: type[IndexedRecording] = IndexedRecording
    open_takes_index: bool = False
    folder_listing: str | None = None
    starts_anyhow: bool = False
    doubt: Callable[[bytes], str | None] | None = None
    sensor_in: Callable[[Bytes], checks.SensorSize | None] | None = None

    def variant(self, name: str, *, writer: Writer | None = None, **arguments: Any) -> "BuiltInFormat":
        """Return this format under a name that gives its decoder these arguments. Only `format=` selects it."""
        decode = functools.partial(self.decode, **arguments)
        stream = functools.partial(self.stream, **arguments) if self.stream else None
        return dataclasses.replace(
            self,
            name=name,
            decode=decode,
            stream=stream,
            writer=writer,
            suffixes=(),
            sniff=None,
        )

    def _decode_bytes(self, data: Bytes, /, **options: Any) -> np.ndarray:
        return self.decode(data, **options)

    def _run_decoder(self, decode: Callable[..., Any], file: Any, options: dict[str, Any]) -> np.ndarray:
        return decode(file, **options)


def is_built_in(format: Format) -> bool:
    return isinstance(format, BuiltInFormat)


def decode_as(format: Format, data: Bytes, options: Mapping[str, Any]) -> np.ndarray:
    """Decode a file's bytes with those of the options that its format has, as a folder of mixed formats needs."""
    return format._decode_bytes(data, **format._own_options(options))


def format_of_stream(name: str, stream: Callable[[Bytes], RecordStream], **fields: Any) -> BuiltInFormat:
    """Return the format that a subclass of `RecordStream` decodes, both whole and piece by piece."""
    return BuiltInFormat(name, lambda data: decode_whole(stream(data), data), stream=stream, **fields)


def starts_with(*signatures: bytes) -> Callable[[bytes], bool]:
    """Return a sniff that accepts the files that start with one of these signatures."""
    return lambda head: head.startswith(signatures)
