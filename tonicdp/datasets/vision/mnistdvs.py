"""MNIST-DVS."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import RemotePath
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import in_order
from tonicdp.datasets.labels import DIGITS
from tonicdp.io import decode_aedat2
from tonicdp.pipes import FileReader, HttpResource, Index, Pipe

#: The size in bytes and the SHA-256 of each digit's archive.
_ARCHIVES = (
    (790_469_447, "4263ec792b86015b52533d0a34970b7d0fbf26d3245e5a705515021050165b65"),
    (456_285_815, "aad599ba4c96c9ed4484adaf4c0a49138d87a7ff4b1ff759f999f46b04ecf620"),
    (579_069_198, "872089b93263c7cf9a7f5d105df4bccf00b7c600a7c7ee960f453559e4718e36"),
    (555_396_246, "82b120d031af135b3006d17c07a861508bb2c98e3919d41d2556fd20f6dbe7c7"),
    (491_628_272, "4e0f87859743233e0f587f963c7a05931cf61cd4f26b647abf02794a4651673c"),
    (636_477_424, "d11345b2d282367f2836e9ba94fe1bfd3bbc707094d15298364bf9c905ed43b3"),
    (520_197_908, "9144d1f80d6e5e2ddd5ebcc5e98ea33b50974c54776ecd800dcd86b06196ed3d"),
    (633_912_358, "b498053366b6b6ab979ac3dedbbc4417041e203569ecac8287cf018e9836ce67"),
    (802_631_746, "dbce305d64f9f2bda87dae58966289e0070102f56ef1506b2f5c27f9e86b947d"),
    (739_912_195, "c9d9087a1db0b4e4af1904b3481c8d9bdc8fb6b4ea757d51d4b0c6341b8dd280"),
)


def _archive(stem: str, size: int, sha256: str) -> HttpResource:
    url = f"http://www2.imse-cnm.csic.es/caviar/MNIST_DVS/{stem}.zip"
    return HttpResource(url, f"{stem}.zip", sha256, size=size, extracted=stem)


class MNISTDVS(EventDataset):
    """10,000 MNIST digits at three scales, moved on a monitor before a DVS128.

    Which way is up, and which polarity is ON, are unconfirmed. The events are as `read_events` gives them for any
    DVS128. `metadata` has each sample's `scale`, its `number` within its class, and the `image` that it shows, such
    as "7_0001". `split` keeps the scales of an image together.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: Only "all", which is the default.
        scale: 4, 8 or 16; by default all three.
        train: Leave it out, as there are no official splits.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    task = "objects"
    splits = {"all": 30_000}
    resources = {
        "all": [_archive(f"grabbed_data{digit}", size, sha256) for digit, (size, sha256) in enumerate(_ARCHIVES)]
    }
    known_classes = tuple(DIGITS.values())
    sensor_size = (128, 128, 2)
    group_by = "image"
    citation = (
        "Serrano-Gotarredona and Linares-Barranco (2015), Poker-DVS and MNIST-DVS. Their History, How They Were Made, "
        "and Other Details"
    )
    licence = "Unknown"

    def __init__(
        self,
        root: PathLike | RemotePath,
        split: str | None = None,
        *,
        scale: int | None = None,
        train: bool | None = None,
        download: bool = True,
        verify: bool = True,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        checks.one_of("scale", scale, (None, 4, 8, 16))
        self.scale = scale
        super().__init__(
            root,
            split,
            train=train,
            download=download,
            verify=verify,
            transform=transform,
            target_transform=target_transform,
            transforms=transforms,
            storage_options=storage_options,
        )

    def build(self) -> Pipe:
        scale = r"\d\d" if self.scale is None else f"{int(self.scale):02}"
        pattern = rf"mnist_(?P<label>\d)_scale(?P<scale>{scale})_(?P<number>\d+)\.aedat"
        index = Index(self.members(), pattern, DIGITS)
        images = [f"{digit}_{number:04}" for digit, number in zip(index.targets, index.metadata["number"], strict=True)]
        index.metadata = {**index.metadata, "image": np.array(images, str)}
        return FileReader(index).map(read_digit, input_col=0)

    def _published_length(self) -> int | None:
        return 10_000 if self.scale else 30_000


def read_digit(data: bytes) -> np.ndarray:
    return in_order(decode_aedat2(data, camera="dvs128"))
