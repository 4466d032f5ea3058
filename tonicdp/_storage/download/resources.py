"""The files that a dataset is published as: where each is in the dataset's folder, and how it gets there."""

import functools
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import quote

from tqdm import tqdm

from tonicdp._storage.checksum import Checksum
from tonicdp._storage.download.checksums import digest_of, hash_afresh, is_of_type
from tonicdp._storage.download.http import RETRIES, TIMEOUT, GDriveReader, HttpReader, drive_url
from tonicdp._storage.download.saving import HashChecker, Saver
from tonicdp._storage.files import PathLike, lock_for
from tonicdp._storage.masking import shown_url, with_shown_urls
from tonicdp._storage.placeholders import refuse_placeholder_file
from tonicdp._storage.remote import Location, RemotePath, at_once, located
from tonicdp.errors import CorruptFileError, DownloadError, MissingFileError, TonicDPError

# Where SpikingJelly keeps archives, and what they unpack to. They count only if the dataset's folder has neither.
DOWNLOADED = "download"
EXTRACTED = "extract"


class Resource:
    """Base class of the files that a dataset is published as.

    Args:
        filename: Its name in the dataset's folder.
        sha256: Its published SHA-256.
        md5: Its published MD5, which is used only without a SHA-256.
        size: Its length in bytes, if that is published.
        published_as: What its host calls it, if not `filename`. A file that was fetched by hand is found under
            either name, in any letter case.
        extracted: A glob for the files or folders that it unpacks to, which a dataset accepts in its place.
            Of several, the first that matches counts.
        timeout: The seconds to wait for a connection, or for more data.
        retries: How often to try again, in a row, without getting any further.
    """

    def __init__(
        self,
        filename: str,
        sha256: str | None = None,
        md5: str | None = None,
        *,
        size: int | None = None,
        published_as: str | None = None,
        extracted: str | Sequence[str] = (),
        timeout: float = TIMEOUT,
        retries: int = RETRIES,
    ) -> None:
        name = PureWindowsPath(filename)
        if name.anchor or ".." in name.parts or not name.parts:
            raise ValueError(f"filename must lie inside the dataset's folder, not be {filename!r}.")
        #: The names that the file may have. The last is its host's.
        self._names = [filename]
        if published_as is not None and published_as != name.name:
            self._names.append(name.with_name(published_as).as_posix())
        self.filename = filename
        self.sha256 = sha256
        self.md5 = md5
        self.size = size
        self.extracted = (extracted,) if isinstance(extracted, str) else tuple(extracted)
        self.timeout = timeout
        self.retries = retries
        self._checksum = Checksum.best_of(sha256, md5)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.filename!r})"

    def is_available(self, directory: PathLike | RemotePath) -> bool:
        """Return whether the file is there, or what it was extracted to.

        Args:
            directory: The dataset's folder, or its URL.
        """
        return is_present(self, directory) or bool(extracted_in(self, directory))

    def fetch(
        self,
        directory: PathLike | RemotePath,
        *,
        download: bool = True,
        verify: bool = True,
        name: str | None = None,
    ) -> Location:
        """Return the path of the file in `directory`: checked, and downloaded first if it is missing.

        A file that is there and wrong is reported, and left as it is.

        Args:
            directory: The dataset's folder. If it is a URL, nothing is downloaded, and the file is hashed only
                when it is fetched whole, as it is to be unpacked.
            download: Whether a missing file may be downloaded. If not, it is an error.
            verify: Whether to check the file against its published checksum or size.
            name: The dataset's name under `TONICDP_MIRROR`; by default that of `directory`.
        """
        directory = located(directory)
        if not is_present(self, directory):
            path = directory / self.filename
            if isinstance(path, RemotePath):
                raise MissingFileError(
                    f"{path} is missing or empty, and nothing is downloaded to a remote store. {self._by_hand(path)}"
                )
            readers = readers_of(self, name or directory.name, self._names)
            if not download or not readers:
                raise self._missing_from(directory, can_download=bool(readers))
            try:
                with lock_for(path):
                    if not is_present(self, directory):  # Another process may have got it in the meantime.
                        self._download(readers, path, verify)
            except (TonicDPError, FileExistsError):
                raise
            except OSError as error:
                raise DownloadError(
                    f"Could not write {path}: {error.strerror or error}. Make room there, or choose another root; "
                    "the download continues where it stopped."
                ) from None
        path = path_in(self, directory)
        if verify:
            self.check(path)
            if isinstance(path, RemotePath):
                path._checksum = self._checksum
        return path

    def check(self, path: Location, *, afresh: bool = False) -> None:
        """Raise a `CorruptFileError` unless `path` is the published file, as far as can be told.

        Args:
            path: The file to check.
            afresh: Read the whole file, even if its hash is remembered. A remote file is hashed only then.
        """
        checksum = self._checksum
        if checksum is None or (isinstance(path, RemotePath) and not afresh):
            fault = self._fault_in(path, verify=True, thorough=afresh)
        else:
            if isinstance(path, Path) and not afresh:
                found = digest_of(path, checksum.algorithm)
            else:
                found = hash_afresh(path, checksum.algorithm)
            fault = None if found == checksum.digest else checksum.mismatch(found)
        if fault:
            refuse_placeholder_file(path)
            raise CorruptFileError(
                f"{path} {fault}. It was left as it is. Move it away to get a fresh copy or, if it is a subset "
                "or was repacked, pass verify=False."
            )

    def _published_readers(self) -> list[HttpReader]:
        """Return a reader for each place where the file is published."""
        return []

    def _where_to_get(self) -> str:
        """Return the words that tell a person where the file is."""
        raise NotImplementedError

    def _reader(self, kind: type[HttpReader], url: str) -> HttpReader:
        return kind(url, timeout=self.timeout, retries=self.retries, filename=self.filename)

    def _missing_from(self, directory: Location, can_download: bool) -> MissingFileError:
        path = directory / self.filename
        if directory.name == directory.parent.name and is_present(self, directory.parent):
            return MissingFileError(
                f"{path} is missing, but {directory.parent} has a file of that name. The root is the folder "
                f"above the dataset's own, so pass {directory.parent.parent}."
            )
        hint = " Or pass download=True." if can_download else ""
        return MissingFileError(f"{path} is missing or empty. {self._by_hand(path)}{hint}")

    def _by_hand(self, path: Location) -> str:
        """Return the advice to fetch the file by hand."""
        published = PureWindowsPath(self._names[-1]).name
        or_as_published = f", or beside that as {published}" if published != path.name else ""
        advice = f"Fetch {published} by hand ({self._where_to_get()}) and put it at {path}{or_as_published}."
        others = self._other_forms()
        if others:
            advice += f" In its place, the dataset's folder may hold {' or '.join(others)}."
        return advice

    def _other_forms(self) -> list[str]:
        """Return the globs of `extracted`, less those that only look for a name that is known in deeper folders."""
        known = {self.filename}
        forms = []
        for pattern in self.extracted:
            name = re.sub(r"^(\*+/)+", "", pattern)
            if name not in known:
                known.add(name)
                forms.append(pattern)
        return forms

    def _download(self, readers: list[HttpReader], path: Path, verify: bool) -> None:
        """Save the file from the first reader that gives it whole."""
        checksum = self._checksum if verify else None
        causes = ""
        for reader in readers:
            reader.size = self.size if verify else None
            if checksum is None:
                check = functools.partial(self._fault_in, verify=verify, thorough=True)
                saver = Saver(reader, lambda _: path, check=check)
            else:
                saver = Saver(HashChecker(reader, self.sha256, self.md5), lambda _: path)
            try:
                list(saver)
            except (DownloadError, CorruptFileError) as error:
                causes += f"\n  {error}"
                continue
            if verify and checksum is None:
                warnings.warn(
                    f"No checksum is published for {path.name}; only its length and type were checked.", stacklevel=3
                )
            return
        raise DownloadError(f"Could not download {path.name}:{causes}\n{self._by_hand(path)}")

    def _fault_in(self, path: Location, verify: bool, thorough: bool) -> str | None:
        """Return what can be seen to be wrong with the file without a hash, if anything."""
        if verify and self.size is not None:
            size = path.stat().st_size
            if size != self.size:
                return f"has {size:,} bytes, not the published {self.size:,}"
        suffix = Path(self.filename).suffix
        if not is_of_type(path, suffix, thorough):
            return f"is not a whole {suffix} file"
        return None


class HttpResource(Resource):
    """A file at one URL, or at several that are tried in turn.

    Args:
        urls: One URL, or several.
        filename: Its name in the dataset's folder.
        sha256: Its published SHA-256.
        md5: Its published MD5, which is used only without a SHA-256.
        public: The URLs hold no secret, so the advice to fetch the file by hand may give them with their whole query.
        size: Its length in bytes, if that is published.
        published_as: What its host calls it, if not `filename`. A file that was fetched by hand is found under
            either name, in any letter case.
        extracted: A glob for the files or folders that it unpacks to, which a dataset accepts in its place.
            Of several, the first that matches counts.
        timeout: The seconds to wait for a connection, or for more data.
        retries: How often to try again, in a row, without getting any further.
    """

    def __init__(
        self,
        urls: str | Sequence[str],
        filename: str,
        sha256: str | None = None,
        md5: str | None = None,
        *,
        public: bool = False,
        size: int | None = None,
        published_as: str | None = None,
        extracted: str | Sequence[str] = (),
        timeout: float = TIMEOUT,
        retries: int = RETRIES,
    ) -> None:
        super().__init__(
            filename,
            sha256,
            md5,
            size=size,
            published_as=published_as,
            extracted=extracted,
            timeout=timeout,
            retries=retries,
        )
        self.urls = (urls,) if isinstance(urls, str) else tuple(urls)
        self._is_public = public

    def _published_readers(self) -> list[HttpReader]:
        return [self._reader(HttpReader, url) for url in self.urls]

    def _where_to_get(self) -> str:
        shown = self.urls if self._is_public else tuple(shown_url(url) for url in self.urls)
        hidden = "" if shown == self.urls else ", with the credentials or query that are left out here"
        return f"in a browser, from {' or '.join(shown)}{hidden}"


class GDriveResource(Resource):
    """A file on Google Drive.

    Args:
        id: The file's id, which is part of its sharing link.
        filename: Its name in the dataset's folder.
        sha256: Its published SHA-256.
        md5: Its published MD5, which is used only without a SHA-256.
        size: Its length in bytes, if that is published.
        published_as: What its host calls it, if not `filename`. A file that was fetched by hand is found under
            either name, in any letter case.
        extracted: A glob for the files or folders that it unpacks to, which a dataset accepts in its place.
            Of several, the first that matches counts.
        timeout: The seconds to wait for a connection, or for more data.
        retries: How often to try again, in a row, without getting any further.
    """

    def __init__(
        self,
        id: str,
        filename: str,
        sha256: str | None = None,
        md5: str | None = None,
        *,
        size: int | None = None,
        published_as: str | None = None,
        extracted: str | Sequence[str] = (),
        timeout: float = TIMEOUT,
        retries: int = RETRIES,
    ) -> None:
        super().__init__(
            filename,
            sha256,
            md5,
            size=size,
            published_as=published_as,
            extracted=extracted,
            timeout=timeout,
            retries=retries,
        )
        self.id = id

    def _published_readers(self) -> list[HttpReader]:
        return [self._reader(GDriveReader, self.id)]

    def _where_to_get(self) -> str:
        return f"in a browser, from {shown_url(drive_url(self.id))}"


class ManualResource(Resource):
    """A file that a person has to fetch, unless `TONICDP_MIRROR` has it.

    Args:
        instructions: Where and how to get it, as words for an error message.
        filename: Its name in the dataset's folder.
        sha256: Its published SHA-256.
        md5: Its published MD5, which is used only without a SHA-256.
        size: Its length in bytes, if that is published.
        published_as: What its host calls it, if not `filename`. A file that was fetched by hand is found under
            either name, in any letter case.
        extracted: A glob for the files or folders that it unpacks to, which a dataset accepts in its place.
            Of several, the first that matches counts.
        timeout: The seconds to wait for a connection, or for more data.
        retries: How often to try again, in a row, without getting any further.
    """

    def __init__(
        self,
        instructions: str,
        filename: str,
        sha256: str | None = None,
        md5: str | None = None,
        *,
        size: int | None = None,
        published_as: str | None = None,
        extracted: str | Sequence[str] = (),
        timeout: float = TIMEOUT,
        retries: int = RETRIES,
    ) -> None:
        super().__init__(
            filename,
            sha256,
            md5,
            size=size,
            published_as=published_as,
            extracted=extracted,
            timeout=timeout,
            retries=retries,
        )
        self.instructions = instructions

    def _where_to_get(self) -> str:
        return with_shown_urls(self.instructions)


def readers_of(resource: Resource, name: str, filenames: Sequence[str] = ()) -> list[HttpReader]:
    """Return a reader for each URL, in the order to try them.

    `TONICDP_MIRROR` replaces the published URLs. It keeps the file in the folder `name`, under any of `filenames`.
    """
    mirror = os.environ.get("TONICDP_MIRROR")
    if not mirror:
        return resource._published_readers()
    urls = [_url_below(mirror, f"{name}/{filename}") for filename in filenames or [resource.filename]]
    return [resource._reader(HttpReader, url) for url in urls]


def _url_below(mirror: str, path: str) -> str:
    """Return the URL of a path on the mirror. The mirror's query, which may hold its token, stays at the end."""
    match = re.search(r"\?[^@]*$", mirror)  # A question mark before an @ is part of a password.
    query = match[0] if match else ""
    base = mirror.removesuffix(query).rstrip("/")
    return f"{base}/{quote(path)}{query}"


def summary_of(resource: Resource) -> str:
    """Return a line with the file's names, its size and how it is checked."""
    size = "size not published" if resource.size is None else tqdm.format_sizeof(resource.size, "B")
    check = resource._checksum.label if resource._checksum else "no checksum"
    parts = [" or ".join(resource._names), size, check]
    if isinstance(resource, ManualResource):
        parts.append("by hand")
    return ", ".join(parts)


def path_in(resource: Resource, directory: PathLike | RemotePath) -> Location:
    """Return where the file is in a dataset's folder or, if it is missing, where it belongs."""
    directory = located(directory)
    path = _file_directly_in(resource, directory)
    if path is not None:
        return path
    path = _file_directly_in(resource, directory / DOWNLOADED)
    if path is not None and not _extracted_directly_in(resource, directory):
        return path
    return directory / resource.filename


def is_present(resource: Resource, directory: PathLike | RemotePath) -> bool:
    """Return whether the file is there. An empty one does not count: Tonic leaves that when a host turns it away."""
    return _has_content(path_in(resource, directory))


def extracted_in(resource: Resource, directory: PathLike | RemotePath) -> list[Location]:
    """Return the files or folders that the file was extracted to, if any."""
    directory = located(directory)
    paths = _extracted_directly_in(resource, directory)
    if paths or not resource.extracted or _file_directly_in(resource, directory):
        return paths
    for folder in (EXTRACTED, DOWNLOADED):
        paths = _extracted_directly_in(resource, directory / folder)
        if paths:
            return paths
    return []


def _file_directly_in(resource: Resource, directory: Location) -> Location | None:
    """Return the file under one of its names, in any letter case, if it is there."""
    usual = directory / resource.filename
    if _has_content(usual):
        return usual
    exact = [directory / name for name in resource._names]
    spellings = {path.name.casefold() for path in exact}
    in_any_case = sorted(path for path in usual.parent.glob("*") if path.name.casefold() in spellings)
    for path in exact + in_any_case:
        if _has_content(path):
            return path
    return None


def _extracted_directly_in(resource: Resource, directory: Location) -> list[Location]:
    """Return the matches of the first of the resource's globs that finds anything that is not empty."""
    for pattern in resource.extracted:
        matches: list[Any] = sorted(directory.glob(pattern))
        if isinstance(directory, RemotePath):
            are_filled = at_once(_holds_anything, matches)
        else:
            are_filled = [_holds_anything(path) for path in matches]
        paths = [path for path, is_filled in zip(matches, are_filled, strict=True) if is_filled]
        if paths:
            return paths
    return []


def _holds_anything(path: Location) -> bool:
    return any(path.iterdir()) if path.is_dir() else _has_content(path)


def _has_content(path: Location) -> bool:
    return path.is_file() and path.stat().st_size > 0
