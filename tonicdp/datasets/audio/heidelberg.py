"""The Heidelberg datasets, SHD and SSC."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from tonicdp._storage.remote import Location
from tonicdp.datasets.audio.cochlea import SpikeReader, as_text
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.repacked import file_in
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.pipes import HttpResource, Pipe

_HOSTS = "https://zenkelab.org/datasets/", "https://compneuro.net/datasets/"


def _archives(prefix: str, **md5s: str) -> dict[str, list[HttpResource]]:
    names = {split: f"{prefix}_{split}.h5" for split in md5s}
    return {
        split: [HttpResource([f"{host}{name}.zip" for host in _HOSTS], f"{name}.zip", md5=md5s[split], extracted=name)]
        for split, name in names.items()
    }


class _Heidelberg(EventDataset):
    needs_unpacking = True
    task = "speech"
    sensor_size = (700, 1, 1)
    citation = (
        "Cramer, Stradmann, Schemmel and Zenke (2020), The Heidelberg Spiking Data Sets for the Systematic "
        "Evaluation of Spiking Neural Networks"
    )
    licence = "CC BY 4.0"

    def build(self) -> Pipe:
        (path,), (archive,) = self.files(), self.resources_for(self.split_name)
        return HeidelbergReader(file_in(path, Path(archive.filename).stem))


class SHD(_Heidelberg):
    """Spiking Heidelberg Digits: English and German digits through a model of the cochlea.

    `metadata` has each sample's `speaker`. Most speakers are in both published splits, so `split` goes by sample too.
    """

    splits = {"train": None, "test": None}  # The authors have given both 8,156 / 2,264 and 8,332 / 2,088.
    resources = _archives("shd", train="f3252aeb598ac776c1b526422d90eecb", test="1503a5064faa34311c398fb0a1ed0a6f")


class SSC(_Heidelberg):
    """Spiking Speech Commands: 35 words through a model of the cochlea."""

    splits = {"train": 75_466, "valid": 9_981, "test": 20_382}
    resources = _archives(
        "ssc",
        train="d102be95e7144fcc0553d1f45ba94170",
        valid="b4eee3516a4a90dd0c71a6ac23a8ae43",
        test="a35ff1e9cffdd02a20eb850c17c37748",
    )


class HeidelbergReader(SpikeReader):
    def __init__(self, path: Location) -> None:
        self.file = file = Hdf5File(path)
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
        channels, times = (self.file.read(f"spikes/{name}", rising) for name in ("units", "times"))
        return ((channels[place], times[place]) for place in places)
