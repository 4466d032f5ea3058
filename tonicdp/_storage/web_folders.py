"""Folders on a web server, which are known only by the index pages that the server makes for them."""

import html
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

#: What to say of a web address that was meant as a folder, and is none.
HOW_TO_SERVE = (
    "A folder on a web server can be listed only if the server shows its own index page for it, titled 'Index of' "
    "or 'Directory listing for'. Turn that on, or serve the files as one ZIP archive."
)

# As Apache, nginx and Python's http.server have it. A page that a person wrote may leave files out.
_TITLE = re.compile(r"<title>\s*(Index of|Directory listing for) ", re.IGNORECASE)
_LINK = re.compile(r"""<a\s[^>]*?href=(["'])(.*?)\1""", re.IGNORECASE)


def is_web(file_system: Any) -> bool:
    return "https" in file_system.protocol


def names_in(file_system: Any, path: str, info: Mapping[str, Any]) -> list[str] | None:
    """Return the names on a folder's index page, or `None` if `path` has none. A folder's name ends in a slash.

    `info` is what fsspec says of `path`. Its URL is the one that the server redirected to.
    """
    page_url = info.get("url", path)
    folder = urlsplit(page_url)
    is_page_of_a_folder = info.get("mimetype") == "text/html" and (folder.path or "/").endswith("/")
    if not is_page_of_a_folder:
        return None
    page = file_system.cat_file(path).decode(errors="replace")
    if not _TITLE.search(page):
        return None

    prefix = unquote(folder.path or "/")
    names = set()
    for _, target in _LINK.findall(page):
        link = urlsplit(urljoin(page_url, html.unescape(target)))
        linked_path = unquote(link.path)
        if link.netloc != folder.netloc or not linked_path.startswith(prefix):
            continue
        name = linked_path.removeprefix(prefix)
        if re.fullmatch(r"[^/]+/?", name) and name.rstrip("/") not in (".", ".."):
            names.add(name)
    return sorted(names)
