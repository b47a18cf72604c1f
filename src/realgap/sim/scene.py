"""A robot and what surrounds it: the user's own file, with a task's additions."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from glob import escape
from typing import Any

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from realgap.core.errors import InputError, unknown
from realgap.core.robot import Robot
from realgap.sim import contacts, lidar, objects
from realgap.sim.cable import add_cable
from realgap.sim.camera import LOOKS, Camera
from realgap.sim.ground import add_floor
from realgap.sim.rig import MARKER, OBJECT, Edit, Rig
from realgap.sim.variation import Spread, between, shifted

ADDED = "realgap/"  # starts the name of a site or sensor that a scene adds
Range = float | tuple[float, float]  # one value, or the lowest and the highest


@dataclass(frozen=True, eq=False)
class Scene:
    """Each method returns a new scene. With none, it is the model file as it stands."""

    robot: Robot
    timestep: float | None = None  # s
    channels: Sequence[str] | None = None  # patterns of what the robot measures; by default all
    history: int = 0  # how many past readings a policy is to see
    camera: Camera | None = None
    objects: tuple[str, ...] = ()  # the loose ones that were added
    varied: Mapping[str, Spread] = field(default_factory=dict)  # how the additions are randomised
    solids: Edit | None = None  # changes which of the robot's shapes collide
    ground: Edit | None = None
    edits: tuple[Edit, ...] = ()

    def with_floor(self, rough: bool = False) -> "Scene":
        """The plane z = 0, in place of the file's floor. `floor/roughness` raises rough bumps."""
        return replace(self, ground=partial(add_floor, rough=rough))

    def with_contacts(self) -> "Scene":
        """All of the file's contacts, which are otherwise off if it holds nothing but the robot."""
        return replace(self, ground=self.ground or contacts.full)

    def with_table(self) -> "Scene":
        """The plane z = 0 for a fixed arm, with stiff contacts and the contact sensor "table"."""
        return replace(self, ground=objects.add_table, solids=self.solids or objects.harden_arm)

    def with_object(
        self,
        name: str = "object",
        shape: str | Sequence[str] = "box",
        size: Range = 0.03,
        mass: Range = 0.05,
        friction: Range = (0.5, 1.2),
        position: ArrayLike = (0.0, 0.0),
        height: Range | None = None,
        length: Range | None = None,
        tracked: bool = True,
    ) -> "Scene":
        """A loose solid, `size` m wide and of `mass` kg, at `position` on the floor or table.

        `height` and `length` are shares of its width. Each episode draws from the ranges, which
        are the parameters `object/*`; a second object has one shape and size. A `tracked` one's
        position is measured, to 3 mm and 50 ms.
        """
        shapes = [shape] if isinstance(shape, str) else list(shape)
        for wrong in set(shapes).difference(objects.SHAPES):
            raise unknown("shape", wrong, objects.SHAPES)
        kinds = sorted(map(objects.SHAPES.index, shapes))
        if kinds[-1] - kinds[0] >= len(kinds):
            raise InputError(f"Shapes must be neighbours in this list: {objects.SHAPES}.")
        if not all(np.all(np.asarray(value) > 0) for value in (size, mass, friction)):
            raise InputError(f"The size, mass and friction of {name!r} must be positive.")
        if name in self.objects:
            raise InputError(f"The scene already has an object {name!r}. Give another name.")
        place = np.append(position, np.mean(size) * np.mean(height or 1) / 2)[:3]
        weight = Spread(log_uniform=mass) if isinstance(mass, tuple) else Spread(value=mass)
        tracker = _tracker(name if self.objects else "object") if tracked else {}
        meets = contacts.ANYTHING if self.robot.floating else objects.GRIPS | objects.FALLS
        if self.objects:
            if len(kinds) > 1 or np.ndim(size) or height or length:
                raise InputError(f"Only the first object's form can vary. Give {name!r} one size.")
            width, kg, mu = (float(np.mean(value)) for value in (size, mass, friction))
            edit: Edit = partial(objects.add_loose, name, kinds[0], width, kg, mu, place, meets)
            varied = tracker | {f"body/{escape(name)}/mass": weight}
        else:
            edit = partial(objects.add_object, ADDED + name, place, meets)
            form: dict[str, Any] = {"object/length": length, "object/mass": weight}
            form |= {"object/friction": friction}
            form |= tracker | {"object/width": size, "object/shape": (kinds[0], kinds[-1] + 0.999)}
            form |= {"object/height": height}
            varied = {key: _spread(value) for key, value in form.items() if value is not None}
        grounded = self.with_floor() if self.robot.floating else self.with_table()
        scene = (self if self.ground else grounded).edited(edit)
        return replace(scene, objects=(*self.objects, name), varied={**self.varied, **varied})

    def with_box(self, name: str, size: ArrayLike, position: ArrayLike) -> "Scene":
        """A fixed obstacle with these sides and this centre, in m. An event may move it."""
        return self.edited(partial(objects.add_box, name, size, position))

    def with_hole(self, width: float, depth: float) -> "Scene":
        """The body "hole", a collar around the object's width, and a contact sensor so named."""
        return self.edited(partial(objects.add_hole, width=width, depth=depth))

    def with_bin(self, width: float, height: float) -> "Scene":
        """The body "bin", which is square and `width` m inside, and a contact sensor so named."""
        return self.edited(partial(objects.add_bin, width=width, height=height))

    def with_posts(self, count: int) -> "Scene":
        """Upright cylinders, which stand wherever an event puts the lidar's obstacles."""
        return self.edited(partial(objects.add_posts, count))

    def with_site(self, name: str, body: str, position: ArrayLike = (0, 0, 0)) -> "Scene":
        """A named point in a body's frame, for terms to follow."""
        return self.edited(
            lambda spec: self._body(spec, body).add_site(name=ADDED + name, pos=position)
        )

    def with_marker(self, name: str, body: str, position: ArrayLike = (0, 0, 0)) -> "Scene":
        """A point whose position is measured, to 3 mm and 50 ms. Its site is "marker/NAME"."""
        scene = self.with_site(MARKER.removeprefix(ADDED) + name, body, position)
        return replace(scene, varied={**self.varied, **_tracker(name)})

    def with_cable(
        self,
        name: str,
        body: str,
        position: ArrayLike,
        direction: ArrayLike,
        length: float,
        mass: float,
    ) -> "Scene":
        """Of `length` m and `mass` kg, clamped to a body. Its parameters are `soft/NAME/*`."""
        if not (length > 0 and mass > 0 and np.any(direction)):
            raise InputError(f"{name!r} needs a positive length and mass, and a direction.")
        return self.edited(
            lambda spec: add_cable(name, self._body(spec, body), position, direction, length, mass)
        )

    def with_contact_sensor(self, name: str, body: str, other: str | None = None) -> "Scene":
        """Measures the net force on a body, from one other or from anything. Only terms read it."""

        def add(spec: mujoco.MjSpec) -> None:
            met = self._body(spec, other).name if other else ""
            objects.add_touch(spec, ADDED + name, self._body(spec, body).name, met)

        return self.edited(add)

    def with_camera(self, camera: Camera | None) -> "Scene":
        """A camera, by which a student finds the first object, with randomised looks."""
        looks = dict(LOOKS) if camera else {}
        if camera and camera.kind == "depth":  # Only its colour tells the object from them.
            del looks["look/distractors"]
        return replace(self, camera=camera, varied={**self.varied, **looks})

    def simplified(self, geoms: Iterable[str]) -> "Scene":
        """Quicker to train in: only these geoms of the robot collide, with pyramidal cones."""

        def solids(spec: mujoco.MjSpec) -> None:
            if not spec.flexes:
                # From no guess, Newton's method is exact in 30% less time than 12 sweeps of PGS.
                spec.option.solver = mujoco.mjtSolver.mjSOL_NEWTON
                spec.option.disableflags |= contacts.Off.mjDSBL_WARMSTART
            spec.option.cone, spec.option.impratio = mujoco.mjtCone.mjCONE_PYRAMIDAL, 1
            contacts.keep_only(spec, names)

        def unseen(spec: mujoco.MjSpec) -> None:
            if spec.compiler.inertiafromgeom != mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE:
                spec.discard_visual()  # Otherwise their mass would go with them.

        names = list(geoms)
        return replace(self, solids=solids).edited(unseen)

    def coarser(self, timestep: float) -> "Scene":
        """Quicker to train in: time steps of up to so many s, unless the project sets its own."""
        steps = math.ceil(self.robot.period / timestep - 1e-9)
        return replace(self, timestep=self.timestep or self.robot.period / steps)

    def edited(self, edit: Edit) -> "Scene":
        """Any other change: `edit` is given the `mujoco.MjSpec` before it is compiled."""
        return replace(self, edits=(*self.edits, edit))

    @cached_property
    def rig(self) -> Rig:
        """The compiled model, and where each of the robot's parts is in MuJoCo's arrays."""
        return Rig(self.robot, self.timestep, self._build, camera=self.camera)

    @property
    def home(self) -> np.ndarray:
        """Each joint's resting position."""
        return self.rig.home[self.rig.qpos]

    @property
    def mass(self) -> float:
        """Of the robot, in kg."""
        return float(self.rig.model.body_subtreemass[1])

    @property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest command of each driven actuator."""
        return self.robot.limits

    @property
    def measured(self) -> list[str]:
        """The channels that a policy may read."""
        things = [*map(self.channel, self.objects), *self.rig.markers]
        tracked = [f"{escape(name)}.*" for name in things]
        patterns = [*(self.channels or "*"), *tracked]
        known = (*self.rig.channels, *lidar.CHANNELS)
        return [name for name in known if any(fnmatchcase(name, each) for each in patterns)]

    def channel(self, body: str) -> str:
        """What a loose body is called in channels. The first that was added is "object"."""
        return "object" if (body,) == self.objects[:1] else body

    def _build(self, spec: mujoco.MjSpec) -> None:
        for edit in filter(None, (self.solids, self.ground or contacts.usual, *self.edits)):
            edit(spec)

    def _body(self, spec: mujoco.MjSpec, name: str) -> mujoco.MjsBody:
        if found := spec.body(OBJECT if (name,) == self.objects[:1] else name):
            return found
        raise unknown("body", name, [*self.objects[:1], *(body.name for body in spec.bodies)])


def _spread(value: Any) -> Spread:
    if isinstance(value, Spread):
        return value
    return between(*value) if np.ndim(value) else Spread(value=value)


def _tracker(name: str) -> dict[str, Spread]:
    errors = {"zero": shifted(0.003), "noise": between(0, 0.002)}
    errors["delay"] = between(0, 0.05, shared=True)
    return {f"sensor/{escape(name)}.position_*/{key}": spread for key, spread in errors.items()}
