"""HARDVS."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tonicdp._storage.download.finding import is_present
from tonicdp._storage.remote import Location
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import from_first, read_npz
from tonicdp.datasets.sample_lists import Files, Picked, class_names, lines_like, near_the_top, stem_of
from tonicdp.io.format import reads
from tonicdp.io.formats.tables import NPZ
from tonicdp.pipes import FileReader, Index, ManualResource, Member, Pipe, Resource

_NAMES = "HARDVS_300_class.txt"
_PAGE = "the Baidu or Dropbox link at https://github.com/Event-AHU/HARDVS"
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
_ACTION = re.compile(r".*(action_\d{3})", re.DOTALL)


class HARDVS(EventDataset):
    """300 actions by five people, in over 100,000 clips from a DAVIS346.

    It takes the archive of clips (245 GB), or `MINI_HARDVS_files.zip` with an archive for each action. Some copies lack
    clips that the lists name, and `verify=False` leaves those out. The stored origin of time is unconfirmed, so
    times count from the first event. With the authors' `HARDVS_300_class.txt` in the folder, `classes` has its names.
    """

    task = "actions"
    splits = {"train": None, "val": None, "test": None}
    reported_counts = {"train": 64_526, "val": 10_734, "test": 32_386}
    resources = {split: [_CLIPS, ManualResource(_PAGE, f"{split}_label.txt", md5=md5)] for split, md5 in _LISTS.items()}
    needs_unpacking = True
    _optional_files = (_NAMES,)
    sensor_size = (346, 260, 2)
    citation = (
        "Wang, Wu, Jiang, Bao, Zhu, Li, Wang and Tian (2022), HARDVS: Revisiting Human Activity Recognition with "
        "Dynamic Vision Sensors"
    )
    licence = "Unknown"

    @classmethod
    def _needs(cls, directory: Location, split: str | None, variant: Mapping[str, Any]) -> list[Resource]:
        is_nested = is_present(_NESTED_CLIPS, directory) and not is_present(_CLIPS, directory)
        needs = super()._needs(directory, split, variant)
        return [_NESTED_CLIPS if is_nested and each is _CLIPS else each for each in needs]

    def build(self) -> Pipe:
        return self._listed(read_clip)

    def _listed(self, read: Callable[[bytes], np.ndarray]) -> Pipe:
        files = Files(Index(self.members(), r"[^/]+\.(?:npz|txt)", _listed_from=self.files()), _action_and_clip)
        listing = files.member(f"{self.split_name}_label", "txt")
        line = r"(action_(00[1-9]|0[1-9]\d|[12]\d\d|300)/\S+)(?:\s.*)?"
        rows = lines_like(listing, line, "action_001/a_clip 4 0")
        positions, rows = files.listed(rows, "npz", listing, self._refuse_incomplete)
        keys = [f"{number:03}" for number in range(1, 301)]
        names = class_names(self.directory, _NAMES, r"Action(\d{3})[\W_]*(.+)", keys)
        clips = FileReader(files.index).map(read, input_col=0)
        return Picked(clips, positions, [int(number) - 1 for _, number in rows], classes=names)


def _action_and_clip(member: Member) -> str:
    """The action is a folder, or the name of an inner archive."""
    is_clip = member.name.lower().endswith(".npz") and (action := _ACTION.match(member.path))
    return f"{action[1]}/{stem_of(member)}" if is_clip and action else stem_of(member)


@reads(NPZ)
def read_clip(data: bytes) -> np.ndarray:
    return from_first(read_npz(data))
