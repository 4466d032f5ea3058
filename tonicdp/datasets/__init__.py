"""The datasets. Each is a `Pipe` of `(events, target)` samples."""

from tonicdp.datasets.asldvs import ASLDVS
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.cifar10dvs import CIFAR10DVS
from tonicdp.datasets.davisdata import DAVISDATA
from tonicdp.datasets.dsec import DSEC
from tonicdp.datasets.dvsgesture import DVSGesture
from tonicdp.datasets.dvslip import DVSLip
from tonicdp.datasets.folder import EventFolder
from tonicdp.datasets.heidelberg import SHD, SSC
from tonicdp.datasets.mvsec import MVSEC
from tonicdp.datasets.ncaltech101 import NCALTECH101
from tonicdp.datasets.ncars import NCARS
from tonicdp.datasets.nmnist import NMNIST
from tonicdp.datasets.ntidigits18 import NTIDIGITS18
from tonicdp.datasets.pokerdvs import POKERDVS
from tonicdp.datasets.prophesee import Gen1, Gen4, Gen4Mini
from tonicdp.datasets.registry import load, names
from tonicdp.datasets.registry import register as _register
from tonicdp.datasets.smnist import SMNIST
from tonicdp.datasets.stmnist import STMNIST
from tonicdp.datasets.synthetic import SyntheticNMNIST
from tonicdp.datasets.tumvie import TUMVIE

__all__ = [
    "ASLDVS",
    "CIFAR10DVS",
    "DAVISDATA",
    "DSEC",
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
    "TUMVIE",
    "DVSGesture",
    "DVSLip",
    "EventDataset",
    "EventFolder",
    "Gen1",
    "Gen4",
    "Gen4Mini",
    "SyntheticNMNIST",
    "load",
    "names",
]

_register(ASLDVS, CIFAR10DVS, DVSGesture, DVSLip, NCALTECH101, NCARS, NMNIST, POKERDVS, STMNIST, SyntheticNMNIST)
_register(NTIDIGITS18, SHD, SMNIST, SSC)
_register(DAVISDATA, DSEC, Gen1, Gen4, Gen4Mini, MVSEC, TUMVIE)
