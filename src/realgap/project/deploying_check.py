"""The bring-up check: what a joint's first gentle move shows, against the simulator's."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import mujoco
import numpy as np

from realgap.core.errors import InputError, unknown
from realgap.core.robot import Actuator
from realgap.diagnose.finding import Finding, one_of_each
from realgap.project.deploying import connect, robot_setup
from realgap.project.folder import Folder
from realgap.project.serving_robot import ServedRobot
from realgap.runtime.bringup import TRAVEL, Move, exercise, first_readings, wrong_zeros
from realgap.runtime.console import Console
from realgap.runtime.setup import Setup, look_up
from realgap.sim.rig import Rig

MOVED = 0.15  # of `TRAVEL`: less than this is noise or play
SERVO_SCALE, TORQUE_SCALE = 1.4, 2.5  # the factors by which a response may differ
SIDES = (("front", "back"), ("left", "right"), ("top", "bottom"))


def bring_up(project: Folder, console: Console | None = None, **options: Any) -> list[Finding]:
    """Compare each joint's zero, sign and scale with the simulator's. `options` as in [deploy]."""
    console = console or Console(project.say, keys=0)
    plant, setup = connect(project.reload(), robot_setup, **options)
    if not setup.effort:
        raise InputError("The check has to move the joints. Give it an effort above 0.")
    setup.stops()  # Refuse an undeclared one before anything is powered.
    twin = ServedRobot(project, None, stand=True)
    _refuse_if_it_falls(twin, setup)
    simulated, rehearsal = exercise(twin, replace(setup, limits={}, frozen_time=None))
    if rehearsal.fault:
        raise InputError(
            f"The check was stopped in the simulator, so it was not run. {rehearsal.fault}"
        )
    pose = ", ".join(f"{joint.name} at {joint.home:.3g}" for joint in setup.joints)
    steps = ["Take off the propellers."] * bool(setup.mode("rotor").any())
    steps += ["Hold the base on a stand."] * project.robot.floating
    steps += [f"Put the joints at home: {pose}."] * bool(pose)
    console.ask(" ".join([*steps, "Press Enter to start, and again to stop."]))
    if zeros := wrong_zeros(setup, first_readings(plant)):
        return [_zero(setup, name, error) for name, error in zeros.items()]

    def announce(name: str, direction: int) -> None:
        console.say(f"{name} should {_motion(twin.sim.rig, name, direction)}.")

    real, episode = exercise(plant, setup, announce, console, project.path / "checks")
    fitted, found = bool(project.record("fit")), list[Finding]()
    for actuator in setup.driven:
        if actuator.mode != "rotor" and actuator.name in real:
            found += _compare(
                setup, actuator, real[actuator.name], simulated[actuator.name], fitted
            )
    if problems := [*filter(None, [episode.fault]), *episode.trouble]:
        fix = "Correct that, and check again."
        found += [_fault("stopped", "", f"The check was cut short. {p}", fix) for p in problems]
    else:
        found += _seen_by_eye(setup, console)
    return one_of_each(found)


def _compare(
    setup: Setup, actuator: Actuator, real: Move, simulated: Move, fitted: bool
) -> Iterator[Finding]:
    names = [joint.name for joint in setup.joints]
    name, own = actuator.name, names.index(actuator.name)
    travel, expected = np.nan_to_num(real.travel), simulated.travel
    if np.isnan(real.travel[own]):
        yield Finding("stuck", "note", name, f"{name} has no position to compare.", "Watch it.")
        return
    if abs(travel[own]) < MOVED <= abs(expected[own]) / 2:
        other = int(np.argmax(np.abs(travel) - np.abs(expected)))
        if abs(travel[other]) > abs(expected[other]) + 2 * MOVED:
            message = f"Driving {name} moved {names[other]}."
            yield _fault("swap", name, message, "Correct `ids` under [deploy], or the firmware.")
        else:
            fix = "Check its power, its wiring, the units of its command and `effort`."
            yield _fault("stuck", name, f"{name} hardly moved.", fix)
        return
    if abs(expected[own]) < MOVED:
        message = f"{name} hardly moves in the simulator, so it was not compared."
        yield Finding("stuck", "note", name, message, "Watch it, or check the model.")
        return
    ratio = (travel[own] / real.drive) / (expected[own] / simulated.drive)
    torque = actuator.mode == "torque"
    allowed = TORQUE_SCALE if torque else SERVO_SCALE
    if ratio < 0:
        fix = (
            f'Under [deploy.scales], reverse "{name}.command" if it moved the wrong way. '
            f'If it moved as described, reverse "{name}.position" and its velocity.'
        )
        yield _fault("sign", name, f"{name} reads against its command.", fix)
    elif not 1 / allowed < ratio < allowed:
        message = f"For its command, {name} reads {ratio:.3g} times the simulator's travel."
        fix = "Check its units and gearing, and correct them under [deploy.scales]."
        if torque and not fitted:  # How far a torque moves a joint hangs on friction and mass.
            yield Finding("scale", "note", name, message, f"{fix} Or the model needs `identify`.")
        else:
            yield _fault("scale", name, message, fix)
    for k, joint in enumerate(names):
        follows = setup.actuators[k].passive and min(abs(travel[k]), abs(expected[k])) > 2 * MOVED
        if follows and ratio > 0 and travel[k] * expected[k] < 0:
            message = f"When {name} moves, {joint} reads the other way than in the simulator."
            yield _fault("sign", joint, message, f"Reverse {joint} under [deploy.scales].")
        share = real.by_velocity[k] / travel[k] if abs(travel[k]) > 3 * MOVED else np.nan
        if share < 1 / 2 or share > 2:
            message = f"{joint}.velocity adds up to {share:.3g} times the change of position."
            fix = f'Correct "{joint}.velocity" or "{joint}.position" under [deploy.scales].'
            yield _fault("sign" if share < 0 else "scale", joint, message, fix)


def _fault(kind: str, subject: str, message: str, fix: str) -> Finding:
    return Finding(kind, "fault", subject, message, fix)


def _zero(setup: Setup, name: str, error: float) -> Finding:
    zero = look_up(setup.zeros, name, 0.0) + error
    fix = f'If it was at home, set "{name}" = {zero:.3f} under [deploy.zeros].'
    return _fault("zero", name, f"{name} reads {error:+.3f} from home, so nothing was moved.", fix)


def _seen_by_eye(setup: Setup, console: Console) -> Iterator[Finding]:
    """A joint that is mounted the other way round agrees with itself. Only a person can tell."""
    names = [actuator.name for actuator in setup.driven]
    if console.unattended:
        message = "Nobody was asked, so a joint that is mounted the other way round would pass."
        yield Finding("sign", "note", "", message, "Check without --yes, and watch each move.")
    prompt = "Type the names of any that did not move as described, with commas. Or press Enter."
    for name in filter(None, map(str.strip, console.ask(prompt).split(","))):
        if name not in names:
            raise unknown("joint", name, names)
        scale = -look_up(setup.scales, name, 1.0)
        fix = f'If it went the other way, set "{name}" = {scale:g} under [deploy.scales].'
        yield _fault("sign", name, f"{name} was seen to move otherwise.", fix)


def _refuse_if_it_falls(twin: ServedRobot, setup: Setup) -> None:
    limp = [j for j, a in zip(setup.joints, setup.actuators, strict=False) if a.mode == "torque"]
    homes = {joint.name: joint.home for joint in setup.joints}
    hold = np.where(setup.mode("position"), [homes.get(a.name, 0) for a in setup.driven], 0)[None]
    for _ in range(round(1 / setup.period) * bool(limp)):
        twin.apply(hold)
        for joint in limp:
            at = twin.sim.position[0, setup.joints.index(joint)]
            if abs(at - joint.home) > TRAVEL[joint.unit]:
                raise InputError(
                    f"With no torque, {joint.name} falls from home, and the check cannot hold it. "
                    "For the check, set a `home` in which the robot hangs."
                )


def _motion(rig: Rig, name: str, direction: int) -> str:
    """In words, with x to the front, y to the left and z up."""
    model, data = rig.model, mujoco.MjData(rig.model)
    data.qpos = rig.home
    mujoco.mj_kinematics(model, data)
    joint = next((joint for joint in rig.robot.joints if joint.name == name), None)
    if joint is None:
        rotor = model.actuator(name)
        x, y, _ = data.site_xpos[rotor.trnid[0]] - data.xpos[rig.bodies[0]]
        # The body is turned against the rotor.
        turn = "clockwise" if rotor.gear[5] > 0 else "anticlockwise"
        return f"spin {turn} seen from the top, at x = {x:.3f} m (front), y = {y:.3f} m (left)"
    axis = direction * data.joint(name).xaxis
    k = int(np.abs(axis).argmax())
    if joint.unit == "m":
        return f"slide about {TRAVEL['m'] * 100:g} cm toward the {SIDES[k][int(axis[k] < 0)]}"
    turn = "anticlockwise" if axis[k] > 0 else "clockwise"
    wheel = any(a.name == name and a.mode == "velocity" for a in rig.robot.driven)
    return f"turn about {25 if wheel else 10} degrees {turn}, seen from the {SIDES[k][0]}"
