"""eTraM."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location, RemotePath
from tonicdp.datasets.files import beside, name_in
from tonicdp.datasets.sequences.prophesee import DetectionDataset, SizeLimits
from tonicdp.datasets.windowed import Names
from tonicdp.errors import MissingFileError
from tonicdp.io import Recording
from tonicdp.io.formats.prophesee.shift import metavision_shift
from tonicdp.pipes import ManualResource
from tonicdp.transforms.slicers import cut

_FORM = "https://docs.google.com/forms/d/e/1FAIpQLSfH2LI5oqWWfose-pBC3dsbaAMvRQuv0BI93njV_5wQjYx83w/viewform"
_EIGHT_CLASSES = ("pedestrian", "car", "bicycle", "bus", "motorbike", "truck", "tram", "wheelchair")


class ETraM(DetectionDataset):
    """Ten hours of traffic from a fixed Prophesee EVK4 by day and night, with boxes.

    It takes the HDF5 or RAW files in any folders. The authors train with what is `filter_boxes="rvt"` here. There are
    about 112, 23 and 30 recordings in the three splits.

    The boxes and the HDF5 files count from 0. A RAW file has the camera's clock, so its times are shifted as Metavision
    shifts them. Of a sequence that is there in both forms, the HDF5 file is read.

    The target `boxes` has those at the window's end or, on a grid, those after its start and up to its end. Events off
    the sensor are dropped, with one warning.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: "train", which is the default, "val" or "test".
        eight_classes: Take the boxes with eight classes. Their files have the same names as those with three, so they
            have to lie apart from the recordings, below a folder with "eight" in its name.
        filter_boxes: `"evaluation"` or `True` drops the boxes of the first 0.5 s, and those with a diagonal under 60
            pixels or a side under 20, as RVT's evaluator does. The toolbox's `psee_evaluator.py` has other limits.
            `"rvt"` is the filter that RVT trains with. A function takes some boxes and returns those to keep, or a
            mask.
        classes: Keep only the boxes of these classes, by name or number. Their numbers stay as they are.
        align: `"targets"` puts windows about `stride_us` apart so that they end at the boxes' times, and leaves out the
            boxes in between. `"rvt"` gives RVT's windows, which hold the events at their end too. With either, a
            sequence that has no box is left out.
        event_count: Make a window the last so many events up to its end, in place of `window_us`. With no `targets`
            and no `stride_us`, such windows follow each other.
        index: Read each file through once, so that no event is missed however far its times step back. The
            times of some published HDF5 files do step back. `False` opens the others sooner.
        sequences: A name or several, each that of a recording's file without an ending such as `_td.h5`. By default,
            all of the split that are on disk.
        cameras: Only "left", the one camera. In a list, it makes each sample's events a dict.
        targets: "boxes", or `()` for the events alone.
        window_us: A window's length in microseconds. By default it is `stride_us`, or else 50 ms.
        stride_us: From one window's start to the next, on a grid. Without it or `align`, a window ends at each time
            that has a box.
        from_zero: Count the times of each window's events and targets from its own start.
        history: Make each sample's events a clip, with so many windows of the same length before its own. The target
            stays that of the last.
        train: `True` stands for `split="train"`, and `False` for `split="test"`.
        download: Fetch the files that are missing, if they have an address. Those behind a form have to be fetched by
            hand.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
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
    _endings = (".raw", "_td.raw", "_td.h5")
    _evaluation_limits = SizeLimits(diagonal=60, side=20)
    _rvt_limits = SizeLimits(diagonal=0, side=5)
    _rvt_classes = len(_EIGHT_CLASSES)
    _rvt_period_us = None
    _tonics_folder = "eTraM"

    def __init__(
        self,
        root: PathLike | RemotePath,
        split: str | None = None,
        *,
        eight_classes: bool = False,
        filter_boxes: bool | str | Callable[[np.ndarray], np.ndarray] = False,
        classes: Iterable[str | int] | None = None,
        align: str | None = None,
        event_count: int | None = None,
        index: bool = True,
        sequences: Names | None = None,
        cameras: Names | None = None,
        targets: Names = "boxes",
        window_us: int | None = None,
        stride_us: int | None = None,
        from_zero: bool = False,
        history: int = 0,
        train: bool | None = None,
        download: bool = True,
        verify: bool = True,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.eight_classes = eight_classes
        super().__init__(
            root,
            split,
            filter_boxes=filter_boxes,
            classes=classes,
            align=align,
            event_count=event_count,
            index=index,
            sequences=sequences,
            cameras=cameras,
            targets=targets,
            window_us=window_us,
            stride_us=stride_us,
            from_zero=from_zero,
            history=history,
            train=train,
            download=download,
            verify=verify,
            transform=transform,
            target_transform=target_transform,
            transforms=transforms,
            storage_options=storage_options,
        )

    def _class_names(self) -> Sequence[str]:
        return _EIGHT_CLASSES if self.eight_classes else self.known_classes

    def _files_of_split(self, place: Location) -> Iterable[Location]:
        return [place]  # The resource's glob finds the files themselves.

    def _open(self, path: Location) -> Recording:
        recording = super()._open(path)
        if path.suffix.lower() == ".raw":
            return ShiftedRecording(recording, metavision_shift(path))
        return recording

    def _boxes_of(self, sequence: str, events: Location, files: list[Location]) -> Location:
        if not self.eight_classes:
            return super()._boxes_of(sequence, events, files)
        for path in files:
            if path.name != f"{sequence}_bbox.npy" or "eight" not in name_in(self.directory, path).lower():
                continue
            is_beside_recording = any(beside(path, sequence + ending).exists() for ending in self._endings)
            if not is_beside_recording:
                return path
        raise MissingFileError(
            f"{self.directory} lacks the eight-class {sequence}_bbox.npy. Extract Eight_class_annotations into it, "
            'and keep "eight" in that folder\'s name.'
        )


class ShiftedRecording(Recording):
    """A recording whose times are those of another, less `shift_us`."""

    def __init__(self, recording: Recording, shift_us: int) -> None:
        first, last = recording.time_range
        self.recording = recording
        self.shift_us = shift_us
        self.path = recording.path
        self.sensor_size = recording.sensor_size
        self.n_events = recording.n_events
        self.time_range = (first - shift_us, last - shift_us)

    def between(self, start_us: int, end_us: int) -> np.ndarray:
        events = self.recording.between(start_us + self.shift_us, end_us + self.shift_us)
        return cut(events, 0, len(events), self.shift_us)
