"""A plain stepping pattern from the legs' kinematics, which the policy learns to correct.

Finding a gait by trial and error takes PPO most of its steps. Balancing one does not.
"""

from typing import NamedTuple

import mujoco
import numpy as np

from realgap.core.interface import Wiring
from realgap.core.parameters import NOTHING, Parameters
from realgap.sim.rig import Rig


class Style(NamedTuple):
    """None of these has a unit. A search on a simulated Go1, with no network, began them."""

    lift: float = 0.25  # of a foot, as a share of the hip's height
    stance: tuple = (0.12, 0.19, 0.02)  # feet move outward and up, by these shares of it
    stride: tuple = (1.1, 0.75, 1.0)  # against the stride that would give each goal exactly
    lead: tuple = (0.5, 1.4)  # of the lift and of the stride, against the servos' lag
    levelling: tuple = (0.6, 0.4)  # legs on the low side push out, by the tilt and by its rate


STEADY = Style()
PLAIN = Style(0.2, (0, 0, 0), (1, 1, 1), (1, 1), (0, 0))  # what checkpoints of format 1 correct


def servo_lag(rig: Rig, typical: Parameters = NOTHING) -> float:
    """Damping over stiffness, in s, with these values in place of the model's."""

    def value(name: str) -> float:
        return typical[name] if name in typical.names else rig.catalog.value(name)

    lags = [
        (value(f"joint/{a.name}/damping") + a.kd * value(f"motor/{a.name}/kd_scale"))
        / (a.kp * value(f"motor/{a.name}/gain") or np.inf)
        for a in rig.robot.actuators[: len(rig.dofs)]
    ]
    return float(np.median(lags))


def stepping(
    wires: Wiring,
    rig: Rig,
    feet: np.ndarray,
    phases: np.ndarray,
    cadence: float,
    style: Style,
    clock: str,
    goal: str,
    attitude: str,
    lag: float,
) -> str:
    """Each joint's target, less its home, for feet that step at the velocities in `goal`.

    `feet` are sites. A foot is in the air while the sine of its phase is positive.
    `phases` are 0 or half a turn. `attitude` is the gyro, then the way down.
    `lag` is the servos', in s.
    """
    model, data, count = rig.model, mujoco.MjData(rig.model), len(rig.dofs)
    data.qpos = rig.home
    mujoco.mj_forward(model, data)
    height = data.xpos[1, 2]
    # A damped servo follows late and short, so its target leads and overshoots to match.
    late = 2 * np.pi * cadence * lag
    lead = np.array([[1, -late * style.lead[1]], [late * style.lead[0], 1]])
    wave = wires.apply("dense", clock, weight=lead, bias=np.zeros(2))
    raised = wires.apply("clip", wires.scale(wires.select(wave, [0, 0]), [1, -1]), low=0, high=1e3)
    stride = wires.apply("multiply", wires.select(wave, [1, 1, 1]), goal)
    tilt, rate = np.multiply(style.levelling, [1, np.sqrt(height / 9.81)])

    weight, bias = np.zeros((11, count)), np.zeros(count)
    for site, phase in zip(feet, phases, strict=True):
        jacobian = np.zeros((3, model.nv))
        mujoco.mj_jacSite(model, data, jacobian, None, site)
        per_metre = np.linalg.pinv(jacobian[:, rig.dofs], rcond=0.05).T
        x, y, _ = data.site_xpos[site] - data.xpos[1]
        travel = np.array([[1, 0, 0], [0, 1, 0], [-y, x, 0]]) / (4 * cadence)  # half a stance's
        weight[:3] += (1 if phase else -1) * np.diag(style.stride) @ travel @ per_metre
        weight[4 if phase else 3] += style.lift * height * per_metre[2]
        weight[5:] -= np.outer([-y * rate, x * rate, 0, x * tilt, y * tilt, 0], per_metre[2])
        outward = np.clip(np.array([x, y, height]) / (0.3 * height), -1, 1)
        bias += height * outward * style.stance @ per_metre
    inputs = wires.concat(stride, raised, attitude)
    pattern = wires.apply("dense", inputs, size=count, weight=weight, bias=bias)
    pattern = wires.apply("clip", pattern, low=-10, high=10)
    return wires.apply("replace_nan", pattern, value=0)  # A lost reading must not reach a motor.
