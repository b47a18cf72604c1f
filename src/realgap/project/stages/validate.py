"""The stage that judges a policy."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from realgap.core.errors import InputError, unknown
from realgap.core.files import write_json
from realgap.core.parameters import NOTHING
from realgap.core.policy import Policy
from realgap.project.fit import stored_fit
from realgap.project.folder import Folder
from realgap.project.paths import Paths, as_paths
from realgap.project.policy import usable_policy
from realgap.project.stages.train import FAILURES_VERSION
from realgap.project.world import validation_world, world, world_of
from realgap.validate.settings import ValidateSettings

if TYPE_CHECKING:
    from realgap.env.rollout import Watch
    from realgap.validate.controller import Candidate, Source
    from realgap.validate.real import Real
    from realgap.validate.study import Study
    from realgap.validate.verdict import Verdict

ENGINES_VERSION = 1
# Trials in Drake for each of the gate's, by whether there are contacts. One costs up to 6 s.
IN_DRAKE, FEWEST_IN_DRAKE = {False: 0.02, True: 0.012}, 6


def validate(
    project: Folder, logs: Paths = (), controller: "Source | str | None" = None
) -> "Verdict":
    """Test the policy on robots that it never trained on, against the project's gate.

    Given logs of it on the real robot, set the real gap beside the predicted one. A `controller`
    takes the policy's place: a `Controller`, a function that makes one, or "FILE.py:NAME".
    """
    from realgap.play.recorder import Recorder
    from realgap.project.recordings import load_logs
    from realgap.validate.real import score
    from realgap.validate.verdict import FILMED, Verdict

    project.reload()
    name, policy = ("", usable_policy(project)) if controller is None else _own(project, controller)
    settings = project.settings.validation.suiting(policy)
    paths, folder = as_paths(logs), project.path / "validation"
    real = score(validation_world(project), policy, load_logs(project, paths)) if paths else None
    # An earlier release, or `gate_only`, left a verdict with no study.
    unstudied = (real or not settings.gate_only) and not (folder / "study.json").exists()
    plan = settings.model_dump() | {"controller": name}
    # Nothing tells whether a controller's code, or what it loads, has changed.
    if name or unstudied or not project.is_current("validation", plan):
        with project.producing("validation", plan) as draft:
            whole, recorder = bool(real) or not settings.gate_only, Recorder(FILMED)
            verdict = _produce(project, policy, settings, whole, draft, recorder)
            recorder.film(verdict.telling).save(draft / "film.json")
            replace(verdict, controller=name).save(draft / "verdict.json")
            project.progress("validate", 1.0, f"{verdict.trials} trials")
    if settings.drake and not settings.gate_only and not (folder / "engines.json").exists():
        _second_engine(project, policy, settings, folder / "engines.json")
    if real:
        real.save(folder / "real.json")
    verdict = Verdict.load(project.result("validation", "verdict.json"))
    basis = "the fit" if project.record("fit") else "assumed ranges, since no logs were fitted"
    project.say(f"{verdict}\nThese are simulated robots, drawn from {basis}.")
    if verdict.outlook:
        project.say(verdict.outlook)
    if study := stored_study(project):
        project.say(str(study))
        if real:
            project.say(_gaps(study, real))
    return verdict


def stored_study(project: Folder) -> "Study | None":
    from realgap.validate.study import Study

    file = project.path / "validation" / "study.json"
    return Study.load(file) if file.exists() else None


def _own(project: Folder, source: "Source | str") -> tuple[str, "Candidate"]:
    """The name of the user's controller, and it as a policy."""
    from realgap.env import mistakes
    from realgap.tasks.catalog import own_names
    from realgap.validate.controller import PythonPolicy

    if not isinstance(source, str):
        name = mistakes.name(source if callable(source) else source.step)
        return name, PythonPolicy(source, world(project).task)
    if Path(source).is_dir():
        from realgap.project.lerobot import checkpoint

        task = world(project).task
        return Path(source).resolve().name, PythonPolicy(
            checkpoint(project, task, Path(source)), task
        )
    file, _, name = source.rpartition(":")
    if not file.endswith(".py"):
        raise InputError(
            f"{source} names no controller. Give FILE.py:NAME, or a LeRobot checkpoint."
        )
    names = own_names(source, Path() if Path(file).is_file() else project.path)
    if name not in names:
        raise unknown("name", name, [key for key in names if not key.startswith("_")], file)
    return f"{Path(file).name}:{name}", PythonPolicy(names[name], world(project).task)


def _produce(
    project: Folder,
    policy: "Candidate",
    settings: ValidateSettings,
    whole: bool,
    folder: Path,
    watch: "Watch",
) -> "Verdict":
    from realgap.validate.study import study
    from realgap.validate.verdict import validate as gate

    arena, fit = validation_world(project), stored_fit(project)
    if not whole:
        project.progress("validate", 0.0, f"{settings.trials} trials")
        return gate(arena, policy, settings, watch)
    known, wide, logged = (
        (fit.parameters, fit.plausible, fit.logged) if fit else (NOTHING, None, {})
    )
    verdict, found, failed = study(
        arena, policy, settings, known, project.progress, wide, logged, watch
    )
    found.save(folder / "study.json")
    if policy.interface.image:
        from realgap.render.camera.opengl import missing

        if reason := missing():
            project.say(f"No trial ran under the second renderer. {reason}")
    if isinstance(policy, Policy):  # Training may leave out an effect that validation has.
        names = world_of(project, arena.task, fit).population.names
        rows = failed[:, [arena.population.names.index(name) for name in names]]
        write_json(folder / "failures.json", {"names": names, "rows": rows}, FAILURES_VERSION)
    return verdict


def _second_engine(
    project: Folder, policy: "Candidate", settings: ValidateSettings, file: Path
) -> None:
    """It comes after the verdict is in place, so that installing Drake later repeats nothing."""
    from realgap.export.onnx_step import onnx_step, to_onnx
    from realgap.validate import engines

    if not engines.available():
        return
    arena = validation_world(project)
    step = onnx_step(to_onnx(policy)) if isinstance(policy, Policy) else None
    share = IN_DRAKE[project.robot.floating or arena.task.rig.handles] * settings.effort
    trials = max(FEWEST_IN_DRAKE, round(share * settings.trials))
    try:
        found = engines.cross_check(arena, policy, trials, settings.seed, project.progress, step)
    except (ImportError, InputError, RuntimeError) as error:  # The verdict and the export stand.
        project.progress("second engine", 1.0, "no result")
        project.say(
            f"Drake gave no result: {error}\nTo skip it, set drake = false under [validate]."
        )
        return
    write_json(file, found, ENGINES_VERSION)
    project.say(f"{found['engine']}: {found['conclusion']}")


def _gaps(study: "Study", real: "Real") -> str:
    from realgap.validate.estimates import difference

    lines = [f"Change from training's typical robot, with 95% intervals ({len(real.logs)} logs):"]
    for name, measured in real.measures.items():
        predicted = difference(study.unseen[name], study.typical[name])
        seen = difference(measured, study.typical[name])
        lines.append(f"- {name}: predicted {predicted:+.2g}, real {seen:+.2g}")
    return "\n".join([*lines, *real.notes])
