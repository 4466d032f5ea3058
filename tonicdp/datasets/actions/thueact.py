"""THU-E-ACT-50-CHL."""

import numpy as np

from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import in_order
from tonicdp.datasets.files import near_the_top
from tonicdp.datasets.sample_lists import FilesByKey, ListedSamples, lines_like
from tonicdp.io import decode_npy
from tonicdp.pipes import FileReader, Index, ManualResource, Pipe

_ACTIONS = """
walking, running, jump up, running in circles, falling down, waving one hand, waving two hands, clap, rub hands, punch,
cross arms, salute, squat down, sit down, stand up, sit and stand, knead face, nod head, shake head, thumb up,
calling with phone, reading, tai chi, swing objects, throw, staggering, headache, stomachache, back pain, vomit, fan,
open umbrella, close umbrella, put on glasses, take off glasses, pick up, put on bag, take off bag, put object into bag,
take object out of bag, check time, drink water, wipe face, long jump, push up, sit up, shake hands, fighting,
handing objects, lifting chairs
"""
_FOLDER = ManualResource(
    "the folder with train.txt, test.txt and the .npy files, extracted from the Google Drive file with the id "
    "1a5r6cw0nVX0Xe-ZzVLAhEwa9oMm4MUbS",
    "THU-EACT-50-CHL",
    extracted=near_the_top("THU-EACT-50-CHL", "[!.]*.[nt][px][yt]"),  # The folder, or loose .npy and .txt files.
)
#: A line of a list. Its groups are the clip's stem and its label, from 0 to 49.
_LIST_LINE = r"(?:.*[/\\])?(.+)\.npy[\s,]+([0-4]?\d)"


class THUEACT50CHL(EventDataset):
    """50 actions by 18 people in hard light, recorded by a DAVIS346.

    The two splits have 2,330 clips together. That the authors' lists number the classes in the order of `classes` is
    unconfirmed. So is how a file's name tells its person, and `split` therefore goes by sample.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: "train", which is the default, or "test".
        train: `True` stands for `split="train"`, and `False` for `split="test"`.
        download: Fetch missing files from `TONICDP_MIRROR`, if that is set. Otherwise an error says where to get them.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    task = "actions"
    splits = {"train": None, "test": None}
    resources = {split: [_FOLDER] for split in splits}
    known_classes = tuple(name.strip() for name in _ACTIONS.split(","))
    sensor_size = (346, 260, 2)
    citation = "Gao, Lu, Li, Ma, Du, Li and Dai (2023), Action Recognition and Benchmark Using Event Cameras"
    licence = "MIT"

    def build(self) -> Pipe:
        index = Index(self.members(), r"[^/]+\.(?:npy|txt)")
        files = FilesByKey(index)
        listing = files.member(self.split_name, "txt")
        rows = lines_like(listing, _LIST_LINE, "folder/clip.npy 49")
        positions, rows = files.match_rows(rows, "npy", listing, self._refuse_incomplete)
        labels = [int(label) for _, label in rows]
        clips = FileReader(index).map(read_table, input_col=0)
        return ListedSamples(clips, positions, labels, classes=self.known_classes)


def read_table(data: bytes) -> np.ndarray:
    return in_order(decode_npy(data, columns="xytp", time_unit="us"))
