"""Poker-DVS."""

from collections.abc import Mapping

import numpy as np

from tonicdp._storage.remote import Location
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import in_order
from tonicdp.io import decode_aedat2, decode_npy
from tonicdp.pipes import FileReader, HttpResource, Index, ManualResource, Pipe, Resource
from tonicdp.pipes.columns import assignable

#: From a suit's code in the files' names to its name.
_SUITS = {"cl": "club", "he": "heart", "di": "diamond", "sp": "spade"}


def _tonics_selection(split: str, md5: str) -> list[Resource]:
    instructions = "it is no longer hosted, so it takes an existing copy; split='all' downloads the authors' files"
    return [ManualResource(instructions, f"pips_{split}.tar.gz", md5=md5, extracted=f"pips_{split}")]


class POKERDVS(EventDataset):
    """The four suits, tracked on a deck of cards being riffled.

    The split `all` is the authors' 131 symbols. `train` and `test` are Tonic's selection, which is no longer
    hosted. In a folder that holds that selection, the default split is `train`.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: "all", "train" or "test".
        train: `True` stands for `split="train"`, and `False` for `split="test"`.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    splits = {"all": 131, "train": None, "test": None}
    resources = {
        "all": [
            HttpResource(
                "http://www2.imse-cnm.csic.es/caviar/POKER_DVS/poker_dvs.tar.gz",
                "poker_dvs.tar.gz",
                sha256="abaed4f264d0459459fd6a97ca06ac5dc1e218ff40b97534ea40eba6b28155db",
                size=1_339_243,
                extracted="*.aedat",
            )
        ],
        "train": _tonics_selection("train", "412bcfb96826e4fcb290558e8c150aae"),
        "test": _tonics_selection("test", "eef2bf7d0d3defae89a6fa98b07c17af"),
    }
    task = "objects"
    known_classes = tuple(_SUITS.values())
    sensor_size = (35, 35, 2)
    citation = (
        "Serrano-Gotarredona and Linares-Barranco (2015), Poker-DVS and MNIST-DVS. Their History, How They Were "
        "Made, and Other Details"
    )
    licence = "Unconfirmed"

    def build(self) -> Pipe:
        if self.split_name == "all":
            index = Index(self.members(), r".(?P<label>cl|he|di|sp)[a-z]+\d+(?P<inverted>i?)\.aedat", _SUITS)
            return FileReader(index).map(read_symbol, input_col=0)
        index = Index(self.members(), r"[^/]*(?P<label>cl|he|di|sp)/[^/]+\.npy", _SUITS)
        return FileReader(index).map(read_pip, input_col=0)

    @assignable
    def metadata(self) -> Mapping[str, np.ndarray]:
        """The column `inverted` of the split "all", which says whether each symbol is upside down."""
        return {name: column == "i" for name, column in super().metadata.items()}

    @classmethod
    def _splits_in(cls, directory: Location) -> list[str]:
        has_tonics_selection = any(directory.glob("pips_t*"))
        return ["train", "test"] if has_tonics_selection else ["all"]


def read_symbol(data: bytes) -> np.ndarray:
    """Decode one of the authors' files."""
    return in_order(decode_aedat2(data, camera="dvs128"))


def read_pip(data: bytes) -> np.ndarray:
    """Decode a file of Tonic's selection."""
    return in_order(decode_npy(data, columns="txyp", time_unit="us"))
