"""What is left over once the wiring is sound: pushes, small delays and small offsets."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import maximum_filter1d

from realgap.core.log import Log
from realgap.diagnose.balance import CLOUD, Balance, Dynamics, Fit, fit
from realgap.diagnose.finding import Finding, listing
from realgap.diagnose.frames import runs
from realgap.diagnose.limits import ABSORBED
from realgap.diagnose.motion import DELAYS, Motion, observe
from realgap.diagnose.search import EXPLAINED, FLOOR, ROWS, delays
from realgap.diagnose.wiring import Miswiring

PIECE = 20.0  # s of a log that are held in memory as torques
SHORTEST_PUSH = 0.05  # s
FASTEST = 20.0  # rad/s along a chain; the filter distorts faster motion


def check_forces(
    dynamics: Dynamics, logs: Sequence[Log], motions: Sequence[Motion]
) -> Iterator[Finding]:
    if not dynamics.balanced:
        return
    motions = [motion.sample(max(2 * ROWS // len(motions), 200)) for motion in motions]
    zeros = [found for j in dynamics.balanced if (found := _offset(dynamics, j, motions))]
    if faults := [found for found in zeros if found[1].severity == "fault"]:
        yield max(faults, key=lambda found: found[0])[1]  # it upsets its neighbours' zeros too
        return
    yield from (finding for _, finding in zeros)
    torques = [dynamics.torques(motion) for motion in motions]
    fits = {}
    for j in dynamics.balanced:
        name = dynamics.robot.joints[j].name
        balances = [
            Balance.of(dynamics, motion, torque, j, delays(dynamics, j))
            for motion, torque in zip(motions, torques, strict=True)
        ]
        best, margin = _robust_fit(dynamics, j, balances)
        direct = dynamics.modes[j] in ("torque", "")
        if best and best.misfit < EXPLAINED:
            fits[j] = best, margin
            delay = DELAYS[delays(dynamics, j)][best.delay]
            if delay > 0.01:
                message = f"{name} answers its command after about {1000 * delay:.0f} ms."
                yield Finding("delay", "note", name, message, "None: the fit finds the delay.")
        elif best and direct:
            message = (
                f"No robot like the model explains how {name} moves, and the cause is undecidable: "
                f"{min(best.misfit, 1):.0%} of its torque is left over."
            )
            fix = "Look for contact, a cable, a part that the model lacks or the wrong command."
            yield Finding("unexplained", "note", name, message, fix)
    yield from _pushes(dynamics, logs, fits)


def _robust_fit(
    dynamics: Dynamics, j: int, balances: Sequence[Balance]
) -> tuple[Fit | None, float]:
    """A fit that a few pushes do not bend, and the error beyond which a row is not its own."""
    used = np.concatenate([balance.moving & balance.known for balance in balances])
    # Hard pushes are what the drive cannot match even on the model as it is.
    weights = np.zeros(balances[0].terms.shape[1])
    weights[: -4 : len(CLOUD) + 1] = dynamics.modes[j] in ("torque", "")
    best: Fit | None = Fit(1.0, 0, weights)
    for _ in range(8):
        if best is None or not used.any():
            return None, 0.0
        errors = [balance.errors(best) for balance in balances]
        spread = 1.5 * np.median(np.abs(np.concatenate(errors)[used])) + 1e-12
        trusts = [1 / (1 + (error / (2.5 * spread)) ** 2) ** 2 for error in errors]
        best = fit(
            dynamics, j, [b.products(trust) for b, trust in zip(balances, trusts, strict=True)]
        )
    drive = np.concatenate([balance.drive[:, 0] for balance in balances])
    # A servo's error is a poor measure of its torque: it saturates, and its gears bind.
    share = 0.3 if dynamics.modes[j] in ("torque", "") else 1.5
    return best, max(5 * spread, share * drive[used].std())


def _zero(dynamics: Dynamics, j: int, motion: Motion) -> tuple[float, float, float]:
    """The zero that suits the model's own centres of mass; the misfit without and with it."""
    offsets, misfits = np.linspace(-0.6, 0.6, 9), []
    for offset in offsets:
        shifted = Miswiring("offset", (j,), "position", offset).undo(motion)
        torques = dynamics.torques(shifted)
        torques[..., 1 : len(CLOUD)] = torques[..., :1]
        best = fit(
            dynamics,
            j,
            [Balance.of(dynamics, shifted, torques, j, delays(dynamics, j)).products(bias=0)],
        )
        misfits.append(best.misfit if best else 1.0)
    k = int(np.clip(np.argmin(misfits), 1, len(offsets) - 2))
    curve = np.polyfit(offsets[k - 1 : k + 2], misfits[k - 1 : k + 2], 2)
    offset = float(np.clip(-curve[1] / (2 * curve[0]), -0.7, 0.7)) if curve[0] > 1e-6 else 0.0
    return offset, misfits[len(offsets) // 2], max(float(np.polyval(curve, offset)), 0.0)


def _offset(dynamics: Dynamics, j: int, motions: Sequence[Motion]) -> tuple[float, Finding] | None:
    """The strength of the evidence for a zero offset, and its finding."""
    if dynamics.modes[j] not in ("torque", "") or dynamics.robot.joints[j].unit != "rad":
        return None
    offsets, before, after = np.array([_zero(dynamics, j, m.sample(150)) for m in motions]).T
    evidence = np.log((before + FLOOR / 4) / (after + FLOOR / 4))
    evidence *= (np.abs(offsets) > 0.04) & (after < EXPLAINED)
    if evidence[k := evidence.argmax()] < np.log(1.5):
        return None
    where = np.flatnonzero(np.abs(offsets - offsets[k]) < np.abs(offsets)).tolist()
    guess = Miswiring("offset", (j,), "position", float(np.median(offsets[where])))
    reason = "that, or a centre of mass off to one side, fits gravity best"
    (finding,) = guess.findings(dynamics.robot, motions, where, reason)
    if abs(guess.amount) < ABSORBED:
        finding = replace(finding, fix="None: the fit finds the zero.")
    if abs(guess.amount) < 1.5 * ABSORBED or before[k] < 4 * after[k] + 0.1:
        finding = replace(finding, severity="note")
    return float(evidence[where].sum()), finding


def _pushes(
    dynamics: Dynamics, logs: Sequence[Log], fits: dict[int, tuple[Fit, float]]
) -> Iterator[Finding]:
    places: dict[int, list[str]] = {j: [] for j in fits}
    for log in logs if fits else ():
        pushed: dict[int, list[tuple[float, float]]] = {j: [] for j in fits}
        for piece in np.unique((log.time - log.time[0]) // PIECE):
            start = log.time[0] + piece * PIECE
            motion = observe(
                dynamics.robot, log.between(start - 0.3, start + PIECE), round(100 * PIECE)
            )
            if motion is None:
                continue
            torques = dynamics.torques(motion)
            for j, (best, margin) in fits.items():
                balance = Balance.of(dynamics, motion, torques, j, delays(dynamics, j))
                turning = np.nansum(np.abs(motion.velocity[:, dynamics.coupled[j]]), axis=1)
                calm = maximum_filter1d(turning, 9) < FASTEST
                for first, end in runs(calm & (_excess(balance, best) > margin)):
                    if motion.time[end - 1] - motion.time[first] >= SHORTEST_PUSH:
                        pushed[j].append((motion.time[first], motion.time[end - 1]))
        for j, spans in pushed.items():
            starts = [a for k, (a, _) in enumerate(spans) if k == 0 or a > spans[k - 1][1] + 0.5]
            if starts:
                places[j].append(f"{listing((f'{t:.1f}' for t in starts), 8)} s in {log.name}")
    for j, found in places.items():
        if found:
            name = dynamics.robot.joints[j].name
            message = (
                f"An outside push or a contact seems to act on {name}: forces that neither the "
                f"command nor the model explains start at {listing(found, 2)}."
            )
            fix = "Cut those stretches out, or record again with nothing touching the robot."
            yield Finding("push", "note", name, message, fix)


def _excess(balance: Balance, best: Fit) -> np.ndarray:
    """The unexplained torque, less what static friction and small errors of the fit allow."""
    friction = 2 * best.weights[-1] * ~balance.moving
    slack = friction + 0.05 * np.abs(balance.terms * best.weights).sum(axis=1)
    return (np.abs(balance.errors(best)) - slack) * balance.known
