"""ES-ImageNet."""

from collections.abc import Callable

import numpy as np

from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.sample_lists import Files, Picked, class_names, lines_like, near_the_top
from tonicdp.errors import CorruptFileError
from tonicdp.events import validate_events
from tonicdp.io.formats.npy import arrays_in_npz
from tonicdp.pipes import FileReader, Index, ManualResource, Pipe

_NAMES = "ENlabel.txt"
_HOW = "extract it from the 25 RAR volumes of ES-imagenet-0.18 at https://cloud.tsinghua.edu.cn/d/94873ab4ec2a4eb497b3/"
_LARGEST, _MARGIN, _SIDE = 254, 16, 224


class ESImageNet(EventDataset):
    """ImageNet's 1,000 classes, turned into eight steps of events by an algorithm. It is no recording.

    `t` is the step, from 0 to 7, and no time. Pictures are centred and cut to 224 x 224, as the authors do. With their
    `ENlabel.txt` in the folder, `classes` has English names. The number of training samples is unconfirmed.
    """

    task = "objects"
    splits = {"train": None, "val": 49_881}
    reported_counts = {"train": 1_257_035}
    resources = {
        split: [ManualResource(_HOW, name, extracted=near_the_top(name)) for name in (split, f"{split}label.txt")]
        for split in splits
    }
    _optional_files = (_NAMES,)
    sensor_size = (_SIDE, _SIDE, 2)
    citation = (
        "Lin, Ding, Qiang, Deng and Li (2021), ES-ImageNet: A Million Event-Stream Classification Dataset for Spiking "
        "Neural Networks"
    )
    licence = "None stated"

    def build(self) -> Pipe:
        return self._listed(centred)

    def _listed(self, cut: Callable[..., np.ndarray]) -> Pipe:
        files = Files(Index(self.members(), r"[^/]+\.(?:npz|txt)", _listed_from=self.files()))
        listing = files.member(f"{self.split_name}label", "txt")
        rows = lines_like(listing, r"(?:\S*/)?(\S+)\.npz\s+(\d{1,3})\s+(\d{1,3})\s+(\d{1,3})", "a.npz 349 194 254")
        positions, rows = files.listed(rows, "npz", listing, self._refuse_incomplete)
        table = np.array([row[1:] for row in rows], np.int64).reshape(-1, 3)
        names = class_names(self.directory, _NAMES, r"(\d+)\t[^\t]*\t([^\t]+)", list(map(str, range(1_000))))
        return Picked(FileReader(files.index), positions, table[:, 0].tolist(), cut, table[:, 1:], classes=names)


def as_stored(data: bytes, *_: int) -> np.ndarray:
    arrays = arrays_in_npz(data)
    on, off = parts = [arrays[name] if name in arrays else np.zeros(1) for name in ("pos", "neg")]
    if any(part.size and part.shape[1:] != (3,) for part in parts):
        raise CorruptFileError("It lacks the tables pos and neg, each of three columns. Get a fresh copy.")
    y, x, t = np.concatenate([part.reshape(-1, 3) for part in parts]).T
    return validate_events({"x": x, "y": y, "t": t, "p": np.repeat([1, 0], [on.size // 3, off.size // 3])})[0]


def centred(data: bytes, height: int, width: int) -> np.ndarray:
    events = as_stored(data)
    events["t"] -= 1
    events["x"] += (_LARGEST - width) // 2 - _MARGIN
    events["y"] += (_LARGEST - height) // 2 - _MARGIN
    return events[(np.minimum(events["x"], events["y"]) >= 0) & (np.maximum(events["x"], events["y"]) < _SIDE)]
