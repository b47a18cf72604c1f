"""The commands that judge a policy."""

import typer

from realgap.cli.shared import Folder, app, opened


@app.command()
def validate(project: Folder) -> None:
    """Test the policy on robots that it never trained on. Exits 1 if it fails the gate."""
    with opened(project) as it:
        verdict = it.validate()
        it.report()
    raise typer.Exit(int(not verdict.passed))
