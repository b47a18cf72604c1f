from collections import Counter

import pytest
from runtime.episodes import MUTANTS, episode


def test_no_mix_of_faults_gives_an_unsafe_command():
    outcomes = [episode(seed) for seed in range(300)]
    assert {seed: o.unsafe for seed, o in enumerate(outcomes) if o.unsafe} == {}
    assert sum(outcome.commands for outcome in outcomes) > 3000
    met = sum((outcome.faults for outcome in outcomes), Counter())
    for phase in ("start", "approach", "run", "stop"):
        assert all(met[phase, kind] for kind in ("glitch", "dropout", "false speed", "read fails"))


@pytest.mark.parametrize("fault", MUTANTS)
def test_the_state_machine_finds_a_fault_that_is_put_back(fault):
    with MUTANTS[fault]:
        assert any(episode(seed).unsafe for seed in range(300))
