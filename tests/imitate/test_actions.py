from dataclasses import replace

import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from robots import example, example_world

from realgap.core.errors import InputError
from realgap.core.interface import Wiring
from realgap.core.log import Log
from realgap.core.program import run
from realgap.core.robot import Actuator, Joint, Robot
from realgap.env.environment import Environment
from realgap.learn.imitate.actions import recover, replay
from realgap.learn.imitate.demonstrations import at_home, demonstrations, spans
from realgap.learn.imitate.joint_space import joint_space
from realgap.logs import read_logs

JOINTS = ("waist", "shoulder", "elbow", "wrist")


def arm_log(time, position, command, **more):
    """Every joint of the example arm does the same."""
    own = {"position": position, "command": command}
    channels = {f"{j}.{name}": x for j in JOINTS for name, x in own.items() if x is not None}
    return Log("take.csv", time, channels | {k.replace("_", ".", 1): x for k, x in more.items()})


def stepped(log, interface=None, **options):
    robot = example("reach")
    return demonstrations([log], robot, interface or joint_space(robot), **options)[0]


def driven(task, steps=30):
    """A simulated robot's log under smooth random actions, and those actions."""
    world, rng = example_world(task), np.random.default_rng(0)
    env, interface = Environment(world, 1, 0), world.task.interface
    phases, rows = rng.uniform(0, 6, len(interface.commands)), []
    for step in range(steps):
        before, action = dict(env.values), np.float32([0.5 * np.sin(0.4 * step + phases)])
        env.step(action)
        logged = np.hstack([before["readings"], before["goal"], env.command])
        rows.append((logged[0], action[0]))
    table, actions = map(np.array, zip(*rows, strict=True))
    names = *interface.readings, *(f"goal.{name}" for name in interface.goals), *interface.commands
    channels = dict(zip(names, np.float64(table.T), strict=True))
    log = Log("take.csv", 100 + interface.period * np.arange(steps), channels)
    return log, actions


def replayed(task, log):
    robot, interface = example(task), example_world(task).task.interface
    shown = demonstrations([log], robot, interface)
    return replay(interface, robot, shown), len(log.time) - len(shown[0].time)


@pytest.mark.parametrize(("task", "used"), [("reach", ...), ("lift", [0, 1, 2, -1])])
def test_the_actions_behind_a_log_are_recovered(task, used):
    log, actions = driven(task)
    found, waited = replayed(task, log)
    assert waited <= 1
    np.testing.assert_allclose(found.action[1:, used], actions[waited + 1 :, used], atol=0.01)
    assert abs(found.missed[1:]).max() < 1e-3 and not found.excess.any()
    idle = np.ones(actions.shape[1], bool)
    idle[used] = False
    assert not found.action[:, idle].any()


def test_a_turn_that_the_tool_lacks_is_missed_anew_at_each_step_and_does_not_add_up():
    log, _ = driven("lift")
    name = example_world("lift").task.interface.commands[-2]  # the last joint before the fingers
    turned = log.channels[name] + 0.05 * np.minimum(np.arange(len(log.time)), 3)
    found, _ = replayed("lift", replace(log, channels=log.channels | {name: turned}))
    missed = abs(found.missed).max(axis=1)
    assert missed[:3].max() > 0.003 and missed[5:].max() < 1e-3


@given(st.integers(0, 2**32 - 1))
def test_recovery_is_the_bounded_least_squares_solution(seed):
    from scipy.optimize import lsq_linear

    rng = np.random.default_rng(seed)
    weight, wanted = np.eye(3) + rng.normal(0, 0.15, (3, 3)), rng.normal(0, 1, (1, 3))
    wires = Wiring(["a.position"], [], "abc", 0.02)
    command = wires.apply("dense", "applied", weight=weight, bias=[0] * 3)
    interface = wires.finish([wires.read(["a.position"])], command, -9, 9)
    values = interface.look(np.zeros((1, 1)), np.zeros((1, 0)), np.zeros((1, 3)))
    action, excess = recover(interface, values, wanted, np.eye(3)[None])
    best = lsq_linear(weight.T, wanted[0], (-1, 1), "bvls")
    np.testing.assert_allclose(action[0], best.x, atol=2e-3)
    assert (excess[0] > 1e-3) == (best.cost > 1e-6)


def test_a_shaken_replay_leads_back_to_the_path():
    robot, time = example("reach"), np.arange(0, 2, 0.02)
    shown = [stepped(arm_log(time, 0.3 * time, 0.3 * time + 0.02))]
    interface = joint_space(robot, demos=shown)
    found = replay(interface, robot, shown, 4, np.random.default_rng(0))
    position, logged = found.observation[:, :4], shown[0].commands[found.step]
    assert 0.02 < np.std(position - shown[0].readings[found.step]) < 0.15
    values = interface.look(position, position[:, :0], np.zeros((len(position), 99)))
    command = run(interface.act, values | {"action": found.action})["command"]
    assert np.median(abs(command - logged)) < 1e-4


def test_a_slow_log_is_interpolated_and_a_fast_one_is_averaged():
    slow, fast = np.arange(0, 1, 1 / 30), np.arange(0, 1, 0.001)
    shown = stepped(arm_log(slow + 1.7e9, slow, 0 * slow + 1))
    np.testing.assert_allclose(shown.readings[:, 0], 0.02 * np.arange(49), atol=1e-5)
    buzzing = 0.5 + np.sin(2 * np.pi * 250 * fast + 1)  # Sampled at 50 Hz, it would look constant.
    np.testing.assert_allclose(stepped(arm_log(fast, fast, buzzing)).commands[:-1], 0.5, atol=1e-6)


def test_the_wait_the_approach_and_gaps_are_left_out():
    time = 0.02 * np.arange(200)
    position = np.maximum(time - 1, 0) * 0.5
    assert stepped(arm_log(time, position, position)).time[0] == pytest.approx(1.1, abs=0.03)
    phases = np.digitize(time, [1.99, 2.99])
    assert stepped(arm_log(time, position, 0 * time, run_phase=phases)).time[[0, -1]] == (
        pytest.approx([2, 2.98])
    )
    lost = (abs(time - 2) < 0.29) | (abs(time - 3) < 0.05)
    shown = stepped(arm_log(time, np.where(lost, np.nan, time), 0 * time))
    np.testing.assert_array_equal(~shown.usable, abs(time - 2) < 0.29)


@pytest.mark.parametrize("off", [False, True])
def test_an_arm_moved_by_hand_is_commanded_to_where_it_went(off):
    time, said = 0.02 * np.arange(50), []
    motors = {f"{joint}_enabled": 0 * time for joint in JOINTS if off}
    shown = stepped(arm_log(time, time, 0 * time if off else None, **motors), say=said.append)
    np.testing.assert_allclose((shown.commands - shown.readings)[:-6], 0.1, atol=1e-6)
    assert "presses on nothing" in said[0]


def test_what_a_log_lacks_is_worked_out_or_named():
    time, interface = 0.02 * np.arange(50), example_world("reach").task.interface
    log = arm_log(time, 0.4 * time, 0 * time)
    with pytest.raises(InputError, match=r"take.csv has no goal.position_x.*--goal"):
        stepped(log, interface)
    with pytest.raises(InputError, match="a number for each of position_x"):
        stepped(log, interface, goal=[1, 2])
    shown = stepped(log, interface, goal=[1, 2, 3])
    np.testing.assert_allclose(shown.goal, np.tile([1, 2, 3], (50, 1)))
    np.testing.assert_allclose(shown.readings[1:, interface.readings.index("elbow.velocity")], 0.4)
    log = driven("lift", 3)[0]
    untracked = {name: x for name, x in log.channels.items() if not name.startswith("object")}
    with pytest.raises(InputError, match=r"no object.position_x.*pose.*`camera` under \[task\]"):
        replayed("lift", replace(log, channels=untracked))
    with pytest.raises(InputError, match="under two control steps"):
        stepped(arm_log(time[:1], time[:1], time[:1]))


def test_where_the_hand_turns_as_no_action_does_the_tip_is_still_followed():
    world, robot = example_world("lift"), example("lift")
    interface, rig, log = world.task.interface, world.task.rig, driven("lift", 8)[0]
    name = interface.commands[2]
    turning = log.channels[name] + 0.01 * np.arange(8)
    shown = demonstrations(
        [replace(log, channels=log.channels | {name: turning})], robot, interface
    )
    data = mujoco.MjData(rig.model)

    def tip(positions):
        data.qpos[rig.qpos] = positions
        mujoco.mj_kinematics(rig.model, data)
        return data.site("realgap/tip").xpos.copy()

    def error(found):
        wanted = shown[0].commands[4]
        return np.linalg.norm(tip(wanted) - tip(wanted - found.missed[4] * spans(robot)))

    plain, weighted = (replay(interface, robot, shown, rig=own) for own in (None, rig))
    assert error(weighted) < error(plain) / 5 and error(plain) > 1e-4


def test_a_real_lerobot_data_set_is_reproduced_through_the_joints(data):
    folder = data / "logs/g1-lerobot/original"
    names = [c.removesuffix(".command") for c in read_logs([folder])[0].channels if "command" in c]
    joints = [Joint(name, "rad") for name in (*names, "unlogged")]
    robot = Robot("", joints, [Actuator(j.name, "position", (-3, 3)) for j in joints], period=0.1)
    logs, absent = zip(*(at_home(log, robot) for log in read_logs([folder], robot)), strict=True)
    shown = demonstrations(logs, robot, joint_space(robot))
    found = replay(joint_space(robot, demos=shown), robot, shown)
    assert absent == (["unlogged"],) * 3 and not found.action[:, -1].any()
    assert abs(found.missed).max() < 1e-3 and abs(found.action).max() > 0.5
