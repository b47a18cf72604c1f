import shutil

import pytest
from robots import ROD, rod_log
from toys import edit

import realgap
from realgap.logs import write_log

QUICK = {
    "# effects = ...": "effects = []",
    "# windows = ...": "windows = 16",
    "# trials = 500": "trials = 20",
    "# gate_only = false": "gate_only = true",
}
QUICK |= {"# num_envs = 256": "num_envs = 16", "# steps = 4500000": "steps = 1024"}


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    (folder / "rod.xml").write_text(ROD.replace('"rod"', '"&lt;script&gt;$a$"'))
    write_log(rod_log(seconds=5), folder / "<b>log.csv")
    project = realgap.init(folder / "rod.xml", folder / "p", task="swing-up")
    edit(project, QUICK)
    project.run(folder / "<b>log.csv")
    return folder


@pytest.fixture
def here(finished, tmp_path, monkeypatch):
    """A moved copy of a finished project `p`, with rod.xml and log.csv beside it."""
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    (tmp_path / "<b>log.csv").rename(tmp_path / "log.csv")
    monkeypatch.chdir(tmp_path)
    return tmp_path
