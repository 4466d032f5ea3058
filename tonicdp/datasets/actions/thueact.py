"""THU-E-ACT-50-CHL."""

import re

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
_LIST_EXAMPLE = "folder/clip.npy 49"
#: How a clip's name begins. The numbers run to 66, with gaps.
_ACTION_NUMBER = re.compile(r"A(\d+)")


class THUEACT50CHL(EventDataset):
    """50 actions by 18 people in hard light, recorded by a DAVIS346.

    The labels are those of the authors' lists. The test split lacks four of the classes. The files' action numbers seem
    to rise in the order of the authors' table of names, so `classes` names each label by the rank of its files' number.
    If the lists do not cover all 50 actions, a label is taken as a place in that table. Neither rule was tried on the
    real lists. How a file's name tells its person is unconfirmed too, and `split` therefore goes by sample.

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
    reported_counts = {"train": 1_786, "test": 544}
    resources = {split: [_FOLDER] for split in splits}
    known_classes = tuple(name.strip() for name in _ACTIONS.split(","))
    sensor_size = (346, 260, 2)
    citation = "Gao, Lu, Li, Ma, Du, Li and Dai (2023), Action Recognition and Benchmark Using Event Cameras"
    licence = "MIT"

    def build(self) -> Pipe:
        index = Index(self.members(), r"[^/]+\.(?:npy|txt)")
        files = FilesByKey(index)
        listing = files.member(self.split_name, "txt")
        rows = lines_like(listing, _LIST_LINE, _LIST_EXAMPLE)
        positions, rows = files.match_rows(rows, "npy", listing, self._refuse_incomplete)
        labels = [int(label) for _, label in rows]
        clips = FileReader(index).map(read_table, input_col=0)
        return ListedSamples(clips, positions, labels, classes=self._names_of_labels(files))

    def _names_of_labels(self, files: FilesByKey) -> list[str]:
        """Return the name of each label. It goes by both splits' lists, as one may lack some classes."""
        pairs = set()
        for split in set(self.splits).intersection(files.keys("txt")):
            for stem, label in lines_like(files.member(split, "txt"), _LIST_LINE, _LIST_EXAMPLE):
                action = _ACTION_NUMBER.match(stem)
                if action:
                    pairs.add((int(action[1]), int(label)))
        actions = {action for action, _ in pairs}
        labels = {label for _, label in pairs}
        if not len(pairs) == len(actions) == len(labels) == len(self.known_classes):
            return list(self.known_classes)
        names = {label: name for (_, label), name in zip(sorted(pairs), self.known_classes, strict=True)}
        return [names[label] for label in sorted(names)]


def read_table(data: bytes) -> np.ndarray:
    return in_order(decode_npy(data, columns="xytp", time_unit="us"))
