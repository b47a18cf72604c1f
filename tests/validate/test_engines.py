import copy
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from robots import ROD, example, example_world, from_text, touches

from realgap.core import inertia
from realgap.core.errors import InputError
from realgap.core.interface import Wiring
from realgap.core.policy import Policy
from realgap.core.program import op
from realgap.demo import EXAMPLES, ROBOTS
from realgap.env import Task
from realgap.env.environment import Environment, World
from realgap.export.onnx_step import onnx_step, to_onnx
from realgap.importers import open_model
from realgap.sim.contacts import colliding
from realgap.sim.ground import add_floor
from realgap.sim.population import Population
from realgap.sim.rig import Rig
from realgap.sim.simulator import Simulator
from realgap.sim.variation import between, scaled, shifted
from realgap.validate import engines
from realgap.validate.engines.gaps import unrepresented
from realgap.validate.engines.pairs import own_friction, pair_friction

pytest.importorskip("pydrake")

from pydrake.multibody.parsing import Parser
from pydrake.multibody.plant import MultibodyPlant

from realgap.validate.engines import open_loop, simulator
from realgap.validate.engines.layout import Layout
from realgap.validate.engines.simulator import DrakeSimulator
from realgap.validate.engines.twin import Twin
from realgap.validate.engines.wiring import model_faults

WIDE = {
    "body/*/mass": scaled(0.4),
    "body/*/shift_*": shifted(0.01),
    "body/*/length": scaled(0.1),
    "joint/*/armature": between(0, 0.03),
    "joint/*/damping": between(0, 0.5),
    "joint/*/cogging_sin": shifted(0.05),
    "motor/*/gain": scaled(0.3),
    "motor/*/yaw_scale": scaled(0.3),
    "base/payload": between(0, 0.1),
    "base/spin_drag": between(0, 1e-4),
    "world/gravity": scaled(0.2),
}
SHARED = {
    "robots/go1/go1.xml": {"control": "position", "kp": 35, "kd": 0.5},
    "robots/crazyflie/cf2x.urdf": {},
    "logs/double-pendulum/model.urdf": {"control": "torque"},
    "logs/so101-arm/model.xml": {},
    "logs/go2-legs/model.xml": {},
}
ARM = """<mujoco><compiler angle="radian"/>
<default><joint axis="0 1 0" damping="0.02" armature="0.002"/>
  <geom type="capsule" size="0.01" fromto="0 0 0 0.2 0 0" mass="0.2" contype="0" conaffinity="0"/>
</default>
<worldbody><site name="hook" pos="0.4 0 0"/>
  <body name="upper"><joint name="a" {a}/><geom/>
    <body name="lower" pos="0.2 0 0"><joint name="b" {b}/><geom/>
      <body name="hand" pos="0.2 0 0" euler="0 2 0"><joint name="c"/><geom/>
        <site name="end" pos="0.2 0 0"/></body></body></body>
</worldbody>{more}</mujoco>"""
TENDON = '<tendon><fixed name="cord" {}><joint joint="a" coef="1"/><joint joint="b" coef="2"/>'
TENDON += "</fixed></tendon>"


def arm(a="", b="", more=""):
    return from_text(ARM.format(a=a, b=b, more=more))


def loose_body(geom, option=""):
    body = f'<body name="thing" pos="0 0 0.05"><freejoint/><geom {geom} mass="1"/></body>'
    return from_text(f"<mujoco>{option}<worldbody>{body}</worldbody></mujoco>")


def idle_world(robot, spreads=WIDE):
    rig = Rig(robot)
    return World(Task(rig, None, None, {}, None), Population(rig.catalog, assumed=spreads))


def free_flight_error(world, count=4):
    expected, found = open_loop.accelerations(world, count, seed=0)
    assert np.abs(expected).max() > 1
    return np.abs(found - expected).max()


def travel(engine, rig, seconds, command=0.0, values=None, qpos=None, qvel=None, prepare=None):
    """The positions after each control step."""
    values = values or {}
    sim = engine(rig, list(values), 1, ())
    sim.set_parameters(np.array([list(values.values())]))
    qpos = sim.rig.home if qpos is None else qpos
    qvel = sim.qvel[0] * 0 if qvel is None else qvel
    sim.start(sim.everyone, np.array([qpos], float), np.array([qvel], float))
    if prepare:
        prepare(sim)
    path = []
    for _ in range(round(seconds / rig.robot.period)):
        sim.apply(np.full((1, len(sim.commands)), command))
        path.append(sim.qpos[0].copy())
    assert not sim.diverged().any()
    return np.array(path)


def both(*arguments, **options):
    return [travel(engine, *arguments, **options) for engine in (Simulator, DrakeSimulator)]


def brief(name, seconds=0.2):
    world = example_world(name)
    return replace(world, task=replace(world.task, seconds=seconds))


def untrained(interface):
    sizes = (len(interface.readings), len(interface.goals), interface.memory_size)
    seen = interface.look(*(np.zeros((1, size)) for size in sizes))["observation"].shape[1]
    weight = np.random.default_rng(0).normal(0, 0.02, (seen, len(interface.commands)))
    return Policy(interface, (op("dense", ["observation"], "action", weight=weight, bias=0.1),))


def with_model_changed(monkeypatch, change):
    def altered(model, *arguments):
        change(model := copy.copy(model))
        return Twin(model, *arguments)

    monkeypatch.setattr(simulator, "Twin", altered)


def summary(faults):
    return {(fault["kind"], fault["where"], fault["subject"]) for fault in faults}


@pytest.mark.parametrize("task", ROBOTS)
def test_free_flight_agrees_on_the_examples(task):
    # A cable's segments are so light that they accelerate a thousand times as hard as links.
    assert free_flight_error(example_world(task), 2) < (1e-4 if task == "rope" else 1e-6)
    assert free_flight_error(idle_world(example(task))) < 1e-6
    assert model_faults(example_world(task).task.rig) == []


@pytest.mark.parametrize("file", SHARED)
def test_free_flight_agrees_on_public_models(data, file):
    world = idle_world(open_model(data / file, **SHARED[file]))
    assert free_flight_error(world) < 1e-6
    assert model_faults(world.task.rig) == []


def test_free_flight_agrees_through_backlash():
    spreads = WIDE | {"joint/*/backlash": between(0, 0.002)}
    assert free_flight_error(idle_world(example("reach"), spreads)) < 1e-6


@settings(max_examples=15)
@given(
    st.lists(st.sampled_from(["", "hinge", "slide", "ball", "slide hinge"]), max_size=4),
    st.booleans(),
    st.integers(0, 1000),
)
def test_free_flight_agrees_on_any_tree(kinds, floating, seed):
    rng, text = np.random.default_rng(seed), ""

    def numbers(count, low=-0.3):
        return " ".join(map(str, rng.uniform(low, 0.3, count)))

    for joints in ["hinge", *kinds, "free" if floating else ""]:
        inside = "".join(
            f'<joint type="{kind}" axis="{numbers(3)}" pos="{numbers(3)}" damping="0.1" '
            f'ref="{numbers(1) if kind != "ball" else 0}" stiffness="1"/>'
            for kind in joints.split()
        )
        inside = "<freejoint/>" if joints == "free" else inside
        inside += f'<geom type="box" size="{numbers(3, 0.03)}" pos="{numbers(3)}"/>'
        text = f'<body pos="{numbers(3)}" quat="{numbers(4)}">{inside}{text}</body>'
    robot = from_text(f"<mujoco><worldbody>{text}</worldbody></mujoco>", control="torque")
    assert free_flight_error(idle_world(robot), 2) < 1e-6


def test_the_twin_is_the_robot_that_drake_reads_from_the_same_urdf():
    plant = MultibodyPlant(0)
    Parser(plant).AddModels(str(EXAMPLES / "pendulum.urdf"))
    plant.Finalize()
    twin = DrakeSimulator(Rig(example("swing-up")), (), 1, ()).twin(0, 0)
    found = []
    for own, context in ((plant, plant.CreateDefaultContext()), (twin.plant, twin.context)):
        own.SetPositions(context, [0.7, -1.9])
        found.append([*own.CalcMassMatrix(context), own.CalcGravityGeneralizedForces(context)])
    np.testing.assert_allclose(*found, atol=1e-9)


def test_a_row_of_parameters_reaches_drake():
    rig = Rig(from_text(ROD))
    body = inertia.pack(np.array(2.0), np.array([0.1, 0.02, -0.3]), np.diag([0.02, 0.03, 0.04]))
    names = [*(f"body/rod/{quantity}" for quantity in inertia.QUANTITIES), "joint/pivot/armature"]
    sim = DrakeSimulator(rig, names, 1, ())
    sim.set_parameters(np.array([[*body, 0.05]]))
    (now,) = sim.hold(np.zeros((1, 1)), np.zeros((1, 1)), np.ones((1, 1)))
    expected = (1 + 2 * 9.81 * 0.1) / (0.03 + 2 * (0.1**2 + 0.3**2) + 0.05)
    assert sim.twin(0, 0).acceleration(now) == pytest.approx([expected])


def test_dry_friction_holds_and_then_gives_way():
    rig, values = Rig(from_text(ROD)), {"joint/pivot/friction": 1.0, "world/gravity": 0.0}
    assert abs(travel(DrakeSimulator, rig, 0.4, 0.95, values)[-1, 0]) < 1e-3
    turned = travel(DrakeSimulator, rig, 0.4, 1.5, values)[-1, 0]
    assert turned == pytest.approx(0.5 / 0.05 * 0.4**2 / 2, rel=0.03)


@pytest.mark.parametrize(
    "values",
    [
        {"joint/shoulder/motor_friction": 0.5, "joint/shoulder/friction": 0.0},
        {"joint/elbow/backlash": 0.05},
        {"motor/shoulder/max_effort": 0.6, "motor/elbow/delay": 0.05},
    ],
)
def test_the_drives_effects_act_in_drake(values):
    rig = Rig(example("reach"))
    (expected, found), plain = both(rig, 0.3, 0.2, values), travel(Simulator, rig, 0.3, 0.2)
    joints = rig.with_gaps(list(values)).qpos
    assert np.abs(found - expected).max() < 0.1 * np.abs(expected[:, joints] - plain).max()


@pytest.mark.parametrize(
    "parts",
    [
        {"a": 'range="-0.2 0.5" ref="0.1"'},
        {"b": 'stiffness="0.5" springref="0.3"'},
        {"b": 'type="ball" armature="0"'},
        {"more": '<equality><joint joint1="b" joint2="a" polycoef="0 -1.5 0 0 0"/></equality>'},
        {"more": '<equality><connect body1="hand" anchor="0.2 0 0"/></equality>'},
        {"more": '<equality><weld body1="upper" body2="lower" anchor="0.1 0 0"/></equality>'},
        {"more": TENDON.format("") + '<actuator><position tendon="cord" kp="2"/></actuator>'},
    ],
    ids=["stop", "spring", "ball", "mimic", "loop", "weld", "tendon"],
)
def test_a_mechanism_moves_alike(parts):
    stiff = {key: text.replace("/></eq", ' solref="0.01 1"/></eq') for key, text in parts.items()}
    expected, found = both(Rig(arm(**stiff)), 0.3)
    plain = travel(Simulator, Rig(arm()), 0.3)
    assert np.abs(found - expected)[-1].max() < 0.1 * np.abs(expected[:, :3] - plain)[-1].max()


def test_a_tie_that_a_task_undoes_lets_go():
    def release(sim):
        sim.apply(np.zeros((1, len(sim.commands))))
        assert abs(sim.qpos[0, 0]) < 1e-3
        sim.batch.eq_active[:] = 0

    rig = Rig(arm(more='<equality><weld body1="upper"/></equality>'))
    assert travel(DrakeSimulator, rig, 0.2, prepare=release)[-1, 0] > 0.3


def test_a_force_from_outside_acts_in_drake():
    def push(sim):
        sim.batch.xfrc_applied[0, 1] = [2, 0, 9.81, 0, 0, 0]

    path = travel(DrakeSimulator, Rig(loose_body('size="0.05"')), 0.4, prepare=push)
    assert path[-1, :3] - [0, 0, 0.05] == pytest.approx([0.16, 0, 0], abs=0.003)


@pytest.mark.parametrize("friction", [0.3, 0.8])
@pytest.mark.parametrize(
    "geom", ['type="box" size="0.1 0.1 0.02"', 'type="cylinder" size="0.1 0.02"']
)
def test_a_body_slides_as_far_as_the_floors_friction_says(geom, friction):
    rig = Rig(loose_body(f'{geom} friction="2"'), scene=add_floor)
    path = travel(DrakeSimulator, rig, 0.5, 0, {"floor/friction": friction}, qvel=np.eye(6)[0])
    assert path[-1, 0] == pytest.approx(1 / (2 * friction * 9.81), rel=0.1)
    assert path[-1, 2] == pytest.approx(0.02, abs=0.002)


@pytest.mark.parametrize(("squeeze", "held"), [(2.0, True), (0.2, False)])
def test_fingers_hold_a_cube_only_if_friction_can_carry_it(squeeze, held):
    fingers = "".join(
        f'<body pos="{0.025 * side} 0 0"><geom type="box" size="0.005 0.01 0.01" mass="0.05"/>'
        f'<joint type="slide" axis="{-side} 0 0" damping="2"/></body>'
        for side in (-1, 1)
    )
    model = f"<mujoco><worldbody><body>{fingers}</body></worldbody></mujoco>"

    def add_cube(spec):
        cube = spec.worldbody.add_body()
        cube.add_freejoint()
        cube.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=[0.02] * 3, mass=0.1)

    rig = Rig(from_text(model, control="torque", base="fixed"), scene=add_cube)
    assert (travel(DrakeSimulator, rig, 0.2, squeeze)[-1, 4] > -0.002) == held


def test_a_fine_mesh_keeps_its_size_as_a_hull():
    points = np.random.default_rng(0).standard_normal((500, 3))
    points *= [0.1, 0.1, 0.03] / np.linalg.norm(points, axis=1, keepdims=True)
    asset = f'<asset><mesh name="pebble" vertex="{" ".join(map(str, points.ravel()))}"/></asset>'
    rig = Rig(loose_body('type="mesh" mesh="pebble"', asset), scene=add_floor)
    assert travel(DrakeSimulator, rig, 0.2)[-1, 2] == pytest.approx(0.03, abs=0.003)
    assert any("hulls" in gap["what"] for gap in unrepresented(rig, rig.model))


def test_a_body_rests_on_rough_ground_wherever_it_is():
    rig = Rig(loose_body('type="box" size="0.3 0.3 0.02"'), scene=lambda s: add_floor(s, True))

    def move(sim):  # far from where its twin was first built
        sim.apply(np.zeros((1, 0)))
        sim.qpos[0, :2] = 7.3, -4.1

    start = [0, 0, 0.13, 1, 0, 0, 0]
    expected, found = both(rig, 0.4, 0, {"floor/roughness": 0.09}, start, prepare=move)
    assert expected[-1, 2] > 0.08
    assert found[-1, :3] == pytest.approx(expected[-1, :3], abs=0.005)


@pytest.mark.parametrize(
    "wheel", ["<geom/>", '<geom type="cylinder" size="0.06 0.02" zaxis="0 1 0"/>']
)
def test_a_rover_drives_on_wheels_and_slides_on_casters(wheel):
    rig = Rig(
        from_text((EXAMPLES / "rover.xml").read_text().replace("<geom/>", wheel)), None, add_floor
    )
    expected, found = both(rig, 0.8, 10.0)
    assert expected[-1, 0] > 0.3
    assert found[-1, :3] == pytest.approx(expected[-1, :3], abs=0.02)


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 4), min_size=2, max_size=6), st.booleans())
def test_the_pairs_that_collide_are_mujocos(parts, exclude):
    spec = mujoco.MjSpec()
    bodies = [spec.worldbody]
    spec.worldbody.add_geom(size=[1, 0, 0])
    for k, (parent, joint, contype, conaffinity) in enumerate(parts):
        bodies.append(bodies[parent % len(bodies)].add_body(name=f"b{k}", pos=[0.01, 0.01 * k, 0]))
        bodies[-1].add_geom(size=[1, 0, 0], contype=contype, conaffinity=conaffinity)
        if joint:
            bodies[-1].add_joint()
    if exclude:
        spec.add_exclude(bodyname1=bodies[-1].name, bodyname2="b0")
    data = mujoco.MjData(model := spec.compile())
    mujoco.mj_forward(model, data)
    touching = {tuple(sorted(pair)) for pair in data.contact.geom.tolist()}
    assert set(map(tuple, np.argwhere(np.triu(colliding(model))).tolist())) == touching


def test_what_drake_lacks_is_named():
    def listed(rig):
        return {(g["treatment"], *g["names"]) for g in unrepresented(rig, rig.model)}

    assert listed(Rig(arm())) == set()
    curved = '<equality><joint name="cam" joint1="c" joint2="a" polycoef="0 1 1 0 0"/></equality>'
    more = curved + TENDON.format('range="-1 1"')
    more += '<actuator><motor name="winch" tendon="cord"/></actuator>'
    assert listed(Rig(arm(b='stiffness="1"', more=more))) == {
        ("computed by MuJoCo", "winch"),
        ("computed by MuJoCo", "b"),
        ("approximated", "cam"),
        ("left out", "cord"),
    }
    ball = loose_body('size="0.05" condim="6" priority="500"')
    assert ("left out", "thing") in listed(Rig(ball, scene=add_floor))


@pytest.mark.parametrize("task", ROBOTS)
def test_every_task_runs_through_its_exported_step(task):
    world = brief(task)
    policy, calls = untrained(world.task.interface), []
    step = onnx_step(to_onnx(policy))
    result = engines.cross_check(world, policy, 2, 0, lambda *call: calls.append(call[1]), step)
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    assert (result["outcome"], result["wiring"], result["step"]) == ("agrees", [], "exported")
    assert result["diverged"] == {"mujoco": 0, "drake": 0}
    assert result["open_loop"]["gap"][0] == 0
    assert 0 < result["open_loop"]["gap"][-1] < 0.25 * result["open_loop"]["motion"][-1]
    assert calls == sorted(calls) and calls[-1] == 1


def test_drakes_own_contacts_tell_a_task_what_touches_what():
    env = Environment(example_world("insert"), 1, 0, simulator=DrakeSimulator)
    sim, peg = env.sim, env.sim.rig.object_qpos
    height = sim.qpos[0, peg[2]] - env.state.site("tip")[0, 2]
    for _ in range(8):
        env.step(0 * env.state.action)
    left, right, table, hole = touches(sim)[0]
    assert left > 2 and left == pytest.approx(right, rel=0.1) and table == hole == 0
    assert sim.qpos[0, peg[2]] - env.state.site("tip")[0, 2] == pytest.approx(height, abs=0.002)

    env = Environment(example_world("lift"), 1, 0, simulator=DrakeSimulator)
    for _ in range(8):
        env.step(-np.eye(len(env.sim.commands), dtype=np.float32)[-1:])
    weight = env.sim.values["object/mass"][0, 0] * env.sim.values["world/gravity"][0, 0]
    np.testing.assert_allclose(touches(env.sim)[0], [0, 0, weight], rtol=0.05)


def test_a_peg_has_each_of_its_two_frictions_in_drake():
    model = Environment(example_world("insert"), 1, 0).sim.batch.get_model(0)
    own, stated = own_friction(model, colliding(model)), pair_friction(model)
    peg, wall, pad = (model.geom(f"realgap/{name}").id for name in ("object", "hole0", "pad0"))
    assert stated[peg, wall] < 0.7 * stated[peg, pad]
    for other in (wall, pad):
        assert 2 / (1 / own[peg] + 1 / own[other]) == pytest.approx(stated[peg, other])


def test_a_step_with_a_camera_is_given_each_engines_own_picture(monkeypatch):
    def picture(sim, ids=None):
        return np.full((1, 2, 2, 1), isinstance(sim, DrakeSimulator), np.float32)

    def step(*given):
        shown.append(given[3].max())
        return policy.step(*given)

    monkeypatch.setattr(Simulator, "image", picture)
    world, shown = brief("reach", 0.04), []
    policy = untrained(world.task.interface)
    policy = replace(policy, interface=replace(policy.interface, image=(2, 2, 1)))
    assert engines.cross_check(world, policy, 1, step=step)["wiring"] == []
    assert shown[:4] == [0, 0, 1, 1]


def test_swapped_joints_are_a_wiring_fault(monkeypatch):
    def crossed(self, model, joints, plain=Layout.__init__):
        plain(self, model, [joints[0], joints[2], joints[1], joints[3]])

    monkeypatch.setattr(Layout, "__init__", crossed)
    world = brief("reach")
    result = engines.cross_check(world, untrained(world.task.interface), 1)
    assert result["outcome"] == "wiring" and "shoulder acts as elbow" in result["conclusion"]
    assert summary(result["wiring"]) == {("swap", "joint", "shoulder"), ("swap", "joint", "elbow")}


def test_a_reversed_knee_is_a_wiring_fault_even_on_a_heavier_robot(monkeypatch):
    def change(model):
        model.joint("back_left_knee").axis *= -1
        model.body_mass *= 1.5

    with_model_changed(monkeypatch, change)
    assert summary(model_faults(Rig(example("walk")))) == {("sign", "joint", "back_left_knee")}


def test_swapped_rotors_are_a_wiring_fault(monkeypatch):
    monkeypatch.setattr(
        simulator, "Twin", lambda m, r, *rest: Twin(m, [r[2], r[1], r[0], r[3]], *rest)
    )
    faults = summary(model_faults(Rig(example("fly"))))
    assert faults == {("swap", "command", "rotor0"), ("swap", "command", "rotor2")}


@pytest.mark.parametrize("field", ["body_mass", "dof_armature", "body_pos"])
def test_another_mass_or_length_is_physics_and_not_wiring(monkeypatch, field):
    with_model_changed(monkeypatch, lambda model: getattr(model, field)[2:].__imul__(1.3))
    world = brief("reach", 0.06)
    result = engines.cross_check(world, untrained(world.task.interface), 1)
    assert (result["outcome"], result["wiring"]) == ("physics", [])
    assert result["acceleration_error"] > 0.1 and "free-flight" in result["conclusion"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("readings", "swaps shoulder and wrist in its readings."),
        ("commands", "reverses elbow in its commands."),
        ("stale", "differ from the policy's"),
    ],
)
def test_a_miswired_step_is_explained(fault, message):
    world = brief("reach", 0.1)
    policy = untrained(world.task.interface)
    names, twins = policy.interface.readings, {"shoulder": "wrist", "wrist": "shoulder"}
    parts = [name.split(".") for name in names]
    order = [names.index(f"{twins.get(joint, joint)}.{quantity}") for joint, quantity in parts]

    def step(readings, goal, memory):
        readings = readings[:, order] if fault == "readings" else readings
        command, memory = policy.step(readings, goal, memory)
        return command * {"commands": [1, 1, -1, 1], "stale": 0.9}.get(fault, 1), memory

    result = engines.cross_check(world, policy, 2, step=step)
    assert result["outcome"] == "wiring" and message in result["conclusion"]


def coasting(rolling_friction, good):
    """A ball with a useless motor, which is rolled along the floor."""
    ball = f"""<mujoco><worldbody><body name="ball" pos="0 0 0.05"><freejoint/>
      <geom size="0.05" mass="1" condim="6" priority="500" friction="1 0 {rolling_friction}"/>
      <body><joint name="core"/><geom size="0.01" contype="0" conaffinity="0"/></body>
    </body></worldbody><actuator><motor joint="core" ctrlrange="-1 1"/></actuator></mujoco>"""
    rig = Rig(from_text(ball), scene=add_floor)
    wires = Wiring(rig.channels, (), ["core.command"], rig.robot.period)
    interface = wires.finish([wires.read(["core.position"])], wires.scale("applied", 0), -1, 1)

    def start(state, ids):
        qpos, qvel = state.poses(ids)
        qvel[:, 0] = state.rng.uniform(0.4, 0.6, len(ids))
        state.sim.start(ids, qpos, qvel)

    speed = {"speed, m/s": lambda state: state.sim.qvel[:, 0]}
    task = Task(rig, interface, start, {}, good, hold=0, seconds=0.4, metrics=speed)
    return World(task, Population(rig.catalog)), untrained(interface)


def test_success_that_hangs_on_one_engines_contact_is_caught():
    result = engines.cross_check(*coasting(0.02, lambda state: state.sim.qvel[:, 0] < 0.15), 6)
    assert result["successes"] == result["only"] == {"mujoco": 6, "drake": 0}
    assert result["p_value"] == pytest.approx(2 / 2**6)
    assert result["outcome"] == "physics" and "rolling" in result["conclusion"]


def test_a_metric_that_differs_is_caught_though_all_succeed():
    result = engines.cross_check(*coasting(0.02, lambda state: state.step > 0), 3)
    assert result["outcome"] == "physics" and "speed, m/s at" in result["conclusion"]


def test_the_same_robots_succeed_in_both_engines():
    result = engines.cross_check(*coasting(0, lambda state: state.sim.qvel[:, 0] < 0.36), 6)
    assert 0 < result["successes"]["drake"] < 6
    assert (result["outcome"], result["only"]) == ("agrees", {"mujoco": 0, "drake": 0})


def test_a_solver_that_fails_is_counted(monkeypatch):
    def fail(self, now):
        raise RuntimeError("no convergence")

    monkeypatch.setattr(Twin, "step", fail)
    result = engines.cross_check(*coasting(0, lambda state: state.step > 0), 2)
    assert result["diverged"] == result["failures"] == {"mujoco": 0, "drake": 2}
    assert result["outcome"] == "inconclusive" and "no convergence" in result["conclusion"]


def test_no_trials_is_bad_input():
    with pytest.raises(InputError, match="at least one trial"):
        engines.cross_check(None, None, 0)


def test_without_drake_the_package_imports_and_names_the_extra():
    script = """
import sys
sys.modules["pydrake"] = None
from realgap.validate import engines
assert not engines.available()
engines.cross_check(None, None)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "InputError" in done.stderr and 'pip install ".[drake]"' in done.stderr
    assert engines.available()


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_drake_opens_no_socket():
    def sockets():
        return {path.name for path in Path("/proc/self/fd").iterdir() if path.is_socket()}

    before, during = sockets(), set()
    world = coasting(0, lambda state: state.step > 0)
    engines.cross_check(*world, 1, progress=lambda *call: during.update(sockets()))
    assert during <= before
