"""The simulator, with its physics stepped by MuJoCo Warp: on a GPU, if there is one."""

from typing import Any

from realgap.sim.backends import Refusal
from realgap.sim.backends.warp_batch import WarpBatch
from realgap.sim.rig import Rig
from realgap.sim.simulator import Simulator


class WarpSimulator(Simulator):
    """The same plant."""

    engine = WarpBatch
    traceable = True  # JAX can compile its step, with the rest of training.

    def __init__(self, rig: Rig, *given: Any, **options: Any) -> None:
        if rig.object >= 0:  # All of Warp's simulations share one shape for each geom.
            raise Refusal("a loose object, whose shape differs from one episode to the next")
        if rig.camera:
            raise Refusal("a camera")
        super().__init__(rig, *given, **options)
