"""A real car's runs, each left out in turn and predicted 0.5 s ahead, against a kinematic bicycle.

The runs are those of DART (Lyons et al., IEEE IV 2024, MIT). It takes three minutes on one core.
"""

import argparse
import shutil
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import DATA, WORK, kept, show
from scipy.optimize import least_squares

import realgap
from realgap.core.log import Log
from realgap.identify.car.fit import CHANNELS
from realgap.identify.car.predict import predict_car
from realgap.identify.car.windows import LEAD_IN, Run, Windows, starts
from realgap.identify.fit import Fit
from realgap.project.recordings import load_logs
from realgap.sim.car import find_car
from realgap.sim.rig import Rig

COLUMNS = """
[logs.columns]
"vicon time" = "time"
steering = "steering.command * 0.36"
throttle = "throttle.command"
safety_value = "throttle.enabled"
"""
WHEELBASE, STEP = 0.1735, 0.01  # m, s
# The bicycle's values, each with a first guess and a scale.
BICYCLE = {
    "gain": (15, 10),
    "back_emf": (0.15, 0.15),
    "dead_band": (0.15, 0.1),
    "motor_lag": (0.02, 0.05),
    "motor_delay": (0.02, 0.03),
    "rolling": (0.7, 0.5),
    "drag": (0.4, 0.4),
    "scrub": (5, 10),
    "scrub_drag": (0, 5),
    "trim": (0, 0.03),
    "ratio": (1.1, 0.3),
    "asymmetry": (0, 0.4),
    "progression": (-1, 2),
    "steering_lag": (0.05, 0.05),
    "steering_delay": (0.03, 0.03),
    "steering_rate": (3, 2),
    "ahead": (0.08, 0.05),
    "left": (-0.01, 0.02),
    "yaw": (0, 0.02),
}


def dart_runs() -> list[Path]:
    return sorted((DATA / "logs/dart-car/original").glob("*.csv"))


def dart_project(folder: Path, task: str | None = None) -> realgap.Project:
    if not folder.exists():
        realgap.init(Path(__file__).with_name("dart.xml"), folder, task=task)
        with (folder / "realgap.toml").open("a") as file:
            file.write(COLUMNS)
    return realgap.Project(folder)


def bicycle(rows: np.ndarray, windows: Windows) -> np.ndarray:
    """(rows, windows, marks, 3): the errors of a car whose wheels never slip.

    Its motor and steering have all that ours do. It may also lose speed in turns in two ways.
    """
    p, lead = dict(zip(BICYCLE, rows.T[..., None], strict=True)), round(LEAD_IN / STEP)
    sent = windows.commands[..., [0, -1]].transpose(2, 1, 0)

    def delayed(kind: int, delay: np.ndarray, step: int) -> np.ndarray:
        whole, part = np.divmod(np.clip(step - delay[:, 0] / STEP, 0, sent.shape[1] - 1.001), 1)
        first, second = (sent[kind, whole.astype(int) + k] for k in (0, 1))
        return first + (second - first) * part[:, None]

    arm, (ahead, left, turning) = p["ahead"] + 1j * p["left"], windows.velocity.T
    speed = ((ahead + 1j * left) * np.exp(1j * p["yaw"]) - 1j * turning * arm).real
    heading, path = -p["yaw"] + 0 * speed, []
    place, slewed = -arm * np.exp(1j * heading), sent[0, 0]
    hinge, throttle = sent[:, 0]
    for step in range(sent.shape[1]):
        most, wanted = p["steering_rate"] * STEP, delayed(0, p["steering_delay"], step)
        slewed = slewed + np.clip(wanted - slewed, -most, most)
        hinge = hinge + (slewed - hinge) * STEP / (STEP + p["steering_lag"])
        wanted = delayed(1, p["motor_delay"], step)
        throttle = throttle + (wanted - throttle) * STEP / (STEP + p["motor_lag"])
        if step < lead:
            continue
        angle = p["trim"] + hinge * (
            p["ratio"] + hinge * (p["asymmetry"] + hinge * p["progression"])
        )
        push = p["gain"] * (throttle - p["dead_band"]).clip(0) * (1 - p["back_emf"] * speed)
        push -= (p["rolling"] + p["scrub"] * angle**2) * np.tanh(10 * speed)
        speed = speed + STEP * (push - (p["drag"] + p["scrub_drag"] * angle**2) * speed)
        turn = STEP * speed * np.tan(angle) / WHEELBASE
        place, heading = place + STEP * speed * np.exp(1j * (heading + turn / 2)), heading + turn
        seen = place + arm * np.exp(1j * heading)
        path.append(np.stack([seen.real, seen.imag, heading + p["yaw"]], axis=-1))
    poses, own = np.stack(path, axis=2), np.arange(len(windows))[:, None]
    before = (windows.marks / STEP - 1).astype(int).clip(0, len(path) - 2)
    first, second = poses[:, own, before], poses[:, own, before + 1]
    return (
        first + (second - first) * (windows.marks / STEP - 1 - before)[..., None] - windows.future
    )


def fitted_bicycle(windows: Windows, poses: bool) -> np.ndarray:
    """To the `poses` along the way, as our fit is, or to nothing but the position at the end."""
    first, scale = np.array(list(BICYCLE.values()), float).T
    marks, parts = (slice(None), [1, 1, 1.5 * WHEELBASE]) if poses else (slice(-1, None), [1, 1, 0])

    def residuals(rows: np.ndarray) -> np.ndarray:
        return (bicycle(first + rows * scale, windows)[:, :, marks] * parts).reshape(len(rows), -1)

    def weighted(weights: np.ndarray, z: np.ndarray, slopes: bool = False) -> np.ndarray:
        if not slopes:
            return residuals(z[None])[0] * weights
        errors = residuals(z + 1e-4 * np.eye(len(z) + 1, len(z), -1)) * weights
        return (errors[1:] - errors[0]).T / 1e-4

    z, weights = np.zeros(len(first)), np.ones(1)
    low = np.where([n.endswith(("lag", "delay", "rate")) for n in BICYCLE], -first / scale, -np.inf)
    for _ in range(4):  # Reweighting makes least squares minimise the distances themselves.
        f = partial(weighted, weights)
        z = least_squares(f, z, partial(f, slopes=True), (low, np.inf), max_nfev=8).x
        weights = (np.linalg.norm(residuals(z[None]).reshape(-1, 3), axis=1) + 0.003).repeat(
            3
        ) ** -0.5
    return first + z * scale


def question(log: Log, cut: float) -> Log:
    """A quarter of a second of poses, and then only commands."""
    part = log.between(cut - 0.25, cut + 0.5 + 1e-6)
    hidden = {c: np.where(part.time <= cut, part.channels[c], np.nan) for c in CHANNELS}
    return replace(part, channels={**part.channels, **hidden})


def left_out(k: int) -> list[Any]:
    shutil.rmtree(folder := WORK / "dart" / str(k), ignore_errors=True)
    it, files, started = dart_project(folder), dart_runs(), time.process_time()
    fit = it.identify(files[:k] + files[k + 1 :])
    seconds, logs, car = (
        round(time.process_time() - started),
        load_logs(it, files),
        find_car(Rig(it.robot)),
    )
    assert car
    runs = [Run.of(it.robot, car, log) for log in logs]
    cuts = [starts(run, 10_000) for run in runs]
    questions = [question(logs[k], cut) for cut in cuts[k]]
    truth = np.array([logs[k].between(0, q.time[-1] + 1e-6).table(CHANNELS)[-1] for q in questions])

    def ours(fit: Fit | None) -> np.ndarray:
        answers = predict_car(it.robot, questions, fit, None, False)
        return np.array([answer.table(CHANNELS)[-1] for answer in answers]) - truth

    others = [own[: len(own) * (n != k)] for n, own in enumerate(cuts)]
    best = np.array([fitted_bicycle(Windows.at(runs, others, STEP), way) for way in (True, False)])
    asked = Windows.at(runs[k : k + 1], cuts[k : k + 1], STEP)  # with the whole past, in its favour
    errors = ours(fit), *bicycle(best, asked)[:, :, -1], ours(None)
    distances = [1000 * float(np.hypot(*e[:, :2].T).mean()) for e in errors]
    headings = [1000 * float(np.abs(e[:, 2]).mean()) for e in errors[:3]]
    return [files[k].stem[-19:], len(questions), *distances, *headings, seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=range(5))
    rows = [kept(f"dart/left_out_{k}", partial(left_out, k)) for k in parser.parse_args().runs]
    table = np.array([row[1:] for row in rows])
    rows.append(["all", int(table[:, 0].sum()), *np.average(table[:, 1:], 0, table[:, 0]).tolist()])
    models = ["fit", "bicycle", "bicycle for the end", "no fit"]
    header = [
        "left out",
        "windows",
        *(f"{m}, mm" for m in models),
        *(f"{m}, mrad" for m in models[:3]),
    ]
    show([*header, "CPU s", "ratio"], [[*row, row[2] / row[3]] for row in rows])


if __name__ == "__main__":
    main()
