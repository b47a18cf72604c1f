"""Find a robot's tip from its model."""

import mujoco
import numpy as np

from realgap.core.errors import InputError, unknown
from realgap.core.robot import Robot
from realgap.sim.rig import Scene
from realgap.tasks.settings import TaskSettings


def compiled(robot: Robot) -> tuple[mujoco.MjModel, mujoco.MjData]:
    """The model as drawn, at home."""
    model = mujoco.MjModel.from_xml_string(robot.mjcf, dict(robot.assets))
    data = mujoco.MjData(model)
    data.qpos = model.key("home").qpos
    mujoco.mj_forward(model, data)
    return model, data


def last_link(robot: Robot) -> tuple[str, tuple[float, ...]]:
    """The link with the most joints above it, and its centre of mass with what is welded on."""
    model, data = compiled(robot)
    depth = np.zeros(model.nbody, int)
    for body in range(1, model.nbody):
        depth[body] = depth[model.body_parentid[body]] + model.body_jntnum[body]
    if not robot.joints:
        raise InputError("This task needs a robot with joints, and the model has none.")
    body = int(np.argmax(depth))
    centre = data.xmat[body].reshape(3, 3).T @ (data.subtree_com[body] - data.xpos[body])
    return model.body(body).name, tuple(centre.round(6).tolist())


def tip_site(robot: Robot, settings: TaskSettings) -> Scene:
    """A scene with no contacts, which adds the site "tip"."""
    model, _ = compiled(robot)
    links = [model.body(k).name for k in range(1, model.nbody)]
    if settings.tip_body not in links:
        raise unknown("link", str(settings.tip_body), links, "`tip_body` in realgap.toml")

    def scene(spec: mujoco.MjSpec) -> None:
        spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
        point = settings.tip or model.body(settings.tip_body).ipos
        spec.body(settings.tip_body).add_site(name="realgap/tip", pos=point)

    return scene
