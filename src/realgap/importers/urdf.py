"""A URDF's links and joints as MuJoCo bodies and joints.

MuJoCo's own URDF reader is not used: it gives the root's mass to the world, drops speed limits
and stops at the first missing mesh or impossible inertia.
"""

import difflib
import math
from pathlib import Path

import mujoco
import numpy as np

from realgap.core.errors import unknown
from realgap.importers.document import MAX_DEPTH, Node
from realgap.importers.extensions import add_imu, check_extensions, close_loops
from realgap.importers.notes import Notes, listing
from realgap.importers.shapes import Shapes, pose

MAX_LINKS = 2000
MAX_CHAIN = MAX_DEPTH - 50  # links from root to tip, which MJCF nests
BOUNDLESS = 1e6  # exporters write limits like 1e16 to mean none
SPEED = "max_speed/"  # the prefix of the custom numerics that hold speed limits
SOFT = "soft_range/"  # and of those that hold soft limits

HINGE, SLIDE = mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE
KINDS = ("fixed", "revolute", "continuous", "prismatic", "planar", "floating", "spherical")
MOMENTS = ("ixx", "iyy", "izz", "ixy", "ixz", "iyz")
# The children and attributes whose misspelling would silently change the physics.
VOCABULARY = {
    "robot": ("link", "joint"),
    "link": ("inertial", "collision", "visual"),
    "joint": (
        "origin",
        "axis",
        "limit",
        "dynamics",
        "mimic",
        "parent",
        "child",
        "safety_controller",
    ),
    "inertial": ("origin", "mass", "inertia"),
    "collision": ("origin", "geometry"),
    "inertia": MOMENTS,
    "origin": ("xyz", "rpy", "quat_xyzw"),
    "safety_controller": ("soft_lower_limit", "soft_upper_limit", "k_position", "k_velocity"),
    "axis": ("xyz",),
    "limit": ("lower", "upper", "effort", "velocity"),
    "dynamics": ("damping", "friction"),
    "mimic": ("joint", "multiplier", "offset"),
    "geometry": ("mesh",),
    "mesh": ("filename", "scale"),
}


def read_urdf(robot: Node, folder: Path, notes: Notes) -> mujoco.MjSpec:
    """The tree, with its base fixed unless the file has a floating joint, and no actuators."""
    _check_spelling(robot, notes)
    links, joints = _by_name(robot, "link"), _by_name(robot, "joint")
    if not links:
        raise robot.error("there is no <link>. If this file is only a part, name the main one.")
    if len(links) > MAX_LINKS:
        raise robot.error(f"there are more than {MAX_LINKS} links. Simplify the model.")
    root, children = _tree(robot, links, joints)
    if robot.all("mujoco"):
        notes.add("The URDF's <mujoco> settings are not applied; put them in the stored MJCF")

    spec = mujoco.MjSpec()
    spec.modelname = robot.get("name", "").strip() or "robot"
    spec.compiler.degree = False
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST  # stable with any kd
    shapes = Shapes(spec, robot, folder, notes)
    if not shapes.weighed:
        notes.add("No link has a mass, so masses come from the shapes, at the density of water")

    def grow(parent: mujoco.MjsBody, name: str, joint: Node | None, depth: int) -> None:
        if depth > MAX_CHAIN:
            raise links[name].error(f"a chain has more than {MAX_CHAIN} links. Simplify the model.")
        link, body = links.get(name, Node("link")), parent
        if name != "world" or joint is not None or len(link):
            body = parent.add_body(name="world_link" if name == "world" else name)
            if shapes.weighed:
                _weigh(body, link)
            shapes.add(body, link)
        if joint is not None:
            body.pos, body.quat = pose(joint)
            _add_joint(spec, body, joint, notes)
        for child in children.get(name, []):
            grow(body, child.child("child").word("link"), child, depth + 1)

    grow(spec.worldbody, root, None, 0)
    _add_mimics(spec, joints, notes)
    check_extensions(robot, notes)
    close_loops(spec, robot, notes)
    add_imu(spec, robot, notes)
    spec.assets = shapes.assets
    return spec


def _check_spelling(node: Node, notes: Notes) -> None:
    known = VOCABULARY[node.tag]
    used = [*node.attrib, *(child.tag for child in node)]
    for word in sorted(set(used) - set(known)):
        close = difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.8)
        if close and (close[0] not in used or close[0] == word.lower()):
            culprit = next((child for child in node.all("*") if child.tag == word), node)
            raise culprit.error(f"<{node.tag}> has no {word!r}. Write {close[0]!r}, or remove it.")
        if node.tag in ("origin", "inertial", "inertia", "axis"):
            notes.add("Not part of URDF, so ignored", f"{word} in <{node.tag}>")
    for tag in ("inertial", "origin", "axis", "limit", "mass", "inertia", "parent", "child"):
        if len(repeats := node.all(tag)) > 1:
            notes.add("Repeated, so only the first counts", f"<{tag}> at {repeats[1].place}")
    for child in node.all("*"):
        if child.tag in known and child.tag in VOCABULARY:
            _check_spelling(child, notes)


def _by_name(robot: Node, tag: str) -> dict[str, Node]:
    nodes: dict[str, Node] = {}
    for node in robot.all(tag):
        if nodes.setdefault(name := node.word("name"), node) is not node:
            raise node.error(f"a second {tag} is named {name!r}. Rename or remove one.")
    return nodes


def _tree(
    robot: Node, links: dict[str, Node], joints: dict[str, Node]
) -> tuple[str, dict[str, list[Node]]]:
    """The root link's name, and the joints under each link."""
    parents: dict[str, str] = {}
    children: dict[str, list[Node]] = {}
    for joint in joints.values():
        parent, child = joint.child("parent").word("link"), joint.child("child").word("link")
        for name in (child,) if parent == "world" else (parent, child):
            if name not in links:
                raise unknown("link", name, links, joint.place)
        if child in parents:
            raise joint.error(
                f"link {child!r} has a second parent, which closes a loop. Remove this joint, "
                "and close the loop with an <equality> in the stored MJCF."
            )
        parents[child] = parent
        children.setdefault(parent, []).append(joint)
    roots = [name for name in dict.fromkeys([*links, *children]) if name not in parents]
    reached = list(roots)
    for name in reached:
        reached += [joint.child("child").word("link") for joint in children.get(name, [])]
    if cycle := sorted(set(links) - set(reached)):
        raise links[cycle[0]].error(f"links {listing(cycle)} hang on a cycle. Remove one joint.")
    # An empty link that no joint uses is a leftover, and changes nothing.
    roots = [name for name in roots if name in children or len(links[name])] or roots[:1]
    if len(roots) > 1:
        raise links.get(roots[1], robot).error(
            f"there is more than one root link: {listing(roots)}. Join them, or remove the rest."
        )
    return roots[0], children


def _weigh(body: mujoco.MjsBody, link: Node) -> None:
    """Copies the link's inertia. One that is not stated is left as NaN, for `repair_inertias`."""
    inertial = link.child("inertial")
    body.explicitinertial = True
    body.ipos, quat = pose(inertial)
    body.mass = inertial.child("mass").number("value", None if inertial.all("mass") else "0")
    if body.mass < 0:
        raise inertial.child("mass").error(f"link {body.name!r} has a negative mass. Correct it.")
    if not inertial.all("inertia"):
        body.inertia = [math.nan] * 3
        return
    xx, yy, zz, xy, xz, yz = (inertial.child("inertia").number(key, "0") for key in MOMENTS)
    turn = np.empty(9)
    mujoco.mju_quat2Mat(turn, quat)
    frame = turn.reshape(3, 3)
    tensor = frame @ np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]) @ frame.T
    body.fullinertia = tensor[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]


def _add_joint(spec: mujoco.MjSpec, body: mujoco.MjsBody, node: Node, notes: Notes) -> None:
    name, kind = node.word("name"), node.word("type").lower()
    if kind not in KINDS:
        raise unknown("joint type", kind, KINDS, node.place)
    if kind == "fixed":
        return
    if kind == "floating":
        _check_floating(body, node)
        top = body
        while top.parent.name != "world":
            top = top.parent
        top.add_freejoint(name=name)
        return
    if kind == "spherical":
        body.add_joint(name=name, type=mujoco.mjtJoint.mjJNT_BALL)
        return
    axis = node.child("axis").numbers("xyz", 3, "1 0 0")
    if np.linalg.norm(axis) < 1e-9:
        raise node.error(
            f"joint {name!r} has a zero <axis>. Give it a direction, or make it fixed."
        )
    if kind == "planar":
        first = np.cross(axis, np.roll(np.eye(3)[np.abs(axis).argmax()], -1))
        body.add_joint(name=f"{name}_x", type=SLIDE, axis=-first)
        body.add_joint(name=f"{name}_y", type=SLIDE, axis=np.cross(first, axis))
        body.add_joint(name=f"{name}_turn", type=HINGE, axis=axis)
        notes.add("A planar joint becomes NAME_x, NAME_y and NAME_turn", name)
        return
    joint = body.add_joint(name=name, type=SLIDE if kind == "prismatic" else HINGE, axis=axis)
    damping, friction = (node.child("dynamics").number(key, "0") for key in ("damping", "friction"))
    if min(damping, friction) < 0:
        notes.add("Negative damping or friction is taken as zero", name)
    joint.damping[0], joint.frictionloss = max(damping, 0), max(friction, 0)

    lower, upper, effort, speed = (_limit(node.child("limit"), key) for key in VOCABULARY["limit"])
    if kind != "continuous" and lower < upper and min(-lower, upper) < BOUNDLESS:
        joint.range = max(lower, -BOUNDLESS), min(upper, BOUNDLESS)
        if kind == "revolute" and 40 < upper - lower <= 720:
            notes.add("The range looks like degrees, but is read as radians, as URDF demands", name)
    elif kind != "continuous":
        notes.add("The range is missing, empty or boundless, so the joint has no stops", name)
    if kind != "continuous" and node.all("safety_controller"):
        _add_soft_limits(spec, joint, node.child("safety_controller"), notes)
    if 0 < effort < BOUNDLESS:
        joint.actfrcrange = -effort, effort
    if 0 < speed < BOUNDLESS:
        spec.add_numeric(name=SPEED + name, data=[speed], size=1)
    elif not node.all("mimic"):
        notes.add("The speed limit is 0, missing or boundless, so there is none", name)


def _add_soft_limits(spec: mujoco.MjSpec, joint: mujoco.MjsJoint, node: Node, notes: Notes) -> None:
    hard = tuple(joint.range) if joint.range.any() else (-BOUNDLESS, BOUNDLESS)
    keys = zip(("soft_lower_limit", "soft_upper_limit"), hard, strict=True)
    low, high = np.clip(
        [_limit(node, key) if key in node.attrib else end for key, end in keys], *hard
    )
    if low < high and (low, high) != hard:
        spec.add_numeric(name=SOFT + joint.name, data=[low, high], size=2)
        notes.add(
            "A policy's position commands stay within the soft limits; the stops are the hard ones",
            f"{joint.name} {low:g} to {high:g}",
        )


def _check_floating(body: mujoco.MjsBody, node: Node) -> None:
    """A floating joint must free the whole robot: only empty frames may lie above it."""
    while (body := body.parent).name != "world":
        if body.joints or len(body.bodies) > 1:
            raise node.error(
                f"joint {node.word('name')!r} is floating, but is not the robot's first joint. "
                "Make it fixed, or remove the loose part."
            )


def _limit(limit: Node, key: str) -> float:
    """Unlike any other number, a limit may be infinite."""
    try:
        if abs(value := float(limit.get(key, ""))) >= BOUNDLESS:
            return value
    except ValueError:
        pass
    return limit.number(key, "0")


def _add_mimics(spec: mujoco.MjSpec, joints: dict[str, Node], notes: Notes) -> None:
    moving = [joint.name for joint in spec.joints if joint.type in (HINGE, SLIDE)]
    mimics = {n: joints[n].child("mimic") for n in moving if n in joints and joints[n].all("mimic")}
    for name, mimic in mimics.items():
        # A chain of mimics is tied straight to its first leader, which is stiffer.
        leader, offset, slope, seen = name, 0.0, 1.0, set()
        while leader in mimics:
            if leader in seen:
                raise mimic.error(f"joint {name!r} mimics a cycle of joints. Remove one <mimic>.")
            seen.add(leader)
            offset += slope * mimics[leader].number("offset", "0")
            slope *= mimics[leader].number("multiplier", "1")
            leader = mimics[leader].word("joint")
        if leader not in moving:
            notes.add("It mimics a joint that is fixed or absent, so it moves by itself", name)
            continue
        tie = spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, name1=name, name2=leader)
        tie.data[:5] = offset, slope, 0, 0, 0
        tie.solref, tie.solimp[:2] = (0.005, 1), (0.99, 0.999)  # gears, not rubber
        notes.add("Mimic joints follow their leaders, and take no commands", name)
