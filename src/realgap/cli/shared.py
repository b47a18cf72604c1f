"""The application, and the arguments that several commands take."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from realgap.cli.screen import screen
from realgap.core.errors import InputError

if TYPE_CHECKING:
    from realgap.project.api import Project

ORDER = """demo lesson init convert check identify predict excite train adopt imitate validate
compare play distill export report run serve record deploy finetune sweep
status parameters""".split()  # noqa: SIM905


class InOrder(TyperGroup):
    """Lists the commands in the order of their use."""

    def list_commands(self, ctx: Any) -> list[str]:
        return sorted(self.commands, key=lambda name: [*ORDER, name].index(name))


app = typer.Typer(
    cls=InOrder,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Folder = Annotated[Path, Argument(metavar="PROJECT", help="The folder that init made.")]
Logs = Annotated[list[Path], Argument(metavar="LOG...", help="Log files or folders.")]
AnyLogs = Annotated[list[Path] | None, Argument(metavar="[LOG]...", help="Log files or folders.")]
Seed = Annotated[int | None, Option(help="Of training. The same seed gives the same policy.")]
Steps = Annotated[int | None, Option(help="The most control steps to learn from.")]
Force = Annotated[bool, Option("--force", help="Fit even if the check finds a fault.")]
Joints = Annotated[list[str] | None, Option(metavar="JOINT", help="May be given several times.")]


def goal_numbers(text: str) -> list[float]:
    from realgap.runtime.console import finite_numbers

    if not (numbers := finite_numbers(text)):
        raise InputError(f"--goal cannot be {text!r}. Give numbers with commas between them.")
    return list(numbers)


@contextmanager
def opened(path: Path) -> Iterator["Project"]:
    from realgap.project.api import Project

    with screen() as shown:
        yield Project(path, shown.say, shown.progress)
