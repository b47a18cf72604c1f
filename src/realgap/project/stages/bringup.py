"""The bring-up check: move each joint gently, on the robot and in the simulator."""

from dataclasses import replace
from typing import Any

import numpy as np

from realgap.core.errors import InputError
from realgap.diagnose.bringup import compare_moves, expected_motion, fault, seen_by_eye, zero_fault
from realgap.diagnose.finding import Finding, one_of_each
from realgap.emulator.robot import EmulatedRobot
from realgap.project.emulation import emulated_robot
from realgap.project.folder import Folder
from realgap.project.hardware import connect, robot_setup
from realgap.runtime.bringup import TRAVEL, exercise, first_readings, wrong_zeros
from realgap.runtime.console import Console
from realgap.runtime.info import info_of
from realgap.runtime.jitter import jitter_report
from realgap.runtime.setup import Setup


def bring_up(project: Folder, console: Console | None = None, **options: Any) -> list[Finding]:
    """Compare each joint's zero, sign and scale with the simulator's. `options` as in [deploy]."""
    console = console or Console(project.say, keys=0)
    plant, setup = connect(project.reload(), robot_setup, **options)
    if not setup.effort:
        raise InputError("The check has to move the joints. Give it an effort above 0.")
    setup.stops()  # Refuse an undeclared one before anything is powered.
    twin = emulated_robot(project, None, stand=True)
    # Where the robot needs no window about its servos' positions, neither must its twin.
    twin.info = replace(twin.info, effort_limits=info_of(plant).effort_limits)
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
    if not getattr(plant, "lockstep", False):
        console.say(jitter_report(setup.period, setup.max_late))
    console.ask(" ".join([*steps, "Press Enter to start, and again to stop."]))
    if zeros := wrong_zeros(setup, first_readings(plant)):
        return [zero_fault(setup, name, error) for name, error in zeros.items()]

    def announce(name: str, direction: int) -> None:
        console.say(f"{name} should {expected_motion(twin.sim.rig, name, direction)}.")

    real, episode = exercise(plant, setup, announce, console, project.path / "checks")
    fitted, found = bool(project.record("fit")), list[Finding]()
    for actuator in setup.driven:
        if actuator.mode != "rotor" and actuator.name in real:
            found += compare_moves(
                setup, actuator, real[actuator.name], simulated[actuator.name], fitted
            )
    if problems := [*filter(None, [episode.fault]), *episode.trouble]:
        fix = "Correct that, and check again."
        found += [fault("stopped", "", f"The check was cut short. {p}", fix) for p in problems]
    else:
        found += seen_by_eye(setup, console)
    return one_of_each(found)


def _refuse_if_it_falls(twin: EmulatedRobot, setup: Setup) -> None:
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
