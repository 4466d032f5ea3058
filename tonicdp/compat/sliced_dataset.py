"""Tonic's class for making each slice of a recording a sample."""

import collections
from typing import Any

from tqdm.auto import tqdm

from tonicdp.compat._adapter import Adapter, Step
from tonicdp.compat._left_out import explaining
from tonicdp.errors import in_sample
from tonicdp.pipes.columns import own_copy
from tonicdp.pipes.pipe import as_pipe, name_of
from tonicdp.pipes.probing import augmentation_in
from tonicdp.transforms import Slicer

__all__ = ["SlicedDataset"]
__getattr__ = explaining(__name__)  # Says what to use in place of a name of Tonic's that is left out.

_RECORDINGS_KEPT = 4  # One for each of a few threads.


class _Slices:
    """The slices of a dataset's recordings, as a dataset.

    Unlike `Pipe.slice`, it takes a dataset that augments, and leaves the targets to the slicer.
    """

    def __init__(self, dataset: Any, slicer: Slicer) -> None:
        self.dataset = dataset
        self.slicer = slicer
        self._metadata = slice_metadata(dataset, slicer)
        #: For each slice, the index of its recording and its number within that.
        self._places: list[tuple[int, int]] = []
        for recording, entries in enumerate(self._metadata):
            self._places += [(recording, number) for number in range(len(entries))]
        # As in Tonic, a dataset that augments draws anew at each read, so none of its recordings are kept.
        kept = 0 if augmentation_in(dataset) else _RECORDINGS_KEPT
        self._recent: collections.deque[tuple[int, Any]] = collections.deque(maxlen=kept)

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        recording, number = self._places[index]
        data, target, *_ = self._recording(recording)
        entry = self._metadata[recording][number]
        slices, targets = self.slicer.slice_with_metadata(data, own_copy(target), [entry])
        return own_copy(_only_item(slices)), _only_item(targets)

    def _recording(self, recording: int) -> Any:
        """Return a sample of the dataset, from those that were read last if it is among them."""
        recent = dict(self._recent.copy())  # Another thread may append meanwhile.
        sample = recent.get(recording)
        if sample is None:
            sample = self.dataset[recording]
            self._recent.append((recording, sample))
        return sample


def slice_metadata(dataset: Any, slicer: Slicer) -> list[list[Any]]:
    """Return the slicer's entries for each recording."""
    metadata = []
    for recording in tqdm(range(len(dataset)), "Slicing", delay=2, leave=False, disable=None):
        data, target, *_ = dataset[recording]
        try:
            metadata.append(list(slicer.get_slice_metadata(data, target)))
        except Exception as error:
            raise in_sample(error, name_of(dataset, recording)) from error
    return metadata


def _only_item(value: Any) -> Any:
    """Return the item of a list of one, as Tonic does, and anything else as it is."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


class SlicedDataset(Adapter):
    """A dataset in which each slice of a recording is a sample.

    As in Tonic, a random transform in `dataset` draws anew at each read, but where the slices lie is decided
    once, when this dataset is made.

    Args:
        dataset: The recordings, as `(data, target)` samples.
        slicer: Finds and cuts the slices, such as `SliceByTime`.
        metadata_path: Has no effect, as the slices are always counted afresh.
        transform: Applied to the data, at each read.
        target_transform: Applied to the target, at each read.
        transforms: Called with the data and the target after those two. It returns both.
    """

    _outside_the_key = ("metadata_path",)

    def __init__(
        self,
        dataset: Any,
        slicer: Slicer,
        metadata_path: Any = None,
        transform: Step = None,
        target_transform: Step = None,
        transforms: Step = None,
    ) -> None:
        self.dataset = dataset
        self.slicer = slicer
        self.metadata_path = metadata_path
        slices = _Slices(dataset, slicer)
        super().__init__(as_pipe(slices), transform, target_transform, transforms)
        self.metadata = slices._metadata
        self.slice_dataset_map = slices._places

    def generate_metadata(self) -> list[list[Any]]:
        """Read every recording again, and return the slicer's entries for each."""
        return slice_metadata(self.dataset, self.slicer)
