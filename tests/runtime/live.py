"""The robot of `wired.py` in real time, under a runtime whose process is killed."""

import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

from runtime import wired

from realgap.emulator.can import CanRobot, from_slcan, to_slcan
from realgap.emulator.ros2 import Ros2Robot
from realgap.emulator.server import _Terminal
from realgap.emulator.unitree import UnitreeRobot

# A busy computer must not stop the run by itself.
PATIENT = {"read_time": 20, "max_late": 20, "timeout": 20, "stop_time": 0.2, "stream_rate": 100}
COMMANDS = "time,servo.command,arm.command,wheel.command\n0,0.2,0.3,3\n600,0.2,0.3,3\n"


class Live:
    def __init__(self, kind, variant):
        self.body, self.line, number = wired.Body(), None, next(wired.DOMAINS)
        setup = replace(wired.SETUP, driver=kind, **wired.VARIANTS[kind][variant] | PATIENT)
        if kind == "can":
            self.robot, self.line = CanRobot(self.body, setup), _Terminal(b"\r")
            address = self.line.address.replace("serial:", "can:slcan:")
        elif kind == "unitree":
            self.robot = UnitreeRobot(self.body, setup, variant, wired.HERE, number)
        else:
            self.robot = Ros2Robot(self.body, setup, wired.HERE, number)
        self.setup, self.address = setup, address if self.line else self.robot.address

    def until(self, done, seconds=60, tick=0.01):
        end = time.monotonic() + seconds
        while not done() and (now := time.monotonic()) < end:
            self.body.advance(now)
            if self.line:
                frames = (from_slcan(text) for text, _ in self.line.receive())
                answers = self.robot.tick(now, filter(None, frames))
                self.line.send(b"".join(map(to_slcan, answers)), None)
            else:
                self.robot.tick(now)
            select.select([self.line.file] if self.line else [], [], [], tick)
        return done()

    def turning(self):
        parts = self.body.parts["wheel"]
        return bool(parts) and parts[1] > 1


live = cache(Live)


def kill(kind, variant, seed, start, how=signal.SIGKILL, **changes):
    """`start` runs `python -m realgap.runtime` with these arguments, and gives its process's id."""
    rig = live(kind, variant)
    stop = {"*": "damp", "servo": ("damp", "hold")[seed // 3 % 2]}
    setup = replace(rig.setup, stop=stop, **changes)
    rig.body.place(0.0, time.monotonic())
    with tempfile.TemporaryDirectory() as folder:
        setup.save(Path(folder, "deploy.json"))
        Path(folder, "play.csv").write_text(COMMANDS)
        options = ["--driver", rig.address, "--play", f"{folder}/play.csv", "--out", folder]
        process = start([folder, *options, "--yes"])
        try:
            assert rig.until(rig.turning), "The run never began."
            rig.until(lambda: False, 0.05 + 0.02 * (seed * 0.618 % 1))
            os.kill(process, how)
            killed = time.monotonic()
            rig.until(lambda: not rig.turning(), 10, 0.001)
            waited = time.monotonic() - killed
            # The watchdog has finished when its commands do.
            rig.until(
                lambda: rig.body.time - rig.body.received[-1].time > 0.1 and left_safe(rig), 10
            )
        finally:
            os.kill(process, signal.SIGKILL)
    unsafe, _ = wired.judge(rig.body, setup, five_parts=kind != "ros2")
    return {"waited": waited, "unsafe": unsafe + ["the wheel still turns"] * rig.turning()}


def left_safe(rig):
    return not rig.line or not rig.body.parts["arm"]


class Nursery:
    """A `start` that forks, to save importing the runtime each time. No jitter is timed."""

    SOURCE = """
import os, runpy, sys
from realgap.runtime import session
from realgap.runtime.drivers import can, ros2, unitree
session.jitter_report = lambda *_: ""
for line in sys.stdin:
    if not (child := os.fork()):
        sys.argv[1:], sys.stdout = line.split(), open(os.devnull, "w")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        runpy.run_module("realgap.runtime", run_name="__main__")
    print(child, flush=True)
"""

    def __init__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([sys.executable, "-c", self.SOURCE], **pipes)

    def __call__(self, arguments):
        print(*arguments, file=self.process.stdin, flush=True)
        return int(self.process.stdout.readline())
