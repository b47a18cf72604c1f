"""The IMU against MuJoCo's own sensors, wherever it is mounted."""

import mujoco
import numpy as np
import pytest
from robots import from_text

from realgap.core.log import ACCEL, GYRO, IMU_QUAT
from realgap.env import ControlStep, Scene, concat
from realgap.env.imu import base_attitude
from realgap.sim.rig import Rig
from realgap.sim.simulator import Simulator

MODEL = """<mujoco><option timestep="0.001" integrator="implicitfast"/><worldbody>
  <body pos="0 0 1">{free}<geom size="0.1"/>
    <body pos="0.1 0 0.1" euler="10 20 30"><joint name="pan" axis="0 0 1" pos="0.02 0 0" ref="15"/>
      <geom size="0.04" pos="0.05 0 0" contype="0"/>
      <body pos="0.1 0 0"><joint name="neck" type="slide" axis="1 1 0" stiffness="50"/>
        <joint name="tilt" axis="0 1 0"/><geom size="0.03" pos="0 0 0.04" contype="0"/>
        <body pos="0 0.03 0" euler="0 180 0"><site name="imu" pos="0.01 0 0" euler="0 0 90"/></body>
  </body></body></body></worldbody>
  <actuator><motor joint="pan" ctrlrange="-1 1"/></actuator>
  <sensor><gyro site="imu"/><accelerometer site="imu"/><framequat objtype="site" objname="imu"/>
  </sensor></mujoco>"""


def tumbling(free, channels):
    text = MODEL.format(free="<freejoint/>" * free)
    rig = Rig(from_text(text, rate=1000))
    sim, rng = Simulator(rig, [], 1, channels(rig)), np.random.default_rng(0)
    sim.start(sim.everyone, rig.home[None].copy(), rng.uniform(-2, 2, sim.qvel.shape))
    for _ in range(150):
        sim.apply(np.zeros((1, 1)))
    return mujoco.MjModel.from_xml_string(text), sim


@pytest.mark.parametrize("free", [True, False])
def test_readings_are_those_of_mujocos_sensors_at_the_site(free):
    model, sim = tumbling(free, lambda rig: [*GYRO, *ACCEL, *IMU_QUAT])
    data = mujoco.MjData(model)
    data.qpos, data.qvel = sim.qpos[0], sim.qvel[0]
    mujoco.mj_forward(model, data)
    read, sensed = sim.read()[0], data.sensordata
    assert read[:3] == pytest.approx(sensed[:3], abs=1e-5)
    assert read[3:6] == pytest.approx(sensed[3:6], abs=0.03 * np.linalg.norm(sensed[3:6]))
    assert abs(read[6:] @ sensed[6:]) == pytest.approx(1, abs=1e-6)


def test_a_policy_recovers_the_bases_attitude_from_such_an_imu():
    _, sim = tumbling(True, lambda rig: rig.channels)
    step = ControlStep(Scene(sim.rig.robot))
    interface = step.finish(concat(*base_attitude(step)), step.action)
    readings = sim.read()[:, [sim.channels.index(name) for name in interface.readings]]
    seen = interface.look(readings, np.zeros((1, 0)), np.zeros((1, interface.memory_size)))
    quat, spin = np.split(seen["observation"][0], [4])
    assert abs(quat @ sim.qpos[0, 3:7]) == pytest.approx(1, abs=1e-6)
    assert spin == pytest.approx(sim.qvel[0, 3:6], abs=1e-4)
