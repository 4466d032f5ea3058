"""What the classification datasets share."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from tonicdp import datasets
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import located
from tonicdp.batch import Rows
from tonicdp.compat._adapter import Adapter, Step
from tonicdp.compat.dataset import Dataset
from tonicdp.compat.download_utils import download_and_extract_archive, download_url
from tonicdp.pipes import Pipe
from tonicdp.pipes.plan import Request, plan_of
from tonicdp.transforms import NumpyAsType

NARROW = np.dtype([("x", np.int16), ("y", np.int16), ("p", bool), ("t", np.int64)])


def integers(fields: str) -> np.dtype:
    return np.dtype([(field, np.int64) for field in fields])


class _Listed(Pipe):
    """The recordings in the source's `row` of each index, with the `label` of that index. All three may change."""

    def __init__(
        self, source: Pipe, length: Callable[[], int], row: Callable[[int], int], label: Callable[[int], Any]
    ) -> None:
        self.source, self._length, self._row, self._label = source, length, row, label

    def __len__(self) -> int:
        return self._length()

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        index = self._position(index)
        return self.source[self._row(index)][0], self._label(index)

    def _read(self, request: Request) -> Rows:
        indices = request.indices.tolist()
        positions = np.array(list(map(self._row, indices)), np.int64)
        rows = plan_of(self.source).read(Request(positions, request.draws, request.timings))
        return Rows(rows.split().data, [(None, self._label(index)) for index in indices])

    def _calls_functions(self) -> bool:
        return plan_of(self.source).calls_functions

    def sample_name(self, index: int) -> str:
        return self.source.sample_name(self._row(index))


class _OfTheSplit:
    """`url` is `train_url` or `test_url`, and so on, unless it is assigned."""

    def __init__(self, *suffixes: str) -> None:
        self._suffixes = suffixes

    def __get__(self, dataset: Any, kind: type | None = None) -> Any:
        names = [f"{getattr(dataset, '_split', None)}_{suffix}" for suffix in self._suffixes]
        return next((getattr(dataset, name) for name in names if hasattr(dataset, name)), "")


class _Dataset(Adapter, Dataset):
    """As in Tonic, files are checked when they are downloaded, unless `verify=` says otherwise.

    Samples follow the lists `data` and `targets`, which may be edited, cut or reordered.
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
    _label_type: ClassVar[Any] = None
    #: The addresses that the class came with.
    _addresses: ClassVar[dict[str, str]]

    def __init_subclass__(cls, ours: type[datasets.EventDataset] | None = None) -> None:
        if ours is not None:
            cls._ours, cls.ordering = ours, cls.dtype.names
            cls.sensor_size = vars(cls).get("sensor_size", ours.sensor_size)
            cls._addresses = {name: getattr(cls, name) for name in dir(cls) if name.endswith("url")}

    def _open(self, save_to: PathLike, split: str | None, steps: tuple[Step, Step, Step], **options: Any) -> None:
        root = located(save_to, options.pop("storage_options", None))
        self._opening = root, split, options
        if self._check_exists():
            options = {"download": False, "verify": False} | options
        elif options.get("download", True):
            self.download()
            is_ours = inspect.getattr_static(self, "download") is _Dataset.download and not self._has_other_address()
            options = {"verify": is_ours} | options | {"download": False}
        ours = self._ours(root, split, **options)
        del self._opening
        pipe = self._as_tonics(ours)
        super().__init__(pipe if self.dtype == integers("xytp") else pipe.map(NumpyAsType(self.dtype)), *steps)
        self._dataset, self.targets = ours, pipe.targets.tolist()
        self.classes = getattr(self, "classes", ours.classes)

    def _as_tonics(self, ours: Pipe) -> Pipe:
        return ours

    @property
    def _place(self) -> tuple[Any, str | None, dict[str, Any]]:
        return vars(self).get("_opening") or (self._dataset.root, self._dataset.split_name, {})

    @property
    def _split(self) -> str | None:
        return self._place[1]

    @property
    def location_on_system(self) -> str:  # type: ignore[override]
        return str(self._ours.directory_in(self._place[0]))

    def _check_exists(self) -> bool:
        return self._ours.is_downloaded(*self._place[:2])

    def _has_other_address(self) -> bool:
        own = self.url or getattr(self, "base_url", "")
        return bool(own) and (own not in self._addresses.values())

    def download(self) -> None:
        """Fetch what is missing: from this package's addresses or, if the program has changed `url`, from that."""
        root, split, options = self._place
        if not self._has_other_address():
            self._ours.download(root, split, verify=options.get("verify", True))
        elif not self.filename:
            raise ValueError(f"{self!r} has several files, so it takes no other address. Set TONICDP_MIRROR instead.")
        else:
            base = getattr(self, "base_url", "")
            url = self.url or (base + self.filename if base.endswith("/") else base)
            is_archive = self.filename.endswith((".zip", ".gz"))
            fetch: Any = download_and_extract_archive if is_archive else download_url
            fetch(url, self.location_on_system, filename=self.filename, md5=self.file_md5 or None)

    @functools.cached_property
    def data(self) -> list[str]:  # type: ignore[override]
        """The name of each sample. It is no path to open, as the files may lie in an archive."""
        return list(self._rows)

    @functools.cached_property
    def _rows(self) -> dict[str, int]:
        rows: dict[str, int] = {}
        for row in range(len(self.pipe)):
            name = self.pipe.sample_name(row)
            rows[f"{name} ({row})" if name in rows else name] = row
        return rows

    def _row(self, index: int) -> int:
        if "data" not in vars(self):
            return index
        if (row := self._rows.get(name) if isinstance(name := self.data[index], str) else None) is None:
            raise ValueError(
                f"data[{index}] is {name!r}, which is none of {self!r}'s samples. For other files, subclass Dataset."
            )
        return row

    def _label(self, index: int) -> Any:
        label = self.targets[index]
        return self._label_type(label) if self._label_type and type(label) is int else label

    def __len__(self) -> int:
        return len(vars(self).get("data", self.pipe))

    def _samples(self) -> Pipe:
        return _Listed(self.pipe, self.__len__, self._row, self._label)

    def cache_key(self) -> Sequence[int] | None:
        """The samples that `data` has, if it was edited."""
        if "data" not in vars(self):
            return None
        rows = list(map(self._row, range(len(self))))
        return None if rows == list(range(len(self.pipe))) else rows


class Whole(_Dataset):
    def __init__(
        self,
        save_to: PathLike,
        transform: Step = None,
        target_transform: Step = None,
        transforms: Step = None,
        **options: Any,
    ) -> None:
        self._open(save_to, None, (transform, target_transform, transforms), **options)


class TrainOrTest(_Dataset):
    def __init__(
        self,
        save_to: PathLike,
        train: bool = True,
        transform: Step = None,
        target_transform: Step = None,
        transforms: Step = None,
        **options: Any,
    ) -> None:
        self.train = train
        self._open(save_to, "train" if train else "test", (transform, target_transform, transforms), **options)
