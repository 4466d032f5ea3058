"""The one call: it takes each recording in turn through a table of compiled steps, while it is in the cache."""

import numpy as np

from tonicdp._base.jit import helper, kernel
from tonicdp._base.linking import array_at, call_step
from tonicdp._base.random import HAS_DRAWN, KEY, SEQUENCE, STATE
from tonicdp._kernels.randomness import GOLDEN, mixed
from tonicdp._kernels.steps.columns import (
    COUNT,
    HAS_DRAWN_ANY,
    LINE,
    NEEDS_ROOM,
    NEXT_ITEM,
    OUT_AT,
    ROOM,
    ROW,
    SIDE_AT,
    SKIP,
    STATE_WORDS,
    Columns,
    wants,
)

#: The columns of a program's table, which has a line for each step: its address, the range of its arguments, where its
#: transform's parameters start, whether it begins a transform, and what that draws for along a sequence, or 0.
ADDRESS, FIRST, STOP, PARAMS_AT, BEGINS, PURPOSE = range(6)
LINE_WORDS = 6
#: The words before the table: the number of lines, of arguments and of a sample's parameters.
HEAD_WORDS = 3
#: Where each column starts in a thread's memory, in bytes for each event that there is room for.
T_AT = 0
X_AT = T_AT + 8
Y_AT = X_AT + 4
P_AT = Y_AT + 4
KEEP_AT = P_AT + 1
PLACE_AT = KEEP_AT + 1
RIGHT_AT = PLACE_AT + 4
DOWN_AT = RIGHT_AT + 4
#: After the columns come a sample's parameters, of which there are at most as many as there is room for events.
OWN_PARAMS_AT = DOWN_AT + 4
BYTES_AN_EVENT = OWN_PARAMS_AT + 8
BYTES_BESIDES = 8 * (STATE_WORDS + 1) + 64


@kernel
def run(
    program: np.ndarray,
    items: np.ndarray,
    rows: np.ndarray,
    keys: np.ndarray,
    params: np.ndarray,
    memory: np.ndarray,
    out: np.ndarray,
    side: np.ndarray,
    ends: np.ndarray,
) -> int:
    """Run `program` on the samples `items[rows]`. Returns 0, or the code of the step that stopped.

    `keys` and `params` have a row for each sample, or none if they are not wanted. `ends` gets three rows: the
    number of items in `out` and in `side` before each sample and after the last, and each sample's number in `side`.
    """
    n_lines = program[0]
    n_arguments = program[1]
    n_params = program[2]
    ints_at = np.int64(program.ctypes.data) + 8 * (HEAD_WORDS + LINE_WORDS * n_lines)
    floats_at = ints_at + 8 * n_arguments

    # The arrays are made from addresses, as numba counts no references to such arrays.
    start = np.int64(memory.ctypes.data)
    state = array_at(start, STATE_WORDS, np.int64)
    rng = array_at(start + 8 * STATE_WORDS, 1, np.uint64)
    room = state[ROOM]
    at = (start + BYTES_BESIDES) & -64
    t = array_at(at + T_AT * room, room, np.int64)
    x = array_at(at + X_AT * room, room, np.int32)
    y = array_at(at + Y_AT * room, room, np.int32)
    p = array_at(at + P_AT * room, room, np.uint8)
    keep = array_at(at + KEEP_AT * room, room, np.bool_)
    place = array_at(at + PLACE_AT * room, room, np.int32)
    right = array_at(at + RIGHT_AT * room, room, np.float32)
    down = array_at(at + DOWN_AT * room, room, np.float32)
    own_out = array_at(np.int64(out.ctypes.data), len(out), np.uint8)
    own_side = array_at(np.int64(side.ctypes.data), len(side), np.uint8)
    items_at = np.int64(items.ctypes.data)
    item_bytes = 8 * items.shape[1]
    no_keys = np.zeros(4, np.uint64)

    state[OUT_AT] = state[SIDE_AT] = state[HAS_DRAWN_ANY] = state[SKIP] = 0
    ends[0, 0] = ends[1, 0] = 0
    for row in range(len(rows)):
        state[ROW] = row
        state[LINE] = 0
        item = array_at(items_at + item_bytes * rows[row], items.shape[1], np.int64)
        state[NEXT_ITEM] = items_at + item_bytes * rows[min(row + 1, len(rows) - 1)]
        n = item[0]
        if max(n + 1, n_params) > room:
            return wants(state, NEEDS_ROOM, max(n + 1, n_params))
        if len(params):
            params_at = np.int64(params.ctypes.data) + 8 * row * n_params
        else:
            params_at = at + OWN_PARAMS_AT * room
            array_at(params_at, n_params, np.float64)[:] = 0
        own_keys = keys[row] if len(keys) else no_keys
        first_state = rng[0] = own_keys[STATE] if own_keys[HAS_DRAWN] else mixed(own_keys[KEY])
        is_of_sequence = False

        number = 0
        while number < n_lines:
            line = program[HEAD_WORDS + LINE_WORDS * number :]
            if line[BEGINS]:
                is_of_sequence = line[PURPOSE] != 0 and own_keys[SEQUENCE] != 0
                key = own_keys[SEQUENCE] ^ np.uint64(line[PURPOSE]) if is_of_sequence else own_keys[KEY]
                first_state = rng[0] = mixed(key)
                own_keys[HAS_DRAWN] = 0
            state[LINE] = number
            state[COUNT] = n
            own_params = array_at(params_at + 8 * line[PARAMS_AT], n_params - line[PARAMS_AT], np.float64)
            events = Columns(x, y, t, p, keep, place, right, down, rng, state, item, own_params, own_out, own_side)
            ints = array_at(ints_at + 8 * line[FIRST], line[STOP] - line[FIRST], np.int64)
            floats = array_at(floats_at + 8 * line[FIRST], line[STOP] - line[FIRST], np.float64)
            n = call_step(line[ADDRESS], events, n, ints, floats)
            if n < 0:
                return n
            if rng[0] != first_state:
                state[HAS_DRAWN_ANY] = 1
                if not is_of_sequence:
                    _note_drawn(own_keys, rng[0])
            number += 1 + state[SKIP]
            state[SKIP] = 0
        ends[0, row + 1] = state[OUT_AT]
        ends[1, row + 1] = state[SIDE_AT]
        ends[2, row] = state[SIDE_AT] - ends[1, row]
    return 0


@helper
def _note_drawn(keys: np.ndarray, state: np.uint64) -> None:
    """Save the generator's state. A transform that draws uses up one of the sample's keys."""
    if not keys[HAS_DRAWN]:
        keys[KEY] += GOLDEN
        keys[HAS_DRAWN] = 1
    keys[STATE] = state
