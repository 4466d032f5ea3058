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
from tonicdp.io.formats.rosbag.storage import Topic, bag_files
from tonicdp.io.recordings import indexed
from tonicdp.io.records import unsupported

EVT3 = "evt3"
#: The decoders of the encodings that need no state.
_DECODERS = {messages.LISTED: messages.listed_events, "mono": messages.mono_events}
#: For each side stream, the type of its messages and the drivers' usual name for its topic.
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
        self.files = bag_files(source)
        topics = {each.name: each for file in self.files for each in file.topics()}
        self.topic = self._choose_topic(list(topics.values()), topic)
        #: The sign that the bag is cut short, or "".
        self.cut = self.files[-1].sign_of_cut()
        first = self._first_packet(self.topic)
        self.encoding = first.encoding
        self.sensor_size = first.sensor_size
        if self.encoding not in (EVT3, *_DECODERS):
            raise unsupported(
                f"a ROS bag whose topic {self.topic.name} is in the encoding {self.encoding[:40]!r}",
                "Decode it with the event_camera_py package, and save the events with np.save.",
            )
        self._evt3 = Evt3Stream(b"")
        self._evt3.sensor_size = self.sensor_size
        #: The topic of each side stream.
        self.side_topics: dict[str, str] = {}
        if self.encoding == messages.LISTED:  # Packets keep the sensor's own clock, which other topics do not share.
            self.side_topics = self._find_side_topics(topics.values())

    def _choose_topic(self, topics: list[Topic], name: str | None) -> Topic:
        """Return the topic of events with this name, or else the only one."""
        found = [each for each in topics if messages.holds_events(each)]
        if len(found) > 1:
            without_triggers = [each for each in found if self._first_packet(each).encoding != "trigger"]
            if without_triggers:
                found = without_triggers
        if not found:
            listing = ", ".join(f"{each.name} ({each.type})" for each in topics[:_MOST_LISTED]) or "nothing"
            raise CorruptFileError(
                f"This ROS bag has no messages of dvs_msgs/EventArray or event_camera_msgs/EventPacket. It holds "
                f"{listing}. If any of these are events, read them with the rosbags package and save them with np.save."
            )
        chosen = found
        if name is not None:
            chosen = [each for each in found if each.name.lstrip("/") == str(name).lstrip("/")]
        if len(chosen) != 1:
            cause = "has several topics of events" if name is None else f"has no events on the topic {name!r}"
            choices = ", ".join(sorted(repr(each.name) for each in found))
            raise ValueError(f"{self.files[0].source.name} {cause}. Pass topic=, one of {choices}.")
        return chosen[0]

    def _first_packet(self, topic: Topic) -> Packet:
        for file in self.files:
            with contextlib.closing(file.messages(topic.name)) as recorded:
                for _, data in recorded:
                    return messages.packet(topic, data, file.is_cdr)
        raise CorruptFileError(
            f"This ROS bag's index lists messages of {topic.name} that are not in the file. Get a fresh copy."
        )

    def _find_side_topics(self, topics: Iterable[Topic]) -> dict[str, str]:
        """Return the only topic of each type in the events' namespace, or else the one with the drivers' usual name."""
        namespace = _namespace_of(self.topic.name)
        near = [each for each in topics if _namespace_of(each.name) == namespace]
        found = {}
        for stream, (kind, usual) in _SIDE_TOPICS.items():
            names = [each.name for each in near if each.type == kind]
            with_usual_name = [name for name in names if name.split("/")[-1] == usual]
            if with_usual_name:
                names = with_usual_name
            if len(names) == 1:
                found[stream] = names[0]
        return found

    def blocks(self, topic: str) -> Iterator[Block]:
        """Yield a topic's messages in blocks. Those that were recorded at one time stay together."""
        for number, file in enumerate(self.files):
            held: list[bytes] = []
            start = 0
            last = 0
            size = 0
            for time, data in file.messages(topic):
                if size >= indexed.BLOCK_BYTES and time > last:
                    yield Block(number, start, time, held)
                    held = []
                    start = time
                    size = 0
                held.append(data)
                last = time
                size += len(data)
            if held:
                yield Block(number, start, last + 1, held)

    def first_state(self) -> np.ndarray:
        return self._evt3.first_state()

    def events(self, block: Block, state: np.ndarray) -> np.ndarray:
        """Return the events in a block. `state` is what the blocks before left, and is updated."""
        if self.encoding == EVT3:
            return self._evt3.decode(self._words(block), state)
        return _DECODERS[self.encoding](self._packets(block))

    def triggers(self, block: Block, state: np.ndarray) -> np.ndarray:
        return self._evt3.triggers(self._words(block), state)

    def _words(self, block: Block) -> np.ndarray:
        """Return a block's words of EVT3. They are read-only, as a RAW file's are, so the same compiled code serves."""
        parts = [messages.words_of(packet, "<u2").data for packet in self._packets(block)]
        return np.frombuffer(b"".join(parts), np.uint16)

    def _packets(self, block: Block) -> list[Packet]:
        packets = [messages.packet(self.topic, data, self.files[block.file].is_cdr) for data in block.messages]
        if any(each.encoding != self.encoding for each in packets):
            raise unsupported(f"a ROS bag whose topic {self.topic.name} changes its encoding", "Split it there.")
        return packets


def _namespace_of(topic: str) -> str:
    namespace, _, _ = topic.rpartition("/")
    return namespace
