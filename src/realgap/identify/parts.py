"""Which windows are fitted, which are set aside, and how far ahead each looks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from realgap.core.log import Log
from realgap.identify import excitation, runs
from realgap.identify.jacobian import large
from realgap.identify.windows import Windows, tile
from realgap.sim.rig import Rig

# s. A flight's commands answer gusts that no log holds, and replayed for long they tumble the
# simulation. A fit would escape that by making the rotors feeble, so it looks less far ahead.
FLIGHT_HORIZON = 0.12
# s. Likewise, a robot that a controller kept from falling does fall once its commands are replayed.
# A fit would escape that with friction that the robot does not have.
UNSTABLE_HORIZON = 0.2
UNSTABLE_BLOCK = 0.6  # s. A swing-up may be over in two, and each run must be on both sides.
SHORT_LEAD_IN = 0.12  # s. A robot that balances, or a humanoid, has no delay that needs more.


@dataclass(frozen=True, eq=False)
class Parts:
    whole: Windows
    fitted: Windows
    judged: Windows  # set aside, to choose effects
    held_out: Windows  # set aside, to report the error over the whole horizon
    balancing: bool  # whether a controller kept the robot from toppling

    @staticmethod
    def of(rig: Rig, windows: Windows, most: int, balancing: bool) -> "Parts":
        """Judging costs one simulation a window, so it has more, which steadies the choices."""
        whole = windows[excitation.moving(windows)] if balancing else windows
        rest, aside = split(whole, UNSTABLE_BLOCK if balancing else 0)
        if balancing:
            fitted, judged = (
                part.shortened(UNSTABLE_HORIZON).with_lead_in(rig, SHORT_LEAD_IN)
                for part in (rest.at_most(3 * most), aside.at_most(6 * most))
            )
        else:
            fitted, judged = _brief(rig, rest.at_most(most)), aside.at_most(3 * most)
        return Parts(whole, _in_flight(rig, fitted), judged, aside.at_most(most), balancing)

    def everything(self, rig: Rig, logs: Sequence[Log], shares: np.ndarray, most: int) -> Windows:
        """For the last fit. `shares` says how much of each log counts.

        A run that fails is over in a second, and has the highest torques and speeds of all. Few
        long windows fit into it, so short ones are cut afresh.
        """
        if not self.balancing:
            return _in_flight(rig, _brief(rig, self.whole.at_most(most * 3 // 2)))
        count = min(24 * most, round(2 * sum(log.duration for log in logs) / UNSTABLE_HORIZON))
        short = tile(rig, logs, count, UNSTABLE_HORIZON).with_lead_in(rig, SHORT_LEAD_IN)
        return short[excitation.moving(short) & runs.thinned(short.run, shares)]


def _brief(rig: Rig, windows: Windows) -> Windows:
    return windows.with_lead_in(rig, SHORT_LEAD_IN) if large(rig) else windows


def _in_flight(rig: Rig, windows: Windows) -> Windows:
    return windows.shortened(FLIGHT_HORIZON) if rig.mode("rotor").any() else windows


def split(windows: Windows, seconds: float = 0.0) -> tuple[Windows, Windows]:
    """Those to fit, and those set aside: one block of every four, in no fixed rhythm.

    `seconds` cuts the windows' own blocks into shorter ones.
    """
    pieces = windows.cut // seconds if seconds else 0 * windows.block
    block = np.unique([windows.block, pieces], axis=1, return_inverse=True)[1].ravel()
    if block.max() < 3:
        block = np.arange(len(windows)) * 4 // len(windows)
    aside = block % 4 == (block // 4 * 0.618 % 1 * 4 + 2).astype(int) % 4
    return windows[~aside], windows[aside]
