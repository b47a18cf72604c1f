"""Find a gripper's fingers and how they close, and give them pads."""

from typing import Any

import mujoco
import numpy as np

from realgap.core.errors import InputError
from realgap.core.robot import Robot
from realgap.env import anatomy
from realgap.env.settings import TaskSettings
from realgap.sim.objects import GRIPS, harden, harden_arm

WIDEST = 0.07  # m between the pads; a gripper that could open further is not asked to
PAD = np.array([0.045, 0.14, 0.29])  # half its thickness, width and length, over the opening
LEVELS = np.linspace(0, 1, 13)  # of the command, from closed to open
Gap = Any  # m between the pads: one number, or an array


def find_gripper(robot: Robot) -> dict[str, Any]:
    """The hand, and the point where its fingertips meet."""
    model, data = anatomy.compiled(robot)
    if (named := anatomy.named_tip(model)) and len(_fingers(model, model.body(named[0]).id)):
        return {"tip_body": named[0], "tip": named[1]}
    links = [*_lineage(model, model.body(anatomy.last_link(robot)[0]).id), 0]
    # The hand is where two fingers part, or else what carries the last joint.
    forks = [link for link in links[1:4] if link and len(_fingers(model, link)) > 1]
    hand = (forks or links[1:])[0]
    fingers = _fingers(model, hand)
    root, middle = data.xpos[fingers].mean(axis=0), data.subtree_com[fingers].mean(axis=0)
    along = _snapped(middle - data.xpos[hand], data.xmat[hand], 15 if len(fingers) > 1 else 45)
    if len(fingers) == 1:  # A lone jaw is off to one side, and shuts on the hand's own axis.
        middle = data.xpos[hand] + along * ((middle - data.xpos[hand]) @ along)
    solid = np.concatenate([anatomy.solid_geoms(model, finger) for finger in fingers])
    axes, (centre, half) = data.geom_xmat.reshape(-1, 3, 3), np.hsplit(model.geom_aabb, 2)
    ends = (data.geom_xpos - root) @ along
    ends += np.sum(centre * (along @ axes) + half * np.abs(along @ axes), axis=1)
    length = ends[solid].max() if len(solid) else max(2 * (middle - root) @ along, 0.04)
    tip = middle + along * (length - (middle - root) @ along)
    point = (tip - data.xpos[hand]) @ data.xmat[hand].reshape(3, 3)
    return {"tip_body": model.body(hand).name, "tip": tuple(point.round(6).tolist())}


class Gripper:
    """Two fingers, of which one may be the hand itself. Points are the world's, at home.

    Any drive and linkage will do, since the fingers are found by moving them. The columns of
    `axes` are the way they open, the side, and the way they point.
    """

    def __init__(self, robot: Robot, settings: TaskSettings) -> None:
        anatomy.require_base(robot, "fixed", "This task")
        self.robot, self.own_geoms = robot, not settings.pads
        self.model, data = model, _ = anatomy.compiled(robot)
        link = anatomy.tip_link(model, settings)
        self.hand = hand = model.body_weldid[link]
        point = model.body_ipos[link] if settings.tip is None else settings.tip
        self.tip = data.xpos[link] + data.xmat[link].reshape(3, 3) @ point
        along = _snapped(self.tip - data.xpos[hand], data.xmat[hand])
        fingers = _fingers(model, hand) if hand else np.zeros(0, int)
        fingers = fingers[np.argsort(-data.subtree_com[fingers] @ along, kind="stable")]
        self.fingers = [*fingers, hand, hand][:2]
        self.finger_names = [model.body(finger).name for finger in self.fingers]

        self._isolate()
        self.resting = np.zeros(len(robot.actuators))  # the commands that keep servos at home
        for k, joint in enumerate(robot.joints):
            self.resting[k] = joint.home * (robot.actuators[k].mode == "position")
        ends = {k: found for k in range(len(robot.actuators)) if (found := self._ends(k))}
        if not ends:
            raise InputError(
                f"This task needs a gripper, and no motor moves a finger of {settings.tip_body}. "
                "In realgap.toml, set `tip_body` to the link that carries the fingers, and `tip` "
                "to where they meet. Check `passive` too, and that the fingers have a range."
            )
        self.motors = list(ends)
        self.closed, wide = np.array(list(ends.values())).T
        commands = self.closed + LEVELS[:, None] * (wide - self.closed)
        states = [self._settled(self.motors, command) for command in commands]
        self._qpos = np.array([state.qpos for state in states])
        tips = np.array([self._carried(states[0], state) for state in states])
        apart = tips[:, 0] - tips[:, 1]
        apart -= np.outer(apart @ along, along)
        widest = apart[np.argmax(np.linalg.norm(apart, axis=1))]
        if np.linalg.norm(widest) < 0.01:
            raise InputError(
                f"The fingers of {settings.tip_body} open by under 1 cm. Check their range and "
                "gains, and `tip`, in realgap.toml."
            )
        across = _snapped(widest, data.xmat[hand])
        across -= along * (across @ along)
        across /= np.linalg.norm(across)
        self.axes = np.column_stack([across, np.cross(along, across), along])
        self._gaps = np.maximum.accumulate(apart @ across)
        self._shifts = (tips[:, 1] - self.tip) @ across  # of the second finger
        self.opening = min(self._gaps[-1], WIDEST)  # m
        self.radius = PAD[1] * self.opening  # m, of the shut fingers
        self.open = self.closed + self._level(self.opening) * (wide - self.closed)

    def overrun(self, force: float) -> float | None:
        """The share of their stroke by which servos' targets must pass an object to squeeze it
        with `force`. None if they are no servos, or are too weak to need a limit."""
        motor, stroke = self.robot.actuators[self.motors[0]], abs(self.open - self.closed)[0]
        effort = force * self.opening / stroke / len(self.motors)
        servos = all(self.robot.actuators[k].mode == "position" for k in self.motors)
        strong = servos and effort < min(motor.max_effort, motor.kp * stroke / 2)
        return effort / motor.kp / stroke if strong else None

    def between(self, gap: float, depth: float) -> np.ndarray:
        """The point midway between pads that are `gap` apart, `depth` beyond their tips."""
        return self.tip + self.axes @ [self.middle(gap), 0, depth]

    def middle(self, gap: Gap) -> Gap:
        """How far across from `tip` that point is."""
        return _interp(self._level(gap), LEVELS, self._shifts) + gap / 2

    def positions(self, gap: Gap) -> np.ndarray:
        """Of all the robot's joints, with the fingers this far apart."""
        places = [self.model.joint(joint.name).qposadr[0] for joint in self.robot.joints]
        return self._pose(gap)[..., places]

    def in_hand(self, point: np.ndarray) -> np.ndarray:
        data = self._at(0)
        return (point - data.xpos[self.hand]) @ data.xmat[self.hand].reshape(3, 3)

    def add_to(self, spec: mujoco.MjSpec, gap: float, point: np.ndarray) -> None:
        """Pads that are parallel at `gap`, and the site "realgap/tip" at `point`."""
        model, data, half = self.model, self._at(gap), PAD * self.opening

        def placed(body: int, point: np.ndarray) -> dict[str, np.ndarray]:
            frame, quat = data.xmat[body].reshape(3, 3), np.zeros(4)
            mujoco.mju_mat2Quat(quat, (frame.T @ self.axes).ravel())
            return {"pos": (point - data.xpos[body]) @ frame, "quat": quat}

        links = model.body_weldid[model.geom_bodyid]
        in_hand = [
            model.geom(g).name for g in range(model.ngeom) if self.hand in _lineage(model, links[g])
        ]
        harden_arm(spec, dict.fromkeys(in_hand, self.own_geoms))
        for k, (finger, side) in enumerate(zip(self.fingers, (1, -1), strict=True)):
            body = spec.body(model.body(finger).name)
            if not self.own_geoms:
                centre = self.between(gap, -half[2]) + side * (gap / 2 + half[0]) * self.axes[:, 0]
                pad = body.add_geom(name=f"realgap/pad{k}", size=half, **placed(finger, centre))
                pad.type, pad.mass, pad.group = mujoco.mjtGeom.mjGEOM_BOX, 0, 0
                pad.meshname, pad.material, pad.rgba = "", "", [0.2, 0.2, 0.2, 1]
                harden(pad, GRIPS, 0, priority=150)
            elif not len(anatomy.solid_geoms(model, finger)):
                raise InputError(f"{body.name} has no solid shape. Set `pads = true` under [task].")
        hand = spec.body(model.body(self.hand).name)
        hand.add_site(name="realgap/tip", **placed(self.hand, point))

    def _is_finger(self, body: int) -> bool:
        return self.hand in _lineage(self.model, body)[1:]

    def _level(self, gap: Gap) -> Gap:
        return _interp(gap, self._gaps + 1e-9 * LEVELS, LEVELS)

    def _pose(self, gap: Gap) -> np.ndarray:
        level = self._level(gap)[..., None]  # Each level's pose, weighted by how near it is.
        return (1 - abs(level - LEVELS) / LEVELS[1]).clip(0) @ self._qpos

    def _at(self, gap: float) -> mujoco.MjData:
        data = mujoco.MjData(self.model)
        data.qpos = self._pose(gap)
        mujoco.mj_kinematics(self.model, data)
        return data

    def _ends(self, k: int) -> tuple[float, float] | None:
        """The commands with which an actuator closes and opens the fingers, if it does."""
        motor, model = self.robot.actuators[k], self.model
        on_arm = k < len(self.robot.joints) and not self._is_finger(
            model.joint(motor.name).bodyid[0]
        )
        if on_arm or motor.passive or not np.isfinite(motor.limits).all():
            return None
        apart = [
            np.linalg.norm(self._settled([k], end).subtree_com[self.fingers] - self.tip, axis=1)
            for end in motor.limits
        ]
        wider = np.sum((apart[1] - apart[0])[np.array(self.fingers) != self.hand])
        low, high = motor.limits
        return None if abs(wider) < 1e-4 else (low, high) if wider > 0 else (high, low)

    def _isolate(self) -> None:
        """Free the model's fingers of weight and friction, and hold its arm still."""
        model = self.model
        off = mujoco.mjtDisableBit
        model.opt.disableflags |= off.mjDSBL_CONTACT | off.mjDSBL_GRAVITY | off.mjDSBL_FRICTIONLOSS
        model.opt.integrator, model.opt.timestep = mujoco.mjtIntegrator.mjINT_IMPLICITFAST, 0.001
        model.dof_armature[[not self._is_finger(body) for body in model.dof_bodyid]] = 1e9
        for k, motor in enumerate(self.robot.actuators[: len(self.robot.joints)]):
            most = min(motor.max_effort, 1e9)
            model.actuator_forcelimited[k], model.actuator_forcerange[k] = True, [-most, most]

    def _settled(self, motors: list[int], command: np.ndarray | float) -> mujoco.MjData:
        """Where the fingers come to rest."""
        model, data = self.model, mujoco.MjData(self.model)
        data.qpos, data.ctrl = model.key("home").qpos, self.resting
        data.ctrl[motors] = command
        mujoco.mj_step(model, data, 1000)
        mujoco.mj_forward(model, data)
        return data

    def _carried(self, closed: mujoco.MjData, data: mujoco.MjData) -> list[np.ndarray]:
        """Where each finger has taken the point at which they met."""
        own = [(self.tip - closed.xpos[f]) @ closed.xmat[f].reshape(3, 3) for f in self.fingers]
        pairs = zip(self.fingers, own, strict=True)
        return [data.xpos[f] + data.xmat[f].reshape(3, 3) @ point for f, point in pairs]


def _lineage(model: mujoco.MjModel, body: int) -> list[int]:
    """The jointed links from this body's own down to the base."""
    link = model.body_weldid[body]
    return [link, *_lineage(model, model.body_parentid[link])] if link else []


def _fingers(model: mujoco.MjModel, hand: int) -> np.ndarray:
    """The jointed links that end a branch of the hand."""
    jointed = np.flatnonzero(model.body_jntnum)
    ends = np.setdiff1d(jointed, model.body_weldid[model.body_parentid[jointed]])
    return np.array([b for b in ends if model.body_weldid[hand] in _lineage(model, b)[1:]], int)


def _snapped(direction: np.ndarray, frame: np.ndarray, degrees: float = 15) -> np.ndarray:
    """The unit vector, or the frame's own axis if one is that near to it."""
    unit, axes = direction / max(float(np.linalg.norm(direction)), 1e-12), frame.reshape(3, 3)
    nearest = np.argmax(np.abs(cosines := unit @ axes))
    near = abs(cosines[nearest]) > np.cos(np.radians(degrees))
    return axes[:, nearest] * np.sign(cosines[nearest]) if near else unit


def _interp(x: Gap, xs: np.ndarray, ys: np.ndarray) -> Gap:
    return (x.__array_namespace__() if np.ndim(x) else np).interp(x, xs, ys)
