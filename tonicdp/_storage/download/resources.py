"""The files that a dataset is published as, and how each gets onto the disk."""

import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import quote

from tqdm import tqdm

from tonicdp._storage.archives.listing import check_not_stand_in
from tonicdp._storage.download.checksums import Checksum, digest_of, hash_afresh
from tonicdp._storage.download.file_types import is_of_type
from tonicdp._storage.download.finding import extracted_in, is_present, path_in
from tonicdp._storage.download.gdrive import GDriveReader, drive_url
from tonicdp._storage.download.http import RETRIES, TIMEOUT, HttpReader
from tonicdp._storage.download.saving import HashChecker, Saver
from tonicdp._storage.files import PathLike, lock_for
from tonicdp._storage.masking import shown_address, with_shown_addresses
from tonicdp._storage.remote import Location, RemotePath, located
from tonicdp.errors import CorruptFileError, DownloadError, MissingFileError, TonicDPError


class Resource:
    """What the three kinds of resource share.

    Args:
        filename: Its name in the dataset's folder.
        sha256: Its published SHA-256.
        md5: Its published MD5, which is used only without a SHA-256.
        size: Its length in bytes, if that is published.
        published_as: What its host calls it, if not `filename`. A file that was fetched by hand is found under
            either name, in any letter case.
        extracted: A glob for the files or folders that it unpacks to, which a dataset accepts in its place.
            Of several, the first that matches counts.
        timeout: See `HttpReader`.
        retries: See `HttpReader`.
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
        self._names = [filename]
        if published_as is not None and published_as != name.name:
            self._names.append(name.with_name(published_as).as_posix())
        self.filename, self.sha256, self.md5, self.size = filename, sha256, md5, size
        self.extracted = (extracted,) if isinstance(extracted, str) else tuple(extracted)
        self._checksum = Checksum.best_of(sha256, md5)
        self.timeout, self.retries = timeout, retries

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.filename!r})"

    def is_available(self, directory: PathLike | RemotePath) -> bool:
        """Whether the file is there, or what it was extracted to."""
        return is_present(self, directory) or bool(extracted_in(self, directory))

    def fetch(
        self, directory: PathLike | RemotePath, *, download: bool = True, verify: bool = True, name: str | None = None
    ) -> Location:
        """The path of the file in `directory`: checked, and downloaded first if it is missing.

        A file that is there and wrong is reported, and left as it is. If `directory` is remote, nothing is
        downloaded or hashed.

        Args:
            name: The dataset's name under `TONICDP_MIRROR`; by default that of `directory`.
        """
        directory = located(directory)
        path = directory / self.filename
        if not is_present(self, directory):
            if isinstance(path, RemotePath):
                raise MissingFileError(
                    f"{path} is missing or empty, and nothing is downloaded to a remote store. {self._by_hand(path)}"
                )
            readers = readers_of(self, name or directory.name, self._names)
            if not download or not readers:
                if directory.name == directory.parent.name and is_present(self, directory.parent):
                    raise MissingFileError(
                        f"{path} is missing, but {directory.parent} has a file of that name. The root is the folder "
                        f"above the dataset's own, so pass {directory.parent.parent}."
                    )
                hint = " Or pass download=True." if readers else ""
                raise MissingFileError(f"{path} is missing or empty. {self._by_hand(path)}{hint}")
            try:
                with lock_for(path):
                    if not is_present(self, directory):  # Another process may have got it in the meantime.
                        self._download(readers, path, verify)
            except OSError as error:
                if isinstance(error, TonicDPError | FileExistsError):
                    raise
                raise DownloadError(
                    f"Could not write {path}: {error.strerror or error}. Make room there, or choose another root; "
                    "the download continues where it stopped."
                ) from None
        path = path_in(self, directory)
        if verify:
            self.check(path)
        return path

    def check(self, path: Location, *, afresh: bool = False) -> None:
        """Raise unless `path` is the published file, as far as can be told. A remote one is hashed only `afresh`."""
        if (checksum := self._checksum) is None or (isinstance(path, RemotePath) and not afresh):
            fault = self._fault_in(path, verify=True, thorough=afresh)
        else:
            kind = checksum.algorithm
            found = digest_of(path, kind) if isinstance(path, Path) and not afresh else hash_afresh(path, kind)
            fault = None if found == checksum.digest else checksum.mismatch(found)
        if fault:
            check_not_stand_in(path)
            raise CorruptFileError(
                f"{path} {fault}. It was left as it is. Move it away to get a fresh copy or, if it is a subset "
                "or was repacked, pass verify=False."
            )

    def _published_readers(self) -> list[HttpReader]:
        return []

    def _reader(self, kind: type[HttpReader], address: str) -> HttpReader:
        return kind(address, timeout=self.timeout, retries=self.retries, filename=self.filename)

    def _where_to_get(self) -> str:
        raise NotImplementedError

    def _by_hand(self, path: Location) -> str:
        published = PureWindowsPath(self._names[-1]).name
        or_as_published = f", or beside that as {published}" if published != path.name else ""
        return f"Fetch {published} by hand ({self._where_to_get()}) and put it at {path}{or_as_published}."

    def _download(self, readers: list[HttpReader], path: Path, verify: bool) -> None:
        checksum = self._checksum if verify else None
        causes = []
        for reader in readers:
            reader.size = self.size if verify else None
            if checksum is None:
                chain = Saver(
                    reader, lambda _: path, check=lambda partial: self._fault_in(partial, verify, thorough=True)
                )
            else:
                chain = Saver(HashChecker(reader, self.sha256, self.md5), lambda _: path)
            try:
                list(chain)
            except (DownloadError, CorruptFileError) as error:
                causes.append(f"\n  {error}")
                continue
            if verify and checksum is None:
                warnings.warn(
                    f"No checksum is published for {path.name}; only its length and type were checked.", stacklevel=3
                )
            return
        raise DownloadError(f"Could not download {path.name}:{''.join(causes)}\n{self._by_hand(path)}")

    def _fault_in(self, path: Location, verify: bool, thorough: bool) -> str | None:
        """What can be seen to be wrong without a hash."""
        if verify and self.size is not None and (size := path.stat().st_size) != self.size:
            return f"has {size:,} bytes, not the published {self.size:,}"
        suffix = Path(self.filename).suffix
        return None if is_of_type(path, suffix, thorough) else f"is not a whole {suffix} file"


class HttpResource(Resource):
    """A file at one address, or at several that are tried in turn. See `Resource` for the other arguments.

    Args:
        urls: One address, or several.
        public: They hold no secret, so the advice to fetch the file by hand may give them with their whole query.
    """

    def __init__(
        self,
        urls: str | Sequence[str],
        filename: str,
        sha256: str | None = None,
        md5: str | None = None,
        *,
        public: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(filename, sha256, md5, **options)
        self.urls = (urls,) if isinstance(urls, str) else tuple(urls)
        self._is_public = public

    def _published_readers(self) -> list[HttpReader]:
        return [self._reader(HttpReader, url) for url in self.urls]

    def _where_to_get(self) -> str:
        shown = self.urls if self._is_public else tuple(map(shown_address, self.urls))
        hidden = "" if shown == self.urls else ", with the credentials or query that are left out here"
        return f"in a browser, from {' or '.join(shown)}{hidden}"


class GDriveResource(Resource):
    """A file on Google Drive, by its id. See `Resource` for the other arguments.

    Args:
        id: The file's id, which is part of its sharing link.
    """

    def __init__(
        self, id: str, filename: str, sha256: str | None = None, md5: str | None = None, **options: Any
    ) -> None:
        super().__init__(filename, sha256, md5, **options)
        self.id = id

    def _published_readers(self) -> list[HttpReader]:
        return [self._reader(GDriveReader, self.id)]

    def _where_to_get(self) -> str:
        return f"in a browser, from {shown_address(drive_url(self.id))}"


class ManualResource(Resource):
    """A file that a person has to fetch, unless `TONICDP_MIRROR` has it. See `Resource` for the other arguments.

    Args:
        instructions: Where and how to get it, as words for an error message.
    """

    def __init__(
        self, instructions: str, filename: str, sha256: str | None = None, md5: str | None = None, **options: Any
    ) -> None:
        super().__init__(filename, sha256, md5, **options)
        self.instructions = instructions

    def _where_to_get(self) -> str:
        return with_shown_addresses(self.instructions)


def readers_of(resource: Resource, name: str, filenames: Sequence[str] = ()) -> list[HttpReader]:
    """A reader for each address, in the order to try them. A mirror may keep the file under any of `filenames`."""
    if mirror := os.environ.get("TONICDP_MIRROR"):
        return [
            resource._reader(HttpReader, _below(mirror, f"{name}/{each}")) for each in filenames or [resource.filename]
        ]
    return resource._published_readers()


def _below(mirror: str, path: str) -> str:
    """The mirror's query, which may hold its token, stays at the end."""
    address, query = mirror, ""
    if found := re.search(r"\?[^@]*$", mirror):  # A question mark before an @ is part of a password.
        address, query = mirror[: found.start()], found[0]
    return f"{address.rstrip('/')}/{quote(path)}{query}"


def checksum_of(resource: Resource) -> Checksum | None:
    return resource._checksum


def summary_of(resource: Resource) -> str:
    size = "size not published" if resource.size is None else tqdm.format_sizeof(resource.size, "B")
    check = resource._checksum.label if resource._checksum else "no checksum"
    return f"{' or '.join(resource._names)}, {size}, {check}{', by hand' * isinstance(resource, ManualResource)}"
