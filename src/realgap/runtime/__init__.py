"""Runs a policy on a robot, under a guard. It needs only NumPy, and the driver's own library."""

from realgap.runtime.controller import Controller
from realgap.runtime.drivers import open_driver
from realgap.runtime.guard import Fault
from realgap.runtime.loop import run_episode
from realgap.runtime.setup import Setup

__all__ = ["Controller", "Fault", "Setup", "open_driver", "run_episode"]
