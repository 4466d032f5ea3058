"""Getting a batch onto a device."""

import collections
import contextlib
import dataclasses
import functools
import threading
import warnings
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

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
        """Draw the frames on `device`, and return them."""

        def send(array: np.ndarray) -> torch.Tensor:
            return sent(torch.from_numpy(array), device, non_blocking)

        batch = torch.zeros(self.shape, dtype=held_as(self.dtype, device), device=device)
        for scatter in self.scatters:
            scatter(batch.view(-1), send)
        if not self.batch_first:
            batch = batch.transpose(0, 1).contiguous()
        return by_member(batch, self.members, self.batch_first)


def is_accelerator(device: torch.device | None) -> bool:
    """Whether `device` is anything but the CPU. Frames are then drawn there."""
    return device is not None and device.type != "cpu"


def resolve_device(device: torch.device | str) -> torch.device:
    """Return the device, with "cuda" fixed to the GPU that this thread has chosen.

    Each thread starts on GPU 0, so that one is no choice yet.
    """
    device = torch.device(device)
    if device == torch.device("cuda") and torch.cuda.is_initialized() and torch.cuda.current_device() != 0:
        return torch.device("cuda", torch.cuda.current_device())
    return device


def is_same_device(one: torch.device, other: torch.device) -> bool:
    """Whether two devices can be the same. One without an index matches any of its type."""
    return one.type == other.type and (one.index == other.index or None in (one.index, other.index))


def pinned(batch: Any) -> Any:
    """Pin each tensor on the host, and each other object that has a `pin_memory`."""

    def pin(leaf: Any, path: Any) -> Any:
        if hasattr(leaf, "pin_memory") and getattr(leaf, "is_cpu", True):
            return leaf.pin_memory()
        return leaf

    def is_branch(value: Any) -> bool:
        return tree.is_nested(value) and not hasattr(value, "pin_memory")

    return tree.map_leaves(pin, batch, is_branch)


def _training_gpu() -> torch.device:
    """Return the GPU that "cuda" stands for.

    A background thread cannot see the main thread's choice, but it can see where the model is.
    """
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
        if not _moves_itself(leaf):
            return leaf
        result = leaf.to(device)
        return leaf if result is None else result  # Some objects move in place.

    return tree.map_leaves(moved, batch, _is_branch)


def _moves_itself(value: Any) -> bool:
    return callable(getattr(type(value), "to", None))


def _is_branch(value: Any) -> bool:
    return tree.is_nested(value) and not _moves_itself(value)


def on_device(
    batches: Generator[Any, None, None], device: torch.device, ahead: bool = True
) -> Generator[Any, None, None]:
    """Yield the batches on `device`. For CUDA, with `ahead`, the next is on its way while this one is in use.

    Every call to CUDA is made by the consumer's thread, as it asks for a batch. A call from any other thread, such as
    one that pins memory, would break the capture of a CUDA graph within the training step.
    """
    with contextlib.closing(batches):
        if device.type != "cuda":
            for batch in batches:
                yield to_device(batch, device)
            return

        gpu = _training_gpu() if device.index is None else device
        send = functools.partial(_send, _side_stream(gpu))
        # Unlike a loop's variable, `map` lets go of the host's batch as soon as it is sent.
        transfers: Iterator[_Transfer] = map(send, batches)
        if ahead:
            transfers = _one_ahead(transfers)
        for transfer in transfers:
            yield _receive(gpu, transfer)


def _one_ahead(items: Iterator[Any]) -> Iterator[Any]:
    """Yield each item once the next has been made. An error in making that is raised only after this one."""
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


class _Transfer(NamedTuple):
    """A batch on its way to a GPU."""

    batch: Any
    #: The leaves of the batch that were made on the side stream.
    sent_leaves: list[Any]
    #: The CUDA event at which they are complete.
    complete: Any


def _send(stream: Any, batch: Any) -> _Transfer:
    """Start to copy a batch to the GPU, on `stream`.

    A stream is safe only for tensors that we can see and that no other is writing, so the rest wait for `_receive`.
    """
    sent_leaves = []

    def moved(leaf: Any, path: Any) -> Any:
        result: Any
        if isinstance(leaf, DeferredFrames) or (isinstance(leaf, EventBatch) and leaf.t.is_cpu):
            result = leaf.to(stream.device, non_blocking=True)
        elif type(leaf) is torch.Tensor and leaf.is_cpu and leaf.layout == torch.strided and not leaf.requires_grad:
            result = sent(leaf, stream.device, non_blocking=True)
        else:
            return leaf
        sent_leaves.append(result)
        return result

    with torch.cuda.device(stream.device), torch.cuda.stream(stream):
        batch = tree.map_leaves(moved, batch, _is_branch)
        return _Transfer(batch, sent_leaves, stream.record_event())


def _receive(gpu: torch.device, transfer: _Transfer) -> Any:
    """Return the batch, ready for the training stream. The GPU waits for the copies, and the host does not."""
    stream = torch.cuda.current_stream(gpu)
    stream.wait_event(transfer.complete)

    def keep_until_trained_on(tensor: torch.Tensor | None, path: Any) -> None:
        if tensor is not None:
            tensor.record_stream(stream)

    tensors = [vars(leaf) if isinstance(leaf, EventBatch) else leaf for leaf in transfer.sent_leaves]
    tree.map_leaves(keep_until_trained_on, tensors)
    return to_device(transfer.batch, gpu)
