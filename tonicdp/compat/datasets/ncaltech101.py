"""N-Caltech101."""

import numpy as np

from tonicdp import datasets
from tonicdp.compat.datasets._base import Whole, integers
from tonicdp.pipes import Pipe


class NCALTECH101(Whole, ours=datasets.NCALTECH101):
    """`tonicdp.datasets.NCALTECH101` with Tonic's arguments, event type and labels.

    Args:
        save_to: The folder or URL that holds the dataset's folder.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. By default that is done when they are downloaded.
        storage_options: For fsspec, if `save_to` is a URL.
    """

    data_filename = "Caltech101.zip"
    file_md5 = "66201824eabb0239c7ab992480b50ba3"
    filename = "N-Caltech101-archive.zip"
    folder_name = "Caltech101"
    url = (
        "https://data.mendeley.com/public-files/datasets/cy6cvx3ryv/files/"
        "36b5c52a-b49d-4853-addb-a836a8883e49/file_downloaded"
    )
    dtype = integers("xytp")
    sensor_size = None

    def _as_tonics(self, ours: Pipe) -> Pipe:
        # Tonic's target is the name of the class.
        return ours.map(_to_corner, input_col=0).map(ours.classes.__getitem__, input_col=1)


def _to_corner(events: np.ndarray) -> np.ndarray:
    """Shift the events in place, so that their least x and y are 0."""
    if len(events) > 0:
        events["x"] -= events["x"].min()
        events["y"] -= events["y"].min()
    return events
