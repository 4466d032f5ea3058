"""`SimulateEvents`, an ideal event camera that watches a video."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from tonicdp._base.memory import scratch
from tonicdp._base.random import rng
from tonicdp._kernels.simulating import Camera, look_up, unpack, watch
from tonicdp.batch import Draws
from tonicdp.errors import EventError, LimitError
from tonicdp.events import EVENT_DTYPE
from tonicdp.transforms.arguments import Duration, PositiveDuration, PositiveOrRange, Share, as_pair
from tonicdp.transforms.encoding import Encoder

_WHITE = 255
_LEAST_THRESHOLD = 0.001
_MOST_EVENTS = 2**27
# So many log values stay in the processor's cache between NumPy's writing and the kernel's reading.
_PIXELS_AT_ONCE = 2**15


@dataclasses.dataclass(frozen=True)
class SimulateEvents(Encoder):
    """Turn a grey video of shape (T, H, W), with values from 0 to 255, into the events of an ideal camera.

    A pixel's log brightness is `ln(value / 255 + eps)`, and changes linearly between frames. Its level starts at that
    of the first frame. Whenever the log brightness reaches the level plus `on`, or the level minus `off`, the level
    moves there and the pixel fires. The event has the time of that crossing, rounded down to a microsecond. The
    events are in order of time, on a sensor of size (W, H, 2). There is no noise, and gamma is not undone.

    Args:
        dt: The microseconds from one frame to the next. The first frame is at 0.
        on: The rise in log brightness that gives an ON event, or a range (low, high) to draw it from for each sample.
        off: The fall that gives an OFF event, or a range. It is drawn independently of `on`.
        refractory_us: An event is left out if it comes less than this after the pixel's last event that was kept.
            The level still moves.
        eps: What keeps the logarithm of black finite, as a share of white. More gives fewer events in the dark.
        sensor_size: (width, height, polarities) of the events. By default it is that of a pipe's first sample.

    >>> video = np.array([100, 200, 120]).reshape(3, 1, 1)
    >>> SimulateEvents(dt=1_000)(video)[["t", "p"]].tolist()
    [(288, 1), (577, 1), (865, 1), (1573, 0), (1965, 0)]
    """

    dt: PositiveDuration
    on: PositiveOrRange = 0.2
    off: PositiveOrRange = 0.2
    refractory_us: Duration = 0
    eps: Share = 1e-5

    _axes: ClassVar[dict[int, str]] = {3: "THW"}
    _is_signed = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("on", "off"):
            threshold = getattr(self, name)
            if as_pair(threshold)[0] < _LEAST_THRESHOLD:
                raise ValueError(
                    f"{name} must be at least {_LEAST_THRESHOLD}, not {threshold!r}, or a single edge would give "
                    "thousands of events at each pixel. It is a change in log brightness, usually from 0.1 to 0.5."
                )

    def _may_draw(self) -> bool:
        return any(low < high for low, high in (as_pair(self.on), as_pair(self.off)))

    def apply(self, data: Any) -> np.ndarray:
        video = self._array_of(data)
        self._require_sensor(self._layout_of(video))
        self._require_values(video)
        camera = self._camera_for(video)
        pieces = self._packed_events(video, camera) if video.size else []
        events = scratch.empty(sum(len(piece) for piece in pieces), EVENT_DTYPE)
        start = 0
        for piece in pieces:
            unpack(piece, camera, events[start:])
            start += len(piece)
        return events

    def _on_arrays(self, items: Sequence[Any], draws: Draws) -> None:
        """Decline: as a source of the engine, it would hold a batch of videos as float64, at eight times their size."""
        return None

    def _latest_time(self, length: int) -> float:
        return length * self.dt

    def _array_of(self, data: Any) -> np.ndarray:
        video = super()._array_of(data)
        if video.ndim == 3 and video.dtype.kind in "bf" and 0 < video.max(initial=0) <= 1:
            raise EventError(
                f"SimulateEvents takes values from 0 to 255, but this video of {video.dtype} has none above 1. "
                "Multiply it by 255. If it really is so dark, pass it as uint8."
            )
        return video

    def _require_values(self, values: np.ndarray) -> None:
        if not values.size:
            return
        darkest = float(values.min())  # The logarithms are float64, in which a tiny long double is black.
        brightest = values.max()
        if np.isnan(darkest):
            raise EventError("SimulateEvents was given a video with NaN in it. Replace those, as np.nan_to_num does.")
        if darkest < 0 or brightest > _WHITE:
            raise EventError(
                f"SimulateEvents takes values from 0 to 255, but these are from {darkest:g} to {brightest:g}. "
                "Leave out any normalisation, or scale or clip them."
            )
        if darkest == 0 and self.eps == 0:
            raise EventError(
                "This video has black pixels, whose log brightness is infinite with eps=0. Give SimulateEvents an eps "
                "above 0, such as the default of 1e-5."
            )

    def _camera_for(self, video: np.ndarray) -> Camera:
        """Draw the thresholds, and lay out the bits of a packed event."""
        n_frames, height, width = video.shape
        y_shift = 1 + width.bit_length()
        t_shift = y_shift + height.bit_length()
        most_us = 2 ** (62 - t_shift)
        if (n_frames - 1) * self.dt > most_us:
            raise LimitError(
                f"SimulateEvents takes up to {most_us:,} µs of video at {width} x {height}, and {n_frames} frames with "
                f"dt={self.dt} last longer. dt is in microseconds; check it, or cut the video into clips."
            )
        on = _drawn(self.on)
        off = _drawn(self.off)
        return Camera(float(self.dt), on, off, float(self.refractory_us), width, y_shift, t_shift)

    def _packed_events(self, video: np.ndarray, camera: Camera) -> list[np.ndarray]:
        """Return the packed events of a video that is not empty, in pieces that follow each other in time."""
        before = next(self._log_frames(video[:1]))[0]
        levels = before.copy()
        last_times = np.full(len(levels) if camera.refractory_us else 0, -np.inf)
        pieces = []
        frame = 1
        room = _MOST_EVENTS
        for logs in self._log_frames(video[1:]):
            piece, fits = watch(before, logs, frame, levels, last_times, camera, room)
            if not fits:
                raise LimitError(
                    f"SimulateEvents would make over {_MOST_EVENTS:,} events of a video of shape {video.shape}. Raise "
                    "on and off, raise eps if it has black pixels, or cut it into shorter clips."
                )
            pieces.append(piece)
            room -= len(piece)
            frame += len(logs)
            before = logs[-1]
        return pieces

    def _log_frames(self, video: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the log brightness of a few frames at a time, with a row for each. Two buffers take turns."""
        n_frames, height, width = video.shape
        step = max(1, min(n_frames, _PIXELS_AT_ONCE // (height * width)))
        buffers = np.empty((2, step * height * width))
        # Only differences count, so the logarithms may all be greater by ln(255). That saves a division.
        offset = _WHITE * float(self.eps)
        with np.errstate(divide="ignore"):  # With eps=0, no pixel is black.
            table = np.log(np.arange(_WHITE + 1) + offset)
        for turn, start in enumerate(range(0, n_frames, step)):
            values = video[start : start + step].ravel()
            logs = buffers[turn % 2, : len(values)]
            if values.dtype == np.uint8:
                values.flags.writeable = False  # So that one compiled signature serves all videos.
                look_up(table, values, logs)
            else:
                logs[:] = values
                logs += offset
                np.log(logs, out=logs)
            yield logs.reshape(-1, height * width)


def _drawn(threshold: Any) -> float:
    """Return a threshold, drawn for this sample if it is a range."""
    low, high = as_pair(threshold)
    return float(low if low == high else rng().uniform(low, high))
