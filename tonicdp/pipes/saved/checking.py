"""Decoding records that cannot be trusted: each has to be laid out as the codec would have written it."""

import collections
import contextlib
import functools
import json
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tonicdp._kernels.checking import are_sound_events
from tonicdp.errors import CorruptFileError, TonicDPError
from tonicdp.pipes.cache.codec import MAX_SPARSE_SIZE, Codec, dtype_from

_OUTLINES_REMEMBERED = 4096


def damaged(name: object, cause: str) -> CorruptFileError:
    return CorruptFileError(f"{name} is damaged: {cause}. Copy the folder again, or save it again.")


@contextlib.contextmanager
def reporting_damage(name: object) -> Iterator[None]:
    """Report whatever goes wrong in parsing as damage. JSON, NumPy and torch each have errors of their own."""
    try:
        yield
    except TonicDPError:
        raise
    except Exception as error:
        raise damaged(name, str(error).rstrip(".") or type(error).__name__) from None


class ForeignCodec(Codec):
    """A codec that lacks the writer's classes. A named tuple whose fields are not known becomes a plain one."""

    def _container(self, name: str) -> Any:
        return super()._container(name) or tuple


@functools.cache
def named_tuple(name: str, fields: tuple[str, ...]) -> type:
    """Return a stand-in for a class of the writer's. Its instances can be sent to another process."""
    kind: Any = collections.namedtuple(name.rpartition(".")[2], fields, rename=True)  # type: ignore[misc]

    def reduce(values: Any) -> tuple[Any, ...]:
        return _named_tuple_of, (name, fields, tuple(values))

    kind.__reduce__ = reduce  # type: ignore[method-assign, assignment]
    return kind


def _named_tuple_of(name: str, fields: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return named_tuple(name, fields)(*values)


class _Claim(NamedTuple):
    """What an outline says of one piece."""

    kind: str
    #: The bytes of a dense array, of an event or of a sparse value, or the size of the array that places lie in.
    size: int = 0


def require_sound(data: Any, start: int, stop: int) -> None:
    """Raise unless the pieces of the record in `data[start:stop]` are what its outline says."""
    pieces = []
    while start < stop:
        size = int.from_bytes(data[start : start + 8], "little")
        start += 8
        if start + size > stop:
            raise ValueError("a piece reaches past the end of its record")
        pieces.append((start, size))
        start += size + -size % 8
    outline_start, outline_bytes = pieces.pop(0)
    claims = _claims_of(data[outline_start : outline_start + outline_bytes])
    if len(claims) != len(pieces):
        raise ValueError(f"its outline names {len(claims)} pieces, and it has {len(pieces)}")

    n_places = 0
    for claim, (start, size) in zip(claims, pieces, strict=True):
        if claim.kind == "events":
            is_sound = are_sound_events(np.frombuffer(data, np.uint8), start, start + size, claim.size)
        elif claim.kind == "places":
            n_places = size // 4
            is_sound = size % 4 == 0 and int(np.frombuffer(data, "<u4", n_places, start).max(initial=0)) < claim.size
        elif claim.kind == "values":
            is_sound = size == n_places * claim.size
        else:
            is_sound = claim.kind == "bytes" or size == claim.size
        if not is_sound:
            raise ValueError(f"a piece of {claim.kind} does not agree with what is stated of it")


@functools.lru_cache(_OUTLINES_REMEMBERED)
def _claims_of(text: bytes) -> list[_Claim]:
    claims: list[_Claim] = []
    _add_claims(json.loads(text), claims)
    return claims


def _add_claims(outline: Any, claims: list[_Claim]) -> None:
    """Append the pieces that `outline` names. They have to be numbered in order, so that each is used once."""
    match outline:
        case None | int() | float() | str():
            pass
        case ["container", str(), *items]:
            for item in items:
                _add_claims(item, claims)
        case ["scalar" | "tensor" | "bfloat16" | "coo", list(inner)]:
            _add_claims(inner, claims)
        case ["bytes" | "bytearray", int(piece)] if piece == len(claims):
            claims.append(_Claim("bytes"))
        case ["events", int(piece), "xytp" | "xtp", int(word_bytes)] if piece == len(claims):
            if word_bytes not in (2, 4, 8):
                raise ValueError(f"its events claim {word_bytes} bytes each")
            claims.append(_Claim("events", word_bytes))
        case ["dense", int(piece), descr, list(shape)] if piece == len(claims):
            dtype = dtype_from(descr)
            if dtype.itemsize == 0 and _size_of(shape) > 1:
                raise ValueError("an array claims items of no bytes")
            claims.append(_Claim("dense values", _size_of(shape) * dtype.itemsize))
        case ["sparse", int(piece), str(descr), list(shape), str(stored)] if piece == len(claims):
            dtype = np.dtype(descr)
            is_plain_number = dtype.kind in "biuf" and dtype.isnative and dtype.itemsize <= 8
            if not is_plain_number or stored not in (dtype.str, "|u1") or not 1 < _size_of(shape) <= MAX_SPARSE_SIZE:
                raise ValueError(f"a sparse array claims the shape {shape} and the types {descr} and {stored}")
            claims.append(_Claim("places", _size_of(shape)))
            claims.append(_Claim("values", np.dtype(stored).itemsize))
        case _:
            raise ValueError(f"its outline holds {str(outline)[:60]}")


def _size_of(shape: list[Any]) -> int:
    if not all(type(side) is int and side >= 0 for side in shape):
        raise ValueError(f"an array claims the shape {shape}")
    return math.prod(shape)
