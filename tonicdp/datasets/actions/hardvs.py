"""HARDVS."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tonicdp._storage.download.resources import is_present
from tonicdp._storage.remote import Location
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import from_first, read_npz
from tonicdp.datasets.files import near_the_top
from tonicdp.datasets.labels import class_names
from tonicdp.datasets.sample_lists import FilesByKey, ListedSamples, lines_like, stem_of
from tonicdp.pipes import FileReader, Index, ManualResource, Member, Pipe, Resource

_CLASS_TABLE = "HARDVS_300_class.txt"
_PAGE = "the Baidu or Dropbox link at https://github.com/Event-AHU/HARDVS"
#: The MD5 of each split's list of clips.
_LISTS = {
    "train": "0d642b6e6871034f151b2649a89d8d3c",
    "val": "cd2cebcba80e4552102bbacf2b5df812",
    "test": "5b664af5843f9b476a9c22626f7f5a59",
}
_EXTRACTED = near_the_top("action_[0-9][0-9][0-9]", "action_[0-9][0-9][0-9].zip")
_CLIPS = ManualResource(f'the "Compact Event file" behind {_PAGE}', "MINIHARDVS_EVENT_files.zip", extracted=_EXTRACTED)
_NESTED_CLIPS = ManualResource(
    _PAGE, "MINI_HARDVS_files.zip", md5="9c4cc0d9ba043faa17f6f1a9e9aff982", extracted=_EXTRACTED
)
#: Finds the last action that a path names.
_ACTION = re.compile(r".*(action_\d{3})", re.DOTALL)
#: A line of a list. Its groups are the clip, as `<action>/<stem>`, and the action's number, from 001 to 300.
_LIST_LINE = r"(action_(00[1-9]|0[1-9]\d|[12]\d\d|300)/\S+)(?:\s.*)?"


class HARDVS(EventDataset):
    """300 actions by five people, in over 100,000 clips from a DAVIS346.

    It takes the archive of clips (245 GB), or `MINI_HARDVS_files.zip` with an archive for each action. Some copies lack
    clips that the lists name, and `verify=False` leaves those out. The stored origin of time is unconfirmed, so
    times count from the first event. With the authors' `HARDVS_300_class.txt` in the folder, `classes` has its names.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: "train", which is the default, "val" or "test".
        train: `True` stands for `split="train"`, and `False` for `split="test"`.
        download: Fetch missing files from `TONICDP_MIRROR`, if that is set. Otherwise an error says where to get them.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    task = "actions"
    splits = {"train": None, "val": None, "test": None}
    reported_counts = {"train": 64_526, "val": 10_734, "test": 32_386}
    resources = {split: [_CLIPS, ManualResource(_PAGE, f"{split}_label.txt", md5=md5)] for split, md5 in _LISTS.items()}
    needs_unpacking = True
    _optional_files = (_CLASS_TABLE,)
    sensor_size = (346, 260, 2)
    citation = (
        "Wang, Wu, Jiang, Bao, Zhu, Li, Wang and Tian (2022), HARDVS: Revisiting Human Activity Recognition with "
        "Dynamic Vision Sensors"
    )
    licence = "Unknown"

    @classmethod
    def _needs(cls, directory: Location, split: str | None, variant: Mapping[str, Any]) -> list[Resource]:
        """Return the split's files. The nested archive stands in for the usual one, if only it is there."""
        resources = super()._needs(directory, split, variant)
        if is_present(_NESTED_CLIPS, directory) and not is_present(_CLIPS, directory):
            return [_NESTED_CLIPS if resource is _CLIPS else resource for resource in resources]
        return resources

    def build(self) -> Pipe:
        return self._listed(read_clip)

    def _listed(self, read: Callable[[bytes], np.ndarray]) -> Pipe:
        """Return the clips that the split's list names, each decoded by `read`."""
        index = Index(self.members(), r"[^/]+\.(?:npz|txt)", _listed_from=self.files())
        files = FilesByKey(index, _name_in_lists)
        listing = files.member(f"{self.split_name}_label", "txt")
        rows = lines_like(listing, _LIST_LINE, "action_001/a_clip 4 0")
        positions, rows = files.match_rows(rows, "npz", listing, self._refuse_incomplete)
        labels = [int(number) - 1 for _, number in rows]
        numbers = [f"{number:03}" for number in range(1, 301)]
        names = class_names(self.directory / _CLASS_TABLE, r"Action(\d{3})[\W_]*(.+)", numbers)
        clips = FileReader(index).map(read, input_col=0)
        return ListedSamples(clips, positions, labels, classes=names)


def _name_in_lists(member: Member) -> str:
    """Return `<action>/<stem>` for a clip, and the stem for any other file. An action is a folder or inner archive."""
    if member.name.lower().endswith(".npz"):
        action = _ACTION.match(member.path)
        if action:
            return f"{action[1]}/{stem_of(member)}"
    return stem_of(member)


def read_clip(data: bytes) -> np.ndarray:
    return from_first(read_npz(data))
