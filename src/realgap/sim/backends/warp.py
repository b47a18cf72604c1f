"""The simulator, with its physics stepped by MuJoCo Warp: on a GPU, if there is one."""

from functools import partial
from typing import Any

from realgap.sim.backends import Refusal
from realgap.sim.backends.warp_batch import WarpBatch
from realgap.sim.objects import add_shapes
from realgap.sim.rig import Rig
from realgap.sim.simulator import Simulator


class WarpSimulator(Simulator):
    """The same plant."""

    engine = WarpBatch
    traceable = True

    def __init__(self, rig: Rig, *given: Any, **options: Any) -> None:
        if rig.model.nflex:
            raise Refusal("a flex, such as a cloth, with realgap's parameters")
        if rig.object >= 0:  # All of Warp's simulations share one shape for each geom.
            rig = rig.changed(scene=partial(add_shapes, rig.scene))
        super().__init__(rig, *given, **options)
