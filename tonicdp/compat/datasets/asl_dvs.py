"""ASL-DVS."""

import string

from tonicdp import datasets
from tonicdp.compat.datasets._base import Whole, integers
from tonicdp.pipes import Pipe


class ASLDVS(Whole, ours=datasets.ASLDVS):
    """`tonicdp.datasets.ASLDVS` with Tonic's arguments, event type and labels.

    Args:
        save_to: The folder or URL that holds the dataset's folder.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. By default that is done when they are downloaded.
        storage_options: For fsspec, if `save_to` is a URL.
    """

    file_md5 = "33f8b87bf45edc0bfed0de41822279b9"
    filename = "ASLDVS.zip"
    url = "https://www.dropbox.com/sh/ibq0jsicatn7l6r/AACNrNELV56rs1YInMWUs9CAa?dl=1"
    dtype = integers("txyp")
    classes = list(string.ascii_lowercase)
    int_classes = {name: label for label, name in enumerate(classes)}

    def _as_tonics(self, ours: Pipe) -> Pipe:
        # Tonic counts the whole alphabet, so its labels have a gap for j.
        tonics_labels = [self.classes.index(letter) for letter in ours.classes]
        return ours.map(tonics_labels.__getitem__, input_col=1)
