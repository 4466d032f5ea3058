"""What the datasets of long recordings share: choosing sequences, cameras and targets."""

import dataclasses
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

from tqdm import tqdm

from tonicdp._base import checks
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location, RemotePath, located
from tonicdp.datasets.base import EventDataset, locate
from tonicdp.errors import MissingFileError
from tonicdp.pipes import ManualResource, Pipe, Resource, Take, Windows
from tonicdp.pipes.sources.placing import duration

#: One name, or several.
Names = str | Iterable[str]


def listed(names: Names) -> list[str]:
    """Return one name or several as a list without repeats."""
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


class WindowedDataset(EventDataset):
    """Base class of the datasets whose sample is a window of a long recording, and a dict with its ground truth.

    Both are on one clock. With `targets` and no `stride_us`, a window ends at each time of the first target. Otherwise
    windows are on a grid, and the target's `labelled` says which have ground truth. Flow needs windows that are its own
    intervals. Only the files that the arguments need are fetched.

    A subclass declares `known_sequences`, and the `target_kinds` of every part that it can give. It defines `parts`
    and `take`, which find the names that were chosen in `self.variant["cameras"]` and `self.variant["targets"]`.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: One of `splits`. By default, the first that has the `sequences`.
        sequences: A name, several, or "all". By default, those that are on disk. Unless they are named, sequences that
            lack one of the `targets` are left out.
        cameras: One name gives bare events, and a list a dict of them. By default the first of `known_cameras`.
        targets: Names from `known_targets`.
        window_us: A window's length in microseconds. By default it reaches back to the previous time of the first
            target or, on a grid, is `stride_us` or else 50 ms.
        stride_us: From one window's start to the next, on a grid. With `targets` and no `stride_us`, a window ends at
            each time of the first target.
        event_count: Make a window the last so many events before its end, in place of `window_us`. With no `targets`
            and no `stride_us`, such windows follow each other.
        from_zero: Count the times of each window's events and targets from its own start.
        history: Make each sample's events a clip, with so many windows of the same length before its own. The target
            stays that of the last. With 1, these are E-RAFT's pairs.
        train: `True` stands for `split="train"`, and `False` for `split="test"`.
        download: Fetch the files that are missing, as far as these arguments need them.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    #: The sequences of each split, which also declares the splits. A plain list is the one split "all".
    known_sequences: ClassVar[Mapping[str, Sequence[str]]] = {}
    known_cameras: ClassVar[Sequence[str]] = ("left",)
    #: The kinds of ground truth that `take` can give.
    known_targets: ClassVar[Sequence[str]] = ()
    needs_unpacking = True
    task = "scenes"
    _outside_the_key = ("root", "target_kinds")

    def __init_subclass__(cls, **arguments: Any) -> None:
        if not isinstance(cls.known_sequences, Mapping):
            cls.known_sequences = {"all": listed(cls.known_sequences)}
        if cls.known_sequences and cls.splits is WindowedDataset.splits:
            cls.splits = dict.fromkeys(cls.known_sequences)
        super().__init_subclass__(**arguments)

    def __init__(
        self,
        root: PathLike | RemotePath,
        split: str | None = None,
        *,
        sequences: Names | None = None,
        cameras: Names | None = None,
        targets: Names = (),
        window_us: int | None = None,
        stride_us: int | None = None,
        event_count: int | None = None,
        from_zero: bool = False,
        history: int = 0,
        train: bool | None = None,
        download: bool = True,
        verify: bool = True,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.window_us = None if window_us is None else duration("window_us", window_us)
        self.stride_us = None if stride_us is None else duration("stride_us", stride_us)
        self.event_count = None if event_count is None else checks.whole("event_count", event_count)
        if self.event_count and self.window_us:
            raise ValueError("event_count and window_us both set a window's length. Give only one of them.")
        self.from_zero = from_zero
        self.history = history
        self._is_one_camera = cameras is None or isinstance(cameras, str)
        self.variant = {
            "sequences": None if sequences is None else listed(sequences),
            "cameras": self._camera_names(cameras),
            "targets": listed(targets),
        }
        if self.target_kinds:  # A transform is checked against them, so a pose that was not asked for must not stop it.
            self.target_kinds = {part: kind for part, kind in self.target_kinds.items() if self._gives(part)}
        if split is None and train is None:
            directory = self.directory_in(located(root, storage_options))
            split = self._splits_for(directory, self.variant)[0]
        super().__init__(
            root,
            split,
            train=train,
            download=download,
            verify=verify,
            transform=transform,
            target_transform=target_transform,
            transforms=transforms,
            storage_options=storage_options,
        )

    # What a subclass defines.

    @classmethod
    def parts(cls, sequence: str, cameras: Sequence[str], targets: Sequence[str]) -> Mapping[str, Resource | str]:
        """Return the files that a sequence needs, by any keys that `take` then knows them by.

        A file that is not published anywhere is given as its name in the dataset's folder.

        Args:
            sequence: One of `known_sequences`.
            cameras: The cameras that were chosen.
            targets: The targets that were chosen.
        """
        raise NotImplementedError(f"{cls.__name__} has to define parts(sequence, cameras, targets).")

    def take(self, sequence: str, files: Mapping[str, list[Any]]) -> Take:
        """Open a sequence: a recording, or one for each camera by name, and the truths that were chosen.

        Args:
            sequence: One of `known_sequences`.
            files: A list for each key of `parts`: the file, or else what it was extracted to. Under a remote root
                these are no `Path`s, but `io.open_recording`, `io.open_source` and the ready truths take them too.
        """
        raise NotImplementedError(f"{type(self).__name__} has to define take(sequence, files).")

    @classmethod
    def has_target(cls, sequence: str, target: str) -> bool:
        """Return whether a sequence has a target. If not, the two together are refused before anything is fetched.

        Args:
            sequence: One of `known_sequences`.
            target: One of `known_targets`.
        """
        return True

    @classmethod
    def check_names(cls, cameras: list[str], targets: list[str]) -> None:
        """Raise a `ValueError` for a choice that the dataset does not have.

        Args:
            cameras: The cameras that were chosen.
            targets: The targets that were chosen.
        """
        for camera in cameras or [""]:  # An empty list is refused too.
            checks.one_of("A camera", camera, tuple(cls.known_cameras))
        for target in targets:
            if target not in cls.known_targets:
                raise ValueError(f"{cls.__name__} has no target {target!r}. It has {list(cls.known_targets)}.")

    @classmethod
    def _is_in_all(cls, sequence: str, target: str) -> bool:
        """Return whether the sequence is taken with that target when no sequence is named."""
        return cls.has_target(sequence, target)

    @classmethod
    def _sequences_with(cls, targets: list[str]) -> Mapping[str, Sequence[str]]:
        """Return the sequences of each split. A target may bring some of its own."""
        return cls.known_sequences

    def _class_names(self) -> Sequence[str]:
        return self.known_classes

    # Choosing the sequences.

    @classmethod
    def _camera_names(cls, cameras: Names | None) -> list[str]:
        return [cls.known_cameras[0]] if cameras is None else listed(cameras)

    @classmethod
    def _checked_sequences(
        cls,
        split: str,
        sequences: Names | None,
        cameras: list[str],
        targets: list[str],
    ) -> list[str]:
        """Return the sequences that are named, or else all that have the targets. Unknown names are refused."""
        cls.check_names(cameras, targets)
        known = cls._sequences_with(targets).get(split, ())
        complete = [name for name in known if all(cls._is_in_all(name, target) for target in targets)]
        named = ["all"] if sequences is None else listed(sequences)
        if named == ["all"]:
            return complete
        for name in named or [""]:  # An empty list is refused too.
            checks.one_of(f"A sequence of the split {split!r}", name, tuple(known))
            if not all(cls.has_target(name, target) for target in targets):
                raise ValueError(f"{name} lacks one of the targets {targets}. These have them: {complete}.")
        return named

    @classmethod
    def _sequences_in(cls, directory: Location, split: str, variant: Mapping[str, Any]) -> list[str]:
        """Return the sequences that `variant` names or, if it names none, those that have a file in `directory`."""
        sequences = variant.get("sequences")
        cameras = cls._camera_names(variant.get("cameras"))
        targets = listed(variant.get("targets") or ())
        chosen = cls._checked_sequences(split, sequences, cameras, targets)
        if sequences is not None:
            return chosen

        def is_on_disk(sequence: str) -> bool:
            resources = cls._resources_of(sequence, cameras, targets=())
            return any(resource.is_available(directory) for resource in resources.values())

        return [name for name in chosen if is_on_disk(name)]

    @classmethod
    def _splits_for(cls, directory: Location, variant: Mapping[str, Any]) -> list[str]:
        if not cls.known_sequences:
            return super()._splits_for(directory, variant)
        splits = cls._sequences_with(listed(variant.get("targets") or ()))
        named = listed(variant.get("sequences") or ())
        if named in ([], ["all"]):
            found = [split for split in splits if cls._sequences_in(directory, split, variant)]
        else:
            found = [split for split, known in splits.items() if named[0] in known]
        return found or [next(iter(cls.splits))]

    # Finding their files.

    @classmethod
    def resources_for(
        cls,
        split: str,
        sequences: Names | None = "all",
        cameras: Names | None = None,
        targets: Names = (),
    ) -> Sequence[Resource]:
        """Return the files that some sequences need.

        Args:
            split: One of `splits`.
            sequences: A name, several, or "all".
            cameras: A name or several; by default the first of `known_cameras`.
            targets: Names from `known_targets`.
        """
        cameras = cls._camera_names(cameras)
        targets = listed(targets)
        resources: list[Resource] = []
        for name in cls._checked_sequences(split, sequences, cameras, targets):
            resources += cls._resources_of(name, cameras, targets).values()
        return resources

    @classmethod
    def is_downloaded(  # type: ignore[override]
        cls,
        root: PathLike | RemotePath,
        split: str | None = None,
        *,
        sequences: Names | None = None,
        cameras: Names | None = None,
        targets: Names = (),
        storage_options: Mapping[str, Any] | None = None,
    ) -> bool:
        """Return whether the files that these arguments need are there. It does not hash them.

        Args:
            root: The folder or URL that holds the dataset's folder.
            split: One of `splits`; by default all that have the `sequences`.
            sequences: A name, several, or "all". By default, those that have a file on disk.
            cameras: A name or several; by default the first of `known_cameras`.
            targets: Names from `known_targets`.
            storage_options: For fsspec, if `root` is a URL.
        """
        variant: dict[str, Any] = {"sequences": sequences, "cameras": cameras, "targets": targets}
        try:
            return super().is_downloaded(root, split, storage_options=storage_options, **variant)
        except MissingFileError:
            return False

    @classmethod
    def download(  # type: ignore[override]
        cls,
        root: PathLike | RemotePath,
        split: str | None = None,
        *,
        sequences: Names | None = None,
        cameras: Names | None = None,
        targets: Names = (),
        verify: bool = True,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Fetch and check the files that these arguments need. A remote root is only checked.

        Args:
            root: The folder or URL that holds the dataset's folder.
            split: One of `splits`; by default all that have the `sequences`.
            sequences: A name, several, or "all". By default, those that have a file on disk.
            cameras: A name or several; by default the first of `known_cameras`.
            targets: Names from `known_targets`.
            verify: Check that the files are the published ones.
            storage_options: For fsspec, if `root` is a URL.
        """
        variant: dict[str, Any] = {"sequences": sequences, "cameras": cameras, "targets": targets}
        super().download(root, split, verify=verify, storage_options=storage_options, **variant)

    @classmethod
    def _resources_of(cls, sequence: str, cameras: Sequence[str], targets: Sequence[str]) -> dict[str, Resource]:
        """Return `parts`, with each bare name as a resource."""
        return {
            key: ManualResource("it has no published address", part) if isinstance(part, str) else part
            for key, part in cls.parts(sequence, cameras, targets).items()
        }

    @classmethod
    def _needs(cls, directory: Location, split: str | None, variant: Mapping[str, Any]) -> list[Resource]:
        if not cls.known_sequences:
            return super()._needs(directory, split, variant)
        if split is None:
            splits = cls._splits_for(directory, variant)
            return [resource for name in splits for resource in cls._needs(directory, name, variant)]
        split = cls._choose_split(split, None) or split
        names = cls._sequences_in(directory, split, variant)
        if names:
            return list(cls.resources_for(split, **{**variant, "sequences": names}))
        possible = cls._sequences_in(directory, split, {**variant, "sequences": "all"})
        if not possible:
            raise MissingFileError(
                f"No sequence of {cls.__name__}'s split {split!r} has the targets {listed(variant['targets'])}. "
                "Choose another split, or leave out a target."
            )
        every_file = cls.resources_for(split, **{**variant, "sequences": possible})
        cls._refuse_files_in_root(every_file, directory, verify=False)
        raise MissingFileError(
            f"{directory} holds no sequence with these cameras and targets. Name those to fetch, as in "
            f"sequences={possible[0]!r}, or pass sequences='all'."
        )

    @classmethod
    def _announce(cls, missing: Sequence[Resource]) -> None:
        sizes = [resource.size for resource in missing if resource.size]
        total = tqdm.format_sizeof(sum(sizes), "B")
        if not sizes:
            total = "of no published size"
        elif len(sizes) < len(missing):
            total = f"at least {total}"
        print(f"{cls.__name__}: fetching {len(missing)} file(s), {total}", file=sys.stderr)

    # Opening them.

    def build(self) -> Pipe:
        """Return the windows of the sequences that were chosen."""
        self.files()  # It fetches and checks them all, so that below they only have to be found.
        takes = []
        for name in self._sequences_in(self.directory, self.split_name, self.variant):
            resources = self._resources_of(name, self.variant["cameras"], self.variant["targets"])
            files = {
                key: locate(type(self), resource, self.directory, download=False, verify=False)
                for key, resource in resources.items()
            }
            takes.append(self._take_of(name, files))
        return Windows(
            takes,
            self.window_us,
            self.stride_us,
            self.from_zero,
            self._class_names(),
            history=self.history,
            event_count=self.event_count,
        )

    def streams(self, values: Mapping[str, Any]) -> Any:
        """Return something of each chosen camera in the form that `cameras` was given in: one value, or a dict.

        Args:
            values: A value for each camera, by name.
        """
        names = self.variant["cameras"]
        for name in names:
            if name not in values:
                raise ValueError(f"{type(self).__name__}.take gave nothing for the camera {name!r}.")
        if self._is_one_camera:
            return values[names[0]]
        return {name: values[name] for name in names}

    def _take_of(self, sequence: str, files: Mapping[str, list[Location]]) -> Take:
        """Return what `take` opens, with its cameras in the form that was asked for."""
        take = self.take(sequence, files)
        cameras = take.cameras
        if not isinstance(cameras, Mapping):
            cameras = {self.variant["cameras"][0]: cameras}
        return dataclasses.replace(take, cameras=self.streams(cameras))

    def _gives(self, part: str | int) -> bool:
        """Return whether a part's target was chosen. A part is named after its target, as `flow_valid` is."""
        owners = [name for name in self.known_targets if f"{part}_".startswith(f"{name}_")]
        return not owners or max(owners, key=len) in self.variant["targets"]
