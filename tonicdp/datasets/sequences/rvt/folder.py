"""`RVTFolder`, the windows and boxes of a dataset that was preprocessed for RVT."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import RemotePath, located
from tonicdp.datasets.sequences.prophesee import Gen1, Gen4
from tonicdp.datasets.sequences.rvt.layout import chosen_representation, sequence_folders
from tonicdp.datasets.sequences.rvt.sequence import DATA_FILES, RvtSequence
from tonicdp.datasets.windowed import Names, listed
from tonicdp.errors import CorruptFileError
from tonicdp.pipes.columns import as_targets, assignable, read_only
from tonicdp.pipes.groups import groups_by_origin, origin_of_file
from tonicdp.pipes.sources.array_windows import ArrayWindows
from tonicdp.transforms.facts import Facts, Groups, Windowing
from tonicdp.transforms.picture import TO_SENSOR


class _SequenceList:
    """A folder's sequences, as `items`. torch pickles a pipe's own lists each time it searches its graph."""

    def __init__(self, items: list[RvtSequence]) -> None:
        self.items = items


class RVTFolder(ArrayWindows):
    """The windows of a dataset that was preprocessed for the detector RVT, such as its copies of Gen1 and 1 Mpx.

    A sample is `(array, target)`. The array is (C, H, W), as it is stored. The target is that of `Gen1`, with
    `sequence`, `start_us`, `end_us`, `labelled`, `boxes` and `to_sensor`. A window that the folder does not list as
    labelled has no ground truth, which is not the same as having no objects.

    The boxes are cut at the array's last pixels, as RVT cuts them. Beside halved arrays they are halved too, and
    `to_sensor` records that. `sensor_size` is the size of the arrays. Nothing is downloaded or unpickled.

    Args:
        root: The folder or URL that holds the splits' folders.
        split: The name of one of those, such as "train", "val" or "test".
        representation: The name of a folder in each sequence's `event_representations_v2`, such as
            "stacked_histogram_dt=50_nbins=10". It is only needed if there are several.
        sequences: The name of a sequence's folder, or several. By default all of the split, in order of name.
        classes: The names of the classes that the boxes number. The files do not have them. By default they are
            Gen1's if `root` is called gen1, Gen4's if it is called gen4, and otherwise unknown.
        pixel_step: 1 for the arrays of full size, or 2 for the halved ones. It is only needed if there are both.
        storage_options: For fsspec, if `root` is a URL.
    """

    def __init__(
        self,
        root: PathLike | RemotePath,
        split: str,
        representation: str | None = None,
        *,
        sequences: Names | None = None,
        classes: Sequence[str] | None = None,
        pixel_step: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(split, str):
            raise TypeError(f"split must be the name of a folder, such as 'train', not {split!r}.")
        checks.one_of("pixel_step", pixel_step, (None, *DATA_FILES))
        self.root = located(root, storage_options)
        self.split_name = split
        self._classes = _class_names(classes, self.root.name)
        names = None if sequences is None or listed(sequences) == ["all"] else listed(sequences)
        folders = sequence_folders(self.root, split, names)
        self.representation = chosen_representation(folders[0], representation)
        items = [RvtSequence(folder, self.representation, pixel_step) for folder in folders]
        _require_alike(items)
        self.sequences = _SequenceList(items)
        #: The number of the sensor's pixels to one of the arrays', along a side.
        self.pixel_step = items[0].pixel_step
        self._window_shape = items[0].data.shape[1:]
        self._window_dtype = items[0].data.dtype

        counts = [len(sequence) for sequence in items]
        self._edges = read_only(np.concatenate([sequence.edges for sequence in items]))
        #: For each window, the number of its sequence, and its own number within that.
        self._owners = np.repeat(np.arange(len(items)), counts)
        self._numbers = np.concatenate([np.arange(count) for count in counts])
        self._labelled = np.concatenate([np.isin(np.arange(len(each)), each.labelled) for each in items])
        self._origins = [[origin_of_file(folder)] for folder in folders]

    def __len__(self) -> int:
        return len(self._edges)

    def boxes(self, sequence: str) -> np.ndarray:
        """Return all of a sequence's boxes, as `BOX_DTYPE` on the sensor's own pixels and clock, for an evaluator.

        Args:
            sequence: The sequence's name.
        """
        by_name = {each.name: each for each in self.sequences.items}
        checks.one_of("A sequence", sequence, tuple(by_name))
        return by_name[sequence].boxes.copy()

    def _window_at(self, position: int) -> tuple[RvtSequence, int]:
        """Return a window's sequence, and its number within that."""
        return self.sequences.items[self._owners.item(position)], self._numbers.item(position)

    def _read_into(self, position: int, out: np.ndarray) -> None:
        sequence, number = self._window_at(position)
        sequence.data.read_into(number, out)

    def _target(self, position: int) -> dict[str, Any]:
        sequence, number = self._window_at(position)
        start, end = self._edges[position].tolist()
        return {
            "sequence": sequence.name,
            "start_us": start,
            "end_us": end,
            "labelled": self._labelled.item(position),
            "boxes": sequence.boxes_of(number),
            TO_SENSOR: np.array([[self.pixel_step, 0, 0], [0, self.pixel_step, 0]], float),
        }

    @assignable
    def targets(self) -> np.ndarray:
        """Each window's target. It reads no array, but `metadata` is quicker to choose by."""
        return as_targets([self._target(position) for position in range(len(self))])

    @assignable
    def classes(self) -> list[str]:
        return list(self._classes)

    @assignable
    def metadata(self) -> Mapping[str, np.ndarray]:
        """Each window's `sequence`, `start_us`, `end_us` and `labelled`, and its `position` in the sequence."""
        names = np.array([sequence.name for sequence in self.sequences.items], object)
        return {
            "sequence": names[self._owners],
            "start_us": self._edges[:, 0],
            "end_us": self._edges[:, 1],
            "position": read_only(self._numbers),
            "labelled": read_only(self._labelled),
        }

    def sample_name(self, index: int) -> str:
        sequence, number = self._window_at(index)
        return f"{sequence.data.file.path} (window {number})"

    def _stage_facts(self) -> Facts:
        _, height, width = self._window_shape
        return Facts(
            sensor_size=(width, height, 2),
            target_kinds={**dict.fromkeys(("sequence", "start_us", "end_us", "labelled")), "boxes": "boxes"},
            groups=self._groups,
            windows=Windowing(keeps_clock=True, cut_off_by="RVT's preprocessing"),
        )

    def _groups(self) -> Groups:
        return groups_by_origin(self._origins, self._owners, self._edges)

    def _describe(self) -> str:
        return f"RVTFolder({self.split_name!r})"


def _class_names(classes: Sequence[str] | None, folder_name: str) -> list[str]:
    """Return the `classes` that were given, or else those of the published dataset that the root is named after."""
    if classes is None:
        words = re.split(r"[^a-z0-9]+", folder_name.lower())
        published = [dataset for dataset in (Gen1, Gen4) if dataset.__name__.lower() in words]
        return list(published[0].known_classes) if len(published) == 1 else []
    if isinstance(classes, str | set | frozenset) or not all(isinstance(name, str) for name in classes):
        raise TypeError(f"classes must be a list of names, in the order of the boxes' class_id, not {classes!r}.")
    return list(classes)


def _require_alike(sequences: list[RvtSequence]) -> None:
    """Refuse sequences whose windows could not share a batch."""

    def form(sequence: RvtSequence) -> str:
        return f"{sequence.data.dtype} of {sequence.data.shape[1:]} with pixel_step={sequence.pixel_step}"

    first = sequences[0]
    for sequence in sequences:
        if form(sequence) != form(first):
            raise CorruptFileError(
                f"{sequence.data.file.path} has windows of {form(sequence)}, and {first.data.file.path} has "
                f"{form(first)}. Preprocess them alike, or choose those of one kind with sequences=."
            )
