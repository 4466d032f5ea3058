"""What gets saved under a file's name when the file itself did not arrive."""

import mmap
import re

from tonicdp.errors import CorruptFileError

_STAND_IN = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:"
    rb"(?P<lfs>version https://(?:git-lfs|hawser)\.github\.com/spec/)"
    rb"|(?P<annex>(?:/|(?:\.\./){0,64}\.git/)annex/objects/)"
    rb"|(?P<page>\s{0,256}(?i:<!doctype\s|<(?:html|head|body)[\s>]|<\?xml\s|<!--\s))"
    rb")"
)
_CAUSES = {
    "lfs": "This is a Git LFS pointer, not the file that it stands for. Run `git lfs pull` in its repository.",
    "annex": "This is a git-annex pointer, not the file that it stands for. Fetch that with `git annex get`.",
    "page": "This is a web page (HTML or XML), which a server sent in place of the file. Download the file again.",
}


def refuse_stand_in(head: bytes | bytearray | memoryview | mmap.mmap) -> None:
    """Raise an error if these bytes start a Git LFS pointer, a git-annex pointer or a web page. 512 are enough."""
    if found := _STAND_IN.match(head):
        raise CorruptFileError(_CAUSES[str(found.lastgroup)])
