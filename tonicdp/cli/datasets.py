"""The commands that describe, fetch and check datasets."""

import contextlib
import functools
import inspect
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from tonicdp._storage.download.resources import checksum_of, extracted_in, is_present, path_in, readers_of, summary_of
from tonicdp._storage.remote import Location
from tonicdp.cli.sample_report import report_samples
from tonicdp.datasets import EventDataset, load, names
from tonicdp.datasets.base import needed, offered_splits, variant_in
from tonicdp.datasets.files import name_in
from tonicdp.datasets.local_copy import LocalCopy
from tonicdp.datasets.registry import find
from tonicdp.datasets.sequences.prophesee import MovedResource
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
Root = Annotated[str, typer.Option(help="A folder or a URL. The files are in ROOT/NAME.")]
Split = Annotated[str | None, typer.Option(help="One split, in place of all.")]
Local = Annotated[Path | None, typer.Option(help="Also copy the files to this root, such as a node's scratch disk.")]
Choices = Annotated[list[str] | None, typer.Option(help="For long recordings; may be repeated.")]
Options = Annotated[
    list[str] | None, typer.Option(help="An argument of the dataset, such as mini=true; may be repeated.")
]
Verify = Annotated[bool, typer.Option(help="Check that the files are the published ones.")]


def list_datasets() -> None:
    """Show the datasets by task, and which of them download on their own."""
    tasks = dict.fromkeys([*_TASKS, *(find(name).task for name in names())])
    for number, task in enumerate(tasks):
        print(f"{chr(10) * (number > 0)}{_TASKS.get(task, task)}")
        for name, dataset in ((name, find(name)) for name in names() if find(name).task == task):
            print(f"  {name:<16} {_sensor(dataset):<15} {how_to_get(dataset):<10} {_summary(dataset)}")


def how_to_get(dataset: type[EventDataset]) -> str:
    if not (resources := _resources(dataset)):
        return "own files" if issubclass(dataset, WindowedDataset) else "generated"
    by_hand = [isinstance(each, ManualResource | MovedResource) for each in resources]
    return "by hand" if all(by_hand) else "in part" if any(by_hand) else "downloads"


def describe_dataset(dataset: type[EventDataset]) -> None:
    print(f"{dataset.__name__}: {_summary(dataset)}\nSensor:   {_sensor(dataset)}")
    for split, count in dataset.splits.items():
        print(f"Split:    {split}, {_count_text(count, dataset.reported_counts.get(split))}")
    if dataset.known_classes or dataset.task != "scenes":
        classes = ", ".join(f"{label}: {name}" for label, name in enumerate(dataset.known_classes))
        print(f"Classes:  {classes or 'none are known before it is opened; then see its `classes`'}")
    if issubclass(dataset, WindowedDataset):
        for split, sequences in dataset.known_sequences.items():
            print(f"Sequences of {split}: {', '.join(sequences)}")
        print(f"Cameras:  {', '.join(dataset.known_cameras)}\nTargets:  {', '.join(dataset.known_targets) or 'none'}")
    for resource in _resources(dataset) if len(_resources(dataset)) <= _MOST_FILES_SHOWN else ():
        print(f"File:     {summary_of(resource)}")
    for how in dict.fromkeys(each.instructions for each in _resources(dataset) if isinstance(each, ManualResource)):
        print(f"By hand:  into ROOT/{dataset.folder}: {how}")
    print(f"Licence:  {dataset.licence or 'none stated'}\nCitation: {dataset.citation or 'none'}")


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
    choices = _choices(dataset, sequence, camera, target, option)
    splits = [split] if split else offered_splits(dataset, root, choices)
    if local is not None:
        LocalCopy(dataset, root, local, splits, {"verify": verify, **choices}).make()
    for chosen in splits:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Pass rectify=")  # It is about reading samples, and none is read.
            samples = load(name, local or root, chosen, verify=verify, **choices)
        print(f"{dataset.__name__} {chosen}: {len(samples):,} samples in {samples.directory}")


def verify(
    name: Name,
    root: Root = "data",
    split: Split = None,
    samples: Annotated[bool, typer.Option("--samples", help="Also read every sample, and report on all.")] = False,
    workers: Annotated[int, typer.Option(min=1, help="The threads that read samples.")] = 4,
    sequence: Choices = None,
    camera: Choices = None,
    target: Choices = None,
    option: Options = None,
) -> None:
    """Hash a dataset's files again and compare them with the published values. Downloads nothing."""
    dataset = find(name)
    choices, faults, hashed = _choices(dataset, sequence, camera, target, option), 0, set[str]()

    def attempt(check: Callable[[], Any]) -> None:
        nonlocal faults
        try:
            faults += check() or 0
        except TonicDPError as error:
            if not samples:
                raise
            print(f"FAILED: {error}")
            faults += 1

    for chosen in [split] if split else offered_splits(dataset, root, choices):
        for resource in (needs := needed(dataset, root, chosen, choices)):
            if resource.filename not in hashed:
                hashed.add(resource.filename)
                attempt(functools.partial(_hash_again, resource, dataset.directory_in(root)))
        opened: Any = functools.partial(cast(Any, dataset), root, chosen, download=False, verify=not samples, **choices)
        if samples:
            attempt(functools.partial(_read_through, opened, workers))
        elif needs:
            print(f"{dataset.__name__} {chosen}: {len(opened()):,} samples")
    if faults:
        raise CorruptFileError(f"{dataset.__name__} has {faults:,} fault(s), which are listed above.")


def _hash_again(resource: Resource, directory: Location) -> None:
    if is_present(resource, directory):
        resource.check(path := path_in(resource, directory), afresh=True)
        checked = f"{checksum.label} matches" if (checksum := checksum_of(resource)) else "no checksum is published"
        print(f"{name_in(directory, path)}: {checked}")
    elif extracted_in(resource, directory):
        print(f"{resource.filename}: only its extracted files are here, and they have no published hash")


def _read_through(opened: Callable[[], EventDataset], workers: int) -> int:
    """Returns the number of faults."""
    dataset = opened()
    published, reported = dataset._published_length(), dataset.reported_counts.get(dataset.split_name)
    is_wrong = published not in (None, len(dataset))
    against = f"{'NOT as' if is_wrong else 'as'} published" if published else "against"
    expected = f"{against}: {_count_text(published, reported)}"
    print(f"{type(dataset).__name__} {dataset.split_name}: {len(dataset):,} samples, {expected}")
    for shortfall in dataset._shortfalls:
        print(shortfall)
    return is_wrong + len(dataset._shortfalls) + report_samples(dataset, workers)


def _count_text(published: int | None, reported: int | None) -> str:
    if published is None:
        return f"reportedly {reported:,} samples" if reported else "no confirmed number of samples"
    return f"{published:,} samples"


def _choices(dataset: type[EventDataset], sequence: Any, camera: Any, target: Any, options: Any) -> dict[str, Any]:
    """The constructor's arguments."""
    chosen = {
        key: names for key, names in {"sequences": sequence, "cameras": camera, "targets": target}.items() if names
    }
    if chosen.keys() - variant_in(dataset, chosen).keys():
        raise ValueError(f"{dataset.__name__} has no sequences, cameras or targets to choose among.")
    known = own_arguments(dataset)
    for key, sign, text in (each.partition("=") for each in options or ()):
        if not sign or key not in known:
            raise ValueError(
                f"--option takes NAME=VALUE, not {key!r}. {dataset.__name__} has {sorted(known) or 'none'}."
            )
        chosen[key] = text
        with contextlib.suppress(ValueError):
            chosen[key] = json.loads(text.lower())
    return chosen


def own_arguments(dataset: type[EventDataset]) -> set[str]:
    """The constructor's arguments beyond those that every dataset has."""
    own = [kind for kind in dataset.__mro__ if issubclass(kind, EventDataset) and kind is not EventDataset]
    known = {name for kind in own for name in inspect.signature(kind).parameters}
    return known - {"arguments", *inspect.signature(EventDataset).parameters}


def check_links(datasets: Annotated[list[str] | None, typer.Argument(help="By default, all.")] = None) -> None:
    """Ask every download address for the first bytes of its file. For maintainers; needs a network."""
    failures = 0
    for dataset in map(find, datasets or names()):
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
    declared = dataset.resources.values() or [dataset.resources_for(split) for split in dataset.splits]
    return list({each.filename: each for resources in declared for each in resources}.values())


def _summary(dataset: type[EventDataset]) -> str:
    return (dataset.__doc__ or "").strip().partition("\n")[0]


def _sensor(dataset: type[EventDataset]) -> str:
    return "varies" if dataset.sensor_size is None else " x ".join(map(str, dataset.sensor_size))
