"""DSEC."""

from collections.abc import Mapping, Sequence
from typing import Any

from tonicdp._base import checks
from tonicdp._storage.archives.names import with_lower_suffix
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location
from tonicdp.datasets.files import members_of
from tonicdp.datasets.sequences.dsec import labels as dsec_labels
from tonicdp.datasets.sequences.dsec.files import (
    HEIGHT,
    ONLY_WITH_BOXES,
    PICTURE_TARGETS,
    SEQUENCES,
    WIDTH,
    WITH_FLOW,
    WITH_SEMANTIC,
    events_in,
    folder_of,
    is_only_with_boxes,
    published_part,
)
from tonicdp.datasets.sequences.dsec.rectifying import Rectified, RectifiedExactly, rectify_map_beside
from tonicdp.datasets.sequences.dsec.truths import FlowTimes, PictureTruth
from tonicdp.datasets.windowed import WindowedDataset, listed
from tonicdp.io import open_recording
from tonicdp.pipes import Resource, Take, Truth

# Where a sequence's list of the flow maps that the benchmark asks for may lie.
_BENCHMARK_LISTS = "{}/*.csv", "*/{}/*.csv", "*/{}.csv"
# The targets that lie on rectified pixels. So does the flow that is submitted for `flow_times`.
_RECTIFIED_TARGETS = frozenset({*PICTURE_TARGETS, "semantic", "flow_times"})


class DSEC(WindowedDataset):
    """A stereo pair of Prophesee cameras on a car, with disparity and optical flow for the training sequences.

    The ground truth is on the left camera's rectified pixels. With such a target, the events are rectified too.

    For the test split, the target `flow_times` gives the windows whose flow the benchmark scores, with their
    `file_index`. If the benchmark's CSV is in the sequence's folder, `submit` says which of them it asks for.

    The target `boxes` is DSEC-Detection's, on the left camera's **distorted** pixels. A window is the 50 ms up to each
    time that has a box. It adds the split "val" and the test sequence thun_02_a, whose place in their archives is
    unconfirmed. The target `semantic` is DSEC-Semantic's map of classes, on rectified pixels. It is 255 where there is
    none, as in the bottom 40 rows. Cite Gehrig and Scaramuzza (2024) or Sun et al. (2022) for these as well.

    Args:
        rectify: `True` moves each event to its nearest rectified pixel, and drops those that leave the sensor.
            `"subpixel"` keeps every event and its exact place, as `transforms.Rectify` does. `False` leaves them
            as recorded. By default it is `True` if a target is rectified and `rectify_map` is not among the targets.
        mask_flow: Make the flow 0 where it is not valid, as E-RAFT does. Otherwise it is whatever the file holds.
        semantic_classes: 11 or 19.
    """

    splits = {"train": None, "test": None}
    resources = {
        split: [published_part(name, part) for name in names for part in ("events_left", "events_right")]
        for split, names in SEQUENCES.items()
    }
    known_sequences = SEQUENCES
    known_targets = [*PICTURE_TARGETS, "rectify_map", "flow_times", "boxes", "semantic"]
    target_kinds = {
        "disparity": "disparity",
        "flow": "flow",
        "flow_valid": "mask",
        "flow_backward": "flow",
        "flow_backward_valid": "mask",
        "rectify_map": "rectify_map",
        "boxes": "boxes",
        "semantic": ("map", dsec_labels.NO_CLASS),
        "file_index": None,
        "submit": None,
    }
    mask_flow = False
    semantic_classes = 11
    known_cameras = ("left", "right")
    _optional_files = [pattern.format("*_??_?") for pattern in _BENCHMARK_LISTS]
    sensor_size = (WIDTH, HEIGHT, 2)
    citation = (
        "Gehrig, Aarents, Gehrig and Scaramuzza (2021), DSEC: A Stereo Event Camera Dataset for Driving Scenarios"
    )
    licence = "Believed to be CC BY-SA 4.0"

    def __init__(
        self,
        root: PathLike,
        split: str | None = None,
        *,
        rectify: bool | str | None = None,
        mask_flow: bool = False,
        semantic_classes: int = 11,
        **arguments: Any,
    ) -> None:
        checks.one_of("rectify", rectify, (None, False, True, "subpixel"))
        checks.one_of("semantic_classes", semantic_classes, tuple(dsec_labels.SEMANTIC_CLASSES))
        arguments["targets"] = listed(arguments.get("targets", ()))
        targets = set(arguments["targets"])
        if split in ("val", "valid") and "boxes" not in targets:
            raise ValueError('Only DSEC-Detection has the split "val". Pass targets="boxes".')
        self.rectify = _rectify_for(targets) if rectify is None else rectify
        if self.rectify and "boxes" in targets:
            raise ValueError(
                "DSEC's boxes are on distorted pixels, so they do not fit rectified events. Leave out rectify, or "
                "the target 'boxes'."
            )
        self._keep_if_given(mask_flow=mask_flow, semantic_classes=semantic_classes)
        super().__init__(root, split, **arguments)

    @classmethod
    def has_target(cls, sequence: str, target: str) -> bool:
        if is_only_with_boxes(sequence):
            return target == "boxes"
        if target == "semantic":
            return sequence in WITH_SEMANTIC
        return target not in PICTURE_TARGETS or sequence in (SEQUENCES["train"] if target == "disparity" else WITH_FLOW)

    @classmethod
    def _sequences_with(cls, targets: list[str]) -> Mapping[str, Sequence[str]]:
        if "boxes" not in targets:
            return cls.known_sequences
        return {split: [*cls.known_sequences.get(split, ()), *more] for split, more in ONLY_WITH_BOXES.items()}

    @classmethod
    def _choose_split(cls, split: str | None, train: bool | None) -> str | None:
        """The split "val" is not in `splits`, since a program may open each of those with no boxes."""
        return "val" if split in ("val", "valid") and train is None else super()._choose_split(split, train)

    def _published_length(self) -> None:
        return None

    def _class_names(self) -> Sequence[str]:
        kinds = {"boxes": dsec_labels.BOX_CLASSES, "semantic": dsec_labels.SEMANTIC_CLASSES[self.semantic_classes]}
        return next((kinds[name] for name in self.variant["targets"] if name in kinds), ())

    @classmethod
    def parts(cls, sequence: str, cameras: Sequence[str], targets: Sequence[str]) -> Mapping[str, Resource]:
        folder = folder_of(sequence)
        kinds = ["boxes"] * ("boxes" in targets) + ["semantic", "semantic times"] * ("semantic" in targets)
        labels = {kind: dsec_labels.part(kind, folder, sequence) for kind in kinds}
        if is_only_with_boxes(sequence):
            return {f"events_{side}": dsec_labels.part(f"events/{side}", folder, sequence) for side in cameras} | labels
        parts = [f"events_{camera}" for camera in cameras]
        for name in targets:
            if name in PICTURE_TARGETS:
                parts += [f"{PICTURE_TARGETS[name]}_event", f"{PICTURE_TARGETS[name]}_timestamps"]
        if "flow_times" in targets:
            parts.append("image_timestamps")
        return {part: published_part(sequence, part) for part in parts} | labels

    def take(self, sequence: str, files: Mapping[str, list[Location]]) -> Take:
        paths = {side: events_in(files[f"events_{side}"][0], sequence, side) for side in self.variant["cameras"]}
        cameras = {
            camera: open_recording(path, format="hdf5", sensor_size=self.sensor_size) for camera, path in paths.items()
        }
        wants_map = "rectify_map" in self.variant["targets"]
        maps = {camera: rectify_map_beside(path) for camera, path in paths.items() if wants_map or self.rectify}
        if self.rectify:
            kind = RectifiedExactly if self.rectify == "subpixel" else Rectified
            cameras = {camera: kind(recording, maps[camera]) for camera, recording in cameras.items()}
        constants = {"rectify_map": self.streams(maps)} if wants_map else {}
        return Take(sequence, cameras, self._truths(sequence, files), constants)

    def _truths(self, sequence: str, files: Mapping[str, list[Location]]) -> dict[str, Truth]:
        truths: dict[str, Truth] = {}
        for name in filter(PICTURE_TARGETS.__contains__, self.variant["targets"]):
            pictures, (times,) = files[f"{PICTURE_TARGETS[name]}_event"], files[f"{PICTURE_TARGETS[name]}_timestamps"]
            members = members_of(pictures, self.directory)
            pngs = sorted(file for file in members if with_lower_suffix(file.name).endswith(".png"))
            truths[name] = PictureTruth(name, pngs, times, self.mask_flow)
        if "boxes" in files:
            truths["boxes"] = dsec_labels.boxes_in(members_of(files["boxes"], self.directory), sequence, self.directory)
        if "semantic" in files:
            members = members_of(list(dict.fromkeys(files["semantic"] + files["semantic times"])), self.directory)
            truths["semantic"] = dsec_labels.SemanticTruth(members, sequence, self.semantic_classes, self.directory)
        # The first that was asked for places the windows.
        truths = {name: truths[name] for name in self.variant["targets"] if name in truths}
        if "flow_times" in self.variant["targets"]:
            lists = [path for pattern in _BENCHMARK_LISTS for path in self.directory.glob(pattern.format(sequence))]
            truths["flow_times"] = FlowTimes(files["image_timestamps"][0], sorted(set(lists)))
        return truths


def _rectify_for(targets: set[str]) -> bool:
    """Whether the events have to be rectified to lie on the pixels of these targets."""
    rectified = sorted(targets & _RECTIFIED_TARGETS)
    if rectified and "boxes" in targets:
        raise ValueError(
            f"DSEC's boxes are on distorted pixels and its {rectified[0]!r} is on rectified ones, so no events fit "
            "both. Make a dataset for each, or pass rectify=False and bring them together yourself."
        )
    return bool(rectified) and "rectify_map" not in targets
