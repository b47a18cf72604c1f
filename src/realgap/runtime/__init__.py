"""Runs a policy on a robot, under a guard. It needs only NumPy, and its drivers' own libraries."""

from realgap.core.frames import read_frames
from realgap.runtime.controller import Controller
from realgap.runtime.drivers import open_driver
from realgap.runtime.guard import Fault
from realgap.runtime.info import DriverInfo
from realgap.runtime.loop import run_episode
from realgap.runtime.setup import Setup

__all__ = [
    "Controller",
    "DriverInfo",
    "Fault",
    "Setup",
    "open_driver",
    "read_frames",
    "run_episode",
]
