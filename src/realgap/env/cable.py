"""An arm that holds a cable by one end, in free air."""

from typing import Any

import mujoco
import numpy as np

from realgap.core.errors import InputError, unknown
from realgap.core.robot import Robot
from realgap.env import anatomy
from realgap.env.arm import find_hand
from realgap.env.box import CUBIC, INNER, arm_length, fit_box
from realgap.env.change import Change
from realgap.env.kinematics import Tool, chain, site_id
from realgap.env.mdp.observations import held_positions
from realgap.env.mdp.randomization import ASSUMED, Spread, between, calibrated, scaled, shifted
from realgap.env.settings import TaskSettings
from realgap.env.signals import ControlStep, Signal, concat, wired_once
from realgap.env.state import State
from realgap.sim import contacts
from realgap.sim.cable import END, RELAXATION, Cable, Carrier, held_cables
from realgap.sim.materials import SOFT
from realgap.sim.rig import Rig
from realgap.sim.scene import Scene

__all__ = ["END", "HeldCable", "find_cable"]

NAME = "cable"  # of one that is added
DENSITY = 0.06  # kg/m, about a mains lead's
LONGEST = 0.5  # m, unless the user says otherwise
SWING = 0.15, 0.3  # rad: the cable is let go from where it would hang if gravity leant this much
POSES = 32  # at which each kind of cable is hung
CURL_STEP = 0.7  # rad between one kind of cable and the next, as is a doubling of stiffness
SCATTER = 0.02  # m along each axis, by which a goal is moved from where a cable hung


def find_cable(robot: Robot) -> dict[str, Any]:
    """The file's own `cable` if the arm holds one, and otherwise where to clamp one that suits."""
    anatomy.require_base(robot, "fixed", "This task")
    if own := held_cables(Scene(robot).rig) if robot.soft else {}:
        return {"cable": next(iter(own))}
    named = anatomy.named_tip(anatomy.compiled(robot)[0])
    body, tip = named if named and "finger" not in named[0].lower() else find_hand(robot).values()
    length = round(min(arm_length(Scene(robot).with_site("tip", body, tip)) / 2, LONGEST), 2)
    return {"tip_body": body, "tip": tip, "cable_length": length}


class HeldCable:
    """Its `scene` has the cable, the site "tip" where it is held, and the marker `END`.

    The first three actions move the hand ahead, left and up at up to `speed` m/s, inside its `box`.
    The joints' targets are a cubic in the hand's place there, fitted to inverse kinematics that
    hold the cable level and outward. So they cannot drift, and never leave the box.
    """

    def __init__(self, scene: Scene, settings: TaskSettings, speed: float) -> None:
        scene, name = _with_cable(scene, settings)
        rig, robot, self.speed = scene.rig, scene.robot, speed
        cable, data = held_cables(rig)[name], mujoco.MjData(rig.model)
        data.qpos = rig.home
        mujoco.mj_kinematics(rig.model, data)
        nodes = cable.held(data)
        hand, last = (rig.model.body(body).name for body in (cable.holder, cable.bodies[-1]))
        self.scene = scene.with_site("tip", hand, nodes[0]).with_marker(END, last, cable.points[-1])
        self.cable: Cable = held_cables(self.scene.rig)[name]
        motors = [robot.actuators[k] for k in chain(self.scene.rig, site_id(self.scene.rig, "tip"))]
        if len(motors) < 3 or any(motor.passive or motor.mode != "position" for motor in motors):
            raise InputError(
                f"This task needs three or more joints that move {hand}, all driven by position. "
                'In realgap.toml, set control = "position" and check `passive`.'
            )
        self.box = fit_box(self.scene, (nodes[1] - nodes[0]) / cable.distances[1])
        self._hung: list[dict[tuple, tuple]] = [{}, {}]  # for tests, and for training
        ready = zip(robot.joints, self.box.positions(np.zeros(3)).tolist(), strict=True)
        self.ready = {joint.name: position for joint, position in ready}

        stem, delay, material = f"soft/{name}/", f"sensor/{END}.position_*/delay", cable.material
        damping = material.damping or RELAXATION * material.stiffness
        self.assumed = ASSUMED | {delay: between(0, 0.05, shared=True)}
        self.assumed[stem + "stiffness"] = Spread(log_uniform=(1 / 4, 4), how="scale")
        if material.soft.flex < 0:
            self.assumed[stem + "curl_*"] = between(-0.3, 0.3)
        if damping:
            self.assumed[stem + "damping"] = Spread(log_uniform=(damping / 3, damping * 3))
        self.varied = calibrated(robot, 0.01) | {delay: shifted(0.005, shared=True)}
        self.varied |= {stem + "stiffness": scaled(0.15), stem + "damping": scaled(0.3)}
        self.varied[stem + "mass"] = scaled(0.1)

    def start(self, state: State) -> Change:
        """An event: the cable begins to swing, and the goal is near a place where it can hang."""
        rig, xp, rng, material = self.scene.rig, state.xp, state.rng, self.cable.material
        member = list(rig.materials).index(self.cable.name)
        stiffness, _, mass, _, *curl = (state.parameter(kind)[:, member] for kind in SOFT)
        firmness = stiffness / (material.stiffness or 1) * material.mass / mass
        level = xp.log2(firmness.clip(2.0**-7, 2.0**7)) * bool(material.stiffness)
        kinds = xp.column_stack([level, *(each / CURL_STEP for each in curl)]).round()
        hung = self._hung[state.training]
        if xp is np:  # Each kind takes a simulation, so it is hung when it is first drawn.
            for kind in set(map(tuple, kinds.astype(int).tolist())).difference(hung):
                hung[kind] = self._hang(state.training, *kind)
        kind = abs(kinds[:, None] - np.array(list(hung))).sum(axis=2).argmin(axis=1)
        shapes, ends = (xp.asarray(np.array(part)) for part in zip(*hung.values(), strict=True))
        first = rng.integers(POSES, size=state.count)
        shape, last = shapes[kind, first], (first + rng.integers(1, POSES, state.count)) % POSES
        now = _soft_columns(state.rig)  # Backlash adds joints to this rig.
        soft = shape[:, _soft_columns(rig)] @ np.eye(len(now))[now]
        goal = ends[kind, last] + rng.uniform(-SCATTER, SCATTER, (state.count, 3))
        return Change(shape[:, rig.qpos], qpos=state.qpos * ~now + soft, goal=goal)

    def action(self, step: ControlStep) -> Signal:
        """The action space."""
        robot, place = step.robot, _place(step, self)[1]
        factors = concat(step.constant(1), place)
        targets = (factors[CUBIC[0]] * factors[CUBIC[1]] * factors[CUBIC[2]]) @ self.box.cubic
        servos = [motor.name if motor.mode == "position" else "" for motor in robot.driven]
        return targets @ (1.0 * np.equal.outer([joint.name for joint in robot.joints], servos))

    def aimed(self, step: ControlStep) -> Signal:
        """An observation: the place in the box at which the hand was last aimed."""
        return _place(step, self)[0]

    def hand(self, step: ControlStep) -> Signal:
        """An observation: where the cable is held, by forward kinematics."""
        return _hand(step)

    def _hang(self, training: bool, level: int, *curl: int) -> tuple[np.ndarray, np.ndarray]:
        """With 2^level times the model's stiffness: `qpos` to start from, and ends at rest."""
        rig, material = self.scene.rig, self.cable.material
        rng = np.random.default_rng([level + 7, training])
        positions = self.box.positions(rng.uniform(-INNER, INNER, (POSES, 3)))
        stiffness = material.stiffness * 2**level
        quantities = "stiffness", "damping", "curl_1", "curl_2"
        names = [f"soft/{self.cable.name}/{quantity}" for quantity in quantities]
        damping = max(material.damping * min(2**level, 1), RELAXATION * stiffness)
        values = [stiffness, damping, *np.multiply(curl, CURL_STEP)]
        carrier = Carrier(rig, self.cable, names, np.tile(values, (POSES, 1)))
        carrier.settle(positions)
        ends, gravity = carrier.nodes[:, -1], carrier.batch.expand("opt.gravity")
        lean, bearing = rng.uniform([SWING[0], 0], [SWING[1], 2 * np.pi], (POSES, 2)).T
        gravity[:, :2] -= (gravity[:, 2] * np.tan(lean) * [np.cos(bearing), np.sin(bearing)]).T
        carrier.settle(positions)
        starts, data = carrier.batch.qpos.copy(), mujoco.MjData(rig.model)
        clear = np.isfinite(carrier.nodes).all(axis=(1, 2))
        for k, data.qpos in enumerate(starts if rig.robot.surroundings else ()):
            touching = rig.model.geom_bodyid[contacts.overlaps(rig.model, data, 0.002)]
            clear[k] &= not np.isin(rig.model.body_weldid[touching], rig.bodies[2:]).any()
        if not clear.any():
            raise InputError(
                f"{self.cable.name} cannot be hung anywhere ahead of the arm: the arm collides "
                "there, or the simulation blows up. Check `home` and `timestep` in realgap.toml."
            )
        kept = np.resize(np.flatnonzero(clear), POSES)
        return starts[kept], ends[kept]


def _with_cable(scene: Scene, settings: TaskSettings) -> tuple[Scene, str]:
    """A cable that is added leaves the hand in the line from its last joint through `tip`."""
    if settings.cable:
        if settings.cable not in (own := held_cables(scene.rig)):
            raise unknown("held cable", settings.cable, own, "`cable` in realgap.toml")
        if settings.cable_length or settings.cable_mass:
            raise InputError(
                f"The model file says what {settings.cable} is like. Remove `cable_length` and "
                "`cable_mass` from realgap.toml."
            )
        return scene, settings.cable
    body, tip = anatomy.tip_of(scene.robot, settings)
    model, data = anatomy.compiled(scene.robot)
    frame, link = data.body(body).xmat.reshape(3, 3), model.body_weldid[model.body(body).id]
    if not link or not settings.cable_length:
        raise InputError(f"No joint moves {body}. Change `tip_body` in realgap.toml.")
    joint = data.joint(model.body_jntadr[link] + model.body_jntnum[link] - 1)
    out = data.body(body).xpos + frame @ tip - joint.xanchor
    ahead, far = out @ joint.xaxis, np.linalg.norm(out)
    if far < 1e-3 or abs(ahead) > 0.7 * far:  # The last joint rolls the hand.
        out = joint.xaxis * np.copysign(1, ahead)
    name = NAME + "2" * (NAME in scene.robot.soft)
    mass = settings.cable_mass or DENSITY * settings.cable_length
    return scene.with_cable(name, body, tip, out @ frame, settings.cable_length, mass), name


def _soft_columns(rig: Rig) -> np.ndarray:
    """Of `qpos`."""
    model = rig.model
    return np.repeat(rig.soft[model.jnt_bodyid], np.diff([*model.jnt_qposadr, model.nq]))


@wired_once
def _hand(step: ControlStep) -> Signal:
    return Tool(step, "tip", held_positions(step)).point


@wired_once
def _place(step: ControlStep, held: HeldCable) -> tuple[Signal, Signal]:
    """In the box, before and after this step's action. At first it is where the hand is."""
    box, last, started = held.box, step.recall(3), step.constant(np.ones(3)).past()
    measured = ((_hand(step) - box.middle) @ (box.axes.T / box.half)).clip(-1, 1)
    before = last + (1 - started) * measured
    after = (before + step.action[:3] * (held.speed * step.robot.period / box.half)).clip(-1, 1)
    step.keep(last, after)
    return before, after
