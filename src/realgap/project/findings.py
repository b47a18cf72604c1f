"""The check's findings, as the stages act on them and show them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from realgap.core.errors import FaultyLogs
from realgap.core.log import Log
from realgap.core.robot import Robot
from realgap.project.folder import Folder

if TYPE_CHECKING:
    from realgap.diagnose import Finding


def findings_for_fit(
    project: Folder, robot: Robot, logs: Sequence[Log], force: bool
) -> "list[Finding]":
    """The check's findings. A fault among them is refused, or with `force` only told."""
    from realgap.diagnose import diagnose

    findings = diagnose(robot, logs)
    if faults := describe([finding for finding in findings if finding.severity == "fault"]):
        if not force:
            advice = "Nothing was fitted. Correct that, or fit anyway with --force."
            raise FaultyLogs(f"{faults}\n{advice}")
        project.say(faults)
    return findings


def describe(findings: "Sequence[Finding]") -> str:
    """Findings that share a fix are listed together, above it."""
    alike: dict[tuple[str, str, str], list[str]] = {}
    for finding in findings:
        alike.setdefault((finding.severity, finding.kind, finding.fix), []).append(finding.message)
    lines = []
    for (severity, kind, fix), messages in alike.items():
        lines += [*(f"{severity} ({kind}): {message}" for message in messages), f"    Fix: {fix}"]
    return "\n".join(lines)
