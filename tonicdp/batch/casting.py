"""Whether values survive the conversion to a batch's type."""

import functools
import math
from typing import Any

import numpy as np
import torch

#: Above these sizes, half precision gives `inf` and the other types skip whole numbers, which merges times.
#: Whoever asks for a 16-bit type has accepted that it rounds smaller values.
_LIMITS = {torch.float16: 65_504, torch.bfloat16: 2**24, torch.float32: 2**24, torch.float64: 2**53}


@functools.cache
def torch_dtype(dtype: Any) -> torch.dtype:
    """torch's name for a type of NumPy or torch."""
    return dtype if isinstance(dtype, torch.dtype) else getattr(torch, dtype.name)


def fits(values: Any, into: torch.dtype) -> bool:
    """Whether an array or tensor can be converted with no value wrapped around, cut short or rounded too far."""
    own = torch_dtype(values.dtype)
    if _always_fits(own, into) or 0 in values.shape:
        return True
    if isinstance(values, torch.Tensor):
        values = _comparable(values)
    if own.is_floating_point and not into.is_floating_point:
        return _converts_exactly(values, into)
    low, high = _range_of(into)
    if 0 in values.shape or (low <= values.min().item() and values.max().item() <= high):
        return True
    return into.is_floating_point and _converts_exactly(values[(values < low) | (values > high)], into)


@functools.cache
def safe_magnitude(own: np.dtype, into: np.dtype) -> float:
    """Return the magnitude below which a value passes `fits`. `into` is a float type, or holds all of `own`."""
    is_all_safe = _always_fits(torch_dtype(own), torch_dtype(into))
    return math.inf if is_all_safe else float(_LIMITS[torch_dtype(into)])


def require_fit(values: Any, into: torch.dtype) -> None:
    """Refuse an array or tensor that `fits` does not pass."""
    if fits(values, into):
        return
    own = str(torch_dtype(values.dtype)).removeprefix("torch.")
    new = str(into).removeprefix("torch.")
    if into == torch.float16:
        raise ValueError(
            f"Its {own} values above {_LIMITS[into]:,} would become inf in the batch's {new}. Pass a wider dtype, or "
            "limit the counts with ToFrame's clip=."
        )
    if into.is_floating_point:
        raise ValueError(
            f"Its {own} values above {_LIMITS[into]:,} would be rounded in the batch's {new}. Pass dtype=None to keep "
            "the type, or convert the samples yourself. If these are times, TimeAlignment makes them start at 0."
        )
    raise ValueError(f"Its {own} values do not fit the batch's {new}. Pass a wider dtype.")


@functools.cache
def _always_fits(own: torch.dtype, into: torch.dtype) -> bool:
    """Whether every value of the type `own` fits, so that none has to be looked at."""
    if own in (into, torch.bool) or own.is_complex or into.is_complex:
        return True
    if into.is_floating_point and into not in _LIMITS:  # The 8-bit floats round nearly everything, on request.
        return True
    if own.is_floating_point:
        return into.is_floating_point and into != torch.float16 and own != torch.float64
    low, high = _range_of(into)
    return low <= torch.iinfo(own).min and torch.iinfo(own).max <= high


def _range_of(dtype: torch.dtype) -> tuple[int, int]:
    if dtype.is_floating_point:
        return -_LIMITS[dtype], _LIMITS[dtype]
    return (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def _comparable(tensor: torch.Tensor) -> Any:
    """Return the values as NumPy's if they are on the host, as torch cannot compare its unsigned types."""
    tensor = tensor.detach()
    if tensor.is_sparse:
        tensor = tensor.coalesce().values()
    return tensor.numpy() if tensor.is_cpu and tensor.dtype != torch.bfloat16 else tensor


def _converts_exactly(values: Any, into: torch.dtype) -> bool:
    if isinstance(values, torch.Tensor):
        return torch.equal(values.to(into).to(values.dtype), values)
    tensor = torch.from_numpy(values.astype(values.dtype.newbyteorder("="), order="C"))
    return np.array_equal(tensor.to(into).to(tensor.dtype).numpy(), values)  # torch 2.3 cannot compare uint32.
