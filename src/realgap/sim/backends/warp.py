"""The simulator, with its physics stepped by MuJoCo Warp: on a GPU, if there is one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from realgap.core.program import Op
from realgap.sim import drive
from realgap.sim.backends.warp_batch import WarpBatch, refusal
from realgap.sim.rig import GAP_KINDS, Rig
from realgap.sim.simulator import Simulator

# The host works these out from the state at every substep, which would take a copy each time.
REACTIVE = (*drive.FRICTION, *drive.COGGING, *drive.FEEDBACK, "battery/sag")


class WarpSimulator(Simulator):
    """The same plant. Drives, sensors and restarts stay on the host."""

    engine = WarpBatch

    def __init__(
        self,
        rig: Rig,
        names: Sequence[str],
        count: int,
        channels: Sequence[str],
        seed: int | np.random.Generator = 0,
        residual: Sequence[Op] = (),
        **options: Any,
    ) -> None:
        if rig.object >= 0:  # All of Warp's simulations share one shape for each geom.
            raise refusal("a loose object, whose shape differs from one episode to the next")
        if rig.camera:
            raise refusal("a camera")
        super().__init__(rig, names, count, channels, seed, residual, **options)
        if self.drive.reactive:
            kinds = dict.fromkeys(rig.catalog.place(name)[0] for name in names)
            effects = [kind for kind in kinds if kind in REACTIVE or kind.endswith(GAP_KINDS)]
            effects += ["the residual network"] * bool(residual)
            raise refusal(
                ", ".join(effects) or "an effect that depends on the state",
                ", or leave that out of `effects` under [identify] and of [vary]",
            )
