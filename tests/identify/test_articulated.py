"""The quick step for small robots, against MuJoCo's own."""

import numpy as np
import pytest
from robots import ROD, example, from_text

from realgap.identify.articulated import articulated
from realgap.sim import contacts
from realgap.sim.physics import Physics
from realgap.sim.rig import Rig

SKEWED = """<mujoco><compiler angle="radian"/><default><geom size="0.03" type="capsule"/></default>
<worldbody><body name="cart" pos="0.1 0 1" euler="0.3 0.1 0">
  <joint name="rail" type="slide" axis="1 0.2 0" stiffness="3" springref="0.1"/>
  <geom fromto="0 0 0 0.1 0.1 0"/>
  <body name="arm" pos="0.1 0.05 0" euler="0 0.4 1"><geom fromto="0 0 0 0 0.1 -0.3"/>
    <joint name="swing" axis="0 1 0" pos="0.02 0 0.03" ref="0.3"/>
    <joint name="reach" type="slide" axis="0 0 1" stiffness="80"/></body></body></worldbody>
<actuator><motor joint="rail"/><position joint="swing" kp="4" kv="0.3" forcerange="-1 0.6"/>
<motor joint="reach"/></actuator></mujoco>"""
EFFECTS = {"friction": 0.1, "damping": 0.02, "armature": 0.01, "motor_friction": 0.1}
EFFECTS |= {"load_friction": 0.05, "bearing_friction": 0.003}
GEARS = {"backlash": 0.01, "compliance": 0.003, "twist_damping": 0.3, "resonant": 0.7}
GEARS |= {"gear_friction": 0.05}


@pytest.mark.parametrize(
    ("robot", "values"),
    [(lambda: from_text(SKEWED), EFFECTS), (lambda: example("swing-up"), EFFECTS | GEARS)],
)
def test_it_moves_as_mujoco_does(robot, values):
    robot, rng = robot(), np.random.default_rng(0)
    stated = {f"joint/{j.name}/{kind}": x for j in robot.joints for kind, x in values.items()}
    rig = Rig(robot, 0.0025, contacts.free_space).with_gaps(list(stated))
    stated |= {f"body/{body}/shift_y": 0.02 for body in rig.catalog.members["body"]}
    rows = rng.uniform(0.7, 1.3, (6, len(stated))) * list(stated.values())
    commands = rng.normal(0, 0.6, (10, 6, len(robot.joints))).repeat(20, axis=0)
    commands[:, 0] *= 0.05  # Friction holds this one.
    ends = []
    for kind in (Physics, articulated(rig, 1000)):
        physics = kind(rig, list(stated), 6)
        physics.set_parameters(rows)
        physics.place(physics.everyone, np.tile(rig.home, (6, 1)), 0 * physics.qvel, commands[0])
        for command in commands:
            physics.advance([command])
        ends.append(physics.qpos)
    assert np.abs(ends[0] - rig.home).max() > 0.2
    np.testing.assert_allclose(*ends, atol=2e-4)


@pytest.mark.parametrize(
    "change",
    [
        ('name="rod"', 'name="rod" gravcomp="0.5"'),
        ("<worldbody>", '<option density="900"/><worldbody>'),
    ],
)
def test_a_model_with_forces_that_it_lacks_is_left_to_mujoco(change):
    assert articulated(Rig(from_text(ROD), scene=contacts.free_space), 1000)
    assert not articulated(Rig(from_text(ROD.replace(*change)), scene=contacts.free_space), 1000)
