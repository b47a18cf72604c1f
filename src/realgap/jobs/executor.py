"""Run the jobs that have no result yet, and keep each result as it arrives."""

import os
import re
import shutil
import threading
from collections.abc import Generator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from realgap.core.errors import InputError
from realgap.core.files import intact, read_json, write_atomic, write_json
from realgap.core.progress import Progress, silent
from realgap.jobs.cluster import on_cluster
from realgap.jobs.job import Job, Parcel, parcels, unpack
from realgap.jobs.process import Answer, work

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Done:
    """A finished job."""

    value: Any
    out: Path  # the folder of the files that it left in out/
    earlier: bool  # whether an earlier run had already finished it


class JobsFailed(InputError):
    """Raised once every other job has finished. `done` holds those, and `errors` the rest."""

    def __init__(self, done: dict[str, Done], errors: dict[str, str]) -> None:
        self.done, self.errors = done, errors
        listed = "".join(f"\n- {name}: {error}" for name, error in list(errors.items())[:10])
        super().__init__(
            f"{len(errors)} of {len(done) + len(errors)} jobs failed. Running this again repeats "
            f"only those.{listed}"
        )


def run_jobs(
    jobs: Mapping[str, Job],
    folder: str | PathLike,
    *,
    workers: int | None = None,
    cluster: str | None = None,
    threads: int = 1,
    progress: Progress = silent,
) -> dict[str, Done]:
    """The result of each job by its name, in their order. `folder` keeps them between runs.

    Jobs run `workers` at a time here, or on the Dask scheduler whose address or scheduler file is
    `cluster`. Each computes on `threads` threads; 0 means all of its machine's cores.
    """
    if cluster and workers:
        raise InputError("A cluster has its own workers. Give either a cluster or their number.")
    if threads < 0 or (workers is not None and workers < 1):
        raise InputError("There must be at least one worker, and no fewer than 0 threads.")
    folder, sealed = Path(folder), parcels(jobs, threads)
    homes = {name: folder / f"{_slug(name)}-{parcel.digest}" for name, parcel in sealed.items()}
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Jobs are already running in {folder}. Wait for them.") from None
    with lock:
        done = {n: _load(home, True) for n, home in homes.items() if (home / "job.json").exists()}
        left = {name: parcel for name, parcel in sealed.items() if name not in done}
        errors: dict[str, str] = {}

        def tell(note: str = "") -> None:
            notes = [
                f"{len(done)} of {len(jobs)} done",
                f"{len(errors)} failed" * bool(errors),
                note,
            ]
            progress("jobs", (len(done) + len(errors)) / len(jobs), ", ".join(filter(None, notes)))

        if left:
            tell()
            workers = workers or (max(_cores() // threads, 1) if threads else 1)
            answers = on_cluster(left, cluster, tell) if cluster else _here(left, workers)
            with closing(answers):
                for name, answer in answers:
                    _keep(homes[name], name, answer)
                    if answer.error:
                        errors[name] = f"{answer.error} (See {homes[name] / 'output.txt'}.)"
                    else:
                        done[name] = _load(homes[name], False)
                    tell()
    done = {name: done[name] for name in jobs if name in done}
    if errors:
        raise JobsFailed(done, {name: errors[name] for name in jobs if name in errors})
    return done


def _here(left: Mapping[str, Parcel], workers: int) -> Generator[tuple[str, Answer], None, None]:
    stop, pool = threading.Event(), ThreadPoolExecutor(workers)
    try:
        names = {pool.submit(work, parcel, stop.is_set): name for name, parcel in left.items()}
        for future in as_completed(names):
            yield names.pop(future), future.result()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def _keep(home: Path, name: str, answer: Answer) -> None:
    """job.json comes last, so that it vouches for the rest."""
    write_atomic(home / "output.txt", answer.output)
    if not answer.error:
        shutil.rmtree(home / "out", ignore_errors=True)  # from a run that was killed just here
        unpack(answer.files, home / "out")
        write_json(home / "job.json", {"name": name, "value": answer.value}, FORMAT_VERSION)


def _load(home: Path, earlier: bool) -> Done:
    with intact(home / "job.json"):
        return Done(read_json(home / "job.json", FORMAT_VERSION)["value"], home / "out", earlier)


def _slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9.=]+", "_", name).strip("._")[:80] or "job"


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
