"""What the datasets of long recordings share: choosing sequences, cameras and targets."""

import dataclasses
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

from tqdm import tqdm

from tonicdp._base import checks
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location, RemotePath, located
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.files import locate
from tonicdp.errors import MissingFileError
from tonicdp.pipes import ManualResource, Pipe, Resource, Take, Windows
from tonicdp.pipes.sources.placing import duration

Names = str | Iterable[str]


class _Default(str):
    """An argument that was not given."""


_FIRST_CAMERA = _Default("left")


class WindowedDataset(EventDataset):
    """A sample is a window of a long recording, and a dict with its ground truth, all on one clock.

    With `targets` and no `stride_us`, a window ends at each time of the first target. Otherwise windows are on
    a grid, and the target's `labelled` says which have ground truth. Flow needs windows that are its own intervals.
    Only the files that the arguments need are fetched.

    A subclass declares `known_sequences`, and the `target_kinds` of every part that it can give. It defines `parts`
    and `take`, which find the names that were chosen in `self.variant["cameras"]` and `self.variant["targets"]`.

    Args:
        sequences: A name, several, or "all". By default, those that are on disk. Unless they are named, sequences
            that lack one of the `targets` are left out.
        cameras: One name gives bare events, and a list a dict of them. By default the first of `known_cameras`.
        targets: Names from `known_targets`.
        window_us: A window's length. By default it reaches back to the previous target or, on a grid, is 50 ms.
        stride_us: From one window's start to the next on a grid.
        from_zero: Count the times of each window's events and targets from its own start.
        history: Make each sample's events a clip, with so many windows of the same length before its own. The target
            stays that of the last. With 1, these are E-RAFT's pairs.
    """

    #: The sequences of each split, which also declares the splits. A plain list is the one split "all".
    known_sequences: ClassVar[Mapping[str, Sequence[str]]] = {}
    known_cameras: ClassVar[Sequence[str]] = ("left",)
    #: The kinds of ground truth that `take` can give.
    known_targets: ClassVar[Sequence[str]] = ()
    needs_unpacking = True
    task = "scenes"
    history = 0
    _outside_the_key = ("root", "target_kinds")

    def __init_subclass__(cls, **arguments: Any) -> None:
        if not isinstance(cls.known_sequences, Mapping):
            cls.known_sequences = {"all": listed(cls.known_sequences)}
        if cls.known_sequences and cls.splits is WindowedDataset.splits:
            cls.splits = dict.fromkeys(cls.known_sequences)
        super().__init_subclass__(**arguments)

    def __init__(
        self,
        root: PathLike,
        split: str | None = None,
        *,
        sequences: Names | None = None,
        cameras: Names = _FIRST_CAMERA,
        targets: Names = (),
        window_us: int | None = None,
        stride_us: int | None = None,
        from_zero: bool = False,
        history: int = 0,
        **arguments: Any,
    ) -> None:
        self._keep_if_given(history=history)
        self.window_us = None if window_us is None else duration("window_us", window_us)
        self.stride_us = None if stride_us is None else duration("stride_us", stride_us)
        self.from_zero, self._is_one_camera = from_zero, isinstance(cameras, str)
        self.variant = {
            "sequences": None if sequences is None else listed(sequences),
            "cameras": self._cameras(cameras),
            "targets": listed(targets),
        }
        if self.target_kinds:  # A transform is checked against them, so a pose that was not asked for must not stop it.
            self.target_kinds = {part: kind for part, kind in self.target_kinds.items() if self._gives(part)}
        if split is None and arguments.get("train") is None:
            split = self._splits_for(self.directory_in(located(root, arguments.get("storage_options"))), self.variant)[
                0
            ]
        super().__init__(root, split, **arguments)

    @classmethod
    def parts(cls, sequence: str, cameras: Sequence[str], targets: Sequence[str]) -> Mapping[str, Resource | str]:
        """The files that a sequence needs for these cameras and targets, by any keys that `take` then knows them by.

        A file that is not published anywhere is given as its name in the dataset's folder.
        """
        raise NotImplementedError(f"{cls.__name__} has to define parts(sequence, cameras, targets).")

    def take(self, sequence: str, files: Mapping[str, list[Any]]) -> Take:
        """Open a sequence: a recording, or one for each camera by name, and the truths that were chosen.

        `files` has a list for each key of `parts`: the file, or else what it was extracted to. Under a remote root
        these are no `Path`s, but `io.open_recording`, `io.open_source` and the ready truths take them all the same.
        """
        raise NotImplementedError(f"{type(self).__name__} has to define take(sequence, files).")

    # Subclasses that were written for 0.1.0 override these two.
    @classmethod
    def _parts(cls, sequence: str, cameras: Sequence[str], targets: Sequence[str]) -> Mapping[str, Resource]:
        return {
            key: ManualResource("it has no published address", part) if isinstance(part, str) else part
            for key, part in cls.parts(sequence, cameras, targets).items()
        }

    def _take(self, sequence: str, files: Mapping[str, list[Location]]) -> Take:
        return self.take(sequence, files)

    @classmethod
    def has_target(cls, sequence: str, target: str) -> bool:
        """False refuses the sequence with that target, before anything is fetched."""
        return True

    @classmethod
    def is_in_all(cls, sequence: str, target: str) -> bool:
        """Whether the sequence is taken with that target when no sequence is named."""
        return cls.has_target(sequence, target)

    @classmethod
    def resources_for(
        cls, split: str, sequences: Names | None = "all", cameras: Names = _FIRST_CAMERA, targets: Names = ()
    ) -> Sequence[Resource]:
        cameras = cls._cameras(cameras)
        chosen = cls._checked(
            split, listed("all" if sequences is None else sequences), listed(cameras), listed(targets)
        )
        return [part for name in chosen for part in cls._parts(name, listed(cameras), listed(targets)).values()]

    @classmethod
    def check_names(cls, cameras: list[str], targets: list[str]) -> None:
        """Raise a `ValueError` for a choice that the dataset does not have."""
        for camera in cameras or [""]:
            checks.one_of("A camera", camera, tuple(cls.known_cameras))
        for target in targets:
            if target not in cls.known_targets:
                raise ValueError(f"{cls.__name__} has no target {target!r}. It has {list(cls.known_targets)}.")

    @classmethod
    def _sequences_with(cls, targets: list[str]) -> Mapping[str, Sequence[str]]:
        """The sequences of each split. A target may bring some of its own."""
        return cls.known_sequences

    @classmethod
    def _checked(cls, split: str, sequences: list[str], cameras: list[str], targets: list[str]) -> list[str]:
        cls.check_names(cameras, targets)
        known = cls._sequences_with(targets).get(split, ())
        complete = [name for name in known if all(cls.is_in_all(name, target) for target in targets)]
        if sequences == ["all"]:
            return complete
        for name in sequences or [""]:
            checks.one_of(f"A sequence of the split {split!r}", name, tuple(known))
            if not all(cls.has_target(name, target) for target in targets):
                raise ValueError(f"{name} lacks one of the targets {targets}. These have them: {complete}.")
        return sequences

    @classmethod
    def _sequences_in(cls, directory: Location, split: str, variant: Mapping[str, Any]) -> list[str]:
        sequences, cameras, targets = (variant.get(name) for name in ("sequences", "cameras", "targets"))
        cameras = cls._cameras(_FIRST_CAMERA if cameras is None else cameras)
        chosen = cls._checked(split, listed("all" if sequences is None else sequences), cameras, listed(targets or ()))
        if sequences is None:
            return [
                name
                for name in chosen
                if any(part.is_available(directory) for part in cls._parts(name, cameras, ()).values())
            ]
        return chosen

    @classmethod
    def _splits_for(cls, directory: Location, variant: Mapping[str, Any]) -> list[str]:
        if not cls.known_sequences:
            return super()._splits_for(directory, variant)
        splits = cls._sequences_with(listed(variant.get("targets") or ()))
        if (wanted := listed(variant.get("sequences") or ())) in ([], ["all"]):
            found = [split for split in splits if cls._sequences_in(directory, split, variant)]
        else:
            found = [split for split, known in splits.items() if wanted[0] in known]
        return found or list(cls.splits)[:1]

    @classmethod
    def _needs(cls, directory: Location, split: str | None, variant: Mapping[str, Any]) -> list[Resource]:
        if not cls.known_sequences:
            return super()._needs(directory, split, variant)
        if split is None:
            return [
                part for each in cls._splits_for(directory, variant) for part in cls._needs(directory, each, variant)
            ]
        split = cls._choose_split(split, None) or split
        if not (names := cls._sequences_in(directory, split, variant)):
            if not (possible := cls._sequences_in(directory, split, {**variant, "sequences": "all"})):
                raise MissingFileError(
                    f"No sequence of {cls.__name__}'s split {split!r} has the targets {listed(variant['targets'])}. "
                    "Choose another split, or leave out a target."
                )
            raise MissingFileError(
                f"{directory} holds no sequence with these cameras and targets. Name those to fetch, as in "
                f"sequences={possible[0]!r}, or pass sequences='all'."
            )
        return list(cls.resources_for(split, **{**variant, "sequences": names}))

    @classmethod
    def is_downloaded(cls, root: PathLike | RemotePath, split: str | None = None, **variant: Any) -> bool:
        try:
            return super().is_downloaded(root, split, **variant)
        except MissingFileError:
            return False

    @classmethod
    def _announce(cls, missing: Sequence[Resource]) -> None:
        sizes = [resource.size for resource in missing if resource.size]
        total = f"{'at least ' * (len(sizes) < len(missing))}{tqdm.format_sizeof(sum(sizes), 'B')}"
        print(
            f"{cls.__name__}: fetching {len(missing)} file(s), {total if sizes else 'of no published size'}",
            file=sys.stderr,
        )

    def build(self) -> Pipe:
        self.files()
        takes = []
        for name in self._sequences_in(self.directory, self.split_name, self.variant):
            parts = self._parts(name, self.variant["cameras"], self.variant["targets"])
            files = {key: locate(type(self), part, self.directory, False, False) for key, part in parts.items()}
            takes.append(self._take_of(name, files))
        return Windows(takes, self.window_us, self.stride_us, self.from_zero, self._class_names(), history=self.history)

    def _gives(self, part: str | int) -> bool:
        """False for a part of a target that was not chosen. A part is named after its target, as `flow_valid` is."""
        owners = [name for name in self.known_targets if f"{part}_".startswith(f"{name}_")]
        return not owners or max(owners, key=len) in self.variant["targets"]

    def _class_names(self) -> Sequence[str]:
        return self.known_classes

    def _keep_if_given(self, **arguments: Any) -> None:
        """One that is at its default stays out of the attributes, which a subclass's cache keys hold."""
        vars(self).update({name: value for name, value in arguments.items() if value != getattr(type(self), name)})

    def streams(self, values: Mapping[str, Any]) -> Any:
        """From a value for each camera to the form that `cameras` was given in: one value, or a dict."""
        if absent := [name for name in self.variant["cameras"] if name not in values]:
            raise ValueError(f"{type(self).__name__}.take gave nothing for the camera {absent[0]!r}.")
        chosen = {name: values[name] for name in self.variant["cameras"]}
        return next(iter(chosen.values())) if self._is_one_camera else chosen

    _streams = streams

    def _take_of(self, sequence: str, files: Mapping[str, list[Location]]) -> Take:
        take = self._take(sequence, files)
        cameras = take.cameras if isinstance(take.cameras, Mapping) else {self.variant["cameras"][0]: take.cameras}
        return dataclasses.replace(take, cameras=self.streams(cameras))

    @classmethod
    def _cameras(cls, cameras: Names) -> list[str]:
        return list(cls.known_cameras[:1]) if isinstance(cameras, _Default) else listed(cameras)


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))
