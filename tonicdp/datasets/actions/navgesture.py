"""NavGesture."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import RemotePath
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import from_first, in_order
from tonicdp.io import decode_dat
from tonicdp.pipes import FileReader, Index, ManualResource, Pipe, Resource

#: From a gesture's code in the files' names to its name.
GESTURES = {"do": "down", "ho": "home", "le": "left", "ri": "right", "se": "select", "up": "up"}


def _archive(stem: str, md5: str) -> list[Resource]:
    how = "the authors' link is dead, so use an existing copy, or ask them for one"
    return [ManualResource(how, f"{stem}.zip", md5=md5, extracted=stem)]


class NavGesture(EventDataset):
    """Six gestures before a phone that carries an ATIS camera.

    It has no split, and its number of clips is unconfirmed. Labels follow the alphabet. Times count from the first
    event, and events whose time steps back are sorted in; the authors drop them. `metadata` has each sample's `user`.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: Only "all", which is the default.
        walk: The set that was recorded while walking, in place of the seated one.
        train: Leave it out, as there are no official splits.
        download: Fetch missing files from `TONICDP_MIRROR`, if that is set. Otherwise an error says where to get them.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    task = "actions"
    splits = {"all": None}
    published_classes = {"all": len(GESTURES)}
    resources = {"all": _archive("navgesture-sit", "1571753ace4d9e0946e6503313712c22")}
    _walking = _archive("navgesture-walk", "5d305266f13005401959e819abe206f0")
    needs_unpacking = True
    known_classes = tuple(GESTURES.values())
    sensor_size = (304, 240, 2)
    group_by = "user"
    citation = (
        "Maro, Ieng and Benosman (2020), Event-Based Gesture Recognition With Dynamic Background Suppression Using "
        "Smartphone Computational Capabilities"
    )
    licence = "Unconfirmed"

    def __init__(
        self,
        root: PathLike | RemotePath,
        split: str | None = None,
        *,
        walk: bool = False,
        train: bool | None = None,
        download: bool = True,
        verify: bool = True,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.variant = {"walk": walk}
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

    @classmethod
    def resources_for(cls, split: str, walk: bool = False) -> Sequence[Resource]:
        """Return the archive of the seated or the walking set.

        Args:
            split: Only "all".
            walk: Choose the set that was recorded while walking.
        """
        return cls._walking if walk else cls.resources[split]

    def build(self) -> Pipe:
        index = Index(self.members(), r"user(?P<user>\d+)_(?P<label>[a-z]{2})_[^/]*\.dat", GESTURES)
        return FileReader(index).map(read_swipe, input_col=0)


def read_swipe(data: bytes) -> np.ndarray:
    return from_first(in_order(decode_dat(data, version=1)))
