"""The commands that describe, fetch and check datasets."""

import contextlib
import inspect
import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from tonicdp._storage.download.resources import extracted_in, is_present, path_in, readers_of, summary_of
from tonicdp._storage.remote import Location
from tonicdp.cli.flags import Choices, Reading, Root, StorageOptions, Verify, parse_pairs
from tonicdp.cli.rvt import verify_rvt
from tonicdp.cli.sample_report import report_samples
from tonicdp.cli.saved import verify_saved
from tonicdp.cli.subjects import path_of_subject
from tonicdp.datasets import EventDataset, load, names
from tonicdp.datasets.base import needed, offered_splits, variant_in
from tonicdp.datasets.files import name_in
from tonicdp.datasets.local_copy import LocalCopy
from tonicdp.datasets.registry import find
from tonicdp.datasets.sequences.prophesee import MovedResource
from tonicdp.datasets.sequences.rvt.layout import place_of
from tonicdp.datasets.windowed import WindowedDataset
from tonicdp.errors import CorruptFileError, DownloadError, TonicDPError
from tonicdp.pipes import ManualResource, Resource

_MOST_FILES_SHOWN = 20
_TASKS = {
    "objects": "Objects and characters",
    "actions": "Actions and gestures",
    "speech": "Speech",
    "scenes": "Detection, tracking, flow and depth",
    "neural": "Neural and generated",
}

Name = Annotated[str, typer.Argument(help="A dataset, as `tonicdp list` shows it.")]
Split = Annotated[str | None, typer.Option(help="One split, in place of all.")]
Local = Annotated[Path | None, typer.Option(help="Also copy the files to this root, such as a node's scratch disk.")]
Options = Annotated[
    list[str] | None, typer.Option(help="An argument of the dataset, such as mini=true; may be repeated.")
]


def list_datasets() -> None:
    """Show the datasets by task, and which of them download on their own."""
    by_task: dict[str, list[str]] = {task: [] for task in _TASKS}
    for name in names():
        by_task.setdefault(find(name).task, []).append(name)
    for number, (task, members) in enumerate(by_task.items()):
        if number > 0:
            print()
        print(_TASKS.get(task, task))
        for name in members:
            dataset = find(name)
            print(f"  {name:<16} {_sensor_text(dataset):<15} {_how_to_get(dataset):<10} {_summary(dataset)}")


def _how_to_get(dataset: type[EventDataset]) -> str:
    resources = _resources(dataset)
    if not resources:
        return "own files" if issubclass(dataset, WindowedDataset) else "generated"
    by_hand = [isinstance(resource, ManualResource | MovedResource) for resource in resources]
    if all(by_hand):
        return "by hand"
    return "in part" if any(by_hand) else "downloads"


def describe_dataset(dataset: type[EventDataset]) -> None:
    """Print what a dataset's class declares. No file is opened."""
    print(f"{dataset.__name__}: {_summary(dataset)}")
    print(f"Sensor:   {_sensor_text(dataset)}")
    for split, count in dataset.splits.items():
        print(f"Split:    {split}, {_count_text(count, dataset.reported_counts.get(split))}")
    if dataset.known_classes or dataset.task != "scenes":
        classes = ", ".join(f"{label}: {name}" for label, name in enumerate(dataset.known_classes))
        print(f"Classes:  {classes or 'none are known before it is opened; then see its `classes`'}")
    if issubclass(dataset, WindowedDataset):
        for split, sequences in dataset.known_sequences.items():
            print(f"Sequences of {split}: {', '.join(sequences)}")
        print(f"Cameras:  {', '.join(dataset.known_cameras)}")
        print(f"Targets:  {', '.join(dataset.known_targets) or 'none'}")

    resources = _resources(dataset)
    if len(resources) <= _MOST_FILES_SHOWN:
        for resource in resources:
            print(f"File:     {summary_of(resource)}")
    manual = [resource for resource in resources if isinstance(resource, ManualResource)]
    for instructions in dict.fromkeys(resource.instructions for resource in manual):
        print(f"By hand:  into ROOT/{dataset.folder}: {instructions}")
    print(f"Licence:  {dataset.licence or 'none stated'}")
    print(f"Citation: {dataset.citation or 'none'}")


def prepare(
    name: Name,
    root: Root = "data",
    split: Split = None,
    verify: Verify = True,
    local: Local = None,
    sequence: Choices = None,
    camera: Choices = None,
    target: Choices = None,
    option: Options = None,
) -> None:
    """Download, check and if need be unpack a dataset, so that jobs can start without a network."""
    dataset = find(name)
    choices = _constructor_arguments(dataset, sequence, camera, target, option)
    splits = [split] if split else offered_splits(dataset, root, choices)
    if local is not None:
        LocalCopy(dataset, root, local, splits, {"verify": verify, **choices}).make()
    for chosen in splits:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Pass rectify=")  # It is about reading samples, and none is read.
            samples = load(name, local or root, chosen, verify=verify, **choices)
        print(f"{dataset.__name__} {chosen}: {len(samples):,} samples in {samples.directory}")


def verify(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME_OR_FOLDER",
            help="A dataset, or the folder or URL of a saved dataset, of a cache or of data preprocessed for RVT.",
        ),
    ],
    root: Root = "data",
    split: Split = None,
    samples: Annotated[bool, typer.Option("--samples", help="Also read every sample, and report on all.")] = False,
    workers: Annotated[int, typer.Option(min=1, help="The threads that read samples.")] = 4,
    sequence: Choices = None,
    camera: Choices = None,
    target: Choices = None,
    option: Options = None,
    storage_option: StorageOptions = None,
) -> None:
    """Hash a dataset's files again, or check every sample of a saved dataset. Downloads nothing."""
    path = path_of_subject(name, Reading({}, parse_pairs("--storage-option", storage_option)))
    if path is not None:
        if split or sequence or camera or target or option:
            raise ValueError(f"{path} is checked whole. Leave out the flags that choose a part of a dataset.")
        rvt_place = place_of(path)
        if rvt_place is None:
            verify_saved(path, samples, workers)
        else:
            verify_rvt(rvt_place, workers)
        return
    if storage_option:
        raise ValueError("--storage-option is for the URL of a saved dataset. Leave it out.")

    dataset = find(name)
    choices = _constructor_arguments(dataset, sequence, camera, target, option)
    faults = 0
    hashed = set()

    @contextlib.contextmanager
    def counting_faults() -> Iterator[None]:
        """With --samples, report a fault and go on. Otherwise the first one ends the command."""
        nonlocal faults
        try:
            yield
        except TonicDPError as error:
            if not samples:
                raise
            print(f"FAILED: {error}")
            faults += 1

    def open_split(chosen: str) -> EventDataset:
        return cast(Any, dataset)(root, chosen, download=False, verify=not samples, **choices)

    splits = [split] if split else offered_splits(dataset, root, choices)
    for chosen in splits:
        resources = needed(dataset, root, chosen, choices)
        for resource in resources:
            if resource.filename not in hashed:
                hashed.add(resource.filename)
                with counting_faults():
                    _hash_again(resource, dataset.directory_in(root))
        if samples:
            with counting_faults():
                faults += _read_through(open_split(chosen), workers)
        elif resources:
            print(f"{dataset.__name__} {chosen}: {len(open_split(chosen)):,} samples")
    if faults:
        raise CorruptFileError(f"{dataset.__name__} has {faults:,} fault(s), which are listed above.")


def _hash_again(resource: Resource, directory: Location) -> None:
    if is_present(resource, directory):
        path = path_in(resource, directory)
        resource.check(path, afresh=True)
        checksum = resource._checksum
        outcome = f"{checksum.label} matches" if checksum else "no checksum is published"
        print(f"{name_in(directory, path)}: {outcome}")
    elif extracted_in(resource, directory):
        print(f"{resource.filename}: only its extracted files are here, and they have no published hash")


def _read_through(dataset: EventDataset, workers: int) -> int:
    """Report on a split's length and on all its samples. Return the number of faults."""
    published = dataset._published_length()
    expected = _count_text(published, dataset.reported_counts.get(dataset.split_name))
    has_wrong_length = published is not None and published != len(dataset)
    if not published:
        comparison = "against"
    elif has_wrong_length:
        comparison = "NOT as published"
    else:
        comparison = "as published"
    print(f"{type(dataset).__name__} {dataset.split_name}: {len(dataset):,} samples, {comparison}: {expected}")
    for shortfall in dataset._shortfalls:
        print(shortfall)
    return int(has_wrong_length) + len(dataset._shortfalls) + report_samples(dataset, dataset.split_name, workers)


def _count_text(published: int | None, reported: int | None) -> str:
    if published is None:
        return f"reportedly {reported:,} samples" if reported else "no confirmed number of samples"
    return f"{published:,} samples"


def _constructor_arguments(
    dataset: type[EventDataset],
    sequences: list[str] | None,
    cameras: list[str] | None,
    targets: list[str] | None,
    options: list[str] | None,
) -> dict[str, Any]:
    """Return the arguments that --sequence, --camera, --target and --option give the dataset."""
    choices = {"sequences": sequences, "cameras": cameras, "targets": targets}
    arguments: dict[str, Any] = {key: chosen for key, chosen in choices.items() if chosen}
    if arguments.keys() - variant_in(dataset, arguments).keys():
        raise ValueError(f"{dataset.__name__} has no sequences, cameras or targets to choose among.")
    known = own_arguments(dataset)
    for option in options or ():
        key, sign, text = option.partition("=")
        if not sign or key not in known:
            raise ValueError(
                f"--option takes NAME=VALUE, not {key!r}. {dataset.__name__} has {sorted(known) or 'none'}."
            )
        try:
            arguments[key] = json.loads(text.lower())
        except ValueError:
            arguments[key] = text
    return arguments


def own_arguments(dataset: type[EventDataset]) -> set[str]:
    """Return the constructor's arguments beyond those that every dataset has."""
    own = [kind for kind in dataset.__mro__ if issubclass(kind, EventDataset) and kind is not EventDataset]
    known = {name for kind in own for name in inspect.signature(kind).parameters}
    return known - {"arguments", *inspect.signature(EventDataset).parameters}


def check_links(datasets: Annotated[list[str] | None, typer.Argument(help="By default, all.")] = None) -> None:
    """Ask every download address for the first bytes of its file. For maintainers; needs a network."""
    failures = 0
    for name in datasets or names():
        dataset = find(name)
        for resource in _resources(dataset):
            for reader in readers_of(resource, dataset.__name__):
                reader.retries = 0
                ((_, stream),) = reader
                try:
                    next(iter(stream))
                    print(f"ok      {dataset.__name__} {stream.shown}")
                except TonicDPError as error:
                    failures += 1
                    print(f"FAILED  {dataset.__name__} {error}")
    if failures:
        raise DownloadError(f"{failures} of the addresses did not give their file.")


def _resources(dataset: type[EventDataset]) -> list[Resource]:
    """Return the files of all splits, each once."""
    declared = dataset.resources.values() or [dataset.resources_for(split) for split in dataset.splits]
    return list({each.filename: each for resources in declared for each in resources}.values())


def _summary(dataset: type[EventDataset]) -> str:
    """Return the first line of the dataset's docstring."""
    return (dataset.__doc__ or "").strip().partition("\n")[0]


def _sensor_text(dataset: type[EventDataset]) -> str:
    if dataset.sensor_size is None:
        return "varies"
    return " x ".join(str(side) for side in dataset.sensor_size)
