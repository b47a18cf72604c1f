"""From hanging, swing up and balance."""

from functools import partial
from typing import Any

import numpy as np

from realgap.env import (
    ControlStep,
    Robot,
    Scene,
    Signal,
    State,
    Task,
    TaskSettings,
    anatomy,
    compose,
    concat,
    hints,
)
from realgap.env.mdp import (
    actions,
    events,
    observations,
    quantities,
    rewards,
    symmetry,
    terminations,
)

HIGH_ENOUGH = 0.9  # of the tip's full height over the pivot
WILD = 45.0  # rad/s: a training episode that spins this fast teaches nothing more
LEARNING: dict[str, Any] = {
    "steps": 4_500_000,
    "episode": 6.0,
    "robots": 256,
    "critic": [64, 64],
    "entropy": 0.03,
}


def guess(robot: Robot) -> dict[str, Any]:
    return dict(zip(("tip_body", "tip"), anatomy.last_link(robot), strict=True))


def advise(robot: Robot, task: Task) -> tuple[dict[str, Any], list[str]]:
    """`excite` and `record` need a home to rest in."""
    home, notes = dict(task.ready), []
    if home:
        notes.append(f"It does not hang at zero, so its episodes start at home = {home}.")
    if len(robot.driven) == len(robot.joints) > 1:
        notes.append("Every joint is driven. List any that swings freely under `passive`.")
    return {"home": home} if home else {}, notes


def swing_up(scene: Scene, settings: TaskSettings, scatter: float = 0.02) -> Task:
    robot, hinted = scene.robot, settings.lqr_funnel
    anatomy.require_base(robot, "fixed", "swing-up")
    own = scene.with_site("tip", *anatomy.tip_of(robot, settings))
    pivot, reach, upright, hanging = anatomy.swing_extremes(own, "tip")
    streak = rewards.success_streak(1.5)

    def height(state: State) -> np.ndarray:
        """1 upright, and -1 hanging."""
        return (state.site("tip")[:, 2] - pivot) / reach

    def balance(state: State) -> np.ndarray:
        speed = (state.joint_velocities**2).mean(axis=1)
        return state.xp.exp((height(state) - 1) / 0.1) / (1 + speed / 16)

    def observation(step: ControlStep) -> Signal:
        position, velocity = observations.joint_positions(step), observations.joint_velocities(step)
        position -= hints.lqr_offset(step, upright) if hinted else 0
        hinges = np.array([joint.unit == "rad" for joint in robot.joints])
        bounded = ~hinges | np.isfinite(robot.ranges).any(axis=0)
        sensed = [
            position[hinges].circle(),
            velocity,
            *([position[bounded]] if bounded.any() else []),
        ]
        recent = step.action.past(max(3, round(0.06 / robot.period)))
        # Balance needs fine detail near the top, and a slow memory to sense an encoder's zero. A
        # position's change comes later than a measured velocity, but is often far less noisy.
        fine = concat((position - upright).sin() * 4, velocity / 2, position.rate() / 2).tanh()
        advice = [hints.lqr_advice(step, upright, recent)] if hinted else []
        now = observations.with_history(lambda _: concat(*sensed))(step)
        return concat(now, fine, recent, step.action.low_pass(0.3), *advice)

    return compose(
        own,
        observations=[observation],
        actions=actions.full_range,
        resets=[
            events.joints_near(hanging, scatter),
            *([hints.starts_in_funnel(own, upright, WILD / 3)] if hinted else []),
        ],
        rewards={
            "height": (0.5, lambda state: (1 + height(state)) / 2),
            "balance": (1.0, balance),
            "streak": (1.5, streak),
            "effort": (-0.05, rewards.effort),
            "action_rate": (-0.05, rewards.action_rate),
            "overspeed": (-0.5, rewards.overspeed),
            "joint_limits": (-1.0, rewards.joint_limits),
        },
        success=terminations.above(height, HIGH_ENOUGH),
        hold=2.0,
        criterion=f"the tip stays above {HIGH_ENOUGH} of its full height for the last 2 s of 10",
        failure=terminations.in_training(terminations.too_fast(WILD)),
        privileged=[quantities.joint_circles, quantities.joint_velocities, height, streak],
        symmetry=symmetry.negated if np.all(np.abs(np.sin(hanging)) < 0.05) else None,
        learning=LEARNING | {"discount": round(0.985 ** (robot.period / 0.02), 4)},
        harder={"starts far from hanging": partial(swing_up, scene, settings, 2.0)},
        ready={j.name: float(x) for j, x in zip(robot.joints, hanging, strict=True) if x},
    )
