"""What a task's terms are given: the true state of a batch of episodes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import SimulationError

from realgap.core.errors import unknown
from realgap.sim.rig import Rig
from realgap.sim.scene import ADDED
from realgap.sim.simulator import Simulator

SITE = mujoco.mjtObj.mjOBJ_SITE
Array = Any  # NumPy's, or JAX's while a term is compiled


@dataclass(eq=False)
class State:
    """Arrays have one row an episode.

    A term that reads only the fields and methods here, but for `sim`, and computes with `xp`, is a
    pure function of arrays, which JAX can compile.
    """

    sim: Simulator
    rng: np.random.Generator
    training: bool  # Tests start as the task says. Training may start wherever helps.
    step: Array  # control steps since the episode began
    good_for: Array  # s for which the task's test of success has held without a break
    goal: Array
    action: Array  # from -1 to 1
    last_action: Array
    difficulty: float = 1.0  # from 0 to 1, while a curriculum runs
    notes: dict[str, Array] = field(default_factory=dict)  # what events have kept, by name
    given: dict[str, Array] = field(default_factory=dict)  # in place of the simulator's arrays
    rows: slice | np.ndarray = field(default_factory=lambda: slice(None))  # of the simulator's
    bound: set[str] = field(default_factory=lambda: {"qpos", "qvel"})
    memo: dict[Any, Array] | None = None

    @property
    def xp(self) -> Any:
        """`numpy`, or `jax.numpy`."""
        return self.step.__array_namespace__()

    @property
    def rig(self) -> Rig:
        """The compiled model: `model` is MuJoCo's, and `robot` lists joints and actuators."""
        return self.sim.rig

    @property
    def count(self) -> int:
        """Of episodes."""
        return len(self.step)

    @property
    def period(self) -> float:
        """Of control, in s."""
        return self.rig.robot.period

    @property
    def time(self) -> Array:
        """Since the episode began, in s."""
        return self.step * self.period

    @property
    def qpos(self) -> Array:
        """MuJoCo's. A floating base comes first: its position, then its quaternion."""
        return self.array("qpos")

    @property
    def qvel(self) -> Array:
        """MuJoCo's. A floating base comes first: its velocity in the world, then its own spin."""
        return self.array("qvel")

    @property
    def joint_positions(self) -> Array:
        """Of each encoder's shaft, in the robot's order."""
        return self._read("joint_positions", lambda: self.sim.position)

    @property
    def joint_velocities(self) -> Array:
        """In the same order."""
        return self.qvel[:, self.rig.dofs]

    @property
    def last_goal(self) -> Array:
        """The goal that the last action was meant for."""
        return self.given.get("last/goal", self.goal)

    @property
    def obstacles(self) -> Array:
        """(episodes, obstacles, 4): x, y, radius and reflectance."""
        return self._read("obstacles", lambda: self.sim.obstacles)

    def array(self, name: str) -> Array:
        """A field of MuJoCo's data, such as "actuator_force"."""
        if name not in self.bound:  # MuJoCo fills a field only after it has been asked for.
            self.bound.add(name)
            self.sim.batch.bind(name)
            with suppress(SimulationError):
                self.sim.batch.forward()
        return self._read(name, lambda: self.sim.batch.bind(name))

    def last(self, name: str) -> Array:
        """What "qpos" or "site_xpos" was before the last step."""
        return self.given.get(f"last/{name}", self.array(name))

    def parameter(self, kind: str) -> Array:
        """(episodes, members): each episode's values of a kind such as "joint/friction"."""
        return self._read(kind, lambda: self.sim.values[kind])

    def id(self, kind: str, name: str) -> int:
        """The index of a "body", "site", "geom", "joint" or "sensor" in MuJoCo's arrays."""
        model, code = self.rig.model, mujoco.mju_str2Type(kind)
        for full in (ADDED + name, name):
            if (index := mujoco.mj_name2id(model, code, full)) >= 0:
                return index
        if kind == "body" and (site := mujoco.mj_name2id(model, SITE, ADDED + name)) >= 0:
            return model.site_bodyid[site]  # The first object has its own name as a site.
        count = getattr(model, "njnt" if kind == "joint" else f"n{kind}")
        names = [getattr(model, kind)(k).name.removeprefix(ADDED) for k in range(count)]
        raise unknown(kind, name, filter(None, names))

    def site(self, name: str) -> Array:
        """(episodes, 3): its position in the world."""
        return self.array("site_xpos")[:, self.id("site", name)]

    def pose(self, body: str) -> Array:
        """(episodes, 7): a body's position in the world, and its quaternion."""
        model, index = self.rig.model, self.id("body", body)
        joint = model.body_jntadr[index]
        if joint >= 0 and model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_FREE:
            return self.qpos[:, model.jnt_qposadr[joint] + np.arange(7)]
        return self.xp.hstack([self.array(name)[:, index] for name in ("xpos", "xquat")])

    def contact_force(self, sensor: str) -> Array:
        """The size of the net force on one of the scene's contact sensors, in N."""
        start = self.rig.model.sensor_adr[self.id("sensor", sensor)]
        return self.xp.linalg.norm(self.array("sensordata")[:, start : start + 3], axis=1)

    def note(self, name: str, *shape: int) -> np.ndarray:
        """An array of the task's own, to change in place. It starts as zeros."""
        return self.notes.setdefault(name, np.zeros((len(self.step), *shape)))

    def poses(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Positions at home and no velocity, to change and then give to `sim.start`."""
        return np.tile(self.rig.home, (len(ids), 1)), np.zeros_like(self.sim.qvel[ids])

    @property
    def perturbed(self) -> np.ndarray:
        """Set it where chance changed the goal or the state, so that no action takes the blame."""
        return self.note("perturbed")

    jolted = perturbed  # its first name

    def of(self, ids: np.ndarray) -> "State":
        """A copy that holds these episodes alone."""
        own = ("step", "good_for", "goal", "action", "last_action")
        parts: dict[str, Any] = {name: getattr(self, name)[ids] for name in own}
        for name in ("notes", "given"):
            parts[name] = {key: array[ids] for key, array in getattr(self, name).items()}
        return replace(self, **parts, rows=ids, memo=None)

    @contextmanager
    def unchanging(self) -> Iterator[None]:
        """Within it, each `shared` quantity is worked out once."""
        outer, self.memo = self.memo, self.memo or {}
        try:
            yield
        finally:
            self.memo = outer

    def _read(self, name: str, source: Callable[[], np.ndarray]) -> Array:
        return self.given[name] if name in self.given else source()[self.rows]


Term = Callable[[State], Array]  # one number an episode, or for the critic a row


def shared(quantity: Callable[..., Array]) -> Callable[..., Array]:
    """Decorates a function of the state that several terms use, so that they share its result."""

    @wraps(quantity)
    def once(state: State, *arguments: Any) -> Array:
        if state.memo is None:
            return quantity(state, *arguments)
        if (key := (quantity, *arguments)) not in state.memo:
            state.memo[key] = quantity(state, *arguments)
        return state.memo[key]

    return once
