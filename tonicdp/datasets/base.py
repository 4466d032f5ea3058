"""What every dataset does: choose a split, find its files, and apply the user's transforms."""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tonicdp._base import checks
from tonicdp._base.datapipes import IterDataPipe
from tonicdp._storage.download.finding import path_in
from tonicdp._storage.download.resources import Resource, checksum_of
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location, RemotePath, located
from tonicdp.datasets.files import locate_all, members_of
from tonicdp.datasets.sensor import DeclaredSensor
from tonicdp.errors import CorruptFileError
from tonicdp.pipes import Pipe
from tonicdp.pipes.ops.mapper import map_data
from tonicdp.pipes.pipe import Through, declare, facts_of, function_text
from tonicdp.transforms.targets import checked_kinds

_REPORTS_DIFFER_BY = 0.05


def _taking_save_to(constructor: Callable[..., None]) -> Any:
    """Tonic's programs call the root `save_to`."""

    @functools.wraps(constructor)
    def construct(self: Any, *arguments: Any, **keywords: Any) -> None:
        if "save_to" in keywords:
            if arguments or "root" in keywords:
                raise TypeError("save_to is another name for root. Give only one of them.")
            keywords["root"] = keywords.pop("save_to")
        constructor(self, *arguments, **keywords)

    return construct


class EventDataset(Pipe):
    """The base of the datasets. A subclass declares the facts below and defines `build`.

    Args:
        root: The dataset's files are in `<root>/<class name>/`. It may be a URL, such as `s3://bucket/data`, which
            is only read. As in Tonic, it may be given as `save_to`.
        split: One of `splits`; by default the first.
        train: `True` stands for `split="train"`, and `False` for `split="test"`.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    #: Each split's published number of samples, or `None` where that is not known for sure.
    splits: ClassVar[Mapping[str, int | None]] = {"all": None}
    #: Numbers of samples that are reported but unconfirmed. Far fewer give a warning, and never an error.
    reported_counts: ClassVar[Mapping[str, int]] = {}
    #: Each split's published number of classes that have samples. A copy with another number is refused.
    published_classes: ClassVar[Mapping[str, int]] = {}
    #: The class names, if they are known without the files.
    known_classes: ClassVar[Sequence[str]] = ()
    #: Its group in `tonicdp list`: "objects", "actions", "speech", "scenes", "neural", or a heading of your own.
    task: ClassVar[str] = "Other"
    #: The files of each split.
    resources: ClassVar[Mapping[str, Sequence[Resource]]] = {}
    #: The folder below the root; by default the name of the class that declares the splits.
    folder: ClassVar[str] = ""
    #: (width, height, polarities), or `None` if it varies. An instance's follows its `transform`.
    sensor_size: Any = DeclaredSensor(None)
    #: What the parts of the target are, as a transform's `kinds`. Labels and other numbers need no entry.
    target_kinds: Any = {}
    #: A column of `metadata`, or several. Samples that agree in it stay in one part of a split. Name it if samples
    #: share source material, or if the published protocol keeps people apart. With `None`, each sample is by itself.
    group_by: Any = None
    citation: ClassVar[str] = ""
    licence: ClassVar[str] = ""
    #: Whether the ZIP archives hold further ones, or files that need random access. Like a compressed tar
    #: archive, such a one has to be unpacked, so files that the user extracted are used first.
    needs_unpacking: ClassVar[bool] = False
    #: Globs of the files that are read if they are there. They are no resources, but a local copy takes them too.
    _optional_files: ClassVar[Sequence[str]] = ()
    #: The instance's keywords for `resources_for`.
    variant: Mapping[str, Any] = {}
    _published_name: ClassVar[str] = ""
    _is_sensor_assigned = False

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        if "__init__" in vars(cls) and cls.__module__.startswith("tonicdp."):
            cls.__init__ = _taking_save_to(cls.__init__)  # type: ignore[method-assign]
        if "sensor_size" in vars(cls) and not hasattr(declared := vars(cls)["sensor_size"], "__get__"):
            cls.sensor_size = DeclaredSensor(declared)
        # A user's subclass of NMNIST still reads NMNIST's files.
        if "splits" in vars(cls) or "resources" in vars(cls) or not cls._published_name:
            cls._published_name = cls.__name__
            cls.folder = vars(cls).get("folder", cls.__name__)

    @_taking_save_to
    def __init__(
        self,
        root: PathLike | RemotePath,
        split: str | None = None,
        *,
        train: bool | None = None,
        download: bool = True,
        verify: bool = True,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.root = located(root, storage_options)
        self.split_name = self._choose_split(split, train) or self._splits_in(self.directory)[0]
        self._download, self._verify = download, verify
        self._is_hashed = False
        self._shortfalls: list[str] = []

        chain = self.build()
        self._check_complete(chain)
        chain.sensor_size = self.sensor_size
        if self.target_kinds:
            declare(chain, target_kinds={**facts_of(chain).target_kinds, **(checked_kinds(self.target_kinds) or {})})
        if type(self).build.__module__.startswith("tonicdp."):
            declare(chain, may_augment=False)
        if transform is not None:
            chain = map_data(chain, transform)
        if target_transform is not None:
            chain = chain.map(target_transform, input_col=1)
        if transforms is not None:
            chain = chain.map(_OnPair(transforms))
        self.source = chain

    def build(self) -> Pipe:
        """The chain that gives this split's `(events, target)` samples, with events sorted by time."""
        raise NotImplementedError

    @classmethod
    def resources_for(cls, split: str) -> Sequence[Resource]:
        """The files of a split. A dataset whose arguments choose among files takes them here as keywords."""
        return cls.resources.get(split, ())

    @classmethod
    def directory_in(cls, root: PathLike | RemotePath) -> Location:
        return located(root) / cls.folder

    @classmethod
    def is_downloaded(
        cls,
        root: PathLike | RemotePath,
        split: str | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
        **variant: Any,
    ) -> bool:
        """Whether the files of `split`, or of every split, are there. It does not hash them."""
        directory = cls.directory_in(located(root, storage_options))
        needs = cls._needs(directory, split, variant)
        return all(resource.is_available(directory) for resource in needs)

    @classmethod
    def download(
        cls,
        root: PathLike | RemotePath,
        split: str | None = None,
        *,
        verify: bool = True,
        storage_options: Mapping[str, Any] | None = None,
        **variant: Any,
    ) -> None:
        """Fetch and check the files of `split`, or of every split. A remote root is only checked."""
        directory = cls.directory_in(located(root, storage_options))
        locate_all(cls, cls._needs(directory, split, variant), directory, download=True, verify=verify)

    @property
    def directory(self) -> Location:
        return self.directory_in(self.root)

    def files(self) -> list[Location]:
        """For each of this split's resources, its checked file or else what it was extracted to."""
        resources = self._needs(self.directory, self.split_name, self.variant)
        paths = locate_all(type(self), resources, self.directory, self._download, self._verify)
        if isinstance(directory := self.directory, Path):
            self._is_hashed = paths == [path_in(each, directory) for each in resources if checksum_of(each)]
        return paths

    def members(self) -> IterDataPipe[Any]:
        """A listing of what is in `files`: ZIP archives, tar archives or folders."""
        return members_of(list(dict.fromkeys(self.files())), self.directory)

    @classmethod
    def _splits_in(cls, directory: Location) -> list[str]:
        """The splits that count when none is named."""
        return list(cls.splits)

    @classmethod
    def _splits_for(cls, directory: Location, variant: Mapping[str, Any]) -> list[str]:
        """Those of them that have samples with these arguments."""
        return cls._splits_in(directory)

    @classmethod
    def _needs(cls, directory: Location, split: str | None, variant: Mapping[str, Any]) -> list[Resource]:
        splits = [chosen] if (chosen := cls._choose_split(split, None)) else cls._splits_for(directory, variant)
        return list(dict.fromkeys(resource for each in splits for resource in cls.resources_for(each, **variant)))

    @classmethod
    def _announce(cls, missing: Sequence[Resource]) -> None:
        """Called before anything is fetched."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "targets" and self.source is not None and type(self).__getitem__ is EventDataset.__getitem__:
            raise AttributeError(
                "A dataset's targets cannot be assigned, as its samples would keep the old ones. To change them, "
                "pass target_transform=, or make a new pipe with pipe.map(function, input_col=1)."
            )
        if name == "target_kinds" and self.source is not None:
            declare(self.source, target_kinds=checked_kinds(value) or {})
        super().__setattr__(name, value)

    def __getitem__(self, index: int) -> Any:
        return self.source[index]

    @classmethod
    def _choose_split(cls, split: str | None, train: bool | None) -> str | None:
        if train is not None:
            checks.one_of("train", train, (True, False))
            implied = "train" if train else "test"
            if split not in (None, implied):
                raise ValueError(f"split={split!r} contradicts train={train}. Give only one of them.")
            split = implied
        if split in ("val", "valid"):  # Datasets differ in how they spell it.
            split = next((name for name in ("val", "valid") if name in cls.splits), split)
        if tuple(cls.splits) == ("all",) and split not in (None, "all"):
            raise ValueError(
                f"The split of {cls.__name__} must be 'all', not {split!r}, as it has no official splits. Leave that "
                "argument out, and divide the dataset yourself: train, test = dataset.split([0.9, 0.1])."
            )
        if split is not None:
            checks.one_of(f"The split of {cls.__name__}", split, tuple(cls.splits))
        return split

    def _published_length(self) -> int | None:
        return self.splits[self.split_name]

    def _published_class_count(self) -> int | None:
        return self.published_classes.get(self.split_name)

    def _check_complete(self, chain: Pipe) -> None:
        length = len(chain)
        if length == 0:
            raise CorruptFileError(
                f"The files in {self.directory} hold no sample of the {self.split_name!r} split. "
                "Check that they are this dataset's, in its published layout."
            )
        if self._is_hashed:
            return
        published = self._published_length()
        if published is None or length == published:
            self._check_classes(chain)
        elif self._verify:
            raise CorruptFileError(
                f"{self.directory} holds {length:,} samples of the {self.split_name!r} split, not the published "
                f"{published:,}. Move the incomplete files away or, to use a subset, pass verify=False."
            )
        # An unconfirmed number is no reason to refuse the files, but a missing archive must not go unnoticed.
        reported = self.reported_counts.get(self.split_name, 0)
        if self._verify and length < reported * (1 - _REPORTS_DIFFER_BY):
            warnings.warn(
                f"{self.directory} holds {length:,} samples of the {self.split_name!r} split, but {reported:,} are "
                "reported for this dataset. Check that every archive is there, and that all were extracted to the "
                "same depth. To use a subset, pass verify=False.",
                stacklevel=2,
            )

    def _check_classes(self, chain: Pipe) -> None:
        published = self._published_class_count()
        if published is None:
            return
        found = len(np.unique(chain.targets))
        if found != published:
            self._refuse_incomplete(
                f"{self.directory} holds {found:,} classes of the {self.split_name!r} split, not the published "
                f"{published:,}."
            )

    def _refuse_incomplete(self, shortfall: str) -> None:
        """With `verify=False` a part is what the user asked for, and only `tonicdp verify` reports what it lacks."""
        if self._verify:
            raise CorruptFileError(
                f"{shortfall} Check that every archive is there, and that all were extracted to the same depth. "
                "To use a part of the dataset, pass verify=False."
            )
        self._shortfalls.append(shortfall)

    def _through(self) -> Through:
        return Through()

    def _stated(self, name: str) -> Any:
        """What the class declares holds for the chain that `build` gives, and the transforms may change it."""
        return self.sensor_size if name == "sensor_size" and self._is_sensor_assigned else None

    def _group_owner(self) -> str:
        return self._published_name

    def _describe(self) -> str:
        return f"{type(self).__name__}({self.split_name!r})"


class _OnPair:
    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self.function = function

    def __call__(self, sample: tuple[Any, Any]) -> Any:
        return tuple(self.function(*sample))

    def __repr__(self) -> str:
        return function_text(self.function, None)
