"""Reduced effort on position servos, and whether it can hold the robot up."""

import math

import numpy as np

from realgap.core.errors import InputError
from realgap.core.plant import Plant
from realgap.runtime.gravity import gravity_torques
from realgap.runtime.info import info_of
from realgap.runtime.setup import WHERE, Setup, look_up

RESOLUTION = {"rad": 0.003, "m": 1e-4}  # that rounding and noise take off a window: two counts
OTHER_GAIN = 1.5  # the factor by which a real kp may differ from the simulated one unremarked
STRONGER = 1.1  # times `max_effort`, from which a motor does not limit itself to that
RESERVE = 1.2  # times its load, which a servo must be able to give


class Effort:
    """A servo's force is kp × (target - position), so a window about its position limits that.

    A driver that limits a servo's output itself needs no window. A motor that is stronger than
    the model says needs one even at full effort. Arrays have a column a servo.
    """

    def __init__(self, setup: Setup, plant: Plant) -> None:
        self.setup, self.servos = setup, [a for a in setup.driven if a.mode == "position"]
        self.reduced = 0 < setup.effort < 1
        names = [joint.name for joint in setup.joints]
        self.joints = [names.index(servo.name) for servo in self.servos]
        self.info = info = info_of(plant)
        own = info.effort_limits
        rows: list[tuple[float, float, float]] = []
        self.assumed: list[str] = []  # the servos whose kp is only the model's
        self.saturating = np.full(len(self.servos), math.inf)  # the error that asks for all of it
        for servo, k in zip(self.servos, self.joints, strict=True):
            real = info.kp.get(servo.name) or look_up(setup.servo_kp, servo.name, 0)
            kp, most = real or servo.kp, setup.servo_max_effort.get(servo.name, servo.max_effort)
            if kp:
                self.saturating[len(rows)] = most / kp
            stronger = info.largest.get(f"{servo.name}.effort", 0) > STRONGER * servo.max_effort
            if servo.name in own or not (self.reduced or (stronger and setup.effort)):
                rows.append((math.inf, 0.0, own.get(servo.name, 1) * most))
                continue
            travel = np.ptp(servo.limits) / 2 if self.reduced else math.inf
            window = setup.effort * min(most / kp if kp else math.inf, travel)
            rows.append((window, RESOLUTION[setup.joints[k].unit], kp * window or math.inf))
            self.assumed += [servo.name] * (not real and f"{servo.name}.kp" not in plant.commands)
        self.window, self.resolution, self.allowed = np.reshape(rows, (-1, 3)).T
        self.windowed = bool(np.isfinite(self.window).any())
        self.lead = np.array([servo.kd / (servo.kp or math.inf) for servo in self.servos])  # s
        self.stops = np.reshape([setup.joints[k].range for k in self.joints], (-1, 2)).T
        low, high = np.reshape([servo.limits for servo in self.servos], (-1, 2)).T
        self.overshoots = bool(np.any((low < self.stops[0]) | (high > self.stops[1])))

    def require_holding(self, poses: np.ndarray, what: str) -> None:
        """Refuse an effort at which the robot would fall from any of (poses, joints)."""
        for servo, k, window, least in zip(
            self.servos, self.joints, self.window, self.resolution, strict=True
        ):
            if window <= least:
                raise InputError(
                    f"At effort {self.setup.effort:g}, the target of {servo.name} would have to "
                    f"stay within {window:.2g} {self.setup.joints[k].unit} of its position. That "
                    "is finer than a servo resolves, so it would sink. If it is softer than its "
                    f"model, run `realgap identify` or set `servo_kp` {WHERE}. Or use effort 1."
                )
        if shortfall := self.shortfall(poses):
            raise InputError(
                f"The robot would fall from {what}. {shortfall} Or, if something else bears the "
                f"weight, set `holding_torque` {WHERE}."
            )

    def shortfall(self, poses: np.ndarray) -> str:
        """The servo that most lacks the effort to hold `poses`, in words; or nothing."""
        setup = self.setup
        if not (self.reduced and self.servos):
            return ""
        weights = np.abs(gravity_torques(setup.bodies, setup.joints, poses)).max(axis=0)
        own = {s.name: weights[k] for s, k in zip(self.servos, self.joints, strict=True)}
        own |= setup.stance
        loads = np.array([look_up(setup.holding_torque, name, own[name]) for name in own])
        needed = RESERVE * loads / self.allowed + self.resolution / self.window
        if needed[k := int(needed.argmax())] <= 1:
            return ""
        unit = "N m" if setup.joints[self.joints[k]].unit == "rad" else "N"
        enough = min(math.ceil(100 * setup.effort * needed[k]) / 100, 1)
        return (
            f"{self.servos[k].name} needs {loads[k]:.2g} {unit} and a reserve, and effort "
            f"{setup.effort:g} allows {self.allowed[k]:.2g}. Give --effort {enough:g} or more."
        )

    def warnings(self) -> list[str]:
        """What cannot be ruled out before the run."""
        ranges = [np.clip(j.range, j.home - np.pi, j.home + np.pi) for j in self.setup.joints]
        low, high = np.reshape(ranges, (-1, 2)).T
        anywhere = self.shortfall(np.random.default_rng(0).uniform(low, high, (500, len(low))))
        unmeasured = (
            f"The effort of {', '.join(self.assumed)} is limited by the model's kp, as there is no "
            "fit. A servo that is softer than that may sink, so be ready to support the robot."
        )
        sags = f"The robot can sink in other poses than its start. In the worst, {anywhere}"
        found = [unmeasured] * bool(self.assumed) + [sags] * bool(anywhere)
        for servo in self.servos:
            real = self.info.kp.get(servo.name)
            simulated = look_up(self.setup.servo_kp, servo.name, servo.kp)
            if real and not real / OTHER_GAIN < simulated < real * OTHER_GAIN:
                found.append(f"{servo.name} has kp {real:.3g}, and the simulator {simulated:.3g}.")
        return found
