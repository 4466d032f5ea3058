"""What the rules for code and for objects may say about a part, besides its name and its value."""

import dataclasses
from collections.abc import Iterator
from typing import Any

#: A value's parts, by name.
Parts = Iterator[tuple[str, Any]]

#: It starts the name of a detail: a part that counts, but that the keys of 0.1.0 lack though they were mostly right.
#: A cache's manifest holds the details' digest, so that its folder can keep its name.
DETAIL = "~"
#: The name of the part that says why a value cannot be described.
UNKNOWN = f"{DETAIL}unknown"


@dataclasses.dataclass(frozen=True)
class Lenient:
    """A part in which whatever cannot be described is passed over, as it is machinery and decides no sample."""

    value: Any


@dataclasses.dataclass(frozen=True)
class Alone:
    """A part that is described with no reference to other parts, such as a member of a set, which has no order."""

    value: Any
