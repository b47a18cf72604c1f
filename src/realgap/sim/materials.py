"""The stiffness, damping, mass and friction of soft bodies, in MuJoCo's fields.

Each is a Kelvin-Voigt material: its stress is stiffness × strain + damping × strain rate.
"""

from abc import ABC, abstractmethod

import mujoco
import numpy as np
from mujoco.batch import Batch

from realgap.core import rotation
from realgap.core.errors import InputError
from realgap.sim.catalog import Values
from realgap.sim.soft import SoftBody

QUANTITIES = ("stiffness", "damping", "mass", "friction")
CURL = ("soft/curl_1", "soft/curl_2")
SOFT = (*(f"soft/{quantity}" for quantity in QUANTITIES), *CURL)
# A field of the model, which of its entries, and their values in each simulation.
Fields = list[tuple[str, np.ndarray, np.ndarray]]


class Material(ABC):
    """`stiffness` and `damping` are the model's own. `second_moment` is a cable's, in m⁴."""

    stiffness: float
    damping: float
    second_moment = 0.0

    def __init__(self, model: mujoco.MjModel, soft: SoftBody) -> None:
        self.model, self.soft, self.flex = model, soft, np.array([soft.flex])
        self.geoms = np.flatnonzero(np.isin(model.geom_bodyid, soft.bodies))
        self.mass = float(model.body_mass[soft.bodies].sum())
        self._surface = ("geom", self.geoms) if soft.flex < 0 else ("flex", self.flex)
        owner, surfaces = self._surface
        self.friction = getattr(model, f"{owner}_friction")[surfaces, 0].max(initial=0)

    @staticmethod
    def of(spec: mujoco.MjSpec, model: mujoco.MjModel, soft: SoftBody) -> "Material":
        if soft.flex < 0:
            return Chain(model, soft)
        if spec.flexes[soft.flex].young:
            return Continuum(spec, model, soft)
        springs = model.flex_edgestiffness[soft.flex] or not model.flex_edgeequality[soft.flex]
        return (Springs if springs else Constraints)(model, soft)

    def configure(self, batch: Batch, values: Values, ids: np.ndarray, member: int) -> None:
        """Afterward, the batch needs `set_const`."""
        stiffness, damping, mass, friction, *curl = (values[k][ids, member, None] for k in SOFT)
        model, bodies, (owner, surfaces) = self.model, self.soft.bodies, self._surface
        fields = self.fields(stiffness, damping) if values.has(*SOFT[:2]) else []
        if values.has("soft/mass"):
            share = mass / self.mass
            fields += [("body_mass", bodies, model.body_mass[bodies] * share)]
            fields += [("body_inertia", bodies, model.body_inertia[bodies] * share[..., None])]
        fields += self.curled(np.hstack(curl)) if values.has(*CURL) else []
        for name, which, rows in fields:
            batch.expand(name)[ids[:, None], which] = rows
        if values.has("soft/friction"):
            batch.expand(f"{owner}_friction")[ids[:, None], surfaces, 0] = friction

    @abstractmethod
    def fields(self, stiffness: np.ndarray, damping: np.ndarray) -> Fields:
        """Given (simulations, 1) of each."""

    def curled(self, curl: np.ndarray) -> Fields:
        """Given (simulations, 2)."""
        if curl.any():
            raise InputError(f"{self.soft.name} is a flex, and only a chain has a curl. Remove it.")
        return []


class Chain(Material):
    """A joint between segments of length l has the spring E I / l and the damper η I / l."""

    def __init__(self, model: mujoco.MjModel, soft: SoftBody) -> None:
        super().__init__(model, soft)
        bends = model.jnt_type != mujoco.mjtJoint.mjJNT_FREE
        self.joints = np.flatnonzero(np.isin(model.jnt_bodyid, soft.bodies) & bends)
        self.dofs = np.flatnonzero(np.isin(model.dof_jntid, self.joints))
        balls = model.jnt_type[self.joints] == mujoco.mjtJoint.mjJNT_BALL
        if not (
            len(balls) and balls.all() and model.body_geomnum[model.jnt_bodyid[self.joints]].all()
        ):
            raise InputError(
                f"Each link of the cable {soft.name} needs a ball joint and a capsule."
            )
        last = model.jnt_bodyid[self.joints[-1]]
        geom = model.geom(model.body_geomadr[last])
        radius = geom.size[int(geom.type[0] == mujoco.mjtGeom.mjGEOM_BOX)]
        self.second_moment = np.pi * radius**4 / 4
        unit = self.second_moment / np.linalg.norm(model.body_pos[last])
        springs, dampers = model.jnt_stiffness[self.joints], model.dof_damping[self.dofs]
        self.stiffness, self.damping = springs[-1] / unit, dampers[-1] / unit
        self._springs = springs / self.stiffness if self.stiffness else unit + 0 * springs
        self._by_dof = np.searchsorted(self.joints, model.dof_jntid[self.dofs])
        self._dampers = dampers / self.damping if self.damping else self._springs[self._by_dof]

    def fields(self, stiffness: np.ndarray, damping: np.ndarray) -> Fields:
        springs, dampers = stiffness * self._springs, damping * self._dampers
        # A spring is stepped explicitly, which is stable at any stiffness with this much damping.
        least = springs[:, self._by_dof] * self.model.opt.timestep / 2
        dampers = np.maximum(dampers, least * (stiffness != self.stiffness))
        return [("jnt_stiffness", self.joints, springs), ("dof_damping", self.dofs, dampers)]

    def curled(self, curl: np.ndarray) -> Fields:
        """Each joint takes the share of the bend that a uniform moment would give it."""
        model, gives = self.model, 1 / np.where(self._springs > 0, self._springs, np.inf)
        along = np.abs(model.body_pos[model.jnt_bodyid[self.joints[-1]]]).argmax()
        across = np.eye(3)[[(along + 1) % 3, (along + 2) % 3]]
        turns = (curl @ across)[:, None] * (gives / gives.sum())[:, None]
        places = model.jnt_qposadr[self.joints, None] + np.arange(4)
        return [("qpos_spring", places.ravel(), rotation.from_vector(turns).reshape(len(curl), -1))]

    def write(self, spec: mujoco.MjSpec, stiffness: float, damping: float) -> None:
        """Make these the values of a model file."""
        fields = self.fields(np.array([[stiffness]]), np.array([[damping]]))
        springs, dampers = (rows[0] for _, _, rows in fields)
        for k, index in enumerate(self.joints):
            joint = spec.joint(self.model.joint(index).name)
            joint.stiffness[0], joint.damping[0] = springs[k], dampers[self._by_dof == k][0]


class Continuum(Material):
    """A flex with <elasticity>. Its stiffness is Young's modulus."""

    def __init__(self, spec: mujoco.MjSpec, model: mujoco.MjModel, soft: SoftBody) -> None:
        super().__init__(model, soft)
        self.spec, self.stiffness = spec, spec.flexes[soft.flex].young
        self.damping = self.stiffness * model.flex_damping[soft.flex]
        if model.flex_dim[soft.flex] == 1:
            self.second_moment = np.pi * model.flex_radius[soft.flex] ** 4 / 4
        self._doubled: mujoco.MjModel | None = None

    def fields(self, stiffness: np.ndarray, damping: np.ndarray) -> Fields:
        if not self._doubled:  # MuJoCo's tables mix stiffnesses with indices. This tells which.
            self.write(spec := self.spec.copy(), 2 * self.stiffness, self.damping)
            self._doubled = spec.compile()
        stiffness = np.maximum(stiffness, 1e-6 * self.stiffness)
        found: Fields = [("flex_damping", self.flex, damping / stiffness)]
        for name in ("flex_stiffness", "flex_bending"):
            stated = getattr(self.model, name)
            slope = getattr(self._doubled, name) - stated
            if len(own := np.flatnonzero(slope)):
                found.append(
                    (name, own, stated[own] + slope[own] * (stiffness / self.stiffness - 1))
                )
        return found

    def write(self, spec: mujoco.MjSpec, stiffness: float, damping: float) -> None:
        flex = spec.flexes[self.soft.flex]
        flex.shear *= stiffness / flex.young
        flex.young, flex.damping = stiffness, damping / stiffness


class Springs(Material):
    """A flex whose edges are springs, in N/m, and dampers, in N s/m."""

    def __init__(self, model: mujoco.MjModel, soft: SoftBody) -> None:
        super().__init__(model, soft)
        self.stiffness = model.flex_edgestiffness[soft.flex]
        self.damping = model.flex_edgedamping[soft.flex]

    def fields(self, stiffness: np.ndarray, damping: np.ndarray) -> Fields:
        return [
            ("flex_edgestiffness", self.flex, stiffness),
            ("flex_edgedamping", self.flex, damping),
        ]


class Constraints(Material):
    """A flex that soft constraints hold together. Their `solref` is a time τ and a ratio ζ.

    Per unit of mass, that is a stiffness of 1 / (τ ζ)², in 1/s², and a damping of 2 / τ, in 1/s.
    """

    def __init__(self, model: mujoco.MjModel, soft: SoftBody) -> None:
        super().__init__(model, soft)
        kinds = [mujoco.mjtEq.mjEQ_FLEX, mujoco.mjtEq.mjEQ_FLEXSTRAIN]
        self.own = np.flatnonzero(np.isin(model.eq_type, kinds) & (model.eq_obj1id == soft.flex))
        time, ratio = model.eq_solref[self.own[0]]
        self._direct = time <= 0  # It then states them, negated.
        stated = (-time, -ratio) if self._direct else ((time * ratio) ** -2, 2 / time)
        self.stiffness, self.damping = stated

    def fields(self, stiffness: np.ndarray, damping: np.ndarray) -> Fields:
        time = np.maximum(2 / np.maximum(damping, 1e-6), 2 * self.model.opt.timestep)
        ratio = 1 / (time * np.sqrt(np.maximum(stiffness, 1e-6)))
        solref = (-stiffness, -damping) if self._direct else (time, ratio)
        return [("eq_solref", self.own, np.stack(solref, axis=-1))]
