"""DVS-Lip."""

import numpy as np

from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import in_order
from tonicdp.io import decode_npy
from tonicdp.pipes import FileReader, GDriveResource, Index, Pipe

# A star marks the words that form pairs which look alike.
_MARKED = """
accused action* allow* allowed* america* american* another around* attacks banks become being* benefit* benefits*
between billion* called* capital challenge* change* chief couple court* death described difference* different*
during economic education election* england evening* everything exactly general germany giving* ground* happen*
happened* having* heavy* house hundreds immigration judge labour leaders legal* little* london majority meeting*
military million* minutes missing* needs* number* numbers* paying* perhaps point potential press* price* question
really right russia* russian* saying security several should significant spend* spent* started still support syria*
syrian* taken* taking* terms* these* thing* think* times* tomorrow under warning water welcome words* worst* years
young
"""
WORDS = tuple(_MARKED.replace("*", "").split())


def _archive(split: str) -> GDriveResource:
    return GDriveResource(
        "1dBEgtmctTTWJlWnuWxFtk8gfOdVVpkQ0",
        "DVS-Lip.zip",
        md5="2dcb959255122d4cdeb6094ca282494b",
        extracted=f"DVS-Lip/{split}",
    )


class DVSLip(EventDataset):
    """The lips of 40 people who speak 100 words, cropped from recordings by a DAVIS346.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: "train", which is the default, or "test".
        train: `True` stands for `split="train"`, and `False` for `split="test"`.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    splits = {"train": 14_896, "test": 4_975}
    resources = {split: [_archive(split)] for split in splits}
    task = "actions"
    known_classes = WORDS
    sensor_size = (128, 128, 2)
    #: The 50 words that form pairs which look alike.
    ambiguous_classes = [word.rstrip("*") for word in _MARKED.split() if word.endswith("*")]
    citation = (
        "Tan, Wang, Han, Cao, Wu and Zha (2022), Multi-Grained Spatio-Temporal Features Perceived Network for "
        "Event-Based Lip-Reading"
    )
    licence = "Unconfirmed"

    def build(self) -> Pipe:
        index = Index(self.members(), rf"{self.split_name}/[^/]+/[^/]+\.npy", WORDS)
        return FileReader(index).map(read_word, input_col=0)


def read_word(data: bytes) -> np.ndarray:
    return in_order(decode_npy(data, time_unit="us"))
