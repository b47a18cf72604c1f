"""What a check reports."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong, or worth knowing, about the logs."""

    kind: str  # sign, swap, unit, offset, delay, dropout, glitch, limit, unexcited, ...
    severity: str  # a "fault" would be fitted into wrong physics; a "note" would not
    subject: str  # the joint's name; else "imu", "base", "time", a body, a rotor or ""
    message: str
    fix: str


def listing(items: Iterable[str], most: int = 3) -> str:
    """As in "a, b, c and 2 more"."""
    items = list(items)
    if len(items) > most:
        items = [*items[:most], f"{len(items) - most} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def setting(table: str, lines: Sequence[str], only: Sequence[str] = ()) -> str:
    """The fix that adds lines to the project file. `only` names the logs, if not all need it."""
    text = f"add {listing([f'`{line}`' for line in lines], 99)} under [logs.{table}]"
    if only:
        return (
            f"Leave out {listing(only)}, or correct that alone: {text} in realgap.toml, "
            "run `realgap convert` on it, and take the lines out again."
        )
    return f"In realgap.toml, {text}."


def one_of_each(findings: Iterable[Finding]) -> list[Finding]:
    """One finding for each kind and subject, with the faults first."""
    kept: dict[tuple[str, str], Finding] = {}
    for finding in sorted(findings, key=lambda finding: finding.severity != "fault"):
        first = kept.setdefault((finding.kind, finding.subject), finding)
        if finding.kind == "dropout" and first is not finding:  # frames both froze and went missing
            kept[first.kind, first.subject] = replace(
                first, message=f"{first.message} {finding.message}"
            )
    return list(kept.values())
