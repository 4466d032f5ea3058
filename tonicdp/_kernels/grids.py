"""Kernels that turn one recording into the arrays that event-vision models take."""

import math
from typing import Any

import numpy as np

from tonicdp._base.jit import kernel, prefetch, stay_scalar

#: What `reduce_pixels` takes from an event, and how it reduces a pixel's values.
ONE, SIGN, TIME = range(3)
SUM, MAX, MIN, MEAN, VARIANCE = range(5)
#: In place of a polarity.
BOTH = -1
_EVENTS_AHEAD = 16


@kernel
def spread_widely(
    out: np.ndarray,
    step: int,
    row: int,
    spots: np.ndarray,
    times: np.ndarray,
    offsets: np.ndarray,
    shape: tuple[int, int, int],
    last_bin: int,
    truncates: bool,
) -> None:
    """Share each event's sign among the eight cells around it. See `sinks.to_weights`."""
    stay_scalar()
    bins, height, width = shape
    own = spots[offsets[row] : offsets[row + 1]]
    elapsed = times[offsets[row] + row :]
    span = elapsed[len(own)]
    for at in range(len(own)):
        u = own[at].x + np.float64(own[at].right)
        v = (own[at].y_and_sign >> 1) + np.float64(own[at].down)
        w = last_bin * float(elapsed[at]) / span
        sign = 2 * np.int64(own[at].y_and_sign & 1) - 1
        if not (-2 < u < width + 1 and -2 < v < height + 1):  # It is far off, or no number.
            continue
        coming = own[min(at + _EVENTS_AHEAD, len(own) - 1)]
        for later in range(2):  # A large grid is not in the cache, and waiting for it would take most of the time.
            for lower in range(2):
                cell = (int(w) + later) * step + (np.int64(coming.y_and_sign >> 1) + lower) * width + np.int64(coming.x)
                prefetch(np.int64(out.ctypes.data) + cell * out.itemsize)
        left, top = (int(u), int(v)) if truncates else (math.floor(u), math.floor(v))
        if 0 <= left < width - 1 and 0 <= top < height - 1 and w + 1 < bins:
            # With fixed lengths these loops are unrolled, so that the processor waits for several cells at once.
            for later in range(2):
                for lower in range(2):
                    weight = sign * (1 - abs(int(w) + later - w)) * (1 - abs(top + lower - v))
                    cell = (int(w) + later) * step + (top + lower) * width + left
                    out[np.uint64(cell)] += weight * (1 - abs(left - u))
                    out[np.uint64(cell + 1)] += weight * (1 - abs(left + 1 - u))
            continue
        for k in range(int(w), min(int(w) + 2, bins)):
            for j in range(max(top, 0), min(top + 2, height)):
                weight = sign * (1 - abs(k - w)) * (1 - abs(j - v))
                for i in range(max(left, 0), min(left + 2, width)):
                    out[np.uint64(k * step + j * width + i)] += weight * (1 - abs(i - u))


@kernel
def normalize(grids: np.ndarray, ddof: int) -> None:
    """Each row's cells that are not 0, in place."""
    for grid in grids:
        count, total, squares = 0, 0.0, 0.0
        for value in grid:
            if value != 0:
                count, total = count + 1, total + value
        mean = total / max(count, 1)
        for value in grid:
            if value != 0:
                squares += (value - mean) ** 2
        deviation = math.sqrt(squares / (count - ddof)) if squares and count > ddof else 1.0
        for i in range(len(grid)):
            if grid[i] != 0:
                grid[i] = (grid[i] - mean) / deviation


@kernel
def reduce_pixels(events: np.ndarray, row: int, out: np.ndarray, channels: np.ndarray, runs: np.ndarray) -> None:
    """A row of `channels` is a run of events, a polarity, a value and a reduction. `runs[row]` has the runs' ends."""
    stay_scalar()
    first, span = (events[0].t, max(events[-1].t - events[0].t, 1)) if len(events) else (0, 1)
    totals = np.zeros((out.shape[2], out.shape[3], 3))
    for channel in range(len(channels)):
        run, polarity, what, how = channels[channel]
        own = events[runs[row, run, 0] : runs[row, run, 1]]
        for event in own:
            if polarity == BOTH or (event.p > 0) == polarity:
                value = 1.0 if what == ONE else 2.0 * (event.p > 0) - 1 if what == SIGN else (event.t - first) / span
                count, total = totals[event.y, event.x, 0], totals[event.y, event.x, 1]
                if how == MAX or how == MIN:
                    total = value if not count or (value > total) == (how == MAX) else total
                else:
                    total += value
                totals[event.y, event.x, 0], totals[event.y, event.x, 1] = count + 1, total
                totals[event.y, event.x, 2] += value * value
        for event in own:
            count, total, squares = (
                totals[event.y, event.x, 0],
                totals[event.y, event.x, 1],
                totals[event.y, event.x, 2],
            )
            if count:
                variance = max(squares / count - (total / count) ** 2, 0.0)
                out[row, channel, event.y, event.x] = (
                    variance if how == VARIANCE else total / count if how == MEAN else total
                )
                totals[event.y, event.x, 0] = totals[event.y, event.x, 1] = totals[event.y, event.x, 2] = 0


@kernel
def mix_densities(events: np.ndarray, row: int, out: np.ndarray, clip: int) -> None:
    """The events are in order, so each channel is a snapshot of one running sum."""
    stay_scalar()
    first, span = (events[0].t, max(events[-1].t - events[0].t, 1)) if len(events) else (0, 1)
    bins, sums, at = out.shape[1], np.zeros(out.shape[2:], np.int32), 0
    for k in range(bins):
        limit, channel = 2.0 ** (k + 1 - bins), out[row, k]
        if k:
            before, after = out[row, k - 1].reshape(-1), channel.reshape(-1)
            for i in range(len(after)):
                after[i] = before[i]
        while at < len(events) and min(max((events[at].t - first) / span, 1e-6), 1 - 1e-6) < limit:
            x, y = events[at].x, events[at].y
            sums[y, x] += 2 * (events[at].p > 0) - 1
            channel[y, x], at = min(max(sums[y, x], -clip), clip), at + 1


@kernel
def recent_ages(events: np.ndarray, row: int, out: np.ndarray, ends: np.ndarray, ages: tuple[float, float]) -> None:
    stay_scalar()
    (youngest, oldest), depth = ages, out.shape[1] // 2
    taken = np.zeros((2, out.shape[2], out.shape[3]), np.int32)
    for i in range(len(events) - 1, -1, -1):
        x, y, side, age = events[i].x, events[i].y, np.int64(events[i].p == 0), ends[row] - events[i].t
        if age > oldest:
            break
        if age > 0 and taken[side, y, x] < depth:
            out[row, side * depth + taken[side, y, x], y, x] = max(math.log((age + 1) / (youngest + 1)), 0.0)
            taken[side, y, x] += 1


@kernel
def nearest_neighbours(
    events: np.ndarray, row: int, offsets: np.ndarray, found: np.ndarray, sensor: Any, reach: Any, is_causal: bool
) -> None:
    """Fill each event's row of `found` from its nearest neighbour on. `reach` is the radius and the scale of time."""
    radius, scale = reach
    side = max(math.ceil(radius), 1)
    across, down = sensor[0] // side + 1, sensor[1] // side + 1
    # Each cell of the sensor has a list of its events, from the oldest that is still within reach.
    heads, following = np.full(across * down, len(events)), np.empty(len(events), np.int64)
    for i in range(len(events) - 1, -1, -1):
        cell = events[i].y // side * across + events[i].x // side
        following[i], heads[cell] = heads[cell], i
    distances = np.empty(found.shape[1])
    for i in range(len(events)):
        own, count, column, line = found[offsets[row] + i], 0, events[i].x // side, events[i].y // side
        for y in range(max(line - 1, 0), min(line + 2, down)):
            for cell in range(y * across + max(column - 1, 0), y * across + min(column + 2, across)):
                while heads[cell] < i and (events[i].t - events[heads[cell]].t) * scale > radius:
                    heads[cell] = following[heads[cell]]
                j = heads[cell]
                while j < (i if is_causal else len(events)) and (events[j].t - events[i].t) * scale <= radius:
                    apart = (events[j].x - events[i].x) ** 2 + (events[j].y - events[i].y) ** 2
                    distance, at = apart + ((events[j].t - events[i].t) * scale) ** 2, count
                    if j != i and distance <= radius * radius:
                        while at and (
                            distance < distances[at - 1] or (distance == distances[at - 1] and j < own[at - 1])
                        ):
                            at -= 1
                            if at + 1 < len(own):
                                own[at + 1], distances[at + 1] = own[at], distances[at]
                        if at < len(own):
                            own[at], distances[at], count = j, distance, min(count + 1, len(own))
                    j = following[j]


@kernel
def read_bits(
    out: np.ndarray, step: int, row: int, frames: np.ndarray, number: np.ndarray, largest: np.float32
) -> bool:
    """Draw `ToBinaRep` of `frames[row]`, whose axes are the number, its bits and the pixel. `number` is scratch."""
    for k in range(frames.shape[1]):
        number[:] = 0
        for bit in range(frames.shape[2]):
            frame = frames[row, k, bit]
            for i in range(len(number)):
                number[i] = number[i] << np.uint8(1) | np.uint8(frame[i] > 0)
        scaled = out[k * step :]
        for i in range(len(number)):
            scaled[i] = np.float32(number[i]) / largest
    return False


@kernel
def mark_labels(labels: np.ndarray, lowest: int, vectors: np.ndarray) -> bool:
    """Set each label's place in its row of `vectors`, which are flattened zeros. Returns whether all are classes."""
    n_classes = len(vectors) // max(len(labels), 1)
    for row, label in enumerate(labels):
        if not lowest <= label < n_classes:
            return False
        vectors[row * n_classes + label % n_classes] = 1
    return True


@kernel
def places_in_frames(cells: np.ndarray, bounds: np.ndarray, size: int) -> np.ndarray:
    """Where each window's cells lie if frames of `size` cells follow each other. Windows may share cells."""
    places = np.empty((bounds[:, 1] - bounds[:, 0]).sum(), np.int64)
    at = 0
    for k in range(len(bounds)):
        for cell in cells[bounds[k, 0] : bounds[k, 1]]:
            places[at] = k * size + cell
            at += 1
    return places


@kernel
def count_from_each_start(values: np.ndarray, offsets: np.ndarray, starts: np.ndarray) -> None:
    """Subtract `starts[row]` from `values[offsets[row] : offsets[row + 1]]`."""
    for row in range(len(offsets) - 1):
        for i in range(offsets[row], offsets[row + 1]):
            values[i] -= starts[row]


@kernel
def draw_points(
    out: np.ndarray,
    step: int,
    row: int,
    events: np.ndarray,
    offsets: np.ndarray,
    first_times: np.ndarray,
    last_times: np.ndarray,
    layout: tuple[int, int, bool, bool],
) -> bool:
    """Draw a sample's events as the rows of `ToPointCloud`."""
    stay_scalar()
    width, height, has_rows, normalizes = layout
    x_side = np.float32(max(width - 1, 1) if normalizes else 1)
    y_side = np.float32(max(height - 1, 1) if normalizes else 1)
    t_side = np.float32(max(last_times[row] - first_times[row], 1) if normalizes else 1)
    t_column = 2 if has_rows else 1
    own = events[offsets[row] : offsets[row + 1]]
    for i in range(len(own)):
        event = own[i]
        at = i * step
        out[at] = np.float32(event.x) / x_side
        if has_rows:
            out[at + 1] = np.float32(event.y) / y_side
        out[at + t_column] = np.float32(event.t - first_times[row]) / t_side
        out[at + t_column + 1] = event.p
    return False
