"""What a joint's first gentle move shows, against the simulator's."""

from collections.abc import Iterator

import mujoco
import numpy as np

from realgap.core.errors import unknown
from realgap.core.robot import Actuator
from realgap.diagnose.finding import Finding
from realgap.runtime.bringup import TRAVEL, Move
from realgap.runtime.console import Console
from realgap.runtime.setup import Setup, look_up
from realgap.sim.rig import Rig

MOVED = 0.15  # of `TRAVEL`: less than this is noise or play
SERVO_SCALE, TORQUE_SCALE = 1.4, 2.5  # the factors by which a response may differ
SIDES = (("front", "back"), ("left", "right"), ("top", "bottom"))


def compare_moves(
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
            yield fault("swap", name, message, "Correct `ids` under [deploy], or the firmware.")
        else:
            fix = "Check its power, its wiring, the units of its command and `effort`."
            yield fault("stuck", name, f"{name} hardly moved.", fix)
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
        yield fault("sign", name, f"{name} reads against its command.", fix)
    elif not 1 / allowed < ratio < allowed:
        message = f"For its command, {name} reads {ratio:.3g} times the simulator's travel."
        fix = "Check its units and gearing, and correct them under [deploy.scales]."
        if torque and not fitted:  # How far a torque moves a joint hangs on friction and mass.
            yield Finding("scale", "note", name, message, f"{fix} Or the model needs `identify`.")
        else:
            yield fault("scale", name, message, fix)
    for k, joint in enumerate(names):
        follows = setup.actuators[k].passive and min(abs(travel[k]), abs(expected[k])) > 2 * MOVED
        if follows and ratio > 0 and travel[k] * expected[k] < 0:
            message = f"When {name} moves, {joint} reads the other way than in the simulator."
            yield fault("sign", joint, message, f"Reverse {joint} under [deploy.scales].")
        share = real.by_velocity[k] / travel[k] if abs(travel[k]) > 3 * MOVED else np.nan
        if share < 1 / 2 or share > 2:
            message = f"{joint}.velocity adds up to {share:.3g} times the change of position."
            fix = f'Correct "{joint}.velocity" or "{joint}.position" under [deploy.scales].'
            yield fault("sign" if share < 0 else "scale", joint, message, fix)


def fault(kind: str, subject: str, message: str, fix: str) -> Finding:
    return Finding(kind, "fault", subject, message, fix)


def zero_fault(setup: Setup, name: str, error: float) -> Finding:
    zero = look_up(setup.zeros, name, 0.0) + error
    fix = f'If it was at home, set "{name}" = {zero:.3f} under [deploy.zeros].'
    return fault("zero", name, f"{name} reads {error:+.3f} from home, so nothing was moved.", fix)


def seen_by_eye(setup: Setup, console: Console) -> Iterator[Finding]:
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
        yield fault("sign", name, f"{name} was seen to move otherwise.", fix)


def expected_motion(rig: Rig, name: str, direction: int) -> str:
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
