"""DailyDVS-200."""

import numpy as np

from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import from_first, in_order
from tonicdp.datasets.sample_lists import class_names, near_the_top
from tonicdp.io import decode_aedat4
from tonicdp.io.format import reads
from tonicdp.io.formats.aedat4.decoding import AEDAT4
from tonicdp.pipes import FileReader, Index, ManualResource, Pipe

_NAMES = "action_description.csv"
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
    """

    task = "actions"
    splits = {"train": None, "val": None, "test": None}
    reported_counts = {"train": 14_773, "val": 3_735, "test": 4_093}
    published_classes = dict.fromkeys(splits, 200)
    resources = {split: [_CLIPS] for split in splits}
    _optional_files = (_NAMES,)
    sensor_size = (320, 240, 2)
    group_by = "person"
    citation = (
        "Wang, Xu, Lin, Ye, Li, Zhu, Shah, Bennamoun and Zhang (2024), DailyDVS-200: A Comprehensive Benchmark Dataset "
        "for Event-Based Action Recognition"
    )
    licence = "None stated"

    def build(self) -> Pipe:
        keys = list(map(str, range(200)))
        names = class_names(self.directory, _NAMES, r'^\D*(\d+)\W+("[^"]*"|[^,;\t]+)', keys)
        pattern = r"C(?P<label>\d+)P(?P<person>\d+)M\d+S(?P<scene>\d+)_[^/]*\.aedat4"
        index = Index(self.members(), pattern, dict(zip(keys, names, strict=True)))
        people = _PEOPLE.get(self.split_name, _PEOPLE["val"] + _PEOPLE["test"])
        is_kept = np.isin(index.metadata["person"], people, invert=self.split_name == "train")
        return FileReader(index).map(read_action, input_col=0).subset(is_kept)


@reads(AEDAT4)
def read_action(data: bytes) -> np.ndarray:
    return from_first(in_order(decode_aedat4(data)))
