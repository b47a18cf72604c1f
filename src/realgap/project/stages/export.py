"""The stage that makes a policy ready for a robot's computer."""

from pathlib import Path

from realgap.core.errors import InputError, command
from realgap.core.files import damaged, read_json
from realgap.core.parameters import NOTHING
from realgap.core.policy import Policy
from realgap.project.cable import cable_parameters
from realgap.project.fit import stored_fit
from realgap.project.folder import Folder
from realgap.project.hardware import setup_of, write_setup
from realgap.project.policy import usable_policy

FEWER_PIXELS = "Train with a lower `camera_size` under [task]"


def export(
    project: Folder,
    *,
    flash: float | None = None,
    ram: float | None = None,
    clock: float | None = None,
    latency: float | None = None,
    robot_only: bool = False,
) -> Path:
    """Write the whole control step to export/, if it matches training and keeps to its budget.

    The fitted robot goes beside it. With `robot_only`, that alone is written, to export-robot/.
    """
    if robot_only:
        if changed := project.reload().stale("fit"):
            fix = command("identify", project.path)
            project.say(f"The fit is stale: {', '.join(changed)} changed. Run {fix} again.")
        _write_robot(project, out := project.path / "export-robot")
        _describe_robot(project, out)
        return out

    from realgap.export.bundle import write_bundle
    from realgap.export.cost import Cost, measure
    from realgap.export.matching import passes_nan

    policy, out = usable_policy(project.reload()), project.path / "export"
    budget = project.settings.chosen("export", flash=flash, ram=ram, clock=clock, latency=latency)
    _require_sound(project, policy)
    current = project.is_current("export", budget.model_dump()) and not project.edited("export")
    if not current or not (out / "formats.json").exists():
        cost = measure(policy, project.robot, budget)
        if overruns := cost.overruns(budget):
            limits = budget.model_dump(include={"flash", "ram", "clock", "latency"})
            limits = limits if any(limits.values()) else {"latency": 1000 * cost.allowed}
            options = [
                w for name, most in limits.items() if most for w in (f"--{name}", f"{most:g}")
            ]
            fix = f"Shrink it with {command('distill', project.path, *options)}"
            raise InputError(
                f"The policy is refused: {'; '.join(overruns)}. Nothing was exported. "
                f"{FEWER_PIXELS if policy.interface.image else fix}, or change [export] or "
                "the control `rate` in realgap.toml."
            )
        with project.producing("export", budget.model_dump()) as folder:
            view = setup_of(project).view if policy.interface.image else {}
            worst = write_bundle(policy, project.robot, folder, view)
            cost.save(folder / "cost.json")
            write_setup(project, folder)
            _write_robot(project, folder)
        project.say(f"The exported step matches training to {worst:.0e} of a command's range.")
    if passes_nan(policy):
        project.say(
            "Warning: in this task, a NaN or infinite reading can make a command NaN. Check "
            "commands before they go to a motor."
        )
    project.say(f"{Cost.load(out / 'cost.json')}")
    _describe_robot(project, out)
    project.say(f"Exported {out / 'policy.onnx'}, and policy.c and policy.h beside it.")
    return out


def _write_robot(project: Folder, folder: Path) -> None:
    from realgap.export.formats import write_formats
    from realgap.sim.rig import Rig

    if fit := stored_fit(project):
        cable = cable_parameters(project, Rig(project.robot).catalog)  # if it is the file's own
        parts = fit.parameters + cable, fit.plausible + cable, fit.timestep
        write_formats(project.robot, *parts, folder, bool(fit.residual))
    else:
        write_formats(project.robot, NOTHING, NOTHING, project.settings.simulator.timestep, folder)


def _describe_robot(project: Folder, folder: Path) -> None:
    from realgap.export.formats import FORMAT_VERSION

    files = read_json(folder / "formats.json", FORMAT_VERSION)["files"]
    for name, about in files.items():
        if "error" in about:
            project.say(f"Warning: this robot could not be written as {name}: {about['error']}")
    if written := [name for name, about in files.items() if "error" not in about]:
        which = "The fitted robot" if project.record("fit") else "With no fit, the nominal model"
        project.say(
            f"{which} is in {', '.join(written)}. {folder / 'formats.json'} lists what each lacks."
        )


def _require_sound(project: Folder, policy: Policy) -> None:
    from realgap.export.matching import responds

    file = project.result(project.policy_stage, "policy.json")
    if not policy.test_vectors:
        raise damaged(file, "it has no test vectors")
    if not responds(policy):
        raise InputError(
            f"The commands of {file} do not change at all with its readings, so nothing was "
            f"exported. Its training went wrong: delete {file.parent}, check the task's rewards "
            "and observations, and train again."
        )
