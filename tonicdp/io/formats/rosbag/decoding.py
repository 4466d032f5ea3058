"""Decoding a whole ROS 1 or ROS 2 bag, and the declaration of the format."""

from typing import Any, cast

import numpy as np

from tonicdp._storage.byte_sources import ByteSource, HeldSource
from tonicdp.io.format import BuiltInFormat, starts_with
from tonicdp.io.formats.rosbag.seeking import BagRecording
from tonicdp.io.formats.rosbag.storage import FOLDER, MCAP, METADATA, ROS1, SQLITE
from tonicdp.io.formats.rosbag.topics import Camera
from tonicdp.io.recordings.indexed import gathered
from tonicdp.io.records import Bytes, cut_short


def _read(source: ByteSource, topic: str | None = None) -> np.ndarray:
    camera = Camera(source, topic)
    state = camera.first_state()
    events = gathered(camera.events(block, state) for block in camera.blocks(camera.topic.name))
    if camera.cut:
        raise cut_short(events, camera.cut)
    return events


def _decode(data: Bytes, topic: str | None = None) -> np.ndarray:
    return _read(HeldSource("This ROS bag", cast(Any, data)), topic)


ROSBAG = BuiltInFormat(
    "rosbag",
    _decode,
    suffixes=("bag", "db3", "mcap"),
    sniff=starts_with(ROS1, MCAP, SQLITE, FOLDER),
    options=("topic",),
    read=_read,
    open=BagRecording,
    folder_listing=METADATA,
)
