"""The geometry of the spiking-network papers, for events and for frames."""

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
)
from tonicdp.transforms.base import purpose_of
from tonicdp.transforms.checking import refuse, refusing, within
from tonicdp.transforms.facts import FROM_PIPE, REQUIRED, Facts
from tonicdp.transforms.resampling import plane_of, with_planes
from tonicdp.transforms.spatial import SpatialTransform, fixed, scaling, sources_along
from tonicdp.transforms.targets import BOX_KINDS, Kinds, kinds_field, last_boxes
from tonicdp.transforms.timing import ends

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

    def _drawing_steps(self) -> Sequence[Step]:
        return fixed(scaling(*(new / old for old, new in self._sides)))

    def _fitted_to(self, facts: Facts) -> Self:
        fitted = super()._fitted_to(facts)
        is_on_events = facts.windows is not None and facts.windows.cut_off_by is None  # Only filters have had them.
        if is_on_events and fitted.sensor_size is not FROM_PIPE and (objection := fitted._objection_to_events()):
            raise EventError(objection)
        return fitted

    def _objection_to_events(self) -> str | None:
        """Shrinking drops events, so the mode has to be named."""
        if self._is_mode_named or all(new >= old for old, new in self._sides):
            return None
        return (
            f"Resize from {self.sensor_size[:2]} to {self.sensor_after(None)[:2]} would drop the events of the "
            'pixels that it leaves out. Pass mode="nearest" to accept that, use Downsample to keep every event, or '
            "put Resize after ToFrame."
        )

    def steps(self) -> Sequence[Step]:
        if objection := self._objection_to_events():
            return [refusing(objection)]
        columns, rows = (offsets_of(np.bincount(_nearest(old, new), minlength=old)) for old, new in self._sides)
        arguments = *self._warp_arguments, columns, rows, self.mode == "bilinear"
        refusal = functools.partial(refuse, _BILINEAR_TAKES_FRAMES)
        return [*within(self.sensor_size), Step(geometry.resample, *arguments, refusal=refusal)]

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

    def _purpose(self) -> str:
        return purpose_of(self)

    def _drawing_steps(self) -> Sequence[Step]:
        most_x, most_y = self._arguments["max_shift"]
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
        x, y = ((np.arange(before[axis]) - matrices[:, axis, 2:]).astype(np.int32) % before[axis] for axis in (0, 1))
        return y[:, :, None] * before[0] + x[:, None]


class _AboutCentre(SpatialTransform):
    """Draws one number from a range, such as an angle, and makes the matrix from that."""

    version = 2

    def _purpose(self) -> str:
        return purpose_of(self)

    def _drawing_with(self, kernel: Any, name: str) -> list[Step]:
        """The drawing steps, for a number from the argument with this name."""
        return [Step(kernel, *self.sensor_size[:2], *ends(self._arguments[name]))]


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

    def _drawing_steps(self) -> Sequence[Step]:
        return self._drawing_with(geometry.draw_rotation, "degrees")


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

    def _drawing_steps(self) -> Sequence[Step]:
        return self._drawing_with(geometry.draw_shear, "degrees")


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

    @property
    def _n_params(self) -> int:  # type: ignore[override]
        return geometry.ZOOM_PARAMS if self.anywhere else geometry.MATRIX_PARAMS

    def _drawing_steps(self) -> Sequence[Step]:
        return self._drawing_with(geometry.draw_zoom_anywhere if self.anywhere else geometry.draw_zoom, "factors")

    def _sees_targets_first(self) -> bool:
        return bool(self.anywhere)

    def draw(self, draws: Draws, targets: Sequence[Any] = ()) -> np.ndarray:
        table = np.zeros((len(draws), self._n_params))
        for row, target in enumerate(targets if self.anywhere else ()):
            boxes = last_boxes(target)
            if boxes is not None and len(boxes):
                # Only a sample with boxes draws here, so that any other gets the zoom that the compiled chain gives it.
                chosen = draws[row : row + 1].of_sequence(f"a box for {self._purpose()}").integers(len(boxes)).item()
                table[row, geometry.BOXES :] = geometry.ONE_BOX, *boxes[chosen][list("xywh")].tolist()
            elif boxes is not None:
                table[row, geometry.BOXES] = geometry.EMPTY_BOXES
        return self._params_of(self._drawn_table(draws, table))
