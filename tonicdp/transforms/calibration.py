"""From a camera's calibration to the map that `Rectify` takes.

Both models of a lens move a point along its radius by an odd polynomial, and "radtan" adds a tangential term. For
"radtan" the point lies on the plane z = 1. For "equidistant" its radius is the ray's angle to the optical axis.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from tonicdp._base import checks
from tonicdp.transforms.arguments import sensor

#: The place of a pixel that has none. It is so far away that no shift or zoom brings it back to the sensor.
_OFF_SENSOR = -1e6
#: How near to its pixel the lens has to send a solution, in focal lengths.
_TOLERANCE = 1e-11
_MAX_ITERATIONS = 30
#: The radius of the widest ray that each model can describe: nearly a right angle, and straight backwards.
_WIDEST = {"radtan": 1e3, "equidistant": math.pi}


def rectify_map(
    sensor_size: Sequence[int],
    K: Any,
    distortion: Any,
    model: str = "radtan",
    R: Any = None,
    new_K: Any = None,
    *,
    unsolved: str = "raise",
) -> np.ndarray:
    """Return the undistorted x and y of each pixel, as float32 of shape (H, W, 2), for `Rectify`.

    The arguments mean what they do in the calibrations of OpenCV, ROS and Kalibr.

    Args:
        sensor_size: (width, height) or (width, height, polarities).
        K: The camera matrix, `[[fx, 0, cx], [0, fy, cy], [0, 0, 1]]`, in pixels.
        distortion: (k1, k2, p1, p2) or (k1, k2, p1, p2, k3) for `"radtan"`, and (k1, k2, k3, k4) for `"equidistant"`.
        model: `"radtan"`, which ROS calls plumb_bob, or `"equidistant"`, which OpenCV calls fisheye.
        R: A 3 × 3 rotation from the camera to the rectified view, as for a stereo pair. By default there is none.
        new_K: The camera matrix of the rectified view; by default `K`. Of a 3 × 4 projection, three columns count.
        unsolved: What to do if a pixel has no place, because the model sends no ray to it or the view does not face
            that ray. `"raise"` refuses the calibration, and `"off_sensor"` puts such pixels far off the sensor.

    >>> K = [[200, 0, 120], [0, 200, 90], [0, 0, 1]]
    >>> places = rectify_map((240, 180), K, [-0.3, 0.1, 0, 0])
    >>> places.shape, places[90, 120].tolist(), places[0, 0].round().tolist()
    ((180, 240, 2), [120.0, 90.0], [-27.0, -20.0])
    """
    width, height, _ = sensor("sensor_size", sensor_size)
    checks.one_of("model", model, tuple(_WIDEST))
    checks.one_of("unsolved", unsolved, ("raise", "off_sensor"))
    radial, tangential = _coefficients(distortion, model)
    camera = _camera_matrix("K", K)
    view = camera if new_K is None else _camera_matrix("new_K", new_K)
    rotation = np.eye(3) if R is None else _rotation(R)

    rows, columns = np.indices((height, width)).reshape(2, -1)
    u, v, _ = np.linalg.inv(camera) @ np.stack([columns, rows, np.ones_like(rows)])
    with np.errstate(all="ignore"):  # A pixel without a solution may become NaN, which fails each test below.
        a, b, is_solved = _undistorted(u, v, radial, tangential, _WIDEST[model])
        x, y, depth = view @ rotation @ _rays(a, b, model)
        places = np.stack([x / depth, y / depth], axis=1)
        has_place = is_solved & (depth > 0) & (np.abs(places).max(axis=1) < -_OFF_SENSOR)

    if unsolved == "raise" and not has_place.all():
        first = int(has_place.argmin())
        cause = "the rectified view does not face its ray" if is_solved[first] else "undistorting does not converge"
        raise ValueError(
            f"The calibration gives no place to {np.count_nonzero(~has_place):,} of the {len(has_place):,} pixels. At "
            f"({columns[first]}, {rows[first]}), {cause}. Check model, the order of distortion, and that K is for "
            'this sensor_size. If they are right, pass unsolved="off_sensor" to move those pixels off the sensor.'
        )
    places[~has_place] = _OFF_SENSOR
    return places.reshape(height, width, 2).astype(np.float32)


def _numbers(name: str, value: Any) -> np.ndarray:
    """Return an argument as an array of finite floats."""
    try:
        array = np.asarray(value, np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be an array of numbers, not {value!r}.") from None
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must hold finite numbers, not {value!r}.")
    return array


def _coefficients(distortion: Any, model: str) -> tuple[Polynomial, tuple[float, float]]:
    """Return the lens's radial gain, as a polynomial of the squared radius, and its tangential (p1, p2)."""
    values = _numbers("distortion", distortion).ravel().tolist()
    if model == "equidistant":
        if len(values) != 4:
            raise ValueError(f'For "equidistant", distortion is (k1, k2, k3, k4), not {len(values)} numbers.')
        return Polynomial([1, *values]), (0, 0)
    if len(values) not in (4, 5):
        raise ValueError(f'For "radtan", distortion is (k1, k2, p1, p2) and perhaps k3, not {len(values)} numbers.')
    k1, k2, p1, p2, *k3 = values
    return Polynomial([1, k1, k2, *k3]), (p1, p2)


def _camera_matrix(name: str, value: Any) -> np.ndarray:
    matrix = _numbers(name, value)
    if name == "new_K" and matrix.shape == (3, 4):  # The last column is the baseline, which moves no direction.
        matrix = matrix[:, :3]
    is_triangular = matrix.shape == (3, 3) and not np.tril(matrix, -1).any()
    if not is_triangular or matrix[2, 2] != 1 or matrix.diagonal().min() <= 0:
        raise ValueError(
            f"{name} must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]] with fx and fy above 0, not {matrix.tolist()}."
        )
    return matrix


def _rotation(value: Any) -> np.ndarray:
    matrix = _numbers("R", value)
    is_orthonormal = matrix.shape == (3, 3) and np.allclose(matrix @ matrix.T, np.eye(3), atol=1e-2)
    if not is_orthonormal or np.linalg.det(matrix) < 0:
        raise ValueError(f"R must be a 3 × 3 rotation matrix, not {matrix.tolist()}.")
    return matrix


def _fold_radius(gain: Polynomial, widest: float) -> float:
    """Return the radius at which the model turns back on itself, or `widest` if it does not before that.

    Points beyond it may reach a pixel too, but they are not what the pixel sees.
    """
    slope = Polynomial([(2 * power + 1) * factor for power, factor in enumerate(gain.coef.tolist())])
    squares = [root.real for root in slope.trim().roots().tolist() if root.imag == 0 and root.real > 0]
    return math.sqrt(min([*squares, widest**2]))


def _undistorted(
    u: np.ndarray, v: np.ndarray, gain: Polynomial, tangential: tuple[float, float], widest: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the points (a, b) that the lens sends to (u, v), by Newton's method, and which of them were found."""
    # A table of the radial part gives a start on the near side of the fold.
    fold = _fold_radius(gain, widest)
    radii = np.tan(np.linspace(0, math.atan(fold), 4096, endpoint=False))
    start = np.interp(np.hypot(u, v), radii * gain(radii**2), 1 / gain(radii**2))
    a = u * start
    b = v * start

    p1, p2 = tangential
    is_solved = np.zeros(len(u), bool)
    pending = np.arange(len(u))
    for _ in range(_MAX_ITERATIONS):
        x = a[pending]
        y = b[pending]
        square = x * x + y * y
        factor = gain(square)
        error_u = x * factor + 2 * p1 * x * y + p2 * (square + 2 * x * x) - u[pending]
        error_v = y * factor + 2 * p2 * x * y + p1 * (square + 2 * y * y) - v[pending]

        # The Jacobian is symmetric.
        slope = 2 * gain.deriv()(square)
        du_dx = factor + slope * x * x + 2 * p1 * y + 6 * p2 * x
        dv_dy = factor + slope * y * y + 6 * p1 * y + 2 * p2 * x
        across = slope * x * y + 2 * p1 * x + 2 * p2 * y
        determinant = du_dx * dv_dy - across * across

        has_converged = np.hypot(error_u, error_v) < _TOLERANCE
        is_unfolded = (square < fold**2) & (determinant > 0) & (du_dx > 0)
        is_solved[pending] = has_converged & is_unfolded
        a[pending] -= (dv_dy * error_u - across * error_v) / determinant
        b[pending] -= (du_dx * error_v - across * error_u) / determinant
        pending = pending[~has_converged]
        if len(pending) == 0:
            break
    return a, b, is_solved


def _rays(a: np.ndarray, b: np.ndarray, model: str) -> np.ndarray:
    """Return the direction of each undistorted point, as the rows x, y and z."""
    if model == "radtan":
        return np.stack([a, b, np.ones_like(a)])
    angle = np.hypot(a, b)
    sine_over_angle = np.sinc(angle / math.pi)
    return np.stack([a * sine_over_angle, b * sine_over_angle, np.cos(angle)])
