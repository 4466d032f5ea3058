"""Randomness as a pure function of a key, and the generator of the sample being loaded."""

import hashlib
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

Key = tuple[int | str, ...]


class _KeySeed(np.random.bit_generator.ISeedSequence):
    """Seeds from a hash of the key, several times faster than NumPy's `SeedSequence`."""

    def __init__(self, key: Key) -> None:
        self._text = "/".join(map(str, key)).encode()

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> np.ndarray:
        word = np.dtype(dtype)
        digest = hashlib.shake_128(self._text).digest(n_words * word.itemsize)
        return np.frombuffer(digest, word.newbyteorder("<")).astype(word)


def generator(*key: int | str) -> np.random.Generator:
    seed: Any = _KeySeed(key)
    return np.random.Generator(np.random.PCG64(seed))


def random_words(count: int, *key: int | str) -> np.ndarray:
    """Raw 64-bit draws. Unlike its distributions, NumPy keeps these the same in every release."""
    return np.asarray(generator(*key).bit_generator.random_raw(count))


def permutation(length: int, *key: int | str) -> np.ndarray:
    return np.argsort(random_words(length, *key)).astype(np.int64, copy=False)


class _Current(threading.local):
    source: Key | np.random.Generator | None = None


_current = _Current()


class drawing_from:
    """Within this context, `rng()` on this thread is the generator of `key`, made only if it is asked for."""

    __slots__ = ("_key", "_outer")

    def __init__(self, *key: int | str) -> None:
        self._key = key

    def __enter__(self) -> None:
        self._outer, _current.source = _current.source, self._key

    def __exit__(self, *exception: object) -> None:
        _current.source = self._outer


def next_each(items: Iterator[Any], keys: Iterable[Key]) -> list[Any]:
    """An item for each key, computed while `rng()` is that key's generator."""
    results = []
    with drawing_from():
        for key in keys:
            _current.source = key
            results.append(next(items))
    return results


def rng() -> np.random.Generator:
    """The generator that a random transform should draw from.

    Inside a loader it belongs to the sample being loaded, and depends only on the seed, the epoch and
    the sample's position. Anywhere else it follows `np.random.seed`.

    >>> np.random.seed(0); first = rng().random()
    >>> np.random.seed(0); first == rng().random()
    True
    """
    source = _current.source
    if source is None:
        return np.random.Generator(np.random.get_bit_generator())  # type: ignore[attr-defined]
    if isinstance(source, tuple):
        source = _current.source = generator(*source)
    return source
