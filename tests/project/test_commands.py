import json
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from robots import ROD, rod_log
from toys import edit

import realgap
from realgap.demo import EXAMPLES
from realgap.env.environment import Environment
from realgap.logs import write_log
from realgap.project.settings import read_settings
from realgap.project.world import world

STORED = Path(__file__).parent / "stored"


def test_a_failed_gate_exits_1_and_still_exports_and_reports(here, cli):
    shutil.rmtree("p/export")
    code, out, _ = cli("run", "p")
    assert code == 1 and "Failed" in out and "up to date" in out
    described = json.loads(Path("p/export/policy.json").read_text())
    assert (described["period"], described["format_version"], described["goals"]) == (0.02, 1, [])
    assert described["readings"] == ["pivot.position"]  # The log had no velocity.
    assert described["drives"]["pivot.command"]["limits"] == [-3, 3]
    record = json.loads(Path("p/fit/stage.json").read_text())
    assert len(next(iter(record["logs"].values()))) == 64 and "mujoco" in record["versions"]
    edit("p", {"# gate = 0.9": "gate = 0"})
    assert cli("validate", "p")[0] == 0


def test_the_report_is_offline_and_keeps_names_as_text(here):
    page, scripts = re.subn("(?s)<script[ >].*?</script>", "", Path("p/report.html").read_text())
    assert scripts == 4  # the trials, the logs, three.js and the player
    assert "&lt;script&gt;$a$" in page and "&lt;b&gt;log.csv" in page
    assert "<script" not in page and "<b>" not in page
    assert not re.search(r'(src|href)="[^#]', page)
    assert all(part in page for part in ("Failed: ", "<canvas", "90% interval", "Success rate"))


def test_changes_make_results_stale_and_nothing_is_overwritten(here, cli):
    project, before = realgap.Project("p"), Path("p/train/policy.json").read_bytes()
    assert set(project.status().values()) == {"current"}
    edit("p", {"# discount = 0.985": "discount = 0.9"})
    assert [state[:5] for state in project.status().values()] == ["curre"] + ["stale"] * 3
    assert "stale: [train] changed" in cli("export", "p")[1]
    assert "history" in cli("train", "p")[1]
    assert Path("p/history/train-001/policy.json").read_bytes() == before
    model = Path("p/model/robot.xml")
    model.write_text(model.read_text().replace("-0.2", "-0.3"))
    for command in ("train", "validate", "export"):
        code, _, error = cli(command, "p")
        assert code == 2 and "stale" in error and "model" in error


def test_a_changed_log_makes_the_fit_stale(here):
    project = realgap.Project("p")
    project.identify("log.csv")
    write_log(rod_log(1, seconds=5), Path("log.csv"))
    assert project.stale("fit") == ["../log.csv"]


def test_a_faulty_log_is_named_and_refused(here, cli):
    log = rod_log(seconds=5)
    log.channels["pivot.position"] *= -1
    write_log(log, Path("flipped.csv"))
    code, out, _ = cli("check", "p", "flipped.csv", "--json")
    first = json.loads(out)["findings"][0]
    assert (code, first["kind"], first["severity"], first["subject"]) == (
        1,
        "sign",
        "fault",
        "pivot",
    )
    code, _, error = cli("identify", "p", "flipped.csv")
    assert code == 1 and "--force" in error and not Path("p/history").exists()
    assert cli("identify", "p", "flipped.csv", "--force")[0] == 0


def test_predict_keeps_rows_and_columns_and_never_writes_over_its_input(here, cli):
    rows = ["time,pivot.command,note.level,pivot.position", "0,0.5,7,0", "0.1,0.5,8,", "0.2,0,,"]
    Path("ask.csv").write_text("\n".join(rows) + "\n")
    assert cli("predict", "p", "ask.csv", "--out", "out")[0] == 0
    assert Path("out/ask.csv").read_text().splitlines()[0] == rows[0]
    table = np.genfromtxt("out/ask.csv", delimiter=",", skip_header=1)
    assert table[:2, 2].tolist() == [7, 8] and 0 < table[1, 3] < table[2, 3]
    assert cli("predict", "p", "ask.csv", "--out", ".")[0] == 2


HEADER = "time,pivot.position,pivot.command\n"


@pytest.mark.parametrize(
    ("command", "content", "words"),
    [
        ("identify p absent.csv", "", "absent.csv"),
        ("identify p bad.csv", "", "empty"),
        ("identify p bad.csv", HEADER, "bad.csv"),
        ("identify p bad.csv", HEADER + "0,0,0\n0.2,0,0\n0.1,0,0\n0.3,0,0\n", "line 4"),
        ("identify p bad.csv", "time,pivto.position\n0,0\n1,0\n", "pivot"),
        ("identify nowhere log.csv", "", "realgap init"),
        ("identify log.csv log.csv", "", "comes first, and `realgap init MODEL --out PROJECT`"),
        ("check log.csv", "", "There is one in p."),
        ("parameters p joint/*/firction", "", "Did you mean 'joint/pivot/friction'"),
        ("init absent.urdf --out q", "", "absent.urdf"),
        ("init rod.xml --out q --passive pivto", "", "Did you mean 'pivot'"),
        ("init rod.xml --out q --task swingup", "", "Did you mean 'swing-up'"),
        ("init rod.xml --out q --task walk", "", "There is no realgap.toml yet"),
        ("init rod.xml --out q --control voltage", "", "torque"),
        ("init rod.xml --out q --rate 0", "", "rate"),
        ("init rod.xml --out p", "", "already holds"),
        ("train p --steps 0", "", "steps"),
        ("demo --task dance", "", "swing-up"),
    ],
)
def test_bad_input_exits_2_with_its_cause(here, cli, command, content, words):
    Path("bad.csv").write_text(content)
    code, _, error = cli(*command.split())
    assert code == 2 and words in error
    assert not Path("q").exists() and not Path("p/history").exists()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("# gate = 0.9", "gaet = 0.9", r"line \d+: unknown setting.*Did you mean 'gate'"),
        ("# gate = 0.9", "gate = 90", r"line \d+: `gate` under \[validate\] cannot be 90"),
        ("# gate = 0.9", "gate = 0,9", "It reads: gate = 0,9"),
        ("# gate = 0.9", "kp = 3", r"belongs under \[robot\]"),
        ("[validate]", "[validation]", "Did you mean 'validate'"),
        ("format_version = 1", "format_version = 2", "Upgrade"),
        (
            "[randomization]",
            '[randomization]\n"base/payload" = { uniform = [2, 1] }',
            "runs upward",
        ),
    ],
)
def test_a_mistyped_setting_is_placed(here, cli, old, new, words):
    edit("p", {old: new})
    code, _, error = cli("status", "p")
    assert code == 2 and re.search(words, error)


def test_a_project_file_edited_by_hand_reads_the_same(here):
    file = Path("p/realgap.toml")
    clean, text = read_settings(file), file.read_text()
    text = (
        text.replace("\n[task]", "\n\n  [Task]")
        .replace("tip_body", "Tip-Body")
        .replace('"swing-up"', "'Swing-Up'")
    )
    file.write_bytes(
        text.replace("trials = 20", 'TRIALS="20"').replace("\n", "\r\n").encode("utf-8-sig")
    )
    assert read_settings(file) == clean


def test_every_commented_default_is_the_default(here):
    file = Path("p/realgap.toml")
    project = realgap.Project("p")
    before = project.settings.model_dump(exclude={"train"})
    file.write_text(re.sub(r"(?m)^# (?=\w+ = [^.]|\[)", "", project.settings_text()))
    assert project.reload().settings.model_dump(exclude={"train"}) == before


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_training_leaves_the_project_usable(here, cli, stop):
    before = Path("p/train/policy.json").read_bytes()
    command = [sys.executable, "-m", "realgap", "train", "p", "--steps", "90000000"]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    while not Path("p/train.partial/curves").exists() and process.poll() is None:
        time.sleep(0.1)
    assert "already running" in cli("train", "p", "--seed", "5")[2]
    process.send_signal(stop)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode in (-signal.SIGKILL, 130)
    assert Path("p/train/policy.json").read_bytes() == before
    assert cli("export", "p")[0] == cli("train", "p", "--seed", "5")[0] == 0


@pytest.mark.parametrize("content", ["{", '{"format_version": 1}'])
def test_a_damaged_result_is_named(here, cli, content):
    Path("p/train/policy.json").write_text(content)
    code, _, error = cli("export", "p")
    assert code == 2 and "policy.json is missing or damaged" in error


@pytest.mark.parametrize(
    ("centre", "hanging"), [("0 0 -0.2", 0), ("0 0 0.2", np.pi), ("-0.2 0 0", -np.pi / 2)]
)
def test_a_pendulum_starts_hanging_however_it_was_drawn(tmp_path, centre, hanging):
    (tmp_path / "rod.xml").write_text(ROD.replace("0 0 -0.2", centre))
    project = realgap.init(tmp_path / "rod.xml", tmp_path / "p", task="swing-up")
    assert project.robot.joints[0].home == pytest.approx(hanging, abs=0.002)
    env = Environment(world(project), 4, 0)
    np.testing.assert_allclose(env.sim.batch.site_xpos[:, -1, 2], -0.2, atol=0.002)


def test_a_legged_robot_is_fitted_on_a_stand_and_not_on_the_ground(here, cli):
    cli("init", EXAMPLES / "quadruped.xml", "--out", "q", "--task", "walk")
    header = "time,front_left_knee.position,front_left_knee.command,imu.gyro_y\n"
    Path("stand.csv").write_text(header + "0,-1.6,-1.2,0\n0.5,,-1.2,0\n")
    assert "held in the air" in cli("predict", "q", "stand.csv", "--out", "out")[1]
    knee = np.genfromtxt("out/stand.csv", delimiter=",")[-1, 1]
    assert knee == pytest.approx(-1.2, abs=0.02)
    Path("ground.csv").write_text(header + "0,-1.6,-1.2,1\n0.5,-1.3,-1.2,-1\n")
    code, _, error = cli("identify", "q", "ground.csv")
    assert code == 2 and "on a stand" in error


def test_a_result_finished_just_before_a_kill_is_moved_in(here):
    Path("p/fit").rename("p/fit.partial")
    assert realgap.Project("p").status()["identify"] == "current"


@pytest.mark.parametrize("folder", sorted(STORED.glob("format_?")), ids=lambda path: path.name)
def test_a_project_stored_by_an_earlier_release_opens_whole(folder, tmp_path):
    project = realgap.Project(shutil.copytree(folder, tmp_path / "p"))
    assert set(project.status().values()) == {"current"}
    policy = realgap.Policy.load(project.path / "export" / "policy.json")
    vectors = policy.test_vectors
    command, _ = policy.step(vectors["readings"], vectors["goal"], vectors["memory"])
    np.testing.assert_allclose(command, vectors["command"], atol=1e-5)
    assert "90% interval" in project.report().read_text()
    # Without its record, a finished run is an unfinished one, whose checkpoint must resume.
    (project.path / "train").rename(project.path / "train.partial")
    (project.path / "train.partial" / "stage.json").unlink()
    resumed = project.train().network[-1].constants["weight"]
    np.testing.assert_array_equal(resumed, policy.network[-1].constants["weight"])


def test_an_unfinished_walk_of_the_first_format_goes_on_with_its_own_gait(tmp_path):
    """Its checkpoint holds no interface, and the task's defaults and pattern have since changed."""
    project = realgap.Project(shutil.copytree(STORED / "format_1_walk", tmp_path / "p"))
    before = realgap.Policy.load(project.path / "train" / "policy.json")
    draft = (project.path / "train").rename(project.path / "train.partial")
    plan = json.loads((draft / "stage.json").read_text())
    (draft / "stage.json").unlink()
    (draft / "plan.json").write_text(json.dumps(plan | {"versions": {"realgap": "0.0"}}))

    def commands(policy):  # Each keeps its memory in an order of its own.
        given, memory = before.test_vectors, 0 * before.test_vectors["memory"]
        for _ in range(8):
            command, memory = policy.step(given["readings"], given["goal"], memory)
            yield command

    np.testing.assert_allclose([*commands(project.train())], [*commands(before)], atol=1e-5)
    assert not (project.path / "history").exists()
