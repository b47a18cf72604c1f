"""The DDS drivers against robots that share no code with them, with no network but loopback.

python benchmarks/peers.py [fastdds] [sdk=PYTHON]

`fastdds` needs g++ and Debian's libfastrtps-dev. PYTHON must have `unitree-sdk2` and the
cyclonedds 0.10.2 that it pins, which pip builds against Debian's cyclonedds-dev and -tools: set
CYCLONEDDS_HOME to a folder with links to their include/, bin/ and lib/.
It needs Linux, and root or `unshare -rn`.
"""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from common import WORK, show

from realgap import InputError
from realgap.core.robot import Actuator, Joint
from realgap.runtime import Controller, Setup, open_driver, run_episode

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from runtime.isolation import isolated

TARGET = 0.3
SETUP = Setup(
    0.1,
    (Joint("servo", "rad", 0, (-1, 1)),),
    (Actuator("servo", "position", (-1, 1), 5, kp=10, kd=0.5),),
    stop={"*": "damp"},
    stop_time=0.2,
    **dict.fromkeys(("read_time", "max_late", "timeout"), 2),
)
# Motor 4 follows its target, if the SDK finds the command's CRC right. The service is in control
# until it is released.
SDK_ROBOT = """
import json, platform, sys, time, types
sys.modules["unitree_sdk2py.b2"] = types.ModuleType("b2")  # Its wheel lacks this,
from unitree_sdk2py.core.channel import *
from unitree_sdk2py.idl import default
from unitree_sdk2py.rpc.server import Server
from unitree_sdk2py.utils.crc import CRC
platform.system = lambda: ""  # and the C version of this.
crc, names = CRC().Crc, ["normal"]
state, command = (getattr(default, f"{sys.argv[1]}_msg_dds__Low{x}_")() for x in ("State", "Cmd"))
ChannelFactoryInitialize(0, "lo")
service = Server("motion_switcher")
service._RegistHandler(1001, lambda _: (0, json.dumps({"name": "".join(names)})), 0)
service._RegistHandler(1003, lambda _: (names.clear() or 0, ""), 0)
service.Start(False)
out = ChannelPublisher("rt/lowstate", type(state))
heard = ChannelSubscriber("rt/lowcmd", type(command))
out.Init(), heard.Init()
state.imu_state.quaternion, motor, began = [1, 0, 0, 0], state.motor_state[4], time.time()
print(flush=True)
while time.time() < began + 60:
    for got in heard._ChannelSubscriber__channel._Channel__reader._Reader__reader.take():
        if hasattr(got, "crc") and got.crc == crc(got) and got.motor_cmd[4].kp:
            motor.q += 0.3 * (got.motor_cmd[4].q - motor.q)
    state.tick = 1 + round(1000 * (time.time() - began))
    state.crc = crc(state)
    out.Write(state)
    time.sleep(0.02)
"""


def follow(setup: Setup) -> list[Any]:
    plant = open_driver(setup)
    episode = run_episode(plant, setup, Controller(lambda *_: [TARGET], ["servo.position"]), 3)
    return [
        episode.fault or "none",
        float(episode.readings[-1, 0]),
        " ".join(plant.info.notes)[:40],
    ]


def fastdds() -> list[list[Any]]:
    WORK.mkdir(exist_ok=True)
    source, program = Path(__file__).with_name("fastdds_node.cpp"), WORK / "fastdds_node"
    if not program.exists():
        subprocess.run(["g++", source, "-o", program, "-lfastrtps", "-lfastcdr"], check=True)
    controllers = {"/position_controller/commands": ["servo"]}
    with subprocess.Popen(program) as node:
        try:
            setup = replace(SETUP, driver="ros2:lo:1", controllers=controllers)
            return [["Fast DDS", "", *follow(setup)]]
        finally:
            node.kill()


def sdk(python: str) -> list[list[Any]]:
    rows = []
    for robot, family in (("go2", "unitree_go"), ("g1", "unitree_hg")):
        setup = replace(SETUP, driver=f"unitree:{robot}:lo", ids={"servo": 4})
        with subprocess.Popen([python, "-c", SDK_ROBOT, family], stdout=subprocess.PIPE) as peer:
            try:
                peer.stdout.readline()
                try:
                    refused = not open_driver(setup)
                except InputError as error:
                    refused = "is in control" in str(error) or str(error)
                release = [sys.executable, "-m", "realgap.runtime.drivers.unitree", f"{robot}:lo"]
                subprocess.run(release, input=b"\n", stdout=subprocess.DEVNULL, check=True)
                rows.append([f"SDK, {robot}", refused, *follow(setup)])
            finally:
                peer.kill()
    return rows


if __name__ == "__main__":
    with isolated():
        parts = [part.split("=") for part in sys.argv[1:]]
        rows = [
            row for name, *more in parts for row in {"fastdds": fastdds, "sdk": sdk}[name](*more)
        ]
    show(["robot", "refused until released", "fault", f"position, sent to {TARGET}", "notes"], rows)
