import json
import pkgutil
import re
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import mujoco
import numpy as np
import pytest
from robots import ROD
from runtime import emulators
from runtime.toy import SETUP, Toy

import realgap
from realgap.core.drives import drives
from realgap.core.interface import Wiring
from realgap.core.log import IMU_QUAT
from realgap.core.policy import Policy
from realgap.core.program import network
from realgap.demo import EXAMPLES, ROBOTS
from realgap.logs import read_logs
from realgap.logs.settings import LogSettings
from realgap.project.emulation import emulated_robot
from realgap.project.hardware import setup_of, write_setup
from realgap.runtime import Controller, Setup, drivers, open_driver, run_episode
from realgap.runtime.schedule import read_schedule
from realgap.runtime.session import goal_of

STORED = Path(__file__).parents[1] / "project" / "stored" / "format_1"
PATIENT = "read_time = 20\nmax_late = 20\ntimeout = 2\n"
# Runs the runtime as on a computer that has only the libraries named by its first argument.
ALONE = """
import runpy, sys
allowed = {"realgap", *sys.argv.pop(1).split(","), *sys.stdlib_module_names}
class Bare:
    def find_spec(name, path, target=None):
        if name.partition(".")[0] not in allowed:
            raise ImportError(name + " is not installed")
sys.meta_path.insert(0, Bare)
runpy.run_module("realgap.runtime", run_name="__main__")
"""
DRIVER = """
import numpy as np

class Rod:
    channels, commands = ("pivot.position", "pivot.velocity"), ("pivot.command",)
    lockstep = True

    def __init__(self, setup): self.reads = 0
    def reset(self): pass
    def apply(self, command): pass
    def close(self): pass
    def read(self):
        self.reads += 1
        return np.array([[0.1, 0 if self.reads < 20 else 999]])
"""


def settings(project, table, lines):
    file = Path(project, "realgap.toml")
    text = file.read_text()
    text += "" if f"\n[{table}]\n" in text else f"\n[{table}]\n"
    file.write_text(text.replace(f"\n[{table}]\n", f"\n[{table}]\n{lines}\n"))


def logged(file, project):
    return read_logs([Path(file)], realgap.Project(project).robot, LogSettings())[0]


def untrained(interface):
    size = interface.look(
        *(
            np.zeros((1, n))
            for n in (len(interface.readings), len(interface.goals), interface.memory_size)
        )
    )["observation"].shape[1]
    weight = np.random.default_rng(0).normal(0, 0.02, (size, len(interface.commands)))
    return Policy(interface, network([(weight, 0 * weight[0])], "observation", "action"))


@pytest.fixture
def old(tmp_path, monkeypatch):
    """The working folder holds `p`, a project as the first release left it."""
    shutil.copytree(STORED, tmp_path / "p")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "p"


def test_record_identify_train_and_deploy_against_a_served_robot(tmp_path, monkeypatch, cli, serve):
    monkeypatch.chdir(tmp_path)
    Path("rod.xml").write_text(ROD)
    realgap.init("rod.xml", "p", task="swing-up")
    settings("p", "identify", "effects = []\nwindows = 16")
    settings("p", "train", "robots = 16\nsteps = 1024")
    hidden = ["joint/pivot/friction=0.15", "motor/pivot/gain=1", "motor/pivot/delay=0.03"]
    _, address = serve("p", "--lockstep", *(f"--set={change}" for change in hidden))
    settings("p", "deploy", f'driver = "{address}"\nstop = "Damp"')

    assert cli("record", "p", "--seconds", 4, "--yes")[0] == 0
    assert cli("identify", "p", "p/runs")[0] == 0
    fit = realgap.Project("p").identify("p/runs").parameters
    assert fit["joint/pivot/friction"] / fit["motor/pivot/gain"] == pytest.approx(0.15, rel=0.2)
    assert fit["motor/pivot/delay"] + fit["motor/pivot/lag"] == pytest.approx(0.03, abs=0.005)
    assert cli("train", "p")[0] == 0
    status, said = cli("deploy", "p", "--seconds", 2, "--yes")
    assert (status, "Finished after 2.98 s" in said) == (0, True)

    log, policy = logged("p/runs/run-001.csv", "p"), Policy.load("p/train/policy.json")
    memory, wanted = np.zeros((1, policy.interface.memory_size)), []
    for readings in log.table(policy.interface.readings)[:100]:
        command, memory = policy.step(readings[None], np.zeros((1, 0)), memory)
        wanted.append(command[0, 0])
    ramp = np.minimum(np.arange(1, 101) / 25, 1)
    np.testing.assert_allclose(log.channels["pivot.command"][:100], ramp * wanted, atol=1e-5)
    assert np.ptp(wanted) > 0
    assert cli("check", "p", "p/runs")[0] == 0


def test_after_a_kill_the_served_robot_stops_itself_and_the_log_is_whole(old, serve, spawn):
    settings(old, "deploy", f'stop = "damp"\n{PATIENT}')
    server, address = serve(old)
    write_setup(realgap.Project(old), old / "export")
    command = [sys.executable, "-c", ALONE, "numpy", "--driver", address]
    runtime = spawn(*command, cwd=old / "export")
    assert any("Press Enter to start" in line for line in iter(runtime.stdout.readline, ""))
    file = old / "export" / "runs" / "run-001.csv"
    assert not file.exists()
    print(file=runtime.stdin, flush=True)
    while not file.exists() or (rows := file.read_text().count("\n") - 1) < 10:
        assert runtime.poll() is None
        time.sleep(0.02)
    runtime.send_signal(signal.SIGKILL)
    assert server.stdout.readline() == "Ready.\n"
    waited = re.match(r"Stopped by its own timeout, ([\d.]+) s", server.stdout.readline())
    assert float(waited[1]) >= 2
    log = logged(file, old)
    assert len(log.time) >= rows and np.isfinite(log.table(list(log.channels))).all()


def test_the_runtime_needs_only_numpy_and_the_servos_sdk(tmp_path):
    project = realgap.init(EXAMPLES / "arm.xml", tmp_path / "p")
    settings(project.path, "deploy", PATIENT + "stop_time = 0\nramp = 0")
    setup = setup_of(project.reload())
    write_setup(project, tmp_path)
    (tmp_path / "wave.csv").write_text(f"time,{','.join(setup.commands)}\n0,0,0,0,0\n0.04,0.1,,,\n")
    with emulators.Feetech([1, 2, 3, 4]) as bus:
        command = [sys.executable, "-c", ALONE, "numpy,scservo_sdk,serial", "--play", "wave.csv"]
        command += ["--driver", f"feetech:{bus.device}", "--yes"]
        subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, check=True)
        assert [bus.get(id, 56, "H") for id in bus.tables] == [2048 + 65, 2048, 2048, 2048]
    log = logged(tmp_path / "runs" / "record-001.csv", project.path)
    assert log.channels["waist.command"][:3].tolist() == [0, 0, 0.1]
    assert log.has("battery.voltage") and log.has("wrist.temperature")


def test_an_old_export_deploys_and_says_how_to_refresh_it(old, cli):
    Path("rod.py").write_text(DRIVER)
    alone = [sys.executable, "-m", "realgap.runtime", "p/export"]
    refused = subprocess.run(alone, capture_output=True, text=True)
    assert (refused.returncode, "`realgap export PROJECT` again" in refused.stderr) == (2, True)

    deploy = ["deploy", "p", "--driver", "rod.py:Rod", "--yes", "--seconds", 1]
    status, said = cli(*deploy, "--stop", "off", "--policy", "p/export/policy.json")
    assert (status, "pivot.velocity is 999, outside -50 to 50" in said) == (1, True)
    assert "Stopped (speed)" in Path("p/runs/journal").read_text()
    assert cli(*deploy[:-1], 0.2, "--motors-off")[0] == 0
    assert sorted(file.name for file in Path("p/checks").iterdir()) == ["journal", "run-001.csv"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("deploy p --stop off", "No driver is named"),
        ("deploy p --driver rod.py:Rod", "Declare the safe stop of pivot"),
        ("deploy p --driver rod.py:Rod --stop brake", "'hold', 'damp' or 'off'"),
        ("deploy p --driver rod.py:Rood", "Did you mean 'Rod'"),
        ("deploy p --driver udp:9870", "Write it as udp:127.0.0.1:9870"),
        ("deploy p --driver serial:nothing", "cannot be opened"),
        ("deploy p --driver rod.py:Rod --effort 50", "`effort`"),
        ("deploy p --driver rod.py:Rod --stop off --seconds 0", "cannot last 0.0 s"),
        ("deploy p --driver rod.py:Rod --goal 1", "takes no goal"),
        ("deploy p --driver rod.py:Rod --policy bad.json", "misses its own test vectors"),
        ("record p big.csv --driver rod.py:Rod --stop off", "is 90, outside its limits"),
        ("serve p --set motor/pivot/gian=1", "Did you mean 'motor/pivot/gain'"),
        ("serve p --set motor/pivot/delay=-1", "cannot be -1"),
        ("serve p --set gain", "write it as"),
    ],
)
def test_bad_input_exits_2_and_moves_nothing(old, cli, arguments, said):
    Path("rod.py").write_text(DRIVER)
    Path("big.csv").write_text("time,pivot.command\n0,0\n1,90\n")
    content = json.loads(Path("p/train/policy.json").read_text())
    content["network"][-1]["constants"]["bias"][0] += 0.1
    Path("bad.json").write_text(json.dumps(content))
    status, printed = cli(*arguments.split())
    assert (status, said in printed) == (2, True), printed
    assert not list(old.glob("runs/*"))


@pytest.mark.parametrize("task", ["reach", "walk", "fly", "navigate"])
def test_each_tasks_robot_runs_with_a_goal(tmp_path, task):
    file, options = ROBOTS[task]
    project = realgap.init(EXAMPLES / file, tmp_path / "p", task=task, **options)
    robot, setup = emulated_robot(project), setup_of(project, stop="off", approach_speed=5)
    policy = untrained(robot.task.interface)
    goal = goal_of(policy.interface.goals, ",".join(map(str, robot.goal)))
    episode = run_episode(robot, setup, policy, 0.2, goal, folder=tmp_path)
    assert (episode.fault, len(episode.commands)) == (None, round(0.2 / setup.period))
    log = logged(episode.file, project.path)
    names = [*policy.interface.readings, *setup.commands]
    names += [f"goal.{name}" for name in policy.interface.goals]
    np.testing.assert_allclose(log.table(names), episode.log.table(names), rtol=1e-7)


def test_a_lidar_and_velocity_commands_cross_a_served_serial_line(tmp_path, serve):
    project = realgap.init(EXAMPLES / "rover.xml", tmp_path / "p", task="navigate")
    setup = setup_of(project, driver=serve(project.path, "--serial", "--lockstep")[1])
    direct = emulated_robot(project)
    policy = untrained(direct.task.interface)
    linked, own = (run_episode(p, setup, policy, 1, [3, 0]) for p in (open_driver(setup), direct))
    assert (linked.fault, linked.readings.shape) == (None, (11, 363))
    np.testing.assert_allclose(linked.readings, own.readings, atol=1e-4)


def test_a_policy_whose_action_is_not_a_number_is_stopped(old):
    project = realgap.Project(old)
    wires = Wiring(["pivot.position"], [], ["pivot.command"], 0.02)
    interface = wires.finish([wires.read(["pivot.position"])], "applied", -1, 1)
    policy = Policy(
        interface, network([(np.array([[np.nan]]), np.zeros(1))], "observation", "action")
    )
    episode = run_episode(emulated_robot(project), setup_of(project, stop="off"), policy, 1)
    assert episode.fault.kind == "non-finite"


def test_a_schedule_holds_each_row_as_a_spreadsheet_saves_it(tmp_path):
    (file := tmp_path / "goals.csv").write_bytes(
        b"\xef\xbb\xbfY;Time;goal.x\r\n1;10;2\r\n\r\n;11;3\r\n"
    )
    goal = goal_of(("x", "y"), str(file))
    assert [goal(time).tolist() for time in (0, 0.99, 1, 50)] == [[2, 1]] * 2 + [[3, 1]] * 2


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("time,x\n", "has no rows"),
        ("time,y\n0,1\n", "must name x once"),
        ("time,x\n0,\n", "line 2: x is ''"),
        ("time;x\n0;1,5\n", "line 2: x is '1,5'"),
        ("time,x\n0,1,5\n", "line 2: 3 cells"),
        ("time,x\n0,nan\n", "line 2: x is 'nan'"),
        ("time,x\n1,0\n0,0\n", "line 3: the time does not rise"),
    ],
)
def test_a_doubtful_schedule_is_refused(tmp_path, text, said):
    (tmp_path / "x.csv").write_text(text)
    with pytest.raises(realgap.InputError, match=said):
        read_schedule(tmp_path / "x.csv", ["x"])


def test_a_policy_for_other_drives_is_refused_with_nothing_sent(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    first = realgap.init(EXAMPLES / "arm.xml", "first", task="reach")
    second = realgap.init(
        EXAMPLES / "arm.xml", "second", task="reach", control="torque", max_effort=2
    )
    settings("second", "train", "robots = 16\nsteps = 256")
    second.train()
    second.export()
    names = [joint.name for joint in first.robot.joints]
    channels = tuple(f"{name}.{q}" for q in ("position", "velocity") for name in names)
    Path("arm.py").write_text(
        f"class Arm:\n    channels, commands = {channels}, {setup_of(first).commands}\n"
        "    __init__ = close = lambda *_: None\n"
        "    reset = read = apply = lambda *_: open('touched', 'w').close()\n"
    )

    def refusal(policy):
        options = ["--policy", policy, "--driver", "arm.py:Arm", "--goal", "0.2,0,0.2", "--yes"]
        status, said = cli("deploy", "first", *options)
        assert status == 2 and not Path("touched").exists()
        return said

    for stage in ("export", "train"):
        assert "trained for mode = torque" in refusal(f"second/{stage}/policy.json")
        # As the first release stored it, in its project and copied out of it.
        content = json.loads(Path(f"second/{stage}/policy.json").read_text())
        del content["provenance"]["drives"]
        for file in (f"second/{stage}/policy.json", "copy.json"):
            Path(file).write_text(json.dumps(content))
        assert "trained for mode = torque" in refusal(f"second/{stage}/policy.json")
        assert re.search("mode = torque|another `control`", refusal("copy.json"))


@pytest.mark.parametrize(("key", "value"), [("kp", 12.0), ("kd", 0.5), ("unit", "m")])
def test_so_is_one_for_other_gains_or_units(key, value):
    wires = Wiring(["servo.position"], [], SETUP.commands, 0.02)
    policy = untrained(wires.finish([wires.read(["servo.position"])], "applied", -1, 1))
    stated = drives(SETUP)
    assert not run_episode(Toy(), SETUP, replace(policy, provenance={"drives": stated}), 0.1).fault
    stated["servo.command"][key] = value
    with pytest.raises(realgap.InputError, match=f"{key} = {value} on servo.command"):
        run_episode(Toy(), SETUP, replace(policy, provenance={"drives": stated}), 0.1)


def test_an_installed_driver_is_found_by_its_entry_point(old, cli, monkeypatch):
    source = DRIVER.replace("setup): self.reads = 0", "setup, address): self.reads = int(address)")
    Path("acme_rod.py").write_text(source)
    Path("acme-1.dist-info").mkdir()
    Path("acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    Path("acme-1.dist-info/entry_points.txt").write_text("[realgap.drivers]\nacme = acme_rod:Rod\n")
    monkeypatch.syspath_prepend(Path.cwd())
    deploy = ["deploy", "p", "--stop", "off", "--yes", "--seconds", 1, "--driver"]
    assert [cli(*deploy, f"acme:{address}")[0] for address in (-99, 0, "x")] == [0, 1, 2]
    assert "acme:ADDRESS" in cli(*deploy, "acne:1")[1]


def test_the_built_in_drivers_are_entry_points():
    declared = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    points = declared["project"]["entry-points"][drivers.GROUP]
    assert points.keys() == drivers.BUILT_IN.keys()
    assert all(pkgutil.resolve_name(value) is drivers._find(name) for name, value in points.items())


def test_an_export_finds_its_driver_after_the_project_has_moved(old, tmp_path):
    (old / "rod.py").write_text(DRIVER)
    settings(old, "deploy", f'driver = "{old / "rod.py"}:Rod"')
    assert str(tmp_path) not in write_setup(realgap.Project(old), old / "export").read_text()
    export = old.rename(tmp_path / "moved") / "export"
    assert open_driver(Setup.load(export / "deploy.json"), export).lockstep


def test_a_policy_of_the_first_release_runs_out_of_its_project_if_its_limits_agree(old, cli):
    Path("rod.py").write_text(DRIVER)
    shutil.copy("p/train/policy.json", "copy.json")
    options = ["--driver", "rod.py:Rod", "--stop", "off", "--seconds", 0.1, "--yes"]
    status, said = cli("deploy", "p", "--policy", "copy.json", *options)
    assert status == 0 and "does not state its drives" in said
    setup = setup_of(realgap.Project(old), driver="rod.py:Rod", stop="off")
    servo = replace(setup.actuators[0], mode="position", limits=(-1, 1))
    with pytest.raises(realgap.InputError, match="its limits are not this robot's"):
        run_episode(
            open_driver(setup), replace(setup, actuators=(servo,)), Policy.load("copy.json")
        )


@pytest.mark.parametrize(("lean", "kind"), [(0.9, None), (1.1, "tilt")])
def test_tilt_is_the_bases_however_the_imu_is_mounted(tmp_path, lean, kind):
    (tmp_path / "m.xml").write_text(
        '<mujoco><worldbody><body pos="0 0 1"><freejoint/><geom size=".1"/>'
        '<site name="imu" euler="120 30 0"/><body><joint name="j"/><geom size=".01"/></body></body>'
        '</worldbody><actuator><motor joint="j" ctrlrange="-1 1"/></actuator></mujoco>'
    )
    project = realgap.init(tmp_path / "m.xml", tmp_path / "p")
    setup = Setup.load(write_setup(project, tmp_path))
    model, quat = mujoco.MjModel.from_xml_path(str(tmp_path / "m.xml")), np.zeros(4)
    mujoco.mju_mulQuat(quat, [np.cos(lean / 2), 0, np.sin(lean / 2), 0], model.site_quat[0])
    plant = SimpleNamespace(channels=IMU_QUAT, commands=setup.commands, lockstep=True)
    plant.read, plant.reset, plant.close = lambda: quat[None], int, int
    episode = run_episode(plant, replace(setup, effort=0), Controller(lambda *_: [0]), 0.1)
    assert (episode.fault and episode.fault.kind) == kind
