"""What `rope` makes of an arm, with or without a cable of its own."""

import mujoco
import numpy as np
import pytest
from robots import ROD, example, example_world, from_text
from soft_models import arm, soft_model

from realgap.core.errors import InputError
from realgap.env import Scene, TaskSettings
from realgap.env.cable import HeldCable, find_cable
from realgap.env.environment import Environment
from realgap.finetune.judge import Judge
from realgap.importers import open_model
from realgap.sim.cable import held_cables
from realgap.tasks.catalog import make_task

SLIDE = '<body pos="0 0 0.2"><joint type="slide" axis="{}" range="-0.2 0.2"/><geom size="0.02"/>'
GANTRY = "".join(map(SLIDE.format, ("1 0 0", "0 1 0", "0 0 1")))
GANTRY += '<site name="tip" pos="0 0 -0.05"/></body></body></body>'
GANTRY = f"<mujoco><worldbody>{GANTRY}</worldbody></mujoco>"


def holding(robot):
    return HeldCable(Scene(robot), TaskSettings(**find_cable(robot)), 0.3)


def hand_and_cable(held, place):
    rig = held.scene.rig
    data = mujoco.MjData(rig.model)
    data.qpos[rig.qpos] = held.box.positions(np.array(place))
    mujoco.mj_kinematics(rig.model, data)
    hand, end = (data.site(f"realgap/{name}").xpos for name in ("tip", "marker/cable_end"))
    return hand, end - hand


@pytest.mark.parametrize("name", ["rod", "string", "lead"])
def test_the_files_own_cable_is_used_and_its_free_end_tracked(name):
    robot = from_text(soft_model(name))
    held = holding(robot)
    assert find_cable(robot) == {"cable": name} and list(held.scene.rig.materials) == [name]
    assert held.scene.rig.channels[8:] == tuple(f"cable_end.position_{axis}" for axis in "xyz")
    length = {"rod": 0.25, "string": 0.16, "lead": 0.2}[name]
    assert held.cable.distances[-1] == pytest.approx(length)


def test_a_cable_that_is_held_at_both_ends_is_not_the_tasks():
    tie = '<connect body1="string_4" body2="world" anchor="0 0 0"/></equality>'
    robot = from_text(soft_model("string").replace("</equality>", tie))
    assert not held_cables(Scene(robot).rig) and "cable_length" in find_cable(robot)
    with pytest.raises(InputError, match="held cable"):
        make_task(robot, TaskSettings(name="rope", cable="string"))


@pytest.mark.parametrize("kind", ["bare", "gripper", "gantry", "so101"])
def test_the_hand_goes_where_it_is_aimed_in_its_box(kind, request):
    robot = {
        "bare": lambda: example("rope"),
        "gripper": lambda: example("lift"),
        "gantry": lambda: from_text(GANTRY, control="position"),
        "so101": lambda: open_model(request.getfixturevalue("data") / "logs/so101-arm/model.xml"),
    }[kind]()
    held = holding(robot)
    for place in ([0, 0, 0], [0.5, -0.5, 0.3], [-0.5, 0.5, -0.5]):
        hand, cable = hand_and_cable(held, place)
        np.testing.assert_allclose(
            hand, held.box.middle + place * held.box.half @ held.box.axes, atol=0.012
        )
        assert kind == "gantry" or abs(cable[2]) < 0.25 * np.linalg.norm(cable)


def test_the_cable_swings_and_its_stiffness_decides_where_it_hangs():
    env = Environment(example_world("rope"), 32, 0)
    ends = []
    for _ in range(40):
        env.step(np.zeros_like(env.state.action))
        ends.append(env.state.site("marker/cable_end") - env.state.site("tip"))
    drop, stiffness = -np.mean(ends, axis=0)[:, 2], env.state.parameter("soft/stiffness")[:, 0]
    assert np.corrcoef(drop, np.log(stiffness))[0, 1] < -0.85 and np.ptp(drop) > 0.08
    assert np.median(np.linalg.norm(np.ptp(ends[20:], axis=0), axis=1)) > 0.04


def test_readings_cannot_judge_an_episode():
    with pytest.raises(InputError, match="cannot be judged"):
        Judge(example_world("rope"))


@pytest.mark.parametrize(
    ("robot", "message"),
    [
        (lambda: example("walk"), "fixed base"),
        (lambda: from_text(ROD, control="position"), "three or more joints"),
        (lambda: from_text(arm().replace('axis="0 0 1"', "")), "all three directions"),
    ],
)
def test_a_robot_that_does_not_suit_is_refused(robot, message):
    with pytest.raises(InputError, match=message):
        make_task(robot(), TaskSettings(name="rope"))
