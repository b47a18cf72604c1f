"""Warp compiles kernels for each shape of robot, for a minute or so, so only two are used here."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest
from robots import example_world

from realgap import InputError
from realgap.core.program import op
from realgap.env.environment import Environment
from realgap.env.rollout import run_trials
from realgap.learn.settings import TrainSettings
from realgap.learn.train import train
from realgap.sim.simulator import Simulator

pytest.importorskip("mujoco_warp")

import mujoco_warp as mjw
import warp as wp

from realgap.sim.backends.warp import WarpSimulator

ROBOTS, STEPS = 12, 20


class Converged(Simulator):
    """The CPU's, with the solver that Warp uses in place of training's quicker one."""

    @staticmethod
    def engine(model, count, threads):
        model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
        return Simulator.engine(model, count, threads)


def trajectory(task, simulator, heavier=1.0):
    """Random actions on random robots, of which some restart half way as new ones."""
    world, rng = replace(example_world(task), simulator=simulator), np.random.default_rng(0)
    env, rows = Environment(world, ROBOTS, 0, episode=5), []
    inertial = np.array([name.startswith("body/") for name in world.population.names])
    env.restart(env.sim.everyone, env.parameters * np.where(inertial, heavier, 1))
    for step in range(STEPS):
        if step == STEPS // 2:
            env.restart(np.array([1, 4]))
            env.sim.qvel[2, 0] += 0.3  # a push
        env.sim.force[:, 0] = np.linspace(-0.3, 0.3, ROBOTS)
        action = rng.uniform(-0.3, 0.3, (ROBOTS, len(world.task.interface.commands)))
        reward = env.step(action.astype(np.float32)).reward
        rows.append(
            np.column_stack(
                [env.sim.qpos, env.sim.batch.site_xpos.reshape(ROBOTS, -1), reward / 10]
            )
        )
    assert not env.diverged
    return np.array(rows)


@pytest.mark.parametrize(("task", "tolerance"), [("swing-up", 1e-4), ("walk", 1e-4)])
def test_warp_follows_the_cpu_far_closer_than_a_slightly_heavier_robot(task, tolerance):
    cpu = trajectory(task, Converged)
    assert np.abs(trajectory(task, WarpSimulator) - cpu).max() < tolerance
    assert np.abs(trajectory(task, Converged, heavier=1.03) - cpu).max() > 10 * tolerance


def test_contacts_that_outgrow_their_room_get_more(monkeypatch):
    roomy, sizes, make_data = trajectory("walk", WarpSimulator), [], mjw.make_data

    def cramped(model, count, nconmax, njmax):
        sizes.append((nconmax // 8, njmax))
        return make_data(model, count, nconmax=nconmax // 8, njmax=sizes[0][1])

    monkeypatch.setattr(mjw, "make_data", cramped)
    assert np.allclose(trajectory("walk", WarpSimulator), roomy, atol=1e-4)
    assert [contacts for contacts, _ in sizes] == [1, 2, 4]


def test_a_control_step_takes_one_copy_each_way(monkeypatch):
    world = replace(example_world("swing-up"), simulator=WarpSimulator)
    env, action, copies, copy = (
        Environment(world, 4, 0, 5),
        np.zeros((4, 1), np.float32),
        [],
        wp.copy,
    )
    env.step(action)
    monkeypatch.setattr(wp, "copy", lambda *pair: copies.append(pair) or copy(*pair))
    monkeypatch.setattr(wp.array, "numpy", None)
    monkeypatch.setattr(wp, "launch", None)
    env.restart(np.array([2]))
    env.step(action)
    trip = env.sim.batch._trip
    assert copies == [(trip.there.device, trip.there.host), (trip.back.host, trip.back.device)]


def test_a_diverged_robot_is_found_and_spoils_no_other():
    world = replace(example_world("swing-up"), simulator=WarpSimulator)
    sound, hit = (Environment(world, 4, 0, 5) for _ in range(2))
    hit.sim.force[1] = np.nan
    action = np.zeros((4, 1), np.float32)
    sound.step(action)
    assert hit.step(action).failed.tolist() == [False, True, False, False] and hit.diverged == 1
    assert (hit.sim.qpos[[0, 2, 3]] == sound.sim.qpos[[0, 2, 3]]).all()
    hit.restart(np.array([1]))
    assert not hit.step(action).failed.any()


def test_what_it_cannot_simulate_is_refused_by_name():
    rig = example_world("swing-up").task.rig
    names = ["joint/elbow/stiction", "joint/elbow/backlash", "joint/elbow/friction"]
    with pytest.raises(InputError, match=r"simulate joint/stiction, joint/backlash[.] Set"):
        WarpSimulator(rig, names, 2, ())
    with pytest.raises(InputError, match="the residual network"):
        WarpSimulator(rig, [], 2, (), residual=[op("tanh", ["state"], "force")])
    with pytest.raises(InputError, match="a loose object"):
        WarpSimulator(example_world("insert").task.rig, [], 2, ())
    for use, name in (("expand", "jnt_type"), ("bind", "xmat")):
        sim = WarpSimulator(rig, [], 2, ())
        getattr(sim.batch, use)(name)
        with pytest.raises(InputError, match=f"cannot simulate .* {name}"):
            sim.apply(np.zeros((2, 1)))


def test_a_short_training_run_on_warp_improves():
    stepped = []

    class Watched(WarpSimulator):
        def apply(self, command):
            stepped.append(len(command))
            super().apply(command)

    world = replace(example_world("swing-up"), simulator=Watched)
    short = {"steps": 32_768, "robots": 64, "horizon": 16, "critic": [32], "minibatches": 4}
    _, record = train(world, TrainSettings(**world.task.learning | short))
    idle = [
        op("select", ["observation"], "one", columns=[0]),
        op("affine", ["one"], "action", scale=0, offset=0),
    ]
    before = run_trials(world, idle, 4, [0]).reward.mean()
    assert sum(stepped) == 32_768 and record.diverged == 0
    assert record.curves["test/reward"][-1][1] > before + 0.05
