"""The one rule that keeps passwords and tokens out of what downloads and remote stores show."""

import contextlib
import contextvars
import logging
import re
import urllib.parse
from collections.abc import Iterator, Mapping
from typing import Any

_SECRET_OPTION = re.compile("key|secret|token|pass|cred|auth|sig|cookie|header|connection_string|user", re.IGNORECASE)
# A password may hold a slash, as Amazon's secrets do. What follows a colon is no password if it is a port.
_USER_IN_URL = re.compile(r"(?:(?<=://)|(?<=\w:/))([^/\s]*|[^/\s:\[]+:(?!\d*/|:)[^\s@]*)@")
# In other stores a question mark may be part of a name, so there it takes a signature or the like to follow.
_QUERY_IN_URL = re.compile(
    r"(\bhttps?:/[^\s?'\"]*|\b\w+:/[^\s?'\"]*(?=\?\S*?(?:sig|token|key|secret|cred)[\w-]*=))\?([^\s'\"]*)",
    re.IGNORECASE,
)
# Libraries also quote a request's path, with no host before it.
_QUERY_IN_PATH = re.compile(r"(/[^\s?'\"]*)\?[^\s'\"=]*=[^\s'\"]*")
_WEB_ADDRESS = re.compile(r"\b(?:https?|ftp)://\S*[^\s.,;:)'\"]", re.IGNORECASE)
_DRIVE = re.compile(r"https?://(?:drive|docs|drive\.usercontent)\.google\.com/")
_SHORTEST_SECRET = 4
#: These write the address of each request to their logs.
_LOGGERS = "urllib3.connection", "urllib3.connectionpool", "urllib3.util.retry", "fsspec.http"

_mask_in_force: contextvars.ContextVar["Mask | None"] = contextvars.ContextVar("mask_in_force", default=None)


def without_secrets(url: str) -> str:
    """A whole URL, in which a name or a password may hold spaces and quotes, as it may be shown."""
    hidden = re.sub(r"[\s'\"]", lambda found: f"\0{ord(found[0])}\0", url)
    return re.sub("\0(\\d+)\0", lambda found: chr(int(found[1])), _scrubbed(hidden))


def shown_address(url: str) -> str:
    """A download's address without its secrets. Drive's `id` and Dropbox's `dl` stay, as they say which file it is."""
    whole = _with_scheme(url)
    bare = re.split("[?#]", without_secrets(whole))[0]
    harmless = r"dl=[01]|id=[\w-]+" if _DRIVE.match(bare) else "dl=[01]"
    kept = [each for each in whole.partition("?")[2].split("&") if re.fullmatch(harmless, each)]
    shown = f"{bare}?{'&'.join(kept)}" if kept else bare
    return shown if whole == url else shown.removeprefix("http://")


def with_shown_addresses(text: str) -> str:
    """Prose in which each web address is as `shown_address` gives it."""
    return _WEB_ADDRESS.sub(lambda found: shown_address(found[0]), text)


class Mask:
    """Hides the secrets of some URLs and options in a library's words, which may quote any part of them."""

    def __init__(self, url: str, options: Mapping[str, Any] | None = None) -> None:
        self._urls = [url]
        self._options = options or {}

    def add(self, url: str) -> None:
        """Hide those of another address too, such as a proxy's or a redirect's."""
        self._urls.append(url)

    def __call__(self, text: str) -> str:
        found = {secret for url in self._urls for secret in _secrets_in_url(_with_scheme(url))}
        found |= {urllib.parse.unquote(secret) for secret in found}
        found |= {urllib.parse.quote(secret, safe="=/") for secret in found}
        found.update(_secrets_in_options(self._options, False))
        for url in self._urls:  # First, as a space or a quote in a secret would end it early for the patterns.
            text = text.replace(url, without_secrets(url)) if url else text
        text = _QUERY_IN_PATH.sub(r"\1", _scrubbed(text))
        for secret in sorted(found, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "***")
        return text

    @contextlib.contextmanager
    def on_logs(self) -> Iterator[None]:
        """Applies it to what the libraries log for this thread's requests, and to no one else's."""
        for name in _LOGGERS:
            logging.getLogger(name).addFilter(_mask_record)
        token = _mask_in_force.set(self)
        try:
            yield
        finally:
            _mask_in_force.reset(token)


def _mask_record(record: logging.LogRecord) -> bool:
    if mask := _mask_in_force.get():
        record.msg = mask(record.getMessage())
        record.args = ()
        record.exc_info = None  # A traceback is put into words only later, out of the mask's reach.
    return True


def _with_scheme(url: str) -> str:
    """A proxy or a mirror is often given without one, and the patterns go by it."""
    return url if re.match(r"\s*[a-z][\w+.:-]*://|\w+:/", url, re.IGNORECASE) else f"http://{url}"


def _scrubbed(text: str) -> str:
    """URLs lose their user and password, and web addresses their query, which is where a signature goes."""
    # Azure writes its container where others write the user.
    text = _USER_IN_URL.sub(lambda user: user[0] if ":" not in user[1] and text.startswith("abfs") else "", text)
    return _QUERY_IN_URL.sub(r"\1", text)


def _secrets_in_url(url: str) -> Iterator[str]:
    address, _, query = url.partition("?")
    for user in _USER_IN_URL.findall(url) + _USER_IN_URL.findall(re.sub(r"[\s'\"]", "/", address)):
        # A parser that trips over a sign in a password quotes what comes before it.
        yield from (user, user.partition(":")[2], *re.split(r"[/:?#@\[\]\\]", user))
    if without_secrets(url).count("?") < url.count("?"):
        for pair in query.split("&"):
            yield from (pair, pair.partition("=")[2])


def _secrets_in_options(value: Any, is_secret: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _secrets_in_options(item, is_secret or bool(_SECRET_OPTION.search(str(name))))
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _secrets_in_options(item, is_secret)
    elif is_secret and isinstance(value, str):
        yield value
