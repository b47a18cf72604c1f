"""Small models written as text, and the few steps that every test takes."""

import mujoco
import numpy as np

from realgap.importers import RobotOptions, import_model, load_robot

BALL = '<geometry><sphere radius="0.05"/></geometry>'


def text(values):
    return " ".join(repr(float(value)) for value in values)


def link(name, mass=1.0, inertia=(0.01, 0.01, 0.01), com=(0, 0, 0), extra=""):
    moments = zip(("ixx", "iyy", "izz", "ixy", "ixz", "iyz"), inertia or (), strict=False)
    tensor = "<inertia {}/>".format(" ".join(f'{key}="{value}"' for key, value in moments))
    return f"""<link name="{name}">
      <inertial><origin xyz="{text(com)}"/><mass value="{mass}"/>{tensor if inertia else ""}
      </inertial>{extra}</link>"""


def joint(name, parent, child, kind="continuous", xyz=(0, 0, 0), axis=(0, 1, 0), extra=""):
    return f"""<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{child}"/>
      <origin xyz="{text(xyz)}"/><axis xyz="{text(axis)}"/>{extra}</joint>"""


def urdf(*parts, name="test"):
    return f'<robot name="{name}">\n' + "\n".join(parts) + "\n</robot>\n"


def pendulum(arm=None, **hinge):
    arm = arm or link("arm", com=(0, 0, -0.5))
    return urdf(link("base", 2.0), arm, joint("pivot", "base", "arm", **hinge))


def save(folder, content, name="robot.urdf"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def install(source, folder):
    """Stores the model as `init` does. Returns its path, and the notes."""
    imported = import_model(source)
    for name, content in imported.assets.items():
        save(folder, content, name)
    return save(folder, imported.mjcf, "robot.xml"), imported.notes


def load(folder, content, **options):
    """The robot, its compiled model, and all notes as one text, by way of a stored project."""
    if isinstance(content, str):
        content = save(folder, content, "robot.urdf" if "<robot" in content else "source.xml")
    stored, first = install(content, folder / "project")
    robot, second = load_robot(stored, RobotOptions(**options))
    return robot, compiled(robot), "\n".join(first + second)


def compiled(robot):
    return mujoco.MjModel.from_xml_string(robot.mjcf, dict(robot.assets))


def at_home(model):
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
    mujoco.mj_forward(model, data)
    return data


def run(model, seconds, ctrl=None):
    data = at_home(model)
    if ctrl is not None:
        data.ctrl = ctrl
    mujoco.mj_step(model, data, round(seconds / model.opt.timestep))
    assert not data.warning.number.any()
    return data


def tensor(model, body):
    """The body's inertia about its centre of mass, in its own frame."""
    turn = np.empty((3, 3))
    mujoco.mju_quat2Mat(turn.ravel(), model.body(body).iquat)
    return turn @ np.diag(model.body(body).inertia) @ turn.T
