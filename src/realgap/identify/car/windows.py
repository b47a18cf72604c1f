"""A car's logs, cut into windows: its motion at an instant, and the commands around it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from realgap.core.errors import InputError
from realgap.core.log import BASE_POSITION, BASE_QUAT, BASE_YAW, Log
from realgap.core.robot import Robot
from realgap.sim.car import Car, find_car
from realgap.sim.rig import Rig
from realgap.sim.scene import Scene

LEAD_IN, HORIZON = 0.4, 0.5  # s of commands before a window's start, and of motion after it
MARKS = np.linspace(0.1, HORIZON, 5)  # s after the start, at which poses are compared
SPANS = (0.12, 0.18, 0.25, 0.4, 0.6)  # s of past poses that may give the velocity
SPEED_NOISE = 0.03  # m/s: the shortest span that gives this is taken
MOVED = 0.05  # m
BLOCK = 3.0  # s, over which errors run together


def on_floor(robot: Robot, timestep: float | None) -> Rig:
    return Scene(robot, timestep).with_floor().rig


def driving(robot: Robot, logs: Sequence[Log]) -> bool:
    """Whether these are the logs of a car that has a tracker, and is not on a stand."""
    tracked = [log for log in logs if all(map(log.has, BASE_POSITION[:2]))]
    if not (robot.floating and tracked):
        return False
    moves = any(np.ptp(log.samples(c)[1]) > MOVED for log in tracked for c in BASE_POSITION[:2])
    if not moves and any(log.has(f"{j.name}.position") for log in logs for j in robot.joints):
        return False
    car = find_car(Rig(robot))
    return bool(car and car.steering.any() and car.motors.any())


@dataclass(frozen=True, eq=False)
class Run:
    """A log as the car's fit needs it."""

    time: np.ndarray  # s, of the poses
    poses: np.ndarray  # (samples, 3): x, y and the unwrapped heading
    sent: np.ndarray  # s, of the commands
    commands: np.ndarray  # (rows, actuators), zero while one is off
    enabled: np.ndarray

    @staticmethod
    def of(robot: Robot, car: Car, log: Log) -> "Run":
        quat = log.table(BASE_QUAT)
        quat /= np.linalg.norm(quat, axis=1, keepdims=True).clip(1e-9)
        heading = log.channels[BASE_YAW] if log.has(BASE_YAW) else car.heading(quat)
        poses = np.column_stack([log.table(BASE_POSITION[:2]), heading])
        if not (seen := np.isfinite(poses).all(axis=1)).any():
            raise InputError(
                f"{log.name} has no row with the car's whole pose. It needs base.position_x, "
                "base.position_y, and base.yaw or base.quat_*. Name them under [logs.columns]."
            )
        time, poses = log.time[seen], poses[seen]
        poses[:, 2] = np.unwrap(poses[:, 2])
        # A logger that outruns the tracker repeats its last pose, which is no sample at that time.
        fresh = np.flatnonzero(np.r_[True, np.diff(poses, axis=0).any(axis=1)])
        since = time - time[fresh[np.searchsorted(fresh, np.arange(len(time)), "right") - 1]]
        new = (since == 0) | (since > 0.2)
        commands, enabled = _commands(robot, car, log)
        return Run(time[new], poses[new], log.time, commands * enabled, enabled)

    def motion(self, cut: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pose, velocity and acceleration in the world, from a parabola through past poses."""
        end = np.searchsorted(self.time, cut, "right")
        first = min(np.searchsorted(self.time, cut - SPANS[-1]), max(end - 3, 0))
        time, poses = self.time[first:end] - cut, self.poses[first:end]
        jerks = np.abs(np.diff(poses[:, :2], 3, axis=0))
        noise = np.median(jerks) / 3 if len(jerks) > 3 else 0.0  # of white noise, in m
        for span in SPANS:
            used = max(np.sum(time > -span), 3)
            if 14 * noise / span / np.sqrt(used) < SPEED_NOISE:  # for a parabola's end
                break
        terms = np.zeros((3, 3))
        degree = min(2, len(time) - 1)
        terms[: degree + 1] = np.polynomial.polynomial.polyfit(time[-used:], poses[-used:], degree)
        return terms[0], terms[1], 2 * terms[2]

    def held(self, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(..., steps, actuators): the mean command between these times, and whether it is on."""
        time = np.r_[self.sent[0] - 1e3, self.sent, self.sent[-1] + 1e3]
        areas = np.cumsum(np.diff(time)[:, None] * self.commands[[0, *range(len(self.sent))]], 0)
        sums = [np.interp(edges, time, np.r_[0, area]) for area in areas.T]
        row = np.maximum(np.searchsorted(self.sent, edges[..., :-1], "right") - 1, 0)
        return np.diff(np.stack(sums, -1), axis=-2) / np.diff(edges)[..., None], self.enabled[row]


@dataclass(frozen=True, eq=False)
class Windows:
    """Arrays with one row a window. Planar vectors are ahead, left and yaw, for the tracker."""

    run: np.ndarray
    cut: np.ndarray  # s, the log's time at the start
    pose: np.ndarray  # in the world, at the start
    velocity: np.ndarray
    change: np.ndarray  # of that velocity, per s
    commands: np.ndarray  # (windows, steps, actuators), from `LEAD_IN` before the start
    enabled: np.ndarray
    marks: np.ndarray  # (windows, marks) s after the start
    future: np.ndarray  # (windows, marks, 3): the pose then, in the frame of the first

    @staticmethod
    def at(
        runs: Sequence[Run], cuts: Sequence[np.ndarray], dt: float, horizon: float = HORIZON
    ) -> "Windows":
        """`cuts` has the starts in each run. Nothing after one but commands informs its motion."""
        grid = np.arange(-round(LEAD_IN / dt), np.ceil(horizon / dt - 1e-6) + 1) * dt
        parts = []
        for k, (run, own) in enumerate(zip(runs, cuts, strict=True)):
            if not len(own):
                continue
            pose, velocity, change = np.stack([run.motion(cut) for cut in own], axis=1)
            velocity, change = turned(velocity, -pose[:, 2]), turned(change, -pose[:, 2])
            change[:, :2] += velocity[:, 2:] * velocity[:, [1, 0]] * [1, -1]
            rows = np.searchsorted(run.time, own[:, None] + MARKS + 1e-6) - 1
            marks, future = run.time[rows] - own[:, None], relative(run.poses[rows], pose[:, None])
            held = run.held(own[:, None] + grid)
            parts.append((np.full(len(own), k), own, pose, velocity, change, *held, marks, future))
        return Windows(*map(np.concatenate, zip(*parts, strict=True)))

    def __len__(self) -> int:
        return len(self.cut)

    def __getitem__(self, rows: np.ndarray) -> "Windows":
        return Windows(*(getattr(self, field.name)[rows] for field in fields(self)))

    def at_most(self, count: int) -> "Windows":
        return self[np.unique(np.linspace(0, len(self) - 1, count).round().astype(int))]

    @property
    def block(self) -> np.ndarray:
        """Neighbours share a number. There are at least eight, however short the logs."""
        size = min(round(BLOCK / HORIZON), max(len(self) // 8, 1))
        return np.arange(len(self)) // size


def starts(run: Run, most: int) -> np.ndarray:
    """Times of poses half a second or more apart, after which the car moves and is seen."""
    times = np.arange(run.time[0] + 0.25, run.time[-1] - HORIZON, HORIZON)
    rows = np.unique(np.searchsorted(run.time, times, "right") - 1)
    ends = np.searchsorted(run.time, run.time[rows] + HORIZON + 1e-6) - 1
    moved = np.linalg.norm(run.poses[ends, :2] - run.poses[rows, :2], axis=1) > MOVED
    seen = (rows >= 2) & (run.time[rows] - run.time[rows - 2] < SPANS[-1])
    rows = rows[moved & seen & (run.time[ends] - run.time[rows] > HORIZON / 2)]
    return run.time[rows[:: 1 + len(rows) // (most + 1)]]


def turned(vectors: np.ndarray, angle: np.ndarray) -> np.ndarray:
    """(..., 3) of x, y and yaw, with the first two rotated."""
    cos, sin, (x, y, yaw) = np.cos(angle), np.sin(angle), np.moveaxis(vectors, -1, 0)
    return np.stack(np.broadcast_arrays(cos * x - sin * y, sin * x + cos * y, yaw), axis=-1)


def relative(poses: np.ndarray, origin: np.ndarray) -> np.ndarray:
    return turned(poses - origin, -origin[..., 2])


def _commands(robot: Robot, car: Car, log: Log) -> tuple[np.ndarray, np.ndarray]:
    """(rows, actuators) twice. One logged command stands for all that steer, or all that drive."""

    def filled(name: str, usual: float) -> np.ndarray:
        if not log.has(name):
            return np.full(len(log.time), usual)
        time, values = log.samples(name)
        return values[np.maximum(np.searchsorted(time, log.time, "right") - 1, 0)]

    names, homes = [a.name for a in robot.actuators], {j.name: j.home for j in robot.joints}
    rest = [homes[a.name] if a.mode == "position" else 0.0 for a in robot.actuators]
    commands = np.column_stack(list(map(filled, (f"{n}.command" for n in names), rest)))
    enabled = np.column_stack([filled(f"{name}.enabled", 1.0) != 0 for name in names])
    logged = np.array([log.has(f"{name}.command") for name in names])
    enabled &= logged | [not actuator.passive for actuator in robot.actuators]
    for kind, unit in (("steering", car.per_turn), ("throttle", car.per_metre * np.sign(car.gain))):
        if not len(known := np.flatnonzero(logged & (unit != 0))):
            raise InputError(
                f"{log.name} has no {kind} command. Under [logs.columns] in realgap.toml, say "
                f'which column it is: COLUMN = "{names[np.flatnonzero(unit)[0]]}.command".'
            )
        lacking = ~logged & (unit != 0)
        commands[:, lacking] = (commands[:, known] / unit[known]).mean(1)[:, None] * unit[lacking]
        enabled[:, lacking] = enabled[:, known[:1]]
    return commands, enabled
