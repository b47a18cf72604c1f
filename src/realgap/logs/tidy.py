"""The tidy log: one CSV file a run."""

import csv
import io
from pathlib import Path

import numpy as np

from realgap.core.files import write_atomic
from realgap.core.log import Log


def write_log(log: Log, path: Path) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["time", *log.channels])
    for row in np.column_stack([log.time, *log.channels.values()]).tolist():
        writer.writerow(["" if value != value else repr(value) for value in row])
    write_atomic(path, text.getvalue())
