"""Readers are entry points: ours, and those of other packages."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

from realgap.core.errors import InputError
from realgap.logs import formats, read_logs

READER = """
import numpy as np
from realgap.logs import Table

def read(path, settings):
    rows = np.fromfile(path, "<f4").reshape(-1, 3)
    columns = {"time_ms": rows[:, 0], "hip_deg": rows[:, 1], "hip_target_deg": rows[:, 2]}
    return [Table(path, columns=columns)]

def ragged(path, settings):
    return [Table(path, columns={"t": [0, 1], "hip": [0]})]
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    about = tmp_path / "site/acme_logs-1.0.dist-info"
    about.mkdir(parents=True)
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-logs\nVersion: 1.0\n")
    points = (
        "[realgap.readers]\nacme = acme_logs:read\ndat = acme_logs:read\nbad = acme_logs:ragged"
    )
    (about / "entry_points.txt").write_text(points)
    (tmp_path / "site/acme_logs.py").write_text(READER)
    monkeypatch.syspath_prepend(tmp_path / "site")
    formats.readers.cache_clear()
    yield
    formats.readers.cache_clear()


def test_another_package_s_reader(tmp_path, arm, motion, installed):
    time, position, target = motion
    (logs := tmp_path / "logs").mkdir()
    rows = [time * 1e3, position[:, 0] * 57.29578, target[:, 0] * 57.29578]
    for name in ("a.ACME", "b.dat"):
        (logs / name).write_bytes(np.float32(rows).T.tobytes())
    first, second = read_logs([logs], arm)
    for log in (first, second):
        assert log.time == pytest.approx(time)
        assert log.channels["hip.command"] == pytest.approx(target[:, 0], abs=1e-6)
    (logs / "c.bad").write_text("0")
    with pytest.raises(InputError, match=r"c\.bad cannot be read by acme_logs:ragged.*'hip'"):
        read_logs([logs], arm)


def test_ours_are_declared_in_the_same_way():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    ours = {point.name: point.value for point in formats.readers().values()}
    assert ours == project["entry-points"][formats.GROUP]
    assert all(callable(point.load()) for point in formats.readers().values())
