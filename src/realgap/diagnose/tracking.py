"""Whether each servo follows its own command.

Nothing here trusts the model's gains: a real servo can be so soft that it covers a quarter of
the way, or can swing against a command that is faster than its resonance.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment, nnls

from realgap.diagnose.balance import FEWEST, Dynamics
from realgap.diagnose.finding import Finding
from realgap.diagnose.limits import ABSORBED, RADIANS, overshoot
from realgap.diagnose.motion import DELAYS, NOW, Motion
from realgap.diagnose.search import DECISIVE, Case
from realgap.diagnose.wiring import Miswiring, nearest_unit

SLOWEST_RESONANCE = 3.0  # rad/s
LAGS = slice(NOW, NOW + 11, 2)  # those of a sound servo: up to 0.2 s
SOFTEST = 150  # how many times softer than its model a servo may be
CLEAR = 0.03  # rad; errors that differ by less prove nothing
YIELDS = 0.6  # rad; the ground can hold a leg this far from its command


def servos(dynamics: Dynamics) -> list[int]:
    return [j for j, mode in enumerate(dynamics.modes) if mode in ("position", "velocity")]


def check_tracking(
    dynamics: Dynamics, motions: Sequence[Motion]
) -> tuple[list[Motion], list[Finding]]:
    """The motions with their faults undone, and those faults."""
    motions = list(motions)
    findings: list[Finding] = []
    for suspect, evidence in (
        (_swaps, "each follows the other's command"),
        (_units, "position and command have the same shape, but not the same size"),
        (_signs, "the joint moves against its command"),
        (_offsets, "it stays that far from its command, and gravity does not explain it"),
    ):
        # A log in which the joint is still cannot show the fault, but may well have it.
        named: set[int] = set()
        for guess, shown in [(g, k) for k, m in enumerate(motions) for g in suspect(dynamics, m)]:
            if named.isdisjoint(guess.joints) and not _loaded(dynamics, guess, motions[shown]):
                named.update(guess.joints)
                where = [
                    k for k, m in enumerate(motions) if k == shown or _suits(dynamics, guess, m)
                ]
                guess = _refine_unit(dynamics, guess, [motions[k] for k in where])
                findings += guess.findings(dynamics.robot, motions, where, evidence)
                for k in where:
                    motions[k] = guess.undo(motions[k])
    return motions, findings


def _pair(
    dynamics: Dynamics, motion: Motion, j: int, of: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows where both are known, what joint `j` did, and what joint `of` was told."""
    actual = (motion.velocity if dynamics.modes[j] == "velocity" else motion.position)[:, j]
    sent = motion.command[:, of]
    rows = np.isfinite(motion.acceleration[:, j] + sent[:, 0] + sent[:, -1])
    rows &= motion.gain[:, of] > 0
    return rows, actual[rows], sent[rows]


def _error(dynamics: Dynamics, motion: Motion, j: int, of: int) -> float:
    """The root mean square distance in rad, at the lag that suits it best."""
    _, actual, sent = _pair(dynamics, motion, j, of)
    if len(actual) < FEWEST:
        return math.nan
    error = np.sqrt(np.mean((sent[:, LAGS] - actual[:, None]) ** 2, axis=0).min())
    return float(error * RADIANS[dynamics.robot.joints[j].unit])


def _suits(dynamics: Dynamics, guess: Miswiring, motion: Motion) -> bool:
    undone = guess.undo(motion)
    if guess.kind == "unit":  # a soft servo's error hardly grows when its position shrinks
        old, new = (_ratio(dynamics, m, guess.joints[0])[0] for m in (motion, undone))
        if math.isfinite(old):
            return abs(math.log(new)) < abs(math.log(old))
    old, new = (sum(_error(dynamics, m, j, j) for j in guess.joints) for m in (motion, undone))
    return not new > old + CLEAR


def _loaded(dynamics: Dynamics, guess: Miswiring, motion: Motion) -> bool:
    """Whether the ground could explain it. A leg under load moves against its command."""
    legs = dynamics.robot.floating and dynamics.modes[guess.joints[0]] == "position"
    if not legs or guess.kind == "unit":
        return False
    old, new = (
        max(_error(dynamics, m, j, j) for j in guess.joints) for m in (motion, guess.undo(motion))
    )
    return old < YIELDS or new > old / 2


def _swaps(dynamics: Dynamics, motion: Motion) -> Iterator[Miswiring]:
    joints = [j for j in servos(dynamics) if math.isfinite(_error(dynamics, motion, j, j))]
    if len(joints) < 2:
        return
    errors = np.array([[_error(dynamics, motion, j, of) for of in joints] for j in joints])
    own = np.diag(errors)
    costs = np.where(errors < 0.6 * own[:, None] - CLEAR / 2, errors + CLEAR, np.inf)
    np.fill_diagonal(costs, own)
    successors = dict(enumerate(linear_sum_assignment(costs)[1].tolist()))
    while successors:
        cycle = [next(iter(successors))]
        while (following := successors.pop(cycle[-1])) != cycle[0]:
            cycle.append(following)
        if len(cycle) > 1:
            yield Miswiring("swap", tuple(joints[k] for k in cycle), "position")


def _ratio(dynamics: Dynamics, motion: Motion, j: int) -> tuple[float, float]:
    """The size of the motion over that of the command, and how alike their shapes are."""
    _, actual, sent = _pair(dynamics, motion, j, j)
    if len(actual) < FEWEST or motion.moving[:, j].sum() < FEWEST / 2 or np.ptp(actual) == 0:
        return math.nan, 0.0
    sent = sent[:, LAGS]
    if sent.std(axis=0).min() <= 1e-6 * np.abs(sent).max():
        return math.nan, 0.0
    likeness = np.corrcoef(actual, sent.T)[0, 1:]
    # Far above its resonance a servo makes a small mirror image of its command.
    ratio = float(actual.std() / sent[:, 0].std())
    return ratio, float(likeness.max() if ratio < 1 else np.abs(likeness).max())


def _units(dynamics: Dynamics, motion: Motion) -> Iterator[Miswiring]:
    for j in servos(dynamics):
        ratio, likeness = _ratio(dynamics, motion, j)
        exact = likeness > 0.98 and not 1 / 5.5 < ratio < 5.5
        if exact or (likeness > 0.8 and not 1 / 20 < ratio < 10):
            # Whichever of the two is not of a joint's usual size is the wrong one.
            _, actual, sent = _pair(dynamics, motion, j, j)
            usual = 0.5 / RADIANS[dynamics.robot.joints[j].unit]
            odd = [abs(math.log(values.std() / usual)) for values in (actual, sent[:, NOW])]
            if ratio < 1 and abs(actual.mean()) / ratio > 20 * usual + 2 * np.abs(sent).max():
                continue  # It only yields a little, far from zero: something blocks it.
            if odd[0] + 1 > odd[1] or overshoot(dynamics.robot, motion)[j] > ABSORBED:
                yield Miswiring("unit", (j,), "position", 1 / ratio)
            else:
                yield Miswiring("unit", (j,), "command", ratio)


def _refine_unit(dynamics: Dynamics, guess: Miswiring, motions: Sequence[Motion]) -> Miswiring:
    """The log in which the servo follows best shows the factor best."""
    if guess.kind != "unit":
        return guess
    (j,) = guess.joints
    ratios = [_ratio(dynamics, motion, j) for motion in motions]
    ratio = max(ratio for ratio, likeness in ratios if likeness > 0.8)
    factor = nearest_unit(
        dynamics.robot.joints[j], 1 / ratio if guess.side == "position" else ratio
    )
    return Miswiring("unit", (j,), guess.side, factor)


def response(motion: Motion, j: int, rows: np.ndarray) -> np.ndarray:
    """Terms of which any servo's command is a mix with no negative weight."""
    position, velocity = motion.position[rows, j], motion.velocity[rows, j]
    ringing = position + motion.acceleration[rows, j] / SLOWEST_RESONANCE**2
    friction = np.sign(velocity) * motion.moving[rows, j]
    return np.column_stack([position, friction, velocity, ringing])


def unexplained(terms: np.ndarray, commands: np.ndarray) -> np.ndarray:
    """The share of each column's variance that no mix of the terms and a constant explains."""
    basis, triangle = np.linalg.qr(terms - terms.mean(axis=0))
    commands = commands - commands.mean(axis=0)
    inside, total = basis.T @ commands, np.sum(commands**2, axis=0) + 1e-12
    missed = np.array([nnls(triangle, column)[1] ** 2 for column in inside.T])
    return (total - np.sum(inside**2, axis=0) + missed) / total


def _signs(dynamics: Dynamics, motion: Motion) -> Iterator[Miswiring]:
    for j in servos(dynamics):
        rows, actual, sent = _pair(dynamics, motion, j, j)
        if len(actual) < FEWEST:
            continue
        guess = Miswiring("sign", (j,), "position")
        error, mirrored = (_error(dynamics, m, j, j) for m in (motion, guess.undo(motion)))
        if error < 2 * CLEAR:
            continue
        if dynamics.modes[j] == "velocity" or math.isnan(_ratio(dynamics, motion, j)[0]):
            if mirrored < 0.2 * error and error > 0.5:  # more than a servo sags
                yield guess
            continue
        terms, sent = response(motion, j, rows), sent[:, NOW : NOW + 6]
        kept, flipped = (unexplained(sign * terms, sent).min() for sign in (1, -1))
        against = flipped < 0.4 and kept > 2 * flipped + 0.1
        if against or (mirrored < 0.3 * error and flipped < kept + 0.02):
            # A neighbour can fling a soft servo against its command; the torques show that.
            verdict = Case(dynamics, [motion.sample(300)]).judge(guess)
            if verdict.evidence > -DECISIVE:
                yield guess


def _zero(dynamics: Dynamics, motion: Motion, j: int) -> tuple[float, bool]:
    """The offset of a position servo, and whether sag, lag and friction cannot stand in for it."""
    rows, actual, sent = _pair(dynamics, motion, j, j)
    rows[rows] = keep = motion.moving[rows, j]
    if keep.sum() < FEWEST or np.ptp(sent[:, NOW]) > math.tau:  # then its unit is in doubt
        return 0.0, False
    gravity, load = (
        dynamics.torques(motion, still, False)[rows, j, :, 0].sum(axis=1) for still in (True, False)
    )
    velocity, acceleration = motion.velocity[rows, j], motion.acceleration[rows, j]
    terms = np.column_stack([gravity, load - gravity, acceleration, velocity, np.sign(velocity)])
    errors = (sent[keep, NOW : NOW + 6] - actual[keep, None]).T
    error = errors[unexplained(terms, errors.T).argmin()]
    weights, left = nnls(terms - terms.mean(axis=0), error - error.mean())
    offset = float(np.mean(terms @ weights - error))
    gain = nnls(terms, error)[1] / (left + 1e-12)  # how much an offset helps
    servo = next(a for a in dynamics.robot.actuators if a.name == dynamics.robot.joints[j].name)
    if error.std() > 0.25 * actual[keep].std() and gravity.mean() * offset < 0:
        # A visibly soft servo may simply hang that far below its command.
        clear = gain > 3 and np.mean(gravity * offset < 0) < 0.9
    else:
        clear = gain > 1.3 or abs(offset) * servo.kp > SOFTEST * np.abs(gravity).mean()
    clear &= abs(offset) > 1.5 * left / math.sqrt(len(error))
    # A motor at its limit stalls, however stiff its servo.
    own = dynamics.model.actuator(servo.name)
    limit = np.abs(own.forcerange).min() if own.forcelimited[0] else servo.max_effort
    clear &= np.abs(gravity).mean() < 0.8 * limit or gravity.mean() * offset > 0
    # The sag was worked out at the offset position, which overstates the offset.
    softness = np.cov(weights[0] * gravity, actual[keep])[0, 1] / (actual[keep].var() + 1e-12)
    return offset / (1 + max(float(softness), 0.0)), bool(clear)


def _zeros(dynamics: Dynamics, motion: Motion, least: float) -> Iterator[tuple[Miswiring, bool]]:
    """Offsets of more than `least` rad, and whether each is clear."""
    motion = motion.sample(300)
    for j in servos(dynamics):
        limit = least / RADIANS[dynamics.robot.joints[j].unit]
        if dynamics.modes[j] != "position" or not _error(dynamics, motion, j, j) > least:
            continue
        offset, clear = _zero(dynamics, motion, j)
        for _ in range(2 * (clear and abs(offset) > limit)):
            undone = Miswiring("offset", (j,), "position", offset).undo(motion)
            offset += _zero(dynamics, undone, j)[0]
        if abs(offset) > limit:
            yield Miswiring("offset", (j,), "position", offset), clear


def _offsets(dynamics: Dynamics, motion: Motion) -> Iterator[Miswiring]:
    # The ground, an obstacle or a loop loads a joint in ways that are unknown here.
    loaded = dynamics.robot.floating or dynamics.looped or dynamics.robot.surroundings
    least = 3 * ABSORBED if loaded else ABSORBED
    return (guess for guess, clear in _zeros(dynamics, motion, least) if clear)


def small_offsets(dynamics: Dynamics, motions: Sequence[Motion]) -> Iterator[Finding]:
    found = [dict(_zeros(dynamics, motion, least=0.05)) for motion in motions]
    for j, joint in enumerate(dynamics.robot.joints):
        own = [(g.amount, clear) for log in found for g, clear in log.items() if j in g.joints]
        offsets = [offset for offset, _ in own]
        if len(own) <= len(motions) / 2 or min(offsets) * max(offsets) < 0:
            continue
        message = (
            f"{joint.name} reads about {np.median(offsets):+.2f} {joint.unit} from its command"
        )
        fix = "None up to about 0.15 rad: the fit finds the zero."
        if not any(clear for _, clear in own):
            message += "; whether that is its zero or sag under load is undecidable"
            fix = "Hold the joint at the model's zero and read it."
        yield Finding("offset", "note", joint.name, f"{message}.", fix)


def check_lags(dynamics: Dynamics, motions: Sequence[Motion]) -> Iterator[Finding]:
    """A servo's own slowness is a note. A long wait before it even starts is a fault."""
    lags: dict[int, float] = {}
    for j in servos(dynamics):
        for k, motion in enumerate(motions):
            rows, _, sent = _pair(dynamics, motion, j, j)
            if dynamics.modes[j] != "position" or math.isnan(_ratio(dynamics, motion, j)[0]):
                continue
            rate = (sent[:, NOW] - sent[:, NOW + 1]) / (DELAYS[1] - DELAYS[0])
            if rate.std() < sent[:, NOW].std():  # under 1 rad/s, friction passes for a lag
                continue
            terms = response(motion, j, rows)
            left = unexplained(terms, sent)
            late = left.min() < 0.1 and left[NOW - 1 : NOW + 8].min() > 4 * left.min() + 0.1
            if late and not dynamics.robot.floating:  # A gait repeats, and loads each leg in turn.
                guess = Miswiring("delay", (j,), "command", float(DELAYS[left.argmin()]))
                evidence = "no servo's response fits with a usual delay"
                yield from guess.findings(dynamics.robot, motions, [k], evidence)
            left = unexplained(terms[:, :2], sent)
            if left.min() < 0.2 and left[NOW] > 1.2 * left.min() + 0.002:
                lag = float(DELAYS[left.argmin()])
                lags[j] = max(lags.get(j, 0.0), lag, key=abs)
    # Joints that lag alike share a note.
    usual = float(np.median(list(lags.values()))) if len(lags) > 2 else math.inf
    named = {
        dynamics.robot.joints[j].name: lag for j, lag in lags.items() if abs(lag - usual) > 0.03
    }
    for name, lag in (named | ({"": usual} if len(lags) > 2 else {})).items():
        who, fix = name or "Each joint", "None up to about 0.1 s: the fit finds the delay."
        if lag > 0.03:
            message = f"{who} trails its command by about {lag:.2f} s, its own slowness included."
            yield Finding("delay", "note", name, message, fix)
        elif lag < -0.03:
            message = f"{who} seems to move {-lag:.2f} s before its command."
            yield Finding("delay", "note", name, message, "Check that both use the same clock.")
