"""A plain stepping pattern from the legs' kinematics, which the policy learns to correct.

Finding a gait by trial and error takes PPO most of its steps. Balancing one does not.
"""

from typing import NamedTuple

import mujoco
import numpy as np

from realgap.core.parameters import NOTHING, Parameters
from realgap.env.anatomy import Legs
from realgap.env.kinematics import site_id
from realgap.env.mdp.observations import clock, gyro, mean_goal, projected_gravity
from realgap.env.signals import ControlStep, Signal, Wired, concat, wired_once
from realgap.sim.rig import Rig


class Style(NamedTuple):
    """None of these has a unit. A search on a simulated Go1, with no network, began them."""

    lift: float = 0.25  # of a foot, as a share of the hip's height
    stance: tuple = (0.12, 0.19, 0.02)  # feet move outward and up, by these shares of it
    stride: tuple = (1.1, 0.75, 1.0)  # against the stride that would give each goal exactly
    lead: tuple = (0.5, 1.4)  # of the lift and of the stride, against the servos' lag
    levelling: tuple = (0.6, 0.4)  # legs on the low side push out, by the tilt and by its rate


EASING = 0.12  # s over which a new command takes hold
STEADY = Style()
# Legs that sprawl are stable as they stand, and levelling by the rate would make them rock.
SPRAWLED = Style(0.25, (0, 0, 0), (1, 1, 1), (1, 1), (0.3, 0))
PLAIN = Style(0.2, (0, 0, 0), (1, 1, 1), (1, 1), (0, 0))  # what checkpoints of format 1 correct


def _servo_lag(rig: Rig, typical: Parameters) -> float:
    """Damping over stiffness, in s, with these values in place of the model's."""

    def value(name: str) -> float:
        return typical[name] if name in typical.names else rig.catalog.value(name)

    lags = [
        (value(f"joint/{a.name}/damping") + a.kd * value(f"motor/{a.name}/kd_scale"))
        / (a.kp * value(f"motor/{a.name}/gain") or np.inf)
        for a in rig.robot.actuators[: len(rig.dofs)]
    ]
    return float(np.median(lags))


def stepping_pattern(legs: Legs, cadence: float, style: Style = STEADY) -> Wired:
    """Each joint's target, less its home, for feet that step at the commanded velocity.

    A foot is in the air while the sine of its phase is positive. The pattern levels the base from
    the IMU, and leads by the fitted servos' lag.
    """
    return lambda step: _stepping(step, legs, cadence, style)


@wired_once
def _stepping(step: ControlStep, legs: Legs, cadence: float, style: Style) -> Signal:
    rig = step.scene.rig
    lag = _servo_lag(rig, step.world.population.fitted if step.world else NOTHING)
    model, data, count = rig.model, mujoco.MjData(rig.model), len(rig.dofs)
    data.qpos = rig.home
    mujoco.mj_forward(model, data)
    height = data.xpos[1, 2]
    # A damped servo follows late and short, so its target leads and overshoots to match.
    late = 2 * np.pi * cadence * lag
    lead = np.array([[1, -late * style.lead[1]], [late * style.lead[0], 1]])
    wave = clock(cadence)(step) @ lead
    raised, stride = (wave[[0, 0]] * [1, -1]).clip(0, 1e3), wave[1] * mean_goal(EASING)(step)
    tilt, rate = np.multiply(style.levelling, [1, np.sqrt(height / 9.81)])

    weight, bias = np.zeros((11, count)), np.zeros(count)
    for foot, phase in zip(legs.feet, legs.phases, strict=True):
        site, jacobian = site_id(rig, foot), np.zeros((3, model.nv))
        mujoco.mj_jacSite(model, data, jacobian, None, site)
        per_metre = np.linalg.pinv(jacobian[:, rig.dofs], rcond=0.05).T
        x, y, _ = data.site_xpos[site] - data.xpos[1]
        travel = np.array([[1, 0, 0], [0, 1, 0], [-y, x, 0]]) / (4 * cadence)  # half a stance's
        weight[:3] += (1 if phase else -1) * np.diag(style.stride) @ travel @ per_metre
        weight[4 if phase else 3] += style.lift * height * per_metre[2]
        weight[5:] -= np.outer([-y * rate, x * rate, 0, x * tilt, y * tilt, 0], per_metre[2])
        outward = np.clip(np.array([x, y, height]) / (0.3 * height), -1, 1)
        bias += height * outward * style.stance @ per_metre
    pattern = concat(stride, raised, gyro(step), projected_gravity(step)) @ weight + bias
    return pattern.clip(-10, 10).apply(
        "replace_nan", value=0
    )  # A lost reading must reach no motor.
