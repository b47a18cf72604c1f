"""Hold one end of a cable, and bring its swinging free end to rest at a target."""

import numpy as np

from realgap.env import (
    Command,
    ControlStep,
    InputError,
    Robot,
    Scene,
    Signal,
    State,
    Task,
    TaskSettings,
    compose,
    concat,
)
from realgap.env.cable import END, HeldCable, find_cable
from realgap.env.mdp import commands, observations, quantities, rewards, terminations
from realgap.tasks import manipulation

ROBOT, guess = manipulation.ROBOT, find_cable
LEARNING = manipulation.LEARNING | {"steps": 300_000, "exploration": 0.4, "stop_at": 0.97}
CLOSE = 0.02  # m
SPEED = 0.3  # m/s at a full action

end, tracked = quantities.site_position(f"marker/{END}"), observations.object_position(END)
left, distance = quantities.offset(end, quantities.goal), quantities.distance(end, quantities.goal)
velocity = quantities.site_velocity(f"marker/{END}")


def speed(state: State) -> np.ndarray:
    return state.xp.linalg.norm(velocity(state), axis=1)


def advise(robot: Robot, task: Task) -> tuple[dict, list[str]]:
    said = [f"A tracker must give the policy the cable's free end: {END}.position_x, _y and _z."]
    if len(task.rig.materials) > len(robot.soft):
        said.append(
            "The model's arm holds no cable with a free end, so one is clamped at `tip`. It "
            "touches nothing. Set `cable_length` and `cable_mass` to those of your own."
        )
    return {}, said


def rope(scene: Scene, settings: TaskSettings) -> Task:
    if settings.camera:
        raise InputError("rope needs a tracker. Remove `camera` under [task] in realgap.toml.")
    held = HeldCable(scene, settings, SPEED)

    def swing(step: ControlStep) -> Signal:
        """Along the hand's own ways. A noisy velocity needs its past to show a swing's phase."""
        point = tracked(step) @ held.box.axes.T
        away, hanging = (other @ held.box.axes.T - point for other in (step.goal, held.hand(step)))
        moving = point.rate()
        return concat(away, (away * 30).tanh(), away.low_pass(0.4), hanging, moving, moving.past(3))

    return compose(
        held.scene,
        command=Command(commands.POSITION),
        observations=[
            observations.with_history(swing),
            held.aimed,
            lambda step: step.action[:3].past(4),
        ],
        actions=held.action,
        resets=[held.start],
        rewards={
            "approach": (1.0, rewards.near(distance, 0.1)),
            "hold": (1.0, rewards.near(distance, CLOSE)),
            "swinging": (-0.5, speed),
            "effort": (-0.05, rewards.effort),
            "action_rate": (-0.05, rewards.action_rate),
        },
        success=terminations.below(distance, CLOSE),
        seconds=4.0,
        criterion="the cable's free end stays within 2 cm of its target for the last 1 s of 4",
        privileged=[left, velocity, distance, speed],
        metrics={"final distance, m": quantities.final(distance)},
        assumed=held.assumed,
        varied=held.varied,
        learning=LEARNING,
        ready=held.ready,
    )
