"""The base of a dataset of one's own, as Tonic has it."""

from pathlib import Path
from typing import Any

import torch

from tonicdp._storage.files import PathLike
from tonicdp.compat._adapter import Step
from tonicdp.compat.download_utils import check_integrity, download_and_extract_archive

__all__ = ["Dataset"]


class Dataset(torch.utils.data.Dataset[Any]):
    """Base class of a dataset of your own.

    A subclass defines `__getitem__`, `__len__` and `_check_exists`, and applies the transforms itself.
    For `download`, it has the attributes `url`, `filename` and `file_md5`.

    Args:
        save_to: The files belong in `<save_to>/<class name>`, which is `location_on_system`.
        transform: The transform of the data.
        target_transform: The transform of the target.
        transforms: The transform of the two together.
    """

    url: str
    filename: str
    file_md5: str | None

    def __init__(
        self, save_to: PathLike, transform: Step = None, target_transform: Step = None, transforms: Step = None
    ) -> None:
        self.location_on_system = str(Path(save_to).expanduser() / type(self).__name__)
        self.transform = transform
        self.target_transform = target_transform
        self.transforms = transforms
        self.data: list[Any] = []
        self.targets: list[Any] = []
        self.folder_name = ""

    def __repr__(self) -> str:
        return type(self).__name__

    def download(self) -> None:
        """Fetch the archive at `url` into `location_on_system`, check it, and extract it there."""
        download_and_extract_archive(self.url, self.location_on_system, filename=self.filename, md5=self.file_md5)

    def _check_exists(self) -> bool:
        raise NotImplementedError(f"{self!r} has to define _check_exists, which says whether its files are there.")

    def _is_file_present(self) -> bool:
        return check_integrity(Path(self.location_on_system, self.filename))

    def _folder_contains_at_least_n_files_of_type(self, n_files: int, file_type: str) -> bool:
        files = Path(self.location_on_system, self.folder_name).rglob(f"*{file_type}")
        return len(list(files)) >= n_files
