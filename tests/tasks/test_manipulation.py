"""Grippers of every build, tool-space motion, and the contacts of `lift` and `insert`."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest
from robots import example, example_world, from_text, touches

import realgap
from realgap.core.drives import drives
from realgap.core.errors import InputError
from realgap.core.program import run
from realgap.env import ControlStep, Scene, concat
from realgap.env import kinematics as tool
from realgap.env.arm import arm, compliance
from realgap.env.environment import Environment, World
from realgap.env.settings import TaskSettings
from realgap.importers import open_model
from realgap.sim import objects
from realgap.sim.population import Population
from realgap.sim.rig import OBJECT
from realgap.sim.variation import Spread
from realgap.tasks.catalog import make_task
from realgap.tasks.manipulation import insert


def link(name, pos, joint, inner, mass=0.3):
    return (
        f'<body name="{name}" pos="{pos}"><joint name="{name}" {joint}/>'
        f'<inertial pos="0 0 0.03" mass="{mass}" diaginertia="1e-3 1e-3 1e-3"/>{inner}</body>'
    )


def machine(links, fingers, motors="", further=""):
    """Links are (position, joint). Every joint but the fingers' gets a servo."""
    body = fingers
    for k, (pos, joint) in reversed(list(enumerate(links))):
        body = link(f"j{k}", pos, joint, body)
    gains = [(3000, 150) if "slide" in joint else (300, 15) for _, joint in links]
    servos = "".join(
        f'<position joint="j{k}" kp="{kp}" kv="{kv}" inheritrange="1"/>'
        for k, (kp, kv) in enumerate(gains)
    )
    return (
        '<mujoco><compiler angle="radian"/>'
        '<default><joint range="-2.8 2.8" armature="0.05" damping="1"/></default>'
        f"<worldbody>{body}</worldbody><actuator>{servos}{motors}</actuator>{further}</mujoco>"
    )


Y, Z = 'axis="0 1 0"', 'axis="0 0 1"'
SEVEN = [("0 0 0.1", Z), ("0 0 0.1", Y), ("0 0 0.15", Z), ("0 0 0.15", Y)]
SEVEN += [("0 0 0.15", Z), ("0 0 0.12", Y), ("0 0 0.05", Z)]
SLIDE = 'type="slide" damping="20" armature="0.2"'
GANTRY = [
    ("0 0 0.3", f'{SLIDE} axis="1 0 0" range="0 0.4"'),
    ("0 0 0", f'{SLIDE} axis="0 1 0" range="-0.2 0.2"'),
    ('0 0 0" euler="3.14159265 0 0', f'{SLIDE} {Z} range="0 0.25"'),
]
SLIDING = link("a", "0 0 0.05", f'{SLIDE} {Y} range="0 0.04"', "", 0.02)
MACHINES = {
    "seven joints, fingers on a tendon": machine(
        SEVEN,
        SLIDING + link("b", "0 0 0.05", f'{SLIDE} axis="0 -1 0" range="0 0.04"', "", 0.02),
        '<general name="grip" tendon="both" ctrlrange="0 255" biastype="affine" '
        'gainprm="0.31" biasprm="0 -2000 -10"/>',
        '<tendon><fixed name="both"><joint joint="a" coef="0.5"/><joint joint="b" coef="0.5"/>'
        '</fixed></tendon><equality><joint joint1="a" joint2="b" solref="0.01 1"/></equality>',
    ),
    "a gantry, fingers with opposite signs": machine(
        GANTRY,
        SLIDING + link("b", "0 0 0.05", f'{SLIDE} {Y} range="-0.04 0"', "", 0.02),
        "".join(f'<position joint="{j}" kp="800" inheritrange="1"/>' for j in "ab"),
    ),
}


def world_of(task, **fixed):
    chosen = {name.replace("_", "/", 1): Spread(value=value) for name, value in fixed.items()}
    robots = Population(task.rig.catalog, assumed=task.assumed, varied=task.varied, chosen=chosen)
    return World(task, robots)


def tool_point(env):
    return env.sim.batch.site_xpos[:, env.sim.rig.model.site("realgap/tip").id]


def place(env):
    return env.sim.qpos[:, env.sim.rig.object_qpos[:3]]


def lifted(world, count=6, let_go=False):
    """Over the object, down, shut, and up."""
    env = Environment(world, count, 0)
    for step in range(env.length):
        aim = place(env) + np.array([0, 0, 0.05 * (step < 25)])
        if step > 62:
            aim = np.column_stack([tool_point(env)[:, :2], np.full(count, 0.1)])
        action = np.zeros_like(env.state.action)
        action[:, :3] = np.clip(25 * (aim - tool_point(env)), -1, 1)
        action[:, -1] = 1 if 52 < step < (110 if let_go else env.length) else -1
        outcome = env.step(action)
    return outcome.success, env


def test_tool_space_steps_are_damped_least_squares_on_mujocos_jacobian():
    rng = np.random.default_rng(0)
    for text in MACHINES.values():
        rig = make_task(from_text(text), TaskSettings(name="lift")).rig
        scene = Scene(rig.robot, ground=rig.scene)
        step, site = ControlStep(scene, "xyz"), rig.model.site("realgap/tip").id
        own = tool.Tool(step, "tip", step.read([f"{j.name}.position" for j in rig.robot.joints]))
        preferred = rng.normal(0, 0.01, count := len(own.joints))
        steps = own.joint_steps(step.goal, 0.1, step.constant(preferred))
        interface = step.finish(concat(own.point, steps), step.action)
        data, (moves, turns) = mujoco.MjData(rig.model), np.zeros((2, 3, rig.model.nv))
        low, high = np.array([joint.range for joint in rig.robot.joints]).T
        for shift in rng.normal(0, 0.005, (10, 3)):
            data.qpos[rig.qpos] = position = low + (high - low) * rng.uniform(0.1, 0.9, len(low))
            mujoco.mj_forward(rig.model, data)
            mujoco.mj_jacSite(rig.model, data, moves, turns, site)
            pointing = data.site_xmat[site][2::3]
            rows = np.vstack([moves, tool.UPRIGHT * np.cross(turns.T, pointing).T])[:, :count]
            rows = np.vstack([rows, tool.DAMPING * np.eye(count)])
            tilt = 0.1 * tool.UPRIGHT * ([0, 0, -1] - pointing)
            best = np.linalg.lstsq(rows, [*shift, *tilt, *tool.DAMPING * preferred])[0]
            seen = interface.look(position[None], shift[None], np.zeros((1, 9)))["observation"]
            np.testing.assert_allclose(seen[0], [*data.site_xpos[site], *best], atol=1e-4)


def test_the_so101_gets_pads_and_lifts_with_its_one_moving_jaw(data):
    task = make_task(
        open_model(data / "logs/so101-arm/model.xml", rate=25), TaskSettings(name="lift")
    )
    assert list(task.grip) == ["gripper"] and lifted(world_of(task))[0].mean() > 0.8


@pytest.mark.parametrize(("timestep", "pads"), [(None, True), (0.001, True), (None, False)])
def test_a_grasp_is_contact_alone_at_any_time_step(timestep, pads):
    world = world_of(make_task(example("lift"), TaskSettings(name="lift", pads=pads), timestep))
    success, env = lifted(world, 4)
    assert success.all() and mujoco.mjtEq.mjEQ_WELD not in env.sim.rig.model.eq_type
    success, env = lifted(world, 4, let_go=True)
    assert not success.any() and place(env)[:, 2].max() < 0.04


def test_an_object_slips_when_coulomb_says_so():
    task, mass = example_world("lift").task, 0.3
    shape = {"object_shape": objects.BOX, "object_width": 0.025, "object_mass": mass}
    _, env = lifted(world_of(task, **shape, object_friction=1.0), 4)
    least = mass * 9.81 / touches(env.sim)[:, :2].sum(axis=1).mean()
    assert lifted(world_of(task, **shape, object_friction=2 * least), 4)[0].all()
    assert not lifted(world_of(task, **shape, object_friction=0.7 * least), 4)[0].any()


@pytest.mark.parametrize("shape", range(len(objects.SHAPES)))
def test_each_shape_has_mujocos_own_inertia_and_rests_with_its_weight(shape):
    world = world_of(example_world("lift").task, object_shape=shape, object_height=1.5)
    env = Environment(world, 1, 0)
    field, rig, before = env.sim.batch.expand, env.sim.rig, place(env).copy()
    size, mass = field("geom_size")[0, rig.model.geom(OBJECT).id], field("body_mass")[0, rig.object]
    geom = f'<geom type="{objects.SHAPES[shape]}" size="{" ".join(map(str, size))}" mass="{mass}"/>'
    own = mujoco.MjModel.from_xml_string(
        f"<mujoco><worldbody><body>{geom}</body></worldbody></mujoco>"
    )
    np.testing.assert_allclose(field("body_inertia")[0, rig.object], own.body_inertia[1], rtol=1e-4)
    for _ in range(8):
        env.step(np.zeros_like(env.state.action))
    assert abs(place(env) - before)[0, 2] < 3e-4
    assert touches(env.sim)[0, 2] == pytest.approx(9.81 * mass, rel=0.02)


def test_shapes_that_test_generalisation_are_never_trained_on():
    world = example_world("lift")
    trained, unseen = (
        set(Environment(each, 40, 0).sim.values["object/shape"].astype(int).ravel())
        for each in (world, world.harder("shapes never trained on"))
    )
    assert (trained, unseen) == ({0, 1, 2}, {3, 4})


def test_the_hole_is_nowhere_a_millimetre_wider_than_the_peg():
    env = Environment(example_world("insert"), 16, 0)
    model, field = mujoco.MjModel.__copy__(env.sim.rig.model), env.sim.batch.expand
    data, turns = mujoco.MjData(model), np.linspace(0, 2 * np.pi, 65)
    for k, mouth in enumerate(env.state.notes["mouth"]):
        model.geom_pos, data.mocap_pos = field("geom_pos")[k], mouth
        mujoco.mj_kinematics(model, data)
        inside, ways = (
            mouth - [0, 0, 0.01],
            np.column_stack([np.cos(turns), np.sin(turns), 0 * turns]),
        )
        widths = 2 * np.array(
            [mujoco.mj_ray(model, data, inside, w, None, 1, -1, None) for w in ways]
        )
        assert widths.min() > insert.WIDTH and widths.max() <= insert.WIDTH + 0.001
    assert 0.002 < np.abs(env.state.notes["mouth"] - env.state.goal).max() <= insert.UNSURE


@pytest.mark.parametrize(
    ("aside", "limit", "ends"), [(0, 10, "in"), (0.012, 1e3, "out"), (0.012, 4, "hard")]
)
def test_a_peg_goes_in_only_at_the_hole_and_only_gently(aside, limit, ends):
    task = make_task(example("insert"), TaskSettings(name="insert", force_limit=limit))
    env, failed = Environment(world_of(task, hole_offset_x=0, hole_offset_y=0), 4, 0), False
    for step in range(env.length):
        aim = env.state.goal + np.array([aside, 0, max(0.01 - 4e-4 * max(step - 40, 0), -0.021)])
        action = np.zeros_like(env.state.action)
        action[:, :3] = np.clip(60 * (aim - tool_point(env)), -1, 1)
        action[:, 2] *= step < 115 or not aside
        outcome = env.step(action)
        failed |= outcome.failed
    assert (outcome.success & ~failed).tolist() == [ends == "in"] * 4
    assert failed.tolist() == [ends == "hard"] * 4


def test_a_joint_command_moves_that_joint_alone():
    task = make_task(example("lift"), TaskSettings(name="lift", commands="joint"))
    env, action = Environment(world_of(task), 1, 0), np.float32([[0, 0, -1, 0, 0, -1]])
    env.step(0 * action)
    before = env.command.copy()
    env.step(action)
    np.testing.assert_allclose((env.command - before)[0, :5], [0, 0, -0.04, 0, 0], atol=1e-5)


@pytest.mark.parametrize("mount", [{}, {"camera_body": "world", "camera_position": (0.5, 0, 0.4)}])
def test_what_the_camera_sees_stands_in_for_the_tracker(mount):
    target = {"camera_target": (0.2, 0, 0)} if mount else {}
    task = make_task(example("lift"), TaskSettings(name="lift", camera="colour", **mount | target))
    env, sighted = (
        Environment(World(task, Population(task.rig.catalog)), 3, 0),
        task.sight.interface,
    )
    assert not any("object" in channel for channel in sighted.readings)
    seen = task.sight.seen(env.state)
    assert np.all(np.abs(seen[:, :2]) < -seen[:, 2:] * np.tan(np.radians(35)))  # It is in view.
    readings = env.sim.read()[:, [task.interface.readings.index(c) for c in sighted.readings]]
    given = env.values | {"readings": readings, "seen": np.float32(seen)}
    np.testing.assert_allclose(
        run(sighted.observe, given)["observation"], env.observation, atol=1e-3
    )


def limp():
    robot = example("lift")
    return replace(
        robot, actuators=(replace(robot.actuators[0], mode="torque"), *robot.actuators[1:])
    )


@pytest.mark.parametrize(
    ("robot", "settings", "said"),
    [
        (lambda: example("reach"), {}, "needs a gripper"),
        (lambda: example("swing-up"), {}, "needs a gripper"),
        (lambda: example("fly"), {}, "fixed base|with joints"),
        (limp, {}, "all driven by position"),
        (lambda: example("lift"), {"tip_body": "hnad"}, "Did you mean 'hand'"),
        (lambda: example("lift"), {"camera": "depth", "camera_body": "world"}, "camera_position"),
        (
            lambda: from_text(
                machine(SEVEN[:3], SLIDING, '<position joint="a" kp="800" inheritrange="1"/>')
            ),
            {},
            "cannot point",
        ),
    ],
)
def test_what_cannot_lift_is_told_why(robot, settings, said):
    with pytest.raises(InputError, match=said):
        make_task(robot(), TaskSettings(name="lift", **settings))


def begun(tmp_path, text, **options):
    (file := tmp_path / "arm.xml").write_text(text)
    said = []
    project = realgap.init(file, tmp_path / "p", task="insert", say=said.append, **options)
    return project, make_task(project.robot, project.settings.task), " ".join(said)


def test_a_stiff_arm_gets_gains_with_which_it_yields_in_plain_mujoco(tmp_path):
    text = MACHINES[next(iter(MACHINES))].replace('kp="300"', 'kp="3000"')
    project, task, said = begun(tmp_path, text)
    assert "are lowered" in said and not task.doubt(world_of(task))
    model = mujoco.MjModel.from_xml_string(text)
    model.opt.integrator, data = mujoco.mjtIntegrator.mjINT_IMPLICITFAST, mujoco.MjData(model)
    for k, drive in enumerate(list(drives(project.robot).values())[:7]):
        model.actuator_gainprm[k, 0] = drive["kp"]
        model.actuator_biasprm[k, 1:3] = -drive["kp"], -drive["kd"]
        data.qpos[k] = data.ctrl[k] = task.ready[f"j{k}"]
    hand, tip, ends = data.body("j6"), task.rig.model.site("realgap/tip").pos, []
    for force in np.vstack([np.zeros(3), np.eye(3)]):  # N
        for _ in range(20):
            mujoco.mj_forward(model, data)
            point = hand.xpos + hand.xmat.reshape(3, 3) @ tip
            hand.xfrc_applied = *force, *np.cross(point - hand.xipos, force)
            mujoco.mj_step(model, data, 50)
        ends.append(point)
    assert 10 * np.diag(ends[1:] - ends[0]).min() == pytest.approx(compliance.YIELD, rel=0.2)


def test_gains_that_the_user_gave_stand_and_training_warns(tmp_path):
    project, task, said = begun(tmp_path, MACHINES[next(iter(MACHINES))], kp=3000)
    assert project.settings.robot.kp == 3000 and "are lowered" not in said
    assert "Lower the drives' gains" in task.doubt(world_of(task))
    soft = example_world("insert")
    assert not soft.task.doubt(soft) and insert.advise(example("insert"), soft.task) == ({}, [])


@pytest.mark.parametrize("gravcomp", [0, 1])
def test_a_heavy_arm_stays_stiff_unless_its_drives_carry_its_weight(tmp_path, gravcomp):
    text = MACHINES[next(iter(MACHINES))].replace('mass="0.3"', 'mass="6"')
    text = text.replace('kp="300"', 'kp="30000"').replace("<body ", f'<body gravcomp="{gravcomp}" ')
    project, _, said = begun(tmp_path, text)
    gains = project.settings.robot.kp
    assert ("gravcomp" not in said) == (gains["j1"] == gains["j0"]) == bool(gravcomp)


def test_a_urdf_gets_gains_that_can_grip(data, tmp_path):
    project = realgap.init(data / "logs/so101-arm/model.urdf", tmp_path, task="lift", say=len)
    assert "gripper" in project.settings.robot.kp
    success, env = lifted(world_of(make_task(project.robot, project.settings.task)))
    assert success.all() and touches(env.sim)[:, :2].min() > 10


def test_fingers_that_could_crush_are_held_back():
    strong = MACHINES["a gantry, fingers with opposite signs"].replace(
        'kp="800"', 'kp="9000" kv="80"'
    )
    world = world_of(make_task(from_text(strong), TaskSettings(name="lift")))
    success, env = lifted(world, 24)
    squeeze = touches(env.sim)[success, :2]
    assert success.mean() > 0.6  # A box that the script takes by its corners can pop out.
    assert np.median(squeeze) == pytest.approx(arm.FIRMEST, rel=0.15)  # It could give over 90 N.
