"""Keeping a whole pipe's samples on a device."""

import contextlib
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from tonicdp._base.prefetch import in_threads
from tonicdp._base.random import watched
from tonicdp._base.tree import is_nested, keys_of, with_item
from tonicdp.errors import LimitError
from tonicdp.loading.devices import to_device
from tonicdp.pipes import Pipe
from tonicdp.pipes.cache.key import describe

_PROBES = 16
_USABLE_SHARE = 0.9


def spread_over(length: int, count: int) -> list[int]:
    """Return at most `count` indices that are evenly spread over `length`."""
    return np.linspace(0, length - 1, min(count, length)).astype(int).tolist()


def is_fixed_array(pipe: Pipe) -> bool:
    """Whether the data is a plain array, and the same in every epoch."""
    with watched("probe", globals_too=True) as draws:
        data = pipe[0][0]
        again = pipe[0][0]
    is_array = isinstance(data, torch.Tensor) or (isinstance(data, np.ndarray) and data.dtype.names is None)
    is_random = draws.own or draws.globally
    return is_array and not is_random and describe(data) == describe(again)


def require_room(pipe: Pipe, device: torch.device, max_bytes: int | None, share: float = 1) -> None:
    """Refuse, from the size of a few samples, a pipe of which `share` of the bytes would not fit."""
    sizes = [_size_of(pipe[index][0]) for index in spread_over(len(pipe), _PROBES)]
    needed = share * len(pipe) * sum(sizes) / len(sizes)
    room = _USABLE_SHARE * _free_bytes(device) if max_bytes is None else max_bytes
    if needed > room:
        raise LimitError(
            f"The split needs about {tqdm.format_sizeof(needed, 'B')} on {device}, and only "
            f"{tqdm.format_sizeof(room, 'B')} of memory is free for it. Use get_dataloader(), or make smaller frames."
        )


def _size_of(data: Any) -> int:
    """Return the bytes of an array, or of all those of several cameras or a clip."""
    if is_nested(data):
        return sum(_size_of(data[key]) for key in keys_of(data))
    return getattr(data, "nbytes", 0)


def resident(pipe: Pipe, device: torch.device, num_workers: int) -> list[Any] | None:
    """Return the samples, with their data on `device` in its own type, or `None` if any draws random numbers."""

    def read(index: int) -> Any:
        with watched("probe", index, globals_too=False) as own_draws:
            sample = pipe[index]
        return None if own_draws.own else sample

    kept = []
    samples = in_threads(read, range(len(pipe)), num_workers)
    with watched("probe", globals_too=True) as draws, contextlib.closing(samples):
        for sample in tqdm(samples, f"Loading onto {device}", len(pipe), leave=False, delay=1, disable=None):
            if sample is None:
                return None
            data = to_device(torch.as_tensor(sample[0]), device)
            kept.append(with_item(sample, 0, data))
    return None if draws.globally else kept


def best_device() -> torch.device:
    """Return the accelerator if there is one, and otherwise the CPU."""
    if hasattr(torch, "accelerator") and torch.accelerator.is_available():  # From torch 2.6 on.
        return torch.device(torch.accelerator.current_accelerator() or "cpu")
    if torch.cuda.is_available():
        return torch.device("cuda")
    if torch.backends.mps.is_available():
        return torch.device("mps")
    return torch.device("cpu")


def _free_bytes(device: torch.device) -> float:
    """Return the free memory of a CUDA device, or else of the host. It is infinite if the system does not say."""
    if device.type == "cuda":
        free, _ = torch.cuda.mem_get_info(device.index)
        return free

    meminfo = Path("/proc/meminfo")
    if not meminfo.exists():
        if hasattr(os, "sysconf"):
            return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return float("inf")

    limits = [1024 * int(kibibytes) for kibibytes in re.findall(r"MemAvailable:\s+(\d+)", meminfo.read_text())]
    cgroup_limit = Path("/sys/fs/cgroup/memory.max")  # A container's or a batch job's. It may say "max".
    if cgroup_limit.exists():
        limits += [int(size) for size in re.findall(r"\d+", cgroup_limit.read_text())]
    return min(limits, default=float("inf"))
