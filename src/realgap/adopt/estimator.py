"""Learn the base's velocity from a history of the sensors that a legged robot has.

The estimator learns in the states that the policy reaches on the estimator's own answers. It never
sees the goal, or it would report that in place of what the legs do.
"""

from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import threadpool_limits

from realgap.core.interface import Interface
from realgap.core.log import IMU_VELOCITY
from realgap.core.policy import Policy
from realgap.core.program import Op, op, run
from realgap.core.progress import Progress, silent
from realgap.env.environment import Environment, World
from realgap.env.mdp import observations
from realgap.env.signals import ControlStep, Signal, concat
from realgap.learn.distill.dagger import ROUNDS, dagger, labelled
from realgap.learn.networks import student
from realgap.learn.supervised import Data, Supervised

SEEN, ESTIMATE = "estimator/observation", "estimator/action"
RECENT = 2  # past steps that it sees as they were
MEANS = (0.08, 0.3)  # s: the time constants of the averages that it sees of all earlier ones
HIDDEN = (128, 64)
STEPS, ROBOTS, REUSE = 128_000, 128, 16
FINE = 0.05  # m/s: the loss is the square of an error below this, and its size above
STREAM = 33  # of random numbers, which neither training nor validation uses


def placeholder(step: ControlStep, last_action: Signal) -> Signal:
    """The velocity of the IMU in its own frame, once `with_estimator` has filled it in."""
    base = observations.gyro(step), observations.projected_gravity(step)
    joints = observations.joint_offsets(step), observations.joint_velocities(step)
    now = concat(*base, *joints, last_action)
    seen = concat(now, now.past(RECENT), *(now.low_pass(time) for time in MEANS)).named(SEEN)
    return seen[:3].named(ESTIMATE)


@threadpool_limits.wrap(limits=1)
def with_estimator(
    world: World, policy: Policy, steps: int | None = None, progress: Progress = silent
) -> tuple[Policy, float]:
    """`policy` has the `placeholder`. Also returns the mean error in m/s, on new episodes."""
    own, length = policy.interface, max((steps or STEPS) // (ROUNDS * ROBOTS), 1)
    told = replace(own, readings=(*own.readings, *IMU_VELOCITY))
    truth = [op("select", ["readings"], ESTIMATE, columns=np.arange(3) + len(own.readings))]
    env = Environment(world.through(_filled(told, truth)), ROBOTS, [STREAM], world.task.seconds)
    env.deadline[:] = env.state.rng.integers(1, env.length + 1, ROBOTS)  # all stages at once

    def label(step: int) -> tuple[np.ndarray, Data]:
        values = env.values
        sample = {"observation": values[SEEN].copy(), "wanted": values["readings"][:, -3:].copy()}
        return run(policy.network, dict(values))["action"], sample

    def collect(estimator: Sequence[Op] | None, done: int) -> Data:
        if estimator:
            env.task = replace(env.task, interface=_filled(told, _renamed(estimator)))
        return labelled(env, length, label)

    def begin(data: Data) -> Supervised:
        return Supervised(student(data["observation"], HIDDEN, 3, np.random.default_rng(0)), _miss)

    samples = ROUNDS * ROBOTS * length
    learned = dagger(collect, begin, samples, 0, "estimator", progress, reuse=REUSE)
    new = run(learned, dict(collect(learned, ROUNDS)))
    error = np.linalg.norm(new["action"] - new["wanted"], axis=1).mean()
    return replace(policy, interface=_filled(own, _renamed(learned))), float(error)


def _miss(values: dict[str, jax.Array]) -> jax.Array:
    return jnp.sqrt((values["action"] - values["wanted"]) ** 2 + FINE**2).mean()


def _renamed(network: Sequence[Op]) -> list[Op]:
    return [
        replace(o, inputs=tuple(f"estimator/{x}" for x in o.inputs), output=f"estimator/{o.output}")
        for o in network
    ]


def _filled(interface: Interface, ops: Sequence[Op]) -> Interface:
    place = [step.output for step in interface.observe].index(ESTIMATE)
    observe = (*interface.observe[:place], *ops, *interface.observe[place + 1 :])
    return replace(interface, observe=observe)
