"""SplitMix64, and the distributions that are drawn from it. A generator is an array of one word."""

import math

import numpy as np

from tonicdp._base import random
from tonicdp._base.jit import helper, high_product, kernel
from tonicdp._base.random import HAS_DRAWN, KEY, STATE

GOLDEN = np.uint64(random.GOLDEN)

# The ziggurat of Marsaglia and Tsang (2000): 256 layers of equal area under the normal curve.
_TAIL = 3.6541528853610088
_LAYER_AREA = 0.004928673233974658


def _layer_widths() -> np.ndarray:
    widths = [_LAYER_AREA / math.exp(-(_TAIL**2) / 2), _TAIL]
    while len(widths) < 256:
        widths.append(math.sqrt(-2 * math.log(_LAYER_AREA / widths[-1] + math.exp(-(widths[-1] ** 2) / 2))))
    return np.array([*widths, 0])


_WIDTHS = _layer_widths()
_HEIGHTS = np.exp(-(_WIDTHS**2) / 2)


@helper
def mixed(word: np.uint64) -> np.uint64:
    """Scramble a word, by SplitMix64's output function."""
    word = (word ^ word >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ word >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return word ^ word >> np.uint64(31)


@helper
def next_word(rng: np.ndarray) -> np.uint64:
    rng[0] += GOLDEN
    return mixed(rng[0])


@helper
def as_share(word: np.uint64) -> float:
    """Turn a random word into a float from 0 to below 1."""
    return np.int64(word >> np.uint64(11)) * 2.0**-53


@helper
def share(rng: np.ndarray) -> float:
    """Draw a float from 0 to below 1."""
    return as_share(next_word(rng))


@helper
def between(rng: np.ndarray, low: float, high: float) -> float:
    """Draw a float from `low` to below `high`. One value is not drawn, so that its step does not count as random."""
    return low if low == high else low + (high - low) * share(rng)


@helper
def happens(rng: np.ndarray, chance: float) -> bool:
    """Draw whether something happens. What is certain is not drawn."""
    if 0 < chance < 1:
        return share(rng) < chance
    return chance == 1


@helper
def below(rng: np.ndarray, size: int) -> int:
    """Draw a whole number from 0 to below `size`."""
    return np.int64(high_product(next_word(rng), np.uint64(size)))


@helper
def normal(rng: np.ndarray) -> float:
    """Draw from the standard normal distribution."""
    word = next_word(rng)
    layer = word & np.uint64(255)
    value = (2 * as_share(word) - 1) * _WIDTHS[layer]
    return value if abs(value) < _WIDTHS[layer + np.uint64(1)] else _normal_at_edge(rng, np.int64(layer), value)


@helper
def _normal_at_edge(rng: np.ndarray, layer: int, value: float) -> float:
    """Finish a draw that fell where its layer reaches beyond the curve, as one in a hundred does."""
    while abs(value) >= _WIDTHS[layer + 1]:
        while layer == 0:
            beyond = -math.log(1 - share(rng)) / _TAIL
            if -2 * math.log(1 - share(rng)) > beyond * beyond:
                return math.copysign(_TAIL + beyond, value)
        if _HEIGHTS[layer] + share(rng) * (_HEIGHTS[layer + 1] - _HEIGHTS[layer]) < math.exp(-value * value / 2):
            break
        word = next_word(rng)
        layer = np.int64(word & np.uint64(255))
        value = (2 * as_share(word) - 1) * _WIDTHS[layer]
    return value


@helper
def clear_exactly(rng: np.ndarray, keep: np.ndarray, n_set: int, count: int) -> None:
    """Clear `count` of the `n_set` flags that are set, with every choice equally likely.

    It draws places until enough are hit, so most of the flags should be set.
    """
    marks = keep.view(np.uint8)
    picks_those_kept = 2 * count > n_set  # Whichever are fewer.
    left = n_set - count if picks_those_kept else count
    state = rng[0]
    while left:
        state += GOLDEN
        at = high_product(mixed(state), np.uint64(len(marks)))
        was = marks[at]
        marks[at] = (was | was << 1) & 2  # 1 becomes 2, while 0 and 2 stay.
        left -= np.int64(was & 1)
    rng[0] = state
    wanted = np.uint8(2 if picks_those_kept else 1)
    for i in range(len(marks)):
        marks[i] = marks[i] == wanted


@helper
def generator_of(table: np.ndarray, row: int, draws: bool) -> np.ndarray:
    """The generator of a sample's present step, which takes the sample's next key when it first draws."""
    own = table[row]
    if draws and not own[HAS_DRAWN]:
        own[STATE] = mixed(own[KEY])
        own[KEY] += GOLDEN
        own[HAS_DRAWN] = 1
    return own[STATE : STATE + 1]


@kernel
def fill_floats(table: np.ndarray, rows: np.ndarray, counts: np.ndarray, are_normal: bool, out: np.ndarray) -> None:
    """Draw `counts[k]` floats from the generator in row `rows[k]` of `table`, for each k in turn."""
    at = 0
    for k in range(len(rows)):
        rng = generator_of(table, rows[k], counts[k] > 0)
        for i in range(at, at + counts[k]):
            out[i] = normal(rng) if are_normal else share(rng)
        at += counts[k]


@kernel
def fill_integers(table: np.ndarray, rows: np.ndarray, counts: np.ndarray, sizes: np.ndarray, out: np.ndarray) -> None:
    """As `fill_floats`, for whole numbers below `sizes[k]`."""
    at = 0
    for k in range(len(rows)):
        rng = generator_of(table, rows[k], counts[k] > 0)
        for i in range(at, at + counts[k]):
            out[i] = below(rng, sizes[k])
        at += counts[k]


@kernel
def fill_choices(table: np.ndarray, rows: np.ndarray, lengths: np.ndarray, counts: np.ndarray, out: np.ndarray) -> None:
    """Set `counts[k]` of each run of flags in `out`, and clear the others."""
    out[:] = True
    at = 0
    for k in range(len(rows)):
        rng = generator_of(table, rows[k], True)
        clear_exactly(rng, out[at : at + lengths[k]], lengths[k], max(lengths[k] - counts[k], 0))
        at += lengths[k]


@kernel
def chosen_places(table: np.ndarray, rows: np.ndarray, lengths: np.ndarray, count: int) -> np.ndarray:
    """Return the places of the flags that `fill_choices` sets, with the same `count` for every run."""
    flags = np.empty(lengths.sum(), np.bool_)
    fill_choices(table, rows, lengths, np.full(len(rows), count), flags)
    return np.flatnonzero(flags)
