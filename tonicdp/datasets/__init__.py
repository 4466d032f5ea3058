"""The datasets. Each is a `Pipe` of `(events, target)` samples."""

import typing as _typing

from tonicdp.datasets import registry
from tonicdp.datasets.actions.dailydvs200 import DailyDVS200
from tonicdp.datasets.actions.hardvs import HARDVS
from tonicdp.datasets.actions.navgesture import NavGesture
from tonicdp.datasets.actions.slanimals import SLAnimalsDVS
from tonicdp.datasets.actions.thueact import THUEACT50CHL
from tonicdp.datasets.actions.ucf101dvs import UCF101DVS
from tonicdp.datasets.audio.heidelberg import SHD, SSC
from tonicdp.datasets.audio.ntidigits18 import NTIDIGITS18
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.custom.boxes import Boxes
from tonicdp.datasets.custom.folder import EventFolder
from tonicdp.datasets.custom.segments import Recordings, Segments
from tonicdp.datasets.neural.primate import PrimateReaching
from tonicdp.datasets.neural.randman import Randman
from tonicdp.datasets.neural.yinyang import YinYang
from tonicdp.datasets.registry import load, names, register
from tonicdp.datasets.sequences.davisdata import DAVISDATA
from tonicdp.datasets.sequences.dsec import DSEC
from tonicdp.datasets.sequences.etram import ETraM
from tonicdp.datasets.sequences.m3ed import M3ED
from tonicdp.datasets.sequences.mvsec import MVSEC
from tonicdp.datasets.sequences.prophesee import Gen1, Gen4, Gen4Mini
from tonicdp.datasets.sequences.rvt.folder import RVTFolder
from tonicdp.datasets.sequences.tumvie import TUMVIE
from tonicdp.datasets.targets.boxes import BOX_DTYPE, BoxTruth
from tonicdp.datasets.targets.results import boxes_by_sequence, write_dsec_flow
from tonicdp.datasets.targets.truths import ArrayTruth, PngTruth
from tonicdp.datasets.tracking.ebssa import EBSSA
from tonicdp.datasets.tracking.eyes import ThreeET, ThreeETPlus
from tonicdp.datasets.tracking.pedro import PEDRo
from tonicdp.datasets.vision.asldvs import ASLDVS
from tonicdp.datasets.vision.cifar10dvs import CIFAR10DVS
from tonicdp.datasets.vision.dvsgesture import DVSGesture
from tonicdp.datasets.vision.dvslip import DVSLip
from tonicdp.datasets.vision.esimagenet import ESImageNet
from tonicdp.datasets.vision.mnistdvs import MNISTDVS
from tonicdp.datasets.vision.ncaltech101 import NCALTECH101
from tonicdp.datasets.vision.ncars import NCARS
from tonicdp.datasets.vision.nimagenet import NImageNet
from tonicdp.datasets.vision.nmnist import NMNIST
from tonicdp.datasets.vision.nomniglot import NOmniglot
from tonicdp.datasets.vision.pokerdvs import POKERDVS
from tonicdp.datasets.vision.smnist import SMNIST
from tonicdp.datasets.vision.stmnist import STMNIST
from tonicdp.datasets.vision.synthetic import SyntheticNMNIST
from tonicdp.datasets.windowed import WindowedDataset
from tonicdp.pipes import Take, Truth, Windows

__all__ = [
    "ASLDVS",
    "BOX_DTYPE",
    "CIFAR10DVS",
    "DAVISDATA",
    "DSEC",
    "EBSSA",
    "HARDVS",
    "M3ED",
    "MNISTDVS",
    "MVSEC",
    "NCALTECH101",
    "NCARS",
    "NMNIST",
    "NTIDIGITS18",
    "POKERDVS",
    "SHD",
    "SMNIST",
    "SSC",
    "STMNIST",
    "THUEACT50CHL",
    "TUMVIE",
    "UCF101DVS",
    "ArrayTruth",
    "BoxTruth",
    "Boxes",
    "DVSGesture",
    "DVSLip",
    "DailyDVS200",
    "ESImageNet",
    "ETraM",
    "EventDataset",
    "EventFolder",
    "Gen1",
    "Gen4",
    "Gen4Mini",
    "NImageNet",
    "NOmniglot",
    "NavGesture",
    "PEDRo",
    "PngTruth",
    "PrimateReaching",
    "RVTFolder",
    "Randman",
    "Recordings",
    "SLAnimalsDVS",
    "Segments",
    "SyntheticNMNIST",
    "Take",
    "ThreeET",
    "ThreeETPlus",
    "Truth",
    "WindowedDataset",
    "Windows",
    "YinYang",
    "boxes_by_sequence",
    "load",
    "names",
    "register",
    "write_dsec_flow",
]


def _register_exported_datasets() -> None:
    """Register each dataset in `__all__`, so that exporting a new one is enough for `load` and the commands."""
    for name in __all__:
        exported = globals()[name]
        is_dataset = isinstance(exported, type) and issubclass(exported, EventDataset)
        if is_dataset and exported not in (EventDataset, WindowedDataset):
            register(exported)


_register_exported_datasets()

if not _typing.TYPE_CHECKING:  # A type checker would take any name for present.
    __getattr__ = registry.refuse_attribute
