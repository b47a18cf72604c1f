"""Which feet touch the ground when."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import binary_dilation, gaussian_filter1d

from realgap.core.parameters import Parameters
from realgap.identify.walking import dynamics
from realgap.identify.walking.odometry import track
from realgap.identify.walking.soles import Sole
from realgap.identify.walking.stretch import Stretch
from realgap.sim.rig import Rig

GRAZING = 0.01  # of the base's height: a foot nearer the ground than this may be dragging
LOADED, FIRM = 0.2, 0.5  # of a foot's even share of the weight: it touches, and it stands
CARRIED = 0.3  # of the weight: with less on the legs for half a second, something else holds it
EDGE = 3  # frames at each end of a stretch, where the filters lack neighbours


class Gait:
    """A stretch, with what is known so far of its motion and its contacts."""

    def __init__(self, stretch: Stretch, feet: Sequence[Sole], hung: bool = False) -> None:
        self.stretch, self.feet, self.hung = stretch, feet, hung
        rig, frames = stretch.rig, np.arange(len(stretch.time))
        self.grip: np.ndarray | None = None
        self.track = track(stretch, feet, np.zeros(len(rig.dofs)), np.zeros(3), None, hung)
        clearance = self.track.clearance
        lifted = np.maximum(0.4 * np.quantile(clearance, 0.9, axis=0), 0.05 * rig.home[2])
        self.touching = _widened(clearance < lifted) & (not hung)
        self.forces = np.zeros((len(frames), len(feet), 3))
        self.firm = np.zeros_like(self.touching)
        self.inside = (frames >= EDGE) & (frames[::-1] >= EDGE)
        # The frames in which the ground meets only the feet, and nothing else holds the robot.
        self.standing = self.inside & ~self.track.fallen & (not hung)

    def balance(self, values: Parameters, noise: np.ndarray) -> dynamics.Balance:
        zero = dynamics.of_joints(self.stretch.rig, values, dynamics.ZERO)
        tilt = np.array([*(values[name] for name in dynamics.TILT), 0])
        self.track = track(self.stretch, self.feet, zero, tilt, self.grip, self.hung)
        return dynamics.balance(self.stretch, self.track, self.feet, values, self.touching, noise)

    def take_up(self, forces: np.ndarray, weight: float) -> None:
        """Forces say better than heights which feet touch, and which are unlikely to slip."""
        if self.hung:
            return
        load, shear = forces[..., 2], np.linalg.norm(forces[..., :2], axis=-1)
        share = load * len(self.feet) / weight
        low = self.track.contacts[..., 2] < GRAZING * self.stretch.rig.home[2]
        self.touching = low | (share > LOADED) | _widened(share > FIRM)
        self.grip = np.clip(share - LOADED, 0, 1) / (
            1 + (shear / np.maximum(0.4 * load, 1e-9)) ** 2
        )
        carried = gaussian_filter1d(load.sum(axis=1), 0.25 / self.stretch.spacing)
        fallen = binary_dilation(self.track.fallen, iterations=4)
        self.standing = self.inside & (carried > CARRIED * weight) & ~fallen
        self.forces, self.firm = forces, (share > FIRM) & self.standing[:, None]


def first_noise(rig: Rig, weight: float) -> np.ndarray:
    """Of each row. The base's is so large that the legs alone give the forces, where they can."""
    moments = [*[0.05] * 3, *[0.01] * len(rig.dofs)]
    return weight * np.array([*[0.2] * 3, *rig.home[2] * np.array(moments)])


def _widened(touching: np.ndarray) -> np.ndarray:
    """By a frame each way, since a foot may land or lift anywhere between two."""
    return binary_dilation(touching, np.ones((3, 1), bool))
