"""The application, and the arguments that several commands take."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from realgap.cli.guide import ByStage, say_next, say_next_stage
from realgap.cli.screen import screen
from realgap.core.errors import InputError

if TYPE_CHECKING:
    from realgap.project.api import Project

app = typer.Typer(
    cls=ByStage,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
    epilog="`realgap COMMAND --help` has its options, and an example.",
)

Folder = Annotated[Path, Argument(metavar="PROJECT", help="The folder that init made.")]
Logs = Annotated[list[Path], Argument(metavar="LOG...", help="Log files or folders.")]
AnyLogs = Annotated[list[Path] | None, Argument(metavar="[LOG]...", help="Log files or folders.")]
Seed = Annotated[int | None, Option(help="Of training. The same seed gives the same policy.")]
Steps = Annotated[int | None, Option(help="The most control steps to learn from.")]
Force = Annotated[bool, Option("--force", help="Fit even if the check finds a fault.")]


def goal_numbers(text: str) -> list[float]:
    from realgap.runtime.console import finite_numbers

    if not (numbers := finite_numbers(text)):
        raise InputError(f"--goal cannot be {text!r}. Give numbers with commas between them.")
    return list(numbers)


@contextmanager
def opened(path: Path, *then: object, err: bool = False) -> Iterator["Project"]:
    """It ends by naming the next step: `then`, as `say_next` takes it, or else the next stage."""
    from realgap.project.api import Project

    with screen() as shown:
        yield (project := Project(path, shown.say, shown.progress))
    if then:
        say_next(str(then[0]), *then[1:])
    else:
        say_next_stage(project, err)
