from dataclasses import replace

import mujoco
import numpy as np
import pytest
from robots import ROD, example, example_world, from_text

from realgap.core.program import network
from realgap.demo.hidden_pendulum import HiddenPendulum, Machine
from realgap.env.environment import Environment, World
from realgap.env.settings import TaskSettings
from realgap.sim.catalog import KINDS, VISUAL
from realgap.sim.ground import add_floor
from realgap.sim.physics import Physics
from realgap.sim.rig import Rig
from realgap.sim.simulator import Simulator
from realgap.tasks.catalog import make_task

WHEEL = ROD.replace('pos="0 0 -0.2"', 'pos="0 0 0"')  # 0.01 kg m², and no gravity torque


def started(robot, values, count=1, position=0.0, scene=None):
    physics = Physics(Rig(robot, scene=scene), list(values), count)
    physics.set_parameters(np.broadcast_to(np.array(list(values.values())).T, (count, len(values))))
    qpos = np.tile(physics.rig.home, (count, 1))
    qpos[:, physics.rig.qpos] += position
    rest = np.zeros((count, len(robot.actuators)))
    physics.place(physics.everyone, qpos, np.zeros_like(physics.qvel), rest)
    return physics


def test_it_matches_plain_mj_step():
    robot = example("reach")
    physics = started(robot, {f"joint/{joint.name}/friction": 0.0 for joint in robot.joints})
    model = mujoco.MjModel.from_xml_string(robot.mjcf)
    model.opt.timestep, model.opt.integrator = 0.005, mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    model.dof_frictionloss[:], model.opt.disableflags = 0, mujoco.mjtDisableBit.mjDSBL_CONTACT
    model.actuator_forcelimited[:], model.actuator_forcerange[:] = True, [-3, 3]
    data, before = mujoco.MjData(model), np.zeros(4)
    for command in np.random.default_rng(0).uniform(-0.5, 0.5, (60, 4)):
        physics.advance([command[None]] * 4)
        for substep in range(4):  # A command takes hold half a step late.
            data.ctrl = command if substep else (before + command) / 2
            mujoco.mj_step(model, data)
        before = command
    np.testing.assert_allclose(physics.qpos[0], data.qpos, atol=1e-7)


def test_it_matches_equations_written_without_mujoco():
    plain = {"stribeck": 0, "lopsided": 0, "air": 0, "cable": 0, "softening": 0, "noise": (0, 0)}
    machine = replace(Machine(), friction=(0, 0), **plain)
    hidden, values = HiddenPendulum(machine, 1, 0.02), {}
    for k, (body, joint) in enumerate(zip(["upper", "lower"], machine.joints, strict=True)):
        moment = machine.mass[k] * machine.centre[k]
        values |= {f"body/{body}/mass": machine.mass[k], f"body/{body}/moment_z": -moment}
        values[f"body/{body}/inertia_xx"] = machine.inertia[k] + moment * machine.centre[k]
        values |= {f"joint/{joint}/armature": machine.rotor[k], f"joint/{joint}/friction": 0}
        values |= {f"joint/{joint}/damping": machine.damping[k], f"motor/{joint}/lag": machine.lag}
        values |= {f"motor/{joint}/gain": machine.gain[k], f"motor/{joint}/delay": machine.delay}
    physics = started(example("swing-up"), values, position=hidden.read()[0, :2] - machine.zero)
    rows = []
    for step in range(50):
        command = np.array([[1.5 * np.sin(step / 4), 0.2]])
        hidden.apply(command)
        physics.advance([command] * 4)
        rows.append([physics.position[0] + machine.zero, hidden.read()[0, :2]])
    assert np.abs(rows).max() > 0.3
    np.testing.assert_allclose(*np.swapaxes(rows, 0, 1), atol=0.01)


@pytest.mark.parametrize("delay", [0.0, 0.0123, 0.1])
def test_a_delay_is_exact_between_steps(delay):
    physics = started(from_text(WHEEL), {"motor/pivot/delay": delay})
    physics.advance([np.full((1, 1), 0.01)] * 100)
    assert physics.position[0, 0] == pytest.approx((0.5 - delay) ** 2 / 2, rel=1e-4)


def test_dry_friction_holds_and_then_slides():
    physics = started(from_text(WHEEL), {"joint/pivot/friction": 0.1}, count=2)
    physics.advance([np.array([[0.09], [0.12]])] * 200)
    assert abs(physics.position[0, 0]) < 1e-4
    assert physics.velocity[1, 0] == pytest.approx(0.02 / 0.01, rel=0.01)


def test_motor_effects_follow_their_closed_forms():
    def final_speed(values, torque=0.5):
        physics = started(from_text(WHEEL), {"joint/pivot/damping": 0.1} | values)
        physics.advance([np.full((1, 1), torque)] * 600)
        return physics.velocity[0, 0]

    assert final_speed({"motor/pivot/back_emf": 0.1}) == pytest.approx(2.5, rel=1e-3)
    assert final_speed({"joint/pivot/motor_friction": 0.4}) == pytest.approx(3, rel=1e-3)
    assert final_speed({"motor/pivot/dead_band": 0.2}) == pytest.approx(3, rel=1e-3)
    for torque, speed in ((0.5, 5 / 0.9), (-0.5, -5 / 1.1)):  # 0.1 ω = τ (1 + 0.02 ω)
        assert final_speed({"motor/pivot/speed_asymmetry": 0.02}, torque) == pytest.approx(speed)
    limited = {"motor/pivot/max_effort": 0.4, "motor/pivot/droop": 0.25}
    assert final_speed(limited) == pytest.approx(2, rel=1e-3)
    assert final_speed({"battery/sag": 4.0}) == pytest.approx(2.5, rel=1e-2)
    hot = {"motor/pivot/heat_loss": 16.0, "motor/pivot/heat_time": 0.1}
    assert final_speed(hot) == pytest.approx(2.5, rel=1e-2)


def test_a_bearing_rubs_with_the_weight_and_the_pull_of_a_whirling_link():
    level = ROD.replace("<worldbody>", '<option gravity="0 -9.81 0"/><worldbody>')  # along its axis
    values = {"joint/pivot/damping": 0.1, "joint/pivot/bearing_friction": 0.01}
    physics = started(from_text(level), values)
    physics.advance([np.full((1, 1), 1 + 0.01 * np.hypot(9.81, 0.2 * 10**2))] * 1000)
    assert physics.velocity[0, 0] == pytest.approx(10, rel=1e-3)


def test_gears_rub_with_the_load_that_they_lift():
    values = {"joint/pivot/compliance": 0.01, "joint/pivot/twist_damping": 1}
    values |= {"joint/pivot/gear_friction": 0.2, "joint/pivot/armature": 0.01}
    physics = started(from_text(ROD), values | {"joint/pivot/friction": 50}, 2, np.pi / 2)
    torques = 1.962 * np.array([[1.18], [1.22]])
    physics.advance([torques] * 200)
    physics.set_parameters(np.tile([*values.values(), 0], (2, 1)))
    physics.advance([torques] * 40)
    held, lifted = physics.velocity[:, 0]
    assert abs(held) < 1e-3 and lifted > 0.05


def test_a_loaded_gearbox_takes_up_its_play_and_twists():
    values = {"joint/pivot/backlash": 0.02, "joint/pivot/compliance": 0.01}
    values |= {"joint/pivot/friction": 50, "joint/pivot/armature": 0.01}
    physics = started(from_text(ROD), values | {"joint/pivot/twist_damping": 1}, position=np.pi / 2)
    physics.advance([np.zeros((1, 1))] * 400)
    assert -physics.qpos[0, physics.rig.gap_qpos[0]] == pytest.approx(0.01 + 0.01 * 1.962, rel=0.01)


def test_restitution_sets_the_height_of_a_bounce():
    ball = '<mujoco><worldbody><body><freejoint/><geom size="0.05"/></body></worldbody></mujoco>'
    physics = started(from_text(ball), {"floor/restitution": [0, 0.7]}, count=2, scene=add_floor)
    physics.qvel[:, 2], speeds = -2, []
    for _ in range(40):
        physics.advance([np.zeros((2, 0))])
        speeds.append(physics.qvel[:, 2].copy())
    dull, lively = np.max(speeds, axis=0) / 2
    assert dull < 0.2
    assert lively == pytest.approx(0.7, abs=0.12)


def test_values_are_absolute_and_belong_to_one_copy():
    physics = started(from_text(ROD), {"body/rod/mass": 1.0}, count=3)
    for _ in range(3):
        physics.set_parameters(np.array([[1.2]]), np.array([1]))
    assert physics.batch.expand("body_mass")[:, 1].tolist() == [1, 1.2, 1]


@pytest.mark.parametrize("poison", [np.nan, 1e12])
def test_a_diverging_copy_is_reset_and_counted_and_poisons_nothing(poison, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sound, hurt = (Environment(example_world("swing-up"), 4, 0) for _ in range(2))
    hurt.sim.qvel[2] = poison
    action = np.full((4, 1), 0.3, np.float32)
    expected, outcome = sound.step(action), hurt.step(action)
    assert (hurt.diverged, outcome.failed.tolist()) == (1, [False, False, True, False])
    assert np.isfinite(hurt.observation).all() and np.isfinite(outcome.reward).all()
    np.testing.assert_array_equal(outcome.reward[[0, 1, 3]], expected.reward[[0, 1, 3]])
    assert not list(tmp_path.iterdir())


PEG = {"object/shape": 3, "object/width": 0.016, "object/height": 4}
# For each kind: what else must be on for it to matter.
ALONG = {
    "joint/stribeck_speed": {"joint/stiction": 0.1},
    "joint/cogging_cycles": {"joint/cogging_sin": 0.1},
    "joint/twist_damping": {"joint/backlash": 0.02},
    "joint/resonant": {"joint/backlash": 0.02},
    "joint/output_encoder": {"joint/backlash": 0.02},
    "motor/heat_time": {"motor/heat_loss": 1.0},
    "battery/voltage": {"battery/sensitivity": 0.5},
    "battery/reference": {"battery/sensitivity": 0.5},
    "battery/sensitivity": {"battery/voltage": 1.0},
    "world/wind": {"base/drag_x": 0.3},
    "sensor/homed": {"sensor/zero": 0.02},
    "sensor/tails": {"sensor/noise": 0.01},
    "sensor/drift_time": {"sensor/drift": 0.01},
    "motor/droop": {"motor/max_effort": 0.5},
    **{kind: PEG for kind in KINDS if kind.startswith("hole/")},
}
TASKS = {"floor": "walk", "base/push": "walk", "lidar": "navigate", "odometry": "navigate"}
TASKS |= dict.fromkeys(["base", "imu", "world/wind", "motor/curve", "motor/yaw_scale"], "fly")
TASKS |= {"motor/asymmetry": "swing-up", "motor/speed_asymmetry": "swing-up"}
TASKS |= {"base/payload": "reach", "world/object_size": "navigate"}
TASKS |= {"finger": "rotate"}
TASKS |= {"body/size": "walk", "body/friction": "rotate", "object": "lift", "hole": "insert"}

# No example robot has these. tests/identify holds them to plain MuJoCo.
ELSEWHERE = (*VISUAL, "tendon/", "motor/feedforward_scale", "motor/command_scale")
ELSEWHERE += ("tyre/", "steering/", "throttle/", "tracker/")  # in tests/identify/test_car.py
ELSEWHERE += ("soft/",)  # in test_soft.py


@pytest.mark.parametrize("kind", [kind for kind in KINDS if not kind.startswith(ELSEWHERE)])
def test_every_kind_of_parameter_changes_the_readings(kind):
    name = TASKS.get(kind, TASKS.get(kind.partition("/")[0], "reach"))
    rough = kind == "floor/roughness"
    world = example_world(name)
    task = (
        make_task(example(name), TaskSettings(name=name, terrain="rough")) if rough else world.task
    )
    catalog, given = task.rig.catalog, {kind: None} | ALONG.get(kind, {})
    names = [n for n, place in catalog.places.items() if place[0] in given]
    plain = np.array([given[catalog.places[n][0]] or catalog.value(n) for n in names])
    own = np.array([catalog.places[n][0] == kind for n in names])
    small = 1e-4 if kind.startswith("body/inertia") else 0.003 if "moment" in kind else 0.04
    changed = np.where(own, np.where(np.isinf(plain), 0.5, plain * 1.2 + small), plain)
    changed += own * (kind in ("object/shape", "floor/elliptic"))  # They count in whole numbers.

    push = network([(np.zeros((12, 4)), np.ones(4))], "state", "force")
    residual = push if kind == "joint/residual_scale" else ()

    def readings(row):
        env = Environment(World(task, Fixed(names, row), residual), 16, 0)
        if name == "reach":
            env.sim.qpos[0, 0], env.sim.qvel[0, 0] = (
                2,
                30,
            )  # into a stop, faster than a servo brakes
        actions = np.random.default_rng(0).uniform(
            -1, 1, (50 if name == "insert" else 25, *env.state.action.shape)
        )
        actions[..., 2:3] -= name in ("lift", "insert")  # down to the table
        return np.array([(env.step(a.astype("f")), env.sim.read())[1] for a in actions])

    assert np.abs(readings(changed) - readings(plain)).max() > 1e-6


class Fixed:
    spreads = ()

    def __init__(self, names, row):
        self.names, self.row = names, row

    def sample(self, rng, count, *_):
        return np.tile(self.row, (count, 1))


def test_a_position_drive_does_not_jerk_at_reset():
    rig = Rig(from_text(WHEEL, control="position", kp=5, kd=0.1))
    sim = Simulator(rig, ["motor/pivot/delay"], 1, ["pivot.position"])
    sim.set_parameters(np.array([[0.05]]))
    sim.start(sim.everyone, np.array([[1.0]]), np.zeros((1, 1)))
    sim.apply(np.array([[1.0]]))
    assert sim.read()[0, 0] == pytest.approx(1)


def test_no_time_goes_to_mujocos_profiler():
    model = mujoco.MjModel.from_xml_string("<mujoco/>")
    mujoco.mj_step(model, data := mujoco.MjData(model))
    assert data.timer[mujoco.mjtTimer.mjTIMER_STEP].duration == 0
