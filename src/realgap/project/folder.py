"""A project's folder: its settings, its robot, and each stage's result with where it came from."""

import hashlib
import json
import platform
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from realgap.core.errors import InputError
from realgap.core.files import file_hash, read_json, write_json
from realgap.core.progress import Progress, silent
from realgap.core.robot import Robot
from realgap.project.settings import Settings, read_settings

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
        from realgap.sim.model import load_robot

        return load_robot(self.path / self.settings.robot.model, self.settings.robot)[0]

    def record(self, stage: str) -> dict[str, Any] | None:
        """How a stage's result was made, or None if there is none."""
        file = self.path / stage / "stage.json"
        return read_json(file, FORMAT_VERSION) if file.exists() else None

    def result(self, stage: str, name: str) -> Path:
        if not self.record(stage):
            raise InputError(
                f"{self.path} has no {stage} result yet. "
                f"Run `realgap {STAGES[stage]} {self.path}` first."
            )
        return self.path / stage / name

    @property
    def policy_stage(self) -> str:
        """Whose policy is validated and exported: a student, if its teacher still stands."""
        record, teacher = self.record("distill"), self.path / "train" / "policy.json"
        if not record or not teacher.exists():
            return "train"
        return "distill" if record["inputs"][TEACHER] == _digest(file_hash(teacher)) else "train"

    def unfinished(self, stage: str) -> dict[str, Any] | None:
        """The settings of work that was cut short, if nothing that it depends on has changed."""
        file = self.path / f"{stage}.partial" / "plan.json"
        plan = read_json(file, FORMAT_VERSION) if file.exists() else None
        same = plan and plan["inputs"] == self._inputs(stage, bool(plan["logs"]))
        return plan["settings"] if plan and same else None

    def stale(self, stage: str) -> list[str]:
        """What has changed since a stage's result was made."""
        record = self.record(stage)
        if not record:
            return []
        now, then = self._inputs(stage, bool(record["logs"])), record["inputs"]
        changed = [name for name in then if then[name] != now.get(name, then[name])]
        # A log that has moved away is no reason to doubt the fit. One that has changed is.
        logs = {Path(file): digest for file, digest in record["logs"].items()}
        changed += [str(f) for f, digest in logs.items() if f.is_file() and file_hash(f) != digest]
        earlier = list(STAGES)[: min(list(STAGES).index(stage), 2)]
        return list(dict.fromkeys(changed + [name for s in earlier for name in self.stale(s)]))

    def is_current(self, stage: str, settings: Mapping, logs: Sequence[Path] = ()) -> bool:
        """Whether running the stage again would only repeat its result."""
        record, plan = self.record(stage), self._plan(stage, settings, logs)
        return bool(record and _same_work(record, plan) and record["versions"] == plan["versions"])

    @contextmanager
    def producing(self, stage: str, settings: Mapping, logs: Sequence[Path] = ()) -> Iterator[Path]:
        """A folder that becomes the stage's result once the block ends without an error.

        The result before it moves to history/. Work that was cut short is offered again if its
        inputs were the same, so that it can resume.
        """
        draft, plan = self.path / f"{stage}.partial", self._plan(stage, settings, logs)
        lock = FileLock(self.path / f".{stage}.lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"`realgap {STAGES[stage]}` is already running in {self.path}. Wait for it."
            ) from None
        try:
            plan_file = draft / "plan.json"
            if plan_file.exists() and not _same_work(read_json(plan_file, FORMAT_VERSION), plan):
                if (draft / "checkpoint.npz").exists():
                    self.retire(draft, f"{stage}-unfinished")
                shutil.rmtree(draft, ignore_errors=True)
            write_json(plan_file, plan, FORMAT_VERSION)
            yield draft
            made = datetime.now(UTC).isoformat(timespec="seconds")
            write_json(draft / "stage.json", {"made": made, **plan}, FORMAT_VERSION)
            self._publish(stage)
        finally:
            lock.release()

    def _plan(self, stage: str, settings: Mapping, logs: Sequence[Path]) -> dict[str, Any]:
        versions = {name: version(name) for name in LIBRARIES}
        return {
            "settings": json.loads(json.dumps(settings)),
            "inputs": self._inputs(stage, bool(logs)),
            "logs": {str(file.resolve()): file_hash(file) for file in logs},
            "versions": versions | {"python": platform.python_version()},
        }

    def _inputs(self, stage: str, from_logs: bool) -> dict[str, str]:
        """A hash of everything that a stage depends on, under the name that the user is told."""
        from realgap.tasks.catalog import own_files

        settings = self.settings
        # Only what differs from a default, so that a release's new settings change nothing.
        chosen = settings.model_dump(mode="json", exclude_defaults=True)

        def table(name: str, *ignored: str) -> Any:
            return {key: value for key, value in chosen.get(name, {}).items() if key not in ignored}

        def file(name: str) -> str:
            return file_hash(self.path / name) if (self.path / name).is_file() else ""

        model = file(settings.robot.model)
        inputs: dict[str, Any] = {ROBOT: [model, table("robot")]}
        if stage == "fit":
            inputs[ROBOT] = [model, table("robot", "passive", "rate", "max_effort", "home")]
            inputs |= {f"[{name}]": table(name) for name in ("logs", "simulator", "identify")}
        elif stage != "export":  # The others run the task.
            inputs |= {TASK: table("task", "weights", "terms"), "[simulator]": table("simulator")}
            inputs |= {name: file(name) for name in own_files(settings.task)}
            inputs |= {"[vary]": table("vary"), "the fit": file("fit/fit.json")}
        if stage == "train":
            inputs["the reward"] = table("task")
            inputs["[train]"] = settings.train.model_dump(exclude_unset=True)
        elif stage == "distill":
            inputs[TEACHER] = file("train/policy.json")
        elif stage != "fit":
            inputs["the policy"] = file(f"{self.policy_stage}/policy.json")
            inputs[f"[{STAGES[stage]}]"] = table(stage)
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
        fix = f"Check the path, or make one with `realgap init MODEL --out {path}`."
    return InputError(f"{path} is not a project: it has no realgap.toml. {fix}")


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _same_work(then: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    """A setting that an earlier release lacked is no change. If set, it shows in the inputs."""
    settings = {key: now["settings"].get(key) for key in then["settings"]}
    return (then["settings"], then["inputs"], then["logs"]) == (
        settings,
        now["inputs"],
        now["logs"],
    )
