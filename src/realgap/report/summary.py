"""The report's first screen: will it work, why not, and what to do next."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from realgap.validate.flags import Flag
from realgap.validate.verdict import WIDE

REFIT = "Fit again with those logs among the rest: `realgap run PROJECT LOG...`."
RECORD = "Log the robot with `realgap record`, and fit it with `realgap run PROJECT LOG...`."
DEPLOY = "Run `realgap export`, then `realgap deploy --check`, and start the robot on a stand."


class Summary(NamedTuple):
    answer: str
    tone: str  # "passed", "unsure" or "failed"
    concerns: list[Flag]  # the weightiest first
    step: str


def summarise(page: Mapping[str, Any]) -> Summary:
    verdict, concerns = page["verdict"], list(_concerns(page))
    kinds = {concern.kind for concern in concerns}
    if not verdict:
        answer, tone = "Not tested yet.", "unsure"
    elif "stale" in kinds:
        answer, tone = "This verdict is out of date.", "unsure"
    elif verdict.interval[1] < verdict.gate:
        answer, tone = "No.", "failed"
    elif "real gap" in kinds:
        answer, tone = "Less often on the robot than in simulation.", "failed"
    elif not verdict.passed:
        answer, tone = "Too close to tell.", "unsure"
    elif not page["fit"] or (verdict.expected and verdict.expected[0] < verdict.gate - WIDE):
        answer, tone = "In simulation, yes. On the robot, it is open.", "unsure"
    else:
        answer, tone = "Probably, with reservations." if concerns else "Probably.", "passed"
    return Summary(answer, tone, concerns, concerns[0].fix if concerns else DEPLOY)


def _concerns(page: Mapping[str, Any]) -> Iterator[Flag]:
    verdict, study, fit, real = (page[name] for name in ("verdict", "study", "fit", "real"))
    for command, changed in page["stale"].items():
        if changed:
            message = f"The result of `{command}` is stale: {', '.join(changed)} changed."
            yield Flag("stale", message, f"Run `realgap {command}` again, and what follows it.")
    if not verdict:
        if not page["task"]:
            fix = "Set `name` under [task] in realgap.toml, and run `realgap run`."
            yield Flag("task", "The project has no task, so there is no policy.", fix)
        elif page["training"]:
            yield Flag("verdict", "The policy has not been validated.", "Run `realgap validate`.")
        else:
            yield Flag("policy", "There is no policy.", "`realgap run` trains one and tests it.")
    elif real and (seen := real.measures.get("success")) and seen.high < verdict.interval[0]:
        rates = f"{seen.value:.1%} against {verdict.rate:.1%}"
        message = f"The robot's logs succeed less often than the simulator predicts: {rates}."
        yield Flag("real gap", message, REFIT)
    flags = [Flag(**flag) for flag in study.flags] if study else []
    if verdict and not verdict.passed:  # A reward or a margin explains failures. Wear does not.
        yield from (causes := [f for f in flags if f.kind in ("reward", "gaming", "margin")])
        flags = [flag for flag in flags if flag not in causes]
        yield _failing(page)
    if (engines := page["engines"]) and engines["outcome"] != "agrees":
        message = f"{engines['engine']}: {engines['conclusion']}"
        yield Flag(engines["outcome"], message, "Compare the two under “A second engine”, below.")
    yield from flags
    for warning in fit.warnings if fit else ():
        yield Flag(
            "fit", warning, "Check the model and the logs, and run `realgap identify` again."
        )
    if verdict and not fit:
        message = "No logs were fitted, so nothing shows that the assumed ranges hold your robot."
        yield Flag("no logs", message, RECORD)
    elif verdict and verdict.passed and (verdict.expected or [1])[0] < verdict.gate - WIDE:
        message = "The policy fails on some of the models that the logs allow."
        yield Flag("uncertainty", message, RECORD)


def _failing(page: Mapping[str, Any]) -> Flag:
    verdict, training = page["verdict"], page["training"]
    message = f"{verdict.trials - verdict.successes} of {verdict.trials} trials failed"
    message += f", {verdict.failures} by ending early." if verdict.failures else "."
    traits = [f"{'higher' if d > 0 else 'lower'} `{name}`" for name, d in verdict.suspects.items()]
    message += f" Their robots had {', '.join(traits[:3])}." if traits else ""
    if verdict.rate >= verdict.gate:
        fix = "Raise `trials` under [validate], to narrow the interval, and validate again."
    elif not verdict.controller and training and training.steps and not training.converged:
        message += " Training reached its limit before it converged."
        longer = round(2 * training.steps + 500, -3)
        fix = f"Train for longer: `realgap train PROJECT --steps {longer}`."
    elif traits:
        fix = "Measure those on the robot, or narrow their ranges under [randomization]."
    else:
        fix = "Watch the worst trials below, and change what leads to them."
    return Flag("gate", message, fix)
