"""The whole configuration of a robot, from the part of it that a log measures.

Closed chains and transmissions move joints that have no encoder. Other joints that the log lacks
are held at home.
"""

import mujoco
import numpy as np
from scipy.linalg import null_space

from realgap.core.log import Log
from realgap.identify.pose import Layout
from realgap.sim.loops import Linkage
from realgap.sim.rig import Rig


def may_couple(rig: Rig) -> bool:
    return bool(len(rig.dofs) and (rig.model.neq or rig.mode("native").any()))


class Mechanism:
    """How one log's encoders move the robot. A joint that it lacks is `held`, or `follows`."""

    def __init__(self, rig: Rig, layout: Layout, log: Log) -> None:
        model, actuators, joints = rig.model, rig.robot.actuators, len(rig.dofs)
        logged = np.array(
            [log.has(f"{a.name}.position") or log.has(f"{a.name}.command") for a in actuators], bool
        )
        self.held, self.follows = ~logged[:joints], np.zeros(joints, bool)
        self.linked = np.zeros(joints, bool)  # in a loop, or on a transmission in use
        self.coupled = False  # whether anything is
        if not may_couple(rig):
            return
        self.linkage = Linkage(model)
        self.linkage.data.qpos = rig.home
        violation, loops, _, moments = self.linkage.linearised()
        ties = self.linkage.data.efc_id[: len(loops)]
        mimic = model.eq_type[ties] == mujoco.mjtEq.mjEQ_JOINT
        mimic &= ~np.isin([model.eq_obj1id[ties], model.eq_obj2id[ties]], rig.joint_ids).all(axis=0)
        links = np.vstack([loops[~mimic], moments[logged & rig.mode("native")]])
        linked = np.any(np.abs(links) > 1e-6 + np.abs(violation).max(initial=0), axis=0)
        self.coupled, self.linked = bool(linked.any()), linked[rig.dofs]

        self.held &= ~self.linked
        for k in np.flatnonzero(~logged[:joints] & self.linked):
            if not actuators[k].passive:  # Its motor holds it, unless that stops a logged one.
                still = np.vstack([loops, moments[:joints][self.held]])
                before, after = (
                    np.linalg.norm(moments[logged] @ null_space(rows, 1e-5), axis=1) > 1e-5
                    for rows in (still, np.vstack([still, moments[k]]))
                )
                self.held[k] = np.array_equal(before, after)
        self.follows = ~logged[:joints] & ~self.held

        self.layout, self.actuators = layout, layout.actuators(rig)
        self.measured = np.array([log.has(channel) for channel in layout.encoders], bool)
        self.at, dofs = layout.addresses(rig)
        self.given = np.append(np.ones(7 * len(layout.bodies), bool), ~self.linked)
        self.movable = np.ones(model.nv, bool)
        self.movable[[*dofs[: 6 * len(layout.bodies)], *rig.dofs[self.held]]] = False

    def solve(self, pose: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Move on from the last configuration to the one that has this pose.

        Returns its `qpos`, and (nv, encoders): how it moves for a change of each reading.
        """
        qpos, lengths = self.linkage.data.qpos, np.full(self.linkage.model.nactuator, np.nan)
        qpos[self.at[self.given]] = pose[: len(self.at)][self.given]
        lengths[self.actuators] = np.where(self.measured, self.layout.of_encoders(pose), np.nan)
        coupling = self.linkage.solve(self.movable, lengths)
        return qpos.copy(), coupling[:, self.actuators]
