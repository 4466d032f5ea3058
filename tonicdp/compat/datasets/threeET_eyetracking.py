"""3ET."""

from collections.abc import Mapping
from typing import Any

from tonicdp import datasets
from tonicdp._storage.files import PathLike
from tonicdp.compat._adapter import Step
from tonicdp.compat.datasets._base import _Dataset, integers


class ThreeET_Eyetracking(_Dataset, ours=datasets.ThreeET):
    """`tonicdp.datasets.ThreeET` with Tonic's arguments and event type.

    Args:
        save_to: The folder or URL that holds the dataset's folder.
        split: "train" or "val".
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. By default that is done when they are downloaded.
        storage_options: For fsspec, if `save_to` is a URL.
    """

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
        *,
        download: bool = True,
        verify: bool | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        steps = (transform, target_transform, transforms)
        self._open(save_to, split, steps, download=download, verify=verify, storage_options=storage_options)
