"""A project's folder as life treats it: moved, shared, edited, damaged, and short of room."""

import hashlib
import json
import re
import shlex
import shutil
import socket
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import edit

import realgap
from realgap.core import files
from realgap.core.errors import command
from realgap.export.cost import Cost

STORED = Path(__file__).parent / "stored"
TEXT = (".toml", ".xml", ".json", ".c", ".h", ".csv", ".py")


def with_line_ends(folder, end):
    for file in Path(folder).rglob("*"):
        if file.suffix in TEXT:
            file.write_bytes(file.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", end))


def states(path="p"):
    return set(realgap.Project(path).status().values())


@contextmanager
def files_limited_to(size):
    """Writing past it fails, as on a full disk."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_ends_training_and_loses_nothing(here, cli):
    before = Path("p/train/policy.json").read_bytes()
    with files_limited_to(4096):
        code, _, error = cli("train", "p", "--steps", 100_000)
    assert code == 2 and "disk" in error and "Traceback" not in error
    assert Path("p/train/policy.json").read_bytes() == before and states() == {"current"}


def test_a_full_disk_leaves_nothing_that_stops_a_second_init(here, cli):
    with files_limited_to(800):  # The model fits, and realgap.toml does not.
        code, _, error = cli("init", "rod.xml", "--out", "q")
    assert code == 2 and "realgap.toml" in error and not Path("q").exists()
    assert cli("init", "rod.xml", "--out", "q")[0] == 0


def test_line_ends_make_nothing_stale(here, cli):
    Path("log.csv").rename("<b>log.csv")
    with_line_ends(".", b"\r\n")
    assert states() == {"current"}
    assert cli("run", "p", "<b>log.csv")[1].count("up to date") == 2
    assert not Path("p/history").exists()


@given(st.lists(st.sampled_from([b"a", b"\n", b"\r\n"]), max_size=40))
def test_a_hash_is_that_of_the_file_with_the_line_ends_asked_for(tmp_path_factory, parts):
    file, raw = tmp_path_factory.getbasetemp() / "hashed", b"".join(parts)
    file.write_bytes(raw)
    for end in (b"\n", b"\r\n", None):
        wanted = b"".join(part if part == b"a" else end or part for part in parts)
        assert files.file_hash(file, end) == hashlib.sha256(wanted).hexdigest()


@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
def test_hashes_and_absolute_paths_of_the_first_release_still_hold(tmp_path, end):
    """It hashed raw bytes, and here a log that was saved on Windows."""
    path, log = shutil.copytree(STORED / "format_2", tmp_path / "p"), tmp_path / "logs" / "a.csv"
    files.write_atomic(log, raw := b"time,pivot.position\r\n0,0\r\n")
    record = json.loads((path / "fit/stage.json").read_text())
    record["logs"] = {str(log): hashlib.sha256(raw).hexdigest()}
    (path / "fit/stage.json").write_text(json.dumps(record))
    with_line_ends(tmp_path, end)
    assert states(path) == {"current"}
    assert str(tmp_path) not in realgap.Project(path).report().read_text()
    log.write_text("time,pivot.position\n0,1\n")
    assert realgap.Project(path).stale("fit") == ["../logs/a.csv"]


def test_nothing_stored_names_this_computer(finished):
    host = socket.gethostname()
    for file in (finished / "p").rglob("*"):
        assert not file.name.endswith(f".{host}")
        assert file.is_dir() or str(finished).encode() not in file.read_bytes(), file


def test_a_project_that_moves_without_its_logs_finds_them_again(here, cli):
    Path("elsewhere").mkdir()
    Path("p").rename("elsewhere/p")
    log = Path("log.csv").rename("<b>log.csv")
    assert states("elsewhere/p") == {"current"}
    assert "up to date" in cli("identify", "elsewhere/p", log)[1]
    log.write_text(log.read_text()[:-40])
    assert realgap.Project("elsewhere/p").stale("fit") == ["../../<b>log.csv"]


@pytest.mark.parametrize("first_release", [False, True])
def test_a_change_under_deploy_makes_the_export_stale(here, first_release):
    project = realgap.Project(shutil.copytree(STORED / "format_2", "q") if first_release else "p")
    edit(project, {"[deploy]\n": "[deploy]\neffort = 0.2\n"})
    assert project.status()["export"] == "stale: [deploy] changed"
    assert json.loads((project.export() / "deploy.json").read_text())["effort"] == 0.2
    assert states(project.path) == {"current"}


def test_a_damaged_export_is_made_anew(here):
    project, whole = realgap.Project("p"), {}
    for name in ("policy.onnx", "policy.json", "policy.c", "policy.h", "robot.xml"):
        whole[name] = Path("p/export", name).read_bytes()
        for copy in filter(Path.exists, (Path("p/export", name), Path("p/fit", name))):
            copy.write_bytes(whole[name][: len(whole[name]) // 2])
        assert f"export/{name}" in project.status()["export"]
    out = project.export()
    assert {name: (out / name).read_bytes() for name in whole} == whole and states() == {"current"}


@pytest.mark.parametrize(
    "setting", ["num_envs = 65536\nhorizon = 4096", "actor = [999999, 999999]"]
)
def test_a_batch_that_cannot_fit_is_refused_at_once(here, cli, setting):
    wide = "\ncritic = [4096]" if "num_envs" in setting else ""
    edit(realgap.Project("p"), {"num_envs = 16": setting + wide})
    code, _, error = cli("train", "p")
    assert code == 2 and all(f"`{name}`" in error for name in ("num_envs", "horizon", "actor"))


STAGE_FILES = {
    "fit": ["stage", "fit", "check"],
    "train": ["stage", "policy", "curves"],
    "validation": ["stage", "verdict", "study", "engines", "failures"],
    "export": ["stage", "cost", "deploy"],
}


@pytest.mark.parametrize("name", [f"{s}/{f}.json" for s, own in STAGE_FILES.items() for f in own])
def test_an_edited_file_works_or_is_named(tmp_path, monkeypatch, name):
    for plot in ("motion", "learning", "margins", "engines"):  # Drawing takes most of the time.
        monkeypatch.setattr(f"realgap.report.plots.{plot}", lambda *_: "")
    for film in ("from_lines", "replayed"):
        monkeypatch.setattr(f"realgap.report.films.{film}", lambda *_: None)
    monkeypatch.setattr("realgap.export.cost.measure", lambda *_: Cost(0.02, {}))  # And this.
    project = realgap.Project(shutil.copytree(STORED / "format_2", tmp_path / "p"), say=str)
    content = json.loads((file := project.path / name).read_text())
    for edited in ({}, dict.fromkeys(content, "x"), dict.fromkeys(content)):
        file.write_text(json.dumps(edited | {"format_version": 1}))
        for stage in (project.status, project.report, project.export):
            try:
                stage()
            except realgap.InputError as error:
                assert str(file) in str(error) and "damaged" in str(error)


def test_an_edit_deep_in_a_file_is_traced_to_it(here, cli):
    fit = json.loads((file := Path("p/fit/fit.json")).read_text())
    del fit["examples"]["poses"]["model"]
    file.write_text(json.dumps(fit))
    code, _, error = cli("report", "p")
    assert code == 2 and error.startswith(f"error: {file} is missing or damaged")


@pytest.mark.parametrize("name", ["policy.onnx", "policy.c", "../train/checkpoint.npz"])
def test_another_file_in_place_of_a_policy_gets_one_line(here, cli, name):
    code, _, error = cli("compare", "p", f"p/export/{name}")
    assert (
        code == 2
        and ("adopt" if "onnx" in name else "policy.json") in error
        and len(error) < 160
        and error.count("\n") == 1
    )


def test_no_error_repeats_a_whole_file(here, cli):
    shutil.copy("p/export/policy.onnx", "p/train/policy.json")
    assert len(cli("export", "p")[2]) < 300
    edit(realgap.Project("p"), {"trials = 20": f'trials = "{"x" * 9999}"'})
    assert len(cli("status", "p")[2]) < 400


@pytest.mark.parametrize("name", ["my arm", "it's $HOME", "-arm"])
def test_a_suggested_command_can_be_pasted(here, cli, name):
    out = cli("init", "rod.xml", f"--out={name}", "--task", "swing-up")[1]
    following = shlex.split(out.splitlines()[-1].partition(": ")[2])
    assert following[:2] == ["realgap", "run"] and Path(following[2]) == Path(name)
    suggested = re.search("`(.*)`", cli("validate", following[2])[2])[1]
    assert shlex.split(suggested) == ["realgap", "train", following[2]]
    assert cli("status", following[2])[0] == 0


def test_plain_words_stay_plain():
    assert command("identify", Path("arm"), "LOG...") == "`realgap identify arm LOG...`"
