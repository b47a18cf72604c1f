"""The forces that a task's contact sensors read, from Drake's contacts.

MuJoCo would work them out from how deep Drake's shapes overlap, and so get them wrong.
"""

from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch
from pydrake.geometry import SceneGraphInspector
from pydrake.multibody.plant import ContactResults


class FeelingBatch(Batch):
    """Its `sensordata` is for Drake to fill."""

    def __init__(self, model: mujoco.MjModel, count: int, threads: int = 0) -> None:
        super().__init__(model, count, threads)
        self.felt = np.zeros((count, model.nsensordata))

    def bind(self, name: str) -> Any:
        return self.felt if name == "sensordata" else super().bind(name)


def sensed(
    model: mujoco.MjModel, contacts: ContactResults, scene: SceneGraphInspector
) -> np.ndarray:
    """As `sensordata`: for each sensor, the net force on a body, from one other or from all."""
    pushes = []  # the shape that is pushed, the one that pushes it, and the force in N
    for k in range(contacts.num_point_pair_contacts()):
        point = contacts.point_pair_contact_info(k)
        pushes.append((point.point_pair().id_B, point.point_pair().id_A, point.contact_force()))
    for k in range(contacts.num_hydroelastic_contacts()):
        patch = contacts.hydroelastic_contact_info(k)
        surface = patch.contact_surface()
        pushes.append((surface.id_M(), surface.id_N(), patch.F_Ac_W().translational()))
    net = np.zeros((model.nsensor, 3))
    from_all = model.sensor_reftype == int(mujoco.mjtObj.mjOBJ_UNKNOWN)
    on_geom = model.sensor_objtype == int(mujoco.mjtObj.mjOBJ_GEOM)
    for *shapes, force in pushes:
        geoms = [int(scene.GetName(shape).rpartition(":")[2]) for shape in shapes]
        for (own, other), sign in ((geoms, 1), (geoms[::-1], -1)):
            felt = model.sensor_objid == np.where(on_geom, own, model.geom_bodyid[own])
            net[felt & (from_all | (model.sensor_refid == model.geom_bodyid[other]))] += (
                sign * force
            )
    return net.ravel()
