import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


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
