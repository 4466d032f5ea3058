"""A lab's own long recordings as a dataset, with or without a table of labelled segments."""

import collections
import contextlib
import copy
import os
import unicodedata
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._storage.archives.names import composed
from tonicdp._storage.byte_sources import file_states, open_source
from tonicdp._storage.files import PathLike, is_url
from tonicdp._storage.remote import Location, located
from tonicdp.datasets.custom.recording_files import FileFinder, files_of_recording, matching
from tonicdp.datasets.custom.stated_size import FolderSize, GivenOrStated, held_to, size_of_folder
from tonicdp.errors import CorruptFileError, MissingFileError, naming
from tonicdp.io import Recording, open_recording
from tonicdp.io.opening import stated_size
from tonicdp.io.recordings.filtering import has_users_code
from tonicdp.io.recordings.loaded import LoadedRecording
from tonicdp.io.recordings.recording import FilteredRecording
from tonicdp.io.registry import known
from tonicdp.io.tables.column_names import check_time_unit
from tonicdp.io.tables.segment_table import segment_table
from tonicdp.pipes import Pipe
from tonicdp.pipes.groups import groups_by_origin, origin_of_file
from tonicdp.pipes.sources.index import as_column, natural_order
from tonicdp.pipes.sources.placing import duration, time_windows
from tonicdp.transforms.facts import Facts, Groups, Windowing
from tonicdp.transforms.slicers import cut

# Of the files that have to be read whole, so many events stay in memory: 2 GB.
_MOST_EVENTS_HELD = 2**26
# The start and end of a sample that is a whole recording.
_WHOLE_FILE = (0, 2**61)
# Half of 1,000, as a table in milliseconds may run past the end of its recording.
_MILLISECOND_SCALE = 500
# By these columns of `metadata`, clips and sequential loaders tell where a sequence begins and what has a label.
_SEQUENCE_COLUMNS = frozenset({"sequence", "recording", "dataset_index", "position", "labelled", "steps"})


class _Outline(NamedTuple):
    """What is remembered of a file that was opened, even after its events have left the memory."""

    time_range: tuple[int, int]
    sensor_size: SensorSize | None


class _LazyRecordings:
    """The files of a dataset by number, each opened when it is first needed.

    They are not attributes of the pipe, as torch pickles a pipe's lists and dicts each time it searches its graph.
    """

    def __init__(self, paths: Sequence[Location], options: Mapping[str, Any]) -> None:
        self._paths = list(paths)
        self._options = dict(options)
        self._open: dict[int, Recording] = {}
        self._outlines: dict[int, _Outline] = {}
        #: How many events have been read whole so far.
        self._n_loaded = 0
        #: For each open file that was read whole, oldest first, its number and what `_n_loaded` was before it.
        self._loaded: collections.deque[tuple[int, int]] = collections.deque()

    def __reduce__(self) -> tuple[Any, ...]:
        return _LazyRecordings, (self._paths, self._options), {"_outlines": dict(self._outlines)}

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, number: int) -> Recording:
        recording = self._open.get(number)
        if recording is None:
            recording = open_recording(self._paths[number], **self._options)
            self._open[number] = recording
            if isinstance(recording, LoadedRecording):
                self._loaded.append((number, self._n_loaded))
                self._n_loaded += recording.n_events
                self._drop_oldest()
        return recording

    def _drop_oldest(self) -> None:
        """Close files that were read whole until the rest fit in memory. The newest always stays."""
        with contextlib.suppress(IndexError):  # Other threads may drop them too.
            while len(self._loaded) > 1 and self._n_loaded - self._loaded[0][1] > _MOST_EVENTS_HELD:
                oldest, _ = self._loaded.popleft()
                self._open.pop(oldest, None)

    def outline(self, number: int) -> _Outline:
        if number not in self._outlines:
            recording = self[number]
            self._outlines[number] = _Outline(recording.time_range, recording.sensor_size)
        return self._outlines[number]

    def path(self, number: int) -> Location:
        return self._paths[number]

    def cache_key(self) -> list[Any]:
        """Return the state of the files, how they are opened, and the versions of the formats that may read them."""
        paths = [file for path in self._paths for file in files_of_recording(path)]
        suffixes = {path.suffix[1:].lower() for path in paths}
        formats = known().by_name
        versions = {name: formats[name].version for name in sorted(formats) if suffixes & set(formats[name].suffixes)}
        return [file_states(paths), self._options, versions]


class _Stretches(Pipe):
    """Base class of `Segments` and `Recordings`, whose samples are each a stretch of one of some files."""

    sensor_size: Any = GivenOrStated()
    #: What the files state, unless a size was given.
    _stated_size: FolderSize | None = None
    #: Where each file's last segment ends, if the table did not state its unit.
    _assumed_ends: Mapping[int, int] = {}
    #: The filters that each recording is read through.
    _filters: tuple[Callable[[Any], Any], ...] = ()
    #: Whether the samples are windows, for which every file was opened.
    _is_cut_up = False

    def __init__(
        self,
        recordings: _LazyRecordings,
        file_numbers: np.ndarray,
        edges: np.ndarray,
        row_names: Sequence[str],
        clock: str,
        from_zero: bool,
    ) -> None:
        self.clock = clock
        self.from_zero = bool(from_zero)
        self._recordings = recordings
        #: For each sample, the number of its file.
        self._file_numbers = file_numbers
        #: Each sample's start and end, on `clock`.
        self._edges = edges
        #: Those of the whole segment that each sample is, or is a window of.
        self._segment_edges = edges
        #: Where each sample was listed, for errors.
        self._row_names = np.array(row_names, object)

    def __len__(self) -> int:
        return len(self._file_numbers)

    def __getitem__(self, index: int) -> tuple[np.ndarray, Any]:
        position = self._position(index)
        recording = self._recordings[self._file_numbers.item(position)]
        start, end = (self._edges[position] + self._origin(position, recording.time_range)).tolist()
        for step in self._filters:
            recording = FilteredRecording(recording, step)
        events = recording.between(start, end)
        stated = held_to(self)
        if stated is not None and self._outline(position).sensor_size is None:
            events = stated.validate_events(events, self.sample_name(position))
        if self.from_zero:
            events = cut(events, 0, len(events), start)
        return events, self.targets.item(position)

    def _origin(self, position: int, time_range: tuple[int, int]) -> int:
        """Return where a sample's times count from, on its file's clock. Refuse a row that does not fit its file."""
        number = self._file_numbers.item(position)
        path = self._recordings.path(number)
        first, last = time_range
        origin = first if self.clock == "first_event" else 0
        assumed_end = self._assumed_ends.get(number)
        if assumed_end is not None and first < origin + assumed_end * _MILLISECOND_SCALE <= last:
            raise CorruptFileError(
                f"{self._row_names[position]}: the table states no unit, and its times fit {path} as "
                'milliseconds too. Pass time_unit="ms" or "us".'
            )
        low, high = (self._segment_edges[position] + origin).tolist()
        is_outside = high <= first or last <= low
        if is_outside and tuple(self._segment_edges[position]) != _WHOLE_FILE:
            raise CorruptFileError(
                f"{self._row_names[position]}: the segment from {low:,} to {high:,} µs on the file's clock lies "
                f"outside {path}, whose events run from {first:,} to {last - 1:,}. Correct the row, or check "
                f"time_unit= and clock=, which is {self.clock!r}."
            )
        return origin

    def windows(self, window_us: int, stride_us: int | None = None, *, from_zero: bool | None = None) -> Pipe:
        """Make each window of each sample a sample, with the same target and metadata.

        The windows stop where the sample or its recording ends, and the last one is cut there. Every file is opened
        now, to find that end. `metadata` gains `sequence`, the number of the sample that was cut, so `sequential=True`
        works. A column of your own with a name that sequences use, such as `sequence` or `position`, gains the prefix
        `own_`.

        Args:
            window_us: A window's length, in microseconds.
            stride_us: From one window's start to the next; by default `window_us`.
            from_zero: Count each window's times from its own start. By default as in this dataset.
        """
        window_us = duration("window_us", window_us)
        stride_us = None if stride_us is None else duration("stride_us", stride_us)
        parts = [self._windows_of(position, window_us, stride_us) for position in range(len(self))]
        owners = np.arange(len(self)).repeat([len(part) for part in parts])
        edges = np.concatenate(parts)

        columns = {name: column[owners] for name, column in self.metadata.items()}
        if not self._is_cut_up:  # Otherwise the columns with such names are our own.
            for name in sorted(columns.keys() & _SEQUENCE_COLUMNS):
                warnings.warn(
                    f"Windows need the name {name!r} in their metadata, so your column is renamed 'own_{name}'.",
                    stacklevel=2,
                )
                columns[f"own_{name}"] = columns.pop(name)

        cut_up = copy.copy(self)
        if from_zero is not None:
            cut_up.from_zero = bool(from_zero)
        cut_up._is_cut_up = True
        cut_up._file_numbers = self._file_numbers[owners]
        cut_up._edges = edges
        cut_up._segment_edges = self._segment_edges[owners]
        cut_up._row_names = self._row_names[owners]
        cut_up.targets = self.targets[owners]
        cut_up.metadata = columns | {"sequence": owners, "start_us": edges[:, 0], "end_us": edges[:, 1]}
        return cut_up

    def cache_key(self) -> list[Any]:
        """Return the state of the files, and each sample's place and target."""
        return [self._recordings.cache_key(), self._file_numbers, self._edges, self.targets]

    def sample_name(self, index: int) -> str:
        path = self._recordings.path(self._file_numbers.item(index))
        start, end = self._edges[index].tolist()
        return str(path) if (start, end) == _WHOLE_FILE else f"{path} ({start} to {end} µs)"

    def _windows_of(self, position: int, window_us: int, stride_us: int | None) -> np.ndarray:
        """Return the edges of one sample's windows, without those that lie outside its recording."""
        time_range = self._outline(position).time_range
        first, last = np.subtract(time_range, self._origin(position, time_range)).tolist()
        start, end = self._edges[position].tolist()
        end = min(end, last)
        edges = time_windows((start, end), window_us, stride_us).clip(max=end)
        return edges[edges[:, 1] > first]

    def _outline(self, position: int) -> _Outline:
        """Return the outline of a sample's file, which must not state another sensor size than the folder's."""
        number = self._file_numbers.item(position)
        outline = self._recordings.outline(number)
        stated = held_to(self)
        if stated is not None:
            stated.check_stated(outline.sensor_size, str(self._recordings.path(number)))
        return outline

    def _reader_options(self, given: Mapping[str, Any] | None) -> dict[str, Any]:
        return {"sensor_size": self._stated("sensor_size"), **(given or {})}

    def _ask_for_size(self, names: Sequence[str], options: Mapping[str, Any]) -> None:
        """Take the sensor's size from a few of the files' headers, unless one was given."""
        if options["sensor_size"] is None:
            self._stated_size = size_of_folder(
                names, lambda number: stated_size(self._recordings.path(number), options)
            )

    def _stage_facts(self) -> Facts:
        are_whole_files = len(self) > 0 and tuple(self._edges[0]) == _WHOLE_FILE
        windows = None if are_whole_files else Windowing(keeps_clock=not self.from_zero)
        return Facts(groups=self._groups, windows=windows)

    def _groups(self) -> Groups:
        origins = [[origin_of_file(self._recordings.path(number))] for number in range(len(self._recordings))]
        groups = groups_by_origin(origins, self._file_numbers, self._edges)
        if self.clock == "file":
            return groups
        if not self._is_cut_up:  # The files are not opened just to find their first events.
            return groups._replace(clock="first_event")
        firsts = np.array(
            [self._recordings.outline(number).time_range[0] for number in range(len(self._recordings))], np.int64
        )
        return groups._replace(spans=self._edges + firsts[self._file_numbers, None])

    def _over_filtered(self, step: Callable[[Any], Any]) -> Pipe:
        if len(self) and has_users_code(step):  # `map` tries it out, for which one recording is enough.
            self._recordings[self._file_numbers.item(0)].map(step)
        copied = copy.copy(self)
        copied._filters = (*self._filters, step)
        return copied

    def _set_labels(self, labels: Sequence[str], classes: Sequence[Any] | None) -> None:
        labels = [composed(label) for label in labels]
        if classes is None:
            self.classes = natural_order(set(labels))
            _refuse_lookalikes(self.classes)
        else:
            self.classes = [composed(str(name)) for name in classes]
        numbers = {name: number for number, name in enumerate(self.classes)}
        for row, label in zip(self._row_names, labels, strict=True):
            if label not in numbers:
                raise CorruptFileError(f"{row} has the label {label!r}, which is not among {self.classes}. Add it.")
        self.targets = np.array([numbers[label] for label in labels], np.int64)


class Segments(_Stretches):
    """Labelled stretches of long recordings. Each row of a table is one `(events, label)` sample.

    A file's events are first read with a sample of it, so `targets`, `classes` and `metadata` decode nothing.
    `metadata` has `file`, `start_us`, `end_us` and the table's other columns. `split` keeps a file's segments together.

    Args:
        folder: Where the recordings are: a path or a URL.
        table: A CSV file, or a mapping from names to columns, such as a dict or a data frame.
        file: The column with each recording's name in `folder`. The suffix may be left out.
        start: The column with each segment's start. Letter case does not matter, and a unit may follow the name.
        end: The column with its end. An event at that very time is not included.
        label: The column with its class.
        time_unit: That of `start` and `end`: "s", "ms", "us" or "ns". By default it is what the columns' names say or
            else, if any time has a fraction, seconds, and otherwise microseconds.
        clock: Whether the table counts from each file's `"first_event"`, or on the `"file"`'s own clock.
        sensor_size: (width, height, polarities). By default it is the size that the files state, and a file that
            states another is refused.
        classes: The labels in order. By default those in the table, sorted.
        from_zero: Count each sample's times from its start. Otherwise they stay on the file's clock.
        storage_options: For a URL. They go to fsspec.
        reader_options: For `io.open_recording`, such as `{"columns": "xypt"}`.

    >>> from pathlib import Path
    >>> folder = getfixture("tmp_path")
    >>> _ = Path(folder, "ann.csv").write_text("t,x,y,p\\n5000000,1,2,1\\n6500000,3,4,0\\n")
    >>> segments = Segments(folder, {"file": ["ann.csv"], "start": [1.0], "end": [2.5], "label": ["wave"]})
    >>> segments.classes, segments[0][0].tolist()
    (['wave'], [(3, 4, 6500000, 0)])
    """

    def __init__(
        self,
        folder: PathLike,
        table: PathLike | Mapping[str, Any],
        *,
        file: str = "file",
        start: str = "start",
        end: str = "end",
        label: str = "label",
        time_unit: str | None = None,
        clock: str = "first_event",
        sensor_size: SensorSize | None = None,
        classes: Sequence[Any] | None = None,
        from_zero: bool = False,
        storage_options: Mapping[str, Any] | None = None,
        reader_options: Mapping[str, Any] | None = None,
    ) -> None:
        check_time_unit(time_unit)
        checks.one_of("clock", clock, ("first_event", "file"))
        if sensor_size is not None:
            self.sensor_size = checks.sensor_size(sensor_size)
        root = located(folder, storage_options)
        table_name, contents = _read_table(table, root, storage_options)
        with naming(table_name):
            found = segment_table(contents, (file, start, end, label), time_unit)
        row_names = [f"{table_name}: {row}" for row in found.rows]

        options = self._reader_options(reader_options)
        finder = FileFinder(root, known().named(options.get("format")))
        real_names: dict[str, str] = {}  # A table may leave out a file's suffix.
        for name, row_name in zip(found.files, row_names, strict=True):
            if name not in real_names:
                real_names[name] = finder.named(name, row_name)
        names, numbers = np.unique([real_names[name] for name in found.files], return_inverse=True)

        recordings = _LazyRecordings([root / name for name in names.tolist()], options)
        super().__init__(recordings, numbers, found.edges, row_names, clock, from_zero)
        self._set_labels(found.labels, classes)
        starts, ends = found.edges.T
        files = names[numbers]
        self.metadata = found.others | {file: files, "file": files, "start_us": starts, "end_us": ends}
        self._ask_for_size(names.tolist(), options)
        if found.is_unit_assumed:  # Once sorted, each file's latest end is the one that stays.
            self._assumed_ends = dict(sorted(zip(numbers.tolist(), ends.tolist(), strict=True)))


class Recordings(_Stretches):
    """Each of a folder's recordings as one sample. `windows` cuts them up.

    A file's events are first read with its sample. The target is its label, if `pattern` gives one, or else its name.
    `metadata` has `file`, and the other named groups of `pattern`.

    Args:
        folder: Where the recordings are: a path or a URL.
        pattern: Which files to take, at any depth: a pattern such as `"*.raw"`, or a regular expression with named
            groups, such as `r"(?P<person>\\w+)_(?P<label>\\w+)\\.raw"`. By default, every recording. The side
            files of a camera's software never match, unless the pattern ends in their suffix.
        sensor_size: (width, height, polarities). By default it is the size that the files state, and a file that
            states another is refused.
        classes: The labels in order. By default those found, sorted.
        from_zero: Count each sample's times from its start. Otherwise they stay on the file's clock.
        storage_options: For a URL. They go to fsspec.
        reader_options: For `io.open_recording`, such as `{"columns": "xypt"}`.
    """

    def __init__(
        self,
        folder: PathLike,
        pattern: str | None = None,
        *,
        sensor_size: SensorSize | None = None,
        classes: Sequence[Any] | None = None,
        from_zero: bool = False,
        storage_options: Mapping[str, Any] | None = None,
        reader_options: Mapping[str, Any] | None = None,
    ) -> None:
        if sensor_size is not None:
            self.sensor_size = checks.sensor_size(sensor_size)
        root = located(folder, storage_options)
        options = self._reader_options(reader_options)
        found = matching(root, pattern, known().named(options.get("format")))
        if not found and pattern:
            raise MissingFileError(
                f"{root} holds no recording that matches {pattern!r}. Check the path and the pattern."
            )
        if not found:
            raise MissingFileError(f"{root} holds no recording. Check the path, or name the files with pattern=.")
        names = list(found)
        recordings = _LazyRecordings([root / name for name in names], options)
        edges = np.array([_WHOLE_FILE] * len(names))
        super().__init__(recordings, np.arange(len(names)), edges, names, "first_event", from_zero)

        # For each named group of the pattern, what it matched in each file's name.
        groups = {}
        for group in found[names[0]]:
            groups[group] = [found[name][group] or "" for name in names]
        if "label" in groups:
            self._set_labels(groups.pop("label"), classes)
        elif classes is not None:
            raise ValueError(
                "classes= was given, but the recordings have no labels. Add a group to pattern=, as in (?P<label>...)."
            )
        else:
            self.targets = names
        self.metadata = {group: as_column(values) for group, values in groups.items()} | {"file": np.array(names)}
        self._ask_for_size(names, options)


def _refuse_lookalikes(classes: Sequence[str]) -> None:
    """Refuse labels that differ only in case, in Unicode's form or in a final full stop."""
    spellings: dict[str, str] = {}
    for name in classes:
        simplified = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        first = spellings.setdefault(simplified, name)
        if first != name:
            raise CorruptFileError(
                f"The labels {first!r} and {name!r} would be two classes. Spell them alike or, if they are two, list "
                "both in classes=."
            )


def _read_table(table: Any, root: Location, storage_options: Mapping[str, Any] | None) -> tuple[str, Any]:
    """Return a name for errors, and the bytes of the table's file or else the mapping itself.

    A relative path that does not exist as it is may be that of a file in `root`.
    """
    if not isinstance(table, str | os.PathLike):
        return "The table", table
    if is_url(table):
        path = located(table, storage_options)
    else:
        path = located(table)
        if not path.exists() and not PurePosixPath(table).is_absolute() and (root / str(table)).is_file():
            path = root / str(table)
    source = open_source(path)
    return source.name, source.read(0, source.size)
