"""A task running on a batch of robots, each drawn afresh for every episode."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from realgap.core.arrays import traced
from realgap.core.interface import Interface
from realgap.core.program import Op, run
from realgap.env import mistakes
from realgap.env.state import State
from realgap.env.task import Task
from realgap.sim.population import Population
from realgap.sim.simulator import Simulator

FIELDS = {"qpos", "qvel", "site_xpos", "actuator_force"}  # MuJoCo's, which most terms read
TOUCH = {"sensordata", "site_xmat", "xpos", "xmat", "xquat"}  # and those for handling things


@dataclass(frozen=True, eq=False)
class World:
    """A task and the robots that it runs on."""

    task: Task
    population: Population
    residual: Sequence[Op] = ()
    simulator: type[Simulator] = Simulator  # for training; tests run on the CPU's
    teacher_inputs: Callable[["Environment"], np.ndarray] | None = (
        None  # ends a teacher's observation
    )
    found: np.ndarray | None = None  # by the task's `search`

    @staticmethod
    def assumed(task: Task) -> "World":
        """With no fit: on the robots that the task's own ranges allow."""
        return World(task, Population(task.rig.catalog, assumed=task.assumed, varied=task.varied))

    def adapted(self) -> "World":
        """The same, with whatever the task works out from these robots before training."""
        if not self.task.tailor:
            return self
        return self.through(self.task.tailor(self))

    def harder(self, name: str) -> "World":
        """The same robots and interface, on one of the task's `harder` variants."""
        task, own = self.task.harder[name](), self.population
        robots = Population(task.rig.catalog, own.fitted, task.assumed, task.varied, own.chosen)
        return replace(self, task=replace(task, interface=self.task.interface), population=robots)

    def through(self, interface: Interface) -> "World":
        """The same, as a policy with this interface meets it."""
        return replace(self, task=replace(self.task, interface=interface))


@dataclass(frozen=True, eq=False)
class Outcome:
    """What one step did to each episode."""

    reward: np.ndarray
    terms: dict[str, np.ndarray]  # weighted; they sum to `reward`
    failed: np.ndarray  # a true ending: nothing more would have been earned
    timed_out: np.ndarray  # cut short: the future still had value
    success: np.ndarray  # only where an episode ends
    good: np.ndarray  # whether the test of success holds now
    metrics: dict[str, np.ndarray]  # the task's; training has none


class Environment:
    """`step` advances every episode, and `restart` begins new ones.

    `episode` is a training episode's length in s. Without it, episodes are tests.
    `simulator` is by default the world's in training, and the CPU's in tests.
    """

    def __init__(
        self,
        world: World,
        count: int,
        seed: int | Sequence[int],
        episode: float | None = None,
        simulator: type[Simulator] | None = None,
    ) -> None:
        self.world, self.task, self.count = world, world.task, count
        task, interface, rng = self.task, self.task.interface, np.random.default_rng(seed)
        rig = (episode and task.quick_rig) or task.rig
        names = world.population.names
        simulator = simulator or (world.simulator if episode else Simulator)
        self.sim = simulator(rig, names, count, interface.readings, rng, world.residual)
        bound = FIELDS | (TOUCH if rig.model.nsensor else set())
        for name in bound:
            self.sim.batch.bind(name)
        self.length = max(1, round((episode or task.seconds) / interface.period))
        actions = np.zeros((2, count, len(interface.commands)), np.float32)
        goal = np.zeros((count, len(interface.goals)))
        clocks = np.zeros(count, int), np.zeros(count)
        self.state = State(self.sim, rng, episode is not None, *clocks, goal, *actions)
        self.state.bound = bound
        self.memory = np.zeros((count, interface.memory_size), np.float32)
        self._limits = np.array([motor.limits for motor in rig.robot.driven], np.float32).T
        self.parameters = np.zeros((count, len(names)))
        self.deadline = np.full(count, self.length)
        self.widths = np.ones(len(world.population.spreads))  # as a share of what was asked
        self.edge = np.full(count, -1)  # the spread that each robot takes at an end, if any
        self.diverged = 0  # how many simulations have blown up
        self.values: dict[str, np.ndarray] = {}
        self.restart(self.sim.everyone)

    @property
    def observation(self) -> np.ndarray:
        return self.values["observation"]

    def draw(self, ids: np.ndarray) -> np.ndarray:
        """The parameters of new robots for these places."""
        widths = self.widths * self.state.difficulty
        return self.world.population.sample(self.state.rng, len(ids), widths, self.edge[ids])

    def restart(self, ids: np.ndarray, parameters: np.ndarray | None = None) -> None:
        """New episodes on new robots, or on the given ones."""
        state = self.state
        if parameters is None:
            parameters = self.draw(ids)
        self.parameters[ids] = parameters
        self.sim.set_parameters(parameters, ids)
        for array in (state.step, state.action, state.last_action, state.good_for, self.memory):
            array[ids] = 0
        self.deadline[ids] = self.length
        mistakes.call("start", self.task.start, state, ids)
        for name, value in self._look(ids).items():
            self.values.setdefault(name, value)[ids] = value

    def step(self, action: np.ndarray) -> Outcome:
        state, sim = self.state, self.sim
        values = run(self.task.interface.act, self.values | {"action": action})
        self.command, self.memory = values["command"], values["next_memory"]
        self._begin_step(values["applied"])
        sim.apply(self.command.clip(*self._limits))  # as the guard does
        lost = self._rescue()
        mistakes.call("update", self.task.update, state)
        outcome = self._judge(lost)
        self.values = self._look()
        return outcome

    def replay(
        self, qpos: np.ndarray, qvel: np.ndarray, goal: np.ndarray, action: np.ndarray
    ) -> Outcome:
        """A step that is not simulated: it ends in the given state, as a log has it."""
        state, sim = self.state, self.sim
        state.goal[:] = goal
        self._begin_step(action)
        sim.start(sim.everyone, qpos.copy(), qvel.copy())
        mistakes.call("update", self.task.update, state)
        state.goal[:], sim.qvel[:] = goal, qvel  # It may have drawn a goal or a push.
        return self._judge(sim.everyone[:0])

    def _begin_step(self, action: np.ndarray) -> None:
        state = self.state
        last = {"goal": state.goal, "qpos": state.qpos, "site_xpos": state.array("site_xpos")}
        state.given = {f"last/{name}": array.copy() for name, array in last.items()}
        state.last_action, state.action = state.action, action
        state.step += 1
        state.perturbed[:] = False

    def _rescue(self) -> np.ndarray:
        """Which simulations have diverged."""
        lost = np.flatnonzero(self.sim.diverged())
        if len(lost):  # Put them somewhere finite, so that nothing downstream sees their numbers.
            self.diverged += len(lost)
            self.sim.start(lost, *self.state.poses(lost))
        return lost

    def _judge(self, lost: np.ndarray) -> Outcome:
        task, state, value = self.task, self.state, mistakes.value
        with state.unchanging():
            failed = value("the test of failure", task.failed, state) != 0
            failed[lost] = True
            good = value("the test of success", task.good, state) != 0
            state.good_for = (state.good_for + task.interface.period) * good
            terms = {
                name: weight * value(f"the reward term {name!r}", term, state)
                for name, (weight, term) in task.terms.items()
                if weight
            }
            measured = {} if state.training else task.metrics
            metrics = {n: value(f"the metric {n!r}", term, state) for n, term in measured.items()}
        for term in terms.values() if len(lost) else ():
            term[lost] = 0
        reward = sum(terms.values(), np.zeros(self.count))
        if not traced(state.step) and not np.isfinite(reward).all():
            name = next(name for name, term in terms.items() if not np.isfinite(term).all())
            message = f"the reward term {name!r} returned NaN or infinity. {mistakes.RULE}."
            raise mistakes.blame(task.terms[name][1], message)
        timed_out = (state.step >= self.deadline) & ~failed
        held = state.good_for > task.hold * (1 - 1e-4)  # A sum in single precision falls short.
        return Outcome(reward, terms, failed, timed_out, timed_out & held, good, metrics)

    def _look(self, ids: np.ndarray | None = None) -> dict[str, np.ndarray]:
        interface, rows = self.task.interface, slice(None) if ids is None else ids
        given = self.sim.read()[rows], self.state.goal[rows], self.memory[rows]
        values = interface.look(*given, self.sim.image(ids) if interface.image else None)
        if self.world.teacher_inputs:
            parts = values["observation"], self.world.teacher_inputs(self)[rows]
            values["observation"] = np.hstack(parts, dtype=np.float32)
        return values
