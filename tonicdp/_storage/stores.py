"""Requests to a remote store through fsspec: a connection for each process, retries, and no secret in any message."""

import os
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from tonicdp._storage.masking import Mask, without_secrets
from tonicdp.errors import MissingExtraError, MissingFileError, StoreError

Result = TypeVar("Result")

#: The most requests that one batch has under way at once.
REQUESTS_AT_ONCE = 32

_PAUSES = (0.05, 0.25, 1.0)


class Store:
    """The file system of a URL. It pickles with its credentials, for worker processes, and shows them nowhere else."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url, self._options = url, dict(options)
        self._mask = Mask(url, self._options)
        # By process. A fork must not use its parent's connection, nor close it by letting go of it.
        self._connections: dict[int, tuple[Any, str]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self._url, self._options)

    def path(self) -> str:
        """The URL as the file system spells it."""
        return self.ask(without_secrets(self._url), lambda _: self._connections[os.getpid()][1])

    def ask(self, name: str, request: Callable[[Any], Result]) -> Result:
        """`request(file_system)`, tried again if it fails in a way that may pass. An error names the file `name`."""
        for pause in (*_PAUSES, None):
            try:
                with self._mask.on_logs():
                    return request(self._connected())
            except Exception as error:
                failure, may_pass = self._explained(name, error)
            if not may_pass or pause is None:
                break
            time.sleep(pause)
        raise failure  # Outside the handler, so that the library's own error does not come along as its context.

    def _connected(self) -> Any:
        if (process := os.getpid()) not in self._connections:
            import fsspec

            options = self._options
            if self._is_s3():  # botocore would allow ten requests at once.
                pool = {"max_pool_connections": 2 * REQUESTS_AT_ONCE, **options.get("config_kwargs", {})}
                options = options | {"config_kwargs": pool}
            self._connections[process] = fsspec.core.url_to_fs(self._url, **options)
        return self._connections[process][0]

    def _is_s3(self) -> bool:
        return self._url.lower().startswith(("s3://", "s3a://"))

    def _explained(self, name: str, error: Exception) -> tuple[Exception, bool]:
        """Our error for the library's, and whether another try may help."""
        # fsspec reports a web server that cannot be reached, or that refuses, as a missing file.
        if isinstance(error, FileNotFoundError) and (inner := error.__cause__) and name.startswith("http"):
            error = error if getattr(inner, "status", None) in (404, 410) else inner  # type: ignore[assignment]
        cause = f"{type(error).__name__}: {self._mask(str(error))}".removesuffix(": ")
        if isinstance(error, FileNotFoundError):
            return MissingFileError(f"There is no {name}. Check the address."), False
        if isinstance(error, ImportError):
            remedy = "Run `pip install 'tonicdp[s3]'`." if self._is_s3() else "Install it."
            return MissingExtraError(f"{name} needs a package that fsspec does not bring ({cause}). {remedy}"), False
        is_refused = isinstance(error, PermissionError) or getattr(error, "status", None) in (401, 403)
        if is_refused or "credentials" in cause.lower():
            remedy = "Check your credentials, or pass them in storage_options=."
            return StoreError(f"The store refuses access to {name} ({cause}). {remedy}"), False
        if isinstance(error, ValueError | TypeError | NotImplementedError) and not isinstance(error, OSError):
            return StoreError(f"Could not open {name} ({cause}). Check the address and storage_options=."), False
        remedy = "Check the connection and the store, and try again."
        return StoreError(f"Could not read {name} in {len(_PAUSES) + 1} tries ({cause}). {remedy}"), True
