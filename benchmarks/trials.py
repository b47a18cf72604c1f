"""Real controllers' success on the real double pendulum, against what realgap predicts.

The table is that of score_trials.py, for each seed of the fit: about 5 CPU minutes a seed.
It also compares the simulated motion with the real one, which needs no count of successes.
`--verdict` gives one of the controllers to `validate` in place of that.
"""

import argparse
import csv
import runpy
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow.parquet
import tomlkit
from common import DATA, WORK, kept, show
from scipy.signal import butter, sosfiltfilt

import realgap
from realgap.diagnose import clean
from realgap.identify.effects import Priors
from realgap.identify.jacobian import Jacobian
from realgap.identify.replay import Replay
from realgap.identify.selection import mean_error
from realgap.identify.solver import Solver
from realgap.identify.windows import tile
from realgap.logs import read_logs
from realgap.project.fit import stored_fit
from realgap.runtime import Controller
from realgap.sim import contacts
from realgap.sim.rig import Rig

TRIALS, FOLDER = DATA / "trials" / "double-pendulum", WORK / "trials"
SCORER = runpy.run_path(str(DATA / "tools" / "score_trials.py"))
controllers = sys.modules["controllers"]  # The scorer imported them.
with (TRIALS / "trials.csv").open(newline="") as file:
    ROWS = {row["name"]: row for row in csv.DictReader(file)}
# s that are compared with the real runs: until about the top, where runs begin to fail.
SWING_UP = {"pendubot-mcpilco": 1.4, "pendubot-tvlqr": 4.1, "pendubot-sac": 0.7}
SWING_UP |= {"acrobot-mcpilco": 1.5, "acrobot-tvlqr": 3.8}


def fitted(name: str, seed: int) -> realgap.Project:
    """To the old logs, and to three runs of each other controller."""
    own = name.removesuffix("-pushed")
    return realgap.Project(
        SCORER["fit"](FOLDER / f"3-runs-without-{own}-seed-{seed}", 3, own, seed)
    )


def control_law(name: str, count: int) -> Callable[[float, np.ndarray], np.ndarray]:
    pushes = float(ROWS[name]["least_push"]), float(ROWS[name]["most_push"])
    return SCORER["pushed"](controllers.load(name, count), count, *pushes)


def predicted(name: str, seed: int) -> list[float]:
    """The success in %, and then what `unseen_error` and `compared` give."""
    rate, top_speed = float(ROWS[name]["rate"]), float(ROWS[name]["top_speed"])
    plant = fitted(name, seed).plant(count=100, seed=0, rate=rate)
    law, record = control_law(name, 100), []

    def recorded(time: float, state: np.ndarray) -> np.ndarray:
        record.append(np.hstack([state[:, :2], torque := law(time, state)]))
        return torque

    success = 100 * SCORER["successes"](plant, recorded, rate, top_speed).mean()
    return [float(success), unseen_error(name, seed), *compared(name, np.array(record))]


def unseen_error(name: str, seed: int) -> float:
    """In mrad, up to 0.2 s ahead, where the controller's runs move. Only their zeros are fitted."""
    project = fitted(name, seed)
    fit, robot = stored_fit(project), project.robot
    logs = [clean(robot, log) for log in read_logs([TRIALS / "runs" / name], robot)]
    rig = Rig(robot, fit.timestep, contacts.free_space)
    windows = tile(rig, logs, 800, 0.2).with_lead_in(rig, 0.12)
    windows = windows[np.ptp(windows.future, axis=1).max(axis=1) > 0.06]
    zeros = np.array([key.endswith("/zero") for key in fit.parameters.names])
    prior = replace(fit.parameters, covariance=np.diag(1e-8 * zeros))  # A run's slope is theirs.
    prior += Priors(rig, windows).zero_per_run(prior)
    replay = Replay(rig, prior.names, fit.residual)
    jacobian = Jacobian.plain(replay, prior)
    jacobian.step = 1.0
    values = Solver(jacobian, windows, prior).improve(prior.mean, rounds=3)
    return 1000 * mean_error(replay, values, windows)


def compared(name: str, simulated: np.ndarray) -> list[float]:
    """Swing-ups, as (steps, robots, two positions and two commands), against the real ones.

    Gives the continuous ranked probability score in mrad, the ratio of the spreads, and the real
    and the simulated chatter: the root mean square command above 10 Hz, in N m.
    """
    rate = float(ROWS[name]["rate"])
    times = np.arange(round(SWING_UP[name.removesuffix("-pushed")] * rate)) / rate
    simulated, real = simulated[: len(times)], []
    for file in sorted((TRIALS / "runs" / name).glob("*.parquet")):
        log = pyarrow.parquet.read_table(file).to_pydict()
        time, sent = np.array(log["time"]), (log[c][1:] for c in controllers.COMMANDS)
        # A command follows from the readings of the row above it.
        columns = [*(log[c][:-1] for c in controllers.STATE[:2]), *sent]
        # A controller that idles first has no clock, so time counts from its first command.
        first = np.argmax(np.any(columns[2:], axis=0))
        since = time[1:] - time[1 + first] + first / rate
        real.append([np.interp(times, since, column) for column in columns])
    measured = np.transpose(real, (2, 0, 1))

    def apart(a: np.ndarray, b: np.ndarray) -> float:
        every = max(len(times) // 50, 1)
        distance = np.abs(a[::every, :, None, :2] - b[::every, None, :, :2]).mean()
        return distance * (a.shape[1] / (a.shape[1] - 1) if a is b else 1)

    def chatter(runs: np.ndarray) -> float:
        late = runs[int(0.75 * len(runs)) :, :, 2:]
        fast = sosfiltfilt(butter(4, 10, "high", fs=rate, output="sos"), late, axis=0, padlen=5)
        return float(np.median(np.sqrt(np.mean(np.sum(fast**2, axis=2), axis=0))))

    spread = apart(simulated, simulated)
    score = 1000 * (apart(simulated, measured) - spread / 2)
    return [score, spread / apart(measured, measured), chatter(measured), chatter(simulated)]


def verdict(name: str) -> None:
    rate, top_speed = float(ROWS[name]["rate"]), float(ROWS[name]["top_speed"])

    def controller(count: int) -> Controller:
        """As on the robot: its readings are a period old, and past a limit it is switched off."""
        law, running = control_law(name, count), np.ones((count, 1), bool)
        past: list[np.ndarray] = []
        periods = 0

        def step(readings: np.ndarray, goal: np.ndarray) -> np.ndarray:
            nonlocal periods
            past[:] = (past or [readings])[-1], readings
            inside = np.abs(readings) <= [4 * np.pi, 4 * np.pi, top_speed, top_speed]
            running[:, 0] &= inside.all(axis=1)
            periods += 1
            return law((periods - 1) / rate, past[0] * running) * running

        return Controller(step, controllers.STATE)

    project = fitted(name, 0)
    settings = tomlkit.parse((file := project.path / "realgap.toml").read_text())
    settings["robot"]["rate"], settings["task"]["tip"] = rate, [0.0, 0.0, 0.3]
    file.write_text(tomlkit.dumps(settings))
    project.validate(sorted((TRIALS / "runs" / name).glob("*.parquet")), controller)
    project.report()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--verdict", choices=list(ROWS))
    arguments = parser.parse_args()
    if arguments.verdict:
        return verdict(arguments.verdict)
    seeds = arguments.seeds
    real = np.array([100 * int(row["successes"]) / int(row["trials"]) for row in ROWS.values()])
    found = np.array(
        [
            [kept(f"trials/{name}-{seed}", partial(predicted, name, seed)) for seed in seeds]
            for name in ROWS
        ]
    )
    table = np.column_stack([real, found[..., 0], found[..., 1:].mean(axis=1)]).tolist()
    rows = [[name, *each] for name, each in zip(ROWS, table, strict=True)]
    rows.append(["mean error", "", *np.abs(found[..., 0].T - real).mean(axis=1).tolist()])
    motion = ["error, mrad", "score, mrad", "spread ÷ real", "real chatter", "simulated"]
    show(["controller", "real", *(f"seed {seed}" for seed in seeds), *motion], rows)


if __name__ == "__main__":
    main()
