"""3ET and 3ET+."""

import numpy as np

from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import in_order
from tonicdp.datasets.sample_lists import Files, Paired, lines_like, near_the_top
from tonicdp.io.format import reads
from tonicdp.io.formats.hdf5.layouts import HDF5, decode_hdf5
from tonicdp.io.tables.side_tables import read_rows, real_number
from tonicdp.pipes import HttpResource, Index, ManualResource, Pipe

_KAGGLE = "extract it from https://www.kaggle.com/competitions/event-based-eye-tracking-cvpr-2025/data"
_RECORDINGS = {
    "train": "1_2 1_3 1_4 1_5 2_1 2_3 2_5 3_2 4_1 4_3 4_5 5_1 6_3 6_5 7_1 7_2 7_3 8_1 8_4 8_5 9_2 9_3 9_4 9_5 10_1 "
    "11_1 11_4 12_1 12_2 12_5 13_1",
    "val": "1_6 2_4 4_4 6_2 7_4 9_1 10_3 11_2 12_3",
    "test": "1_1 2_2 3_1 4_2 5_2 6_4 7_5 8_2 8_3 10_2 11_3 12_4",
}


def _part_of_3et(extracted: str) -> HttpResource:
    return HttpResource(
        "https://dl.dropboxusercontent.com/s/1hyer8egd8843t9/ThreeET_Eyetracking.zip?dl=0",
        "ThreeET_Eyetracking.zip",
        md5="b6c652b06fdfd85721f39e2dbe12f4e8",
        extracted=[extracted, f"*/{extracted}"],
    )


class ThreeET(EventDataset):
    """Eyes in videos that were turned into events by a simulator, with the pupil's centre.

    A sample is a whole recording, and an (M, 2) array of x and y as the authors store them. The labels have no times,
    and they seem to be on 640 x 480 pixels, as the authors' code takes them to be, which are not the events' pixels.
    So a geometric transform refuses them. Scale them to the events' pixels, and then pass `kinds={1: "track"}`.
    """

    task = "scenes"
    splits = {"train": None, "val": None}
    reported_counts = {"train": 16, "val": 2}
    resources = {split: list(map(_part_of_3et, ["data", "labels", f"{split}_files.txt"])) for split in splits}
    folder = "ThreeET_Eyetracking"
    sensor_size = (240, 180, 2)
    citation = (
        "Chen, Wang, Liu and Gao (2023), 3ET: Efficient Event-based Eye Tracking using a Change-Based ConvLSTM Network"
    )
    licence = "Unconfirmed"

    def build(self) -> Pipe:
        files = Files(Index(self.members(), r"(?:data/[^/]+\.h5|labels/[^/]+\.txt|[a-z]+_files\.txt)"))
        listing = files.member(f"{self.split_name}_files", "txt")
        rows = lines_like(listing, r"([\w-]+)", "subj_1_vid_9")
        _, rows = files.listed(rows, "h5", listing, self._refuse_incomplete)
        stems = [stem for stem, *_ in rows]
        return Paired(files, stems, {"h5": read_eye, "txt": read_centres}, recording=stems)


class ThreeETPlus(EventDataset):
    """The eyes of 13 people before a DVXplorer, with the pupil's centre every 10 ms.

    A sample is a whole recording, and an (M, 3) array of x, y, and 1 during a blink. The labels have no times. The
    authors pair row k with the kth 10 ms from the first event, which is frame k of `ToFrame(time_window=10_000)`.
    The test labels are not published, so that split's arrays have no rows. `metadata` has each `recording`.
    """

    task = "scenes"
    splits = {"train": 31, "val": 9, "test": None}
    reported_counts = {"test": 11}
    resources = {
        split: [ManualResource(_KAGGLE, folder, extracted=near_the_top(f"{folder}"))]
        for split, folder in zip(splits, ["train", "train", "test"], strict=True)
    }
    target_kinds = {1: "track"}
    sensor_size = (640, 480, 2)
    citation = "Wang, Gao, Wu et al. (2024), Event-Based Eye Tracking. AIS 2024 Challenge Survey"
    licence = "Unknown"

    def build(self) -> Pipe:
        is_test = self.split_name == "test"
        index = Index(self.members(), rf"\d+_\d+/(?:\d+_\d+\.h5|label{'_zeros' * is_test}\.txt)")
        files = Files(index, lambda member: member.name.split("/")[-2])
        names = [name for name in _RECORDINGS[self.split_name].split() if name in files.keys("h5")]
        return Paired(files, names, {"h5": read_eye, "txt": no_labels if is_test else read_blinks}, recording=names)


@reads(HDF5)
def read_eye(data: bytes) -> np.ndarray:
    return in_order(decode_hdf5(data, group="events", columns="txyp", time_unit="us"))


def read_centres(data: bytes, names: tuple[str, ...] = ("x", "y")) -> np.ndarray:
    rows = read_rows(data.translate(None, b"()"), dict.fromkeys(names, real_number), header=False)
    return np.array(rows, np.float64).reshape(-1, len(names))


def read_blinks(data: bytes) -> np.ndarray:
    return read_centres(data, ("x", "y", "close"))


def no_labels(_: bytes) -> np.ndarray:
    return np.zeros((0, 3))
