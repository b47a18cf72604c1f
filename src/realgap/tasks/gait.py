"""A plain stepping pattern from the legs' kinematics, which the policy learns to correct.

Finding a gait by trial and error takes PPO most of its steps. Balancing one does not.
"""

from collections.abc import Sequence

import mujoco
import numpy as np

from realgap.core.interface import Wiring
from realgap.sim.rig import Rig


def stepping(
    wires: Wiring,
    rig: Rig,
    feet: Sequence[int],
    phases: np.ndarray,
    cadence: float,
    lift: float,
    clock: str,
    goal: str,
) -> str:
    """Each joint's target, less its home, for feet that step at the velocities in `goal`.

    `feet` are sites. A foot is in the air, by up to `lift` m, while the sine of its phase is
    positive. `phases` are 0 or half a turn.
    """
    model, data, count = rig.model, mujoco.MjData(rig.model), len(rig.dofs)
    data.qpos = rig.home
    mujoco.mj_forward(model, data)
    # A damped servo follows late and short, so its target leads and overshoots to match.
    servos = rig.robot.actuators[:count]
    damping = model.dof_damping[rig.dofs] + [servo.kd for servo in servos]
    late = 2 * np.pi * cadence * np.median(damping / [servo.kp or np.inf for servo in servos])
    lead = np.array([[1, -late], [late, 1]])
    wave = wires.apply("dense", clock, weight=lead, bias=np.zeros(2))
    raised = wires.apply("clip", wires.scale(wires.select(wave, [0, 0]), [1, -1]), low=0, high=1e3)
    stride = wires.apply("multiply", wires.select(wave, [1, 1, 1]), goal)

    weight = np.zeros((5, count))
    for site, phase in zip(feet, phases, strict=True):
        jacobian = np.zeros((3, model.nv))
        mujoco.mj_jacSite(model, data, jacobian, None, site)
        per_metre = np.linalg.pinv(jacobian[:, rig.dofs], rcond=0.05).T
        x, y, _ = data.site_xpos[site] - data.xpos[1]
        travel = np.array([[1, 0, 0], [0, 1, 0], [-y, x, 0]]) / (4 * cadence)  # half a stance's
        weight[:3] += (1 if phase else -1) * travel @ per_metre
        weight[4 if phase else 3] += lift * per_metre[2]
    both = wires.concat(stride, raised)
    return wires.apply("dense", both, size=count, weight=weight, bias=np.zeros(count))
