"""Resizing, shifts, rotations, shears and zooms, for events and for frames."""

import functools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import torch

from tonicdp._base.checks import SensorSize
from tonicdp._kernels.steps import geometry
from tonicdp.batch import Drawing, Draws, offsets_of
from tonicdp.batch.program import Step
from tonicdp.errors import EventError
from tonicdp.transforms.arguments import (
    Angles,
    Interpolation,
    NaturalPair,
    OptionalPositive,
    PositiveOrRange,
    Sensor,
    Size,
    as_pair,
)
from tonicdp.transforms.base import purpose_of
from tonicdp.transforms.event_checks import raising, refusing, within
from tonicdp.transforms.facts import FROM_PIPE, REQUIRED, Facts
from tonicdp.transforms.picture import NO_WAY_BACK
from tonicdp.transforms.resampling import plane_of, with_planes
from tonicdp.transforms.spatial import SpatialTransform, fixed, scaling, sources_along, width_and_height
from tonicdp.transforms.targets import BOX_KINDS, Kinds, kinds_field, last_boxes

_BILINEAR_TAKES_FRAMES = 'Resize(mode="bilinear") gives fractions, so it takes frames. Put it after ToFrame.'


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

    sensor_size: Sensor = FROM_PIPE
    target_size: Size = REQUIRED
    mode: Interpolation = None
    _: KW_ONLY
    align_corners: bool = False
    kinds: Kinds | None = kinds_field()
    refuses = ()
    cuts_boxes = False
    _is_random = False
    #: Whether `mode` was given, which accepts that shrinking drops events.
    _is_mode_named = True

    def __post_init__(self) -> None:
        if self.mode is None:
            self._set(mode="nearest", _is_mode_named=False)
        super().__post_init__()
        if self.align_corners and self.mode != "bilinear":
            raise ValueError('align_corners goes with mode="bilinear".')

    def sensor_after(self, before: SensorSize | None) -> SensorSize:
        _, old_height, polarities = self.sensor_size
        width, height = width_and_height(self, self.target_size)
        if old_height == 1:
            height = 1
        return width, height, polarities

    def steps(self) -> Sequence[Step]:
        objection = self._objection_to_events()
        if objection:
            return [refusing(objection)]
        x, y = self._sides
        resample = Step(
            geometry.resample,
            *self._warp_arguments,
            _first_new_pixels(*x),
            _first_new_pixels(*y),
            self.mode == "bilinear",
            refusal=raising(_BILINEAR_TAKES_FRAMES),
        )
        return [*within(self.sensor_size), resample]

    def on_frames(self, frames: Drawing, matrices: np.ndarray, draws: Draws) -> Drawing:
        if self.mode == "nearest":
            return super().on_frames(frames, matrices, draws)
        return with_planes(frames, plane_of(self, frames, self.sensor_size), self._interpolated)

    def sources(self, matrices: np.ndarray, before: SensorSize) -> np.ndarray:
        x, y = self._sides
        return sources_along(_nearest(*x), _nearest(*y), before[0], len(matrices))

    @property
    def _sides(self) -> list[tuple[int, int]]:
        """The old and the new number of pixels, along x and along y."""
        old_width, old_height, _ = self.sensor_size
        new_width, new_height, _ = self.sensor_after(None)
        return [(old_width, new_width), (old_height, new_height)]

    def _drawing_steps(self) -> Sequence[Step]:
        factors = [new / old for old, new in self._sides]
        return fixed(scaling(*factors))

    def _fitted_to(self, facts: Facts) -> Self:
        fitted = super()._fitted_to(facts)
        # Windows that only filters have had are sure to be events, so the error need not wait for a sample.
        is_on_events = facts.windows is not None and facts.windows.cut_off_by is None
        if is_on_events and fitted.sensor_size is not FROM_PIPE:
            objection = fitted._objection_to_events()
            if objection:
                raise EventError(objection)
        return fitted

    def _objection_to_events(self) -> str | None:
        """Return the error message if it would drop events although `mode` was not given, and otherwise `None`."""
        if self._is_mode_named or all(new >= old for old, new in self._sides):
            return None
        return (
            f"Resize from {self.sensor_size[:2]} to {self.sensor_after(None)[:2]} would drop the events of the "
            'pixels that it leaves out. Pass mode="nearest" to accept that, use Downsample to keep every event, or '
            "put Resize after ToFrame."
        )

    def _interpolated(self, images: np.ndarray) -> np.ndarray:
        """Return (N, H, W) images, resized bilinearly."""
        dtype = np.float64 if images.dtype == np.float64 else np.float32
        with_channel = torch.from_numpy(images.astype(dtype))[:, None]
        width, height, _ = self.sensor_after(None)
        resized = torch.nn.functional.interpolate(
            with_channel,
            (height, width),
            mode="bilinear",
            align_corners=self.align_corners,
        )
        return resized[:, 0].numpy()


@functools.cache
def _nearest(old: int, new: int) -> np.ndarray:
    """Return the old pixel that each new one takes. torch is asked, as its float32 may differ from exact division."""
    pixels = torch.arange(float(old), device="cpu")
    resized = torch.nn.functional.interpolate(pixels[None, None], new)
    return resized[0, 0].int().numpy()


def _first_new_pixels(old: int, new: int) -> np.ndarray:
    """Return offsets, by which old pixel `i` becomes the new ones from `offsets[i]` to before `offsets[i + 1]`."""
    return offsets_of(np.bincount(_nearest(old, new), minlength=old))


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

    sensor_size: Sensor = FROM_PIPE
    max_shift: NaturalPair = REQUIRED
    wrap: bool = False
    _: KW_ONLY
    deviation: OptionalPositive = None
    kinds: Kinds | None = kinds_field()
    version = 2

    @property
    def refuses(self) -> tuple[str, ...]:  # type: ignore[override]
        """The kinds of target that cannot follow."""
        if self.wrap:
            return *BOX_KINDS, "points", "track", "pose", "rectify_map"
        return ()

    def _purpose(self) -> str:
        return purpose_of(self)

    def _drawing_steps(self) -> Sequence[Step]:
        most_x, most_y = as_pair(self.max_shift)
        if self.sensor_size[1] == 1:
            most_y = 0
        return [Step(geometry.draw_shift, -most_x, most_x, -most_y, most_y, self.deviation or 0)]

    def steps(self) -> Sequence[Step]:
        if not self.wrap:
            return super().steps()
        return [*within(self.sensor_size), Step(geometry.roll, *self.sensor_size[:2])]

    def sources(self, matrices: np.ndarray, before: SensorSize) -> np.ndarray:
        if not self.wrap:
            return super().sources(matrices, before)
        width, height, _ = before
        shift_x = matrices[:, 0, 2:]
        shift_y = matrices[:, 1, 2:]
        columns = (np.arange(width) - shift_x).astype(np.int32) % width
        rows = (np.arange(height) - shift_y).astype(np.int32) % height
        return rows[:, :, None] * width + columns[:, None]

    def _picture_move(self, matrices: np.ndarray, row: int) -> np.ndarray:
        return NO_WAY_BACK if self.wrap else super()._picture_move(matrices, row)


class _AboutCentre(SpatialTransform):
    """Base class of the transforms that draw one number from a range, such as an angle, and make a matrix of it."""

    version = 2

    def _purpose(self) -> str:
        return purpose_of(self)

    def _drawing_with(self, kernel: Any, ends: tuple[float, float]) -> list[Step]:
        """Return the drawing steps, in which `kernel` draws its number from this range."""
        return [Step(kernel, *self.sensor_size[:2], *ends)]


def _range_of_angles(degrees: Any) -> tuple[float, float]:
    """Return checked `degrees` as a range. One number is the greatest angle either way."""
    return degrees if isinstance(degrees, tuple) else (-degrees, degrees)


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

    sensor_size: Sensor = FROM_PIPE
    degrees: Angles = REQUIRED
    kinds: Kinds | None = kinds_field()

    def _drawing_steps(self) -> Sequence[Step]:
        return self._drawing_with(geometry.draw_rotation, _range_of_angles(self.degrees))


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

    sensor_size: Sensor = FROM_PIPE
    degrees: Angles = REQUIRED
    kinds: Kinds | None = kinds_field()

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(abs(angle) >= 90 for angle in _range_of_angles(self.degrees)):
            raise ValueError(f"A shear is by less than 90 degrees, not {self.degrees!r}.")

    def _drawing_steps(self) -> Sequence[Step]:
        return self._drawing_with(geometry.draw_shear, _range_of_angles(self.degrees))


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

    sensor_size: Sensor = FROM_PIPE
    factors: PositiveOrRange = REQUIRED
    _: KW_ONLY
    anywhere: bool = False
    min_box_side: float = 0
    kinds: Kinds | None = kinds_field()
    refuses = ()

    @property
    def _n_params(self) -> int:  # type: ignore[override]
        return geometry.ZOOM_PARAMS if self.anywhere else geometry.MATRIX_PARAMS

    def _drawing_steps(self) -> Sequence[Step]:
        kernel = geometry.draw_zoom_anywhere if self.anywhere else geometry.draw_zoom
        return self._drawing_with(kernel, as_pair(self.factors))

    def _sees_targets_first(self) -> bool:
        return bool(self.anywhere)

    def draw(self, draws: Draws, targets: Sequence[Any] = ()) -> np.ndarray:
        """Return a 2 × 3 matrix for each sample.

        Args:
            draws: The samples' random generators.
            targets: The samples' targets, in which `anywhere` looks for a box to keep in view.
        """
        table = np.zeros((len(draws), self._n_params))
        if self.anywhere:
            for row, target in enumerate(targets):
                self._choose_box(target, draws, table, row)
        return self._params_of(self._drawn_table(draws, table))

    def _choose_box(self, target: Any, draws: Draws, table: np.ndarray, row: int) -> None:
        """Write into a sample's row of parameters which of its boxes the zoom has to keep in view."""
        boxes = last_boxes(target)
        if boxes is None:
            return
        if len(boxes) == 0:
            table[row, geometry.BOXES] = geometry.EMPTY_BOXES
            return
        # Only a sample with boxes draws here, so that any other gets the zoom that the compiled chain gives it.
        own_draws = draws[row : row + 1].of_sequence(f"a box for {self._purpose()}")
        box = boxes[own_draws.integers(len(boxes)).item()]
        table[row, geometry.BOXES :] = (geometry.ONE_BOX, box["x"], box["y"], box["w"], box["h"])
