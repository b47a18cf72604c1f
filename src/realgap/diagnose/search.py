"""Wiring faults that only gravity, coupling and the joints' ranges can reveal.

Each candidate is undone in turn. It is a fault if that explains the logs far better, ruled out
if it explains them clearly worse, and undecidable in between.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from realgap.diagnose.balance import Balance, Dynamics, Fit, fit
from realgap.diagnose.finding import Finding, listing
from realgap.diagnose.limits import ABSORBED, overshoot, span
from realgap.diagnose.motion import DELAYS, NOW, Motion
from realgap.diagnose.wiring import UNITS, Miswiring

# Evidence is the logarithm of the factor by which the joints' misfits fall.
DECISIVE = math.log(3)
RULED_OUT = math.log(2)
TIED = math.log(1.25)
IN_RANGE = DECISIVE + RULED_OUT  # bringing a joint between its stops decides, unless ruled out
FLOOR = 0.02  # misfits below this are all the same: no real robot is so exactly a model
POOR = 0.1  # a misfit that is worth searching a cause for
EXPLAINED = 0.3  # the most misfit that a true explanation leaves
ABSORBED_DELAYS = slice(NOW, NOW + 7)
ROWS = 1500  # of all logs together, on a robot of up to four joints
FEW = 8  # joints; with more, a swap is tried on the dynamics only if both joints fit poorly


@dataclass(frozen=True)
class Verdict:
    guess: Miswiring
    evidence: float
    where: tuple[int, ...]  # the logs
    reason: str  # empty unless the guess may be called a fault


class Case:
    """Some motions, and how well the model explains them."""

    def __init__(self, dynamics: Dynamics, motions: Sequence[Motion]) -> None:
        self.dynamics, self.motions = dynamics, motions
        self.everywhere = tuple(range(len(motions)))
        self.torques = [dynamics.torques(motion) for motion in motions] if dynamics.balanced else []
        self.products = self._products(motions, self.torques, dynamics.balanced)
        self.fits = {j: fit(dynamics, j, products) for j, products in self.products.items()}
        self.outside = self._outside(motions)

    def _products(
        self, motions: Sequence[Motion], torques: Sequence[np.ndarray], joints: Sequence[int]
    ) -> dict[int, list[np.ndarray]]:
        return {
            j: [
                Balance.of(self.dynamics, motion, torque, j, delays(self.dynamics, j)).products()
                for motion, torque in zip(motions, torques, strict=True)
            ]
            for j in joints
        }

    def _outside(self, motions: Sequence[Motion]) -> np.ndarray:
        """(logs, joints)"""
        return np.array([overshoot(self.dynamics.robot, motion) > ABSORBED for motion in motions])

    def judge(self, guess: Miswiring) -> Verdict:
        """The evidence for a guess, in all logs or in those where it is strongest."""
        dynamics, motions = self.dynamics, [guess.undo(motion) for motion in self.motions]
        outside = self.outside if guess.kind == "offset" else self._outside(motions)
        touched = dynamics.coupled[list(guess.joints)].any(axis=0)
        before = {j: old for j, old in self.fits.items() if old and touched[j]}
        suspect = all(j in before and before[j].misfit > POOR for j in guess.joints)
        costly = guess.kind == "swap" and len(dynamics.ids) > FEW and not suspect
        if costly or (outside & ~self.outside).any(axis=1).all():
            before = {}
        moved = before and guess.side != "command"
        torques = [dynamics.torques(motion) for motion in motions] if moved else self.torques
        products = self._products(motions, torques, list(before))

        def verdict(where: tuple[int, ...]) -> Verdict:
            inside = np.isin(self.everywhere, where)
            changes = []
            for j, old in before.items():
                mixed = np.where(inside[:, None, None], products[j], self.products[j])
                changes.append((old.misfit, (fit(dynamics, j, list(mixed)) or old).misfit))
            gains = [math.log((old + FLOOR) / (new + FLOOR)) for old, new in changes]
            after = np.where(inside[:, None], outside, self.outside).any(axis=0)
            returned = int(self.outside.any(axis=0).sum() - after.sum())
            reason = ""
            if changes and max(gains) > RULED_OUT:
                was, now = changes[int(np.argmax(gains))]
                # A servo's balance has a free scale, so a fair fit can improve by chance.
                servo = dynamics.modes[list(before)[int(np.argmax(gains))]] not in ("torque", "")
                if now < EXPLAINED and (was > EXPLAINED or not servo):
                    reason = f"undoing that cuts the unexplained torque from {min(was, 1):.0%}"
                    reason += f" to {now:.0%}"
            if returned > 0 and not reason:
                reason = "undoing that brings the motion inside the model's range"
            return Verdict(guess, sum(gains) + IN_RANGE * returned, where, reason)

        overall = verdict(self.everywhere)
        poor = [j for j, old in before.items() if old.misfit > POOR]
        if len(motions) == 1 or not (poor or self.outside.any()):
            return overall
        # Each log alone says whether the guess suits it.
        liking = IN_RANGE * (self.outside.sum(axis=1) - outside.sum(axis=1))
        for j in poor:
            for k, (old_log, new_log) in enumerate(zip(self.products[j], products[j], strict=True)):
                liking[k] += _gain(fit(dynamics, j, [old_log]), fit(dynamics, j, [new_log]))
        scopes = {tuple(np.flatnonzero(liking > TIED).tolist()), (int(np.argmax(liking)),)}
        scopes.add((int(np.argmax(self.oddness[touched].sum(axis=0))),))
        partial = max(map(verdict, sorted(scopes - {()})), key=lambda verdict: verdict.evidence)
        return partial if partial.evidence > max(overall.evidence + TIED, RULED_OUT) else overall

    @cached_property
    def oddness(self) -> np.ndarray:
        """(joints, logs): how much better the other logs agree without that one."""
        oddness = np.zeros((len(self.dynamics.ids), len(self.motions)))
        for j, products in self.products.items():
            for k in self.everywhere:
                rest = fit(self.dynamics, j, products[:k] + products[k + 1 :])
                oddness[j, k] = _gain(self.fits[j], rest)
        return oddness


def _gain(old: Fit | None, new: Fit | None) -> float:
    return math.log((old.misfit + FLOOR) / (new.misfit + FLOOR)) if old and new else 0.0


def delays(dynamics: Dynamics, j: int) -> slice:
    """A servo's damping stands in for its delay."""
    return ABSORBED_DELAYS if dynamics.modes[j] == "torque" else slice(NOW, NOW + 1)


def guesses(case: Case) -> Iterator[Miswiring]:
    """The likeliest of any two that explain the logs equally comes first."""
    dynamics, joints = case.dynamics, case.dynamics.robot.joints
    spans = span(case.motions)
    measured = [j for j in range(len(joints)) if np.isfinite(spans[j])]
    # A servo's position is compared with its command elsewhere, with no need for the model.
    direct = [j for j in measured if dynamics.modes[j] not in ("position", "velocity")]
    poor = [j for j in direct if (old := case.fits.get(j)) and old.misfit > POOR]
    suspects = [j for j in direct if dynamics.coupled[j, poor].any() or case.outside[:, j].any()]
    driven = [j for j in suspects if dynamics.modes[j] == "torque"]
    yield from (Miswiring("sign", (j,), "position") for j in suspects)
    yield from (Miswiring("swap", pair, "position") for pair in combinations(suspects, 2))
    yield from (Miswiring("sign", (j,), "both") for j in measured)
    for i, j in combinations(measured, 2):
        if (dynamics.modes[i], joints[i].unit) == (dynamics.modes[j], joints[j].unit):
            yield Miswiring("swap", (i, j), "both")
    for j in measured:
        least, most = (0.1, 2 * math.pi) if joints[j].unit == "rad" else (0.005, 2.0)
        for factor in UNITS[joints[j].unit]:
            if factor * spans[j] > least and (factor < 1 or factor * spans[j] < most):
                yield Miswiring("unit", (j,), "position" if j in direct else "both", factor)
    yield from (Miswiring("sign", (j,), "command") for j in driven)
    yield from (Miswiring("swap", pair, "command") for pair in combinations(driven, 2))
    for j in driven:
        yield from (Miswiring("unit", (j,), "command", factor) for factor in (1e-3, 1e-2, 1e2))
    for j in suspects:
        if joints[j].unit == "rad":
            for turn in (4, 2, -2, 1, -1, 3, -3):
                yield Miswiring("offset", (j,), "position", turn * math.pi / 4)
    window = DELAYS[ABSORBED_DELAYS.stop] - DELAYS[ABSORBED_DELAYS.start]
    for group in {tuple(driven), *((j,) for j in driven)} - {()}:
        yield from (Miswiring("delay", group, "command", k * window) for k in (1, 2, 3, -1, -2))
    for j in suspects if len(suspects) > 1 else ():
        yield from (Miswiring("delay", (j,), "position", late) for late in (0.05, 0.1, 0.2, 0.3))


def search(dynamics: Dynamics, motions: Sequence[Motion]) -> tuple[list[Motion], list[Finding]]:
    """The motions with their faults undone, those faults, and what stays undecidable."""
    robot, motions = dynamics.robot, list(motions)
    rows = max(ROWS * 4 // max(len(robot.joints), 4), 400) // len(motions)
    findings: list[Finding] = []
    for _ in range(len(robot.joints) + 1):
        case = Case(dynamics, [motion.sample(max(rows, 100)) for motion in motions])
        verdicts = [case.judge(guess) for guess in guesses(case)]
        faults = [v for v in verdicts if v.reason and v.evidence > DECISIVE]
        if not faults:
            break
        # A delay of half a period looks like a flip, and is the rarer of the two.
        best = max(v.evidence - TIED * (v.guess.kind == "delay") for v in faults)
        chosen, *rivals = [v for v in faults if v.evidence > best - TIED]
        if chosen.guess.kind in ("delay", "offset"):  # their sizes come from a grid
            chosen = max(faults, key=lambda v: v.evidence)
        findings += chosen.guess.findings(robot, motions, chosen.where, chosen.reason)
        for rival in (v for v in rivals if v.guess.kind != "delay"):
            doubt = "whether that or another fault named here is the cause is undecidable"
            found = rival.guess.findings(robot, motions, rival.where, doubt)
            findings += (replace(finding, severity="note") for finding in found)
        for k in chosen.where:
            motions[k] = chosen.guess.undo(motions[k])
    return motions, [*findings, *_undecidable(dynamics, verdicts)]


def _undecidable(dynamics: Dynamics, verdicts: Sequence[Verdict]) -> Iterator[Finding]:
    names = [joint.name for joint in dynamics.robot.joints]
    open_cases: dict[tuple[str, int], list[str]] = defaultdict(list)
    for verdict in verdicts:
        guess = verdict.guess
        if verdict.evidence > -RULED_OUT and (guess.side == "both" or guess.kind == "unit"):
            for j in guess.joints * (guess.side != "command"):
                open_cases[guess.kind, j] += [names[k] for k in guess.joints if k != j]
    for (kind, j), others in open_cases.items():
        doubt, fix = {
            "sign": ("counts the other way", "Move the joint: it should turn as the model's does."),
            "swap": (f"is swapped with {listing(others, 2)}", "Move it alone and see which moves."),
            "unit": ("is in another unit", "Move the joint by a known amount and read it."),
        }[kind]
        message = f"Undecidable from these logs: whether {names[j]} {doubt} in all its channels."
        yield Finding(kind, "note", names[j], message, fix)
