"""How training has gone: as a stored record, and as events for TensorBoard."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from realgap.core.files import write_json
from realgap.schema import load

FORMAT_VERSION = 1


@dataclass
class Record:
    steps: int = 0
    diverged: int = 0  # simulations that blew up, and were restarted
    converged: bool = False
    best_score: float = -1e9
    best_steps: int = 0
    widths: dict[str, float] = field(default_factory=dict)  # of the ranges, if automatic
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)

    @property
    def success(self) -> float:
        """In the test of the policy that was kept."""
        return dict(self.curves["test/success"])[self.best_steps]

    def save(self, folder: Path) -> None:
        write_json(folder / "curves.json", vars(self), FORMAT_VERSION)

    @staticmethod
    def load(folder: Path) -> "Record":
        return load(Record, folder / "curves.json", FORMAT_VERSION)


@contextmanager
def tensorboard(folder: Path, first_step: int) -> Iterator[Callable[[str, float, int], None]]:
    """Gives a function of a curve's name, a value and the step. Later events than these are void.

    `SummaryWriter` would name its file after the computer, and hang if the disk filled up.
    """
    from tensorboardX.proto.event_pb2 import Event, SessionLog
    from tensorboardX.proto.summary_pb2 import Summary
    from tensorboardX.record_writer import RecordWriter

    folder.mkdir(parents=True, exist_ok=True)
    file = folder.absolute() / f"events.out.tfevents.{time.time():.6f}"
    with closing(RecordWriter(str(file))) as writer:
        flushed = 0.0

        def write(**content: Any) -> None:
            nonlocal flushed
            writer.write(Event(wall_time=time.time(), **content).SerializeToString())
            if time.time() > flushed + 5:
                writer.flush()
                flushed = time.time()

        write(file_version="brain.Event:2")
        write(step=first_step, session_log=SessionLog(status=SessionLog.START))
        yield lambda name, value, step: write(
            step=step, summary=Summary(value=[{"tag": name, "simple_value": value}])
        )
