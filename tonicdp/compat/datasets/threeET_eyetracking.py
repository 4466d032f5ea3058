"""3ET."""

from typing import Any

from tonicdp import datasets
from tonicdp._storage.files import PathLike
from tonicdp.compat._adapter import Step
from tonicdp.compat.datasets._base import _Dataset, integers


class ThreeET_Eyetracking(_Dataset, ours=datasets.ThreeET):
    """`tonicdp.datasets.ThreeET` with Tonic's arguments and event type. `split` is "train" or "val"."""

    url = "https://dl.dropboxusercontent.com/s/1hyer8egd8843t9/ThreeET_Eyetracking.zip?dl=0"
    filename = "ThreeET_Eyetracking.zip"
    file_md5 = "b6c652b06fdfd85721f39e2dbe12f4e8"
    dtype = integers("txyp")

    def __init__(
        self,
        save_to: PathLike,
        split: str = "train",
        transform: Step = None,
        target_transform: Step = None,
        transforms: Step = None,
        **options: Any,
    ) -> None:
        self._open(save_to, split, (transform, target_transform, transforms), **options)
