"""A lab's own long recordings as a dataset, with or without a table of labelled segments."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import located
from tonicdp.datasets.custom.labelling import (
    SEQUENCE_COLUMNS,
    check_unit_and_clock,
    files_of_rows,
    numbered_labels,
    open_table,
    origin_of_table,
    outside_error,
    rename_own_columns,
)
from tonicdp.datasets.custom.lazy_recordings import LazyRecordings, Outline
from tonicdp.datasets.custom.recording_files import matching
from tonicdp.datasets.custom.stated_size import FolderSize, GivenOrStated, held_to, size_of_folder
from tonicdp.errors import MissingFileError, naming
from tonicdp.io.opening import stated_size
from tonicdp.io.recordings.filtering import has_users_code
from tonicdp.io.recordings.recording import FilteredRecording
from tonicdp.io.registry import known
from tonicdp.io.tables.segment_table import segment_table
from tonicdp.pipes import Pipe
from tonicdp.pipes.groups import groups_by_origin, origin_of_file
from tonicdp.pipes.sources.index import as_column
from tonicdp.pipes.sources.placing import duration, time_windows
from tonicdp.transforms.facts import Facts, Groups, Windowing
from tonicdp.transforms.slicers import cut

# The start and end of a sample that is a whole recording.
_WHOLE_FILE = (0, 2**61)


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
        recordings: LazyRecordings,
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
        assumed_end = self._assumed_ends.get(number)
        origin = origin_of_table(self.clock, time_range, assumed_end, self._row_names[position], path)
        low, high = (self._segment_edges[position] + origin).tolist()
        is_outside = high <= first or last <= low
        if is_outside and tuple(self._segment_edges[position]) != _WHOLE_FILE:
            what = f"{self._row_names[position]}: the segment from {low:,} to {high:,} µs"
            raise outside_error(what, low - origin, path, time_range, self.clock)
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
            rename_own_columns(columns, SEQUENCE_COLUMNS)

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

    def _outline(self, position: int) -> Outline:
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
        self.classes, self.targets = numbered_labels(labels, classes, self._row_names)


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
        check_unit_and_clock(time_unit, clock)
        if sensor_size is not None:
            self.sensor_size = checks.sensor_size(sensor_size)
        root = located(folder, storage_options)
        table_name, contents = open_table(table, root, storage_options)
        with naming(table_name):
            found = segment_table(contents, (file, start, end, label), time_unit)
        row_names = [f"{table_name}: {row}" for row in found.rows]

        options = self._reader_options(reader_options)
        names, numbers = files_of_rows(root, table_name, found.files, row_names, options)

        recordings = LazyRecordings([root / name for name in names.tolist()], options)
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
        recordings = LazyRecordings([root / name for name in names], options)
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
