"""MuJoCo's step for a small fixed robot in free space, as arithmetic on whole columns.

A fit steps thousands of copies of a robot with a few joints, where MuJoCo spends nearly all of its
time on being general. This is the same step, `implicitfast` with MuJoCo's soft dry friction, at
about a tenth of the cost. It has no joint limits, and only fitting uses it.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import mujoco
import numpy as np

from realgap.core import inertia, rotation
from realgap.identify.tape import Program, Scalar, Tape
from realgap.sim.physics import RUNAWAY, Physics
from realgap.sim.rig import Rig

SWEEPS = 3  # of Gauss-Seidel on the friction forces, which start from those of the step before
ROUNDING = 2e-5  # Models write π as 3.1416. Without what that leaves, a planar robot is planar.
MOST_OPERATIONS = 4000  # in a step; from there on MuJoCo is about as quick
OPERATIONS_A_COPY = 6  # With more than this for each simulation, NumPy's overhead eats the gain.
STATE = ("qpos", "qvel", "ctrl", "qfrc_applied", "qfrc_bias", "cfrc_int", "friction", "links")


@dataclass(frozen=True, eq=False)
class Link:
    """A frame at a joint's anchor. A gearbox's second hinge is a further dof of the same link."""

    dofs: list[int]
    parent: int  # -1 for the world
    body: int
    hinge: bool
    axis: np.ndarray
    turn: np.ndarray  # from its frame to its parent's, at `qpos0`
    offset: np.ndarray  # in its parent's frame


class Equations:
    """The recorded step of one model."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model, self.links, self.tape = model, _links(model), Tape()
        read, dofs = self.tape.read, range(model.nv)
        self.q, self.v = (_vector([read(name, k) for k in dofs]) for name in ("qpos", "qvel"))
        # (links, dofs): how each link's own coordinate follows from MuJoCo's
        self.sums = np.array([np.isin(dofs, link.dofs) for link in self.links], float)
        self.frames = list(map(self._frame, self.links, self.sums @ (self.q - model.qpos0)))
        still, unit = np.zeros(len(self.links)), np.eye(len(self.links))
        columns = np.array([self._loads(still, push, np.zeros(3))[0] for push in unit])
        columns = np.triu(columns) + np.triu(columns, 1).T
        armature = _vector([read("dof_armature", k) for k in dofs])
        self.mass = self.sums.T @ columns @ self.sums + np.diag(armature)
        self.bias = self.sums.T @ self._loads(self.sums @ self.v, still, model.opt.gravity)[0]

    @cached_property
    def constants(self) -> Program:
        """As `mj_setConst`, if `qpos` is `qpos0`."""
        solve, outputs = self._solver(self.mass), dict[tuple, Scalar]()
        for k, push in enumerate(np.eye(self.model.nv)):
            outputs |= {("dof_M0", k): self.mass[k, k], ("dof_invweight0", k): solve(push)[k]}
        return self.tape.program(outputs)

    @cached_property
    def forward(self) -> Program:
        return self.tape.program({("qfrc_bias", k): bias for k, bias in enumerate(self.bias)})

    @cached_property
    def step(self) -> Program:
        model, tape, dt, dofs = self.model, self.tape, self.model.opt.timestep, range(self.model.nv)
        damping = _vector([tape.read("dof_damping", k) for k in dofs])
        force = _vector([tape.read("qfrc_applied", k) for k in dofs]) - self.bias - damping * self.v
        force -= (self.q - model.qpos_spring) * model.jnt_stiffness
        driven = model.actuator_trnid[:, 0].tolist()
        for motor, k in enumerate(driven):
            spring, damper = (tape.read("actuator_biasprm", motor, i) for i in (1, 2))
            asked = tape.read("ctrl", motor) + spring * self.q[k] + damper * self.v[k]
            effort = tape.clip(asked, *(tape.read("actuator_forcerange", motor, i) for i in (0, 1)))
            damping[k] -= damper * tape.call(np.equal, asked, effort)  # unless it saturates
            if model.jnt_actfrclimited[k]:
                effort = tape.clip(effort, *(tape.read("jnt_actfrcrange", k, i) for i in (0, 1)))
            force[k] += effort
        outputs: dict[tuple, Scalar] = {("qfrc_bias", k): self.bias[k] for k in dofs}
        for k, friction in self._friction(force, driven).items():
            outputs["friction", k], force[k] = friction, force[k] + friction
        if model.nsensor:  # See `Rig.bearings`. Only the sizes matter, so any frame will do.
            pushes = self.sums @ self._solver(self.mass)(force)
            carried = self._loads(self.sums @ self.v, pushes, model.opt.gravity)[1]
            for link, load in zip(self.links, carried, strict=True):
                outputs |= {("cfrc_int", link.body, 3 + i): load[i] for i in range(3)}
        speeds = self.v + self._solver(self.mass + np.diag(damping * dt))(force) * dt
        for k in dofs:
            outputs["qvel", k] = speed = tape.clip(speeds[k], -2 * RUNAWAY, 2 * RUNAWAY)
            outputs["qpos", k] = self.q[k] + speed * dt
        return tape.program(outputs)

    def _friction(self, force: np.ndarray, dofs: list[int]) -> dict[int, Scalar]:
        """Minimise ½ fᵀ(A + R) f + fᵀ(a - a_ref) within each joint's limit, as MuJoCo does."""
        model, tape, solve = self.model, self.tape, self._solver(self.mass)
        free, response = solve(force), {k: solve(np.eye(model.nv)[k]) for k in dofs}
        friction: dict[int, Scalar] = {k: tape.read("friction", k) for k in dofs}
        for _, k in itertools.product(range(SWEEPS), dofs):
            impedance, limit = model.dof_solimp[k, 1], tape.read("dof_frictionloss", k)
            slip = free[k] + self.v[k] * (2 / impedance / model.dof_solref[k, 0])
            slip += sum(response[max(j, k)][min(j, k)] * friction[j] for j in dofs if j != k)
            give = response[k][k] + tape.read("dof_invweight0", k) * (1 / impedance - 1)
            friction[k] = -tape.clip(tape.call(np.divide, slip, give), -limit, limit)
        return friction

    def _solver(self, matrix: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """By an Lᵀ D L factorisation, which from the leaves inward fills in nothing."""
        lower, size = matrix.copy(), len(matrix)
        for k in reversed(range(size)):
            lower[k, k] = self.tape.call(np.reciprocal, lower[k, k])
            row = lower[k, :k].copy()
            lower[k, :k] = row * _vector([lower[k, k]])
            lower[:k, :k] -= np.outer(lower[k, :k], row)

        def solve(force: np.ndarray) -> np.ndarray:
            x = _vector(force)
            for k in reversed(range(size)):
                x[:k] -= lower[k, :k] * x[k : k + 1]
            for k in range(size):
                x[k] = x[k] * lower[k, k] - sum(lower[k, :k] * x[:k])
            return x

        return solve

    def _frame(self, link: Link, travel: Scalar) -> tuple[np.ndarray, np.ndarray]:
        if not link.hinge:
            return link.turn, link.offset + link.turn @ link.axis * _vector([travel])
        cosine, sine = (_vector([self.tape.call(f, travel)]) for f in (np.cos, np.sin))
        along, across = np.outer(link.axis, link.axis), np.cross(np.eye(3), link.axis)
        return link.turn @ (along + (np.eye(3) - along) * cosine + across * sine), link.offset

    def _loads(
        self, speeds: np.ndarray, pushes: np.ndarray, gravity: np.ndarray
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Each joint's torque, and the force on it in its link's frame: recursive Newton-Euler."""
        motions, loads = {-1: (np.zeros(3), np.zeros(3), -gravity)}, []
        for k, (link, (turn, offset)) in enumerate(zip(self.links, self.frames, strict=True)):
            spin, twist, linear = motions[link.parent]
            linear = linear + _cross(twist, offset) + _cross(spin, _cross(spin, offset))
            spin, twist, linear = spin @ turn, twist @ turn, linear @ turn
            speed, push = link.axis * speeds[k : k + 1], link.axis * pushes[k]
            if link.hinge:
                spin, twist = spin + speed, twist + push + _cross(spin, speed)
            else:
                linear = linear + push + 2 * _cross(spin, speed)
            motions[k] = spin, twist, linear
            numbers = _vector([self.tape.read("links", k, i) for i in range(10)])
            moment, tensor = numbers[1:4], numbers[np.array([[4, 7, 8], [7, 5, 9], [8, 9, 6]])]
            force = numbers[:1] * linear + _cross(twist, moment)
            force = force + _cross(spin, _cross(spin, moment))
            torque = tensor @ twist + _cross(spin, tensor @ spin) + _cross(moment, linear)
            loads.append((force, torque))
        for k, link in reversed(list(enumerate(self.links))):
            if link.parent >= 0:
                (turn, offset), (force, torque) = self.frames[k], loads[link.parent]
                passed = turn @ loads[k][0]
                torque = torque + turn @ loads[k][1] + _cross(offset, passed)
                loads[link.parent] = force + passed, torque
        torques = [loads[k][int(link.hinge)] @ link.axis for k, link in enumerate(self.links)]
        return _vector(torques), [force for force, _ in loads]


class ArticulatedBatch:
    """As much of `mujoco.batch.Batch` as `Physics` and a replay use. Columns are contiguous."""

    def __init__(self, equations: Equations, count: int) -> None:
        self.equations, self.model, self.nsim = equations, equations.model, count
        sizes = {"ctrl": (self.model.nu,), "links": (len(equations.links), 10)}
        sizes["cfrc_int"] = (self.model.nbody, 6)
        self._arrays = {
            name: np.zeros((count, *sizes.get(name, (self.model.nv,))), order="F") for name in STATE
        }
        self.warning = self.status = np.zeros(count)
        self.step, self._forward, self._constants = (
            program.bound(self.expand, count)
            for program in (equations.step, equations.forward, equations.constants)
        )
        self.set_const(slice(None))

    def __getattr__(self, name: str) -> np.ndarray:
        return self.expand(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in STATE:
            self._arrays[name][...] = value
        else:
            super().__setattr__(name, value)

    def expand(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            stated = getattr(self.model, name)
            self._arrays[name] = np.array(
                np.broadcast_to(stated, (self.nsim, *stated.shape)), order="F"
            )
        return self._arrays[name]

    bind = expand

    def set_const(self, ids: np.ndarray | slice) -> None:
        for k, link in enumerate(self.equations.links):
            if link.dofs[-1] == np.flatnonzero(self.model.dof_bodyid == link.body)[-1]:
                mass, centre, moments, quat = (
                    self.expand(f"body_{field}")[ids, link.body]
                    for field in ("mass", "ipos", "inertia", "iquat")
                )
                axes = rotation.rotate(quat[:, None], np.eye(3))
                tensor = axes.swapaxes(1, 2) @ (moments[..., None] * axes)
                centre = centre - self.model.jnt_pos[link.dofs[0]]
                self.links[ids, k] = inertia.pack(mass, centre, tensor)
        now, self.qpos[:] = self.qpos.copy(), self.model.qpos0
        self._constants()
        self.qpos[:] = now

    def reset(self, ids: np.ndarray, stage: int) -> None:
        self.friction[ids] = 0

    def forward(self, ids: np.ndarray, stage: int) -> None:
        before = self.qfrc_bias.copy()
        self._forward()
        before[ids] = self.qfrc_bias[ids]
        self.qfrc_bias[:] = before


def articulated(rig: Rig, count: int) -> type[Physics] | None:
    """`Physics` with that step, if it suits the model and is quicker for so many simulations."""
    physics, operations = _recorded(rig)
    return physics if operations < OPERATIONS_A_COPY * count else None


@lru_cache(maxsize=8)
def _recorded(rig: Rig) -> tuple[type[Physics] | None, int]:
    model, off = rig.model, rig.model.opt.disableflags
    simple = np.isin(model.jnt_type, [mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE])
    plain = simple.all() and 0 < model.nu == len(rig.dofs) <= 12 and not model.na
    if not (plain and off & mujoco.mjtDisableBit.mjDSBL_CONTACT) or model.neq or model.ntendon:
        return None, 0
    equations = Equations(model)

    class Articulated(Physics):
        engine = staticmethod(lambda _, count, __: ArticulatedBatch(equations, count))

    operations = len(equations.step.steps)
    usable = operations <= MOST_OPERATIONS and _agrees(rig, Articulated)
    return Articulated if usable else None, operations


def _agrees(rig: Rig, other: type[Physics]) -> bool:
    """Whether it steps as MuJoCo does. Air, gravity compensation and the like would show here."""
    rng, model, changes = np.random.default_rng(0), rig.model, []
    qpos, qvel = rig.home + rng.normal(0, 0.3, (8, model.nv)), rng.normal(0, 3, (8, model.nv))
    command = rng.normal(0, 0.3, (8, model.nu))
    gaps = [f"joint/{joint}/backlash" for joint in rig.loose]
    for physics in (Physics(rig, gaps, 8), other(rig, gaps, 8)):
        physics.batch.expand("jnt_range")[:] = -1e3, 1e3
        physics.batch.expand("dof_frictionloss")[:] = 0
        physics.place(physics.everyone, qpos, qvel, command)
        physics.advance([command])
        changes.append(physics.qvel - qvel)
    return bool(np.all(np.abs(changes[0] - changes[1]) <= 3e-4 * np.abs(changes[0]).max(axis=0)))


def _links(model: mujoco.MjModel) -> list[Link]:
    data, links, owner = mujoco.MjData(model), list[Link](), {-1: -1}
    mujoco.mj_kinematics(model, data)
    for k, above in enumerate(model.dof_parentid.tolist()):
        body = int(model.jnt_bodyid[k])
        same = (model.jnt_bodyid, model.jnt_type, model.jnt_axis, model.jnt_pos)
        if above >= 0 and all(np.array_equal(field[k], field[above]) for field in same):
            owner[k] = owner[above]
            links[owner[k]].dofs.append(k)
            continue
        frame = data.xmat[model.jnt_bodyid[above] if above >= 0 else 0].reshape(3, 3)
        turn = frame.T @ data.xmat[body].reshape(3, 3)
        offset = frame.T @ (data.xanchor[k] - (data.xanchor[above] if above >= 0 else 0))
        hinge = model.jnt_type[k] == mujoco.mjtJoint.mjJNT_HINGE
        owner[k], shape = len(links), (model.jnt_axis[k], turn)
        axis, turn = (np.where(np.abs(x - x.round()) < ROUNDING, x.round(), x) for x in shape)
        links.append(Link([k], owner[above], body, bool(hinge), axis, turn, offset.round(6)))
    return links


def _vector(terms: Sequence[Scalar] | np.ndarray) -> np.ndarray:
    return np.array(list(terms), object)


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a[[1, 2, 0]] * b[[2, 0, 1]] - a[[2, 0, 1]] * b[[1, 2, 0]]
