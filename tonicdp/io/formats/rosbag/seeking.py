"""A ROS bag as a recording. Its index goes from the events' own times to those at which they were recorded."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from tonicdp._storage.byte_sources import ByteSource, file_name, path_of
from tonicdp._storage.inputs import Input
from tonicdp.errors import CorruptFileError
from tonicdp.io.formats.rosbag import messages
from tonicdp.io.formats.rosbag.topics import Block, Camera
from tonicdp.io.recordings import indexed
from tonicdp.io.recordings.blocks import COUNT, START, STATE, STOP, Blocks, gathered, runs_of, summary, thinned
from tonicdp.io.recordings.by_time import within
from tonicdp.io.recordings.recording import Recording, checked
from tonicdp.io.recordings.side_streams import RAW_TRIGGER_DTYPE, during, joined

# After the decoder's state, a row has the number of its file, and whether it counts triggers rather than events.
_FILE, _OF_TRIGGERS = -2, -1
_SIDE_DECODERS = {"frames": messages.frame, "imu": messages.imu}


class BagRecording(Recording):
    def __init__(self, source: ByteSource, topic: str | None = None) -> None:
        self.source, self.path, self._camera = source, path_of(source), Camera(source, topic)
        self.topic, self.sensor_size = self._camera.topic.name, self._camera.sensor_size
        rows = self._rows_of("events", self.topic)
        self._blocks = {"events": Blocks(rows[rows[:, _OF_TRIGGERS] == 0])}
        if (triggers := Blocks(rows[rows[:, _OF_TRIGGERS] == 1])).count:
            self._blocks["triggers"] = triggers
        self.n_events, self.time_range = self._blocks["events"].count, self._blocks["events"].time_range
        self._none = {"triggers": np.empty(0, RAW_TRIGGER_DTYPE)}

    def cache_key(self) -> list[Any]:
        return [*super().cache_key(), *(file.source.cache_key() for file in self._camera.files)]

    def _files_read(self) -> Iterator[Input]:
        yield from super()._files_read()
        yield from (path_of(file.source) for file in self._camera.files)

    def _rows_of(self, stream: str, topic: str) -> np.ndarray:
        if not (sources := [file.source for file in self._camera.files])[1:]:
            return indexed.load_or_build(sources[0], ["bag"], lambda: self._build(stream, topic), f"#{topic}")[0]
        largest, keys = max(sources, key=lambda source: source.size), [source.cache_key() for source in sources]
        return indexed.load_or_build(largest, ["bag", keys], lambda: self._build(stream, topic), f"#all{topic}")[0]

    def _build(self, stream: str, topic: str) -> tuple[np.ndarray, dict[str, Any]]:
        camera, rows, state = self._camera, [], self._camera.first_state()
        with tqdm(desc=f"Indexing {file_name(self.source)}", unit="B", unit_scale=True, delay=1, disable=None) as bar:
            for block in camera.blocks(topic):
                before = state.copy()
                times = [camera.events(block, state)["t"] if stream == "events" else self._stamps(block)]
                if camera.encoding == "evt3":
                    times.append(camera.triggers(block, before.copy())["t"])
                for kind, own in enumerate(times):
                    rows += [[block.start, block.stop, *summary(own), *before.tolist(), block.file, kind]] * bool(
                        len(own)
                    )
                bar.update(sum(map(len, block.messages)))
        return np.array(rows, np.int64).reshape(-1, STATE + len(state) + 2), {}

    def _stamps(self, block: Block) -> np.ndarray:
        return np.array([messages.time_of(data, self._camera.files[block.file].is_cdr) for data in block.messages])

    def _blocks_of(self, stream: str) -> Blocks:
        """Other topics are indexed when they are first asked for."""
        if stream not in self._blocks:
            self._blocks[stream] = Blocks(self._rows_of(stream, self._camera.side_topics[stream]))
        return self._blocks[stream]

    def _read(self, stream: str, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Block]]:
        topic = self._camera.side_topics.get(stream, self.topic)
        for number in np.unique(rows[:, _FILE]).tolist():
            for run in runs_of(rows[rows[:, _FILE] == number]):
                ahead = self._camera.files[number].messages(topic, run.item(0, START), run.item(-1, STOP))
                message = next(ahead, None)
                for row in run:
                    block = Block(number, row.item(START), row.item(STOP), [])
                    while message and message[0] < block.stop:
                        block.messages.append(message[1])
                        message = next(ahead, None)
                    if not block.messages:
                        raise _changed()
                    yield row, block

    def _events(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        for row, block in self._read("events", rows):
            if len(events := self._camera.events(block, row[STATE:_FILE].copy())) != row[COUNT]:
                raise _changed()
            yield events

    @checked
    def between(self, start: int, end: int) -> np.ndarray:
        rows = self._blocks["events"].touching(start, end)
        return within(gathered(self._events(rows), int(rows[:, COUNT].sum())), start, end)

    def _times_near(self, places: range) -> np.ndarray:
        return self._blocks["events"].times_near(places)

    def _probe(self) -> np.ndarray:
        return gathered(map(thinned, self._events(self._blocks["events"].probes())))

    def _side_streams(self) -> Sequence[str]:
        return [*self._camera.side_topics, *["triggers"] * ("triggers" in self._blocks)]

    def _items(self, stream: str, rows: np.ndarray) -> Iterator[np.ndarray]:
        for row, block in self._read(stream, rows):
            if stream == "triggers":
                yield self._camera.triggers(block, row[STATE:_FILE].copy())
            else:
                is_cdr = self._camera.files[block.file].is_cdr
                yield from (_SIDE_DECODERS[stream](data, is_cdr) for data in block.messages)

    def _side_between(self, stream: str, start: int, end: int) -> np.ndarray:
        blocks = self._blocks_of(stream)
        parts = self._items(stream, blocks.touching(start, end))
        if parts_within := [part for part in parts if ((part["t"] >= start) & (part["t"] < end)).any()]:
            return during(joined(parts_within), start, end)
        if stream not in self._none:
            if (first := next(self._items(stream, blocks.rows[:1]), None)) is None:
                raise _changed()
            self._none[stream] = first[:0].copy()
        return self._none[stream].copy()

    def _side_times(self, stream: str) -> np.ndarray:
        if stream == "triggers":
            return super()._side_times(stream)
        stamps = [self._stamps(block) for _, block in self._read(stream, self._blocks_of(stream).rows)]
        return np.sort(np.concatenate([np.empty(0, np.int64), *stamps]))


def _changed() -> CorruptFileError:
    return CorruptFileError("The bag has changed since it was opened, or its index is wrong. Open it again.")
