"""A ROS bag as a recording. Its index goes from the events' own times to those at which they were recorded."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tonicdp._storage.byte_sources import ByteSource, path_of
from tonicdp._storage.inputs import Input
from tonicdp.errors import CorruptFileError
from tonicdp.io.formats.rosbag import messages
from tonicdp.io.formats.rosbag.topics import EVT3, Block, Camera
from tonicdp.io.recordings import indexed
from tonicdp.io.recordings.indexed import (
    COUNT,
    START,
    STATE,
    STOP,
    Blocks,
    RowsAndNotes,
    gathered,
    runs_of,
    summary,
    thinned,
)
from tonicdp.io.recordings.recording import Recording, checked
from tonicdp.io.recordings.seeking import within
from tonicdp.io.recordings.side_streams import RAW_TRIGGER_DTYPE, during, joined
from tonicdp.io.records import cut_short

# After the decoder's state, a row has the number of its file, and whether it counts triggers rather than events.
_FILE = -2
_OF_TRIGGERS = -1
_SIDE_DECODERS = {"frames": messages.frame, "imu": messages.imu}


class BagRecording(Recording):
    """One topic of events in a bag, with the frames and inertial readings that go with it.

    A block's start and stop are not bytes, but the times at which its messages were recorded, in nanoseconds.
    """

    def __init__(self, source: ByteSource, topic: str | None = None) -> None:
        self.source = source
        self.path = path_of(source)
        self._camera = Camera(source, topic)
        self.topic = self._camera.topic.name
        self.sensor_size = self._camera.sensor_size
        if self._camera.cut:
            self._cut = str(cut_short(np.empty(0), self._camera.cut))

        rows = self._rows_of("events", self.topic)
        events = Blocks(rows[rows[:, _OF_TRIGGERS] == 0])
        triggers = Blocks(rows[rows[:, _OF_TRIGGERS] == 1])
        self._blocks = {"events": events}
        if triggers.count > 0:
            self._blocks["triggers"] = triggers
        self.n_events = events.count
        self.time_range = events.time_range
        #: An empty array of each side stream whose type is known by now.
        self._empty = {"triggers": np.empty(0, RAW_TRIGGER_DTYPE)}

    def cache_key(self) -> list[Any]:
        """Return the usual key, and the state of each file of the bag."""
        states = [file.source.cache_key() for file in self._camera.files]
        return [*super().cache_key(), *states]

    def _files_read(self) -> Iterator[Input]:
        yield from super()._files_read()
        for file in self._camera.files:
            yield path_of(file.source)

    def _rows_of(self, stream: str, topic: str) -> np.ndarray:
        """Return the index of a topic. That of a bag in several files is stored under the name of the largest."""
        sources = [file.source for file in self._camera.files]
        build = functools.partial(self._build, stream, topic)
        if len(sources) == 1:
            rows, _ = indexed.load_or_build(sources[0], ["bag"], build, f"#{topic}")
        else:
            largest = max(sources, key=lambda source: source.size)
            states = [source.cache_key() for source in sources]
            rows, _ = indexed.load_or_build(largest, ["bag", states], build, f"#all{topic}")
        return rows

    def _build(self, stream: str, topic: str) -> RowsAndNotes:
        rows = []
        state = self._camera.first_state()

        def add_row(block: Block, times: np.ndarray, state_before: np.ndarray, of_triggers: bool) -> None:
            if len(times) > 0:
                rows.append([block.start, block.stop, *summary(times), *state_before.tolist(), block.file, of_triggers])

        with indexed.progress(self.source, knows_total=False) as bar:
            for block in self._camera.blocks(topic):
                state_before = state.copy()
                times = self._camera.events(block, state)["t"] if stream == "events" else self._message_times(block)
                add_row(block, times, state_before, of_triggers=False)
                if self._camera.encoding == EVT3:
                    triggers = self._camera.triggers(block, state_before.copy())
                    add_row(block, triggers["t"], state_before, of_triggers=True)
                bar.update(sum(len(message) for message in block.messages))
        return np.array(rows, np.int64).reshape(-1, STATE + len(state) + 2), {}

    def _message_times(self, block: Block) -> np.ndarray:
        """Return the time in the header of each of a block's messages."""
        is_cdr = self._camera.files[block.file].is_cdr
        return np.array([messages.time_of(data, is_cdr) for data in block.messages])

    def _blocks_of(self, stream: str) -> Blocks:
        """Return a stream's index. That of a side topic is built when it is first asked for."""
        if stream not in self._blocks:
            self._blocks[stream] = Blocks(self._rows_of(stream, self._camera.side_topics[stream]))
        return self._blocks[stream]

    def _read(self, stream: str, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Block]]:
        """Yield each row with its block of messages."""
        topic = self._camera.side_topics.get(stream, self.topic)
        for number in np.unique(rows[:, _FILE]).tolist():
            for run in runs_of(rows[rows[:, _FILE] == number]):
                yield from self._read_run(topic, number, run)

    def _read_run(self, topic: str, file: int, run: np.ndarray) -> Iterator[tuple[np.ndarray, Block]]:
        """Read the messages of consecutive blocks in one go, and deal them out to their rows."""
        to_come = self._camera.files[file].messages(topic, run.item(0, START), run.item(-1, STOP))
        message = next(to_come, None)
        for row in run:
            block = Block(file, row.item(START), row.item(STOP), [])
            while message is not None:
                recorded_at, data = message
                if recorded_at >= block.stop:
                    break
                block.messages.append(data)
                message = next(to_come, None)
            if not block.messages:
                raise _changed()
            yield row, block

    def _events(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        for row, block in self._read("events", rows):
            events = self._camera.events(block, row[STATE:_FILE].copy())
            if len(events) != row[COUNT]:
                raise _changed()
            yield events

    @checked
    def between(self, start: int, end: int) -> np.ndarray:
        rows = self._blocks["events"].touching(start, end)
        events = gathered(self._events(rows), expected=int(rows[:, COUNT].sum()))
        return within(events, start, end)

    def _times_near(self, places: range) -> np.ndarray:
        return self._blocks["events"].times_near(places)

    def _probe(self) -> np.ndarray:
        parts = self._events(self._blocks["events"].probes())
        return gathered(thinned(part) for part in parts)

    def _side_streams(self) -> Sequence[str]:
        streams = list(self._camera.side_topics)
        if "triggers" in self._blocks:
            streams.append("triggers")
        return streams

    def _items(self, stream: str, rows: np.ndarray) -> Iterator[np.ndarray]:
        for row, block in self._read(stream, rows):
            if stream == "triggers":
                yield self._camera.triggers(block, row[STATE:_FILE].copy())
            else:
                is_cdr = self._camera.files[block.file].is_cdr
                for data in block.messages:
                    yield _SIDE_DECODERS[stream](data, is_cdr)

    def _side_between(self, stream: str, start: int, end: int) -> np.ndarray:
        blocks = self._blocks_of(stream)
        parts = []
        for part in self._items(stream, blocks.touching(start, end)):
            # A frame outside the stretch must not be joined with the others, as it may have another size.
            if ((part["t"] >= start) & (part["t"] < end)).any():
                parts.append(part)
        if parts:
            return during(joined(parts), start, end)

        if stream not in self._empty:
            first = next(self._items(stream, blocks.rows[:1]), None)
            if first is None:
                raise _changed()
            self._empty[stream] = first[:0].copy()
        return self._empty[stream].copy()

    def _side_times(self, stream: str) -> np.ndarray:
        if stream == "triggers":
            return super()._side_times(stream)
        times = [self._message_times(block) for _, block in self._read(stream, self._blocks_of(stream).rows)]
        return np.sort(np.concatenate([np.empty(0, np.int64), *times]))


def _changed() -> CorruptFileError:
    return CorruptFileError("The bag has changed since it was opened, or its index is wrong. Open it again.")
