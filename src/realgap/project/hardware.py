"""What the runtime is told about a project's robot, and the way to its driver."""

import math
import os
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from realgap.core.errors import InputError
from realgap.core.parameters import NOTHING
from realgap.core.plant import Plant
from realgap.core.robot import Robot
from realgap.identify.fit import Fit
from realgap.project.fit import stored_fit
from realgap.project.folder import Folder
from realgap.runtime.drivers import open_driver
from realgap.runtime.drivers.calibration import with_motors
from realgap.runtime.setup import WHERE, Setup, look_up

if TYPE_CHECKING:
    from realgap.sim.camera import Camera

WHEELSPIN = 15.0  # √(g × wheelbase): over four times the speed at which `drive` lets a car go


def setup_of(project: Folder, **options: Any) -> Setup:
    """As `robot_setup`, with the start and the camera of the project's task."""
    from realgap.project.statics import Statics
    from realgap.tasks.catalog import make_task

    setup, settings, fit = robot_setup(project, **options), project.settings, stored_fit(project)
    for joint, assumed in (fit.servo_gains if fit else {}).items():
        if (chosen := look_up(setup.servo_gains, joint, assumed)) != assumed:
            raise InputError(
                f"The fit's logs had the gains {assumed} on {joint}, and `servo_gains` {WHERE} "
                f"makes them {chosen}. Remove that, or record, identify and train again."
            )
    if not settings.task.name:
        return setup
    task = make_task(project.robot, settings.task, settings.simulator.timestep, project.path)
    view = _view(task.rig.camera) if task.rig.camera else {}
    stands = project.robot.floating and setup.bodies and not setup.mode("rotor").any()
    stance = Statics(project.robot, _fitted(fit)).stance() if stands else {}
    return replace(setup, view=view, ready=dict(task.ready), grip=dict(task.grip), stance=stance)


def robot_setup(project: Folder, **options: Any) -> Setup:
    """The robot as it was fitted, with [deploy], and over that the `options` that are not None."""
    from realgap.project.statics import Statics

    robot, fit = project.robot, stored_fit(project)
    chosen = project.settings.chosen("deploy", **options).model_dump(exclude_none=True)
    fitted = _fitted(fit)
    statics, servos = Statics(robot, fitted), [a for a in robot.driven if a.mode == "position"]
    gains = {a: fitted.get(f"motor/{a.name}/gain") for a in servos}
    defaults = statics.stop_gains()
    defaults["servo_kp"] = {a.name: a.kp * gain for a, gain in gains.items() if gain}
    defaults |= _for_a_car(robot)
    for table, values in defaults.items():
        own = chosen.get(table, {})
        chosen[table] = {n: x for n, x in values.items() if look_up(own, n, None) is None} | own
    stated, logged = chosen.get("servo_gains", {}), fit.servo_gains if fit else {}
    registers = {a.name: logged.get(a.name, {}) | look_up(stated, a.name, {}) for a in servos}
    chosen["servo_gains"] = stated | {name: own for name, own in registers.items() if own}
    most = {a: fitted.get(f"motor/{a.name}/max_effort", math.inf) for a in servos}
    chosen["servo_max_effort"] = {a.name: x for a, x in most.items() if x < a.max_effort}
    chosen |= {"bodies": statics.bodies() if servos else (), "imu_up": statics.imu_up()}
    return Setup(robot.period, robot.joints, robot.actuators, **chosen)


def connect(
    project: Folder, describe: Callable[..., Setup] = setup_of, **options: Any
) -> tuple[Plant, Setup]:
    """The project's robot through its driver, not yet powered."""
    setup = describe(project, **options)
    return driver_of(project, setup), setup


def write_setup(project: Folder, folder: Path) -> Path:
    """Write deploy.json, which `python -m realgap.runtime` needs beside policy.json."""
    setup = with_motors(setup_of(project), project.path)
    if ".py:" in setup.driver:
        file, _, name = setup.driver.rpartition(":")
        setup = replace(setup, driver=f"{_relative(file, folder)}:{name}")
    replace(setup, camera=_relative(setup.camera, folder)).save(folder / "deploy.json")
    return folder / "deploy.json"


def driver_of(project: Folder, setup: Setup) -> Plant:
    logs = project.settings.logs
    if logs.rename or logs.quaternion_order or logs.units or logs.signs or logs.zeros:
        project.say(
            "The corrections under [logs] do not apply to a live robot, which needs them under "
            "[deploy.scales] and [deploy.zeros]. This run's log must then be read without them."
        )
    return open_driver(setup, project.path)


def _for_a_car(robot: Robot) -> dict[str, Any]:
    """Its throttle is cut at a stop, and its small wheels outrun the guard's usual guess."""
    from realgap.sim.car import find_car
    from realgap.sim.rig import Rig

    if not (robot.floating and (car := find_car(rig := Rig(robot))) and car.steering.any()):
        return {}
    top = round(WHEELSPIN * math.sqrt(9.81 * car.wheelbase) / abs(car.radii).min())
    wheels = [j for j, dof in zip(robot.joints, rig.dofs, strict=True) if dof in car.wheels]
    limits = {f"{j.name}.velocity": (-top, top) for j in wheels if math.isinf(j.max_speed)}
    motors = [a for a, drives in zip(robot.actuators, car.motors, strict=True) if drives]
    return {"limits": limits, "stop": {a.name: "off" for a in motors if a.mode != "velocity"}}


def _fitted(fit: Fit | None) -> dict[str, float]:
    best = fit.parameters if fit else NOTHING
    return dict(zip(best.names, best.mean.tolist(), strict=True))


def _relative(place: str, folder: Path) -> str:
    """A file's absolute path as seen from `folder`. A device's stays."""
    if not (Path(place).is_absolute() and Path(place).is_file()):
        return place
    try:
        return Path(os.path.relpath(Path(place).resolve(), folder.resolve())).as_posix()
    except ValueError:  # It is on another drive.
        return Path(place).name


def _view(camera: "Camera") -> dict[str, Any]:
    colour, depth = camera.kind != "depth", camera.kind != "colour"
    return asdict(camera) | {
        "shape": camera.shape,
        "channels": ["red", "green", "blue"] * colour + ["depth"] * depth,
        "units": ["1"] * 3 * colour + ["m"] * depth,
    }
