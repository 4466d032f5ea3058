"""Reading over HTTP, through cuts, stalls and busy servers, and past the pages of Google Drive."""

import contextlib
import email.utils
import gzip
import hashlib
import io
import itertools
import json
import re
import sys
import time
import zlib
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from tqdm.auto import tqdm

from tonicdp._base import checks
from tonicdp._base.datapipes import Stage
from tonicdp._storage.download.checksums import GZIP_SIGNATURE, GZIP_SUFFIXES
from tonicdp._storage.download.saving import BlockReader, ByteStream, PartialFile, StartOver, blocks_from
from tonicdp._storage.masking import Mask, shown_url
from tonicdp.errors import DownloadError

if TYPE_CHECKING:
    import requests

TIMEOUT = 30.0
RETRIES = 4
#: The longest wait, in seconds, that a server may ask for.
MAX_RETRY_AFTER = 120

_FIRST_PAUSE = 0.5
_WORTH_RETRYING = {408, 425, 429, 500, 502, 503, 504}
_CODES_WITH_THE_FILE = (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT)
_CONTENT_RANGE = re.compile(r"bytes (?:(?P<start>\d+)-\d+|\*)/(?:(?P<size>\d+)|\*)")
_GZIP_WBITS = 16 + zlib.MAX_WBITS
_SNIFFED_BYTES = 512
_WEB_PAGE = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*)?<(?:!doctype html|!--|html|head|body|meta|script)", re.IGNORECASE
)
_MAX_DRIVE_PAGES = 3
_MAX_DRIVE_PAGE_BYTES = 2**20


class _RetryableError(Exception):
    """A failure that is worth another request, after at least `pause` seconds."""

    def __init__(self, cause: str, pause: float = 0) -> None:
        super().__init__(cause)
        self.pause = pause


class HttpStream(ByteStream):
    """The file at `url`. Nothing is requested until it is read. `HttpReader` explains the arguments."""

    def __init__(self, url: str, timeout: float, retries: int, filename: str | None, size: int | None) -> None:
        self.url = url
        self.timeout = timeout
        self.retries = retries
        self.size = size
        #: The URL for messages, with no password or token.
        self.shown = shown_url(url)
        without_query, _, _ = self.shown.partition("?")
        self.filename = filename or without_query.rpartition("/")[2]
        self._mask = Mask(url)

    def blocks(self, after: PartialFile | None = None, hashed: bool = False) -> Iterator[bytes]:
        import urllib.request

        import requests
        import urllib3

        for proxy in urllib.request.getproxies().values():
            self._mask.add(proxy)
        transfer = _Transfer(self, after, hashed)
        failures = 0
        unrelated = sys.exception()  # What the caller is already handling, which is no cause of a failure here.
        with requests.Session() as session, transfer.progress:
            while True:
                position_before = transfer.position
                try:
                    yield from transfer.attempt(session)
                    return
                except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError, _RetryableError) as error:
                    got_further = transfer.position > position_before
                    failures = 1 if got_further else failures + 1
                    if failures > self.retries or isinstance(error, ValueError | requests.TooManyRedirects):
                        cause = _cause_of(error, unrelated, self.timeout)
                        break
                    backoff = 0 if got_further else _FIRST_PAUSE * 2 ** (failures - 1)
                    time.sleep(max(backoff, getattr(error, "pause", 0)))
        raise self.failure(cause)  # Outside the handler, so that the library's own error does not come along.

    def request(
        self,
        session: "requests.Session",
        headers: dict[str, str],
        url: str | None = None,
    ) -> "requests.Response":
        """Send one request, to `url` or else the stream's own. The response's body is not read yet."""
        headers = {"Accept-Encoding": "identity", "User-Agent": "tonicdp", **headers}
        hooks = {"response": self._mask_redirect}
        with self._mask.on_logs():
            return session.get(url or self.url, headers=headers, stream=True, timeout=self.timeout, hooks=hooks)

    def _mask_redirect(self, response: "requests.Response", **_: Any) -> None:
        location = response.headers.get("Location")
        if location:
            self._mask.add(location)

    def failure(self, cause: str) -> DownloadError:
        return DownloadError(f"{self.shown}: {self._mask(cause)}")

    def url_for_note(self) -> str:
        """Return what tells this URL from any other in a note on disk, where no secret may go."""
        if self.url == self.shown:
            return self.url
        return hashlib.sha256(self.url.encode()).hexdigest()


class _Transfer:
    """One reading of a stream, over as many requests as it takes."""

    def __init__(self, stream: HttpStream, partial: PartialFile | None, hashed: bool) -> None:
        self.stream = stream
        self.partial = partial
        #: Whether the caller checks the whole file's hash, which would reveal bytes from two different files.
        self.hashed = hashed
        #: How many of the file's bytes the caller has.
        self.position = partial.size if partial else 0
        #: Which file those bytes are from: its URL, size and version.
        self.origin: dict[str, Any] | None = None
        if partial and self.position:
            with contextlib.suppress(OSError, ValueError):
                self.origin = dict(json.loads(partial.note.read_text()))
        self.size = stream.size
        self.uses_range = True
        self.uses_urllib = False
        self.progress = tqdm(
            desc=stream.filename,
            initial=self.position,
            unit="B",
            unit_scale=True,
            delay=0.5,
            mininterval=0.5 if sys.stderr.isatty() else 10,
        )

    def attempt(self, session: "requests.Session") -> Iterator[bytes]:
        """Ask for the rest of the file, and yield the bytes from `position` on."""
        asks_for_range = self.position > 0 and self.uses_range
        headers = {"Range": f"bytes={self.position}-"} if asks_for_range else {}
        with self._request(session, headers) as response:
            start, size = _extent_of(response)
            if asks_for_range and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                self._require_same_file(response, size)
                if size != self.position:
                    raise self._start_over()
                return  # The file was whole already.
            self._check_status(response, start)

            encoding = response.headers.get("Content-Encoding", "identity").lower()
            is_gzipped = encoding in ("gzip", "x-gzip")
            # A range of an encoded body cannot be decoded by itself.
            can_be_joined = not is_gzipped and start <= self.position and "Content-Range" in response.headers
            if asks_for_range and response.status_code == HTTPStatus.PARTIAL_CONTENT and not can_be_joined:
                self.uses_range = False
                raise _RetryableError("it sent another range than the one asked for")
            if not is_gzipped and encoding != "identity":
                raise self.stream.failure(f"it sent the file in the {encoding!r} encoding, which was not asked for")

            blocks = blocks_from(lambda count: response.raw.read1(count, decode_content=False))
            if is_gzipped:
                blocks = self._decoded(blocks)
                size = None
            if start == 0:
                blocks = self._refuse_if_no_file(blocks)
            if size is not None and self.stream.size is not None and size != self.stream.size:
                raise self.stream.failure(f"it has {size:,} bytes, not the published {self.stream.size:,}")
            self._require_same_file(response, size)
            self.size = size or self.size
            self.progress.total = self.size
            yield from self._new_bytes(blocks, start)

    def _new_bytes(self, blocks: Iterator[bytes], start: int) -> Iterator[bytes]:
        """Yield the part of a body that lies past `position`. A server that ignores the range starts from the top."""
        reached = start
        for block in blocks:
            fresh = block[max(self.position - reached, 0) :]
            reached += len(block)
            if fresh:
                self.position += len(fresh)
                self.progress.update(len(fresh))
                yield fresh
        if self.size is not None and self.position < self.size:
            raise _RetryableError(f"it stopped after {self.position:,} of {self.size:,} bytes")
        if reached < self.position:
            if reached < _SNIFFED_BYTES:  # An error message, surely, and no reason to give up what is saved.
                raise self.stream.failure(f"it sent only {reached} bytes")
            raise self._start_over()

    def _request(self, session: "requests.Session", headers: dict[str, str]) -> "requests.Response":
        """Send a request. After HTTP 403 it is sent again through urllib, which the rest of the transfer uses too."""
        response = self.stream.request(session, headers)
        if response.status_code != HTTPStatus.FORBIDDEN or self.uses_urllib:
            return response
        from tonicdp._storage.download.urllib_adapter import UrllibAdapter

        response.close()
        for scheme in ("http://", "https://"):
            session.mount(scheme, UrllibAdapter())
        self.uses_urllib = True
        return self.stream.request(session, headers)

    def _check_status(self, response: "requests.Response", start: int) -> None:
        code = response.status_code
        status = f"HTTP {code} {response.reason}"
        if code in _WORTH_RETRYING:
            pause = _seconds_from(response.headers.get("Retry-After", ""))
            if pause > MAX_RETRY_AFTER:
                raise self.stream.failure(f"{status}, and it asks for a wait of {pause:,.0f} s")
            raise _RetryableError(status, pause)
        if code == HTTPStatus.FORBIDDEN:
            raise self.stream.failure(f"{status} to both requests and urllib; some hosts refuse every cloud machine")
        if code == HTTPStatus.ACCEPTED:
            raise self.stream.failure(f"{status} in place of the file, which is how hosts turn programs away")
        lacks_the_start = self.position == 0 and start > 0
        if code not in _CODES_WITH_THE_FILE or lacks_the_start:
            raise self.stream.failure(status)

    def _decoded(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """Yield the file's bytes from a body that is labelled as gzip-encoded."""
        head, blocks = _peek(blocks)
        try:
            # Servers label a .gz file as encoded even when they send it just as it is.
            if self.stream.filename.endswith(GZIP_SUFFIXES) and not _is_gzipped_twice(head):
                yield from blocks
            else:
                body = gzip.GzipFile(fileobj=io.BufferedReader(BlockReader(blocks)))
                yield from blocks_from(body.read1)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise _RetryableError(f"its gzip encoding is broken ({error})") from None

    def _refuse_if_no_file(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """Return the same blocks, unless they are empty or a web page."""
        head, blocks = _peek(blocks)
        if not head:
            raise self.stream.failure("it sent an empty response")
        if _WEB_PAGE.match(head) and not self.stream.filename.endswith((".html", ".htm")):
            raise self.stream.failure("it sent a web page (HTML) in place of the file")
        return blocks

    def _require_same_file(self, response: "requests.Response", size: int | None) -> None:
        """Start over if the response may be of another file than the bytes so far, unless a hash will be checked."""
        version = response.headers.get("ETag") or response.headers.get("Last-Modified")
        origin = {"format": 1, "url": self.stream.url_for_note(), "size": size, "version": version}
        if self.position and not self.hashed and not self._is_from(origin):
            raise self._start_over()
        if response.ok and origin != self.origin:
            self.origin = origin
            if self.partial:
                self.partial.note.write_text(json.dumps(origin))

    def _is_from(self, origin: dict[str, Any]) -> bool:
        """Return whether the bytes so far have a known origin, which agrees with this in all that both state."""
        if not self.origin:
            return False
        for key, value in origin.items():
            known = self.origin.get(key)
            if known is not None and value is not None and known != value:
                return False
        return True

    def _start_over(self) -> Exception:
        """Return the error to raise. Only a reading into a partial file can begin again."""
        if self.partial:
            return StartOver()
        return self.stream.failure("the file changed while it was being read")


def _extent_of(response: "requests.Response") -> tuple[int, int | None]:
    """Return where in the file the body starts, and the whole file's size if it is stated."""
    if response.status_code == HTTPStatus.OK:
        length = response.headers.get("Content-Length", "")
        size = int(length) if length.isdecimal() else None
        return 0, size
    stated = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
    if stated is None:
        return 0, None
    size = int(stated["size"]) if stated["size"] else None
    return int(stated["start"] or 0), size


def _peek(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Return the first bytes, and an iterator of all the blocks."""
    head = b""
    while len(head) < _SNIFFED_BYTES and (block := next(blocks, b"")):
        head += block
    return head, itertools.chain([head], blocks)


def _is_gzipped_twice(head: bytes) -> bool:
    return zlib.decompressobj(_GZIP_WBITS).decompress(head, len(GZIP_SIGNATURE)) == GZIP_SIGNATURE


def _seconds_from(retry_after: str) -> float:
    """Return the wait that a Retry-After header asks for, as a number of seconds or as a date."""
    if retry_after.strip().isdecimal():
        return float(retry_after)
    date = email.utils.parsedate_tz(retry_after)
    if date is None:
        return 0
    year = date[0]
    if year >= 10_000:
        return 0
    return max(email.utils.mktime_tz(date) - time.time(), 0)


def _cause_of(error: BaseException, unrelated: BaseException | None, timeout: float) -> str:
    """Return the innermost reason, without the layers that `requests` wraps it in.

    `unrelated` is the exception that the caller was already handling, if any.
    """
    while not isinstance(error, _RetryableError):
        inner = error.__cause__ or error.__context__
        if inner is None or inner is unrelated:
            break
        error = inner
    if isinstance(error, TimeoutError):
        return f"it timed out, with no data for {timeout:g} s"
    if "IncompleteRead" in repr(error):
        return f"the connection was cut ({error})"
    return str(error)


class HttpReader(Stage):
    """A pipe from URLs to `(url, stream)` pairs. A stream can be `read`, iterated in blocks, or given to `Saver`.

    Args:
        source: A URL, or several.
        timeout: The seconds to wait for a connection, or for more data.
        retries: How often to try again, in a row, without getting any further.
        filename: What the file is called, if its URL does not say.
        size: Its length in bytes, if that is known. It reveals a cut when the server states none.
    """

    def __init__(
        self,
        source: str | Iterable[str],
        *,
        timeout: float = TIMEOUT,
        retries: int = RETRIES,
        filename: str | None = None,
        size: int | None = None,
    ) -> None:
        self.source = [source] if isinstance(source, str) else source
        self.timeout = checks.positive("timeout", timeout)
        self.retries = checks.whole("retries", retries, minimum=0)
        self.filename = filename
        self.size = size

    def _open(self, url: str) -> HttpStream:
        return HttpStream(url, self.timeout, self.retries, self.filename, self.size)

    def _items(self) -> Iterator[tuple[str, HttpStream]]:
        for url in self.source:
            stream = self._open(url)
            yield stream.url, stream


def drive_url(id_or_link: str) -> str:
    """Return the download URL of a file on Google Drive, given its id or its sharing link."""
    in_link = re.search(r"(?:/d/|[?&]id=)([\w-]+)", id_or_link)
    file_id = in_link[1] if in_link else id_or_link
    return f"https://drive.google.com/uc?id={file_id}"


class _DriveStream(HttpStream):
    """A file on Google Drive.

    gdown finds the way past Drive's pages. The transfer is ours, so that it streams and resumes like any other.
    """

    def request(
        self,
        session: "requests.Session",
        headers: dict[str, str],
        url: str | None = None,
    ) -> "requests.Response":
        from gdown.download import get_url_from_gdrive_confirmation
        from gdown.exceptions import FileURLRetrievalError

        for _ in range(_MAX_DRIVE_PAGES):
            response = super().request(session, headers, url)
            is_html = "html" in response.headers.get("Content-Type", "")
            is_page = is_html and "Content-Disposition" not in response.headers
            if not is_page or response.status_code not in (*_CODES_WITH_THE_FILE, HTTPStatus.FORBIDDEN):
                return response
            with response:
                page = response.raw.read(_MAX_DRIVE_PAGE_BYTES, decode_content=True).decode(errors="replace")
            try:
                url = get_url_from_gdrive_confirmation(page)
            except FileURLRetrievalError as error:
                said = " ".join(str(error).split())
                raise self.failure(f"Drive refused, as it does when a file's daily quota is spent: {said}") from None
        raise self.failure("Drive keeps asking for confirmation")


class GDriveReader(HttpReader):
    """A pipe from files on Google Drive to `(url, stream)` pairs, like those of an `HttpReader`.

    Args:
        source: A file's id or sharing link, or several.
        timeout: The seconds to wait for a connection, or for more data.
        retries: How often to try again, in a row, without getting any further.
        filename: What the file is called.
        size: Its length in bytes, if that is known. It reveals a cut when the server states none.
    """

    def _open(self, url: str) -> HttpStream:
        return _DriveStream(drive_url(url), self.timeout, self.retries, self.filename, self.size)
