"""DVS128 Gesture."""

from collections.abc import Mapping
from typing import Any

from tonicdp import datasets
from tonicdp._storage.files import PathLike
from tonicdp.compat._adapter import Step
from tonicdp.compat.datasets._base import NARROW, TrainOrTest
from tonicdp.datasets.vision.dvsgesture import GESTURES


class DVSGesture(TrainOrTest, ours=datasets.DVSGesture):
    """`tonicdp.datasets.DVSGesture` with Tonic's arguments, event type and labels.

    Args:
        save_to: The folder or URL that holds the dataset's folder.
        train: `True` gives the training split, and `False` the test split.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        original: Read IBM's own files, with every labelled gesture, in place of the preprocessed ones.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. By default that is done when they are downloaded.
        storage_options: For fsspec, if `save_to` is a URL.
    """

    test_filename = "ibmGestureTest.tar.gz"
    test_md5 = "56070e45dadaa85fff82e0fbfbc06de5"
    test_url = "https://figshare.com/ndownloader/files/38020584"
    train_filename = "ibmGestureTrain.tar.gz"
    train_md5 = "3a8f0d4120a166bac7591f77409cb105"
    train_url = "https://figshare.com/ndownloader/files/38022171"
    dtype = NARROW
    classes = list(GESTURES)

    def __init__(
        self,
        save_to: PathLike,
        train: bool = True,
        transform: Step = None,
        target_transform: Step = None,
        transforms: Step = None,
        *,
        original: bool = False,
        download: bool = True,
        verify: bool | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        steps = (transform, target_transform, transforms)
        self._open(
            save_to,
            self._set_train(train),
            steps,
            original=original,
            download=download,
            verify=verify,
            storage_options=storage_options,
        )

    @property
    def users(self) -> list[int]:
        """The number of the person in each sample."""
        return self.pipe.metadata["user"].tolist()

    @property
    def lighting(self) -> list[str]:
        """The name of each sample's lighting."""
        return self.pipe.metadata["lighting"].tolist()
