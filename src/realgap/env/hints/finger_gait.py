"""A finger gait from the hand's kinematics, which the policy learns to correct.

A grip pays only together with a twist, so a learner that starts with neither has no slope to climb.
"""

import numpy as np

from realgap.env.anatomy import Hand
from realgap.env.mdp.observations import clock
from realgap.env.signals import Wired

# In widths of the object: the tips' distance from its axis, its swing, and their height.
RADIUS, SQUEEZE, HEIGHT = 0.85, 0.3, 0.2
TWIST = 0.45  # rad each way


def finger_gait(hand: Hand, cadence: float) -> Wired:
    """Each joint's position, for fingertips that close, twist the object, open and swing back."""
    shut, wide = (hand.around(RADIUS + way * SQUEEZE, 0, HEIGHT) for way in (-1, 1))
    back, ahead = (hand.around(RADIUS, way * TWIST, HEIGHT) for way in (-1, 1))
    swing = np.array([shut - wide, back - ahead]) / 2
    return lambda step: clock(cadence)(step) @ swing + (shut + wide + back + ahead) / 4
