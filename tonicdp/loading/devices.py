"""Getting a batch onto a device."""

import collections
import contextlib
import dataclasses
import functools
import threading
import warnings
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
import torch

from tonicdp._base import tree
from tonicdp.batch import EventBatch
from tonicdp.batch.drawing import DeviceScatter
from tonicdp.batch.tensors import held_as, sent
from tonicdp.loading.collation.stacking import by_member


@dataclasses.dataclass(frozen=True)
class DeferredFrames:
    """Frames of shape (B, T, ...) that are drawn once they are on the device."""

    scatters: list[DeviceScatter]
    shape: tuple[int, ...]
    dtype: torch.dtype
    batch_first: bool
    members: int | None

    def to(self, device: torch.device, non_blocking: bool = False) -> torch.Tensor:
        def send(array: np.ndarray) -> torch.Tensor:
            return sent(torch.from_numpy(array), device, non_blocking)

        batch = torch.zeros(self.shape, dtype=held_as(self.dtype, device), device=device)
        for scatter in self.scatters:
            scatter(batch.view(-1), send)
        return by_member(
            batch if self.batch_first else batch.transpose(0, 1).contiguous(), self.members, self.batch_first
        )


def draws_on(device: torch.device | None) -> bool:
    return device is not None and device.type != "cpu"


def resolved(device: torch.device | str) -> torch.device:
    """Fix "cuda" to the GPU that this thread has chosen. Each thread starts on GPU 0, so that one is no choice yet."""
    device = torch.device(device)
    if device == torch.device("cuda") and torch.cuda.is_initialized() and torch.cuda.current_device():
        return torch.device("cuda", torch.cuda.current_device())
    return device


def is_same_device(one: torch.device, other: torch.device) -> bool:
    return one.type == other.type and (one.index == other.index or None in (one.index, other.index))


def pinned(batch: Any) -> Any:
    """Pin each tensor on the host, and each other object that has a `pin_memory`."""

    def pin(leaf: Any, path: Any) -> Any:
        return leaf.pin_memory() if hasattr(leaf, "pin_memory") and getattr(leaf, "is_cpu", True) else leaf

    return tree.map_leaves(pin, batch, lambda value: tree.is_nested(value) and not hasattr(value, "pin_memory"))


def _training_gpu() -> torch.device:
    """A background thread cannot see the main thread's choice, but it can see where the model is."""
    index = torch.cuda.current_device()
    if index == 0 and threading.current_thread() is not threading.main_thread():
        used = [gpu for gpu in range(torch.cuda.device_count()) if torch.cuda.memory_reserved(gpu)]
        if len(used) == 1:
            index = used[0]
        elif torch.cuda.device_count() > 1:
            warnings.warn(
                'This thread has chosen no GPU, so it uses GPU 0. Pass one, as in device="cuda:0".', stacklevel=1
            )
    return torch.device("cuda", index)


def to_device(batch: Any, device: torch.device | str) -> Any:
    """Move each tensor, and each other object that has a `to`."""

    def moved(leaf: Any, path: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return sent(leaf, torch.device(device))
        there = leaf.to(device) if _moves_itself(leaf) else None
        return leaf if there is None else there

    return tree.map_leaves(moved, batch, _is_branch)


def _moves_itself(value: Any) -> bool:
    return callable(getattr(type(value), "to", None))


def _is_branch(value: Any) -> bool:
    return tree.is_nested(value) and not _moves_itself(value)


def arriving(
    batches: Generator[Any, None, None], device: torch.device, ahead: bool = True
) -> Generator[Any, None, None]:
    """The batches on `device`. For CUDA, with `ahead`, the next is on its way while this one is in use.

    Every call to CUDA is made by the consumer's thread, as it asks for a batch. A call from any other thread, such as
    one that pins memory, would break the capture of a CUDA graph within the training step.
    """
    with contextlib.closing(batches):
        if device.type != "cuda":
            yield from (to_device(batch, device) for batch in batches)
            return
        gpu = _training_gpu() if device.index is None else device
        parcels = map(functools.partial(_send, _side_stream(gpu)), batches)
        yield from (_receive(gpu, *parcel) for parcel in (_one_ahead(parcels) if ahead else parcels))


def _one_ahead(items: Iterator[Any]) -> Iterator[Any]:
    """Each item once the next has been made. An error in making that is due only after this one."""
    waiting: collections.deque[Any] = collections.deque()
    try:
        for item in items:
            waiting.append(item)
            if len(waiting) > 1:
                yield waiting.popleft()
    except Exception:
        yield from waiting
        raise
    yield from waiting


@functools.cache  # torch keeps freed memory for each stream, so a new one in each epoch would pile it up.
def _side_stream(gpu: torch.device) -> Any:
    return torch.cuda.Stream(gpu)


def _send(stream: Any, batch: Any) -> tuple[Any, list[Any], Any]:
    """The batch under way, the leaves that were made on `stream`, and the event at which they are complete.

    A stream is safe only for tensors that we can see and that no other is writing, so the rest wait for `_receive`.
    """
    made = []

    def moved(leaf: Any, path: Any) -> Any:
        if isinstance(leaf, DeferredFrames) or (isinstance(leaf, EventBatch) and leaf.t.is_cpu):
            made.append(leaf.to(stream.device, non_blocking=True))
        elif type(leaf) is torch.Tensor and leaf.is_cpu and leaf.layout == torch.strided and not leaf.requires_grad:
            made.append(sent(leaf, stream.device, non_blocking=True))
        else:
            return leaf
        return made[-1]

    with torch.cuda.device(stream.device), torch.cuda.stream(stream):
        return tree.map_leaves(moved, batch, _is_branch), made, stream.record_event()


def _receive(gpu: torch.device, batch: Any, made: list[Any], complete: Any) -> Any:
    """The GPU waits for the event, and the host does not. `record_stream` keeps the memory until training is done."""
    stream = torch.cuda.current_stream(gpu)
    stream.wait_event(complete)
    tensors = [vars(leaf) if isinstance(leaf, EventBatch) else leaf for leaf in made]
    tree.map_leaves(lambda tensor, _: tensor is None or tensor.record_stream(stream), tensors)
    return to_device(batch, gpu)
