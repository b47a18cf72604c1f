"""A cable that MuJoCo does not simulate, on the example arm: a discrete elastic rod in NumPy.

It is finer than realgap's chain, has point masses where that has rigid segments, and meets air
drag. Its clamp is askew, and its tracker is late, offset, noisy and sometimes blind.
"""

from dataclasses import dataclass

import mujoco
import numpy as np
from mujoco.batch import Batch

from realgap.core.log import Log
from realgap.demo import EXAMPLES

JOINTS = ("waist", "shoulder", "elbow", "wrist")
MARKERS = {"middle": 0.5, "cable_end": 1.0}  # shares of the length
DOWN = np.array([0, 0, -9.81])
STEP, PERIOD = 0.0025, 0.04  # s


@dataclass(frozen=True)
class Rope:
    rigidity: float  # EI, in N m²
    relaxation: float  # s: Kelvin-Voigt damping over stiffness
    length: float = 0.22  # m
    density: float = 0.06  # kg/m
    drag: float = 0.004  # N s²/m³: half the air's density × drag coefficient × diameter
    askew: tuple[float, float] = (0.03, -0.04)  # rad, of the clamp: to the left, and up
    offset: tuple[float, float, float] = (0.002, -0.003, 0.001)  # m, of the tracker
    latency: float = 0.03  # s
    nodes: int = 16


class Rod:
    """Inextensible and round, after Bergou et al. (2008), so with a free end it has no twist.

    Its energy is EI/2 ∫ |x''|² ds. The first two nodes straddle the clamp, and follow it. Steps are
    central differences, which add no damping of their own.
    """

    def __init__(self, rope: Rope, grip: np.ndarray, along: np.ndarray) -> None:
        self.rope, n = rope, rope.nodes
        self.piece = piece = rope.length / (n - 1.5)
        self.distances = piece * (np.arange(n) - 0.5)
        self.x = grip[:, None] + self.distances[:, None] * along[:, None]
        self.v = np.zeros_like(self.x)
        self.mass = rope.density * piece * np.r_[0, 1, np.ones(n - 3), 0.5][:, None]
        self.curvature = np.diff(np.eye(n), 2, axis=0) / piece**2
        self.bend = rope.rigidity * piece * self.curvature.T
        implicit = self.bend @ self.curvature * (1 / 4 + rope.relaxation / STEP / 2)
        self.system = np.eye(n) * self.mass / STEP**2 + implicit
        self.give = np.pad(np.linalg.inv(self.system[2:, 2:]), (2, 0))
        self.edges = np.diff(np.eye(n), axis=0)[1:]
        self.pulled = self.give @ self.edges.T
        marked = rope.length * np.array(list(MARKERS.values()))
        self.markers = np.array([np.interp(marked, self.distances, unit) for unit in np.eye(n)]).T

    def step(
        self, grip: np.ndarray, along: np.ndarray, spin: np.ndarray, gravity: np.ndarray
    ) -> np.ndarray:
        """Given the clamp after the step. Returns the force that each node puts on the rest."""
        x, v, rope = self.x, self.v, self.rope
        bends, tangent = self.curvature @ x, (x[:, 2:] - x[:, :-2]) / (2 * self.piece)
        # Turning a bent rod does not strain it, so that part of the curvature's change is free.
        turn = _cross(tangent, (v[:, 2:] - v[:, :-2]) / (2 * self.piece))
        roll = (spin * along).sum(1)[:, None] + self.piece * (turn * bends).sum(2).cumsum(1)
        rate = self.curvature @ v - _cross(turn + roll[..., None] * tangent, bends)
        air = rope.drag / rope.density * np.linalg.norm(v, axis=2, keepdims=True) * v
        force = self.mass * (gravity[..., None, :] - air) - self.bend @ (
            bends + rope.relaxation * rate
        )
        new = x + STEP * v
        moved = np.zeros_like(x)
        moved[:, :2] = grip[:, None] + self.distances[:2, None] * along[:, None] - new[:, :2]
        new += moved + self.give @ (force - self.system @ moved)
        edges = self.edges @ x
        for _ in range(2):  # SHAKE: tensions along the edges keep their lengths.
            now = self.edges @ new
            slopes = (now @ edges.mT) * (self.edges @ self.pulled)
            stretch = (self.piece**2 - (now**2).sum(2, keepdims=True)) / 2
            new += self.pulled @ (np.linalg.solve(slopes, stretch) * edges)
        self.x, self.v = new, (new - x) / STEP
        return self.mass * (gravity[..., None, :] - (self.v - v) / STEP)

    def hang(
        self, grip: np.ndarray, along: np.ndarray, gravity: np.ndarray = DOWN, seconds: float = 1.0
    ) -> None:
        for _ in range(round(seconds / STEP)):
            self.step(grip, along, 0 * along, gravity)
            self.v *= np.exp(-16 * STEP)


class Machine:
    """Example arms in plain MuJoCo, weaker and stickier than their file, each with a rod."""

    def __init__(
        self,
        rope: Rope,
        positions: np.ndarray,
        rng: np.random.Generator,
        gravity: np.ndarray = DOWN,
    ) -> None:
        model = mujoco.MjModel.from_xml_path(str(EXAMPLES / "arm.xml"))
        model.opt.timestep, model.opt.integrator = STEP, mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        model.actuator_gainprm[:, 0] *= 0.88
        model.actuator_biasprm[:, 1] *= 0.88
        model.dof_frictionloss *= 1.3
        self.rope, self.rng, self.hand = rope, rng, model.body("hand").id
        self.arms = arms = Batch(model, len(positions), 1)
        for field in ("site_xpos", "xmat", "xipos", "cvel"):
            arms.bind(field)
        arms.qpos = arms.ctrl = positions
        arms.forward()
        self.rod = Rod(rope, *self._clamp())
        self.rod.hang(*self._clamp(), gravity)
        self._seen = [self.points] * (round(rope.latency / STEP) + 1)
        self._blind = np.zeros((len(positions), len(MARKERS)), bool)

    @property
    def points(self) -> np.ndarray:
        """(arms, markers, 3), truly."""
        return self.rod.markers @ self.rod.x

    def read(self) -> dict[str, np.ndarray]:
        """A marker is hidden a tenth of the time, for three readings on average."""
        self._blind = self.rng.random(self._blind.shape) < np.where(self._blind, 0.67, 0.037)
        points = self._seen[0] + self.rng.normal(self.rope.offset, 0.001, self._seen[0].shape)
        points[self._blind] = np.nan
        angles = np.round(self.arms.qpos / 0.0015) * 0.0015
        readings = {f"{joint}.position": angles[:, k] for k, joint in enumerate(JOINTS)}
        for k, name in enumerate(MARKERS):
            readings |= {f"{name}.position_{axis}": points[:, k, a] for a, axis in enumerate("xyz")}
        return readings

    def apply(self, command: np.ndarray) -> None:
        """For `PERIOD`. It takes effect 10 ms late."""
        arms, hand = self.arms, self.hand
        for k in range(round(PERIOD / STEP)):
            if k == round(0.01 / STEP):
                arms.ctrl = command
            arms.step(stage=mujoco.mjtStage.mjSTAGE_VEL)
            loads = self.rod.step(*self._clamp(), arms.cvel[:, hand, :3], DOWN)
            turning = _cross(self.rod.x - arms.xipos[:, hand, None], loads)
            arms.xfrc_applied[:, hand] = np.hstack([loads.sum(1), turning.sum(1)])
            self._seen = [*self._seen[1:], self.points]

    def _clamp(self) -> tuple[np.ndarray, np.ndarray]:
        along = np.array([1, *self.rope.askew])
        frames = self.arms.xmat[:, self.hand].reshape(-1, 3, 3)
        return self.arms.site_xpos[:, 0].copy(), frames @ along / np.linalg.norm(along)


def record(rope: Rope, runs: int, seconds: float, seed: int) -> list[Log]:
    """Each joint jumps about once a second, so the rope is never at rest, even at the start."""
    rng, rows = np.random.default_rng(seed), []
    command = np.zeros((runs, len(JOINTS)))
    machine = Machine(rope, command, rng)
    for _ in range(round((seconds + 1) / PERIOD)):
        jumps = rng.random(command.shape) < PERIOD / 1.2
        command = np.where(
            jumps, rng.uniform(-1, 1, command.shape) * [0.3, 0.15, 0.15, 0.4], command
        )
        rows.append(machine.read() | {f"{j}.command": command[:, k] for k, j in enumerate(JOINTS)})
        machine.apply(command)
    rows = rows[round(1 / PERIOD) :]
    tables = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    time = PERIOD * np.arange(len(rows))
    return [
        Log(f"rope_{seed}_{k}.csv", time, {name: table[:, k] for name, table in tables.items()})
        for k in range(runs)
    ]


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """NumPy's own takes several times as long on small arrays."""
    return a[..., [1, 2, 0]] * b[..., [2, 0, 1]] - a[..., [2, 0, 1]] * b[..., [1, 2, 0]]
