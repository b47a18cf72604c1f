"""An arm that holds a cable by one end, in free air."""

from itertools import combinations_with_replacement
from typing import Any

import mujoco
import numpy as np

from realgap.core.errors import InputError, unknown
from realgap.core.robot import Robot
from realgap.env import anatomy
from realgap.env.arm import find_hand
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
# In lengths of the arm: the hand's place from its base, ahead and up, and how far it may move.
READY, BOX = (0.5, 0.55), np.array([0.17, 0.35, 0.15])
INNER = 0.65  # the share of that box in which episodes start and end
SWING = 0.15, 0.3  # rad: the cable is let go from where it would hang if gravity leant this much
POSES = 32  # at which each kind of cable is hung
CURL_STEP = 0.7  # rad between one kind of cable and the next, as is a doubling of stiffness
SCATTER = 0.02  # m along each axis, by which a goal is moved from where a cable hung
CUBIC = np.array(list(combinations_with_replacement(range(4), 3))).T  # factors, of (1, x, y, z)


def find_cable(robot: Robot) -> dict[str, Any]:
    """The file's own `cable` if the arm holds one, and otherwise where to clamp one that suits."""
    anatomy.require_base(robot, "fixed", "This task")
    if own := held_cables(Scene(robot).rig) if robot.soft else {}:
        return {"cable": next(iter(own))}
    body, tip = anatomy.named_tip(anatomy.compiled(robot)[0]) or find_hand(robot).values()
    length = round(min(_length(Scene(robot).with_site("tip", body, tip)) / 2, LONGEST), 2)
    return {"tip_body": body, "tip": tip, "cable_length": length}


class HeldCable:
    """Its `scene` has the cable, the site "tip" where it is held, and the marker `END`.

    The first three actions move the hand ahead, left and up at up to `speed` m/s, inside a box.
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
        self._along = (nodes[1] - nodes[0]) / cable.distances[1]  # in the hand's frame
        hand, last = (rig.model.body(body).name for body in (cable.holder, cable.bodies[-1]))
        self.scene = scene.with_site("tip", hand, nodes[0]).with_marker(END, last, cable.points[-1])
        self.cable: Cable = held_cables(self.scene.rig)[name]
        self.joints = chain(self.scene.rig, site_id(self.scene.rig, "tip"))
        motors = [robot.actuators[k] for k in self.joints]
        if len(motors) < 3 or any(motor.passive or motor.mode != "position" for motor in motors):
            raise InputError(
                f"This task needs three or more joints that move {hand}, all driven by position. "
                'In realgap.toml, set control = "position" and check `passive`.'
            )
        self._fit_box()
        self._hung: list[dict[tuple, tuple]] = [{}, {}]  # for tests, and for training
        ready = zip(robot.joints, self.positions(np.zeros(3)).tolist(), strict=True)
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

    def positions(self, places: np.ndarray) -> np.ndarray:
        """Of all joints, with the hand at places in the box, whose sides are at -1 and 1."""
        return np.insert(places, 0, 1, axis=-1)[..., CUBIC].prod(axis=-2) @ self._cubic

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
        targets = (factors[CUBIC[0]] * factors[CUBIC[1]] * factors[CUBIC[2]]) @ self._cubic
        servos = [motor.name if motor.mode == "position" else "" for motor in robot.driven]
        return targets @ np.equal.outer([joint.name for joint in robot.joints], servos).astype(
            float
        )

    def aimed(self, step: ControlStep) -> Signal:
        """An observation: the place in the box at which the hand was last aimed."""
        return _place(step, self)[0]

    def hand(self, step: ControlStep) -> Signal:
        """An observation: where the cable is held, by forward kinematics."""
        return _hand(step)

    def _fit_box(self) -> None:
        rig, home, rng = self.scene.rig, self.scene.home, np.random.default_rng(0)
        model, data, tip = rig.model, mujoco.MjData(rig.model), site_id(rig, "tip")
        own, dofs, length = rig.qpos[self.joints], rig.dofs[self.joints], _length(self.scene)
        ranges = np.clip(rig.robot.ranges, home - np.pi, home + np.pi)[:, self.joints]
        low, high = ranges + 0.05 * np.ptp(ranges, axis=0) * [[1], [-1]]
        data.qpos = rig.home
        mujoco.mj_kinematics(model, data)
        base, up = data.xanchor[rig.joint_ids[self.joints[0]]].copy(), np.array([0, 0, 1.0])
        out = (data.site_xpos[tip] - base) * [1, 1, 0]
        ahead = out / np.linalg.norm(out) if np.linalg.norm(out) > 0.1 * length else np.eye(3)[0]
        self.axes, self.half = np.array([ahead, np.cross(up, ahead), up]), BOX * length

        def reach(point: np.ndarray, start: np.ndarray, rounds: int) -> tuple[np.ndarray, float]:
            """By damped least squares. Returns the positions, and what is left of the error."""
            level = (point - base) * [1, 1, 0]
            data.qpos[own], moves, turns = start, *np.zeros((2, 3, model.nv))
            for _ in range(rounds):
                mujoco.mj_kinematics(model, data)
                mujoco.mj_comPos(model, data)
                mujoco.mj_jacSite(model, data, moves, turns, tip)
                along = data.xmat[self.cable.holder].reshape(3, 3) @ self._along
                rows = [moves[:, dofs] / length, 0.15 * np.cross(turns[:, dofs].T, along).T]
                errors = [(point - data.site_xpos[tip]) / length]
                errors += [0.15 * (level / (np.linalg.norm(level) + 1e-9) - along)]
                rows += [0.02 * np.eye(len(own))]
                errors += [0.02 * (start - data.qpos[own])]
                change = np.linalg.lstsq(np.vstack(rows), np.hstack(errors))[0]
                data.qpos[own] = np.clip(data.qpos[own] + change.clip(-0.3, 0.3), low, high)
            return data.qpos[own], float(np.linalg.norm(np.hstack(errors[:2])))

        # The second is for an arm that hangs, or a gantry: it works around its home.
        middles = base + length * (READY[0] * ahead + READY[1] * up), data.site_xpos[tip].copy()
        seeds = [np.clip(home[self.joints], low, high), *rng.uniform(low, high, (5, len(own)))]
        places = rng.uniform(-1, 1, (64, 3))
        for middle in middles:
            tries = [reach(middle, seed, 30) for seed in seeds]
            ready = min(tries, key=lambda t: t[1] + 0.02 * np.linalg.norm(t[0] - seeds[0]))[0]
            poses = np.tile(home, (len(places), 1))
            wanted = middle + (places * self.half) @ self.axes
            poses[:, self.joints] = [reach(point, ready, 6)[0] for point in wanted]
            terms = np.insert(places, 0, 1, axis=1)[:, CUBIC].prod(axis=1)
            self._cubic, self.middle = np.linalg.lstsq(terms, poses)[0], middle
            misses = []
            for place in INNER * places[:16]:
                data.qpos[rig.qpos] = self.positions(place)
                mujoco.mj_kinematics(model, data)
                misses.append((data.site_xpos[tip] - middle) @ self.axes.T / self.half - place)
            if np.abs(misses).mean(axis=0).max() < 0.2:
                return
        raise InputError(
            "The arm cannot move the cable's held end freely in all three directions. Check "
            "`tip_body`, `tip` and `home` in realgap.toml, and the joints' ranges."
        )

    def _hang(self, training: bool, level: int, *curl: int) -> tuple[np.ndarray, np.ndarray]:
        """With 2^level times the model's stiffness: `qpos` to start from, and ends at rest."""
        rig, material = self.scene.rig, self.cable.material
        rng = np.random.default_rng([level + 7, training])
        positions = self.positions(rng.uniform(-INNER, INNER, (POSES, 3)))
        stiffness = material.stiffness * 2**level
        names = [
            f"soft/{self.cable.name}/{q}" for q in ("stiffness", "damping", "curl_1", "curl_2")
        ]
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
            raise unknown(
                "cable that the arm holds", settings.cable, own, "`cable` in realgap.toml"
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
    if far < 1e-3 or abs(ahead) > 0.9 * far:  # The last joint rolls the hand.
        out = joint.xaxis * np.copysign(1, ahead)
    name = NAME + "2" * (NAME in scene.robot.soft)
    mass = settings.cable_mass or DENSITY * settings.cable_length
    return scene.with_cable(name, body, tip, out @ frame, settings.cable_length, mass), name


def _length(scene: Scene) -> float:
    """Of the arm, from joint to joint and on to the site "tip", in m."""
    rig, data = scene.rig, mujoco.MjData(scene.rig.model)
    joints = chain(rig, tip := site_id(rig, "tip"))
    mujoco.mj_kinematics(rig.model, data)
    anchors = np.vstack([data.xanchor[rig.joint_ids[joints]], data.site_xpos[tip]])
    strokes = [np.ptp(rig.robot.joints[k].range) for k in joints if rig.robot.joints[k].unit == "m"]
    links = np.linalg.norm(np.diff(anchors, axis=0), axis=1).sum()
    return float(max(links, np.minimum(strokes, 1).min() if strokes else 0))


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
    last, started = step.recall(3), step.constant(np.ones(3)).past()
    measured = ((_hand(step) - held.middle) @ (held.axes.T / held.half)).clip(-1, 1)
    before = last + (1 - started) * measured
    after = (before + step.action[:3] * (held.speed * step.robot.period / held.half)).clip(-1, 1)
    step.keep(last, after)
    return before, after
