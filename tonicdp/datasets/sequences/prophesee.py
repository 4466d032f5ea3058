"""Prophesee's automotive detection datasets."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._storage.archives.names import with_lower_suffix
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location, RemotePath, located
from tonicdp.datasets.files import beside, files_in
from tonicdp.datasets.strays import StrayFilter
from tonicdp.datasets.targets import aligning
from tonicdp.datasets.targets.boxes import BoxTruth
from tonicdp.datasets.windowed import Names, WindowedDataset, listed
from tonicdp.errors import MissingFileError
from tonicdp.io import open_recording
from tonicdp.pipes import HttpResource, ManualResource, Pipe, Resource
from tonicdp.pipes.sources.placing import placed
from tonicdp.pipes.sources.truth_checks import require_same_clock
from tonicdp.pipes.sources.windows import USUAL_WINDOW_US, Take, Windows

_SPLITS = ("train", "val", "test")
_SKIPPED_US = 500_000
_GEN4_PAGE = "2020/11/24/automotive-megapixel-event-based-dataset"


def _behind_a_form(page: str) -> dict[str, list[ManualResource]]:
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


class _Detection(WindowedDataset):
    """The target `boxes` has those at the window's end or, on a grid, those after its start and up to its end.

    Events off the sensor are dropped, with one warning.

    Args:
        filter_boxes: `"evaluation"` or `True` drops the boxes of the first 0.5 s, and those with a diagonal under 30
            pixels or a side under 10 (Gen4: 60 and 20), as RVT's evaluator does. The toolbox's `psee_evaluator.py` has
            other limits. `"rvt"` is the filter that RVT trains with. A function takes some boxes and returns those to
            keep, or a mask.
        classes: Keep only the boxes of these classes, by name or number. Their numbers stay as they are.
        align: `"targets"` puts windows about `stride_us` apart so that they end at the boxes' times, and leaves out the
            boxes in between. `"rvt"` gives RVT's windows, which hold the events at their end too. With either, a
            sequence that has no box is left out.
        event_count: With `align`: a window is the last so many events up to its end.
        index: Read each file through once, so that no event is missed however far its times step back.
    """

    align: str | None = None
    event_count: int | None = None
    _kept_classes: tuple[int, ...] | None = None
    #: From one label that RVT uses to the next, if that is fixed, and the least diagonal and side that it trains on.
    _rvt_period_us: ClassVar[int | None]
    _rvt_limits: ClassVar[tuple[int, int]]
    known_targets = ["boxes"]
    target_kinds = {"boxes": "boxes"}
    licence = "Prophesee's terms, accepted on the download form"
    sensor_size: SensorSize
    #: How the names of recordings end. Of two for one sequence, the later counts. RVT's download has HDF5 files.
    _endings: ClassVar[Sequence[str]] = "_td.dat.h5", "_td.dat"
    _rvt_classes: ClassVar[int] = 3
    _least_diagonal_and_side: ClassVar[tuple[int, int]]
    _tonics_folder: ClassVar[str]

    def __init__(
        self,
        root: PathLike,
        split: str | None = None,
        *,
        targets: Names = "boxes",
        filter_boxes: bool | str | Callable[[np.ndarray], np.ndarray] = False,
        classes: Iterable[str | int] | None = None,
        align: str | None = None,
        event_count: int | None = None,
        index: bool = False,
        **arguments: Any,
    ) -> None:
        self.filter_boxes, self.index = filter_boxes, index
        if isinstance(filter_boxes, str):
            checks.one_of("As text, filter_boxes", filter_boxes, ("evaluation", "rvt"))
        checks.one_of("align", align, (None, "targets", "rvt"))
        if align and not listed(targets):
            raise ValueError('align places the windows at the boxes, so it needs targets="boxes".')
        if event_count and not align:
            raise ValueError('event_count needs align. Pass align="targets" or "rvt" too.')
        if align == "rvt" and arguments.get("stride_us"):
            raise ValueError('align="rvt" has its own stride. Leave out stride_us.')
        numbers = (
            None
            if classes is None
            else tuple(sorted(map(self._number_of, [classes] if isinstance(classes, str) else classes)))
        )
        count = None if event_count is None else checks.whole("event_count", event_count)
        self._keep_if_given(align=align, event_count=count, _kept_classes=numbers)
        self._strays = StrayFilter(self.sensor_size)
        super().__init__(root, split, targets=targets, **arguments)

    @classmethod
    def directory_in(cls, root: PathLike | RemotePath) -> Location:
        ours, tonics = super().directory_in(root), located(root) / cls._tonics_folder
        return tonics if tonics.is_dir() and not ours.is_dir() else ours

    @classmethod
    def resources_for(
        cls, split: str, sequences: Names | None = "all", cameras: Names = "left", targets: Names = ()
    ) -> Sequence[Resource]:
        cls.check_names(listed(cameras), listed(targets))
        return cls.resources[split]

    def build(self) -> Pipe:
        places = self.files()
        files = {with_lower_suffix(path.name): path for place in places for path in self._files_of_split(place)}
        found = {
            name.removesuffix(end): path for end in self._endings for name, path in files.items() if name.endswith(end)
        }
        wanted = sorted(found) if self.variant["sequences"] in (None, ["all"]) else self.variant["sequences"]
        if absent := [name for name in wanted if name not in found]:
            raise MissingFileError(
                f"{places[0]} has no {absent[0]}{self._endings[-1]}. A sequence's name is its file's name without "
                f"{self._endings[-1]}."
            )
        takes = [self._take_of(name, {"events": [found[name]], "others": places}) for name in wanted]
        window_us = self.window_us or self.stride_us or USUAL_WINDOW_US
        if self.align:
            takes = [self._aligned(take, window_us) for take in takes]
        options: dict[str, Any] = {"clean": self._strays, "include_end": self.align == "rvt", "history": self.history}
        return Windows(
            takes, window_us, None if self.align else self.stride_us, self.from_zero, self._class_names(), **options
        )

    def boxes(self, sequence: str) -> np.ndarray:
        """All of a sequence's boxes that pass the filters, as `BOX_DTYPE` on its own clock, for an evaluator."""
        stage = self.source
        while not isinstance(stage, Windows):
            stage = stage.source
        truths: dict[Any, Any] = {take.name: take.truths["boxes"] for take in stage.takes.items if take.truths}
        checks.one_of("A sequence with boxes", sequence, tuple(truths))
        return truths[sequence].all()

    def _aligned(self, take: Take, window_us: int) -> Take:
        require_same_clock(take, window_us)  # Windows up to boxes on another clock might not fit in the memory.
        boxes: Any = take.truths["boxes"]
        (recording,), is_rvt = take.recordings, self.align == "rvt"
        ends, boxes.kept = (
            aligning.as_rvt(boxes.times, self._rvt_period_us)
            if is_rvt
            else aligning.through_labels(boxes.times, self.stride_us or window_us, recording.time_range[0] + 1)
        )
        edges, runs = np.stack([ends - window_us, ends], 1), None
        if self.event_count and len(ends):
            edges, runs = placed(recording, False, is_rvt, ends_us=ends, event_count=self.event_count)
        return dataclasses.replace(take, edges=edges, runs=runs, is_unbroken=True)

    def _number_of(self, name: str | int) -> int:
        checks.one_of("A class", name, (*(names := list(self._class_names())), *range(len(names))))
        return names.index(name) if isinstance(name, str) else int(name)

    def _filter(self) -> Any:
        if self.filter_boxes != "rvt":
            return self.filter_boxes if callable(self.filter_boxes) else None
        width, height, _ = type(self).sensor_size
        widest = 9 * width // 10 if self.split_name == "train" else width
        return functools.partial(_as_rvt_trains, (width, height), self._rvt_limits, widest, self._rvt_classes)

    def _files_of_split(self, place: Location) -> Iterable[Location]:
        if place.is_dir():
            return place.glob("[!.]*")
        return [path for path in files_in(place) if path.parent.name == self.split_name]

    def _boxes_of(self, sequence: str, events: Location, files: list[Location]) -> Location:
        return beside(events, f"{sequence}_bbox.npy")

    def take(self, sequence: str, files: Mapping[str, list[Location]]) -> Take:
        (path,), choice = files["events"], self._filter()
        arguments = (
            self._least_diagonal_and_side if self.filter_boxes and not choice else None,
            choice,
            self._kept_classes,
        )
        truths = {
            name: Boxes(self._boxes_of(sequence, path, files.get("others", [])), *arguments)
            for name in self.variant["targets"]
        }
        recording = open_recording(path, sensor_size=self.sensor_size, index=self.index, allow_truncated=False)
        return Take(sequence, recording, truths)


class Gen1(_Detection):
    """Cars and pedestrians in 60 s recordings from a car, with boxes."""

    splits = dict.fromkeys(_SPLITS)
    resources = _behind_a_form("2020/01/24/prophesee-gen1-automotive-detection-dataset")
    sensor_size = (304, 240, 2)
    citation = (
        "de Tournemire, Nitti, Perot, Migliore and Sironi (2020), A Large Scale Event-based Detection Dataset for "
        "Automotive"
    )
    known_classes = ("car", "pedestrian")
    _least_diagonal_and_side = _rvt_limits = 30, 10
    _rvt_period_us = 250_000
    _tonics_folder = "detection_dataset_duration_60s_ratio_1.0"


class Gen4(_Detection):
    """Road users and signs in 60 s recordings from a car at one megapixel, with boxes."""

    splits = dict.fromkeys(_SPLITS)
    resources: ClassVar[Mapping[str, Sequence[Resource]]] = _behind_a_form(_GEN4_PAGE)
    sensor_size = (1280, 720, 2)
    citation = (
        "Perot, de Tournemire, Nitti, Masci and Sironi (2020), Learning to Detect Objects with a 1 Megapixel Event "
        "Camera"
    )
    known_classes = ("pedestrian", "two wheeler", "car", "truck", "bus", "traffic sign", "traffic light")
    _least_diagonal_and_side = 60, 20
    _rvt_period_us, _rvt_limits = None, (0, 5)
    _tonics_folder = "Large_Automotive_Detection_Dataset"


class Gen4Mini(Gen4):
    """Six recordings of Gen4, once published without a form."""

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


class Boxes(BoxTruth):
    choice: Callable[[np.ndarray], np.ndarray] | None = None
    classes: tuple[int, ...] | None = None

    def __init__(self, path: Location, limits: tuple[int, int] | None, choice: Any, classes: Any) -> None:
        self.limits, self.choice, self.classes = limits, choice, classes
        super().__init__(path)

    def _stated_times(self) -> np.ndarray:
        is_filtered = self.limits or self.choice or self.classes is not None
        return np.unique(super()._between(-(2**62), 2**62)["t"]) if is_filtered else self.times

    def _between(self, after: int, until: int) -> np.ndarray:
        boxes = super()._between(after, until)
        if self.classes is not None:
            boxes = boxes[np.isin(boxes["class_id"], self.classes)]
        if self.choice is not None:
            boxes = chosen if (chosen := np.asarray(self.choice(boxes))).dtype.names else boxes[chosen]
        return boxes if self.limits is None else boxes[(boxes["t"] > _SKIPPED_US) & _are_large(boxes, *self.limits)]


def _are_large(boxes: np.ndarray, diagonal: int, side: int) -> np.ndarray:
    return (boxes["w"] ** 2 + boxes["h"] ** 2 >= diagonal**2) & (np.minimum(boxes["w"], boxes["h"]) >= side)


def _as_rvt_trains(
    size: tuple[int, int], limits: tuple[int, int], widest: int, classes: int, boxes: np.ndarray
) -> np.ndarray:
    """The first classes, cut at the last pixels."""
    for corner, length, side in zip("xy", "wh", size, strict=True):
        low, high = boxes[corner].clip(0, side - 1), (boxes[corner] + boxes[length]).clip(0, side - 1)
        boxes[corner], boxes[length] = low, high - low
    return boxes[(boxes["class_id"] < classes) & _are_large(boxes, *limits) & (boxes["w"] <= widest)]
