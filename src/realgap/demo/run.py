"""The whole loop on an example robot."""

import itertools
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from realgap.core.errors import InputError
from realgap.core.files import write_atomic
from realgap.core.progress import Progress, silent
from realgap.demo import example
from realgap.demo.hidden_pendulum import Machine, record, sines, swing_up_successes
from realgap.demo.real_data import real_pendulum
from realgap.export.onnx_step import onnx_step
from realgap.logs import write_log
from realgap.project.api import Project, init
from realgap.project.folder import to_stderr
from realgap.project.settings import with_values
from realgap.validate.verdict import Verdict, success_interval

REAL_PENDULUM = {"control": "torque", "max_effort": 5, "continuous": ["Joint1", "Joint2"]}
TRIALS = 100
# The task's defaults suit harder pendulums. This one learns sooner, and needs no early tests.
BRISK: dict = {"steps": 1_500_000, "horizon": 16, "target_kl": 0.04, "stop_at": 2, "backend": "cpu"}


def demo(
    task: str = "swing-up",
    out: Path | None = None,
    real: bool = False,
    seed: int | None = None,
    steps: int | None = None,
    say: Callable[[str], object] = to_stderr,
    progress: Progress = silent,
) -> Verdict:
    """A folder that already holds this demo goes on from where it was."""
    name, (task, model, options) = "real" if real else task, example(task)
    if real and task != "swing-up":
        raise InputError("--real has logs only for swing-up. Leave out --task or --real.")
    if out is None:
        stem = "realgap-demo" + ("" if name == "swing-up" else f"-{name}")
        names = (Path(stem + (f"-{n}" if n > 1 else "")) for n in itertools.count(1))
        out = next(path for path in names if not path.exists() or _holds(path, name))

    def project(
        folder: Path, model: Path, options: dict, say: Callable = say, **training: object
    ) -> Project:
        if not _holds(folder, name):
            init(model, folder, task=task, say=say, **options)
            if training:
                file = folder / "realgap.toml"
                write_atomic(file, with_values(file, {"train": training}))
            (folder / ".demo").write_text(name, "utf-8")
        return Project(folder, say, progress)

    if real:
        model, logs, _ = real_pendulum()
        say("Logs of a real pendulum: DFKI RIC, design C.1 (Wiebe et al., 2024), BSD-3-Clause.")
        return project(out, model, REAL_PENDULUM | {"passive": ["Joint2"]}).run(logs, seed, steps)
    if task != "swing-up":
        return project(out, model, options).run((), seed, steps)

    identified = project(out, model, options, **BRISK)
    same = identified.settings.train.model_dump(exclude_unset=True)
    nominal = project(out / "nominal", model, options, lambda line: None, **same)
    with _training(nominal, seed, steps) as beside:
        say("\n1. Recording four runs of a hidden, simulated pendulum that differs from its model.")
        for log in record(Machine(), sines(4, 10, 0.005, (1.8, 0.6)), 0.005):
            write_log(log, out / "logs" / log.name)
        say("\n2. The loop, which sees only the nominal model and those logs.")
        verdict = identified.run(out / "logs", seed, steps)
        say("\n3. The same training on the nominal model, which has run beside that.")
        beside.wait()
    nominal.train(seed, steps)  # If that process failed, this goes on or says why.
    nominal.export()
    say(f"\n4. Both exported policies on the hidden pendulum, {TRIALS} trials each:")
    for label, each in (("nominal model", nominal), ("identified", identified)):
        successes = hidden_successes(each, Machine())
        low, high = success_interval(successes, TRIALS)
        say(
            f"   {label:15}{successes / TRIALS:5.0%} success (95% interval {low:.0%} to {high:.0%})"
        )
    say(f"\nOpen {out / 'report.html'}.")
    return verdict


def hidden_successes(project: Project, machine: Machine) -> int:
    """Of `TRIALS`, using only the exported files."""
    step = onnx_step((project.path / "export" / "policy.onnx").read_bytes())
    description = json.loads((project.path / "export" / "policy.json").read_bytes())
    return swing_up_successes(machine, step, description, TRIALS)


@contextmanager
def _training(project: Project, seed: int | None, steps: int | None) -> Iterator[subprocess.Popen]:
    """In a process of its own, on the core that fitting and validation leave idle."""
    given = [f"--{name}={n}" for name, n in (("seed", seed), ("steps", steps)) if n is not None]
    call = [sys.executable, "-P", "-m", "realgap", "train", str(project.path.resolve()), *given]
    with subprocess.Popen(call, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def _holds(folder: Path, name: str) -> bool:
    return (folder / ".demo").is_file() and (folder / ".demo").read_text("utf-8") == name
