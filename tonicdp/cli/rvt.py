"""What `tonicdp info`, `show` and `verify` do with a folder in RVT's layout."""

from collections.abc import Iterator

import numpy as np
import typer

from tonicdp._base.prefetch import in_threads
from tonicdp._storage.remote import Location
from tonicdp.datasets.sequences.rvt.folder import RVTFolder
from tonicdp.datasets.sequences.rvt.layout import Place, representations_of, sequence_folders
from tonicdp.datasets.sequences.rvt.sequence import pixel_steps_in
from tonicdp.errors import TonicDPError


def describe_rvt(path: Location, place: Place) -> None:
    """Print the windows and boxes of each split, and how to open it."""
    print(f"{path}\nFormat:   preprocessed for RVT")
    for windows in _opened(place):
        sequences = windows.sequences.items
        shape = " x ".join(str(side) for side in sequences[0].data.shape[1:])
        halved = ", halved" if windows.pixel_step == 2 else ""
        print(f"{windows.split_name}: {windows.representation}, {sequences[0].data.dtype} of {shape}{halved}")
        print(
            f"  {len(sequences):,} sequence(s), {len(windows):,} windows, {windows.metadata['labelled'].sum():,} "
            f"labelled, {sum(len(sequence.boxes) for sequence in sequences):,} boxes"
        )
    print(f"Open it with datasets.RVTFolder({str(place.root)!r}, {place.splits[0]!r}).")


def shown_rvt(place: Place, split: str | None, sequences: list[str] | None) -> RVTFolder:
    """Open what `info` lists first, of the split and the sequences that were chosen."""
    chosen = Place(place.root, [split] if split else place.splits, sequences or place.sequences)
    return next(_opened(chosen))


def verify_rvt(place: Place, workers: int) -> None:
    """Read every window, and report the first fault of each sequence. The layout has no checksums to compare."""
    has_faults = False
    for windows in _opened(place):
        faults = _faults_of(windows, workers)
        for fault in faults:
            print(f"FAILED: {fault}")
        if not faults:
            print(f"{windows.split_name}: {windows.representation}, all {len(windows):,} windows can be read")
        has_faults |= bool(faults)
    if has_faults:
        raise typer.Exit(1)


def _faults_of(windows: RVTFolder, workers: int) -> list[TonicDPError]:
    def first_fault(positions: np.ndarray) -> TonicDPError | None:
        try:
            for position in positions:
                windows[position]
        except TonicDPError as error:
            return error
        return None

    firsts = np.flatnonzero(windows.metadata["position"] == 0)
    sequences = np.split(np.arange(len(windows)), firsts[1:])
    return [fault for fault in in_threads(first_fault, sequences, workers) if fault]


def _opened(place: Place) -> Iterator[RVTFolder]:
    """Open each split in each representation and size that its first sequence has."""
    for split in place.splits:
        first = sequence_folders(place.root, split, place.sequences)[0]
        for representation in representations_of(first):
            # Where there is no file, `RVTFolder` says so.
            steps: list[int | None] = [*pixel_steps_in(first, representation)] or [None]
            for step in steps:
                yield RVTFolder(place.root, split, representation, sequences=place.sequences, pixel_step=step)
