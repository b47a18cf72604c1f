"""The stage that makes a policy ready for a robot's computer."""

import shutil
from pathlib import Path

from realgap.core.errors import InputError
from realgap.export.settings import ExportSettings
from realgap.project.deploying import setup_of, write_setup
from realgap.project.folder import Folder
from realgap.project.policy import usable_policy
from realgap.project.settings import checked

FILES = ("policy.onnx", "policy.json", "policy.c", "policy.h", "cost.json")
FEWER_PIXELS = "Train with a lower `camera_size` under [task]"


def export(
    project: Folder,
    *,
    flash: float | None = None,
    ram: float | None = None,
    clock: float | None = None,
    latency: float | None = None,
) -> Path:
    """Write the whole control step to export/, if it matches training and keeps to its budget."""
    from realgap.export.bundle import write_bundle
    from realgap.export.cost import Cost, measure
    from realgap.export.matching import passes_nan

    policy, out = usable_policy(project.reload()), project.path / "export"
    budget = budget_of(project, flash=flash, ram=ram, clock=clock, latency=latency)
    current = project.is_current("export", budget.model_dump())
    if not current or not all((out / name).exists() for name in FILES):
        with project.producing("export", budget.model_dump()) as folder:
            cost = measure(policy, project.robot, budget)
            if overruns := cost.overruns(budget):
                limits = budget.model_dump(include={"flash", "ram", "clock", "latency"})
                options = " ".join(f"--{name} {most:g}" for name, most in limits.items() if most)
                options = options or f"--latency {1000 * cost.allowed:g}"
                fix = f"Shrink it with `realgap distill {project.path} {options}`"
                raise InputError(
                    f"The policy is refused: {'; '.join(overruns)}. Nothing was exported. "
                    f"{FEWER_PIXELS if policy.interface.image else fix}, or change [export] or "
                    "the control `rate` in realgap.toml."
                )
            cost.save(folder / "cost.json")
            view = setup_of(project).view if policy.interface.image else {}
            worst = write_bundle(policy, project.robot, folder, view)
            if project.record("fit"):
                skipped = shutil.ignore_patterns("stage.json", "fit.json", "check.json")
                shutil.copytree(project.path / "fit", folder, ignore=skipped, dirs_exist_ok=True)
        project.say(f"The exported step matches training to {worst:.0e} of a command's range.")
    if passes_nan(policy):
        project.say(
            "Warning: in this task, a NaN or infinite reading can make a command NaN. Check "
            "commands before they go to a motor."
        )
    write_setup(project, out)
    project.say(f"{Cost.load(out / 'cost.json')}")
    project.say(f"Exported {out / 'policy.onnx'}, and policy.c and policy.h beside it.")
    return out


def budget_of(project: Folder, **options: float | None) -> ExportSettings:
    """The project file's [export], and over it the options that were given."""
    given = {name: value for name, value in options.items() if value is not None}
    return checked({"export": project.settings.export.model_dump() | given}, "The options").export
