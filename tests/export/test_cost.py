"""Measuring a step, and judging it against a budget. No test here depends on real time."""

import itertools

import numpy as np
import pytest
import unicorn
from export.policies import lively
from robots import example

from realgap.export.c_step import to_c
from realgap.export.compiler import CompilerError
from realgap.export.cortex_m4 import FLASH, CortexM4
from realgap.export.cost import Chip, Cost, Timing, timing
from realgap.export.settings import ExportSettings

HEADER = {"policy.h": ""}
SELF_TEST = "int policy_self_test(void) { return 7; }"


def timed(durations, allowed=1e-3):
    now, durations = [0.0], iter(durations)

    def step():
        now[0] += next(durations)

    return timing(step, [()], allowed, lambda: now[0])


def test_timing_gives_the_median_the_99th_percentile_and_the_worst():
    found = timed([9.0, *np.linspace(1e-5, 2e-5, 1000)])  # The first call is not counted.
    assert found == Timing(*map(pytest.approx, (1.5e-5, 1.99e-5, 2e-5)), 1000)


def test_only_a_step_that_is_late_again_and_again_is_refused():
    def refused(durations):
        return bool(Cost(1e-3, {"C": timed(durations)}).overruns(ExportSettings()))

    quick = itertools.repeat(1e-4)
    assert not refused(itertools.chain([1e-4] * 50, [0.1], quick))  # one hiccup
    assert not refused(itertools.chain([0.05] * 41, quick))  # busy for two whole rounds
    assert refused(itertools.repeat(1.1e-3))


def test_a_budget_is_judged_where_the_step_will_run():
    slow, quick = Timing(0.03, 0.04, 0.05, 20), Timing(0.001, 0.03, 0.05, 20)
    mixed = Cost(0.02, {"NumPy": slow, "C": quick})
    assert not mixed.overruns(ExportSettings())
    assert [line[-8:] for line in str(mixed).splitlines()[2:]] == ["too slow", "at times"]
    chip = Cost(0.02, {"C": slow}, Chip(32768, 1025, 1, 0.02))
    assert not chip.overruns(ExportSettings(flash=32, clock=1))
    assert ["RAM" in text for text in chip.overruns(ExportSettings(ram=1, clock=1))] == [True]
    late = Cost(0.02, {"C": quick}, Chip(32769, 1, 1, 0.021))
    assert len(late.overruns(ExportSettings(flash=32, clock=1))) == 2


def test_the_emulator_counts_a_program_whose_cost_is_known():
    loop = "sub sp, #400; str r0, [sp]; movs r1, #100; 1: add.w r2, r2, #1; subs r1, #1; bne 1b;"
    code = (
        f'__attribute__((naked)) void policy_step(void) {{ __asm("{loop} add sp, #400; bx lr"); }}'
    )
    chip = CortexM4(HEADER | {"policy.c": code + SELF_TEST}, 1)
    chip(np.zeros((1, 2)), np.zeros((1, 0)), np.zeros((1, 3)))
    assert (chip.instructions, chip.ram, chip.self_test()) == (3 + 300 + 2, 400 + 4 * 6, 7)
    assert 18 + 4 <= chip.flash <= 32


def test_the_emulator_is_a_cortex_m4_and_counts_as_single_stepping_does():
    policy = lively("swing-up")
    chip, stepped = CortexM4(to_c(policy, example("swing-up")), 1), []
    assert chip.chip.ctl_get_cpu_model() == unicorn.arm_const.UC_CPU_ARM_CORTEX_M4
    chip.chip.hook_add(
        unicorn.UC_HOOK_CODE, lambda *_: stepped.append(1), begin=FLASH, end=2 * FLASH
    )
    chip(*(policy.test_vectors[name][5:6] for name in ("readings", "goal", "memory")))
    # Stepping misses the conditional instructions that are skipped, which still take a cycle.
    assert len(stepped) <= chip.instructions < 1.05 * len(stepped)


@pytest.mark.parametrize(
    "body", ["float sinf(float); *x = sinf(*x);", "static volatile float kept; kept += *x;"]
)
def test_a_step_that_needs_a_library_or_keeps_state_does_not_link(body):
    with pytest.raises(CompilerError, match=r"sinf|static variables"):
        CortexM4(HEADER | {"policy.c": f"void policy_step(float *x) {{ {body} }}" + SELF_TEST}, 1)
