"""Randomness as a pure function of a key, and the generator of the sample being loaded."""

import contextlib
import dataclasses
import hashlib
import random
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

Key = tuple[int | str, ...]

_numpy: Any = np.random  # Its type stubs lack the functions that swap the global generator.


def seed_bytes(key: Key, count: int) -> bytes:
    return hashlib.shake_128("/".join(map(str, key)).encode()).digest(count)


class _KeySeed(np.random.bit_generator.ISeedSequence):
    """Seeds from a hash of the key, several times faster than NumPy's `SeedSequence`."""

    def __init__(self, key: Key) -> None:
        self._key = key

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> np.ndarray:
        word = np.dtype(dtype)
        return np.frombuffer(seed_bytes(self._key, n_words * word.itemsize), word.newbyteorder("<")).astype(word)


def generator(*key: int | str) -> np.random.Generator:
    seed: Any = _KeySeed(key)
    return np.random.Generator(np.random.PCG64(seed))


def random_words(count: int, *key: int | str) -> np.ndarray:
    """Raw 64-bit draws. Unlike its distributions, NumPy keeps these the same in every release."""
    return np.asarray(generator(*key).bit_generator.random_raw(count))


def permutation(length: int, *key: int | str) -> np.ndarray:
    return np.argsort(random_words(length, *key)).astype(np.int64, copy=False)


class _Current(threading.local):
    #: The generator in force, or its key, or a function that gives it. `None` stands for NumPy's global one.
    source: Any = None
    was_asked = False
    #: Whether it was asked for anything but a model's input.
    has_augmented = False
    #: The key of the stretch of a sequence that the sample is part of.
    sequence: Key | None = None


current = _Current()


class drawing_from:
    """Within this context, `rng()` on this thread is the generator of `key`, made only if it is asked for."""

    __slots__ = ("_key", "_outer")

    def __init__(self, *key: int | str) -> None:
        self._key = key

    def __enter__(self) -> None:
        self._outer, current.source = current.source, self._key

    def __exit__(self, *exception: object) -> None:
        current.source = self._outer


@dataclasses.dataclass
class Drawn:
    """Whether code asked for `rng()`, and whether it moved the global generator of Python, NumPy or torch."""

    own: bool = False
    #: As `own`, but without what was drawn within `drawing_input`.
    to_augment: bool = False
    globally: bool = False


@contextlib.contextmanager
def watched(*key: int | str, globals_too: bool) -> Iterator[Drawn]:
    """As `drawing_from`, and says afterwards what was drawn. The global generators are seeded, then put back."""
    draws = Drawn()
    outer = current.was_asked, current.has_augmented
    current.was_asked = current.has_augmented = False
    with drawing_from(*key), _seeded_globals(key, draws) if globals_too else contextlib.nullcontext():
        yield draws
    draws.own = current.was_asked
    draws.to_augment = current.has_augmented
    current.was_asked, current.has_augmented = outer


@contextlib.contextmanager
def drawing_input() -> Iterator[None]:
    """Draws within this context are part of a model's input, as a point cloud's are, and augment nothing."""
    before = current.has_augmented
    yield
    current.has_augmented = before


def global_states() -> tuple[Any, ...]:
    """Values that differ once Python's, NumPy's or torch's global generator was drawn from."""
    numpy_state = _numpy.get_bit_generator().state["state"]
    return (
        random.getstate(),
        [part.tobytes() if isinstance(part, np.ndarray) else part for part in numpy_state.values()],
        torch.get_rng_state().numpy().tobytes(),
    )


@contextlib.contextmanager
def _seeded_globals(key: Key, draws: Drawn) -> Iterator[None]:
    python_state, numpy_generator = random.getstate(), _numpy.get_bit_generator()
    with torch.random.fork_rng(devices=[]):
        seed = random_words(1, "globals", *key).item()
        random.seed(seed)
        torch.default_generator.manual_seed(seed)
        _numpy.set_bit_generator(type(numpy_generator)(seed))
        try:
            before = global_states()
            yield
            draws.globally = global_states() != before
        finally:
            random.setstate(python_state)
            _numpy.set_bit_generator(numpy_generator)


def rng() -> np.random.Generator:
    """The generator that a random transform should draw from.

    Inside a loader it belongs to the sample being loaded, and depends only on the seed, the epoch and
    the sample's position. Anywhere else it follows `np.random.seed`.

    >>> np.random.seed(0); first = rng().random()
    >>> np.random.seed(0); first == rng().random()
    True
    """
    current.was_asked = current.has_augmented = True
    return _generator_in_force()


def fresh_key() -> int:
    """A draw for `drawing_from`. It makes nothing random until that generator is asked for."""
    return int(_generator_in_force().integers(2**62))


def _generator_in_force() -> np.random.Generator:
    source = current.source
    if source is None:
        return np.random.Generator(_numpy.get_bit_generator())
    if not isinstance(source, np.random.Generator):
        source = current.source = source() if callable(source) else generator(*source)
    return source
