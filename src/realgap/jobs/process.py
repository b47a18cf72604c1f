"""Run one parcel in a process of its own. A laptop and a cluster's worker both do it this way."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from realgap.jobs.job import Parcel, pack, unpack, versions

ATTEMPTS = 3  # for a process that is killed, as when memory runs short
# Sums are split among threads, so the last digits of a result depend on how many there are.
THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "PJRT_NPROC")


@dataclass(frozen=True)
class Answer:
    value: Any = None
    error: str | None = None
    output: bytes = b""  # what the job printed
    files: bytes = b""  # a zip archive of its out/


def work(parcel: Parcel, cancelled: Callable[[], bool]) -> Answer:
    for name, wanted in json.loads(parcel.call)["versions"].items():
        if (found := versions()[name]) != wanted:
            return Answer(error=f"A worker has {name} {found}. Install {wanted} there, as here.")
    for _ in range(ATTEMPTS):
        with tempfile.TemporaryDirectory(prefix="realgap-job-") as scratch:
            folder = Path(scratch)
            status = _attempt(parcel, folder, cancelled)
            output = (folder / "output.txt").read_bytes()
            if status == 0 and (folder / "answer.json").exists():
                files = pack({path.name: path for path in (folder / "work" / "out").glob("*")})
                answer = json.loads((folder / "answer.json").read_bytes())
                return Answer(**answer, output=output, files=files)
        if cancelled():
            break
    return Answer(error=f"Its process died with status {status}. Check the memory.", output=output)


def _attempt(parcel: Parcel, folder: Path, cancelled: Callable[[], bool]) -> int:
    unpack(parcel.files, folder / "work")
    unpack(parcel.code, folder / "code")
    (folder / "work" / "out").mkdir(exist_ok=True)
    (folder / "call.json").write_text(parcel.call, "utf-8")
    threads = json.loads(parcel.call)["threads"]
    limits = dict.fromkeys(THREAD_LIMITS, str(threads)) if threads else {}
    with (
        (folder / "output.txt").open("wb") as output,
        subprocess.Popen(
            [sys.executable, "-P", "-m", "realgap.jobs.child", folder],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=os.environ | limits,
            start_new_session=True,  # Ctrl-C is for the parent to handle.
        ) as process,
    ):
        while process.returncode is None:
            if cancelled():
                process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
    return process.returncode
