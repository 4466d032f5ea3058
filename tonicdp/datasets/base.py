"""The base class of the datasets, which chooses a split, finds its files and applies the user's transforms."""

import functools
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar, cast

import numpy as np

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._base.datapipes import IterDataPipe
from tonicdp._storage.download.resources import Resource, extracted_in, is_present, path_in, readers_of
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location, RemotePath, located
from tonicdp.datasets.files import members_of
from tonicdp.datasets.misplaced import refuse_misplaced
from tonicdp.errors import CorruptFileError
from tonicdp.pipes import Mapper, Pipe
from tonicdp.pipes.ops.mapper import map_data
from tonicdp.pipes.pipe import Through, declare, facts_of, function_text, sensor_of
from tonicdp.transforms.base import last_known_sensor
from tonicdp.transforms.targets import checked_kinds

Constructor = TypeVar("Constructor", bound=Callable[..., None])

#: Papers' counts of one dataset differ by up to this fraction, so a copy may fall short by as much with no warning.
_REPORTED_COUNT_TOLERANCE = 0.05


def _accept_save_to(constructor: Constructor) -> Constructor:
    """Let a constructor take its `root` as `save_to`, which is what programs written for Tonic call it."""

    @functools.wraps(constructor)
    def construct(self: Any, *arguments: Any, **keywords: Any) -> None:
        if "save_to" in keywords:
            if arguments or "root" in keywords:
                raise TypeError("save_to is another name for root. Give only one of them.")
            keywords["root"] = keywords.pop("save_to")
        constructor(self, *arguments, **keywords)

    return cast(Constructor, construct)


class _SensorSizeAttribute:
    """The descriptor behind a dataset's `sensor_size`.

    On the class, and while an instance is built, it gives the declared size. On a finished instance it gives the size
    after the instance's `transform`, unless the user has since assigned one.
    """

    def __init__(self, declared: SensorSize | None) -> None:
        self.declared = declared

    def __get__(self, dataset: "EventDataset | None", owner: type) -> SensorSize | None:
        if dataset is None:
            return self.declared
        size = vars(dataset).get("sensor_size", self.declared)
        if dataset.source is None or dataset._is_sensor_assigned:
            return size
        return _last_known_size(dataset.source, size)

    def __set__(self, dataset: "EventDataset", size: SensorSize | None) -> None:
        vars(dataset)["sensor_size"] = size
        if dataset.source is not None:
            dataset._is_sensor_assigned = True


def _last_known_size(stage: Pipe, declared: SensorSize | None) -> SensorSize | None:
    """Return the sensor's size after the last of the maps, up to `stage`, whose effect on it is known."""
    if not isinstance(stage, Mapper) or "sensor_size" in vars(stage):
        return sensor_of(stage) or declared
    size_before = _last_known_size(stage.source, declared)
    if stage.input_col not in (None, 0):  # The map does not get the events.
        return size_before
    return last_known_sensor(stage.fitted.whole, size_before)


class EventDataset(Pipe):
    """Base class of the datasets. A subclass describes its dataset in the class attributes below, and defines `build`.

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
    sensor_size: Any = _SensorSizeAttribute(None)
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
    #: The name of the class that declares the splits. The files have it on a mirror, also for a subclass.
    _published_name: ClassVar[str] = ""
    #: Whether `sensor_size` was assigned after the dataset was built.
    _is_sensor_assigned = False

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        declared = vars(cls)
        # A user's own constructor is left alone, as it may have an argument called save_to.
        if "__init__" in declared and cls.__module__.startswith("tonicdp."):
            cls.__init__ = _accept_save_to(cls.__init__)  # type: ignore[method-assign]
        if "sensor_size" in declared and not hasattr(declared["sensor_size"], "__get__"):
            cls.sensor_size = _SensorSizeAttribute(declared["sensor_size"])
        # A subclass of NMNIST that declares no files of its own still reads NMNIST's.
        if "splits" in declared or "resources" in declared or not cls._published_name:
            cls._published_name = cls.__name__
            cls.folder = declared.get("folder", cls.__name__)

    @_accept_save_to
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
        self._download = download
        self._verify = verify
        #: Whether every file has a published checksum. Their samples then need no counting.
        self._has_checksums = False
        #: A sentence for each class or listed file that the copy lacks, which `verify=True` would have refused.
        self._shortfalls: list[str] = []

        chain = self.build()
        self._check_complete(chain)
        self._declare_facts(chain)
        if transform is not None:
            chain = map_data(chain, transform)
        if target_transform is not None:
            chain = chain.map(target_transform, input_col=1)
        if transforms is not None:
            chain = chain.map(_PairTransform(transforms))
        self.source = chain

    def build(self) -> Pipe:
        """Return the chain that gives this split's `(events, target)` samples, with events sorted by time."""
        raise NotImplementedError

    def __getitem__(self, index: int) -> Any:
        return self.source[index]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "targets" and self.source is not None and type(self).__getitem__ is EventDataset.__getitem__:
            raise AttributeError(
                "A dataset's targets cannot be assigned, as its samples would keep the old ones. To change them, "
                "pass target_transform=, or make a new pipe with pipe.map(function, input_col=1)."
            )
        if name == "target_kinds" and self.source is not None:
            declare(self.source, target_kinds=checked_kinds(value) or {})
        super().__setattr__(name, value)

    # Choosing a split

    @classmethod
    def _choose_split(cls, split: str | None, train: bool | None) -> str | None:
        """Return the split that the two arguments name, as `splits` spells it, or `None` if they name none."""
        if train is not None:
            checks.one_of("train", train, (True, False))
            implied = "train" if train else "test"
            if split not in (None, implied):
                raise ValueError(f"split={split!r} contradicts train={train}. Give only one of them.")
            split = implied
        if split is None:
            return None
        if split in ("val", "valid"):  # Datasets differ in how they spell it.
            if "val" in cls.splits:
                split = "val"
            elif "valid" in cls.splits:
                split = "valid"
        if tuple(cls.splits) == ("all",) and split != "all":
            raise ValueError(
                f"The split of {cls.__name__} must be 'all', not {split!r}, as it has no official splits. Leave that "
                "argument out, and divide the dataset yourself: train, test = dataset.split([0.9, 0.1])."
            )
        checks.one_of(f"The split of {cls.__name__}", split, tuple(cls.splits))
        return split

    @classmethod
    def _splits_in(cls, directory: Location) -> list[str]:
        """Return the splits that are meant when none is named. The first is the constructor's default."""
        return list(cls.splits)

    @classmethod
    def _splits_for(cls, directory: Location, variant: Mapping[str, Any]) -> list[str]:
        """Return those of `_splits_in` that have samples in this variant."""
        return cls._splits_in(directory)

    # Finding the files

    @classmethod
    def resources_for(cls, split: str) -> Sequence[Resource]:
        """Return the files of a split. A dataset whose arguments choose among files takes them here as keywords.

        Args:
            split: One of `splits`.
        """
        return cls.resources.get(split, ())

    @classmethod
    def directory_in(cls, root: PathLike | RemotePath) -> Location:
        """Return the folder in which the dataset's files belong.

        Args:
            root: The folder or URL that holds the datasets.
        """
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
        """Return whether the dataset's files are there. It does not hash them.

        Args:
            root: The folder or URL that holds the dataset's folder.
            split: One of `splits`; by default all of them.
            storage_options: For fsspec, if `root` is a URL.
            variant: The dataset's arguments that choose among files, which are the keywords of its `resources_for`.
        """
        directory = cls.directory_in(located(root, storage_options))
        resources = cls._needs(directory, split, variant)
        return all(resource.is_available(directory) for resource in resources)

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
        """Fetch and check the dataset's files. A remote root is only checked.

        Args:
            root: The folder or URL that holds the dataset's folder.
            split: One of `splits`; by default all of them.
            verify: Check that the files are the published ones.
            storage_options: For fsspec, if `root` is a URL.
            variant: The dataset's arguments that choose among files, which are the keywords of its `resources_for`.
        """
        directory = cls.directory_in(located(root, storage_options))
        resources = cls._needs(directory, split, variant)
        cls._locate_all(resources, directory, download=True, verify=verify)

    @property
    def directory(self) -> Location:
        """The folder that holds this dataset's files."""
        return self.directory_in(self.root)

    def files(self) -> list[Location]:
        """Return the checked file of each of this split's resources, or else what it was extracted to."""
        directory = self.directory
        resources = self._needs(directory, self.split_name, self.variant)
        paths = self._locate_all(resources, directory, self._download, self._verify)
        if isinstance(directory, Path):
            with_checksums = [path_in(resource, directory) for resource in resources if resource._checksum]
            self._has_checksums = paths == with_checksums
        return paths

    def members(self) -> IterDataPipe[Any]:
        """Return a listing of what is in `files`, which may be ZIP archives, tar archives or folders."""
        distinct_files = list(dict.fromkeys(self.files()))
        return members_of(distinct_files, self.directory)

    @classmethod
    def _needs(cls, directory: Location, split: str | None, variant: Mapping[str, Any]) -> list[Resource]:
        """Return the resources of `split`, or of every split, each once."""
        chosen = cls._choose_split(split, None)
        splits = [chosen] if chosen else cls._splits_for(directory, variant)
        resources: list[Resource] = []
        for name in splits:
            resources.extend(cls.resources_for(name, **variant))
        return list(dict.fromkeys(resources))

    @classmethod
    def _locate_all(
        cls, resources: Sequence[Resource], directory: Location, download: bool, verify: bool
    ) -> list[Location]:
        """Return what `locate` finds for each resource, after announcing those that it will fetch."""
        if download and isinstance(directory, Path):
            missing = [resource for resource in resources if not resource.is_available(directory)]
            cls._refuse_files_in_root(missing, directory, verify)
            to_fetch = [resource for resource in missing if readers_of(resource, cls._published_name)]
            if to_fetch:
                cls._announce(to_fetch)
        paths = []
        for resource in resources:
            paths.extend(locate(cls, resource, directory, download, verify))
        return paths

    @classmethod
    def _refuse_files_in_root(cls, resources: Sequence[Resource], directory: Location, verify: bool) -> None:
        """Raise if one of these resources is missing from the dataset's local folder, but lies in the root."""
        if not isinstance(directory, Path) or cls.directory_in(directory.parent) != directory:
            return
        for resource in resources:
            if not resource.is_available(directory):
                refuse_misplaced(resource, directory, verify)

    @classmethod
    def _announce(cls, missing: Sequence[Resource]) -> None:
        """Tell the user what is about to be fetched. By default nothing is said."""

    # Checking that the copy is complete

    def _published_length(self) -> int | None:
        """Return the number of samples that a complete copy has with this split and variant, if that is known."""
        return self.splits[self.split_name]

    def _published_class_count(self) -> int | None:
        """Return the number of classes that a complete copy has samples of, if that is declared."""
        return self.published_classes.get(self.split_name)

    def _check_complete(self, chain: Pipe) -> None:
        length = len(chain)
        if length == 0:
            raise CorruptFileError(
                f"The files in {self.directory} hold no sample of the {self.split_name!r} split. "
                "Check that they are this dataset's, in its published layout."
            )
        if self._has_checksums:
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
        if self._verify and length < reported * (1 - _REPORTED_COUNT_TOLERANCE):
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
        """Refuse a copy that lacks what the sentence `shortfall` says.

        With `verify=False` the user has asked for a part. The sentence is then kept for `tonicdp verify` to report.
        """
        if self._verify:
            raise CorruptFileError(
                f"{shortfall} Check that every archive is there, and that all were extracted to the same depth. "
                "To use a part of the dataset, pass verify=False."
            )
        self._shortfalls.append(shortfall)

    # What later stages learn about the samples

    def _declare_facts(self, chain: Pipe) -> None:
        """Give the chain that `build` returned the sensor's size and the target's kinds that the class declares."""
        chain.sensor_size = self.sensor_size
        if self.target_kinds:
            own_kinds = checked_kinds(self.target_kinds) or {}
            declare(chain, target_kinds={**facts_of(chain).target_kinds, **own_kinds})
        # The functions that the package's own datasets map only decode files. A user's might augment.
        if type(self).build.__module__.startswith("tonicdp."):
            declare(chain, may_augment=False)

    def _through(self) -> Through:
        return Through()

    def _stated(self, name: str) -> Any:
        """Return a sensor size that the user has assigned, and otherwise `None`.

        What the class declares is not stated here. It holds for the chain of `build`, and transforms may change it.
        """
        if name == "sensor_size" and self._is_sensor_assigned:
            return self.sensor_size
        return None

    def _group_owner(self) -> str:
        return self._published_name

    def _describe(self) -> str:
        return f"{type(self).__name__}({self.split_name!r})"


class _PairTransform:
    """A dataset's `transforms` argument as a function of one sample. It is called as `function(events, target)`."""

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self.function = function

    def __call__(self, sample: tuple[Any, Any]) -> Any:
        return tuple(self.function(*sample))

    def __repr__(self) -> str:
        return function_text(self.function, None)


def locate(
    dataset: type[EventDataset], resource: Resource, directory: Location, download: bool, verify: bool
) -> list[Location]:
    """Return a resource's checked file, or else the files and folders that it was extracted to.

    A ZIP archive that can be read in place comes first. For any other file, what the user has extracted comes first.
    """
    is_read_in_place = resource.filename.endswith(".zip") and not dataset.needs_unpacking
    if not (is_read_in_place and is_present(resource, directory)):
        extracted = extracted_in(resource, directory)
        if extracted:
            return extracted
    dataset._refuse_files_in_root([resource], directory, verify)
    return [resource.fetch(directory, download=download, verify=verify, name=dataset._published_name)]


def variant_in(dataset: type[EventDataset], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the constructor's `arguments` that choose among files."""
    choosing = inspect.signature(dataset.resources_for).parameters
    return {name: arguments[name] for name in choosing if name in arguments}


def offered_splits(dataset: type[EventDataset], root: PathLike | RemotePath, arguments: Mapping[str, Any]) -> list[str]:
    """Return the splits that are meant when none is named, and that have samples with the constructor's `arguments`."""
    return dataset._splits_for(dataset.directory_in(root), variant_in(dataset, arguments))


def needed(
    dataset: type[EventDataset], root: PathLike | RemotePath, split: str, arguments: Mapping[str, Any]
) -> list[Resource]:
    """Return the resources that a split needs with the constructor's `arguments`."""
    return dataset._needs(dataset.directory_in(root), split, variant_in(dataset, arguments))
