import importlib
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest


@pytest.fixture
def cli(printed):
    return printed


def _lacking(reason):
    (pytest.fail if os.environ.get("CI") and sys.platform == "linux" else pytest.skip)(reason)


@pytest.fixture
def loopback_only():
    """The test and its processes run in a network namespace with no other interface."""
    with ExitStack() as stack:
        try:
            from runtime.isolation import isolated

            stack.enter_context(isolated())
        except (ImportError, OSError) as error:
            _lacking(f"DDS needs a network namespace ({error}). Try `unshare -rn pytest`.")
        yield


@pytest.fixture
def peer():
    """Imports a maker's or a third party's library, which `.ci/run` installs."""

    def load(module):
        try:
            return importlib.import_module(module)
        except ImportError as error:
            _lacking(f"{error}: see .ci/run")

    return load


@pytest.fixture
def spawn():
    """Starts a process whose output can be read, and kills it after the test."""
    started = []

    def start(*command, **options):
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True} | options
        started.append(subprocess.Popen(list(map(str, command)), **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def serve(spawn):
    def start(project, *options):
        server = spawn(sys.executable, "-m", "realgap", "serve", project, "--port", 0, *options)
        return server, server.stdout.readline().strip()

    return start
