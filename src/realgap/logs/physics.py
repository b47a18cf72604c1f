"""How well a reading of a log agrees with physics. Readers and `check` both decide by it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from realgap.core import rotation
from realgap.core.log import ACCEL, BASE_POSITION, BASE_QUAT, GYRO, IMU_QUAT, Log
from realgap.core.robot import Robot

UP = np.array([0.0, 0.0, 1.0])
FLIP = np.array([1.0, -1.0, -1.0])  # between z up and z down: half a turn about x
SMOOTHING = 0.04  # s
MOST_ROWS = 60_000
ROWS_OF_DYNAMICS = 150


class Signals:
    """A log's channels on an even clock. Those that it lacks are None."""

    def __init__(self, log: Log) -> None:
        self.log = log
        self.step = max(float(np.median(np.diff(log.time))) if len(log.time) > 1 else 0, 0.01)
        self.time = log.time[0] + self.step * np.arange(
            min(log.duration // self.step + 1, MOST_ROWS)
        )

    def get(self, *channels: str) -> np.ndarray | None:
        """(rows, channels), and NaN outside the time in which each is sampled."""
        if not channels or not all(map(self.log.has, channels)):
            return None
        samples = map(self.log.samples, channels)
        return np.column_stack([np.interp(self.time, *s, np.nan, np.nan) for s in samples])

    def quat(self, channels: Sequence[str]) -> np.ndarray | None:
        table = self.log.table(channels)
        rows = np.abs(np.linalg.norm(table, axis=1) - 1) < 0.1
        if not rows.any():
            return None
        table = table[rows]
        table[1:] *= np.cumprod(np.where(np.sum(table[1:] * table[:-1], axis=1) < 0, -1, 1))[
            :, None
        ]
        table = np.column_stack([np.interp(self.time, self.log.time[rows], c) for c in table.T])
        return table / np.linalg.norm(table, axis=1, keepdims=True)

    def smooth(self, table: np.ndarray, derivative: int = 0) -> np.ndarray:
        from scipy.ndimage import gaussian_filter1d

        for _ in range(derivative):
            table = np.gradient(table, self.step, axis=0) if len(table) > 1 else table * np.nan
        return gaussian_filter1d(table, SMOOTHING / self.step, axis=0, mode="constant", cval=np.nan)

    def turning(self, quat: np.ndarray) -> np.ndarray:
        """What a gyro in the quaternion's frame would read."""
        rate = rotation.between(quat, np.vstack([quat[1:], quat[-1:]])) / self.step
        return self.smooth(rate)

    def leaning(self, quat: np.ndarray) -> np.ndarray:
        """How a flight's acceleration along x, and along y, goes with the lean of its z axis.

        They add up to 1 if the thrust is along that axis and the world's z is up; to -1 if both
        are down.
        """
        if (place := self.get(*BASE_POSITION[:2])) is None:
            return np.zeros(2)
        return agreement(self.smooth(place, 2), self.smooth(rotation.rotate(quat, UP)[:, :2]))


def agreement(one: np.ndarray, other: np.ndarray, centred: bool = True) -> np.ndarray:
    """Each column's part in the correlation of two tables; 0 if they hardly overlap or move."""
    rows = np.isfinite(one + other).all(axis=1)
    if rows.sum() < 10:
        return np.zeros(one.shape[1])
    one, other = (table[rows] - centred * table[rows].mean(axis=0) for table in (one, other))
    return np.sum(one * other, axis=0) / (np.linalg.norm(one) * np.linalg.norm(other) + 1e-6)


def uprightness(quat: np.ndarray) -> float:
    """The mean cosine of the tilt."""
    return float(rotation.rotate(quat, UP)[:, 2].mean())


class Mechanism:
    """The model, for the little that readers ask of it."""

    def __init__(self, robot: Robot) -> None:
        import mujoco

        self.robot = robot
        self.model = mujoco.MjModel.from_xml_string(robot.mjcf, dict(robot.assets))
        self.data = mujoco.MjData(self.model)
        mujoco.mj_kinematics(self.model, self.data)
        self.sites, self.anchors = self.data.site_xpos.copy(), self.data.xanchor.copy()
        self.mount = np.eye(3)  # the IMU's axes in the base
        if robot.floating:
            base = self.data.xmat[self.model.jnt_bodyid[0]].reshape(3, 3)
            self.mount = base.T @ self.data.site("imu").xmat.reshape(3, 3)

    @cached_property
    def legs(self) -> dict[str, list[str]]:
        """A quadruped's joints under FL, FR, RL and RR; nothing for another robot."""
        model, names = self.model, [joint.name for joint in self.robot.joints]
        if len(names) not in (8, 12, 16):
            return {}
        legs = np.reshape(names, (4, -1)).tolist()
        hips = [model.joint(leg[0]).id for leg in legs]
        places = (self.anchors[hips] - self.anchors[hips].mean(axis=0))[:, :2]
        trunks = set(model.body_weldid[model.body_parentid[model.jnt_bodyid[hips]]])
        if len(trunks) > 1 or (np.abs(places).min(0) <= 0.7 * np.abs(places).max(0)).any():
            return {}
        corners = ["RF"[int(x > 0)] + "RL"[int(y > 0)] for x, y in places]
        return dict(zip(corners, legs, strict=True)) if len(set(corners)) == 4 else {}

    def rotor_places(self, names: Sequence[str]) -> np.ndarray:
        """(rotors, 2): x and y from their middle."""
        places = self.sites[[self.model.actuator(name).trnid[0] for name in names], :2]
        return places - places.mean(axis=0)

    def misfit(
        self, signals: Signals, positions: Mapping[str, np.ndarray], loads: Mapping[str, np.ndarray]
    ) -> float:
        """How badly the torques that the motion needs explain the loads: a sum of logarithms.

        A load is a torque or a servo's error, so each has a free gain. A floating quadruped may
        be hanging or standing, whichever fits better.
        """
        from scipy.optimize import nnls

        table, names = np.column_stack(list(positions.values())), list(positions)
        motion = np.stack([signals.smooth(table, k) for k in range(3)], axis=1)
        load, rates = (signals.smooth(np.column_stack(list(loads.values())), k) for k in range(2))
        rows = np.flatnonzero(np.isfinite(motion).all(axis=(1, 2)) & np.isfinite(rates).all(axis=1))
        if len(rows) < 20:
            return 0.0
        rows = rows[:: len(rows) // ROWS_OF_DYNAMICS + 1]
        motion, load, rates = motion[rows], load[rows], rates[rows]
        hanging, ground = np.stack([self._torques(names, *row) for row in motion], axis=1)
        totals = []
        for torques in [hanging, hanging - ground] if ground.any() else [hanging]:
            total = 0.0
            for own, rate, name in zip(load.T, rates.T, loads, strict=True):
                j = names.index(name)
                _, speed, acceleration = motion[..., j].T
                free = np.column_stack([speed, rate])  # damping and delay, of either sign
                terms = np.column_stack([torques[:, j], np.sign(speed), acceleration, free, -free])
                total += np.log(nnls(terms, own)[1] ** 2 / (own @ own + 1e-30) + 1e-6)
            totals.append(total)
        return float(min(totals))

    def _torques(self, names: list[str], *state: np.ndarray) -> np.ndarray:
        """Those of inverse dynamics, and those of the ground under four evenly loaded feet."""
        import mujoco

        model, data = self.model, self.data
        joints = [model.joint(name).id for name in names]
        dofs = model.jnt_dofadr[joints]
        data.qpos[model.jnt_qposadr[joints]], data.qvel[dofs], data.qacc[dofs] = state
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_comVel(model, data)
        torques = np.zeros((2, model.nv))
        mujoco.mj_rne(model, data, 1, torques[0])
        for leg in self.legs.values() if self.robot.floating else ():
            joint = model.joint(leg[-1]).id
            body = model.jnt_bodyid[joint]
            foot = 2 * data.subtree_com[body] - data.xanchor[joint]
            weight = -model.opt.gravity * model.body_subtreemass[model.body_rootid[body]]
            mujoco.mj_applyFT(model, data, weight / 4, np.zeros(3), foot, body, torques[1])
        return torques[:, dofs]


@dataclass(frozen=True)
class ZDown:
    """Which channels have z down, as in north-east-down and forward-right-down."""

    channels: tuple[str, ...]  # each y and z whose sign must change
    reason: str
    certain: bool  # if not, the log allows another reading


def find_z_down(log: Log, robot: Robot | None, mount: np.ndarray, named: bool = False) -> ZDown:
    """`mount` has the IMU's axes in the base. `named` says that the pose's names state z down."""
    signals = Signals(log)
    gyro, accel = signals.get(*GYRO), signals.get(*ACCEL)
    base, imu = signals.quat(BASE_QUAT), signals.quat(IMU_QUAT)
    attitude = imu if base is None else base
    lift = np.nan if accel is None else np.nanmedian((accel @ mount.T)[:, 2]) / 9.81
    pose = (True, True, "the columns' names say so", True) if named else None
    position_down, attitude_down, reason, certain = pose or _pose_z(signals, robot, attitude, lift)

    def gyro_agreement(quat: np.ndarray, frame: np.ndarray) -> float:
        """Of y and z: negative if the gyro has z the other way than the quaternion."""
        if gyro is None:
            return 0.0
        return agreement(signals.smooth(gyro @ frame.T), signals.turning(quat), False)[1:].sum()

    imu_down = sensors_down = attitude_down
    if imu is not None and accel is not None:
        inverted = np.nanmedian(rotation.rotate(imu, accel)[:, 2]) < 0
        consistent = gyro_agreement(imu, np.eye(3)) > -0.05
        imu_down = sensors_down = inverted and consistent and lift < -0.5
    elif accel is not None and attitude is not None:
        sensors_down = attitude_down and lift < 0
    elif attitude_down and base is not None:
        sensors_down = gyro_agreement(base, mount) > -0.05
    elif attitude is None and lift < -0.5 and robot and robot.floating:
        sensors_down = True
    if sensors_down and accel is not None and not (certain and attitude_down):
        if not certain and base is not None and imu is not None:  # one estimate, logged twice?
            position_down = attitude_down = np.abs(np.sum(base * imu, axis=1)).mean() > 0.99
        reason, certain = "the accelerometer feels gravity along -z", attitude is not None
    groups = zip(
        (BASE_POSITION, BASE_QUAT, IMU_QUAT, GYRO, ACCEL),
        (position_down, attitude_down, imu_down, sensors_down, sensors_down),
        strict=True,
    )
    channels = tuple(c for group, down in groups if down for c in group[-2:] if log.has(c))
    return ZDown(channels, reason, certain)


def _pose_z(
    signals: Signals, robot: Robot | None, attitude: np.ndarray | None, lift: float
) -> tuple[bool, bool, str, bool]:
    """Whether the position has z down, whether the attitude has, why, and whether that is certain.

    `lift` is what the accelerometer feels along the base's z axis, in g.
    """
    place = signals.get(*BASE_POSITION)
    height = np.nan if place is None else np.nanmedian(place[:, 2])
    rotors = [c for c in signals.log.channels if c.startswith("rotor") and c.endswith("command")]
    if robot:
        rotors = [f"{a.name}.command" for a in robot.actuators if a.mode == "rotor"]
    # An inverted quaternion leans the wrong way too, and few flights stay under their origin.
    if rotors and attitude is not None and uprightness(attitude) > 0.7:
        x, y = signals.leaning(attitude)
        if abs(x + y) > 0.5 or abs(x - y) > 0.85:
            position, turn = (x + y < 0,) * 2 if abs(x + y) > 0.5 else (y < 0, x < 0)
            reason = "the flight accelerates away from the side that it leans to"
            return position, turn, reason, not (position and height > 0.1)
    if place is not None and (throttles := signals.get(*rotors)) is not None:
        thrust = signals.smooth(throttles.sum(axis=1, keepdims=True))
        climb = agreement(signals.smooth(place[:, 2:], 2), thrust)[0]
        if climb > 0.5 or (climb < -0.5 and height < 0.1):
            return climb < 0, climb < 0, "more throttle makes z fall", True
    # A robot that starts at its origin may crouch under it; a lone body lies on the floor.
    under = height < (-0.2 if not robot or robot.actuators else -0.02)
    if under and lift < -0.5:
        return True, True, "gravity and the height are both negative", True
    under &= not lift > 0.5
    return under, under, f"the base stays near z = {height:.2g}, below the floor", False
