"""Times on the command line."""

import decimal
import re

_MICROSECONDS = {None: 10**6, "s": 10**6, "ms": 10**3, "us": 1}


def microseconds(flag: str, text: str | None) -> int | None:
    """A number with no unit is seconds."""
    if text is None:
        return None
    if not (match := re.fullmatch(r"([-+]?(?:\d+\.?\d*|\.\d+)) *(s|ms|us)?", text.strip())):
        raise ValueError(f"{flag} is seconds, or a number with its unit, such as 2.5, 300ms or 500us, not {text!r}.")
    return round(decimal.Decimal(match[1]) * _MICROSECONDS[match[2]])


def length(flag: str, text: str | None) -> int | None:
    """As `microseconds`, for a stretch of time."""
    duration = microseconds(flag, text)
    if duration is not None and duration <= 0:
        raise ValueError(f"{flag} must be at least 1us.")
    return duration
