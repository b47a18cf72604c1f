"""The Unitree driver, against the maker's own message classes and CRC."""

import dataclasses
import platform
import sys
from dataclasses import replace

import numpy as np
import pytest
from runtime import wired

from realgap import InputError
from realgap.core.robot import Actuator, Joint
from realgap.importers.policies import joints as adopted
from realgap.runtime.drivers import unitree
from realgap.runtime.drivers.unitree_messages import COMMAND, MODELS, layout

pytestmark = pytest.mark.usefixtures("loopback_only")
MESSAGES = [f"unitree_{family}/Low{kind}" for family in ("go", "hg") for kind in ("Cmd", "State")]


@pytest.fixture
def sdk(peer, monkeypatch):
    """Gives a blank message by name, and has the SDK's CRC in Python."""
    monkeypatch.setitem(sys.modules, "unitree_sdk2py.b2", sys)  # Its wheel lacks that package.
    defaults = peer("unitree_sdk2py.idl.default")
    with monkeypatch.context() as patch:  # Its wheel lacks the C version, which it takes on Linux.
        patch.setattr(platform, "system", lambda: "")
        checksum = peer("unitree_sdk2py.utils.crc").CRC()

    def blank(name):
        return getattr(defaults, "{}_msg_dds__{}_".format(*name.split("/")))()

    blank.crc = checksum.Crc
    return blank


def fill(message, record, rng):
    """The same random numbers into the SDK's message and our record, field by field."""
    assert [field.name for field in dataclasses.fields(message)] == list(record.dtype.names)
    for name in record.dtype.names:
        own, kind = getattr(message, name), record.dtype[name]
        if kind.base.names:
            pairs = zip(own, record[name], strict=True) if kind.shape else [(own, record[name])]
            for inner, nested in pairs:
                fill(inner, nested, rng)
            continue
        top = 127 if kind.base.itemsize == 1 else 30_000
        record[name] = rng.uniform(0, top, kind.shape)
        setattr(message, name, record[name].tolist())


@pytest.mark.parametrize("name", MESSAGES)
def test_every_byte_and_the_crc_are_the_sdks(name, sdk):
    message, record = sdk(name), layout(name).blank()
    fill(message, record, np.random.default_rng(0))
    message.crc = sdk.crc(message)
    assert layout(name).encode(record) == message.serialize()
    assert layout(name).decode(message.serialize()) == record
    assert layout(name).decode(message.serialize(use_version_2=True)) is None
    assert layout(name).decode(message.serialize()[:-4]) is None


@pytest.mark.parametrize(
    ("robot", "modes"), [("go2", [1, 1, 1]), ("g1", [1, 1, 1]), ("h1", [10, 10, 1])]
)
def test_the_sdk_reads_our_command_as_it_was_meant(robot, modes, sdk, monkeypatch):
    rig, sent = wired.Bench("unitree", robot), []
    send = rig.connect().port.send
    monkeypatch.setattr(rig.driver.port, "send", lambda own: (sent.extend(own), send(own)))
    parts = ["servo.velocity_command", "servo.effort_command"]
    assert not rig.run(lambda *_: [0.25, 1.5, -2, 0.5, -1], 0.04, parts).fault
    kind = type(sdk(f"{MODELS[robot].family}/LowCmd"))
    first, last = (kind.deserialize(sent[k][1]) for k in (0, -1))
    motors = [first.motor_cmd[k] for k in (0, 4, 11)]
    assert {topic for topic, _ in sent} == {COMMAND} and first.crc == sdk.crc(first)
    assert [motor.mode for motor in motors] == modes
    expected = [[0.25, 0.5, -1, 10, 0.5], [0, 0, 1.5, 0, 0], [0, -2, 0, 0, 0.2]]
    np.testing.assert_allclose([[m.q, m.dq, m.tau, m.kp, m.kd] for m in motors], expected, 1e-6)
    assert (first.motor_cmd[1].kp, first.motor_cmd[1].kd) == (0, 3)  # one that the model lacks
    assert (last.motor_cmd[0].kp, last.motor_cmd[0].kd) == (0, 3)
    if robot == "g1":
        assert (first.mode_pr, first.mode_machine) == (0, 5)
    else:
        assert (bytes(first.head), first.level_flag) == (b"\xfe\xef", 0xFF)


def numbers(robot, names, **changes):
    joints = tuple(Joint(name, "rad") for name in names)
    motors = tuple(Actuator(name, "torque", (-1, 1)) for name in names)
    setup = replace(wired.SETUP, joints=joints, actuators=motors, stop_kd={}, **changes)
    return list(unitree.motor_numbers(setup, robot).values())


def test_joints_find_their_motors_by_name(data):
    assert numbers("go2", ["FL_hip_joint", "go2/RR_calf_joint", "FR_thigh"]) == [3, 8, 1]
    legs = ["hip_yaw", "hip_roll", "hip_pitch", "knee", "ankle"]
    h1 = [f"{side}_{part}_joint" for side in ("left", "right") for part in legs]
    assert numbers("h1", h1) == [7, 3, 4, 5, 10, 8, 0, 1, 2, 11]  # as unitree_rl_gym has them
    assert [name or "not_use" for name in MODELS["h1"].motors] == adopted.H1
    # unitree_mujoco gives each motor number to the actuator in that place.
    actuators = (data / "policies/rl-lab-g1/g1_29dof.xml").read_text().partition("<actuator>")[2]
    g1 = [part.partition('"')[0] for part in actuators.partition("</act")[0].split(' joint="')[1:]]
    assert numbers("g1", g1) == list(range(29))
    with pytest.raises(InputError, match="A Go2 has no such motor"):
        numbers("go2", g1)
    with pytest.raises(InputError, match="a motor of its own"):
        numbers("go2", ["FL_hip", "FR_hip"], ids={"FL_hip": 0})


def test_it_refuses_while_the_motion_service_is_in_control_and_can_release_it(monkeypatch):
    rig = wired.Bench("unitree", "go2")
    rig.robot.service = "normal"
    command = f"python -m realgap.runtime.drivers.unitree {rig.address}"
    with pytest.raises(InputError, match=f"'normal' is in control.*{command}"):
        rig.connect()
    monkeypatch.setattr(unitree, "WallClock", lambda: rig)
    monkeypatch.setattr("builtins.input", str)
    unitree._release(rig.address)
    assert not rig.run(lambda *_: [0, 0, 0], 0.02).fault
    rig.robot.service, rig.body.received = "ai", []  # It was started again before Enter.
    with pytest.raises(InputError, match="'ai' is in control"):
        rig.run(lambda *_: [0, 0, 0], 0.02)
    assert rig.body.received == []


def test_it_eases_from_the_measured_pose_to_home_and_not_while_a_button_is_held():
    rig = wired.Bench("unitree", "g1", approach_speed=2.0)
    rig.body.place(0.6, 0.0)
    rig.robot.record["wireless_remote"][3] = 2
    assert rig.run(lambda *_: [0.5, 0, 0], 0.02).fault.kind == "key"
    assert rig.body.received == []
    rig.robot.record["wireless_remote"] = 0
    assert not rig.run(lambda *_: [0.5, 0, 0], 0.02).fault
    targets = dict.fromkeys(got.parts[0] for got in rig.body.received if got.joint == "servo")
    np.testing.assert_allclose(np.diff([0.6, *targets])[:15], -0.04, atol=0.003)


def test_a_second_robot_or_simulator_on_the_network_is_a_fault():
    rig = wired.Bench("unitree", "go2")
    rig.connect()
    twin = wired.UnitreeRobot(wired.Body(), rig.setup, "go2", wired.HERE, rig.number)
    rig.each_tick = lambda: twin.tick(rig.time)
    with pytest.raises(InputError, match="Two programs publish rt/lowstate"):
        rig.run(lambda *_: [0, 0, 0], 0.02)


def test_a_simulator_with_no_crc_tick_or_service_is_driven_with_notes():
    rig = wired.Bench("unitree", "go2")
    rig.robot._answer, state = id, layout("unitree_go/LowState")

    def bare(packets):  # as from unitree_mujoco
        record = state.decode(packets[0][1])
        record["tick"] = 0
        return [(packets[0][0], state.encode(record)[:-4] + bytes(4))]

    rig.spoil = bare
    assert not rig.run(lambda *_: [0, 0, 0], 0.1).fault
    assert all(text in " ".join(rig.driver.info.notes) for text in ("no valid CRC", "No motion"))


@pytest.mark.parametrize(
    ("address", "changes", "said"),
    [
        ("eth0", {}, "as in unitree:go2:eth0"),
        ("go2", {}, "as in unitree:go2:eth0"),
        ("go2:lo:x", {}, "no DDS domain"),
        ("go2:nothing:231", {}, "cannot use the network interface nothing"),
        ("go2:lo", {"stop": {"arm": "off"}}, "Declare the safe stop"),
        ("g1:127.0.0.1:{}", {}, "No unitree_hg state came"),
    ],
)
def test_a_mistake_is_refused(address, changes, said):
    rig = wired.Bench("unitree", "go2") if "{}" in address else None
    with pytest.raises(InputError, match=said):
        setup = replace(wired.SETUP, **wired.MOTORS | changes)
        unitree.Unitree(setup, address.format(rig and rig.number), rig)
