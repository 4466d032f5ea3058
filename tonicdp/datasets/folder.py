"""A user's own recordings as a dataset."""

from typing import Any

import numpy as np

from tonicdp import _checks
from tonicdp._checks import SensorSize
from tonicdp._storage import PathLike, absolute
from tonicdp.errors import CorruptFileError, MissingFileError, TruncatedFileError, naming
from tonicdp.events import admit
from tonicdp.io import decode_events
from tonicdp.io.formats import SUFFIXES, check_options, warn_of_cut
from tonicdp.pipes import FileOpener, FileReader, FolderLister, Index, Pipe, ZipArchiveLoader

_RECORDING = rf"(?i:(?!(?:readme|licen[cs]e|notes?|labels?)\.)[^/]+\.(?:{'|'.join(SUFFIXES)}))"


class EventFolder(Pipe):
    """Recordings in any supported format, filed as `<class>/<recording>` in a folder or a ZIP archive.

    Classes are in sorted order, and samples in order of name. Files with an unknown suffix are passed over,
    and so are those called README, LICENSE, notes or labels.

    Args:
        sensor_size: If it is given, an event off the sensor is an error that names its file.
        allow_truncated: Take the whole events of a recording that ends in mid-record, with a warning.
        options: `format`, `time_unit` and `columns`, as for `io.read_events`.
    """

    def __init__(
        self, path: PathLike, sensor_size: SensorSize | None = None, *, allow_truncated: bool = False, **options: Any
    ) -> None:
        self.path = absolute(path)
        self.sensor_size = None if sensor_size is None else _checks.sensor_size(sensor_size)
        self.allow_truncated, self.options = allow_truncated, options
        check_options(**options)
        if not self.path.exists():
            raise MissingFileError(f"{self.path} is neither a folder nor a ZIP archive. Check the path.")
        listing = FolderLister(self.path) if self.path.is_dir() else ZipArchiveLoader(FileOpener(self.path))
        index = Index(listing, rf"[^/]+/{_RECORDING}")
        if len(index) == 0:
            raise CorruptFileError(
                f"{self.path} holds no recording. File them as <class>/<recording>, with a suffix such as "
                f"{', '.join(SUFFIXES)}."
            )
        self._check_depth([member.name for member, _ in index])
        self.source = FileReader(index)

    def _check_depth(self, names: list[str]) -> None:
        """The classes lie side by side, though zipping a folder may have put them one level down."""
        above = {name.rsplit("/", 2)[0] if name.count("/") > 1 else "": name for name in names}
        if len(above) > 1:
            first, second, *_ = above.values()
            raise CorruptFileError(
                f"The classes in {self.path} are unclear, as {first} and {second} are not in neighbouring folders. "
                "File each as <class>/<recording>, or open one of the inner folders."
            )

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        data, label = self.source[index]
        with naming(name := self.sample_name(index)):
            try:
                events = decode_events(data, name, **self.options)
            except TruncatedFileError as error:
                if not self.allow_truncated:
                    raise TruncatedFileError(f"{error} Or pass allow_truncated=True.") from None
                warn_of_cut(name, error)
                events = error.events
            return admit(events, self.sensor_size)[0], label
