"""ES-ImageNet."""

from collections.abc import Callable

import numpy as np

from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.files import near_the_top
from tonicdp.datasets.labels import class_names
from tonicdp.datasets.sample_lists import FilesByKey, ListedSamples, lines_like
from tonicdp.errors import CorruptFileError
from tonicdp.events import validate_events
from tonicdp.io.formats.npy import arrays_in_npz
from tonicdp.pipes import FileReader, Index, ManualResource, Pipe

_CLASS_TABLE = "ENlabel.txt"
_HOW = "extract it from the 25 RAR volumes of ES-imagenet-0.18 at https://cloud.tsinghua.edu.cn/d/94873ab4ec2a4eb497b3/"
#: A line of a list. Its groups are the file's stem, its label, and the picture's height and width.
_LIST_LINE = r"(?:\S*/)?(\S+)\.npz\s+(\d{1,3})\s+(\d{1,3})\s+(\d{1,3})"
# A picture is centred in a square of the largest side, from which a margin is then cut.
_LARGEST_SIDE = 254
_MARGIN = 16
_SIDE = 224


class ESImageNet(EventDataset):
    """ImageNet's 1,000 classes, turned into eight steps of events by an algorithm. It is no recording.

    `t` is the step, from 0 to 7, and no time. Pictures are centred and cut to 224 x 224, as the authors do. With their
    `ENlabel.txt` in the folder, `classes` has English names. The number of training samples is unconfirmed.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: "train", which is the default, or "val".
        train: `True` stands for `split="train"`. There is no test split for `False`.
        download: Fetch missing files from `TONICDP_MIRROR`, if that is set. Otherwise an error says where to get them.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    task = "objects"
    splits = {"train": None, "val": 49_881}
    reported_counts = {"train": 1_257_035}
    resources = {
        split: [ManualResource(_HOW, name, extracted=near_the_top(name)) for name in (split, f"{split}label.txt")]
        for split in splits
    }
    _optional_files = (_CLASS_TABLE,)
    sensor_size = (_SIDE, _SIDE, 2)
    citation = (
        "Lin, Ding, Qiang, Deng and Li (2021), ES-ImageNet: A Million Event-Stream Classification Dataset for Spiking "
        "Neural Networks"
    )
    licence = "None stated"

    def build(self) -> Pipe:
        return self._listed(centred)

    def _listed(self, read: Callable[..., np.ndarray]) -> Pipe:
        """Return the pictures that the split's list names, each decoded by `read(data, height, width)`."""
        index = Index(self.members(), r"[^/]+\.(?:npz|txt)", _listed_from=self.files())
        files = FilesByKey(index)
        listing = files.member(f"{self.split_name}label", "txt")
        rows = lines_like(listing, _LIST_LINE, "a.npz 349 194 254")
        positions, rows = files.match_rows(rows, "npz", listing, self._refuse_incomplete)
        labels = [int(label) for _, label, _, _ in rows]
        sizes = [(int(height), int(width)) for _, _, height, width in rows]
        numbers = [str(number) for number in range(1_000)]
        names = class_names(self.directory / _CLASS_TABLE, r"(\d+)\t[^\t]*\t([^\t]+)", numbers)
        return ListedSamples(FileReader(index), positions, labels, read, sizes, classes=names)


def as_stored(data: bytes, height: int, width: int) -> np.ndarray:
    """Decode a file with no centring, so its size is not used. It has a table of y, x and step for each polarity."""
    arrays = arrays_in_npz(data)
    tables = []
    for name in "pos", "neg":
        table = arrays[name] if name in arrays else None  # noqa: SIM401 (The arrays are no dict.)
        if table is None or (table.size > 0 and table.shape[1:] != (3,)):
            raise CorruptFileError("It lacks the tables pos and neg, each of three columns. Get a fresh copy.")
        tables.append(table.reshape(-1, 3))
    on, off = tables
    y, x, t = np.concatenate(tables).T
    events, _ = validate_events({"x": x, "y": y, "t": t, "p": np.repeat([1, 0], [len(on), len(off)])})
    return events


def centred(data: bytes, height: int, width: int) -> np.ndarray:
    """Decode a file, count its steps from 0, and centre its picture and cut it to the sensor."""
    events = as_stored(data, height, width)
    events["t"] -= 1
    events["x"] += (_LARGEST_SIDE - width) // 2 - _MARGIN
    events["y"] += (_LARGEST_SIDE - height) // 2 - _MARGIN
    lowest = np.minimum(events["x"], events["y"])
    highest = np.maximum(events["x"], events["y"])
    return events[(lowest >= 0) & (highest < _SIDE)]
