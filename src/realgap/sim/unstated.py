"""How much rotor inertia and friction a real joint may have, where its model states none."""

import numpy as np

from realgap.core.robot import Robot

# Shares of a joint's typical effort. Quadrupeds' actuators and hobby servos both fit under them.
FRICTION = 0.06
DAMPING = 0.01  # s/rad
ROTOR = 0.001  # s²/rad
GEARED_ROTOR, SMALL_SERVO = 0.01, 3.0  # s²/rad, up to this many N m: small servos have high ratios
LINK = 0.1  # of the link's inertia, for what turns with it and was not drawn
OVERSIZE = 5.0  # Exporters write limits such as 1000: believe this many times the heaviest load.
STRAIN = 0.35  # rad. A servo's gain suits its own rotor and friction, so it bounds them too.


def ceilings(robot: Robot, masses: np.ndarray, inertias: np.ndarray) -> dict[str, np.ndarray]:
    """By kind of parameter, one value a joint, given the mass and inertia that each moves."""
    motors = robot.actuators[: len(robot.joints)]
    load = 9.81 * np.sqrt(masses * inertias)  # the weight, at its radius of gyration
    rated = np.array([np.inf if motor.passive else motor.max_effort for motor in motors])
    effort = np.where(np.isfinite(rated), np.minimum(rated, OVERSIZE * load.max(initial=0)), load)
    kp = np.array([0 if motor.passive else motor.kp for motor in motors])
    effort = np.where(kp > 0, np.minimum(effort, STRAIN * kp), effort)
    geared = GEARED_ROTOR * np.minimum(effort, SMALL_SERVO) * (kp > 0)
    return {
        "joint/armature": LINK * inertias + np.maximum(ROTOR * effort, geared),
        "joint/friction": FRICTION * effort,
        "joint/damping": DAMPING * effort,
    }
