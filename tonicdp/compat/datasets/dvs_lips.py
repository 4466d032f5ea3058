"""DVS-Lip."""

from tonicdp import datasets
from tonicdp.compat.datasets._base import NARROW, TrainOrTest
from tonicdp.datasets.vision.dvslip import WORDS


class DVSLip(TrainOrTest, ours=datasets.DVSLip):
    """`tonicdp.datasets.DVSLip` with Tonic's arguments, event type and labels.

    Args:
        save_to: The folder or URL that holds the dataset's folder.
        train: `True` gives the training split, and `False` the test split.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. By default that is done when they are downloaded.
        storage_options: For fsspec, if `save_to` is a URL.
    """

    base_folder = "DVS-Lip"
    base_url = "https://drive.google.com/file/d/1dBEgtmctTTWJlWnuWxFtk8gfOdVVpkQ0/view"
    file_md5 = "2dcb959255122d4cdeb6094ca282494b"
    filename = "DVS-Lip.zip"
    dtype = NARROW
    classes = list(WORDS)
    ambiguous_classes = datasets.DVSLip.ambiguous_classes
