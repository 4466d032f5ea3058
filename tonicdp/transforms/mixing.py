"""Mixing the samples of a collated batch, and their labels with them."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
import torch

from tonicdp._base.random import rng
from tonicdp._base.tree import with_item
from tonicdp.batch import EventBatch
from tonicdp.batch.layout import Layout, batch_layout
from tonicdp.batch.tensors import beside
from tonicdp.events import sorted_by_time
from tonicdp.transforms.arguments import Along, Checked, Count, Positive, Share
from tonicdp.transforms.facts import Facts
from tonicdp.transforms.targets import Kinds, described, parts_of


class _Mixed(NamedTuple):
    x: Any
    #: The row that each sample is mixed with, and that one's share of the label.
    partners: Any
    shares: Any
    #: How far along the time axis each partner's part reaches, if not all the way.
    reach: Any = None


class _Mixing(Checked):
    n_classes: int
    smoothing: float
    batch_first: bool | None
    _checks = {"n_classes": Count, "alpha": Positive, "p": Share, "smoothing": Share}
    _is_random = True
    #: The `target_kinds` of the pipe that it is fitted to.
    _pipe_kinds: Kinds = {}

    def _mixed(self, x: Any) -> _Mixed | None:
        """`x` has its samples along the first axis, and stays as it is. `None` if they are not mixed this time."""
        raise NotImplementedError

    def apply(self, data: Any) -> NoReturn:
        raise TypeError(
            f"{type(self).__name__} mixes a whole batch of (x, labels). Pass it to the Loader as batch_transform=."
        )

    def apply_sample(self, batch: Any) -> Any:
        x, y, layout = batch[0], batch[1], batch_layout.get()
        if not isinstance(y, torch.Tensor) or y.ndim == 0:
            self.apply(x)
        for part in parts_of((x, None, *batch[2:]), self._pipe_kinds, is_batch=True):
            if part.kind is not None:
                raise self._cannot_mix(part.key)
        if layout is not None and self.batch_first not in (None, layout.batch_first):
            raise ValueError(
                f"{type(self).__name__} and its loader disagree on batch_first. Set it on the loader alone."
            )
        layout = layout or Layout(self.batch_first is not False)
        axis = 0 if layout.batch_first or not isinstance(x, torch.Tensor) else 1
        rows, labels = self._admitted(x.movedim(axis, 0) if axis else x, len(y)), self._soft(y)
        if (mixed := self._mixed(rows)) is not None:
            partners = beside(y, mixed.partners)
            shares = beside(y, mixed.shares, torch.float32).expand(len(y))
            rows, labels = mixed.x, torch.lerp(labels, labels[partners], shares[:, None])
            if (at := layout.lengths_at) is not None:
                batch = with_item(batch, at, _lengths(mixed, batch[at], partners, shares))
        return with_item(with_item(batch, 0, rows.movedim(0, axis).contiguous() if axis else rows), 1, labels)

    def _fitted_to(self, facts: Facts) -> Self:
        for key, kind in facts.target_kinds.items():
            if kind is not None:
                raise self._cannot_mix(key)
        return self._but(_pipe_kinds=facts.target_kinds) if facts.target_kinds else self

    def _cannot_mix(self, key: str | int) -> ValueError:
        return ValueError(
            f"{type(self).__name__} mixes the labels of classes, and cannot mix {described(key)} to match the data. "
            f"Leave that out of the sample or, if it stays as it is, declare the pipe's target_kinds={{{key!r}: None}}."
        )

    def _may_change_labels(self) -> bool:
        return True

    def _admitted(self, x: Any, count: int) -> Any:
        if not isinstance(x, torch.Tensor):
            remedy = 'Map ToFrame over the pipe, or use CutMix(along="events").'
            raise TypeError(f"{type(self).__name__} mixes a tensor of frames, not {type(x).__name__}. {remedy}")
        if x.ndim < 2 or len(x) != count:
            raise ValueError(f"There are {count} labels for {len(x)} samples. Check batch_first.")
        return x

    def _soft(self, y: torch.Tensor) -> torch.Tensor:
        count = self._arguments["n_classes"]
        if y.ndim == 1 and not y.is_floating_point():
            if y.is_cpu and not 0 <= y.min() <= y.max() < count:  # A look at a GPU's labels would wait for it.
                raise ValueError(f"With n_classes={count}, the labels run from 0 to {count - 1}, not {y.tolist()}.")
            y = y[:, None] == torch.arange(count, device=y.device)
        elif y.shape[1:] != (count,):
            raise ValueError(f"The labels must be integers, or of shape (B, {count}), not {y.dtype} {tuple(y.shape)}.")
        return y.float() * (1 - self.smoothing) + self.smoothing / count


def _lengths(mixed: _Mixed, lengths: torch.Tensor, partners: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
    if isinstance(mixed.x, EventBatch):
        return mixed.x.lengths
    others = lengths[partners] * (shares > 0)
    if mixed.reach is not None:
        starts, stops = beside(lengths, mixed.reach).T
        others = others.minimum(stops) * (others.minimum(stops) > starts)
    return lengths.maximum(others)


@dataclass(frozen=True)
class MixUp(_Mixing):
    """Blend a batch with itself in reverse order, by one weight (Zhang and others, 2018). For `batch_transform`.

    It returns float data, and float32 targets of shape (B, n_classes), which torch's cross-entropy takes.

    Args:
        n_classes: The number of classes.
        alpha: The weight is drawn from Beta(alpha, alpha).
        p: The probability that a batch is mixed.
        smoothing: The share of each label that is spread evenly over all classes.
        batch_first: Needed only outside a loader, for data of shape (T, B, ...).

    >>> x, y = MixUp(3, p=1)((torch.ones(2, 5, 4), torch.tensor([0, 2])))
    >>> y.shape, y.sum(1)
    (torch.Size([2, 3]), tensor([1., 1.]))
    """

    n_classes: int
    alpha: float = 0.5
    p: float = 0.5
    smoothing: float = 0.0
    _: KW_ONLY
    batch_first: bool | None = None

    def _admitted(self, x: Any, count: int) -> Any:
        return x if super()._admitted(x, count).is_floating_point() else x.float()

    def _mixed(self, x: torch.Tensor) -> _Mixed | None:
        if not (random := rng()).random() < self.p:
            return None
        own, mixed = float(random.beta(self.alpha, self.alpha)), _empty_like(x)
        for row in range(len(x)):  # One pass, where flipping the batch first would make three.
            torch.lerp(x[-1 - row], x[row], own, out=mixed[row])
        return _Mixed(mixed, np.arange(len(x))[::-1].copy(), 1 - own)


def _empty_like(x: torch.Tensor) -> torch.Tensor:
    """NumPy asks for huge pages, so its fresh memory is several times quicker to write than torch's."""
    is_plain = x.is_cpu and x.dtype == torch.float32
    return torch.from_numpy(np.empty_like(x.numpy())) if is_plain else torch.empty_like(x)


@dataclass(frozen=True)
class CutMix(_Mixing):
    """Paste a part of another sample into each one (Yun and others, 2019). For `batch_transform`.

    It returns float32 targets of shape (B, n_classes), in which the other sample has the share that it was given.

    Args:
        n_classes: The number of classes.
        alpha: The part's size is drawn from Beta(alpha, alpha), or uniformly for events.
        p: The probability that a batch is mixed or, along time, that a sample is.
        smoothing: The share of each label that is spread evenly over all classes.
        along: `"space"` pastes one box into every frame. `"time"` pastes a run of the next sample's frames, as
            SNN-delays does. `"events"` takes an `EventBatch` and pastes a run of events, as Event-SSM does.
        batch_first: Needed only outside a loader, for data of shape (T, B, ...).

    >>> x, y = CutMix(3)((torch.ones(2, 5, 2, 8, 8), torch.tensor([0, 2])))
    >>> y.shape, y.sum(1)
    (torch.Size([2, 3]), tensor([1., 1.]))
    """

    n_classes: int
    alpha: float = 1.0
    p: float = 1.0
    smoothing: float = 0.0
    _: KW_ONLY
    along: str = "space"
    batch_first: bool | None = None
    _checks = _Mixing._checks | {"along": Along}

    def _admitted(self, x: Any, count: int) -> Any:
        if self.along == "events":
            if not isinstance(x, EventBatch):
                raise TypeError('CutMix(along="events") takes raw events. Make the representation after it.')
            return x
        super()._admitted(x, count)
        if self.along == "space" and (x.ndim < 4 or x.shape[-2] == 1):
            raise ValueError(f'Frames of shape {tuple(x.shape[1:])} have no rows to cut a box from. Pass along="time".')
        return x

    def _mixed(self, x: Any) -> _Mixed | None:
        random = rng()
        if self.along == "time":
            return self._in_time(x, random)
        if not random.random() < self.p:
            return None
        partners = random.permutation(len(x))
        return self._in_space(x, partners, random) if self.along == "space" else _of_events(x, partners, random)

    def _in_space(self, x: torch.Tensor, partners: np.ndarray, random: np.random.Generator) -> _Mixed:
        scale, box = math.sqrt(1 - random.beta(self.alpha, self.alpha)), []
        for side in x.shape[-2:]:
            middle, half = int(random.integers(side)), int(side * scale) // 2
            box.append(slice(max(middle - half, 0), min(middle + half, side)))
        mixed = x.clone()
        mixed[..., box[0], box[1]] = part = x[..., box[0], box[1]][beside(x, partners)]
        return _Mixed(mixed, partners, math.prod(part.shape[-2:]) / math.prod(x.shape[-2:]))

    def _in_time(self, x: torch.Tensor, random: np.random.Generator) -> _Mixed:
        count, steps, mixed = len(x), x.shape[1], x.clone()
        shares = random.beta(self.alpha, self.alpha, count) * (random.random(count) < self.p)
        lengths = (shares * steps).astype(np.int64)
        starts, partners = random.integers(steps - lengths + 1), (np.arange(count) + 1) % count
        reach = np.stack([starts, starts + lengths], 1)
        for row, (start, stop) in enumerate(reach.tolist()):
            mixed[row, start:stop] = x[partners[row], start:stop]
        return _Mixed(mixed, partners, shares, reach)


def _of_events(batch: EventBatch, partners: np.ndarray, random: np.random.Generator) -> _Mixed:
    recordings = list(map(sorted_by_time, batch.to("cpu")))
    mixed, shares = list(recordings), np.zeros(len(batch))
    for row, (own, other) in enumerate(zip(recordings, map(recordings.__getitem__, partners), strict=True)):
        if len(other) > 1:
            count = random.integers(1, len(other))
            run = other[random.integers(len(other) - count + 1) :][:count]
            mixed[row] = np.concatenate([own[own["t"] < run["t"][0]], run, own[own["t"] > run["t"][-1]]])
            shares[row] = count / len(mixed[row])
    return _Mixed(EventBatch.from_events(mixed).to(batch.device, non_blocking=True), partners, shares)


@dataclass(frozen=True)
class EventMix(_Mixing):
    """Paste a smooth random region of time and space from another sample (Shen, Zhao and Zeng, 2023).

    It is for `batch_transform`, and takes frames of shape (T, P, H, W). It returns float32 targets of shape
    (B, n_classes), which are weighed by how many of each sample's events remain.

    Args:
        n_classes: The number of classes.
        alpha: The region's share of the cells is drawn from Beta(alpha, alpha).
        p: The probability that a sample is mixed, with another of its batch.
        smoothing: The share of each label that is spread evenly over all classes.
        batch_first: Needed only outside a loader, for data of shape (T, B, ...).

    >>> x, y = EventMix(3, p=1)((torch.ones(2, 5, 2, 8, 8), torch.tensor([0, 2])))
    >>> y.shape, y.sum(1)
    (torch.Size([2, 3]), tensor([1., 1.]))
    """

    n_classes: int
    alpha: float = 1.0
    p: float = 0.5
    smoothing: float = 0.0
    _: KW_ONLY
    batch_first: bool | None = None

    def _admitted(self, x: Any, count: int) -> Any:
        if super()._admitted(x, count).ndim != 5:
            raise ValueError(f"EventMix takes frames of shape (T, P, H, W), not {tuple(x.shape[1:])}.")
        return x

    def _mixed(self, x: torch.Tensor) -> _Mixed:
        random, count, mixed = rng(), len(x), x.clone()
        partners = (np.arange(count) + random.integers(1, max(count, 2), count)) % count
        shares = x.new_zeros(count, dtype=torch.float32)
        for row in np.flatnonzero(random.random(count) < self.p).tolist():
            region = _region((x.shape[1], *x.shape[3:]), random.beta(self.alpha, self.alpha), random)
            mask, own, other = beside(x, region)[:, None], x[row], x[partners[row]]
            mixed[row] = torch.where(mask, other, own)
            lost, gained = (
                (each * mask).sum(dtype=torch.float32) / each.sum(dtype=torch.float32) for each in (own, other)
            )
            shares[row] = (gained / (1 - lost + gained)).nan_to_num(0)  # An empty sample gives 0 / 0.
        return _Mixed(mixed, partners, shares)


def _region(shape: tuple[int, ...], share: float, random: np.random.Generator) -> np.ndarray:
    """That share of the cells, where a sum of two to four Gaussian bumps is highest."""
    heights = np.zeros(shape)
    for _ in range(random.integers(2, 5)):
        bump: Any = random.random()
        for side in shape:
            centre, deviation = random.integers(side), max(random.random(), 0.1) * side / 2
            bump = np.multiply.outer(bump, np.exp(-0.5 * ((np.arange(side) - centre) / deviation) ** 2))
        heights += bump
    region, count = np.zeros(heights.size, bool), int(share * heights.size)
    region[np.argpartition(-heights.reshape(-1), min(count, heights.size - 1))[:count]] = True
    return region.reshape(shape)
