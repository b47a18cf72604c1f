"""A simulated drone that follows a wandering target under feedback, in gusts that no log holds."""

import numpy as np

from realgap.core import rotation
from realgap.core.log import BASE_POSITION, BASE_QUAT, Log
from realgap.sim.rig import Rig
from realgap.sim.simulator import Simulator

TRUTH = {"delay": 0.01, "lag": 0.04, "curve": 0.0}
GUST_TIME, GUSTS = 0.15, np.array([0.3, 0.3, 0.3, 4, 4, 1])  # s; then m/s² and rad/s²


def flight(robot, seed, seconds=16.0):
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
