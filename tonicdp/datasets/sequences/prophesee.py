"""Prophesee's automotive detection datasets."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._storage.archives.names import with_lower_suffix
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location, RemotePath, located
from tonicdp.batch import Events
from tonicdp.datasets.files import beside, files_in
from tonicdp.datasets.sequences.rvt.layout import refuse_preprocessed
from tonicdp.datasets.targets import aligning
from tonicdp.datasets.targets.boxes import END_OF_TIME, BoxTruth
from tonicdp.datasets.windowed import Names, WindowedDataset, listed
from tonicdp.errors import MissingFileError
from tonicdp.io import Recording, open_recording
from tonicdp.pipes import HttpResource, ManualResource, Pipe, Resource
from tonicdp.pipes.sources.placing import time_windows
from tonicdp.pipes.sources.takes import require_same_clock
from tonicdp.pipes.sources.windows import USUAL_WINDOW_US, Take, Windows
from tonicdp.transforms import DropOffSensor

_SPLITS = ("train", "val", "test")
# The evaluator ignores the boxes up to this time.
_SKIPPED_US = 500_000
_GEN4_PAGE = "2020/11/24/automotive-megapixel-event-based-dataset"


def _behind_a_form(page: str) -> dict[str, list[ManualResource]]:
    """Return each split's folder, which has to be fetched by hand through a page of Prophesee's."""
    instructions = f"extract it from the 7z archives behind the form at https://www.prophesee.ai/{page}/"
    return {split: [ManualResource(instructions, split, extracted=[split, f"*/{split}"])] for split in _SPLITS}


class MovedResource(HttpResource):
    """Gen4Mini's archive. Its address is still tried, but to open that in a browser would be no help."""

    def _where_to_get(self) -> str:
        return (
            "Prophesee has probably retired its address, so this takes an existing copy; without one, get "
            f"recordings of Gen4 through the form at https://www.prophesee.ai/{_GEN4_PAGE}/ and extract a few, "
            "with their boxes, into the folders train, val and test where the archive would be"
        )


class SizeLimits(NamedTuple):
    """The least diagonal and the least side of the boxes that count, in pixels."""

    diagonal: int
    side: int

    def are_met_by(self, boxes: np.ndarray) -> np.ndarray:
        has_diagonal = boxes["w"] ** 2 + boxes["h"] ** 2 >= self.diagonal**2
        has_sides = np.minimum(boxes["w"], boxes["h"]) >= self.side
        return has_diagonal & has_sides


class DetectionDataset(WindowedDataset):
    """Base class of the datasets in Prophesee's layout: a recording and a `_bbox.npy` file for each sequence.

    Its sequences are not declared, but found in the split's folder. `Gen1` explains the arguments.
    """

    known_targets = ["boxes"]
    target_kinds = {"boxes": "boxes"}
    licence = "Prophesee's terms, accepted on the download form"
    sensor_size: SensorSize
    #: How the names of recordings end. Of two for one sequence, the later counts. RVT's download has HDF5 files.
    _endings: ClassVar[Sequence[str]] = ("_td.dat.h5", "_td.dat")
    #: The smallest boxes that are evaluated.
    _evaluation_limits: ClassVar[SizeLimits]
    #: The smallest boxes that RVT trains on.
    _rvt_limits: ClassVar[SizeLimits]
    #: RVT trains on so many of the first classes.
    _rvt_classes: ClassVar[int] = 3
    #: The time from one label that RVT uses to the next, if that is fixed.
    _rvt_period_us: ClassVar[int | None]
    #: The dataset's folder in Tonic, which is used if ours does not exist.
    _tonics_folder: ClassVar[str]

    def __init__(
        self,
        root: PathLike | RemotePath,
        split: str | None = None,
        *,
        filter_boxes: bool | str | Callable[[np.ndarray], np.ndarray] = False,
        classes: Iterable[str | int] | None = None,
        align: str | None = None,
        event_count: int | None = None,
        index: bool = False,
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
        targets = listed(targets)
        if isinstance(filter_boxes, str):
            checks.one_of("As text, filter_boxes", filter_boxes, ("evaluation", "rvt"))
        checks.one_of("align", align, (None, "targets", "rvt"))
        if align and not targets:
            raise ValueError('align places the windows at the boxes, so it needs targets="boxes".')
        if align == "rvt" and stride_us:
            raise ValueError('align="rvt" has its own stride. Leave out stride_us.')
        if align and event_count:  # The count sets the length, so window_us is only the stride's default.
            if align == "targets":
                stride_us = stride_us or window_us
            window_us = None
        self.filter_boxes = filter_boxes
        self._kept_classes = None if classes is None else self._class_numbers(classes)
        self.align = align
        self.index = index
        self._off_sensor_filter = OffSensorFilter(self.sensor_size)
        super().__init__(
            root,
            split,
            sequences=sequences,
            cameras=cameras,
            targets=targets,
            window_us=window_us,
            stride_us=stride_us,
            event_count=event_count,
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

    def _class_numbers(self, classes: Iterable[str | int]) -> tuple[int, ...]:
        """Return the numbers, in rising order, of classes that are given by name or by number."""
        names = list(self._class_names())
        numbers = []
        for given in [classes] if isinstance(classes, str) else classes:
            checks.one_of("A class", given, (*names, *range(len(names))))
            numbers.append(names.index(given) if isinstance(given, str) else int(given))
        return tuple(sorted(numbers))

    @classmethod
    def directory_in(cls, root: PathLike | RemotePath) -> Location:
        ours = super().directory_in(root)
        tonics = located(root) / cls._tonics_folder
        return tonics if tonics.is_dir() and not ours.is_dir() else ours

    @classmethod
    def resources_for(
        cls,
        split: str,
        sequences: Names | None = "all",
        cameras: Names | None = None,
        targets: Names = (),
    ) -> Sequence[Resource]:
        """Return a split's folder or archive, which holds all its sequences.

        Args:
            split: One of `splits`.
            sequences: It makes no difference.
            cameras: It is only checked.
            targets: It is only checked.
        """
        cls.check_names(cls._camera_names(cameras), listed(targets))
        return cls.resources[split]

    def build(self) -> Pipe:
        places = self.files()
        recordings = self._recordings_in(places)
        if not recordings:
            refuse_preprocessed(places[0])
        names = self.variant["sequences"]
        if names in (None, ["all"]):
            names = sorted(recordings)
        ending = self._endings[-1]
        for name in names:
            if name not in recordings:
                raise MissingFileError(
                    f"{places[0]} has no {name}{ending}. A sequence's name is its file's name without {ending}."
                )
        takes = [self._take_of(name, {"events": [recordings[name]], "others": places}) for name in names]
        window_us = self.window_us or self.stride_us or USUAL_WINDOW_US
        if self.align:
            takes = [self._aligned(take, window_us) for take in takes]
        return Windows(
            takes,
            window_us,
            stride_us=None if self.align else self.stride_us,
            from_zero=self.from_zero,
            classes=self._class_names(),
            clean=self._off_sensor_filter,
            history=self.history,
            event_count=self.event_count,
            _include_end=self.align == "rvt",
        )

    def take(self, sequence: str, files: Mapping[str, list[Location]]) -> Take:
        (path,) = files["events"]
        truths = {}
        if "boxes" in self.variant["targets"]:
            choose = self._box_chooser()
            limits = self._evaluation_limits if self.filter_boxes and choose is None else None
            boxes_path = self._boxes_of(sequence, path, files.get("others", []))
            truths["boxes"] = FilteredBoxes(boxes_path, self._kept_classes, choose, limits)
        return Take(sequence, self._open(path), truths)

    def _open(self, path: Location) -> Recording:
        """Open a sequence's recording, on the clock of its boxes."""
        return open_recording(path, sensor_size=self.sensor_size, index=self.index, allow_truncated=False)

    def boxes(self, sequence: str) -> np.ndarray:
        """Return all of a sequence's boxes that pass the filters, as `BOX_DTYPE` on its own clock, for an evaluator.

        Args:
            sequence: The sequence's name.
        """
        stage = self.source
        while not isinstance(stage, Windows):
            stage = stage.source
        truths: dict[Any, Any] = {take.name: take.truths["boxes"] for take in stage.takes.items if take.truths}
        checks.one_of("A sequence with boxes", sequence, tuple(truths))
        return truths[sequence].all()

    def _recordings_in(self, places: list[Location]) -> dict[str, Location]:
        """Return the recording of each sequence of the split, by the sequence's name."""
        files = {with_lower_suffix(path.name): path for place in places for path in self._files_of_split(place)}
        recordings = {}
        for ending in self._endings:
            for name, path in files.items():
                if name.endswith(ending):
                    sequence = name.removesuffix(ending)
                    if not ending.startswith("_td"):  # Such an ending matches the longer ones too.
                        sequence = sequence.removesuffix("_td")
                    recordings[sequence] = path
        return recordings

    def _files_of_split(self, place: Location) -> Iterable[Location]:
        if place.is_dir():
            return place.glob("[!.]*")
        return [path for path in files_in(place) if path.parent.name == self.split_name]

    def _boxes_of(self, sequence: str, events: Location, files: list[Location]) -> Location:
        """Return the file with a sequence's boxes, given its recording and all of the split's `files`."""
        return beside(events, f"{sequence}_bbox.npy")

    def _box_chooser(self) -> Callable[[np.ndarray], np.ndarray] | None:
        """Return the function that `filter_boxes` is or names, if any."""
        if callable(self.filter_boxes):
            return self.filter_boxes
        if self.filter_boxes != "rvt":
            return None
        width, height, _ = type(self).sensor_size
        widest = 9 * width // 10 if self.split_name == "train" else width
        return RvtTrainingFilter(width, height, self._rvt_classes, self._rvt_limits, widest)

    def _aligned(self, take: Take, window_us: int) -> Take:
        """Return `take` with windows whose ends pass through the times of its boxes."""
        require_same_clock(take, window_us)  # Windows up to boxes on another clock might not fit in the memory.
        boxes: Any = take.truths["boxes"]
        (recording,) = take.recordings
        if self.align == "rvt":
            ends, boxes.kept = aligning.as_rvt(boxes.times, self._rvt_period_us)
        else:
            first_event, _ = recording.time_range
            ends, boxes.kept = aligning.through_labels(boxes.times, self.stride_us or window_us, first_event + 1)
        edges = time_windows(recording.time_range, window_us, ends_us=ends)
        return dataclasses.replace(take, edges=edges, _is_unbroken=True)


class Gen1(DetectionDataset):
    """Cars and pedestrians in 60 s recordings from a car, with boxes.

    The target `boxes` has those at the window's end or, on a grid, those after its start and up to its end. Events off
    the sensor are dropped, with one warning.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: "train", which is the default, "val" or "test".
        filter_boxes: `"evaluation"` or `True` drops the boxes of the first 0.5 s, and those with a diagonal under 30
            pixels or a side under 10, as RVT's evaluator does. The toolbox's `psee_evaluator.py` has other limits.
            `"rvt"` is the filter that RVT trains with. A function takes some boxes and returns those to keep, or a
            mask.
        classes: Keep only the boxes of these classes, by name or number. Their numbers stay as they are.
        align: `"targets"` puts windows about `stride_us` apart so that they end at the boxes' times, and leaves out the
            boxes in between. `"rvt"` gives RVT's windows, which hold the events at their end too. With either, a
            sequence that has no box is left out.
        event_count: Make a window the last so many events up to its end, in place of `window_us`. With no `targets`
            and no `stride_us`, such windows follow each other.
        index: Read each file through once, so that no event is missed however far its times step back.
        sequences: A name or several, each that of a recording's file without an ending such as `_td.dat`. By default,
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

    splits = dict.fromkeys(_SPLITS)
    resources = _behind_a_form("2020/01/24/prophesee-gen1-automotive-detection-dataset")
    sensor_size = (304, 240, 2)
    citation = (
        "de Tournemire, Nitti, Perot, Migliore and Sironi (2020), A Large Scale Event-based Detection Dataset for "
        "Automotive"
    )
    known_classes = ("car", "pedestrian")
    _evaluation_limits = SizeLimits(diagonal=30, side=10)
    _rvt_limits = SizeLimits(diagonal=30, side=10)
    _rvt_period_us = 250_000
    _tonics_folder = "detection_dataset_duration_60s_ratio_1.0"


class Gen4(DetectionDataset):
    """Road users and signs in 60 s recordings from a car at one megapixel, with boxes.

    The target `boxes` has those at the window's end or, on a grid, those after its start and up to its end. Events off
    the sensor are dropped, with one warning.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: "train", which is the default, "val" or "test".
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
        index: Read each file through once, so that no event is missed however far its times step back.
        sequences: A name or several, each that of a recording's file without an ending such as `_td.dat`. By default,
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

    splits = dict.fromkeys(_SPLITS)
    resources: ClassVar[Mapping[str, Sequence[Resource]]] = _behind_a_form(_GEN4_PAGE)
    sensor_size = (1280, 720, 2)
    citation = (
        "Perot, de Tournemire, Nitti, Masci and Sironi (2020), Learning to Detect Objects with a 1 Megapixel Event "
        "Camera"
    )
    known_classes = ("pedestrian", "two wheeler", "car", "truck", "bus", "traffic sign", "traffic light")
    _evaluation_limits = SizeLimits(diagonal=60, side=20)
    _rvt_limits = SizeLimits(diagonal=0, side=5)
    _rvt_period_us = None
    _tonics_folder = "Large_Automotive_Detection_Dataset"


class Gen4Mini(Gen4):
    """Six recordings of Gen4, once published without a form.

    The target `boxes` has those at the window's end or, on a grid, those after its start and up to its end. Events off
    the sensor are dropped, with one warning.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: "train", which is the default, "val" or "test".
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
        index: Read each file through once, so that no event is missed however far its times step back.
        sequences: A name or several, each that of a recording's file without an ending such as `_td.dat`. By default,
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

    resources = {
        split: [
            MovedResource(
                "https://dataset.prophesee.ai/index.php/s/ScqMu02G5pdYKPh/download",
                "mini_dataset.zip",
                sha256="a13fb1240c19f2e1dbf453cecbb9e0c3ac9a7a5ea3cfc5a4f88760fff4977449",
                extracted=[f"mini_dataset/{split}", split],
            )
        ]
        for split in _SPLITS
    }
    _tonics_folder = "Gen4AutomotiveDetectionMini"


class FilteredBoxes(BoxTruth):
    """The boxes of a file that are of some `classes`, that `choose` keeps, and that an evaluator with `limits` counts.

    Each of the three may be `None`.
    """

    def __init__(
        self,
        path: Location,
        classes: tuple[int, ...] | None,
        choose: Callable[[np.ndarray], np.ndarray] | None,
        limits: SizeLimits | None,
    ) -> None:
        self.classes = classes
        self.choose = choose
        self.limits = limits
        super().__init__(path)

    def _stated_times(self) -> np.ndarray:
        if self.classes is None and self.choose is None and self.limits is None:
            return self.times
        return np.unique(super()._boxes_between()["t"])

    def _boxes_between(self, after: int = -END_OF_TIME, until: int = END_OF_TIME) -> np.ndarray:
        boxes = super()._boxes_between(after, until)
        if self.classes is not None:
            boxes = boxes[np.isin(boxes["class_id"], self.classes)]
        if self.choose is not None:
            chosen = np.asarray(self.choose(boxes))  # The boxes to keep, or a mask.
            boxes = chosen if chosen.dtype.names else boxes[chosen]
        if self.limits is not None:
            boxes = boxes[(boxes["t"] > _SKIPPED_US) & self.limits.are_met_by(boxes)]
        return boxes


@dataclasses.dataclass(frozen=True)
class RvtTrainingFilter:
    """The filter that RVT trains with. It cuts boxes at the sensor's last pixels, and keeps some by class and size."""

    width: int
    height: int
    n_classes: int
    limits: SizeLimits
    widest: int

    def __call__(self, boxes: np.ndarray) -> np.ndarray:
        for corner, length, pixels in (("x", "w", self.width), ("y", "h", self.height)):
            low = boxes[corner].clip(0, pixels - 1)
            high = (boxes[corner] + boxes[length]).clip(0, pixels - 1)
            boxes[corner] = low
            boxes[length] = high - low
        has_size = self.limits.are_met_by(boxes) & (boxes["w"] <= self.widest)
        return boxes[(boxes["class_id"] < self.n_classes) & has_size]


# Prophesee's published recordings hold events off the sensor, which Prophesee advises to drop.


class OffSensorFilter:
    """The `clean` of a dataset's windows. It drops the events off the sensor, and warns the first time."""

    _outside_the_key = ("has_warned",)

    def __init__(self, sensor_size: SensorSize) -> None:
        self.sensor_size = sensor_size
        self.has_warned = False

    def __call__(self, events: np.ndarray, path: Path) -> np.ndarray:
        kept = on_sensor(events, self.sensor_size)
        if kept is not events and not self.has_warned:
            self.has_warned = True
            warn_of_out_of_bounds(path, self.sensor_size)
        return kept


def on_sensor(events: np.ndarray, sensor_size: SensorSize) -> np.ndarray:
    """Return the events that lie on the sensor, which are the same array if all do."""
    width, height, _ = sensor_size
    min_x, max_x, min_y, max_y, *_ = Events.of(events).extents()[0].tolist()
    is_inside = min_x >= 0 and min_y >= 0 and max_x < width and max_y < height
    return events if is_inside else DropOffSensor(sensor_size)(events)


def warn_of_out_of_bounds(where: object, sensor_size: SensorSize) -> None:
    """Warn that the file `where` has events off the sensor."""
    width, height, _ = sensor_size
    warnings.warn(
        f"{where} has events off its sensor of {width} x {height} pixels. Such events are dropped throughout the "
        "dataset, as Prophesee advises.",
        stacklevel=2,
    )
