"""What leads a user through the commands: help by stage, examples, and the next step."""

from typing import TYPE_CHECKING, Any

import typer
from typer.core import TyperGroup

from realgap.core.errors import command

if TYPE_CHECKING:
    from realgap.project.api import Project

# By stage, an example of each command.
STAGES = {
    "Start": [
        "demo --task walk",
        "lesson --slip 0.3",
        "doctor",
        "init arm.urdf --out arm --task reach",
        "run arm logs/",
    ],
    "Fit the simulator to the robot": [
        "excite arm --seconds 30",
        "record arm --driver feetech:/dev/ttyACM0",
        "convert arm run.mcap --out logs",
        "check arm logs/",
        "identify arm logs/",
        "predict arm test.csv --out predicted",
    ],
    "Get a policy": [
        "train arm --seed 1",
        "adopt g1 policy.onnx --config deploy.yaml",
        "imitate arm demonstrations/ --reinforce",
        "demonstrate arm --out simulated --episodes 100",
        "sweep arm --set train.num_envs=256,512",
    ],
    "Test it": [
        "validate arm",
        "play arm --out arm.gif",
        "compare arm arm/history/train-001",
        "report arm",
    ],
    "Run it on the robot": [
        "distill arm --flash 64 --int8",
        "export arm",
        "serve arm --port 9870",
        "deploy arm --driver udp:127.0.0.1:9870 --seconds 10",
        "finetune arm --driver udp:127.0.0.1:9870",
    ],
    "Look into a project": ["status arm", "settings arm", "parameters arm 'motor/*/delay'"],
}
EXAMPLES = {line.split()[0]: f"realgap {line}" for lines in STAGES.values() for line in lines}


class ByStage(TyperGroup):
    def get_command(self, ctx: Any, name: str) -> Any:
        if found := super().get_command(ctx, name):
            found.epilog = f"\b\nExample:\n  {EXAMPLES[name]}"
        return found

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for stage, lines in STAGES.items():
            names = [line.split()[0] for line in lines]
            with formatter.section(stage):
                formatter.write_dl(
                    [(name.ljust(10), self.commands[name].get_short_help_str(99)) for name in names]
                )


def say_next(why: str, *words: object, err: bool = False) -> None:
    """`err` keeps it apart from output that a program may read."""
    typer.echo(f"Next, {why}: {command(*words).strip('`')}", err=err)


def say_next_stage(project: "Project", err: bool = False) -> None:
    """The first stage that the project lacks."""
    path, status = project.path, project.status()
    due = {stage for stage, state in status.items() if state != "current"}
    step: tuple[Any, ...]
    if status["identify"].startswith("stale"):
        step = "since the fit is stale", "identify", path, "LOG..."
    elif not project.settings.task.name and status["train"] == "missing":
        step = "with the robot's logs", "identify", path, "LOG..."
        if "identify" not in due:
            step = "once [task] in realgap.toml has a `name`", "train", path
    elif "train" in due:
        step = "to get a policy", "train", path
    elif "validate" in due:
        step = "to test the policy", "validate", path
    elif not _passed(project):
        step = f"read why it fails in {path / 'report.html'}, and watch it", "play", path
    elif "export" in due:
        step = "to get ONNX and C", "export", path
    else:
        step = "to test the robot's wiring", "deploy", path, "--check", "--driver", "ADDRESS"
    say_next(*step, err=err)


def _passed(project: "Project") -> bool:
    from realgap.validate.verdict import Verdict  # It loads the simulator.

    return Verdict.load(project.result("validation", "verdict.json")).passed
