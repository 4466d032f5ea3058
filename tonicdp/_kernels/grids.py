"""Kernels that turn one recording into the arrays that event-vision models take."""

import math
from typing import Any

import numpy as np

from tonicdp._base.jit import helper, kernel, prefetch, stay_scalar
from tonicdp._kernels.randomness import generator_of, share

#: What `reduce_pixels` takes from an event, and how it reduces a pixel's values.
ONE, SIGN, TIME = range(3)
SUM, MAX, MIN, MEAN, VARIANCE = range(5)
#: In place of a polarity.
BOTH = -1
#: What `reduce_pixels` adds up for each pixel.
_COUNT, _TOTAL, _SQUARES = range(3)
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
        left = int(u) if truncates else math.floor(u)
        top = int(v) if truncates else math.floor(v)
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
    """Give the cells of each row that are not 0 a mean of 0 and a deviation of 1, in place."""
    for grid in grids:
        count = 0
        total = 0.0
        squares = 0.0
        for value in grid:
            if value != 0:
                count += 1
                total += value
        mean = total / max(count, 1)
        for value in grid:
            if value != 0:
                squares += (value - mean) ** 2
        deviation = math.sqrt(squares / (count - ddof)) if squares and count > ddof else 1.0
        for i in range(len(grid)):
            if grid[i] != 0:
                grid[i] = (grid[i] - mean) / deviation


@helper
def _first_time_and_span(events: np.ndarray) -> tuple[int, int]:
    """Return the first time, and the time from there to the last event. That is at least 1, so that it can divide."""
    if len(events) == 0:
        return 0, 1
    return events[0].t, max(events[-1].t - events[0].t, 1)


@kernel
def reduce_pixels(events: np.ndarray, row: int, out: np.ndarray, channels: np.ndarray, runs: np.ndarray) -> None:
    """Fill each channel with a statistic of each pixel's events.

    A row of `channels` is a run of events, a polarity, a value and a reduction. `runs[row]` has the runs' ends.
    """
    stay_scalar()
    first, span = _first_time_and_span(events)
    totals = np.zeros((out.shape[2], out.shape[3], 3))
    for channel in range(len(channels)):
        run, polarity, what, how = channels[channel]
        own = events[runs[row, run, 0] : runs[row, run, 1]]
        for event in own:
            if polarity != BOTH and (event.p > 0) != polarity:
                continue
            if what == ONE:
                value = 1.0
            elif what == SIGN:
                value = 2.0 * (event.p > 0) - 1
            else:
                value = (event.t - first) / span
            count = totals[event.y, event.x, _COUNT]
            total = totals[event.y, event.x, _TOTAL]
            if how != MAX and how != MIN:
                total += value
            elif count == 0 or (value > total) == (how == MAX):
                total = value
            totals[event.y, event.x, _COUNT] = count + 1
            totals[event.y, event.x, _TOTAL] = total
            totals[event.y, event.x, _SQUARES] += value * value
        for event in own:
            count = totals[event.y, event.x, _COUNT]
            if count == 0:
                continue
            result = totals[event.y, event.x, _TOTAL]
            if how == VARIANCE:
                result = max(totals[event.y, event.x, _SQUARES] / count - (result / count) ** 2, 0.0)
            elif how == MEAN:
                result /= count
            out[row, channel, event.y, event.x] = result
            totals[event.y, event.x, _COUNT] = 0
            totals[event.y, event.x, _TOTAL] = 0
            totals[event.y, event.x, _SQUARES] = 0


@kernel
def mix_densities(events: np.ndarray, row: int, out: np.ndarray, clip: int) -> None:
    """Draw `ToMixedDensityStack`. The events are in order, so each channel is a snapshot of one running sum."""
    stay_scalar()
    first, span = _first_time_and_span(events)
    bins = out.shape[1]
    sums = np.zeros(out.shape[2:], np.int32)
    at = 0
    for k in range(bins):
        limit = 2.0 ** (k + 1 - bins)
        channel = out[row, k]
        if k > 0:
            before = out[row, k - 1].reshape(-1)
            after = channel.reshape(-1)
            for i in range(len(after)):
                after[i] = before[i]
        while at < len(events) and min(max((events[at].t - first) / span, 1e-6), 1 - 1e-6) < limit:
            x = events[at].x
            y = events[at].y
            sums[y, x] += 2 * (events[at].p > 0) - 1
            channel[y, x] = min(max(sums[y, x], -clip), clip)
            at += 1


@kernel
def recent_ages(events: np.ndarray, row: int, out: np.ndarray, ends: np.ndarray, ages: tuple[float, float]) -> None:
    """Draw `ToTORE`: the logarithms of the ages of each pixel's latest events, the ON ones first."""
    stay_scalar()
    youngest, oldest = ages
    depth = out.shape[1] // 2
    taken = np.zeros((2, out.shape[2], out.shape[3]), np.int32)
    for i in range(len(events) - 1, -1, -1):
        x = events[i].x
        y = events[i].y
        side = np.int64(events[i].p == 0)
        age = ends[row] - events[i].t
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
    across = sensor[0] // side + 1
    down = sensor[1] // side + 1

    # Each cell of the sensor has a linked list of its events, from the oldest that is still within reach.
    heads = np.full(across * down, len(events))
    following = np.empty(len(events), np.int64)
    for i in range(len(events) - 1, -1, -1):
        cell = events[i].y // side * across + events[i].x // side
        following[i] = heads[cell]
        heads[cell] = i

    distances = np.empty(found.shape[1])
    for i in range(len(events)):
        neighbours = found[offsets[row] + i]
        count = 0
        column = events[i].x // side
        line = events[i].y // side
        stop = i if is_causal else len(events)
        for y in range(max(line - 1, 0), min(line + 2, down)):
            for cell in range(y * across + max(column - 1, 0), y * across + min(column + 2, across)):
                while heads[cell] < i and (events[i].t - events[heads[cell]].t) * scale > radius:
                    heads[cell] = following[heads[cell]]
                j = heads[cell]
                while j < stop and (events[j].t - events[i].t) * scale <= radius:
                    in_space = (events[j].x - events[i].x) ** 2 + (events[j].y - events[i].y) ** 2
                    distance = in_space + ((events[j].t - events[i].t) * scale) ** 2
                    if j != i and distance <= radius * radius:
                        count = _insert_by_distance(neighbours, distances, count, j, distance)
                    j = following[j]


@helper
def _insert_by_distance(neighbours: np.ndarray, distances: np.ndarray, count: int, new: int, distance: float) -> int:
    """Put `new` in its place among the first `count` neighbours, if it has one. Returns their new number."""
    at = count
    while at > 0 and (distance < distances[at - 1] or (distance == distances[at - 1] and new < neighbours[at - 1])):
        at -= 1
        if at + 1 < len(neighbours):
            neighbours[at + 1] = neighbours[at]
            distances[at + 1] = distances[at]
    if at >= len(neighbours):
        return count
    neighbours[at] = new
    distances[at] = distance
    return min(count + 1, len(neighbours))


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
def clear_runs(
    table: np.ndarray, rows: np.ndarray, flat: np.ndarray, lengths: np.ndarray, sides: Any, max_length: int
) -> None:
    """Clear a random run along one axis in each sample. The samples lie end to end along their first axis.

    `sides` is the size of an item of that first axis, the step along the chosen axis, and that axis's length, or −1
    if it is the first. `table` and `rows` are as for `randomness.fill_floats`.
    """
    item_size, step, fixed_side = sides
    stop = 0
    for row in range(len(lengths)):
        start = stop
        stop = start + lengths[row] * item_size
        side = lengths[row] if fixed_side < 0 else fixed_side
        rng = generator_of(table, rows[row], True)
        length = min(int(share(rng) * max_length), side)
        first = int(share(rng) * (side - length + 1))
        for line in range(start, stop, max(side * step, 1)):
            run = flat[line + first * step :]
            for i in range(length * step):
                run[i] = 0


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
def count_distinct(places: np.ndarray) -> int:
    """Return the number of different values among sorted ones."""
    later = places[1:]
    count = min(len(places), 1)
    for i in range(len(later)):
        count += later[i] != places[i]
    return count


@kernel
def list_cells(
    places: np.ndarray, frame_offsets: np.ndarray, shape: np.ndarray, indices: np.ndarray, counts: np.ndarray
) -> int:
    """Fill in the indices of `SparseFrames` from sorted places, and how often each occurs. Returns the highest count.

    `frame_offsets` has each sample's first frame, and `shape` is that of a frame.
    """
    sample = 0
    highest = 0
    stop = 0
    for cell in range(len(counts)):
        start = stop
        rest = places[start]
        while stop < len(places) and places[stop] == rest:
            stop += 1
        counts[cell] = stop - start
        highest = max(highest, stop - start)
        for axis in range(len(shape) - 1, -1, -1):
            outer = np.int64(np.uint64(rest) // np.uint64(shape[axis]))
            indices[2 + axis, cell] = rest - outer * shape[axis]
            rest = outer
        while rest >= frame_offsets[sample + 1]:
            sample += 1
        indices[0, cell] = sample
        indices[1, cell] = rest - frame_offsets[sample]
    return highest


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
