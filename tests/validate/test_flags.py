import json
import re
from dataclasses import replace

import mujoco
import numpy as np
import pytest
from robots import from_text
from toys import CART, edit, hold, pole_world, project, servo

from realgap.core.policy import Policy
from realgap.core.program import op
from realgap.env.environment import World
from realgap.env.settings import TaskSettings
from realgap.project.stages.validate import stored_study
from realgap.sim.ground import add_floor
from realgap.sim.population import Population
from realgap.sim.variation import Spread, between
from realgap.validate.motion import Motion
from realgap.validate.settings import ValidateSettings
from realgap.validate.study import study

QUICK = {"# trials = 500": "trials = 100", "# drake = true": "drake = false"}
QUICK["[train]\n"] = """[train]
steps = 40000
robots = 64
horizon = 16
episode = 0.04
actor = [16]
critic = [16]
discount = 0.8
"""


def studied(world, policy):
    found = study(world, policy, ValidateSettings(trials=12))[1]
    gauges = {gauge["kind"]: gauge["value"] for gauge in found.gauges}
    return {flag["kind"]: flag["message"] for flag in found.flags}, gauges


def constant(task, action):
    network = (op("affine", ["observation"], "action", scale=0, offset=action),)
    return Policy(task.interface, network)


def test_a_policy_trained_on_a_gameable_reward_is_caught_and_explained(tmp_path):
    gamed = project(
        tmp_path, CART, QUICK | {"# [task.weights]": "[task.weights]\napproach = 20"}, rate=250
    )
    edit(gamed, {"episode = 0.04": "episode = 0.2"})  # In short ones, honest work pays as well.
    gamed.train()
    assert not gamed.validate().passed
    flag = next(flag for flag in stored_study(gamed).flags if flag["kind"] == "gaming")
    assert "The term `approach` pays them most" in flag["message"] and "`approach`" in flag["fix"]
    assert "<code>approach</code> pays them most" in gamed.report().read_text()


def test_a_policy_that_tolerates_no_delay_is_caught_explained_and_cured(tmp_path):
    hasty = project(tmp_path, CART, QUICK, rate=250)
    hasty.train()
    assert hasty.validate().passed  # The gate cannot see it, since no robot there has a delay.
    found = stored_study(hasty)
    flag = next(flag for flag in found.flags if "`motor/*/delay`" in flag["message"])
    assert found.margins[0]["pattern"] == "motor/*/delay" and found.margins[0]["above"][0] < 0.008
    assert "round trip" in flag["fix"] and "gaming" not in {flag["kind"] for flag in found.flags}
    advice = re.search("`(.*uniform.*)`", flag["fix"])[1]
    edit(hasty, {"[randomization]\n": f"[randomization]\n{advice}\n"})
    assert not hasty.validate().passed
    assert stored_study(hasty).margins[0]["pattern"] == "motor/*/delay"
    failures = json.loads((hasty.path / "validation" / "failures.json").read_text())
    delays = np.array(failures["rows"])[:, failures["names"].index("motor/rail/delay")]
    assert failures["format_version"] == 1 and 0.002 < delays.min() < delays.max() <= 0.015
    edit(hasty, {"episode = 0.04": "episode = 0.2\nexploration = 0.05"})
    edit(hasty, {"discount = 0.8": "discount = 0.95", "steps = 40000": "steps = 80000"})
    # One training in ten falls short of the gate, so it gets three tries, as a user would take.
    assert any(hasty.train(seed) and hasty.validate().passed for seed in range(3))


@pytest.mark.parametrize(("paid", "flagged"), [(0.0, False), (2.0, True)])
def test_failures_are_flagged_only_if_they_pay_like_successes(paid, flagged):
    world = pole_world(**{"motor/*/gain": between(0.2, 0.8)})
    busy = {"busy": (paid, lambda state: np.abs(state.action[:, 0]))}
    world = replace(world, task=replace(world.task, terms=dict(world.task.terms) | busy))
    found = study(world, servo(world), ValidateSettings(trials=30))[1]
    messages = [flag["message"] for flag in found.flags if flag["kind"] == "gaming"]
    assert len(messages) == flagged and all("`busy`" in message for message in messages)


def test_a_policy_that_does_nothing_is_not_called_a_cheat():
    world = pole_world()
    assert set(studied(world, servo(world, 0, 0))[0]) == {"reward"}


def test_a_bang_bang_controller_chatters_saturates_and_heats():
    world = pole_world()
    flags, gauges = studied(world, servo(world, 4000, 400))
    assert {"chatter", "saturation", "heat"} <= set(flags) and "pivot" in flags["chatter"]
    assert gauges["heat"] == pytest.approx(1, abs=0.15) and gauges["saturation"] > 0.9


def test_chatter_is_the_size_of_a_flip_and_ignores_ramps():
    motion = Motion(pole_world().task.rig.robot)
    for step in range(1000):
        command = np.array([[0.6 * (-1) ** step], [3 * np.sin(step / 20)]])
        motion.add(command, command, np.ones(2, bool))
    np.testing.assert_allclose(motion["chatter"][:, 0], [0.2, 0], atol=1e-3)


def world_of(task, **values):
    chosen = {name.replace("_", "/"): Spread(value=value) for name, value in values.items()}
    return World(task, Population(task.rig.catalog, chosen=chosen))


def test_a_policy_that_needs_a_coarse_time_step_is_caught():
    """Euler's steps fall further than a real weight does, by g t dt / 2."""
    falling = CART.replace('axis="1 0 0" damping="1"', 'axis="0 0 -1"')
    task = replace(hold(from_text(falling), TaskSettings()), seconds=0.4, hold=0.1)
    task = replace(
        task,
        start=lambda state, ids: state.sim.start(ids, *state.poses(ids)),
        good=lambda s: s.sim.position[:, 0] > 9.81 * s.time * (s.time + 0.003) / 2,
    )
    flags, _ = studied(world_of(task), constant(task, 0))
    assert "from 100% to 0%" in flags["time step"]


@pytest.mark.parametrize("quick", [False, True])
def test_a_policy_that_passes_through_a_wall_is_caught(quick):
    def wall(spec, solid=False):
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, pos=[1, 0, 0], size=[0.5, 1, 1])
        spec.body("cart").add_geom(size=[0.1, 0, 0], density=0)
        spec.option.disableflags |= 0 if solid else int(mujoco.mjtDisableBit.mjDSBL_CONTACT)

    robot = from_text(CART.replace('mass="0.001"', 'mass="0.1"'))
    task = hold(robot, TaskSettings(), scene=wall)
    if quick:
        solid = hold(robot, TaskSettings(), scene=lambda spec: wall(spec, True))
        task = replace(solid, quick_rig=task.rig)
    task = replace(task, seconds=1, good=lambda state: state.sim.position[:, 0] > 0.6, hold=0)
    flags, _ = studied(world_of(task), constant(task, 0.04))
    assert "from 100% to 0%" in flags["collisions"] and "time step" not in flags


SLED = """<mujoco><worldbody><body name="sled" pos="0 0 0.1"><freejoint/>
  <geom name="sole" type="box" size="0.3 0.3 0.1" mass="5"/>
  <body name="tail" pos="0 0 0.2"><joint name="wag" type="slide" axis="1 0 0" damping="5"/>
    <geom name="tip" size="0.02" mass="0.1"/></body>
</body></worldbody><actuator><motor joint="wag" ctrlrange="-1 1"/></actuator></mujoco>"""


@pytest.mark.parametrize(
    ("friction", "softness", "foot", "expected"),
    [
        (1, 0.02, "sole", []),
        (0.01, 0.02, "sole", ["sliding"]),
        (1, 0.4, "tip", ["penetration", "collision"]),
    ],
)
def test_contacts_are_judged(friction, softness, foot, expected):
    def start(state, ids):
        qpos, qvel = state.poses(ids)
        qvel[:, 0] = 0.5
        state.sim.start(ids, qpos, qvel)

    task = hold(from_text(SLED), TaskSettings(), scene=add_floor)
    task = replace(task, start=start, feet=(foot,), seconds=1, good=lambda state: state.step < 0)
    world = world_of(task, floor_friction=friction, floor_softness=softness)
    flags, gauges = studied(world, constant(task, 0))
    assert [kind for kind in flags if kind != "reward"] == expected
    if expected == ["sliding"]:  # It slows by friction times g, for a second.
        assert gauges["sliding"] == pytest.approx(0.5 - 0.0981 / 2, abs=0.02)
    if "collision" in expected:
        assert "sled and the ground" in flags["collision"]
