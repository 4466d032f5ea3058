"""The library's errors and warnings, in the words of the command line."""

import contextlib
import re
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from tonicdp.errors import TonicDPError

_PHRASES = {
    "verify=False": "verify=False (--no-verify, to the commands that read it)",
    "rectify=False": "--option rectify=false",
    "sequences=": "--sequence=",
    "overwrite=True": "--overwrite",
    "compress=True": "--compress",
    "index=True": "--full-index",
    "allow_truncated=True": "--allow-truncated",
    "time_unit and columns are": "--time-unit and --columns are",
    "with DropOffSensor": "in Python with DropOffSensor",
    "storage_options=": "--storage-option ",
}
_NAMES = "format|time_unit|columns|camera|group|topic|member|extra|sensor_size"
# A path may look like an argument, as runs/camera=left does, so a value has to be quoted or a number.
_ARGUMENT = re.compile(rf"(?<![^\s(])({_NAMES})=(?:'([^']*)'|(\d+)(?![\w/\\])|(?=[\s.,;)]|$))")
# An argument may also open a sentence, as in "camera must be ...".
_SUBJECT = re.compile(rf"(?:^|(?<=: ))({_NAMES})(?= (?:must be|is for) )")


def in_flags(message: object, format_flag: str = "--format") -> str:
    """Return `message` with flags in place of the Python arguments that it names.

    >>> in_flags("Pass time_unit='ms', or name its format=.", "--from")
    'Pass --time-unit ms, or name its --from.'
    """

    def flag(match: re.Match[str]) -> str:
        name, *values = match.groups()
        words = [format_flag if name == "format" else f"--{name.replace('_', '-')}"]
        words += [value for value in values if value]
        return " ".join(words)

    text = _ARGUMENT.sub(flag, str(message))
    text = _SUBJECT.sub(flag, text)
    for phrase, replacement in _PHRASES.items():
        text = text.replace(phrase, replacement)
    return text


@contextlib.contextmanager
def reported(format_flag: str = "--format") -> Iterator[None]:
    """Print warnings, and errors that a user can put right, as one message each and with no traceback.

    `format_flag` is the flag that stands for `format=` within the block.
    """

    def show(message: object, *_: Any, **__: Any) -> None:
        print(f"Warning: {in_flags(message, format_flag)}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show
        try:
            yield
        except (TonicDPError, OSError, ValueError) as error:
            sys.exit(f"Error: {in_flags(error, format_flag)}")
