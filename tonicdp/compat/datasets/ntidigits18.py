"""N-TIDIGITS18."""

from collections.abc import Mapping
from typing import Any

from tonicdp import datasets
from tonicdp._storage.files import PathLike
from tonicdp.compat._adapter import Step
from tonicdp.compat.datasets._base import TrainOrTest, integers


class NTIDIGITS18(TrainOrTest, ours=datasets.NTIDIGITS18):
    """`tonicdp.datasets.NTIDIGITS18` with Tonic's arguments, event type and labels.

    Args:
        save_to: The folder or URL that holds the dataset's folder.
        train: `True` gives the training split, and `False` the test split.
        single_digits: Keep only single digits, with the labels in `class_map`.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. By default that is done when they are downloaded.
        storage_options: For fsspec, if `save_to` is a URL.
    """

    base_url = (
        "https://www.dropbox.com/scl/fi/1x4lxt9yyw25sc3tez8oi/n-tidigits.hdf5?e=2&rlkey=w8gi5udvib2zqzosusa5tr3wq&dl=1"
    )
    file_md5 = "360a2d11e5429555c9197381cf6b58e0"
    filename = "n-tidigits.hdf5"
    class_map = {"o": 0, "1": 1, "2": 2, "3": 3, "4": 4, "5": 5, "6": 6, "7": 7, "8": 8, "9": 9, "z": 10}
    dtype = integers("txp")

    def __init__(
        self,
        save_to: PathLike,
        train: bool = True,
        single_digits: bool = False,
        transform: Step = None,
        target_transform: Step = None,
        transforms: Step = None,
        *,
        download: bool = True,
        verify: bool | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        steps = (transform, target_transform, transforms)
        self._open(
            save_to,
            self._set_train(train),
            steps,
            single_digits=single_digits,
            download=download,
            verify=verify,
            storage_options=storage_options,
        )
