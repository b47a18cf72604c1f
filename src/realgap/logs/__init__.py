"""Recordings in the forms that people have them, read as `Log`s."""

from realgap.logs.read import read_and_guess, read_logs
from realgap.logs.settings import LogSettings
from realgap.logs.table import Table
from realgap.logs.tidy import write_log

__all__ = ["LogSettings", "Table", "read_and_guess", "read_logs", "write_log"]
