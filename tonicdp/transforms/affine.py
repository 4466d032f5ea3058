"""The geometry of the spiking-network papers, for events and for frames."""

import functools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import torch

from tonicdp._base.checks import SensorSize
from tonicdp._kernels import moving
from tonicdp.batch import Drawing, Draws, Events, offsets_of
from tonicdp.errors import EventError
from tonicdp.transforms.arguments import (
    Angles,
    Interpolation,
    NaturalPair,
    OptionalPositive,
    PositiveOrRange,
    Sensor,
    Size,
    drawn,
)
from tonicdp.transforms.base import purpose_of
from tonicdp.transforms.facts import FROM_PIPE, REQUIRED, Facts
from tonicdp.transforms.resampling import plane_of, with_planes
from tonicdp.transforms.spatial import SpatialTransform, scaling, shifts, sources_along
from tonicdp.transforms.targets import BOX_KINDS, Kinds, kinds_field, last_boxes


@dataclass(frozen=True)
class Resize(SpatialTransform):
    """Resample to another size, exactly as torch's `interpolate` does.

    Going from 128 to 48 pixels, `"nearest"` keeps 14% of the pixels, and so of the events. `Downsample` keeps every
    event instead, but prints a grid on the frames unless the sizes divide.

    Args:
        sensor_size: (width, height, polarities) before. By default it is the pipe's.
        target_size: The new (width, height), or one number for both.
        mode: `"nearest"`, for events or frames, or `"bilinear"`, which takes frames and gives floats. The default is
            `"nearest"`, but to shrink events you have to name it, as that drops some.
        align_corners: For `"bilinear"`: put the corner pixels' middles on each other.
        kinds: What the parts of a target are. See `SpatialTransform`.

    >>> Resize((4, 2, 2), (2, 1))(np.array([[1, 2, 3, 4], [5, 6, 7, 8]])).tolist()
    [[1, 3]]
    """

    sensor_size: SensorSize = FROM_PIPE
    target_size: int | Sequence[int] = REQUIRED
    mode: str | None = None
    _: KW_ONLY
    align_corners: bool = False
    kinds: Kinds | None = kinds_field()
    refuses = ()
    cuts_boxes = False
    _checks = {"sensor_size": Sensor, "target_size": Size, "mode": Interpolation, "align_corners": bool}
    _is_random = False
    _is_mode_named = True

    def __post_init__(self) -> None:
        if self.mode is None:
            self._set(mode="nearest", _is_mode_named=False)
        super().__post_init__()
        if self.align_corners and self.mode != "bilinear":
            raise ValueError('align_corners goes with mode="bilinear".')

    def sensor_after(self, before: SensorSize | None) -> SensorSize:
        (width, height), (_, rows, polarities) = self._arguments["target_size"], self.sensor_size
        return width, height if rows > 1 else 1, polarities

    def draw(self, draws: Draws) -> Any:
        return scaling(*(new / old for old, new in self._sides))

    def _fitted_to(self, facts: Facts) -> Self:
        fitted = super()._fitted_to(facts)
        is_on_events = facts.windows is not None and facts.windows.cut_off_by is None  # Only filters have had them.
        if is_on_events and fitted.sensor_size is not FROM_PIPE:
            fitted._require_mode_to_shrink()
        return fitted

    def _require_mode_to_shrink(self) -> None:
        if not self._is_mode_named and any(new < old for old, new in self._sides):
            raise EventError(
                f"Resize from {self.sensor_size[:2]} to {self.sensor_after(None)[:2]} would drop the events of the "
                'pixels that it leaves out. Pass mode="nearest" to accept that, use Downsample to keep every event, or '
                "put Resize after ToFrame."
            )

    def on_events(self, events: Events, matrices: np.ndarray, draws: Draws) -> Events:
        self._require_mode_to_shrink()
        if events.subpixels():
            return super().on_events(events, matrices, draws)
        if self.mode != "nearest":
            raise EventError('Resize(mode="bilinear") gives fractions, so it takes frames. Put it after ToFrame.')
        sides = self._sides if events.within(self.sensor_size).has_rows else [self._sides[0], (1, 1)]
        across, down = (np.bincount(_nearest(old, new), minlength=old) for old, new in sides)
        copies, known = across[events.buffer["x"]] * down[events.buffer["y"]], events.sensor
        events.take(np.arange(len(copies)).repeat(copies), offsets_of(copies)[events.offsets]).assume(True)
        sensor = known and (sides[0][1], sides[1][1], known[2])
        return events.edit(moving.spread_copies, offsets_of(across), offsets_of(down), keeps_order=True, sensor=sensor)

    def on_frames(self, frames: Drawing, matrices: np.ndarray, draws: Draws) -> Drawing:
        if self.mode == "nearest":
            return super().on_frames(frames, matrices, draws)
        return with_planes(frames, plane_of(self, frames, self.sensor_size), self._blended)

    def _blended(self, images: np.ndarray) -> np.ndarray:
        floats = torch.from_numpy(images.astype(np.float64 if images.dtype == np.float64 else np.float32))[:, None]
        size = self.sensor_after(None)[1::-1]
        resized = torch.nn.functional.interpolate(floats, size, mode="bilinear", align_corners=self.align_corners)
        return resized[:, 0].numpy()

    def sources(self, matrices: np.ndarray, before: SensorSize) -> np.ndarray:
        x, y = (_nearest(old, new) for old, new in self._sides)
        return sources_along(x, y, before[0], len(matrices))

    @property
    def _sides(self) -> list[tuple[int, int]]:
        return list(zip(self.sensor_size[:2], self.sensor_after(None), strict=False))


@functools.cache
def _nearest(old: int, new: int) -> np.ndarray:
    """The old pixel that each new one takes. torch is asked, as its float32 may differ from exact division."""
    return torch.nn.functional.interpolate(torch.arange(float(old), device="cpu")[None, None], new)[0, 0].int().numpy()


@dataclass(frozen=True)
class RandomShift(SpatialTransform):
    """Move by whole pixels along each axis. It is also the papers' padded crop and, with `wrap`, their roll.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.
        max_shift: The greatest shift either way, in pixels: one number, or (x, y). Every shift is equally likely.
        wrap: What leaves at one edge comes back at the other. Otherwise it is lost.
        deviation: Draw from a normal distribution of this many pixels instead, rounded and held to `max_shift`.
        kinds: What the parts of a target are. See `SpatialTransform`.

    >>> sorted(RandomShift((3, 1, 1), 2, wrap=True)(np.array([[1, 2, 3]]))[0].tolist())
    [1, 2, 3]
    """

    sensor_size: SensorSize = FROM_PIPE
    max_shift: int | Sequence[int] = REQUIRED
    wrap: bool = False
    _: KW_ONLY
    deviation: float | None = None
    kinds: Kinds | None = kinds_field()
    version = 2
    _checks = {"sensor_size": Sensor, "max_shift": NaturalPair, "wrap": bool, "deviation": OptionalPositive}

    @property
    def refuses(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*BOX_KINDS, "points", "track", "pose", "rectify_map") if self.wrap else ()

    def draw(self, draws: Draws) -> np.ndarray:
        most = np.array(self._arguments["max_shift"]) * (1, self.sensor_size[1] > 1)
        draws = draws.of_sequence(purpose_of(self))
        if self.deviation:
            return shifts(np.rint(draws.normal(2).reshape(-1, 2) * self.deviation).clip(-most, most))
        return shifts(draws.random(2).reshape(-1, 2) * (2 * most + 1) // 1 - most)

    def on_events(self, events: Events, matrices: np.ndarray, draws: Draws) -> Events:
        if not self.wrap:
            return super().on_events(events, matrices, draws)
        known, (width, height, _) = events.within(self.sensor_size).sensor, self.sensor_size
        size = width, height if events.has_rows else 1
        steps = matrices[:, :, 2].astype(np.int64) % size
        return events.edit(moving.roll, steps, size, keeps_order=True, sensor=known and (*size, known[2]))

    def sources(self, matrices: np.ndarray, before: SensorSize) -> np.ndarray:
        if not self.wrap:
            return super().sources(matrices, before)
        x, y = ((np.arange(before[axis]) - matrices[:, axis, 2:]).astype(np.int32) % before[axis] for axis in (0, 1))
        return y[:, :, None] * before[0] + x[:, None]


class _AboutCentre(SpatialTransform):
    """A subclass gives the 2 × 2 part of each matrix, row by row."""

    version = 2

    def _linear(self, draws: Draws) -> tuple[Any, ...]:
        raise NotImplementedError

    def draw(self, draws: Draws) -> np.ndarray:
        matrices = np.zeros((len(draws), 2, 3))
        (matrices[:, 0, 0], matrices[:, 0, 1], matrices[:, 1, 0], matrices[:, 1, 1]) = self._linear(draws)
        centre = (np.array(self.sensor_size[:2]) - 1) / 2
        matrices[:, :, 2] = centre - (matrices[:, :, :2] * centre).sum(2)
        return matrices


@dataclass(frozen=True)
class RandomRotation(_AboutCentre):
    """Turn about the middle of the sensor. Frames take the nearest pixel, and what leaves the sensor is lost.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.
        degrees: The greatest angle either way, or a range (low, high). A positive angle is anticlockwise.
        kinds: What the parts of a target are. See `SpatialTransform`.

    >>> RandomRotation((2, 2, 1), (90, 90))(np.array([[1, 2], [3, 4]])).tolist()
    [[2, 4], [1, 3]]
    """

    sensor_size: SensorSize = FROM_PIPE
    degrees: float | Sequence[float] = REQUIRED
    kinds: Kinds | None = kinds_field()
    _checks = {"sensor_size": Sensor, "degrees": Angles}

    def _linear(self, draws: Draws) -> tuple[Any, ...]:
        angles = np.radians(drawn(self._arguments["degrees"], draws.of_sequence(purpose_of(self))))
        return np.cos(angles), np.sin(angles), -np.sin(angles), np.cos(angles)


@dataclass(frozen=True)
class RandomShear(_AboutCentre):
    """Slide each row sideways, by `tan(angle)` pixels for each row that it is from the middle.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.
        degrees: The greatest angle either way, below 90, or a range (low, high). A positive one moves the top right.
        kinds: What the parts of a target are. See `SpatialTransform`.

    >>> RandomShear((3, 3, 1), (45, 45))(np.eye(3, dtype=int)).tolist()
    [[0, 1, 0], [0, 1, 0], [0, 1, 0]]
    """

    sensor_size: SensorSize = FROM_PIPE
    degrees: float | Sequence[float] = REQUIRED
    kinds: Kinds | None = kinds_field()
    _checks = {"sensor_size": Sensor, "degrees": Angles}

    def __post_init__(self) -> None:
        super().__post_init__()
        if max(map(abs, self._arguments["degrees"])) >= 90:
            raise ValueError(f"A shear is by less than 90 degrees, not {self.degrees!r}.")

    def _linear(self, draws: Draws) -> tuple[Any, ...]:
        return 1, -np.tan(np.radians(drawn(self._arguments["degrees"], draws.of_sequence(purpose_of(self))))), 0, 1


@dataclass(frozen=True)
class RandomZoom(_AboutCentre):
    """Scale the picture, while the sensor keeps its size. Zooming in on events leaves empty rows and columns.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.
        factors: A range (low, high) to draw from, or one number. Above 1 zooms in.
        anywhere: Zoom at a random place and to whole pixels, as RVT does, rather than about the middle. If the target
            has structured boxes, zooming in keeps one of them in view, and does nothing if there is none.
        min_box_side: Drop structured boxes with a side shorter than this many pixels.
        kinds: What the parts of a target are. See `SpatialTransform`.

    >>> RandomZoom((4, 1, 1), 2)(np.array([[1, 2, 3, 4]])).tolist()
    [[2, 2, 3, 3]]
    """

    sensor_size: SensorSize = FROM_PIPE
    factors: float | Sequence[float] = REQUIRED
    _: KW_ONLY
    anywhere: bool = False
    min_box_side: float = 0
    kinds: Kinds | None = kinds_field()
    refuses = ()
    _checks = {"sensor_size": Sensor, "factors": PositiveOrRange}

    def _linear(self, draws: Draws) -> tuple[Any, ...]:
        factors = drawn(self._arguments["factors"], draws.of_sequence(purpose_of(self)))
        return factors, 0, 0, factors

    def draw(self, draws: Draws, targets: Sequence[Any] = ()) -> np.ndarray:
        if not self.anywhere:
            return super().draw(draws)
        draws, size = draws.of_sequence(purpose_of(self)), np.array(self.sensor_size[:2])
        factors, chances = drawn(self._arguments["factors"], draws), draws.random(3).reshape(-1, 3)
        matrices = shifts(np.zeros((len(draws), 2)))
        for matrix, factor, chance, target in zip(
            matrices, factors, chances, targets or [None] * len(draws), strict=True
        ):
            part = np.maximum(np.floor(size * min(factor, 1 / factor) + 1e-9), 1)
            low, high = size * 0, size - part
            if factor > 1 and (boxes := last_boxes(target)) is not None:
                if not len(boxes):
                    continue
                x, y, w, h = boxes[int(chance[2] * len(boxes))][list("xywh")].tolist()
                low, high = np.sort([np.ceil([x + w, y + h]) - part, np.floor([x, y])], 0).clip(0, high)
            corner, scale = low + chance[:2] * (high - low + 1) // 1, size / part if factor > 1 else part / size
            matrix[:] = np.column_stack([np.diag(scale), (scale - 1) / 2 + (-corner * scale if factor > 1 else corner)])
        return matrices
