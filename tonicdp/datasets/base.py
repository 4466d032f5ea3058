"""What every dataset does: choose a split, find its files, and apply the user's transforms."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from tonicdp import _checks
from tonicdp._checks import SensorSize
from tonicdp._datapipes import IterDataPipe
from tonicdp._storage import PathLike, absolute
from tonicdp.errors import CorruptFileError
from tonicdp.pipes import FileOpener, FolderLister, Pipe, ZipArchiveLoader
from tonicdp.pipes.pipe import function_text
from tonicdp.pipes.resources import Resource
from tonicdp.transforms import Transform


class EventDataset(Pipe):
    """The base of the datasets. A subclass declares the facts below and defines `build`.

    Args:
        root: The dataset's files are in `<root>/<class name>/`.
        split: One of `splits`; by default the first.
        train: `True` stands for `split="train"`, and `False` for `split="test"`.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
    """

    #: Each split's published number of samples, or `None` where that is not known for sure.
    splits: ClassVar[Mapping[str, int | None]] = {"all": None}
    #: The files of each split.
    resources: ClassVar[Mapping[str, Sequence[Resource]]] = {}
    #: The folder that a split's archive unpacks to. Where only that is present, it is read instead.
    extracted: ClassVar[Mapping[str, str]] = {}
    #: The folder below the root; by default the name of the class that declares the splits.
    folder: ClassVar[str] = ""
    #: (width, height, polarities), or `None` if it varies.
    sensor_size: SensorSize | None = None
    citation: ClassVar[str] = ""
    licence: ClassVar[str] = ""

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        # A user's subclass of NMNIST still reads NMNIST's files.
        if "folder" not in vars(cls) and ("splits" in vars(cls) or not cls.folder):
            cls.folder = cls.__name__

    def __init__(
        self,
        root: PathLike,
        split: str | None = None,
        *,
        train: bool | None = None,
        download: bool = True,
        verify: bool = True,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
    ) -> None:
        self.root = absolute(root)
        self.split_name = self._choose_split(split, train)
        self._download, self._verify = download, verify

        chain = self.build()
        self._check_length(len(chain))
        if transform is not None:
            chain = chain.map(transform, input_col=None if isinstance(transform, Transform) else 0)
        if target_transform is not None:
            chain = chain.map(target_transform, input_col=1)
        if transforms is not None:
            chain = chain.map(_OnPair(transforms))
        self.source = chain

    def build(self) -> Pipe:
        """The chain that gives this split's `(events, target)` samples, with events sorted by time."""
        raise NotImplementedError

    @property
    def directory(self) -> Path:
        return self.root / self.folder

    def files(self) -> list[Path]:
        """This split's files, checked."""
        return [resource.fetch(self.directory, verify=self._verify) for resource in self.resources[self.split_name]]

    def members(self) -> IterDataPipe[Any]:
        """A listing of this split's archives or, if only that is there, of its extracted folder."""
        archived = all(resource.is_present(self.directory) for resource in self.resources[self.split_name])
        folder = self.extracted.get(self.split_name)
        if not archived and folder is not None and (self.directory / folder).is_dir():
            return FolderLister(self.directory, folder)
        return ZipArchiveLoader(FileOpener(self.files()))

    def __getitem__(self, index: int) -> Any:
        return self.source[index]

    @classmethod
    def _choose_split(cls, split: str | None, train: bool | None) -> str:
        if train is not None:
            _checks.one_of("train", train, (True, False))
            implied = "train" if train else "test"
            if split not in (None, implied):
                raise ValueError(f"split={split!r} contradicts train={train}. Give only one of them.")
            split = implied
        split = next(iter(cls.splits)) if split is None else split
        _checks.one_of(f"The split of {cls.__name__}", split, tuple(cls.splits))
        return split

    def _check_length(self, length: int) -> None:
        published = self.splits[self.split_name]
        if length == 0:
            raise CorruptFileError(
                f"The files in {self.directory} hold no sample of the {self.split_name!r} split. "
                "Check that they are this dataset's, in its published layout."
            )
        if self._verify and published is not None and length != published:
            raise CorruptFileError(
                f"{self.directory} holds {length:,} samples of the {self.split_name!r} split, not the published "
                f"{published:,}. Move the incomplete files away or, to use a subset, pass verify=False."
            )

    def _samples(self, indices: Sequence[int], defer: bool) -> Iterator[Any]:
        return self.source._samples(indices, defer)

    def _describe(self) -> str:
        return f"{type(self).__name__}({self.split_name!r})"


class _OnPair:
    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self.function = function

    def __call__(self, sample: tuple[Any, Any]) -> Any:
        return tuple(self.function(*sample))

    def __repr__(self) -> str:
        return function_text(self.function, None)
