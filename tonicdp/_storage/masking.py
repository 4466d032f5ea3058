"""Keeping passwords and tokens out of what downloads and remote stores show."""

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
# Outside the web a question mark may be part of a name, so there it takes a signature or the like to follow.
_QUERY_IN_URL = re.compile(
    r"(\bhttps?:/[^\s?'\"]*|\b\w+:/[^\s?'\"]*(?=\?\S*?(?:sig|token|key|secret|cred)[\w-]*=))\?([^\s'\"]*)",
    re.IGNORECASE,
)
# Libraries also quote a request's path, with no host before it.
_QUERY_IN_PATH = re.compile(r"(/[^\s?'\"]*)\?[^\s'\"=]*=[^\s'\"]*")
_WEB_URL = re.compile(r"\b(?:https?|ftp)://\S*[^\s.,;:)'\"]", re.IGNORECASE)
_GOOGLE_DRIVE = re.compile(r"https?://(?:drive|docs|drive\.usercontent)\.google\.com/")
_SPACE_OR_QUOTE = re.compile(r"[\s'\"]")
_SHORTEST_SECRET = 4
#: These loggers write the URL of each request.
_LOGGERS = ("urllib3.connection", "urllib3.connectionpool", "urllib3.util.retry", "fsspec.http")

_mask_in_force: contextvars.ContextVar["Mask | None"] = contextvars.ContextVar("mask_in_force", default=None)


def without_secrets(url: str) -> str:
    """Return a URL without its user, its password and any query that may be a secret."""
    # A space or a quote ends a URL for the patterns, but may be part of a name or a password here.
    escaped = _SPACE_OR_QUOTE.sub(lambda match: f"\0{ord(match[0])}\0", url)
    return re.sub("\0(\\d+)\0", lambda match: chr(int(match[1])), _scrubbed(escaped))


def shown_url(url: str) -> str:
    """Return a download's URL without its secrets. Drive's `id` and Dropbox's `dl` stay: they say which file it is."""
    whole = _with_scheme(url)
    shown = re.split("[?#]", without_secrets(whole))[0]
    harmless = r"dl=[01]|id=[\w-]+" if _GOOGLE_DRIVE.match(shown) else "dl=[01]"
    _, _, query = whole.partition("?")
    kept = [pair for pair in query.split("&") if re.fullmatch(harmless, pair)]
    if kept:
        shown += "?" + "&".join(kept)
    if whole != url:
        return shown.removeprefix("http://")
    return shown


def with_shown_urls(text: str) -> str:
    """Return prose in which each web URL is as `shown_url` gives it."""
    return _WEB_URL.sub(lambda match: shown_url(match[0]), text)


class Mask:
    """A function that hides the secrets of some URLs and options in a library's message, which may quote any part."""

    def __init__(self, url: str, options: Mapping[str, Any] | None = None) -> None:
        self._urls = [url]
        self._options = options or {}

    def add(self, url: str) -> None:
        """Hide the secrets of another URL too, such as a proxy's or a redirect's."""
        self._urls.append(url)

    def __call__(self, text: str) -> str:
        # Whole URLs come first, as a space or a quote in a secret would end it early for the patterns.
        for url in self._urls:
            if url:
                text = text.replace(url, without_secrets(url))
        text = _QUERY_IN_PATH.sub(r"\1", _scrubbed(text))
        for secret in sorted(self._secrets(), key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "***")
        return text

    def _secrets(self) -> set[str]:
        """Return every secret, in each spelling that a library may give it."""
        secrets = {secret for url in self._urls for secret in _secrets_in_url(_with_scheme(url))}
        secrets |= {urllib.parse.unquote(secret) for secret in secrets}
        secrets |= {urllib.parse.quote(secret, safe="=/") for secret in secrets}
        secrets.update(_secrets_in_options(self._options, is_secret=False))
        return secrets

    @contextlib.contextmanager
    def on_logs(self) -> Iterator[None]:
        """Apply the mask to what the libraries log for this thread's requests, and to no one else's."""
        for name in _LOGGERS:
            logging.getLogger(name).addFilter(_mask_record)
        token = _mask_in_force.set(self)
        try:
            yield
        finally:
            _mask_in_force.reset(token)


def _mask_record(record: logging.LogRecord) -> bool:
    mask = _mask_in_force.get()
    if mask is not None:
        record.msg = mask(record.getMessage())
        record.args = ()
        record.exc_info = None  # A traceback is put into words only later, out of the mask's reach.
    return True


def _with_scheme(url: str) -> str:
    """Return the URL with a scheme, which the patterns go by. A proxy or a mirror is often given without one."""
    if re.match(r"\s*[a-z][\w+.:-]*://|\w+:/", url, re.IGNORECASE):
        return url
    return f"http://{url}"


def _scrubbed(text: str) -> str:
    """Return text whose URLs have lost their user and password, and their query, which is where a signature goes."""

    def replace_user(match: re.Match[str]) -> str:
        is_azure_container = text.startswith("abfs") and ":" not in match[1]  # Azure has it where others have a user.
        return match[0] if is_azure_container else ""

    return _QUERY_IN_URL.sub(r"\1", _USER_IN_URL.sub(replace_user, text))


def _secrets_in_url(url: str) -> Iterator[str]:
    before_query, _, query = url.partition("?")
    users = _USER_IN_URL.findall(url) + _USER_IN_URL.findall(_SPACE_OR_QUOTE.sub("/", before_query))
    for user in users:
        _, _, password = user.partition(":")
        yield user
        yield password
        # A parser that trips over a sign in a password quotes what comes before it.
        yield from re.split(r"[/:?#@\[\]\\]", user)
    is_query_secret = without_secrets(url).count("?") < url.count("?")
    if is_query_secret:
        for pair in query.split("&"):
            _, _, value = pair.partition("=")
            yield pair
            yield value


def _secrets_in_options(value: Any, is_secret: bool) -> Iterator[str]:
    """Yield the strings that lie, at any depth, under a key that sounds secret."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _secrets_in_options(item, is_secret or bool(_SECRET_OPTION.search(str(name))))
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _secrets_in_options(item, is_secret)
    elif is_secret and isinstance(value, str):
        yield value
