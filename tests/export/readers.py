"""An exported robot as Drake and OpenUSD read it, compared with MuJoCo's robot.xml."""

import json

import mujoco
import numpy as np
from pxr import Usd, UsdGeom, UsdPhysics
from pydrake import geometry
from pydrake.common.eigen_geometry import Quaternion
from pydrake.math import RigidTransform, RollPitchYaw, RotationMatrix
from pydrake.multibody import tree
from pydrake.multibody.parsing import Parser
from pydrake.multibody.plant import CoulombFriction
from pydrake.planning import RobotDiagramBuilder

from realgap.sim.contacts import extent, solid

FAR = 1e4  # m: from there, the distance to a shape tells how far it reaches


def opened(file):
    """A Drake diagram. USD is read by its own library, and its numbers are handed to Drake."""
    builder = RobotDiagramBuilder(0.0)
    if file.suffix == ".usda":
        _from_usd(Usd.Stage.Open(str(file)), builder.plant())
    else:
        Parser(builder.plant()).AddModels(str(file))
    return builder.Build()


def pose(position, quat):
    wxyz = np.array([quat.GetReal(), *quat.GetImaginary()])
    return RigidTransform(Quaternion(wxyz / np.linalg.norm(wxyz)), np.array(position, float))


def placed(prim):
    matrix = UsdGeom.Xformable(prim).GetLocalTransformation().RemoveScaleShear()
    return pose(matrix.ExtractTranslation(), matrix.ExtractRotationQuat())


def ends_of(joint):
    return [
        pose(joint.GetLocalPos0Attr().Get(), joint.GetLocalRot0Attr().Get()),
        pose(joint.GetLocalPos1Attr().Get(), joint.GetLocalRot1Attr().Get()),
    ]


def _from_usd(stage, plant):
    robot, bodies, starts = plant.AddModelInstance("robot"), {}, {None: RigidTransform()}
    for prim in filter(lambda p: p.HasAPI(UsdPhysics.RigidBodyAPI), stage.Traverse()):
        mass = UsdPhysics.MassAPI(prim)
        axes = pose([0, 0, 0], mass.GetPrincipalAxesAttr().Get()).rotation()
        central = tree.RotationalInertia(*mass.GetDiagonalInertiaAttr().Get()).ReExpress(axes)
        values = mass.GetMassAttr().Get(), np.array(mass.GetCenterOfMassAttr().Get()), central
        inertia = tree.SpatialInertia.MakeFromCentralInertia(*values)
        body = bodies[prim.GetPath()] = plant.AddRigidBody(prim.GetName(), robot, inertia)
        starts[prim.GetPath()] = placed(prim)
        for part in prim.GetChildren():
            if part.HasAPI(UsdPhysics.CollisionAPI):
                surface = part.GetName(), CoulombFriction(1, 1)
                plant.RegisterCollisionGeometry(body, placed(part), _shape(part), *surface)
            elif part.GetTypeName() == "Xform":
                plant.AddFrame(tree.FixedOffsetFrame(part.GetName(), body, placed(part)))
    for prim in filter(lambda p: p.IsA(UsdPhysics.Joint), stage.Traverse()):
        joint, name = UsdPhysics.Joint(prim), prim.GetName()
        if joint.GetExcludeFromArticulationAttr().Get():
            continue
        paths = [(r.GetTargets() or [None])[0] for r in (joint.GetBody0Rel(), joint.GetBody1Rel())]
        first, second = (
            starts[path] @ end for path, end in zip(paths, ends_of(joint), strict=True)
        )
        assert first.IsNearlyEqualTo(second, 1e-5), f"{name} is apart as the stage opens"
        frames = [
            plant.AddFrame(tree.FixedOffsetFrame(f"{name} {k}", body, end))
            for k, (path, end) in enumerate(zip(paths, ends_of(joint), strict=True))
            for body in [bodies.get(path, plant.world_body())]
        ]
        if prim.IsA(UsdPhysics.FixedJoint):
            plant.AddJoint(tree.WeldJoint(name, *frames, RigidTransform()))
        elif prim.IsA(UsdPhysics.SphericalJoint):
            plant.AddJoint(tree.BallRpyJoint(name, *frames))
        else:
            kind = tree.RevoluteJoint if prim.IsA(UsdPhysics.RevoluteJoint) else tree.PrismaticJoint
            axis = np.eye(3)["XYZ".index(prim.GetAttribute("physics:axis").Get())]
            motor = plant.AddJointActuator(name, plant.AddJoint(kind(name, *frames, axis)))
            motor.set_default_rotor_inertia(prim.GetAttribute("physxJoint:armature").Get())


def _shape(prim):
    def value(name):
        return prim.GetAttribute(name).Get()

    match prim.GetTypeName():
        case "Mesh":
            return geometry.Convex(np.array(value("points"), float).T, prim.GetName())
        case "Cube":
            return geometry.Box(value("size") * np.array(value("xformOp:scale")))
        case "Sphere":
            return geometry.Sphere(value("radius"))
        case kind:
            assert value("axis") == "Z"
            return getattr(geometry, kind)(value("radius"), value("height"))


def differences(file, seed=0, poses=2, diagram=None):
    """The largest, at random poses: in frames, in the mass matrix and gravity, and in shapes.

    Frames and shapes are in m or rad. The others are relative, by the mass matrix's diagonal.
    """
    model, rng = (
        mujoco.MjModel.from_xml_path(str(file.with_suffix(".xml"))),
        np.random.default_rng(seed),
    )
    renamed = json.loads((file.parent / "formats.json").read_bytes())["files"][file.name]["renamed"]
    diagram, data, worst = diagram or opened(file), mujoco.MjData(model), np.zeros(4)
    plant, root = diagram.plant(), diagram.CreateDefaultContext()
    context, world = plant.GetMyContextFromRoot(root), plant.world_frame()
    names = {
        b: renamed["links"].get(name := model.body(b).name, name) for b in range(1, model.nbody)
    }
    frames = {b: plant.GetFrameByName(n) for b, n in names.items() if plant.HasFrameNamed(n)}
    dofs = np.flatnonzero(np.isin(model.dof_bodyid, list(frames)))
    pins = file.read_text("utf-8").count("_pin</child>")  # each a ball joint that closes a loop
    assert len(dofs) == plant.num_velocities() - 3 * pins
    for _ in range(poses):
        mujoco.mj_integratePos(model, data.qpos, rng.uniform(-0.7, 0.7, model.nv), 1)
        mujoco.mj_forward(model, data)
        for joint in map(model.joint, np.unique(model.dof_jntid[dofs])):
            _set(plant, context, frames[joint.bodyid[0]], joint, data, renamed["joints"])
        ours, theirs, apart = [], [], []
        for b, frame in frames.items():
            place = np.column_stack([data.xmat[b].reshape(3, 3), data.xpos[b]])
            apart.append(np.abs(frame.CalcPoseInWorld(context).GetAsMatrix34() - place).max())
            mujoco.mj_jacBody(model, data, (own := np.zeros((6, model.nv)))[3:], own[:3], b)
            ours.append(own[:, dofs])
            by = tree.JacobianWrtVariable.kV, frame, np.zeros(3), world, world
            theirs.append(plant.CalcJacobianSpatialVelocity(context, *by))
        # Each engine has its own coordinates for a ball and a base. This turns ours into Drake's.
        change = np.linalg.lstsq(np.vstack(theirs), np.vstack(ours))[0]
        mujoco.mj_fullM(model, data, whole := np.zeros((model.nv, model.nv)))
        mass = whole[np.ix_(dofs, dofs)]
        scale = np.sqrt(np.diag(mass))
        matrix = (change.T @ plant.CalcMassMatrix(context) @ change - mass) / np.outer(scale, scale)
        weight = change.T @ plant.CalcGravityGeneralizedForces(context) + data.qfrc_bias[dofs]
        weight /= scale * 9.81 * np.sqrt(model.body_mass.sum())
        reach = _reach(diagram, root, model, data, frames, rng.normal(size=3))
        worst = np.maximum(worst, [max(apart), np.abs(matrix).max(), np.abs(weight).max(), reach])
    return dict(zip(("frames", "mass", "gravity", "shapes"), worst.tolist(), strict=True))


def _set(plant, context, frame, joint, data, renamed):
    qpos, name = data.joint(joint.id).qpos, renamed.get(joint.name, joint.name)
    if len(qpos) == 7:
        plant.SetFreeBodyPose(context, frame.body(), RigidTransform(Quaternion(qpos[3:]), qpos[:3]))
    elif len(qpos) == 1:
        _move(plant, context, name, qpos[0])
    elif plant.HasJointNamed(name):
        plant.GetJointByName(name).set_angles(context, RollPitchYaw(Quaternion(qpos)).vector())
    else:  # Three hinges, each about an axis that the one before has turned.
        backwards = -RollPitchYaw(RotationMatrix(Quaternion(qpos)).inverse()).vector()
        for axis, angle in zip("xyz", backwards, strict=True):
            _move(plant, context, f"{name}_{axis}", angle)


def _move(plant, context, name, position):
    positions = plant.GetPositions(context)
    positions[plant.GetJointByName(name).position_start()] = position
    plant.SetPositions(context, positions)


def _reach(diagram, root, model, data, frames, direction):
    """How far the solids of each moving link reach along a direction, in one and the other."""
    graph, direction = diagram.scene_graph(), direction / np.linalg.norm(direction)
    query = graph.get_query_output_port().Eval(graph.GetMyContextFromRoot(root))
    found = {d.id_G: FAR - d.distance for d in query.ComputeSignedDistanceToPoint(FAR * direction)}
    errors = [0]
    for link in set(model.body_weldid[list(frames)]) - {0}:
        geoms = np.flatnonzero(solid(model) & (model.body_weldid[model.geom_bodyid] == link))
        parts = [frame.body() for b, frame in frames.items() if model.body_weldid[b] == link]
        theirs = [
            found[g] for part in parts for g in diagram.plant().GetCollisionGeometriesForBody(part)
        ]
        ours = [extent(model, data, g, direction) for g in geoms]
        errors.append(abs(max(theirs, default=-FAR) - max(ours, default=-FAR)))
    return max(errors)
