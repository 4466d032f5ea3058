"""The comparison of a chain's text with the one that a release up to 0.2.0 stored beside its copies.

The key of such a cache cannot be worked out any more, so `Cache` recognises it by that text. Two texts name one chain
if they are equal once both have today's spelling. No stage and no argument is ever left out of the comparison.
"""

import re

import numpy as np

#: Patterns of what earlier releases wrote, each with what is written for the same thing today.
_RESPELLINGS = {
    "→": "->",
    # A function's address differs in every process.
    r" at 0x[0-9a-fA-F]+": "",
    # Numbers were shown as they were given.
    r"\bnp\.(?:float|u?int)\d+\(([^()]*)\)": r"\1",
    r"(\d)\.0\b": r"\1",
    # These stages inside the built-in datasets were renamed.
    r"-> Picked ->": "-> ListedSamples ->",
    r"-> Paired ->": "-> PairedFiles ->",
    r"Mapper\(read_transposed,": "Mapper(functools.partial(<function read_picture>, upright=True),",
    r"Mapper\(read_either_copy,": "Mapper(functools.partial(<function read_picture>, upright=False),",
    # It had no such argument, and always dropped the last, shorter window.
    r"(\bToTimesurface\(sensor_size=[^=]*, dt=[^=]*, tau=[^=,)]*)\)": r"\1, include_incomplete=False)",
    # It had no such argument, and always took four neighbours.
    r"(\bDenoise\(filter_time=[^=,)]*), legacy=": r"\1, neighbours=4, legacy=",
}

#: A dtype that was shown as it was given: as a class, such as `np.float32` or `int`, or as a text, such as `"f4"`.
_GIVEN_DTYPE = re.compile(r"\bdtype=(?:<class '(?:numpy\.)?(?P<name>\w+)'>|'(?P<text>[^']+)')")


def is_same_chain(stored_text: str, text: str) -> bool:
    """Return whether the text that an earlier release stored names the chain whose text is `text` today."""
    return _in_todays_spelling(stored_text) == _in_todays_spelling(text)


def _in_todays_spelling(text: str) -> str:
    for pattern, replacement in _RESPELLINGS.items():
        text = re.sub(pattern, replacement, text)
    return _GIVEN_DTYPE.sub(_respelled_dtype, text)


def _respelled_dtype(match: re.Match[str]) -> str:
    try:
        dtype = np.dtype(match["name"] or match["text"])
    except (TypeError, ValueError):  # It is an argument of the user's, with another meaning.
        return match[0]
    return f"dtype={dtype!r}"
