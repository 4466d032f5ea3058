"""The steps that move events in space. A transform draws a 2 × 3 matrix into `params`, and `warp` applies it."""

import math

import numpy as np

from tonicdp._base.jit import helper, stay_scalar
from tonicdp._base.linking import array_at
from tonicdp._kernels.randomness import below, between, happens, next_word, normal, share
from tonicdp._kernels.steps.columns import (
    HAS_PLACES,
    HAS_ROWS,
    HAS_SUBPIXELS,
    NEEDS_ROOM,
    REFUSED,
    Columns,
    compact,
    count_kept,
    is_on_sensor,
    keep_all,
    last_of,
    range_of,
    step,
    wants,
)

#: Halves round up, even if arithmetic has left them a little short.
_HALF = 0.500000001
#: A transform's parameters start with its matrix, row by row.
MATRIX_PARAMS = 6
#: The parameters of a zoom after its matrix: whether the target has boxes, and the x, y, w and h of one.
BOXES = 6
BOX = 7
ZOOM_PARAMS = 11
NO_BOXES, EMPTY_BOXES, ONE_BOX = range(3)
#: A flip or a shift along one axis: the sign, and then what is added.
Along = tuple[np.int32, np.int32]


@helper
def nearest(place: float) -> int:
    """Round a place to its pixel."""
    return np.int64(np.floor(min(max(place, -(2.0**40)), 2.0**40) + _HALF))


@helper
def _set_matrix(params: np.ndarray, xx: float, xy: float, x0: float, yx: float, yy: float, y0: float) -> None:
    params[0] = xx
    params[1] = xy
    params[2] = x0
    params[3] = yx
    params[4] = yy
    params[5] = y0


@helper
def _scale_at(axis: int) -> int:
    """Return the place in the matrix of what an axis is multiplied by."""
    return 4 * axis


@helper
def _shift_at(axis: int) -> int:
    """Return the place in the matrix of what is added to an axis."""
    return 3 * axis + 2


@helper
def _about_centre(params: np.ndarray, floats: np.ndarray, xx: float, xy: float, yx: float, yy: float) -> None:
    """Set a matrix that leaves the sensor's centre in place. `floats` starts with the width and height."""
    x = (floats[0] - 1) / 2
    y = (floats[1] - 1) / 2
    _set_matrix(params, xx, xy, x - (xx * x + xy * y), yx, yy, y - (yx * x + yy * y))


@step
def draw_flip(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Draw whether to mirror one axis."""
    axis = ints[0]
    length = floats[1]
    chance = floats[2]
    _set_matrix(events.params, 1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
    if happens(events.rng, chance):
        events.params[_scale_at(axis)] = -1
        events.params[_shift_at(axis)] = length - 1
    return n


@step
def draw_shift(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Draw a shift by whole pixels.

    The arguments are the least and the greatest shift in x, those in y, and a deviation, or 0 for an even draw.
    """
    deviation = floats[4]
    _set_matrix(events.params, 1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
    for axis in range(2):
        low = ints[2 * axis]
        high = ints[2 * axis + 1]
        if deviation:
            events.params[_shift_at(axis)] = min(max(np.rint(normal(events.rng) * deviation), low), high)
        else:
            events.params[_shift_at(axis)] = low + below(events.rng, high - low + 1)
    return n


@step
def draw_rotation(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Draw a rotation about the centre. The arguments are the sensor's width and height, and a range of degrees."""
    angle = math.radians(between(events.rng, floats[2], floats[3]))
    _about_centre(events.params, floats, math.cos(angle), math.sin(angle), -math.sin(angle), math.cos(angle))
    return n


@step
def draw_shear(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Draw a shear along x. The arguments are those of `draw_rotation`."""
    angle = math.radians(between(events.rng, floats[2], floats[3]))
    _about_centre(events.params, floats, 1.0, -math.tan(angle), 0.0, 1.0)
    return n


@step
def draw_zoom(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Draw a zoom about the centre. The arguments are the sensor's width and height, and a range of factors."""
    factor = between(events.rng, floats[2], floats[3])
    _about_centre(events.params, floats, factor, 0.0, 0.0, factor)
    return n


@step
def draw_zoom_anywhere(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Draw a zoom to whole pixels, at a random place. The arguments are those of `draw_zoom`.

    Zooming in keeps the box in view that `params` was given, and is left out if the target has no box to keep.
    """
    params = events.params
    factor = between(events.rng, floats[2], floats[3])
    zooms_in = factor > 1
    _set_matrix(params, 1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
    if zooms_in and params[BOXES] == EMPTY_BOXES:
        return n
    for axis in range(2):
        side = floats[axis]
        part = max(np.floor(side * min(factor, 1 / factor) + 1e-9), 1.0)
        low = 0.0
        high = side - part
        if zooms_in and params[BOXES] == ONE_BOX:
            to_see_end = np.ceil(params[BOX + axis] + params[BOX + 2 + axis]) - part
            to_see_start = np.floor(params[BOX + axis])
            low = min(max(min(to_see_end, to_see_start), 0.0), side - part)
            high = min(max(max(to_see_end, to_see_start), 0.0), side - part)
        corner = low + np.floor(share(events.rng) * (high - low + 1))
        if zooms_in:
            scale = side / part
            shift = -corner * scale
        else:
            scale = part / side
            shift = corner
        params[_scale_at(axis)] = scale
        params[_shift_at(axis)] = (scale - 1) / 2 + shift
    return n


@step
def warp(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Move events that are on the old sensor, and drop those that leave the new one.

    The arguments are the old width and height, the new ones, and whether rectified events are dropped too.
    """
    _warp(events, n, ints)
    return n


@helper
def _warp(events: Columns, n: int, ints: np.ndarray) -> None:
    xx = events.params[0]
    xy = events.params[1]
    x0 = events.params[2]
    yx = events.params[3]
    yy = events.params[4]
    y0 = events.params[5]
    old_width = ints[0]
    old_height = ints[1]
    width = min(ints[2], 2**31)
    height = min(ints[3], 2**31)
    is_small = max(old_width, old_height) < 2**30
    if not events.state[HAS_ROWS]:
        yx = 0.0
        yy = 1.0
        y0 = 0.0
        height = 1
        old_height = 1
    if events.state[HAS_SUBPIXELS]:
        _warp_subpixels(events, n, (xx, xy, x0, yx, yy, y0), width, height, ints[4] != 0)
        return
    x, y = events.x, events.y
    marks = events.keep.view(np.uint8)
    keeps_axes = xy == yx == 0 and abs(xx) == abs(yy) == 1
    shifts_by_pixels = x0 == np.floor(x0) and y0 == np.floor(y0) and max(abs(x0), abs(y0)) < 2**30
    if keeps_axes and shifts_by_pixels and is_small:
        # Flips, crops and shifts need no floats.
        along_x = np.int32(xx), np.int32(x0)
        along_y = np.int32(yy), np.int32(y0)
        if _stays_on(along_x, old_width, width) and _stays_on(along_y, old_height, height):
            _move(x, n, along_x)
            _move(y, n, along_y)
        else:
            _move_and_drop(events, n, along_x, along_y, width, height)
        return
    for i in range(n):
        u = xx * x[i] + xy * y[i] + x0 + _HALF
        v = yx * x[i] + yy * y[i] + y0 + _HALF
        new_x = np.int32(u if (u >= 0) & (u < width) else -1.0)
        new_y = np.int32(v if (v >= 0) & (v < height) else -1.0)
        x[i] = max(new_x, np.int32(0))
        y[i] = max(new_y, np.int32(0))
        marks[i] &= np.int32(new_x | new_y) >= 0


@helper
def _stays_on(along: Along, old_side: int, new_side: int) -> bool:
    """Whether a flip or shift leaves every pixel of the old side on the new one."""
    sign, shift = along
    other_end = sign * (old_side - 1) + shift
    return min(shift, other_end) >= 0 and max(shift, other_end) < new_side


@helper
def _move(column: np.ndarray, n: int, along: Along) -> None:
    sign, shift = along
    if sign == 1 and shift == 0:
        return
    for i in range(n):
        column[i] = np.int32(sign * column[i] + shift)


@helper
def _move_and_drop(events: Columns, n: int, along_x: Along, along_y: Along, width: int, height: int) -> None:
    """Flip or shift events. One that leaves is dropped and held at the edge, which keeps `is_on_sensor` quick."""
    x, y = events.x, events.y
    marks = events.keep.view(np.uint8)
    last_x = last_of(width)
    last_y = last_of(height)
    for i in range(n):
        new_x = np.uint32(along_x[0] * x[i] + along_x[1])
        new_y = np.uint32(along_y[0] * y[i] + along_y[1])
        held_x = min(new_x, last_x)
        held_y = min(new_y, last_y)
        x[i] = held_x
        y[i] = held_y
        marks[i] &= np.uint32(held_x ^ new_x | held_y ^ new_y) == 0


@helper
def _on_side(place: float, side: int) -> np.int32:
    """Return the nearest pixel that is on the sensor."""
    shifted = place + _HALF
    return np.int32(min(shifted, side - 1.0) if shifted > 0 else 0.0)


@helper
def _warp_subpixels(events: Columns, n: int, matrix: tuple[float, ...], width: int, height: int, drops: bool) -> None:
    """Move rectified events. Each stays while a voxel grid would give any pixel a share of it."""
    x, y, right, down, keep = events.x, events.y, events.right, events.down, events.keep
    for i in range(n):
        old_u = x[i] + np.float64(right[i])
        old_v = y[i] + np.float64(down[i])
        u = matrix[0] * old_u + matrix[1] * old_v + matrix[2]
        v = matrix[3] * old_u + matrix[4] * old_v + matrix[5]
        keep[i] &= (not drops) | ((u > -1) & (u < width) & (v > -1) & (v < height))
        x[i] = _on_side(u, width)
        y[i] = _on_side(v, height)
        right[i] = u - x[i]
        down[i] = v - y[i]


@step
def drop_out_of_bounds(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Before a crop, drop a few events that are off the sensor, and refuse many.

    The arguments are the sensor's size, and whether to drop any number of them.
    """
    width = ints[0]
    height = ints[1]
    polarities = ints[2]
    if is_on_sensor(events, n, width, height, polarities):
        return n
    x, y, keep = events.x, events.y, events.keep
    last_x = last_of(width)
    last_y = last_of(height)
    n_outside = 0
    for i in range(n):
        n_outside += keep[i] & ((np.uint32(x[i]) > last_x) | (np.uint32(y[i]) > last_y))
    drops_any_number = ints[3] or events.state[HAS_SUBPIXELS]  # Rectifying moves events off the sensor.
    if n_outside > max(20, count_kept(keep, n) / 20) and not drops_any_number:
        return REFUSED
    for i in range(n):
        keep[i] &= (np.uint32(x[i]) <= last_x) & (np.uint32(y[i]) <= last_y)
    return n if is_on_sensor(events, n, width, height, polarities) else REFUSED


@helper
def _roll(column: np.ndarray, n: int, side: int, shift: float) -> None:
    size = np.int32(min(side, 2**31 - 1))
    back = np.int32(size - np.int64(shift) % size)
    for i in range(n):
        moved = np.int32(column[i] - back)
        column[i] = moved + (size if moved < 0 else np.int32(0))


@step
def roll(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Shift by the matrix, and bring what leaves the sensor back at its other edge."""
    _roll(events.x, n, ints[0], events.params[2])
    if events.state[HAS_ROWS]:
        _roll(events.y, n, ints[1], events.params[5])
    return n


@step
def resample(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Repeat each event once for each new pixel that takes its old one. Rectified events are only moved.

    After the arguments of `warp` come two tables, by which old column x becomes those from `columns[x]` to
    `columns[x + 1]`, and whether to refuse events at whole pixels.
    """
    if events.state[HAS_SUBPIXELS]:
        _warp(events, n, ints)
        return n
    refuses_whole_pixels = ints[7]
    if refuses_whole_pixels:
        return REFUSED
    columns = array_at(ints[5], ints[0] + 1, np.int64)
    rows = array_at(ints[6], ints[1] + 1, np.int64) if events.state[HAS_ROWS] else np.arange(2)
    x, y, t, p, place = events.x, events.y, events.t, events.p, events.place
    n = compact(events, n)
    total = 0
    for i in range(n):
        own_x = np.uint32(x[i])
        own_y = np.uint32(y[i])
        copies = (columns[own_x + np.uint32(1)] - columns[own_x]) * (rows[own_y + np.uint32(1)] - rows[own_y])
        events.keep[i] = copies > 0
        total = min(total + copies, 2**40)
    if total >= len(x):
        return wants(events.state, NEEDS_ROOM, total + 1)
    at = total
    has_places = events.state[HAS_PLACES]
    for i in range(compact(events, n) - 1, -1, -1):  # From the end, so that nothing is overwritten before it is read.
        old_x = x[i]
        old_y = y[i]
        old_t = t[i]
        old_p = p[i]
        old_place = place[i]
        for new_y in range(rows[old_y + 1] - 1, rows[old_y] - 1, -1):
            for new_x in range(columns[old_x + 1] - 1, columns[old_x] - 1, -1):
                at -= 1
                x[at] = new_x
                y[at] = new_y
                t[at] = old_t
                p[at] = old_p
                if has_places:
                    place[at] = old_place
    keep_all(events.keep, total)
    return total


@helper
def _rescale(column: np.ndarray, subpixels: np.ndarray, n: int, old: int, new: int, factor: float) -> None:
    """Cut toward zero: exactly by `new / old` if `old` is given, and otherwise by `factor`."""
    if len(subpixels) == 0 and old:
        for i in range(n):  # Floats divide sooner. The half keeps a whole result clear of their rounding.
            column[i] = np.int32((np.float64(column[i]) * new + 0.5) / old)
    elif len(subpixels) == 0:
        for i in range(n):
            column[i] = np.int32(column[i] * factor)
    else:
        for i in range(n):
            place = (column[i] + np.float64(subpixels[i])) * factor
            column[i] = np.int32(column[i] * new // old if old else np.int64(column[i] * factor))
            subpixels[i] = place - column[i]


@step
def rescale(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Scale the pixels, cutting toward zero.

    For x and then y, the arguments are the old side or 0, the new side, and the factor. The last says whether to move
    subpixels too.
    """
    n = compact(events, n)
    for axis in range(2):
        least, greatest = range_of(events.x if axis == 0 else events.y, n)
        if max(-least, greatest) * floats[3 * axis + 2] >= 2**31:
            return REFUSED
    used = n if ints[6] and events.state[HAS_SUBPIXELS] else 0
    _rescale(events.x, events.right[:used], n, ints[0], ints[1], floats[2])
    _rescale(events.y, events.down[:used], n, ints[3], ints[4], floats[5])
    return n


@step
def jitter(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Add normal noise to each event's pixel.

    The arguments are the width and height; the weights of x by x, y by x and y by y; and whether to drop the events
    that leave the sensor, which are otherwise held at its edge.
    """
    stay_scalar()
    n = compact(events, n)
    x, y, keep, rng = events.x, events.y, events.keep, events.rng
    last_x = np.float64(last_of(ints[0]))
    last_y = np.float64(last_of(ints[1]))
    moves_y = events.state[HAS_ROWS] and ints[1] > 1
    holds = not ints[5]
    next_word(rng)  # It counts as random even on a sample with no events.
    for i in range(n):
        along_x = normal(rng)
        u = x[i] + np.rint(floats[2] * along_x)
        v = np.float64(y[i])
        if moves_y:
            v += np.rint(floats[3] * along_x + floats[4] * normal(rng))
        x[i] = np.int32(min(max(u, 0.0), last_x))
        y[i] = np.int32(min(max(v, 0.0), last_y))
        keep[i] = holds | (x[i] == u) & (y[i] == v)
    return n


@step
def rectify(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Move each event to its pixel's rectified place, and keep the remainder as subpixels.

    The arguments are the width and height, and the address of each pixel's new x and y as float32.
    """
    width = ints[0]
    height = ints[1]
    if events.state[HAS_SUBPIXELS] or not events.state[HAS_ROWS] or not is_on_sensor(events, n, width, height, 2):
        return REFUSED
    n = compact(events, n)
    x, y, right, down = events.x, events.y, events.right, events.down
    _look_up(array_at(ints[2], 2 * width * height, np.float32), width, x[:n], y, right, down)
    for i in range(n):
        u = np.float64(right[i])
        v = np.float64(down[i])
        x[i] = _on_side(u, width)
        y[i] = _on_side(v, height)
        right[i] = u - x[i]
        down[i] = v - y[i]
    events.state[HAS_SUBPIXELS] = 1
    return n


@helper
def _look_up(places: np.ndarray, width: int, x: np.ndarray, y: np.ndarray, u: np.ndarray, v: np.ndarray) -> None:
    """Fetch each event's new place. In a loop of their own, many look-ups wait for the memory at once."""
    stay_scalar()
    for i in range(len(x)):
        at = np.uint64(2 * (y[i] * width + x[i]))
        u[i] = places[at]
        v[i] = places[at + np.uint64(1)]
