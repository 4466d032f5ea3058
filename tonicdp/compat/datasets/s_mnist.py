"""Spiking sequential MNIST."""

from typing import Any

import numpy as np

from tonicdp import datasets
from tonicdp._storage.files import PathLike
from tonicdp.compat.datasets._base import TrainOrTest, integers
from tonicdp.datasets.decoding import DIGITS


class SMNIST(TrainOrTest, ours=datasets.SMNIST):
    """`tonicdp.datasets.SMNIST` with Tonic's arguments, event type and labels."""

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
        *steps: Any,
        **options: Any,
    ) -> None:
        super().__init__(save_to, train, *steps, duplicate=duplicate, num_neurons=num_neurons, dt=dt, **options)
        self.sensor_size = self._dataset.sensor_size
