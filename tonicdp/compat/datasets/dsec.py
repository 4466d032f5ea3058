"""DSEC."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tonicdp import datasets
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location, located
from tonicdp.compat._adapter import Step
from tonicdp.compat.datasets._long import LongDataset, chosen, pictures, table
from tonicdp.compat.io import events_struct
from tonicdp.datasets.files import file_in, members_of
from tonicdp.datasets.windowed import Names
from tonicdp.io import open_recording
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.pipes import HttpResource, Resource

_SEQUENCES = datasets.DSEC.known_sequences
# As in Tonic, each part has the suffix of its download and that of the files in it.
_PICTURES = [".zip", ".png"]
_TEXT = [".txt", ".txt"]
_FLOWS = ("optical_flow_forward", "optical_flow_backward")
# A flow's picture stores x and y as `offset + scale * value`, and then whether they are valid.
_FLOW_OFFSETS = np.array([2.0**15, 2.0**15, 0])
_FLOW_SCALES = np.array([128, 128, 1])


class DSEC(LongDataset):
    """DSEC, with a whole sequence in each sample.

    A sample is two lists, with the parts in `data_selection` and in `target_selection`, in their order.

    Args:
        save_to: The folder or URL that holds the dataset's folder.
        split: "train", "test", a sequence, or a list of sequences from one split. Asking for flow leaves out those
            that have none.
        data_selection: Names from `data_names`. Events come as a dict, with the file's `ms_to_idx`.
        target_selection: Names from `target_names`. Disparity is as stored, which is 256 times its value. Flow
            has the shape (N, H, W, 3): x and y in pixels, and then 1 where they are valid.
        transform: Applied to the data.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(data, target)`, and returns the pair.
        download: Fetch the files that are missing.
        verify: Also check the files that are already there. Those that are downloaded are always checked.
    """

    base_url = "https://download.ifi.uzh.ch/rpg/DSEC/"
    recordings: dict[str, Any] = {
        "train": {name: datasets.DSEC.has_target(name, "flow") for name in _SEQUENCES["train"]},
        "test": list(_SEQUENCES["test"]),
    }
    data_names = {
        "events_left": [".zip", ".h5"],
        "events_right": [".zip", ".h5"],
        "image_timestamps": _TEXT,
        "image_exposure_timestamps_left": _TEXT,
        "image_exposure_timestamps_right": _TEXT,
        "images_rectified_left": _PICTURES,
        "images_rectified_right": _PICTURES,
    }
    target_names = {
        **{f"{name}_event": _PICTURES for name in ("disparity", *_FLOWS)},
        **{f"{name}_timestamps": _TEXT for name in ("disparity", *_FLOWS)},
        "disparity_image": _PICTURES,
    }
    sensor_size = (640, 480, 2)
    dtype = events_struct
    ordering = dtype.names
    _ours = datasets.DSEC

    def __init__(
        self,
        save_to: PathLike,
        split: Names,
        data_selection: Names,
        target_selection: Names | None = None,
        transform: Step = None,
        target_transform: Step = None,
        transforms: Step = None,
        *,
        download: bool = True,
        verify: bool | None = None,
    ) -> None:
        self.data_selection = chosen("data_selection", data_selection, list(self.data_names))
        self.target_selection = []
        if target_selection:
            self.target_selection = chosen("target_selection", target_selection, list(self.target_names))

        is_whole_split = isinstance(split, str) and split in _SEQUENCES
        wanted = _SEQUENCES[str(split)] if is_whole_split else split
        names = chosen("split", wanted, [*_SEQUENCES["train"], *_SEQUENCES["test"]])
        self.train_or_test = "train" if names[0] in _SEQUENCES["train"] else "test"
        chosen(f"A sequence beside {names[0]}", names, _SEQUENCES[self.train_or_test])
        if self.target_selection and self.train_or_test == "test":
            raise ValueError("DSEC's test sequences have no ground truth. Leave out target_selection.")
        if any(name.startswith(_FLOWS) for name in self.target_selection):
            with_flow = [name for name, has_flow in self.recordings["train"].items() if has_flow]
            names = [name for name in names if name in with_flow]
            if not names:
                raise ValueError(f"None of {split!r} has optical flow. These have it: {with_flow}.")
        self._open(save_to, names, (transform, target_transform, transforms), download, verify)

    def _parts(self, sequence: str) -> Mapping[str, Resource]:
        # These are also found in the authors' layout.
        ours = datasets.DSEC.parts(sequence, ("left", "right"), ("disparity", "flow", "flow_backward"))
        parts = {}
        for part in *self.data_selection, *self.target_selection:
            packed, unpacked = (self.data_names | self.target_names)[part]
            name = f"{sequence}_{part}{packed}"
            folder = f"{sequence}/{part}"
            extracted = ours[part].extracted if part in ours else f"{folder}/*{unpacked}"
            url = f"{self.base_url}{self.train_or_test}/{sequence}/{name}"
            parts[part] = HttpResource(url, f"{folder}/{name}", extracted=extracted)
        return parts

    def _sample(self, sequence: str, files: Mapping[str, list[Location]]) -> tuple[Any, Any]:
        data = [self._read_part(part, files[part]) for part in self.data_selection]
        target = [self._read_part(part, files[part]) for part in self.target_selection]
        return data, target

    def _read_part(self, part: str, files: list[Location]) -> Any:
        if part.startswith("events"):
            path = file_in(files[0], "events.h5")
            return {
                part: self._events(open_recording(path, format="hdf5")),
                "ms_to_idx": Hdf5File(path).read("ms_to_idx"),
            }
        if "timestamps" in part:
            times = table(files[0], np.int64)
            if times is not None and times.shape[1] == 1:
                return times[:, 0]
            return times
        members = members_of(files, located(self.location_on_system))
        images = pictures(sorted(member for member in members if member.name.lower().endswith(".png")))
        if part.startswith(_FLOWS):
            return (images - _FLOW_OFFSETS) / _FLOW_SCALES
        return images
