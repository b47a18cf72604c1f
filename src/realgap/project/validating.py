"""The stages that judge a policy."""

from typing import TYPE_CHECKING

from realgap.project.folder import Folder
from realgap.project.training import usable_policy, world

if TYPE_CHECKING:
    from realgap.validate.verdict import Verdict


def validate(project: Folder) -> "Verdict":
    """Test the policy on robots that it never trained on, against the project's gate."""
    from realgap.validate.verdict import Verdict
    from realgap.validate.verdict import validate as judge

    policy, settings = usable_policy(project.reload()), project.settings.validation
    if not project.is_current("validation", settings.model_dump()):
        with project.producing("validation", settings.model_dump()) as folder:
            project.progress("validate", 0.0, f"{settings.trials} trials")
            judge(world(project), policy, settings).save(folder / "verdict.json")
            project.progress("validate", 1.0, f"{settings.trials} trials")
    verdict = Verdict.load(project.result("validation", "verdict.json"))
    basis = "the fit" if project.record("fit") else "assumed ranges, since no logs were fitted"
    project.say(f"{verdict}\nThese are simulated robots, drawn from {basis}.")
    return verdict
