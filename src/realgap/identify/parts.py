"""Which windows are fitted, which are set aside, and how far ahead each looks."""

from dataclasses import dataclass

import numpy as np

from realgap.identify import excitation
from realgap.identify.windows import Windows
from realgap.sim.rig import Rig

# s. A flight's commands answer gusts that no log holds, and replayed for long they tumble the
# simulation. A fit would escape that by making the rotors feeble, so it looks less far ahead.
FLIGHT_HORIZON = 0.12
# s. Likewise, a robot that a controller kept from falling does fall once its commands are replayed.
# A fit would escape that with friction that the robot does not have.
UNSTABLE_HORIZON = 0.2
UNSTABLE_BLOCK = 0.6  # s. A swing-up may be over in two, and each run must be on both sides.
UNSTABLE_LEAD_IN = 0.12  # s. Nothing balances with a delay that a longer one would be needed for.


@dataclass(frozen=True, eq=False)
class Parts:
    whole: Windows
    fitted: Windows
    judged: Windows  # set aside, to choose effects
    held_out: Windows  # set aside, to report the error over the whole horizon
    everything: Windows  # for the last fit

    @staticmethod
    def of(rig: Rig, windows: Windows, most: int, balancing: bool) -> "Parts":
        """Judging costs one simulation a window, so it has more, which steadies the choices."""
        whole = windows[excitation.moving(windows)] if balancing else windows
        rest, aside = split(whole, UNSTABLE_BLOCK if balancing else 0)
        if balancing:
            sized = rest.at_most(3 * most), aside.at_most(6 * most), whole.at_most(6 * most)
            fitted, judged, everything = (
                part.shortened(UNSTABLE_HORIZON).with_lead_in(rig, UNSTABLE_LEAD_IN)
                for part in sized
            )
        else:
            fitted, judged = rest.at_most(most), aside.at_most(3 * most)
            everything = whole.at_most(most * 3 // 2)
        if rig.mode("rotor").any():
            fitted, everything = (part.shortened(FLIGHT_HORIZON) for part in (fitted, everything))
        return Parts(whole, fitted, judged, aside.at_most(most), everything)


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
