"""N-CARS."""

import numpy as np

from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import in_order
from tonicdp.datasets.sequences.prophesee import on_sensor, warn_of_out_of_bounds
from tonicdp.io import decode_dat
from tonicdp.pipes import FileReader, Index, ManualResource, Pipe

_SENSOR_SIZE = (120, 100, 2)


def _archive(split: str) -> ManualResource:
    return ManualResource(
        "through the form at https://www.prophesee.ai/2018/03/13/dataset-n-cars/; "
        "if it gives you a .7z file, extract that into the same folder instead",
        "Prophesee_Dataset_n_cars.zip",
        sha256="e10b2e00f8b258aab3b36924044d6b3d52de5251fb53e2b827e843b3fc26b245",
        size=450_543_128,
        extracted=[f"n-cars_{split}", f"Prophesee_Dataset_n_cars/n-cars_{split}", split, f"n-cars_{split}.zip"],
    )


class NCARS(EventDataset):
    """Cars and background in 100 ms crops, recorded from a car by an ATIS camera.

    Recordings vary in extent within `sensor_size`. An event beyond it is dropped, with a warning.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: "train", which is the default, or "test".
        train: `True` stands for `split="train"`, and `False` for `split="test"`.
        download: Fetch missing files from `TONICDP_MIRROR`, if that is set. Otherwise an error says where to get them.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    splits = {"train": 15_422, "test": 8_607}
    resources = {split: [_archive(split)] for split in splits}
    needs_unpacking = True
    task = "objects"
    known_classes = ("background", "cars")
    sensor_size = _SENSOR_SIZE
    citation = (
        "Sironi, Brambilla, Bourdis, Lagorce and Benosman (2018), HATS: Histograms of Averaged Time Surfaces "
        "for Robust Event-Based Object Classification"
    )
    licence = "Prophesee's terms, accepted on the download form"

    def build(self) -> Pipe:
        index = Index(self.members(), rf"(?:n-cars_)?{self.split_name}/[^/]+/[^/]+\.dat", NCARS.known_classes)
        return FileReader(index).map(read_dat, input_col=0)


def read_dat(data: bytes) -> np.ndarray:
    """Decode a file, and drop its events that are off the sensor."""
    events = in_order(decode_dat(data))
    kept = on_sensor(events, _SENSOR_SIZE)
    if kept is not events:
        warn_of_out_of_bounds("N-CARS", _SENSOR_SIZE)  # The text never varies, so Python shows it once.
    return kept
