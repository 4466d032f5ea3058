"""The Heidelberg datasets, SHD and SSC."""

from collections.abc import Iterable, Sequence

import numpy as np

from tonicdp._storage.remote import Location
from tonicdp.datasets.audio.cochlea import SpikeReader, as_text
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.files import file_in
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.pipes import HttpResource, Pipe

_HOSTS = ("https://zenkelab.org/datasets/", "https://compneuro.net/datasets/")


def _zipped(name: str, md5: str) -> list[HttpResource]:
    urls = [f"{host}{name}.zip" for host in _HOSTS]
    return [HttpResource(urls, f"{name}.zip", md5=md5, extracted=name)]


class _Heidelberg(EventDataset):
    """Base class of SHD and SSC, each of whose splits is one zipped HDF5 file."""

    needs_unpacking = True
    task = "speech"
    sensor_size = (700, 1, 1)
    citation = (
        "Cramer, Stradmann, Schemmel and Zenke (2020), The Heidelberg Spiking Data Sets for the Systematic "
        "Evaluation of Spiking Neural Networks"
    )
    licence = "CC BY 4.0"

    def build(self) -> Pipe:
        (path,) = self.files()
        (archive,) = self.resources_for(self.split_name)
        return HeidelbergReader(file_in(path, archive.filename.removesuffix(".zip")))


class SHD(_Heidelberg):
    """Spiking Heidelberg Digits: English and German digits through a model of the cochlea.

    `metadata` has each sample's `speaker`. Most speakers are in both published splits, so `split` goes by sample too.

    The files are `root/SHD/shd_train.h5` and `shd_test.h5`, each as it is or in its published ZIP archive. They hold
    `spikes/times` in seconds, `spikes/units`, `labels`, `extra/speaker` and `extra/keys`.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: "train", which is the default, or "test".
        train: `True` stands for `split="train"`, and `False` for `split="test"`.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    splits = {"train": None, "test": None}
    # The authors have given both 8,156 / 2,264 and 8,332 / 2,088. These are the lesser of each.
    reported_counts = {"train": 8_156, "test": 2_088}
    resources = {
        "train": _zipped("shd_train.h5", "f3252aeb598ac776c1b526422d90eecb"),
        "test": _zipped("shd_test.h5", "1503a5064faa34311c398fb0a1ed0a6f"),
    }


class SSC(_Heidelberg):
    """Spiking Speech Commands: 35 words through a model of the cochlea.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: "train", which is the default, "valid" or "test".
        train: `True` stands for `split="train"`, and `False` for `split="test"`.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    splits = {"train": 75_466, "valid": 9_981, "test": 20_382}
    resources = {
        "train": _zipped("ssc_train.h5", "d102be95e7144fcc0553d1f45ba94170"),
        "valid": _zipped("ssc_valid.h5", "b4eee3516a4a90dd0c71a6ac23a8ae43"),
        "test": _zipped("ssc_test.h5", "a35ff1e9cffdd02a20eb850c17c37748"),
    }


class HeidelbergReader(SpikeReader):
    """The samples in one HDF5 file of SHD or SSC."""

    def __init__(self, path: Location) -> None:
        file = Hdf5File(path)
        self.file = file
        with file.reading():
            super().__init__(
                file["labels"][()].astype(np.int64),
                classes=as_text(file["extra/keys"][()]),
                metadata={"speaker": file["extra/speaker"][()]} if "extra/speaker" in file else {},
            )
            if not len(file["spikes/times"]) == len(file["spikes/units"]) == len(self):
                raise ValueError("its spikes and labels differ in number")

    def _spikes(self, rows: Sequence[int]) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        # A call to h5py costs more than a row does. It takes rows in rising order, each once.
        rising, places = np.unique(rows, return_inverse=True)
        channels = self.file.read("spikes/units", rising)
        times = self.file.read("spikes/times", rising)
        return ((channels[place], times[place]) for place in places)
