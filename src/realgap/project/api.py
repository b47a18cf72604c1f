"""A project, with one method a stage."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from realgap.core.errors import InputError
from realgap.project.folder import OPTIONAL, STAGES, Folder, to_stderr
from realgap.project.paths import Paths, as_paths
from realgap.project.plant import plant
from realgap.project.policy import maker
from realgap.project.stages import (
    adopt,
    check,
    compare,
    demonstrate,
    deploy,
    distill,
    excite,
    export,
    finetune,
    identify,
    imitate,
    play,
    predict,
    record,
    report,
    serve,
    sweep,
    train,
    validate,
)

if TYPE_CHECKING:
    from realgap.validate.verdict import Verdict


class Project(Folder):
    """The project in the folder `path`. Each method does what the command of its name does."""

    check = check.check
    identify = identify.identify
    predict = predict.predict
    excite = excite.excite
    plant = plant
    train = train.train
    adopt = adopt.adopt
    imitate = imitate.imitate
    demonstrate = demonstrate.demonstrate
    validate = validate.validate
    compare = compare.compare
    play = play.play
    distill = distill.distill
    export = export.export
    record_log = record.record
    deploy = deploy.deploy
    serve = serve.serve
    finetune = finetune.finetune
    sweep = sweep.sweep
    report = report.report

    def convert(self, logs: Paths, out: str | PathLike) -> list[Path]:
        """Write each run to the folder `out` as a tidy log."""
        from realgap.project.stages.convert import convert

        return convert(self.reload(), as_paths(logs), Path(out))

    def run(
        self,
        logs: Paths = (),
        seed: int | None = None,
        steps: int | None = None,
        force: bool = False,
    ) -> "Verdict":
        """Identify (given logs), train, validate, export and report. What is up to date stays."""
        from realgap.tasks.catalog import make_task

        settings = self.reload().settings
        make_task(self.robot, settings.task, settings.simulator.timestep, self.path)  # Fail early.
        if as_paths(logs):
            self.identify(logs, force)
        if maker(self) != "adopt" or seed is not None or steps:
            self.train(seed, steps)
        verdict = self.validate()
        self.export()
        self.report()
        return verdict

    def settings_text(self) -> str:
        """A project file with the same settings, and every other as a comment."""
        from realgap.project.template import full
        from realgap.tasks.catalog import make_task

        settings, learning = self.reload().settings, dict[str, Any]()
        with suppress(InputError):  # A task that cannot be built is when the settings are wanted.
            task = make_task(self.robot, settings.task, settings.simulator.timestep, self.path)
            learning |= task.learning
        return full(settings.model_dump(mode="json", by_alias=True, exclude_unset=True), learning)

    def status(self) -> dict[str, str]:
        """For each stage: "missing", "current", or "stale" and why."""
        self.reload()

        def state(stage: str) -> str:
            changed = self.stale(stage)
            done = f"stale: {', '.join(changed)} changed" if changed else "current"
            return done if self.record(stage) else "missing"

        return {
            command: state(stage)
            for stage, command in STAGES.items()
            if stage not in OPTIONAL or self.record(stage)
        }


def init(
    model: str | PathLike,
    out: str | PathLike,
    *,
    task: str | None = None,
    control: str | None = None,
    kp: float | None = None,
    kd: float | None = None,
    max_effort: float | None = None,
    rate: float | None = None,
    fixed_base: bool = False,
    continuous: Sequence[str] = (),
    passive: Sequence[str] = (),
    say: Callable[[str], object] = to_stderr,
) -> Project:
    """Make a project in the folder `out` from a URDF, xacro or MJCF file."""
    from realgap.project.stages.init import create

    options: dict[str, Any] = {"control": control, "kp": kp, "kd": kd, "max_effort": max_effort}
    options |= {"rate": rate, "base": "fixed" if fixed_base else None}
    for key, names in {"continuous": continuous, "passive": passive}.items():
        options[key] = [names] if isinstance(names, str) else list(names) or None
    given = {key: value for key, value in options.items() if value is not None}
    create(Path(model), Path(out), task, given, say)
    return Project(Path(out), say)
