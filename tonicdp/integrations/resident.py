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
    return np.linspace(0, length - 1, min(count, length)).astype(int).tolist()


def is_fixed_array(pipe: Pipe) -> bool:
    """Whether the data is a plain array, and the same in every epoch."""
    with watched("probe", globals_too=True) as draws:
        data, again = pipe[0][0], pipe[0][0]
    is_array = isinstance(data, torch.Tensor) or (isinstance(data, np.ndarray) and data.dtype.names is None)
    return is_array and not (draws.own or draws.globally) and describe(data) == describe(again)


def require_room(pipe: Pipe, device: torch.device, max_bytes: int | None, share: float = 1) -> None:
    """Refuse, from the size of a few samples, a pipe of which `share` of the bytes would not fit."""
    sizes = [_size_of(pipe[index][0]) for index in spread_over(len(pipe), _PROBES)]
    needed = share * len(pipe) * sum(sizes) / len(sizes)
    if needed > (room := _USABLE_SHARE * _free_bytes(device) if max_bytes is None else max_bytes):
        raise LimitError(
            f"The split needs about {tqdm.format_sizeof(needed, 'B')} on {device}, and only "
            f"{tqdm.format_sizeof(room, 'B')} of memory is free for it. Use get_dataloader(), or make smaller frames."
        )


def _size_of(data: Any) -> int:
    """The bytes of an array, or of all those of several cameras or a clip."""
    return sum(_size_of(data[key]) for key in keys_of(data)) if is_nested(data) else getattr(data, "nbytes", 0)


def resident(pipe: Pipe, device: torch.device, num_workers: int) -> list[Any] | None:
    """The samples, with their data on `device` in its own type. `None` if any of them draws random numbers."""

    def read(index: int) -> Any:
        with watched("probe", index, globals_too=False) as own_draws:
            sample = pipe[index]
        return None if own_draws.own else sample

    kept, samples = [], in_threads(read, range(len(pipe)), num_workers)
    with watched("probe", globals_too=True) as draws, contextlib.closing(samples):
        for sample in tqdm(samples, f"Loading onto {device}", len(pipe), leave=False, delay=1, disable=None):
            if sample is None:
                return None
            kept.append(with_item(sample, 0, to_device(torch.as_tensor(sample[0]), device)))
    return None if draws.globally else kept


def best_device() -> torch.device:
    """The accelerator, if there is one."""
    if hasattr(torch, "accelerator") and torch.accelerator.is_available():  # From torch 2.6 on.
        return torch.device(torch.accelerator.current_accelerator() or "cpu")
    return torch.device("cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu")


def _free_bytes(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device.index)[0]
    if not (facts := Path("/proc/meminfo")).exists():
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else float("inf")
    free = [1024 * int(size) for size in re.findall(r"MemAvailable:\s+(\d+)", facts.read_text())]
    if (limit := Path("/sys/fs/cgroup/memory.max")).exists():  # A container's or a batch job's.
        free += map(int, re.findall(r"\d+", limit.read_text()))
    return min(free, default=float("inf"))
