"""DailyDVS-200."""

import numpy as np

from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import from_first, in_order
from tonicdp.datasets.files import near_the_top
from tonicdp.datasets.labels import class_names
from tonicdp.io import decode_aedat4
from tonicdp.pipes import FileReader, Index, ManualResource, Pipe

_CLASS_TABLE = "action_description.csv"
#: A line of that table: the action's number, and then its name, which may be in quotes.
_NUMBER_AND_NAME = r'^\D*(\d+)\W+("[^"]*"|[^,;\t]+)'
#: The people who are held out. Everyone else is in "train".
_PEOPLE = {"val": [3, 4, 5, 24, 27, 31, 41, 43], "test": [4, 7, 10, 11, 16, 33, 37, 42, 45]}
_CLIPS = ManualResource(
    "a folder with action_1 to action_200, extracted from the archives at "
    "https://drive.google.com/drive/folders/1wJw_unn-oodoQzb-j6-q-IZWU3vehXsV",
    "DailyDVS-200",
    extracted=near_the_top("action_*[0-9]"),
)


class DailyDVS200(EventDataset):
    """200 everyday actions by 47 people, recorded by a DVXplorer Lite.

    The splits go by person, as the authors' lists do, so person 4 is in both "val" and "test". Times count from the
    first event. `metadata` has each sample's `person` and `scene`. With the authors' `action_description.csv` in the
    folder, `classes` has its names, some of which occur twice. It needs the `formats` extra.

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
    reported_counts = {"train": 14_773, "val": 3_735, "test": 4_093}
    published_classes = dict.fromkeys(splits, 200)
    resources = {split: [_CLIPS] for split in splits}
    _optional_files = (_CLASS_TABLE,)
    sensor_size = (320, 240, 2)
    group_by = "person"
    citation = (
        "Wang, Xu, Lin, Ye, Li, Zhu, Shah, Bennamoun and Zhang (2024), DailyDVS-200: A Comprehensive Benchmark Dataset "
        "for Event-Based Action Recognition"
    )
    licence = "None stated"

    def build(self) -> Pipe:
        numbers = [str(number) for number in range(200)]
        names = class_names(self.directory / _CLASS_TABLE, _NUMBER_AND_NAME, numbers)
        pattern = r"C(?P<label>\d+)P(?P<person>\d+)M\d+S(?P<scene>\d+)_[^/]*\.aedat4"
        index = Index(self.members(), pattern, dict(zip(numbers, names, strict=True)))
        people = index.metadata["person"]
        if self.split_name == "train":
            is_in_split = ~np.isin(people, _PEOPLE["val"] + _PEOPLE["test"])
        else:
            is_in_split = np.isin(people, _PEOPLE[self.split_name])
        return FileReader(index).map(read_action, input_col=0).subset(is_in_split)


def read_action(data: bytes) -> np.ndarray:
    return from_first(in_order(decode_aedat4(data)))
