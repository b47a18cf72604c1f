"""What a check reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong, or worth knowing, about the logs."""

    kind: str  # sign, swap, unit, offset, delay, dropout, glitch, limit, unexcited, ...
    severity: str  # a "fault" would be fitted into wrong physics; a "note" would not
    subject: str  # the joint's name, or ""
    message: str
    fix: str
