"""The rule for a time such as 1.250, whose mark may be for decimals or for thousands, in events and in labels."""

import re

from tonicdp.errors import CorruptFileError

NO_THOUSANDS = "save the file without separators of thousands"
LOST_DIGITS = "has lost its last digits, as a spreadsheet shows long numbers"

#: "0.250", "1.25" and "1250.000" cannot be in thousands.
AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")


def check_marks_decimals(cause: str, unit: str | None, given_unit: str | None, suggests_thousands: bool) -> None:
    """Raise unless the unit shows that a mark is for decimals. This is for tables in which no other number shows it.

    Args:
        cause: A sentence that names the line and the number.
        unit: The unit that the caller gave, or else the header's.
        given_unit: The unit that the caller gave.
        suggests_thousands: Whether the times fall back, as from 950 to 1.250, or have the other mark for decimals.
    """
    if suggests_thousands or unit in ("us", "ns"):
        raise CorruptFileError(
            f"{cause} If it marks thousands, {NO_THOUSANDS}. If it marks decimals, save the times with four or "
            "more decimal places."
        )
    if unit is None:
        raise CorruptFileError(f"{cause} For decimals, pass time_unit='s' or 'ms'; for thousands, {NO_THOUSANDS}.")
    if unit == "ms" and given_unit is None:
        raise CorruptFileError(f"{cause} For decimals, pass time_unit='ms'; for thousands, {NO_THOUSANDS}.")
