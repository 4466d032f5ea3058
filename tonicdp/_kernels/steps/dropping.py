"""The steps that drop events by their time, their place or by chance."""

import math

import numpy as np

from tonicdp._base.jit import helper, high_product, stay_scalar
from tonicdp._kernels.randomness import GOLDEN, as_share, below, between, mixed, next_word, share
from tonicdp._kernels.steps.columns import (
    HAS_ROWS,
    HAS_SUBPIXELS,
    ONES,
    PACKING,
    REFUSED,
    Columns,
    compact,
    count_kept,
    keep_all,
    kept_range,
    last_of,
    range_of,
    step,
)


def _rank_bits() -> np.ndarray:
    """For each set of eight flags, a byte for each flag: 0 if it is clear, or else bit k for the k-th that is set."""
    flags = np.arange(256)[:, None] >> np.arange(8) & 1
    return (flags << flags.cumsum(1) - flags).astype(np.uint8).view(np.uint64).ravel()


_RANK_BITS = _rank_bits()
#: The ways of `event_drop`. 0 drops nothing.
_BY_TIME, _BY_AREA, _BY_CHANCE = range(1, 4)


@helper
def _keep_times(events: Columns, n: int, first: int, last: int, keeps_inside: bool) -> None:
    t = events.t
    marks = events.keep.view(np.uint8)
    for i in range(n):
        marks[i] &= ((first <= t[i]) & (t[i] <= last)) == keeps_inside


@step
def keep_between(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Keep the events from the time in the first argument to that in the second, inclusive."""
    _keep_times(events, n, ints[0], ints[1], True)
    return n


@helper
def _picked_bits(rng: np.ndarray, size: int, count: int) -> np.ndarray:
    """Return bytes with `count` of their first `size` bits set, every choice equally likely."""
    # Places are drawn until enough new ones are hit, which suits up to half of them.
    bits = np.zeros(size // 8 + 2, np.uint8)
    state = rng[0]
    while count:
        state += GOLDEN
        at = high_product(mixed(state), np.uint64(size))
        byte = at >> np.uint64(3)
        shift = at & np.uint64(7)
        was = np.uint64(bits[byte])
        bits[byte] = was | np.uint64(1) << shift
        count -= 1 - np.int64(was >> shift & np.uint64(1))
    rng[0] = state
    return bits


@helper
def _bits_from(bits: np.ndarray, at: np.uint64) -> np.uint64:
    """Return the eight bits from this one on."""
    byte = at >> np.uint64(3)
    pair = np.uint64(bits[byte]) | np.uint64(bits[byte + np.uint64(1)]) << np.uint64(8)
    return pair >> (at & np.uint64(7)) & np.uint64(255)


@helper
def _keep_by_rank(keep: np.ndarray, n: int, bits: np.ndarray, keeps_set: bool) -> None:
    """Give each event that is kept the next of `bits`. It takes eight flags at a time, as the bytes of a word."""
    stay_scalar()
    words = keep[: n // 8 * 8].view(np.uint64)
    turned = np.uint64(0 if keeps_set else 255)
    rank = np.uint64(0)
    for i in range(len(words)):
        flags = words[i]
        hits = (_bits_from(bits, rank) ^ turned) * ONES & _RANK_BITS[flags * PACKING >> np.uint64(56)]
        words[i] = (hits + ONES * np.uint64(127)) >> np.uint64(7) & ONES  # Each byte that is not 0 becomes 1.
        rank += flags * ONES >> np.uint64(56)  # The sum of the bytes.
    for i in range(8 * len(words), n):
        if keep[i]:
            keep[i] = (_bits_from(bits, rank) ^ turned) & np.uint64(1)
            rank += np.uint64(1)


@helper
def _drop_share(events: Columns, n: int, ratio: float) -> int:
    """Drop a share of the events. It picks by rank, so the result is the same whether or not they are compact."""
    count = count_kept(events.keep, n)
    n_dropped = np.int64(ratio * count + 0.5)
    picks_those_kept = 2 * n_dropped > count  # Whichever are fewer.
    picked = _picked_bits(events.rng, count, count - n_dropped if picks_those_kept else n_dropped)
    _keep_by_rank(events.keep, n, picked, picks_those_kept)
    return n


@step
def drop_share(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Drop exactly a share from the range in the arguments, rounded to nearest."""
    if floats[1] > 0:
        next_word(events.rng)  # It counts as random even on a sample that is too small to lose any.
    return _drop_share(events, n, between(events.rng, floats[0], floats[1]))


@helper
def _drop_stretch(events: Columns, n: int, ratio: float) -> None:
    place = share(events.rng)
    first, stop = kept_range(events.keep, n)
    span = events.t[stop - 1] - events.t[first] if first < stop else 0
    start = place * (1 - ratio) * span
    if ratio * span > 0:
        origin = events.t[first]
        end = min(start + ratio * span, 9e18)
        _keep_times(events, n, origin + math.ceil(min(start, 9e18)), origin + min(math.floor(end), span), False)


@step
def drop_stretch(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Drop a stretch of time whose share of the recording is from the range in the arguments."""
    _drop_stretch(events, n, between(events.rng, floats[0], floats[1]))
    return n


@helper
def _drop_box(events: Columns, n: int, box: tuple[int, int, int, int], with_arms: bool) -> None:
    """Drop the events in a box of left, top, width and height. Its arms are its whole columns and rows."""
    x, y = events.x, events.y
    marks = events.keep.view(np.uint8)
    left, top, across, down = box
    right = left + across
    bottom = top + down
    for i in range(n):
        in_columns = (left <= x[i]) & (x[i] < right)
        in_rows = (top <= y[i]) & (y[i] < bottom)
        marks[i] &= not ((in_columns & in_rows) | (with_arms & (in_columns | in_rows)))


@helper
def _random_box(events: Columns, n: int, width: int, height: int, ratio: float) -> tuple[int, int, int, int]:
    """Draw a box whose sides are `ratio` of the sensor's. A width of 0 stands for the compact events' own extent."""
    if width == 0:
        width = range_of(events.x, n)[1] + 1
        height = range_of(events.y, n)[1] + 1
    if not events.state[HAS_ROWS]:
        height = 1
    across = np.int64(width * ratio)
    down = np.int64(height * ratio) if height > 1 else 1
    return below(events.rng, width - across + 1), below(events.rng, height - down + 1), across, down


@step
def require_corner(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """For a sensor that is as large as the events need: compact them, and refuse a pixel before (0, 0)."""
    n = compact(events, n)
    return REFUSED if min(range_of(events.x, n)[0], range_of(events.y, n)[0]) < 0 else n


@step
def drop_area(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Drop a random box. The arguments are the width and height, and a range for its share of each."""
    ratio = between(events.rng, floats[2], floats[3])
    _drop_box(events, n, _random_box(events, n, ints[0], ints[1], ratio), False)
    return n


@step
def event_drop(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Apply `EventDrop`: drop nothing, a stretch of time, a box, or a share of the events.

    The arguments are the width and height, and whether to follow the authors, who never drop everything.
    """
    way = below(events.rng, 4)
    tenths = (1 + below(events.rng, 9)) / 10
    follows_authors = ints[2] != 0
    if follows_authors:
        n = compact(events, n)
    if way == _BY_TIME and follows_authors:
        t, keep = events.t, events.keep
        last = t[n - 1] if n else 0
        place = share(events.rng)
        if last != 0:
            for i in range(n):
                keep[i] = (t[i] < place * last) | (t[i] > (place + tenths) * last)
    elif way == _BY_TIME:
        _drop_stretch(events, n, tenths)
    elif way == _BY_AREA:
        left, top, across, down = _random_box(events, n, ints[0], ints[1], (1 + below(events.rng, 5)) / 20)
        if follows_authors and not events.state[HAS_ROWS]:
            down = 0  # The one row of a line is no arm of a cross.
        _drop_box(events, n, (left, top, across, down), follows_authors)
    elif way == _BY_CHANCE:
        n = _drop_share(events, n, tenths)
    if follows_authors and count_kept(events.keep, n) == 0:
        keep_all(events.keep, n)
    return n


@step
def draw_square(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Draw the left, top, width and height of a square.

    The arguments are the sensor's width and height, a length or 0, and a range for the share of the sensor's area.
    """
    pixels = between(events.rng, floats[3], floats[4]) * floats[0] * floats[1]
    for axis in range(2):
        if ints[2]:
            side = ints[2] // 2 * 2
            corner = below(events.rng, ints[axis]) - side // 2
        else:
            length = math.sqrt(pixels) if ints[1] > 1 else pixels
            side = np.int64(min(max(np.rint(length), 1.0), floats[axis]))
            corner = below(events.rng, ints[axis] - side + 1)
        events.params[axis] = corner
        events.params[2 + axis] = side
    return n


@step
def drop_square(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Drop the events in the square that `draw_square` has drawn."""
    box = events.params
    _drop_box(events, n, (np.int64(box[0]), np.int64(box[1]), np.int64(box[2]), np.int64(box[3])), False)
    return n


@helper
def _keep_run(events: Columns, n: int, count: int, keeps_inside: bool) -> None:
    keep = events.keep
    start = below(events.rng, max(n - count, 0) + 1)
    for i in range(n):
        keep[i] = ((start <= i) & (i - start < count)) == keeps_inside


@step
def keep_run(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Keep a random run of as many consecutive events as the argument says."""
    n = compact(events, n)
    _keep_run(events, n, ints[0], True)
    return n


@step
def drop_run(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Drop a random run of consecutive events, from one up to the share in the argument."""
    n = compact(events, n)
    most = np.int64(n * floats[0])
    count = 1 + below(events.rng, most) if most else 0
    _keep_run(events, n, count, False)
    return n


@step
def drop_pixels_by_chance(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Drop each pixel with the chance in the argument.

    A pixel's random number is the generator's at the pixel's own place, so no table of pixels is needed.
    """
    x, y = events.x, events.y
    marks = events.keep.view(np.uint8)
    key = next_word(events.rng)
    chance = floats[0]
    for i in range(n):
        pixel = np.uint64(np.uint32(y[i])) << np.uint64(32) | np.uint64(np.uint32(x[i]))
        marks[i] &= as_share(mixed(key + pixel * GOLDEN)) >= chance
    return n


@step
def drop_off_sensor(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Drop the events off the sensor. A rectified event has to be on it by its true place too."""
    x, y, right, down = events.x, events.y, events.right, events.down
    marks = events.keep.view(np.uint8)
    last_x = last_of(ints[0])
    last_y = last_of(ints[1])
    for i in range(n):
        marks[i] &= (np.uint32(x[i]) <= last_x) & (np.uint32(y[i]) <= last_y)
    if not events.state[HAS_SUBPIXELS]:
        return n
    for i in range(n):
        u = x[i] + np.float64(right[i]) + 0.5
        v = y[i] + np.float64(down[i]) + 0.5
        marks[i] &= (u >= 0) & (u < floats[0]) & (v >= 0) & (v < floats[1])
    return n


@step
def drop_beyond_border(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Before a representation, drop the rectified events whose true place is beyond the sensor's border."""
    if not events.state[HAS_SUBPIXELS]:
        return n
    x, y, right, down = events.x, events.y, events.right, events.down
    marks = events.keep.view(np.uint8)
    last_x = ints[0] - 1
    last_y = ints[1] - 1
    for i in range(n):
        is_near = (abs(right[i]) <= 0.5) & (abs(down[i]) <= 0.5)
        marks[i] &= is_near & ((right[i] < 0.5) | (x[i] != last_x)) & ((down[i] < 0.5) | (y[i] != last_y))
    return n
