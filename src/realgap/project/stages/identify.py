"""`realgap identify`: system identification from logs."""

from realgap.core.errors import InputError
from realgap.identify.fit import Fit
from realgap.project.cable import fit_tracked
from realgap.project.findings import findings_for_fit
from realgap.project.fit import fit_logs, replayable, save_fit
from realgap.project.folder import Folder
from realgap.project.paths import Paths, as_paths


def identify(project: Folder, logs: Paths, force: bool = False) -> Fit:
    """Fit the simulator to the logs. A fault in them stops it, unless `force` is set."""
    from realgap.logs.runs import log_files
    from realgap.project.recordings import load_logs

    if not (paths := as_paths(logs)):
        raise InputError("No log was given. Name the files or folders to fit.")
    read = load_logs(project.reload(), paths)
    robot, settings = replayable(project, read), project.settings
    plan = ("fit", settings.identify.model_dump(), log_files(paths))
    if project.is_current(*plan):
        project.say("The fit is up to date with these logs and settings.")
        return Fit.load(project.result("fit", "fit.json"))
    findings = findings_for_fit(project, robot, read, force)
    if notes := sum(finding.severity != "fault" for finding in findings):
        project.say(f"Notes from the check of the logs: {notes}. The report lists them.")
    with project.producing(*plan) as folder:
        cable = fit_tracked(project, read, folder)
        fit = fit_logs(project, robot, read, settings.identify)
        save_fit(project, fit, findings, folder)
    project.say(f"{fit}\n{cable}" if cable else str(fit))
    return fit
