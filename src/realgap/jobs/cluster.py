"""Hand parcels to a Dask cluster."""

import time
import uuid
import warnings
from collections.abc import Callable, Generator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from realgap.core.errors import InputError
from realgap.jobs.job import Parcel
from realgap.jobs.process import Answer, work


def on_cluster(
    parcels: Mapping[str, Parcel], address: str, tell: Callable[[str], None]
) -> Generator[tuple[str, Answer], None, None]:
    """Answers as they arrive. The scheduler gives a lost worker's job to another."""
    with _connect(address) as client:
        # Unlike scattered data, a task can be run again once the worker that held it is lost.
        shared = cache(lambda files: client.submit(bytes, files, key=_key("files")))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            waiting = {
                name: client.submit(_work, p.call, shared(p.files), p.code, key=_key("job"))
                for name, p in parcels.items()
            }
        asked, told = 0.0, None
        while waiting:
            for name in [name for name, future in waiting.items() if future.done()]:
                if answer := _answer(waiting[name], address):
                    del waiting[name]
                    yield name, answer
            if time.monotonic() - asked > 2:
                asked = time.monotonic()
                try:
                    slots = sum(client.nthreads().values())
                except (OSError, RuntimeError):
                    raise _lost(address) from None
                if slots != told:
                    tell(f"{slots} at a time" if slots else "waiting for a worker")
                    told = slots
            time.sleep(0.1)


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError('A cluster needs Dask. Run `pip install ".[cluster]"`.') from None
    in_file = address.endswith(".json")
    if in_file and not Path(address).is_file():
        raise InputError(f"{address}: no such file. Start `dask scheduler --scheduler-file` first.")
    try:
        return Client(**{"scheduler_file" if in_file else "address": address}, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). Give the address that "
            "`dask scheduler` prints, such as tcp://HOST:8786, or its scheduler file."
        ) from None


def _answer(future: Any, address: str) -> Answer | None:
    """None if the worker was lost with the answer, which is then computed again."""
    if future.cancelled():
        raise _lost(address)
    try:
        return future.result(timeout=60)
    except Exception as error:  # Whatever a worker raised, or that the job has killed several.
        if isinstance(error, TimeoutError) and not future.done():
            return None
        return Answer(error=f"{type(error).__name__}: {error}")


def _lost(address: str) -> InputError:
    return InputError(
        f"The scheduler at {address} has gone. Finished jobs are kept. Start it and try again."
    )


def _key(kind: str) -> str:
    return f"realgap_{kind}-{uuid.uuid4().hex}"


def _work(call: str, files: bytes, code: bytes) -> Answer:
    from distributed import Reschedule, get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def cancelled() -> bool:
        return task.state == "cancelled" or worker.status.name in ("closing", "closed")

    answer = work(Parcel(call, files, code), cancelled)
    if cancelled():  # A worker that is told to leave must not report its job as failed.
        raise Reschedule
    return answer
