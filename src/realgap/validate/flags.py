"""Signs that a policy games its reward, leans on the simulator, or would harm its robot."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from realgap.env import Task
from realgap.env.rollout import Trials
from realgap.validate.estimates import difference, estimate
from realgap.validate.motion import Wear

FEW = 5  # trials, below which their mean says little
DEEP, DEEP_IN_OBJECT = 15, 2  # mm: a foot may be soft, but a firm grasp sinks in by under 1


@dataclass(frozen=True)
class Flag:
    kind: str
    message: str
    fix: str


@dataclass(frozen=True)
class Gauge:
    """One measure of harm, at the motor, joint or contact where it is worst."""

    kind: str
    what: str
    subject: str
    value: float
    limit: float
    unit: str  # "%" shows a share
    fix: str

    def shown(self, value: float) -> str:
        return f"{value:.0%}" if self.unit == "%" else f"{value:.3g} {self.unit}"


def gauges(wear: Wear, task: Task) -> list[Gauge]:
    robot, found = wear.robot, []
    motors, joints = [m.name for m in robot.driven], [j.name for j in robot.joints]
    # A gripper squeezes with all that it has, and opens until its fingers meet their stops.
    arm = np.array([name not in task.grip for name in motors])
    linked = np.isin(joints, np.array(motors)[arm]) | (not task.grip)

    def worst(
        kind: str, what: str, names: Sequence[str], values: Any, limit: Any, fix: str
    ) -> None:
        if names:
            limits = np.broadcast_to(limit, len(names))
            k = int(np.argmax(values / limits))
            found.append(Gauge(kind, what, names[k], float(values[k]), float(limits[k]), "%", fix))

    def mean(name: str) -> np.ndarray:
        return wear[name].mean(axis=0)

    def weigh(term: str) -> str:
        if term not in task.terms:
            return "Add a term that charges for it under [task.terms], and train again."
        return f"Make the weight of `{term}` more negative under [task.weights], and train again."

    what = "Reversal of the command from step to step, as a share of full scale"
    # A squeeze that wavers beyond the motor's limit moves nothing, so it counts against the range.
    chatter = mean("chatter") * np.where(arm, 1, 2 * wear.full / (wear.high - wear.low))
    worst("chatter", what, motors, chatter, 0.1, weigh("action_rate"))
    what = "Share of the time at a limit"
    fix = f"It has nothing left for a surprise. {weigh('effort')}"
    worst("saturation", what, motors, arm * mean("saturated"), 0.25, fix)
    # A motor's continuous rating is often half of its peak or less. A rotor cools itself.
    rated = np.where([motor.mode == "rotor" for motor in robot.driven], 0.85, 0.5)
    what = "Root mean square effort, as a share of the limit"
    fix = f"Compare that with the motor's continuous rating. {weigh('effort')}"
    worst("heat", what, motors, arm * np.sqrt(mean("heat")), rated, fix)
    if np.isfinite(wear.stops).any():
        what = "Share of the time against a joint's stop"
        worst("stops", what, joints, linked * mean("stopped"), 0.02, weigh("joint_limits"))
    if np.isfinite(wear.fastest).any():
        what = "Share of the time past a joint's speed limit"
        worst("overspeed", what, joints, mean("too_fast"), 0.02, weigh("overspeed"))
    return found + list(_contact_gauges(wear, weigh("slide"), task.rig.handles))


def _contact_gauges(wear: Wear, less_sliding: str, handling: bool) -> Iterator[Gauge]:
    contacts = wear.contacts
    if contacts.load:
        what = "Speed of the feet along the ground, weighted by load"
        speed = contacts.slip / contacts.load
        yield Gauge("sliding", what, "the feet", float(speed), 0.2, "m/s", less_sliding)
    if any(depth > 0 for depth, _ in contacts.depths):
        depth, pair = sorted(contacts.depths)[int(0.95 * len(contacts.depths))]
        what = "Depth of the deepest contact, exceeded a twentieth of the time"
        cause = "`max_effort` under [robot]" if handling else "the range of `floor/softness`"
        fix = (
            f"It may rely on a softer contact than yours. Lower {cause} and `timestep` under "
            "[simulator], and train again."
        )
        depth, limit = 1000 * float(depth), DEEP_IN_OBJECT if handling else DEEP
        yield Gauge("penetration", what, pair or "any contact", depth, limit, "mm", fix)
    if contacts.load or contacts.touches:
        pair, count = (contacts.touches.most_common(1) or [("any part", 0)])[0]
        what = "Share of the time in a contact that is not a foot on the ground"
        fix = "Add a term of your own that keeps them apart, under [task.terms], and train again."
        yield Gauge("collision", what, pair, count / len(contacts.depths), 0.02, "%", fix)


def harm(measured: Sequence[Gauge]) -> Iterator[Flag]:
    for gauge in measured:
        if gauge.value > gauge.limit:
            amounts = (
                f"{gauge.shown(gauge.value)}, where over {gauge.shown(gauge.limit)} is flagged"
            )
            yield Flag(gauge.kind, f"{gauge.what}, for {gauge.subject}: {amounts}.", gauge.fix)


def gaming(gate: Trials, idling: Callable[[], Trials]) -> Iterator[Flag]:
    """Does the reward pay for failing? `idling` runs the same task with no action at all."""
    lost = ~gate.success
    if lost.mean() < 0.2 or lost.sum() < FEW:
        return
    idle = idling()
    earned, nothing = estimate(gate.reward[lost]), estimate(idle.reward)
    gains = {name: term[lost].mean() - idle.terms[name].mean() for name, term in gate.terms.items()}
    term = max(gains, key=gains.__getitem__, default="")
    facts = (
        f"{lost.mean():.0%} of trials fail, and they earn {earned.value:.3g} a step, against "
        f"{nothing.value:.3g} for doing nothing"
    )
    cause = f"The term `{term}` pays them most, {gains.get(term, 0):.3g} a step more than idling."
    fix = f"Change `{term}` or its weight under [task.weights], so that only success pays well."
    gained = (difference(earned, nothing).low or 0) > 0.02 * abs(nothing.value)
    goal = gate.reward[gate.success].mean() if gate.success.sum() >= FEW else None
    if not gained and lost.mean() > 0.8:
        fix = (
            "Train for longer. If that changes nothing, trying costs more than it earns: weaken "
            "the costs under [task.weights]."
        )
        yield Flag("reward", f"The policy earns no more than an idle one: {facts}.", fix)
    elif goal is None and gained:  # With no success to compare, it may only be half trained.
        fix += " If the reward was still rising when training ended, first train for longer."
        yield Flag("gaming", f"The policy earns reward without succeeding: {facts}. {cause}", fix)
    elif goal is not None and earned.value >= goal - 0.1 * abs(goal - nothing.value):
        message = f"Failure pays as well as success: {facts} and {goal:.3g} for success. {cause}"
        yield Flag("gaming", message, fix)


def thin(margins: Sequence[dict[str, Any]], trained: bool = True) -> Iterator[Flag]:
    for row in margins:
        if row["thin"]:
            unit = " times the typical value" if row["unit"] == "×" else f" {row['unit']}".rstrip()
            low, high = (0 if abs(value) < 1e-9 else value for value in row["trained"])
            shown, alone = row["shown"][row["side"]], "With all else held, the" * row["coupled"]
            message = (
                f"It fails with `{row['pattern']}` ({row['meaning']}) {row['side']} "
                f"{row[row['side']][0]:.2g}{unit}: {shown['successes']} of {shown['trials']} "
                f"trials there succeed. {alone or 'The'} robots range from {low:.2g} to "
                f"{high:.2g}, and an error of {row['error']:.2g} is plausible."
            )
            widen = f" Or add this under [randomization]: `{row['widen']}`" if trained else ""
            yield Flag("margin", message, f"{row['measure']}.{widen}")
