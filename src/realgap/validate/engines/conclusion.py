"""One sentence on what a comparison of the engines means."""

from typing import Any

from realgap.validate.engines.gaps import LEFT_OUT

CHANCE = 0.05  # the p-value below which a difference in successes counts
NOTABLE = 0.25  # the share by which a metric must differ, beyond its margin, to count
TOO_MANY = 0.25  # the share of trials that may break down before the rest say too little


def conclude(result: dict[str, Any], same_dynamics: bool, complaint: str) -> tuple[str, str]:
    """The outcome and its sentence. `complaint` is what Drake said, if it failed."""
    successes, trials, broken = result["successes"], result["trials"], result["diverged"]["drake"]
    score = f"{successes['drake']} of {trials} trials succeed in Drake"
    score += f" ({broken} broke down)" if broken else ""
    score += f" and {successes['mujoco']} in MuJoCo"
    absent = [
        gap["what"].lower() for gap in result["unrepresented"] if gap["treatment"] == LEFT_OUT
    ]
    lacks = f" (Drake lacks {'; '.join(absent)})" if absent else ""
    apart = [
        f", with {name} at {metric['drake']:.3g} against {metric['mujoco']:.3g}"
        for name, metric in result["metrics"].items()
        if _differs(**metric)
    ]
    if result["wiring"]:
        fault = result["wiring"][0]["message"]
        return "wiring", f"{score}, with a fault of wiring: {fault[0].lower()}{fault[1:]}"
    if not same_dynamics:
        return "physics", (
            f"{score}; the wiring is sound, but free-flight accelerations differ by up to "
            f"{result['acceleration_error']:.2g}, so the engines do not hold the same robot{lacks}."
        )
    if broken > TOO_MANY * trials:
        cause = " ".join(complaint.split())[:200].rstrip(".") or "speeds ran away"
        return "inconclusive", (
            f"Drake could not simulate {broken} of {trials} trials ({cause}), so it says little "
            "about the policy; a shorter `timestep` under [simulator] may help."
        )
    if result["p_value"] < CHANCE or apart:
        return "physics", (
            f"{score}{''.join(apart[:1])}; wiring and free flight agree, so the outcome hangs on "
            f"how an engine treats contact, stops, friction or time steps{lacks}, and a real "
            "robot may differ as much."
        )
    if not any(successes.values()):
        return "agrees", f"{score}, so the policy fails whichever engine simulates it."
    how = (
        "a difference that chance could explain"
        if any(result["only"].values())
        else "the same ones"
    )
    return "agrees", f"{score}, {how}, and wiring and free flight agree."


def _differs(mujoco: float, drake: float, margin: float | None) -> bool:
    return margin is not None and abs(drake - mujoco) > margin + NOTABLE * abs(mujoco) + 1e-6
