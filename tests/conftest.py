import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from realgap.cli import main

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
# Hypothesis also draws the numbers that it finds in whichever modules are loaded, so its examples
# would depend on which tests a worker had run before.
if hasattr(providers, "Constants"):
    providers._get_local_constants = providers.Constants


@pytest.fixture(scope="session")
def data():
    """The folder of public logs and models, which holds `logs/`, `robots/` and `tools/`."""
    folder = os.environ.get("REALGAP_DATA", "")
    if folder and Path(folder, "logs").is_dir():
        return Path(folder).resolve()
    reason = "REALGAP_DATA does not name the folder of real logs"
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture
def call(capsys, monkeypatch):
    """Runs a command, and gives its status, its output and its errors."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["realgap", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def cli(call):
    return call


@pytest.fixture
def printed(call):
    """The same, with output and errors as one text."""

    def run(*arguments):
        status, *texts = call(*arguments)
        return status, "".join(texts)

    return run


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("There is no chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, timeout=0)
