from dataclasses import replace

import numpy as np
import pytest
from compiling import varied
from robots import example_world
from toys import pole_log, pole_world, servo

from realgap import InputError, Policy
from realgap.core.log import BASE_POSITION, Log
from realgap.core.program import op
from realgap.env.replay import replay
from realgap.env.rollout import run_trials
from realgap.validate.real import score

WORLD = pole_world()
POLICY = servo(WORLD)


def test_logs_are_scored_by_the_task():
    logs = [pole_log(POLICY, gain=gain) for gain in (1, 0.8, 1.3, 0.3)]
    real = score(WORLD, POLICY, logs)
    assert real.measures["success"].value == 0.75 and not real.notes
    distance = np.mean([np.abs(log.channels["pivot.position"]).mean() for log in logs])
    assert real.measures["distance"].value == pytest.approx(distance, rel=0.02)


def test_logs_score_the_same_on_a_robot_with_a_fitted_gearbox():
    plain = example_world("swing-up")
    steps = round(plain.task.seconds / plain.task.interface.period)
    qpos = np.tile([[np.pi, 0], [np.pi, 2], [0, 0]], (steps + 1, 1, 1))  # up, bent and hanging
    actions = np.zeros((steps, 3, len(plain.task.interface.commands)), np.float32)
    for world in (plain, varied(plain, {"joint/*/backlash": 0.01})):
        tally = replay(world, qpos, 0 * qpos, np.zeros((steps, 3, 0)), actions)
        assert tally.success.tolist() == [True, False, False]


def test_only_the_policys_own_phase_counts():
    log, pad = pole_log(POLICY), np.full(300, 2.0)
    channels = {name: np.concatenate([pad, values, pad]) for name, values in log.channels.items()}
    channels["run.phase"] = np.repeat([0.0, 1, 2], [300, len(log.time), 300])
    padded = Log("padded.csv", 0.002 * np.arange(1600), channels)
    for name, found in score(WORLD, POLICY, [padded]).measures.items():
        assert found.value == pytest.approx(score(WORLD, POLICY, [log]).measures[name].value)
    with pytest.raises(InputError, match="ends before the policy took control"):
        score(WORLD, POLICY, [padded.between(0, 0.5)])


def test_a_short_or_foreign_log_is_named():
    logs = [pole_log(POLICY, "cut.csv", seconds=1.5), pole_log(servo(WORLD, 400, 10), "other.csv")]
    real = score(WORLD, POLICY, logs)
    assert real.measures["success"].value <= 0.5
    assert ["other.csv" in note for note in real.notes] == [True, False]
    assert "count as failures: cut.csv" in real.notes[1]
    with pytest.raises(InputError, match=r"cut\.csv has no pivot\.command"):
        score(WORLD, POLICY, [replace(logs[0], channels={"pivot.position": logs[0].time})])


def test_a_walkers_logs_give_the_simulators_own_figures():
    world = example_world("walk")
    task = replace(world.task, seconds=2)
    world, interface, rows = replace(world, task=task), task.interface, []
    still = op("select", ["observation"], "some", columns=[0] * len(interface.commands))
    policy = Policy(interface, (still, op("affine", ["some"], "action", scale=0, offset=0)))

    def record(env, running):
        seen = [env.values["readings"], env.sim.qpos[:, :3], env.state.goal, env.command]
        rows.append(np.hstack(seen))

    trials = run_trials(world, policy.network, 6, [0], watch=record)
    goals = [f"goal.{name}" for name in interface.goals]
    names, time = [*interface.readings, *BASE_POSITION, *goals, *interface.commands], np.arange(100)
    tables = np.array(rows).transpose(1, 2, 0)
    logs = [Log("run", 0.02 * time, dict(zip(names, table, strict=True))) for table in tables]
    found = score(world, policy, logs).measures
    for name in ("velocity error, m/s", "yaw rate error, rad/s"):
        assert found[name].value == pytest.approx(trials.metrics[name].mean(), rel=0.1)
    for log in logs:
        del log.channels["base.position_x"]
    blind = score(world, policy, logs)
    assert "success" not in blind.measures and "base.position_x" in blind.notes[-1]
    assert blind.measures["share of commands at a limit"].value < 0.01
