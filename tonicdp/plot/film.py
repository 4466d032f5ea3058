"""A film of windows, with their true and predicted boxes."""

import base64
import dataclasses
import html
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._storage.files import PathLike, absolute
from tonicdp.datasets.targets.results import gathered, joined_by_time
from tonicdp.events import is_boxes, is_events
from tonicdp.plot.canvas import colour_limit
from tonicdp.plot.painting import Painter
from tonicdp.plot.panels import LAYOUTS, as_array, balance_of
from tonicdp.plot.saving import encoder, is_mp4, save_mp4
from tonicdp.plot.scenes import Scene, Scenes, stated_layout
from tonicdp.plot.targets import coloured, drawable_parts
from tonicdp.transforms.picture import TO_SENSOR, boxes_in_picture, takes_record

_SECOND_US = 10**6
#: A sequence that starts later is taken to be on a clock of its own, such as Unix time.
_LATEST_PLAIN_START_US = 1000 * _SECOND_US
#: The number of samples, from all over the film, that set its scale of colour.
_SAMPLES_FOR_COLOUR = 12
#: A longer film would make a notebook slow to open and to save.
_MOST_EMBEDDED_BYTES = 50 * 2**20


@dataclasses.dataclass(frozen=True)
class Film:
    """A film that `video` has written. A notebook plays it, and it can be used as a path.

    Args:
        path: The MP4 file.
        n_pictures: The number of its pictures.
        duration_us: How long it plays, in microseconds.
    """

    path: Path
    n_pictures: int
    duration_us: int

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_html_(self) -> str:
        size = self.path.stat().st_size
        if size > _MOST_EMBEDDED_BYTES:
            return f"<p>{html.escape(str(self.path))} has {size / 1e6:,.0f} MB, too much for a notebook to hold.</p>"
        content = base64.b64encode(self.path.read_bytes()).decode()
        return f'<video controls loop muted style="max-width: 100%" src="data:video/mp4;base64,{content}"></video>'


def video(
    windows: Any,
    path: PathLike,
    predictions: Mapping[str, np.ndarray] | list[Mapping[str, np.ndarray]] | np.ndarray | None = None,
    classes: Sequence[str] | None = None,
    fps: float | None = None,
    *,
    sensor_size: SensorSize | None = None,
    layout: str | None = None,
) -> Film:
    """Write an MP4 with a picture for each window, its true boxes in green and the predicted ones in orange.

    Below each picture is the time at its end. If a sequence starts after 1,000 s, as with Unix times, that counts from
    its first window in the film, and has a sign: "+0.050 s".

    It holds one sample at a time, and replaces `path` only once the film is whole.

    Args:
        windows: A pipe of windows or of clips, or a list or an iterator of them, as `Live` gives. They may hold events
            or a representation. Or one clip, or a `Recording` or events, which are cut into 30 pictures a second.
        path: The `.mp4` file to write.
        predictions: Boxes with `t`, `x`, `y`, `w` and `h` on the sensor's own pixels: a dict of them by sequence, as
            `boxes_by_sequence` gives, a list of such dicts, or one array. A picture has those of the latest time
            with `start_us < t <= end_us`.
        classes: The name of each `class_id`; by default the pipe's.
        fps: The pictures a second. By default the film runs in real time, but skips any gap of over a second.
        sensor_size: For events; by default the windows' own, or the smallest that holds them all.
        layout: How a grid's channels are ordered. See `frame_grid`. Stacked histograms need it, unless they
            come from the pipe that makes them.

    >>> import tempfile
    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 2], "y": [0, 1], "t": [0, 99_998], "p": [1, 0]})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     video(events, f"{folder}/events.mp4").n_pictures
    3
    """
    encoder()  # Fails now, if it is going to, rather than after the windows have been read.
    if not is_mp4(path):
        raise ValueError(f"video writes an MP4, so {path} has to end in .mp4. For a GIF, use plot.animation.")
    if fps is not None and not 0.001 <= checks.positive("fps", fps) <= 1000:
        raise ValueError(f"fps must be from 0.001 to 1000, not {fps}.")
    checks.one_of("layout", layout, LAYOUTS)
    if classes is None:
        classes = getattr(windows, "classes", ())
    if isinstance(classes, str | Mapping):
        raise TypeError(f"classes is a list with the name of each class_id, not {classes!r}.")

    predicted = _Predictions(predictions)
    scenes = Scenes(windows)
    sensor_size = scenes.sensor_size() if sensor_size is None else checks.sensor_size(sensor_size)
    pictures = _Pictures(sensor_size, layout or stated_layout(windows), [str(name) for name in classes], predicted)
    pictures.fit_colours(scenes.spread(_SAMPLES_FOR_COLOUR))

    target = absolute(path)
    with tqdm(scenes, desc="Filming", unit=" pictures", delay=1, disable=None, leave=False) as progress:
        timed = ((pictures.of(scene), duration_us) for scene, duration_us in _with_durations(progress, fps))
        n_pictures, duration_us = save_mp4(timed, target)
    return Film(target, n_pictures, duration_us)


def _with_durations(scenes: Iterable[Scene], fps: float | None) -> Iterator[tuple[Scene, int]]:
    """Yield each scene with the microseconds for which the film shows it."""
    previous = None
    for scene in scenes:
        yield scene, _real_duration(scene, previous) if fps is None else round(_SECOND_US / fps)
        previous = scene._replace(data=None)
    if previous is None:
        raise ValueError("There are no windows to make a film of. Check the pipe, or call flush() on a Live.")


def _real_duration(scene: Scene, previous: Scene | None) -> int:
    """Return the time since the previous window's end or, if this one does not follow that, its own length."""
    if scene.edges is None:
        raise ValueError("These samples have no start_us and end_us, so the film cannot run in real time. Pass fps.")
    start, end = scene.edges
    if previous is not None and previous.edges is not None and previous.sequence == scene.sequence:
        _, previous_end = previous.edges
        if start - _SECOND_US <= previous_end < end:
            return end - previous_end
    return max(end - start, 1)


class _Predictions:
    """The predicted boxes of a film, sorted so that those of a window are quick to find."""

    def __init__(self, predictions: Any) -> None:
        batches = predictions if isinstance(predictions, list) else [predictions]
        named = [batch if isinstance(batch, Mapping) else {None: batch} for batch in batches]
        parts = {} if predictions is None else gathered(named)
        self._by_sequence = {name: _by_time(arrays) for name, arrays in parts.items()}
        self._are_given = predictions is not None
        self._sequences_seen: set[str | None] = set()

    def of(self, scene: Scene) -> np.ndarray | None:
        """Return the boxes of a scene's time, on the pixels of its picture."""
        if not self._are_given:
            return None
        if scene.edges is None:
            raise ValueError("These samples have no start_us and end_us, which say where the predictions belong.")
        if not takes_record(scene.target):
            raise ValueError(
                "These windows have boxes and no 'to_sensor', which says where the sensor's pixels are in the picture. "
                "Keep that key. For a target that you make yourself, add to_sensor=np.eye(2, 3) ahead of any transform."
            )
        boxes, times = self._by_sequence[self._name_for(scene.sequence)]
        first, stop = times.searchsorted(scene.edges, side="right")
        if first < stop:  # Where windows overlap, the earlier boxes were predicted for other windows.
            first = times.searchsorted(times[stop - 1])
        if TO_SENSOR in scene.target:
            return boxes_in_picture(boxes[first:stop], as_array(scene.target[TO_SENSOR]))
        return boxes[first:stop]

    def _name_for(self, sequence: str | None) -> str | None:
        """Return the key of a sequence's boxes. Where either side has no name, there has to be only one choice."""
        names = list(self._by_sequence)
        self._sequences_seen.add(sequence)
        if names == [None] and len(self._sequences_seen) > 1:
            raise ValueError("The windows are of several sequences. Give predictions as a dict of boxes by sequence.")
        if names == [None] or (sequence is None and len(names) == 1):
            return names[0]
        if sequence not in self._by_sequence:
            raise ValueError(
                f"predictions has nothing for the sequence {sequence!r}; its first names are {names[:3]}. Give an "
                "array for each sequence of the windows, even an empty one, or one array for a single sequence."
            )
        return sequence


def _by_time(arrays: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the boxes of all these arrays in order of time, and their times."""
    if not all(is_boxes(boxes) and "t" in boxes.dtype.names for boxes in arrays):
        raise TypeError(
            "predictions is a structured array with t, x, y, w and h, a dict of them by sequence, as "
            "datasets.boxes_by_sequence gives, or a list of such dicts."
        )
    boxes = joined_by_time(arrays)
    return boxes, boxes["t"].astype(np.int64)


class _Pictures:
    """Makes the pictures of a film, all of one size and on one scale of colour."""

    def __init__(
        self, sensor_size: SensorSize | None, layout: str | None, classes: Sequence[str], predicted: _Predictions
    ) -> None:
        self._sensor_size = sensor_size
        self._layout = layout
        self._classes = classes
        self._predicted = predicted
        self._limit: float | None = None
        self._painter: Painter | None = None
        self._sequence: str | None = None
        #: The sequence's latest camera frame. It stays until the next, or windows without one would flash white.
        self._background: np.ndarray | None = None
        #: The start of each sequence's first window in the film.
        self._starts: dict[str | None, int] = {}

    def fit_colours(self, scenes: Iterable[Scene]) -> None:
        """Set the scale of colour from some scenes, in which the busy ones count most."""
        limits = []
        weights = []
        for scene in scenes:
            self._predicted.of(scene)  # Predictions that do not fit are refused now, rather than late in the film.
            balance = self._balance(scene)
            limits.append(colour_limit(balance))
            weights.append(np.count_nonzero(balance))
        if any(weights):
            self._limit = float(np.average(limits, weights=weights))

    def of(self, scene: Scene) -> np.ndarray:
        """Return the picture of a scene."""
        balance = self._balance(scene)
        if self._limit is None and balance.any():  # No scene that was looked at beforehand had any events.
            self._limit = colour_limit(balance)
        if self._painter is None:
            self._painter = Painter(balance.shape, self._classes)
        if balance.shape != self._painter.shape:
            raise ValueError(
                f"A film has one size, and its frames are {self._painter.shape} and then {balance.shape}. Give the "
                "representation a sensor_size, or make a film of each sequence."
            )
        truth = drawable_parts(scene.target)
        if scene.sequence != self._sequence:
            self._sequence = scene.sequence
            self._background = None
        if truth.picture is not None and truth.picture.shape[:2] == balance.shape:
            self._background = truth.picture
        image = coloured(balance, self._limit or 1, self._background)
        return self._painter.paint(image, truth.boxes, self._predicted.of(scene), self._footer(scene))

    def _footer(self, scene: Scene) -> str:
        """Return the time at a scene's end, and the name of its sequence."""
        time = self._time_of(scene)
        return time if scene.sequence is None else f"{time} · {Path(str(scene.sequence)).name}"

    def _time_of(self, scene: Scene) -> str:
        """Return the time on the recording's clock or, where that is too long to read, since its first window."""
        if scene.edges is None:
            return ""
        start, end = scene.edges
        first_start = self._starts.setdefault(scene.sequence, start)
        if abs(first_start) > _LATEST_PLAIN_START_US:
            return f"{(end - first_start) / _SECOND_US:+,.3f} s"
        return f"{end / _SECOND_US:,.3f} s"

    def _balance(self, scene: Scene) -> np.ndarray:
        if is_events(scene.data) and self._sensor_size is None:
            raise ValueError("An iterator of events does not tell the size of the film. Pass sensor_size.")
        if self._layout is None and not is_events(scene.data) and _may_be_stacked(scene.data):
            raise ValueError(
                "These look like stacked histograms, and nothing tells the order of their channels. Pass layout='pk' "
                "for RVT's, or layout='kp' for ToStackedHistogram's default. The command takes it as --layout."
            )
        return np.nan_to_num(balance_of(scene.data, self._sensor_size, self._layout), posinf=0, neginf=0)


def _may_be_stacked(data: Any) -> bool:
    """Return whether these are counts with several pairs of channels, whose colours depend on the layout."""
    grid = as_array(data)
    return grid.dtype == np.uint8 and grid.ndim >= 3 and grid.shape[-3] > 2 and grid.shape[-3] % 2 == 0
