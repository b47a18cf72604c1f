import os
import re
import shutil
import socket
import subprocess
import threading
import time
import tty
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from robots import ROD

import realgap
from realgap.core.robot import Actuator, Joint
from realgap.emulator.firmware import Firmware
from realgap.project.emulation import emulated_robot
from realgap.project.hardware import setup_of
from realgap.runtime import Controller, Fault, Setup, open_driver, run_episode
from realgap.runtime.clock import VirtualClock
from realgap.runtime.protocol import decode, encode, join_names, split_names

PIVOT = Setup(
    0.02,
    (Joint("pivot", "rad"),),
    (Actuator("pivot", "torque", (-3, 3), 3),),
    stop={"*": "off"},
    read_time=20,
    timeout=60,
    ramp=0,
)
ABOUT = "version=1 period=0.02 readings=pivot.position commands=pivot.command:torque"
BOARD = """
#include <poll.h>
#include <time.h>
static double position;
double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}
double read_position(void) { return position; }
void set_torque(double torque) { position += torque / 100; }
void safe_stop(void) { fputs("stopped\\n", stderr); }
void send_text(const char *text) { fputs("debugging output\\n", stdout), fputs(text, stdout); }
int main(void) {
    char line[200];
    struct pollfd in = {0, POLLIN, 0};
    setbuf(stdin, NULL), setbuf(stdout, NULL);
    for (;; check_timeout())
        if (poll(&in, 1, 5) > 0 && fgets(line, sizeof line, stdin)) on_line(line);
}
"""


@given(st.lists(st.floats(width=32)), st.integers(0, 999), st.integers(0, 7))
def test_a_line_keeps_its_numbers_and_shows_any_flipped_bit(values, place, bit):
    line = bytearray(encode("state", 7, values))
    np.testing.assert_array_equal(np.float32(decode(bytes(line)).fields), np.float32(values))
    line[place % (len(line) - 6)] ^= 1 << bit
    assert decode(bytes(line)) is None


@given(st.lists(st.text(min_size=1)))
def test_any_name_survives(names):
    assert split_names(
        decode(encode("robot", 1, ["=" + join_names(names)])).fields[0][1:]
    ) == tuple(names)


@pytest.fixture(scope="module")
def boards(tmp_path_factory):
    """The manual's C compiled: as it is, and as firmware that knows nothing of late lines."""
    if not shutil.which("cc"):
        pytest.skip("no C compiler")
    folder = tmp_path_factory.mktemp("boards")
    page = (Path(__file__).parents[2] / "docs" / "protocol.md").read_text()
    source = re.search(r"```c\n(.*?)```", page, re.S)[1] + BOARD
    older = source.replace("n <= newest", "0").replace("last=%lu ", "").replace(", newest);", ");")
    for name, text in {"documented": source, "older": older}.items():
        command = ["cc", "-Wall", "-Werror", "-xc", "-", "-o", name, "-lm"]
        subprocess.run(command, cwd=folder, input=text, text=True, check=True)
    return folder


@pytest.mark.parametrize("firmware", ["documented", "older"])
def test_firmware_in_c_works_over_a_serial_line_run_after_run(boards, firmware, spawn):
    own, theirs = os.openpty()
    tty.setraw(theirs)
    board = spawn(boards / firmware, stdin=own, stdout=own, stderr=subprocess.PIPE)
    setup = replace(PIVOT, driver=f"serial:{os.ttyname(theirs)}")
    pushing = Controller(lambda *_: [2], ["pivot.position"])
    episode = run_episode(open_driver(setup), setup, pushing, 0.2, clock=VirtualClock())
    assert (episode.fault, episode.trouble) == (None, ())
    np.testing.assert_allclose(episode.readings[:, 0], 0.02 * np.arange(11))
    assert board.stderr.readline() == "stopped\n"

    link = open_driver(replace(setup, timeout=0.05))
    link.reset()
    link.apply(np.ones((1, 1)))
    with pytest.raises(Fault, match="stopped by itself"):
        while True:
            link.read()
    link.close()
    os.close(own), os.close(theirs)


@contextmanager
def scripted(about=ABOUT, state=lambda number: [encode("state", number, ["ready", 0])]):
    """A robot on a loopback port of its own, which answers `read` with the lines from `state`."""
    with socket.socket(type=socket.SOCK_DGRAM) as port:
        port.bind(("127.0.0.1", 0))

        def listen():
            while (received := port.recvfrom(999))[0]:
                word, number, _ = decode(received[0])
                lines = {"hello": [encode("robot", number, [about])], "command": []}
                lines["start"] = lines["stop"] = [encode("state", number, ["ready", 0])]
                for line in lines[word] if word in lines else state(number):
                    port.sendto(line, received[1])

        (thread := threading.Thread(target=listen)).start()
        try:
            yield replace(PIVOT, driver="udp:{}:{}".format(*port.getsockname()))
        finally:
            port.sendto(b"", port.getsockname())
            thread.join()


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("version=1", "version=2", "speaks version 2"),
        (":torque", ":position", "takes pivot.command as a position"),
        ("period=0.02", "period=0.01", "period is 0.01 s"),
        ("readings=", "redings=", "wrong at 'readings'"),
        ("commands=pivot", "commands=elbow", "does not take pivot.command"),
    ],
)
def test_a_robot_that_differs_is_refused(old, new, said):
    with scripted(ABOUT.replace(old, new)) as setup, pytest.raises(realgap.InputError, match=said):
        run_episode(open_driver(setup), setup, Controller(lambda *_: [0]), 1)


@pytest.mark.parametrize(
    ("state", "kind"),
    [
        (lambda number: [encode("state", number - 1, ["running", 0])], "stale"),
        (lambda number: [encode("state", number, ["running", 0]).replace(b"g 0", b"g 1")], "stale"),
        (lambda number: [encode("state", number, ["running", 0, 0])], "device"),
        (lambda number: [encode("state", number, ["stopped", 0])], "device"),
        (lambda number: [encode("state", number, ["ready", 0])], "device"),
    ],
)
def test_old_damaged_or_unwilling_answers_stop_the_run(state, kind):
    with scripted(state=state) as setup:
        setup = replace(setup, read_time=0.05 if kind == "stale" else 20)
        controller = Controller(lambda *_: [1])
        episode = run_episode(open_driver(setup), setup, controller, 1, clock=VirtualClock())
    assert episode.fault.kind == kind


@pytest.fixture
def firmware(tmp_path):
    (tmp_path / "rod.xml").write_text(ROD)
    project = realgap.init(tmp_path / "rod.xml", tmp_path / "p")
    return Firmware(emulated_robot(project, None), setup_of(project, stop="damp"), False, print)


def tell(firmware, now, word, number, *fields, peer="ours"):
    answer = firmware.handle(encode(word, number, fields), peer, now)
    return answer and decode(answer).fields


def test_the_served_robot_takes_only_fresh_commands_from_whoever_started_it(firmware):
    tell(firmware, 0, "command", 1, 1.0)
    assert tell(firmware, 0, "read", 2)[0] == "stopped"
    assert tell(firmware, 0, "start", 3, 0.1)[0] == "ready"
    tell(firmware, 0, "command", 5, 99.0)
    for number, values, peer in [
        (4, [1], "ours"),
        (6, [1], "other"),
        (7, ["nan"], "ours"),
        (8, [1, 1], "ours"),
    ]:
        tell(firmware, 0, "command", number, *values, peer=peer)
    assert tell(firmware, 0, "start", 1, 9.0, peer="other")[0] == "running"
    assert firmware.command.tolist() == [3]


def test_the_served_robot_times_out_latches_and_damps(firmware):
    tell(firmware, 0, "start", 1, 0.1)
    tell(firmware, 0, "command", 2, 3.0)
    states = [tell(firmware, 0.02 * k - 0.001, "read", 2 + k) for k in range(1, 150)]
    assert [state[0] for state in states[:7]] == ["running"] * 5 + ["stopped"] * 2
    tell(firmware, 3, "command", 999, 3.0)
    speeds = np.abs(np.float32([state[2] for state in states]))
    assert speeds[:10].max() > 3 and speeds[-40:].max() < 0.1  # The rod has no friction.
    assert abs(firmware.command[0]) < 0.1


LATE = ["start 2 30", "command 3 0.1", "stop 6", "hello 1 1", "start 2 30", "command 5 1.0"]


def status_after(lines, send, receive):
    for line in [*lines, "read 999"]:
        word, number, *fields = line.split()
        send(encode(word, int(number), fields))
    while not (answer := decode(receive())) or answer.number != 999:
        pass
    return answer.fields[0]


@pytest.mark.parametrize(("firmware", "status"), [("documented", "stopped"), ("older", "running")])
def test_a_late_start_does_not_restart_the_firmware_in_c(boards, spawn, firmware, status):
    board = spawn(boards / firmware, text=False, bufsize=0, stderr=subprocess.DEVNULL)
    assert status_after(LATE, board.stdin.write, board.stdout.readline) == status
    on_purpose = ["stop 1000", "start 1001 30", "command 1002 1"]
    assert status_after(on_purpose, board.stdin.write, board.stdout.readline) == "running"


def test_a_late_start_does_not_restart_the_served_robot(tmp_path, serve):
    (tmp_path / "rod.xml").write_text(ROD)
    project = realgap.init(tmp_path / "rod.xml", tmp_path / "p")
    _, host, port = serve(project.path, "--lockstep")[1].split(":")
    for lines, status in [(LATE, "stopped"), (LATE[:2], "running")]:  # The second is a new sender.
        with socket.socket(type=socket.SOCK_DGRAM) as line:
            line.connect((host, int(port)))
            assert status_after(lines, line.send, lambda line=line: line.recv(999)) == status


def test_no_order_of_lines_that_were_sent_before_a_stop_ends_it(firmware):
    sent = [("hello", 1, 1), ("start", 2, 9), ("start", 3, 9), ("read", 4), ("command", 5, 1)]
    sent += [("read", 6), ("command", 7, 1), ("stop", 8)]
    for seed in range(60):
        rng, stopped, peer = np.random.default_rng(seed), False, f"runtime {seed}"
        for k in [*rng.integers(7, size=8), 7, *rng.integers(8, size=12)]:
            tell(firmware, 0, *sent[k], peer=peer)
            stopped |= k == 7
            assert firmware.status == "stopped" or not stopped
        assert "last=8" in tell(firmware, 0, "hello", 1, 1, peer=peer)


def test_a_serial_line_that_cannot_carry_the_rate_is_refused():
    own, theirs = os.openpty()
    tty.setraw(theirs)

    def board():
        with open(own, "rb", closefd=False) as lines:
            while (message := decode(lines.readline())).word != "stop":
                word, fields = (
                    ("robot", [ABOUT]) if message.word == "hello" else ("state", ["stopped", 0])
                )
                time.sleep(10 * len(answer := encode(word, message.number, fields)) / 9600 + 0.005)
                os.write(own, answer)

    (thread := threading.Thread(target=board)).start()
    try:
        link = open_driver(replace(PIVOT, driver=f"serial:{os.ttyname(theirs)}", baud=9600))
        with pytest.raises(realgap.InputError, match=r"at 9600 baud.* to 115200 or more"):
            link.reset()
        link.close()
    finally:
        os.write(theirs, encode("stop", 0))
        thread.join()
        os.close(own), os.close(theirs)
