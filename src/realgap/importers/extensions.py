"""What other tools add to URDF: loops are closed, and the rest is named or refused."""

import re

import mujoco
import numpy as np

from realgap.core import rotation
from realgap.core.errors import unknown
from realgap.importers.document import Node
from realgap.importers.mjcf import add_site
from realgap.importers.notes import Notes
from realgap.importers.shapes import frame, pose

Frame = tuple[np.ndarray, np.ndarray]  # a position and a quaternion
HINGES, BALLS = ("revolute", "continuous"), ("spherical", "ball")
PIN = 0.05  # m between the two points that stand for a hinge's axis
COUPLES = re.compile(r"(?i)loop|constraint|coupling|bushing|closed|tendon|equality")
# Tags that only describe looks, sensors, software or what realgap has already read.
HARMLESS = {
    "robot": "link joint material transmission gazebo ros2_control mujoco properties sensor "
    "constraint loop_joint frame",
    "link": "inertial collision visual material origin",
    "collision": "origin geometry material",
    "joint": "origin axis limit dynamics mimic parent child calibration safety_controller",
    "dynamics": "damping friction",
    "gazebo": "material visual sensor plugin joint provideFeedback implicitSpringDamper "
    "preserveFixedJoint disableFixedJointLumping maxContacts",
}


def close_loops(spec: mujoco.MjSpec, robot: Node, notes: Notes) -> None:
    """Each <constraint>, <loop_joint> and Gazebo <joint> becomes an equality constraint."""
    for node in [*robot.all("constraint"), *robot.all("loop_joint"), *robot.all("gazebo/joint")]:
        name, kind = node.get("name", "loop"), node.word("type").lower()
        if kind not in (*HINGES, *BALLS, "fixed"):
            raise _refusal(node, f"<{node.tag}> {name!r} closes a loop with a {kind} joint")
        ends, axis = _ends(spec, node)
        offsets = [0, PIN] if kind in HINGES else [0]
        if kind in HINGES and not axis.any():
            raise node.error(f"<{node.tag}> {name!r} has a zero <axis>. Give it a direction.")
        for offset in offsets:
            sites = [f"loop/{len(spec.equalities)}/{side}" for side in ("a", "b")]
            for site, (body, (place, quat)) in zip(sites, ends, strict=True):
                along = rotation.rotate(quat, axis / (np.linalg.norm(axis) or 1))
                add_site(body, site, place + offset * along, quat)
            held = mujoco.mjtEq.mjEQ_WELD if kind == "fixed" else mujoco.mjtEq.mjEQ_CONNECT
            tie = spec.add_equality(type=held, name1=sites[0], name2=sites[1])
            tie.objtype, tie.data[10] = mujoco.mjtObj.mjOBJ_SITE, 1
            tie.solref, tie.solimp[:2] = (0.01, 1), (0.99, 0.999)  # a bearing, not rubber
        notes.add(
            f"<{node.tag}> closes a loop; list the joints that have no motor under `passive`", name
        )


def check_extensions(robot: Node, notes: Notes) -> None:
    """Names what is not read and could change the mechanics. What would tie links is refused."""
    groups = [robot, *robot.all("link"), *robot.all("link/collision"), *robot.all("joint")]
    for group in [*groups, *robot.all("gazebo"), *robot.all("joint/dynamics")]:
        known = HARMLESS[group.tag].split()
        for child in group.all("*"):
            if child.tag not in known and COUPLES.search(child.tag):
                raise _refusal(
                    child, f"<{child.tag}> ties parts together in a way that is not read"
                )
        names = [f"<{child.tag}>" for child in group if child.tag not in known]
        names += [key for key in group.attrib if group.tag == "dynamics" and key not in known]
        for name in names:
            notes.add("Not read, though it could change the mechanics", f"{name} in <{group.tag}>")
    for node in robot.all("transmission") + robot.all("ros2_control/transmission"):
        if len(node.all("joint")) > 1 or node.all("leftActuator"):
            notes.add(
                "A <transmission> that couples joints is not read, so each gets its own motor",
                node.get("name", "unnamed"),
            )
    for plugin in robot.all("gazebo/plugin"):
        if re.search("(?i)mimic|spring|buoyan|lift_?drag|hydro", plugin.get("filename", "")):
            notes.add("Not read, though it could change the mechanics", plugin.attrib["filename"])


def add_imu(spec: mujoco.MjSpec, robot: Node, notes: Notes) -> None:
    """Where a Gazebo <sensor type="imu"> is."""
    for gazebo in robot.all("gazebo[@reference]"):
        body = spec.body(gazebo.attrib["reference"])
        if body and (sensors := gazebo.all("sensor[@type='imu']")) and not spec.site("imu"):
            add_site(body, "imu", *_gazebo_pose(sensors[0]))
            notes.add(f"The IMU is taken to be at {body.name}, as its Gazebo <sensor> says")


def _refusal(node: Node, problem: str) -> Exception:
    return node.error(
        f"{problem}. Remove it, and add an <equality> to model/robot.xml in the project."
    )


def _ends(spec: mujoco.MjSpec, node: Node) -> tuple[list[tuple[mujoco.MjsBody, Frame]], np.ndarray]:
    """The two bodies with the joint's frame in each, and the joint's axis in that frame."""

    def body(name: str) -> mujoco.MjsBody:
        if not (found := spec.body(name)):
            raise unknown("link", name, [body.name for body in spec.bodies], node.place)
        return found

    axis = node.child("axis").numbers("xyz", 3, "1 0 0")
    if node.tag == "loop_joint":
        links = [node.child("link1"), node.child("link2")]
        return [(body(link.word("link")), frame(link)) for link in links], axis
    if node.tag == "constraint":
        if node.all("origin") or not node.all("parent") or not node.all("child"):
            raise _refusal(node, "this form of <constraint> is not read")
        sides = [(node.child(s), node.child(f"{s}_origin")) for s in ("parent", "child")]
        return [(body(link.word("link")), frame(origin)) for link, origin in sides], axis
    parent, child = (
        body(node.findtext(side) or node.child(side).word("link")) for side in ("parent", "child")
    )
    on_child = _gazebo_pose(node) if node.all("pose") else pose(node)
    place, quat = _compose(_in_world(child), on_child)  # The loop is closed with joints at zero.
    origin, turn = _in_world(parent)
    on_parent = (
        rotation.unrotate(turn, place - origin),
        rotation.multiply(rotation.inverse(turn), quat),
    )
    if node.all("axis/xyz"):
        axis = _numbers(node.child("axis").child("xyz"), 3)
    elif not node.all("axis"):
        axis = np.array([0.0, 0, 1])
    in_model = node.findtext("axis/use_parent_model_frame") in ("true", "1")
    if in_model or node.child("axis").child("xyz").get("expressed_in") == "__model__":
        axis = rotation.unrotate(quat, axis)
    return [(parent, on_parent), (child, on_child)], axis


def _gazebo_pose(node: Node) -> Frame:
    stated, quat = node.child("pose"), np.empty(4)
    if stated.get("relative_to", stated.get("frame", "")) not in ("", node.findtext("child")):
        raise _refusal(stated, "a <pose> that is relative to another frame is not read")
    place, angles = np.split(_numbers(stated, 6), 2)
    degrees = stated.get("degrees") in ("true", "1")
    mujoco.mju_euler2Quat(quat, np.radians(angles) if degrees else angles, "XYZ")
    return place, quat


def _numbers(node: Node, count: int) -> np.ndarray:
    """Gazebo writes them as an element's text."""
    holder = Node(node.tag, {"text": node.text or ""})
    holder.place = node.place
    return holder.numbers("text", count, "0 " * count)


def _compose(outer: Frame, inner: Frame) -> Frame:
    return outer[0] + rotation.rotate(outer[1], inner[0]), rotation.multiply(outer[1], inner[1])


def _in_world(body: mujoco.MjsBody) -> Frame:
    own = body.pos.copy(), body.quat.copy()
    return own if body.name == "world" else _compose(_in_world(body.parent), own)
