"""The CAN driver and the emulated motors, against other people's libraries for those motors."""

import itertools
import random
from dataclasses import replace
from types import SimpleNamespace

import can
import numpy as np
import pytest
from runtime import wired

from realgap import InputError
from realgap.runtime.drivers.can import Can, CanBus
from realgap.runtime.drivers.can_motors import MAKES, CubeMars, Damiao, Frame, RobStride

REST = [0, 0, 0]


def wishes(ranges, count=50):
    """Position, velocity, torque, kp and kd, over their whole scales."""
    rng = random.Random(0)
    lows = [-ranges.position, -ranges.velocity, -ranges.effort, 0, 0]
    return [list(map(rng.uniform, lows, ranges)) for _ in range(count)]


def agree(ours, theirs, bits):
    """Each field to a count or two, since they round down and we to the nearest."""
    a, b = (int.from_bytes(bytes(data), "big") for data in (ours, theirs))
    shifts = np.cumsum([0, *bits[:0:-1]]).tolist()
    fields = zip(shifts, bits[::-1], strict=True)
    return all(abs((a >> at) % 2**n - (b >> at) % 2**n) <= 2 for at, n in fields)


def wire(rig):
    """A bus on which the emulated motors answer at once."""
    answers = []

    def send(message, *_):
        frame = Frame(message.arbitration_id, bytes(message.data), message.is_extended_id)
        for id, data, extended in rig.robot.tick(rig.time, [frame]):
            answers.append(can.Message(arbitration_id=id, data=data, is_extended_id=extended))

    return SimpleNamespace(send=send, recv=lambda timeout: answers.pop(), shutdown=int)


@pytest.mark.parametrize("model", ["DM3507", "DM4310", "DM4340", "DM6248P", "DM8009", "DM10010L"])
def test_damiao_frames_are_those_of_its_library(model, peer):
    rig = wired.Bench("can", None, motor_models={"*": model})
    rig.body.false = {"servo.position": 0.7, "servo.velocity": -2, "servo.effort": 1.5}
    bus, ours = wire(rig), Damiao("servo", 1, model)
    theirs = peer("damiao_motor.core.motor").DaMiaoMotor(1, 0x11, bus, motor_type=model[2:])
    for parts in wishes(ours.ranges):
        assert agree(ours.command(*parts).data, theirs.encode_cmd_msg(*parts), [16, *[12] * 4])
    theirs.enable()
    theirs.send_raw(theirs.encode_cmd_msg(0.3, -1, 0.5, 20, 1))
    assert rig.body.parts["servo"] == pytest.approx([0.3, -1, 0.5, 20, 1], abs=0.13)
    ours.answer_id, answer = 0x11, bus.recv(0)
    state, read = ours.state(Frame(0x11, answer.data)), theirs.decode_sensor_feedback(answer.data)
    assert state[:4] == pytest.approx([read[key] for key in ("pos", "vel", "torq", "t_rotor")])
    assert state[:3] == pytest.approx([0.7, -2, 1.5], abs=0.06) and read["status"] == "ENABLED"
    theirs.request_register_reading(23)
    theirs.process_feedback_frame(bus.recv(0).data)
    theirs.set_can_timeout(100)
    assert theirs.registers[23] == ours.ranges.effort
    assert rig.robot.motors[0].registers[Damiao.TIMEOUT] == ours.timeout(0.1)[0].data[4:]


@pytest.mark.parametrize("model", ["RS01", "RS02", "RS04"])  # For the rest, see docs/can.md.
def test_robstride_frames_are_those_of_its_library(model, peer):
    library, rig = peer("robstride_dynamics"), wired.Bench("can", None, motor_models={"*": model})
    rig.body.false = {"servo.position": 0.7, "servo.velocity": -2, "servo.effort": 1.5}
    theirs = library.RobstrideBus("", {"servo": library.Motor(1, f"rs-{model[2:]}")})
    ours, sent = RobStride("servo", 1, model), []
    theirs.channel_handler = SimpleNamespace(send=sent.append)
    for position, velocity, torque, kp, kd in wishes(ours.ranges):
        theirs.write_operation_frame("servo", position, kp, kd, velocity, torque)
        frame, message = ours.command(position, velocity, torque, kp, kd), sent.pop()
        assert agree(frame.data, message.data, [16] * 4) and frame.extended
        assert (frame.id - message.arbitration_id) / 256 in (0, 1, 2)
    theirs.channel_handler = wire(rig)
    theirs.enable("servo")
    theirs.write_operation_frame("servo", 0.3, 20, 1, -1, 0.5)
    assert rig.body.parts["servo"] == pytest.approx([0.3, -1, 0.5, 20, 1], abs=0.08)
    assert theirs.read_operation_frame("servo") == pytest.approx([0.7, -2, 1.5, 40], abs=0.01)
    assert ours.state(rig.robot.motors[0].state())[:5] == pytest.approx(
        [0.7, -2, 1.5, 40, True], abs=0.01
    )
    assert theirs.read("servo", library.ParameterType.TORQUE_LIMIT) == ours.ranges.effort
    theirs.write("servo", library.ParameterType.CAN_TIMEOUT, 2000)
    assert rig.robot.motors[0].registers[RobStride.TIMEOUT] == ours.timeout(0.1)[0].data[4:]
    theirs.disconnect()
    assert rig.body.parts["servo"] is None


@pytest.mark.parametrize("model", ["AK80-6", "AK10-9"])
def test_cubemars_frames_are_those_of_dfkis_library(model, peer):
    library = peer("motor_driver.canmotorlib")
    kind = {"AK80-6": "AK80_6_V2", "AK10-9": "AK10_9_V1p1"}[model]
    rig, ours = wired.Bench("can", None, motor_models={"*": model}), CubeMars("servo", 1, model)
    library.CanMotorController.can_socket_declared = True  # It then opens none.
    theirs, sent = library.CanMotorController("", 1, kind), []
    theirs.motorParams = theirs.motorParams | {"AXIS_DIRECTION": 1}
    rig.body.false = {"servo.position": 0.7, "servo.velocity": -2, "servo.effort": 1.5}
    rig.body.advance(0)
    answer = rig.robot.motors[0].state()
    theirs._send_can_frame, theirs._recv_can_frame = sent.append, lambda: (1, 6, answer.data[:6])
    for position, velocity, torque, kp, kd in wishes(ours.ranges, 20):
        read = theirs.send_rad_command(position, velocity, kp, kd, torque)
        frame = ours.command(position, velocity, torque, kp, kd)
        assert agree(frame.data, sent.pop(), [16, *[12] * 4])
    assert read == pytest.approx(ours.state(answer)[:3])
    assert read == pytest.approx([0.7, -2, 1.5], abs=0.03)


def test_no_command_is_taken_for_a_switch():
    motor = CubeMars("servo", 1, "AK80-9")
    for torque in np.linspace(17.9, 18, 20):
        assert motor.command(99, 99, torque, 500, 5).data[:7] != b"\xff" * 7


# Each against the model whose scale of torque is next to its own.
@pytest.mark.parametrize(
    ("named", "real"),
    [
        pair
        for make in (CubeMars, Damiao, RobStride)
        for models in [{r.effort: name for name, r in make.MODELS.items() if r.effort >= 5}]
        for k, pair in enumerate(itertools.pairwise(models[end] for end in sorted(models)))
        for pair in [pair[:: (-1) ** k]]
    ],
)
def test_a_wrong_model_is_refused_and_the_joints_barely_move(named, real):
    rig = wired.Bench("can", None, {"motor_models": {"*": real}}, motor_models={"*": named})
    rig.setup = replace(rig.setup, effort=1.0)
    with pytest.raises(InputError, match=f"is no {named}: .*`motor_ranges"):
        rig.run(lambda *_: [1, 2, 5], 1)
    rig.wait_until(rig.time + wired.PERIOD)
    assert np.abs(rig.body.x).max() < 0.1 and not any(rig.body.parts.values())
    assert MAKES[named] is CubeMars or not any(got.parts for got in rig.body.received)


@pytest.mark.parametrize("model", ["AK80-9", "DM4310", "RS02", "Damiao"])
def test_other_scales_can_be_stated_or_read(model):
    ranges = {"motor_ranges": {"*": (12.5, 25, 8)}}
    real = ranges | {"motor_models": {"*": model.replace("Damiao", "DM4310")}}
    rig = wired.Bench(
        "can", None, real, motor_models={"*": model}, **{} if model == "Damiao" else ranges
    )
    assert not rig.run(lambda *_: [0.1, 1.5, 2], 0.1).fault
    torques = [got.parts[2] for got in rig.body.received if got.joint == "arm" and got.parts]
    assert max(torques) == pytest.approx(1.5, abs=0.01)


@pytest.mark.parametrize("model", ["DM4310", "RS02"])
def test_a_held_servo_stays_on_between_runs_and_the_rest_time_out_by_themselves(model):
    rig = wired.Bench("can", model, stop={"*": "hold"})
    for motor in rig.robot.motors:  # It is in another mode, and remembers a command.
        motor.registers[MAKES[model].MODE], motor.parts = b"\2\0\0\0", [1, 0, 2, 400, 0]
    assert not rig.run(lambda *_: [0.2, 0, 0], 0.1).fault
    assert max(got.parts[3] for got in rig.body.received if got.parts) < 11
    rig.wait_until(rig.time + 1)
    rig.body.received.clear()

    def cut(*_):
        assert all(got.parts for got in rig.body.received if got.joint == "servo")
        rig.driver.port.send = id
        rig.wait_until(rig.time + rig.setup.patience + 2 * wired.TICK)
        assert not any(rig.body.parts.values())
        raise StopIteration

    steps = iter([lambda: [0.2, 0, 0], cut])
    assert not rig.run(lambda *_: next(steps)(), 1).fault
    del rig.driver.port.send
    assert not rig.run(lambda *_: REST, 0.02).fault  # A timeout needs no switching off and on.


def test_a_motor_that_switches_itself_off_is_a_fault():
    rig, steps = wired.Bench("can", "RS02"), itertools.count()

    def step(*_):
        rig.robot.motors[1].on &= next(steps) < 3
        return REST

    assert "arm, motor 2 has switched itself off" in str(rig.run(step, 1).fault)


def test_a_wheel_turns_on_past_the_end_of_its_scale():
    rig = wired.Bench("can", "RS02")
    rig.body.x[2] = 12.0
    episode = rig.run(lambda *_: [0, 0, 5], 1.2)
    assert not episode.fault and episode.readings[-1, 2] > 12.7
    assert episode.readings[-1, 2] == pytest.approx(rig.body.x[2], abs=0.1)


def test_a_bus_that_another_program_uses_is_left_alone():
    rig, heard = wired.Bench("can", "AK80-9"), []
    rig.each_tick = lambda: rig.put([CubeMars("arm", 2, "AK80-9").command(0, 0, 1, 0, 0)])
    rig.robot.tick = lambda now, frames: heard.extend(frames) or []
    with pytest.raises(InputError, match="Another program commands arm"):
        rig.connect()
    assert heard == []


def test_commands_are_repeated_only_as_often_as_the_bus_has_room():
    rig = wired.Bench("can", "RS02", baud=250_000, stream_rate=500)
    assert 3 * 2 * 160 * (1 / rig.connect().interval + 50) == pytest.approx(0.8 * 250_000)


def test_a_full_queue_is_waited_for_and_acknowledgements_hide_no_frame():
    port, refusals = CanBus("slcan:x", 1), [can.CanOperationError("No buffer space")] * 2
    lines = [None, None, can.Message(arbitration_id=1, is_extended_id=False), None]

    def send(*_):
        if refusals:
            raise refusals.pop()

    port.slcan = True
    port.bus = SimpleNamespace(send=send, recv=lambda _: lines.pop(0) if lines else None)
    port.send([Frame(1, b"")] * 3)
    assert not refusals and list(port.frames()) == [Frame(1, b"")]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"motor_models": {"servo": "RS02"}}, "Name the motor of arm"),
        ({"motor_models": {"*": "AK80-90"}}, "Did you mean 'AK80-9'"),
        ({"ids": {"*": 1}}, "an id of its own"),
        ({"ids": {"servo": 1, "arm": 2, "wheel": 16}}, "from 1 to 15"),
        ({"ids": {"servo": 1, "arm": 2, "wheel": 9}}, "wheel, motor 9 does not answer"),
        ({"motor_ranges": {"*": (1, 2)}}, "must be"),
        ({"baud": 50_000}, "Lower `rate`"),
    ],
)
def test_a_mistake_is_refused(changes, said):
    rig = wired.Bench("can", "DM4310")
    with pytest.raises(InputError, match=said):
        Can(replace(rig.setup, **changes), rig.address, rig)
    with pytest.raises(InputError, match="cannot be opened"):
        Can(rig.setup, "nothing:0", rig)
