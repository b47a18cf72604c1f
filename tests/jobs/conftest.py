import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

# Every address is named, or Dask would look for the machine's outward one.
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Cluster:
    """A real scheduler, and workers that each have a folder of their own."""

    def __init__(self, folder):
        self.folder, self.file, self.processes = folder, folder / "scheduler.json", []
        self.scheduler = None

    def fill(self):
        """Start whatever a test has killed, or the first has not yet needed."""
        from distributed import Client

        if not self.scheduler or self.scheduler.poll() is not None:
            self.close()
            self.file.unlink(missing_ok=True)
            self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", self.file)
            wait_for(lambda: self.file.exists() and self.file.read_text().strip().endswith("}"))
            self.address = json.loads(self.file.read_text())["address"]
        for _ in range(3 - sum(process.poll() is None for process in self.processes)):
            self._start("worker", self.address, "--no-nanny", "--nthreads", "1")
        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=300)

    def _start(self, program, *arguments):
        home = self.folder / f"{program}-{len(self.processes)}"
        home.mkdir()
        command = [sys.executable, "-m", f"distributed.cli.dask_{program}", *LOOPBACK, *arguments]
        quiet = {"DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False", "TMPDIR": str(home)}
        with (home / "log.txt").open("w") as log:
            started = subprocess.Popen(command, cwd=home, env=os.environ | quiet, stderr=log)
        self.processes.append(started)
        return started

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    pytest.importorskip("distributed")
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.close()


@pytest.fixture
def cluster(started):
    started.fill()
    return started


@pytest.fixture
def chores(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    import chores

    return chores


@pytest.fixture
def until():
    return wait_for
