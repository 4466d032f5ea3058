"""The files that a release leaves on a user's disk, and the programs that use them again.

Each case writes its inputs into `ROOT`, and returns a function that uses them. A release ran that function once, and
what it wrote is in `stored/`. Cases use public names, so that the same code runs on every release.
"""

import hashlib
from unittest import mock

import numpy as np
import torch

from fixtures.inputs import KINDS, SENSOR, samples
from release.disk import ROOT, place
from release.pinning import digest
from tonicdp import DataModule, Loader, datasets, io, pipes, transforms

FRAMES = transforms.ToFrame((34, 34, 2), n_time_bins=2)
#: So many reads meet each of three copies, whatever is drawn.
READS_OF_COPIES = 60


def dataset(name, **arguments):
    place("inputs", name)
    return getattr(datasets, name)(ROOT, download=False, verify=False, **arguments)


def archive():
    place("inputs", "NMNIST")
    return ROOT / "NMNIST" / "train.zip"


def cache_of(pipe, **options):
    def use():
        cache = pipe.cache(ROOT / "caches", **options)
        return list(cache), list(Loader(cache, 2, collate_fn=list))

    return use


def cache_of_copies(**options):
    """It gives each sample's stored records. Which of them a read draws is not pinned."""
    pipe = dataset("NMNIST", transform=transforms.DropEvent(0.5))

    def use():
        cache = pipe.cache(ROOT / "caches", 3, **options)
        np.random.seed(0)
        return [sorted({digest(cache[index]) for _ in range(READS_OF_COPIES)}) for index in range(len(cache))]

    return use


def mixed_records():
    values = [None, True, -3, 0.25, "é", b"\0\1", np.float32(1.5), np.arange(6.0).reshape(2, 3), torch.arange(3)]
    values += [torch.ones(2, dtype=torch.bfloat16), {"a": [1, (2, {})]}]
    sparse = transforms.ToSparseTensor(SENSOR, n_time_bins=2)(samples("sparse")[4])
    records = [samples(kind)[1] for kind in KINDS if kind != "extra"]
    records += [tuple(samples("extra")[1]), (samples("bare")[0], values), sparse]
    return cache_of(pipes.Mapper(records, transforms.Compose([])))


def cache_of_folder():
    place("inputs", "evt2")
    return cache_of(datasets.EventFolder(ROOT / "recordings", (128, 128, 2)))


def recording_index(format, empty_word):
    """Only a file of 32 MiB has its index stored, so words that hold no event are put in the middle."""
    place("inputs", format)
    (path,) = ROOT.glob("recordings/a/*")
    content = path.read_bytes()
    path.write_bytes(content[:-100] + empty_word * (2**25 // len(empty_word)) + content[-100:])

    def use():
        recording = io.open_recording(path)
        return recording.n_events, recording.time_range, recording.between(0, 30_000), recording.between(80_000, 10**5)

    return use


def saved_listing():
    path = archive()

    def use():
        with mock.patch("tonicdp.pipes.sources.saved_listings.MANY", 1):  # Only large listings are saved.
            listing = pipes.ZipArchiveLoader(pipes.FileOpener(path))
            index = pipes.Index(listing, r"\d/(?P<number>\d+)\.bin", _listed_from=[path])
        files = [(bytes(data), label) for data, label in pipes.FileReader(index)]
        return files, list(index.classes), index.metadata["number"]

    return use


def hash_note():
    path = archive()
    resource = pipes.HttpResource([], path.name, hashlib.sha256(path.read_bytes()).hexdigest())
    return lambda: resource.fetch(path.parent, download=False).name


def unpack_marker():
    path = archive()
    return lambda: sorted(file.name for file in pipes.unpack(path).rglob("*.bin"))


def unpacked_dataset():
    place("inputs", "DVSGesture")
    return lambda: list(datasets.DVSGesture(ROOT, download=False, verify=False))


def local_copy():
    archive()

    def use():
        module = DataModule(datasets.NMNIST, ROOT, local_root=ROOT / "local", download=False, verify=False)
        module.move_to_local()
        return module.is_on_local(), list(module.get_dataset("train"))

    return use


FILES = {
    "cache_of_events": lambda: cache_of(dataset("NMNIST")),
    "cache_of_frames": lambda: cache_of(dataset("NMNIST", transform=FRAMES)),
    "cache_of_audio": lambda: cache_of(dataset("SHD")),
    "cache_of_a_split": lambda: cache_of(dataset("NMNIST").split([0.6, 0.4], seed=3)[0]),
    "cache_of_a_folder": cache_of_folder,
    "cache_of_mixed_records": mixed_records,
    "cache_of_copies": cache_of_copies,
    "cache_with_a_key": lambda: cache_of(dataset("NMNIST", transform=FRAMES), key="frames-v1"),
    "cache_of_copies_with_a_key": lambda: cache_of_copies(key="thinned-v1"),
    "recording_index": lambda: recording_index("evt2", b"\0\0\0\xe0"),
    "recording_index_of_evt3": lambda: recording_index("evt3", b"\0\xe0"),
    "saved_listing": saved_listing,
    "hash_note": hash_note,
    "unpack_marker": unpack_marker,
    "unpacked_dataset": unpacked_dataset,
    "local_copy": local_copy,
}
#: For each format of `write_events`, the name of the file that was written.
WRITTEN = {
    "hdf5": "events.h5",
    "npz": "events.npz",
    "csv": "events.csv",
    "evt2": "evt2.raw",
    "evt3": "evt3.raw",
    "dat": "events.dat",
    "aedat4": "events.aedat4",
}


def written_events():
    return samples("bare")[0]
