"""Reading over HTTP, through cuts, stalls and busy servers."""

import contextlib
import email.utils
import functools
import gzip
import hashlib
import itertools
import json
import re
import sys
import time
import zlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from tqdm.auto import tqdm

from tonicdp._base import checks
from tonicdp._base.datapipes import Stage
from tonicdp._storage.download.saving import BLOCK_BYTES, ByteStream, Partial, StartOver, as_file
from tonicdp._storage.masking import Mask, shown_address
from tonicdp.errors import DownloadError

if TYPE_CHECKING:
    import requests

TIMEOUT = 30.0
RETRIES = 4
MAX_RETRY_AFTER = 120
_FIRST_PAUSE = 0.5
_WORTH_RETRYING = {408, 425, 429, 500, 502, 503, 504}
_GZIP = b"\x1f\x8b"
_SNIFFED_BYTES = 512
_WEB_PAGE = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*)?<(?:!doctype html|!--|html|head|body|meta|script)", re.I
)


class _RetryableError(Exception):
    def __init__(self, cause: str, pause: float = 0) -> None:
        super().__init__(cause)
        self.pause = pause


class HttpStream(ByteStream):
    """The file at `url`. Nothing is requested until it is read."""

    def __init__(self, url: str, timeout: float, retries: int, filename: str | None, size: int | None) -> None:
        self.url, self.timeout, self.retries, self.size = url, timeout, retries, size
        #: The address for messages, with no password or token.
        self.shown = shown_address(url)
        self.filename = filename or self.shown.split("?")[0].rsplit("/", 1)[-1]
        self._mask = Mask(url)

    def blocks(self, after: Partial | None = None, hashed: bool = False) -> Iterator[bytes]:
        import urllib.request

        import requests
        import urllib3

        for proxy in urllib.request.getproxies().values():
            self._mask.add(proxy)
        transfer = _Transfer(self, after, hashed)
        failures, unrelated = 0, sys.exception()
        with requests.Session() as session, transfer.progress:
            while True:
                reached = transfer.position
                try:
                    yield from transfer.attempt(session)
                    return
                except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError, _RetryableError) as error:
                    failures = 1 if transfer.position > reached else failures + 1
                    if failures > self.retries or isinstance(error, ValueError | requests.TooManyRedirects):
                        cause = _cause_of(error, unrelated, self.timeout)
                        break
                    # A transfer that was getting somewhere goes straight on.
                    backoff = 0 if transfer.position > reached else _FIRST_PAUSE * 2 ** (failures - 1)
                    time.sleep(max(backoff, getattr(error, "pause", 0)))
        raise self.failure(cause)  # Outside the handler, so that the library's own error does not come along.

    def request(
        self, session: "requests.Session", headers: dict[str, str], url: str | None = None
    ) -> "requests.Response":
        headers = {"Accept-Encoding": "identity", "User-Agent": "tonicdp", **headers}
        hooks = {"response": self._note_redirect}
        with self._mask.on_logs():
            return session.get(url or self.url, headers=headers, stream=True, timeout=self.timeout, hooks=hooks)

    def _note_redirect(self, response: "requests.Response", **_: Any) -> None:
        if location := response.headers.get("Location"):
            self._mask.add(location)

    def failure(self, cause: str) -> DownloadError:
        return DownloadError(f"{self.shown}: {self._mask(cause)}")

    def noted_address(self) -> str:
        """What tells this address from any other in a note on disk, where no secret may go."""
        return self.url if self.url == self.shown else hashlib.sha256(self.url.encode()).hexdigest()


class _Transfer:
    """One reading of a stream, over as many requests as it takes."""

    def __init__(self, stream: HttpStream, after: Partial | None, hashed: bool) -> None:
        self.stream, self.after, self.hashed = stream, after, hashed
        self.position = after.size if after else 0
        self.origin: dict[str, Any] | None = None
        if after and self.position:
            with contextlib.suppress(OSError, ValueError):
                self.origin = dict(json.loads(after.origin.read_text()))
        self.size = stream.size
        self.use_range, self.uses_urllib = True, False
        self.progress = tqdm(
            desc=stream.filename,
            initial=self.position,
            unit="B",
            unit_scale=True,
            delay=0.5,
            mininterval=0.5 if sys.stderr.isatty() else 10,
        )

    def attempt(self, session: "requests.Session") -> Iterator[bytes]:
        headers = {"Range": f"bytes={self.position}-"} if self.position and self.use_range else {}
        with self._request(session, headers) as response:
            encoding = response.headers.get("Content-Encoding", "identity").lower()
            encoded = encoding in ("gzip", "x-gzip")
            start, size = _extent_of(response)
            if response.status_code == 416 and headers:
                self._require_same_file(response, size)
                if size != self.position:
                    raise self._start_over()
                return
            self._check_status(response)
            unplaced = encoded or start > self.position or "Content-Range" not in response.headers
            if headers and response.status_code == 206 and unplaced:
                self.use_range = False  # A range of an encoded body cannot be decoded by itself.
                raise _RetryableError("it sent another range than the one asked for")

            if not encoded and encoding != "identity":
                raise self.stream.failure(f"it sent the file in the {encoding!r} encoding, which was not asked for")
            blocks: Iterator[bytes] = iter(functools.partial(response.raw.read1, BLOCK_BYTES, False), b"")
            if encoded:
                blocks, size = self._decoded(blocks), None
            if start == 0:
                blocks = self._refuse_if_no_file(blocks)
            if None not in (size, self.stream.size) and size != self.stream.size:
                raise self.stream.failure(f"it has {size:,} bytes, not the published {self.stream.size:,}")
            self._require_same_file(response, size)
            self.progress.total = size = self.size = size or self.size
            for block in blocks:
                # A server that ignores the range starts from the top.
                fresh, start = block[max(self.position - start, 0) :], start + len(block)
                if fresh:
                    self.position += len(fresh)
                    self.progress.update(len(fresh))
                    yield fresh
            if size is not None and self.position < size:
                raise _RetryableError(f"it stopped after {self.position:,} of {size:,} bytes")
            if start < self.position:
                if start < _SNIFFED_BYTES:  # An error message, surely, and no reason to give up what is saved.
                    raise self.stream.failure(f"it sent only {start} bytes")
                raise self._start_over()

    def _request(self, session: "requests.Session", headers: dict[str, str]) -> "requests.Response":
        """After a refusal, the rest of the transfer goes through urllib."""
        response = self.stream.request(session, headers)
        if response.status_code != 403 or self.uses_urllib:
            return response
        from tonicdp._storage.download.urllib_adapter import UrllibAdapter

        response.close()
        for scheme in "http://", "https://":
            session.mount(scheme, UrllibAdapter())
        self.uses_urllib = True
        return self.stream.request(session, headers)

    def _check_status(self, response: "requests.Response") -> None:
        status = f"HTTP {response.status_code} {response.reason}"
        if response.status_code in _WORTH_RETRYING:
            pause = _seconds_from(response.headers.get("Retry-After", ""))
            if pause > MAX_RETRY_AFTER:
                raise self.stream.failure(f"{status}, and it asks for a wait of {pause:,.0f} s")
            raise _RetryableError(status, pause)
        if response.status_code == 403:
            raise self.stream.failure(f"{status} to both requests and urllib; some hosts refuse every cloud machine")
        if response.status_code == 202:
            raise self.stream.failure(f"{status} in place of the file, which is how hosts turn programs away")
        if response.status_code not in (200, 206) or (
            response.status_code == 206 and not self.position and _extent_of(response)[0]
        ):
            raise self.stream.failure(status)

    def _decoded(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        head, blocks = _peek(blocks)
        try:
            # Servers label a .gz file as encoded even when they send it just as it is.
            if self.stream.filename.endswith((".gz", ".tgz")) and zlib.decompressobj(31).decompress(head, 2) != _GZIP:
                yield from blocks
            else:
                yield from iter(functools.partial(gzip.GzipFile(fileobj=as_file(blocks)).read1, BLOCK_BYTES), b"")
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise _RetryableError(f"its gzip encoding is broken ({error})") from None

    def _refuse_if_no_file(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        head, blocks = _peek(blocks)
        if not head:
            raise self.stream.failure("it sent an empty response")
        if _WEB_PAGE.match(head) and not self.stream.filename.endswith((".html", ".htm")):
            raise self.stream.failure("it sent a web page (HTML) in place of the file")
        return blocks

    def _require_same_file(self, response: "requests.Response", size: int | None) -> None:
        """Bytes are only ever joined to those of the same file, unless a hash will have the last word."""
        version = response.headers.get("ETag") or response.headers.get("Last-Modified")
        origin = {"format": 1, "url": self.stream.noted_address(), "size": size, "version": version}
        if self.position and not self.hashed:
            known = self.origin or {}
            differs = any(None not in (known.get(key), value) and known[key] != value for key, value in origin.items())
            if differs or not known:
                raise self._start_over()
        if response.ok and origin != self.origin:
            self.origin = origin
            if self.after:
                self.after.origin.write_text(json.dumps(origin))

    def _start_over(self) -> Exception:
        return StartOver() if self.after else self.stream.failure("the file changed while it was being read")


def _extent_of(response: "requests.Response") -> tuple[int, int | None]:
    """Where in the file the body starts, and the whole file's size if it is stated."""
    stated = re.fullmatch(r"bytes (?:(\d+)-\d+|\*)/(?:(\d+)|\*)", response.headers.get("Content-Range", ""))
    if stated and response.status_code != 200:
        return int(stated[1] or 0), int(stated[2]) if stated[2] else None
    length = response.headers.get("Content-Length", "")
    return 0, int(length) if length.isdecimal() and response.status_code == 200 else None


def _peek(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    head = b""
    while len(head) < _SNIFFED_BYTES and (block := next(blocks, b"")):
        head += block
    return head, itertools.chain([head], blocks)


def _seconds_from(retry_after: str) -> float:
    if retry_after.strip().isdecimal():
        return float(retry_after)
    date = email.utils.parsedate_tz(retry_after)
    return max(email.utils.mktime_tz(date) - time.time(), 0) if date and date[0] < 10_000 else 0


def _cause_of(error: BaseException, unrelated: BaseException | None, timeout: float) -> str:
    """The innermost reason, without the layers that `requests` wraps it in."""
    while not isinstance(error, _RetryableError) and (inner := error.__cause__ or error.__context__):
        if inner is unrelated:  # What the caller was already handling.
            break
        error = inner
    if isinstance(error, TimeoutError):
        return f"it timed out, with no data for {timeout:g} s"
    return f"the connection was cut ({error})" if "IncompleteRead" in repr(error) else str(error)


class HttpReader(Stage):
    """From addresses to `(url, stream)` pairs. A stream can be `read`, iterated in blocks, or given to `Saver`.

    Args:
        source: An address, or several.
        timeout: The seconds to wait for a connection, or for more data.
        retries: How often to try again, in a row, without getting any further.
        filename: What the file is called, if its address does not say.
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
        self.filename, self.size = filename, size

    def _open(self, address: str) -> HttpStream:
        return HttpStream(address, self.timeout, self.retries, self.filename, self.size)

    def _items(self) -> Iterator[tuple[str, HttpStream]]:
        for address in self.source:
            stream = self._open(address)
            yield stream.url, stream
