"""Fine-tuning's work in simulation: refit to the robot's logs, and learn in that model."""

from collections.abc import Sequence
from pathlib import Path

from realgap.core.log import Log
from realgap.core.policy import Policy
from realgap.diagnose import Finding
from realgap.env.environment import World
from realgap.identify.fit import Fit
from realgap.learn.train import train
from realgap.logs.runs import log_files
from realgap.project.cable import CABLE_FILE, stored_cable
from realgap.project.findings import findings_for_fit
from realgap.project.fit import fit_logs, replayable, save_fit, stored_fit
from realgap.project.folder import Folder
from realgap.project.improve import is_plain, trainable, without_clock
from realgap.project.recordings import load_logs
from realgap.project.stages.train import train_settings
from realgap.project.world import world_of

WINDOWS = 40  # Half of a first fit's: no effects are chosen, and the start is close.
STEPS = 0.2  # of the task's training, in each round
EXPLORATION = 0.6  # of the task's, since the policy already knows roughly what to do


class Model:
    """`reach` is how far a full action of the learner moves the task's own action."""

    def __init__(
        self, project: Folder, world: World, seed: int, steps: int | None, reach: float
    ) -> None:
        self.project, self.world, self.reach = project, world, reach
        self.settings = train_settings(project, world, seed, steps)
        self.steps = steps or max(round(STEPS * self.settings.steps), 1)
        self.logs: list[Log] = []
        self.files: list[Path] = []
        self.findings: list[Finding] = []
        self.fit: Fit | None = None  # the latest
        self.adopted = False  # whether the policy was trained elsewhere
        self._fitted: list[Path] = []
        self._rounds = 0

    @property
    def fits_episodes(self) -> bool:
        """Contact cannot be fitted, so legs, wheels and grippers need logs from free space."""
        rig = self.world.task.rig
        return not rig.handles and (not rig.robot.floating or bool(rig.mode("rotor").any()))

    def read(self, paths: Sequence[Path], force: bool) -> None:
        """Add the user's logs, which are checked as `identify` checks them."""
        self.logs, self.files = load_logs(self.project, paths), log_files(paths)
        robot = replayable(self.project, self.logs)
        self.findings = findings_for_fit(self.project, robot, self.logs, force)

    def refit(self) -> tuple[World, Sequence[Log]]:
        """The task on robots that explain all the logs so far, and those logs."""
        project, logs = self.project, self.logs
        if self.files != self._fitted:
            start, options = self.fit or stored_fit(project), project.settings.identify
            if start and not options.windows:
                options = options.model_copy(update={"windows": WINDOWS})
            self.fit = fit = fit_logs(project, replayable(project, logs), logs, options, start)
            project.say(
                f"Refitted to {len(logs)} log{'s' * (len(logs) > 1)}. The error 0.5 s ahead on "
                f"data set aside is {1000 * fit.errors['fit']:.3g} mrad or mm."
            )
            self.world = world_of(project, self.world.task, fit)
            self._fitted = list(self.files)
        return self.world, self.logs

    def learn(self, world: World, start: Policy | None) -> Policy:
        self._rounds += 1
        changes = {
            "seed": 1000 * self.settings.seed + self._rounds,
            "steps": self.steps,
            "exploration": min(EXPLORATION * self.settings.exploration / self.reach, 1.0),
            "curriculum": 0.0,
        }
        settings = self.settings.model_copy(update=changes)
        if self.adopted:
            world = without_clock(world)
            if start and not is_plain(start.network):
                start = trainable(self.project, world, start, settings)
        policy, record = train(world, settings, progress=self.project.progress, start=start)
        self.project.say(
            f"After {record.steps:,} steps in the model, {record.success:.0%} succeed there."
        )
        return policy

    def publish(self) -> None:
        """Make the latest fit the project's. The one before it moves to history/."""
        project, fit = self.project, self.fit
        if not fit:
            return
        settings = project.settings.identify.model_dump()
        with project.producing("fit", settings, self._fitted) as folder:
            save_fit(project, fit, self.findings, folder)
            if cable := stored_cable(project):  # Episodes refit the robot alone.
                cable.save(folder / CABLE_FILE)
