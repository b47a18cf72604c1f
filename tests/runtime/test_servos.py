import inspect
import itertools
import re
import struct
import sys
from dataclasses import replace

import numpy as np
import pytest
from runtime import emulators

from realgap import InputError
from realgap.core.robot import Actuator, Joint
from realgap.runtime import Controller, Fault, Setup, open_driver, run_episode
from realgap.runtime.clock import VirtualClock
from realgap.runtime.drivers.bus import Bus

NAMES = ("a", "b", "c")
SERVOS = tuple(Actuator(name, "position", (-3, 3), 2, kp=1) for name in NAMES)
MIXED = (SERVOS[0], Actuator("b", "velocity", (-9, 9)), Actuator("c", "torque", (-2, 2), 2))
# Each maker's addresses: torque, goal position, position and its form, and the limit on output.
MAKERS = {
    emulators.Feetech: (40, 42, 56, "H", 48),
    emulators.Dynamixel: (64, 116, 132, "i", 100),
}
pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")


@pytest.fixture(params=MAKERS)
def bus(request):
    with request.param([1, 2, 3]) as bus:
        yield bus


@pytest.fixture
def feetech():
    with emulators.Feetech([1, 2, 3]) as bus:
        yield bus


@pytest.fixture
def dynamixel():
    with emulators.Dynamixel([1, 2, 3]) as bus:
        yield bus


def connect(bus, actuators=SERVOS, **changes):
    driver, joints = f"{type(bus).__name__.lower()}:{bus.device}", [Joint(n, "rad") for n in NAMES]
    settings = {"read_time": 20, "ramp": 0.1, "approach_speed": 0, "stop_time": 0.04} | changes
    setup = Setup(0.02, tuple(joints), actuators, driver, **settings)
    return open_driver(setup), setup


def read(plant):
    return dict(zip(plant.channels, plant.read()[0], strict=True))


def run(plant, setup, command):
    return run_episode(plant, setup, Controller(lambda *_: command), 0.2, clock=VirtualClock())


def test_the_emulator_answers_as_in_the_manuals_example(dynamixel):
    example = bytes.fromhex("FF FF FD 00 01 07 00 55 00 06 04 26 65 5D")
    assert dynamixel.status(1, bytes([6, 4, 0x26])) == example


def test_a_run_starts_without_a_jump_reaches_its_targets_and_holds(bus):
    torque, goal, position, form, output = MAKERS[type(bus)]
    bus.set(2, position, form, 3000)  # Its goal is still 0, half a turn away.
    plant, setup = connect(bus)
    assert bus.writes == []
    episode = run(plant, setup, [np.pi / 2, 0, -np.pi / 4])
    assert (episode.fault, episode.trouble) == (None, ())
    assert bus.writes.index((2, goal, 3000)) < bus.writes.index((2, torque, 1))
    assert episode.log.channels["b.position"][0] == pytest.approx(np.radians(952 * 360 / 4096))
    assert [bus.get(id, position, form) for id in (1, 2, 3)] == [3072, 2048, 1536]
    assert episode.log.channels["battery.voltage"] == pytest.approx(12.1)
    assert episode.log.channels["c.temperature"] == pytest.approx(35)

    strongest = bus.get(1, output, "H")
    assert run(*connect(bus, effort=0.2), [0, 0, 0]).fault is None
    assert bus.get(1, output, "H") == 0.2 * strongest > 0
    assert (1, torque, 0) not in bus.writes  # The arm was never let go.


@pytest.mark.parametrize("changes", [{"stop": {"*": "off"}}, {"effort": 0}])
def test_the_torque_ends_off(bus, changes):
    torque, goal, *_ = MAKERS[type(bus)]
    for id, table in bus.tables.items():
        bus.set(id, goal, "H", 2048)
        table[torque] = 1
    assert run(*connect(bus, **changes), [0.1, 0.1, 0.1]).trouble == ()
    assert [table[torque] for table in bus.tables.values()] == [0, 0, 0]
    assert any(address == goal for _, address, _ in bus.writes) == ("stop" in changes)


@pytest.mark.parametrize("how", ["silent", "garbled"])
def test_a_lost_answer_is_no_position(bus, how):
    plant, setup = connect(bus)
    plant.reset()
    getattr(bus, how).add(3)
    plant.setup = replace(setup, read_time=0.1)
    assert np.isnan(read(plant)["c.position"])
    plant.setup = setup
    plant.get(1, plant.POSITION)  # Once this is answered, so is all that came before.
    getattr(bus, how).clear()
    assert read(plant)["c.position"] == 0
    plant.close()


def test_a_servos_own_error_and_its_heat_stop_the_run(bus):
    feetech = isinstance(bus, emulators.Feetech)
    for address, value, kind in [
        (63 if feetech else 146, 71, "temperature"),
        (65 if feetech else 70, 32, "device"),
    ]:

        def step(readings, goal, address=address, value=value):
            bus.tables[2][address] = value
            return [0, 0, 0]

        episode = run_episode(*connect(bus), Controller(step), 1, clock=VirtualClock())
        assert (episode.fault.kind, len(episode.commands)) == (kind, 1)
        assert str(episode.fault).startswith("b")
        bus.tables[2][address] = 0


def test_ids_passive_joints_and_the_servos_own_limits(bus):
    torque, goal, position, form, _ = MAKERS[type(bus)]
    bus.set(3, *((11, "H") if form == "H" else (48, "I")), 2500)
    bus.tables[1][torque] = 1
    actuators = (*SERVOS[:2], replace(SERVOS[2], passive=True))
    plant, setup = connect(bus, actuators, ids={"a": 3, "b": 2, "c": 1})
    assert run(plant, setup, [2, 0]).fault is None
    assert (bus.get(3, goal, "H"), bus.tables[1][torque]) == (2500, 0)
    bus.set(3, position, form, 2700)
    with pytest.raises(InputError, match="outside the servo's own limits"):
        run(plant, setup, [0, 0])


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"ids": {"a": 9, "b": 2, "c": 3}, "read_time": None}, "Servo 9 .* does not answer"),
        ({"ids": {"a": 1, "b": 1, "c": 3}}, "a servo of its own"),
        ({"ids": {"a": 1}}, "a servo of its own"),
        ({"baud": 12345}, "no rate of 12345 baud"),
        ({"actuators": MIXED}, "only by position|needs `torque_constant`"),
    ],
)
def test_what_cannot_be_driven_is_refused(bus, changes, said):
    with pytest.raises(InputError, match=said):
        connect(bus, **changes)


def test_a_missing_sdk_names_its_extra(feetech, monkeypatch):
    monkeypatch.setitem(sys.modules, "scservo_sdk", None)
    with pytest.raises(InputError, match=r'pip install "\.\[servos\]"'):
        connect(feetech)


def test_feetech_speeds_have_a_sign_bit_and_two_units(feetech):
    feetech.tables[2][18] = 0
    for id in (1, 2):
        feetech.set(id, 58, "H", 0x8000 + 100)
    feetech.set(3, 60, "H", 0x400 + 250)
    plant, _ = connect(feetech)
    plant.reset()
    readings = read(plant)
    plant.close()
    rpm = [readings[f"{name}.velocity"] * 60 / (2 * np.pi) for name in "ab"]
    assert rpm == pytest.approx([-1.46, -73.2], rel=0.005)
    assert readings["c.duty"] == 0.25


def test_dynamixel_velocity_and_torque_and_its_watchdog(dynamixel):
    plant, _ = connect(dynamixel, MIXED, torque_constant={"*": 1.5}, stop={"c": "damp"})
    dynamixel.set(1, 132, "i", 4096 + 1000)  # turned by hand, with the torque off
    plant.reset()
    assert read(plant)["a.position"] == pytest.approx((1000 - 2048) * np.pi / 2048)
    plant.power_on()
    assert read(plant)["c.effort"] == 0  # The change of mode left the goal at full current.
    assert [table[11] for table in dynamixel.tables.values()] == [3, 1, 0]
    assert dynamixel.get(1, 132, "i") == 1000
    plant.apply(np.array([[0, -22.9 * 2 * np.pi / 60, -1.5 * 0.269]]))
    assert read(plant)["c.effort"] == pytest.approx(-1.5 * 0.269)
    assert [dynamixel.get(2, 104, "i"), dynamixel.get(3, 102, "h")] == [-100, -100]
    dynamixel.set(2, 132, "I", 0xFFFDFFFF)  # These bytes need stuffing.
    assert read(plant)["b.position"] == pytest.approx((-131073 - 2048) * np.pi / 2048)
    plant.apply(np.array([[0, 9, 0]]))
    assert read(plant)["b.velocity"] == pytest.approx(200 * 0.229 * 2 * np.pi / 60)

    dynamixel.hear_nothing(0.09)
    assert read(plant)["b.velocity"] > 4
    dynamixel.hear_nothing(0.11)
    with pytest.raises(Fault, match="its own timeout"):
        plant.read()
    assert read(plant)["b.velocity"] == 0
    plant.close()
    assert [(table[64], table[98]) for table in dynamixel.tables.values()] == [
        (1, 0),
        (0, 0),
        (0, 0),
    ]
    plant.reset()
    assert read(plant)["b.velocity"] == 0
    plant.apply(np.array([[0, 1, 1]]))
    plant.close()
    assert [dynamixel.tables[2][64], dynamixel.get(2, 104, "i")] == [1, 0]


@pytest.mark.parametrize("make", MAKERS)
def test_a_bus_too_slow_for_the_rate_is_refused_with_a_baud_that_serves(make):
    names = [f"j{k}" for k in range(12)]
    joints = tuple(Joint(name, "rad") for name in names)
    actuators = tuple(replace(SERVOS[0], name=name) for name in names)
    with make(range(1, 13)) as bus:
        setup = Setup(
            0.02, joints, actuators, f"{make.__name__.lower()}:{bus.device}", read_time=20
        )
        with pytest.raises(InputError, match=r"12 servos take .* at 57600 baud") as refusal:
            open_driver(replace(setup, baud=57_600))
        assert bus.writes == []
        baud, rate = re.search(r"to (\d+) or more.* to (\d+) Hz", str(refusal.value)).groups()
        open_driver(replace(setup, baud=int(baud)))
        open_driver(replace(setup, baud=57_600, period=1 / int(rate)))
        open_driver(setup)
        open_driver(replace(setup, baud=57_600, joints=joints[:1], actuators=actuators[:1]))


@pytest.mark.parametrize("make", MAKERS)
def test_a_read_waits_for_the_time_on_the_wire(make):
    with make([1], baud=9600) as bus:
        driver = f"{make.__name__.lower()}:{bus.device}"
        setup = Setup(1.0, (Joint("a", "rad"),), SERVOS[:1], driver, baud=9600, read_time=20)
        plant = open_driver(setup)
        plant.reset()
        plant.setup = replace(setup, read_time=0.005)  # The answer alone takes 17 ms or 62 ms.
        # A busy computer may lose some, so the bus falls quiet before each try.
        assert any(bus.tables and read(plant)["a.position"] == 0 for _ in range(50))
        plant.close()


def test_a_false_reading_is_not_where_the_torque_comes_on(bus):
    _, goal, position, form, _ = MAKERS[type(bus)]
    plant, _ = connect(bus)
    plant.reset()
    status, false = bus.status, itertools.cycle([True, False, False])

    def lying(id, data):
        if id == 1 and len(data) == plant.STATE.size and next(false):
            struct.pack_into("<" + form, data, position - plant.STATE.address, 3000)
        return status(id, data)

    bus.status = lying
    plant.power_on()
    plant.close()
    assert [value for id, address, value in bus.writes if (id, address) == (1, goal)] == [2048]


def test_a_robot_that_starts_too_hot_gets_no_torque(bus):
    bus.tables[2][63 if isinstance(bus, emulators.Feetech) else 146] = 80
    assert run(*connect(bus), [0, 0, 0]).fault.kind == "temperature"
    assert not any(table[MAKERS[type(bus)][0]] for table in bus.tables.values())


def test_gains_are_written_and_logged_and_otherwise_left_alone(bus):
    address, form = (21, "B") if isinstance(bus, emulators.Feetech) else (84, "H")
    own = bus.get(2, address, form)
    log = run(*connect(bus, servo_gains={"a": {"p": 20, "d": 7}}), [0, 0, 0]).log
    assert [bus.get(id, address, form) for id in (1, 2)] == [20, own]
    assert [(id, value) for id, at, value in bus.writes if at == address] == [(1, 20)]
    logged = log.table(["a.servo_p", "a.servo_d", "b.servo_p", "a.kp"])
    assert (logged == [20, 7, own, SERVOS[0].kp]).all()
    with pytest.raises(InputError, match="p must be from 0 to"):
        connect(bus, servo_gains={"*": {"p": 99_999}})


@pytest.mark.parametrize("grip", [{"c": 0.0}, {}])
def test_a_stalled_servo_never_trips_its_overload_protection(feetech, grip, monkeypatch):
    feetech.calibrate(3, 0, 4095, gripper=True)
    feetech.blocked.add(3)

    def squeeze():
        plant, setup = connect(feetech, grip=grip)
        commands = iter([[0, 0, 1]] * 150 + [[0, 0, 0]] * 3)
        controller = Controller(lambda *_: next(commands))
        return run_episode(plant, setup, controller, 9, clock=VirtualClock())

    episode = squeeze()
    duty = episode.log.channels["c.duty"]
    assert episode.fault is None and 0.2 < duty[140] <= 0.25
    # Any but a known gripper has its full strength for a while, and again once its load eases.
    assert duty.max() * 1000 == feetech.get(3, 48, "H") == (237 if grip else 500)
    if not grip:
        monkeypatch.setattr(Bus, "_prevent_overload", lambda *_: None)
        assert "error of load" in str(squeeze().fault)


def test_the_older_dynamixel_sdk_has_no_fast_read(dynamixel, monkeypatch):
    from dynamixel_sdk.protocol2_packet_handler import Protocol2PacketHandler as Handler

    def older(self, port, start, size, ids, count, newer=Handler.syncReadTx):
        return newer(self, port, start, size, ids, count, False)

    if len(inspect.signature(Handler.syncReadTx).parameters) > 6:
        monkeypatch.setattr(Handler, "syncReadTx", lambda s, a, b, c, d, e: older(s, a, b, c, d, e))
    assert run(*connect(dynamixel), [0, 0, 0]).fault is None
