"""N-Omniglot."""

from typing import Any

import numpy as np

from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import in_order
from tonicdp.datasets.sample_lists import Files, Picked, near_the_top
from tonicdp.errors import CorruptFileError, naming
from tonicdp.io import decode_aedat4
from tonicdp.io.format import reads
from tonicdp.io.formats.aedat4.decoding import AEDAT4
from tonicdp.io.tables.side_tables import read_rows, text_lines, whole_number
from tonicdp.pipes import FileReader, Index, ManualResource, Member, Pipe
from tonicdp.transforms.slicers import cut

_PAGE = "https://figshare.com/articles/dataset/N-Omniglot/16821427"


def _folder(name: str, archives: str) -> list[ManualResource]:
    return [
        ManualResource(f"extract it from {archives}, at {_PAGE}", name, extracted=near_the_top(f"{name}_[12]", name))
    ]


class NOmniglot(EventDataset):
    """1,623 handwritten characters by 20 people each, replayed scatter by scatter to a DAVIS346.

    The splits share no class, and each counts its own from 0, by alphabet and then by character. Together they have
    32,460 samples. Times count from a sample's start. `metadata` has its `alphabet`, and its `row` in the character's
    table. Twenty samples share a file, so `cache()` makes later epochs much faster. It needs the `formats` extra.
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
        index = Index(self.members(), r"[^/]+/character\d+/\d+\.(?:aedat4|csv)")
        files = Files(index, lambda member: "/".join(member.name.split("/")[-3:-1]))
        characters = sorted(files.keys("aedat4"), key=lambda key: key.split("/"))
        rows = [
            (files.position(key, "aedat4"), label, row, *span)
            for label, key in enumerate(characters)
            for row, span in enumerate(read_spans(files.member(key, "csv")))
        ]
        table = np.array(rows, np.int64).reshape(-1, 5)
        positions, labels, numbers = table.T[:3].tolist()
        metadata = {"alphabet": [characters[label].partition("/")[0] for label in labels], "row": numbers}
        recordings = FileReader(index).map(read_character, input_col=0)
        return Picked(recordings, positions, labels, between, table[:, 3:], classes=characters, metadata=metadata)


def read_spans(member: Member) -> list[tuple[int, int]]:
    """The second and third columns. Their names are unconfirmed, so the header is passed over."""
    with naming(member.path):
        lines = text_lines(member.read())
        lines[next((at for at, line in enumerate(lines) if line.strip()), 0)] = ""
        columns: dict[str, Any] = {"the first column": str, "the start": whole_number, "the end": whole_number}
        spans = [row[1:] for row in read_rows("\n".join(lines).encode(), columns, header=False)]
        if not spans or any(end < start for start, end in spans):
            raise CorruptFileError("It has no rows, or one that ends before it starts. Get a fresh copy.")
    return spans


@reads(AEDAT4)
def read_character(data: bytes) -> np.ndarray:
    return in_order(decode_aedat4(data))


def between(events: np.ndarray, start: int, end: int) -> np.ndarray:
    first, stop = events["t"].searchsorted([start, end]).tolist()
    return cut(events, first, stop, start)
