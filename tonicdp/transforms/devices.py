"""Frames and voxel grids in torch operations, for a GPU. It is the one deliberate second implementation.

A loader checks and sizes its samples on the host, and sends scatters that never wait for the device. An `EventBatch`
that is there already is checked there, which does wait.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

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
from tonicdp.transforms.windows import Windows

#: The frames' own type, and where their counts stop.
Counts = tuple[np.dtype, int | None]
_Send = Callable[[np.ndarray], torch.Tensor]
# torch cannot assign by index to these, so they are written as the signed types of the same size.
_WRITTEN_AS = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def frame_scatters(
    cells: np.ndarray,
    bounds: np.ndarray,
    windows: np.ndarray,
    size: int,
    counts: Counts,
    starts: np.ndarray,
    into: torch.dtype,
) -> list[DeviceScatter]:
    (dtype, clip), sizes, lengths = counts, np.maximum(bounds[:, 1] - bounds[:, 0], 0), np.diff(windows)
    if min(sizes.max(), clip or math.inf) > min(largest_count(dtype), _largest_in(into)):
        _check_highest(min(painting.highest_count(cells, bounds, size), clip or math.inf), dtype, into)
    table = np.stack([bounds[:, 0], sizes, starts.repeat(lengths) + run_indices(lengths * 0, lengths) * size])
    signed = cells.view(np.int32) if size < 2**31 else cells.astype(np.int64)
    return [functools.partial(_count_sent, signed, table, int(sizes.sum()), clip)]


def _count_sent(
    cells: np.ndarray, table: np.ndarray, total: int, clip: int | None, out: torch.Tensor, send: _Send
) -> None:
    firsts, sizes, frames = send(table)
    _write(out, *_counted(send(cells), firsts, sizes, frames, total, clip))


def _counted(
    cells: torch.Tensor, firsts: torch.Tensor, sizes: torch.Tensor, frames: torch.Tensor, total: int, clip: int | None
) -> tuple[torch.Tensor, torch.Tensor]:
    """For each event of each window, its place in the batch and the count there. `frames` is where each starts."""
    # Windows may overlap, so list each window's events rather than each event's window.
    window = torch.repeat_interleave(sizes, output_size=total)
    event = torch.arange(total, device=cells.device) + (firsts + sizes - sizes.cumsum(0))[window]
    places = (frames[window] + cells[event]).sort().values
    counts = torch.searchsorted(places, places, right=True) - torch.searchsorted(places, places)
    return places, counts.clamp(max=clip) if clip else counts


def _write(out: torch.Tensor, places: torch.Tensor, counts: torch.Tensor) -> None:
    kind = _WRITTEN_AS.get(out.dtype, out.dtype)
    out.view(kind)[places] = counts.to(kind)


def _largest_in(dtype: torch.dtype) -> float:
    if dtype.is_floating_point:
        return torch.finfo(dtype).max
    return 1 if dtype == torch.bool else torch.iinfo(dtype).max


def _check_highest(highest: float, dtype: np.dtype, into: torch.dtype) -> None:
    if highest > largest_count(dtype):
        raise overflow_error(dtype)
    if highest > _largest_in(into):
        raise EventError(f"A count of {highest:,} does not fit the batch's {into}. Pass a wider dtype, or clip=.")


def voxel_scatters(
    pixels: int,
    codes: np.ndarray,
    times: np.ndarray,
    offsets: np.ndarray,
    bins: int,
    last_bin: int,
    starts: np.ndarray,
    into: torch.dtype,
) -> list[DeviceScatter]:
    """An event travels as its pixel and sign in one number, and its time. See `sinks.to_weights`."""
    spans_at = offsets[1:] + np.arange(len(starts))
    spans = times[spans_at]
    signed = codes.view(np.int32) if 2 * pixels <= 2**31 else codes.astype(np.int64)
    elapsed = np.delete(times.astype(_holding(spans.max())), spans_at)
    table = np.stack([np.diff(offsets), spans, starts])
    return [functools.partial(_spread_sent, signed, elapsed, table, (pixels, bins, last_bin))]


def _holding(greatest: int) -> Any:
    return np.int32 if greatest < 2**31 else np.int64


def _spread_sent(
    signed: np.ndarray,
    elapsed: np.ndarray,
    table: np.ndarray,
    grid: tuple[int, int, int],
    out: torch.Tensor,
    send: _Send,
) -> None:
    (lengths, spans, starts), coded = send(table), send(signed)
    sample = torch.repeat_interleave(lengths, output_size=len(signed))
    _spread(out, starts[sample] + (coded >> 1), coded & 1, send(elapsed), spans[sample], grid)


def _spread(
    out: torch.Tensor,
    pixel: torch.Tensor,
    p: torch.Tensor,
    elapsed: torch.Tensor,
    span: torch.Tensor,
    grid: tuple[int, int, int],
) -> None:
    pixels, bins, last_bin = grid
    exact = held_as(torch.float64, out.device)
    place = last_bin * elapsed.to(exact) / span.to(exact)
    lower, sign = place.long(), torch.where(p > 0, 1, -1)
    sums = out if out.dtype in (torch.float32, torch.float64) else torch.zeros_like(out, dtype=torch.float32)
    # On CUDA, `index_add_` adds in any order, unless torch is told to use deterministic algorithms.
    for k, weight in (lower, lower + 1 - place), (lower + 1, place - lower):
        sums.index_add_(0, pixel + k.clamp(max=bins - 1) * pixels, (sign * weight * (k < bins)).to(sums.dtype))
    if sums is not out:
        out += sums.to(out.dtype)


def to_frames(batch: EventBatch, sensor_size: SensorSize | None, windows: Windows, counts: Counts) -> torch.Tensor:
    """Frames of shape (B, T, P, H, W), padded at the end of the time axis."""
    if sensor_size is None:
        raise EventError("The frames of a batch have one size, so they need a sensor_size.")
    events, (dtype, clip), polarities = _admit(batch, sensor_size), counts, sensor_size[2]
    starts, stops = _bounds(batch, events, windows).unbind(-1)
    frames = torch.zeros(
        (*starts.shape, polarities, *events.plane), dtype=getattr(torch, dtype.name), device=batch.device
    )
    sizes, pixels = (stops - starts).flatten(), math.prod(events.plane)
    cells = events.pixel if polarities == 1 else events.pixel + events.p * pixels
    origins = torch.arange(len(sizes), device=batch.device) * (polarities * pixels)
    places, values = _counted(cells, starts.flatten(), sizes, origins, int(sizes.sum()), clip)
    _check_highest(int(values.max()) if len(values) else 0, dtype, frames.dtype)
    _write(frames.view(-1), places, values)
    return frames


def to_voxel_grids(
    batch: EventBatch, sensor_size: SensorSize, bins: int, last_bin: int, into: torch.dtype
) -> torch.Tensor:
    """Grids of shape (B, K, 1, H, W)."""
    events = _admit(batch, sensor_size)
    grids = torch.zeros((len(batch), bins, 1, *events.plane), dtype=held_as(into, batch.device), device=batch.device)
    pixels = math.prod(events.plane)
    span = torch.from_numpy(np.maximum(events.spans[2] - events.spans[1], 1)).to(batch.device)
    pixel = events.sample * (bins * pixels) + events.pixel
    _spread(grids.view(-1), pixel, events.p, events.elapsed, span[events.sample], (pixels, bins, last_bin))
    return grids


class _Admitted(NamedTuple):
    """A batch sorted by time within each sample, and checked against the sensor."""

    sample: torch.Tensor
    elapsed: torch.Tensor  # Since the sample's first event.
    pixel: torch.Tensor
    p: torch.Tensor
    plane: tuple[int, ...]
    spans: np.ndarray  # As `Events.spans`.


def _admit(batch: EventBatch, sensor_size: SensorSize) -> _Admitted:
    sample, t = batch.sample_index, batch.t
    y = torch.zeros_like(batch.x) if batch.y is None else batch.y
    p = torch.where(batch.p == -1, 0, batch.p)
    neighbours = sample[1:] == sample[:-1]
    plane = sensor_size[:1] if batch.y is None else (sensor_size[1], sensor_size[0])
    pixel = y * sensor_size[0] + batch.x
    if len(t) == 0:
        return _Admitted(sample, t, pixel, p, plane, np.zeros((3, len(batch)), np.int64))

    # With one polarity, each sample may have its own value of it.
    channel = torch.cat([p[:1] * 0, (p[1:] != p[:-1]) & neighbours]) if sensor_size[2] == 1 else p
    check_on_sensor(
        Extent(*torch.stack([end for column in (batch.x, y, channel) for end in column.aminmax()]).tolist()),
        sensor_size,
    )
    if ((t[1:] < t[:-1]) & neighbours).any():
        order = t.argsort(stable=True)
        order = order[sample[order].argsort(stable=True)]
        t, pixel, p = t[order], pixel[order], p[order]
    lengths = batch.lengths
    first, last = (t[at.clamp(0, len(t) - 1)] * (lengths > 0) for at in (batch.offsets[:-1], batch.offsets[1:] - 1))
    return _Admitted(sample, t - first[sample], pixel, p, plane, torch.stack([lengths, first, last]).cpu().numpy())


def _bounds(batch: EventBatch, events: _Admitted, windows: Windows) -> torch.Tensor:
    """A (B, T, 2) tensor of ranges in the batch's columns. The edges are those of single samples, by construction."""
    (own, starts), (_, first, last) = windows.edges(events.spans), events.spans
    lengths = np.diff(starts)
    rows, edges = np.repeat(np.arange(len(batch)), lengths), np.zeros((len(batch), lengths.max(), 2), np.int64)
    # Laid end to end, the samples' clocks become one that never steps back, and one search serves all.
    clocks = offsets_of(last - first + 1)
    if windows.over_time:
        own = own.clip(first[rows, None], last[rows, None] + 1) + (clocks[:-1] - first)[rows, None]
    edges[rows, run_indices(lengths * 0, lengths)] = own
    on_device = torch.from_numpy(edges).to(batch.device)
    if not windows.over_time:
        return on_device + batch.offsets[:-1, None, None]
    return torch.searchsorted(events.elapsed + torch.from_numpy(clocks).to(batch.device)[events.sample], on_device)
