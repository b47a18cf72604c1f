"""How much of what a policy does lies outside everything that the logs showed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from realgap.core.robot import Robot
from realgap.env.environment import Environment
from realgap.sim.demand import demand
from realgap.validate.flags import FEW, Flag

SLACK = 0.05  # of a logged range: this little beyond it still counts as covered
MUCH = 0.1  # of the time, from which on a flag is raised
FAR, BRIEF = 1 / 3, 0.01  # With that much of a range beyond the logs, this share of time is enough.
WORDS = {"effort": "effort", "velocity": "speed", "position": "position"}


class Coverage:
    """A `Watch`. `logged` has the lowest and highest of each `NAME.effort`, velocity and position.

    A speed or an effort counts as covered in both directions, and a free hinge at every turn.
    """

    def __init__(self, robot: Robot, logged: Mapping[str, Sequence[float]]) -> None:
        self.robot, joints = robot, robot.joints
        self.names = [f"{motor.name}.effort" for motor in robot.driven]
        self.names += [f"{j.name}.{q}" for q in ("velocity", "position") for j in joints]
        self.known = np.array([name in logged for name in self.names])
        low, high = np.array([logged.get(name, (0.0, 0.0)) for name in self.names]).T
        self.sized = np.array([not name.endswith(".position") for name in self.names])
        self.low = np.where(self.sized, 0, low)
        self.high = np.where(self.sized, np.maximum(-low, high), high)
        self.turning = np.zeros(len(self.names), bool)
        self.turning[~self.sized] = [j.unit == "rad" and np.isinf(j.range).all() for j in joints]
        order = {joint.name: k for k, joint in enumerate(joints)}
        self._joints = [order.get(motor.name, 0) for motor in robot.driven]
        self.steps: Any = 0
        self.outside: Any = 0
        self.least: Any = np.inf
        self.most: Any = -np.inf

    def __call__(self, env: Environment, running: np.ndarray) -> None:
        position, velocity = env.sim.position, env.sim.velocity
        efforts = [
            demand(motor, env.command[:, k], position[:, j : j + 1].T, velocity[:, j : j + 1].T)
            for k, (motor, j) in enumerate(zip(self.robot.driven, self._joints, strict=True))
        ]
        now = np.column_stack([*map(np.ravel, efforts), velocity, position])
        now = np.where(self.sized, np.abs(now), now)
        middle, half = (self.low + self.high) / 2, (self.high - self.low) / 2
        away = np.where(self.turning, (now - middle + np.pi) % (2 * np.pi) - np.pi, now - middle)
        beyond = (np.abs(away) > half * (1 + 2 * SLACK) + 1e-3) | ~self.known
        live = running[:, None]
        self.steps, self.outside = self.steps + live, self.outside + (beyond & live)
        self.least = np.fmin(self.least, np.where(live, now, np.inf))
        self.most = np.fmax(self.most, np.where(live, now, -np.inf))

    def rows(self, success: np.ndarray) -> list[dict[str, Any]]:
        """The least covered first. Episodes that failed count only if few succeeded."""
        success = success[: len(self.steps)]
        chosen = success if success.sum() >= FEW else np.ones_like(success)
        outside = (self.outside / self.steps)[chosen].mean(axis=0)
        least, most = (np.median(each[chosen], axis=0) for each in (self.least, self.most))
        least = np.where(self.sized, 0, least)
        shared = np.minimum(most, self.high) - np.maximum(least, self.low)
        unseen = 1 - np.clip(shared / np.maximum(most - least, 1e-9), 0, 1) * self.known
        rows = []
        for k, name in enumerate(self.names):
            subject, _, quantity = name.rpartition(".")
            logged = [float(self.low[k]), float(self.high[k])] if self.known[k] else None
            row = {"subject": subject, "quantity": WORDS[quantity]}
            row |= {"unit": self._unit(subject, quantity)}
            used = {"logged": logged, "used": [float(least[k]), float(most[k])]}
            shares = {"time": float(outside[k]), "range": float(unseen[k] * (outside[k] > 0))}
            rows.append({**row, **used, **shares})
        return sorted(rows, key=lambda row: -row["time"])

    def _unit(self, subject: str, quantity: str) -> str:
        unit = next((joint.unit for joint in self.robot.joints if joint.name == subject), "")
        effort = {"rad": "N m", "m": "N"}.get(unit, "")  # A rotor's command has none.
        return {"position": unit, "velocity": f"{unit}/s", "effort": effort}[quantity]


def summary(rows: Sequence[Mapping[str, Any]]) -> str:
    """For each quantity, the joint at which the logs fall shortest."""
    worst = {row["quantity"]: row for row in reversed(rows)}
    parts = [
        f"{quantity} {row['time']:.0%}" + (f" ({row['subject']})" if row["time"] >= 0.005 else "")
        for quantity in WORDS.values()
        if (row := worst.get(quantity))
    ]
    return f"Share of the policy's time beyond anything in the logs: {', '.join(parts)}."


def uncovered(rows: Sequence[Mapping[str, Any]]) -> Iterator[Flag]:
    far = [row for row in rows if row["time"] > (BRIEF if row["range"] > FAR else MUCH)]
    if not (gaps := far[:4]):
        return

    def span(row: Mapping[str, Any], key: str) -> str:
        low, high = row[key]
        ends = (
            f"from {low:.2g} to {high:.2g}" if row["quantity"] == "position" else f"to {high:.2g}"
        )
        return f"{ends} {row['unit']}".rstrip()

    facts = [
        f"{row['subject']}'s {row['quantity']} goes {span(row, 'used')}, and "
        + (f"in the logs {span(row, 'logged')}" if row["logged"] else "no log has it")
        for row in gaps
    ]
    wanted = [f"{row['subject']}'s {row['quantity']} goes {span(row, 'used')}" for row in gaps]
    yield Flag(
        "coverage",
        f"The verdict rests on extrapolation: {'; '.join(facts)}.",
        f"Record a log in which {', and '.join(wanted)}. A guarded run of the policy itself does "
        "that, even one that fails. Then fit again, with it among the logs.",
    )
