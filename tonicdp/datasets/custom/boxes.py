"""A lab's own long recordings, with a table of bounding boxes, as windows for a detector."""

from collections.abc import Mapping, Sequence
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
from tonicdp.datasets.custom.lazy_recordings import LazyRecordings
from tonicdp.datasets.custom.stated_size import FolderSize, size_that_all_state
from tonicdp.datasets.targets.aligning import through_every_label
from tonicdp.datasets.targets.boxes import BOX_DTYPE, BoxTruth
from tonicdp.errors import CorruptFileError, naming
from tonicdp.io import Recording
from tonicdp.io.tables.box_table import BoxTable, box_table
from tonicdp.pipes.sources.placing import duration, time_windows
from tonicdp.pipes.sources.windows import USUAL_WINDOW_US, Take, Windows


class Boxes(Windows):
    """Windows of long recordings, with the bounding boxes that a table lists. The target is that of `Gen1`.

    A window ends at each time in the table. It is `labelled`, and its `boxes` are those of that very time. A row with
    only a file and a time says that there is nothing to see then. A row that lies outside its recording is an error.

    The table follows the rules of `Segments`. Every file that it names is opened now. A window's `sequence` is its
    file's name in `folder`. `metadata` also has `file`, and those of the table's other columns that have one value for
    each file. `split` keeps a file's windows together.

    Args:
        folder: Where the recordings are: a path or a URL.
        table: A CSV file, or a mapping from names to columns, such as a dict or a data frame.
        window_us: A window's length, in microseconds.
        stride_us: Add windows that are not `labelled` before, between and after the table's times, so that no step
            from one window to the next is much longer than this. A recurrent model needs them if the boxes are sparse.
        file: The column with each recording's name in `folder`. The suffix may be left out.
        t: The column with each box's time. Letter case does not matter, and a unit may follow the name.
        x: The column with its left edge, in pixels.
        y: The column with its top edge.
        w: The column with its width.
        h: The column with its height.
        label: The column with its class.
        track_id: The column with its track. By default it is that of this name, and without one the tracks are 0.
        time_unit: That of `t`: "s", "ms", "us" or "ns". By default it is what the column's name says or else, if any
            time has a fraction, seconds, and otherwise microseconds.
        clock: Whether the table counts from each file's `"first_event"`, or on the `"file"`'s own clock. The windows
            and their boxes are on the file's clock either way.
        sensor_size: (width, height, polarities). By default it is the size that the files state, and a file that
            states another is refused.
        classes: The labels in order. By default those in the table, sorted.
        from_zero: Count the times of each window's events and boxes from its own start.
        history: Make each sample's events a clip, with so many windows of the same length before its own.
        storage_options: For a URL. They go to fsspec.
        reader_options: For `io.open_recording`, such as `{"columns": "xypt"}`.

    >>> from pathlib import Path
    >>> folder = getfixture("tmp_path")
    >>> _ = Path(folder, "street.csv").write_text("t,x,y,p\\n5000000,1,2,1\\n5480000,3,4,0\\n")
    >>> table = {"file": ["street"], "t": [0.5], "x": [2], "y": [3], "w": [8], "h": [6], "label": ["car"]}
    >>> windows = Boxes(folder, table)
    >>> events, target = windows[0]
    >>> windows.classes, events.tolist(), target["boxes"][["t", "w", "class_id"]].tolist()
    (['car'], [(3, 4, 5480000, 0)], [(5500000, 8.0, 0)])
    """

    def __init__(
        self,
        folder: PathLike,
        table: PathLike | Mapping[str, Any],
        window_us: int = USUAL_WINDOW_US,
        stride_us: int | None = None,
        *,
        file: str = "file",
        t: str = "t",
        x: str = "x",
        y: str = "y",
        w: str = "w",
        h: str = "h",
        label: str = "label",
        track_id: str | None = None,
        time_unit: str | None = None,
        clock: str = "first_event",
        sensor_size: SensorSize | None = None,
        classes: Sequence[Any] | None = None,
        from_zero: bool = False,
        history: int = 0,
        storage_options: Mapping[str, Any] | None = None,
        reader_options: Mapping[str, Any] | None = None,
    ) -> None:
        window_us = duration("window_us", window_us)
        stride_us = None if stride_us is None else duration("stride_us", stride_us)
        check_unit_and_clock(time_unit, clock)
        if sensor_size is not None:
            sensor_size = checks.sensor_size(sensor_size)
        root = located(folder, storage_options)
        table_name, contents = open_table(table, root, storage_options)
        wanted = {"file": file, "t": t, "x": x, "y": y, "w": w, "h": h, "label": label}
        with naming(table_name):
            found = box_table(contents, wanted, track_id, time_unit)
        row_names = np.array([f"{table_name}: {row}" for row in found.rows], object)
        class_names, class_numbers = numbered_labels(found.labels, classes, row_names[found.box_rows])

        options = {"sensor_size": sensor_size, **(reader_options or {})}
        names, file_numbers = files_of_rows(root, table_name, found.files, row_names.tolist(), options)
        files = LazyRecordings([root / name for name in names.tolist()], options)
        recordings = [files.to_keep(number) for number in range(len(files))]
        sizes = [recording.sensor_size for recording in recordings]
        stated = size_that_all_state(names.tolist(), sizes)
        if stated is not None:
            _require_on_sensor(found.rectangles, stated.size, row_names[found.box_rows])

        boxes = _boxes_of_rows(found, class_numbers)
        has_box = np.isin(np.arange(len(boxes)), found.box_rows)
        takes = []
        for name, recording, rows in zip(names.tolist(), recordings, _rows_by_file(file_numbers), strict=True):
            boxes["t"][rows] += _checked_origin(found, rows, row_names, recording, clock, window_us)
            rows = rows[np.argsort(boxes["t"][rows], kind="stable")]
            truth = _TableBoxes(boxes[rows[has_box[rows]]], boxes["t"][rows])
            takes.append(_take_of(name, recording, truth, window_us, stride_us))

        clean = _HeldToSize(stated) if stated is not None and None in sizes else None
        super().__init__(takes, window_us, stride_us, from_zero, class_names, clean, history=history)
        if stated is not None:
            self.sensor_size = stated.size
        #: The number of each take, by its name and by what the table calls its file.
        self._take_numbers = dict(zip(found.files, file_numbers.tolist(), strict=True))
        self._take_numbers |= {take.name: number for number, take in enumerate(takes) if take.name}

        columns = _columns_of_files(found.others, file_numbers)
        rename_own_columns(columns, {*SEQUENCE_COLUMNS, "start_us", "end_us"})
        columns |= {file: names, "file": names}
        self.metadata = {name: column[self._owners] for name, column in columns.items()} | dict(self.metadata)

    def boxes(self, sequence: str) -> np.ndarray:
        """Return all of a sequence's boxes in order of time, as `BOX_DTYPE` on its file's clock, for an evaluator.

        Args:
            sequence: The sequence's name, or what the table calls its file.
        """
        if sequence not in self._take_numbers:
            checks.one_of("A sequence", sequence, tuple(take.name for take in self.takes.items))
        truth: Any = self.takes.items[self._take_numbers[sequence]].truths["boxes"]
        return truth.all()

    def _ends_at_truth(self, take: Take) -> bool:
        return True  # With a stride too, so a window gets no box of an earlier time.

    def _describe(self) -> str:
        return f"Boxes(window_us={self.window_us}, stride_us={self.stride_us})"


class _TableBoxes(BoxTruth):
    """The boxes of one file. Its `times` are those of all the file's rows, also of the rows that have no box."""

    def __init__(self, boxes: np.ndarray, times: np.ndarray) -> None:
        super().__init__(boxes)
        self.times = np.unique(times)

    def _stated_times(self) -> np.ndarray:
        return self.times[:0]  # Each row has been checked against the recording already.


class _HeldToSize:
    """The `clean` of a folder in which only some files state the sensor's size. It refuses events off that sensor."""

    def __init__(self, stated: FolderSize) -> None:
        self._stated = stated

    def __call__(self, events: np.ndarray, path: Any) -> np.ndarray:
        return self._stated.validate_events(events, str(path))


def _boxes_of_rows(found: BoxTable, class_numbers: np.ndarray) -> np.ndarray:
    """Return an item of `BOX_DTYPE` for each row, on the table's clock. That of a row with no box has only its time."""
    boxes = np.zeros(len(found.rows), BOX_DTYPE)
    boxes["t"] = found.times
    for field, column in zip("xywh", found.rectangles.T, strict=True):
        boxes[field][found.box_rows] = column
    boxes["class_id"][found.box_rows] = class_numbers
    boxes["track_id"][found.box_rows] = found.tracks
    boxes["class_confidence"] = 1
    return boxes


def _rows_by_file(file_numbers: np.ndarray) -> list[np.ndarray]:
    """Return the numbers of each file's rows."""
    stops = np.bincount(file_numbers).cumsum()
    return np.split(np.argsort(file_numbers, kind="stable"), stops[:-1])


def _checked_origin(
    found: BoxTable, rows: np.ndarray, row_names: np.ndarray, recording: Recording, clock: str, window_us: int
) -> int:
    """Return where the times in a file's `rows` count from, on its clock. Refuse a row that lies outside the file."""
    times = found.times[rows]
    assumed_end = int(times.max()) if found.is_unit_assumed else None
    origin = origin_of_table(clock, recording.time_range, assumed_end, row_names[rows[0]], recording.path)
    first, last = recording.time_range
    margin = max(window_us, USUAL_WINDOW_US)  # The first and last pictures may come just beyond the events.
    times = times + origin
    outside = np.flatnonzero((times < first - margin) | (times >= last + margin) | (first == last))
    if len(outside) > 0:
        what = f"{row_names[rows[outside[0]]]}: the time {times[outside[0]]:,} µs"
        raise outside_error(what, times.item(outside[0]) - origin, recording.path, recording.time_range, clock)
    return origin


def _take_of(name: str, recording: Recording, truth: BoxTruth, window_us: int, stride_us: int | None) -> Take:
    """Return a sequence whose windows end at each time of its `truth` and, with a stride, in between."""
    ends = truth.times
    if stride_us is not None:
        ends = through_every_label(truth.times, stride_us, recording.time_range)
    edges = time_windows(recording.time_range, window_us, ends_us=ends)
    return Take(name, recording, {"boxes": truth}, edges=edges, _is_unbroken=stride_us is not None)


def _require_on_sensor(rectangles: np.ndarray, sensor_size: SensorSize, row_names: np.ndarray) -> None:
    """Refuse a box of which no part is on the sensor."""
    width, height, _ = sensor_size
    x, y, w, h = rectangles.T
    outside = np.flatnonzero((x >= width) | (y >= height) | (x + w <= 0) | (y + h <= 0))
    if len(outside) > 0:
        number = outside[0]
        raise CorruptFileError(
            f"{row_names[number]}: the box at x = {x[number]:g} and y = {y[number]:g} lies wholly off the sensor of "
            f"{width} x {height} pixels. Correct the row or remove it. If the boxes were drawn on pictures of another "
            "size, scale them."
        )


def _columns_of_files(columns: Mapping[str, np.ndarray], file_numbers: np.ndarray) -> dict[str, np.ndarray]:
    """Return the columns in which all the rows of a file agree, with one value for each file."""
    _, first_rows = np.unique(file_numbers, return_index=True)
    of_files = {}
    for name, column in columns.items():
        texts = column.astype(str)  # As text, a missing value equals another.
        if np.array_equal(texts, texts[first_rows][file_numbers]):
            of_files[name] = column[first_rows]
    return of_files
