"""How well identification predicts real robots, and how honest its uncertainty is.

Default settings, unless a table says otherwise. About 30 minutes on two cores; finished parts are
kept in benchmarks/work, so delete that folder to measure afresh.
"""

import argparse
import itertools
import resource
import runpy
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from common import CONTINUOUS, DATA, WORK, kept, show
from intervals import designed_against_chirp, hidden_intervals

from realgap.core.log import BASE_POSITION, Log
from realgap.core.robot import Robot
from realgap.diagnose import clean
from realgap.identify.fit import Fit
from realgap.identify.identify import identify
from realgap.identify.predict import predict
from realgap.identify.settings import IdentifySettings
from realgap.importers import open_model
from realgap.logs import read_logs
from realgap.sim.rig import Rig

# The model, `init`'s options, the score of mujoco.sysid's tuned route, and the target.
SETS: dict[str, tuple[str, dict[str, Any], float, float]] = {
    "double-pendulum": ("model.urdf", CONTINUOUS | {"max_effort": 10}, 43.5, 30),
    "xl330-servo": ("model.xml", {"control": "position"}, 30.4, 12),
    "so101-arm": ("model.xml", {}, 5.34, 4.3),
    "go2-legs": (
        "model.xml",
        {"control": "position", "kp": 20, "kd": 1.5, "base": "fixed"},
        2.63,
        2.1,
    ),
}
PEER_BUDGET = 130.0  # CPU s


def load(name: str) -> tuple[Robot, list[Log]]:
    robot = open_model(DATA / "logs" / name / SETS[name][0], **SETS[name][1])
    return robot, [clean(robot, log) for log in read_logs([DATA / "logs" / name / "fit"], robot)]


def test_errors(
    name: str, robot: Robot, fit: Fit | None, bands: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Errors and half-widths of bands in mrad, on the windows that score_prediction.py cuts."""
    scorer = runpy.run_path(str(DATA / "tools" / "score_prediction.py"))
    truths, questions = [], []
    for file in sorted((DATA / "logs" / name / "test").glob("*.csv")):
        for lead_in, future in scorer["windows"](scorer["read"](file)):
            table = {
                k: np.array([float(r[k] or "nan") for r in lead_in + future]) for k in future[0]
            }
            times, ahead = table.pop("time"), np.arange(len(lead_in + future)) >= len(lead_in)
            given = {
                k: np.where(ahead & (not k.endswith(scorer["GIVEN"])), np.nan, v)
                for k, v in table.items()
            }
            truths.append((ahead, table))
            questions.append(Log(file.name, times, given))
    errors, widths = [], []
    for answer, (ahead, table) in zip(
        predict(robot, questions, fit, bands=bands), truths, strict=True
    ):
        for channel in (channel for channel in table if channel.endswith(".position")):
            guess = answer.channels[channel][ahead]
            errors.append(np.abs(guess - table[channel][ahead]))
            widths.append(answer.channels.get(f"{channel}_high", table[channel])[ahead] - guess)
    return 1000 * np.concatenate(errors), 1000 * np.concatenate(widths)


def physics_only(fit: Fit) -> Fit:
    """Without the slow force, which each window's lead-in gives and training never meets."""
    return replace(fit, observer=fit.observer | {"observer/force": 0.0})


def timed_fit(name: str, copies: int = 1, **settings: Any) -> tuple[Fit, float, float]:
    """The fit, its CPU seconds, and the peak memory in GB."""
    (robot, logs), started = load(name), time.process_time()
    fit = identify(robot, logs * copies, IdentifySettings(**settings))
    return (
        fit,
        time.process_time() - started,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
    )


def accuracy(name: str, seed: int = 0) -> list[Any]:
    with ProcessPoolExecutor(1) as alone:  # so that the peak memory is this fit's own
        fit, seconds, memory = alone.submit(timed_fit, name, seed=seed).result()
    fit.save(WORK / "identification" / f"{name}-{seed}.fit.json")
    robot = load(name)[0]
    errors, widths = test_errors(name, robot, fit, bands=True)
    scores = [
        float(test_errors(name, robot, None)[0].mean()),
        *SETS[name][2:],
        float(test_errors(name, robot, physics_only(fit))[0].mean()),
        float(errors.mean()),
    ]
    bands = [
        f"{np.mean(errors <= widths):.0%}",
        float(widths.mean()),
        float(widths.mean() / errors.mean()),
    ]
    effects = ", ".join(trial.effect for trial in fit.trials if trial.kept)
    return [name, *scores, *bands, round(seconds), memory, effects]


def halves(name: str) -> list[Any]:
    """Alternate logs; a set with fewer than four is cut into pieces first."""
    robot, logs = load(name)
    if len(logs) < 4:
        middles = [log.time[0] + log.duration / 2 for log in logs]
        pieces = [
            (log.between(-np.inf, t), log.between(t, np.inf))
            for log, t in zip(logs, middles, strict=True)
        ]
        logs = [piece for pair in pieces for piece in pair]
    fits = [identify(robot, logs[first::2]) for first in (0, 1)]
    narrowed = [set(np.array(f.prior.names)[f.parameters.std < f.prior.std / 2]) for f in fits]
    shared = sorted(narrowed[0] & narrowed[1])
    (low_a, high_a), (low_b, high_b) = (fit.parameters.only(shared).interval() for fit in fits)
    agree = int(np.sum((low_a <= high_b) & (low_b <= high_a)))
    return [name, len(shared), agree, f"{agree / len(shared):.0%}"]


def speed() -> list[list[Any]]:
    """The tuned peer is credited, in hindsight, with its best step and its first near that."""
    import tuned_peer

    name, rows = "double-pendulum", []
    robot, logs = load(name)
    for effects, windows in (([], 80), (["zero_per_run"], 80), (["zero_per_run"], 40)):
        fit, seconds, _ = timed_fit(name, effects=effects, windows=windows)
        score = float(test_errors(name, robot, fit)[0].mean())
        rows.append([f"realgap, effects = {effects}, windows = {windows}", seconds, score])

    def scored(values: dict[str, float]) -> float:
        found = Rig(robot).catalog.parameters(list(values)).around(np.array([*values.values()]))
        return float(test_errors(name, robot, replace(fit, parameters=found))[0].mean())

    for loss, gains in itertools.product(("squared", "soft-L1"), ("fitted", "held")):
        steps = tuned_peer.fit(robot, logs, loss == "soft-L1", gains == "fitted")
        scores = np.array([scored(values) for _, values in steps])
        for label, k in (
            ("within 2%", np.argmax(scores < 1.02 * scores.min())),
            ("best", scores.argmin()),
        ):
            rows.append(
                [
                    f"mujoco.sysid, tuned, {loss}, gains {gains}, {label}",
                    steps[k][0],
                    float(scores[k]),
                ]
            )
    return rows


def slow_cases() -> list[list[Any]]:
    import peer

    name = "double-pendulum"
    robot, logs = load(name)
    steps = peer.fit(robot, logs, PEER_BUDGET)
    scores = [float(test_errors(name, found, None)[0].mean()) for _, found in steps]
    best = int(np.argmin(scores))  # Hindsight, in the peer's favour.
    fit, seconds, _ = timed_fit(name, copies=10)
    return [
        ["mujoco.sysid's documented route, best step", steps[best][0], scores[best]],
        ["realgap, each log ten times", seconds, float(test_errors(name, robot, fit)[0].mean())],
    ]


def drone(left_out: int) -> list[Any]:
    """The mean distance in mm, 0.5 s ahead, over the airborne part of one flight."""
    robot = open_model(DATA / "robots" / "crazyflie" / "cf2x.urdf")
    logs = read_logs(sorted((DATA / "logs" / "crazyflie" / "original").glob("*.csv")), robot)
    flight = logs.pop(left_out)
    fit, questions, truths, steady = identify(robot, logs), [], [], []
    for start in np.arange(flight.time[0], flight.time[-1] - 0.75, 0.75):
        window = flight.between(start, start + 0.755)
        position, now = window.table(BASE_POSITION), np.searchsorted(window.time, start + 0.25)
        if position[:, 2].min() > 0.3:
            ahead = window.time > window.time[now]
            given = {
                k: np.where(ahead & ("command" not in k), np.nan, v)
                for k, v in window.channels.items()
            }
            questions.append(replace(window, channels=given))
            truths.append(position[-1])
            velocity = (position[now] - position[now - 3]) / (
                window.time[now] - window.time[now - 3]
            )
            steady.append(position[now] + velocity * (window.time[-1] - window.time[now]))
    ends = [
        [log.table(BASE_POSITION)[-1] for log in predict(robot, questions, f)] for f in (None, fit)
    ]
    misses = np.linalg.norm(np.array([ends[0], steady, ends[1]]) - truths, axis=-1).mean(axis=1)
    return [flight.name, *(round(1000 * miss) for miss in misses)]


def main() -> None:
    parts = ["accuracy", "speed", "slow", "drone", "hidden", "halves", "excite"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    wanted = parser.parse_args().only

    def rows(measure: Any, cases: Any) -> list[Any]:
        return [kept(f"identification/{measure.__name__}_{c}", partial(measure, c)) for c in cases]

    if "accuracy" in wanted:
        header = [
            "set",
            "as it is",
            "peer",
            "target",
            "physics only",
            "with the slow force",
            "in band",
            "half-width",
            "÷ error",
        ]
        seeds = [
            kept(f"identification/servo_{k}", partial(accuracy, "xl330-servo", k)) for k in (1, 2)
        ]
        show([*header, "CPU s", "GB", "effects kept"], rows(accuracy, SETS) + seeds)
    if "speed" in wanted:
        show(["double-pendulum", "CPU s", "score"], kept("identification/speed", speed))
    if "slow" in wanted:
        show(["double-pendulum", "CPU s", "score"], kept("identification/slow", slow_cases))
    if "drone" in wanted:
        show(["flight left out", "as it is", "constant velocity", "realgap"], rows(drone, range(3)))
    if "hidden" in wanted:
        hidden_intervals()
    if "halves" in wanted:
        show(["set", "narrowed in both halves", "intervals overlap", "share"], rows(halves, SETS))
    if "excite" in wanted:
        designed_against_chirp()


if __name__ == "__main__":
    main()
