"""Prior knowledge that a task may give its learner. Each is a setting that can be switched off."""

from realgap.env.hints.balancing import Balancing
from realgap.env.hints.carrying import CarryPath
from realgap.env.hints.finger_gait import FingerGait
from realgap.env.hints.funnel import Funnel
from realgap.env.hints.lqr import lqr_advice, lqr_offset, starts_in_funnel
from realgap.env.hints.stepping import PLAIN, SPRAWLED, STEADY, stepping_pattern

__all__ = [
    "PLAIN",
    "SPRAWLED",
    "STEADY",
    "Balancing",
    "CarryPath",
    "FingerGait",
    "Funnel",
    "lqr_advice",
    "lqr_offset",
    "starts_in_funnel",
    "stepping_pattern",
]
