"""3ET and 3ET+."""

from typing import Any

import numpy as np

from tonicdp._storage.archives.members import file_of
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import in_order
from tonicdp.datasets.files import near_the_top
from tonicdp.datasets.sample_lists import FilesByKey, PairedFiles, lines_like
from tonicdp.datasets.targets.truths import ArrayTruth
from tonicdp.io import open_recording
from tonicdp.io.formats.hdf5.decoding import decode_hdf5
from tonicdp.io.tables.text import read_rows, real_number
from tonicdp.pipes import HttpResource, Index, ManualResource, Member, Pipe
from tonicdp.pipes.sources.placing import duration, time_windows
from tonicdp.pipes.sources.windows import Take, Windows

_KAGGLE = "extract it from https://www.kaggle.com/competitions/event-based-eye-tracking-cvpr-2025/data"
#: From one label of 3ET+ to the next.
_STEP_US = 10_000
#: How the events lie in their HDF5 files.
_LAYOUT: dict[str, Any] = {"group": "events", "columns": "txyp", "time_unit": "us"}
#: The recordings in each split of 3ET+.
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


def _kaggle_folder(name: str) -> list[ManualResource]:
    return [ManualResource(_KAGGLE, name, extracted=near_the_top(name))]


class ThreeET(EventDataset):
    """Eyes in videos that were turned into events by a simulator, with the pupil's centre.

    A sample is a whole recording, and an (M, 2) array of x and y as the authors store them. The labels have no times.
    They are on the videos' 640 x 480 pixels, and not on the events' 240 x 180, so a geometric transform refuses them.
    Multiply them by 0.375, and then pass `kinds={1: "track"}`.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: "train", which is the default, or "val".
        train: `True` stands for `split="train"`. There is no test split for `False`.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    task = "scenes"
    splits = {"train": None, "val": None}
    reported_counts = {"train": 16, "val": 2}
    resources = {
        split: [_part_of_3et("data"), _part_of_3et("labels"), _part_of_3et(f"{split}_files.txt")] for split in splits
    }
    folder = "ThreeET_Eyetracking"
    sensor_size = (240, 180, 2)
    citation = (
        "Chen, Wang, Liu and Gao (2023), 3ET: Efficient Event-based Eye Tracking using a Change-Based ConvLSTM Network"
    )
    licence = "Unconfirmed"

    def build(self) -> Pipe:
        index = Index(self.members(), r"(?:data/[^/]+\.h5|labels/[^/]+\.txt|[a-z]+_files\.txt)")
        files = FilesByKey(index)
        listing = files.member(f"{self.split_name}_files", "txt")
        rows = lines_like(listing, r"([\w-]+)", "subj_1_vid_9")
        _, rows = files.match_rows(rows, "h5", listing, self._refuse_incomplete)
        names = [name for (name,) in rows]
        return PairedFiles(
            files, names, events=("h5", read_eye), target=("txt", read_centres), metadata={"recording": names}
        )


class ThreeETPlus(EventDataset):
    """The eyes of 13 people before a DVXplorer, with the pupil's centre every 10 ms.

    A sample is a whole recording, and an (M, 3) array of x, y, and 1 during a blink. The labels have no times. The
    authors pair row k with the kth 10 ms from the first event, which is frame k of `ToFrame(time_window=10_000)`.
    The test labels are not published, so that split's arrays have no rows. `metadata` has each `recording`.
    `windows` makes a sample of each step, with its label.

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

    task = "scenes"
    splits = {"train": 31, "val": 9, "test": None}
    reported_counts = {"test": 11}
    resources = {"train": _kaggle_folder("train"), "val": _kaggle_folder("train"), "test": _kaggle_folder("test")}
    target_kinds = {1: "track"}
    sensor_size = (640, 480, 2)
    citation = "Wang, Gao, Wu et al. (2024), Event-Based Eye Tracking. AIS 2024 Challenge Survey"
    licence = "Unknown"

    def build(self) -> Pipe:
        is_test = self.split_name == "test"
        label_stem = "label_zeros" if is_test else "label"
        read_labels = no_labels if is_test else read_blinks
        index = Index(self.members(), rf"\d+_\d+/(?:\d+_\d+\.h5|{label_stem}\.txt)")
        files = FilesByKey(index, _folder_of)
        present = files.keys("h5")
        names = [name for name in _RECORDINGS[self.split_name].split() if name in present]
        return PairedFiles(
            files, names, events=("h5", read_eye), target=("txt", read_labels), metadata={"recording": names}
        )

    def windows(self, window_us: int = _STEP_US, *, from_zero: bool = False) -> Pipe:
        """Return a window for each step of 10 ms, whose target has `pupil`: x, y, and 1 during a blink.

        Row k of the labels goes to the window that ends 10 (k + 1) ms after the first event. The windows of the test
        split cover each recording, and have no `pupil`. `clips` and `sequential=True` work as on other windows.

        Args:
            window_us: A window's length in microseconds. A longer one ends at the same time, and reaches further back.
            from_zero: Count each window's times from its own start.
        """
        window_us = duration("window_us", window_us)
        recordings = self.source
        if not isinstance(recordings, PairedFiles):
            raise ValueError(
                "The dataset's transforms are for whole recordings. Make it without them, and call map on its windows."
            )
        takes = []
        for number, name in enumerate(recordings.metadata["recording"]):
            member, _ = recordings.source.source[recordings.events_positions.item(number)]
            recording = open_recording(file_of(member), sensor_size=self.sensor_size, allow_truncated=False, **_LAYOUT)
            truths = {}
            if self.split_name == "test":
                ends = time_windows(recording.time_range, _STEP_US)[:, 1]
            else:
                labels = recordings.targets[number]
                first_event, _ = recording.time_range
                ends = first_event + _STEP_US * np.arange(1, len(labels) + 1)
                truths["pupil"] = ArrayTruth("pupil", ends, labels, kind="points")
            edges = time_windows(recording.time_range, window_us, ends_us=ends)
            takes.append(Take(str(name), recording, truths, edges=edges, _is_unbroken=True))
        return Windows(takes, window_us, _STEP_US, from_zero)


def _folder_of(member: Member) -> str:
    *_, folder, _filename = member.name.split("/")
    return folder


def read_eye(data: bytes) -> np.ndarray:
    return in_order(decode_hdf5(data, **_LAYOUT))


def read_centres(data: bytes, names: tuple[str, ...] = ("x", "y")) -> np.ndarray:
    """Decode a table of labels with the columns `names`. Its rows may be in parentheses."""
    rows = read_rows(data.translate(None, b"()"), dict.fromkeys(names, real_number), header=False)
    return np.array(rows, np.float64).reshape(-1, len(names))


def read_blinks(data: bytes) -> np.ndarray:
    """Decode a table of labels whose third column is 1 during a blink."""
    return read_centres(data, ("x", "y", "close"))


def no_labels(data: bytes) -> np.ndarray:
    """Return no rows for a table of the test split, which only holds zeros."""
    return np.zeros((0, 3))
