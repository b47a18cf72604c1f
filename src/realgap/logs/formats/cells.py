"""What one piece of text holds: a number, a vector, a date, or nothing."""

import math
import re
from datetime import UTC, datetime

MISSING = ("", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "-", "--", "–", "—")
_WORDS = dict.fromkeys(MISSING, math.nan)
_WORDS |= dict.fromkeys(("true", "on", "yes"), 1.0) | dict.fromkeys(("false", "off", "no"), 0.0)
_SWAP_MARKS = str.maketrans(",.", ".,")
# A lone "1,234" is not here: whether it is a thousand or one depends on who typed it.
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}(?:(?:[ '’\xa0\u202f]\d{3})+(?:\.\d*)?|(?:,\d{3})+\.\d*|(?:,\d{3}){2,})"
)
_VECTOR = re.compile(r"(?:\w+\((?:'\w', )?)?[\[(]+(.*?)[\])]+(?:, ?\w+=.*\))?", re.DOTALL)
_CLOCK = re.compile(
    r"(?:([\w ,./-]*\d)[ T_,]+)??(?:(\d+):)?(\d\d?):(\d\d(?:[.,]\d+)?) ?([ap]m)?", re.IGNORECASE
)


def number(text: str, decimal: str = ".") -> float | None:
    """NaN for a cell that says there is no sample, and None for one that is not a number."""
    if decimal == ",":
        text = text.translate(_SWAP_MARKS)
    try:
        return None if "_" in text else float(text)
    except ValueError:
        pass
    # Spreadsheets protect text as '1 or ="1", and typeset the minus sign.
    text = text.strip().removeprefix("=").strip("\"'\u200b\ufeff ").casefold()
    if text in _WORDS:
        return _WORDS[text]
    text = text.replace("−", "-").replace("–", "-")
    if _GROUPED.fullmatch(text):
        text = re.sub(r"[^\d.+-]", "", text)
    try:
        return float(text)
    except ValueError:
        return None


def vector(text: str) -> list[float] | None:
    """The numbers of "[1, 2]", "(1; 2)", "[1. 2.]" or "array([1, 2])"."""
    if not (found := _VECTOR.fullmatch(text.strip())):
        return None
    inside = found[1].strip().rstrip(",")
    if text.lstrip().startswith("(") and number(found[1]) is not None:  # an accountant's minus
        return None
    if "np." in inside:  # as NumPy 2 prints a list of its numbers
        inside = re.sub(r"np\.\w+\(([^)]*)\)?", r"\1", inside)
    if ";" in inside:
        values = [number(part, "," if "," in inside else ".") for part in inside.split(";")]
    else:
        values = [number(part) for part in (inside.split(",") if "," in inside else inside.split())]
    return None if None in values else [value for value in values if value is not None]


class Calendar:
    """Turns one column of dates or times of day into seconds."""

    def __init__(self) -> None:
        self._days: dict[str, int] = {}

    def seconds(self, text: str) -> float | None:
        """Since 1970 for an ISO date, which is UTC unless it says; else since the first midnight.

        Other dates are only counted as they change, so 01/02 needs no reading as day or month.
        """
        text = text.strip()
        if re.match(r"\d{4}-\d\d-\d\d[ T]\d\d:", text):
            try:
                moment = datetime.fromisoformat(text.removesuffix(" UTC"))
            except ValueError:
                return None
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if not (found := _CLOCK.fullmatch(text)):
            return None
        date, hours, minutes, seconds, half = found.groups()
        if date and hours is None:  # a date is followed by hours and minutes
            hours, minutes, seconds = minutes, seconds, "0"
        hour = float(hours or 0) % 12 + 12 * (half.lower() == "pm") if half else float(hours or 0)
        day = self._days.setdefault(date, len(self._days))
        return ((day * 24 + hour) * 60 + float(minutes.replace(",", "."))) * 60 + float(
            seconds.replace(",", ".")
        )
