"""What the runtime is told about a project's robot, and the way to its driver."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from realgap.core.plant import Plant
from realgap.core.robot import Robot
from realgap.project.folder import Folder
from realgap.project.settings import checked
from realgap.runtime.drivers import open_driver
from realgap.runtime.setup import Setup, look_up

if TYPE_CHECKING:
    from realgap.sim.camera import Camera

SLOWEST_MOTOR = 0.03  # s of delay that the default gains of a stop allow for


def setup_of(project: Folder, **options: Any) -> Setup:
    """As `robot_setup`, with the start and the camera of the project's task."""
    from realgap.tasks.catalog import make_task

    setup, settings = robot_setup(project, **options), project.settings
    if not settings.task.name:
        return setup
    task = make_task(project.robot, settings.task, settings.simulator.timestep, project.path)
    view = _view(task.rig.camera) if task.rig.camera else {}
    return replace(setup, view=view, ready=dict(task.ready), grip=dict(task.grip))


def robot_setup(project: Folder, **options: Any) -> Setup:
    """The robot with [deploy], and over that those of `options` that are not None."""
    robot, given = project.robot, {k: v for k, v in options.items() if v is not None}
    stated = project.settings.deploy.model_dump(exclude_none=True)
    chosen = checked({"deploy": stated | given}, "The options").deploy.model_dump(exclude_none=True)
    for table, gains in _stop_gains(robot).items():
        own = chosen.get(table, {})
        chosen[table] = {
            n: gain for n, gain in gains.items() if look_up(own, n, None) is None
        } | own
    return Setup(robot.period, robot.joints, robot.actuators, **chosen)


def connect(
    project: Folder, describe: Callable[..., Setup] = setup_of, **options: Any
) -> tuple[Plant, Setup]:
    """The project's robot through its driver, not yet powered."""
    setup = describe(project, **options)
    return driver_of(project, setup), setup


def write_setup(project: Folder, folder: Path) -> Path:
    """Write deploy.json, which `python -m realgap.runtime` needs beside policy.json."""
    setup_of(project).save(folder / "deploy.json")
    return folder / "deploy.json"


def driver_of(project: Folder, setup: Setup) -> Plant:
    logs = project.settings.logs
    if logs.rename or logs.quaternion_order or logs.units or logs.signs or logs.zeros:
        project.say(
            "The corrections under [logs] do not apply to a live robot, which needs them under "
            "[deploy.scales] and [deploy.zeros]. This run's log must then be read without them."
        )
    return open_driver(setup, project.path)


def _view(camera: "Camera") -> dict[str, Any]:
    colour, depth = camera.kind != "depth", camera.kind != "colour"
    return asdict(camera) | {
        "shape": camera.shape,
        "channels": ["red", "green", "blue"] * colour + ["depth"] * depth,
        "units": ["1"] * 3 * colour + ["m"] * depth,
    }


def _stop_gains(robot: Robot) -> dict[str, dict[str, float]]:
    """For torque motors: gains that the loop's delay cannot make unstable, at home."""
    import mujoco

    from realgap.sim.rig import Rig

    names = [actuator.name for actuator in robot.driven if actuator.mode == "torque"]
    if not names:
        return {}
    rig = Rig(robot)
    data, compliance = mujoco.MjData(rig.model), np.zeros((rig.model.nv, rig.model.nv))
    data.qpos = rig.home
    mujoco.mj_forward(rig.model, data)
    mujoco.mj_solveM(rig.model, data, compliance, np.eye(rig.model.nv))
    dofs, delay = [rig.model.joint(name).dofadr[0] for name in names], robot.period + SLOWEST_MOTOR
    # Summing a row bounds the quickest mode, in which neighbouring links turn against each other.
    kd = 0.5 / np.abs(compliance[np.ix_(dofs, dofs)]).sum(axis=1) / delay
    gains = {"stop_kd": kd, "stop_kp": kd / (4 * delay)}
    return {table: dict(zip(names, g.tolist(), strict=True)) for table, g in gains.items()}
