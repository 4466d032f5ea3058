"""The DSEC dataset, which chooses among the files and the truths."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tonicdp._base import checks
from tonicdp._storage.archives.names import with_lower_suffix
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location, RemotePath
from tonicdp.datasets.files import members_of
from tonicdp.datasets.sequences.dsec.files import (
    FRAME_TARGETS,
    HEIGHT,
    ONLY_WITH_BOXES,
    PICTURE_TARGETS,
    SEQUENCES,
    WIDTH,
    WITH_FLOW,
    WITH_SEMANTIC,
    events_in,
    frame_parts,
    is_only_with_boxes,
    published_part,
    shared_archive,
)
from tonicdp.datasets.sequences.dsec.frames import BoxesOfFrames, frames_in
from tonicdp.datasets.sequences.dsec.rectifying import Rectified, RectifiedExactly, rectify_map_beside
from tonicdp.datasets.sequences.dsec.truths import (
    BOX_CLASSES,
    NO_CLASS,
    SEMANTIC_CLASSES,
    Disparity,
    Flow,
    FlowTimes,
    SemanticTruth,
    boxes_in,
)
from tonicdp.datasets.windowed import Names, WindowedDataset, listed
from tonicdp.io import open_recording
from tonicdp.pipes import Resource, Take, Truth

# Where a sequence's list of the flow maps that the benchmark asks for may lie.
_BENCHMARK_LISTS = ("{}/*.csv", "*/{}/*.csv", "*/{}.csv")
# The targets that lie on rectified pixels. So does the flow that is submitted for `flow_times`.
_RECTIFIED_TARGETS = frozenset({*PICTURE_TARGETS, "semantic", "flow_times"})
_DISTORTED_TARGETS = frozenset({"boxes", "image_distorted"})


class DSEC(WindowedDataset):
    """A stereo pair of Prophesee cameras on a car, with disparity and optical flow for the training sequences.

    The ground truth is on the left camera's rectified pixels. With such a target, the events are rectified too.

    For the test split, the target `flow_times` gives the windows whose flow the benchmark scores, with their
    `file_index`. If the benchmark's CSV is in the sequence's folder, `submit` says which of them it asks for.

    The target `boxes` is DSEC-Detection's, on the left camera's **distorted** pixels. A window is the 50 ms up to each
    time that has a box. It adds the split "val" and the test sequence thun_02_a, whose place in their archives is
    unconfirmed. The target `semantic` is DSEC-Semantic's map of classes, on rectified pixels. It is 255 where there is
    none, as in the bottom 40 rows. Cite Gehrig and Scaramuzza (2024) or Sun et al. (2022) for these as well.

    The target `image_distorted` is the left frame camera's picture on the events' distorted pixels, (480, 640, 3) in
    red, green and blue. `image_rectified` is that camera's own, (1080, 1440, 3), which lies on no event's pixels. As
    the first target, either makes a window run from one frame to the next. The frame at its end comes under the
    target's name, and that at its start as `<name>_before`. Beside `boxes`, that frame's boxes are `boxes_before`.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: "train", "test" or, with the target "boxes", "val". By default, the first that has the `sequences`.
        rectify: `True` moves each event to its nearest rectified pixel, and drops those that leave the sensor.
            `"subpixel"` keeps every event and its exact place, as `transforms.Rectify` does. `False` leaves them as
            recorded. By default it is `True` if a target is rectified and `rectify_map` is not among the targets.
        mask_flow: Make the flow 0 where it is not valid, as E-RAFT does. Otherwise it is whatever the file holds.
        semantic_classes: How many classes the target `semantic` has: 11 or 19.
        sequences: A name, several, or "all". By default, those that are on disk. Unless they are named, sequences that
            lack one of the `targets` are left out.
        cameras: "left", which is the default, or "right". One name gives bare events, and a list a dict of them.
        targets: Any of "disparity", "flow", "flow_backward", "flow_times", "rectify_map", "boxes", "semantic",
            "image_distorted" and "image_rectified".
        window_us: A window's length in microseconds. By default it reaches back to the previous time of the first
            target or, on a grid, is `stride_us` or else 50 ms.
        stride_us: From one window's start to the next, on a grid. With `targets` and no `stride_us`, a window ends at
            each time of the first target.
        event_count: Make a window the last so many events before its end, in place of `window_us`. With no `targets`
            and no `stride_us`, such windows follow each other.
        from_zero: Count the times of each window's events and targets from its own start.
        history: Make each sample's events a clip, with so many windows of the same length before its own. The target
            stays that of the last. With 1, these are E-RAFT's pairs.
        train: `True` stands for `split="train"`, and `False` for `split="test"`.
        download: Fetch the files that are missing, as far as these arguments need them.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    splits = {"train": None, "test": None}
    resources = {
        split: [published_part(name, part) for name in names for part in ("events_left", "events_right")]
        for split, names in SEQUENCES.items()
    }
    known_sequences = SEQUENCES
    known_targets = [*PICTURE_TARGETS, "rectify_map", "flow_times", "boxes", "semantic", *FRAME_TARGETS]
    target_kinds = {
        "disparity": "disparity",
        "flow": "flow",
        "flow_valid": "mask",
        "flow_backward": "flow",
        "flow_backward_valid": "mask",
        "rectify_map": "rectify_map",
        "boxes": "boxes",
        "semantic": ("map", NO_CLASS),
        "image_distorted": "image_hwc",
        "image_distorted_before": "image_hwc",
        "image_rectified": "image_hwc",
        "image_rectified_before": "image_hwc",
        "file_index": None,
        "submit": None,
    }
    known_cameras = ("left", "right")
    _optional_files = [pattern.format("*_??_?") for pattern in _BENCHMARK_LISTS]
    sensor_size = (WIDTH, HEIGHT, 2)
    citation = (
        "Gehrig, Aarents, Gehrig and Scaramuzza (2021), DSEC: A Stereo Event Camera Dataset for Driving Scenarios"
    )
    licence = "Believed to be CC BY-SA 4.0"

    def __init__(
        self,
        root: PathLike | RemotePath,
        split: str | None = None,
        *,
        rectify: bool | str | None = None,
        mask_flow: bool = False,
        semantic_classes: int = 11,
        sequences: Names | None = None,
        cameras: Names | None = None,
        targets: Names = (),
        window_us: int | None = None,
        stride_us: int | None = None,
        event_count: int | None = None,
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
        checks.one_of("rectify", rectify, (None, False, True, "subpixel"))
        checks.one_of("semantic_classes", semantic_classes, tuple(SEMANTIC_CLASSES))
        targets = listed(targets)
        if split in ("val", "valid") and "boxes" not in targets:
            raise ValueError('Only DSEC-Detection has the split "val". Pass targets="boxes".')
        self.rectify = _needs_rectifying(targets) if rectify is None else rectify
        distorted = sorted(_DISTORTED_TARGETS.intersection(targets))
        if self.rectify and distorted:
            raise ValueError(
                f"DSEC's target {distorted[0]!r} is on distorted pixels, so it does not fit rectified events. Leave "
                "out rectify, or that target."
            )
        self.mask_flow = mask_flow
        self.semantic_classes = semantic_classes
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

    @classmethod
    def has_target(cls, sequence: str, target: str) -> bool:
        if is_only_with_boxes(sequence):
            return target in ("boxes", *FRAME_TARGETS)
        if target == "semantic":
            return sequence in WITH_SEMANTIC
        if target == "disparity":
            return sequence in SEQUENCES["train"]
        if target in ("flow", "flow_backward"):
            return sequence in WITH_FLOW
        return True

    @classmethod
    def _sequences_with(cls, targets: list[str]) -> Mapping[str, Sequence[str]]:
        if "boxes" not in targets:
            return cls.known_sequences
        return {split: [*cls.known_sequences.get(split, ()), *more] for split, more in ONLY_WITH_BOXES.items()}

    @classmethod
    def _choose_split(cls, split: str | None, train: bool | None) -> str | None:
        # The split "val" is not in `splits`, since a program may open each of those with no boxes.
        if split in ("val", "valid") and train is None:
            return "val"
        return super()._choose_split(split, train)

    def _published_length(self) -> None:
        return None

    def _class_names(self) -> Sequence[str]:
        for name in self.variant["targets"]:
            if name == "boxes":
                return BOX_CLASSES
            if name == "semantic":
                return SEMANTIC_CLASSES[self.semantic_classes]
        return ()

    @classmethod
    def parts(cls, sequence: str, cameras: Sequence[str], targets: Sequence[str]) -> Mapping[str, Resource]:
        if is_only_with_boxes(sequence):
            parts = {f"events_{camera}": shared_archive(sequence, f"events/{camera}") for camera in cameras}
        else:
            names = [f"events_{camera}" for camera in cameras]
            for target in targets:
                if target in PICTURE_TARGETS:
                    names += [f"{PICTURE_TARGETS[target]}_event", f"{PICTURE_TARGETS[target]}_timestamps"]
            if "flow_times" in targets:
                names.append("image_timestamps")
            parts = {name: published_part(sequence, name) for name in names}
        if "boxes" in targets:
            parts["boxes"] = shared_archive(sequence, "boxes")
        if "semantic" in targets:
            parts["semantic"] = shared_archive(sequence, "semantic")
            parts["semantic times"] = shared_archive(sequence, "semantic times")
        for target in targets:
            if target in FRAME_TARGETS:
                parts |= frame_parts(sequence, target)
        return parts

    def take(self, sequence: str, files: Mapping[str, list[Location]]) -> Take:
        targets = self.variant["targets"]
        cameras = {}
        rectify_maps = {}
        for camera in self.variant["cameras"]:
            path = events_in(files[f"events_{camera}"][0], sequence, camera)
            recording = open_recording(path, format="hdf5", sensor_size=self.sensor_size)
            if self.rectify or "rectify_map" in targets:
                rectify_maps[camera] = rectify_map_beside(path)
            if self.rectify == "subpixel":
                recording = RectifiedExactly(recording, rectify_maps[camera])
            elif self.rectify:
                recording = Rectified(recording, rectify_maps[camera])
            cameras[camera] = recording
        constants = {"rectify_map": self.streams(rectify_maps)} if "rectify_map" in targets else {}

        # The first truth places the windows. `flow_times` does so only if there is no other.
        names = [name for name in targets if name not in ("rectify_map", "flow_times")]
        if "flow_times" in targets:
            names.append("flow_times")
        truths: dict[str, Any] = {name: self._truth(name, sequence, files) for name in names}
        frames = [truths[name] for name in names if name in FRAME_TARGETS]
        if frames and "boxes" in truths:
            truths["boxes"] = BoxesOfFrames(truths["boxes"], frames[0])
        return Take(sequence, cameras, truths, constants)

    def _truth(self, name: str, sequence: str, files: Mapping[str, list[Location]]) -> Truth:
        if name == "boxes":
            return boxes_in(members_of(files["boxes"], self.directory), sequence, self.directory)
        if name in FRAME_TARGETS:
            return frames_in(name, sequence, files[name], files["image_timestamps"], self.directory)
        if name == "semantic":
            places = list(dict.fromkeys(files["semantic"] + files["semantic times"]))
            return SemanticTruth(members_of(places, self.directory), sequence, self.semantic_classes, self.directory)
        if name == "flow_times":
            lists = {path for pattern in _BENCHMARK_LISTS for path in self.directory.glob(pattern.format(sequence))}
            return FlowTimes(files["image_timestamps"][0], sorted(lists))
        members = members_of(files[f"{PICTURE_TARGETS[name]}_event"], self.directory)
        pictures = sorted(member for member in members if with_lower_suffix(member.name).endswith(".png"))
        (times_file,) = files[f"{PICTURE_TARGETS[name]}_timestamps"]
        if name == "disparity":
            return Disparity(pictures, times_file)
        return Flow(name, pictures, times_file, self.mask_flow)


def _needs_rectifying(targets: list[str]) -> bool:
    """Return whether the events have to be rectified to lie on the pixels of these targets."""
    rectified = sorted(_RECTIFIED_TARGETS.intersection(targets))
    distorted = sorted(_DISTORTED_TARGETS.intersection(targets))
    if rectified and distorted:
        raise ValueError(
            f"DSEC's target {distorted[0]!r} is on distorted pixels and its {rectified[0]!r} is on rectified ones, so "
            "no events fit both. Make a dataset for each, or pass rectify=False and bring them together yourself."
        )
    return bool(rectified) and "rectify_map" not in targets
