"""The base classes of the datasets whose samples are short recordings, as views of the package's own datasets."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tonicdp import datasets
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location, located
from tonicdp.batch import Rows
from tonicdp.compat._adapter import Adapter, Step
from tonicdp.compat.dataset import Dataset
from tonicdp.compat.download_utils import download_and_extract_archive, download_url
from tonicdp.datasets.base import variant_in
from tonicdp.pipes import Pipe
from tonicdp.pipes.plan import Request, plan_of
from tonicdp.transforms import NumpyAsType

#: The events' type in those of Tonic's datasets that do not use int64 for every field.
NARROW = np.dtype([("x", np.int16), ("y", np.int16), ("p", bool), ("t", np.int64)])


def integers(fields: str) -> np.dtype:
    """Return the structured type with an int64 field for each letter, in that order."""
    return np.dtype([(field, np.int64) for field in fields])


class _Listed(Pipe):
    """A pipe that follows a dataset's lists `data` and `targets`, which a program may edit at any time.

    Args:
        source: The recordings.
        length: Returns the number of samples.
        row: Returns the position in `source` of the sample at an index.
        label: Returns the label of the sample at an index.
    """

    def __init__(
        self, source: Pipe, length: Callable[[], int], row: Callable[[int], int], label: Callable[[int], Any]
    ) -> None:
        self.source = source
        self._length = length
        self._row = row
        self._label = label

    def __len__(self) -> int:
        return self._length()

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        index = self._position(index)
        return self.source[self._row(index)][0], self._label(index)

    def _read(self, request: Request) -> Rows:
        indices = request.indices.tolist()
        positions = np.array([self._row(index) for index in indices], np.int64)
        rows = plan_of(self.source).read(Request(positions, request.draws, request.timings))
        return Rows(rows.split().data, [(None, self._label(index)) for index in indices])

    def _calls_functions(self) -> bool:
        return plan_of(self.source).calls_functions

    def sample_name(self, index: int) -> str:
        return self.source.sample_name(self._row(index))


class _OfTheSplit:
    """The descriptor that makes `url` stand for `train_url` or `test_url`, and so on, unless it is assigned."""

    def __init__(self, *suffixes: str) -> None:
        self._suffixes = suffixes

    def __get__(self, dataset: Any, owner: type | None = None) -> Any:
        split = getattr(dataset, "_split", None)
        for suffix in self._suffixes:
            if hasattr(dataset, f"{split}_{suffix}"):
                return getattr(dataset, f"{split}_{suffix}")
        return ""


class _Files(NamedTuple):
    """Which files a dataset needs, and whether a download checks them."""

    root: Location
    split: str | None
    variant: Mapping[str, Any]
    verify: bool


class _Dataset(Adapter, Dataset):
    """Base class of the datasets that show one of ours, named by the class's keyword `ours`, as Tonic would.

    As in Tonic, files are checked when they are downloaded, unless `verify=` says otherwise. Samples follow the lists
    `data` and `targets`, which may be edited, cut or reordered.
    """

    dtype: ClassVar[np.dtype]
    ordering: ClassVar[Any]
    sensor_size: Any
    classes: Any
    url: Any = _OfTheSplit("url")
    filename: Any = _OfTheSplit("filename", "zip")
    file_md5: Any = _OfTheSplit("md5")
    folder_name: Any = _OfTheSplit("folder")
    _ours: ClassVar[type[datasets.EventDataset]]
    #: The type that Tonic gives the labels, if that is not `int`.
    _label_type: ClassVar[Any] = None
    #: The addresses that the class came with.
    _addresses: ClassVar[dict[str, str]]

    def __init_subclass__(cls, ours: type[datasets.EventDataset] | None = None) -> None:
        if ours is not None:
            cls._ours = ours
            cls.ordering = cls.dtype.names
            cls.sensor_size = vars(cls).get("sensor_size", ours.sensor_size)
            cls._addresses = {name: getattr(cls, name) for name in dir(cls) if name.endswith("url")}

    def _open(
        self,
        save_to: PathLike,
        split: str | None,
        steps: tuple[Step, Step, Step],
        *,
        download: bool,
        verify: bool | None,
        storage_options: Mapping[str, Any] | None,
        **own_arguments: Any,
    ) -> None:
        """Do the work of a constructor. `steps` are the three transforms, and `own_arguments` go to our dataset."""
        root = located(save_to, storage_options)
        # A program may override `_check_exists` and `download`, which take no arguments, as in Tonic.
        self._files = _Files(root, split, variant_in(self._ours, own_arguments), verify=verify is None or verify)
        if self._check_exists():
            verify_by_default = False
        elif download:
            self.download()
            has_our_download = inspect.getattr_static(self, "download") is _Dataset.download
            verify_by_default = has_our_download and not self._has_other_address()
        else:
            verify_by_default = True
        if verify is None:
            verify = verify_by_default
        ours = self._ours(root, split, download=False, verify=verify, **own_arguments)
        self._dataset = ours
        self._files = self._files._replace(split=ours.split_name, verify=True)

        pipe = self._as_tonics(ours)
        targets = pipe.targets.tolist()
        if self.dtype != integers("xytp"):
            pipe = pipe.map(NumpyAsType(self.dtype))
        super().__init__(pipe, *steps)
        self.targets = targets
        self.classes = getattr(self, "classes", ours.classes)

    def _as_tonics(self, ours: Pipe) -> Pipe:
        """Return our samples with Tonic's labels and coordinates. By default these are the same."""
        return ours

    @property
    def _split(self) -> str | None:
        return self._files.split

    @property
    def location_on_system(self) -> str:  # type: ignore[override]
        """The dataset's folder."""
        return str(self._ours.directory_in(self._files.root))

    def _check_exists(self) -> bool:
        return self._ours.is_downloaded(self._files.root, self._files.split, **self._files.variant)

    def _has_other_address(self) -> bool:
        """Return whether the program has changed `url` or `base_url`."""
        address = self.url or getattr(self, "base_url", "")
        return bool(address) and address not in self._addresses.values()

    def download(self) -> None:
        """Fetch what is missing: from this package's addresses or, if the program has changed `url`, from that."""
        if not self._has_other_address():
            files = self._files
            self._ours.download(files.root, files.split, verify=files.verify, **files.variant)
            return
        if not self.filename:
            raise ValueError(f"{self!r} has several files, so it takes no other address. Set TONICDP_MIRROR instead.")
        url = self.url
        if not url:
            url = getattr(self, "base_url", "")
            if url.endswith("/"):
                url += self.filename
        is_archive = self.filename.endswith((".zip", ".gz"))
        fetch: Any = download_and_extract_archive if is_archive else download_url
        fetch(url, self.location_on_system, filename=self.filename, md5=self.file_md5 or None)

    @functools.cached_property
    def data(self) -> list[str]:  # type: ignore[override]
        """The name of each sample. It is no path to open, as the files may lie in an archive."""
        return list(self._rows)

    @functools.cached_property
    def _rows(self) -> dict[str, int]:
        """The position in `pipe` of each name in `data`. Samples that share a file get their position in their name."""
        rows: dict[str, int] = {}
        for row in range(len(self.pipe)):
            name = self.pipe.sample_name(row)
            rows[f"{name} ({row})" if name in rows else name] = row
        return rows

    def _row(self, index: int) -> int:
        """Return the position in `pipe` of the sample at an index."""
        if "data" not in vars(self):  # It was never asked for, so it was not edited.
            return index
        name = self.data[index]
        if not isinstance(name, str) or name not in self._rows:
            raise ValueError(
                f"data[{index}] is {name!r}, which is none of {self!r}'s samples. For other files, subclass Dataset."
            )
        return self._rows[name]

    def _label(self, index: int) -> Any:
        label = self.targets[index]
        if self._label_type and type(label) is int:
            return self._label_type(label)
        return label

    def _samples(self) -> Pipe:
        return _Listed(self.pipe, self.__len__, self._row, self._label)

    def __len__(self) -> int:
        return len(self.data) if "data" in vars(self) else len(self.pipe)

    def cache_key(self) -> Sequence[int] | None:
        """Return the positions of the samples in `data`, if it was edited."""
        if "data" not in vars(self):
            return None
        rows = [self._row(index) for index in range(len(self))]
        return None if rows == list(range(len(self.pipe))) else rows


class Whole(_Dataset):
    """Base class of the datasets that have no splits."""

    def __init__(
        self,
        save_to: PathLike,
        transform: Step = None,
        target_transform: Step = None,
        transforms: Step = None,
        *,
        download: bool = True,
        verify: bool | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        steps = (transform, target_transform, transforms)
        self._open(save_to, None, steps, download=download, verify=verify, storage_options=storage_options)


class TrainOrTest(_Dataset):
    """Base class of the datasets whose split is chosen by `train`."""

    def __init__(
        self,
        save_to: PathLike,
        train: bool = True,
        transform: Step = None,
        target_transform: Step = None,
        transforms: Step = None,
        *,
        download: bool = True,
        verify: bool | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        steps = (transform, target_transform, transforms)
        self._open(
            save_to,
            self._set_train(train),
            steps,
            download=download,
            verify=verify,
            storage_options=storage_options,
        )

    def _set_train(self, train: bool) -> str:
        """Keep the argument `train` as an attribute, as Tonic does, and return the name of its split."""
        self.train = train
        return "train" if train else "test"
