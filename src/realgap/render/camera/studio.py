"""The scenes of the second renderer: a MuJoCo model, and how to pose it for each picture."""

import mujoco
import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from realgap.render.camera import props
from realgap.render.camera.surfaces import SIDE, surfaces
from realgap.sim.camera.stage import Stage, View, true_spec
from realgap.sim.rig import Rig

NEAR, FAR = 0.004, 12.0  # m
TABLE = 0.6  # m from its middle to an edge
REPEATS = (0.15, 0.3, 0.6)  # m: the sizes at which a surface is laid
FINISHES = ((0.05, 0.1), (0.3, 0.15), (0.6, 0.4), (1.0, 0.7))  # specular strength, shininess
# Daylight, a filament, a fluorescent tube, a cold diode and shade, as a screen shows them.
LAMPS = np.array([[1, 1, 1], [1, 0.87, 0.7], [0.93, 1, 0.88], [0.88, 0.93, 1], [0.8, 0.88, 1]])
PROPS = "realgap/props"
Fields = dict[str, np.ndarray]  # of MuJoCo's model or data, one row a picture


def build(rig: Rig, side: int) -> mujoco.MjModel:
    """The rig's scene, and after its geoms a table, the occluders and the distractors."""
    spec, kinds = true_spec(rig), mujoco.mjtGeom
    for light in spec.lights:
        spec.delete(light)
    for k, (specular, shininess) in enumerate(FINISHES):
        spec.add_material(name=f"{PROPS}/finish{k}", specular=specular, shininess=shininess)
    for k, picture in enumerate(surfaces()):
        name = f"{PROPS}/surface{k}"
        texture = spec.add_texture(name=name, width=SIDE, height=SIDE, nchannel=3)
        texture.type, texture.data = mujoco.mjtTexture.mjTEXTURE_2D, picture.tobytes()
        for finish, size in zip(FINISHES, np.roll(REPEATS, k), strict=False):
            material = spec.add_material(name=f"{name}/{size}", texrepeat=[2 * TABLE / size] * 2)
            material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
            material.specular, material.shininess = finish
    body = spec.worldbody.add_body(name=PROPS, mocap=True)

    def add(**about: object) -> None:  # whatever the model's defaults say
        geom = body.add_geom(contype=0, conaffinity=0, pos=[0, 0, 0], quat=[1, 0, 0, 0], **about)
        geom.alt.type, geom.fromto[0] = mujoco.mjtOrientation.mjORIENTATION_QUAT, np.nan

    add(type=kinds.mjGEOM_PLANE, size=[TABLE, TABLE, TABLE / 8])
    for _ in range(props.OCCLUDERS):
        add(type=kinds.mjGEOM_CAPSULE, size=[1, 1, 0])
    for k, shape in enumerate(_distractors()):
        vertices = shape.vertices - [0, 0, shape.bounds[0, 2]]
        mesh = spec.add_mesh(name=f"{PROPS}/{k}", scale=[1, 1, 1])
        mesh.uservert, mesh.userface = vertices.ravel(), shape.faces.ravel()
        add(type=kinds.mjGEOM_MESH, meshname=mesh.name)
    lamp = mujoco.mjtLightType
    body.add_light(type=lamp.mjLIGHT_SPOT, castshadow=True, cutoff=40, exponent=8)
    body.add_light(type=lamp.mjLIGHT_DIRECTIONAL, castshadow=False)
    model = spec.compile()
    model.stat.extent, model.vis.map.znear, model.vis.map.zfar = 1, NEAR, FAR
    model.vis.global_.offwidth = model.vis.global_.offheight = side
    model.vis.headlight.active, model.mat_reflectance[:] = 0, 0
    quality = model.vis.quality
    quality.shadowsize, quality.offsamples, model.vis.map.shadowscale = 512, 0, 0.6
    quality.numslices, quality.numstacks, quality.numquads = 14, 6, 1
    return model


def geoms(stage: Stage, ids: np.ndarray, view: View, model: mujoco.MjModel) -> Fields:
    count, dice = len(ids), stage.dice[ids, props.SPARE]
    table, last = stage.model.ngeom, slice(-props.DISTRACTORS, None)
    middle = stage.middle[ids, None] + TABLE * (dice[:, None, 9:12] - 0.5) * [1, 1, 0]
    rods = props.occluders(stage, ids, view)
    # The shapes take turns at the places, so that a few distractors are not always the same few.
    places = np.arange(props.DISTRACTORS) - pick(dice[:, 12:13], props.DISTRACTORS)
    spots, _, halves, _, paints = (
        field[np.arange(count)[:, None], places] for field in props.distractors(stage, ids)
    )
    spots[..., 2], headings = middle[..., 2], props.about_z(2 * np.pi * dice[:, :9])
    spots += (headings[:, 1:] @ model.geom_pos[last, :, None])[..., 0]
    upright = Rotation.from_quat(model.geom_quat[last], scalar_first=True).as_matrix()
    there = [
        np.tile(np.isin(np.arange(table), stage.shown), (count, 1)),
        np.full((count, 1), stage.table is not None),
        rods.halves[..., 0] > 0,
        halves[..., 0] > 0,
    ]
    own = props.geom_colours(stage, ids)
    colours = np.hstack([own, np.ones((count, 1, 3)), rods.colours, paints])
    first = model.material(f"{PROPS}/finish0").id
    materials = first + pick(dice[:, 32 + np.arange(model.ngeom) % 16], len(FINISHES))
    materials[:, table] = first + len(FINISHES) + pick(dice[:, 13], len(surfaces()) * len(REPEATS))
    sizes, types = (np.repeat(f[None], count, 0) for f in (model.geom_size, model.geom_type))
    sizes[:, :table], types[:, :table] = view.sizes, view.types
    sizes[:, table + 1 : last.start, :2] = rods.halves[..., 1:]
    return {
        "geom_type": types,
        "geom_size": sizes,
        "geom_group": np.where(np.hstack(there), 0, 5),
        "geom_matid": materials,
        "geom_rgba": np.dstack([colours, np.ones(colours.shape[:2])]),
        "geom_xpos": np.hstack([view.centres, middle, rods.centres, spots]),
        "geom_xmat": np.hstack(
            [view.turns, headings[:, :1], rods.turns, headings[:, 1:] @ upright]
        ),
    }


def lights(stage: Stage, ids: np.ndarray) -> Fields:
    """A spotlight 1 m away that casts shadows, and a weaker light that casts none."""
    dice = stage.dice[ids, props.SPARE][:, 16:32].reshape(len(ids), 2, 8)
    around, height = 2 * np.pi * dice[..., 0], 0.5 + dice[..., 1]
    level = np.cos(height)
    toward = np.dstack([level * np.cos(around), level * np.sin(around), np.sin(height)])
    tint = LAMPS[pick(dice[..., 2], len(LAMPS))]
    power = tint * ([0.4, 0.1] + dice[..., 3] * [0.4, 0.25])[..., None]
    aim = stage.middle[ids, None] + 0.2 * (dice[..., 4:7] - 0.5) * [1, 1, 0]
    return {
        "light_diffuse": power,
        "light_specular": 0.6 * power,
        "light_ambient": tint * [[0], [1]] * (0.12 + 0.25 * dice[..., 7:]),
        "light_xpos": aim + toward,
        "light_xdir": -toward,
    }


def backgrounds(stage: Stage, ids: np.ndarray, side: int) -> np.ndarray:
    """(robots, side, side, 3) bytes, for where nothing is."""
    texels = np.arange(side) * SIDE // side
    return surfaces()[pick(stage.dice[ids, -1], len(surfaces()))][:, texels][:, :, texels]


def pick(dice: np.ndarray, choices: int) -> np.ndarray:
    return (dice * choices).astype(int)


def _distractors() -> list[trimesh.Trimesh]:
    make = trimesh.creation
    return [
        make.cone(0.016, 0.035, sections=14),
        make.torus(0.016, 0.006, major_sections=14, minor_sections=6),
        make.annulus(0.008, 0.017, 0.012, sections=6),  # a nut
        make.icosahedron().apply_scale(0.017),
        make.cone(0.022, 0.022, sections=4),  # a pyramid
        make.annulus(0.014, 0.017, 0.035, sections=14),  # a cup
        make.cylinder(0.02, 0.02, sections=3),  # a wedge
        make.cylinder(0.013, 0.03, sections=5),
    ]
