"""Training's scenes, with their rays cast by MuJoCo Warp's batch renderer, against true meshes.

Warp draws each scene in white, and its three colours carry three kinds of light: the lamp's, the
surroundings' and the lamp's reflection. `shading` then paints it as it does any other.
"""

from typing import Any

import jax.numpy as jnp
import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from realgap.render import Renderer
from realgap.render.camera import props, shading
from realgap.render.camera.rays import RayCaster, texels
from realgap.render.camera.sensor import Frame, stored
from realgap.render.camera.shapes import BOX, CYLINDER, ELLIPSOID, Shapes, joined
from realgap.sim.backends.warp import WarpSimulator
from realgap.sim.backends.warp_batch import DEVICE, mjw, wp
from realgap.sim.camera.mount import NAME
from realgap.sim.camera.stage import Stage, View, true_spec

FINE = 2  # pixels drawn each way for one of the camera's
NEAR, FAR = 1e-3, 1e3  # m
TYPES = (BOX, CYLINDER, ELLIPSOID)  # Warp's scenes share each geom's type, so a prop has all three.
PROPS = props.DISTRACTORS + props.OCCLUDERS
SHINIEST = 128  # the exponent of MuJoCo's highlights at a shininess of 1


class SeeingWarpSimulator(WarpSimulator):
    """The same plant, whose pictures Warp draws too."""

    def _new_renderer(self, stage: Stage) -> Renderer:
        return BatchRenderer(stage)


class BatchRenderer(RayCaster):
    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self.host, count, self.side = _in_white(stage), len(stage.dice), FINE * stage.camera.size
        self.eye = self.host.camera(NAME).id
        with DEVICE:
            self.model, self.data = mjw.put_model(self.host), mjw.make_data(self.host, count)
            self.context = mjw.create_render_context(
                self.host,
                count,
                (self.side, self.side),
                render_rgb=True,
                render_depth=True,
                render_seg=True,
                use_textures=False,
                use_shadows=True,
                shadow_light_fraction=0.0,
                enabled_geom_groups=[0],
                cam_active=[self.eye],
                use_precomputed_rays=False,
            )

    def image(self, ids: np.ndarray) -> np.ndarray:
        stage, count = self.stage, len(self.stage.dice)
        if len(ids) > count:  # Some are asked for twice.
            return np.concatenate([self.image(ids[:count]), self.image(ids[count:])])
        view, widest = stage.view(ids), self.sensor.widest(ids).max(axis=1)
        added = joined(props.distractors(stage, ids), props.occluders(stage, ids, view))
        scenes, lamp = self.surroundings(ids, view)
        fields = _geoms(view, added, stage.table or 0.0) | {
            "cam_xpos": view.lens[:, None],
            "cam_xmat": view.axes[:, None],
            "cam_fovy": np.degrees(2 * np.arctan(widest))[:, None],
            "light_xdir": np.stack(np.broadcast_arrays(-lamp, [0, 0, -1], [0, 0, 1]), axis=1),
            "mat_shininess": scenes["shine"][:, None] / SHINIEST,
        }
        light, depth, geom = self._cast(fields, len(ids))
        colours = [props.geom_colours(stage, ids), added.colours.repeat(len(TYPES), axis=1)]
        scenes |= {"light": light, "depth": depth, "widest": widest, "paints": np.hstack(colours)}
        scenes["geom"] = np.where(geom == self.host.ngeom - 1, -1, geom)  # The table is no thing.
        return self.sensor.pictures(ids, _draw, scenes, texels())

    def _cast(self, fields: dict[str, np.ndarray], count: int) -> list[np.ndarray]:
        """Each pixel's light, depth and geom. A field of one column stands for all of them."""
        model, data, context = self.model, self.data, self.context
        with DEVICE:
            for name, rows in fields.items():
                owner = data if hasattr(data, name) else model
                usual = getattr(owner, name)
                rows = rows[np.arange(data.nworld) % count]
                rows = np.broadcast_to(rows, (data.nworld, usual.shape[1], *rows.shape[2:]))
                setattr(owner, name, wp.array(np.array(rows, np.float32, order="C"), usual.dtype))
            mjw.refit_bvh(model, data, context)
            mjw.render(model, data, context)
            light, depth = context.rgb_data.numpy() & 0xFFFFFF, context.depth_data.numpy()
            planes = light, depth, context.seg_data.numpy()[..., 0]  # A float32 holds 24 bits.
            return [plane[:count].reshape(count, self.side, self.side).copy() for plane in planes]


def _in_white(stage: Stage) -> mujoco.MjModel:
    """The scene, and after its geoms those of the props and a table."""
    spec, directional = true_spec(stage.rig), mujoco.mjtLightType.mjLIGHT_DIRECTIONAL
    for light in spec.lights:
        spec.delete(light)
    # In red and blue the lamp, and in green 0.7 + 0.3 of the normal's upward part.
    for diffuse, ambient in (([1, 0, 0], 0), ([0, 0.3, 0], 0.7), ([0, -0.3, 0], 0)):
        light = spec.worldbody.add_light(type=directional, castshadow=bool(diffuse[0]), active=True)
        light.diffuse, light.ambient, light.specular = diffuse, [0, ambient, 0], [0, 0, diffuse[0]]
    spec.add_material(name="realgap/white", rgba=[1] * 4, specular=1, emission=0)
    body = spec.worldbody.add_body(name="realgap/props", mocap=True)
    for kind in (*TYPES * PROPS, mujoco.mjtGeom.mjGEOM_PLANE):
        body.add_geom(type=mujoco.mjtGeom(kind), size=[1] * 3).fromto[0] = np.nan
    spec.camera(NAME).sensor_size = 0, 0  # Its `fovy` then counts.
    model = spec.compile()
    model.geom_matid[:], model.geom_group[: stage.model.ngeom] = model.nmat - 1, 1
    model.geom_group[stage.shown] = model.geom_group[stage.model.ngeom :] = 0
    model.geom_group[-1] = stage.table is None
    model.geom_contype[:] = model.geom_conaffinity[:] = model.opt.disableflags = 0
    model.geom_rgba[:], model.vis.headlight.active, model.stat.extent = 1, 0, 1
    model.vis.map.znear, model.vis.map.zfar = NEAR, FAR
    return model


def _geoms(view: View, added: Shapes, table: float) -> dict[str, np.ndarray]:
    """As `_in_white` lists them. What is absent is a speck far below."""
    count, kinds = len(view.lens), np.tile(TYPES, PROPS)
    centres, turns, halves, types, _ = (part.repeat(len(TYPES), axis=1) for part in added)
    there = ((types == kinds) & (halves.min(axis=2) > 0))[..., None]
    sizes = np.where(kinds[:, None] == CYLINDER, halves[..., [0, 2, 2]], halves)
    centres, level = np.where(there, centres, [0, 0, -9]), np.tile([0, 0, table], (count, 1, 1))
    turns = np.hstack([view.turns, turns, np.tile(np.eye(3), (count, 1, 1, 1))])
    quats = Rotation.from_matrix(turns.reshape(-1, 3, 3)).as_quat(scalar_first=True)
    return {
        "geom_xpos": np.hstack([view.centres, centres, level]),
        "geom_xquat": quats.reshape(count, -1, 4),
        "geom_size": np.hstack([view.sizes, np.where(there, sizes, 1e-6), np.zeros((count, 1, 3))]),
    }


def _draw(frame: Frame, right: Any, up: Any, texels: Any) -> tuple[shading.Triple, Any]:
    """Each ray takes the nearest pixel of a wider and finer pinhole's picture."""
    side, ray = len(frame["depth"]), [right, up, -1.0]
    row, column = (
        jnp.clip((1 + slope / frame["widest"]) * side / 2, 0, side - 1).astype("int32")
        for slope in (-up, right)
    )
    light, depth, geom = stored(frame, *(frame[n][row, column] for n in ("light", "depth", "geom")))
    spot, floor = shading.table(frame, ray)
    depth = jnp.where(geom >= 0, depth, floor)
    point = [jnp.where(depth < jnp.inf, depth, 0) * part for part in ray]
    lamp, around, gleam = ((light.astype("int32") >> shift & 255) / 255 for shift in (16, 8, 0))
    lit = shading.lamplight(frame, point)
    lights = shading.mixed(frame, depth, lit * lamp, around, lit * gleam)
    mark = shading.marked(frame, geom, 40 * point[0], 40 * point[1])  # as on a thing of 5 cm
    mark = jnp.where(geom >= 0, mark, -1)
    return shading.painted(frame, ray, spot, depth, mark, lights, frame["paints"], texels), depth
