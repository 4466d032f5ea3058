"""ROS 1 and ROS 2 bags."""

from typing import Any, cast

import numpy as np

from tonicdp._storage.byte_sources import ByteSource, HeldSource, Where, open_source
from tonicdp._storage.remote import located
from tonicdp.errors import MissingFileError
from tonicdp.io.format import Format, starts_with
from tonicdp.io.formats.rosbag.seeking import BagRecording
from tonicdp.io.formats.rosbag.storage import FOLDER, MCAP, METADATA, ROS1, SQLITE
from tonicdp.io.formats.rosbag.topics import Camera
from tonicdp.io.recordings.blocks import gathered
from tonicdp.io.records import Bytes


def _read(source: ByteSource, topic: str | None = None) -> np.ndarray:
    camera = Camera(source, topic)
    state = camera.first_state()
    return gathered(camera.events(block, state) for block in camera.blocks(camera.topic.name))


def _decode(data: Bytes, topic: str | None = None) -> np.ndarray:
    return _read(HeldSource("This ROS bag", cast(Any, data)), topic)


def file_or_bag(path: Where, storage_options: Any) -> ByteSource:
    """As `open_source`. A ROS 2 bag's folder is known by the file in it that lists the others."""
    try:
        return open_source(path, **(storage_options or {}))
    except MissingFileError:
        folder = located(cast(Any, path), storage_options)
        if not (folder / METADATA).is_file():
            raise
        return open_source(folder / METADATA)


_SNIFF = starts_with(ROS1, MCAP, SQLITE, FOLDER)
ROSBAG = Format("rosbag", _decode, ("bag", "db3", "mcap"), _SNIFF, ("topic",), BagRecording, read=_read, version=1)
