"""The command that brings in a policy that was trained elsewhere."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from realgap.cli.shared import Folder, app, opened


@app.command()
def adopt(
    project: Folder,
    policy: Annotated[Path, Argument(metavar="POLICY", help="The network, as an ONNX file.")],
    config: Annotated[
        Path | None,
        Option(metavar="FILE", help="The trainer's deployment file, or realgap's short TOML."),
    ] = None,
    estimate_velocity: Annotated[
        bool,
        Option("--estimate-velocity", help="Learn the base's velocity from the other sensors."),
    ] = False,
) -> None:
    """Take a policy from Isaac Lab, mjlab, Playground or legged_gym, in place of training one."""
    with opened(project) as it:
        it.adopt(policy, config, estimate_velocity)
