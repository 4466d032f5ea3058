"""Choosing a bag's topics, and decoding the one with events."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tonicdp._storage.byte_sources import ByteSource
from tonicdp.errors import CorruptFileError
from tonicdp.io.formats.prophesee.evt3 import Evt3Stream
from tonicdp.io.formats.rosbag import messages
from tonicdp.io.formats.rosbag.messages import Packet
from tonicdp.io.formats.rosbag.storage import Topic, files_of
from tonicdp.io.recordings import indexed
from tonicdp.io.records import unsupported

_DECODERS = {messages.LISTED: messages.listed_events, "mono": messages.mono_events}
_SIDE_TOPICS = {"frames": (messages.IMAGE, "image_raw"), "imu": (messages.IMU, "imu")}
_MOST_LISTED = 20


class Block(NamedTuple):
    """Messages that follow one another in one file. They are all of their topic from `start` to before `stop`."""

    file: int
    start: int
    stop: int
    messages: list[bytes]


class Camera:
    """The topic of events in a bag, and those that go with it."""

    def __init__(self, source: ByteSource, topic: str | None) -> None:
        self.files = files_of(source)
        topics = {each.name: each for file in self.files for each in file.topics()}
        self.topic = self._chosen(list(topics.values()), topic)
        first = self._first_packet(self.topic)
        self.encoding, self.sensor_size = first.encoding, first.sensor_size
        if self.encoding not in ("evt3", *_DECODERS):
            raise unsupported(
                f"a ROS bag whose topic {self.topic.name} is in the encoding {self.encoding[:40]!r}",
                "Decode it with the event_camera_py package, and save the events with np.save.",
            )
        self._evt3 = Evt3Stream(b"")
        self._evt3.sensor_size = self.sensor_size
        #: Packets keep the sensor's own clock, which other topics do not share.
        self.side_topics = dict(self._beside(topics.values())) if self.encoding == messages.LISTED else {}

    def _chosen(self, topics: list[Topic], name: str | None) -> Topic:
        found = [each for each in topics if messages.holds_events(each)]
        if len(found) > 1:
            found = [each for each in found if self._first_packet(each).encoding != "trigger"] or found
        if not found:
            listing = ", ".join(f"{each.name} ({each.type})" for each in topics[:_MOST_LISTED]) or "nothing"
            raise CorruptFileError(
                f"This ROS bag has no messages of dvs_msgs/EventArray or event_camera_msgs/EventPacket. It holds "
                f"{listing}. If any of these are events, read them with the rosbags package and save them with np.save."
            )
        chosen = [each for each in found if name is None or each.name.lstrip("/") == str(name).lstrip("/")]
        if len(chosen) != 1:
            cause = "has several topics of events" if name is None else f"has no events on the topic {name!r}"
            choices = ", ".join(sorted(repr(each.name) for each in found))
            raise ValueError(f"{self.files[0].source.name} {cause}. Pass topic=, one of {choices}.")
        return chosen[0]

    def _first_packet(self, topic: Topic) -> Packet:
        for file in self.files:
            with contextlib.closing(file.messages(topic.name)) as each:
                for _, data in each:
                    return messages.packet(topic, data, file.is_cdr)
        raise CorruptFileError(
            f"This ROS bag's index lists messages of {topic.name} that are not in the file. Get a fresh copy."
        )

    def _beside(self, topics: Iterable[Topic]) -> Iterator[tuple[str, str]]:
        """The only topic of each type in the events' namespace, or else the one that has the drivers' usual name."""
        space = self.topic.name.rpartition("/")[0]
        near = [each for each in topics if each.name.rpartition("/")[0] == space]
        for stream, (kind, usual) in _SIDE_TOPICS.items():
            names = [each.name for each in near if each.type == kind]
            if len(names := [name for name in names if name.rpartition("/")[2] == usual] or names) == 1:
                yield stream, names[0]

    def blocks(self, topic: str) -> Iterator[Block]:
        for number, file in enumerate(self.files):
            held: list[bytes] = []
            start = last = size = 0
            for time, data in file.messages(topic):
                if size >= indexed.BLOCK_BYTES and time > last:
                    yield Block(number, start, time, held)
                    held, start, size = [], time, 0
                held.append(data)
                last, size = time, size + len(data)
            if held:
                yield Block(number, start, last + 1, held)

    def first_state(self) -> np.ndarray:
        return self._evt3.first_state()

    def events(self, block: Block, state: np.ndarray) -> np.ndarray:
        """`state` is what the blocks before left, and is updated."""
        if self.encoding == "evt3":
            return self._evt3.decode(self._words(block), state)
        return _DECODERS[self.encoding](self._packets(block))

    def triggers(self, block: Block, state: np.ndarray) -> np.ndarray:
        return self._evt3.triggers(self._words(block), state)

    def _words(self, block: Block) -> np.ndarray:
        """Read-only, as those of a RAW file are, so that the same compiled code serves."""
        return np.frombuffer(b"".join(messages.words_of(each, "<u2").data for each in self._packets(block)), np.uint16)

    def _packets(self, block: Block) -> list[Packet]:
        packets = [messages.packet(self.topic, data, self.files[block.file].is_cdr) for data in block.messages]
        if any(each.encoding != self.encoding for each in packets):
            raise unsupported(f"a ROS bag whose topic {self.topic.name} changes its encoding", "Split it there.")
        return packets
