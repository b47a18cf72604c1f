"""Messages, and progress on standard error."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import typer

LINE_EVERY = 10.0  # s between lines of progress, where there is no terminal to draw a bar on


class Screen:
    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

        self.console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        columns = TextColumn("{task.description:9}"), BarColumn(), TimeElapsedColumn()
        self.bars = Progress(*columns, TextColumn("{task.fields[status]}"), console=self.console)
        self._bar: TaskID | None = None
        self._last_line = time.monotonic()

    def say(self, text: str) -> None:
        """A message for the user. Once no bar is drawn, it goes to standard output."""
        if self._bar is None:
            typer.echo(text)
        else:
            self.console.print(text, soft_wrap=True)

    def progress(self, stage: str, fraction: float, status: str) -> None:
        if not self.console.is_terminal:
            if fraction == 0 or time.monotonic() - self._last_line > LINE_EVERY:
                self._last_line = time.monotonic()
                self.console.print(f"{stage} {fraction:4.0%}  {status}", soft_wrap=True)
            return
        if self._bar is None:
            self._bar = self.bars.add_task(stage, total=1, status=status)
            self.bars.start()
        self.bars.update(self._bar, completed=fraction, status=status)
        if fraction >= 1:
            self.close()

    def close(self) -> None:
        if self._bar is not None:
            self.bars.stop()
            self.bars.remove_task(self._bar)
            self._bar = None


@contextmanager
def screen() -> Iterator[Screen]:
    shown = Screen()
    try:
        yield shown
    except KeyboardInterrupt:
        shown.close()
        shown.console.print(
            "Stopped. Earlier results are untouched, and the same command goes on from the last "
            "finished stage or checkpoint."
        )
        raise typer.Exit(130) from None
    finally:
        shown.close()
