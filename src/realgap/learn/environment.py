"""The training environment, with what works against a policy: an adversary, and hard robots."""

from collections.abc import Sequence

import numpy as np

from realgap.core.program import run
from realgap.env.environment import Environment, Outcome, World
from realgap.learn import ppo, ranges
from realgap.learn.curves import Record
from realgap.learn.settings import TrainSettings
from realgap.sim.rig import Rig

ADVERSARY = {"actor": [32, 32], "critic": [32, 32], "exploration": 0.5, "entropy": 0.005}
REVISITED = 0.5  # the share of episodes on hard robots; the rest find new ones


class TrainingEnvironment(Environment):
    """`hard` holds rows of parameters to come back to."""

    def __init__(
        self, world: World, settings: TrainSettings, seed: Sequence[int], hard: np.ndarray
    ) -> None:
        count = settings.robots // settings.groups
        self.settings, self.hard = settings, hard
        self.met: list[tuple[float, np.ndarray]] = []  # whole episodes: reward, and robot
        self._earned = np.zeros(count)
        self.moves: list[np.ndarray] = []  # the adversary's, since `oppose`
        self._adversary: tuple | None = None
        super().__init__(world, count, seed, settings.episode)

    def set_ranges(self, record: Record) -> None:
        """As far as training has come."""
        self.state.difficulty = difficulty(self.settings, record.steps)
        if self.settings.automatic:
            self.widths[:] = [record.widths.get(p, 1) for p in self.world.population.patterns]
            self.edge = ranges.probes(self.count, len(self.widths))

    def stagger(self) -> None:
        """First episodes end at different times, so that a batch holds all stages of the task."""
        # Only a few such times are used, since restarting many robots costs little more than one.
        self.deadline[:] = np.ceil(self.state.rng.integers(1, 11, self.count) * self.length / 10)

    def restart(self, ids: np.ndarray, parameters: np.ndarray | None = None) -> None:
        if self.settings.worst < 1:
            whole = ids[(self.deadline[ids] == self.length) & (self.state.step[ids] > 0)]
            self.met += zip(self._earned[whole], self.parameters[whole], strict=True)
        self._earned[ids] = 0
        if parameters is None and len(self.hard):
            parameters, rng = self.draw(ids), self.state.rng
            again = (rng.random(len(ids)) < REVISITED) & (self.edge[ids] < 0)
            parameters[again] = self.hard[rng.integers(len(self.hard), size=again.sum())]
        super().restart(ids, parameters)

    def step(self, action: np.ndarray) -> Outcome:
        if self._adversary:
            ops, deviation, bounds = self._adversary
            move = run(ops, {"observation": ppo.critic_inputs(self)})["action"]
            move += deviation * self.state.rng.standard_normal(move.shape, np.float32)
            self.moves.append(move)
            self.sim.force[:] = np.clip(move, -1, 1) * bounds
        outcome = super().step(action)
        self._earned += outcome.reward
        return outcome

    def oppose(self, adversary: ppo.Learner) -> None:
        """Let the adversary act from now on."""
        deviation = np.exp(np.asarray(adversary.weights["log_std"]))
        self._adversary, self.moves = (ppo.actor(adversary), deviation, self.adversary_bounds()), []

    def adversary_bounds(self) -> np.ndarray:
        """(robots, degrees of freedom). Some robots are spared, as they are in reality."""
        strength = np.clip(np.linspace(-0.5, 1.5, self.count), 0, 1)[:, None]
        return self.settings.adversary * strength * full_forces(self.sim.rig)


def difficulty(settings: TrainSettings, steps: int) -> float:
    ramp = settings.curriculum * settings.steps
    return min(1.0, 0.3 + 0.7 * steps / ramp) if ramp else 1.0


def full_forces(rig: Rig) -> np.ndarray:
    """For each degree of freedom: its motor's limit, or else what the weight on it could exert."""
    model = rig.model
    mass = model.body_subtreemass[model.dof_bodyid]
    forces = 9.81 * np.sqrt(mass * rig.inertias)  # the weight, times any radius of gyration
    for dof, motor in zip(rig.dofs, rig.robot.actuators, strict=False):
        most = max(np.abs(motor.limits)) if motor.mode == "torque" else motor.max_effort
        if np.isfinite(most) and not motor.passive:
            forces[dof] = most
    forces[rig.gap_dofs] = 0
    return forces


def hardest(envs: Sequence[TrainingEnvironment]) -> np.ndarray:
    """The robots of the worst episodes so far. If none has ended, those known before."""
    met = sorted((pair for env in envs for pair in env.met), key=lambda pair: pair[0])
    kept = met[: round(envs[0].settings.worst * len(met))]
    return np.array([row for _, row in kept]) if kept else envs[0].hard
