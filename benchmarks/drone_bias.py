"""Whether a fit to closed-loop flights finds a drone's true strength.

A simulated Crazyflie follows a wandering target under a cascaded controller, in gusts that no log
holds. Its commands answer those gusts, which makes rotors look feeble to a careless fit.
"""

import argparse

import numpy as np
from common import DATA, show

from realgap.core import rotation
from realgap.core.log import BASE_POSITION, BASE_QUAT, Log
from realgap.core.robot import Robot
from realgap.identify.identify import identify
from realgap.identify.settings import IdentifySettings
from realgap.importers import open_model
from realgap.sim.rig import Rig
from realgap.sim.simulator import Simulator

TRUTH = {"delay": 0.01, "lag": 0.04, "curve": 0.0}
GUST_TIME, GUSTS = 0.15, np.array([0.3, 0.3, 0.3, 4, 4, 1])  # s; then m/s² and rad/s²


def flight(robot: Robot, seed: int, seconds: float = 16.0) -> Log:
    rng, rig, dt = np.random.default_rng(seed), Rig(robot), robot.period
    values = {f"motor/{a.name}/{kind}": x for a in robot.actuators for kind, x in TRUTH.items()}
    sim = Simulator(rig, list(values), 1, ())
    sim.set_parameters(np.array([list(values.values())]))
    model, inertias = rig.model, rig.inertias
    arms, thrust = model.site_pos[model.actuator_trnid[:, 0]], model.actuator_gainprm[:, 0]
    torques = np.cross(arms, [0, 0, 1]) + model.actuator_gear[:, 3:]
    mixer = np.linalg.inv((np.column_stack([np.ones(4), torques]) * thrust[:, None]).T)
    sim.reset()
    sim.qpos[:, 2], gust, rows = 0.0, np.zeros(6), []
    hertz, kept = rng.uniform(0.2, 0.6, 3), np.exp(-dt / GUST_TIME)
    for time in np.arange(0, seconds, dt):
        place, quat, speed = sim.qpos[0, :3], sim.qpos[0, 3:], sim.qvel[0]
        target = min(time, 1) * (np.sin(2 * np.pi * hertz * time) * [0.6, 0.6, 0.2] + [0, 0, 1])
        wanted = rotation.unrotate(quat, 5 * (target - place) - 3.5 * speed[:3] + [0, 0, 9.81])
        lean = np.cross([0, 0, 1], wanted / np.linalg.norm(wanted))
        lean[2] = -0.3 * rotation.yaw(quat)
        push = np.append(wanted[2], 90 * lean - 12 * speed[3:]) * inertias[2:]
        command = np.clip(mixer @ push, 0, 1)
        seen = rotation.multiply(quat, rotation.from_vector(rng.normal(0, 0.002, 3)))
        rows.append([time, *(place + rng.normal(0, 2e-4, 3)), *seen, *command])
        gust = kept * gust + np.sqrt(1 - kept**2) * GUSTS * rng.standard_normal(6)
        sim.force[0] = gust * inertias
        sim.apply(command[None])
    time, *columns = np.transpose(rows)
    names = [*BASE_POSITION, *BASE_QUAT, *sim.commands]
    return Log(f"flight {seed}", time, dict(zip(names, columns, strict=True)))


def strengths(robot: Robot, log: Log) -> list[float]:
    """The fit's accelerations for a change of throttle at hover, over the true ones."""
    fit, catalog = (
        identify(robot, [log], IdentifySettings(effects=[])).parameters,
        Rig(robot).catalog,
    )
    hover, body = np.mean(log.channels["rotor0.command"]), f"body/{catalog.members['body'][0]}"

    def mean(kind: str) -> float:
        return float(np.mean([fit[f"motor/{motor.name}/{kind}"] for motor in robot.actuators]))

    slope = mean("gain") * (1 + mean("curve") * (2 * hover - 1))
    loads = [f"{body}/{kind}" for kind in ("mass", "inertia_xx", "inertia_yy")]
    late = (mean("delay") + mean("lag")) / (TRUTH["delay"] + TRUTH["lag"])
    return [*(slope * catalog.value(name) / fit[name] for name in loads), late]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    robot = open_model(DATA / "robots" / "crazyflie" / "cf2x.urdf", rate=100)
    rows = [[k, *strengths(robot, flight(robot, k))] for k in range(parser.parse_args().seeds)]
    show(["seed", "climb", "roll", "pitch", "delay and lag"], rows)


if __name__ == "__main__":
    main()
