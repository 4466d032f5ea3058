"""Randomness as a pure function of a key, and the generator of the sample being loaded."""

import contextlib
import dataclasses
import hashlib
import random
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch

Key = tuple[int | str, ...]
Result = TypeVar("Result")

_numpy: Any = np.random  # Its type stubs lack the functions that swap the global generator.
#: Copying it takes less time than making another.
_SHAKE = hashlib.shake_128()


def seed_bytes(key: Key, count: int) -> bytes:
    """Return `count` bytes of a hash of the key."""
    shake = _SHAKE.copy()
    shake.update("/".join(map(str, key)).encode())
    return shake.digest(count)


class _KeySeed(np.random.bit_generator.ISeedSequence):
    """Seeds from a hash of the key, several times faster than NumPy's `SeedSequence`."""

    def __init__(self, key: Key) -> None:
        self._key = key

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> np.ndarray:
        word = np.dtype(dtype)
        return np.frombuffer(seed_bytes(self._key, n_words * word.itemsize), word.newbyteorder("<")).astype(word)


def generator(*key: int | str) -> np.random.Generator:
    """Return a generator whose numbers depend on the key alone."""
    seed: Any = _KeySeed(key)
    return np.random.Generator(np.random.PCG64(seed))


def random_words(count: int, *key: int | str) -> np.ndarray:
    """Return raw 64-bit draws. Unlike its distributions, NumPy keeps these the same in every release."""
    seed: Any = _KeySeed(key)
    return np.random.PCG64(seed).random_raw(count)


def permutation(length: int, *key: int | str) -> np.ndarray:
    """Return a random order that depends on the key alone. Checkpoints rest on it, so it must never change."""
    return random_words(length, *key).argsort().astype(np.int64, copy=False)


#: The step of SplitMix64 (Steele, Lea and Flood, 2014), the generator that compiled steps draw from.
GOLDEN = 0x9E3779B97F4A7C15
# Its constants as arrays, which NumPy takes sooner than scalars.
_STEP = np.array(GOLDEN, np.uint64)
_FACTORS = [np.array(factor, np.uint64) for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)]
_SHIFTS = [np.array(shift, np.uint64) for shift in (30, 27, 31)]

# The columns of `Keys.table`.
KEY = 0  # The key of the sample's next random step.
STATE = 1  # The state of the present step's generator.
HAS_DRAWN = 2  # Whether that step has drawn yet.
SEQUENCE = 3  # The key of the sample's stretch of a sequence, or 0 if it is in none.


def word_of(*key: int | str) -> int:
    """A key as 64 bits."""
    return int.from_bytes(seed_bytes(key, 8), "little")


def words_at(positions: Any, *key: int | str) -> np.ndarray:
    """The keys of the samples at these positions of an epoch: SplitMix64's numbers at those places."""
    words = np.asarray(positions, np.int64).view(np.uint64) * _STEP
    words += np.uint64(word_of(*key))
    words ^= words >> _SHIFTS[0]
    words *= _FACTORS[0]
    words ^= words >> _SHIFTS[1]
    words *= _FACTORS[1]
    words ^= words >> _SHIFTS[2]
    return words


def global_word() -> int:
    """One key from NumPy's global generator."""
    return int(np.random.random() * 2**53)


class Keys:
    """The random state of several samples. Each step that draws takes a sample's next key, and a generator from that.

    So a sample's numbers depend on its first key and on how many steps have drawn before, and on nothing else.
    """

    __slots__ = ("_fill", "_first", "count", "has_sequences", "made")

    def __init__(self, count: int, fill: Callable[[np.ndarray], None], has_sequences: bool = False) -> None:
        """`fill` sets the first keys in a table of zeros. It is called only if something is drawn."""
        self.count = count
        self.has_sequences = has_sequences
        self._fill = fill
        #: The table, or `None` until it is first asked for.
        self.made: np.ndarray | None = None

    @classmethod
    def of(cls, words: Any, sequences: np.ndarray | None = None) -> "Keys":
        """Keys that start from `words`, one for each sample. `sequences` has the keys of the samples' sequences."""

        def fill(table: np.ndarray) -> None:
            table[:, KEY] = words
            if sequences is not None:
                table[:, SEQUENCE] = sequences | np.uint64(1)  # Never 0, which stands for none.

        return cls(len(words), fill, sequences is not None)

    @classmethod
    def fresh(cls, count: int) -> "Keys":
        """Keys that follow from those of the sample being loaded, or else from NumPy's global generator."""
        outer_keys = current.keys
        outer_row = current.row

        def fill(table: np.ndarray) -> None:
            if outer_keys is None:
                table[:, KEY] = np.random.random(count) * 2**53  # As `global_word` for each in turn.
            else:
                table[:, KEY] = words_at(np.arange(count), outer_keys.take(outer_row))

        return cls(count, fill)

    @property
    def table(self) -> np.ndarray:
        """A row for each sample."""
        if self.made is None:
            table = np.empty((self.count, 4), np.uint64)
            table.fill(0)  # `np.zeros` would give up the GIL, and then have to wait for it.
            self._fill(table)
            self._first = table.copy()
            self.made = table
        return self.made

    def afresh(self) -> "Keys":
        """The same keys before their first draw."""
        if self.made is None:
            return Keys(self.count, self._fill, self.has_sequences)
        return Keys(self.count, lambda table: np.copyto(table, self._first), self.has_sequences)

    def take(self, row: int) -> int:
        """Return a sample's next key, and move on to the one after it."""
        key = self.table.item(row, KEY)
        self.table[row, KEY] = (key + GOLDEN) % 2**64
        return key


class _Current(threading.local):
    #: The keys in force, and the row of the sample being loaded. `None` stands for NumPy's global generator.
    keys: Keys | None = None
    row = 0
    #: What `rng()` has given the function that is running, or `_REFUSED`.
    generator: Any = None
    #: Whether anything was drawn from a sample's own generator. `watched` resets and reads this.
    was_asked = False
    #: As `was_asked`, but without what was drawn within `drawing_input`.
    has_augmented = False


current = _Current()
#: In place of a generator, while a step has many samples at once.
_REFUSED = object()


class drawing_with:
    """Within this context, whatever this thread draws follows from one row of `keys`."""

    __slots__ = ("_inner", "_outer")

    def __init__(self, keys: Keys | None, row: int = 0) -> None:
        self._inner = keys, row, None

    def __enter__(self) -> None:
        self._outer = current.keys, current.row, current.generator
        current.keys, current.row, current.generator = self._inner

    def __exit__(self, *exception: object) -> None:
        current.keys, current.row, current.generator = self._outer


def refusing_rng(step: Callable[..., Result], *arguments: Any) -> Result:
    """Call a step that has many samples at once. `rng()` would be none's own generator, so it is refused meanwhile."""
    outer = current.generator
    current.generator = _REFUSED
    try:
        return step(*arguments)
    finally:
        current.generator = outer


def as_one_sample() -> contextlib.AbstractContextManager[None]:
    """A context whose draws follow from one key, as a compiled chain's do. In a loader they do so already."""
    return drawing_with(Keys.fresh(1)) if current.keys is None else _NO_CONTEXT


_NO_CONTEXT = contextlib.nullcontext()


def drawing_from(*key: int | str) -> drawing_with:
    """A context in which whatever this thread draws follows from `key`. The sample stays in its sequence."""
    return _drawing_from(lambda: key)


def drawing_alike(count: int) -> list[drawing_with]:
    """Return contexts that all draw the same numbers, for the streams of one sample.

    They take the sample's next key only if something is drawn. A step that draws nothing takes no key in a batch
    either, and the later steps must get the same keys whichever way it has run.
    """
    outer = drawing_with(current.keys, current.row)
    key: Key | None = None

    def shared_key() -> Key:
        nonlocal key
        if key is None:
            with outer:
                key = ("streams", fresh_key())
        return key

    return [_drawing_from(shared_key) for _ in range(count)]


def _drawing_from(get_key: Callable[[], Key]) -> drawing_with:
    """As `drawing_from`, with a key that is not asked for until the first draw."""
    outer = current.keys
    row = current.row
    has_sequence = outer is not None and outer.has_sequences

    def fill(table: np.ndarray) -> None:
        table[0, KEY] = word_of(*get_key())
        if outer is not None and has_sequence:
            table[0, SEQUENCE] = outer.table[row, SEQUENCE]

    return drawing_with(Keys(1, fill, has_sequence))


@dataclasses.dataclass
class Drawn:
    """Whether code asked for `rng()`, and whether it moved the global generator of Python, NumPy or torch."""

    own: bool = False
    #: As `own`, but without what was drawn within `drawing_input`.
    to_augment: bool = False
    globally: bool = False


@contextlib.contextmanager
def watched(*key: int | str, globals_too: bool) -> Iterator[Drawn]:
    """As `drawing_from`, but it yields a `Drawn`, which is filled in when the context ends.

    With `globals_too`, the global generators are watched as well. They are seeded, and put back afterwards.
    """
    draws = Drawn()
    outer = current.was_asked, current.has_augmented
    current.was_asked = current.has_augmented = False
    seeding = _seeded_globals(key, draws) if globals_too else contextlib.nullcontext()
    with drawing_from(*key), seeding:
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
    """Seed the three global generators for a while, and note in `draws` whether any was drawn from."""
    python_state = random.getstate()
    numpy_generator = _numpy.get_bit_generator()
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
    note_draw()
    if current.generator is _REFUSED:
        raise RuntimeError(
            "This step is handed many samples at once, so tonicdp.rng() would be none's own. Draw from its `draws`, "
            "which has each sample's generator. Within draws.each(function, ...), rng() is each of them in turn."
        )
    if current.keys is None:
        return np.random.Generator(_numpy.get_bit_generator())
    if current.generator is None:
        current.generator = generator(current.keys.take(current.row))
    return current.generator


def note_draw() -> None:
    """Tell `watched` that something was drawn."""
    current.was_asked = current.has_augmented = True


def fresh_key() -> int:
    """Return a new key for `drawing_from`. Unlike `rng`, this does not call `note_draw`."""
    return global_word() if current.keys is None else current.keys.take(current.row)
