"""Frames and voxel grids in torch operations, for a GPU. This is the one deliberate second implementation.

There are two ways in. A loader checks and sizes its samples on the host, and then runs scatters that never wait for
the device: `frame_scatters` and `voxel_scatters`. An `EventBatch` that is on the device already is checked there, which
does wait: `to_frames` and `to_voxel_grids`.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from tonicdp._base.checks import SensorSize
from tonicdp._kernels import painting
from tonicdp.batch import EventBatch, offsets_of, run_indices
from tonicdp.batch.drawing import DeviceScatter
from tonicdp.batch.tensors import held_as
from tonicdp.errors import EventError
from tonicdp.events import Extent, check_on_sensor
from tonicdp.transforms.cells import largest_count, overflow_error
from tonicdp.transforms.windows import WindowScheme

#: The frames' own type, and the count at which they are clipped.
Counts = tuple[np.dtype, int | None]
#: A function that copies an array to the device.
_Send = Callable[[np.ndarray], torch.Tensor]
#: torch cannot assign by index to these types, so they are written as the signed types of the same size.
_WRITTEN_AS = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


class _Grid(NamedTuple):
    """The size of one sample's voxel grid."""

    n_pixels: int
    n_bins: int
    #: The bin that the last event falls on.
    last_bin: int


class _SortedBatch(NamedTuple):
    """A batch that is sorted by time within each sample, and checked against the sensor."""

    #: For each event: its sample, the time since that sample's first event, its flattened pixel and its polarity.
    sample: torch.Tensor
    elapsed: torch.Tensor
    pixel: torch.Tensor
    p: torch.Tensor
    channel_shape: tuple[int, ...]
    #: As `Events.spans`.
    spans: np.ndarray


def frame_scatters(
    cells: np.ndarray,
    bounds: np.ndarray,
    window_offsets: np.ndarray,
    frame_size: int,
    counts: Counts,
    starts: np.ndarray,
    into: torch.dtype,
) -> list[DeviceScatter]:
    """Return the scatters that count `Located` events into a batch of type `into`, whose samples begin at `starts`."""
    dtype, clip = counts
    ceiling = clip or math.inf
    first_events = bounds[:, 0]
    event_counts = np.maximum(bounds[:, 1] - first_events, 0)
    # No count exceeds its window's number of events, so the true highest count is seldom needed.
    if min(event_counts.max(), ceiling) > min(largest_count(dtype), _largest_in(into)):
        highest = painting.highest_count(cells, bounds, frame_size)
        _require_fit(min(highest, ceiling), dtype, into)

    frame_counts = np.diff(window_offsets)
    frame_starts = starts.repeat(frame_counts) + _places_in_samples(frame_counts) * frame_size
    table = np.stack([first_events, event_counts, frame_starts])
    signed_cells = cells.view(np.int32) if frame_size < 2**31 else cells.astype(np.int64)
    return [functools.partial(_scatter_counts, signed_cells, table, int(event_counts.sum()), clip)]


def _scatter_counts(
    cells: np.ndarray, table: np.ndarray, total: int, clip: int | None, out: torch.Tensor, send: _Send
) -> None:
    first_events, event_counts, frame_starts = send(table)
    places, counts = _count(send(cells), first_events, event_counts, frame_starts, total, clip)
    _write(out, places, counts)


def to_frames(batch: EventBatch, sensor_size: SensorSize | None, windows: WindowScheme, counts: Counts) -> torch.Tensor:
    """Return frames of shape (B, T, P, H, W), padded at the end of the time axis."""
    if sensor_size is None:
        raise EventError("The frames of a batch have one size, so they need a sensor_size.")
    dtype, clip = counts
    _, _, polarities = sensor_size
    events = _sort_and_check(batch, sensor_size)
    starts, stops = _window_bounds(batch, events, windows).unbind(-1)
    shape = *starts.shape, polarities, *events.channel_shape
    frames = torch.zeros(shape, dtype=getattr(torch, dtype.name), device=batch.device)

    n_pixels = math.prod(events.channel_shape)
    cells = events.pixel if polarities == 1 else events.pixel + events.p * n_pixels
    event_counts = (stops - starts).flatten()
    frame_starts = torch.arange(len(event_counts), device=batch.device) * (polarities * n_pixels)
    places, values = _count(cells, starts.flatten(), event_counts, frame_starts, int(event_counts.sum()), clip)
    if len(values) > 0:
        _require_fit(int(values.max()), dtype, frames.dtype)
    _write(frames.view(-1), places, values)
    return frames


def _count(
    cells: torch.Tensor,
    first_events: torch.Tensor,
    event_counts: torch.Tensor,
    frame_starts: torch.Tensor,
    total: int,
    clip: int | None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return, for each event of each window, its place in the flattened batch and the count at that place.

    `first_events`, `event_counts` and `frame_starts` have an entry for each window. `total` is the sum of
    `event_counts`, which is given so that nothing waits for the device.
    """
    # Windows may overlap, so list each window's events rather than each event's window.
    window = torch.repeat_interleave(event_counts, output_size=total)
    listed_before = event_counts.cumsum(0) - event_counts
    event = torch.arange(total, device=cells.device) + (first_events - listed_before)[window]
    places = (frame_starts[window] + cells[event]).sort().values
    counts = torch.searchsorted(places, places, right=True) - torch.searchsorted(places, places)
    if clip:
        counts = counts.clamp(max=clip)
    return places, counts


def _write(out: torch.Tensor, places: torch.Tensor, counts: torch.Tensor) -> None:
    dtype = _WRITTEN_AS.get(out.dtype, out.dtype)
    out.view(dtype)[places] = counts.to(dtype)


def _largest_in(dtype: torch.dtype) -> float:
    if dtype == torch.bool:
        return 1
    if dtype.is_floating_point:
        return torch.finfo(dtype).max
    return torch.iinfo(dtype).max


def _require_fit(highest: float, dtype: np.dtype, into: torch.dtype) -> None:
    """Raise unless the highest count fits both the frames' own type and the batch's."""
    if highest > largest_count(dtype):
        raise overflow_error(dtype)
    if highest > _largest_in(into):
        raise EventError(f"A count of {highest:,} does not fit the batch's {into}. Pass a wider dtype, or clip=.")


def _places_in_samples(lengths: np.ndarray) -> np.ndarray:
    """Number the windows of each sample from 0."""
    return run_indices(np.zeros(len(lengths), np.int64), lengths)


def voxel_scatters(
    n_pixels: int,
    codes: np.ndarray,
    times: np.ndarray,
    offsets: np.ndarray,
    n_bins: int,
    last_bin: int,
    starts: np.ndarray,
    into: torch.dtype,
) -> list[DeviceScatter]:
    """Return the scatters that draw voxel grids into a batch whose samples begin at `starts`.

    The events are as `sinks.to_weights` leaves them. A code is twice the pixel, plus the polarity. `times` has the
    elapsed time of each of a sample's events, and then that sample's duration.
    """
    duration_places = offsets[1:] + np.arange(len(starts))
    durations = times[duration_places]
    time_type = np.int32 if durations.max() < 2**31 else np.int64  # Less to send, if it fits.
    elapsed = np.delete(times.astype(time_type), duration_places)
    signed_codes = codes.view(np.int32) if 2 * n_pixels <= 2**31 else codes.astype(np.int64)
    table = np.stack([np.diff(offsets), durations, starts])
    return [functools.partial(_scatter_weights, signed_codes, elapsed, table, _Grid(n_pixels, n_bins, last_bin))]


def _scatter_weights(
    codes: np.ndarray, elapsed: np.ndarray, table: np.ndarray, grid: _Grid, out: torch.Tensor, send: _Send
) -> None:
    lengths, durations, starts = send(table)
    sent_codes = send(codes)
    sample = torch.repeat_interleave(lengths, output_size=len(codes))
    place = starts[sample] + (sent_codes >> 1)
    polarity = sent_codes & 1
    _spread(out, place, polarity, send(elapsed), durations[sample], grid)


def to_voxel_grids(
    batch: EventBatch, sensor_size: SensorSize, n_bins: int, last_bin: int, into: torch.dtype
) -> torch.Tensor:
    """Return voxel grids of shape (B, K, 1, H, W)."""
    events = _sort_and_check(batch, sensor_size)
    shape = len(batch), n_bins, 1, *events.channel_shape
    grids = torch.zeros(shape, dtype=held_as(into, batch.device), device=batch.device)
    n_pixels = math.prod(events.channel_shape)
    _, first, last = events.spans
    durations = torch.from_numpy(np.maximum(last - first, 1)).to(batch.device)
    place = events.sample * (n_bins * n_pixels) + events.pixel
    grid = _Grid(n_pixels, n_bins, last_bin)
    _spread(grids.view(-1), place, events.p, events.elapsed, durations[events.sample], grid)
    return grids


def _spread(
    out: torch.Tensor,
    place: torch.Tensor,
    polarity: torch.Tensor,
    elapsed: torch.Tensor,
    duration: torch.Tensor,
    grid: _Grid,
) -> None:
    """Share each event's sign between its two nearest bins. `place` is its pixel's index in `out`, in the first bin."""
    precise = held_as(torch.float64, out.device)
    position = grid.last_bin * elapsed.to(precise) / duration.to(precise)
    lower = position.long()
    sign = torch.where(polarity > 0, 1, -1)
    is_wide = out.dtype in (torch.float32, torch.float64)
    sums = out if is_wide else torch.zeros_like(out, dtype=torch.float32)

    def add(bins: torch.Tensor, weights: torch.Tensor) -> None:
        # A bin past the last gets the weight 0. To leave its events out would wait for the device.
        is_inside = bins < grid.n_bins
        indices = place + bins.clamp(max=grid.n_bins - 1) * grid.n_pixels
        # On CUDA, `index_add_` adds in any order, unless torch is told to use deterministic algorithms.
        sums.index_add_(0, indices, (sign * weights * is_inside).to(sums.dtype))

    add(lower, lower + 1 - position)
    add(lower + 1, position - lower)
    if not is_wide:
        out += sums.to(out.dtype)


def _sort_and_check(batch: EventBatch, sensor_size: SensorSize) -> _SortedBatch:
    """Sort each sample's events by time, and raise unless they are all on the sensor."""
    width, height, polarities = sensor_size
    channel_shape = (width,) if batch.y is None else (height, width)
    sample = batch.sample_index
    t = batch.t
    y = torch.zeros_like(batch.x) if batch.y is None else batch.y
    p = torch.where(batch.p == -1, 0, batch.p)
    pixel = y * width + batch.x
    if len(t) == 0:
        return _SortedBatch(sample, t, pixel, p, channel_shape, np.zeros((3, len(batch)), np.int64))

    is_same_sample = sample[1:] == sample[:-1]
    channel = p
    if polarities == 1:
        # Each sample may have its own value of the one polarity. Only a change within a sample is a second channel.
        changes = (p[1:] != p[:-1]) & is_same_sample
        channel = torch.cat([p.new_zeros(1), changes])
    extremes = torch.stack([*batch.x.aminmax(), *y.aminmax(), *channel.aminmax()])
    check_on_sensor(Extent(*extremes.tolist()), sensor_size)

    steps_back = (t[1:] < t[:-1]) & is_same_sample
    if steps_back.any():
        by_time = t.argsort(stable=True)
        order = by_time[sample[by_time].argsort(stable=True)]
        t = t[order]
        pixel = pixel[order]
        p = p[order]

    # The first and last times of an empty sample are 0.
    lengths = batch.lengths
    has_events = lengths > 0
    first = t[batch.offsets[:-1].clamp(0, len(t) - 1)] * has_events
    last = t[(batch.offsets[1:] - 1).clamp(0, len(t) - 1)] * has_events
    spans = torch.stack([lengths, first, last]).cpu().numpy()
    return _SortedBatch(sample, t - first[sample], pixel, p, channel_shape, spans)


def _window_bounds(batch: EventBatch, events: _SortedBatch, windows: WindowScheme) -> torch.Tensor:
    """Return each window's range in the batch's columns, as a tensor of shape (B, T, 2). The padding's are empty.

    The edges are found on the host, by the code that finds those of a single sample, so the two cannot differ.
    """
    edges, window_offsets = windows.edges(events.spans)
    window_counts = np.diff(window_offsets)
    samples = np.repeat(np.arange(len(batch)), window_counts)

    def padded_on_device(edges: np.ndarray) -> torch.Tensor:
        padded = np.zeros((len(batch), window_counts.max(), 2), np.int64)
        padded[samples, _places_in_samples(window_counts)] = edges
        return torch.from_numpy(padded).to(batch.device)

    if not windows.over_time:
        return padded_on_device(edges) + batch.offsets[:-1, None, None]

    # Laid end to end, the samples' clocks become one that never steps back, and one search serves all.
    _, first, last = events.spans
    clock_starts = offsets_of(last - first + 1)
    shifts = clock_starts[:-1] - first
    joint_edges = edges.clip(first[samples, None], last[samples, None] + 1) + shifts[samples, None]
    joint_times = events.elapsed + torch.from_numpy(clock_starts).to(batch.device)[events.sample]
    return torch.searchsorted(joint_times, padded_on_device(joint_edges))
