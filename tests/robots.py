"""Small robots and logs for tests. The logs come from equations written here, not from MuJoCo."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from realgap.core.log import Log
from realgap.demo import EXAMPLES, ROBOTS
from realgap.env.environment import World
from realgap.env.settings import TaskSettings
from realgap.importers import open_model
from realgap.tasks.catalog import make_task, robot_defaults

ROD = """<mujoco><worldbody><body name="rod">
  <joint name="pivot" axis="0 1 0"/>
  <inertial pos="0 0 -0.2" mass="1" diaginertia="0.01 0.01 0.001"/>
</body></worldbody><actuator><motor joint="pivot" ctrlrange="-3 3"/></actuator></mujoco>"""


def from_text(mjcf, **options):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "robot.xml").write_text(mjcf)
        return open_model(Path(folder, "robot.xml"), **options)


@cache
def example(task):
    file, options = ROBOTS[task]
    return open_model(EXAMPLES / file, **robot_defaults(task) | options)


@cache
def example_world(name):
    task = make_task(example(name), TaskSettings(name=name))
    return World.assumed(task)


def touches(sim):
    """(robots, sensors): the force on each finger, then on the table and on any hole, in N."""
    model, forces = sim.rig.model, sim.batch.bind("sensordata").reshape(sim.count, -1, 3)
    names = [model.sensor(k).name.removeprefix("realgap/") for k in range(model.nsensor)]
    order = [names.index(n) for n in ("finger0", "finger1", "table", "hole") if n in names]
    return np.linalg.norm(forces[:, order], axis=2)


def rod_log(seed=0, seconds=10, zero=0.0, kp=0.0, extra=lambda angle, speed, torque: 0.0):
    """`ROD` as built: a moment of 0.26 kg m, 0.07 kg m², dry and viscous friction, 15 ms late."""
    rng, step = np.random.default_rng(seed), 0.001
    time = np.arange(0, seconds, 0.005)
    hertz, phase = rng.uniform([0.3, 0.9, 2], [0.7, 1.4, 4]), rng.random(3)
    command = 0.6 * np.sin(2 * np.pi * (hertz * time[:, None] + phase)).sum(axis=1)
    torques = np.concatenate([np.full(15, command[0]), np.repeat(command, 5)])
    angle, speed, angles = 0.0, 0.0, []
    for torque in torques[: 5 * len(time)]:
        angles.append(angle)
        angle += speed * step / 2
        torque = kp * (torque - angle) - 0.3 * speed if kp else torque
        torque += extra(angle, speed, torque) - 9.81 * 0.26 * np.sin(angle)
        speed += step * (torque - 0.08 * np.tanh(speed / 0.01) - 0.02 * speed) / 0.07
        angle += speed * step / 2
    position = np.array(angles[::5]) + zero + rng.normal(0, 3e-4, len(time))
    return Log(f"rod_{seed}.csv", time, {"pivot.position": position, "pivot.command": command})
