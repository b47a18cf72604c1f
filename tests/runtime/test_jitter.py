"""The report of timing jitter, on a clock that oversleeps by known amounts."""

import itertools

import numpy as np
import pytest
from runtime.toy import SETUP, Toy

from realgap.runtime import Controller
from realgap.runtime.clock import VirtualClock
from realgap.runtime.console import Console
from realgap.runtime.jitter import jitter_report
from realgap.runtime.session import drive


class Oversleeper(VirtualClock):
    def __init__(self, lates):
        super().__init__()
        self.lates = itertools.cycle(lates)

    def wait_until(self, moment):
        super().wait_until(moment + next(self.lates))


@pytest.mark.parametrize(
    ("lates", "figures", "warning"),
    [
        ([1e-4] * 9 + [2e-3], "median 0.10 ms, 95% within 2.00, worst 2.00", ""),
        ([1e-4] * 99 + [0.06], "median 0.10 ms, 95% within 0.10, worst 60.00", "That is past"),
        ([1e-4] * 9 + [0.011], "median 0.10 ms, 95% within 11.00, worst 11.00", "Ticks are often"),
    ],
)
def test_the_report_gives_the_lateness_and_warns_of_too_much(lates, figures, warning):
    report, _, warned = jitter_report(0.02, 0.05, Oversleeper(lates)).partition("Warning: ")
    assert figures in report and warned.startswith(warning) and bool(warned) == bool(warning)


def test_it_comes_before_the_robot_is_touched(tmp_path, monkeypatch):
    monkeypatch.setattr("realgap.runtime.jitter.WallClock", VirtualClock)
    plant, events = Toy(), []
    plant.lockstep, reset = False, plant.reset
    plant.reset = lambda: (events.append("reset"), reset())
    still = Controller(lambda readings, goal: np.zeros(4))
    drive(plant, SETUP, still, 0.02, (), Console(events.append, unattended=True), tmp_path, "run")
    assert any("Timing jitter" in event for event in events[: events.index("reset")])
