"""A periodic finger gait, searched for on the user's own hand, which the policy learns to correct.

Left to itself, PPO gives the object one long push into a corner, where it then stays. A gait has
to repeat, and has few enough numbers for an evolution strategy to find in a minute.
"""

from dataclasses import replace

import numpy as np

from realgap.core.progress import Progress
from realgap.env.anatomy import Hand
from realgap.env.environment import Environment, World
from realgap.env.mdp import observations
from realgap.env.mdp.actions import Following
from realgap.env.rollout import rollout
from realgap.env.signals import ControlStep, Signal
from realgap.sim.simulator import Simulator

# In widths of the object: the tips' distance from its axis, its swing, and their height.
RADIUS, SQUEEZE, HEIGHT = 0.85, 0.3, 0.2
TWIST = 0.45  # rad each way
GAITS, GROUP, BEST = 48, 8, 12  # in a generation: those tried, on each robot, and those kept
GENERATIONS, SHARE = 70, 0.15  # the most, and the most of training's steps that they may equal
SECONDS = 5.0  # of a trial
DEVIATION = 0.25, 0.12  # rad, in the first generation and in the last
DECAY = 0.99  # Numbers that do not matter would otherwise wander off.


class FingerGait:
    """A pattern for `actions.Following`: each joint swings as a sine, at `cadence` Hz.

    It comes from the kinematics, for fingertips that close, twist the object, open and swing back.
    Give `search` as the task's, and training first improves on that.
    """

    def __init__(self, hand: Hand, cadence: float) -> None:
        self.scene, self.cadence = hand.scene, cadence
        shut, wide = (hand.around(RADIUS + way * SQUEEZE, 0, HEIGHT) for way in (-1, 1))
        back, ahead = (hand.around(RADIUS, way * TWIST, HEIGHT) for way in (-1, 1))
        middle = (shut + wide + back + ahead) / 4 - hand.scene.home
        # (3, joints): the weights of the sine, the cosine and 1.
        self.kinematic = np.array([(shut - wide) / 2, (back - ahead) / 2, middle])

    def __call__(self, step: ControlStep) -> Signal:
        found = step.world.found if step.world else None
        gait = self.kinematic if found is None else found
        return observations.clock(self.cadence)(step) @ gait[:2] + (gait[2] + self.scene.home)

    def search(
        self, servos: Following, world: World, seed: int, steps: int, progress: Progress
    ) -> np.ndarray:
        """The gait that earns the task's reward with no action, by a (μ/μ, λ) evolution strategy.

        Gaits come in mirrored pairs, and are ranked against those that met the same episode.
        """
        robot, rng = self.scene.robot, np.random.default_rng(seed)
        step = ControlStep(self.scene, [joint.name for joint in robot.joints])
        told = step.finish(step.goal, replace(servos, pattern=observations.goal).action(step))
        env = Environment(
            world.through(told), GAITS, rng.integers(2**31, size=2).tolist(), SECONDS, Simulator
        )
        generations = min(GENERATIONS, int(SHARE * steps / (GAITS * env.length)))
        sizes = np.ptp(robot.ranges, axis=0).clip(0, 1) * [
            j.name in servos.joints for j in robot.joints
        ]
        weights, gait = np.log((BEST + 0.5) / np.arange(1, BEST + 1)), self.kinematic
        for done in np.linspace(0, 1, generations):
            changes = rng.normal(0, np.interp(done, (0, 1), DEVIATION), (GAITS // 2, *gait.shape))
            changes = np.stack([changes, -changes], axis=1).reshape(GAITS, *gait.shape) * sizes
            env.state.difficulty = 0.3 + 0.7 * done
            earned = self._tried(env, gait + changes).reshape(-1, GROUP)
            best = np.argsort(earned.mean(axis=1, keepdims=True) - earned, axis=None)[:BEST]
            gait = DECAY * gait + np.average(changes[best], axis=0, weights=weights)
            progress("gait", done, f"reward {earned.mean():.2f}")
        return gait

    def _tried(self, env: Environment, gaits: np.ndarray) -> np.ndarray:
        """Each one's mean reward. The joints are told their places as a goal."""
        sim, state = env.sim, env.state

        def aim(step: int) -> None:
            phase = 2 * np.pi * self.cadence * step * state.period
            state.goal[:] = self.scene.home + np.array([np.sin(phase), np.cos(phase), 1]) @ gaits

        def idle(values: dict[str, np.ndarray]) -> np.ndarray:
            aim(state.step[0] + 1)  # A goal is read as the step before it ends.
            return np.zeros_like(state.action)

        aim(0)
        first = sim.everyone // GROUP * GROUP
        env.restart(sim.everyone, env.draw(sim.everyone)[first])
        sim.start(sim.everyone, sim.qpos[first], sim.qvel[first])
        earned, running = np.zeros(env.count), np.ones(env.count, bool)
        for outcome in rollout(env, idle):
            earned += outcome.reward * running / env.length
            running &= ~outcome.failed
        return earned
