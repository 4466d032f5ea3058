"""Recognising what gets saved under a file's name when the file itself did not arrive."""

import mmap
import re

from tonicdp._storage.byte_sources import opened
from tonicdp._storage.remote import Location
from tonicdp.errors import CorruptFileError, naming

#: This much of a file's start is enough to recognise a placeholder.
PLACEHOLDER_BYTES = 512

_PLACEHOLDER = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:"
    rb"(?P<lfs>version https://(?:git-lfs|hawser)\.github\.com/spec/)"
    rb"|(?P<annex>(?:/|(?:\.\./){0,64}\.git/)annex/objects/)"
    rb"|(?P<page>\s{0,256}(?i:<!doctype\s|<(?:html|head|body)[\s>]|<\?xml\s|<!--\s))"
    rb")"
)
#: The message for each group of `_PLACEHOLDER`.
_MESSAGES = {
    "lfs": "This is a Git LFS pointer, not the file that it stands for. Run `git lfs pull` in its repository.",
    "annex": "This is a git-annex pointer, not the file that it stands for. Fetch that with `git annex get`.",
    "page": "This is a web page (HTML or XML), which a server sent in place of the file. Download the file again.",
}


def refuse_placeholder(head: bytes | bytearray | memoryview | mmap.mmap) -> None:
    """Raise if these bytes start a Git LFS pointer, a git-annex pointer or a web page."""
    match = _PLACEHOLDER.match(head)
    if match:
        raise CorruptFileError(_MESSAGES[str(match.lastgroup)])


def refuse_placeholder_file(path: Location) -> None:
    """Raise an error that names `path` if the file there is a placeholder."""
    if path.is_file():
        with naming(path), opened(path) as file:
            refuse_placeholder(file.read(PLACEHOLDER_BYTES))
