"""Do tests that rest on a learned result pass on other seeds, and by how much?

    python benchmarks/seeds.py tests/docs/test_tutorial.py

Another processor or library version changes learning as another seed would. This runs the given
tests with every NumPy generator reseeded, and prints each inequality whose values changed.
"""

import argparse
import contextlib
import io
import re
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pytest


class Observer:
    """A pytest plugin that keeps what each inequality compared, and each failure."""

    def __init__(self) -> None:
        self.compared: dict[str, list[str]] = defaultdict(list)
        self.failures: list[str] = []

    def pytest_assertion_pass(self, item: pytest.Item, lineno: int, orig: str, expl: str) -> None:
        if re.search(" [<>]=? |approx", orig):
            self.compared[f"{item.name}:{lineno}: {orig}"].append(expl.splitlines()[0][:160])

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self.failures.append(f"{report.nodeid}\n{report.longreprtext}")


def reseeded(shift: int) -> Any:
    """Shift 0 leaves the seeds as the tests have them."""
    plain = np.random.default_rng

    def default_rng(seed: Any = None) -> np.random.Generator:
        if shift and isinstance(seed, int | np.integer | list | tuple):
            seed = np.random.SeedSequence(seed, spawn_key=[shift])
        return plain(seed)

    return mock.patch("numpy.random.default_rng", default_rng)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    given, tests = parser.parse_known_args()
    observer, failed = Observer(), False
    options = ["--tb=short", "-o", "enable_assertion_pass_hook=true"]
    for compiled in Path("tests").rglob("*-pytest-*.pyc"):
        compiled.unlink()  # Without the hook in them, they would report nothing.
    for shift in given.seeds:
        started, observer.failures = time.process_time(), []
        with reseeded(shift), contextlib.redirect_stdout(io.StringIO()):
            status = pytest.ExitCode(pytest.main([*tests, *options], [observer]))
        print(f"seed {shift}: {status.name}, {time.process_time() - started:.0f} CPU s")
        print(*observer.failures, sep="\n", end="\n" * bool(observer.failures), flush=True)
        failed |= bool(status)
    for assertion, values in observer.compared.items():
        if len(set(values)) > 1:
            print(assertion, *values, sep="\n    ")
    sys.exit(failed)


if __name__ == "__main__":
    main()
