"""The commands that make a policy ready for a robot's computer."""

from realgap.cli.shared import Folder, app, opened


@app.command()
def export(project: Folder) -> None:
    """Write the whole control step as ONNX."""
    with opened(project) as it:
        it.export()
