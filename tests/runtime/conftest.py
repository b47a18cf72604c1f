import subprocess
import sys

import pytest


@pytest.fixture
def cli(printed):
    return printed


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
