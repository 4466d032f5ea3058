"""Sending a session's requests through the standard library, for hosts that turn `requests` away.

Such hosts, Mendeley among them, go by the TLS handshake. The session still follows redirects, keeps cookies and
chooses the proxy, and the body is still read through urllib3, so nothing else about a transfer changes.
"""

import http.client
import ssl
import urllib.request
from pathlib import Path
from typing import Any

import requests
import urllib3
from requests.utils import DEFAULT_CA_BUNDLE_PATH, select_proxy, urldefragauth


class UrllibAdapter(requests.adapters.HTTPAdapter):
    """A transport for `requests` that sends each request with urllib."""

    def send(self, request: Any, *_: Any, **options: Any) -> requests.Response:
        headers = {name: value for name, value in request.headers.items() if name != "Accept"}  # urllib sends none.
        plain = urllib.request.Request(urldefragauth(request.url), headers=headers)
        proxy = select_proxy(request.url, options["proxies"])
        opener = urllib.request.OpenerDirector()  # With only these handlers, it returns a reply of any status.
        opener.add_handler(urllib.request.ProxyHandler({plain.type: proxy} if proxy else {}))
        opener.add_handler(urllib.request.HTTPHandler())
        opener.add_handler(urllib.request.UnknownHandler())
        try:
            opener.add_handler(urllib.request.HTTPSHandler(context=_tls_context(options["verify"])))
            reply = opener.open(plain, timeout=options["timeout"])
        except (OSError, http.client.HTTPException) as error:
            raise requests.ConnectionError(error) from error
        reply.msg = reply.headers  # urllib keeps the reason there, and requests looks there for cookies.
        body = urllib3.HTTPResponse(
            reply,
            urllib3.HTTPHeaderDict(reply.getheaders()),
            reply.status,
            reason=reply.reason,
            preload_content=False,
            original_response=reply,
        )
        return self.build_response(request, body)


def _tls_context(verify: bool | str) -> ssl.SSLContext:
    """Return urllib's own settings, with the certificates that `requests` trusts: Python may find none on macOS."""
    trusted = verify if isinstance(verify, str) else DEFAULT_CA_BUNDLE_PATH
    if Path(trusted).is_dir():
        context = ssl.create_default_context(capath=trusted)
    else:
        context = ssl.create_default_context(cafile=trusted)
    context.set_alpn_protocols(["http/1.1"])
    context.post_handshake_auth = True
    return context
