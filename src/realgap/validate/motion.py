"""What a policy does to its robot, totalled step by step over a batch of episodes."""

from collections import Counter, defaultdict

import mujoco
import numpy as np

from realgap.core.robot import Robot
from realgap.env.environment import Environment
from realgap.sim.objects import BIN, HOLE
from realgap.sim.rig import OBJECT

PROBED = 12  # episodes whose contacts are looked into, which costs as much as simulating them
PROBE_EVERY = 3  # control steps
PROPS = {OBJECT: "the object", HOLE: "the hole", BIN: "the bin"}
SPEED = "mean joint speed, rad/s or m/s"


class Motion:
    """Means over the steps, each (episodes, motors or joints). Real logs can give them too."""

    def __init__(self, robot: Robot) -> None:
        self.robot = robot
        self.low, self.high = np.array([motor.limits for motor in robot.driven]).T
        self.gains = np.array(
            [{"position": m.kp, "velocity": m.kd}.get(m.mode, 0) for m in robot.driven]
        )
        efforts = np.array([motor.max_effort for motor in robot.driven])
        # The change of command that takes a motor from rest to its limit.
        self.full = np.minimum((self.high - self.low) / 2, efforts / np.maximum(self.gains, 1e-12))
        self._totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(1))
        self._past: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, command: np.ndarray, position: np.ndarray, running: np.ndarray) -> None:
        (older, _), (old, before) = self._past = self._past or [(command, position)] * 2
        # A ramp or a single step has no reversal. A command that flips by ±a each step scores a.
        changes = command - old, old - older
        reversal = (changes[0] * changes[1] < 0) * np.minimum(*np.abs(changes)) / 2
        self.total(running, steps=np.ones((len(running), 1)), at_limit=self.at_limit(command))
        self.total(running, chatter=reversal / self.full)
        self.total(running, speed=np.abs(position - before) / self.robot.period)
        self._past = [(old, before), (command, position)]

    def measures(self) -> dict[str, np.ndarray]:
        """One number an episode, for a table."""
        names = {
            "chatter": "chatter, share of full scale",
            "at_limit": "share of commands at a limit",
        }
        names |= {"speed": SPEED} if self.robot.joints else {}
        return {name: self[key].mean(axis=1) for key, name in names.items()}

    def at_limit(self, command: np.ndarray) -> np.ndarray:
        return np.minimum(command - self.low, self.high - command) < 0.005 * (self.high - self.low)

    def total(self, running: np.ndarray, **values: np.ndarray) -> None:
        for name, value in values.items():
            self._totals[name] = self._totals[name] + np.where(running[:, None], value, 0)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._totals[name] / self._totals["steps"]


class Wear(Motion):
    """A `Watch`, which adds what only a simulator shows: efforts, stops and contacts."""

    def __init__(self, robot: Robot) -> None:
        super().__init__(robot)
        torque = np.array([motor.mode == "torque" for motor in robot.driven])
        efforts = np.array([motor.max_effort for motor in robot.driven])
        self.peak = np.where(torque, np.minimum(efforts, np.maximum(-self.low, self.high)), efforts)
        self.stops = np.array([joint.range for joint in robot.joints]).reshape(-1, 2).T
        self.fastest = np.array([joint.max_speed for joint in robot.joints])
        self.contacts = Contacts()

    def __call__(self, env: Environment, running: np.ndarray) -> None:
        sim = env.sim
        self.add(env.command, sim.position, running)
        force = sim.batch.actuator_force[:, : len(sim.driven)][:, sim.driven]
        effort = np.minimum(np.abs(force) / self.peak, 2)  # A diverged copy's may be anything.
        saturated = self.at_limit(env.command) | ((self.gains > 0) & (effort > 0.98))
        self.total(running, heat=effort**2, saturated=saturated)
        self.total(running, stopped=(sim.position < self.stops[0]) | (sim.position > self.stops[1]))
        self.total(running, too_fast=np.abs(sim.velocity) > self.fastest)
        if collides(sim.rig.model) and env.state.step[0] % PROBE_EVERY == 0:
            for episode in np.flatnonzero(running[:PROBED]).tolist():
                self.contacts.probe(env, episode)


class Contacts:
    """Samples of the contacts in a few episodes."""

    def __init__(self) -> None:
        self.depths: list[tuple[float, str]] = []  # each sample's deepest, in m, and between what
        self.load = self.slip = 0.0  # summed over the feet: N, and N times m/s along the ground
        self.touches: Counter[str] = Counter()  # samples in which a part that is no foot touched
        self._models: dict[int, tuple[mujoco.MjModel, mujoco.MjData]] = {}

    def probe(self, env: Environment, episode: int) -> None:
        batch = env.sim.batch
        if episode not in self._models:
            self._models[episode] = batch.get_model(episode), batch.get_data(episode)
        model, data = self._models[episode]
        mujoco.mj_forward(model, batch.get_data(episode, data))
        feet = {model.geom(name).id for name in env.task.feet}
        deepest, touching, force = (0.0, ""), set(), np.zeros(6)
        for k, contact in enumerate(data.contact):
            mujoco.mj_contactForce(model, data, k, force)
            if force[0] <= 0 or min(contact.geom) < 0:
                continue
            bodies = model.geom_bodyid[contact.geom]
            own = model.body_weldid[bodies] > 0
            own &= model.body_mocapid[bodies] < 0
            names = [model.body(b).name for b in bodies]
            parts = [PROPS.get(name, name) for name, moves in zip(names, own, strict=True) if moves]
            fixed = next((PROPS[name] for name in (HOLE, BIN) if name in names), "the ground")
            pair = " and ".join(parts + [fixed] * (not own.all()))
            deepest = max(deepest, (-contact.dist, pair))
            if feet.intersection(contact.geom.tolist()) and not own.all():
                jacobian = np.zeros((3, model.nv))
                mujoco.mj_jac(model, data, jacobian, None, contact.pos, bodies[own][0])
                along = contact.frame.reshape(3, 3)[1:] @ jacobian @ data.qvel
                self.load += force[0]
                self.slip += force[0] * np.hypot(*along)
            elif feet:
                touching.add(pair)
        self.depths.append(deepest)
        self.touches.update(touching)


def collides(model: mujoco.MjModel) -> bool:
    return not model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_CONTACT
