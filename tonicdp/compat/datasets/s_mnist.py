"""Spiking sequential MNIST."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tonicdp import datasets
from tonicdp._storage.files import PathLike
from tonicdp.compat._adapter import Step
from tonicdp.compat.datasets._base import TrainOrTest, integers
from tonicdp.datasets.labels import DIGITS


class SMNIST(TrainOrTest, ours=datasets.SMNIST):
    """`tonicdp.datasets.SMNIST` with Tonic's arguments, event type and labels.

    Args:
        save_to: The folder or URL that holds the dataset's folder.
        train: `True` gives the training split, and `False` the test split.
        duplicate: Give each spike twice, at steps 2k and 2k + 1.
        num_neurons: The number of channels, which is odd: one for white, and two for each threshold.
        dt: The microseconds in a step.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. By default that is done when they are downloaded.
        storage_options: For fsspec, if `save_to` is a URL.
    """

    base_url = "https://storage.googleapis.com/cvdf-datasets/mnist/"
    test_images_file = "t10k-images-idx3-ubyte"
    test_images_md5 = "9fb629c4189551a2d022fa330f9573f3"
    test_labels_file = "t10k-labels-idx1-ubyte"
    test_labels_md5 = "ec29112dd5afa0611ce80d1b7f02629c"
    train_images_file = "train-images-idx3-ubyte"
    train_images_md5 = "f68b3c2dcbeaaa9fbdd348bbdeb94873"
    train_labels_file = "train-labels-idx1-ubyte"
    train_labels_md5 = "d53e105ee54ea40749a09fcbcd1e9432"
    _label_type = np.int64
    dtype = integers("txp")
    classes = list(DIGITS.values())

    def __init__(
        self,
        save_to: PathLike,
        train: bool = True,
        duplicate: bool = True,
        num_neurons: int = 99,
        dt: float = 1000.0,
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
            duplicate=duplicate,
            num_neurons=num_neurons,
            dt=dt,
            download=download,
            verify=verify,
            storage_options=storage_options,
        )
        self.sensor_size = self._dataset.sensor_size
