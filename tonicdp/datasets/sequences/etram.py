"""eTraM."""

from collections.abc import Iterable, Sequence
from typing import Any

from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location
from tonicdp.datasets.files import beside, name_in
from tonicdp.datasets.sequences.prophesee import _Detection
from tonicdp.errors import MissingFileError
from tonicdp.pipes import ManualResource

_FORM = "https://docs.google.com/forms/d/e/1FAIpQLSfH2LI5oqWWfose-pBC3dsbaAMvRQuv0BI93njV_5wQjYx83w/viewform"
_EIGHT_CLASSES = ("pedestrian", "car", "bicycle", "bus", "motorbike", "truck", "tram", "wheelchair")


class ETraM(_Detection):
    """Ten hours of traffic from a fixed Prophesee EVK4 by day and night, with boxes.

    It takes the arguments of `Gen4`, and the HDF5 or RAW files in any folders. The authors train with what is
    `filter_boxes="rvt"` here. There are about 112, 23 and 30 recordings in the three splits.

    Args:
        eight_classes: Take the boxes with eight classes. Their files have the same names as those with three, so they
            have to lie apart from the recordings, below a folder with "eight" in its name.
    """

    splits = {"train": None, "val": None, "test": None}
    resources = {
        split: [
            ManualResource(
                f"the folder of {split}_*_td.h5 and {split}_*_bbox.npy files, from behind the form at {_FORM}",
                split,
                extracted=f"**/{split}_[dn]*_*.*",
            )
        ]
        for split in splits
    }
    known_classes = ("pedestrian", "vehicle", "micro-mobility")
    sensor_size = (1280, 720, 2)
    citation = "Verma, Chakravarthi, Vaghela, Wei and Yang (2024), eTraM: Event-based Traffic Monitoring Dataset"
    licence = "CC BY-SA 4.0 by the README, and CC BY-NC-SA by the documentation"
    _endings = "_td.raw", "_td.h5"
    _least_diagonal_and_side = 60, 20
    _rvt_period_us, _rvt_limits, _rvt_classes = None, (0, 5), len(_EIGHT_CLASSES)
    _tonics_folder = "eTraM"

    def __init__(
        self, root: PathLike, split: str | None = None, *, eight_classes: bool = False, **arguments: Any
    ) -> None:
        self.eight_classes = eight_classes
        super().__init__(root, split, **arguments)

    def _class_names(self) -> Sequence[str]:
        return _EIGHT_CLASSES if self.eight_classes else self.known_classes

    def _files_of_split(self, place: Location) -> Iterable[Location]:
        return [place]

    def _boxes_of(self, sequence: str, events: Location, files: list[Location]) -> Location:
        if not self.eight_classes:
            return super()._boxes_of(sequence, events, files)
        for path in files:
            is_apart = path.name == f"{sequence}_bbox.npy" and "eight" in name_in(self.directory, path).lower()
            if is_apart and not any(beside(path, sequence + ending).exists() for ending in self._endings):
                return path
        raise MissingFileError(
            f"{self.directory} lacks the eight-class {sequence}_bbox.npy. Extract Eight_class_annotations into it, "
            'and keep "eight" in that folder\'s name.'
        )
