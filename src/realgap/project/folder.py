"""A project's folder: its settings, its robot, and each stage's result with where it came from."""

import hashlib
import json
import os
import platform
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from pathlib import Path, PureWindowsPath
from typing import Any, Self

from filelock import FileLock, Timeout

from realgap.core.errors import InputError, command
from realgap.core.files import file_hash, write_atomic, write_json
from realgap.core.progress import Progress, silent
from realgap.core.robot import Robot
from realgap.project.settings import Settings, read_settings
from realgap.schema import load

FORMAT_VERSION = 1
# Each stage's folder, and the command that fills it.
STAGES = {
    "fit": "identify",
    "train": "train",
    "distill": "distill",
    "validation": "validate",
    "export": "export",
}
OPTIONAL = ("distill",)
LIBRARIES = ("realgap", "mujoco", "jax", "numpy", "scipy", "onnx")
ROBOT, TASK, TEACHER = "the robot's model or [robot]", "[task]", "the trained policy"
RANGES = "[randomization]"
# Files are hashed with the first line end, as git may change theirs. The first release hashed them
# as they were, so the others are tried too.
NEWLINES = (b"\n", b"\r\n", None)


@dataclass(frozen=True)
class Record:
    """How a stage's result was made: its stage.json. Paths are relative to the project."""

    settings: dict[str, Any]
    inputs: dict[str, str]  # hashes, under the names that the user sees
    logs: dict[str, str]  # hashes
    versions: dict[str, str]
    made: str = ""
    files: dict[str, str] = field(default_factory=dict)  # hashes of the result's own


def to_stderr(text: str) -> None:
    print(text, file=sys.stderr)


class Folder:
    """`say` is given messages for the user, and `progress` the state of long work."""

    def __init__(
        self,
        path: str | Path,
        say: Callable[[str], object] = to_stderr,
        progress: Progress = silent,
    ) -> None:
        self.path, self.say, self.progress = Path(path), say, progress
        if self.path.name == "realgap.toml":
            self.path = self.path.parent
        if not (self.path / "realgap.toml").is_file():
            raise _no_project(self.path)
        self.reload()
        for stage in STAGES:  # A kill may have come between finishing a result and moving it in.
            if (self.path / f"{stage}.partial" / "stage.json").exists():
                self._publish(stage)

    def reload(self) -> Self:
        """Read realgap.toml again. Every stage does so as it starts."""
        self.settings: Settings = read_settings(self.path / "realgap.toml")
        self.__dict__.pop("robot", None)
        return self

    @cached_property
    def robot(self) -> Robot:
        from realgap.importers import load_robot

        return load_robot(self.path / self.settings.robot.model, self.settings.robot)[0]

    def relative(self, path: Path) -> str:
        """A path as it is stored, so that the project can be moved and shared."""
        try:
            return Path(os.path.relpath(path.resolve(), self.path.resolve())).as_posix()
        except ValueError:  # It is on another drive.
            return path.name

    def record(self, stage: str, name: str = "stage.json") -> Record | None:
        """None if the stage has no result."""
        if not (file := self.path / stage / name).exists():
            return None
        record = load(Record, file, FORMAT_VERSION)
        # Earlier releases stored absolute paths, and another name for the ranges.
        logs = {self.relative(self.path / log): digest for log, digest in record.logs.items()}
        inputs = {RANGES if name == "[vary]" else name: h for name, h in record.inputs.items()}
        return replace(record, logs=logs, inputs=inputs)

    def result(self, stage: str, name: str) -> Path:
        if not self.record(stage):
            fix = command(STAGES[stage], self.path)
            raise InputError(f"{self.path} has no {stage} result yet. Run {fix} first.")
        return self.path / stage / name

    @property
    def policy_stage(self) -> str:
        """Whose policy is validated and exported: a student, if its teacher still stands."""
        record = self.record("distill")
        return "distill" if record and TEACHER not in self._changed("distill", record) else "train"

    def unfinished(self, stage: str) -> dict[str, Any] | None:
        """The settings of work that was cut short, if nothing that it depends on has changed."""
        plan = self.record(f"{stage}.partial", "plan.json")
        return plan.settings if plan and not self._changed(stage, plan) else None

    def stale(self, stage: str) -> list[str]:
        """What has changed since a stage's result was made."""
        if not (record := self.record(stage)):
            return []
        changed = self._changed(stage, record)
        # A log that has moved away is no reason to distrust the fit. One that has changed is.
        logs = {log: digest for log, digest in record.logs.items() if (self.path / log).is_file()}
        changed += [log for log, digest in logs.items() if not _holds(self.path / log, digest)]
        if stage == "export":  # Other results may be pruned or edited on purpose.
            changed += self.edited(stage)
            if "[deploy]" not in record.inputs and self._deploys_otherwise():
                changed.append("[deploy]")
        earlier = list(STAGES)[: min(list(STAGES).index(stage), 2)]
        return list(dict.fromkeys(changed + [name for s in earlier for name in self.stale(s)]))

    def edited(self, stage: str) -> list[str]:
        """The files of a result that are no longer as the stage left them."""
        files = record.files if (record := self.record(stage)) else {}
        return [f"{stage}/{f}" for f in files if not _holds(self.path / stage / f, files[f])]

    def is_current(self, stage: str, settings: Mapping, logs: Sequence[Path] = ()) -> bool:
        """Whether running the stage again would only repeat its result.

        If so, and its logs have moved, their new places are kept.
        """
        record, plan = self.record(stage), self._plan(stage, settings, logs)
        if not record or record.versions != plan.versions or not self._repeats(stage, record, plan):
            return False
        if record.logs.keys() != plan.logs.keys():
            moved = replace(record, logs=plan.logs)
            write_json(self.path / stage / "stage.json", vars(moved), FORMAT_VERSION)
        return True

    def rewrite(self, text: str) -> None:
        """Replace realgap.toml with one that drives the same robot in another way: a fit stands."""
        fit, before = self.record("fit"), self.stale("fit")
        write_atomic(self.path / "realgap.toml", text)
        self.reload()
        if fit:
            now = self._inputs("fit", fit.settings, bool(fit.logs), NEWLINES[0])
            kept = {name: now[name] for name in (ROBOT, "[simulator]") if name not in before}
            fit = replace(fit, inputs=fit.inputs | kept)
            write_json(self.path / "fit" / "stage.json", vars(fit), FORMAT_VERSION)

    @contextmanager
    def producing(self, stage: str, settings: Mapping, logs: Sequence[Path] = ()) -> Iterator[Path]:
        """A folder that becomes the stage's result once the block ends without an error.

        The result before it moves to history/. Work that was cut short is offered again if its
        inputs were the same, so that it can resume. Delete the folder to leave no result.
        """
        draft, plan = self.path / f"{stage}.partial", self._plan(stage, settings, logs)
        lock = FileLock(self.path / f".{stage}.lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"{command(STAGES[stage])} is already running in {self.path}. Wait for it."
            ) from None
        try:
            begun = self.record(draft.name, "plan.json")
            if begun and not self._repeats(stage, begun, plan):
                if (draft / "checkpoint.npz").exists():
                    self.retire(draft, f"{stage}-unfinished")
                shutil.rmtree(draft, ignore_errors=True)
            write_json(draft / "plan.json", vars(plan), FORMAT_VERSION)
            yield draft
            if not draft.exists():
                return
            own = [f for f in sorted(draft.glob("[!.]*")) if f.is_file() and f.name != "plan.json"]
            files = {file.name: file_hash(file, NEWLINES[0]) for file in own}
            made = datetime.now(UTC).isoformat(timespec="seconds")
            record = replace(plan, made=made, files=files)
            write_json(draft / "stage.json", vars(record), FORMAT_VERSION)
            self._publish(stage)
        finally:
            lock.release()

    def _plan(self, stage: str, settings: Mapping, logs: Sequence[Path]) -> Record:
        return Record(
            json.loads(json.dumps(settings)),
            self._inputs(stage, settings, bool(logs), NEWLINES[0]),
            {self.relative(file): file_hash(file, NEWLINES[0]) for file in logs},
            {name: version(name) for name in LIBRARIES} | {"python": platform.python_version()},
        )

    def _changed(self, stage: str, then: Record) -> list[str]:
        changed = list(then.inputs)
        for newline in NEWLINES:
            now = self._inputs(stage, then.settings, bool(then.logs), newline) if changed else {}
            changed = [name for name in changed if name in now and now[name] != then.inputs[name]]
        return changed

    def _repeats(self, stage: str, then: Record, now: Record) -> bool:
        """A setting that an earlier release lacked is no change. If set, it shows in the inputs."""
        logs = sorted((PureWindowsPath(log).name, digest) for log, digest in then.logs.items())
        files = [self.path / log for log in now.logs]
        return (
            all(now.settings.get(key) == value for key, value in then.settings.items())
            and then.inputs.keys() == now.inputs.keys()
            and not self._changed(stage, then)
            and (
                then.logs == now.logs
                or any(
                    logs == sorted((f.name, file_hash(f, end)) for f in files if f.is_file())
                    for end in NEWLINES
                )
            )
        )

    def _deploys_otherwise(self) -> bool:
        """The first release did not hash [deploy], so its deploy.json is compared with that."""
        from realgap.runtime.setup import Setup

        if not (file := self.path / "export" / "deploy.json").exists():
            return False
        stored = vars(Setup.load(file))
        return not all(
            value.items() <= stored[key].items() if type(value) is dict else value == stored[key]
            for key, value in self.settings.deploy.model_dump(exclude_defaults=True).items()
        )

    def _inputs(
        self, stage: str, options: Mapping, from_logs: bool, newline: bytes | None
    ) -> dict[str, str]:
        """A hash of everything that a stage depends on, under the name that the user sees."""
        from realgap.tasks.catalog import own_files

        settings = self.settings
        # Only what differs from a default, so that a release's new settings change nothing.
        chosen = settings.model_dump(mode="json", exclude_defaults=True)

        def table(name: str, *ignored: str) -> Any:
            return {key: value for key, value in chosen.get(name, {}).items() if key not in ignored}

        def file(name: str) -> str:
            return file_hash(self.path / name, newline) if (self.path / name).is_file() else ""

        model = file(settings.robot.model)
        inputs: dict[str, Any] = {ROBOT: [model, table("robot")]}
        if "adopt" in options:  # It was trained elsewhere, so only its wiring depends on anything.
            return {ROBOT: _digest(inputs[ROBOT]), TASK: _digest(settings.task.name)}
        if stage == "fit":
            unfitted = "passive", "rate", "max_effort", "home", "overshoot", "limits"
            inputs[ROBOT] = [model, table("robot", *unfitted)]
            inputs |= {f"[{name}]": table(name) for name in ("logs", "simulator", "identify")}
            task = table("task")
            if cable := {key: value for key, value in task.items() if key.startswith("cable")}:
                inputs["the cable under [task]"] = [cable, task.get("tip_body"), task.get("tip")]
        else:  # The others run or describe the task.
            inputs |= {TASK: table("task", "weights", "terms"), "[simulator]": table("simulator")}
            inputs |= {name: file(name) for name in own_files(settings.task)}
            inputs |= {RANGES: table("vary"), "the fit": file("fit/fit.json")}
            inputs["the fit"] += file("fit/cable.json")
        if stage == "train":
            inputs["the reward"] = table("task")
            inputs["[train]"] = settings.train.model_dump(exclude_unset=True)
        elif stage == "distill":
            inputs[TEACHER] = file("train/policy.json")
        elif stage != "fit":
            inputs["the policy"] = file(f"{self.policy_stage}/policy.json")
            inputs[f"[{STAGES[stage]}]"] = table(stage)
        if stage == "export":
            inputs["[deploy]"] = table("deploy")
        if from_logs:
            inputs["[logs]"] = table("logs")
            if stage == "train" and settings.task.camera:  # It says how their videos are cut.
                inputs["[deploy] camera_field"] = table("deploy").get("camera_field")
        return {name: _digest(value) for name, value in inputs.items()}

    def _publish(self, stage: str) -> None:
        draft, final = self.path / f"{stage}.partial", self.path / stage
        (draft / "plan.json").unlink(missing_ok=True)
        if final.exists():
            self.retire(final, stage)
        draft.rename(final)

    def retire(self, folder: Path, name: str) -> None:
        history = self.path / "history"
        history.mkdir(exist_ok=True)
        number = 1
        while (target := history / f"{name}-{number:03d}").exists():
            number += 1
        folder.rename(target)
        self.say(f"The earlier {folder.name}/ is kept as {target}.")


def _no_project(path: Path) -> InputError:
    if path.exists():  # As a rule a log or a model, given where the project belongs.
        near = [*path.parent.glob("*/realgap.toml"), *Path().glob("*/realgap.toml")]
        fix = "The project's folder comes first, and `realgap init MODEL --out PROJECT` makes one."
        fix += f" There is one in {min(near).parent}." if near else ""
    else:
        fix = f"Check the path, or make one with {command('init', 'MODEL', '--out', path)}."
    return InputError(f"{path} is not a project: it has no realgap.toml. {fix}")


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _holds(file: Path, digest: str) -> bool:
    return file.is_file() and any(file_hash(file, newline) == digest for newline in NEWLINES)
