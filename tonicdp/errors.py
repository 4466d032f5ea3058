"""The package's exceptions. Each takes one message, so that it survives a trip between processes."""

import contextlib
from collections.abc import Iterator
from typing import Any

__all__ = [
    "CorruptFileError",
    "DownloadError",
    "EventError",
    "LimitError",
    "MissingExtraError",
    "MissingFileError",
    "SampleError",
    "StoreError",
    "TonicDPError",
    "TruncatedFileError",
]


class TonicDPError(Exception):
    """The base of the errors below."""


class EventError(TonicDPError, ValueError):
    """Events that cannot be used as they are: fractional times, a pixel off the sensor."""


class CorruptFileError(TonicDPError, ValueError):
    """A file that is damaged, or is not what it should be."""


class TruncatedFileError(CorruptFileError):
    """A recording that ends in mid-record. A decoder leaves the whole events before that in `events`."""

    events: Any = None


class MissingExtraError(TonicDPError, ImportError):
    """A package that only an extra installs."""


class MissingFileError(TonicDPError, FileNotFoundError):
    """A file that has to be on disk and is not."""


class DownloadError(TonicDPError, OSError):
    """A file that could not be fetched."""


class StoreError(TonicDPError, OSError):
    """A remote store that refuses a request, or fails it several times."""


class LimitError(TonicDPError, ValueError):
    """Input past one of the documented limits."""


class SampleError(TonicDPError, RuntimeError):
    """Stands in for an error in one sample when the original type cannot carry the sample's name."""


@contextlib.contextmanager
def naming(file: object) -> Iterator[None]:
    """Put the name of a file before the package's errors that lack it."""
    try:
        yield
    except TonicDPError as error:
        if str(file) in str(error):
            raise
        raise type(error)(f"{file}: {error}") from None


def in_sample(error: Exception, name: str) -> Exception:
    """Return an error like `error` whose message starts with the name of the sample that caused it."""
    named = _with_name(error, name)
    vars(named)["sample_name"] = name
    return named


def in_step(error: Exception, name: str) -> Exception:
    """Return an error like `error` whose message names the transform that raised it."""
    return error if name in str(error) else _with_name(error, name, keeps_type=isinstance(error, TonicDPError))


def advise(error: Exception, advice: str) -> None:
    """Leave a sentence with an error, which `in_sample` adds to the message. The error's own message stays as it is."""
    vars(error)["_advice"] = advice


def _with_name(error: Exception, name: str, keeps_type: bool = False) -> Exception:
    """Return the error with `name` before its message, in its own type if that can carry the message."""
    name_and_cause = f"{name}: {str(error) or type(error).__name__}"
    if "_advice" in vars(error):
        name_and_cause = f"{name_and_cause.removesuffix('.')}. {vars(error)['_advice']}"
    named: Exception = SampleError(f"{name_and_cause} ({type(error).__name__})")
    # Python's loops take these two for the end of the data, so they never keep their type.
    if keeps_type or not isinstance(error, IndexError | StopIteration):
        with contextlib.suppress(Exception):
            same_kind = type(error)(name_and_cause)
            if name in str(same_kind):
                named = same_kind
    return named
