"""A biped's stepping pattern: a periodic linear-quadratic-Gaussian (LQG) controller.

A clock says which foot is in the air. On the linear model, a Kalman filter then gives the state
from the encoders and the IMU, and a regulator gives the servos' targets. Where to put a foot, how
to right the trunk and how far to lead a soft servo all follow from the robot's own model.
"""

from typing import NamedTuple

import numpy as np

from realgap.core.errors import InputError
from realgap.env.anatomy import Legs
from realgap.env.hints.linear_walker import TILT, LinearWalker
from realgap.env.mdp.observations import clock, gyro, held_positions, projected_gravity
from realgap.env.signals import ControlStep, Signal, Wired, concat, wired_once

START = 0.25  # of a stride. A robot at rest is nearest to the middle of a step.
STRIDES = 6  # over which gains settle
KNOTS = 32  # the most phases at which they are stored
# The most that is believed. A foot that slips or misses the floor would pass for more, and the
# wider step that this calls for would slip again.
LOAD, SIDEWAYS, UPWARD = 0.06, 0.3, 0.1  # of the weight, and of √(g l)
WIDER = 0.1  # of l: the most that a step is moved to miss a foot. More leaves the linear model.
KEPT = 0.01  # What is less than this share of how they vary with the phase is left out.


class Costs(NamedTuple):
    """Lengths are over the height l of the centre of mass, and times over √(l / g).

    The first are weights of errors, which the regulator squares and sums. A search on four
    simulated bipeds, with no network, set them.
    """

    speed: float = 1.0
    turning: float = 1.4
    tilt: float = 2.0
    spin: float = 0.27
    height: float = 4.7
    clearance: float = 11.0
    level: float = 0.95  # of a sole in the air
    toes: float = 1.5  # a foot's heading, against the base's
    stride: float = 0.61  # a foot's place along x
    width: float = 1.1  # and along y
    landing: float = 0.55  # its speed as it comes down
    pressure: float = 0.12  # the centre of pressure, as a share of the way to the sole's edge
    force: float = 0.38  # on the floor, but for the weight
    posture: float = 0.24
    haste: float = 0.022  # the joints' speeds
    change: float = 0.91  # of a target from one step to the next
    jitter: float = 0.73  # of when it arrives
    # The filter's standard deviations.
    encoder: float = 0.002
    attitude: float = 0.0064
    gyro: float = 0.011
    target: float = 0.034  # what a servo does, against its model
    shove: float = 0.18  # any other force
    slip: float = 0.077
    drift: float = 0.00042  # of a steady load, in one step
    # The gait.
    lift: float = 0.09
    gap: float = 0.18  # between the soles
    margin: float = 0.03  # the least that is left of it, whatever the push


class Gait(NamedTuple):
    """Tables with one matrix for each control step of a stride, for the x of a `LinearWalker`."""

    sensed: np.ndarray  # C in y = C x, for the joints' positions, the tilt and the spin
    correction: np.ndarray  # L in x ← x + L (y - C x)
    control: np.ndarray  # K in u = K x
    motion: np.ndarray  # A and B, side by side
    crossing: np.ndarray  # from x to how much too near the other the foot would land, in m
    widening: np.ndarray  # from that, where it is positive, to what u must add


def design(walker: LinearWalker, phases: np.ndarray, cadence: float, costs: Costs) -> Gait:
    """A foot is in the air while the sine of its phase is positive."""
    half = max(round(0.5 / cadence / walker.rig.robot.period), 2)
    since = (np.arange(2 * half)[:, None] + np.round(2 * half * phases)) % (2 * half)
    progress = (since + 1) / half  # of each foot's swing, after each step
    down = progress > 1
    models = {tuple(feet): walker.step(feet) for feet in np.unique(down, axis=0)}
    a, b, pushed = (np.array([models[tuple(feet)][k] for feet in down]) for k in range(3))
    errors = [_errors(walker, *each, costs) for each in zip(down, progress, strict=True)]
    control, curvature = _regulator(walker, a, b, errors, costs)
    control = _exact(walker, a + b @ control, control)
    apart = _apart(walker, a + b @ control, b, curvature, (progress == 1).any(axis=1), costs)
    sensed, correction = _filter(walker, a, pushed, down, costs)
    return Gait(sensed, correction, control, np.dstack([a, b]), *apart)


def _errors(walker: LinearWalker, down: np.ndarray, progress: np.ndarray, w: Costs) -> np.ndarray:
    """Rows that take the state after a step to its weighted errors."""
    length, time, q, v = walker.height, walker.time, walker.position, walker.velocity
    feet, joints = walker.feet, walker.of_joints(walker.joints)
    floor = feet[down, 2].mean(axis=0) @ q
    rows = [
        w.speed * time / length * (v[:2] - walker.goal[:2]),
        w.turning * time * (v[5] - walker.goal[2]),
        w.tilt * q[TILT],
        w.spin * time * v[TILT],
        w.height / length * floor,
        w.posture * joints @ q,
        w.haste * time * joints @ v,
    ]
    for k, (foot, share) in enumerate(zip(feet, progress, strict=True)):
        side = walker.places[k, 1] - walker.places[:, 1].mean()
        inward = 1 - (w.gap * length / 2 + walker.reach[k, 1]) / abs(side)
        inward = np.clip(inward, -0.3, 0.3) * side * walker.one
        rows += [w.stride / length * foot[0] @ q, w.width / length * (foot[1] @ q + inward)]
        rows.append(w.toes * foot[5] @ q)
        if down[k]:
            wrench = walker.grip[k, :, None] * (foot @ v) / walker.weight
            edges = np.append(walker.reach[k, ::-1], walker.reach[k].max()) + 0.01 * length
            rows += [w.force * wrench[:3], w.pressure * wrench[3:] / edges[:, None]]
            continue
        lifted = (foot[2] @ q - floor) / length - w.lift * np.sin(np.pi * share) * walker.one
        rows += [w.clearance * lifted, w.level * foot[TILT] @ q]
        if share == 1:
            rows.append(w.landing * time / length * foot[:2] @ v)
    return np.vstack(rows)


def _regulator(
    walker: LinearWalker, a: np.ndarray, b: np.ndarray, errors: list[np.ndarray], costs: Costs
) -> tuple[np.ndarray, np.ndarray]:
    """K, and the cost's curvature in u, by the Riccati recursion backward round the stride."""
    size, count = b.shape[1:]
    change = np.hstack([-walker.sent[:count], np.eye(count)])
    periods = walker.time / walker.rig.robot.period / 13  # About 1, for a G1 at 50 Hz.
    each = np.tile(np.eye(count), (len(walker.sent) // count, 1))
    future, control = np.zeros((size, size)), np.zeros((len(a), count, size))
    curvature = np.zeros((len(a), count, count))
    for k in list(reversed(range(len(a)))) * STRIDES:
        both = np.hstack([a[k], b[k]])
        future = future + errors[k].T @ errors[k]
        # A change that comes early or late disturbs the state, most of all a light link's.
        moved = (
            costs.jitter * periods * (b[k] + a[k] @ walker.sent.T @ each)[: 2 * len(walker.dofs)]
        )
        risk = moved.T @ future[: len(moved), : len(moved)] @ moved
        risk += (costs.change * periods) ** 2 * np.eye(count)
        cost = both.T @ future @ both + change.T @ risk @ change
        curvature[k] = cost[size:, size:]
        control[k] = -np.linalg.solve(curvature[k], cost[size:, :size])
        future = cost[:size, :size] + cost[:size, size:] @ control[k]
        future = (future + future.T) / 2
    return control, curvature


def _exact(walker: LinearWalker, closed: np.ndarray, control: np.ndarray) -> np.ndarray:
    """A regulator gives up some speed to save other costs. This asks it for that much more."""
    steady = np.vstack([walker.load, walker.goal, walker.one])
    states = [steady.T]
    for step in list(closed) * STRIDES:
        states.append(step @ states[-1])
    speed = walker.velocity[[0, 1, 5]] @ np.mean(states[-len(closed) :], axis=0) @ steady
    more = np.linalg.pinv(speed @ walker.goal.T, rcond=0.2) @ (walker.goal - speed)
    return control + control @ walker.goal.T @ more


def _apart(
    walker: LinearWalker,
    closed: np.ndarray,
    b: np.ndarray,
    curvature: np.ndarray,
    landing: np.ndarray,
    costs: Costs,
) -> tuple[np.ndarray, np.ndarray]:
    """After a push from the side, a regulator would step through its own foot.

    This is the cheapest change of u that lands clear of it, and leaves the rest to the next step.
    """
    side = walker.places[0, 1] - walker.places[1, 1]
    spare = abs(side) - walker.reach[:, 1].sum() - costs.margin * walker.height
    gap = np.sign(side) * (walker.feet[0, 1] - walker.feet[1, 1]) @ walker.position
    gap = gap + max(spare, 0) * walker.one[0]
    rows, changes, effects = np.zeros(closed.shape[:2]), np.zeros(b.shape[::2]), np.zeros(len(b))
    row, effect = gap, 0.0
    for k in reversed(range(len(b))):
        if landing[k]:
            row, effect = gap, 0.0
        changes[k] = np.linalg.solve(curvature[k], row @ b[k])
        effects[k] = effect = effect + row @ b[k] @ changes[k]
        rows[k] = row = row @ closed[k]
    effects += 0.1 * effects.max() + 1e-9  # Just before it lands, little can be done.
    return -rows[:, None], (changes / effects[:, None])[..., None]


def _filter(
    walker: LinearWalker, a: np.ndarray, pushed: np.ndarray, down: np.ndarray, w: Costs
) -> tuple[np.ndarray, np.ndarray]:
    """C, and the Kalman gain of each step."""
    q, v, joints = walker.position, walker.velocity, walker.of_joints(walker.joints)
    sensed = np.vstack([joints @ q, q[TILT], v[3:6]])
    noise = np.repeat([w.encoder, w.attitude, w.gyro / walker.time], [len(joints), 2, 3])
    kp = -walker.model.actuator_biasprm[walker.joints, 1]
    shoves = np.diag(w.shove * np.sqrt(np.diag(walker.mass) * walker.weight * 9.81))
    slips = w.slip / walker.time * np.repeat([walker.height, 1], 3) * walker.grip
    spread, gains = 0 * a[0], np.zeros((len(a), *sensed.T.shape))
    for k in list(range(len(a))) * STRIDES:
        seen = sensed @ spread
        gains[k] = np.linalg.solve(seen @ sensed.T + np.diag(noise**2), seen).T
        sliding = [walker.feet[foot].T * slips[foot] for foot in np.flatnonzero(down[k])]
        forces = np.hstack([shoves, w.target * joints.T * kp, *sliding])
        chance = np.hstack([pushed[k] @ forces, w.drift * walker.load.T])
        spread = a[k] @ (spread - gains[k] @ seen) @ a[k].T + chance @ chance.T
        spread = (spread + spread.T) / 2
    return sensed, gains


class Balancing:
    """The controller on a biped's `legs`, at `cadence` strides a second."""

    def __init__(self, legs: Legs, cadence: float, lift: float) -> None:
        self.legs, self.cadence, self.costs = legs, cadence, Costs(lift=lift)
        self.phases = legs.phases + START  # of each foot, as `rewards.gait` takes them

    def estimate(self, step: ControlStep) -> Signal:
        """An observation: the base's velocity, and the steady forces and torques on it."""
        walker, _, _, state = _estimated(step, self)
        return state @ np.vstack([walker.velocity[:3], walker.load]).T

    def pattern(self, step: ControlStep) -> Signal:
        """Each joint's target, less its home."""
        return _pattern(step, self)

    def observing(self, actions: Wired) -> Wired:
        """The same action space. The filter needs it, to know what the servos were sent."""

        def command(step: ControlStep) -> Signal:
            (walker, gait, recalled, state), result = _estimated(step, self), actions(step)
            driven = [step.robot.driven.index(step.robot.actuators[k]) for k in walker.servos]
            sent = result.clip(*step.scene.limits)[driven] - step.scene.home[walker.servos]
            motion = gait.motion[:, : len(recalled)]
            later = _scheduled(step, self.cadence, motion, concat(state, sent))
            step.keep(recalled, later)
            return result

        return command


@wired_once
def _estimated(step: ControlStep, own: Balancing) -> tuple[LinearWalker, Gait, Signal, Signal]:
    """With the state as it was foreseen, less the goal and the 1, and as it is estimated now."""
    walker = LinearWalker(own.legs, step.world)
    try:
        gait = design(walker, own.legs.phases, own.cadence, own.costs)
    except np.linalg.LinAlgError:
        raise InputError(
            "No linear controller keeps this biped up. Check `home`, `kp` and `cadence` in "
            "realgap.toml, or set stepping_pattern = false under [task]."
        ) from None
    recalled = step.recall(size := len(walker.one.T) - 4)
    offsets = (held_positions(step) - step.scene.home)[walker.joints]
    imu = concat(projected_gravity(step)[[1, 0]] * [-1, 1], gyro(step)).held()
    measured, sensed = concat(offsets, imu), gait.sensed[:, :size]
    # It starts from the pose that it reads, which would otherwise pass for a sudden move.
    foreseen = recalled + (1 - step.constant(1).past()) * (measured @ sensed)
    surprise = measured - foreseen @ sensed.T
    state = foreseen + _scheduled(step, own.cadence, gait.correction[:, :size], surprise)
    most = np.where(walker.load.any(axis=0), LOAD, 100)
    most[walker.velocity[1:3].argmax(axis=1)] = np.multiply(
        [SIDEWAYS, UPWARD], walker.height / walker.time
    )
    state = state.clip(-most[:size], most[:size])
    return walker, gait, recalled, concat(state, step.goal.held(), step.constant(1))


@wired_once
def _pattern(step: ControlStep, own: Balancing) -> Signal:
    walker, gait, _, state = _estimated(step, own)
    crossing = _scheduled(step, own.cadence, gait.crossing, state).clip(0, WIDER * walker.height)
    control = np.dstack([gait.control, gait.widening])
    control = np.eye(len(step.robot.joints))[:, walker.servos] @ control
    return _scheduled(step, own.cadence, control, concat(state, crossing)).clip(-3, 3)


def _scheduled(step: ControlStep, cadence: float, table: np.ndarray, vector: Signal) -> Signal:
    """The vector times the table's matrix for this phase. A few of its principal parts are kept."""
    if len(table) > KNOTS:
        table = table[np.round(np.arange(KNOTS) * len(table) / KNOTS).astype(int)]
    sizes = np.abs(table).max(axis=(0, 1)) + 1e-12
    shares, strengths, _ = np.linalg.svd((table / sizes).reshape(len(table), -1), False)
    shares = shares[:, strengths > KEPT * strengths[0]]
    mix, parts = _nearness(step, cadence, len(table)) @ shares, np.tensordot(shares.T, table, 1)
    part, column = np.nonzero(np.abs(parts).max(axis=1) > 1e-9)
    return (mix[part] * vector[column]) @ parts[part, :, column]


@wired_once
def _nearness(step: ControlStep, cadence: float, count: int) -> Signal:
    """Weights of `count` even phases, which sum to 1. Only the two beside the clock's are not 0."""
    angles, edge = 2 * np.pi * (np.arange(count) / count - START), np.cos(2 * np.pi / count)
    bumps = (clock(cadence)(step) @ np.array([np.sin(angles), np.cos(angles)]) - edge).clip(0, 1)
    return bumps / (bumps @ np.ones((count, 1)))
