"""Poker-DVS."""

from tonicdp import datasets
from tonicdp.compat.datasets._base import TrainOrTest, integers


class POKERDVS(TrainOrTest, ours=datasets.POKERDVS):
    """`tonicdp.datasets.POKERDVS` with Tonic's arguments, event type and labels.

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

    test_filename = "pips_test.tar.gz"
    test_md5 = "eef2bf7d0d3defae89a6fa98b07c17af"
    train_filename = "pips_train.tar.gz"
    train_md5 = "412bcfb96826e4fcb290558e8c150aae"
    dtype = integers("txyp")
    classes = ["cl", "he", "di", "sp"]
    int_classes = {name: label for label, name in enumerate(classes)}
