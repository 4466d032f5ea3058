"""N-Omniglot."""

from typing import Any

import numpy as np

from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import in_order
from tonicdp.datasets.files import near_the_top
from tonicdp.datasets.sample_lists import FilesByKey, ListedSamples
from tonicdp.errors import CorruptFileError, naming
from tonicdp.io import decode_aedat4
from tonicdp.io.tables.text import read_rows, text_lines, whole_number
from tonicdp.pipes import FileReader, Index, ManualResource, Member, Pipe
from tonicdp.transforms.slicers import cut

_PAGE = "https://figshare.com/articles/dataset/N-Omniglot/16821427"


def _folder(name: str, archives: str) -> list[ManualResource]:
    return [
        ManualResource(f"extract it from {archives}, at {_PAGE}", name, extracted=near_the_top(f"{name}_[12]", name))
    ]


class NOmniglot(EventDataset):
    """1,623 handwritten characters by 20 people each, replayed stroke by stroke to a DAVIS346.

    The splits share no class, and each counts its own from 0, by alphabet and then by character. Together they have
    32,460 samples. Times count from a sample's start. `metadata` has its `alphabet`, and its `row` in the character's
    table. Twenty samples share a file, so `cache()` makes later epochs much faster. It needs the `formats` extra.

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

    task = "objects"
    splits = {"train": None, "test": None}
    published_classes = {"train": 964, "test": 659}
    resources = {
        "train": _folder("dvs_background", "dvs_background_1.rar and dvs_background_2.rar"),
        "test": _folder("dvs_evaluation", "dvs_evaluation.rar"),
    }
    sensor_size = (346, 260, 2)
    citation = (
        "Li, Dong, Zhao and Zeng (2022), N-Omniglot, a large-scale neuromorphic dataset for spatio-temporal sparse "
        "few-shot learning"
    )
    licence = "Unknown"

    def build(self) -> Pipe:
        # A character has one recording of all its samples, and a table that says when each one is.
        index = Index(self.members(), r"[^/]+/character\d+/\d+\.(?:aedat4|csv)")
        files = FilesByKey(index, _alphabet_and_character)
        characters = sorted(files.keys("aedat4"), key=lambda key: key.split("/"))
        positions = []
        labels = []
        spans = []
        metadata: dict[str, list[Any]] = {"alphabet": [], "row": []}
        for label, character in enumerate(characters):
            alphabet, _ = character.split("/")
            for row, span in enumerate(read_spans(files.member(character, "csv"))):
                positions.append(files.position(character, "aedat4"))
                labels.append(label)
                spans.append(span)
                metadata["alphabet"].append(alphabet)
                metadata["row"].append(row)
        recordings = FileReader(index).map(read_character, input_col=0)
        return ListedSamples(recordings, positions, labels, between, spans, classes=characters, metadata=metadata)


def _alphabet_and_character(member: Member) -> str:
    *_, alphabet, character, _filename = member.name.split("/")
    return f"{alphabet}/{character}"


def read_spans(member: Member) -> list[tuple[int, int]]:
    """Return each sample's start and end, which are the second and third columns of a character's table."""
    columns: dict[str, Any] = {"the first column": str, "the start": whole_number, "the end": whole_number}
    with naming(member.path):
        # The columns' names are unconfirmed, so the header is blanked. That keeps the lines' numbers for errors.
        lines = text_lines(member.read())
        for number, line in enumerate(lines):
            if line.strip():
                lines[number] = ""
                break
        rows = read_rows("\n".join(lines).encode(), columns, header=False)
        spans = [(start, end) for _, start, end in rows]
        if not spans or any(end < start for start, end in spans):
            raise CorruptFileError("It has no rows, or one that ends before it starts. Get a fresh copy.")
    return spans


def read_character(data: bytes) -> np.ndarray:
    return in_order(decode_aedat4(data))


def between(events: np.ndarray, start: int, end: int) -> np.ndarray:
    """Return the events from `start` to before `end`, with times that count from `start`."""
    first, stop = events["t"].searchsorted([start, end]).tolist()
    return cut(events, first, stop, start)
