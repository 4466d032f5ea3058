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
from tonicdp.transforms.arguments import Along, Checked, Count, Positive, Probability, Share
from tonicdp.transforms.facts import Facts
from tonicdp.transforms.targets import Kinds, described, parts_of


class _Mixture(NamedTuple):
    """The data of a mixed batch, and what each sample was mixed with."""

    x: Any
    #: For each sample, the row that it was mixed with.
    partners: Any
    #: The partner's share of the label: for each sample, or one number for all.
    shares: Any
    #: For each sample, the first frame of the partner's part and the one past its last. `None` stands for all frames.
    pasted_frames: Any = None


class _Mixing(Checked):
    """Base class of the transforms that mix each sample of a batch with another. A subclass defines `_mix`."""

    n_classes: int
    smoothing: float
    batch_first: bool | None

    _is_random = True
    #: The `target_kinds` of the pipe that it is fitted to.
    _pipe_kinds: Kinds = {}

    def _mix(self, x: Any) -> _Mixture | None:
        """Mix the samples along the first axis of `x`, which stays as it is. Return `None` not to mix this time."""
        raise NotImplementedError

    def apply(self, data: Any) -> NoReturn:
        raise self._not_a_batch()

    def apply_sample(self, batch: Any) -> Any:
        x, y, *others = batch
        if not isinstance(y, torch.Tensor) or y.ndim == 0:
            raise self._not_a_batch()
        for part in parts_of((x, None, *others), self._pipe_kinds, is_batch=True):
            if part.kind is not None:
                raise self._cannot_mix(part.key)
        layout = self._layout()
        is_time_first = isinstance(x, torch.Tensor) and not layout.batch_first
        if is_time_first:
            x = x.movedim(1, 0)
        x = self._validated(x, len(y))
        labels = self._soft_labels(y)

        mixture = self._mix(x)
        if mixture is not None:
            partners = beside(y, mixture.partners)
            shares = beside(y, mixture.shares, torch.float32).expand(len(y))
            x = mixture.x
            labels = torch.lerp(labels, labels[partners], shares[:, None])
            if layout.lengths_at is not None:
                lengths = _mixed_lengths(mixture, batch[layout.lengths_at], partners, shares)
                batch = with_item(batch, layout.lengths_at, lengths)

        if is_time_first:
            x = x.movedim(0, 1).contiguous()
        return with_item(with_item(batch, 0, x), 1, labels)

    def _layout(self) -> Layout:
        """Return the loader's layout or, outside a loader, the one that `batch_first` says."""
        layout = batch_layout.get()
        if layout is None:
            return Layout(batch_first=self.batch_first is not False)
        if self.batch_first not in (None, layout.batch_first):
            raise ValueError(
                f"{type(self).__name__} and its loader disagree on batch_first. Set it on the loader alone."
            )
        return layout

    def _fitted_to(self, facts: Facts) -> Self:
        if not facts.target_kinds:
            return self
        for key, kind in facts.target_kinds.items():
            if kind is not None:
                raise self._cannot_mix(key)
        return self._but(_pipe_kinds=facts.target_kinds)

    def _not_a_batch(self) -> TypeError:
        return TypeError(
            f"{type(self).__name__} mixes a whole batch of (x, labels). Pass it to the Loader as batch_transform=."
        )

    def _cannot_mix(self, key: str | int) -> ValueError:
        return ValueError(
            f"{type(self).__name__} mixes the labels of classes, and cannot mix {described(key)} to match the data. "
            f"Leave that out of the sample or, if it stays as it is, declare the pipe's target_kinds={{{key!r}: None}}."
        )

    def _may_change_labels(self) -> bool:
        return True

    def _validated(self, x: Any, n_labels: int) -> Any:
        """Return the data as `_mix` takes it, or raise if it cannot be mixed."""
        if not isinstance(x, torch.Tensor):
            remedy = 'Map ToFrame over the pipe, or use CutMix(along="events").'
            raise TypeError(f"{type(self).__name__} mixes a tensor of frames, not {type(x).__name__}. {remedy}")
        if x.ndim < 2 or len(x) != n_labels:
            raise ValueError(f"There are {n_labels} labels for {len(x)} samples. Check batch_first.")
        return x

    def _soft_labels(self, y: torch.Tensor) -> torch.Tensor:
        """Return the labels as smoothed probabilities, of shape (B, n_classes)."""
        count = self.n_classes
        if y.ndim == 1 and not y.is_floating_point():
            # A look at a GPU's labels would wait for it.
            if y.is_cpu and not 0 <= y.min() <= y.max() < count:
                raise ValueError(f"With n_classes={count}, the labels run from 0 to {count - 1}, not {y.tolist()}.")
            y = y[:, None] == torch.arange(count, device=y.device)
        elif y.shape[1:] != (count,):
            raise ValueError(f"The labels must be integers, or of shape (B, {count}), not {y.dtype} {tuple(y.shape)}.")
        return y.float() * (1 - self.smoothing) + self.smoothing / count


def _mixed_lengths(
    mixture: _Mixture, lengths: torch.Tensor, partners: torch.Tensor, shares: torch.Tensor
) -> torch.Tensor:
    """Return each mixed sample's length without padding. It ends with its own frames or with its partner's part."""
    if isinstance(mixture.x, EventBatch):
        return mixture.x.lengths
    partner_ends = torch.where(shares > 0, lengths[partners], 0)
    if mixture.pasted_frames is not None:
        starts, stops = beside(lengths, mixture.pasted_frames).T
        partner_ends = partner_ends.minimum(stops)
        partner_ends = torch.where(partner_ends > starts, partner_ends, 0)  # Otherwise only padding was pasted.
    return lengths.maximum(partner_ends)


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

    n_classes: Count
    alpha: Positive = 0.5
    p: Probability = 0.5
    smoothing: Share = 0.0
    _: KW_ONLY
    batch_first: bool | None = None

    def _validated(self, x: Any, n_labels: int) -> Any:
        x = super()._validated(x, n_labels)
        return x if x.is_floating_point() else x.float()

    def _mix(self, x: torch.Tensor) -> _Mixture | None:
        random = rng()
        if random.random() >= self.p:
            return None
        own_share = float(random.beta(self.alpha, self.alpha))
        mixed = _empty_like(x)
        for row in range(len(x)):  # One pass, where flipping the batch first would make three.
            torch.lerp(x[-1 - row], x[row], own_share, out=mixed[row])
        partners = np.arange(len(x))[::-1].copy()
        return _Mixture(mixed, partners, 1 - own_share)


def _empty_like(x: torch.Tensor) -> torch.Tensor:
    if x.is_cpu and x.dtype == torch.float32:
        # NumPy asks for huge pages, so its fresh memory is several times quicker to write than torch's.
        return torch.from_numpy(np.empty_like(x.numpy()))
    return torch.empty_like(x)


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

    n_classes: Count
    alpha: Positive = 1.0
    p: Probability = 1.0
    smoothing: Share = 0.0
    _: KW_ONLY
    along: Along = "space"
    batch_first: bool | None = None

    def _validated(self, x: Any, n_labels: int) -> Any:
        if self.along == "events":
            if not isinstance(x, EventBatch):
                raise TypeError('CutMix(along="events") takes raw events. Make the representation after it.')
            return x
        x = super()._validated(x, n_labels)
        if self.along == "space" and (x.ndim < 4 or x.shape[-2] == 1):
            raise ValueError(f'Frames of shape {tuple(x.shape[1:])} have no rows to cut a box from. Pass along="time".')
        return x

    def _mix(self, x: Any) -> _Mixture | None:
        random = rng()
        if self.along == "time":
            return self._paste_frames(x, random)
        if random.random() >= self.p:
            return None
        partners = random.permutation(len(x))
        if self.along == "space":
            return self._paste_box(x, partners, random)
        return _paste_events(x, partners, random)

    def _paste_box(self, x: torch.Tensor, partners: np.ndarray, random: np.random.Generator) -> _Mixture:
        height, width = x.shape[-2:]
        scale = math.sqrt(1 - random.beta(self.alpha, self.alpha))
        rows = _random_stretch(height, scale, random)
        columns = _random_stretch(width, scale, random)
        box = x[..., rows, columns][beside(x, partners)]
        mixed = x.clone()
        mixed[..., rows, columns] = box
        return _Mixture(mixed, partners, shares=math.prod(box.shape[-2:]) / (height * width))

    def _paste_frames(self, x: torch.Tensor, random: np.random.Generator) -> _Mixture:
        n_samples, n_frames = x.shape[:2]
        shares = random.beta(self.alpha, self.alpha, n_samples)
        shares[random.random(n_samples) >= self.p] = 0
        lengths = (shares * n_frames).astype(np.int64)
        starts = random.integers(n_frames - lengths + 1)
        pasted_frames = np.stack([starts, starts + lengths], axis=1)
        partners = (np.arange(n_samples) + 1) % n_samples
        mixed = x.clone()
        for row, (start, stop) in enumerate(pasted_frames.tolist()):
            mixed[row, start:stop] = x[partners[row], start:stop]
        return _Mixture(mixed, partners, shares, pasted_frames)


def _random_stretch(side: int, scale: float, random: np.random.Generator) -> slice:
    """Return the share `scale` of a side, around a random middle. The edge may cut it short."""
    middle = int(random.integers(side))
    half = int(side * scale) // 2
    return slice(max(middle - half, 0), min(middle + half, side))


def _paste_events(batch: EventBatch, partners: np.ndarray, random: np.random.Generator) -> _Mixture:
    """Put a run of the partner's events into each recording, in place of its own events of that time."""
    recordings = [sorted_by_time(events) for events in batch.to("cpu")]
    mixed = list(recordings)
    shares = np.zeros(len(batch))
    for row, own in enumerate(recordings):
        other = recordings[partners[row]]
        if len(other) <= 1:
            continue
        count = random.integers(1, len(other))
        start = random.integers(len(other) - count + 1)
        run = other[start : start + count]
        before = own[own["t"] < run["t"][0]]
        after = own[own["t"] > run["t"][-1]]
        mixed[row] = np.concatenate([before, run, after])
        shares[row] = count / len(mixed[row])
    return _Mixture(EventBatch.from_events(mixed).to(batch.device, non_blocking=True), partners, shares)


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

    n_classes: Count
    alpha: Positive = 1.0
    p: Probability = 0.5
    smoothing: Share = 0.0
    _: KW_ONLY
    batch_first: bool | None = None

    def _validated(self, x: Any, n_labels: int) -> Any:
        x = super()._validated(x, n_labels)
        if x.ndim != 5:
            raise ValueError(f"EventMix takes frames of shape (T, P, H, W), not {tuple(x.shape[1:])}.")
        return x

    def _mix(self, x: torch.Tensor) -> _Mixture:
        random = rng()
        n_samples, n_frames, _, height, width = x.shape
        distances = random.integers(1, max(n_samples, 2), n_samples)
        partners = (np.arange(n_samples) + distances) % n_samples
        is_mixed = random.random(n_samples) < self.p
        mixed = x.clone()
        shares = x.new_zeros(n_samples, dtype=torch.float32)
        for row in np.flatnonzero(is_mixed).tolist():
            region = _random_region((n_frames, height, width), random.beta(self.alpha, self.alpha), random)
            mask = beside(x, region)[:, None]  # It is the same for both polarities.
            own = x[row]
            other = x[partners[row]]
            mixed[row] = torch.where(mask, other, own)
            lost = _share_within(own, mask)
            gained = _share_within(other, mask)
            shares[row] = (gained / (1 - lost + gained)).nan_to_num(0)  # An empty sample gives 0 / 0.
        return _Mixture(mixed, partners, shares)


def _share_within(frames: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Return the share of the frames' events that lie within the mask."""
    return (frames * mask).sum(dtype=torch.float32) / frames.sum(dtype=torch.float32)


def _random_region(shape: tuple[int, ...], share: float, random: np.random.Generator) -> np.ndarray:
    """Return a mask of that share of the cells: those where a sum of two to four Gaussian bumps is highest."""
    heights = np.zeros(shape)
    n_bumps = random.integers(2, 5)
    for _ in range(n_bumps):
        bump: Any = random.random()
        for side in shape:
            centre = random.integers(side)
            deviation = max(random.random(), 0.1) * side / 2
            profile = np.exp(-0.5 * ((np.arange(side) - centre) / deviation) ** 2)
            bump = np.multiply.outer(bump, profile)
        heights += bump
    count = int(share * heights.size)
    highest = np.argpartition(-heights.reshape(-1), min(count, heights.size - 1))[:count]
    region = np.zeros(heights.size, bool)
    region[highest] = True
    return region.reshape(shape)
